"""A diffusion language model as an actor. Each token is one decision, made at some step."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from rewardsmith.core.denoising import Advance
from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import batches, map_in_order
from rewardsmith.core.records import Prompt, Rollout, TokenIds
from rewardsmith.core.sampling import DENOISING, UNMASKING, VOCABULARY, Query, Reading
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.traits import Traits
from rewardsmith.models.codec import Codec
from rewardsmith.models.diffusion.actor import DenoisingActor, Piece
from rewardsmith.models.diffusion.networks import DiffusionGemma, Masked
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import base_of
from rewardsmith.models.logprobs import read_logits
from rewardsmith.models.replies import encode_reply
from rewardsmith.models.saving import save_weights
from rewardsmith.models.seeding import generator_of
from rewardsmith.models.settings import ModelSettings

BLOCK_LENGTH = 32
_HIDDEN = 2**31  # in an order of unmasking: after every step
_LEAST_NOISE = 1e-3


class Pass(NamedTuple):
    """One input of the model, and the tokens of the response that are read from it."""

    ids: Tensor
    start: int  # the place in `ids` at which the logits begin
    places: Tensor  # in the response
    weight: float = 1.0


class Unmasking(NamedTuple):
    """One step: it fixes the most confident draws of a block."""

    block: range
    tokens: int  # how many


@dataclass(frozen=True)
class Canvas:
    """How a response was sampled. It goes on after the response's end."""

    tokens: Tensor
    order: Tensor  # the step that unmasked each
    steps: int  # that are done
    seed: int


