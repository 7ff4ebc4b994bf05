"""A reward from the optimal transport of an episode's states onto a demonstration's (OTR)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rewardsmith.control import spaces
from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.fitted import FittedOnce
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.combinators import Scale
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.mechanisms.arrays import unit_rows

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


def sinkhorn(costs: Array, epsilon: float, iterations: int) -> Array:
    """The entropic transport plan between uniform weights on the rows and on the columns."""
    rows, columns = costs.shape
    kernel, u = np.exp(-costs / epsilon), np.full(rows, 1 / rows)
    for _ in range(iterations):
        v = 1 / (columns * (u @ kernel))
        u = 1 / (rows * (kernel @ v))
    plan: Array = u[:, None] * kernel * v
    return plan


@dataclass(kw_only=True, eq=False)
class OptimalTransport(FittedOnce):
    """Pays α·exp(−β·(T/d)·Σ_j P_tj·C_tj), by the demonstration that pays the episode most."""

    alpha: PositiveFloat = 5.0
    beta: PositiveFloat = 5.0
    epsilon: Annotated[float, Field(ge=0.005)] = 0.01
    """The weight of the plan's entropy. With less, exp(−C / ε) could underflow."""
    iterations: PositiveInt = 100
    return_range: NonNegativeFloat = 1000.0
    """What the returns of `data` are scaled to span; 0 leaves them as they are."""
    max_pairs: PositiveInt = 25_000_000
    """The most pairs of states between an episode and a demonstration. Each takes 24 bytes."""

    timing = "episodic"

    def fit(self, run: "Run") -> Figures:
        shown = run.demonstrations
        self.arrays = {f"states-{n}": self._states(each) for n, each in enumerate(shown)}
        if self.return_range and (span := float(np.ptp(self.returns(run.data)))) > 1e-8:
            self.scale = Scale(factor=self.return_range / span)
        return {"demonstrations": len(shown)}

    def pay(self, episodes: Sequence[Episode]) -> Iterator[Array]:
        for states in map(self._states, episodes):
            each = (self._against(states, shown) for shown in self.arrays.values())
            yield self.scale(max(each, key=np.sum))

    def _states(self, episode: Episode) -> Array:
        assert self.spaces
        return unit_rows(spaces.vectors(self.spaces[0], episode.observations)[:-1].astype(float))

    def _against(self, states: Array, shown: Array) -> Array:
        steps, size = states.shape
        if steps * len(shown) > self.max_pairs:
            raise InputError(
                f"{self.name} would compare {steps:,} states with {len(shown):,}, which is more "
                f"than reward.max_pairs = {self.max_pairs:,}: raise that, or use shorter episodes"
            )
        costs = 1 - states @ shown.T
        moved = (sinkhorn(costs, self.epsilon, self.iterations) * costs).sum(1)
        rewards: Array = self.alpha * np.exp(-self.beta * steps / size * moved)
        return rewards
