"""A language model writes how a team's value is made of its members' values (QLLM)."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from rewardsmith.control import spaces
from rewardsmith.control.agents.table import Table
from rewardsmith.control.parts import RunPart
from rewardsmith.control.programs.designer import fenced, mending
from rewardsmith.control.programs.reward import REPLY
from rewardsmith.control.programs.runner import Runner, shown_row
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.errors import InputError
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.judges.slots import defused
from rewardsmith.sandbox import Isolation, ProgramError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

FUNCTION = "weights"
PICK = "Which program assigns credit best?"
ADVISE = "Suggest one change that would improve it, in one sentence."


@dataclass(kw_only=True, eq=False)
class Credit(RunPart):
    """Has the designer write a team's weights w_i(s), before the team trains."""

    reviews: PositiveInt = 3
    """In each review, the model writes candidates, picks one, and advises on the next."""
    samples: PositiveInt = 3
    """The candidates in a review."""
    timeout: PositiveFloat = 5.0
    """CPU seconds for the states of one batch of episodes."""
    isolation: Isolation = "auto"

    def __post_init__(self) -> None:
        self.source, self._runner = "", Runner(self.timeout, self.isolation)

    def start(self, run: "Run") -> None:
        if not (isinstance(run.agent, Table) and len(run.agent.counts) > 1):
            raise InputError(
                "credit is shared in a team: it needs the agent `table`, and a MultiDiscrete or a "
                f"Tuple of actions with one for each member, and {run.gym.name} has "
                f"{run.gym.action_space}"
            )
        self._run, self._members = run, len(run.agent.counts)
        self._designer = run.require_designer()
        self._states = spaces.concatenate([episode.observations for episode in run.recent(2000)])
        self._runner.sandbox.check()

    def prepare(self, run: "Run") -> None:
        designer, prompt, feedback = self._designer, self.prompt(run), ""
        if not designer.writes:
            [self.source] = self._programs([prompt], self._states)
            return
        for review in range(1, self.reviews + 1):
            asked = [f"{prompt}{feedback}"] * self.samples
            found = [*dict.fromkeys(self._programs(asked, self._states))]
            self.source = found[designer.choose(f"{prompt}\n\n{PICK}", [*map(fenced, found)])]
            if review < self.reviews:
                best = f"\n\nThe best program so far:\n{fenced(defused(self.source))}\n"
                [advice] = designer.write([f"{prompt}{best}{ADVISE}"], "advice", review)
                feedback = f"{best}A reviewer advises: {defused(advice)}\nImprove on it."

    def update(self, run: "Run") -> None:
        assert isinstance(run.agent, Table)
        run.agent.mixer = self._mix

    def finish(self, run: "Run") -> None:
        self.save(run.folder.path)

    def prompt(self, run: "Run") -> str:
        return (
            f"A team of {self._members} agents shares one reward. Each agent i learns values Q_i "
            "of its own actions, and the team's value is the sum of w_i(state) * Q_i, plus "
            f"b(state). An agent with more weight gets more credit.\n\n{self._designer.task}\n\n"
            f"The Python function `{FUNCTION}(state)` returns a list of the {self._members} "
            "weights, which must not be negative. It may append b. States are from "
            f"{excerpt(str(run.gym.observation_space), 600)}, in NumPy. One was:\n"
            f"{shown_row({'state': self._states}, 0)}"
        )

    def rows(self, source: str, states: Batch) -> Array:
        """For each state, the weights and then b."""
        rows, members = self._runner.numbers(source, FUNCTION, {"state": states}), self._members
        if rows.shape[1:] not in ((members,), (members + 1,)):
            raise ProgramError(
                f"`{FUNCTION}` must return a list of {members} weights, and then any b"
            )
        # With a negative weight, a member's best action would be the team's worst.
        if len(negative := np.flatnonzero((rows[:, :members] < 0).any(1))):
            given = shown_row({"state": states}, int(negative[0]))
            raise ProgramError(f"`{FUNCTION}` returned a negative weight, given {given}")
        return np.pad(rows, [(0, 0), (0, members + 1 - rows.shape[1])])

    def save(self, folder: Path) -> None:
        (folder / "weights.py").write_text(self.source, encoding="utf-8")

    def load(self, folder: Path) -> None:
        self.source = (folder / "weights.py").read_text(encoding="utf-8")

    def close(self) -> None:
        self._runner.close()

    def _programs(self, prompts: list[str], states: Batch) -> list[str]:
        check = functools.partial(self.rows, states=states)
        return self._designer.programs([f"{each}\n\n{REPLY}" for each in prompts], FUNCTION, check)

    def _mix(self, states: Batch) -> Array:
        """Training reaches states that the first trial did not, so a program may be sent back."""
        try:
            return self.rows(self.source, states)
        except ProgramError as error:
            logger.warning("the weights' program is replaced, since %s", error)
            prompt = f"{self.prompt(self._run)}\n\n{mending(self.source, str(error))}"
            [self.source] = self._programs([prompt], spaces.concatenate([self._states, states]))
            return self.rows(self.source, states)
