"""Models of the next observation, and two measures of where they cannot be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import torch
from gymnasium.spaces import flatdim
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from rewardsmith.control.episodes import evenly_chosen
from rewardsmith.control.learning.fitting import Fitting, LearnedReward, Objective
from rewardsmith.control.learning.networks import Encoder, NetworkSettings, StepInputs, thumbnails
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.combinators import Scale

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_STATE_AND_ACTION = NetworkSettings(inputs=["obs", "action"])
_PREDICTED_SIDE = 8
_FITTED_STEPS = 20_000


def slopes(
    function: Callable[[StepInputs], Tensor], inputs: StepInputs, encoder: Encoder
) -> Tensor:
    """For each row, ‖∇ of the sum of the outputs‖, by standardised vectors and pixels in [0, 1].

    It has a gradient of its own if gradients are enabled.
    """
    is_trained = torch.is_grad_enabled()
    vectors, *images = given = [
        each.detach().float().requires_grad_() for each in (inputs.vectors, *inputs.images)
    ]
    with torch.enable_grad():
        total = function(StepInputs(vectors, images)).sum()
        by_vectors, *by_images = torch.autograd.grad(total, given, create_graph=is_trained)
    gradients = [by_vectors * encoder.std, *(255 * each.flatten(1) for each in by_images)]
    norms: Tensor = torch.cat(gradients, 1).norm(dim=1)
    return norms


class ForwardModels(nn.Module):
    """Networks that each predict the next observation: its standardised vector, and thumbnails."""

    def __init__(
        self, shapes: Sequence[Sequence[int]], hidden: Sequence[int], count: int, size: int
    ):
        super().__init__()
        self.encoders = nn.ModuleList(Encoder(shapes, hidden) for _ in range(count))
        self.heads = nn.ModuleList(nn.Linear(hidden[-1], size) for _ in range(count))

    def forward(self, inputs: StepInputs) -> Tensor:
        """[networks, steps, size]."""
        pairs = zip(self.encoders, self.heads, strict=True)
        return torch.stack([head(encoder(inputs)) for encoder, head in pairs])


@dataclass(kw_only=True, eq=False)
class Dynamics(LearnedReward):
    """Fits forward models in each round, to what has been played."""

    fitting: Fitting = field(default_factory=lambda: Fitting(steps=50, batch_size=128))
    network: NetworkSettings = field(default=_STATE_AND_ACTION, init=False)

    count: ClassVar[int] = 1

    def build(self, shapes: Sequence[Sequence[int]]) -> nn.Module:
        assert self.spaces
        [width], *images = shapes
        self._width = width - flatdim(self.spaces[1])
        pixels = (thumbnails(torch.zeros(1, *shape), _PREDICTED_SIDE).numel() for shape in images)
        return ForwardModels(shapes, self.network.hidden, self.count, self._width + sum(pixels))

    def objective(self, run: "Run") -> Objective:
        assert self.spaces
        episodes = evenly_chosen(run.episodes, _FITTED_STEPS)
        inputs, after = self.inputs(episodes), StepInputs.of(episodes, ["next_obs"], *self.spaces)
        encoder = self.model.encoders[0]  # whose first columns are those of `obs`
        vectors = (after.vectors - encoder.mean[: self._width]) / encoder.std[: self._width]
        pictures = (thumbnails(images, _PREDICTED_SIDE) for images in after.images)
        targets = torch.cat([vectors, *pictures], 1).expand(self.count, -1, -1)
        return Objective(len(inputs), lambda n: mse_loss(self.model(inputs[n]), targets[:, n]))

    def update(self, run: "Run") -> Figures:
        self.metrics = {"dynamics_loss": super().update(run)["loss"]}
        return self.metrics


@dataclass(kw_only=True, eq=False)
class Disagreement(Dynamics):
    """A bonus for exploring: the variance of three forward models' predictions."""

    count = 3

    def step_values(self, inputs: StepInputs) -> Tensor:
        variances: Tensor = self.model(inputs).var(0, correction=0).mean(1)
        return variances

    def update(self, run: "Run") -> Figures:
        """The first fit sets the scale, so the bonus fades as the models come to agree."""
        scale, figures = self.scale, super().update(run)
        if self.fits > 1:
            self.scale = scale
        return figures


@dataclass(kw_only=True, eq=False)
class Steepness(Dynamics):
    """max(0, ‖∇f‖ − threshold)² for a forward model f, over its spread in the latest round."""

    threshold: NonNegativeFloat = 9.0
    std: NonNegativeFloat = field(default=0.0, init=False)

    def step_values(self, inputs: StepInputs) -> Tensor:
        return (slopes(self.model, inputs, self.model.encoders[0]) - self.threshold).relu().square()

    def update(self, run: "Run") -> Figures:
        figures = super().update(run)
        with torch.no_grad():
            spread = self.values(run.recent()).std(correction=0).item()
        self.scale = Scale(factor=1 / (spread or 1.0))
        return figures
