"""FlexAttention, for what FlashAttention cannot compute. It is compiled once for all lengths."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import _config as shape_config
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention
from torch.nn.functional import pad

from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.paths import Paths, widened
from rewardsmith.models.scaling import soft_cap

_BLOCK = 128  # it skips whole blocks of so many queries by so many keys
_SMALLEST_HEAD = 16
_MOST_BUILDS = 64  # one for each kind of layer, with and without a gradient


def over_paths(layer: Layer, paths: Paths, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    mask = paths.mask(_block_mask, layer)
    states = [
        _lengthened(widened(tensor, _SMALLEST_HEAD)).transpose(0, 1)[None]
        for tensor in (query, key, value)
    ]
    with (
        torch.autocast(query.device.type, enabled=False),
        # Only lengths vary, and two that are equal by chance must not be compiled as one.
        torch._dynamo.config.patch(specialize_float=True, recompile_limit=_MOST_BUILDS),
        shape_config.patch(use_duck_shape=False),  # type: ignore[attr-defined]
    ):
        output, logsumexp = _compiled()(*states, mask, layer.scale, layer.softcap)
    if layer.sinks is not None:
        output = output * layer.left_by_sinks(logsumexp)[..., None]
    attended: Tensor = output[0].transpose(0, 1)[: len(query), :, : value.shape[-1]]
    return attended.to(value.dtype)


@functools.cache
def _compiled() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(_with_logsumexp, dynamic=True)


def _with_logsumexp(
    query: Tensor, key: Tensor, value: Tensor, mask: BlockMask, scale: float, cap: float | None
) -> tuple[Tensor, Tensor]:
    def capped(score: Tensor, batch: Tensor, head: Tensor, row: Tensor, column: Tensor) -> Tensor:
        return soft_cap(score, cap)

    found: Any = flex_attention(
        query, key, value, capped, mask, scale, enable_gqa=True, return_aux=AuxRequest(lse=True)
    )
    return found[0], found[1].lse


def _padded_length(length: int) -> int:
    """Whole blocks, and more than one: the compiler would treat other lengths as special cases."""
    return max(2, -(-length // _BLOCK)) * _BLOCK


def _lengthened(states: Tensor) -> Tensor:
    return pad(states, (0, 0, 0, 0, 0, _padded_length(len(states)) - len(states)))


def _block_mask(paths: Paths, layer: Layer) -> BlockMask:
    """From each query's interval of keys, without a mask of all queries by all keys."""
    queries, keys = _padded_length(len(paths.last)), _padded_length(len(paths.slots))
    # Padding queries copy the last one, so that none has an empty softmax.
    rows = torch.arange(queries, device=paths.last.device).clamp(max=len(paths.last) - 1)
    first, last = paths.first(layer)[rows], paths.last[rows]
    starts = torch.arange(0, keys, _BLOCK, device=rows.device)
    ends, firsts, lasts = starts + _BLOCK - 1, first.view(-1, _BLOCK), last.view(-1, _BLOCK)
    some = (firsts.amin(1, True) <= ends) & (starts <= lasts.amax(1, True))
    full = (firsts.amax(1, True) <= starts) & (ends <= lasts.amin(1, True))

    def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
        chosen = blocks.int()[None, None]
        return chosen.sum(-1).int(), chosen.argsort(dim=-1, descending=True, stable=True).int()

    def sees(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (first[query] <= key) & (key <= last[query])

    return BlockMask.from_kv_blocks(*listed(some & ~full), *listed(full), _BLOCK, sees)
