"""The backend of a model that can be packed only up to some length, its horizon."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from rewardsmith.core.records import TokenIds
from rewardsmith.core.sampling import Reading
from rewardsmith.models.backends.packed.backend import PackedBackend
from rewardsmith.models.backends.plain import PlainBackend
from rewardsmith.models.draws import Draws
from rewardsmith.models.logprobs import Head
from rewardsmith.models.packing import Written, model_input


@dataclass(frozen=True)
class LengthLimited:
    """A call with a sequence that may pass `horizon` takes the plain path."""

    packed: PackedBackend
    plain: PlainBackend
    horizon: float
    _stacks: list[ExitStack] = field(default_factory=list)  # one for each `active` that is open

    @contextmanager
    def active(self) -> Iterator[None]:
        with self.plain.active(), ExitStack() as stack:
            for outer in self._stacks:
                outer.close()
            self._stacks.append(stack)
            try:
                yield
            finally:
                self._stacks.pop()

    def with_prefix_cache(self) -> Self:
        return replace(self, packed=self.packed.with_prefix_cache())

    def generate(self, draws: Draws) -> None:
        self._for(len(r.prompt_ids) + r.max_new_tokens - 1 for r in draws.requests).generate(draws)

    def read(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        backend = self._for(len(model_input(rollout)) for rollout in rollouts)
        return backend.read(rollouts, temperature, readings)

    def hidden(self, sequences: Sequence[TokenIds]) -> list[Tensor]:
        return self._for(map(len, sequences)).hidden(sequences)

    def head(self) -> Head:
        return self.packed.head()

    def next_logits(self, prefixes: Sequence[TokenIds]) -> Tensor:
        return self._for(map(len, prefixes)).next_logits(prefixes)

    def _for(self, lengths: Iterable[int]) -> PackedBackend | PlainBackend:
        """The choice stays active until the next call, as a backward pass may rerun blocks."""
        self._stacks[-1].close()
        if max(lengths, default=0) > self.horizon:
            return self.plain
        self._stacks[-1].enter_context(self.packed.active())
        return self.packed
