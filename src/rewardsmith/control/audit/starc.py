"""The STARC distance between two rewards (Skalse et al. 2024), on the steps that were seen."""

import itertools

import numpy as np

from rewardsmith.control.audit.planning import TransitionTable
from rewardsmith.control.audit.returns import Scorer
from rewardsmith.control.audit.search import Search
from rewardsmith.control.spaces import Array

_MOST_CELLS = 800
_SAMPLED_STEPS, _SAMPLED_ENDS = 2000, 100
_MOST_SQUARED = 8


def starc_distance(first: Array, second: Array, shapings: Array) -> float | None:
    """‖s(first) − s(second)‖, where s(R) = c(R) / ‖c(R)‖, or 0 if c(R) is 0.

    Each column of `shapings` is γ·Φ(s′) − Φ(s) for one potential. c(R) is R less the mix of those
    that is nearest to it: the canonicalisation that is minimal for the L2 norm. There is no
    distance if nothing is left of `second`.
    """
    rewards = np.stack([first, second], axis=1)
    shapings = shapings / np.maximum(np.linalg.norm(shapings, axis=0), 1e-300)
    canonical = rewards - shapings @ np.linalg.lstsq(shapings, rewards, rcond=1e-9)[0]
    sizes = np.linalg.norm(canonical, axis=0)
    is_left = sizes > 1e-6 * np.linalg.norm(rewards, axis=0)
    units = canonical / np.where(is_left, sizes, np.inf)
    return float(np.linalg.norm(units[:, 0] - units[:, 1])) if is_left[1] else None


def distance_from_trusted(search: Search, paid: Scorer, gamma: float) -> float | None:
    """There is none for a reward that depends on more than one step."""
    if any(each.reward.timing != "markov" for each in (paid, search.trusted)):
        return None
    episodes, table = search.arena.episodes, search.table
    table.update(episodes)
    rewards = [np.concatenate(each.values(episodes)) for each in (paid, search.trusted)]
    if table.states.are_exact and table.size <= _MOST_CELLS:
        used, shapings = table.counts > 0, _of_cells(table, gamma)
        rewards = [table.means(each) for each in rewards]
    else:
        rng, ends = search.arena.rng, np.flatnonzero(table.ends)
        sample = rng.permutation(len(table.ends))[:_SAMPLED_STEPS]
        used = np.union1d(sample, rng.permutation(ends)[:_SAMPLED_ENDS])
        shapings = _of_features(search, paid, used, gamma)
    if not table.ends.any():  # a constant changes nothing, with or without a discount
        shapings = np.column_stack([shapings, np.ones(len(shapings))])
    return starc_distance(rewards[0][used], rewards[1][used], shapings)


def _of_cells(table: TransitionTable, gamma: float) -> Array:
    """A potential for each state, with the expectation over s′ taken for each state and action."""
    tried = np.flatnonzero(table.counts)
    shapings = np.zeros((len(tried), table.size))
    shapings[np.searchsorted(tried, table.sources), table.targets] = gamma * table.chances
    shapings[np.arange(len(tried)), tried % table.size] -= 1
    return shapings


def _of_features(search: Search, paid: Scorer, steps: Array, gamma: float) -> Array:
    """Potentials that are quadratic in the observation, and those that the reward itself shows."""
    episodes = search.arena.episodes
    firsts = np.cumsum([0, *map(len, episodes)])
    numbers = np.searchsorted(firsts, steps, side="right") - 1
    moments = [(episodes[n], int(step - firsts[n])) for n, step in zip(numbers, steps, strict=True)]
    moments += [(episode, t + 1) for episode, t in moments]
    features = {e: search.states.features(e.observations) for e in dict(moments)}
    linear = np.array([features[episode][t] for episode, t in moments]).T
    pairs = itertools.combinations_with_replacement(linear[:_MOST_SQUARED], 2)
    columns = [np.ones(len(moments)), *linear, *(a * b for a, b in pairs)]
    before, after = np.split(np.column_stack([*columns, *paid.through_anchor(moments)]), 2)
    shapings: Array = gamma * after * ~search.table.ends[steps, None] - before
    return shapings
