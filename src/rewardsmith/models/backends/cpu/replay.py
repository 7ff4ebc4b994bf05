"""The gradient of a block whose output and matrix products were saved during sampling.

As in gradient checkpointing, the backward pass runs the block again, and only one block's
activations are held at a time. But here the products are looked up, not computed.
"""

from collections.abc import Iterable, Mapping, Sequence
from ctypes import CDLL
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from rewardsmith.models.backends.cpu.layers import fused_norms
from rewardsmith.models.backends.cpu.library import c_struct, library
from rewardsmith.models.backends.packed.head import add_product
from rewardsmith.models.backends.packed.recognition import is_pre_norm_block, is_swiglu
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import Forward, replaced


@dataclass(frozen=True)
class TableRows:
    """Where in a table each token of a pass is."""

    rows: Tensor  # ~n for the nth token that has no row
    missing: Tensor  # the tokens that have no row

    @classmethod
    def of(cls, rows: Sequence[int]) -> Self:
        """From rows in which -1 stands for none."""
        found = torch.tensor(rows)
        missing = (found < 0).nonzero()[:, 0]
        return cls(found.index_copy_(0, missing, ~torch.arange(len(missing))), missing)


@dataclass(frozen=True)
class Activations:
    """A layer's saved outputs for some tokens."""

    table: Tensor  # [rows, width], whose rows need not follow each other in memory
    where: TableRows

    def gathered(self, like: Tensor) -> Tensor:
        """One row for each of `like`. Those of missing tokens mean nothing."""
        # Not a view of another tensor, which autograd would not let the model change in place.
        found = self.table.new_empty(*like.shape[:-1], self.table.shape[1])
        torch.index_select(self.table, 0, self.where.rows.clamp(min=0), out=found.flatten(0, -2))
        return found

    def computed(self, linear: nn.Linear, x: Tensor) -> Tensor:
        """The products of the missing tokens, from the layer's input for all."""
        if not len(self.where.missing):
            return self.table[:0]
        given = x.reshape(-1, x.shape[-1])[self.where.missing], linear.weight, linear.bias
        x, weight, bias = (t if t is None else t.to(self.table.dtype) for t in given)
        return nn.functional.linear(x, weight, bias)


def is_self_contained(arguments: Iterable[Any]) -> bool:
    """Whether a block's gradient can only leave by its first argument, given the others.

    Blocks that share keys and values hand them on in a mapping.
    """
    return not any(isinstance(a, Mapping) or getattr(a, "requires_grad", False) for a in arguments)


def replayed_block(
    block: nn.Module,
    output: Activations | None,
    products: Mapping[nn.Linear, Activations],
    hardware: Hardware,
) -> Forward:
    """Without its `output`, the block runs in the forward pass, and still looks its products up."""
    own_forward = block.forward
    layers: dict[Any, Forward] = {
        linear: partial(_ReplayedProduct.apply, linear, saved, linear.weight, linear.bias)
        for linear, saved in products.items()
    }
    for_gradient: dict[Any, Forward] = {}
    if kernels := library():
        layers |= fused_norms(kernels, block)
        for_gradient = _fused_mlp(kernels, block, products)

    def forward(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        def run(forwards: Mapping[Any, Forward], x: Tensor) -> Any:
            with replaced(forwards), hardware.autocast():
                return own_forward(x, *args, **kwargs)

        # With frozen embeddings nothing before a block has a gradient, yet its weights need theirs.
        x = x if x.requires_grad else x.detach().requires_grad_()
        if output is None or not is_self_contained([*args, *kwargs.values()]):
            return run(layers, x)
        again = partial(run, layers | for_gradient)
        return _ReplayedBlock.apply(output, again, x)  # type: ignore[no-untyped-call]

    return forward


class _ReplayedBlock(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, output: Activations, again: Forward, x: Tensor) -> Tensor:
        # An input that came straight off the tape is looked up again, and not held meanwhile.
        context.source = getattr(x.grad_fn, "taped_output", None)
        context.save_for_backward(None if context.source else x)
        context.again, context.taped_output = again, output
        return output.gathered(like=x).to(x.dtype)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x,), grad_out = context.saved_tensors, gradients[0]
        x = context.source.gathered(like=grad_out).to(grad_out.dtype) if x is None else x.detach()
        x.requires_grad_()
        with torch.enable_grad():
            torch.autograd.backward(context.again(x), gradients)
        return None, None, x.grad


