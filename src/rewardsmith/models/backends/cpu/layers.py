"""Linear layers and RMS norms, by linear.h, half_linear.h and norm.h."""

import functools
from ctypes import CDLL
from typing import Any

import torch
from torch import Tensor, nn

from rewardsmith.models.backends.cpu.library import PANEL, c_struct, is_float_array
from rewardsmith.models.backends.packed.recognition import is_rms_norm
from rewardsmith.models.backends.packed.weights import is_mergeable, merged_weight
from rewardsmith.models.layers import Forward, is_ordinary_linear

MOST_ROWS = 256  # past this, a general library multiplies as fast
_TILE, _COLUMNS = 6, 32  # as in the C: outputs at a time, in float32 and in bf16


def can_multiply(layer: Any, dtype: torch.dtype) -> bool:
    if not (is_ordinary_linear(layer) or is_mergeable(layer)):
        return False
    weight = layer.weight
    if dtype == torch.float32:
        return len(weight) >= _TILE and is_float_array(weight)
    is_readable = (
        weight.dtype in (torch.float32, dtype) and weight.is_cpu and weight.is_contiguous()
    )
    return is_readable and weight.shape[1] % 2 == 0


class Multiplier:
    """The forward of a layer that passes `can_multiply`, until its weights change.

    It has no gradient. In bf16, or under an adapter, it reads a copy of the weights.
    """

    def __init__(self, kernels: CDLL, layer: Any, dtype: torch.dtype) -> None:
        self.kernels, self.dtype, self._layer = kernels, dtype, layer
        self.outputs, self._width = layer.weight.shape
        self._bias = None if layer.bias is None else layer.bias.data.to(dtype).float().contiguous()

    @functools.cached_property
    def struct(self) -> bytes:
        """The C's `Linear`."""
        return c_struct([self._weight, self._bias], [self.outputs, self._width])

    @functools.cached_property
    def _weight(self) -> Tensor:
        weight = merged_weight(self._layer, self.dtype)
        if self.dtype == torch.float32:
            return weight
        packed = weight.new_empty(
            -(-self.outputs // _COLUMNS), _COLUMNS, self._width, dtype=self.dtype
        )
        source = weight.data_ptr(), weight.dtype == self.dtype, *weight.shape
        self.kernels.pack_halves(*source, packed.data_ptr(), torch.get_num_threads())
        return packed

    def __call__(self, x: Tensor) -> Any:
        if x.shape[-1] != self._width or not x.is_cpu:
            return type(self._layer).forward(self._layer, x)  # for its error
        x, rows = x.to(self.dtype).contiguous(), x.numel() // self._width
        if self.dtype == torch.float32 and not 0 < rows <= MOST_ROWS:
            return nn.functional.linear(x, self._weight, self._bias)
        y, threads = x.new_empty(*x.shape[:-1], self.outputs), torch.get_num_threads()
        given = self.struct, x.data_ptr(), y.data_ptr()
        if self.dtype == torch.float32:
            panels = x.new_empty(rows + PANEL, self._width)
            self.kernels.linear(*given, panels.data_ptr(), rows, threads)
        else:
            self.kernels.half_linear(*given, rows, threads)
        return y


def fused_norms(kernels: CDLL, model: nn.Module) -> dict[Any, Forward]:
    norms: list[Any] = [module for module in model.modules() if is_rms_norm(module)]
    return {
        norm: functools.partial(_norm_forward, kernels, norm)
        for norm in norms
        if is_float_array(norm.weight)
    }


def _norm_forward(kernels: CDLL, norm: Any, hidden_states: Tensor) -> Any:
    if not is_float_array(x := hidden_states) or x.shape[-1:] != norm.weight.shape:
        return type(norm).forward(norm, x)
    return _Norm.apply(kernels, norm.variance_epsilon, x, norm.weight)  # type: ignore[no-untyped-call]


def _sizes(x: Tensor) -> tuple[int, int, int]:
    return x.numel() // x.shape[-1], x.shape[-1], torch.get_num_threads()


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernels: CDLL, epsilon: float, x: Tensor, gain: Tensor) -> Tensor:
        context.save_for_backward(x, gain)
        context.kernels, context.epsilon = kernels, epsilon
        output = torch.empty_like(x)
        kernels.norm(x.data_ptr(), gain.data_ptr(), output.data_ptr(), epsilon, *_sizes(x))
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, gain), grad_out = context.saved_tensors, gradients[0].contiguous()
        rows, size, threads = _sizes(x)
        grad_x, grad_gain = torch.empty_like(x), gain.new_zeros(threads, size)
        addresses = (tensor.data_ptr() for tensor in (x, gain, grad_out, grad_x, grad_gain))
        context.kernels.norm_gradient(*addresses, context.epsilon, rows, size, threads)
        return None, None, grad_x, grad_gain.sum(0)
