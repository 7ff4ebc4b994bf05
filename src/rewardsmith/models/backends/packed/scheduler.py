"""Continuous batching: which rows run, which wait, and which are preempted. It has no tensors."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from rewardsmith.core.records import StopReason, TokenIds
from rewardsmith.models.backends.packed.blocks import Batch, BlockManager, Row

_ROWS_PER_SPARE_BLOCK = 4  # admission leaves room to grow, or a new row would soon be preempted


class Scheduler:
    """A row holds only the blocks that it has filled. If they run out, the newest rows go back to
    waiting, and later compute again whatever the cache has lost of them.

    The cache must hold any one request and two blocks more. At most `seats` requests run at once,
    and a prefill has at most `budget` tokens, or else one row.
    """

    def __init__(
        self, blocks: BlockManager, prompts: Sequence[TokenIds], seats: int, budget: int
    ) -> None:
        # In order, neighbours share the longest prefixes.
        rows = {prompt: Row(list(prompt), []) for prompt in sorted(set(prompts))}
        for request, prompt in enumerate(prompts):
            rows[prompt].requests.append(request)
        self.waiting = deque(rows.values())
        self.running: list[Row] = []  # the oldest first
        self._blocks, self._prompts, self._budget = blocks, prompts, budget
        self._seats, self._free_seats = seats, list(range(seats, 0, -1))
        self._seat_copies: dict[int, int] = {}

    def schedule(self) -> Iterator[Batch]:
        """A decoding step, then the prefills of new rows. Run each before asking for the next."""
        if self.running:
            yield self._extend(lambda row: 0)
        yield from self._prefills()

    def look_ahead(self, steps: Callable[[int], int]) -> Batch:
        """Give each request a row of its own, with slots for `steps(request)` undrawn tokens."""
        self.running = [
            part for row in self.running for part in self._split(row, [[r] for r in row.requests])
        ]
        return self._extend(lambda row: steps(row.requests[0]))

    def advance(
        self, responses: Sequence[list[int]], finished: Mapping[int, StopReason]
    ) -> Iterator[Row]:
        """Take in the new tokens. Yields each row in which a request ends, before it is freed."""
        rows, self.running = self.running, []
        for row in rows:
            start, first = len(row.tokens), row.requests[0]
            row.tokens += responses[first][start - len(self._prompts[first]) : -1]
            self._blocks.settle(row, start)
            branches: dict[int, list[int]] = {}
            for request in row.requests:
                if request not in finished:
                    branches.setdefault(responses[request][-1], []).append(request)
            if sum(map(len, branches.values())) < len(row.requests):
                yield row
            if not branches:
                self._end(row, finished[first])
                continue
            for token, part in zip(branches, self._split(row, [*branches.values()]), strict=True):
                part.tokens.append(token)
                self.running.append(part)

    def retire(self) -> None:
        """End every running row."""
        while self.running:
            self._release(self.running.pop(0))

    def _extend(self, ahead: Callable[[Row], int]) -> Batch:
        """The running rows' next step. While blocks are short, the newest row is preempted."""
        batch, index = Batch(), 0
        while index < len(self.running):
            row = self.running[index]
            if self._blocks.needed(row, count := ahead(row)) <= self._blocks.available:
                self._blocks.place(row, batch, count)
                index += 1
            else:
                self.waiting.appendleft(preempted := self.running.pop())
                self._release(preempted)
        return self._closed(batch)

    def _prefills(self) -> Iterator[Batch]:
        while self.waiting and (batch := self._admit()) is not None:
            yield batch

    def _admit(self) -> Batch | None:
        """One prefill of waiting rows, or None if none fits."""
        batch, before = Batch(), len(self.running)
        room = self._seats - sum(len(row.requests) for row in self.running)
        while self.waiting and self._fits(self.waiting[0], room, batch):
            row = self._next(room)
            room -= len(row.requests)
            self._seat(row, batch)
            self._blocks.place(row, batch)
            self.running.append(row)
        return self._closed(batch) if len(self.running) > before else None

    def _fits(self, row: Row, room: int, batch: Batch) -> bool:
        """If the row fits, it is left holding its cached prefix."""
        if room < 1:
            return False
        self._match(row)
        forks = min(len(row.requests), room)
        spare = forks + len(self.running) // _ROWS_PER_SPARE_BLOCK if self.running else 0
        is_full = batch.rows and len(batch.slots) + len(row.tokens) - row.placed > self._budget
        if is_full or self._blocks.needed(row) + spare > self._blocks.available:
            self._blocks.release(row)
            return False
        return True

    def _match(self, row: Row) -> None:
        self._blocks.match(row)

    def _next(self, room: int) -> Row:
        """The first waiting row, with as many of its requests as there is room for."""
        row = self.waiting.popleft()
        if len(row.requests) > room:
            self.waiting.appendleft(Row(row.tokens.copy(), row.requests[room:]))
            del row.requests[room:]
        return row

    def _split(self, row: Row, parts: list[list[int]]) -> list[Row]:
        row.requests, *others = parts
        forks = [self._blocks.fork(row, requests) for requests in others]
        for fork in forks:
            fork.seat = self._take_seat()
            self._copy_seat(fork.seat, row.seat)
        return [row, *forks]

    def _seat(self, row: Row, batch: Batch) -> None:
        row.seat = self._take_seat()

    def _take_seat(self) -> int:
        return self._free_seats.pop()

    def _copy_seat(self, target: int, source: int) -> None:
        self._seat_copies[target] = self._seat_copies.get(source, source)

    def _end(self, row: Row, reason: StopReason | None) -> None:
        self._release(row)

    def _release(self, row: Row) -> None:
        self._blocks.release(row)
        self._free_seats.append(row.seat)

    def _closed(self, batch: Batch) -> Batch:
        self._blocks.close_batch()
        batch.seat_copies, self._seat_copies = self._seat_copies, {}
        return batch
