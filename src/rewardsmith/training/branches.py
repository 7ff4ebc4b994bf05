"""An agent's rollout may be several sequences. Each gets a row, but they count as one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rewardsmith.algorithms.aggregations import Aggregation
from rewardsmith.core.records import Rollout


def with_branches(rollouts: Sequence[Rollout]) -> tuple[list[Rollout], Tensor]:
    """The rollouts and then their branches; and for each of these rows, its rollout's row.

    A rollout that is out of the loss takes its branches with it.
    """
    trained = [(row, rollout) for row, rollout in enumerate(rollouts) if any(rollout.trainable)]
    branches = [branch for _, rollout in trained for branch in rollout.branches]
    owners = [*range(len(rollouts)), *(row for row, rollout in trained for _ in rollout.branches)]
    return [*rollouts, *branches], torch.tensor(owners, dtype=torch.long)


def with_branch_advantages(advantages: Tensor, mask: Tensor, owners: Tensor) -> Tensor:
    """The rollouts' advantages, and below them each branch with its rollout's mean."""
    count = len(advantages)
    means = advantages.sum(-1) / mask[:count].sum(-1).clamp(min=1)
    return torch.cat([advantages, means[owners[count:], None] * mask[count:]])


def token_weights(aggregation: Aggregation, mask: Tensor, owners: Tensor, limit: int) -> Tensor:
    """Each token's weight, as if a rollout and its branches were one sequence."""
    if len(owners.unique()) == len(owners):
        return aggregation(mask, limit)
    lengths = torch.zeros_like(owners).index_add(0, owners, mask.sum(-1))
    joined = torch.arange(int(lengths.max())) < lengths[:, None]
    order, weights = owners.argsort(stable=True), torch.zeros(mask.shape)
    weights[order] = weights.masked_scatter(mask[order], aggregation(joined, limit)[joined])
    return weights
