"""The stage `tune`: Bayesian optimisation of one setting, by the held-out reward of pilot runs."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Annotated

import numpy as np
from pydantic import Field

from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import nest
from rewardsmith.mechanisms.arrays import Floats
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.pipelines.stages.train import check_training, held_out_reward, pilot_of

_FIRST = (0.5, 0.0, 1.0)  # as shares of the way from `low` to `high`
_GRID = np.linspace(0, 1, 21)
_LENGTH_SCALE, _NOISE = 0.3, 0.1  # of the Gaussian process; the noise is a share of the variance


def check_tuning(stage: Stage) -> None:
    low, high = stage.options.get("low", 0), stage.options.get("high", 1)
    if not stage.run.stages[stage.name].into:
        raise InputError("name the setting to tune as `into`")
    if low >= high:
        raise InputError("low must be below high")
    for value in (low, high):
        check_training(_pilot(stage, "check", value))


@HandsOn("", check_tuning)
def tune(
    stage: Stage,
    *,
    low: float = 0.0,
    high: float = 1.0,
    trials: Annotated[int, Field(ge=2, le=len(_GRID))] = 6,
) -> Product:
    """Tries the middle and both ends, and then the values of highest expected improvement."""
    places, pilots, tokens = list[float](), list[dict[str, float]](), 0
    for number in range(trials):
        rewards = [pilot["reward"] for pilot in pilots]
        places.append(_FIRST[number] if number < len(_FIRST) else next_place(places, rewards))
        value = round(low + places[-1] * (high - low), 12)
        reward, spent = held_out_reward(_pilot(stage, f"pilot-{number + 1}", value))
        pilots.append({"value": value, "reward": reward})
        tokens += spent
    stage.write_json("pilots.json", {"pilots": pilots})
    if len(set(rewards := [pilot["reward"] for pilot in pilots])) == 1:
        return Product(None, f"all {trials} pilots scored the same", tokens)
    # By the smoothed reward, since the highest of noisy pilots is partly luck.
    best = pilots[int(posterior(places, rewards, np.array(places))[0].argmax())]
    note = f"of {trials} values, {best['value']:g} is best, with a reward of {best['reward']:.3f}"
    return Product(best["value"], note, tokens)


def posterior(
    places: Sequence[float], rewards: Sequence[float], at: Floats
) -> tuple[Floats, Floats]:
    """The mean and standard deviation of a Gaussian process on the standardised rewards."""
    tried, seen = np.array(places), np.array(rewards)
    seen = (seen - seen.mean()) / (seen.std() or 1.0)

    def kernel(points: Floats) -> Floats:
        closeness: Floats = np.exp(-((points[:, None] - tried) ** 2) / (2 * _LENGTH_SCALE**2))
        return closeness

    weights = np.linalg.solve(kernel(tried) + _NOISE * np.eye(len(tried)), kernel(at).T).T
    return weights @ seen, np.sqrt(1 - (weights * kernel(at)).sum(1))


def next_place(places: Sequence[float], rewards: Sequence[float]) -> float:
    """The untried place of highest expected improvement: σ·(z·Φ(z) + φ(z)), z = (μ − best)/σ."""
    best, normal = posterior(places, rewards, np.array(places))[0].max(), NormalDist()
    untried = [x for x in _GRID.tolist() if not any(math.isclose(x, old) for old in places)]
    means, spreads = posterior(places, rewards, np.array(untried))
    gains = [z * normal.cdf(z) + normal.pdf(z) for z in (means - best) / spreads]
    return float(untried[int((spreads * gains).argmax())])


def _pilot(stage: Stage, name: str, value: float) -> Stage:
    return pilot_of(stage, name, nest(str(stage.run.stages[stage.name].into), value))
