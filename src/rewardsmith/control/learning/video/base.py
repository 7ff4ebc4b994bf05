"""What the rewards from video share: where their videos come from, and at what size."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from pydantic import PositiveFloat, PositiveInt

from rewardsmith.control.episodes import Episode
from rewardsmith.control.learning.fitted import FittedOnce
from rewardsmith.control.learning.video.encoders import PIXELS, Encode, open_encoder
from rewardsmith.control.spaces import Array
from rewardsmith.core import codecs
from rewardsmith.core.errors import InputError
from rewardsmith.core.limits import MAX_MEDIA_SECONDS, MAX_PIXELS

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


def resized(frames: Sequence[Array] | Array, height: int, width: int) -> Array:
    """Each pixel is the mean of those that it covers."""
    if isinstance(frames, np.ndarray) and frames.shape[1:3] == (height, width):
        return frames
    images = (Image.fromarray(frame) for frame in frames)
    return np.array([image.resize((width, height), Image.Resampling.BOX) for image in images])


@dataclass(kw_only=True, eq=False)
class VideoReward(FittedOnce):
    videos: Path | None = None
    """A video or an animated image, or a folder of them, in the place of `demonstrations`."""
    max_frames: PositiveInt = 1000
    """A longer file is thinned evenly."""
    max_pixels: PositiveInt = MAX_PIXELS
    """A file with larger frames is refused."""
    max_seconds: PositiveFloat = MAX_MEDIA_SECONDS
    """A longer file is refused."""

    reads = frozenset({"frames"})

    def read_at_size_of(self, run: "Run") -> None:
        """From now on, all frames are brought to the size that the environment's have."""
        self.arrays["size"] = np.array(np.asarray(run.data[0].frames).shape[1:3])

    def demonstrated(self, run: "Run") -> list[Array]:
        """The videos to learn from."""
        self.read_at_size_of(run)
        if self.videos is None:
            if run.settings.demonstrations is None:
                raise InputError(
                    f"{self.name} needs videos: give --set reward.videos=FILE_OR_FOLDER, or "
                    "episodes with --set demonstrations=FILE or --set demonstrations=expert"
                )
            return self.frames(run.demonstrations)
        paths = sorted(self.videos.glob("[!.]*")) if self.videos.is_dir() else [self.videos]
        if not paths:
            raise InputError(f"reward.videos: {self.videos} is empty")
        return [*map(self._read, paths)]

    def frames(self, episodes: Sequence[Episode]) -> list[Array]:
        return [resized(np.asarray(each.frames), *self.arrays["size"]) for each in episodes]

    def _read(self, path: Path) -> Array:
        try:
            codecs.check_frames(data := path.read_bytes(), self.max_pixels, self.max_seconds)
            images = codecs.decode_frames(data, self.max_frames)
        except (OSError, InputError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"reward.videos: {path}: {cause}") from error
        if len(images) < 2:
            raise InputError(f"reward.videos: {path} is a single picture, and not a video")
        return np.concatenate([resized([np.asarray(x)], *self.arrays["size"]) for x in images])


@dataclass(kw_only=True, eq=False)
class EncodedVideoReward(VideoReward):
    encoder: str = PIXELS
    """`pixels`, an image model's name or folder, or `file.py:function`."""

    @functools.cached_property
    def encode(self) -> Encode:
        return open_encoder(self.encoder)
