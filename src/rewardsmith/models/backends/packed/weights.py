"""The weights as sampling reads them: adapters merged in, and cast once. The originals stay."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rewardsmith.models.backends.packed.cache import Column, allocate
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.layers import Forward, is_ordinary_linear
from rewardsmith.models.packing import to_device
from rewardsmith.models.seeding import generator_of


def is_mergeable(module: Any) -> bool:
    """Whether this is a linear layer under a plain LoRA adapter: not DoRA, nor on 4 bits."""
    kind = type(module)
    if (kind.__module__, kind.__name__) != ("peft.tuners.lora.layer", "Linear"):
        return False
    is_unusual = module.lora_variant or module.merged or module.disable_adapters
    has_bias = any(module.lora_bias.values())
    return is_ordinary_linear(module.base_layer) and not is_unusual and not has_bias


def merged_linears(network: Network) -> list[Any]:
    """The network's linear layers, with a mergeable adapter in place of the layers inside it."""
    linears = dict.fromkeys(network.linears())
    adapters = [m for m in network.model.modules() if is_mergeable(m) and m.base_layer in linears]
    inside = {part for adapter in adapters for part in adapter.modules()}
    return [*adapters, *(linear for linear in linears if linear not in inside)]


def merged_weight(layer: Any, dtype: torch.dtype) -> Tensor:
    """W + scaling · BA in that precision, or without an adapter the weight itself, as it is."""
    weight: Tensor = layer.weight.data
    if not is_mergeable(layer):
        return weight
    weight = weight.to(dtype).to(torch.float32, copy=True)
    with torch.autocast(weight.device.type, enabled=False):
        for name in (name for name in layer.active_adapters if name in layer.lora_A):
            a, b = (part[name].weight.data.float() for part in (layer.lora_A, layer.lora_B))
            weight.addmm_(b, a, alpha=layer.scaling[name])
    return _rounded_stochastically(weight) if dtype == torch.bfloat16 else weight


def _rounded_stochastically(weight: Tensor) -> Tensor:
    """To bf16, without bias. A young adapter changes most weights by less than half a unit of
    bf16, so rounding to the nearest would sample from little more than the base model.

    The noise is the same at every call. `weight` is overwritten.
    """
    noise = torch.randint(2**16, (sum(weight.shape),), generator=generator_of(0))
    of_rows, of_columns = to_device(noise.int(), weight.device).split([*weight.shape])
    bits = weight.view(torch.int32)
    bits += (of_rows[:, None] + of_columns) & 0xFFFF
    bits &= -(2**16)
    return weight.bfloat16()


def fits_copies(layers: Sequence[Any], network: Network) -> bool:
    """On a GPU, copies leave at least half of the free memory to the cache."""
    hardware = network.hardware
    size: int = sum(layer.weight.numel() for layer in layers) * hardware.dtype.itemsize
    return size <= hardware.cache_room() // (2 if hardware.device.type == "cuda" else 1)


def copied_linears(network: Network) -> tuple[dict[Any, Forward], list[Tensor]]:
    """Forwards that are one product each, and the copies of weights that they read."""
    hardware = network.hardware
    layers = [
        layer
        for layer in merged_linears(network)
        if is_mergeable(layer) or layer.weight.dtype != hardware.dtype
    ]
    if not layers or not fits_copies(layers, network):
        return {}, []
    shapes: dict[Column, Tensor] = {
        (name, index): torch.empty_like(tensor, dtype=hardware.dtype, device="meta")
        for index, layer in enumerate(layers)
        for name in ("weight", "bias")
        if (tensor := getattr(layer, name)) is not None
    }
    copies = allocate(shapes, hardware, "weights")
    forwards: dict[Any, Forward] = {}
    for index, layer in enumerate(layers):
        weight = copies["weight", index].copy_(merged_weight(layer, hardware.dtype))
        bias = None if layer.bias is None else copies["bias", index].copy_(layer.bias.data)
        forwards[layer] = partial(_product, weight, bias)
    return forwards, [*copies.values()]


def _product(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return torch.nn.functional.linear(x.to(weight.dtype), weight, bias)
