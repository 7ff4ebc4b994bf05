"""Fills in the rewards that a data set lacks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.regression import Regression
from rewardsmith.control.spaces import Array

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

logger = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False)
class Imputed(Regression):
    """The given reward at each step of `data` that has one, and a regression's at all others.

    It knows those steps by their episode's digest, and never reads the rewards of an episode that
    it scores. So an evaluation or a wrapped environment cannot leak the true reward through it.
    """

    saved = (*Regression.saved, "_known")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._known: dict[str, tuple[list[int], list[float]]] = {}

    def start(self, run: "Run") -> None:
        super().start(run)
        if all(np.isfinite(episode.total) for episode in run.data):
            logger.warning(
                "every step of --data has its reward, so none is imputed: mark the unknown ones "
                "with NaN, or hide some with --set data.rewards_kept=0.01"
            )
        for episode in run.data:
            if episode.rewards is not None:
                [steps] = np.isfinite(episode.rewards).nonzero()
                self._known[episode.digest] = steps.tolist(), episode.rewards[steps].tolist()

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        scores = super().score(episodes)
        for episode, values in zip(episodes, scores, strict=True):
            steps, rewards = self._known.get(episode.digest, ([], []))
            values[steps] = rewards
        return scores
