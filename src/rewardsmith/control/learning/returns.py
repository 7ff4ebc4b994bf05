"""A reward that may depend on the past, learned from each episode's return alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from rewardsmith.control.episodes import Episode, evenly_chosen, which_held_out
from rewardsmith.control.learning.fitting import Fitting, LearnedReward, Objective
from rewardsmith.control.learning.networks import Encoder, StepInputs, lengths_of, mlp
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.combinators import Scale
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_EPISODES_AT_ONCE = 128
_FITTED_STEPS = 200_000
_FORGET_BIAS = 3.0  # so that an untrained cell keeps 95% of its state at each step


class RecurrentNetwork(nn.Module):
    """x_t encodes a step, h_t = LSTM(x_t, h_t−1), and the reward is head(h_t, x_t)."""

    def __init__(self, shapes: Sequence[Sequence[int]], hidden: Sequence[int], memory: int) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, hidden)
        size = self.encoder.size
        self.lstm = nn.LSTM(size, memory, batch_first=True) if memory else None
        self.head = nn.Sequential(mlp(size + memory, [size]), nn.Linear(size, 1))
        if self.lstm:
            nn.init.constant_(
                self.lstm.get_parameter("bias_hh_l0")[memory : 2 * memory], _FORGET_BIAS
            )

    def forward(self, inputs: StepInputs, lengths: Tensor) -> Tensor:
        """A value for each row. The rows are episodes of these lengths, one after another."""
        features = self.encoder(inputs)
        if self.lstm:
            is_step = torch.arange(int(lengths.max())) < lengths[:, None]
            padded = features.new_zeros(*is_step.shape, features.shape[1])
            padded[is_step] = features
            features = torch.cat([self.lstm(padded)[0][is_step], features], 1)
        values: Tensor = self.head(features).squeeze(1)
        return values

    def remember(self, inputs: StepInputs, state: Tensor) -> Tensor:
        """One step of a batch of episodes. A state is h, followed by the LSTM's cell."""
        assert self.lstm
        before = [each.contiguous() for each in state[None].chunk(2, 2)]
        return torch.cat(self.lstm(self.encoder(inputs)[:, None], before)[1], 2)[0]


@dataclass(kw_only=True, eq=False)
class Returns(LearnedReward):
    """Least squares of Σ_t r_t on each episode's return. It pays in the returns' units."""

    fitting: Fitting = field(default_factory=lambda: Fitting(steps=100, batch_size=16))
    std: NonNegativeFloat = 0.0
    memory: NonNegativeInt = 8
    """The LSTM's hidden units. With 0 the reward has no memory."""
    online: bool = True
    """Fit in each round, to the returns of the agent's episodes too; or else once, to `data`."""
    held_out: Share = 0.1
    """The share of episodes on which the error is measured."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.timing = "causal" if self.memory else "markov"
        if self.network.bounded:
            raise InputError("reward.network.bounded: a reward that sums to a return has no bound")

    def build(self, shapes: Sequence[Sequence[int]]) -> nn.Module:
        return RecurrentNetwork(shapes, self.network.hidden, self.memory)

    def values(self, episodes: Sequence[Episode]) -> Tensor:
        starts = range(0, len(episodes), _EPISODES_AT_ONCE)
        batches = (episodes[start : start + _EPISODES_AT_ONCE] for start in starts)
        return torch.cat([self.model(self.inputs(each), lengths_of(each)) for each in batches])

    def objective(self, run: "Run") -> Objective | None:
        if self.fits and not (self.online and run.history.count):
            return None
        episodes = [*run.data, *evenly_chosen([*run.history.episodes], _FITTED_STEPS)]
        if not (episodes := [each for each in episodes if np.isfinite(each.total)]):
            raise InputError(
                f"{self.name} needs returns, and no episode of --data has one. Give each episode "
                "finite rewards that add up to its return, such as zeros and then the return"
            )
        inputs, lengths = self.inputs(episodes), lengths_of(episodes)
        rows = torch.arange(len(inputs)).split(lengths.tolist())
        totals = torch.tensor([episode.total for episode in episodes])
        if not self.fits:  # the network learns standardised values
            factor = totals.std(correction=0).item() / lengths.float().mean().item() ** 0.5 or 1.0
            self.scale = Scale(-(totals.sum() / lengths.sum()).item() / factor, factor)
        targets = totals / self.scale.factor + self.scale.mean * lengths
        is_out = torch.tensor(which_held_out(episodes, self.held_out))
        seen, unseen = (~is_out).nonzero()[:, 0], is_out.nonzero()[:, 0]

        def error(numbers: Tensor) -> Tensor:
            values = self.model(inputs[torch.cat([rows[n] for n in numbers])], lengths[numbers])
            owners = torch.repeat_interleave(lengths[numbers])
            returns = torch.zeros(len(numbers)).index_add(0, owners, values)
            return (returns - targets[numbers]).square().mean()

        def figures() -> Figures:
            held_out = self.scale.factor * error(unseen).sqrt().item() if len(unseen) else None
            return {"labelled_episodes": len(episodes), "held_out_error": held_out}

        return Objective(len(seen), lambda numbers: error(seen[numbers]), figures)
