"""Rewards that pass a picture through a network, and so have gradients."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, interpolate
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForDepthEstimation,
    AutoModelForImageClassification,
    AutoModelForSemanticSegmentation,
    AutoTokenizer,
)

from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.grouping import batches, map_in_order
from rewardsmith.core.pictures import array_of
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Score, Task
from rewardsmith.core.registry import import_object, names_code
from rewardsmith.core.traits import Traits
from rewardsmith.models.hardware import choose_hardware
from rewardsmith.models.loading import pretrained
from rewardsmith.models.settings import ModelSettings
from rewardsmith.rewards.pictures import PictureReward

_PIXELS_PER_PASS = 2**22
_BICUBIC = 3  # as Pillow numbers it
_UNLABELLED = 255  # in a map of classes


class DifferentiableReward(PictureReward):
    """Scores by `values`, whose gradient the search `reno` follows."""

    @abstractmethod
    def values(self, tasks: Sequence[Task], pixels: Tensor) -> Tensor:
        """One for each picture or clip. `PixelValues` gives their shape."""

    def scores(self, tasks: Sequence[Task], pixels: Tensor) -> list[Score]:
        values = self.values(tasks, pixels).tolist()
        return [Score.of(value, correct=False, kind="preference") for value in values]

    def look(self, tasks: Sequence[Task], outputs: Sequence[Media]) -> list[Score]:
        @torch.no_grad()
        def scores(batch: list[int]) -> list[Score]:
            return self.scores([tasks[n] for n in batch], pixels_of([arrays[n] for n in batch]))

        arrays = [*map(array_of, outputs)]
        places, budget = range(len(arrays)), 3 * _PIXELS_PER_PASS
        alike = batches(places, lambda n: arrays[n].shape, lambda n: arrays[n].size, budget)
        return map_in_order(scores, places, alike)


@dataclass
class DifferentiableFunction(DifferentiableReward):
    """Declares that a function of pixels has gradients: `f(pixels)` or `f(pixels, tasks)`."""

    function: Callable[..., Tensor]

    def values(self, tasks: Sequence[Task], pixels: Tensor) -> Tensor:
        takes_tasks = "tasks" in inspect.signature(self.function).parameters
        values = self.function(pixels, tasks=tasks) if takes_tasks else self.function(pixels)
        if not isinstance(values, Tensor) or values.shape != (len(pixels),):
            raise InputError("a differentiable reward returns a tensor of one value per picture")
        if pixels.requires_grad and not values.requires_grad:
            raise InputError(
                "this reward is declared differentiable, but its value has no gradient"
            )
        return values


def differentiable(function: Callable[..., Tensor]) -> DifferentiableFunction:
    """A decorator. The function takes a batch of pixels, and `tasks` if it names them."""
    return DifferentiableFunction(function)


@dataclass(kw_only=True)
class _Network(DifferentiableReward):
    """A frozen model of transformers, which loads on first use."""

    model: str
    device: str = "auto"
    revision: str | None = None
    trust_remote_code: bool = False

    loader: ClassVar[Any]

    @property
    def _settings(self) -> ModelSettings:
        options = {"revision": self.revision, "trust_remote_code": self.trust_remote_code}
        return ModelSettings.model_validate({"name": self.model, "device": self.device, **options})

    def close(self) -> None:
        for name in ("_network", "_processor"):
            vars(self).pop(name, None)

    @cached_property
    def _network(self) -> Any:
        device = choose_hardware(self._settings).device
        network = pretrained(self._loader(), self._settings, "weights", dtype=torch.float32)
        return network.to(device).eval().requires_grad_(False)

    @cached_property
    def _processor(self) -> Any:
        return pretrained(AutoImageProcessor, self._settings, "image processor")

    def _loader(self) -> Any:
        return self.loader

    def _inputs(self, pixels: Tensor) -> Tensor:
        """One row for each picture, or for each frame of each clip."""
        pixels = pixels.flatten(0, -4).to(self._network.device)
        return processed(pixels, self._processor, self._network.config)


@dataclass(kw_only=True)
class ImageClassifier(_Network):
    """A classifier's belief in `label`: by default the row's reference, or else its prompt.

    A search climbs the belief's logarithm, whose gradient does not vanish far from the class.
    """

    label: str | None = None

    loader = AutoModelForImageClassification

    def __post_init__(self) -> None:
        config = pretrained(AutoConfig, self._settings, "configuration")
        if not any("ForImageClassification" in name for name in config.architectures or ()):
            raise InputError(f"{self.model!r} is a {config.model_type}, not an image classifier")
        # ImageNet's classes have several names each: "tabby, tabby cat".
        named = config.id2label.items()
        self._classes = {
            n.strip().lower(): c for c, text in named for n in (text, *text.split(","))
        }
        if self.label is not None:
            self._class_of(Task())

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset({"reference"} if self.label is None else ())

    def values(self, tasks: Sequence[Task], pixels: Tensor) -> Tensor:
        return self._log_beliefs(pixels)[range(len(tasks)), [*map(self._class_of, tasks)]]

    def scores(self, tasks: Sequence[Task], pixels: Tensor) -> list[Score]:
        beliefs, names = self._log_beliefs(pixels).exp(), self._network.config.id2label
        found = zip(
            beliefs.tolist(), beliefs.argmax(1).tolist(), map(self._class_of, tasks), strict=True
        )
        return [
            Score.of(
                row[wanted], correct=seen == wanted, reason=f"seen as {names[seen]}", kind="grade"
            )
            for row, seen, wanted in found
        ]

    def _log_beliefs(self, pixels: Tensor) -> Tensor:
        """For a clip, the logarithm of the mean over its frames."""
        logits: Tensor = self._network(pixel_values=self._inputs(pixels)).logits
        frames: Tensor = logits.log_softmax(-1).unflatten(0, (len(pixels), -1))
        return frames.logsumexp(1) - math.log(frames.shape[1])

    def _class_of(self, task: Task) -> int:
        given = (self.label, task.reference, task.question)
        label = next(str(each) for each in given if each is not None).strip().lower()
        if label not in self._classes:
            raise InputError(
                f"{self.model} has no class {label!r}: name one in reward.label, or in each row's "
                f"reference. {suggest(label, self._classes)}"
            )
        return int(self._classes[label])


@dataclass(kw_only=True)
class ClipScore(_Network):
    """The cosine between a picture and its prompt, by any model with CLIP's two encoders."""

    loader = AutoModel

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt"})

    def values(self, tasks: Sequence[Task], pixels: Tensor) -> Tensor:
        network, texts = self._network, [*dict.fromkeys(task.question for task in tasks)]
        if not hasattr(network, "get_text_features"):
            raise InputError(f"{self.model!r} has no encoders of both images and text, as CLIP has")
        # SigLIP reads the last place of a row, so rows are padded in full as in its training.
        limit = network.config.text_config.max_position_embeddings
        limit = min(limit, self._tokenizer.model_max_length)
        ids = self._tokenizer(
            texts, padding="max_length", max_length=limit, truncation=True, return_tensors="pt"
        )
        both = network(**ids.to(network.device), pixel_values=self._inputs(pixels))
        said = both.text_embeds[[texts.index(task.question) for task in tasks]]
        seen = both.image_embeds.unflatten(0, (len(pixels), -1))
        return cosine_similarity(seen, said[:, None], dim=-1).mean(1)

    @cached_property
    def _tokenizer(self) -> Any:
        return pretrained(AutoTokenizer, self._settings, "tokenizer")


