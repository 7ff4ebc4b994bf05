"""PPO's advantage: a value model, and generalised advantage estimation from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.algorithms.returns import (
    Discount,
    clipped_value_loss,
    discounted,
    generalized_advantages,
    whiten,
)
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Rollout
from rewardsmith.core.sampling import LEFT_TO_RIGHT
from rewardsmith.core.traits import Traits
from rewardsmith.models.packing import Written, model_input
from rewardsmith.models.policy import Policy
from rewardsmith.training.hooks import Run, Step
from rewardsmith.training.parts.second_model import SecondModel


@dataclass(frozen=True)
class _ValueBatch:
    """The critic's values for a step's rollouts, and the returns that it is to learn."""

    rollouts: list[Rollout]
    mask: Tensor
    values: Tensor
    targets: Tensor


_PREFIXES = {LEFT_TO_RIGHT: "it values each prefix of a response"}


@Traits(provides={"baseline", "token-returns"}, needs=_PREFIXES)
@dataclass(kw_only=True)
class Critic(SecondModel):
    """GAE from a value model that trains beside the policy, whitened over the step (PPO)."""

    gamma: Discount = 1.0
    lam: Discount = 1.0
    token_gamma: Discount | None = None  # a discount of their own for a reward's token values
    value_clip: PositiveFloat = 0.5
    relative_rate: PositiveFloat = 1.0
    warmup_steps: NonNegativeInt = 0  # in which only the critic learns

    def __post_init__(self) -> None:
        if self.token_gamma is not None and self.lam < 1:
            raise InputError("advantage.token_gamma needs advantage.lam = 1")
        self._steps_done = 0
        self._pending: _ValueBatch | None = None

    def start(self, run: Run) -> None:
        width = run.policy.model.get_output_embeddings().weight.shape[1]
        self._head = nn.Parameter(torch.zeros(width + 1, device=run.policy.hardware.device))
        self._epochs = run.settings.updates.epochs
        self.start_model(run, self.relative_rate, {"value_head": self._head})

    def __call__(self, outcomes: Outcomes) -> Tensor:
        rollouts, mask = outcomes.rollouts, outcomes.mask & outcomes.scored[:, None]
        values = torch.zeros(mask.shape)
        rows = mask.any(-1).nonzero()[:, 0].tolist()
        wanted = [rollouts[row] for row in rows]
        found = self.model.map_batches(wanted, lambda own, some: self._values(own, some).tolist())
        for row, own in zip(rows, found, strict=True):
            values[row, : len(own)] = torch.tensor(own)
        advantages = self.estimate(outcomes, values * mask) * mask
        self._pending = _ValueBatch(rollouts, mask, values, advantages + values)
        return whiten(advantages, mask) * (self._steps_done >= self.warmup_steps)

    def estimate(self, outcomes: Outcomes, values: Tensor) -> Tensor:
        """The advantages before whitening. With the values added, they are the critic's targets."""
        rewards, mask = outcomes.on_last_token(outcomes.final_rewards), outcomes.mask
        if self.token_gamma is None:
            rewards = rewards + outcomes.token_rewards
            return generalized_advantages(rewards, values, mask, self.gamma, self.lam)
        own = discounted(outcomes.token_rewards - outcomes.kl_rewards, mask, self.token_gamma)
        return discounted(rewards + outcomes.kl_rewards, mask, self.gamma) + own - values

    def observe(self, step: Step) -> dict[str, float]:
        batch, self._pending, self._steps_done = self._pending, None, step.number
        if batch is None or not batch.mask.any():
            return {}
        losses = [self._learn(batch, step.number) for _ in range(self._epochs)]
        return {"value_loss": losses[0], "value": float(batch.values[batch.mask].mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self._steps_done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._steps_done = state["steps_done"]

    def _learn(self, batch: _ValueBatch, step: int) -> float:
        wanted, weights = batch.mask.any(-1).nonzero()[:, 0], batch.mask / batch.mask.sum()
        rollouts = [batch.rollouts[row] for row in wanted.tolist()]

        def add_gradient(indices: list[int]) -> float:
            with self.model.differentiable():
                values = self._values(self.model, [rollouts[index] for index in indices])
                cut = wanted[indices], slice(values.shape[1])
                old, targets = batch.values[cut], batch.targets[cut]
                loss = weights[cut] * clipped_value_loss(values, old, targets, self.value_clip)
                torch.autograd.backward(loss.sum())
            return loss.sum().item()

        total = sum(self.model.accumulate(rollouts, add_gradient, heads=[self._head]))
        self.optimizer.clip()
        self.optimizer.apply(step)
        return total

    def _values(self, model: Policy, rollouts: Sequence[Written]) -> Tensor:
        """[rollouts, tokens] on the CPU: the value at the position before each token."""
        states = model.hidden([model_input(rollout) for rollout in rollouts])
        own = [s[-len(r.token_ids) :] for r, s in zip(rollouts, states, strict=True)]
        return (pad_sequence(own, batch_first=True).float() @ self._head[1:] + self._head[0]).cpu()


@Traits(provides={"baseline"}, needs=_PREFIXES)
@dataclass(kw_only=True)
class TurnCritic(Critic):
    """The outcome, plus each turn's own return, minus the critic's value (ReVeal).

    A turn of code gets its own reward. A turn of tests gets its own and the next turn's. Nothing
    flows further back, or trivial code would be paid for being easy to test.
    """

    def __post_init__(self) -> None:
        if (self.gamma, self.lam, self.token_gamma) != (1, 1, None):
            raise InputError("the advantage `turn-critic` takes no discount and no lam")
        super().__post_init__()

    def estimate(self, outcomes: Outcomes, values: Tensor) -> Tensor:
        # The reward's token values only move the turns' rewards about, and add up to nothing.
        returns = discounted(outcomes.kl_rewards, outcomes.mask)
        outcome = outcomes.rewards.nan_to_num().float() - outcomes.kl_rewards.sum(-1)
        for row, rollout in enumerate(outcomes.rollouts):
            own = rollout.own_turns
            returns[row] += outcome[row] - sum(turn.reward for turn in own)
            start = 0
            for number, turn in enumerate(own):
                credited = own[number : number + 1 + number % 2]
                returns[row, start : turn.end] += sum(each.reward for each in credited)
                start = turn.end
        return torch.where(outcomes.mask, returns - values, 0)