class MaskedActor(DenoisingActor):
    """Samples as LLaDA does: block by block, each step keeping its most confident draws.

    A rollout's trace is its `Canvas`, by which each token is read at the step that unmasked it,
    or else a list of the passes that read it some other way.
    """

    traits = Traits(provides=[DENOISING, UNMASKING, VOCABULARY])

    def __init__(
        self, model: Any, network: Masked, codec: Codec, hardware: Hardware, settings: ModelSettings
    ) -> None:
        super().__init__(model, hardware, settings)
        self.network, self.codec = network, codec
        self._is_deployed = False

    def deployed(self) -> Self:
        twin = copy.copy(self)
        twin._is_deployed = True
        return twin

    @property
    def context_length(self) -> int | None:
        return self.codec.context_length

    def steps_of(self, query: Query) -> int:
        return len(self._plan(self._length(self.codec.encode(query.prompt), query.max_new_tokens)))

    def respond(self, queries: Sequence[Query]) -> list[Rollout]:
        """A model that has its own sampler is measured by that, though it gives no log-probs."""
        if self._is_deployed and isinstance(self.network, DiffusionGemma):
            _check_queries(queries)
            return [self._generated(self.network, query) for query in queries]
        return super().respond(queries)

    def advance(self, asks: Sequence[Advance]) -> list[Rollout]:
        _check_queries([ask.query for ask in asks])
        prompts = [self.codec.encode(ask.query.prompt) for ask in asks]
        canvases: list[Canvas] = [
            ask.after.trace if ask.after else self._blank(prompt, ask.query)
            for ask, prompt in zip(asks, prompts, strict=True)
        ]

        def shape(n: int) -> tuple[int, int, int, int, float]:
            sizes = len(prompts[n]), len(canvases[n].tokens)
            return *sizes, canvases[n].steps, asks[n].until, asks[n].query.temperature

        rows, budget = [*zip(asks, prompts, canvases, strict=True)], self.hardware.prefill_tokens
        alike = batches(range(len(asks)), shape, lambda n: sum(shape(n)[:2]), budget)
        with torch.no_grad(), self._active():
            return map_in_order(lambda batch: self._unmask(*zip(*batch, strict=True)), rows, alike)

    def replied(self, prompt: Prompt, reply: Prompt) -> Rollout:
        """The rollout of a given text, which can be read once it is renoised."""
        return replace(encode_reply(self.codec, prompt, reply), policy_version=self.version)

    def renoised(self, rollout: Rollout, seed: int, length: int) -> Rollout:
        """Each token is masked with a chance t, and then its log-prob counts 1/t times.

        The padding trains too, since that is how the model learns to stop.
        """
        padding = max(self._length(rollout.prompt_ids, length) - rollout.length, 0)
        ids = (*rollout.token_ids, *[self.codec.end_id] * padding)
        trainable = (*rollout.trainable, *[any(rollout.trainable)] * padding)
        draws, own = torch.rand(1 + len(ids), generator=generator_of(seed)), torch.tensor(trainable)
        level = _LEAST_NOISE + (1 - _LEAST_NOISE) * float(draws[0])
        hidden, prompt = (draws[1:] < level) & own, torch.tensor(rollout.prompt_ids)
        # A model that cannot tell noise from text has to predict every token.
        read, weight = (hidden, 1 / level) if self.network.marks_noise else (own, 1.0)
        passes = [*self._passes(prompt, torch.tensor(ids), hidden, read, seed, weight)]
        return replace(rollout, token_ids=ids, trainable=trainable, logprobs=(), trace=passes)

    def masked(self, rollout: Rollout, seed: int, prompt_share: float) -> Rollout:
        """The rollout as read in one pass, with all of it and a share of its prompt masked."""
        prompt, tokens = torch.tensor(rollout.prompt_ids), rollout.trace.tokens
        is_masked = torch.rand(len(prompt), generator=generator_of(seed)) < prompt_share
        prompt = torch.where(is_masked, self.network.noise(len(prompt), seed), prompt)
        places = torch.arange(len(tokens))
        passes = self._passes(prompt, tokens, places >= 0, places < rollout.length, seed + 1)
        return replace(rollout, logprobs=(), trace=[*passes])

    def save(self, folder: Path, assembled: Any = None) -> None:
        save_weights(self.model, folder)
        self.codec.tokenizer.save_pretrained(folder)

    def _generated(self, network: DiffusionGemma, query: Query) -> Rollout:
        """One at a time, so that its seed alone decides it."""
        prompt, stops = self.codec.encode(query.prompt), self.codec.stop_ids
        query = replace(query, max_new_tokens=self.codec.room_after(prompt, query.max_new_tokens))
        with self._active(), self.hardware.autocast():
            ids = torch.tensor(prompt, device=self.hardware.device)
            tokens = network.generate(base_of(self.model), ids, query, stops).cpu()
        canvas = Canvas(tokens, torch.zeros_like(tokens), 0, query.seed)
        rollout = self._rollout(prompt, canvas, range(len(tokens)), query)
        self.usage["sampled"] += rollout.length
        return replace(rollout, trace=None)

    def _length(self, prompt_ids: TokenIds, wanted: int) -> int:
        """The canvas's length: whole windows, as far as the context allows."""
        window = self.network.window or 1
        return self.codec.room_after(prompt_ids, math.ceil(wanted / window) * window)

    def _blank(self, prompt_ids: TokenIds, query: Query) -> Canvas:
        zeros = torch.zeros(self._length(prompt_ids, query.max_new_tokens), dtype=torch.long)
        return Canvas(zeros, zeros + _HIDDEN, 0, query.seed)

    def _plan(self, length: int) -> list[Unmasking]:
        size = self.network.window or self.options.block_length or BLOCK_LENGTH
        steps, plan = self.options.steps or math.ceil(length / 2), []
        for block in _blocks(length, size):
            own = min(max(round(steps * len(block) / length), 1), len(block))
            plan += [Unmasking(block, len(block[step::own])) for step in range(own)]
        return plan

    def _span(self, block: range, length: int) -> range:
        """The places of a response that go through the denoiser while a block is unmasked."""
        return block if self.network.window else range(length)

    def _input(
        self, prompt: Tensor, tokens: Tensor, hidden: Tensor, span: range, seed: int
    ) -> Tensor:
        shown = torch.where(hidden, self.network.noise(len(tokens), seed), tokens)
        return torch.cat([prompt, tokens[: span.start], shown[span.start : span.stop]])

    def _logits(self, inputs: Sequence[Tensor], start: int) -> Tensor:
        ids = torch.stack([*inputs]).to(self.hardware.device)
        self.usage["computed"] += ids.numel()
        with self.hardware.autocast():
            return self.network.logits(base_of(self.model), ids, start)

    def _unmask(
        self, asks: Sequence[Advance], prompts: Sequence[TokenIds], canvases: Sequence[Canvas]
    ) -> list[Rollout]:
        """Takes the steps asked for. The rows have one shape, and start at the same step."""
        before = torch.tensor(prompts)
        tokens = torch.stack([canvas.tokens for canvas in canvases])
        order = torch.stack([canvas.order for canvas in canvases])
        logprobs, length = torch.zeros(tokens.shape), tokens.shape[1]
        plan, stops = self._plan(length), torch.tensor([*self.codec.stop_ids])
        done, rows = canvases[0].steps, torch.arange(len(asks))
        for step in range(done, asks[0].until):
            block, count = plan[step]
            if not len(rows := rows[~torch.isin(tokens[rows, : block.start], stops).any(1)]):
                break
            span, own = self._span(block, length), slice(block.start, block.stop)
            seeds = {row: derive_seed(canvases[row].seed, step) for row in rows.tolist()}
            inputs = [
                self._input(before[row], tokens[row], order[row] >= step, span, seed)
                for row, seed in seeds.items()
            ]
            logits = self._logits(inputs, before.shape[1] + span.start)
            logits = logits[:, block.start - span.start : block.stop - span.start].float()
            drawn, logprob, confidence = _draw(logits, asks[0].query.temperature, [*seeds.values()])
            hidden = order[rows, own] >= step
            kept = confidence.masked_fill(~hidden, -torch.inf).topk(count).indices
            # A draw that is not kept stays as a guess, until a later step takes its place.
            tokens[rows, own] = torch.where(hidden, drawn, tokens[rows, own])
            logprobs[rows, own] = torch.where(hidden, logprob, logprobs[rows, own])
            order[rows[:, None], block.start + kept] = step
        rollouts = []
        for row, (ask, prompt) in enumerate(zip(asks, prompts, strict=True)):
            canvas = replace(canvases[row], tokens=tokens[row], order=order[row], steps=ask.until)
            rollout = self._rollout(prompt, canvas, plan[ask.until - 1].block, ask.query)
            is_read = not done and rollout.stop_reason != "stop"
            read = tuple(logprobs[row, : rollout.length].tolist()) if is_read else ()
            rollouts.append(replace(rollout, logprobs=read))
        self.usage["sampled"] += sum(rollout.length for rollout in rollouts)
        return rollouts

    def _rollout(self, prompt: TokenIds, canvas: Canvas, block: range, query: Query) -> Rollout:
        """The canvas as far as its first stop token, or else the end of the latest block."""
        limit = min(query.max_new_tokens, len(canvas.tokens))
        ids = canvas.tokens[: min(block.stop, limit)].tolist()
        end = next((n for n, token in enumerate(ids, 1) if token in self.codec.stop_ids), None)
        is_whole = bool((canvas.order[: end or limit] < _HIDDEN).all())
        return replace(
            self.codec.written(prompt, tuple(ids[:end])),
            stop_reason="stop" if not is_whole else "end" if end else "length",
            token_limit=limit,
            policy_version=self.version,
            trace=canvas,
        )

    def _passes(
        self,
        prompt: Tensor,
        tokens: Tensor,
        hidden: Tensor,
        read: Tensor,
        seed: int,
        weight: float = 1.0,
    ) -> Iterator[Pass]:
        """One pass, or one for each window that has a token to read."""
        for span in _blocks(len(tokens), self.network.window or len(tokens)):
            if len(places := read[span.start : span.stop].nonzero()[:, 0] + span.start):
                ids = self._input(prompt, tokens, hidden, span, seed)
                yield Pass(ids, len(prompt) + span.start, places, weight)

    def _passes_of(self, rollout: Rollout) -> Iterator[Pass]:
        if not isinstance(canvas := rollout.trace, Canvas):
            yield from rollout.trace
            return
        prompt, order = torch.tensor(rollout.prompt_ids), canvas.order
        is_said = torch.arange(len(order)) < rollout.length
        for step in order[is_said].unique().tolist():
            read, seed = is_said & (order == step), derive_seed(canvas.seed, step)
            yield from self._passes(prompt, canvas.tokens, order >= step, read, seed)

    def _pieces(
        self, rollouts: Sequence[Rollout], temperature: float, readings: Sequence[Reading]
    ) -> list[Piece]:
        def read(batch: list[tuple[int, Pass]], rows: list[int], places: list[int]) -> Tensor:
            logits = self._logits([each.ids for _, each in batch], start := batch[0][1].start)
            passes = [n for n, (_, each) in enumerate(batch) for _ in range(len(each.places))]
            chosen = [(rollouts[row], place) for row, place in zip(rows, places, strict=True)]
            offsets = [len(rollout.prompt_ids) + place - start for rollout, place in chosen]
            targets = torch.tensor([rollout.token_ids[place] for rollout, place in chosen])
            logits = logits[passes, offsets].float() / temperature
            targets = targets.to(logits.device)
            found = read_logits(logits, torch.arange(len(targets)), targets, readings)
            return found.T * found.new_tensor([batch[n][1].weight for n in passes])

        items = [(row, each) for row, r in enumerate(rollouts) for each in self._passes_of(r)]
        budget, pieces = self.hardware.micro_batch_tokens, []
        for batch in batches(items, _shape_of, lambda item: len(item[1].ids), budget):
            rows = [row for row, each in batch for _ in range(len(each.places))]
            places = torch.cat([each.places for _, each in batch]).tolist()
            pieces.append(Piece(rows, places, partial(read, batch, rows, places)))
        return pieces


