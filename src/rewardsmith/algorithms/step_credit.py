"""Advantages that tell a response's good steps from its bad ones.

Unless one says otherwise, a step's value is the probability that it is good. A rollout without a
score gets no advantage.
"""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from rewardsmith.algorithms.advantages import COMPARES_SIBLINGS, against_others, centred
from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.algorithms.returns import discounted, whiten, whitened_returns
from rewardsmith.core.errors import InputError
from rewardsmith.core.traits import Traits

_OF_STEPS = Traits(
    provides={"baseline", "token-returns"},
    needs={"steps": "it reads a value for each step", **COMPARES_SIBLINGS.needs},
)
_OF_BUDGETS = Traits(
    provides={"baseline"},
    needs={"budgets": "it reads a score for each budget", **COMPARES_SIBLINGS.needs},
    refuses={"kl-in-reward": "it reads only the scores at each budget"},
)


@_OF_STEPS
def min_form(
    outcomes: Outcomes, *, temperature: PositiveFloat = 0.1, outcome_weight: NonNegativeFloat = 1.0
) -> Tensor:
    """Returns in which a response's worst step counts, and not the sum of its steps (PURE).

    With s = 2p − 1, step k earns s_k·softmax(−s/T)_k, less its length times what the group's other
    responses earn per token.
    """
    ends, lengths = outcomes.step_ends, outcomes.mask.sum(-1)
    earned = _each(2 * outcomes.step_values - 1, ends, lambda s: s * (-s / temperature).softmax(0))
    sizes = _each(outcomes.mask.cumsum(-1).float(), ends, _differences)
    totals, per_token = earned.sum(-1), torch.zeros(len(earned))
    for members in outcomes.siblings():
        other_tokens = (lengths[members].sum() - lengths[members]).clamp(min=1)
        per_token[members] = (totals[members].sum() - totals[members]) / other_tokens
    return _with_outcome(earned - sizes * per_token[:, None], outcomes, outcome_weight)


@_OF_STEPS
def clip_delta(outcomes: Outcomes, *, weight: NonNegativeFloat = 0.2) -> Tensor:
    """Whitened returns, with step rewards that no number of steps can add up (Clip and Delta).

    c_k = min(s_k − η, 0), for η the group's mean step. Step k earns c_k − c_(k+1), with the last
    c taken as 0, so the return from any other step is its own c_k.
    """
    values, ends = outcomes.step_values, outcomes.step_ends
    clipped = torch.zeros_like(values)
    for members in outcomes.siblings():
        chosen = ends & members[:, None]
        clipped[chosen] = (values[chosen] - values[chosen].mean()).clamp(max=0)
    earned = _each(clipped, ends, lambda c: -torch.cat([c[:-1], c.new_zeros(2)]).diff())
    return whitened_returns(outcomes.with_token_rewards(weight * earned), group_baseline=True)


@_OF_STEPS
def progress(
    outcomes: Outcomes, *, weight: NonNegativeFloat = 3.0, of_chances: bool = False
) -> Tensor:
    """The outcome's advantage, plus α·(Q_k − Q_(k−1)) on the tokens of step k alone (PAV).

    Step values are those differences, or with `of_chances` the Q_k themselves. Q_0, the value of
    the bare prompt, is then estimated as the mean Q_1 of the group's other responses.
    """
    gains, ends = outcomes.step_values, outcomes.step_ends
    if of_chances:
        is_first = ends & (ends.cumsum(-1) == 1)
        first = against_others((gains * is_first).sum(-1), outcomes)
        gains = torch.where(is_first, first[:, None], _each(gains, ends, _differences))
    step_of = ends.cumsum(-1) - ends.long()
    spread = torch.zeros_like(gains).scatter_add(1, step_of, gains).gather(1, step_of)
    return _with_outcome(torch.zeros_like(gains), outcomes) + weight * spread * _judged(outcomes)


