"""The runner of a CPU, which chooses each layer's kernel and writes its passes on the tape."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from rewardsmith.models.backends.cpu.block import FusedBlock, fused_part
from rewardsmith.models.backends.cpu.layers import Multiplier, can_multiply, fused_norms
from rewardsmith.models.backends.cpu.library import library
from rewardsmith.models.backends.cpu.paged import KernelLayout
from rewardsmith.models.backends.cpu.tape import Tape
from rewardsmith.models.backends.packed.blocks import Batch, Row
from rewardsmith.models.backends.packed.cache import ShapeProbe
from rewardsmith.models.backends.packed.decoding import Resident, Runner
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.backends.packed.paged import PagedLayout, PassInputs
from rewardsmith.models.backends.packed.weights import (
    fits_copies,
    is_mergeable,
    merged_linears,
    merged_weight,
)
from rewardsmith.models.layers import Forward, blocks_of
from rewardsmith.models.towers import Splice

_USUAL_ROWS = 32  # a hint for oneDNN's layout; any number of rows works
_TAPE = "tape"  # the cache's column of each token's slot on the tape


class CpuRunner(Runner):
    """Uses the kernels where they apply, and writes each pass on `tape`, if that is given."""

    def __init__(self, network: Network, resident: Resident, tape: Tape | None) -> None:
        super().__init__(network, resident)
        self._kernels = library()
        self._tape = tape

    def _layout(self, inputs: PassInputs, batch: Batch | None) -> PagedLayout:
        if not self._kernels:
            return super()._layout(inputs, batch)
        return KernelLayout(self._kernels, self.cache, inputs, batch)

    def finish(self, row: Row) -> None:
        if self._tape:
            self._tape.label(tuple(row.tokens), self.cache.kept(row)[_TAPE].tolist())
        super().finish(row)

    def _probe(self) -> ShapeProbe:
        probe = super()._probe()
        probe.keep(_TAPE, torch.zeros(1, dtype=torch.long))
        return probe

    def _forward(self, layout: PagedLayout, splice: Splice | None = None) -> None:
        if self._tape:
            layout.keep(_TAPE, torch.tensor(self._tape.take(len(layout.slots))))
        super()._forward(layout, splice)

    def _logits(self, slots: Tensor) -> Tensor:
        logits = super()._logits(slots)
        if self._tape and self._network.plain_head() is not None:
            self._tape.write_logits(self.cache.columns[_TAPE][slots].tolist(), logits)
        return logits

    @contextmanager
    def _passing(self) -> Iterator[None]:
        with super()._passing(), self._tape.writing() if self._tape else nullcontext():
            yield

    def _fast_layers(self) -> dict[Any, Forward]:
        network, hardware, kernels = self._network, self._hardware, self._kernels
        # The tape keeps the base layers' own products.
        layers = network.linears() if self._tape else merged_linears(network)
        if not fits_copies([m for m in layers if hardware.is_half or is_mergeable(m)], network):
            layers = [] if hardware.is_half else network.linears()
        if not kernels:
            return _prepacked(layers, hardware.dtype) if hardware.has_onednn else {}
        forwards = fused_norms(kernels, network.model)
        if hardware.is_half and torch.cpu._is_amx_tile_supported():  # which the kernels do not use
            return forwards | (_prepacked(layers, hardware.dtype) if hardware.has_onednn else {})
        usable = [layer for layer in layers if can_multiply(layer, hardware.dtype)]
        products = {layer: Multiplier(kernels, layer, hardware.dtype) for layer in usable}
        for block in blocks_of(network.model):
            if (part := fused_part(block, products)) is not None:
                forwards[part] = FusedBlock(block, part, products, self._tape)
        return forwards | products


def _prepacked(layers: list[Any], dtype: torch.dtype) -> dict[Any, Forward]:
    """With few rows, an ordinary product spends much of its time rearranging weights."""

    def forward(layer: Any) -> Forward:
        laid_out = merged_weight(layer, dtype).to(dtype)
        weight = torch.ops.mkldnn._reorder_linear_weight(laid_out, _USUAL_ROWS)
        bias = None if layer.bias is None else layer.bias.data.to(dtype)
        product = torch.ops.mkldnn._linear_pointwise
        return lambda x: product(x.to(dtype), weight, bias, "none", [], "")

    return {layer: forward(layer) for layer in layers}