def _check_queries(queries: Sequence[Query]) -> None:
    if any(query.top_p < 1 or query.top_k or query.stop for query in queries):
        raise InputError("a diffusion language model takes no top_p, top_k or stop texts")


def _shape_of(item: tuple[int, Pass]) -> tuple[int, int]:
    return len(item[1].ids), item[1].start


def _blocks(length: int, size: int) -> list[range]:
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


def _draw(
    logits: Tensor, temperature: float, seeds: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """At each place, on the CPU: a token, its log-prob, and its log-prob at temperature 1."""
    plain = logits.log_softmax(-1)
    tempered = plain if temperature in (0, 1) else (logits / temperature).log_softmax(-1)
    tokens = logits.argmax(-1, keepdim=True)
    if temperature:
        # Not the generator of the step's noise, whose numbers would be drawn twice.
        draws = [torch.rand(logits.shape[1], 1, generator=generator_of(s + 1)) for s in seeds]
        totals = tempered.exp().cumsum(-1)
        levels = torch.stack(draws).to(totals) * totals[..., -1:]
        tokens = torch.searchsorted(totals, levels, right=True).clamp(max=logits.shape[-1] - 1)
    found = tokens, tempered.gather(-1, tokens), plain.gather(-1, tokens)
    drawn, logprobs, confidence = (each[..., 0].cpu() for each in found)
    return drawn, logprobs, confidence
