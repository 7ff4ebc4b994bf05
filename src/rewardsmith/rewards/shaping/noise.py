"""Seeded noise. Each draw follows from the seed and the group, so there is no state to save."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from pydantic import NonNegativeFloat

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import PointwiseReward, Reward
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Share
from rewardsmith.rewards.composite import Shaper, reshaped


@dataclass(kw_only=True)
class Dither(Shaper):
    """Adds independent zero-mean noise to each value (ReDit).

    The noise is uniform on [-scale, scale], or normal with the same variance.
    """

    scale: NonNegativeFloat = 0.05
    distribution: Literal["normal", "uniform"] = "normal"
    seed: int = 0

    def shape(self, value: float, group: Group, index: int) -> Score:
        random = _generator(group, "dither", self.seed, index)
        if self.distribution == "uniform":
            noise = random.uniform(-self.scale, self.scale)
        else:
            noise = random.gauss(0, self.scale / math.sqrt(3))
        return reshaped(group.scores[index], value + noise, dither=noise)


@dataclass(kw_only=True)
class FlipNoise(Shaper):
    """Turns every value r of a group into 1 - r, with some probability for each group."""

    probability: Share = 0.1
    seed: int = 0

    def shape(self, value: float, group: Group, index: int) -> Score:
        flipped = _generator(group, "flip", self.seed).random() < self.probability
        return reshaped(
            group.scores[index], 1 - value if flipped else value, flipped=float(flipped)
        )


@dataclass(kw_only=True)
class RandomReward(Reward):
    """Pays 1 or 0 at random: the control that a real reward must beat."""

    probability: Share = 0.5
    seed: int = 0

    columns = frozenset()
    reads_task = False

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [self._draw(group) for group in groups]

    def _draw(self, group: Group) -> list[Score]:
        random = _generator(group, "random", self.seed)
        paid = [random.random() < self.probability for _ in group.rollouts]
        return [Score.of(value, reason="drawn at random") for value in paid]


class NoReward(PointwiseReward):
    """Pays 0 and gives no verdict, for a method that learns from something else."""

    columns = frozenset()
    reads_task = False

    def judge(self, task: Task, rollout: Rollout) -> Score:
        return Score(0.0, None, kind="preference")


def _generator(group: Group, *position: object) -> Random:
    """Random numbers for a group, which is known by its id or else by its content."""
    task = group.task
    identity = group.id or (task.id, task.prompt, task.reference, [r.text for r in group.rollouts])
    return Random(derive_seed(identity, *position))