@Traits(provides={"conditions"})
@dataclass(kw_only=True)
class ConditionMatch(_Network):
    """Minus the error with which a network reads a picture's condition back from it.

    `model` is a depth estimator, a segmenter (`kind = "classes"`), or `file.py:function` from
    pixels to maps [count, 1 or classes, height, width]. The condition is the picture in the
    prompt, or else in `column`. Its grey level is a value from 0 to 1, or the number of a class.
    """

    kind: Literal["values", "classes"] = "values"
    column: str | None = None

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({self.column or "prompt"})

    def values(self, tasks: Sequence[Task], pixels: Tensor) -> Tensor:
        return -self.errors(tasks, self.read(pixels)).flatten(1).mean(1)

    def read(self, pixels: Tensor) -> Tensor:
        """Maps of the picture's size: its values, or each class's logits."""
        if names_code(self.model):
            maps: Tensor = import_object(self.model)(pixels)
        elif self.kind == "classes":
            maps = self._network(pixel_values=self._inputs(pixels)).logits
        else:
            depth = self._network(pixel_values=self._inputs(pixels)).predicted_depth[:, None]
            maps = depth / depth.amax((2, 3), keepdim=True).clamp(min=1e-6)  # it has no scale
        resized: Tensor = interpolate(maps, pixels.shape[-2:], mode="bilinear")
        return resized

    def errors(self, tasks: Sequence[Task], maps: Tensor) -> Tensor:
        """[count, height, width]: the squared error, or the cross-entropy."""
        wanted = torch.stack([self._condition(task, maps) for task in tasks]).to(maps.device)
        if self.kind == "values":
            return (maps[:, 0] - wanted / 255).square()
        if len(unknown := wanted[(wanted >= maps.shape[1]) & (wanted != _UNLABELLED)]):
            raise InputError(
                f"a condition has the grey level {unknown[0]:.0f}, but {self.model} has only "
                f"{maps.shape[1]} classes: each level must be a class's number, or {_UNLABELLED}"
            )
        return cross_entropy(maps, wanted.long(), reduction="none", ignore_index=_UNLABELLED)

    def difference(self, first: Tensor, second: Tensor) -> Tensor:
        """[count, height, width]: |first − second|, or KL(second ‖ first)."""
        if self.kind == "values":
            return (first - second).abs()[:, 0]
        first, second = first.log_softmax(1), second.log_softmax(1)
        return (second.exp() * (second - first)).sum(1)

    def _loader(self) -> Any:
        is_depth = self.kind == "values"
        return AutoModelForDepthEstimation if is_depth else AutoModelForSemanticSegmentation

    def _condition(self, task: Task, maps: Tensor) -> Tensor:
        given = task.column(self.column) if self.column else next(iter(media_in(task.prompt)), None)
        if not isinstance(given, Media):
            raise InputError(f"task {task.id} has no picture in its {self.column or 'prompt'}")
        grey = torch.tensor(np.asarray(given.image().convert("L"))).float()
        resized: Tensor = interpolate(grey[None, None], maps.shape[-2:], mode="nearest-exact")
        return resized[0, 0]


