"""Lays sequences out so that every prefix they share is computed once."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rewardsmith.core.records import Rollout, TokenIds
from rewardsmith.core.sampling import Continuation

Written = Rollout | Continuation


@dataclass(frozen=True)
class Packing:
    """A prefix tree of sequences, flattened into one row of tokens.

    `paths[i][t]` is the place in the row of token `t` of sequence `i`. The row is a run of
    branches: each is a pair of a sequence and the position at which its own tokens start.
    """

    token_ids: list[int]
    positions: list[int]
    paths: list[list[int]]
    branches: list[tuple[int, int]]


def pack(sequences: Sequence[TokenIds]) -> Packing:
    packing = Packing([], [], [[] for _ in sequences], [])
    previous: TokenIds = ()
    path: list[int] = []
    # Once sorted, a sequence shares its longest prefix with the one just before it.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared, used = shared_length(previous, sequence), len(packing.token_ids)
        path = [*path[:shared], *range(used, used + len(sequence) - shared)]
        packing.paths[index] = path
        if shared < len(sequence):
            packing.token_ids.extend(sequence[shared:])
            packing.positions.extend(range(shared, len(sequence)))
            packing.branches.append((index, shared))
        previous = sequence
    return packing


def to_device(values: Tensor | Sequence[int], device: torch.device) -> Tensor:
    """Copies from the host without waiting for the work that a GPU has queued."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(values, dtype=torch.long)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def model_input(rollout: Written) -> TokenIds:
    """The tokens that the model must read to predict a response: all but the last."""
    return rollout.prompt_ids + rollout.token_ids[:-1]


def micro_batches(
    rollouts: Sequence[Written], budget: int, *, whole_groups: bool = False
) -> Iterator[list[int]]:
    """Indices of rollouts, in batches that pack into `budget` tokens.

    Rollouts of one prompt stay together if they fit, or regardless with `whole_groups`. One that
    is over the budget goes alone.
    """
    inputs = [model_input(rollout) for rollout in rollouts]
    order = sorted(range(len(rollouts)), key=lambda i: (rollouts[i].prompt_ids, inputs[i]))

    def cost(indices: list[int], after: list[int]) -> int:
        chain = [inputs[after[-1]] if after else (), *(inputs[i] for i in indices)]
        return sum(len(b) - shared_length(a, b) for a, b in itertools.pairwise(chain))

    batch: list[int] = []
    used = 0
    for _, members in itertools.groupby(order, key=lambda i: rollouts[i].prompt_ids):
        group = list(members)
        together = whole_groups or cost(group, []) <= budget
        for unit in [group] if together else [[i] for i in group]:
            if batch and used + cost(unit, batch) > budget:
                yield batch
                batch, used = [], 0
            used += cost(unit, batch)
            batch += unit
    if batch:
        yield batch


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Of their common prefix."""
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))
