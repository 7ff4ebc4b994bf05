"""Attention over the paged cache, for a prefill or a decoding step. Scores are float32."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rewardsmith.models.backends.packed import flash
from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.blocks import Batch
from rewardsmith.models.backends.packed.cache import Column, KVCache
from rewardsmith.models.backends.packed.kernel_check import works
from rewardsmith.models.backends.packed.paths import Paths
from rewardsmith.models.backends.packed.tree import attend_paths

_GATHERED = 2**26  # numbers that the fallback gathers at once


class PassInputs(NamedTuple):
    """What a pass reads on the device."""

    tokens: Tensor  # [5, tokens]: id, position, slot, the seat of its row, and rotary position
    tables: Tensor  # [rows, blocks], int32


class PagedLayout:
    """Without a `batch` each row has one token, and nothing is read from the host."""

    def __init__(self, cache: KVCache, inputs: PassInputs, batch: Batch | None = None) -> None:
        self.cache, self.batch, self.tables = cache, batch, inputs.tables
        self.token_ids, self.positions, self.slots, self.seats, self.rotary = inputs.tokens
        self.is_decoding, self.counts = not batch, batch.counts if batch else [1] * len(self.slots)
        if batch:
            self.seats = cache.indices([row.seat for row in batch.rows])
        self.targets, self.sources = self.slots, None  # of the writes, if a token has several
        if batch and len(batch.writes) > len(batch.slots):
            writes = cache.indices([*batch.writes, *batch.writes.values()])
            self.targets, self.sources = writes.view(2, -1)
        self._windows: dict[object, tuple[Tensor, Tensor]] = {}

    def keep(self, column: Column, values: Tensor) -> None:
        """Store something for each token: [tokens, ...]."""
        table = self.cache.columns[column]
        values = values if self.sources is None else values.index_select(0, self.sources)
        table.index_copy_(0, self.targets, values.to(table.dtype))

    def state(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A recurrent layer's state at each seat."""
        return self.cache.states[name]

    def store(self, layer: Layer, key: Tensor, value: Tensor) -> None:
        if self.cache.shapes.owners[layer.index] == layer.index:
            self.keep(("keys", layer.index), key[0].transpose(0, 1))
            self.keep(("values", layer.index), value[0].transpose(0, 1))

    def keys_and_values(self, layer: Layer) -> tuple[Tensor, Tensor]:
        owner = self.cache.shapes.owners[layer.index]
        return self.cache.columns["keys", owner], self.cache.columns["values", owner]

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self.store(layer, key, value)
        keys, values = self.keys_and_values(layer)
        query = query[0].transpose(0, 1).to(keys.dtype)
        if self._fits_flash(layer, keys, values) and has_flash(layer, query, values):
            pages = (
                states.unflatten(0, (-1, self.cache.blocks.block_size)) for states in (keys, values)
            )
            return flash.over_pages(layer, self._pages, query, *pages)[None]
        if self.batch:
            return attend_paths(layer, query, keys, values, self._paths)[None]
        with torch.autocast(query.device.type, enabled=False):
            return self._gathering(layer, query, keys, values)[None]

    def _fits_flash(self, layer: Layer, keys: Tensor, values: Tensor) -> bool:
        """The cache is read where it lies, so its heads cannot be padded."""
        is_aligned = keys.shape == values.shape and keys.shape[-1] % flash.HEAD_UNIT == 0
        is_paged = self.cache.blocks.block_size % flash.PAGE == 0
        return is_aligned and is_paged and layer.ahead is None and flash.fits(layer, keys, values)

    @cached_property
    def _pages(self) -> flash.Pages:
        if self.batch:
            starts = self.cache.indices([0, *itertools.accumulate(self.batch.counts)])
        else:
            starts = torch.arange(len(self.tables) + 1, device=self.tables.device)
        lengths = self.positions[starts[1:] - 1] + 1
        key_starts = pad(lengths.cumsum(0), (1, 0))
        return flash.Pages(
            starts.int(), key_starts.int(), lengths.int(), self.tables, max(self.counts)
        )

    @cached_property
    def _paths(self) -> Paths:
        assert self.batch
        paths = [self.cache.blocks.slots(row) for row in self.batch.rows]
        return Paths(paths, self.batch.counts, self.tables.device)

    def _gathering(self, layer: Layer, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """A decoding step in plain PyTorch, for what FlashAttention cannot compute."""
        slots, masks = self._window(layer)
        rows = max(1, _GATHERED // (slots.shape[1] * keys[0].numel()))
        queries = query.unflatten(1, (keys.shape[1], -1)).float()
        outputs = []
        for q, seen, mask in zip(*(t.split(rows) for t in (queries, slots, masks)), strict=True):
            k, v = (
                s.index_select(0, seen.flatten()).unflatten(0, seen.shape) for s in (keys, values)
            )
            products = q @ k.float().permute(0, 2, 3, 1)
            weights = layer.weights(products[..., None, :], mask)[..., 0, :]
            outputs.append(weights.to(v.dtype) @ v.transpose(1, 2))
        return torch.cat(outputs).flatten(1, 2)

    def _window(self, layer: Layer) -> tuple[Tensor, Tensor]:
        """The slots that each row sees, and an additive mask of those that are only padding."""
        if layer.reach not in self._windows:
            size, last = self.cache.blocks.block_size, self.positions[:, None]
            span = min(filter(None, (self.tables.shape[1] * size, *layer.reach)))
            seen = layer.first_seen(last) + torch.arange(span, device=last.device)
            mask = torch.where(seen > last, -torch.inf, 0.0)[:, None, None, None]
            seen = seen.minimum(last)  # a weight of zero would not hide a NaN in an unused slot
            slots = self.tables.gather(1, seen // size).long() * size + seen % size
            self._windows[layer.reach] = slots, mask
        return self._windows[layer.reach]


def has_flash(layer: Layer, query: Tensor, values: Tensor) -> bool:
    """Whether this device computes the layer by paged FlashAttention."""
    is_possible = values.is_cuda and values.dtype == torch.bfloat16
    return is_possible and works(
        "paged FlashAttention", flash.over_paths_in_pages, layer, query, values
    )
