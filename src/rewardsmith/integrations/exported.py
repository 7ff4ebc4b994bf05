"""What every exported reward shares: reading a trainer's rows, and reporting what went unscored."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import ANY_COLUMN
from rewardsmith.core.reasoning import THINK, find_blocks, opened_by
from rewardsmith.core.records import Call, Group, Rollout, Score
from rewardsmith.core.responses import rollout_of_messages
from rewardsmith.core.text import excerpt
from rewardsmith.data.choices import OPTIONS
from rewardsmith.data.rows import Row, read_rows
from rewardsmith.rewards.loading import RewardSpec, load_reward

logger = logging.getLogger(__name__)

Sample = tuple[Mapping[str, Any], Sequence[Rollout]]  # a row of the data, and its responses

# An opener is inferred neither from a stray closing tag nor from a model that is learning the tags.
_FEWEST_CLOSERS = 4
_LEAST_SHARE = 0.1
_CLOSERS_PER_OPENER = 4
_lock = threading.Lock()


class Opener:
    """The marker, such as `<think>`, that ends a trainer's chat template: given, or inferred.

    Under such a template, responses close a block that they never opened. Once several have, one
    that does not close it is known to be unfinished reasoning, and no answer.
    """

    def __init__(self, given: bool | str | None) -> None:
        self.is_given = given is not None
        self.marker = THINK if given is True else given or ""
        if self.marker and opened_by(self.marker) != self.marker:
            raise InputError(f"opens_reasoning is True, False or a marker such as {THINK!r}")
        self._closed: Counter[str] = Counter()  # by the opener that was missing
        self._opened = self._seen = 0

    def learn(self, rollouts: Iterable[Rollout]) -> None:
        if self.is_given:
            return
        with _lock:
            for rollout in rollouts:
                if rollout.opened is None:
                    self._count(rollout.text)
            [(marker, closed)] = self._closed.most_common(1) or [("", 0)]
            is_common = self.marker or closed >= max(_FEWEST_CLOSERS, _LEAST_SHARE * self._seen)
            found = marker if is_common and closed > _CLOSERS_PER_OPENER * self._opened else ""
            if found and not self.marker:
                logger.warning(
                    "the chat template seems to open %s, so a response that never closes it has "
                    "no answer. To know that from the first response, pass opens_reasoning=True",
                    found,
                )
            self.marker = found

    def applied(self, rollout: Rollout) -> Rollout:
        """The rollout, opened unless it is known already. A parser has dealt with parsed turns."""
        if rollout.opened is not None or not self.marker:
            return rollout

        def opened(text: str, calls: Sequence[Call]) -> str:
            return "" if calls or text.startswith(THINK) else self.marker

        turns = tuple(replace(turn, opened=opened(turn.text, turn.calls)) for turn in rollout.turns)
        first = turns[0].opened if turns else opened(rollout.text, rollout.calls)
        return replace(rollout, opened=first, turns=turns)

    def _count(self, text: str) -> None:
        self._seen += 1
        blocks, _ = find_blocks(text)
        if blocks and blocks[0].opener:
            self._opened += 1
        elif blocks:
            closer = text[blocks[0].inside.stop : blocks[0].end]
            self._closed[opened_by(closer.replace("/", ""))] += 1


class Exported:
    """A reward for another trainer. It is an object, not a closure, so that it can be pickled.

    `name` is what the trainer's logs call it. `columns` says which column is which where the usual
    names do not, as in {"reference": "gold"}. `fallback` is paid for an unscored response by
    trainers that must have a number. `opens_reasoning` says that the chat template ends in
    `<think>`, or in the marker given. Further keywords are the reward's own options.
    """

    def __init__(
        self,
        reward: RewardSpec,
        /,
        *,
        name: str | None = None,
        columns: Mapping[str, str] | None = None,
        fallback: float = 0.0,
        opens_reasoning: bool | str | None = None,
        **options: Any,
    ) -> None:
        # Not `self.reward`, which verifiers' decorator overwrites with its mark.
        self.scorer = load_reward(reward, **options)
        self.__name__ = name or _name_of(reward)
        self.columns = dict(columns or {})
        self.fallback = fallback
        self.opener = Opener(opens_reasoning)
        self.unscored: Counter[str] = Counter()

    def score_samples(self, samples: Sequence[Sample]) -> list[Score]:
        """One score per response, in order. Data that lacks a needed column raises InputError."""
        if not samples:
            return []
        rows = [{key: _plain(value) for key, value in row.items()} for row, _ in samples]
        scorer = self.scorer
        # The trainer has asked the model already, so its prompts and positions stay as they are.
        options: dict[str, Any] = {"hide": [ANY_COLUMN], "columns": self.columns}
        if OPTIONS not in scorer.columns_read:
            options["first_index"] = "off"
        try:
            read = list(read_rows(rows, required=scorer.columns, reward=scorer, **options))
        except InputError as error:
            raise InputError(
                f"the reward {self.__name__!r} cannot read its data: {error}"
            ) from None
        self.opener.learn(rollout for _, rollouts in samples for rollout in rollouts)
        pairs = [
            (row, tuple(map(self.opener.applied, rollouts)))
            for row, (_, rollouts) in zip(read, samples, strict=True)
        ]
        groups = [Group(row.task, rollouts) for row, rollouts in pairs if isinstance(row, Row)]
        judged = iter(scorer.score_groups(groups))
        scores: list[Score] = []
        for row, rollouts in pairs:
            is_read = isinstance(row, Row)
            scores += next(judged) if is_read else [Score.unscorable(str(row))] * len(rollouts)
        return [self.note(score) for score in scores]

    def value(self, score: Score) -> float:
        return self.fallback if score.total is None else score.total

    def note(self, score: Score) -> Score:
        """Count an unscored response, and warn at the 1st, 2nd, 4th, 8th... of its status."""
        if score.status != "ok":
            self.unscored[score.status] += 1
            if (count := self.unscored[score.status]).bit_count() == 1:
                cause = excerpt(score.reason, 300)
                logger.warning("%s: %s (%d so far): %s", self.__name__, score.status, count, cause)
        return score


def flags(score: Score) -> dict[str, float]:
    """Metrics whose means are the accuracy and the share of each failure. The keys never vary."""
    return {
        "acc": float(bool(score.correct)),
        "unscorable": float(score.status == "unscorable"),
        "error": float(score.status == "error"),
    }


def read_completion(completion: Any) -> Rollout:
    """Text, or messages with whatever a parser split off: reasoning, calls and tools' output."""
    if isinstance(completion, str):
        return Rollout(completion)
    messages = as_data(list(completion or ()))
    if not any(message["role"] == "assistant" for message in messages):
        return Rollout("")
    return rollout_of_messages(messages)


def as_data(value: Any) -> Any:
    """Plain data in place of a pydantic model, or of a list of them."""
    if isinstance(value, list):
        return [as_data(entry) for entry in value]
    if isinstance(value, SimpleNamespace):
        return {name: as_data(entry) for name, entry in vars(value).items()}
    return value.model_dump() if hasattr(value, "model_dump") else value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value  # Parquet lists come as arrays


def _name_of(reward: RewardSpec) -> str:
    if isinstance(reward, Mapping):
        return _name_of(reward["name"])
    if isinstance(reward, list | tuple):
        return "sum"
    if isinstance(reward, str):
        return "remote" if "://" in reward else reward.rpartition(":")[2]
    return str(getattr(reward, "__name__", type(reward).__name__))