class _ReplayedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, linear: nn.Linear, saved: Activations, *inputs: Tensor) -> Tensor:
        _, _, x = inputs  # the weight and the bias are inputs so that autograd calls `backward`
        context.save_for_backward(x)
        context.linear = linear
        product = saved.gathered(like=x)
        product.flatten(0, -2).index_copy_(0, saved.where.missing, saved.computed(linear, x))
        return product

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x,), weight = context.saved_tensors, context.linear.weight
        grad_out = gradients[0].flatten(0, -2)
        *_, wants_weight, wants_bias, wants_x = context.needs_input_grad
        if wants_weight:
            add_product(weight, grad_out.T, x.flatten(0, -2).to(grad_out.dtype))
        grad_bias = grad_out.sum(0, dtype=torch.float32) if wants_bias else None
        grad_x = (grad_out @ weight.to(grad_out.dtype)).view(x.shape) if wants_x else None
        return None, None, None, grad_bias, grad_x


def _fused_mlp(
    kernels: CDLL, block: Any, products: Mapping[Any, Activations]
) -> dict[Any, Forward]:
    """A forward whose gradient gating.h computes, for a usual gated MLP without an adapter.

    It returns zeros: the MLP ends its block, so no gradient depends on its value.
    """
    if not (is_pre_norm_block(block) and is_swiglu(mlp := block.mlp)):
        return {}
    linears = mlp.gate_proj, mlp.up_proj, mlp.down_proj
    if not all(m in products and m.bias is None and m.weight.requires_grad for m in linears):
        return {}
    return {mlp: partial(_ReplayedMlp.apply, kernels, [products[m] for m in linears[:2]], linears)}


class _ReplayedMlp(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, kernels: CDLL, saved: list[Activations], linears: list[Any], x: Tensor
    ) -> Tensor:
        context.save_for_backward(x)
        context.kernels, context.saved, context.linears = kernels, saved, linears
        return saved[0].table.new_zeros(()).expand(x.shape)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        grad_out, (gate, up, down) = gradients[0][0], (m.weight for m in context.linears)
        x, dtype = context.saved_tensors[0][0].to(grad_out.dtype), grad_out.dtype
        computed = [
            saved.computed(m, x)
            for saved, m in zip(context.saved, context.linears[:2], strict=True)
        ]
        grad_gated = grad_out @ down.to(dtype)
        gated, grad_gate, grad_up = _through_gating(
            context.kernels, context.saved, computed, grad_gated
        )
        add_product(down, grad_out.T, gated)
        add_product(gate, grad_gate.T, x)
        add_product(up, grad_up.T, x)
        return None, None, None, (grad_gate @ gate.to(dtype)).addmm_(grad_up, up.to(dtype))[None]


def _through_gating(
    kernels: CDLL, saved: list[Activations], computed: list[Tensor], grad_out: Tensor
) -> tuple[Tensor, ...]:
    """silu(gate) * up, and the gradients w.r.t. `gate` and `up`, given the one w.r.t. that."""
    gate, up = saved
    inout = grad_out.to(gate.table.dtype).contiguous()
    results = inout, torch.empty_like(inout), torch.empty_like(inout)
    tensors = gate.table, up.table, *computed, gate.where.rows, *results
    sizes = gate.table.stride(0), *inout.shape, inout.dtype == torch.bfloat16
    kernels.gating_gradient(c_struct(tensors, sizes), torch.get_num_threads())
    return results
