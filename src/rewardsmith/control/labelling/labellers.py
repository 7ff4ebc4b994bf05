"""Whoever answers a reward's questions. Each is asked once, within a budget, and may abstain."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import NonNegativeFloat

from rewardsmith.control.episodes import Episode, is_held_out
from rewardsmith.control.files.json_lines import read_rows
from rewardsmith.control.parts import RunPart
from rewardsmith.core.errors import InputError
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Share
from rewardsmith.runs.folder import reading
from rewardsmith.runs.log import Log

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

Answer = float | None
PREFERRED = {"first": 1.0, "second": 0.0, "tie": 0.5}

_FIRST_ROUND_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Comparison:
    """Which clip is better? The answer is the chance that the first is: 1, 0, or ½ for a tie."""

    first: Episode
    second: Episode

    @functools.cached_property
    def key(self) -> str:
        return f"{self.first.digest}-{self.second.digest}"


@dataclass(frozen=True, eq=False)
class Claim:
    """Does `text` hold of a clip, or of a caption? The answer is the chance that it does."""

    text: str
    about: Episode | str

    @functools.cached_property
    def key(self) -> str:
        about = self.about if isinstance(self.about, str) else self.about.digest
        return f"{derive_seed(self.text, str(about)):016x}"


Question = Comparison | Claim


def logged_by_key(log: Log, column: str) -> dict[str, Any]:
    with reading(log.path):
        return {row["key"]: row[column] for row in log} if log.path.exists() else {}


class Labeller(RunPart, ABC):
    """A subclass writes `_answer`. One that `reads` frames gets clips that have them."""

    saved = ("answers",)

    run: "Run"
    answers: dict[str, Answer]
    """By the question's key. Its length is what has been spent of the budget."""

    def start(self, run: "Run") -> None:
        self.run, self.answers = run, {}
        # The log outlives a checkpoint, so that a resume asks nobody anything twice.
        self._log = run.folder.labels
        self._logged: dict[str, Answer] = logged_by_key(self._log, "answer")

    @abstractmethod
    def _answer(self, questions: Sequence[Any]) -> Iterable[Answer]:
        """An answer to each, or None to abstain. Each is saved as soon as it is yielded."""

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """The answers. None is an abstention, or a question that the budget does not cover."""
        new = [*{q.key: q for q in questions if q.key not in self.answers}.values()]
        new = new[: max(self.run.settings.labels - len(self.answers), 0)]
        if unasked := [question for question in new if question.key not in self._logged]:
            self._log.drop_unfinished_line()
            # Answers come first, so that their generator runs on after the last one is saved.
            for answer, question in zip(self._answer(unasked), unasked, strict=False):
                self._logged[question.key] = answer = None if answer is None else float(answer)
                self._log.append([{"key": question.key, "answer": answer}])
        self.answers |= {q.key: self._logged[q.key] for q in new if q.key in self._logged}
        return [self.answers.get(question.key) for question in questions]

    def due(self) -> int:
        """The questions for this round: a quarter of the budget at first, and then equal shares."""
        rounds, budget = self.run.settings.rounds, self.run.settings.labels
        first = max(_FIRST_ROUND_SHARE, 1 / rounds)
        share = first + (1 - first) * self.run.round / max(rounds - 1, 1)
        return max(round(share * budget) - len(self.answers), 0)

    def given(self, held_out_share: float) -> list[tuple[Comparison, float, bool]]:
        """Comparisons that were answered before the run, and whether each is held out."""
        return []


@dataclass(kw_only=True, eq=False)
class TrueRewardLabeller(Labeller):
    """A stand-in for a person, which answers by the true reward."""

    flip: Share = 0.0
    """The chance of the opposite answer."""
    abstain: Share = 0.0
    """The chance of no answer."""
    temperature: NonNegativeFloat = 0.0
    """Above 0, the first clip is preferred with probability σ((R₁ − R₂) / temperature)."""
    tie: NonNegativeFloat = 0.0
    """Returns that differ by no more than this are a tie."""

    def _answer(self, questions: Sequence[Question]) -> Iterator[Answer]:
        for question in questions:
            rng = np.random.default_rng(self.run.seed("label", question.key))
            silence, mistake, choice = rng.random(3)
            truth = self._truth(question, choice)
            yield None if silence < self.abstain else 1 - truth if mistake < self.flip else truth

    def _truth(self, question: Question, draw: float) -> float:
        if isinstance(question, Claim):
            if isinstance(clip := question.about, str):
                raise InputError("the labeller `true-reward` cannot read text: choose another")
            is_paid = self._true_return(clip) > 0
            return float(is_paid if clip.success is None else clip.success)
        first, second = map(self._true_return, (question.first, question.second))
        if self.temperature:
            return float(draw < (1 + math.tanh((first - second) / self.temperature / 2)) / 2)
        return 0.5 if abs(first - second) <= self.tie else float(first > second)

    def _true_return(self, clip: Episode) -> float:
        """A reward that needs more than the step is given the clip's whole episode."""
        trusted = self.run.trusted
        whole, start = clip.cut_from if clip.cut_from and trusted.timing != "markov" else (clip, 0)
        return float(trusted([whole])[0][start : start + len(clip)].sum())


@dataclass(kw_only=True, eq=False)
class FileLabeller(Labeller):
    """Preferences between the episodes of `data`, from a file of JSON Lines."""

    path: Path
    """Rows such as {"first": 3, "second": [7, 25, 50], "preferred": "first"}.

    A clip is an episode's number, or [episode, start, stop].
    """

    def start(self, run: "Run") -> None:
        super().start(run)
        self._rows = read_preferences(self.path, run.data)

    def due(self) -> int:
        return 0

    def given(self, held_out_share: float) -> list[tuple[Comparison, float, bool]]:
        self.answers |= {comparison.key: answer for comparison, answer, _ in self._rows}
        return [
            (comparison, answer, any(is_held_out(each, held_out_share / 2) for each in wholes))
            for comparison, answer, wholes in self._rows
        ]

    def _answer(self, questions: Sequence[Question]) -> Iterator[Answer]:
        known = {comparison.key: answer for comparison, answer, _ in self._rows}
        return (known.get(question.key) for question in questions)


def read_preferences(
    path: Path, episodes: Sequence[Episode]
) -> list[tuple[Comparison, float, list[Episode]]]:
    """Each row's comparison and answer, and the episodes that its clips are from."""

    def read(row: Any) -> tuple[Comparison, float, list[Episode]]:
        wholes, clips = zip(*(_clip(row[s], episodes) for s in ("first", "second")), strict=True)
        answer = PREFERRED.get(row["preferred"], row["preferred"])
        if isinstance(answer, str | bool) or not 0 <= answer <= 1:
            raise ValueError('"preferred" must be "first", "second", "tie" or a chance')
        return Comparison(*clips), float(answer), list(wholes)

    return read_rows(path, "preferences", read)


def _clip(given: Any, episodes: Sequence[Episode]) -> tuple[Episode, Episode]:
    numbers = given if isinstance(given, list) else [given]
    if len(numbers) not in (1, 3) or not all(type(number) is int for number in numbers):
        raise ValueError("a clip is an episode's number, or [episode, start, stop]")
    if not 0 <= numbers[0] < len(episodes):
        raise ValueError(f"--data has no episode {numbers[0]}, only 0 to {len(episodes) - 1}")
    episode = episodes[numbers[0]]
    start, stop = numbers[1:] or (0, len(episode))
    if not 0 <= start < stop <= len(episode):
        raise ValueError(f"episode {numbers[0]} has {len(episode)} steps, not {start} to {stop}")
    return episode, episode.clip(start, stop)
