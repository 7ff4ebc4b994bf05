"""B-Coder's advantage: temporal-difference errors of the action values that the logits imply."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors.torch import save_file
from torch import Tensor

from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.algorithms.returns import Discount
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Rollout
from rewardsmith.core.sampling import LEFT_TO_RIGHT
from rewardsmith.core.settings import Share
from rewardsmith.core.traits import Traits
from rewardsmith.models.seeding import seeded
from rewardsmith.models.settings import OptimizerSettings
from rewardsmith.reward_models.q_values import VALUE_HEADS, Transitions, ValueHeads, response_states
from rewardsmith.runs.atomic import staged
from rewardsmith.training.catalog import AGGREGATIONS
from rewardsmith.training.distributed.replicas import SharedOptimizer
from rewardsmith.training.hooks import Run, Step
from rewardsmith.training.ranks import on_first_rank


@dataclass(frozen=True)
class _TdBatch:
    """A step's rollouts that train. Each tensor has a row for each of their tokens."""

    rollouts: list[Rollout]
    transitions: Transitions
    rewards: Tensor
    weights: Tensor
    errors: Tensor


@Traits(
    provides={"token-returns", "td-errors"},
    needs={
        LEFT_TO_RIGHT: "it values each prefix of a response",
        "action-gaps": "it is a loss's derivative with respect to those",
    },
    refuses={"temperature": "it reads the raw logits"},
    models=["reference"],
)
@dataclass(kw_only=True)
class TdError:
    """α·(2δ + gap_weight on given responses), where δ = r + γ·Q(s′, a°) − Q(s, a) (B-Coder).

    That is −∂L/∂g for L = δ² + gap_weight·|Q − V| and g = ℓ_a − max ℓ. The objective `action-gap`
    multiplies it by g, and `add_gradient` adds the gradient through V. a° is the starting model's
    likeliest token. During `warmup` the model is frozen, and only V's base head learns.
    """

    alpha: PositiveFloat = 0.1
    gamma: Discount = 0.999
    gap_weight: NonNegativeFloat = 0.1
    warmup: Share = 0.25  # of the run's steps
    value_epochs: PositiveInt = 64  # updates of the base head in each warm-up step
    head_rate: PositiveFloat = 1e-3

    def start(self, run: Run) -> None:
        settings = run.settings
        if settings.acts or settings.updates.count > 1:
            raise InputError(
                "the advantage `td-error` takes one update a step, and no tools or environment"
            )
        self._run, self._aggregation = run, AGGREGATIONS.build(settings.aggregation)
        self._warmup_steps = min(math.ceil(self.warmup * settings.steps), settings.steps - 1)
        with seeded(settings.seed):
            self.heads = ValueHeads(run.policy, self.alpha, self.gamma)
        own = OptimizerSettings(learning_rate=self.head_rate)
        self._optimizer = SharedOptimizer(dict(self.heads.named_parameters()), own, settings.steps)
        self._pending: _TdBatch | None = None

    def __call__(self, outcomes: Outcomes) -> Tensor:
        mask = outcomes.mask & outcomes.scored[:, None]
        advantages = torch.zeros(mask.shape)
        rollouts = [r for r, own in zip(outcomes.rollouts, mask, strict=True) if own.any()]
        if not rollouts:
            return advantages
        read = Transitions.read(self._run.policy, self._run.copies["reference"], rollouts)
        rewards = outcomes.on_last_token(outcomes.final_rewards) + outcomes.token_rewards
        weights = self._aggregation(outcomes.mask, self._run.settings.sampling.token_limit)
        rewards, weights = (each[mask].to(read.gaps) for each in (rewards, weights))
        with torch.no_grad():
            errors = read.td_errors(self.heads, rewards)
        self._pending = _TdBatch(rollouts, read, rewards, weights, errors)
        if self._is_warming_up:
            return advantages
        is_given = torch.tensor([not rollout.logprobs for rollout in outcomes.rollouts])[:, None]
        slopes = 2 * advantages.masked_scatter(mask, errors.cpu()) + self.gap_weight * is_given
        return self.alpha * slopes * mask

    def add_gradient(self) -> dict[str, float]:
        """The gradient of δ² through V, to the residual head and the model."""
        if (batch := self._pending) is None or self._is_warming_up:
            return {}
        policy, lengths = self._run.policy, batch.transitions.lengths
        with torch.no_grad():
            bases = self.heads.base(batch.transitions.start_states).split(lengths)
        slopes = (-2 * batch.weights * batch.errors).split(lengths)

        def add(rows: list[int]) -> None:
            with policy.differentiable():
                states = response_states(policy, [batch.rollouts[row] for row in rows])
                values = self.heads(torch.cat([bases[row] for row in rows]), torch.cat(states))
                torch.autograd.backward(values @ torch.cat([slopes[row] for row in rows]))

        policy.accumulate(batch.rollouts, add, heads=[*self.heads.residual.parameters()])
        return {}

    def observe(self, step: Step) -> dict[str, float]:
        batch, self._pending = self._pending, None
        if batch is None:
            return {}
        if self._is_warming_up:
            self._fit_base(batch, step.number)
        else:
            self._update(step.number)
        return {"td_loss": (batch.weights @ batch.errors.square()).item()}

    def conclude(self) -> None:
        on_first_rank(self._save)()

    def tensors(self) -> dict[str, Tensor]:
        return self._optimizer.tensors()

    def load_tensors(self, tensors: Mapping[str, Tensor]) -> None:
        self._optimizer.load_tensors(tensors)

    @property
    def _is_warming_up(self) -> bool:
        return self._run.policy.version < self._warmup_steps

    def _fit_base(self, batch: _TdBatch, step: int) -> None:
        for _ in range(self.value_epochs):
            with torch.enable_grad():
                loss = batch.weights @ batch.transitions.td_errors(self.heads, batch.rewards) ** 2
                torch.autograd.backward(loss, inputs=[*self.heads.base.parameters()])
            self._update(step)

    def _update(self, step: int) -> None:
        self._optimizer.clip()
        self._optimizer.apply(step)

    def _save(self) -> None:
        with staged(self._run.folder.path / VALUE_HEADS) as stage:
            save_file(self.heads.state_dict(), stage)
