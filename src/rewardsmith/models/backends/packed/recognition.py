"""Recognises the usual parts of a transformer by what they compute, so that kernels can stand in.

A module's own forward runs with simple functions in place of its children, and must give exactly
the usual result. So no weight is read, and no tolerance can hide a small difference.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.seeding import generator_of

T = TypeVar("T")

_LATE = 2**24  # a position past any from which a model scales its queries
# What a recognised block or attention may be given. Anything else might change what it computes.
USUAL_KEYWORDS = {"attention_mask", "position_ids", "cache", "use_cache", "position_embeddings"}
_answers: WeakKeyDictionary[nn.Module, dict[object, Any]] = WeakKeyDictionary()


def forget_parts(model: nn.Module) -> None:
    """For a model that may have been changed."""
    for module in model.modules():
        _answers.pop(module, None)


def _once(recognise: Callable[[Any], T]) -> Callable[[Any], T | None]:
    """Remembers the answer for each module. It is None if the module's forward fails."""

    @functools.wraps(recognise)
    def remembered(module: Any) -> T | None:
        answers: dict[object, T | None] = _answers.setdefault(module, {})
        if recognise not in answers:
            try:
                with torch.no_grad(), torch.autocast("cpu", enabled=False):
                    answers[recognise] = recognise(module)
            except Exception:  # a model's own code may raise anything
                answers[recognise] = None
        return answers[recognise]

    return remembered


@_once
def is_rms_norm(norm: Any) -> bool:
    """weight · x / rms(x), where the quotient is rounded to the input's precision."""
    if norm._modules or [*norm._parameters] != ["weight"] or norm.weight.dim() != 1:
        return False
    if not _has_one_input(norm):  # a gated norm is a plain one only while it gets no gate
        return False
    twin, size = copy.copy(norm), len(norm.weight)
    vars(twin)["_parameters"] = {"weight": (weight := _numbers(size) / 7)}

    def agrees(x: Tensor) -> bool:
        scale = (x.float().pow(2).mean(-1, keepdim=True) + norm.variance_epsilon).rsqrt()
        return torch.equal(type(norm).forward(twin, x), weight * (x.float() * scale).to(x.dtype))

    return agrees(_numbers(2, size) / 1e5) and agrees(_numbers(2, size).bfloat16())


@_once
def is_gated_mlp(mlp: Any) -> bool:
    """down_proj(act_fn(gate_proj(x)) · up_proj(x))"""
    parts = {"gate_proj": torch.neg, "up_proj": torch.cos, "down_proj": torch.asinh}
    x = _numbers(1, 2, 16)
    found = _with_children(mlp, {**parts, "act_fn": torch.sin})(x)
    return _has_one_input(mlp) and torch.equal(found, (x.neg().sin() * x.cos()).asinh())


@_once
def is_swiglu(mlp: Any) -> bool:
    x = _numbers(64)
    return bool(is_gated_mlp(mlp)) and torch.equal(mlp.act_fn(x.clone()), nn.functional.silu(x))


@_once
def is_pre_norm_block(block: Any) -> bool:
    """Attention and then an MLP, each after a norm and added to its input."""
    x, rotation = _numbers(1, 2, 16), object()

    def attention(hidden_states: Tensor, **keywords: Any) -> tuple[Tensor, None]:
        if keywords.keys() - USUAL_KEYWORDS or keywords["position_embeddings"] is not rotation:
            raise ValueError("the block has a say in how its attention computes")
        return hidden_states.sin(), None

    parts = {"self_attn": attention, "mlp": torch.asinh}
    norms = {"input_layernorm": torch.neg, "post_attention_layernorm": torch.abs}
    found = _with_children(block, parts | norms)(x, position_embeddings=rotation)
    middle = x + x.neg().sin()
    return torch.equal(found, middle + middle.abs().asinh())


@_once
def rotary_attention(attention: Any) -> Layer:
    """How it attends, if it does no more than project, norm each head, and rotate whole heads.

    It must be called within `layout_attention`.
    """
    size, has_norms = attention.head_dim, hasattr(attention, "q_norm")
    x, cos, sin = _numbers(1, 3, 2 * size), _numbers(1, 3, size).cos(), _numbers(1, 3, size).sin()
    parts = {"q_proj": torch.neg, "k_proj": torch.abs, "v_proj": torch.clone, "o_proj": torch.asinh}
    norms = {"q_norm": _reversed, "k_norm": _rolled} if has_norms else {}
    output, _ = _with_children(attention, parts | norms)(
        hidden_states=x,
        position_embeddings=(cos, sin),
        position_ids=torch.arange(_LATE, _LATE + 3, device="cpu")[None],
        attention_mask=None,
        layout=(spy := _Spy()),
    )

    def heads(name: str, states: Tensor) -> Tensor:
        states = states.view(1, 3, 2, size).transpose(1, 2)
        states = norms[name](states) if norms else states
        first, second = states.chunk(2, -1)
        return states * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    value = x.view(1, 3, 2, size).transpose(1, 2)
    expected = heads("q_norm", x.neg()), heads("k_norm", x.abs()), value, x.asinh()
    if not all(map(torch.equal, (*spy.states, output), expected)):
        raise ValueError("it computes something else")
    return spy.layer


def _reversed(heads: Tensor) -> Tensor:
    return heads.flip(-1)


def _rolled(heads: Tensor) -> Tensor:
    return heads.roll(1, -1)


class _Spy:
    """A layout that notes what it is given, and returns the values."""

    def attend(self, layer: Layer, *states: Tensor) -> Tensor:
        self.layer, self.states = layer, states
        return states[-1].transpose(1, 2)


def _has_one_input(module: nn.Module) -> bool:
    return len(inspect.signature(type(module).forward).parameters) == 2  # with `self`


def _with_children(module: nn.Module, children: Mapping[str, Any]) -> Callable[..., Any]:
    """The module's forward, if these were its children. It fails if it calls another."""
    twin = copy.copy(module)
    vars(twin).update(children, _modules={})
    return functools.partial(type(module).forward, twin)


def _numbers(*shape: int) -> Tensor:
    """Large and small, so that a clamp or a cap shows."""
    normal = torch.randn(shape, generator=generator_of(0), dtype=torch.float32, device="cpu")
    return (4 * normal) ** 3