def pixels_of(arrays: Sequence[Any]) -> Tensor:
    return torch.from_numpy(np.stack(arrays)).movedim(-1, -3) / 255


def processed(pixels: Tensor, processor: Any, config: Any) -> Tensor:
    """What an image processor makes of pictures. Its own way, through Pillow, has no gradient."""
    crop = processor.crop_size if getattr(processor, "do_center_crop", None) else None
    if getattr(processor, "do_resize", None):
        size, sides = processor.size, pixels.shape[-2:]
        if not (edge := size.get("shortest_edge")):
            wanted = [size["height"], size["width"]]
        elif share := getattr(processor, "crop_pct", None):  # ConvNeXt's, which ResNets use too
            crop, scaled = {"height": edge, "width": edge}, int(edge / share)
            wanted = [side * scaled // min(sides) if edge < 384 else edge for side in sides]
        else:
            wanted = [side * edge // min(sides) for side in sides]
        mode = "bicubic" if processor.resample == _BICUBIC else "bilinear"
        pixels = interpolate(pixels, wanted, mode=mode, antialias=True).clamp(0, 1)
    for axis, side in ((-2, crop["height"]), (-1, crop["width"])) if crop else ():
        pixels = pixels.narrow(axis, (pixels.shape[axis] - side) // 2, side)
    pixels = pixels * 255 * (processor.rescale_factor if processor.do_rescale else 1)
    if getattr(config, "num_channels", 3) == 1:
        pixels = pixels.mean(1, keepdim=True)
    if not processor.do_normalize:
        return pixels
    mean, std = (
        pixels.new_tensor(x).view(-1, 1, 1) for x in (processor.image_mean, processor.image_std)
    )
    return (pixels - mean) / std
