"""The decoding loop, and the runner that computes its batches over a paged cache."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.records import TokenIds
from rewardsmith.models.backends.packed.blocks import Batch, Row
from rewardsmith.models.backends.packed.cache import HIDDEN, KVCache, ShapeProbe, Shapes
from rewardsmith.models.backends.packed.fusion import fused_operations
from rewardsmith.models.backends.packed.graphs import Graphs, graph_shape
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.backends.packed.paged import PagedLayout, PassInputs
from rewardsmith.models.backends.packed.saved_states import RecurrentScheduler
from rewardsmith.models.backends.packed.scheduler import Scheduler
from rewardsmith.models.backends.packed.weights import copied_linears
from rewardsmith.models.draws import Draws
from rewardsmith.models.layers import Forward, replaced
from rewardsmith.models.packing import to_device
from rewardsmith.models.towers import Splice


class Executor(Protocol):
    """What `decode` needs of a `Runner`."""

    def run(self, batch: Batch) -> None: ...

    def draw(self, rows: Sequence[Row], ahead: Batch, draws: Draws) -> None:
        """Draw for these rows, and again after each step of `ahead`. Only this synchronises."""

    def finish(self, row: Row) -> None: ...


def decode(scheduler: Scheduler, executor: Executor, draws: Draws, steps: int) -> None:
    """Draw until every request is finished, `steps` tokens between synchronisations."""
    while scheduler.waiting or scheduler.running:
        for batch in scheduler.schedule():
            executor.run(batch)
        ahead = Batch()
        if steps > 1:
            ahead = scheduler.look_ahead(lambda request: min(steps, draws.room(request)) - 1)
        executor.draw(scheduler.running, ahead, draws)
        for row in scheduler.advance(draws.tokens, draws.stop_reasons):
            executor.finish(row)


@dataclass
class Resident:
    """What a model keeps from one runner to the next. It holds no cache and no weights."""

    shapes: Shapes | None = None
    graphs: Graphs = field(default_factory=Graphs)


class Runner:
    """Samples and reads over one KV cache, without gradient. Valid until the weights change."""

    def __init__(self, network: Network, resident: Resident) -> None:
        self._network, self._hardware, self._resident = network, network.hardware, resident
        self._graphs = resident.graphs if network.fused and self._hardware.has_graphs else None
        self._weights: list[Tensor] = []  # the copies that the faster forwards read
        self._shifts: dict[Row, int] | None = None  # of rotary positions, in a call with media

    @cached_property
    def cache(self) -> KVCache:
        if self._resident.shapes is None:
            self._resident.shapes = self._probe().shapes
        return KVCache(self._resident.shapes, self._hardware)

    @cached_property
    def _layers(self) -> dict[Any, Forward]:
        return self._fast_layers()

    def replacing(self) -> AbstractContextManager[None]:
        """Within this, layers compute by faster forwards that have no gradient."""
        _ = self.cache  # its shapes are probed first, with the ordinary forwards
        return replaced(self._layers)

    def generate(self, draws: Draws) -> None:
        limits = [request.max_new_tokens for request in draws.requests]
        with self._scheduling(draws.prompts, limits) as scheduler:
            decode(scheduler, self, draws, self._hardware.steps_per_sync)

    def states(self, sequences: Sequence[TokenIds]) -> tuple[Tensor, list[list[int]]]:
        """The last layer's output, and the place in it of each token of each sequence."""
        parts: list[Tensor] = []
        paths: list[list[int]] = [[] for _ in sequences]
        with self._scheduling(sequences, [0] * len(sequences)) as scheduler:
            while scheduler.waiting:
                for batch in scheduler.schedule():
                    self.run(batch)
                slots = {row: self.cache.blocks.slots(row) for row in scheduler.running}
                distinct = dict.fromkeys(itertools.chain(*slots.values()))
                places = dict(zip(distinct, itertools.count(sum(map(len, parts)))))
                parts.append(self.cache.columns[HIDDEN][self.cache.indices([*places])])
                for row, path in slots.items():
                    self.finish(row)
                    for request in row.requests:
                        paths[request] = [places[slot] for slot in path]
                scheduler.retire()
        return torch.cat(parts).float(), paths

    def run(self, batch: Batch) -> None:
        self.cache.copy(batch)
        if not batch.rows:
            return
        splice = None
        if has_media(batch.token_ids):
            rows = zip(batch.rows, batch.counts, strict=True)
            splice = self._network.towers.splice([(r.tokens, r.placed - n) for r, n in rows])
        tokens, count = self._tokens(batch, is_shifted=not splice), len(batch.slots)
        if len(batch.writes) == len(batch.rows) and not splice:
            tables = self._tables(batch.rows, is_step=True)
            self._step(PassInputs(self._padded(tokens, len(tables)), tables))
        else:
            inputs = PassInputs(self._padded(tokens, count), self._tables(batch.rows))
            self._network.usage["computed"] += count
            self._forward(self._layout(inputs, batch), splice)

    def draw(self, rows: Sequence[Row], ahead: Batch, draws: Draws) -> None:
        cache, steps = self.cache, max(ahead.counts, default=0)
        cache.copy(ahead)
        requests = [request for row in rows for request in row.requests]
        drawing = draws.start(requests, steps + 1)
        sources = None  # each request's row, if some share one
        if len(requests) > len(rows):
            sources = cache.indices([n for n, row in enumerate(rows) for _ in row.requests])
        last = cache.indices([cache.blocks.slot(row, len(row.tokens) - 1) for row in rows])
        drawn = drawing.draw(self._logits(last), sources)
        if steps:
            tables = self._tables(rows, is_step=True)
            plan = _plan(rows, ahead, self._tokens(ahead), steps)
            for tokens in self._padded(plan, len(tables)):
                tokens[0, : len(rows)] = drawn
                # A row that has drawn a stop token becomes filler.
                tokens[:, : len(rows)] *= drawing.going
                self._step(PassInputs(tokens, tables))
                drawn = drawing.draw(self._logits(tokens[2, : len(rows)]))
        drawing.record()

    def finish(self, row: Row) -> None:
        """Called when a request ends in this row, while the row still holds its blocks."""
        if (mixture := self._network.mixture).is_recording:
            mixture.record(tuple(row.tokens), self.cache.kept(row))

    def _layout(self, inputs: PassInputs, batch: Batch | None) -> PagedLayout:
        return PagedLayout(self.cache, inputs, batch)

    def _fast_layers(self) -> dict[Any, Forward]:
        forwards, self._weights = copied_linears(self._network)
        return forwards

    def _passing(self) -> AbstractContextManager[None]:
        """Wraps the passes of one call."""
        return self.replacing()

    @contextmanager
    def _scheduling(self, prompts: Sequence[TokenIds], limits: list[int]) -> Iterator[Scheduler]:
        cache, model = self.cache, self._network.model
        self._shifts = {} if any(map(has_media, prompts)) else None
        with self._passing():  # first, since the cache takes what memory the weights leave
            cache.reserve([len(p) + limit for p, limit in zip(prompts, limits, strict=True)])
            if self._graphs:
                weights = [*model.parameters(), *model.buffers(), *self._weights]
                self._graphs.bind([*weights, *cache.columns.values(), *cache.states.values()])
            budget = self._hardware.prefill_tokens
            try:
                given = cache.blocks, prompts, cache.seats, budget
                yield RecurrentScheduler(*given, cache.saved) if cache.states else Scheduler(*given)
            except BaseException:
                cache.blocks.clear()  # some hold tokens that were never computed
                cache.saved.clear()
                raise

    def _probe(self) -> ShapeProbe:
        probe = ShapeProbe(self._hardware, tokens=2)
        probe.keep(HIDDEN, self._network.hidden([0, 0], [0, 1], probe).to(self._hardware.dtype))
        return probe

    def _step(self, inputs: PassInputs) -> None:
        self._network.usage["computed"] += len(inputs.tables)
        if self._graphs:
            self._graphs.run(self._fused_step, inputs)
        else:
            self._forward(self._layout(inputs, None))

    def _fused_step(self, inputs: PassInputs) -> None:
        # A graph would go on reading a cast weight after autocast had freed it.
        with self._hardware.autocast(caches=False), fused_operations(self._network.model):
            self._forward(self._layout(inputs, None))

    def _forward(self, layout: PagedLayout, splice: Splice | None = None) -> None:
        layout.keep(HIDDEN, self._network.hidden(layout.token_ids, layout.rotary, layout, splice))

    def _tokens(self, batch: Batch, *, is_shifted: bool = True) -> Tensor:
        """For `PassInputs.tokens`. Under M-RoPE, media shifts the positions that follow it."""
        rows = [row for row, n in zip(batch.rows, batch.counts, strict=True) for _ in range(n)]
        seats = [row.seat for row in rows]
        tokens = torch.tensor(
            [batch.token_ids, batch.positions, batch.slots, seats, batch.positions]
        )
        if is_shifted and (shifts := self._shifts) is not None:
            shifts |= {
                r: self._network.towers.shift(r.tokens) for r in batch.rows if r not in shifts
            }
            tokens[4] += torch.tensor([shifts[row] for row in rows])
        return tokens

    def _logits(self, slots: Tensor) -> Tensor:
        return self._network.logits(self.cache.columns[HIDDEN].index_select(0, slots))

    def _tables(self, rows: Sequence[Row], is_step: bool = False) -> Tensor:
        height, width = len(rows), max(len(row.table) for row in rows)
        if is_step and self._graphs:
            height, width = graph_shape(height, width)
        tables = [[b.number for b in row.table] + [0] * (width - len(row.table)) for row in rows]
        tables += [[0] * width] * (height - len(rows))
        return to_device(torch.tensor(tables, dtype=torch.int32), self._hardware.device)

    def _padded(self, tokens: Tensor, count: int) -> Tensor:
        """[..., 5, count] on the device. Filler is zeros, which point to scratch space."""
        return to_device(pad(tokens, (0, count - tokens.shape[-1])), self._hardware.device)


def _plan(rows: Sequence[Row], ahead: Batch, tokens: Tensor, steps: int) -> Tensor:
    """[steps, 5, rows]: each step's tokens but for their ids. A row at its limit is filler."""
    counts = dict(zip(ahead.rows, ahead.counts, strict=True))
    used = torch.arange(steps) < torch.tensor([[counts.get(row, 0)] for row in rows])
    plan = torch.zeros(len(rows), steps, len(tokens), dtype=torch.long)
    plan[used] = tokens.T
    return plan.permute(1, 2, 0).contiguous()
