"""Encoders of steps: an MLP over vectors, and a small CNN for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from gymnasium import Space
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from rewardsmith.control import spaces
from rewardsmith.control.episodes import Episode, Steps
from rewardsmith.core.settings import Settings

Input = Literal["obs", "action", "next_obs", "frame"]

_IMAGES_AT_ONCE = 1024


class NetworkSettings(Settings):
    inputs: list[Input] = Field(default=["obs", "action", "next_obs"], min_length=1)
    """What the network sees of a step. `frame` is the picture after it."""
    hidden: list[PositiveInt] = Field(default=[64, 64], min_length=1)
    """The widths of the MLP's layers."""
    bounded: bool = False
    """End with tanh."""


@dataclass(frozen=True)
class StepInputs:
    """A row for each step. Images are bytes, with channels first."""

    vectors: Tensor
    images: Sequence[Tensor]

    @classmethod
    def of(
        cls,
        episodes: Sequence[Episode],
        names: Sequence[Input],
        observation_space: Space[Any],
        action_space: Space[Any],
    ) -> Self:
        inputs = cls.of_steps(Steps.of(episodes), names, observation_space, action_space)
        if "frame" not in names:
            return inputs
        frames = np.concatenate([spaces.take(each.frames, slice(1, None)) for each in episodes])
        return cls(inputs.vectors, [*inputs.images, torch.from_numpy(frames).permute(0, 3, 1, 2)])

    @classmethod
    def of_steps(
        cls,
        steps: Steps,
        names: Sequence[Input],
        observation_space: Space[Any],
        action_space: Space[Any],
    ) -> Self:
        """Without frames, which only episodes have."""
        batches = {
            "obs": (observation_space, steps.observations),
            "action": (action_space, steps.actions),
            "next_obs": (observation_space, steps.next_observations),
        }
        chosen = [batches[name] for name in names if name in batches]
        columns = [spaces.vectors(*each, with_images=False) for each in chosen]
        vectors = np.concatenate([np.empty((len(steps), 0), np.float32), *columns], axis=1)
        images = [image for each in chosen for image in spaces.images(*each)]
        return cls(torch.from_numpy(vectors), [*map(torch.from_numpy, images)])

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Any) -> "StepInputs":
        return StepInputs(self.vectors[rows], [image[rows] for image in self.images])

    @property
    def shapes(self) -> list[list[int]]:
        """Of one row: the vector's, and then each image's."""
        return [list(each.shape[1:]) for each in (self.vectors, *self.images)]


class SmallCnn(nn.Sequential):
    """Halves an image until a side has at most 8 pixels. Its input is in [0, 1]."""

    FEATURES = 64

    background: Tensor
    """Subtracted first. On a bright one, all units move together and a fit can switch them off."""

    def __init__(self, shape: Sequence[int]) -> None:
        channels, height, width = shape
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 8:
            layers += [nn.Conv2d(channels, 16, 3, stride=2, padding=1), nn.ReLU()]
            channels, height, width = 16, (height + 1) // 2, (width + 1) // 2
        last = nn.Linear(channels * height * width, self.FEATURES)
        super().__init__(*layers, nn.Flatten(), last, nn.ReLU())
        self.register_buffer("background", torch.zeros(*shape))

    def forward(self, input: Tensor) -> Tensor:
        features = input - self.background
        for layer in self:
            features = layer(features)
        return features


def thumbnails(images: Tensor, side: int) -> Tensor:
    """Images with channels first, shrunk to at most this side, as rows of numbers in [0, 1]."""
    size = min(images.shape[2], side), min(images.shape[3], side)
    shrunk = (adaptive_avg_pool2d(batch / 255, size) for batch in images.split(_IMAGES_AT_ONCE))
    return torch.cat([batch.flatten(1) for batch in shrunk])


def lengths_of(episodes: Sequence[Episode]) -> Tensor:
    return torch.tensor([len(episode) for episode in episodes])


def mlp(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """With a ReLU after every layer."""
    pairs = zip((inputs, *widths), widths, strict=False)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))


class Encoder(nn.Module):
    """From `StepInputs` to `size` features for each step."""

    mean: Tensor
    std: Tensor

    def __init__(self, shapes: Sequence[Sequence[int]], hidden: Sequence[int]) -> None:
        super().__init__()
        [width], *images = shapes
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))
        self.cnns = nn.ModuleList(map(SmallCnn, images))
        self.layers = mlp(width + SmallCnn.FEATURES * len(images), hidden)
        self.size = hidden[-1]

    def calibrate(self, inputs: StepInputs) -> None:
        """Centre the images, and standardise all columns but flags: a rare one would be huge."""
        for cnn, images in zip(self.cnns, inputs.images, strict=True):
            cnn.background = (
                (images[:: len(images) // _IMAGES_AT_ONCE + 1] / 255).mean(0).contiguous()
            )
        vectors = inputs.vectors
        if vectors.numel():
            is_flag = ((vectors == 0) | (vectors == 1)).all(0)
            std = vectors.std(0, correction=0)
            self.mean = vectors.mean(0).masked_fill(is_flag, 0)
            self.std = std.masked_fill(is_flag | (std < 1e-6), 1)

    def forward(self, inputs: StepInputs) -> Tensor:
        seen = [cnn(image / 255) for cnn, image in zip(self.cnns, inputs.images, strict=True)]
        vectors = (inputs.vectors - self.mean) / self.std
        features: Tensor = self.layers(torch.cat([vectors, *seen], 1) if seen else vectors)
        return features


class StepNetwork(nn.Module):
    """From `StepInputs` to one number for each step."""

    def __init__(self, shapes: Sequence[Sequence[int]], settings: NetworkSettings) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, settings.hidden)
        self.head = nn.Linear(self.encoder.size, 1)
        self.bounded = settings.bounded

    def forward(self, inputs: StepInputs) -> Tensor:
        values: Tensor = self.head(self.encoder(inputs)).squeeze(1)
        return values.tanh() if self.bounded else values
