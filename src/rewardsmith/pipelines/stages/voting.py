"""The stages `vote` and `agreement-pairs`: a teacher's majority in the place of references."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import group_by
from rewardsmith.core.prompts import prompt_key
from rewardsmith.core.records import Group, Rollout, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.settings import Part, Share
from rewardsmith.data.given_responses import whole_reply
from rewardsmith.data.rows import row_of
from rewardsmith.pipelines.stages.sample import check_sampling, sample_groups
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.rewards.consensus.voting import answer_of, same_answer, votes_among, winner
from rewardsmith.rollouts.turns.traces import reply_of

_DISSENT = "dissent"  # the column of the teacher's responses that lost the vote


def _check_vote(stage: Stage) -> None:
    if stage.settings.sampling.group_size < 2:
        raise InputError("a vote needs a sampling.group_size of at least 2")
    check_sampling(stage.without_reward())


@HandsOn("data", _check_vote)
def vote(
    stage: Stage,
    *,
    model: Part | None = None,
    temperatures: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = (0.5, 0.7, 1.0),
    min_share: Share = 0.7,
    per_prompt: PositiveInt = 4,
    prompts: PositiveInt | None = None,
) -> Product:
    """Labels a prompt with the answer that at least `min_share` of a teacher's responses give.

    A group's responses take the `temperatures` in turn. Up to `per_prompt` of those that agree
    become rows, with the label as their reference and none of the data's own.
    """
    with stage.without_reward().sampling_inputs() as inputs:
        needed = inputs.driver.columns if inputs.driver else frozenset()

        def rows_of(_: int, group: Group) -> list[dict[str, Any]]:
            return _agreeing(group, min_share, needed)[:per_prompt]

        tasks = stage.some_of(inputs.tasks, prompts)
        rows, tokens = sample_groups(
            stage, inputs, tasks, model, rows_of, temperatures=temperatures
        )
    labelled = len({prompt_key(row["prompt"]) for row in rows})
    note = f"{labelled} of {len(tasks)} prompts had an answer with {min_share:.0%} of the votes"
    return Product(stage.data(rows) if rows else None, note, tokens)


def _agreeing(group: Group, min_share: float, columns: Iterable[str]) -> list[dict[str, Any]]:
    """A response with no answer has no vote, but counts among those that the share is of."""
    answers = [_answer(group.task, rollout) for rollout in group.rollouts]
    votes = votes_among(answers)
    if (won := winner(votes)) is None or votes.count(won) / len(votes) < min_share:
        return []
    lost = (rollout for rollout, each in zip(group.rollouts, votes, strict=True) if each != won)
    fields = {name: group.task.column(name) for name in columns}
    row = row_of(replace(group.task, reference=answers[won], fields=fields))
    row[_DISSENT] = _texts(group.task, lost)
    distinct = {r.text: r for r, each in zip(group.rollouts, votes, strict=True) if each == won}
    return [{**row, "response": reply_of(rollout)} for rollout in distinct.values()]


@HandsOn("data")
def agreement_pairs(stage: Stage) -> Product:
    """Pairs responses that agree with the label of a `vote` with others that do not.

    They are the teacher's, and those that the model so far now writes for the same prompts.
    """
    with stage.without_reward().sampling_inputs() as inputs:
        if any(task.column(_DISSENT) is None for task in inputs.tasks):
            raise InputError(f"stages.{stage.name} needs the rows of a stage of the kind `vote`")
        voted = list(group_by(inputs.tasks, lambda task: prompt_key(task.prompt)).values())
        tasks = [each[0] for each in voted]
        rows, tokens = sample_groups(stage, inputs, tasks, None, lambda n, g: _pairs(voted[n], g))
    if not rows:
        return Product(None, "every response agreed with its label", tokens)
    return Product(stage.data(rows), f"made {len(rows)} pairs for {len(voted)} prompts", tokens)


def _pairs(voted: Sequence[Task], own: Group) -> list[dict[str, Any]]:
    """Each distinct response is in a pair, so those of the smaller side come again."""
    task = own.task

    def agrees(rollout: Rollout) -> bool:
        answer = _answer(task, rollout)
        return answer is not None and same_answer(answer, task.reference)

    sides = group_by(own.rollouts, agrees)
    taught = (whole_reply(each.fields["response"]) for each in voted)
    good = [*dict.fromkeys([*_texts(task, sides.get(True, ())), *taught])]
    bad = [*dict.fromkeys([*_texts(task, sides.get(False, ())), *task.fields[_DISSENT]])]
    row = row_of(replace(task, fields={}))
    pairs = islice(zip(cycle(good), cycle(bad)), max(len(good), len(bad)))
    return [{**row, "chosen": chosen, "rejected": rejected} for chosen, rejected in pairs]


def _answer(task: Task, rollout: Rollout) -> str | None:
    """A response that was cut off or withheld is not one to learn from."""
    return None if rollout.truncated or rollout.failure else answer_of(rollout, task)


def _texts(task: Task, rollouts: Iterable[Rollout]) -> list[str]:
    texts = (read_response(task, rollout).tagged for rollout in rollouts if not rollout.failure)
    return [text for text in dict.fromkeys(texts) if text.strip()]
