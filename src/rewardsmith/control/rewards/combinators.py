"""Rewards that hold rewards."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat

from rewardsmith.control.episodes import Episode
from rewardsmith.control.rewards.base import TIMINGS, StepReward, summed
from rewardsmith.control.rewards.loading import Member, load_reward
from rewardsmith.control.spaces import Array, concatenate, take
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


class Combined(StepReward):
    """It reads all that its members read, and waits as long as the slowest of them."""

    def __init__(self, rewards: Sequence[StepReward]) -> None:
        self.rewards = rewards
        self.reads = frozenset().union(*(reward.reads for reward in rewards))
        self.timing = max((reward.timing for reward in rewards), key=TIMINGS.index)
        self.needs_batches = any(reward.needs_batches for reward in rewards)

    @property
    def members(self) -> Sequence[StepReward]:
        return self.rewards


class Sum(Combined):
    """A weighted sum. `rewards` is a list, or a table that names the terms."""

    def __init__(
        self,
        *,
        rewards: list[Member] | dict[str, Member],
        weights: list[float] | dict[str, float] | None = None,
    ) -> None:
        if not rewards:
            raise InputError("a sum needs at least one reward")
        members = rewards.values() if isinstance(rewards, dict) else rewards
        super().__init__([load_reward(member) for member in members])
        names = list(rewards) if isinstance(rewards, dict) else [r.name for r in self.rewards]
        self.names = [n if names.count(n) == 1 else f"{n}-{i}" for i, n in enumerate(names)]
        if isinstance(weights, dict):
            if unknown := weights.keys() - set(self.names):
                raise InputError(f"the sum has no term {min(unknown)!r}, only {self.names}")
            weights = [weights.get(name, 1.0) for name in self.names]
        self.weights = [1.0] * len(names) if weights is None else weights
        if len(self.weights) != len(names):
            raise InputError(f"the sum has {len(names)} rewards and {len(self.weights)} weights")

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return summed(self.terms(episodes))

    def terms(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        weighted = zip(self.names, self.weights, self.rewards, strict=True)
        return {name: [w * values for values in reward(episodes)] for name, w, reward in weighted}


class Scale:
    """An affine map that is fixed between fits: (r − mean) · factor."""

    def __init__(self, mean: float = 0.0, factor: float = 1.0) -> None:
        self.mean, self.factor = mean, factor

    @classmethod
    def fitted(cls, values: Array, std: float, *, centre: bool) -> "Scale":
        """To `centre` changes the optimum, unless every episode is equally long."""
        mean = float(values.mean()) if centre else 0.0
        spread = float(np.sqrt(np.mean((values - mean) ** 2)))
        return cls(mean, std / spread if spread > 1e-8 else 1.0)

    def __call__(self, values: Array) -> Array:
        return (values - self.mean) * self.factor

    def save(self, folder: Path) -> None:
        (folder / "scale.json").write_text(json.dumps(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> "Scale":
        return cls(**json.loads((folder / "scale.json").read_text()))


class Standardise(Combined):
    """Scales a reward to `std`, anew in each round. It is centred only if no episode ends early."""

    def __init__(self, *, reward: Member, std: PositiveFloat = 1.0) -> None:
        super().__init__([load_reward(reward)])
        self.std, self.scale = std, Scale()

    def update(self, run: "Run") -> None:
        values = np.concatenate(self.rewards[0](run.recent()))
        self.scale = Scale.fitted(values, self.std, centre=run.has_fixed_horizon)

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return [self.scale(values) for values in self.rewards[0](episodes)]

    def save(self, folder: Path) -> None:
        self.scale.save(folder)

    def load(self, folder: Path) -> None:
        self.scale = Scale.load(folder)


class Potential(Combined):
    """Shaping that cannot be farmed: γ·Φ(s′) − Φ(s), with Φ = 0 after termination.

    Φ is a function of `obs`. `gamma` is the agent's discount in a run, and otherwise 1.
    """

    saved = ("gamma",)

    def __init__(self, *, potential: Member, gamma: Share | None = None) -> None:
        super().__init__([load_reward(potential)])
        if self.timing != "markov" or self.reads - {"objects"}:
            raise InputError("a potential must be a function of obs or of objects")
        self.gamma = gamma

    def start(self, run: "Run") -> None:
        if self.gamma is None and run.agent:
            self.gamma = run.agent.gamma

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        gamma = 1.0 if self.gamma is None else self.gamma
        shaped = []
        potentials = self.rewards[0]([*map(_with_extra_step, episodes)])
        for episode, values in zip(episodes, potentials, strict=True):
            after = np.append(values[1:-1], 0.0 if episode.terminated else values[-1])
            shaped.append(gamma * after - values[:-1])
        return shaped


class FirstTime(Combined):
    """Pays each term of a reward only at the first step of an episode where it is not 0."""

    def __init__(self, *, reward: Member) -> None:
        super().__init__([load_reward(reward)])
        self.timing = max(self.timing, "causal", key=TIMINGS.index)

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return summed(self.terms(episodes))

    def terms(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        return {
            name: [values * (np.cumsum(values != 0) == 1) for values in term]
            for name, term in self.rewards[0].terms(episodes).items()
        }


def _with_extra_step(episode: Episode) -> Episode:
    """So that the last state too is the `obs` of a step."""

    def longer(batch: Any) -> Any:
        return concatenate([batch, take(batch, slice(-1, None))])

    objects = longer(dict(episode.objects))
    return Episode(longer(episode.observations), longer(episode.actions), objects=objects)
