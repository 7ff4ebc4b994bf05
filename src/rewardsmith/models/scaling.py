"""What a model does to its head's output before it calls that logits."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from rewardsmith.models.hardware import Hardware
from rewardsmith.models.layers import replaced

_SMALL, _LARGE = 2.0**-12, 2.0**20


def soft_cap(scores: Tensor, cap: float | None) -> Tensor:
    return scores if cap is None else torch.tanh(scores / cap) * cap


@dataclass(frozen=True)
class Scaling:
    """cap · tanh(scale · x / cap), or scale · x where there is no cap."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, products: Tensor) -> Tensor:
        return soft_cap(products if self.scale == 1 else products * self.scale, self.cap)

    @classmethod
    def of(cls, model: Any, hardware: Hardware) -> Self:
        """Measured by making the head give known values, as each family has its own settings."""
        size = model.config.get_text_config().vocab_size
        known = torch.zeros(1, 1, size, dtype=torch.float32, device=hardware.device)
        known[..., 0], known[..., 1] = _SMALL, _LARGE
        token = torch.zeros(1, 1, dtype=torch.long, device=hardware.device)
        head = {model.get_output_embeddings(): lambda hidden: known}
        with torch.no_grad(), hardware.autocast(), replaced(head):
            small, large = model(input_ids=token, use_cache=False).logits[0, 0, :2].tolist()
        scale = float(f"{small / _SMALL:.6g}")
        return cls(scale, large if large < scale * _LARGE / 2 else None)
