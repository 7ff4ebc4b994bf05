"""A policy in this process. It samples from the very weights that it trains."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rewardsmith.core.grouping import chunked, map_in_order
from rewardsmith.core.media_tokens import MediaToken, has_media
from rewardsmith.core.records import Rollout, TokenIds
from rewardsmith.core.sampling import Continuation, Reading, Request
from rewardsmith.models.backends.choice import Backend, choose_backend
from rewardsmith.models.backends.cpu.backend import CpuBackend
from rewardsmith.models.codec import Codec
from rewardsmith.models.draws import Draws
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import base_of, recomputed_activations
from rewardsmith.models.logprobs import Head
from rewardsmith.models.mixture import Mixture
from rewardsmith.models.packing import Written, micro_batches
from rewardsmith.models.policy import BatchReader, LocalActor, Policy
from rewardsmith.models.settings import ModelSettings
from rewardsmith.models.towers import Towers

T = TypeVar("T")


class LocalPolicy(LocalActor, Policy):
    def __init__(
        self,
        model: Any,
        codec: Codec,
        hardware: Hardware,
        settings: ModelSettings,
        usage: Counter[str] | None = None,
    ):
        super().__init__(model, hardware, settings)
        self.codec, self.usage = codec, self.usage if usage is None else usage
        self.mixture = Mixture(base_of(model), settings.router_aux_loss_coef)
        towers = Towers(base_of(model), codec.processor, hardware, self.usage)
        self._backend = self._uncached = choose_backend(
            model, hardware, settings, self.usage, self.mixture, towers
        )
        self._has_reference = False

    def prefix_cache(self) -> AbstractContextManager[None]:
        """Within this, no prefix is computed twice without gradient. Weights must not change."""
        return self._using(self._backend.with_prefix_cache())

    @contextmanager
    def fixed_weights(self) -> Iterator[None]:
        backend = self._backend
        if self.reuses_sampling and isinstance(backend, CpuBackend):
            backend = backend.with_tape()
        with self.mixture.routes.recording(), self._using(backend):
            yield

    @property
    def reuses_sampling(self) -> bool:
        """Whether a gradient within `fixed_weights` starts from sampling's activations."""
        return (
            isinstance(self._backend, CpuBackend)
            and not self.settings.gradient_checkpointing  # which asks to save that memory
            and self.frozen_weights is None  # a frozen copy would write on the policy's tape
            # In bf16 the sampler rounds unlike the reference's pass, which would show as a KL.
            and not (self._has_reference and self.hardware.is_half)
        )

    def sample(self, requests: Sequence[Request]) -> list[Rollout]:
        fitted = [*map(self.codec.fitted, requests)]
        rollouts = {
            index: replace(self.written(r.prompt_ids, ()), stop_reason="length", token_limit=0)
            for index, r in enumerate(fitted)
            if not r.max_new_tokens
        }
        if wanting := [index for index in range(len(fitted)) if index not in rollouts]:
            draws = Draws([fitted[index] for index in wanting], self.codec, self.hardware.device)
            with torch.no_grad(), self._active(), self.hardware.autocast():
                self._backend.generate(draws)
            rollouts |= {index: self._rollout(draws, row) for row, index in enumerate(wanting)}
        self.usage["sampled"] += sum(rollout.length for rollout in rollouts.values())
        return [rollouts[index] for index in range(len(requests))]

    def likeliest(self, prefixes: Sequence[TokenIds], count: int) -> list[list[tuple[int, float]]]:
        def top(batch: list[TokenIds]) -> list[list[tuple[int, float]]]:
            logprobs = self._backend.next_logits(batch).float().log_softmax(-1)
            values, tokens = logprobs.topk(min(count, logprobs.shape[-1]))
            rows = zip(tokens.tolist(), values.tolist(), strict=True)
            return [list(zip(*row, strict=True)) for row in rows]

        with torch.no_grad(), self._active(), self.hardware.autocast():
            return map_in_order(top, prefixes, self._prefix_batches(prefixes))

    def forward(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        with self.hardware.autocast():
            flat = self._backend.read(rollouts, temperature, readings)
        if any(has_media(rollout.token_ids) for rollout in rollouts):
            # A tool's image was given, not chosen. Suppressed, its tokens would overflow ratios.
            is_given = [isinstance(t, MediaToken) for r in rollouts for t in r.token_ids]
            flat = flat.masked_fill(torch.tensor(is_given, device=flat.device)[:, None], 0)
        lengths = [len(rollout.token_ids) for rollout in rollouts]
        return pad_sequence(list(flat.split(lengths)), batch_first=True).permute(2, 0, 1)

    def hidden(self, sequences: Sequence[TokenIds]) -> list[Tensor]:
        with self._active(), self.hardware.autocast():
            return self._backend.hidden(sequences)

    def head(self) -> Head:
        with torch.no_grad(), self._active(), self.hardware.autocast():
            return self._backend.head()

    @contextmanager
    def differentiable(self) -> Iterator[None]:
        recomputes = self.settings.gradient_checkpointing
        saving_memory = recomputed_activations(self.model) if recomputes else nullcontext()
        with super().differentiable(), saving_memory:
            yield

    def accumulate(
        self,
        rollouts: Sequence[Rollout],
        add_gradient: Callable[[list[int]], T],
        *,
        whole_groups: bool = False,
        heads: Sequence[nn.Parameter] = (),
    ) -> list[T]:
        budget = self.hardware.micro_batch_tokens
        if isinstance(self._backend, CpuBackend):
            budget = self._backend.gradient_tokens(rollouts)
        return [*map(add_gradient, micro_batches(rollouts, budget, whole_groups=whole_groups))]

    def map_batches(self, rollouts: Sequence[Written], read: BatchReader[T]) -> list[T]:
        batches = micro_batches(rollouts, self.hardware.micro_batch_tokens)
        with torch.no_grad(), self._active():
            return map_in_order(partial(read, self), rollouts, batches)

    def frozen(self, *, is_reference: bool = False) -> Self:
        self._has_reference |= is_reference
        twin = super().frozen()
        twin._backend = self._uncached
        return twin

    def clone(self) -> "LocalPolicy":
        frozen = {id(w): w for w in self.model.parameters() if not w.requires_grad}
        model = copy.deepcopy(self.model, frozen)  # under LoRA the two share their base
        return LocalPolicy(model, self.codec, self.hardware, self.settings, self.usage)

    @contextmanager
    def _using(self, backend: Backend) -> Iterator[None]:
        outer, self._backend = self._backend, backend
        try:
            yield
        finally:
            self._backend = outer

    @contextmanager
    def _active(self) -> Iterator[None]:
        was_frozen, self.mixture.is_frozen = self.mixture.is_frozen, bool(self.frozen_weights)
        try:
            with super()._active(), self._backend.active():
                yield
        finally:
            self.mixture.is_frozen = was_frozen

    def _prefix_batches(self, prefixes: Sequence[TokenIds]) -> Iterator[list[int]]:
        """Indices, in batches that bound both the tokens of a pass and its logits."""
        inputs, rows = [Continuation(prefix, (0,)) for prefix in prefixes], self.hardware.max_rows
        for batch in micro_batches(inputs, self.hardware.prefill_tokens):
            yield from chunked(batch, rows)

    def _rollout(self, draws: Draws, row: int) -> Rollout:
        return replace(
            self.written(draws.prompts[row], tuple(draws.tokens[row])),
            logprobs=tuple(draws.logprobs[row]),
            stop_reason=draws.stop_reasons[row],
            token_limit=draws.requests[row].max_new_tokens,
        )
