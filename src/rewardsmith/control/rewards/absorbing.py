"""The absorbing state that follows a termination, and what a reward pays for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewardsmith.control.episodes import Episode
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.spaces import Array, Batch, concatenate, length, map_arrays, take


def absorbed(episode: Episode, actions: Batch) -> Episode:
    """A terminated episode that goes on with these actions, while its last state repeats."""

    def padded(batch: Batch, **how: Any) -> Batch:
        def pad(array: Array) -> Array:
            widths = [(0, length(actions)), *[(0, 0)] * (array.ndim - 1)]
            return np.pad(array, widths, **how)

        return None if batch is None else map_arrays(pad, batch)

    repeated = ("observations", "frames", "objects", "infos")
    return replace(
        episode,
        actions=concatenate([episode.actions, actions]),
        terminated=False,
        truncated=True,
        rewards=padded(episode.rewards),
        captions=padded(episode.captions, constant_values=""),
        **{name: padded(getattr(episode, name), mode="edge") for name in repeated},
    )


@dataclass(frozen=True)
class Absorption:
    """The discount and time limit of a run that had the wrapper `absorbing`.

    Its reward may pay the absorbing state. Where episodes do end, leaving that out would make any
    positive reward teach an agent to put off the end, even if the end is the goal.
    """

    gamma: float
    horizon: int

    def pay(self, reward: StepReward, episodes: Sequence[Episode]) -> list[Array]:
        """The reward, plus the absorbing state's discounted value at a step that terminates."""
        is_markov = reward.timing == "markov"  # then one step stands for them all
        # An agent that discounts looks past the time limit, so the last step repeats for ever.
        if self.gamma < 1 and reward.timing != "episodic":
            repeats = self.gamma / (1 - self.gamma)
        else:
            repeats = self.horizon - 1 if is_markov else 0

        def continued(episode: Episode) -> Episode:
            extra = 1 if is_markov else max(self.horizon - len(episode), 1 if repeats else 0)
            return absorbed(episode, take(episode.actions, np.full(extra, -1)))

        paid = []
        longer = [continued(each) if each.terminated else each for each in episodes]
        for episode, values in zip(episodes, reward(longer), strict=True):
            own, later = values[: len(episode)].copy(), values[len(episode) :]
            discounted = later * self.gamma ** np.arange(1, len(later) + 1)
            own[-1] += discounted.sum() + repeats * discounted[-1:].sum()
            paid.append(own)
        return paid
