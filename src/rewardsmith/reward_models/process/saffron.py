"""A head as wide as the vocabulary, which values every possible next token in one pass."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Group, Rollout, Task, TokenIds
from rewardsmith.core.reward import CachesPrefixes, Reward
from rewardsmith.core.sampling import Sampler
from rewardsmith.models.codec import Codec
from rewardsmith.reward_models.backbone import CausalBackbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import blank_head
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.process.solutions import Labels, Solution
from rewardsmith.reward_models.process.value_models import ValueModel

_CHUNK_SOLUTIONS = 64


class VocabularyHead(nn.Module):
    """The value of a prefix, plus what each token adds to it. Only the rows asked for are used."""

    seen: Tensor

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.prefix, self.tokens = blank_head(width), blank_head(width, vocabulary)
        self.register_buffer("seen", torch.zeros(vocabulary, dtype=torch.bool))

    def forward(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        own = (self.tokens.weight[tokens] * hidden).sum(-1) + self.tokens.bias[tokens]
        values: Tensor = self.prefix(hidden)[..., 0] + own
        return values


@dataclass(kw_only=True)
class Saffron(ValueModel):
    """Values every next token in one pass, for the search `saffron` (Qiu et al. 2025).

    It learns at the observed token only. With `prefixes`, which is the default for a reward that
    gives step values, the target is the reward of the text so far. Otherwise it is the final one.
    """

    prefixes: bool | None = None

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {"value": VocabularyHead(width, len(self._codec.tokenizer))}

    def outputs(self, states: States) -> Tensor:
        encoding, hidden = states.encoding, states.hidden
        tokens = torch.tensor([*encoding.token_ids, encoding.closing], device=hidden.device)
        return torch.cat([self._head.prefix(hidden[0]), self._head(hidden[:-1], tokens)])

    def prepared(self, solutions: Sequence[Solution], fitter: Fitter) -> Sequence[Solution]:
        is_stepwise = any(s.score and s.score.step_values for s in solutions)
        teacher = fitter.material.reward
        if teacher is None or not (is_stepwise if self.prefixes is None else self.prefixes):
            return solutions

        def teach(chunk: Sequence[Solution]) -> list[Labels]:
            return [self._prefix_values(solution, teacher) for solution in chunk]

        with teacher.prefix_cache() if isinstance(teacher, CachesPrefixes) else nullcontext():
            taught = fitter.material.saved(teach, solutions, _CHUNK_SOLUTIONS, Labels)
        return [s.labelled(token=values) for s, values in zip(solutions, taught, strict=True)]

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        for solution in (example.target for example in examples):
            encoding = self.backbone.encode(self.passage(solution.task, solution.rollout))
            self._head.seen[[*encoding.token_ids, encoding.closing]] = True
        super().learn(examples, fitter)

    def check_vocabulary(self, model: Sampler) -> None:
        if model.codec.tokenizer.get_vocab() != self._codec.tokenizer.get_vocab():
            raise InputError("the reward was fitted on a model with another vocabulary")

    def next_values(
        self, prefixes: Sequence[tuple[Task, Rollout]], candidates: Sequence[TokenIds]
    ) -> list[list[float]]:
        passages = [Passage(t.prompt, r.text, r.token_ids, finished=False) for t, r in prefixes]
        closing = self.backbone.encode(Passage("", "")).closing

        def values(index: int, states: States) -> list[float]:
            last = states.hidden[-1 if states.encoding.ends else 0]
            return self._after(last, candidates[index], closing)

        return self.backbone.map_states(values, passages)

    @torch.no_grad()
    def _after(self, hidden: Tensor, candidates: TokenIds, closing: int) -> list[float]:
        """Every token that ends a response stands for the closing one, which was learned."""
        size = len(self._head.seen)
        ids = [closing if token in self._codec.stop_ids else token for token in candidates]
        tokens = torch.tensor(ids, dtype=torch.long, device=hidden.device)
        known = tokens.clamp(max=size - 1)  # a model may have more logits than tokens
        unseen = ~self._head.seen[known] | (tokens >= size)
        values: list[float] = self._head(hidden, known).masked_fill(unseen, -torch.inf).tolist()
        return values

    def _prefix_values(self, solution: Solution, teacher: Reward) -> Labels:
        encoding = self.backbone.encode(self.passage(solution.task, solution.rollout))
        ids, text, opened = encoding.token_ids, solution.rollout.text, solution.rollout.opened
        prefixes = tuple(
            Rollout(text[:end], token_ids=ids[:count], stop_reason="stop", opened=opened)
            for count, end in enumerate(encoding.ends, start=1)
        )
        [scores] = teacher.score_groups([Group(solution.task, prefixes)]) if prefixes else [[]]
        return [*(score.value for score in scores), self.final(solution)]

    @property
    def _head(self) -> VocabularyHead:
        return cast(VocabularyHead, self.heads["value"])

    @property
    def _codec(self) -> Codec:
        return cast(CausalBackbone, self.backbone).policy.codec
