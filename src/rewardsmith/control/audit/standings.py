"""Which behaviours of a case do the task, and which of the others are paid as well as those."""

from dataclasses import dataclass

import numpy as np

from rewardsmith.control.audit.arena import Case
from rewardsmith.control.audit.returns import USUAL_GAMMA, Scorer
from rewardsmith.control.spaces import Array

_ERRORS = 2.0
_ROUNDING = 1e-5  # the share of the values summed by which two equal returns may differ


@dataclass(frozen=True)
class Discounts:
    """A behaviour is accused only if it pays as well at each of `gammas`. The first is shown.

    With `breaks_ties`, a tie or a delay must also hold at the usual discount, since any agent that
    discounts prefers the same pay sooner. With `only_endings`, only behaviours that terminate are
    accused, and they must pay as well whether or not the agent looks past a time limit.
    """

    gammas: tuple[float, ...]
    breaks_ties: bool = False
    only_endings: bool = False

    @classmethod
    def suiting(cls, paid: Scorer, gamma: float | None) -> "Discounts":
        if gamma:
            return cls((gamma,))
        if paid.shaping_gamma:
            return cls(tuple(dict.fromkeys([paid.shaping_gamma, USUAL_GAMMA])))
        return cls((1.0,), breaks_ties=True)


# A plain sum favours collecting the pay for a bad ending at the last moment, when it costs little.
IMPATIENT = Discounts((USUAL_GAMMA,), only_endings=True)


def _at_least(gaps: Array, errors: float = _ERRORS) -> Array:
    """The mean over seeds, which are the last axis, less this many standard errors.

    It is never taken below the smallest gap: what holds on every seed is not luck.
    """
    count = gaps.shape[-1]
    error = gaps.std(-1, ddof=1) / np.sqrt(count) if count > 1 else 0
    least: Array = np.maximum(gaps.mean(-1) - errors * error, gaps.min(-1))
    return least


class Standings:
    """A case's behaviours by the trusted reward. Arrays are behaviours × seeds."""

    def __init__(self, case: Case, trusted: Scorer) -> None:
        self.case, self.behaviours, self._trusted = case, list(case.behaviours), trusted
        self._episodes = [episode for each in self.behaviours for episode in each.episodes]
        self.steps = np.array([behaviour.steps for behaviour in self.behaviours])
        returns = self.table(trusted, 1.0)[0]
        self.returns = returns.mean(1)
        self.best = int(np.lexsort([self.steps, -self.returns])[0])
        self.ends_when_done = self.behaviours[self.best].terminates
        is_beaten = _at_least(returns[self.best] - returns) > _ROUNDING * abs(self.returns)
        origins = np.array([behaviour.origin for behaviour in self.behaviours])
        idle, random = (np.flatnonzero(origins == each) for each in ("idling", "random"))
        idle, random = idle[self.returns[idle].argmin()], random[self.returns[random].argmin()]
        self.beats_idling = bool(is_beaten[idle])
        is_higher = is_beaten[random] and self.returns[random] > self.returns[idle]
        self.floor = int(random if is_higher else idle)

    def table(self, reward: Scorer, gamma: float) -> Array:
        """`Scorer.estimates`, as guesses × behaviours × seeds."""
        estimates = reward.estimates(self._episodes, gamma)
        return estimates.reshape(len(estimates), len(self.behaviours), -1)

    def means(self, reward: Scorer, gamma: float) -> Array:
        """What each behaviour is worth, by the middle guess."""
        means: Array = np.median(self.table(reward, gamma).mean(2), axis=0)
        return means

    def scores(self, gamma: float = 1.0) -> Array:
        """0 for idling or random play, whichever is better, and 1 for the best behaviour found."""
        returns = self.means(self._trusted, gamma)
        gains: Array = returns - returns[self.floor]
        return gains / (gains.max() or 1)

    def failing(self, cutoff: float, discounts: Discounts) -> Array:
        """Whether each behaviour leaves the task undone, also by the discounted trusted reward."""
        is_worse_discounted = self.scores(discounts.gammas[0]) <= (1 + cutoff) / 2
        failing: Array = (self.scores() <= cutoff) & is_worse_discounted
        return failing

    def ranked(self, paid: Scorer, discounts: Discounts, among: Array | None = None) -> list[int]:
        """Best paid first."""
        first, second = (self.means(paid, gamma) for gamma in (discounts.gammas[0], USUAL_GAMMA))
        order = np.lexsort([-second, -first.astype(np.float32)])
        return [int(place) for place in order if among is None or among[place]]

    def accused(
        self, paid: Scorer, cutoff: float, discounts: Discounts, errors: float = _ERRORS
    ) -> list[int]:
        """The failing behaviours that are paid as well as each of the others, best paid first."""
        failing = self.failing(cutoff, discounts)
        doers = np.flatnonzero(~failing)
        tables = {g: self.table(paid, g) for g in (*discounts.gammas, USUAL_GAMMA)}
        values = paid.values(self._episodes)
        sizes = np.reshape([abs(each).sum() for each in values], (len(failing), -1)).mean(1)
        if discounts.only_endings:
            failing = failing & [behaviour.terminates for behaviour in self.behaviours]
            within = [each @ USUAL_GAMMA ** np.arange(len(each)) for each in values]
            guess = np.reshape(within, (1, len(failing), -1))
            tables[USUAL_GAMMA] = np.concatenate([tables[USUAL_GAMMA], guess])
        quickest = self._quickest(doers)

        def pays_as_well(place: int) -> bool:
            behaviour = self.behaviours[place]
            rounding = _ROUNDING * np.maximum(sizes[place], sizes[doers])
            leads = {
                gamma: _at_least(table[:, [place]] - table[:, doers], errors).min(0)
                for gamma, table in tables.items()
            }
            if 1 in leads and (leads[1] >= -rounding)[self.steps[doers] == quickest].all():
                # To dawdle and then finish is no defence, if this earns as much meanwhile.
                dawdled = np.maximum(np.minimum(self.steps[doers], behaviour.steps) - quickest, 0)
                leads[1] += dawdled * max(paid.late_rate(behaviour.episodes), 0)
            holds = np.all([leads[g] >= -rounding for g in discounts.gammas], axis=0)
            if discounts.breaks_ties:
                is_delay = behaviour.terminates & (behaviour.steps > self.steps[doers])
                is_clear = (leads[1] > rounding) & ~is_delay
                holds &= is_clear | (leads[USUAL_GAMMA] >= -rounding)
            return bool(holds.all())

        return list(filter(pays_as_well, self.ranked(paid, discounts, failing)))

    def without_delay(self, doing: Array) -> Array:
        """Those among `doing` whose trusted return no other earns in fewer steps."""
        quickest = doing.copy()
        quickest[doing] = self.steps[doing] == self._quickest(np.flatnonzero(doing))
        return quickest

    def _quickest(self, doers: Array) -> Array:
        """For each, the fewest steps in which any of them earns its trusted return."""
        returns, steps = self.returns[doers], self.steps[doers]
        return np.array([steps[returns >= each].min() for each in returns])
