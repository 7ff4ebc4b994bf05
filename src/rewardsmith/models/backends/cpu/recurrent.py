"""Convolutions and the gated delta rule by csrc/recurrent.h: one call a layer for a whole tree."""

from collections.abc import Sequence
from ctypes import CDLL
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from rewardsmith.models.backends.cpu.library import LANES, c_struct, is_float_array, library
from rewardsmith.models.backends.packed.mixers import Convolution, DeltaRule, Scan
from rewardsmith.models.backends.packed.recurrent import (
    StepRecurrence,
    TreeRecurrence,
    recurrence_of,
)

_MARK_EVERY = 16  # as in the C


class _Tree(TreeRecurrence):
    def _convolve(
        self, convolution: Convolution, table: Tensor, row: Tensor, own: Tensor
    ) -> Tensor:
        if not (kernels := _convolution_kernels(convolution)):
            return super()._convolve(convolution, table, row, own)
        return _convolve(kernels, convolution, table, row, own)

    def _scan(
        self, scan: Scan, inputs: Sequence[Tensor], roots: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        if not (kernels := _scan_kernels(scan, inputs)):
            return super()._scan(scan, inputs, roots)
        segments, targets = self._plan
        states = roots.new_empty(max(targets) + 1, *roots.shape[1:])
        states[: len(roots)] = roots
        return _delta_rule(kernels, segments, states, inputs), [states[i] for i in targets]

    @cached_property
    def _plan(self) -> tuple[Tensor, list[int]]:
        """The C's segments, and the state that each ends in. The roots' states come first."""
        parents = {segment.parent for segment in self._segments}
        kept = [index for index in range(len(self._segments)) if self._seated or index in parents]
        numbers = {index: len(self._roots) + place for place, index in enumerate(kept)}
        scratch = len(self._roots) + len(kept)  # for final states that nothing reads
        targets = [numbers.get(index, scratch) for index in range(len(self._segments))]
        rows = [
            (places.start, places.stop, self._roots[i] if p is None else targets[p], targets[i])
            for i, (places, p) in enumerate(self._segments)
        ]
        return torch.tensor(rows), targets


class _Step(StepRecurrence):
    def _scan(self, scan: Scan, inputs: Sequence[Tensor], table: Tensor) -> Tensor:
        if not (kernels := _scan_kernels(scan, inputs)):
            return super()._scan(scan, inputs, table)
        rows = torch.arange(len(self._seats))
        segments = torch.stack([rows, rows + 1, self._seats, self._seats], 1)
        return _delta_rule(kernels, segments, table, inputs)

    def _convolve(self, convolution: Convolution, x: Tensor, states: Tensor) -> Tensor:
        if not (kernels := _convolution_kernels(convolution)):
            return super()._convolve(convolution, x, states)
        windows = torch.cat([states, x[:, None]], 1)
        states.copy_(windows[:, 1:])
        row = torch.arange(windows.shape[:2].numel())
        own = row[convolution.reach :: convolution.reach + 1].contiguous()
        return _convolve(kernels, convolution, windows.flatten(0, 1), row, own)


cpu_recurrence_of = partial(recurrence_of, tree=_Tree, step=_Step)


def _convolution_kernels(convolution: Convolution) -> CDLL | None:
    return library() if convolution.activation in (None, "silu", "swish") else None


def _scan_kernels(scan: Scan, inputs: Sequence[Tensor]) -> CDLL | None:
    fits = isinstance(scan, DeltaRule) and scan.normalizes and inputs[2].shape[-1] % LANES == 0
    return library() if fits else None


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.float().contiguous() for tensor in tensors]


def _arguments(tensors: Sequence[Tensor | None], sizes: Sequence[int]) -> bytes:
    return c_struct(tensors, [*sizes, torch.get_num_threads()])


def _convolve(
    kernels: CDLL, convolution: Convolution, table: Tensor, row: Tensor, own: Tensor
) -> Tensor:
    weight, bias = convolution.module.weight[:, 0].T, convolution.module.bias
    inputs = _floats([table, weight, torch.zeros_like(weight[0]) if bias is None else bias])
    sizes = len(own), table.shape[1], len(weight), convolution.activation is not None
    output: Tensor = _Convolve.apply(kernels, sizes, *inputs, row, own)  # type: ignore[no-untyped-call]
    return output.to(table.dtype)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: CDLL, sizes: tuple[int, ...], *inputs: Tensor) -> Tensor:
        context.save_for_backward(*inputs)
        context.kernels, context.sizes = kernels, sizes
        output = inputs[0].new_empty(sizes[:2])
        kernels.convolve(_arguments([*inputs, output, None, None, None], sizes))
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = context.saved_tensors
        results = [torch.zeros_like(tensor) for tensor in inputs[:3]]
        tensors = [*inputs, *_floats(gradients), *results]
        context.kernels.convolve_gradient(_arguments(tensors, context.sizes))
        return None, None, *results, None, None


def _delta_rule(
    kernels: CDLL, segments: Tensor, states: Tensor, inputs: Sequence[Tensor]
) -> Tensor:
    """Writes each segment's final state into `states`."""
    assert is_float_array(states)
    output: Tensor = _DeltaRule.apply(kernels, segments, *_floats(inputs), states)  # type: ignore[no-untyped-call]
    return output.to(inputs[0].dtype)


class _DeltaRule(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: CDLL, *inputs: Tensor) -> Tensor:
        segments, _, key, value, *_ = inputs
        error, output = torch.empty_like(value), torch.empty_like(value)
        sizes = len(segments), value.shape[1], *key.shape[1:], value.shape[2]
        kernels.delta_rule(_arguments([*inputs, error, output], sizes))
        context.save_for_backward(*inputs, error, output)
        context.kernels, context.sizes = kernels, sizes
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        segments, _, key, value, decay, rate, states, _, _ = saved
        tokens, key_heads, size = key.shape
        grad_vectors = key.new_empty(2, tokens, key_heads, value.shape[1] // key_heads, size)
        results = [torch.empty_like(tensor) for tensor in (value, decay, rate)]
        marks = torch.get_num_threads(), tokens // _MARK_EVERY + len(segments)
        work = torch.zeros_like(states), states.new_empty(*marks, *states.shape[2:])
        tensors = [*_floats(gradients), *grad_vectors, *results, *work]
        context.kernels.delta_rule_gradient(_arguments(saved, context.sizes), c_struct(tensors))
        return None, None, *grad_vectors.sum(3), *results, None
