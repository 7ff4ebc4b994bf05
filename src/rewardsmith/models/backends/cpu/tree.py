"""Attention over a packed tree and its gradient, by tree.h."""

from ctypes import CDLL
from typing import Any

import torch
from torch import Tensor

from rewardsmith.models.backends.cpu.library import LANES, c_struct
from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.paths import Paths
from rewardsmith.models.backends.packed.tree import TreeLayout
from rewardsmith.models.packing import Packing

_QUERIES, _BAND = 3 * LANES, 4  # as in the C


class KernelTreeLayout(TreeLayout):
    """Leaves to torch what the kernel lacks: bf16, soft caps, sinks, odd sizes, looking ahead."""

    def __init__(self, packing: Packing, kernels: CDLL) -> None:
        super().__init__(packing, torch.device("cpu"))
        self._kernels = kernels

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        size, tokens = key.shape[-1], len(self.paths.last)
        is_plain = layer.softcap is None and layer.sinks is None and value.dtype == torch.float32
        is_usual = value.shape == key.shape and query.shape[2:] == key.shape[2:] == (tokens, size)
        if not (is_plain and is_usual and size % LANES == 0 and layer.ahead is None):
            return super().attend(layer, query, key, value)
        states = (tensor.transpose(1, 2).float().contiguous() for tensor in (query, key, value))
        output: Tensor = _Attention.apply(self._kernels, layer, self.paths, *states)  # type: ignore[no-untyped-call]
        return output


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: CDLL, layer: Layer, paths: Paths, *states: Tensor) -> Tensor:
        context.save_for_backward(*states)
        context.arguments, output = (kernels, layer, paths), torch.empty_like(states[0])
        _call(kernels, layer, paths, [*states, None, output, None, None, None])
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (query, key, value), grad_out = context.saved_tensors, gradients[0].contiguous()
        results = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        kernels, layer, paths = context.arguments
        _call(kernels, layer, paths, [query, key, value, grad_out, None, *results])
        return None, None, None, *results


def _call(kernels: CDLL, layer: Layer, paths: Paths, tensors: list[Any]) -> None:
    """`tensors` are those of `Tree` in the C, from `query` to `grad_value`."""
    (query, key, *_), threads = tensors, torch.get_num_threads()
    heads, size = key.shape[2:]
    room = (max(paths.lengths) + _BAND) * (4 * size + 2 * _QUERIES) + 5 * _QUERIES * size
    indices = paths.query_starts, paths.key_starts, paths.slots, paths.first(layer), paths.last
    scratch = key.new_empty(threads, room)
    sizes = len(paths.counts), heads, query.shape[2] // heads, size, room
    kernels.attend_tree(c_struct([*indices, *tensors, scratch], sizes, [layer.scale]), threads)
