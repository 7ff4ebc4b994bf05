"""95% intervals: clustered by problem, or of independent trials (`Rate`).

Samples of one problem are not independent, so each function takes one number per problem, such
as the share of its samples that were right. `benchmarks/coverage.py` measures their coverage.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Self

_Z = NormalDist().inv_cdf(0.975)
_FEW_DEGREES = {1: 12.7062, 2: 4.3027, 3: 3.1824}  # where the series below is not yet accurate


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure, its interval, and how many problems it rests on."""

    value: float
    low: float
    high: float
    problems: int

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def share(values: Sequence[float], weights: Sequence[float] | None = None) -> Estimate:
    """The mean of values between 0 and 1.

    This is Wilson's interval at the number of independent trials that would vary as much as
    these problems do. For values that are all 0 or 1, that is the number of problems.
    """
    weights = weights or [1.0] * len(values)
    centre = fmean(values, weights)
    heaviest = max(weights)
    squares = [(weight / heaviest) ** 2 for weight in weights]
    observed = math.fsum(w * (x - centre) ** 2 for x, w in zip(values, squares, strict=True))
    widest = sum(squares) * centre * (1 - centre)
    # A few problems may miss the rare one that is always solved, so lean towards the widest.
    dispersion = (observed + 0.1) / (widest + 0.1)
    trials = sum(weights) ** 2 / math.fsum(w * w for w in weights) / dispersion
    return Estimate(centre, *wilson(centre, trials), len(values))


def wilson(rate: float, trials: float) -> tuple[float, float]:
    """Wilson's score interval, which stays honest at 0, at 100% and on few trials."""
    slack = _Z**2 / trials
    middle = (rate + slack / 2) / (1 + slack)
    radius = math.sqrt(slack * rate * (1 - rate) + slack**2 / 4) / (1 + slack)
    # The ends are exact; rounding would leave them a hair away from 0 and 1.
    return 0.0 if rate == 0 else middle - radius, 1.0 if rate == 1 else middle + radius


def mean(values: Sequence[float]) -> Estimate:
    """The mean of any values, with Student's interval. One value gives no width."""
    unit, count = _unit_of(values), len(values)
    values = [value / unit for value in values]
    return _times(unit, _around(fmean(values), _radius(_squares(values), count), count))


def positive_mean(values: Sequence[float]) -> Estimate:
    """The mean of values such as lengths, whose long tail makes the interval reach further up."""
    plain = mean(values)
    factor = math.exp((plain.high - plain.value) / plain.value) if plain.value else 1.0
    return Estimate(plain.value, plain.value / factor, plain.value * factor, plain.problems)


def difference(before: Sequence[float], after: Sequence[float], *, limit: float = 1.0) -> Estimate:
    """The mean of after - before on the same problems. No change can be larger than `limit`."""
    unit = _unit_of([*before, *after])
    changes, limit = [b / unit - a / unit for a, b in zip(before, after, strict=True)], limit / unit
    count, moved = len(changes), [change**2 for change in changes if change]
    if count == 1:
        radius = 2 * limit
    elif not moved:
        radius = 3 * limit / count  # the rule of three: a change this common would have been seen
    else:
        # Half a typical change more, since a few changes that agree by chance show no spread.
        radius = _radius(_squares(changes) + fmean(moved) / 2, count)
    centre, radius = fmean(changes), radius if math.isfinite(radius) else 0.0
    low, high = max(centre - radius, -limit), min(centre + radius, limit)
    return _times(unit, Estimate(centre, low, high, count))


