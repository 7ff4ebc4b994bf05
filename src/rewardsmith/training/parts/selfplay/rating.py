"""One model solves problems and learns to rate its own solutions (RISE)."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

from rewardsmith.core.prompts import beside, media_in
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Share
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.composite import reshaped
from rewardsmith.rewards.consensus.voting import answer_in, answer_of
from rewardsmith.rewards.judges import Template
from rewardsmith.rewards.rules import read_decimal
from rewardsmith.rollouts.shapes import Round, flat
from rewardsmith.training.parts.selfplay.pool import sample_fitting, scored_by

RIGHT, WRONG, SILENT = 1.0, -0.5, -1.0


@Traits(refuses={"shaping": "it replaces each reward by one of three ratings"})
def solve_and_rate(tasks: Sequence[Task], round: Round, *, share: Share = 0.125) -> list[Group]:
    """Groups of solutions, and for a share of the problems a group of ratings of one solution."""
    solved = [_on_three_levels(group) for group in round.scored(flat(tasks, round))]
    draw, rated = random.Random(derive_seed(round.seed, round.name)), []
    for group in draw.sample(solved, math.ceil(share * len(solved))):
        place = draw.randrange(len(group.rollouts))
        if (value := group.scores[place].value) is not None:
            solution = read_response(group.task, group.rollouts[place]).tagged
            prompt = beside(
                media_in(group.task.prompt), rating_prompt(group.task.question, solution)
            )
            rated.append(Task(prompt, value, group.task.id, group.task.source))
    return solved + [
        scored_by(group, _rating_score) for group in sample_fitting(rated, round, "verify")
    ]


def rating_prompt(question: str, solution: str) -> str:
    shown = Template.as_data({"question": question, "solution": solution})
    return (
        f"{shown}\n\nCheck the solution, then rate it in \\boxed{{}}: 1 if its final answer is "
        "right, -0.5 if it is wrong, and -1 if it gives none."
    )


def _on_three_levels(group: Group) -> Group:
    def level(rollout: Rollout, score: Score) -> Score:
        if score.value is None:
            return score
        has_answer = answer_in(rollout, score, group.task)
        return reshaped(score, RIGHT if score.correct else WRONG if has_answer else SILENT)

    return replace(group, scores=tuple(map(level, group.rollouts, group.scores)))


def _rating_score(task: Task, rollout: Rollout) -> Score:
    answer = answer_of(rollout, task)
    rating = read_decimal(answer or "")
    if rating is None:
        return Score.of(SILENT, reason="gives no rating")
    return Score.of(RIGHT if float(rating) == float(task.reference) else WRONG, answer=answer)
