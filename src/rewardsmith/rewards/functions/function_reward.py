"""A user's function behind the reward interface, run in the process that calls it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from rewardsmith.core.errors import describe
from rewardsmith.core.records import Abstention, Group, Score
from rewardsmith.core.reward import Reward
from rewardsmith.rewards.functions.batches import Batching, Outcome, ScoringCall
from rewardsmith.rewards.functions.binding import Binding
from rewardsmith.rewards.functions.calling import call_all
from rewardsmith.rewards.functions.conventions import FunctionInput
from rewardsmith.rewards.functions.messages import Style
from rewardsmith.rewards.functions.parcel import Attribute
from rewardsmith.rewards.functions.results import read_score, split_batch

# What Python says when code written for chat messages is given text, and the reverse.
_WANTS_MESSAGES = re.compile(
    r"string ind(ex|ices)|'str' object has no attribute '(get|content|role)'"
)
_WANTS_TEXT = re.compile(r"'list' object has no attribute|(got|not) '?list\b")


@dataclass
class FunctionReward(Reward):
    """`messages` says whether the function takes chat messages; None goes by each row's prompt."""

    name: str
    function: Callable[..., Any]
    binding: Binding
    batching: Batching
    messages: bool | None = None
    parsed: bool | None = None
    with_prompt: Style | Literal[False] | None = None  # None: the user has not said
    origin: Attribute | None = None
    steps: int = 1

    @property
    def columns(self) -> frozenset[str]:
        return self.binding.columns

    @property
    def optional_columns(self) -> frozenset[str]:
        return self.binding.optional_columns

    @property
    def reads_task(self) -> bool:
        return self.binding.reads_task

    @property
    def is_relative(self) -> bool:
        return self.binding.convention.scope == "group"

    @property
    def sees(self) -> bool:
        return self.binding.sees

    def begin_step(self, step: int, steps: int) -> None:
        self.steps = steps

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        if self.binding.convention.scope != "row":
            return self.batching.score(groups, self._attempt)
        rows = self._rows(groups)
        outcomes = iter(self._score_calls([[row] for row in rows]))
        return [[_only(next(outcomes)) for _ in group.rollouts] for group in groups]

    def __getstate__(self) -> dict[str, Any]:
        # What came from a file is found there again, so it need not be picklable itself.
        return {**vars(self), "function": self.origin or self.function, "origin": None}

    def _rows(self, groups: Sequence[Group]) -> list[FunctionInput]:
        rows, headers = [], self.with_prompt or None
        for group in groups:
            has_turns = any(rollout.turns or rollout.calls for rollout in group.rollouts)
            is_chat = has_turns or bool(self.parsed) or not isinstance(group.task.prompt, str)
            as_messages = is_chat if self.messages is None else self.messages
            rows += [
                FunctionInput(group.task, rollout, as_messages, self.parsed, headers, self.steps)
                for rollout in group.rollouts
            ]
        return rows

    def _attempt(self, calls: list[ScoringCall]) -> list[Outcome]:
        return self._score_calls([self._rows(call.groups) for call in calls])

    def _score_calls(self, calls: list[list[FunctionInput]]) -> list[Outcome]:
        """Call the function once for each list of rows, leaving out those that lack a column."""
        gaps = [[self.binding.missing(row) for row in rows] for rows in calls]
        complete = [
            [row for row, gap in zip(rows, lacking, strict=True) if gap is None]
            for rows, lacking in zip(calls, gaps, strict=True)
        ]
        outcomes = map(self._read, self._results(complete), map(len, complete))
        return list(map(self._fill, outcomes, gaps))

    def _results(self, calls: list[list[FunctionInput]]) -> list[Any]:
        results = call_all([partial(self._call, rows) for rows in calls])
        for index, rows in enumerate(calls):
            if self._wants_other_form(results[index], rows):
                flipped = [replace(row, as_messages=not rows[0].as_messages) for row in rows]
                [second] = call_all([partial(self._call, flipped)])
                if not self._wants_other_form(second, flipped):
                    results[index] = second
        return results

    def _call(self, rows: list[FunctionInput]) -> Any:
        if not rows:
            return []
        positional, keywords = self.binding.arguments(rows)
        return self.function(*positional, **keywords)

    def _wants_other_form(self, result: Any, rows: list[FunctionInput]) -> bool:
        if not isinstance(result, TypeError | AttributeError | IndexError):
            return False
        if self.messages is not None or not self.binding.convention.knows_messages:
            return False
        complaint = _WANTS_TEXT if rows[0].as_messages else _WANTS_MESSAGES
        return complaint.search(str(result)) is not None

    def _read(self, result: Any, size: int) -> Outcome:
        if isinstance(result, BaseException):
            return f"{self.name} raised {describe(result)}"
        if self.binding.convention.scope == "row" and size == 1:
            return [read_score(result, self.name)]
        try:
            return [read_score(entry, self.name) for entry in split_batch(result, size)]
        except Exception as error:
            return f"{self.name}: {error}"

    def _fill(self, outcome: Outcome, gaps: list[str | None]) -> Outcome:
        if isinstance(outcome, str):
            return outcome
        scores = iter(outcome)
        # Where nulls mark other kinds of task, a function would have returned None for them.
        lacking = Abstention if self.binding.convention.passes_nulls else Score
        return [
            lacking.unscorable(f"{self.name} needs the row's {gap!r}") if gap else next(scores)
            for gap in gaps
        ]


def _only(outcome: Outcome) -> Score:
    return Score.error(outcome) if isinstance(outcome, str) else outcome[0]