def implicit_returns(outcomes: Outcomes, log_ratios: Tensor) -> Tensor:
    """PRIME's advantage, from each token's q = log π_φ − log π_ref.

    q is scaled so that its largest return is 1, and becomes (G·q − Σ_j mean q_j) / (G − 1).
    """
    mask = _judged(outcomes)
    rewards = log_ratios * mask
    rewards = rewards / (discounted(rewards, mask).abs().max() + 1e-6)
    means = rewards.sum(-1) / mask.sum(-1).clamp(min=1)
    for members in outcomes.siblings():
        size = int(members.sum())
        rewards[members] = (size * rewards[members] - means[members].sum()) / max(size - 1, 1)
    return whiten(_with_outcome(rewards * mask, outcomes), mask)


@COMPARES_SIBLINGS
def bernoulli(outcomes: Outcomes, *, root: bool = True) -> Tensor:
    """(v − μ) / σ for σ² = μ(1 − μ), so that a small gap between siblings stays small (TreeRPO).

    Without `root`, σ is μ(1 − μ) itself.
    """
    values, advantages = outcomes.final_rewards, centred(outcomes.rewards, outcomes)
    if ((values < -1e-6) | (values > 1 + 1e-6)).any():
        raise InputError(
            "the advantage `bernoulli` needs rewards from 0 to 1. "
            "For any others, --set advantage=group-relative"
        )
    for members in outcomes.siblings():
        mean = values[members].mean()
        if 0 < mean < 1:
            advantages[members] /= (mean * (1 - mean)) ** (0.5 if root else 1)
    return outcomes.on_tokens(advantages)


@_OF_BUDGETS
def budget_relative(
    outcomes: Outcomes, *, prior: Literal["uniform", "linear", "last"] = "uniform"
) -> Tensor:
    """Thinking before budget j earns U_j = Σ_(k≥j) p_k·r_k (AnytimeReasoner's BRPO).

    Its baseline moves, as j grows, from the group's mean U_j to what the same trace had already
    scored. The step values of a trace are its r_k, at equal shares of its token limit.
    """
    advantages = torch.zeros(outcomes.mask.shape)
    scores, traces = [s for group in outcomes.records for s in group.scores], outcomes.rollouts
    for members in outcomes.siblings():
        if rows := members.nonzero()[:, 0].tolist():
            rewards = torch.tensor([scores[row].step_values for row in rows])
            stride = (traces[rows[0]].token_limit or 0) // rewards.shape[1]
            budget_of = torch.arange(advantages.shape[1]) // stride
            advantages[rows] = _by_budget(rewards, prior)[:, budget_of]
    return advantages * outcomes.mask


def _by_budget(rewards: Tensor, prior: str) -> Tensor:
    """From one group's [traces, budgets] of rewards, the advantages in the same shape."""
    count = rewards.shape[1]
    order, from_here = torch.arange(1.0, count + 1), torch.ones(count, count).tril()
    weights = {"uniform": torch.ones(count), "linear": order, "last": order == count}[prior]
    weights = weights / weights.sum()
    returns = (weights * rewards) @ from_here
    recency = (1 - from_here) * 2 ** order[:, None]
    so_far = rewards @ recency / recency.sum(0).clamp(min=1) * (weights @ from_here)
    return returns - torch.lerp(returns.mean(0), so_far, (order - 1) / count)


def _with_outcome(rewards: Tensor, outcomes: Outcomes, weight: float = 1.0) -> Tensor:
    """The returns of these token rewards, and of the outcome less the group's other outcomes."""
    final = outcomes.on_last_token(weight * against_others(outcomes.final_rewards, outcomes))
    return discounted(rewards + final + outcomes.token_rewards, outcomes.mask) * _judged(outcomes)


def _judged(outcomes: Outcomes) -> Tensor:
    """The tokens that train, in the rollouts that have a score."""
    return outcomes.mask & outcomes.scored[:, None]


def _each(values: Tensor, ends: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` of each rollout's values at the ends of its steps, and zero elsewhere."""
    changed = torch.zeros_like(values)
    for row in ends.any(-1).nonzero()[:, 0].tolist():
        changed[row, ends[row]] = change(values[row, ends[row]])
    return changed


def _differences(values: Tensor) -> Tensor:
    return values.diff(prepend=values.new_zeros(1))
