"""Replays a decoding step as a CUDA graph: one launch in place of a thousand."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from rewardsmith.core.errors import describe
from rewardsmith.models.backends.packed.paged import PassInputs
from rewardsmith.models.hardware import free_for_driver, side_stream

logger = logging.getLogger(__name__)

_SIGNIFICANT_BITS = 4  # of a graph's number of rows, so filler is less than a ninth of them


def graph_shape(rows: int, blocks: int) -> tuple[int, int]:
    """The size of a block table, rounded up so that few graphs serve every step."""
    unit = 1 << max(0, rows.bit_length() - _SIGNIFICANT_BITS)
    return -(-rows // unit) * unit, 1 << (blocks - 1).bit_length()


class Graphs:
    """One for each shape. They last from call to call, while what they read stays in place."""

    def __init__(self) -> None:
        self.can_capture = True  # until a capture fails
        self._addresses: list[tuple[int, torch.Size]] = []
        self._graphs: dict[torch.Size, tuple[PassInputs, Any]] = {}
        self._warm: set[torch.Size] = set()

    def bind(self, tensors: Iterable[Tensor]) -> None:
        """Name the tensors that steps read and write. If one has moved, the graphs are dropped."""
        if (addresses := [(t.data_ptr(), t.shape) for t in tensors]) != self._addresses:
            self._addresses, self._graphs, self._warm = addresses, {}, set()

    def run(self, step: Callable[[PassInputs], None], inputs: PassInputs) -> None:
        shape = inputs.tables.shape
        # A shape's first step runs as usual, which loads and compiles its kernels.
        if shape in self._warm and shape not in self._graphs and self.can_capture:
            self._capture(step, PassInputs(*(tensor.clone() for tensor in inputs)))
        self._warm.add(shape)
        if shape not in self._graphs:
            step(inputs)
            return
        buffers, graph = self._graphs[shape]
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer.copy_(tensor)
        graph.replay()

    def _capture(self, step: Callable[[PassInputs], None], buffers: PassInputs) -> None:
        pool = next((graph.pool() for _, graph in self._graphs.values()), None)
        try:
            graph = capture(lambda: step(buffers), buffers.tables.device, pool)
        except RuntimeError as error:
            self.can_capture = False
            logger.warning("Sampling without CUDA graphs: %s", describe(error))
        else:
            self._graphs[buffers.tables.shape] = buffers, graph


def capture(step: Callable[[], None], device: torch.device, pool: Any = None) -> Any:
    """`torch.cuda.graph` would always wait for the device and empty the allocator's cache."""
    free_for_driver(device)
    graph = torch.cuda.CUDAGraph()
    with side_stream(device, "graphs"):
        # Other threads, such as NCCL's watchdog, may use the device meanwhile.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            step()
        finally:
            graph.capture_end()
    return graph
