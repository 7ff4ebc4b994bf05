"""Builds the C in csrc/ for this processor, and lays out the arguments that it takes."""

import functools
import hashlib
import logging
import os
import shlex
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from ctypes import CDLL, c_float, c_long, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from rewardsmith.core.errors import describe
from rewardsmith.models.hardware import has_avx
from rewardsmith.runs.atomic import sync
from rewardsmith.runs.cache import user_cache

logger = logging.getLogger(__name__)

LANES, PANEL = 8, 16  # as in the C: floats in a vector, and rows in a panel of a product
_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC"]


@functools.cache
def library() -> CDLL | None:
    """None on a processor that is not x86, or, with a notice, if the kernels cannot be built."""
    if not has_avx():
        return None
    compiler = shlex.split(os.environ.get("CC") or "gcc")
    try:
        kernels = _load(compiler)
    except (OSError, subprocess.SubprocessError) as error:
        cause = "it failed" if isinstance(error, subprocess.SubprocessError) else describe(error)
        logger.info("Sampling is slower without kernels built by %s: %s.", compiler[0], cause)
        return None
    kernels.linear.argtypes = [*[c_void_p] * 4, c_long, c_long]
    kernels.pack_halves.argtypes = [c_void_p, *[c_long] * 3, c_void_p, c_long]
    kernels.half_linear.argtypes = [*[c_void_p] * 3, c_long, c_long]
    kernels.attend.argtypes = [c_void_p] * 4
    kernels.block.argtypes = [c_void_p] * 4
    kernels.norm.argtypes = [*[c_void_p] * 3, c_float, *[c_long] * 3]
    kernels.norm_gradient.argtypes = [*[c_void_p] * 5, c_float, *[c_long] * 3]
    for kernel in (kernels.gating_gradient, kernels.attend_tree, kernels.expert_products):
        kernel.argtypes = [c_void_p, c_long]
    return kernels


def _load(compiler: list[str]) -> CDLL:
    """Building takes seconds, so the result is kept in the user's cache, if that can be written."""

    def run(*arguments: str) -> bytes:
        command = [*compiler, *_FLAGS, str(Path(__file__).with_name("csrc") / "kernels.c")]
        return subprocess.run(
            [*command, *arguments], check=True, capture_output=True, timeout=120
        ).stdout

    # With its macros, the preprocessed source also names the compiler and the instruction set.
    digest = hashlib.sha256(run("-E", "-P", "-dD") + shlex.join(compiler + _FLAGS).encode())
    cache = user_cache()
    kept = cache / f"kernels-{digest.hexdigest()[:32]}.so"
    if cache.is_absolute():  # else it would be read from whatever folder is current
        with suppress(OSError):
            return CDLL(str(kept))
    with tempfile.TemporaryDirectory() as folder:
        run("-o", built := f"{folder}/kernels.so", "-lm")
        if cache.is_absolute():
            with suppress(OSError):
                kept.parent.mkdir(0o700, parents=True, exist_ok=True)
                shutil.copy(built, unfinished := kept.with_suffix(f".{Path(folder).name}"))
                sync(unfinished)
                unfinished.replace(kept)  # in one step, as other ranks may be loading it
        return CDLL(built)


def c_struct(
    tensors: Sequence[Tensor | None], sizes: Sequence[int] = (), scalars: Sequence[float] = ()
) -> bytes:
    """A struct of pointers, then longs, then floats. The tensors must outlast its use."""
    addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
    layout = f"{len(addresses)}P{len(sizes)}l{len(scalars)}f0P"  # 0P pads the end, as C does
    return struct.pack(layout, *addresses, *sizes, *scalars)


def is_float_array(tensor: Tensor) -> bool:
    """Whether the C can read it as an array of floats."""
    return tensor.dtype == torch.float32 and tensor.is_cpu and tensor.is_contiguous()
