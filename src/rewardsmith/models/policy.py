"""What a run trains has two halves: a `Model` that generates, and a `Trainable`.

`LocalPolicy` is a language model in a single process, and `training/distributed/` wraps it for
several. The actors of `models/diffusion/` denoise instead.
"""

import copy
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import torch
from torch import Tensor, nn

from rewardsmith.core.records import Prompt, Rollout, TokenIds
from rewardsmith.core.sampling import LanguageModel, Model, Reading
from rewardsmith.core.seeds import derive_seed
from rewardsmith.models.codec import Codec
from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import pointing_at
from rewardsmith.models.logprobs import Head
from rewardsmith.models.mixture import Mixture
from rewardsmith.models.packing import Written, model_input
from rewardsmith.models.replies import encode_reply
from rewardsmith.models.saving import save_model
from rewardsmith.models.settings import ModelSettings
from rewardsmith.models.slices import whole

T = TypeVar("T")
BatchReader = Callable[["Policy", list[Written]], Sequence[T]]


class Trainable(Protocol):
    """Reads log-probs and takes gradients. An update needs no more of a model than this."""

    hardware: Hardware
    trainable: dict[str, nn.Parameter]
    version: int

    @abstractmethod
    def readings(
        self,
        rollouts: Sequence[Written],
        temperature: float,
        readings: Sequence[Reading],
        needed: Tensor | None = None,
    ) -> Tensor:
        """[readings, rollouts, decisions] on the CPU, without gradient; 0 where not `needed`."""

    @abstractmethod
    def differentiable(self) -> AbstractContextManager[None]:
        """A forward pass and its backward pass both go in here."""

    @abstractmethod
    def forward(
        self, rollouts: Sequence[Written], temperature: float, readings: Sequence[Reading]
    ) -> Tensor:
        """The `readings` of one micro-batch. Within `differentiable`, they have a gradient."""

    @abstractmethod
    def accumulate(
        self,
        rollouts: Sequence[Rollout],
        add_gradient: Callable[[list[int]], T],
        *,
        whole_groups: bool = False,
        heads: Sequence[nn.Parameter] = (),
    ) -> list[T]:
        """The results of `add_gradient` on the indices of each micro-batch.

        Each call must take one pass through the model, whose gradient may also reach `heads`.
        """

    def balancing(self, rollouts: Sequence[Written]) -> AbstractContextManager[None]:
        """Within this, gradients on these rollouts include a mixture's load-balancing loss."""
        return nullcontext()

    def logprobs(
        self, rollouts: Sequence[Written], temperature: float, needed: Tensor | None = None
    ) -> Tensor:
        return self.readings(rollouts, temperature, ["logprob"], needed)[0]

    def backpropagate(
        self,
        rollouts: Sequence[Written],
        temperature: float,
        loss: Callable[..., Tensor],
        also: Sequence[Reading] = (),
    ) -> tuple[float, Tensor]:
        """Add the gradient of `loss(logprobs, *also)`. Returns that loss and the log-probs."""
        with self.differentiable():
            readings = self.forward(rollouts, temperature, ["logprob", *also])
            value = loss(*readings)
            torch.autograd.backward(value)
        return value.item(), readings[0].detach()


class Actor(Model, Trainable):
    """Both halves, on the same weights: all that the loop needs. `traits` say what else it is."""

    model: Any
    settings: ModelSettings
    usage: Counter[str]  # its copies add to it
    frozen_weights: dict[str, Tensor] | None = None  # a frozen copy has its own

    @abstractmethod
    def fixed_weights(self) -> AbstractContextManager[None]:
        """A promise that no weight changes within this, so that no work need be done twice."""

    @abstractmethod
    def frozen(self, *, is_reference: bool = False) -> Self:
        """The policy as it is now. A reference is a copy that its log-probs are compared with."""

    @abstractmethod
    def save(self, folder: Path, assembled: Any = None) -> None:
        """A folder that the model's own library opens. `assembled` is its `whole_model()`."""

    def deployed(self) -> Self:
        """The model as its users will sample it, which may be otherwise than training does."""
        return self

    def tokens_sampled(self) -> int:
        """So far, by all the ranks."""
        return self.usage["sampled"]

    def whole_model(self) -> Any:
        """The model as transformers has it. Every rank asks; only the first is sure to get it."""
        return self.model

    def fingerprint(self) -> int:
        """Tells these weights from those of any other step, by a few values of each."""
        weights = (whole(weight.detach()) for weight in self.trainable.values())
        return derive_seed(*(weight.flatten()[:16].tolist() for weight in weights))


