"""Selectors: which of a step's scored rollouts go on to the update."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rewardsmith.core.records import Group
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Share
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.consensus.voting import answer_in, semantic_entropy
from rewardsmith.training.hooks import Step

_MIXED = Traits(needs={"siblings": "a single response cannot be both right and wrong"})
_COMPARES = Traits(needs={"siblings": "it looks at how the responses to one prompt differ"})
_PAIRS = Traits(provides={"pairs"}, needs={"siblings": "it pairs two responses to one prompt"})


def mask_truncated(groups: Sequence[Group]) -> list[Group]:
    """A cut-off response stays in its baseline, but leaves the loss and its denominator."""
    return [group.untrained(lambda rollout: rollout.truncated) for group in groups]


@_MIXED
def mixed_verdicts(groups: Sequence[Group]) -> list[Group]:
    """Keeps groups with both right and wrong responses, whatever shaping did to their values."""
    return [group for group in groups if 0 < (group.accuracy or 0) < 1]


def accuracy_band(groups: Sequence[Group], *, low: Share = 0.2, high: Share = 0.8) -> list[Group]:
    """Keeps groups whose share of right responses lies between the bounds, inclusive."""
    return [g for g in groups if g.accuracy is not None and low <= g.accuracy <= high]


def balanced(groups: Sequence[Group], *, limit: Share = 0.6) -> list[Group]:
    """Drops a group if |Σ R| / G is above the limit: nearly all won, or lost (Writing-Zero)."""
    return [g for g in groups if abs(fmean(score.value or 0 for score in g.scores)) <= limit]


def value_gap(groups: Sequence[Group], *, above: float = 0.1) -> list[Group]:
    """Keeps groups whose best and worst values differ by more than this (TreeRPO)."""
    values = ([s.value for s in group.scores if s.value is not None] for group in groups)
    return [g for g, v in zip(groups, values, strict=True) if v and max(v) - min(v) > above]


@_MIXED
def zero_uniform(groups: Sequence[Group]) -> list[Group]:
    """A group that is all right or all wrong gets no advantage, but stays in the denominator."""
    return [
        group if mixed_verdicts([group]) else replace(group, advantages=(0.0,) * len(group.scores))
        for group in groups
    ]


@Traits(needs={"unreasoned": "it compares responses with and without reasoning"})
def reasoning_helps(groups: Sequence[Group]) -> list[Group]:
    """Drops a group if each reasoned response is worse than every unreasoned one (RAIF).

    A response that an earlier selector has masked is not compared.
    """

    def values(group: Group, *, reasoned: bool) -> list[float]:
        return [
            score.parts.get("unshaped", score.value)
            for rollout, score in zip(group.rollouts, group.scores, strict=True)
            if score.value is not None
            and any(rollout.trainable)
            and rollout.trainable[0] == reasoned
        ]

    return [
        group
        for group in groups
        if max(values(group, reasoned=True), default=math.inf)
        >= min(values(group, reasoned=False), default=-math.inf)
    ]


@_COMPARES
def entropy_band(groups: Sequence[Group], *, low: Share = 0.0, high: Share = 1.0) -> list[Group]:
    """Keeps groups whose answers' entropy lies strictly between these shares of log G (EMPO)."""

    def share(group: Group) -> float:
        pairs = zip(group.rollouts, group.scores, strict=True)
        entropy = semantic_entropy([answer_in(*pair, group.task) for pair in pairs])
        return round(entropy / math.log(len(group.scores)), 9)

    return [group for group in groups if len(group.scores) > 1 and low < share(group) < high]


@_COMPARES
@dataclass(kw_only=True)
class RunningSpread:
    """Drops groups whose rewards' std is under a share of its running mean (RLPR).

    The mean leaves out the first `warmup` steps, and is applied after as many more.
    """

    share: Share = 0.5
    decay: Share = 0.99
    warmup: NonNegativeInt = 5

    def __post_init__(self) -> None:
        self._mean: float | None = None
        self._threshold = 0.0

    def __call__(self, groups: Sequence[Group]) -> list[Group]:
        return [group for group in groups if _spread(group) >= self._threshold]

    def observe(self, step: Step) -> dict[str, float]:
        if step.number > self.warmup and step.sampled:
            latest = fmean(map(_spread, step.sampled))
            before = latest if self._mean is None else self._mean
            self._mean = self.decay * before + (1 - self.decay) * latest
            if step.number >= 2 * self.warmup:
                self._threshold = self.share * self._mean
        return {"spread_threshold": self._threshold}

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self._mean, "threshold": self._threshold}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._mean, self._threshold = state["mean"], state["threshold"]


@Traits(needs={"reference-ranks": "it reads how each reference's tokens ranked"})
def within_reach(
    groups: Sequence[Group], *, top_k: PositiveInt = 10, drop: Share = 0.25
) -> list[Group]:
    """Drops references that are too hard, then those that reasoning matters least to (DRO).

    Too hard means that no response brings the worst tokens within the `top_k` likeliest.
    """

    def part(name: str, group: Group) -> list[float]:
        return [score.parts[name] for score in group.scores if name in score.parts]

    reached = [g for g in groups if any(rank < top_k for rank in part("worst_rank", g))]
    by_spread = sorted(reached, key=lambda group: max(part("spread", group)))
    return by_spread[int(drop * len(reached)) :]


def _spread(group: Group) -> float:
    values = _values(group).values()
    return stdev(values) if len(values) > 1 else 0.0


@_PAIRS
def best_and_worst(groups: Sequence[Group]) -> list[Group]:
    """The responses with the highest and the lowest reward. A tie says nothing, and is dropped."""
    return [
        _pair(group, max(values, key=values.__getitem__), min(values, key=values.__getitem__))
        for group, values in zip(groups, map(_values, groups), strict=True)
        if len(set(values.values())) > 1
    ]


@_PAIRS
def matched_pair(
    groups: Sequence[Group],
    *,
    min_gap: PositiveFloat = 0.1,
    max_length_gap: NonNegativeFloat = 0.1,
) -> list[Group]:
    """The best response that beats one of about its length by `min_gap`, and one that it beats.

    `max_length_gap` is a share of the shorter one's tokens (Quote-Tuning).
    """

    def pairs(group: Group) -> Iterator[Group]:
        values = _values(group)
        losers = random.Random(derive_seed(group.id)).sample(list(values), len(values))
        for winner in sorted(values, key=values.__getitem__, reverse=True):
            for loser in losers:
                short, long = sorted(group.rollouts[i].length for i in (winner, loser))
                gap = round(values[winner] - values[loser], 9)  # 0.3 − 0.2 is just under 0.1
                if gap >= min_gap and long - short <= max_length_gap * short:
                    yield _pair(group, winner, loser)

    return [pair for group in groups if (pair := next(pairs(group), None))]


def _values(group: Group) -> dict[int, float]:
    return {i: score.total for i, score in enumerate(group.scores) if score.total is not None}


def _pair(group: Group, chosen: int, rejected: int) -> Group:
    return replace(
        group,
        rollouts=(group.rollouts[chosen], group.rollouts[rejected]),
        scores=(group.scores[chosen], group.scores[rejected]),
        advantages=(1.0, -1.0),
    )
