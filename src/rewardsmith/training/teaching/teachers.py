"""Teachers. Each reads one micro-batch at a time, on the rank that trains on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from rewardsmith.core.sampling import Continuation
from rewardsmith.models.logprobs import Head
from rewardsmith.models.packing import Written, model_input, pack, to_device
from rewardsmith.models.policy import Policy
from rewardsmith.remote.vllm import VllmClient
from rewardsmith.training.ranks import ALONE, acting_as
from rewardsmith.training.teaching.prompts import TeacherPrompts


@dataclass(frozen=True)
class Distributions(ABC):
    """A teacher's next-token distributions. Tokens that follow the same prefix share one."""

    rows: Tensor  # on the host: for each token of the responses, the index of its distribution

    @abstractmethod
    def at(self, rows: Tensor, vocabulary: int) -> tuple[Tensor | None, Tensor]:
        """Token ids and their log-probs, for a student with so many ids. No ids stand for all."""


@dataclass(frozen=True)
class Teacher(ABC):
    prompts: TeacherPrompts

    @abstractmethod
    def logprobs(self, continuations: Sequence[Continuation]) -> list[Tensor]:
        """Those of the continuations' own tokens."""

    @abstractmethod
    def distributions(
        self, continuations: Sequence[Continuation], top_k: int | None
    ) -> Distributions: ...

    def close(self) -> None:  # noqa: B027
        """Release its connections."""


@dataclass(frozen=True)
class LocalTeacher(Teacher):
    """Another model, the policy itself or a copy of it."""

    model: Policy
    temperature: float

    def logprobs(self, continuations: Sequence[Continuation]) -> list[Tensor]:
        with acting_as(ALONE):
            table = self.model.logprobs(continuations, self.temperature)
        return [row[: len(c.token_ids)] for row, c in zip(table, continuations, strict=True)]

    def distributions(
        self, continuations: Sequence[Continuation], top_k: int | None
    ) -> Distributions:
        def read(own: Policy, batch: list[Written]) -> list[tuple[Tensor, Head]]:
            states, head = own.hidden([*map(model_input, batch)]), own.head()
            return [
                (s[-len(c.token_ids) :].clone(), head) for s, c in zip(states, batch, strict=True)
            ]

        with acting_as(ALONE):
            states, heads = zip(*self.model.map_batches(continuations, read), strict=True)
        paths = pack([*map(model_input, continuations)]).paths
        ends = (path[-len(c.token_ids) :] for path, c in zip(paths, continuations, strict=True))
        first: dict[int, int] = {}  # from a place in the prefix tree
        rows = [first.setdefault(place, n) for n, place in enumerate(chain(*ends))]
        given = torch.cat(states), heads[0], self.temperature, self.prompts.ends, top_k
        return _FromStates(torch.tensor(rows), *given)


@dataclass(frozen=True)
class _FromStates(Distributions):
    """Holds the last layer's states, and makes logits only for the rows that are asked for."""

    states: Tensor
    head: Head
    temperature: float
    ends: tuple[int, int]
    top_k: int | None

    def at(self, rows: Tensor, vocabulary: int) -> tuple[Tensor | None, Tensor]:
        logits = self.head(self.states.index_select(0, to_device(rows, self.states.device)))
        own, theirs = self.ends
        logits[:, [own, theirs]] = logits[:, [theirs, own]]
        logits = logits if self.temperature == 1 else logits.div_(self.temperature)
        logprobs = logits[:, :vocabulary].log_softmax(-1)
        if not self.top_k or self.top_k >= logprobs.shape[-1]:
            return None, logprobs
        top = logprobs.topk(self.top_k)
        return top.indices, top.values


@dataclass(frozen=True)
class ServedTeacher(Teacher):
    """A model on a vLLM server, which tells only the likeliest tokens and the one that is there."""

    client: VllmClient
    model: str

    def logprobs(self, continuations: Sequence[Continuation]) -> list[Tensor]:
        found = self.client.read(self.model, continuations, 0)
        return [
            torch.tensor([top[token] for top, token in zip(tops, c.token_ids, strict=True)])
            for tops, c in zip(found, continuations, strict=True)
        ]

    def distributions(
        self, continuations: Sequence[Continuation], top_k: int | None
    ) -> Distributions:
        assert top_k
        tops = [*chain(*self.client.read(self.model, continuations, top_k))]
        ids = [sorted(top, key=top.__getitem__, reverse=True)[:top_k] for top in tops]
        logprobs = [[top[token] for token in row] for top, row in zip(tops, ids, strict=True)]
        swapped = [[*map(self.prompts.swapped, row)] for row in ids]
        return _TopTokens(torch.arange(len(tops)), torch.tensor(swapped), torch.tensor(logprobs))

    def close(self) -> None:
        self.client.close()


@dataclass(frozen=True)
class _TopTokens(Distributions):
    ids: Tensor
    logprobs: Tensor

    def at(self, rows: Tensor, vocabulary: int) -> tuple[Tensor | None, Tensor]:
        return self.ids[rows], self.logprobs[rows]