def unpaired(before: Estimate, after: Estimate) -> Estimate:
    """after - before for independent estimates, from their own intervals (Newcombe 1998)."""
    centre = after.value - before.value
    below = math.hypot(after.value - after.low, before.high - before.value)
    above = math.hypot(after.high - after.value, before.value - before.low)
    found = Estimate(centre, centre - below, centre + above, min(before.problems, after.problems))
    return _times(1.0, found)


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate | None:
    """The ratio of two means on the same problems, such as two gains, by Fieller's method.

    None if the denominator cannot be told from zero, for then no interval bounds the ratio.
    """
    count, top, bottom = len(numerators), fmean(numerators), fmean(denominators)
    if count < 2:
        return None
    scale = _radius(1.0, count) ** 2
    pairs = zip(numerators, denominators, strict=True)
    # The ends are the values of r at which the mean of (x - r y) just differs from zero.
    a = bottom**2 - scale * _squares(denominators)
    b = top * bottom - scale * math.fsum((x - top) * (y - bottom) for x, y in pairs)
    c = top**2 - scale * _squares(numerators)
    if a <= 0:
        return None
    root = math.sqrt(max(b * b - a * c, 0.0))
    return Estimate(top / bottom, (b - root) / a, (b + root) / a, count)


def of_means(statistic: Callable[..., float], *columns: Sequence[float]) -> Estimate:
    """Any smooth function of the means of paired columns, with a jackknife interval."""
    count, totals = len(columns[0]), [math.fsum(column) for column in columns]
    value = statistic(*(total / count for total in totals))
    if count < 2:
        return _around(value, 0.0, count)
    without_each = [
        statistic(*((total - x) / (count - 1) for total, x in zip(totals, row, strict=True)))
        for row in zip(*columns, strict=True)
    ]
    return _around(value, (count - 1) * _radius(_squares(without_each), count), count)


def t_quantile(degrees: int) -> float:
    """The 97.5% point of Student's t, by the Cornish-Fisher expansion."""
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return _FEW_DEGREES.get(degrees) or sum(t / degrees**power for power, t in enumerate(terms))


def _unit_of(values: Sequence[float]) -> float:
    """A power of two to divide them by, which prevents overflow and changes no rounding."""
    return 2.0 ** (math.frexp(max(1.0, *map(abs, values)))[1] - 1)


def _times(unit: float, found: Estimate) -> Estimate:
    """The estimate times `unit`, kept finite since JSON has no infinity."""
    most, figures = sys.float_info.max, (found.value, found.low, found.high)
    value, low, high = (min(max(unit * figure, -most), most) for figure in figures)
    return Estimate(value, low, high, found.problems)


def _squares(values: Sequence[float]) -> float:
    """Σ (value − mean)²."""
    centre = fmean(values)
    return math.fsum((value - centre) ** 2 for value in values)


def _radius(squares: float, count: int) -> float:
    """Half the width of Student's interval for a mean."""
    return t_quantile(count - 1) * math.sqrt(squares / (count * (count - 1))) if count > 1 else 0.0


def _around(centre: float, radius: float, count: int) -> Estimate:
    return Estimate(centre, centre - radius, centre + radius, count)


@dataclass(frozen=True, slots=True)
class Rate:
    """How often something happened in independent trials, with its Wilson interval."""

    count: int
    total: int
    low: float
    high: float

    @classmethod
    def of(cls, count: int, total: int) -> Self:
        return cls(count, total, *wilson_interval(count, total))

    @classmethod
    def among(cls, outcomes: Iterable[bool]) -> Self:
        """The rate of true outcomes."""
        happened = list(outcomes)
        return cls.of(sum(happened), len(happened))

    @property
    def share(self) -> float:
        return self.count / self.total if self.total else 0.0

    def __str__(self) -> str:
        if not self.total:
            return "no cases"
        interval = f"{_percent(self.low)} to {_percent(self.high)}"
        return f"{self.count:,}/{self.total:,} = {_percent(self.share)} ({interval})"


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    if not 0 <= count <= total:
        raise ValueError(f"{count} out of {total} is not a rate")
    return wilson(count / total, total) if total else (0.0, 1.0)


def _percent(share: float) -> str:
    """A decimal place near either end, so that a rare event does not read as none."""
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"
