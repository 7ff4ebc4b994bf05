"""Finds a model's parts, and changes for a while how they compute."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeGuard

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

Forward = Callable[..., Any]


def base_of(model: Any) -> Any:
    """The model without PEFT's wrapper. Adapters sit in its layers, so it still runs them."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def decoder_of(model: Any) -> Any:
    """The language model without its head, or any tower for images or sound."""
    decoder = model.get_decoder()
    if not isinstance(decoder, PreTrainedModel):  # a few models call their head `decoder`
        return model.base_model
    if decoder.get_output_embeddings() is None:
        return decoder
    bodies = (part for part in decoder.children() if isinstance(part, PreTrainedModel))
    return next(bodies, decoder)


def blocks_of(model: nn.Module) -> list[nn.Module]:
    modules = decoder_of(model).modules()
    return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]


def towers_of(model: Any) -> dict[str, nn.Module]:
    """The encoders and projectors of images or sound, which text never reaches."""
    if model.config.get_text_config() is model.config:
        return {}
    text = {decoder_of(model), model.get_output_embeddings()}

    def search(parent: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for name, child in parent.named_children():
            if text.isdisjoint(child.modules()):
                yield prefix + name, child
            elif child not in text:
                yield from search(child, f"{prefix}{name}.")

    return dict(search(model, ""))


def frozen_parts(model: Any, train_towers: bool | str) -> dict[str, nn.Module]:
    """The parts of the towers that do not train under `model.train_towers`, by name."""
    towers = {} if train_towers is True else towers_of(model)
    if not train_towers:
        return towers
    # A projector is a plain module beside an encoder, or else Qwen's "merger" within one.
    encoders = {name: m for name, m in towers.items() if isinstance(m, PreTrainedModel)}
    parts = {f"{name}.{n}": part for name, m in encoders.items() for n, part in m.named_children()}
    return {name: part for name, part in parts.items() if "merger" not in name}


def routers_of(model: nn.Module) -> list[nn.Module]:
    """What chooses among the experts, in each layer that has them."""
    layers = (dict(module.named_children()) for module in decoder_of(model).modules())
    mixtures = (layer for layer in layers if "experts" in layer)
    return [layer[name] for layer in mixtures for name in ("router", "gate") if name in layer]


def is_ordinary_linear(module: nn.Module) -> TypeGuard[nn.Linear]:
    """Quantizers may keep the layer's class, and give it a weight that only poses as floats."""
    return type(module) is nn.Linear and type(module.weight) is nn.Parameter


@contextmanager
def recomputed_activations(model: nn.Module) -> Iterator[None]:
    """Gradient checkpointing. Transformers' own needs training mode, which turns dropout on."""
    forwards = {b: partial(checkpoint, b.forward, use_reentrant=False) for b in blocks_of(model)}
    with replaced(forwards):
        yield


@contextmanager
def attending_by(decoder: Any, implementation: str) -> Iterator[None]:
    """Within this, the decoder attends by that implementation. Towers keep their own."""
    original = decoder.config._attn_implementation
    decoder.config._attn_implementation = implementation
    try:
        yield
    finally:
        decoder.config._attn_implementation = original


@contextmanager
def replaced(forwards: Mapping[Any, Forward]) -> Iterator[None]:
    """Within this, each of these modules computes by the function given for it."""
    # Other libraries hook a module by the same means, and must get their hook back.
    hooks = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, hook in hooks.items():
            vars(module).pop("forward", None)
            if hook is not None:
                vars(module)["forward"] = hook


@contextmanager
def pointing_at(weights: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> Iterator[None]:
    """Within this, a model's weights hold these tensors. So a frozen copy can share the model."""
    current = {name: weights[name].data for name in tensors}
    try:
        for name, tensor in tensors.items():
            weights[name].data = tensor
        yield
    finally:
        for name, tensor in current.items():
            weights[name].data = tensor
