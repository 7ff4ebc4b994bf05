"""A generator and a generative verifier that train each other in turns (Tango)."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from rewardsmith.algorithms.advantages import COMPARES_SIBLINGS, group_relative
from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.algorithms.returns import discounted, whiten
from rewardsmith.core.prompts import beside, media_in
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Share
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.judges import Template
from rewardsmith.rewards.steps import split_steps, step_ends
from rewardsmith.rewards.tags import tag_contents
from rewardsmith.rollouts.shapes import Round, flat
from rewardsmith.training.hooks import Run, Step
from rewardsmith.training.parts.second_model import SecondPolicy
from rewardsmith.training.parts.selfplay.pool import sample_fitting, scored_by

_VERDICTS = {"yes": True, "no": False}


@Traits(provides={"step-values"}, needs={"siblings": "the verifier learns by comparing its tries"})
@dataclass(kw_only=True)
class CoTrainedVerifier(SecondPolicy):
    """Groups whose steps a second model has marked; or, on its turn, that model's lesson."""

    warmup: Share = 0.1  # of the run's steps, in which only the verifier trains
    generator_steps: PositiveInt = 3  # between two steps of the verifier
    format_weight: NonNegativeFloat = 0.8
    smoothing: Share = 0.8  # of the running counts of right and wrong solutions
    relative_rate: PositiveFloat = 1.0

    def start(self, run: Run) -> None:
        self.start_policy(run, self.relative_rate, "grpo")
        self._warmup_steps = int(self.warmup * run.settings.steps)
        self._counts: list[float] = []  # of wrong and of right solutions
        self._lesson: list[Group] = []

    def __call__(self, tasks: Sequence[Task], round: Round) -> list[Group]:
        solved, verifying = round.scored(flat(tasks, round)), replace(round, sampler=self.model)
        if not self.is_verifiers_turn(round.step):
            return _with_marks(solved, replace(verifying, group_size=1))
        draw = random.Random(derive_seed(round.seed, round.name))
        picked = [(group, draw.randrange(len(group.rollouts))) for group in solved]
        checks = [_check(g, place) for g, place in picked if g.scores[place].value is not None]
        lesson = [
            scored_by(group, self._score) for group in sample_fitting(checks, verifying, "verify")
        ]
        self._lesson += lesson
        return [group.untrained() for group in solved + lesson]

    def is_verifiers_turn(self, step: int) -> bool:
        since = step - self._warmup_steps
        return since <= 0 or since % (self.generator_steps + 1) == 0

    def observe(self, step: Step) -> dict[str, float]:
        lesson, self._lesson = self._lesson, []
        if not lesson:
            marked = (bool(score.step_values) for group in step.sampled for score in group.scores)
            return {"solutions_marked": sum(marked)}
        grad_norm = self.learn(self.balanced(lesson), step.number)
        right = fmean(bool(score.correct) for group in lesson for score in group.scores)
        return {"verifier_grad_norm": grad_norm, "verifier_accuracy": right}

    def balanced(self, lesson: Sequence[Group]) -> list[Group]:
        """Advantages scaled by 1/√(class count), lest the verifier keep to the usual verdict."""
        labels = [group.task.fields["correct"] for group in lesson]
        counts = [float(labels.count(label)) for label in (False, True)]
        pairs = zip(self._counts or counts, counts, strict=True)
        self._counts = [self.smoothing * old + (1 - self.smoothing) * new for old, new in pairs]
        scales = [math.sqrt(fmean(self._counts) / max(count, 1)) for count in self._counts]
        return [
            replace(g, advantages=tuple((scales[label] * _advantages(g)).tolist()))
            for g, label in zip(lesson, labels, strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        return {"counts": self._counts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._counts = state["counts"]

    def _score(self, task: Task, reply: Rollout) -> Score:
        marks, verdict = read_check(
            read_response(task, reply).answer, len(task.fields["step_ends"])
        )
        is_right = verdict == task.fields["correct"]
        well_formed = bool(marks) and verdict is not None
        return Score.of(is_right + self.format_weight * well_formed, correct=is_right)


@Traits(provides={"baseline"}, needs={"step-values": "it reads them", **COMPARES_SIBLINGS.needs})
@dataclass(kw_only=True)
class OutcomeAndSteps:
    """(1 − α)·A_outcome + α·A_step, where α decays exponentially over the run (Tango).

    Step values are normalised over all steps of a group; a token gets the sum of those to come.
    """

    alpha: Share = 0.1
    final_alpha: Share = 0.001

    def start(self, run: Run) -> None:
        self._policy, self._steps = run.policy, run.settings.steps

    def __call__(self, outcomes: Outcomes) -> Tensor:
        done = self._policy.version / max(self._steps - 1, 1)
        alpha: float = self.alpha ** (1 - done) * self.final_alpha**done
        normalised = outcomes.step_values * 0
        for members in outcomes.siblings():
            normalised += whiten(outcomes.step_values, outcomes.step_ends & members[:, None])
        by_step = discounted(normalised, outcomes.mask)
        return (1 - alpha) * group_relative(outcomes) + alpha * by_step


def checking_prompt(question: str, solution: str) -> str:
    steps = {f"step_{n}": step.strip() for n, step in enumerate(split_steps(solution), start=1)}
    return (
        f"{Template.as_data({'question': question, **steps})}\n\nCheck each step. End with "
        "<steps>...</steps>, holding + for each right step and - for each wrong one, and then "
        "<verdict>Yes</verdict> if the final answer is right, or <verdict>No</verdict>."
    )


def read_check(reply: str, steps: int) -> tuple[tuple[float, ...], bool | None]:
    """±1/K for each of the K steps, or nothing unless all are marked; and the final verdict."""
    listed, verdict = ((tag_contents(reply, tag) or [""])[-1] for tag in ("steps", "verdict"))
    marks = tuple((1 if sign == "+" else -1) / steps for sign in listed if sign in "+-")
    return marks if len(marks) == steps else (), _VERDICTS.get(verdict.lower())


def _check(group: Group, place: int) -> Task:
    text, correct = group.rollouts[place].text, bool(group.scores[place].correct)
    fields = {"correct": correct, "step_ends": step_ends(text), "of": (group.id, place)}
    prompt = beside(media_in(group.task.prompt), checking_prompt(group.task.question, text))
    return Task(prompt, "Yes" if correct else "No", group.task.id, group.task.source, fields)


def _with_marks(solved: Sequence[Group], verifying: Round) -> list[Group]:
    checks = [_check(group, place) for group in solved for place in range(len(group.rollouts))]
    scores = {group.id: list(group.scores) for group in solved}
    for checked in sample_fitting(checks, verifying, "mark"):
        (name, place), ends = checked.task.fields["of"], checked.task.fields["step_ends"]
        reply = read_response(checked.task, checked.rollouts[0]).answer
        if marks := read_check(reply, len(ends))[0]:
            scores[name][place] = replace(scores[name][place], step_values=marks, step_ends=ends)
    return [group.with_scores(scores[group.id]) for group in solved]


def _advantages(group: Group) -> Tensor:
    return group_relative(Outcomes.of([group]))[:, 0]
