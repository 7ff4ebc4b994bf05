"""An image encoder, such as a ViT or a ResNet, under a reward's heads. It reads no text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING, AutoImageProcessor, AutoModel

from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import group_by, map_in_order
from rewardsmith.core.media_tokens import MediaToken
from rewardsmith.core.pictures import array_of
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Prompt, TokenIds
from rewardsmith.models.hardware import Hardware, choose_hardware
from rewardsmith.models.loading import config_or_none, pretrained
from rewardsmith.models.settings import ModelSettings
from rewardsmith.reward_models.backbone import Backbone
from rewardsmith.reward_models.passages import Encoding, Passage, States
from rewardsmith.reward_models.pictures import pixels_of, processed
from rewardsmith.reward_models.settings import BackboneSettings


class VisionBackbone(Backbone):
    """Reads the last picture or clip of a passage's prompt. A frame counts as one token.

    A clip's state joins the means of its frames' states, of their changes from frame to frame,
    and of the sizes of those changes. So it tells a clip from its reverse, and from a still.
    """

    causal = False
    tokens_spent = 0
    _closing = 0

    def __init__(
        self, model: Any, processor: Any, hardware: Hardware, settings: BackboneSettings
    ) -> None:
        self.model, self.hardware, self.frozen = model, hardware, settings.frozen
        self._processor, config = processor, model.config
        if not hasattr(config, "hidden_size"):  # a convolutional network
            config.hidden_size = config.hidden_sizes[-1]
        self.width = 3 * config.hidden_size

    @classmethod
    def open(cls, model: ModelSettings, settings: BackboneSettings) -> Self | None:
        """None for any other kind of model."""
        config = config_or_none(model)
        classifies = config is not None and type(config) in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        if not classifies or hasattr(config, "text_config"):
            return None
        if model.lora.rank or model.quantization:
            raise InputError("model.lora and model.quantization are not for an image encoder")
        processor = pretrained(AutoImageProcessor, model, "image processor")
        body = pretrained(AutoModel, model, "weights", dtype=torch.float32)
        hardware = choose_hardware(model)
        return cls(body.to(hardware.device).eval(), processor, hardware, settings)

    def encode(self, passage: Passage) -> Encoding:
        return Encoding(self._encode_prompt(passage.prompt), (), 0, (), cut=False)

    def states(self, encodings: Sequence[Encoding]) -> list[States]:
        states = []
        for encoding, frames in zip(encodings, self._hidden(encodings), strict=True):
            changes = frames.diff(dim=0) if len(frames) > 1 else torch.zeros_like(frames)
            pooled = torch.cat([frames.mean(0), changes.mean(0), changes.abs().mean(0)])
            states.append(States(encoding, pooled, frames))
        return states

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self._processor.save_pretrained(folder)

    def _encode_prompt(self, prompt: Prompt) -> TokenIds:
        if not (pictures := [*media_in(prompt)]):
            raise InputError("an image encoder reads only pictures, and here there is none")
        return tuple(MediaToken(0, frame, 1) for frame in pictures[-1].frames())

    def _hidden(self, encodings: Sequence[Encoding]) -> list[Tensor]:
        tokens = [t for each in encodings for t in each.prompt_ids if isinstance(t, MediaToken)]
        arrays = [array_of(token.media) for token in tokens]
        self.tokens_spent += len(tokens)
        alike = group_by(range(len(arrays)), lambda n: arrays[n].shape).values()
        frames = torch.stack(map_in_order(self._run, arrays, alike))
        return [*frames.split([len(encoding.prompt_ids) for encoding in encodings])]

    def _run(self, arrays: Sequence[Any]) -> Tensor:
        """[frames, width], for frames of one size."""
        pixels = pixels_of(arrays).to(self.hardware.device)
        with self.hardware.autocast():
            output = self.model(processed(pixels, self._processor, self.model.config))
        last: Tensor = output.last_hidden_state.float()
        return last.mean(1) if last.ndim == 3 else last.mean((2, 3))
