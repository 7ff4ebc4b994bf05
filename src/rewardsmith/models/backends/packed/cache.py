"""The tensors of the paged KV cache: what they hold, and how much memory they take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rewardsmith.models.backends.packed.attention import Layer
from rewardsmith.models.backends.packed.blocks import Batch, BlockManager, Row
from rewardsmith.models.backends.packed.saved_states import SavedStates
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.packing import to_device

Column = str | tuple[str, int]  # a name, or "keys" or "values" and a layer

HIDDEN = "hidden"  # the last layer's output, which logits and value heads read

_SIMILAR_SIZE = 0.9  # of the size wanted, from which the last cache's size will do
_LEAST_SAVED = 32  # recurrent states, where the memory allows


@dataclass
class Shapes:
    """What a model keeps for each token, and for each row."""

    # On the meta device: each column of one token, and each recurrent state of one row.
    columns: dict[Column, Tensor] = field(default_factory=dict)
    states: dict[Column, Tensor] = field(default_factory=dict)
    owners: dict[int, int] = field(default_factory=dict)  # the layer whose keys each one reads
    blocks: int = 0  # the size of the last cache

    @property
    def token_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    @property
    def row_bytes(self) -> int:
        return sum(state.nbytes for state in self.states.values())


class ShapeProbe:
    """The layout of a pass that computes no attention, and only notes the shapes."""

    is_decoding = False

    def __init__(self, hardware: Hardware, tokens: int) -> None:
        self.shapes, self._dtype = Shapes(), hardware.dtype
        self.counts, self.seats = [tokens], to_device([0], hardware.device)
        self._keys: dict[int, Tensor] = {}

    def state(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        self.shapes.states[name] = torch.empty(*shape, dtype=dtype, device="meta")
        return self.seats.new_zeros(1, *shape, dtype=dtype)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        earlier = (index for index, seen in self._keys.items() if seen.data_ptr() == key.data_ptr())
        self.shapes.owners[layer.index] = owner = next(earlier, layer.index)
        if owner == layer.index:
            self._keys[owner] = key
            self.keep(("keys", owner), key[0].transpose(0, 1).to(self._dtype))
            self.keep(("values", owner), value[0].transpose(0, 1).to(self._dtype))
        return value.new_zeros(1, query.shape[2], query.shape[1], value.shape[-1])

    def keep(self, column: Column, values: Tensor) -> None:
        self.shapes.columns[column] = values[0].to("meta")


class KVCache:
    """It grows as far as the memory allows.

    `columns` are [slots, ...], with a slot for each token. `states` are [seats, ...], with a seat
    for each sequence's recurrent state.
    """

    def __init__(self, shapes: Shapes, hardware: Hardware) -> None:
        self.shapes, self._hardware = shapes, hardware
        self.blocks = BlockManager(hardware.block_size)
        self.columns: dict[Column, Tensor] = {}
        self.states: dict[Column, Tensor] = {}
        self.seats = self._seats_asked = 0  # for running rows
        self.saved = SavedStates()

    def reserve(self, lengths: Sequence[int]) -> None:
        """Make room for sequences that may grow to these lengths, and at least for the longest."""
        self._reserve_seats(min(len(lengths), self._hardware.max_rows))
        blocks, shapes = self.blocks, self.shapes
        each = [blocks.blocks_for(length) + 1 for length in lengths]  # one more, to copy from
        if (wanted := blocks.touched + sum(each)) <= blocks.capacity:
            return
        memory = self._hardware.cache_room(taken=self.saved.seats * shapes.row_bytes)
        most = memory // (shapes.token_bytes * blocks.block_size)
        count = min(most, max(wanted, 2 * blocks.capacity))
        if self._hardware.has_graphs and _SIMILAR_SIZE * count <= shapes.blocks <= most:
            count = shapes.blocks  # the same size gets the same address, which graphs depend on
        if (count := max(count, max(each) + 1)) > blocks.capacity:
            self._grow(count)

    def copy(self, batch: Batch) -> None:
        """Make the copies that come before the batch's pass."""
        for tables, copies in (self.columns, batch.slot_copies), (self.states, batch.seat_copies):
            if tables and copies:
                targets, sources = self.indices([*copies, *copies.values()]).view(2, -1)
                for table in tables.values():
                    table.index_copy_(0, targets, table.index_select(0, sources))
        if self.states and batch.new_seats:
            seats = self.indices([0, *batch.new_seats])
            for table in self.states.values():
                table.index_fill_(0, seats, 0)

    def kept(self, row: Row) -> dict[str, Tensor]:
        """For each of the row's tokens, what passes have kept beside its keys and its output."""
        slots = self.indices(self.blocks.slots(row))
        names = (name for name in self.columns if isinstance(name, str) and name != HIDDEN)
        return {name: self.columns[name][slots] for name in names}

    def indices(self, values: Sequence[int]) -> Tensor:
        return to_device(values, self._hardware.device)

    def _reserve_seats(self, seats: int) -> None:
        """Recurrent states take at most half of the memory for rows, and an eighth for prefixes."""
        if seats <= self._seats_asked:
            return
        self.seats = self._seats_asked = seats
        if self.shapes.states:
            self.states = {}
            most = self._hardware.cache_room() // self.shapes.row_bytes
            self.seats = min(seats, max(1, most // 2))
            # A row saves two states: after its prompt, and after its response.
            self.saved = SavedStates(self.seats + min(max(2 * seats, _LEAST_SAVED), most // 8))
            shapes = _stacked(self.shapes.states, 1 + self.saved.seats)
            self.states = allocate(shapes, self._hardware, "states")

    def _grow(self, count: int) -> None:
        size, used = self.blocks.block_size, self.blocks.touched
        columns = allocate(_stacked(self.shapes.columns, count * size), self._hardware, "cache")
        for name, column in self.columns.items():
            columns[name][: used * size] = column[: used * size]
        self.columns, self.blocks.capacity, self.shapes.blocks = columns, count, count


def _stacked(shapes: Mapping[Column, Tensor], count: int) -> dict[Column, Tensor]:
    return {name: like.expand(count, *like.shape) for name, like in shapes.items()}


def allocate(
    shapes: Mapping[Column, Tensor], hardware: Hardware, purpose: str
) -> dict[Column, Tensor]:
    """Empty tensors like these, in one allocation from the purpose's own pool."""
    sizes = [-(-like.nbytes // 256) * 256 for like in shapes.values()]  # aligned for any kernel
    with hardware.own_pool(purpose):
        memory = torch.empty(sum(sizes), dtype=torch.uint8, device=hardware.device)
    return {
        name: part[: like.nbytes].view(like.dtype).view(like.shape)
        for (name, like), part in zip(shapes.items(), memory.split(sizes), strict=True)
    }
