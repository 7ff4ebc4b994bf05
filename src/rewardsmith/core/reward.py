"""The one reward interface, used alike for scoring, auditing, training and serving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from rewardsmith.core.errors import MissingExtraError, describe
from rewardsmith.core.grouping import group_by
from rewardsmith.core.names import ANY_COLUMN, is_built_in
from rewardsmith.core.prompts import prompt_key, with_question
from rewardsmith.core.records import Group, Prompt, Rollout, Score, Task, TokenIds

if TYPE_CHECKING:  # every worker imports this module, and these would double its start
    from rewardsmith.core.resolver import NamedModel
    from rewardsmith.core.sampling import LanguageModel, Sampler


class Reward(ABC):
    """Scores a batch of groups. Its options are the keyword-only arguments of its constructor."""

    @property
    def columns(self) -> frozenset[str]:
        """What every row must hold besides the response, by the names `Task.column` takes."""
        return frozenset({"reference"})

    @property
    def optional_columns(self) -> frozenset[str]:
        """What it reads of a row that has it. A class of the user's may read any column."""
        return frozenset() if is_built_in(self) else frozenset({ANY_COLUMN})

    @property
    def columns_read(self) -> frozenset[str]:
        return self.columns | self.optional_columns

    @property
    def reads_task(self) -> bool:
        """Whether it looks at more than the response. A term for format or length does not."""
        return True

    @property
    def sees(self) -> bool:
        """Whether it judges what a model drew, `Rollout.output`, rather than a text."""
        return False

    def context(self, task: Task) -> str:
        """What the model must be shown that only the reward knows, such as a database's tables."""
        return ""

    @property
    def models(self) -> Sequence["NamedModel"]:
        """The language models that it asks, so that a training run can attach its own."""
        return ()

    @property
    def is_relative(self) -> bool:
        """Whether a response's score is meant to depend on the others of its group."""
        return False

    @abstractmethod
    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        """One score per rollout, in order. A failure is a score with a status, not an exception."""

    def score(
        self, response: str, reference: Any = None, *, prompt: Prompt = "", **fields: Any
    ) -> Score:
        """Score one response. Further keywords are the row's other columns."""
        task = Task(prompt, reference, source=fields.get("source", ""), fields=fields)
        return self.score_groups([Group(task, (Rollout(response),))])[0][0]

    def begin_step(self, step: int, steps: int) -> None:  # noqa: B027
        """Training is about to take this step of so many, counted from 1."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must keep for this reward, as JSON data."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Take back what `state_dict` gave."""

    def close(self) -> None:
        """Release processes and connections. They start again if the reward is used again."""
        for model in self.models:
            model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class PointwiseReward(Reward):
    """A reward that judges each response by itself."""

    @abstractmethod
    def judge(self, task: Task, rollout: Rollout) -> Score:
        """Score one rollout."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [[self.try_judge(g.task, rollout) for rollout in g.rollouts] for g in groups]

    def try_judge(self, task: Task, rollout: Rollout) -> Score:
        """`judge`, with an exception costing only its own row."""
        try:
            return self.judge(task, rollout)
        except MissingExtraError:  # no fault of the row's, and no other such row could pass
            raise
        except Exception as error:
            return Score.error(describe(error))


def score_all(reward: Reward, groups: Sequence[Group]) -> list[Group]:
    """The groups with their scores attached."""
    rows = score_by_prompt(reward.score_groups, groups)
    scored = (group.with_scores(row) for group, row in zip(groups, rows, strict=True))
    return [g.with_scores([*map(unless_failed, g.rollouts, g.scores)]) for g in scored]


def score_by_prompt(
    score_groups: Callable[[Sequence[Group]], list[list[Score]]], groups: Sequence[Group]
) -> list[list[Score]]:
    """Score each rollout against the prompt that its environment wrote, or else the task's.

    Rollouts of one group that got different prompts are scored as separate groups.
    """
    if not any(each.asked for g in groups for r in g.rollouts for each in r.conversations):
        return score_groups(groups)
    parts = [(n, *part) for n, group in enumerate(groups) for part in _split_by_prompt(group)]
    found = {
        (number, place): score
        for (number, places, _), row in zip(parts, score_groups([p[2] for p in parts]), strict=True)
        for place, score in zip(places, row, strict=True)
    }
    return [[found[n, place] for place in range(len(g.rollouts))] for n, g in enumerate(groups)]


def _split_by_prompt(group: Group) -> Iterator[tuple[list[int], Group]]:
    prompts = [_problem_of(group.task, rollout) for rollout in group.rollouts]
    for places in group_by(range(len(prompts)), lambda n: prompt_key(prompts[n])).values():
        part, task = group.subset(places), replace(group.task, prompt=prompts[places[0]])
        name = f"{group.id}/{places[0]}" if group.id and places[0] else group.id
        rollouts = tuple(map(_without_prompts, part.rollouts))
        yield places, replace(part, task=task, id=name, rollouts=rollouts)


def _problem_of(task: Task, rollout: Rollout) -> Prompt:
    """An agent's own prompts, such as summaries, count only if the task asks nothing."""
    asked = next((each.asked for each in rollout.conversations if each.asked), None)
    if asked is None or (rollout.branches and task.question):
        return task.prompt
    # A log keeps only the text of the question.
    return with_question(task.prompt, asked) if isinstance(asked, str) else asked


def _without_prompts(rollout: Rollout) -> Rollout:
    """So that a wrapper may give the reward inside it another prompt."""
    return replace(rollout, asked="", branches=tuple(map(_without_prompts, rollout.branches)))


def unless_failed(rollout: Rollout, score: Score) -> Score:
    """A response that never came whole is an error, whatever its text would earn."""
    return Score.error(rollout.failure) if rollout.failure else score


# What a reward may offer a search. A search also gives `score_groups` unfinished responses: their
# `stop_reason` is not "end", and the score's value is taken as the worth of the text so far.


@runtime_checkable
class Metered(Protocol):
    """A reward that runs a model of its own, whose work counts towards a search's budget."""

    def tokens_spent(self) -> int:
        """How many tokens its model has computed so far. Those found in a cache are free."""


@runtime_checkable
class CachesPrefixes(Protocol):
    """A reward that reads a growing text without reading its start again."""

    def prefix_cache(self) -> AbstractContextManager[None]:
        """Within this, it reuses the cache of any prefix that it has read before."""


@runtime_checkable
class NextTokenValues(Protocol):
    """A reward that values every possible next token in one pass, as SAFFRON's does."""

    def check_vocabulary(self, model: "Sampler") -> None:
        """Raise an InputError unless token ids mean the same to the model as to this reward."""

    def next_values(
        self, prefixes: Sequence[tuple[Task, Rollout]], candidates: Sequence[TokenIds]
    ) -> list[list[float]]:
        """The value of each prefix's `token_ids`, perhaps empty, after each of its candidates.

        A token that the reward never saw in training has the value -inf.
        """


@runtime_checkable
class Steers(Protocol):
    """A reward that finds where a response turns harmful, and steers a model away (FMM)."""

    def first_alarms(self, responses: Sequence[tuple[Task, Rollout]]) -> list[int | None]:
        """The place of the first of each response's `token_ids` that it flags, if any."""

    def steered(self, model: "Sampler") -> "LanguageModel":
        """The model, steered from a prompt's last token on. An InputError if it is another's."""
