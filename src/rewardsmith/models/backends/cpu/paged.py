"""Attention over the paged cache, by attention.h."""

from ctypes import CDLL

import torch
from torch import Tensor

from rewardsmith.models.backends.cpu.library import LANES, c_struct
from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.blocks import Batch
from rewardsmith.models.backends.packed.cache import KVCache
from rewardsmith.models.backends.packed.paged import PagedLayout, PassInputs

_MOST_TOKENS = 8  # as in the C


class KernelLayout(PagedLayout):
    def __init__(
        self, kernels: CDLL, cache: KVCache, inputs: PassInputs, batch: Batch | None
    ) -> None:
        super().__init__(cache, inputs, batch)
        self._kernels, tokens = kernels, torch.arange(len(self.slots))
        rows = torch.repeat_interleave(torch.tensor(self.counts)) if batch else tokens
        sources = tokens if self.sources is None else self.sources
        self._indices = self.tables, rows, self.positions, sources, self.targets
        self._scratch: dict[tuple[int, int], tuple[Tensor, ...]] = {}

    def scratch(self, parts: int, size: int) -> tuple[Tensor, ...]:
        """Buffers that the pass's layers use one after another."""
        if (parts, size) not in self._scratch:
            self._scratch[parts, size] = torch.empty(parts, size, dtype=torch.float32).unbind()
        return self._scratch[parts, size]

    def structs(self, layer: Layer, heads: int) -> tuple[bytes, bytes]:
        """The C's `Pass` and `Attention`, for so many query heads. Valid until the next call."""
        keys, values = self.keys_and_values(layer)
        (_, key_heads, size), value_size = keys.shape, values.shape[-1]
        group, threads = heads // key_heads, torch.get_num_threads()
        width, block_size = self.tables.shape[1], self.cache.blocks.block_size
        room = _MOST_TOKENS * group * (width * block_size + value_size + 1)
        is_half = keys.dtype == torch.bfloat16
        sizes = room, len(self.slots), len(self.targets), width, block_size, is_half, threads
        of_pass = c_struct([*self._indices, *self.scratch(1, threads * room)], sizes)
        self._sinks = None if layer.sinks is None else layer.sinks.detach().float().contiguous()
        shape = key_heads, group, size, value_size, layer.window or 0, layer.chunk or 0
        scalars = layer.scale, layer.softcap or 0
        return of_pass, c_struct([keys, values, self._sinks], shape, scalars)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if key.shape[-1] % LANES or value.shape[-1] % LANES or layer.ahead is not None:
            return super().attend(layer, query, key, value)
        self.store(layer, key, value)
        query = query.transpose(1, 2).to(self.keys_and_values(layer)[0].dtype).contiguous()
        output = query.new_empty(*query.shape[:-1], value.shape[-1])
        structs = self.structs(layer, query.shape[2])
        self._kernels.attend(*structs, query.data_ptr(), output.data_ptr())
        return output
