"""A reward whose program the designer writes, and mends if it fails in training."""

import logging
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat

from rewardsmith.control.episodes import Episode, evenly_chosen, per_episode
from rewardsmith.control.learning.fitted import FittedReward
from rewardsmith.control.parts import Figures, walk
from rewardsmith.control.programs.designer import Check, NoProgramError, mending
from rewardsmith.control.programs.runner import Runner, as_numbers
from rewardsmith.control.programs.steps import (
    Names,
    Terms,
    columns_of,
    contract,
    fields_read,
    names_in,
)
from rewardsmith.control.rewards.base import StepReward, check_fields, summed
from rewardsmith.control.rewards.simple import InfoReward
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.sandbox import Isolation, ProgramError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

FUNCTION = "reward"
REPLY = (
    "Import nothing but NumPy and the standard library, and draw no random numbers. Reply with the "
    "whole program in one block of Python."
)

_STEPS_IN_A_CALL, _STEPS_IN_A_TRIAL = 4096, 1000
_MOST_TERMS, _LONGEST_NAME = 50, 100
_TOTALS = ("total", "total_reward", "reward")


class FailedProgramError(InputError):
    """A program failed where nobody can mend it."""


@dataclass(kw_only=True, eq=False)
class DesignedReward(FittedReward):
    """A subclass writes `design`, and keeps whatever must outlast a round in `notes`."""

    timing = "causal"  # since a program may keep state
    needs_batches = True
    saved = (*FittedReward.saved, "tried", "notes", "names")
    result = "It returns a number, or a dict of named terms, which are added up."

    timeout: PositiveFloat = 5.0
    """CPU seconds for a batch of about 4,000 steps."""
    isolation: Isolation = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.source, self.tried = "", list[str]()
        self.notes: dict[str, Any] = {}
        self.names: Names = {}
        self.runner = Runner(self.timeout, self.isolation)
        self._run: Run | None = None

    @abstractmethod
    def design(self, run: "Run") -> Figures:
        """Set `source`, or leave it. Returns metrics."""

    def mend(self, run: "Run", cause: str, episodes: Sequence[Episode]) -> None:
        """Replace `source`, which failed on these episodes. A method's own checks belong here."""
        prompt = self.prompt(run, mending(self.source, cause))
        [self.source] = self.write([prompt], lambda source: self.trial(source, episodes))

    def weighed(self, terms: dict[str, Array]) -> dict[str, Array]:
        """What is paid of the terms that a program returns."""
        return terms

    def start(self, run: "Run") -> None:
        super().start(run)
        self._run, self.designer = run, run.require_designer()
        check_fields(run.data, self.reads, self.name)
        true = [part.key for _, part in walk(run.trusted) if isinstance(part, InfoReward)]
        self.names = names_in(run.data, withheld=true)
        self.runner.sandbox.check()

    def update(self, run: "Run") -> Figures:
        self.names = names_in(run.latest, self.names)
        try:
            return self.design(run)
        except NoProgramError as error:
            if not self.source:
                raise
            logger.warning("this round is skipped, since %s", error)
            run.skips_training = True
            return {}

    def finish(self, run: "Run") -> Figures:
        return {"programs": len(self.tried)}

    def prompt(self, run: "Run", *further: str, task: str = "") -> str:
        """Asks for a program. `further` is this method's own request, or its feedback."""
        opening = "Design the reward for a reinforcement-learning agent."
        calling = f"{contract(run.gym, run.data, self.names)}\n{self.result}"
        return "\n\n".join(filter(None, [opening, task or self.designer.task, calling, *further]))

    def write(self, prompts: Sequence[str], check: Check | None = None) -> list[str]:
        """Programs that pass the check, which by default is a trial on the run's episodes."""
        asked = [f"{prompt}\n\n{REPLY}" for prompt in prompts]
        found = self.designer.programs(asked, FUNCTION, check or self.trial, self.tried)
        self.tried += found
        return found

    def trial(self, source: str, episodes: Sequence[Episode] = ()) -> list[Array]:
        """What it pays on these and on some of the run's episodes, if it always pays the same."""
        assert self._run
        chosen = [*episodes, *evenly_chosen(self._run.episodes, _STEPS_IN_A_TRIAL)]
        *paid, again = summed(self.terms_by(source, [*chosen, chosen[0]]))
        if not np.array_equal(paid[0], again):
            raise ProgramError("the program pays the same episode differently each time")
        return paid

    def terms_by(self, source: str, episodes: Sequence[Episode]) -> Terms:
        """Raises `ProgramError`."""
        values = []
        for batch in _batches(episodes):
            columns, lengths = columns_of(batch, self.names), [*map(len, batch)]
            values += self.runner.call(source, FUNCTION, columns, lengths)
        terms = self.weighed(terms_of(values))
        return {name: per_episode(each, episodes) for name, each in terms.items()}

    def terms(self, episodes: Sequence[Episode]) -> Terms:
        self.check_fitted()
        if not episodes:
            return {}
        try:
            for name in () if self._run else fields_read(self.source, FUNCTION, self.names):
                _check_any_has(episodes, name, self.name)  # or it would be given NaN throughout
            return self.terms_by(self.source, episodes)
        except ProgramError as error:
            if self._run is None:
                raise FailedProgramError(f"{self.name} failed: {error}") from None
            cause = str(error)
        # An agent gets to states that the trial never had, such as a distance of 0 to the goal.
        logger.warning("the program is sent back to be mended: %s", cause)
        self.mend(self._run, cause, episodes)
        return self.terms_by(self.source, episodes)

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return summed(self.terms(episodes))

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / "program.py").write_text(self.source, "utf-8", "replace")

    def load(self, folder: Path) -> None:
        super().load(folder)
        self.source = (folder / "program.py").read_text("utf-8")

    def close(self) -> None:
        self.runner.close()


