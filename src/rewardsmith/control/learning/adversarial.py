"""Adversarial imitation, with a discriminator that is kept from becoming steep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.dynamics import Steepness, slopes
from rewardsmith.control.learning.fitting import Fitting, LearnedReward, Objective
from rewardsmith.control.learning.networks import Input, NetworkSettings, StepInputs, StepNetwork
from rewardsmith.control.parts import Figures
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_MEASURED_ROWS = 1024


class DiscriminatorSettings(NetworkSettings):
    inputs: list[Input] = Field(default=["obs", "action"], min_length=1)
    """What the network sees of a step. `frame` is the picture after it."""


def interpolated(first: StepInputs, second: StepInputs) -> StepInputs:
    """For each row, a point that is drawn uniformly from the line that joins the two."""
    shares = torch.rand(len(first))
    pairs = zip((first.vectors, *first.images), (second.vectors, *second.images), strict=True)
    vectors, *images = (
        torch.lerp(a.float(), b.float(), shares.view(-1, *[1] * (a.ndim - 1))) for a, b in pairs
    )
    return StepInputs(vectors, images)


@dataclass(kw_only=True, eq=False)
class Discriminator(LearnedReward):
    """Pays −log(1 − D), where D tells the demonstrations' steps from all that the agent played."""

    network: DiscriminatorSettings = field(default_factory=DiscriminatorSettings)
    fitting: Fitting = field(default_factory=lambda: Fitting(steps=50, batch_size=128))
    std: NonNegativeFloat = 0.0
    spectral_norm: bool = True
    """Divide each hidden layer's weights by their largest singular value."""
    penalty: NonNegativeFloat = 10.0
    """The weight of max(0, ‖∇ logit‖ − slope)², between the demonstrations and the agent."""
    slope: NonNegativeFloat = 1.0
    pessimism: bool = False
    """Pay less where a learned model of the dynamics is steep."""
    pessimism_slope: NonNegativeFloat = 9.0
    """The slope of that model above which the reward is cut."""
    pessimism_floor: Share = 0.7
    """The least share of the reward that is then paid."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.steepness = Steepness(threshold=self.pessimism_slope) if self.pessimism else None

    @property
    def members(self) -> Sequence[Steepness]:
        return [self.steepness] if self.steepness else []

    def build(self, shapes: Sequence[Sequence[int]]) -> nn.Module:
        model = StepNetwork(shapes, self.network)
        for layer in [*model.encoder.modules()] if self.spectral_norm else ():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                spectral_norm(layer)
        return model

    def objective(self, run: "Run") -> Objective:
        shown, played = self.inputs(run.demonstrations), self.inputs(run.episodes)

        def batches(numbers: Tensor) -> tuple[StepInputs, StepInputs]:
            return shown[torch.randint(len(shown), numbers.shape)], played[numbers]

        def figures() -> Figures:
            expert, agent = batches(torch.randint(len(played), [_MEASURED_ROWS]))
            found = slopes(self.model, interpolated(expert, agent), self.model.encoder)
            return {"mean_slope": found.mean().item(), "max_slope": found.max().item()}

        return Objective(len(played), lambda numbers: self.loss(*batches(numbers)), figures)

    def loss(self, expert: StepInputs, agent: StepInputs) -> Tensor:
        with parametrize.cached():  # so that each layer is normalised once
            loss = softplus(-self.model(expert)).mean() + softplus(self.model(agent)).mean()
            if not self.penalty:
                return loss
            found = slopes(self.model, interpolated(expert, agent), self.model.encoder)
        return loss + self.penalty * (found - self.slope).relu().square().mean()

    def step_values(self, inputs: StepInputs) -> Tensor:
        return softplus(self.model(inputs))  # −log(1 − σ(logit))

    def pay_for(self, outputs: Array) -> Array:
        if self.pessimism:
            raise InputError("--certify cannot bound a reward with reward.pessimism")
        return self.scale(np.logaddexp(0, np.tanh(outputs) if self.network.bounded else outputs))

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        scores = super().score(episodes)
        if not self.steepness:
            return scores
        pairs = zip(scores, self.steepness(episodes), strict=True)
        return [values * np.exp(-z).clip(min=self.pessimism_floor) for values, z in pairs]
