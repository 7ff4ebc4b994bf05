"""Q-learning over combinations of factors, one factor at a time, as in GraphOmni (Xu et al. 2025).

A state is the levels chosen so far, an action is a level of the next factor, and the last action
is paid the combination's score. Each step's Q is linear in the levels, so that what is learnt of
one combination carries over to those that share a level with it.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rewardsmith.mechanisms.arrays import Floats

Combination = tuple[int, ...]

_RIDGE = 0.5
_DECAY, _LEAST_EXPLORATION = 0.9, 0.2  # of ε, from one episode to the next
# After so many in a row it picks at random, since ε seldom changes many factors at once.
_MOST_REPEATS = 100


def q_learning(
    levels: Sequence[int], score: Callable[[Combination], float], tries: int, seed: int = 0
) -> dict[Combination, float]:
    """The scores of `tries` combinations. `levels` has the number of levels of each factor.

    A combination that comes up again costs nothing. One whose score is NaN teaches nothing.
    """
    rng, epsilon, repeats = np.random.default_rng(seed), 1.0, 0
    scores: dict[Combination, float] = {}
    values = action_values(levels, scores)
    while len(scores) < min(tries, math.prod(levels)):
        chance = epsilon if repeats < _MOST_REPEATS else 1.0
        chosen = tuple(
            int(rng.integers(len(q)) if rng.random() < chance else _any_best(q, rng))
            for q in values
        )
        epsilon = max(epsilon * _DECAY, _LEAST_EXPLORATION)
        repeats = repeats + 1 if chosen in scores else 0
        if chosen not in scores:
            scores[chosen] = score(chosen)
            values = action_values(levels, scores)
    return scores


def action_values(levels: Sequence[int], scores: Mapping[Combination, float]) -> list[Floats]:
    """For each factor, what each of its levels adds to Q, by fitted Q-iteration on all episodes.

    From the last step back, Q_t is the ridge regression of the score, or else of max_a Q_(t+1).
    """
    known = {combination: s for combination, s in scores.items() if not math.isnan(s)}
    if not known:
        return [np.zeros(count) for count in levels]
    choices, targets = np.array([*known]), np.array([*known.values()])
    one_hot = [np.eye(count)[choices[:, factor]] for factor, count in enumerate(levels)]
    values: list[Floats] = []
    for step in reversed(range(len(levels))):
        x = np.hstack(one_hot[: step + 1])
        # Centred, so that a level that was never tried counts as an average one.
        weights = np.linalg.solve(
            x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ (targets - targets.mean())
        )
        of_state, of_action = np.split(weights, [x.shape[1] - levels[step]])
        targets = targets.mean() + x[:, : len(of_state)] @ of_state + of_action.max()
        values.insert(0, of_action)
    return values


def _any_best(values: Floats, rng: np.random.Generator) -> int:
    return int(rng.choice(np.flatnonzero(values == values.max())))