class LocalActor(Actor):
    """An actor that holds its model in this process. Its frozen copies share that model."""

    def __init__(self, model: Any, hardware: Hardware, settings: ModelSettings) -> None:
        self.model = model.eval()  # dropout would make the trained policy differ from the sampled
        self.hardware, self.settings, self.usage = hardware, settings, Counter()
        self.trainable = {name: w for name, w in model.named_parameters() if w.requires_grad}

    @contextmanager
    def differentiable(self) -> Iterator[None]:
        with torch.enable_grad(), self._active():
            yield

    def frozen(self, *, is_reference: bool = False) -> Self:
        twin = copy.copy(self)
        twin.frozen_weights, twin.version = self.snapshot(), -1
        return twin

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of the weights that train. With LoRA, that is only the adapter."""
        weights = self.frozen_weights or self.trainable
        return {name: weight.detach().clone() for name, weight in weights.items()}

    def _active(self) -> AbstractContextManager[None]:
        """Within this, the model computes with this actor's weights."""
        return pointing_at(self.trainable, self.frozen_weights or {})


class Policy(Actor, LanguageModel):
    """An actor that writes tokens from left to right."""

    codec: Codec
    mixture: Mixture

    @abstractmethod
    def hidden(self, sequences: Sequence[TokenIds]) -> list[Tensor]:
        """For each sequence, the last layer's state at each token: what a value head reads."""

    @abstractmethod
    def head(self) -> Head:
        """What makes logits of those states."""

    @abstractmethod
    def map_batches(self, rollouts: Sequence[Written], read: BatchReader[T]) -> list[T]:
        """One result per rollout, from `read(gathered policy, micro-batch)`, without gradient."""

    @abstractmethod
    def clone(self) -> "Policy":
        """A second model to train, which starts as this one is now."""

    def save(self, folder: Path, assembled: Any = None) -> None:
        save_model(self, folder, assembled)

    def gathered(self) -> AbstractContextManager["Policy"]:
        """Within this a rank has whole weights, and can sample and read without the others."""
        return nullcontext(self)

    def balancing(self, rollouts: Sequence[Written]) -> AbstractContextManager[None]:
        def count(own: Policy, batch: list[Written]) -> list[Tensor]:
            return own.mixture.loads([*map(model_input, batch)], own.hidden)

        if not (self.mixture.coefficient and rollouts):
            return nullcontext()
        load = torch.stack(self.map_batches(rollouts, count)).sum(0)
        return self.mixture.balancing([*map(model_input, rollouts)], load)

    def readings(
        self,
        rollouts: Sequence[Written],
        temperature: float,
        readings: Sequence[Reading],
        needed: Tensor | None = None,
    ) -> Tensor:
        def read(own: Policy, batch: list[Written]) -> list[Tensor]:
            found = own.forward(batch, temperature, readings).cpu()
            return [row.clone() for row in found.unbind(1)]  # a view would pickle the whole batch

        width = max((len(rollout.token_ids) for rollout in rollouts), default=0)
        table = torch.zeros(len(readings), len(rollouts), width, dtype=torch.float32)
        rows = [n for n, r in enumerate(rollouts) if r.token_ids and (needed is None or needed[n])]
        by_row = self.map_batches([rollouts[n] for n in rows], read)
        for row, found in zip(rows, by_row, strict=True):
            table[:, row, : found.shape[-1]] = found
        return table

    def replied(self, prompt: Prompt, reply: Prompt) -> Rollout:
        return replace(encode_reply(self.codec, prompt, reply), policy_version=self.version)

    def read(
        self,
        continuations: Sequence[Written],
        reading: Reading = "logprob",
        temperature: float = 1.0,
    ) -> list[list[float]]:
        table = self.readings(continuations, temperature, [reading])[0].tolist()
        self.usage["read"] += sum(len(each.token_ids) for each in continuations)
        return [row[: len(c.token_ids)] for row, c in zip(table, continuations, strict=True)]
