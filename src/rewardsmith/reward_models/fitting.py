"""The one loop that fits every reward model."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from statistics import fmean
from typing import ClassVar, Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.grouping import chunked
from rewardsmith.core.records import Score
from rewardsmith.core.seeds import derive_seed
from rewardsmith.models.adapters import has_adapter
from rewardsmith.models.optimizer import Optimizer, default_learning_rate
from rewardsmith.reward_models.backbone import Backbone
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.passages import Encoding, Example, Passage, States
from rewardsmith.reward_models.settings import FitSettings
from rewardsmith.runs.atomic import staged
from rewardsmith.runs.job import CHECKPOINTS

logger = logging.getLogger(__name__)

Loss = Callable[[Sequence[Example], Sequence[Sequence[States]]], Tensor]

_SECONDS_BETWEEN_LINES = 10


class Trainable(Protocol):
    """What the loop needs of a `FitMethod`."""

    per_token: ClassVar[bool]
    whole_batch: ClassVar[bool]
    backbone: Backbone
    heads: nn.ModuleDict

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor: ...

    def score_many(self, passages: Sequence[Passage], states: Sequence[States]) -> list[Score]: ...


@dataclass
class _Checkpoint:
    """How far one call of `Fitter.train` has come. Each call has its own file.

    A resume runs the method's `learn` again, so each later call must find the weights that the
    earlier ones left.
    """

    optimizers: Sequence[Optimizer]
    losses: list[float] = field(default_factory=list)  # of each step
    tokens: int = 0
    seconds: float = 0.0

    def save(self, path: Path) -> None:
        numbers = torch.tensor([self.tokens, self.seconds, *self.losses], dtype=torch.float64)
        tensors = {
            f"{place}/{name}": tensor.contiguous()
            for place, optimizer in enumerate(self.optimizers)
            for name, tensor in optimizer.tensors().items()
        }
        path.parent.mkdir(exist_ok=True)
        with staged(path) as stage:
            save_file({**tensors, "progress": numbers}, stage)

    def load(self, path: Path) -> None:
        try:
            tensors = load_file(path)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} is damaged: {describe(error)}") from error
        tokens, self.seconds, *self.losses = tensors["progress"].tolist()
        self.tokens = int(tokens)
        for place, optimizer in enumerate(self.optimizers):
            own = (name for name in tensors if name.startswith(f"{place}/"))
            optimizer.load_tensors({name.partition("/")[2]: tensors[name] for name in own})


class Fitter:
    """Trains a method's heads and backbone, and keeps the states that cannot have changed."""

    def __init__(
        self,
        method: Trainable,
        settings: FitSettings,
        material: Material,
        held_out: Sequence[Example] = (),
    ) -> None:
        self.settings, self.material = settings, material
        self.held_topics = {example.topic for example in held_out}  # not to be trained on
        self.losses: list[float] = []  # the mean of each epoch, over all calls to `train`
        self.seconds = 0.0  # in `train`
        self._method, self._backbone = method, method.backbone
        self._encodings: dict[str, Encoding] = {}
        self._cache: dict[Encoding, States] = {}
        self._tokens_before = 0  # of the steps that a checkpoint stood in for

    @property
    def tokens(self) -> int:
        """How many the backbone has computed."""
        return self._backbone.tokens_spent + self._tokens_before

    @property
    def cut(self) -> int:
        """How many different passages have been too long."""
        return sum(encoding.cut for encoding in self._encodings.values())

    def train(
        self,
        examples: Sequence[Example],
        loss: Loss | None = None,
        *,
        only: nn.Module | None = None,
        epochs: int | None = None,
        rate: float = 1.0,
    ) -> None:
        """Minimise the method's loss or another. With `only`, nothing but that head trains.

        `rate` multiplies the learning rates.
        """
        body = {} if only else self._backbone.trainable
        epochs = epochs or self.settings.epochs or (1 if body else 20)
        per_epoch = math.ceil(len(examples) / self.settings.batch_size)
        steps, tokens_at_start = epochs * per_epoch, self.tokens
        progress = _Checkpoint(self._optimizers(body, only or self._method.heads, steps, rate))
        # One head is quick to train again, and its loss may draw random numbers.
        path = None if only else self._checkpoint_path()
        if path and path.is_file():
            progress.load(path)
            self._tokens_before += progress.tokens
        losses, logged = progress.losses, time.monotonic()
        saved, began = logged, logged - progress.seconds
        add_gradient = self._through_backbone if body else self._through_heads
        for epoch in range(epochs):
            for step, batch in enumerate(self._shuffled(examples), epoch * per_epoch + 1):
                if step <= len(losses):
                    self._pass_over(batch, trains_backbone=bool(body))
                    continue
                losses.append(add_gradient(batch, loss or self._method.loss))
                for optimizer in progress.optimizers:
                    optimizer.clip()
                    optimizer.apply(step)
                now = time.monotonic()
                if step == steps or now - logged > _SECONDS_BETWEEN_LINES:
                    mean, logged = fmean(losses[epoch * per_epoch :]), now
                    logger.info("step %d/%d  loss %.3f", step, steps, mean)
                if path and now - saved >= 60 * self.settings.checkpoint_minutes:
                    progress.tokens = self.tokens - tokens_at_start if body else 0
                    progress.seconds = now - began
                    progress.save(path)
                    saved = time.monotonic()
            self.losses.append(fmean(losses[epoch * per_epoch : (epoch + 1) * per_epoch]))
        self.seconds += time.monotonic() - began

    def states(self, passages: Sequence[Passage]) -> list[States]:
        """Without gradient, and computed once for as long as the backbone does not change."""
        encodings = [self._encode(passage) for passage in passages]
        missing = [e for e in dict.fromkeys(encodings) if e not in self._cache]
        for _, found in self._backbone.read(missing):
            kept = found.hidden if self._method.per_token else found.hidden[:0]
            self._cache[found.encoding] = replace(
                found, pooled=found.pooled.clone(), hidden=kept.clone()
            )
        return [self._cache[encoding] for encoding in encodings]

    def scores(self, passages: Sequence[Passage]) -> list[Score]:
        """The method's `score` of each passage, from those states."""
        with torch.no_grad():
            return self._method.score_many(passages, self.states(passages))

    def _shuffled(self, examples: Sequence[Example]) -> Iterator[Sequence[Example]]:
        random = Random(derive_seed(self.settings.seed, "epoch", len(self.losses)))
        return iter(chunked(random.sample(examples, len(examples)), self.settings.batch_size))

    def _checkpoint_path(self) -> Path | None:
        if (job := self.material.job) is None:
            return None
        job.append([])  # records the code and weights that a checkpoint comes from
        return job.path / CHECKPOINTS / f"from-epoch-{len(self.losses)}.safetensors"

    def _pass_over(self, batch: Sequence[Example], *, trains_backbone: bool) -> None:
        """Skip a saved step, but fill the caches as it did: rounding depends on the batch."""
        passages = [passage for example in batch for passage in example.passages]
        if not trains_backbone:
            self.states(passages)
            return
        self._cache.clear()
        for passage in passages:
            self._encode(passage)

    def _through_heads(self, batch: Sequence[Example], loss: Loss) -> float:
        states = self.states([passage for example in batch for passage in example.passages])
        with torch.enable_grad():
            value = loss(batch, _by_example(batch, states))
            torch.autograd.backward(value)
        return value.item()

    def _through_backbone(self, batch: Sequence[Example], loss: Loss) -> float:
        self._cache.clear()
        units = [[self._encode(passage) for passage in example.passages] for example in batch]

        def add(indices: Sequence[int], backpropagate: Callable[..., float]) -> float:
            part, weight = [batch[index] for index in indices], len(indices) / len(batch)
            encodings = [encoding for index in indices for encoding in units[index]]
            return backpropagate(encodings, lambda s: weight * loss(part, _by_example(part, s)))

        if self._method.whole_batch:
            return add(range(len(batch)), self._backbone.backpropagate_in_pieces)
        return sum(add(i, self._backbone.backpropagate) for i in self._backbone.batches(units))

    def _encode(self, passage: Passage) -> Encoding:
        key = repr(passage)  # a conversation cannot be hashed
        if key not in self._encodings:
            self._encodings[key] = self._backbone.encode(passage)
        return self._encodings[key]

    def _optimizers(
        self, body: Mapping[str, nn.Parameter], heads: nn.Module, steps: int, scale: float
    ) -> list[Optimizer]:
        """New heads need a far higher rate than a pretrained backbone can take."""
        chosen, model = self.settings.optimizer, self._backbone.model
        usual = default_learning_rate(model.config, has_adapter(model))
        rates = [
            (dict(heads.named_parameters()), self.settings.head_learning_rate),
            (body, usual if chosen.learning_rate is None else chosen.learning_rate),
        ]
        return [
            Optimizer(weights, chosen.model_copy(update={"learning_rate": scale * rate}), steps)
            for weights, rate in rates
            if weights
        ]


def _by_example(examples: Sequence[Example], states: Sequence[States]) -> list[list[States]]:
    remaining = iter(states)
    return [[next(remaining) for _ in example.passages] for example in examples]
