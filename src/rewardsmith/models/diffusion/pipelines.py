"""How each family of diffusers pipelines reads a prompt, calls its denoiser and makes pixels.

A pipeline's own `__call__` has no gradient and no log-probs. Tests compare each family with it.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from diffusers.pipelines.flux.pipeline_flux import calculate_shift
from torch import Tensor

from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Prompt, Task
from rewardsmith.models.diffusion.schedules import Schedule, schedule_of
from rewardsmith.models.settings import DiffusionSettings

# Inputs of the denoiser, by name. Each has one row, or with guidance two: the negative one first.
Condition = dict[str, Tensor]

_CACHED_PROMPTS = 64  # T5's states of one take up to 8 MB of the device


class Caption(NamedTuple):
    """What a pipeline takes of a prompt."""

    text: str
    picture: Media | None


class Family(ABC):
    trains: ClassVar[str] = "unet"  # the component
    takes_picture: ClassVar[bool] = False
    options: ClassVar[set[str]] = {"guidance_scale", "negative_prompt", "height", "width"}

    def __init__(self, pipeline: Any, settings: DiffusionSettings, device: torch.device) -> None:
        self.pipeline, self.settings, self.device = pipeline, settings, device
        usual = inspect.signature(pipeline.__call__).parameters
        self._usual = {name: parameter.default for name, parameter in usual.items()}
        scale = settings.guidance_scale
        self.guidance: float = self._usual.get("guidance_scale", 1.0) if scale is None else scale
        self.denoiser = getattr(pipeline, self.trains)
        self._embedded = lru_cache(_CACHED_PROMPTS)(torch.no_grad()(self.embed))

    @classmethod
    def caption(cls, prompt: Prompt) -> Caption:
        pictures = [*media_in(prompt)]
        if len(pictures) != cls.takes_picture:
            wanted = "one picture to follow" if cls.takes_picture else "only text"
            raise InputError(f"this pipeline takes {wanted}, and the prompt has {len(pictures)}")
        return Caption(Task(prompt).question, next(iter(pictures), None))

    @property
    def is_guided(self) -> bool:
        return self.guidance > 1

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one picture's latents, channels first."""

    @property
    def positions(self) -> int:
        """How many there are in one channel of a picture's latents."""
        return int(np.prod(self.shape[1:]))

    @abstractmethod
    def embed(self, caption: Caption) -> Condition: ...

    @abstractmethod
    def denoise(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor: ...

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor:
        """Pixels from −1 to 1, with their gradient. A clip has its frames before its channels."""

    @abstractmethod
    def encode(self, picture: Media) -> Tensor:
        """Its latents, as a batch of one."""

    def schedule(self, steps: int) -> Schedule:
        return schedule_of(self.pipeline.scheduler, steps, self.device)

    def condition(self, captions: Sequence[Caption], *, guided: bool = True) -> Condition:
        """For a batch. With guidance, all the negative rows come first."""
        each, rows = [*map(self._embedded, captions)], slice(None if guided else -1, None)
        return {key: torch.stack([c[key][rows] for c in each], 1).flatten(0, 1) for key in each[0]}

    def predict(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        """The denoiser's output in float32, with guidance if the condition has it."""
        if all(len(rows) == len(latents) for rows in condition.values()):
            return self.denoise(latents, timesteps, condition).float()
        both = self.denoise(torch.cat([latents] * 2), timesteps.repeat(2), condition).float()
        negative, positive = both.chunk(2)
        return negative + self.guidance * (positive - negative)

    def _paired(self, positive: Tensor, negative: Tensor | None) -> Tensor:
        return positive if negative is None else torch.cat([negative, positive])


class Unconditional(Family):
    """A UNet on pixels. It ignores the prompt, which only the reward reads."""

    options: ClassVar[set[str]] = set()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.denoiser.config.in_channels, *_sides(self.denoiser.config.sample_size)

    def embed(self, caption: Caption) -> Condition:
        return {}

    def denoise(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        output: Tensor = self.denoiser(latents, timesteps).sample
        return output[:, : latents.shape[1]]  # some go on to predict a variance

    def decode(self, latents: Tensor) -> Tensor:
        return latents

    def encode(self, picture: Media) -> Tensor:
        channels, height, width = self.shape
        image = picture.image().convert("L" if channels == 1 else "RGB").resize((width, height))
        pixels = torch.tensor(np.atleast_3d(np.asarray(image)), device=self.device)
        return pixels.permute(2, 0, 1)[None] / 127.5 - 1


class StableDiffusion(Family):
    @property
    def size(self) -> tuple[int, int]:
        """Height and width in pixels."""
        usual = _sides(getattr(self.pipeline, "default_sample_size", None) or self._sample_size)
        height, width = (side * self.pipeline.vae_scale_factor for side in usual)
        return self._checked(self.settings.height or height, self.settings.width or width)

    @property
    def shape(self) -> tuple[int, ...]:
        sides = (side // self.pipeline.vae_scale_factor for side in self.size)
        return self.denoiser.config.in_channels, *sides

    def embed(self, caption: Caption) -> Condition:
        negative = self.settings.negative_prompt
        pair = self.pipeline.encode_prompt(caption.text, self.device, 1, self.is_guided, negative)
        return {"encoder_hidden_states": self._paired(*pair)}

    def denoise(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        output: Tensor = self.denoiser(latents, timestep=timesteps, **condition).sample
        return output

    def decode(self, latents: Tensor) -> Tensor:
        vae, (shift, scale) = self.pipeline.vae, self._statistics()
        pixels: Tensor = vae.decode(latents / scale + shift).sample
        return pixels

    def encode(self, picture: Media) -> Tensor:
        pixels = self.pipeline.image_processor.preprocess(picture.image(), *self.size)
        return self._latents_of(pixels)

    @property
    def _sample_size(self) -> Any:
        return self.pipeline.unet.config.sample_size

    @property
    def _grain(self) -> int:
        """What a side in pixels must be a multiple of."""
        return int(self.pipeline.vae_scale_factor * self.denoiser.config.get("patch_size", 1))

    def _checked(self, height: int, width: int) -> tuple[int, int]:
        if height % self._grain or width % self._grain:
            raise InputError(f"model.diffusion.height and width must be multiples of {self._grain}")
        return height, width

    def _statistics(self) -> tuple[Tensor | float, Tensor | float]:
        config = self.pipeline.vae.config
        return config.get("shift_factor") or 0.0, config.scaling_factor

    def _latents_of(self, pixels: Tensor) -> Tensor:
        shift, scale = self._statistics()
        latents: Tensor = self.pipeline.vae.encode(pixels.to(self.device)).latent_dist.mode()
        return (latents - shift) * scale


class ControlNet(StableDiffusion):
    """Follows the picture in the prompt. Only the ControlNet trains."""

    trains, takes_picture = "controlnet", True

    def embed(self, caption: Caption) -> Condition:
        assert caption.picture
        processor = self.pipeline.control_image_processor
        control = processor.preprocess(caption.picture.image(), *self.size).to(self.device)
        return {**super().embed(caption), "control": torch.cat([control] * (1 + self.is_guided))}

    def denoise(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        inputs = latents, timesteps, condition["encoder_hidden_states"]
        down, middle = self.denoiser(*inputs, condition["control"], return_dict=False)
        output: Tensor = self.pipeline.unet(
            *inputs, down_block_additional_residuals=down, mid_block_additional_residual=middle
        ).sample
        return output


class StableDiffusionXl(StableDiffusion):
    def embed(self, caption: Caption) -> Condition:
        found = self.pipeline.encode_prompt(
            caption.text, None, self.device, 1, self.is_guided, self.settings.negative_prompt
        )
        return {"states": self._paired(*found[:2]), "pooled": self._paired(*found[2:])}

    def denoise(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        uncropped = latents.new_tensor([*self.size, 0, 0, *self.size]).expand(len(latents), -1)
        added = {"text_embeds": condition["pooled"], "time_ids": uncropped}
        inputs = latents, timesteps, condition["states"]
        output: Tensor = self.denoiser(*inputs, added_cond_kwargs=added).sample
        return output


class StableDiffusion3(StableDiffusion):
    trains = "transformer"

    def embed(self, caption: Caption) -> Condition:
        found = self.pipeline.encode_prompt(
            caption.text, None, None, self.device, 1, self.is_guided, self.settings.negative_prompt
        )
        states, pooled = self._paired(*found[:2]), self._paired(*found[2:])
        return {"encoder_hidden_states": states, "pooled_projections": pooled}

    def schedule(self, steps: int) -> Schedule:
        grid = self._shift(self.positions // self.denoiser.config.patch_size**2)
        return schedule_of(self.pipeline.scheduler, steps, self.device, **grid)

    def _shift(self, patches: int) -> dict[str, float]:
        """A larger picture spends more of its steps at high noise."""
        config = self.pipeline.scheduler.config
        if not config.get("use_dynamic_shifting"):
            return {}
        lengths = config.base_image_seq_len, config.max_image_seq_len
        return {"mu": calculate_shift(patches, *lengths, config.base_shift, config.max_shift)}


class Flux(StableDiffusion3):
    """Its guidance is an input of the transformer, which reads patches of 2 by 2 in a row."""

    options = Family.options - {"negative_prompt"}
    is_guided = False

    @property
    def shape(self) -> tuple[int, ...]:
        channels, *sides = super().shape
        return channels // 4, *sides

    def embed(self, caption: Caption) -> Condition:
        states, pooled, _ = self.pipeline.encode_prompt(caption.text, None, self.device)
        return {"encoder_hidden_states": states, "pooled_projections": pooled}

    def denoise(self, latents: Tensor, timesteps: Tensor, condition: Condition) -> Tensor:
        pipeline, (count, _, height, width) = self.pipeline, latents.shape
        guidance = latents.new_full([count], self.guidance)
        patches = self.denoiser(
            hidden_states=pipeline._pack_latents(latents.contiguous(), *latents.shape),
            timestep=timesteps / 1000,
            guidance=guidance if self.denoiser.config.guidance_embeds else None,
            txt_ids=latents.new_zeros(condition["encoder_hidden_states"].shape[1], 3),
            img_ids=pipeline._prepare_latent_image_ids(
                count, height // 2, width // 2, self.device, latents.dtype
            ),
            **condition,
        ).sample
        output: Tensor = pipeline._unpack_latents(patches, *self.size, pipeline.vae_scale_factor)
        return output

    def schedule(self, steps: int) -> Schedule:
        grid = {"sigmas": np.linspace(1, 1 / steps, steps), **self._shift(self.positions // 4)}
        return schedule_of(self.pipeline.scheduler, steps, self.device, **grid)

    @property
    def _grain(self) -> int:
        return int(2 * self.pipeline.vae_scale_factor)


class Wan(StableDiffusion):
    """Text to video."""

    trains = "transformer"
    options = Family.options | {"frames"}

    @property
    def size(self) -> tuple[int, int]:
        height, width = (getattr(self.settings, s) or self._usual[s] for s in ("height", "width"))
        return self._checked(height, width)

    @property
    def shape(self) -> tuple[int, ...]:
        if self.pipeline.config.boundary_ratio is not None:
            raise InputError("a Wan pipeline with two transformers is not supported")
        frames, stride = self._frames, self.pipeline.vae_scale_factor_temporal
        if (frames - 1) % stride:
            raise InputError(f"model.diffusion.frames must be 1 more than a multiple of {stride}")
        sides = (side // self.pipeline.vae_scale_factor_spatial for side in self.size)
        return self.denoiser.config.in_channels, (frames - 1) // stride + 1, *sides

    def embed(self, caption: Caption) -> Condition:
        pair = self.pipeline.encode_prompt(
            caption.text,
            self.settings.negative_prompt,
            self.is_guided,
            max_sequence_length=self._usual["max_sequence_length"],
            device=self.device,
        )
        return {"encoder_hidden_states": self._paired(*pair)}

    def decode(self, latents: Tensor) -> Tensor:
        return super().decode(latents).transpose(1, 2)

    def encode(self, picture: Media) -> Tensor:
        images = [frame.image() for frame in Media("frames", picture, self._frames).frames()]
        if len(images) != self._frames:
            raise InputError(f"{picture.name} has {len(images)} frames, not {self._frames}")
        return self._latents_of(self.pipeline.video_processor.preprocess_video(images, *self.size))

    @property
    def _frames(self) -> int:
        return int(self.settings.frames or self._usual["num_frames"])

    @property
    def _grain(self) -> int:
        return int(self.pipeline.vae_scale_factor_spatial * self.denoiser.config.patch_size[1])

    def _statistics(self) -> tuple[Tensor | float, Tensor | float]:
        config = self.pipeline.vae.config
        both = torch.tensor([config.latents_mean, config.latents_std], device=self.device)
        mean, std = both.reshape(2, -1, 1, 1, 1)
        return mean, 1 / std


FAMILIES: dict[str, type[Family]] = {
    "DDPMPipeline": Unconditional,
    "DDIMPipeline": Unconditional,
    "StableDiffusionPipeline": StableDiffusion,
    "StableDiffusionControlNetPipeline": ControlNet,
    "StableDiffusionXLPipeline": StableDiffusionXl,
    "StableDiffusion3Pipeline": StableDiffusion3,
    "FluxPipeline": Flux,
    "WanPipeline": Wan,
}


def _sides(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
