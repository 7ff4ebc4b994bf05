"""The layers that reward models put over a backbone."""

import math
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from rewardsmith.core.errors import InputError, describe


def blank_head(width: int, outputs: int = 1) -> nn.Linear:
    """Pretrained states are large, so a random head would begin with confident nonsense."""
    head = nn.Linear(width, outputs)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def linear(width: int) -> nn.Linear:
    """Small, since a random start is noise that a few examples cannot train away."""
    head = nn.Linear(width, 1, bias=False)
    nn.init.normal_(head.weight, std=0.1 / math.sqrt(width))
    return head


def mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), linear(hidden))


class Standardize(nn.Module):
    """Gives each feature mean 0 and variance 1. Until it is fitted, it changes nothing."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        spread = features.std(0, correction=0)
        self.mean, self.spread = features.mean(0), spread + 0.01 * spread.mean() + 1e-8

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


def load_heads(heads: nn.Module, path: Path, *, strict: bool = True) -> None:
    """Unless `strict`, there may be more heads than were saved."""
    try:
        heads.load_state_dict(load_file(path), strict=strict)
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: {describe(error)}") from error
