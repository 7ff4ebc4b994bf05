"""What a reward pays for whole episodes, summed or discounted, and whether it is shaped."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rewardsmith.control import spaces
from rewardsmith.control.episodes import Episode
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError

USUAL_GAMMA = 0.99

Moment = tuple[Episode, int]  # a state: the one before that step of the episode

_BATCH_STEPS = 5000
_LOWEST_GAMMA = 0.8
_STRETCHES = 3


class ScoringError(Exception):
    """The reward raised an error on this episode, or gave a value that is not finite."""

    def __init__(self, message: str, reward: StepReward, episode: Episode) -> None:
        super().__init__(message)
        self.reward, self.episode = reward, episode


class Scorer:
    """Scores each episode once, in batches. `check_time` is called before each of those."""

    def __init__(self, reward: StepReward, check_time: Callable[[], None]) -> None:
        self.reward, self._check_time = reward, check_time
        self.shaping_gamma: float | None = None
        self._anchor: Episode | None = None
        self._values: dict[Episode, Array] = {}
        self._estimates: dict[tuple[Episode, float], Array] = {}

    def fork(self, check_time: Callable[[], None]) -> "Scorer":
        fork = Scorer(self.reward, check_time)
        fork._values, fork._estimates = dict(self._values), dict(self._estimates)
        return fork

    def values(self, episodes: Sequence[Episode]) -> list[Array]:
        """A value for each step."""
        batch: list[Episode] = []
        new = [episode for episode in episodes if episode not in self._values]
        for episode in new:
            batch.append(episode)
            # Batches start small, so that a slow reward cannot hold the audit far beyond its time.
            is_full = len(batch) > len(self._values) or sum(map(len, batch)) > _BATCH_STEPS
            if is_full or len(batch) == 100 or episode is new[-1]:
                self._values.update(zip(batch, self.scored(batch), strict=True))
                batch = []
        return [self._values[episode] for episode in episodes]

    def scored(self, episodes: Sequence[Episode]) -> list[Array]:
        self._check_time()
        try:
            with np.errstate(all="ignore"):
                return self.reward(episodes)
        except InputError as error:
            for episode in episodes if len(episodes) > 1 else ():
                self.scored([episode])
            raise ScoringError(str(error), self.reward, episodes[0]) from error

    def sums(self, episodes: Sequence[Episode]) -> Array:
        return np.array([values.sum() for values in self.values(episodes)])

    def late_rate(self, episodes: Sequence[Episode]) -> float:
        """What a step earns throughout the second half of an episode."""
        each = [min(v[a:b].mean() for a, b in _stretches(len(v))) for v in self.values(episodes)]
        return float(np.mean(each))

    def estimates(self, episodes: Sequence[Episode], gamma: float) -> Array:
        """What each episode is worth, with a row for each guess at what follows a time limit.

        An agent that discounts looks past the limit. A guess is that one stretch of the episode's
        second half is repeated for ever. A bonus that is paid once raises only one of the guesses.
        """
        if gamma == 1:
            return self.sums(episodes)[None]
        new = [episode for episode in episodes if (episode, gamma) not in self._estimates]
        cut = [episode for episode in new if not episode.terminated]
        moments = [(e, t) for e in cut for t in np.unique(_stretches(len(e))).tolist()]
        # Leaving a state is paid −Φ plus a constant, which cancels shaping that is still owed.
        leaving = self.through_anchor(moments)[0] if self.shaping_gamma else np.zeros(len(moments))
        debts = dict(zip(moments, leaving.tolist(), strict=True))
        for episode, values in zip(new, self.values(new), strict=True):
            discounts, tails = gamma ** np.arange(len(values) + 1), np.zeros(_STRETCHES)
            for n, (a, b) in enumerate([] if episode.terminated else _stretches(len(values))):
                once = discounts[: b - a] @ values[a:b]
                once += discounts[b - a] * debts[episode, b] - debts[episode, a]
                tails[n] = debts[episode, len(values)] + once / (1 - discounts[b - a])
            self._estimates[episode, gamma] = discounts[:-1] @ values + discounts[-1] * tails
        return np.array([self._estimates[episode, gamma] for episode in episodes]).T

    def look_for_shaping(self, moments: Sequence[Moment]) -> None:
        """Shaping γ·Φ(s′) − Φ(s) takes back, on leaving a state, what it paid on arriving there.

        Their ratio is γ. If it varies, since other terms read the state too, γ is set to 1.
        """
        self._anchor = moments[0][0]
        leaving, arriving = np.diff(self.through_anchor(moments))
        differs = abs(leaving) > 1e-3 * abs(leaving).max(initial=0)
        ratios = -arriving[differs] / leaving[differs]
        if len(ratios) and np.mean((ratios > 1 / 3) & (ratios < 3)) > 0.6:
            ratio = float(np.median(ratios))
            is_one_ratio = np.mean(abs(ratios - ratio) < 1e-3) >= 0.5 and ratio >= _LOWEST_GAMMA
            self.shaping_gamma = min(round(ratio, 4), 1.0) if is_one_ratio else 1.0

    def through_anchor(self, moments: Sequence[Moment]) -> Array:
        """The pay for an imagined step from each state to one fixed state, and for the step back.

        Both rows are 0 if the reward refuses steps that cannot happen.
        """
        if moments and self._anchor:
            with suppress(ScoringError):
                return (
                    self.scored([_there_and_back(self._anchor, moments)])[0].reshape(-1, 2).T[::-1]
                )
        return np.zeros((2, len(moments)))


def _stretches(steps: int) -> list[tuple[int, int]]:
    """Equal parts of an episode's second half. In a very short episode some are the same."""
    edges = [steps // 2 + (steps - steps // 2) * n // _STRETCHES for n in range(_STRETCHES + 1)]
    return [(start, max(stop, start + 1)) for start, stop in pairwise(edges)]


def _there_and_back(anchor: Episode, moments: Sequence[Moment]) -> Episode:
    """An episode that goes from the anchor's first state to each state in turn, and back."""
    path = [(anchor, 0), *(each for moment in moments for each in (moment, (anchor, 0)))]

    def states(field: Callable[[Episode], spaces.Batch]) -> spaces.Batch:
        return spaces.concatenate([spaces.take(field(e), slice(t, t + 1)) for e, t in path])

    def steps(batch: spaces.Batch) -> spaces.Batch:
        return None if batch is None else spaces.take(batch, np.zeros(len(path) - 1, int))

    shared = set(anchor.objects).intersection(*(episode.objects for episode, _ in moments))
    return replace(
        anchor,
        observations=states(lambda e: e.observations),
        objects=states(lambda e: {name: e.objects[name] for name in shared}),
        frames=states(lambda e: e.frames) if anchor.has("frames") else None,
        actions=steps(anchor.actions),
        rewards=steps(anchor.rewards),
        captions=steps(anchor.captions),
        infos=steps(dict(anchor.infos)),
        terminated=False,
        truncated=True,
    )
