"""Chooses the device, the precision and the batch sizes that suit this machine."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

from rewardsmith.core.errors import InputError, describe
from rewardsmith.models.settings import ModelSettings

_GB = 2**30
_LARGE_GPU = 32 * _GB


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # of the arithmetic; weights that train are always float32
    micro_batch_tokens: int
    cache_bytes: int  # the most that a cache may take

    @property
    def is_half(self) -> bool:
        return self.dtype == torch.bfloat16

    @property
    def has_graphs(self) -> bool:
        return self.device.type == "cuda"

    @property
    def has_onednn(self) -> bool:
        """Whether this is an x86 CPU on which oneDNN has kernels for the precision."""
        is_native = not self.is_half or has_bf16(self.device)
        is_x86 = self.device.type == "cpu" and has_avx()
        return is_x86 and is_native and torch.backends.mkldnn.is_available()

    @property
    def block_size(self) -> int:
        """Tokens in a block of the KV cache. FlashAttention 2 reads no smaller ones."""
        return 256 if self.device.type == "cuda" else 16

    @property
    def steps_per_sync(self) -> int:
        """Decoding steps between two synchronisations with the device. A CPU needs none."""
        return 1 if self.device.type == "cpu" else 8

    @property
    def max_rows(self) -> int:
        """The most rows in a decoding step, which bounds the size of its logits."""
        return 512 if self.device.type == "cuda" and self.cache_bytes > _LARGE_GPU else 256

    @property
    def prefill_tokens(self) -> int:
        """The most tokens in a pass without a gradient, which takes far less memory a token."""
        return 4 * self.micro_batch_tokens

    def autocast(self, *, caches: bool = True) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, self.is_half, caches)

    def cache_room(self, taken: int = 0) -> int:
        """How many more bytes a cache may take now, if it has `taken` so many already."""
        room = self.cache_bytes - taken
        if self.device.type == "cuda":
            free, total = torch.cuda.mem_get_info(self.device)
            stats = torch.cuda.memory_stats(self.device)
            kept, used, split = (
                stats.get(f"{kind}_bytes.all.current", 0)
                for kind in ("reserved", "allocated", "inactive_split")
            )
            room = min(room, free + kept - used - split - working_bytes(total))
        return max(room, 0)

    def own_pool(self, purpose: str) -> AbstractContextManager[None]:
        """For a large allocation of sampling's, whose memory the update may need afterwards.

        CUDA's allocator keeps each stream's memory apart, so no other tensor splits this block once
        it is freed. It is released if other work runs out of memory, and otherwise is reused at the
        same address, which keeps CUDA graphs valid.
        """
        return side_stream(self.device, purpose) if self.device.type == "cuda" else nullcontext()


def working_bytes(total: int) -> int:
    """What a cache leaves free on a GPU of this size, for activations and logits."""
    return max(total // 10, min(total // 4, 3 * _GB))


def free_for_driver(device: torch.device) -> None:
    """If little memory is free, release what PyTorch's allocator holds idle.

    The allocator does so by itself when it runs out, but not while a graph is captured, and never
    for what the driver allocates, such as the graph.
    """
    free, total = torch.cuda.mem_get_info(device)
    if free < working_bytes(total) // 4:
        torch.cuda.empty_cache()


@contextmanager
def side_stream(device: torch.device, purpose: str) -> Iterator[None]:
    """Work within this goes to the purpose's own stream, in order with the work around it."""
    main, side = torch.cuda.current_stream(device), _stream(device, purpose)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    main.wait_stream(side)


@functools.cache  # cuBLAS keeps a workspace for every stream that it meets
def _stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def choose_hardware(settings: ModelSettings) -> Hardware:
    device = _choose_device(settings.device)
    bf16 = has_bf16(device) if settings.precision == "auto" else settings.precision == "bfloat16"
    if device.type == "cuda":
        tokens, cache_bytes = 4096, torch.cuda.get_device_properties(device).total_memory
    else:
        tokens, cache_bytes = 1024, 2 * _GB
    return Hardware(
        device,
        torch.bfloat16 if bf16 else torch.float32,
        settings.micro_batch_tokens or tokens,
        int(settings.cache_gb * _GB) if settings.cache_gb else cache_bytes,
    )


def has_avx() -> bool:
    return "AVX" in torch.backends.cpu.get_cpu_capability()


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is native. Where it is emulated, it is far slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"model.device = {name!r} is not usable: {describe(error)}") from error
