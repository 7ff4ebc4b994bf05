"""Measures how far text is from an outcome model's training data, and warns when much is."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from rewardsmith.core.records import Score

logger = logging.getLogger(__name__)

_RIDGE = 0.1  # of the mean variance; there are often fewer examples than dimensions
_USUAL = 0.95  # the share of held-out text that must count as familiar
_FEWEST, _RECENT = 8, 64


class Familiarity(nn.Module):
    """How far text is from the training data. Until its limits are set, nothing is far."""

    mean: Tensor
    precision: Tensor
    distance_limit: Tensor
    energy_limit: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("precision", torch.eye(width))
        self.register_buffer("distance_limit", torch.tensor(math.inf))
        self.register_buffer("energy_limit", torch.tensor(math.inf))

    def fit(self, features: Tensor) -> None:
        covariance = features.T.cov(correction=0)
        covariance.diagonal().add_(_RIDGE * covariance.diagonal().mean() + 1e-8)
        self.mean, self.precision = features.mean(0), covariance.inverse()

    def set_limits(self, features: Tensor, pair_rewards: Tensor) -> None:
        """From held-out pairs: those that it was fitted on look nearer than new ones do."""
        self.distance_limit = self.distance(features).quantile(_USUAL).clamp(min=1e-8)
        self.energy_limit = energy(pair_rewards).quantile(_USUAL)

    def distance(self, features: Tensor) -> Tensor:
        """Mahalanobis's, squared."""
        centred = features - self.mean
        return (centred @ self.precision * centred).sum(-1)


def energy(rewards: Tensor) -> Tensor:
    """−log(e^r0 + e^r1) for a pair along the last dimension. A larger group is scaled to two."""
    return -rewards.logsumexp(-1) + math.log(rewards.shape[-1] / 2)


class Drift:
    """Warns when a reward model is asked about text unlike what it was fitted on.

    One in twenty familiar inputs is past a limit, so it warns only when most recent ones are.
    """

    def __init__(self, energy_limit: float) -> None:
        self._energy_limit = energy_limit
        self._recent = {sign: deque[bool](maxlen=_RECENT) for sign in ("distance", "energy")}

    def watch(self, scores: Sequence[Score]) -> list[Score]:
        """A group's scores, with the part `unfamiliar`. Two or more also gain `energy`."""
        values = [score.value for score in scores if score.value is not None]
        far = [score.parts.get("distance", 0) > 1 for score in scores]
        self._note("distance", far)
        shared = {}
        if len(values) > 1:
            shared["energy"] = energy(torch.tensor(values)).item()
            self._note("energy", [is_high := shared["energy"] > self._energy_limit])
            far = [is_far or is_high for is_far in far]
        return [
            replace(score, parts={**score.parts, **shared, "unfamiliar": float(is_far)})
            for score, is_far in zip(scores, far, strict=True)
        ]

    def _note(self, sign: str, far: Iterable[bool]) -> None:
        if (recent := self._recent.get(sign)) is None:
            return
        recent.extend(far)
        if len(recent) >= _FEWEST and sum(recent) > len(recent) / 2:
            del self._recent[sign]
            logger.warning(
                "By their %s, %d of the last %d inputs are far from the reward model's training "
                "data, so its scores may mean little.",
                *(sign, sum(recent), len(recent)),
            )
