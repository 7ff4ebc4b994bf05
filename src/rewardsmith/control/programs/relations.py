"""OCALM: a reward that is written from relations between objects, with no help from training."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeInt

from rewardsmith.control.audit import GymAuditor
from rewardsmith.control.episodes import Episode
from rewardsmith.control.parts import Figures
from rewardsmith.control.programs.designer import fenced, mending
from rewardsmith.control.programs.reward import Candidate, DesignedReward
from rewardsmith.rewards.code.extraction import defined_names
from rewardsmith.sandbox import ProgramError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

_RELATIONS = (
    "Do not write `reward` yet. First write small functions for the relations between objects that "
    "matter in this task, such as being near or touching. Reply with one block of Python."
)
_RESCALE = "Now rescale the reward, so that every step is paid between -1 and 1."


@dataclass(kw_only=True, eq=False)
class ObjectRelations(DesignedReward):
    """A model writes relations between objects, then a reward from them, and then rescales it."""

    reads = frozenset({"objects"})

    audits: NonNegativeInt = 0
    """How often the program may be sent back with an audit's findings, before any training."""

    def design(self, run: "Run") -> Figures:
        if self.source:
            return {}
        self.notes["relations"], prompt = "", self.prompt(run)
        if self.designer.writes:
            [relations] = self.designer.programs([f"{prompt}\n\n{_RELATIONS}"], None, self._load)
            self.notes["relations"] = relations
            prompt += f"\n\nWrite `reward` with these relations:\n{fenced(relations)}"
            [draft] = self.write([prompt], lambda source: self.trial(self._whole(source)))
            prompt += f"\n\nYou wrote:\n{fenced(draft)}\n{_RESCALE}"
        self._write_scaled(prompt)
        return self._audit(run)

    def mend(self, run: "Run", cause: str, episodes: Sequence[Episode]) -> None:
        self._write_scaled(self.prompt(run, mending(self.source, cause), _RESCALE), episodes)
        self._audit(run, episodes)

    def _load(self, source: str) -> None:
        self.runner.load(source)
        if not defined_names(source):
            raise ProgramError("the program defines nothing")

    def _whole(self, source: str) -> str:
        """A model may repeat the relations, or take them as given."""
        relations = self.notes["relations"]
        is_whole = {*defined_names(relations)} <= {*defined_names(source)}
        return source if is_whole else f"{relations}\n\n{source}"

    def _write_scaled(self, prompt: str, episodes: Sequence[Episode] = ()) -> None:
        def check(source: str) -> None:
            paid = np.concatenate(self.trial(self._whole(source), episodes))
            if abs(paid).max() > 1 + 1e-6:
                low, high = paid.min(), paid.max()
                raise ProgramError(f"it pays from {low:.3g} to {high:.3g}, beyond -1 to 1")

        self.source = self._whole(self.write([prompt], check)[0])

    def _audit(self, run: "Run", episodes: Sequence[Episode] = ()) -> Figures:
        if not self.audits:
            return {}
        auditor, counts = GymAuditor(run.gym, trusted=run.trusted, seed=run.settings.seed), []
        for remaining in reversed(range(self.audits + 1)):
            findings = auditor.audit(Candidate(self, self.source)).findings
            counts.append(len(findings))
            if not findings:
                break
            found = " ".join(f"{each.title}. {each.fix}" for each in findings).rstrip(". ")
            logger.warning("the audit of the program: %s", found)
            if remaining:
                prompt = self.prompt(run, mending(self.source, found), _RESCALE)
                self._write_scaled(prompt, episodes)
        return {"first_findings": counts[0], "findings": counts[-1]}
