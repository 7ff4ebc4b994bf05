"""Pays an episode, at its end, for looking like one video or one sentence (RoboCLIP)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.video.base import EncodedVideoReward
from rewardsmith.control.learning.video.encoders import PIXELS, Pretrained
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.combinators import Scale
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.core.registry import names_code
from rewardsmith.mechanisms.arrays import unit_rows

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


@dataclass(kw_only=True, eq=False)
class VideoSimilarity(EncodedVideoReward):
    """The last step is paid the dot product of the episode's embedding and the goal's."""

    goal: str | None = None
    """A sentence in the place of a video. The encoder must then read text too, as CLIP does."""
    spans: PositiveInt = 4
    """An embedding joins the mean features of this many parts of a video, in their order."""
    span_frames: PositiveInt = 8
    """The evenly spaced frames that are read from each."""
    std: NonNegativeFloat = 1.0
    """The spread that the payments for `data` are scaled to; 0 leaves them as they are."""

    timing = "episodic"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.goal and self.videos:
            raise InputError("give reward.goal or reward.videos, and not both")
        if self.goal and (self.encoder == PIXELS or names_code(self.encoder)):
            raise InputError(
                "reward.goal needs a model such as CLIP: give --set reward.encoder=NAME"
            )

    def fit(self, run: "Run") -> Figures:
        if self.goal:
            self.read_at_size_of(run)
            self.arrays["goal"] = unit_rows(Pretrained(self.encoder).text(self.goal))
        else:
            videos = self.demonstrated(run)
            # What all frames share, such as a background, would make all episodes look alike.
            # A mean would also hold where the data's agent lingers, and would pay for going there.
            usual = [self._features(frames) for frames in self.frames(run.recent())]
            self.arrays["background"] = np.median(np.concatenate(usual), 0)
            self.arrays["goal"] = unit_rows(np.mean([*map(self._embedding, videos)], 0))
        if self.std:
            paid = self.returns(run.recent())
            self.scale = Scale.fitted(paid, self.std, centre=run.has_fixed_horizon)
        return {}

    def pay(self, episodes: Sequence[Episode]) -> Iterator[Array]:
        for frames in self.frames(episodes):
            similarity = self._embedding(frames) @ self.arrays["goal"]
            yield np.append(np.zeros(len(frames) - 2), self.scale(similarity))

    def _features(self, frames: Array) -> Array:
        """Of the frames that are read. A short video's are repeated."""
        places = np.linspace(0, len(frames) - 1, self.spans * self.span_frames)
        return self.encode(frames[places.round().astype(int)])

    def _embedding(self, frames: Array) -> Array:
        features = self._features(frames)
        if self.goal:
            return unit_rows(features.mean(0))
        spans = features.reshape(self.spans, self.span_frames, -1).mean(1)
        return unit_rows((spans - self.arrays["background"]).ravel())
