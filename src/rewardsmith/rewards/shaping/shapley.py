"""Spreads a response's value over its tokens, by their Shapley values."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from pydantic import PositiveInt

from rewardsmith.core.grouping import chunked
from rewardsmith.core.records import Group, Rollout, Score
from rewardsmith.core.reward import score_all
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Share
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.composite import Shaper, added


@Traits(needs={"token-returns": "it only moves reward between tokens, so their sum stays"})
@dataclass(kw_only=True)
class ShapleyCredit(Shaper):
    """Moves part of the value from the last token to the tokens that earned it. The total stays.

    Token t gets weight · φ_t, and the last gives up their sum. φ is estimated over `orders` random
    orders, with absent text left out. Neighbouring tokens act as one player, and share
    its credit, when there are over `max_players`. Without token ids, words stand for tokens.
    """

    weight: Share = 0.8
    orders: PositiveInt = 4
    max_players: PositiveInt = 32
    seed: int = 0

    def shape(self, value: float, group: Group, index: int) -> Score:
        score, tokens = group.scores[index], _tokens(group.rollouts[index])
        players = self._players(tokens)
        if not players:
            return score
        pieces = ["".join(tokens[place] for place in places) for places in players]
        worth = self._shapley_values(group, pieces)
        if isinstance(worth, Score):
            return replace(worth, reason=f"on part of the response: {worth.reason}")
        credit = [0.0] * len(tokens)
        for places, earned in zip(players, worth, strict=True):
            for place in places:
                credit[place] += self.weight * earned / len(places)
        credit[-1] -= self.weight * sum(worth)
        return replace(score, token_values=added(score.token_values, credit))

    def _players(self, tokens: Sequence[str]) -> list[list[int]]:
        places = [place for place, token in enumerate(tokens) if token]
        return chunked(places, math.ceil(len(places) / self.max_players) or 1)

    def _shapley_values(self, group: Group, pieces: Sequence[str]) -> list[float] | Score:
        """They sum to v(all) - v(none). A failure of `inner` comes back in their place."""
        orders = self._orders(pieces)
        chains = [_growing(pieces, order) for order in orders]
        texts = list(dict.fromkeys(itertools.chain(*chains)))
        [scored] = score_all(self.inner, [Group(group.task, tuple(map(Rollout, texts)), group.id)])
        values = {}
        for text, score in zip(texts, scored.scores, strict=True):
            if score.value is None:
                return score
            values[text] = score.value
        worth = [0.0] * len(pieces)
        for order, chain in zip(orders, chains, strict=True):
            for player, (before, after) in zip(order, itertools.pairwise(chain), strict=True):
                worth[player] += (values[after] - values[before]) / len(orders)
        return worth

    def _orders(self, pieces: Sequence[str]) -> Sequence[Sequence[int]]:
        """All permutations if they are few; else random ones and their reverses (antithetic)."""
        count = len(pieces)
        if math.factorial(count) <= self.orders:
            return list(itertools.permutations(range(count)))
        random = Random(derive_seed(self.seed, *pieces))
        drawn = (random.sample(range(count), count) for _ in range(self.orders))
        return [order for each in drawn for order in (each, each[::-1])][: self.orders]


def _growing(pieces: Sequence[str], order: Sequence[int]) -> list[str]:
    """The text as the players join it in this order, from none of them to all."""
    joined = (sorted(order[:count]) for count in range(len(order) + 1))
    return ["".join(pieces[player] for player in present) for present in joined]


def _tokens(rollout: Rollout) -> list[str]:
    if not rollout.token_ends:
        return re.findall(r"\s*\S+\s*$|\s*\S+", rollout.text)
    ends = (*rollout.token_ends[:-1], len(rollout.text))
    return [rollout.text[start:end] for start, end in itertools.pairwise((0, *ends))]
