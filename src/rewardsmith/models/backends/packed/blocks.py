"""Which block of the paged KV cache holds which tokens. It is also the prefix cache.

A token's slot is `block.number * block_size + position % block_size`. There are no tensors here.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from rewardsmith.models.packing import shared_length

_UNDRAWN = -1  # holds the place of a token that the device has yet to draw
_TOKENS = attrgetter("tokens")


@dataclass(eq=False, slots=True)
class Block:
    """Its `tokens` follow those of its parent, which is full."""

    number: int
    tokens: list[int]
    parent: "Block | None" = None
    children: "list[Block]" = field(default_factory=list)
    is_sorted: bool = True  # whether `children` are in the order of their tokens
    users: int = 0


@dataclass(eq=False, slots=True)
class Row:
    """A sequence that is being computed, for all the requests that have written the same."""

    tokens: list[int]
    requests: list[int]
    table: list[Block] = field(default_factory=list)  # the block table
    placed: int = 0  # so many tokens have slots
    seat: int = 0  # where a recurrent model keeps the row's state; 0 is scratch


@dataclass
class Batch:
    """One forward pass: the last `counts[i]` placed tokens of each of `rows`, end to end."""

    rows: list[Row] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    new_seats: list[int] = field(default_factory=list)  # they start from a zero state
    # Each of these maps a target to its source. Slots and seats are copied before the pass.
    slot_copies: dict[int, int] = field(default_factory=dict)
    seat_copies: dict[int, int] = field(default_factory=dict)
    writes: dict[int, int] = field(default_factory=dict)  # a slot takes this token of the pass

    def copy_slot(self, target: int, source: int) -> None:
        if source in self.writes:
            self.writes[target] = self.writes[source]
        else:
            self.slot_copies[target] = self.slot_copies.get(source, source)


class BlockManager:
    """Rows share the blocks of a common prefix, and copy one where they diverge within it.

    A block that no row uses keeps its tokens until it is the least recently used and is needed.
    Block 0 is scratch, for filler rows.
    """

    def __init__(self, block_size: int, capacity: int = 1) -> None:
        self.block_size, self.capacity = block_size, capacity
        self.clear()

    def clear(self) -> None:
        self.touched = 1  # blocks from this number on have never been used
        self._root = Block(0, [])
        self._idle: OrderedDict[Block, None] = OrderedDict()  # a child comes before its parent
        self._copied: list[Block] = []

    @property
    def available(self) -> int:
        return self.capacity - self.touched + len(self._idle)

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def slot(self, row: Row, position: int) -> int:
        block, offset = divmod(position, self.block_size)
        return row.table[block].number * self.block_size + offset

    def slots(self, row: Row) -> list[int]:
        starts = [block.number * self.block_size for block in row.table]
        slots = [slot for start in starts for slot in range(start, start + self.block_size)]
        return slots[: len(row.tokens)]

    def match(self, row: Row) -> None:
        """Give a row that has no blocks its longest cached prefix."""
        block = self._root
        while row.placed % self.block_size == 0:
            wanted = row.tokens[row.placed : row.placed + self.block_size]
            shared, block = _closest_child(block, wanted)
            if not shared:
                return
            self._hold([block])
            row.table.append(block)
            row.placed += shared

    def is_cached(self, block: Block) -> bool:
        """Whether it has not been evicted. Then nor have the blocks before it."""
        return block.users > 0 or block in self._idle

    def resume(self, row: Row, table: list[Block], placed: int) -> None:
        """Give a row that has no blocks a prefix that is known to be cached."""
        self._hold(table)
        row.table, row.placed = table.copy(), placed

    def needed(self, row: Row, ahead: int = 0) -> int:
        """How many blocks `place` would take."""
        end = len(row.tokens) + ahead
        copies = end > row.placed and self._must_copy(row)
        return self.blocks_for(end) - len(row.table) + copies

    def place(self, row: Row, batch: Batch, ahead: int = 0) -> None:
        """Add to the batch the row's tokens that have no slots, and `ahead` that are undrawn."""
        tokens, start = row.tokens[row.placed :] + [_UNDRAWN] * ahead, row.placed
        if not tokens:
            return
        batch.rows.append(row)
        batch.counts.append(len(tokens))
        batch.token_ids += tokens
        batch.positions += range(start, start + len(tokens))
        while (done := row.placed - start) < len(tokens):
            part = tokens[done : done + self.block_size - row.placed % self.block_size]
            self._append(row, part, batch)
            first = self.slot(row, row.placed)
            for slot in range(first, first + len(part)):
                batch.writes[slot] = len(batch.slots)
                batch.slots.append(slot)
            row.placed += len(part)

    def close_batch(self) -> None:
        """The blocks that the batch copies from may be overwritten by the next one."""
        self._let_go(self._copied)
        self._copied = []

    def settle(self, row: Row, start: int) -> None:
        """Record the tokens from `start` on, whose slots were placed before they were drawn."""
        for position in range(start, len(row.tokens)):
            block = row.table[position // self.block_size]
            block.tokens[position % self.block_size] = row.tokens[position]
            (block.parent or self._root).is_sorted = False

    def fork(self, row: Row, requests: list[int]) -> Row:
        self._hold(row.table)
        return Row(row.tokens.copy(), requests, row.table.copy(), row.placed)

    def release(self, row: Row) -> None:
        self._let_go(reversed(row.table))
        row.table, row.placed = [], 0

    def _must_copy(self, row: Row) -> bool:
        """Whether another row has written after this one in its last block."""
        offset = row.placed % self.block_size
        return offset > 0 and len(row.table[-1].tokens) > offset

    def _append(self, row: Row, tokens: list[int], batch: Batch) -> None:
        offset, last = row.placed % self.block_size, row.table[-1] if row.table else self._root
        parent = last.parent or self._root
        if not offset:
            row.table.append(self._allocate(last, tokens))
        elif self._must_copy(row):
            row.table[-1] = block = self._allocate(parent, last.tokens[:offset] + tokens)
            self._copied.append(last)
            target, source = block.number * self.block_size, last.number * self.block_size
            for index in range(offset):
                batch.copy_slot(target + index, source + index)
        else:
            last.tokens += tokens
            parent.is_sorted = False

    def _allocate(self, parent: Block, tokens: list[int]) -> Block:
        if self.touched < self.capacity:
            number, self.touched = self.touched, self.touched + 1
        else:
            evicted, _ = self._idle.popitem(last=False)
            (evicted.parent or self._root).children.remove(evicted)
            number = evicted.number
        block = Block(number, tokens, parent, users=1)
        insort(parent.children, block, key=_TOKENS)
        return block

    def _hold(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            block.users += 1
            self._idle.pop(block, None)

    def _let_go(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            block.users -= 1
            if not block.users:
                self._idle[block] = None


def _closest_child(parent: Block, tokens: list[int]) -> tuple[int, Block]:
    """The most leading tokens that a child shares with these, and that child."""
    if not parent.is_sorted:
        parent.children.sort(key=_TOKENS)
        parent.is_sorted = True
    index = bisect_left(parent.children, tokens, key=_TOKENS)
    neighbours = parent.children[max(index - 1, 0) : index + 1]
    found = [(shared_length(child.tokens, tokens), child) for child in neighbours]
    return max(found, key=lambda pair: pair[0], default=(0, parent))
