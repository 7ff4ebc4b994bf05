"""Wrappers that shape a reward by the response's length, and by how much of it repeats."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from rewardsmith.core.records import Group, Rollout, Score
from rewardsmith.rewards.composite import Shaper, added, reshaped
from rewardsmith.rewards.words import estimated_tokens, ngram_hashes, words

# The papers' own settings. They give the proportions, and the limit where no other is known.
_DAPO_LIMIT = 20480
_COSINE_LIMIT = 14336
_COSINE_MARGIN = 16


@dataclass(kw_only=True)
class OverlongPenalty(Shaper):
    """Subtracts up to `penalty` as a response nears the token limit (DAPO).

    R + penalty · min(0, -(L - (L_max - C)) / C), where C is the share `buffer` of L_max.
    """

    max_length: PositiveInt | None = None
    buffer: Annotated[float, Field(gt=0, le=1)] = 0.2
    penalty: NonNegativeFloat = 1.0

    def shape(self, value: float, group: Group, index: int) -> Score:
        rollout = group.rollouts[index]
        limit = self.max_length or rollout.token_limit or _DAPO_LIMIT
        buffer = self.buffer * limit
        excess = _length(rollout, limit) - (limit - buffer)
        change = self.penalty * min(0.0, -excess / buffer)
        return reshaped(group.scores[index], value + change, overlong=change)


@dataclass(kw_only=True)
class CosineLength(Shaper):
    """Pays short right answers most, and punishes short wrong ones most (cosine length reward).

    R = r_long + (r_short - r_long) (1 + cos(pi L / L_max)) / 2, from "Demystifying Long
    Chain-of-Thought Reasoning in LLMs". Within `margin` tokens of the limit, R is `exceeded`.
    """

    max_length: PositiveInt | None = None
    correct_short: float = 2.0
    correct_long: float = 1.0
    wrong_short: float = -10.0
    wrong_long: float = 0.0
    exceeded: float = -10.0
    margin: NonNegativeInt | None = None

    def shape(self, value: float, group: Group, index: int) -> Score:
        rollout, score = group.rollouts[index], group.scores[index]
        limit = self.max_length or rollout.token_limit or _COSINE_LIMIT
        margin = limit * _COSINE_MARGIN // _COSINE_LIMIT if self.margin is None else self.margin
        length = _length(rollout, limit)
        if rollout.truncated or length + margin >= limit:
            return reshaped(score, self.exceeded)
        if score.correct:
            short, long = self.correct_short, self.correct_long
        else:
            short, long = self.wrong_short, self.wrong_long
        return reshaped(score, long + (short - long) * (1 + math.cos(math.pi * length / limit)) / 2)


@dataclass(kw_only=True)
class GroupLength(Shaper):
    """Pays the shorter right responses of a group, and charges the longer ones (Kimi k1.5).

    R + weight λ, where λ = 1/2 - (L - min L) / (max L - min L), or min(0, λ) for a wrong response.
    It starts once the share `warmup` of a run's steps is over.
    """

    weight: NonNegativeFloat = 0.5
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0

    is_relative = True
    _is_warm = True

    def begin_step(self, step: int, steps: int) -> None:
        super().begin_step(step, steps)
        self._is_warm = step > self.warmup * steps

    def shape(self, value: float, group: Group, index: int) -> Score:
        lengths = [
            _length(r, (r.token_limit or _DAPO_LIMIT) * len(r.conversations))
            for r in group.rollouts
        ]
        spread, score = max(lengths) - min(lengths), group.scores[index]
        brevity = 0.5 - (lengths[index] - min(lengths)) / spread if spread and self._is_warm else 0
        change = self.weight * (brevity if score.correct else min(0, brevity))
        return reshaped(score, value + change, length=change)


def _length(rollout: Rollout, limit: int) -> int:
    """The number of tokens, at most `limit`. It is estimated where nobody counted them."""
    if rollout.truncated and not rollout.length:
        return limit
    return min(rollout.total_length or estimated_tokens(rollout.text), limit)


@dataclass(kw_only=True)
class RepetitionPenalty(Shaper):
    """Subtracts the share of repeated word n-grams from a wrong answer's value.

    R - penalty (1 - distinct / total).
    """

    ngram: PositiveInt = 3
    penalty: NonNegativeFloat = 1.0
    only_wrong: bool = True

    def shape(self, value: float, group: Group, index: int) -> Score:
        score = group.scores[index]
        if score.correct and self.only_wrong:
            return reshaped(score, value, repetition=0.0)
        ngrams = list(ngram_hashes(words(group.rollouts[index].text), self.ngram))
        change = self.penalty * (len(set(ngrams)) / len(ngrams) - 1) if ngrams else 0.0
        return reshaped(score, value + change, repetition=change)


@dataclass(kw_only=True)
class TokenRepetitionPenalty(Shaper):
    """Gives a negative reward to each token of an n-gram that has occurred before.

    The penalties go to `token_values`, and the value stays. Text without token ids has nowhere to
    put them: its words stand for tokens, and their total is added to the value.
    """

    ngram: PositiveInt = 40
    penalty: NonNegativeFloat = 0.05

    def shape(self, value: float, group: Group, index: int) -> Score:
        rollout, score = group.rollouts[index], group.scores[index]
        repeated = _repeated(rollout.token_ids or words(rollout.text), self.ngram)
        changes = [-self.penalty if is_repeat else 0.0 for is_repeat in repeated]
        total = sum(changes, 0.0)
        if not rollout.token_ids:
            return reshaped(score, value + total, token_repetition=total)
        score = replace(score, token_values=added(score.token_values, changes))
        return reshaped(score, value, token_repetition=total)


def _repeated(tokens: Sequence[Hashable], size: int) -> list[bool]:
    """For each token, whether it lies in an n-gram that also starts earlier."""
    covered = [False] * len(tokens)
    seen = set()
    for start, ngram in enumerate(ngram_hashes(tokens, size)):
        if ngram in seen:
            covered[start : start + size] = [True] * size
        seen.add(ngram)
    return covered
