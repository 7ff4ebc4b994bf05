"""Keeps each token's block outputs, matrix products and logits, as sampling computed them.

Sampling is then the gradient's forward pass, which saves a third of the update's arithmetic.
"""

import ctypes
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rewardsmith.core.records import TokenIds
from rewardsmith.models.backends.cpu.replay import (
    Activations,
    TableRows,
    is_self_contained,
    replayed_block,
)
from rewardsmith.models.backends.packed.head import LOGITS_KEPT, SavedLogits
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import Forward, blocks_of, is_ordinary_linear, replaced
from rewardsmith.models.packing import Packing, Written, model_input

_ROOT = -1
# Shares of `hardware.cache_bytes`. The tape is held at a step's peak, beside the gradient.
_FOR_PRODUCTS, _FOR_OUTPUTS = 0.3, 0.5


class Tape:
    """One slot for each token that is computed, with its blocks' outputs, while there is room.

    Products take far more memory, so they are kept for the first tokens and computed for the rest.
    """

    def __init__(self, model: Any, hardware: Hardware) -> None:
        self._hardware = hardware
        self._linears = {block: _costly_linears(block) for block in blocks_of(model)}
        self._starting_with = {linears[0]: linears for linears in self._linears.values() if linears}
        products = {m: m.out_features for linears in self._linears.values() for m in linears}
        outputs = dict.fromkeys(self._linears, model.config.get_text_config().hidden_size)
        self._products = _Table(products, hardware.dtype, _FOR_PRODUCTS * hardware.cache_bytes)
        self._outputs = _Table(outputs, torch.float32, _FOR_OUTPUTS * hardware.cache_bytes)
        self._dependent: set[nn.Module] = set()  # blocks that fail `is_self_contained`
        self.rewind()

    def rewind(self) -> None:
        """Forget every token. The tables stay, as mapping them afresh would be slow."""
        self._slots: dict[tuple[int, int], int] = {}  # from a parent's slot and a token
        self._products.rewind()
        self._outputs.rewind()
        if platform.libc_ver()[0] == "glibc":  # which would hold the last gradient's memory idle
            ctypes.CDLL(None).malloc_trim(0)
        self._logits: Tensor | None = None
        self._logit_rows: dict[int, int] | None = {}  # of each slot; None once they are given up

    def take(self, count: int) -> range:
        """Slots for the tokens of the next forward pass."""
        self._products.take(count)
        return self._outputs.take(count)

    def writing(self) -> AbstractContextManager[None]:
        """Within this, a forward pass fills the slots that were last taken."""
        products = {m: partial(self._write_product, m, m.forward) for m in self._products.columns}
        outputs = {b: partial(self._write_output, b, b.forward) for b in self._outputs.columns}
        return replaced(products | outputs)

    def room_from(self, linear: nn.Linear) -> Tensor | None:
        """This layer's columns of the slots last taken, followed by its block's later layers'.

        The caller fills them all. None if there is no room.
        """
        room, *_ = map(self._products.claim, self._starting_with[linear])
        return room

    def write_logits(self, slots: Sequence[int], logits: Tensor) -> None:
        """Logits are kept for a whole step or not at all, within the head's own `LOGITS_KEPT`."""
        if (rows := self._logit_rows) is None:
            return
        if self._logits is None:
            self._logits = logits.new_empty(LOGITS_KEPT // logits.shape[1], logits.shape[1])
        if len(rows) + len(slots) > len(self._logits):
            self._logits = self._logit_rows = None
            return
        places = torch.tensor([rows.setdefault(slot, len(rows)) for slot in slots])
        self._logits.index_copy_(0, places, logits)

    def take_logits(self, rollouts: Sequence[Written]) -> SavedLogits | None:
        """The logits of the responses' tokens, if all were kept. A gradient pass frees them."""
        table, rows = self._logits, self._logit_rows
        if torch.is_grad_enabled():
            self._logits = self._logit_rows = None
        if table is None or rows is None:
            return None
        found: list[int] = []
        for rollout in rollouts:
            if (slots := self._find(model_input(rollout))) is None:
                return None
            found += [rows.get(slot, -1) for slot in slots[len(slots) - len(rollout.token_ids) :]]
        return None if -1 in found else SavedLogits(table, torch.tensor(found))

    def label(self, sequence: TokenIds, slots: Sequence[int]) -> None:
        """Say that these slots hold the last tokens of this sequence."""
        start = len(sequence) - len(slots)
        if (before := self._find(sequence[:start])) is None:
            return
        parent = before[-1] if before else _ROOT
        for token, slot in zip(sequence[start:], slots, strict=True):
            if self._outputs.rows[slot] < 0:
                return
            parent = self._slots.setdefault((parent, token), slot)

    def replays_by_block(self, sequences: Sequence[TokenIds]) -> bool:
        """Whether a gradient over these will hold only one block's activations at a time."""
        found = all(self._find(sequence) is not None for sequence in sequences)
        return found and all(map(self._has_output, self._linears))

    def replaying(
        self, packing: Packing, sequences: Sequence[TokenIds]
    ) -> AbstractContextManager[None] | None:
        """Within this, a pass over the packing computes no block. None if a token is missing."""
        slots: list[int] = []
        for index, start in packing.branches:
            if (found := self._find(sequences[index])) is None:
                return None
            slots += found[start:]
        products, outputs = self._products.saved(slots), self._outputs.saved(slots)
        return replaced(
            {
                block: replayed_block(
                    block,
                    outputs[block] if self._has_output(block) else None,
                    {linear: products[linear] for linear in linears if linear in products},
                    self._hardware,
                )
                for block, linears in self._linears.items()
            }
        )

    def _has_output(self, block: nn.Module) -> bool:
        """Whether the forward pass can look this block's output up."""
        return block not in self._dependent and self._outputs.is_whole(block)

    def _find(self, sequence: TokenIds) -> list[int] | None:
        """The slot of each token, or None if one is not on the tape."""
        slots = [_ROOT]
        for token in sequence:
            if (slot := self._slots.get((slots[-1], token))) is None:
                return None
            slots.append(slot)
        return slots[1:]

    def _write_product(self, linear: nn.Module, forward: Forward, x: Tensor) -> Any:
        return self._products.write(linear, forward(x))

    def _write_output(self, block: nn.Module, forward: Forward, *args: Any, **kwargs: Any) -> Any:
        if not is_self_contained([*args[1:], *kwargs.values()]):
            self._dependent.add(block)
        output = forward(*args, **kwargs)
        return output if block in self._dependent else self._outputs.write(block, output)


class _Table:
    """Some layers' outputs side by side, with a row for each slot that found room."""

    def __init__(self, widths: Mapping[Any, int], dtype: torch.dtype, size: float) -> None:
        width = sum(widths.values())
        self._capacity = int(size / dtype.itemsize / max(1, width))
        table = torch.empty(self._capacity, width, dtype=dtype)  # mapped only as it is written
        self.columns = dict(zip(widths, table.split([*widths.values()], -1), strict=False))
        self.rewind()

    def rewind(self) -> None:
        self.rows: list[int] = []  # of each slot, or -1
        self._span, self._written = slice(0, 0), Counter[nn.Module]()

    def take(self, count: int) -> range:
        used = self._span.stop
        fits = used + count <= self._capacity
        self._span = slice(used, used + count * fits)
        self.rows += range(used, used + count) if fits else [-1] * count
        return range(len(self.rows) - count, len(self.rows))

    def claim(self, layer: nn.Module) -> Tensor | None:
        """[1, tokens, width] for the caller to fill, if the slots last taken have rows."""
        count = self._span.stop - self._span.start
        self._written[layer] += count
        return self.columns[layer][None, self._span] if count else None

    def write(self, layer: nn.Module, output: Any) -> Any:
        shape = self._span.stop - self._span.start, self.columns[layer].shape[1]
        is_per_token = isinstance(output, Tensor) and output.shape in (shape, (1, *shape))
        if is_per_token and (room := self.claim(layer)) is not None:
            room.copy_(output)
        return output

    def is_whole(self, layer: nn.Module) -> bool:
        """Not if some pass skipped the layer, called it twice, or gave it other rows."""
        return self._written[layer] == self._span.stop > 0

    def saved(self, slots: Sequence[int]) -> dict[Any, Activations]:
        rows = TableRows.of([self.rows[slot] for slot in slots])
        return {
            m: Activations(table, rows) for m, table in self.columns.items() if self.is_whole(m)
        }


def _costly_linears(block: nn.Module) -> list[nn.Linear]:
    """An adapter's products are cheap to compute again, and an expert sees only some tokens."""
    return [
        module
        for name, module in block.named_modules()
        if is_ordinary_linear(module) and "lora_" not in name and ".experts." not in f".{name}"
    ]