class Candidate(StepReward):
    """Pays one program as it stands, for a trial training or an audit."""

    timing, needs_batches, name = "causal", True, "the program"

    def __init__(self, designed: DesignedReward, source: str) -> None:
        self._designed, self._source = designed, source

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        try:
            return summed(self._designed.terms_by(self._source, episodes))
        except ProgramError as error:
            raise FailedProgramError(str(error)) from None


def check_success(run: "Run", name: str) -> None:
    """An episode that does not say is a failure, so one that says is enough."""
    _check_any_has(run.data, "success", name)


def _check_any_has(episodes: Sequence[Episode], field: str, reader: str) -> None:
    check_fields([each for each in episodes if each.has(field)] or episodes, [field], reader)


def terms_of(values: Sequence[Any]) -> dict[str, Array]:
    """From each step's number, dict of terms, or total beside such a dict."""
    split = [*map(_total_and_terms, values)]
    names = [*dict.fromkeys(name for _, terms in split for name in terms)]
    if len(names) > _MOST_TERMS:
        raise ProgramError(f"`{FUNCTION}` returned more than {_MOST_TERMS} different terms")
    # The names go into prompts and reports.
    if not all(isinstance(n, str) and len(n) <= _LONGEST_NAME and n.isprintable() for n in names):
        raise ProgramError(f"the name of a term must be text of at most {_LONGEST_NAME} characters")
    found = {name: _column([terms.get(name, 0.0) for _, terms in split]) for name in names}
    if (has_total := np.array([bool(total) for total, _ in split])).any() or not found:
        totals = _column([total[0] if total else 0.0 for total, _ in split])
        rest = np.where(has_total, totals - sum(found.values()), 0.0)
        if not found or not np.allclose(rest, 0):
            found["the rest" if found else FUNCTION] = rest
    return found


def _total_and_terms(value: Any) -> tuple[list[Any], dict[Any, Any]]:
    """The total is in a list, which is empty if the program states none."""
    match value:
        case [total, dict(terms)]:
            return [total], {name: each for name, each in terms.items() if name not in _TOTALS}
        case dict(terms):  # a total among the terms must not count twice
            totals = [terms[name] for name in _TOTALS if name in terms]
            return totals[:1], {name: each for name, each in terms.items() if name not in _TOTALS}
    return [value], {}


def _column(values: list[Any]) -> Array:
    plain = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in values]
    if (array := as_numbers(plain, FUNCTION)).ndim > 1:
        raise ProgramError(f"`{FUNCTION}` returned {array[0].size} numbers where one is needed")
    return array


def _batches(episodes: Sequence[Episode]) -> Iterator[list[Episode]]:
    batch, steps = list[Episode](), 0
    for episode in episodes:
        if batch and steps + len(episode) > _STEPS_IN_A_CALL:
            yield batch
            batch, steps = [], 0
        batch.append(episode)
        steps += len(episode)
    yield batch
