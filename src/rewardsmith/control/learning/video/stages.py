"""Finds the stages of a task in videos of it, and pays for looking like the later ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.video.base import EncodedVideoReward
from rewardsmith.control.learning.video.encoders import PIXELS
from rewardsmith.control.parts import Figures
from rewardsmith.control.spaces import Array
from rewardsmith.core.codecs import evenly
from rewardsmith.core.errors import InputError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


def segment(features: Array, count: int, shortest: int) -> Array:
    """Each row's stage, for the `count` spans with the least sum of squares about their means."""
    sums = np.cumsum(np.pad(features.astype(float), ((1, 0), (0, 0))), 0)
    products, places = sums @ sums.T, np.arange(len(sums))
    lengths = places - places[:, None]
    # A span's sum of squares is Σ‖x‖² − ‖Σx‖² / length, and no cut changes the first term's total.
    squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
    gains = np.where(lengths >= shortest, squares / lengths.clip(min=1), -np.inf)
    best, starts = gains[0], []
    for _ in range(count - 1):
        joined = best[:, None] + gains
        best = joined.max(0)
        starts.append(joined.argmax(0))
    cuts = [len(features)]
    for start in reversed(starts):
        cuts.insert(0, start[cuts[0]])
    return np.searchsorted(cuts, places[:-1], side="right")


def telling_features(inside: Array, outside: Array, alpha: float, count: int) -> Array:
    """The columns with the highest α·|μ_in − μ_out| − (σ_in + σ_out)."""
    scores = alpha * np.abs(inside.mean(0) - outside.mean(0)) - inside.std(0) - outside.std(0)
    return np.argsort(-scores, kind="stable")[:count]


@dataclass(kw_only=True, eq=False)
class Stages(EncodedVideoReward):
    """Pays Σ 2^(g−1)·R_g over the stages g ≥ 2, where R_g is how like stage g a frame is."""

    stages: Annotated[int, Field(ge=2, le=32)] = 4
    shortest: PositiveInt = 2
    """The fewest frames of a stage."""
    features: PositiveInt | None = None
    """How many are kept for each stage: by default 32, or of pixels, which say less, 256."""
    alpha: NonNegativeFloat = 5.0
    """The weight of a feature's contrast against its spread, when they are chosen."""
    least_std: PositiveFloat = 0.2
    """A floor for a standardised feature's spread in a stage, which may be 0 in a few videos."""

    def fit(self, run: "Run") -> Figures:
        thinned = (each[evenly(len(each), self.max_frames)] for each in self.demonstrated(run))
        videos = [*map(self.encode, thinned)]
        if (fewest := min(map(len, videos))) < self.stages * self.shortest:
            raise InputError(
                f"a video has {fewest} frames, which is too few for {self.stages} stages of "
                f"{self.shortest}: lower reward.stages or reward.shortest"
            )
        rows = np.concatenate(videos)
        if not len(varying := np.flatnonzero(np.ptp(rows, axis=0))):
            raise InputError("nothing changes in the videos, so they show no stages")
        mean, std = rows[:, varying].mean(0), rows[:, varying].std(0)
        rows = (rows[:, varying] - mean) / std
        # Cut by the features as they are: once standardised, the rarest would decide the cuts.
        labels = np.concatenate([segment(video, self.stages, self.shortest) for video in videos])
        found, count = [], self.features or (256 if self.encoder == PIXELS else 32)
        for stage in range(1, self.stages):
            inside, outside = rows[labels == stage], rows[labels != stage]
            kept = telling_features(inside, outside, self.alpha, count)
            centre, spread = inside.mean(0), inside.std(0).clip(min=self.least_std)
            found.append([varying[kept], (mean + std * centre)[kept], (std * spread)[kept]])
        columns, means, stds = map(np.array, zip(*found, strict=True))
        self.arrays |= {"labels": labels, "columns": columns, "means": means, "stds": stds}
        return {"videos": len(videos)}

    def pay(self, episodes: Sequence[Episode]) -> Iterator[Array]:
        columns, means, stds = (self.arrays[name] for name in ("columns", "means", "stds"))
        weights = 2.0 ** np.arange(1, self.stages)
        for frames in self.frames(episodes):
            distances = np.square((self.encode(frames[1:])[:, columns] - means) / stds).mean(2)
            yield np.exp(-distances / 2) @ weights / weights.sum()
