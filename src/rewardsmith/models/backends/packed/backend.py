"""Sampling and log-probs that do no work twice, for models that pass the trial."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from rewardsmith.core.media_tokens import has_media
from rewardsmith.core.records import TokenIds
from rewardsmith.core.sampling import Reading
from rewardsmith.models.backends.packed.decoding import Resident, Runner
from rewardsmith.models.backends.packed.head import (
    SavedLogits,
    head_logprobs,
    head_products,
    room_for_logits,
    sparse_if_tied,
)
from rewardsmith.models.backends.packed.network import Network
from rewardsmith.models.backends.packed.tree import TreeLayout
from rewardsmith.models.draws import Draws
from rewardsmith.models.logprobs import Head, comparison_of, read_in_chunks
from rewardsmith.models.packing import Packing, Written, model_input, pack


@dataclass(frozen=True)
class PackedBackend:
    network: Network
    runner: Runner | None = None  # lasts between calls, with its prefix cache
    resident: Resident = field(default_factory=Resident)

    def active(self) -> AbstractContextManager[None]:
        return self.network.active()

    def with_prefix_cache(self) -> Self:
        return self if self.runner else replace(self, runner=self._new_runner())

    def generate(self, draws: Draws) -> None:
        (self.runner or self._new_runner()).generate(draws)

    def read(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        network = self.network
        head = network.plain_head()
        with self._cached_linears(), sparse_if_tied(network.model.get_input_embeddings(), head):
            hidden, rows, targets = self._predictions(rollouts)
            if head is not None and list(readings) == ["logprob"]:
                given = temperature, network.hardware.dtype, self._saved_logits(rollouts)
                suppressed = network.towers.suppressed
                return head_logprobs(hidden, head, rows, targets, *given, suppressed)[:, None]
            return read_in_chunks(
                self._logits_at(temperature, rollouts, rows),
                hidden,
                rows,
                targets,
                readings,
                network.model.config.get_text_config().vocab_size,
                room_for_logits(hidden.device),
                *comparison_of(rollouts),
            )

    def head(self) -> Head:
        network = self.network
        layer, suppress = network.model.get_output_embeddings(), network.towers.suppress
        return Head.of(layer, network.hardware.dtype, lambda x: suppress(network.scaling(x)))

    def hidden(self, sequences: Sequence[TokenIds]) -> list[Tensor]:
        with self._cached_linears():
            hidden, paths = self._states(sequences)
        places = [place for path in paths for place in path]
        return list(hidden[places].split([len(path) for path in paths]))

    def next_logits(self, prefixes: Sequence[TokenIds]) -> Tensor:
        with self._cached_linears():
            hidden, paths = self._states(prefixes)
            return self.network.logits(hidden[[path[-1] for path in paths]])

    def _logits_at(
        self, temperature: float, rollouts: Sequence[Written], predictors: Tensor
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Makes logits of some states, given which rows those are among the `predictors`."""
        network, head = self.network, self.network.plain_head()
        saved = self._saved_logits(rollouts)
        by_row = predictors.new_zeros(int(predictors.max()) + 1)
        if saved:
            by_row[predictors] = saved.rows

        def logits_of(states: Tensor, rows: Tensor) -> Tensor:
            if head is None:
                logits = network.logits(states).float()
            else:
                known = saved and SavedLogits(saved.table, by_row[rows])
                products = head_products(states.to(network.hardware.dtype), head, known)
                logits = network.towers.suppress(products).float()
            return logits if temperature == 1 else logits / temperature

        return logits_of

    def _new_runner(self) -> Runner:
        return Runner(self.network, self.resident)

    def _reader(self) -> Runner | None:
        """The runner whose prefix cache can serve a pass, which it cannot with a gradient."""
        return None if torch.is_grad_enabled() else self.runner

    def _tree_layout(self, packing: Packing) -> TreeLayout:
        return TreeLayout(packing, self.network.hardware.device)

    def _forward_pass(
        self, packing: Packing, sequences: Sequence[TokenIds]
    ) -> AbstractContextManager[None]:
        """Wraps one pass over whole sequences."""
        self.network.usage["computed"] += len(packing.token_ids)
        return nullcontext()

    def _saved_logits(self, rollouts: Sequence[Written]) -> SavedLogits | None:
        """The responses' logits, if sampling kept them."""
        return None

    def _cached_linears(self) -> AbstractContextManager[None]:
        """Within this, linear layers read that runner's copies of the weights, if it serves."""
        return reader.replacing() if (reader := self._reader()) else nullcontext()

    def _predictions(self, rollouts: Sequence[Written]) -> tuple[Tensor, Tensor, Tensor]:
        """The last layer's output, the row of it that predicts each target, and the targets."""
        hidden, paths = self._states([model_input(rollout) for rollout in rollouts])
        starts = [len(path) - len(r.token_ids) for path, r in zip(paths, rollouts, strict=True)]
        rows = [row for path, start in zip(paths, starts, strict=True) for row in path[start:]]
        targets = [token for rollout in rollouts for token in rollout.token_ids]
        rows_and_targets = torch.tensor([rows, targets], device="cpu")
        return hidden, rows_and_targets[0], rows_and_targets[1]

    def _states(self, sequences: Sequence[TokenIds]) -> tuple[Tensor, list[list[int]]]:
        """The last layer's output, and the place in it of each token of each sequence."""
        if reader := self._reader():
            return reader.states(sequences)
        packing = pack(sequences)
        layout = self._tree_layout(packing)
        branches = [(sequences[index], start) for index, start in packing.branches]
        splice = self.network.towers.splice(branches) if has_media(packing.token_ids) else None
        with self._forward_pass(packing, sequences):
            hidden = self.network.hidden(packing.token_ids, packing.positions, layout, splice)
        return hidden, packing.paths
