"""Frozen encoders of frames: their own pixels, a pretrained model, or a user's function."""

import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rewardsmith.control.learning.networks import thumbnails
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError, describe, require
from rewardsmith.core.grouping import chunked
from rewardsmith.core.registry import import_object, names_code

PIXELS = "pixels"

_PIXELS_SIDE = 32
_FRAMES_AT_ONCE = 32
_CACHED_FRAMES = 20_000

Encode = Callable[[Array], Array]


def open_encoder(name: str) -> Encode:
    """From bytes of shape (count, height, width, 3) to a row of features for each frame."""
    if name == PIXELS:
        return _pixels
    return _Cached(name, import_object(name) if names_code(name) else Pretrained(name))


def _pixels(frames: Array) -> Array:
    return thumbnails(torch.tensor(frames).permute(0, 3, 1, 2), _PIXELS_SIDE).numpy()


class _Cached:
    """Frames repeat, above all on a grid, and a network is slow."""

    def __init__(self, name: str, encode: Encode) -> None:
        self._name, self._encode = name, encode
        self._known: dict[bytes, Array] = {}

    def __call__(self, frames: Array) -> Array:
        if len(self._known) > _CACHED_FRAMES:
            self._known.clear()
        keys = [hashlib.blake2b(frame.tobytes(), digest_size=16).digest() for frame in frames]
        new = [*{key: n for n, key in enumerate(keys) if key not in self._known}.values()]
        for batch in chunked(new, _FRAMES_AT_ONCE):
            self._known |= zip([keys[n] for n in batch], self._checked(frames[batch]), strict=True)
        return np.stack([self._known[key] for key in keys])

    def _checked(self, frames: Array) -> Array:
        try:
            with torch.no_grad():
                rows = np.asarray(self._encode(frames), np.float32)
        except Exception as error:
            raise InputError(f"the encoder {self._name} failed: {describe(error)}") from error
        if rows.ndim != 2 or len(rows) != len(frames) or not np.isfinite(rows).all():
            raise InputError(
                f"the encoder {self._name} must give a row of finite numbers for each frame, "
                f"and gave the shape {rows.shape} for {len(frames)} frames"
            )
        return rows


class Pretrained:
    """An image model of transformers, such as a ResNet or a ViT, or a joint one, such as CLIP."""

    def __init__(self, name: str) -> None:
        if name.startswith((".", os.sep)) and not Path(name).is_dir():
            raise InputError(f"reward.encoder: {name}: no such folder")
        require("transformers", extra="train")
        from transformers import AutoImageProcessor, AutoModel

        from rewardsmith.models.hardware import choose_hardware
        from rewardsmith.models.loading import pretrained
        from rewardsmith.models.settings import ModelSettings

        settings = ModelSettings(name=name)
        self._name, self._load = name, functools.partial(pretrained, model=settings)
        self._processor = self._load(AutoImageProcessor, what="image processor")
        model = self._load(AutoModel, what="weights", dtype=torch.float32)
        self._model = model.to(choose_hardware(settings).device).eval()
        self._is_joint = hasattr(model, "get_text_features")

    def __call__(self, frames: Array) -> Array:
        from rewardsmith.reward_models.pictures import pixels_of, processed

        pixels = pixels_of([*frames]).to(self._model.device)
        pixels = processed(pixels, self._processor, self._model.config)
        if self._is_joint:
            return _array(self._model.get_image_features(pixel_values=pixels).pooler_output)
        last = self._model(pixels).last_hidden_state
        return _array(last.mean(1) if last.ndim == 3 else last.mean((2, 3)))

    @torch.no_grad()
    def text(self, sentence: str) -> Array:
        """A sentence's features, which lie in the same space as a frame's."""
        from transformers import AutoTokenizer

        if not self._is_joint:
            raise InputError(f"{self._name} has no encoders of both images and text, as CLIP has")
        tokenizer = self._load(AutoTokenizer, what="tokenizer")
        # SigLIP reads the last place of a row, so the row is padded in full as in its training.
        limit = min(
            self._model.config.text_config.max_position_embeddings, tokenizer.model_max_length
        )
        ids = tokenizer(
            [sentence], padding="max_length", max_length=limit, truncation=True, return_tensors="pt"
        )
        return _array(self._model.get_text_features(**ids.to(self._model.device)).pooler_output[0])


def _array(tensor: Any) -> Array:
    return np.asarray(tensor.float().cpu())
