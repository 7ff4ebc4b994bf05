"""Whether a GPU's attention kernel runs and is right, found once for each kind of layer.

That depends on the GPU, the heads, how PyTorch was built, and for Triton on a C compiler.
"""

import functools
import itertools
import logging
from dataclasses import dataclass

import torch
from torch import Tensor

from rewardsmith.core.errors import describe
from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.paths import Kernel, Paths, by_branch
from rewardsmith.models.seeding import generator_of

logger = logging.getLogger(__name__)

_PATHS = [0, 1, 2, 3, 4], [5, 6, 7]
_COUNTS = (4, 2), (1, 1)  # of queries: a prefill, and a decoding step
_WINDOWS = None, 3
_TOLERANCE = 0.05  # of the relative error, where bf16's rounding gives under 0.01
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class _Kind:
    scale: float
    softcap: float | None
    has_sinks: bool
    query_shape: torch.Size  # of one token
    value_shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    has_gradient: bool


def works(name: str, kernel: Kernel, layer: Layer, query: Tensor, values: Tensor) -> bool:
    """Whether the kernel is right for inputs like these. If not, one warning gives its `name`."""
    kind = _Kind(
        scale=layer.scale,
        softcap=layer.softcap,
        has_sinks=layer.sinks is not None,
        query_shape=query.shape[1:],
        value_shape=values.shape[1:],
        dtype=values.dtype,
        device=values.device,
        has_gradient=query.requires_grad or values.requires_grad,
    )
    return _works(name, kernel, kind)


@functools.cache
def _works(name: str, kernel: Kernel, kind: _Kind) -> bool:
    try:
        for counts, window in itertools.product(_COUNTS, _WINDOWS):
            found = _results(kernel, kind, counts, window, kind.device, kind.dtype)
            expected = _results(by_branch, kind, counts, window, _HOST, torch.float32)
            for ours, right in zip(found, expected, strict=True):
                if not (error := (ours - right).norm() / right.norm()) <= _TOLERANCE:
                    raise ArithmeticError(f"its results are off by {error:.0%}")
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # a compiler's failures have no common class
        logger.warning("Attention is slower without %s: %s", name, describe(failure))
        return False
    return True


def _results(
    kernel: Kernel,
    kind: _Kind,
    counts: tuple[int, ...],
    window: int | None,
    device: torch.device,
    dtype: torch.dtype,
) -> list[Tensor]:
    """The output for seeded inputs, and any gradients, in float32 on the host."""
    noise = functools.partial(torch.randn, generator=generator_of(0), device=_HOST)
    (heads, size), keys = kind.query_shape, sum(map(len, _PATHS))
    query = noise(sum(counts), heads, size) / (kind.scale * size**0.5)  # for scores of about 1
    given = query, noise(keys, kind.value_shape[0], size), noise(keys, *kind.value_shape)
    states = [tensor.to(device, dtype).requires_grad_(kind.has_gradient) for tensor in given]
    sinks = noise(heads).to(device) if kind.has_sinks else None
    layer = Layer(0, kind.scale, window, kind.softcap, sinks=sinks)
    # These hooks hide the call from gradient checkpointing, which would expect it again.
    with torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach):
        output = kernel(layer, Paths(_PATHS, counts, device), *states)
    grad_out = noise(output.shape).to(output)
    gradients = torch.autograd.grad(output, states, grad_out) if output.requires_grad else ()
    return [tensor.detach().to(_HOST, torch.float32) for tensor in (output, *gradients)]
