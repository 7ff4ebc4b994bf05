"""What transformers asks of a layer's attention, handed on to a layout that computes it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

from rewardsmith.models.layers import attending_by, decoder_of
from rewardsmith.models.scaling import soft_cap
from rewardsmith.models.towers import Lookahead

_IMPLEMENTATION = "rewardsmith"
_UNSUPPORTED = ("position_bias", "indices", "block_indices")  # each is laid out for padded rows


@dataclass(frozen=True)
class Layer:
    """What sets one layer's attention apart."""

    index: int
    scale: float
    window: int | None = None  # a token sees so many tokens, itself included
    softcap: float | None = None
    chunk: int | None = None  # a token sees only its own run of so many positions
    # [heads]: one more score in every softmax, which has no value
    sinks: Tensor | None = field(default=None, compare=False)
    # [queries]: how many later tokens each also sees, where an image attends both ways
    ahead: Tensor | None = field(default=None, compare=False)

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """Layers with the same reach can share a mask."""
        return self.window, self.chunk

    def first_seen(self, positions: Tensor) -> Tensor:
        """The earliest position that the token at each of `positions` attends to."""
        first = positions - positions % self.chunk if self.chunk else torch.zeros_like(positions)
        return first.maximum(positions - self.window + 1) if self.window else first

    def weights(self, products: Tensor, mask: Tensor) -> Tensor:
        """The softmax of float32 q·k: [..., key heads, group, queries, keys]. `mask` is added."""
        scores = soft_cap(products * self.scale, self.softcap) + mask
        if self.sinks is None:
            return scores.softmax(-1)
        share = self.left_by_sinks(scores.logsumexp(-1).flatten(-3, -2))
        return scores.softmax(-1) * share.view(*scores.shape[:-1], 1)

    def left_by_sinks(self, logsumexp: Tensor) -> Tensor:
        """The share of each softmax that goes to its keys. Both are [..., heads, queries]."""
        assert self.sinks is not None
        return (logsumexp - self.sinks.float()[:, None]).sigmoid()


class Layout(Protocol):
    """Decides which tokens see which. The model's forward pass takes it as `layout=`."""

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """From [1, heads, tokens, size] to [1, tokens, heads, the values' size]."""


def layout_attention(model: Any) -> AbstractContextManager[None]:
    """Within this, the model attends by a `Layout`. Outside, it is a plain transformers model."""
    return attending_by(decoder_of(model), _IMPLEMENTATION)


def _dispatch(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    ahead: Lookahead | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    given = {"a mask": attention_mask, **{name: others.get(name) for name in _UNSUPPORTED}}
    if names := [name for name, tensor in given.items() if tensor is not None and tensor.numel()]:
        raise NotImplementedError(f"its attention takes {' and '.join(names)}")
    if others.get("is_causal") is False or not getattr(module, "is_causal", True):
        raise NotImplementedError("its attention is bidirectional")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    window, chunk = _reach(module, others.get("sliding_window"))
    kind = "sliding_attention" if window else "full_attention"
    later = ahead.counts if ahead and kind in ahead.layer_types else None
    layer = Layer(
        module.layer_idx, scale, window, softcap, chunk, others.get("sinks", s_aux), later
    )
    return layout.attend(layer, query, key, value), None


def _reach(module: Any, window: int | None) -> tuple[int | None, int | None]:
    """Some models state a window or chunks only in their masks, which follow `layer_types`."""
    config = getattr(module, "config", None)
    kinds: Any = getattr(config, "layer_types", None) or ()
    kind = kinds[module.layer_idx] if module.layer_idx < len(kinds) else None
    if kind == "sliding_attention":
        window = window or getattr(config, "sliding_window", None)
    chunk = getattr(config, "attention_chunk_size", None) if kind == "chunked_attention" else None
    return window, chunk


AttentionInterface.register(_IMPLEMENTATION, _dispatch)
