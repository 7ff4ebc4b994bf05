"""A mixture's experts on a CPU: by experts.h for few rows, and else one expert at a time."""

from collections.abc import Iterator
from ctypes import CDLL
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rewardsmith.models.backends.cpu.library import LANES, c_struct, is_float_array, library
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.layers import Forward, decoder_of

_FEW_ROWS = 24  # for each expert; past this, a general library multiplies faster
_MOST_PAIRS = 2**13  # the kernel lists them on its stack


def fused_experts(network: Network) -> dict[Any, Forward]:
    """For transformers' fused experts with a gate and no bias. Their own code does the gating."""
    if not network.mixture.size or network.hardware.is_half:
        return {}
    usual = {"has_gate": True, "has_bias": False, "is_transposed": False}
    kernels = library()
    return {
        module: partial(_forward, kernels, module, module.forward)
        for module in decoder_of(network.model).modules()
        if kernels
        and usual.items() <= vars(module).items()
        and not vars(module).get("has_post_expert_norm")
        and type(module).__module__.startswith("transformers.models.")
    }


def _forward(
    kernels: CDLL, experts: Any, own: Forward, x: Tensor, chosen: Tensor, shares: Tensor
) -> Any:
    weights = first, second = experts.gate_up_proj, experts.down_proj
    # Under an adapter a weight is computed, and its gradient must go through autograd.
    if not all(
        type(w) is nn.Parameter and is_float_array(w) and w.shape[-1] % LANES == 0 for w in weights
    ):
        return own(x, chosen, shares)
    x, chosen, shares = x.float().contiguous(), chosen.long().contiguous(), shares.float()
    if torch.is_grad_enabled() or chosen.numel() > min(_FEW_ROWS * len(first), _MOST_PAIRS):
        return _EachExpert.apply(experts._apply_gate, chosen, x, shares, *weights)  # type: ignore[no-untyped-call]
    gated = experts._apply_gate(_products(kernels, first, x, chosen)).contiguous()
    outputs = _products(kernels, second, gated, chosen).unflatten(0, chosen.shape)
    return outputs.mul_(shares[..., None]).sum(1)


def _products(kernels: CDLL, weight: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    """[choices, outputs]. `x` has a row for each token, or for each choice."""
    y = x.new_empty(chosen.numel(), weight.shape[1])
    work = c_struct([weight, x, chosen, y], [*weight.shape, len(y), len(y) // len(x)])
    kernels.expert_products(work, torch.get_num_threads())
    return y


def _groups(chosen: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each expert that was chosen, with the places of those choices and their tokens."""
    order, counts = chosen.flatten().argsort(stable=True), chosen.flatten().bincount().tolist()
    groups = zip(order.split(counts), (order // chosen.shape[1]).split(counts), strict=True)
    return ((expert, *group) for expert, group in enumerate(groups) if counts[expert])


class _EachExpert(torch.autograd.Function):
    """One expert's rows stay in the cache, and its gradient is added where it belongs.

    Autograd would copy every token once for each choice, and make gradients of the weights' size.
    """

    @staticmethod
    def forward(context: Any, gate: Forward, chosen: Tensor, *inputs: Tensor) -> Tensor:
        x, shares, first, second = inputs
        output, products = torch.zeros_like(x), []
        for expert, places, tokens in _groups(chosen):
            products.append(x.index_select(0, tokens) @ first[expert].T)
            gated = gate(products[-1]) * shares.take(places)[:, None]
            output.index_add_(0, tokens, gated @ second[expert].T)
        context.save_for_backward(chosen, x, shares, *products)
        context.gate, context.weights = gate, (first, second)
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (chosen, x, shares, *products), (first, second) = context.saved_tensors, context.weights
        grad_x, grad_shares = torch.zeros_like(x), shares.new_empty(shares.numel())
        for weight in (w for w in (first, second) if w.requires_grad and w.grad is None):
            weight.grad = torch.zeros_like(weight)
        for (expert, places, tokens), saved in zip(_groups(chosen), products, strict=True):
            grad_out, share = gradients[0].index_select(0, tokens), shares.take(places)[:, None]
            with torch.enable_grad():
                gated = context.gate(product := saved.detach().requires_grad_())
            grad_gated = grad_out @ second[expert]
            grad_shares[places] = torch.linalg.vecdot(grad_gated, gated)
            (grad_product,) = torch.autograd.grad(gated, product, grad_gated.mul_(share))
            grad_x.index_add_(0, tokens, grad_product @ first[expert])
            if second.requires_grad:
                second.grad[expert].addmm_(grad_out.T, gated * share)
            if first.requires_grad:
                first.grad[expert].addmm_(grad_product.T, x.index_select(0, tokens))
        return None, None, grad_x, grad_shares.view(shares.shape), None, None
