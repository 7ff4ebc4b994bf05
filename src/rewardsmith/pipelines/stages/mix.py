"""The stage `mix`: predicts a mixture's best weights from short pilot runs."""

import itertools
from collections.abc import Mapping

import numpy as np

from rewardsmith.core.errors import InputError
from rewardsmith.mechanisms.arrays import Floats
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.pipelines.stages.train import check_training, held_out_reward, pilot_of

_MAX_SOURCES = 10  # the pilots grow with the square of their number


def check_mixture(stage: Stage) -> None:
    if not 2 <= len(stage.settings.mixture) <= _MAX_SOURCES:
        raise InputError(f"it weighs a mixture, so give 2 to {_MAX_SOURCES} [mixture.NAME] tables")
    check_training(_pilot(stage, "check", {}))


@HandsOn("mixture", check_mixture)
def mix(stage: Stage) -> Product:
    """Trains on each source, each pair and all of them, and fits the held-out sampled reward."""
    names = list(stage.settings.mixture)
    tried = pilot_weights(len(names))
    outcomes = [
        held_out_reward(_pilot(stage, f"pilot-{number}", dict(zip(names, row, strict=True))))
        for number, row in enumerate(tried.tolist(), start=1)
    ]
    results, tokens = zip(*outcomes, strict=True)
    surface = fit_quadratic(tried, np.array(results))
    best = best_weights(surface).round(3)
    weights = dict(zip(names, best.tolist(), strict=True))
    record = {
        "sources": names,
        "pilots": [
            {"weights": row.tolist(), "reward": result, "fitted": float(row @ surface @ row)}
            for row, result in zip(tried, results, strict=True)
        ],
        "weights": weights,
        "predicted": float(best @ surface @ best),
    }
    stage.write_json("prediction.json", record)
    if len(set(results)) == 1:
        return Product(None, f"all {len(tried)} pilots scored the same", sum(tokens))
    shares = ", ".join(f"{weight:.0%} {name}" for name, weight in weights.items())
    note = f"{len(tried)} pilots predict that {shares} is best, at {record['predicted']:.3f}"
    return Product({name: {"weight": w} for name, w in weights.items()}, note, sum(tokens))


def pilot_weights(sources: int) -> Floats:
    """Each source alone and each pair, which settle a quadratic, and one more blend to test it."""
    alone = np.eye(sources)
    pairs = [(first + second) / 2 for first, second in itertools.combinations(alone, 2)]
    more = [np.full(sources, 1 / sources)] if sources > 2 else [[0.25, 0.75], [0.75, 0.25]]
    return np.array([*alone, *pairs, *more])


def fit_quadratic(weights: Floats, results: Floats) -> Floats:
    """The symmetric Q that fits result = wᵀQw. As weights add up to 1, that is any quadratic."""
    rows, columns = np.triu_indices(weights.shape[1])
    upper = np.zeros((weights.shape[1],) * 2)
    upper[rows, columns] = np.linalg.lstsq(weights[:, rows] * weights[:, columns], results)[0]
    return (upper + upper.T) / 2


def best_weights(surface: Floats) -> Floats:
    """The maximum of wᵀQw, which is a stationary point among some subset of the sources."""
    size, candidates = len(surface), []
    for count in range(1, size + 1):
        for used in map(list, itertools.combinations(range(size), count)):
            bordered = np.pad(surface[np.ix_(used, used)], (0, 1), constant_values=1)
            bordered[-1, -1] = 0
            weights = np.zeros(size)
            weights[used] = np.linalg.lstsq(bordered, np.eye(count + 1)[-1])[0][:-1]
            if (weights >= 0).all() and np.isclose(weights.sum(), 1):
                candidates.append(weights)
    return max(candidates, key=lambda weights: float(weights @ surface @ weights))


def _pilot(stage: Stage, name: str, weights: Mapping[str, float]) -> Stage:
    mixture = {source: {"weight": weight} for source, weight in weights.items()}
    return pilot_of(stage, name, {"mixture": mixture, "source": "weighted"})
