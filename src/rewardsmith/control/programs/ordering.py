"""CARD: a program is trained on only if it puts known successes above known failures."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from rewardsmith.control.episodes import Episode
from rewardsmith.control.parts import Figures
from rewardsmith.control.programs.designer import fenced, mending
from rewardsmith.control.programs.reward import DesignedReward, check_success
from rewardsmith.control.programs.steps import Terms, describe_episodes
from rewardsmith.control.rewards.base import summed
from rewardsmith.control.spaces import Array
from rewardsmith.core.codecs import evenly
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.settings import Share
from rewardsmith.sandbox import ProgramError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)

_POINTS, _EPISODES_AT_A_POINT, _EPISODES_PLAYED = 5, 20, 10
_MISORDERED = "success should be paid more a step than any failure, and only {:.0%} were"


def share_in_order(means: Array, succeeded: Array) -> float | None:
    """The share of successes that are paid more a step than any failure. It needs both kinds."""
    if succeeded.all() or not succeeded.any():
        return None
    return float((means[succeeded] > means[~succeeded].max()).mean())


@dataclass(kw_only=True, eq=False)
class OrderChecked(DesignedReward):
    """A model revises one program a round, from misordered episodes or from how training went."""

    episodes: PositiveInt = 100
    """Stored episodes on which the order is checked."""
    least_in_order: Share = 0.8
    """The share of successes that must be paid more a step than the best failure."""

    def start(self, run: "Run") -> None:
        super().start(run)
        check_success(run, self.name)
        self.notes = {"passed": 0, "rejection": ""}

    def design(self, run: "Run") -> Figures:
        feedback = self.notes["rejection"]
        if self.source and not feedback:
            if not run.agent:
                return {}
            feedback = self._of_training(run)
        stored = self._stored(run.episodes)
        [source] = self.write([self.prompt(run, feedback)], lambda each: self.trial(each, stored))
        terms, means, succeeded = self._paid(source, stored)
        if (share := share_in_order(means, succeeded)) is None:
            kind = "successes" if succeeded[0] else "failures"
            logger.warning("the order is not checked, since all stored episodes are %s", kind)
        run.skips_training = share is not None and share < self.least_in_order
        if not (run.skips_training and self.notes["passed"]):
            self.source = source
        self.notes["passed"] += not run.skips_training
        self.notes["rejection"] = ""
        if run.skips_training:
            logger.info(
                "no training, since only %.0f%% of successes are in order", 100 * (share or 0)
            )
            worst = np.where(succeeded, means, np.inf).argmin()
            best = np.where(succeeded, -np.inf, means).argmax()
            shown = describe_episodes(stored, terms)
            self.notes["rejection"] = (
                f"You wrote:\n{fenced(source)}\nIt was not trained on. "
                f"A {_MISORDERED.format(share)}. The least paid success "
                f"and the best paid failure:\n\n{shown[worst]}\n\n{shown[best]}\n\nRevise it."
            )
        return {"in_order": share, "trained": not run.skips_training}

    def mend(self, run: "Run", cause: str, episodes: Sequence[Episode]) -> None:
        stored = self._stored(run.episodes)

        def check(source: str) -> None:
            self.trial(source, episodes)
            share = share_in_order(*self._paid(source, stored)[1:])
            # Until one has passed, `source` is neither trained on nor saved.
            if self.notes["passed"] and share is not None and share < self.least_in_order:
                raise ProgramError(f"a {_MISORDERED.format(share)}")

        [self.source] = self.write([self.prompt(run, mending(self.source, cause))], check)

    def finish(self, run: "Run") -> Figures:
        if not self.notes["passed"]:
            raise RewardsmithError(
                "every program put successes below failures, so none was trained on or saved: "
                f"see {run.folder.replies.path}"
            )
        return {**super().finish(run), "trainings": self.notes["passed"] * bool(run.agent)}

    def _paid(self, source: str, stored: Sequence[Episode]) -> tuple[Terms, Array, Array]:
        """The program's terms, each episode's mean pay for a step, and whether it succeeded."""
        terms = self.terms_by(source, stored)
        means = np.array([values.mean() for values in summed(terms)])
        return terms, means, np.array([bool(episode.success) for episode in stored])

    def _stored(self, episodes: Sequence[Episode]) -> list[Episode]:
        """As many of each kind as there are, up to half, so that a rare kind is not missed."""
        kinds = ([e for e in episodes if bool(e.success) == kind] for kind in (True, False))
        rare, common = sorted(kinds, key=len)
        rare = [rare[n] for n in evenly(len(rare), self.episodes // 2)]
        return rare + [common[n] for n in evenly(len(common), self.episodes - len(rare))]

    def _of_training(self, run: "Run") -> str:
        lines, trained = [], run.latest
        for part in np.array_split(np.arange(len(trained)), min(_POINTS, len(trained))):
            some = [trained[part[n]] for n in evenly(len(part), _EPISODES_AT_A_POINT)]
            sums = {n: np.mean([*map(np.sum, each)]) for n, each in self.terms(some).items()}
            lines.append(
                f"Episodes {part[0] + 1} to {part[-1] + 1}: "
                f"{np.mean([bool(trained[n].success) for n in part]):.0%} succeeded, "
                f"{np.mean([*map(len, some)]):.0f} steps, mean sums "
                + ", ".join(f"{name} {value:.3g}" for name, value in sums.items())
            )
        run.add(played := run.play(_EPISODES_PLAYED, "feedback"))  # for the next checks too
        terms = self.terms(played)
        returns, shown = np.array([*map(np.sum, summed(terms))]), describe_episodes(played, terms)
        curves = "\n".join(lines)
        return (
            f"You wrote:\n{fenced(self.source)}\nAn agent was trained on it.\n{curves}\n\n"
            f"The trained agent's best paid and least paid episodes:\n\n{shown[returns.argmax()]}"
            f"\n\n{shown[returns.argmin()]}\n\nRevise it, so that the agent succeeds more often."
        )
