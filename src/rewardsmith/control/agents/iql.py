"""Implicit Q-learning (Kostrikov et al. 2021, arXiv:2110.06169), for offline data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import NonNegativeFloat, PositiveInt
from stable_baselines3 import SAC
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.utils import polyak_update
from torch import Tensor, nn

from rewardsmith.control.agents.off_policy import OffPolicy
from rewardsmith.control.agents.replay import Replay
from rewardsmith.control.gyms import BatchPolicy
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import PositiveShare, Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_MAX_WEIGHT = 100


def expectile_losses(gaps: Tensor, expectile: float) -> Tensor:
    """|τ − 1[u < 0]|·u², for u = Q − V."""
    return torch.where(gaps < 0, 1 - expectile, expectile) * gaps**2


def advantage_weights(gaps: Tensor, beta: float) -> Tensor:
    return torch.exp(beta * gaps).clamp(max=_MAX_WEIGHT)


class _Iql(SAC):
    """SAC's networks, and a value network that shares the critic's features and optimiser."""

    expectile: float
    beta: float
    scale: float

    def add_value_network(self, hidden: list[int]) -> None:
        inputs = self.critic.features_extractor.features_dim
        self.value = self.policy.value = nn.Sequential(*create_mlp(inputs, 1, hidden))
        self.critic.optimizer.add_param_group({"params": [*self.value.parameters()]})

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        replay: Any = self.replay_buffer
        self.policy.set_training_mode(True)
        for _ in range(gradient_steps):
            loss = self._loss(replay.sample(batch_size))
            self.policy.zero_grad()
            torch.autograd.backward(loss)
            self.critic.optimizer.step()
            self.actor.optimizer.step()
            polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)

    def _loss(self, batch: Any) -> Tensor:
        """The three networks' losses in one sum. Q is read only at the data's own actions."""
        seen, actions = batch.observations, batch.actions
        with torch.no_grad():
            q_values = torch.minimum(*self.critic_target(seen, actions))
            later = (1 - batch.dones) * batch.discounts * self._value(batch.next_observations)
        gaps, targets = q_values - self._value(seen), self.scale * batch.rewards + later
        errors = sum((q - targets) ** 2 for q in self.critic(seen, actions))
        # A Gaussian policy of fixed spread, whose log-likelihood is a squared distance.
        distances = ((self.actor(seen, deterministic=True) - actions) ** 2).sum(1, keepdim=True)
        cloning = advantage_weights(gaps.detach(), self.beta) * distances
        losses: Tensor = expectile_losses(gaps, self.expectile) + errors + cloning
        return losses.mean()

    def _value(self, observations: Any) -> Tensor:
        features = self.critic.extract_features(observations, self.critic.features_extractor)
        values: Tensor = self.value(features)
        return values


@dataclass(kw_only=True, eq=False)
class Iql(OffPolicy):
    """Implicit Q-learning, for continuous actions offline. It keeps to what the data has tried."""

    algorithm = _Iql
    family = "iql"
    actions = Box

    batch_size: PositiveInt = 256
    tau: PositiveShare = 0.005
    expectile: Share = 0.7
    """The τ of the value's regression. Nearer 1, it follows the data's best actions."""
    beta: NonNegativeFloat = 3.0
    """An action is cloned with the weight exp(β·(Q − V)), at most 100."""

    def check(self, run: "Run") -> None:
        super().check(run)
        if run.settings.collect:
            raise InputError("iql does not explore: give --set collect=false, or --set agent=sac")

    def start(self, run: "Run") -> None:
        super().start(run)
        self.model.add_value_network(self.hidden)
        self.model.expectile, self.model.beta = self.expectile, self.beta

    def policy(self, deterministic: bool) -> BatchPolicy:
        return super().policy(True)  # SAC's head for the spread is never trained here

    def relabel(self, run: "Run") -> Replay:
        # The paper scales returns to a range of 1,000, the length of its longest episodes.
        spread = np.ptp([rewards.sum() for rewards in run.reward(run.episodes)])
        self.model.scale = float(max(map(len, run.episodes)) / spread) if spread else 1.0
        return super().relabel(run)
