"""The one loop that fits a network, and the base of rewards that are fitted in each round."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from rewardsmith.control.episodes import Episode, per_episode
from rewardsmith.control.learning.fitted import FittedReward
from rewardsmith.control.learning.networks import Encoder, NetworkSettings, StepInputs, StepNetwork
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.base import check_fields
from rewardsmith.control.rewards.combinators import Scale
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import DivergedError, InputError
from rewardsmith.core.settings import Settings
from rewardsmith.mechanisms.activation_patterns import Network

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_ROWS_AT_ONCE = 4096
_PIXELS_AT_ONCE = 2**26  # each becomes a float


class Fitting(Settings):
    steps: PositiveInt = 100
    """Updates in each fit but the first."""
    first_steps: PositiveInt | None = None
    """Updates in the first fit; by default three times `steps`."""
    batch_size: PositiveInt = 32
    """Examples in an update: pairs, steps or episodes."""
    learning_rate: PositiveFloat = 3e-3
    """AdamW's."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's."""


@dataclass(frozen=True)
class Objective:
    count: int
    """How many examples there are."""
    loss: Callable[[Tensor], Tensor]
    """The mean loss of the examples that have these numbers."""
    figures: Callable[[], Figures] = dict
    """Metrics, which are read after the fit and without gradients."""


def fit_network(
    network: nn.Module, objective: Objective, settings: Fitting, *, is_first: bool = True
) -> dict[str, Any]:
    """Draws from torch's global generator, which a run has seeded. Returns metrics."""
    optimizer = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    steps = (settings.first_steps or 3 * settings.steps) if is_first else settings.steps
    losses: list[float] = []
    network.train()
    while len(losses) < steps:
        order = torch.randperm(objective.count)
        batches = order.tensor_split(max(len(order) // settings.batch_size, 1))
        for batch in batches[: steps - len(losses)]:
            loss = objective.loss(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    network.eval()
    if not np.isfinite(losses).all():
        raise DivergedError("the reward's loss is not finite: lower reward.fitting.learning_rate")
    with torch.no_grad():
        return {"loss": float(np.mean(losses[-10:])), **objective.figures()}


@dataclass(kw_only=True, eq=False)
class LearnedReward(FittedReward):
    """A subclass writes `objective`. It may also replace `build`, and `step_values` or `values`.

    The network goes on from fit to fit. The scale of its output is fixed after each.
    """

    saved = (*FittedReward.saved, "_shapes", "fits")

    network: NetworkSettings = field(default_factory=NetworkSettings)
    fitting: Fitting = field(default_factory=Fitting)
    std: NonNegativeFloat = 1.0
    """The spread that the output is scaled to; 0 leaves it as it is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.reads = self.reads | ({"frames"} if "frame" in self.network.inputs else set())
        self.model: Any = None
        self.fits = 0

    @abstractmethod
    def objective(self, run: "Run") -> Objective | None:
        """Gather this round's examples. None skips the fit."""

    def build(self, shapes: Sequence[Sequence[int]]) -> nn.Module:
        return StepNetwork(shapes, self.network)

    def inputs(self, episodes: Sequence[Episode]) -> StepInputs:
        assert self.spaces
        inputs = StepInputs.of(episodes, self.network.inputs, *self.spaces)
        if self.model is not None and inputs.images and inputs.shapes[-1] != self._shapes[-1]:
            own, given = (max(shapes[-1][1:]) for shapes in (self._shapes, inputs.shapes))
            raise InputError(
                f"{self.name} was fitted on frames of {own} pixels, and these have {given}: "
                f"give --set gym.frame_size={own} (to `wrap`, frame_size={own})"
            )
        return inputs

    def values(self, episodes: Sequence[Episode]) -> Tensor:
        """The unscaled reward of every step."""
        inputs = self.inputs(episodes)
        pixels = max(map(math.prod, inputs.shapes[1:]), default=1)
        rows = min(_ROWS_AT_ONCE, _PIXELS_AT_ONCE // pixels + 1)
        starts = range(0, len(inputs), rows)
        return torch.cat([self.step_values(inputs[n : n + rows]) for n in starts])

    def step_values(self, inputs: StepInputs) -> Tensor:
        values: Tensor = self.model(inputs)
        return values

    def start(self, run: "Run") -> None:
        check_fields(run.data, self.reads, self.name)
        super().start(run)
        inputs = self.inputs([*run.recent(), *run.any_demonstrations[:100]])
        self._shapes: list[list[int]] = inputs.shapes
        self.model = self.build(self._shapes).eval()
        for module in self.model.modules():
            if isinstance(module, Encoder):
                module.calibrate(inputs)

    def update(self, run: "Run") -> Figures:
        if (objective := self.objective(run)) is None or not objective.count:
            return {}
        self.metrics = fit_network(self.model, objective, self.fitting, is_first=not self.fits)
        self.fits += 1
        if self.std:
            with torch.no_grad():
                values = self.values(run.recent()).double().numpy()
            self.scale = Scale.fitted(values, self.std, centre=run.has_fixed_horizon)
        return self.metrics

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        self.check_fitted()
        with torch.no_grad():
            return per_episode(self.scale(self.values(episodes).double().numpy()), episodes)

    def head(self) -> Network:
        """From `embeddings` to what `pay_for` takes, for a certificate."""
        if type(self.model) is not StepNetwork or self.model.encoder.cnns:
            raise InputError("--certify needs a fitted reward that is one MLP, and sees no picture")
        return Network.from_torch(nn.Sequential(*self.model.encoder.layers, self.model.head))

    def embeddings(self, episodes: Sequence[Episode]) -> Array:
        encoder = self.model.encoder
        return np.asarray((self.inputs(episodes).vectors - encoder.mean) / encoder.std, float)

    def pay_for(self, outputs: Array) -> Array:
        return self.scale(np.tanh(outputs) if self.network.bounded else outputs)

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_model(self.model, str(folder / "weights.safetensors"))

    def load(self, folder: Path) -> None:
        super().load(folder)
        if self.model is None:
            with torch.random.fork_rng(devices=[]):
                self.model = self.build(self._shapes).eval()
        load_model(self.model, folder / "weights.safetensors")
