"""A model's own processor, which gives the ids and the tensors of an image or a clip."""

import copy
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PROCESSOR_MAPPING, AutoProcessor, ProcessorMixin
from transformers.models.auto.processing_auto import processor_class_from_name

from rewardsmith.core.codecs import image_size
from rewardsmith.core.content import Media, MediaKind
from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.media_tokens import MediaToken
from rewardsmith.core.names import absolute_if_folder
from rewardsmith.core.records import TokenIds
from rewardsmith.models.preamble import template_to_use
from rewardsmith.models.settings import ModelSettings

_TOWER_CONFIGS: dict[MediaKind, str] = {"image": "vision_config", "audio": "audio_config"}
_GEMMA_BUDGETS = (70, 140, 280, 560, 1120)  # the numbers of tokens that Gemma 4 may give an image
_USUAL_SECONDS = 30  # past this, a feature extractor that states no limit cuts a clip


class Expansion(NamedTuple):
    """What takes the place of a template's marker."""

    text: str
    placeholders: int
    size: tuple[int, ...]  # an image's width and height, as the model sees it


class Processor:
    """Transformers' processor loads on first use, so that work on text needs no extra."""

    def __init__(self, config: Any, tokenizer: Any, settings: ModelSettings, source: Any) -> None:
        """`source` is a name to load the processor from, or the processor."""
        self._config, self._tokenizer, self._settings = config, tokenizer, settings
        # It is read later, perhaps from another working directory.
        self.source: Any = absolute_if_folder(source) if isinstance(source, str) else source
        self.placeholder_ids: dict[MediaKind, int] = {
            kind: token
            for kind, tower in _TOWER_CONFIGS.items()
            if (token := getattr(config, f"{kind}_token_id", None)) is not None
            and getattr(config, tower, True) is not None
        }
        self._by_digest: dict[str, Expansion] = {}
        self._by_shape: dict[tuple[int, ...], Expansion] = {}

    @cached_property
    def chat_template(self) -> Any:
        """The processor's own, which a tokenizer may lack, or have only for text."""
        if isinstance(self._settings.chat_template, str):
            return self._settings.chat_template
        if not isinstance(self.source, str):
            return self.source.chat_template
        return template_to_use(self._stored.get("chat_template"), self.source)

    def check(self, media: Media) -> None:
        if ("image" if media.kind == "frames" else media.kind) not in self.placeholder_ids:
            takes = " and ".join(["text", *self.placeholder_ids])
            raise InputError(f"a message has {media.kind}, but the model takes only {takes}")

    def placeholder(self, media: Media) -> MediaToken:
        _, count, size = self._expansion(media)
        return MediaToken(self.placeholder_ids[media.kind], media, count, size)

    def escaped(self, text: str, kinds: Iterable[MediaKind] = ()) -> str:
        r"""With a backslash in each placeholder, and in the markers of these kinds: `<\image>`.

        A user may type one, and a model may spell one out of other tokens. It is then only text.
        """
        for spelling in {*self._spellings, *map(self._marker, kinds)}:
            text = text.replace(spelling, f"{spelling[0]}\\{spelling[1:]}")
        return text

    def encode(self, text: str, media: Sequence[Media]) -> TokenIds:
        """The ids of a text in which a chat template has marked these images and clips."""
        kinds = {each.kind: [m for m in media if m.kind == each.kind] for each in media}
        texts = {each: self._expansion(each).text for each in media}
        waiting = {self._marker(kind): iter(own) for kind, own in kinds.items()}
        for kind, own in kinds.items():
            if (marked := text.count(marker := self._marker(kind))) != len(own):
                raise InputError(
                    f"the prompt has {len(own)} of kind {kind}, but {marked} of their marker "
                    f"{marker}: the chat template may leave one out"
                )
        markers = "|".join(map(re.escape, waiting))
        text = re.sub(markers, lambda found: texts[next(waiting[found[0]])], text)
        ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        for kind, own in kinds.items():
            token = self.placeholder_ids[kind]
            tokens = [t for t in map(self.placeholder, own) for _ in range(t.count)]
            if ids.count(token) != len(tokens):
                raise InputError(f"the prompt's text holds {self._tokenizer.decode(token)}")
            supply = iter(tokens)
            ids = [next(supply) if each == token else each for each in ids]
        return tuple(ids)

    def tensors(self, media: Sequence[Media], ids: Tensor | None = None) -> dict[str, Tensor]:
        """What the model takes with rows of ids that each hold these media.

        Without ids, the media stand in one row with a little text around them.
        """
        given = [(each.kind, self._decoded(each)) for each in media]
        tensors: dict[str, Tensor] = self._process(given, 1 if ids is None else len(ids))
        del tensors["attention_mask"]
        if ids is not None:
            own, tensors["input_ids"] = tensors["input_ids"], ids
            for name in (name for name in tensors if name.endswith("token_type_ids")):
                types, tensors[name] = tensors[name], torch.zeros_like(ids)
                for token in {self.placeholder_ids[each.kind] for each in media}:
                    tensors[name][ids == token] = int(types[own == token][0])
        return tensors

    def save(self, folder: Path) -> None:
        """What copies of the original's files lack: our size of image, or a processor passed in."""
        if self.chat_template == self._tokenizer.chat_template:  # else the original's would win
            (folder / "chat_template.json").unlink(missing_ok=True)
        if isinstance(self.source, str) and not self._settings.image_size:
            return
        path = folder / "processor_config.json"
        original = json.loads(path.read_bytes()) if path.is_file() else {}
        own = json.loads(self._own.to_json_string())
        table = original | {name: value for name, value in own.items() if value is not False}
        path.write_text(json.dumps(table, indent=2), "utf-8")
        if self.chat_template and self.chat_template != self._tokenizer.chat_template:
            text = json.dumps({"chat_template": self.chat_template})
            (folder / "chat_template.json").write_text(text, "utf-8")

    @cached_property
    def _spellings(self) -> list[str]:
        added = self._tokenizer.added_tokens_decoder
        return [added[token].content for token in placeholders_of(self._config) if token in added]

    @cached_property
    def _stored(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):  # it is reported if media comes
            return dict(
                ProcessorMixin.get_processor_dict(self.source, revision=self._settings.revision)[0]
            )
        return {}

    @cached_property
    def _own(self) -> Any:
        if self.source == "":
            raise InputError(
                "this model was not loaded from a name, so pass its processor as the tokenizer"
            )
        try:
            own = self._load() if isinstance(self.source, str) else self.source
        except Exception as error:  # the hub client and transformers raise many kinds
            raise InputError(
                f"cannot load the processor of model {self.source!r}: {describe(error)}"
            ) from error
        size = self._settings.image_size
        return (
            _bounded(own, self._config, size) if size and "image" in self.placeholder_ids else own
        )

    def _load(self) -> Any:
        options = {"tokenizer": self._tokenizer, **self._settings.hub_options}
        name = self._stored.get("processor_class")
        kind = (name and processor_class_from_name(name)) or PROCESSOR_MAPPING.get(
            type(self._config), None
        )
        if kind and "video_processor" in kind.get_attributes():
            return without_video(kind).from_pretrained(
                self.source, video_processor=False, **options
            )
        return (kind or AutoProcessor).from_pretrained(self.source, **options)

    def _marker(self, kind: MediaKind) -> str:
        return str(getattr(self._own, f"{kind}_token"))

    def _expansion(self, media: Media) -> Expansion:
        """It depends on the shape alone, so checking many prompts does not decode each image."""
        if media.digest not in self._by_digest:
            self.check(media)
            shape = image_size(media.data) if media.kind == "image" else self._decoded(media).shape
            if shape not in self._by_shape:
                self._by_shape[shape] = self._expand(media.kind, self._decoded(media))
            self._by_digest[media.digest] = self._by_shape[shape]
        return self._by_digest[media.digest]

    def _expand(self, kind: MediaKind, decoded: Any) -> Expansion:
        found = self._process([(kind, decoded)], 1, return_text_replacement_offsets=True)
        count = int((found["input_ids"] == self.placeholder_ids[kind]).sum())
        if not count or "text_replacement_offsets" not in found:
            raise InputError(f"the model's processor gives no tokens for the {kind}")
        size = decoded.size if kind == "image" else ()
        if "image_grid_thw" in found:
            grid = found["image_grid_thw"][0] * self._own.image_processor.patch_size
            _, height, width = grid.tolist()
            size = width, height
        return Expansion(found["text_replacement_offsets"][0][0]["replacement"], count, size)

    def _decoded(self, media: Media) -> Any:
        self.check(media)
        if media.kind == "image":
            image = media.image()
            if side := self._settings.image_size:
                side = _whole_tokens(side, _token_side(self._own, self._config))
                image.thumbnail((side, side))
            return image
        extractor = self._own.feature_extractor
        rate, samples = extractor.sampling_rate, media.audio(extractor.sampling_rate)
        if len(samples) > (most := getattr(extractor, "n_samples", _USUAL_SECONDS * rate)):
            raise InputError(
                f"{media.name} lasts {len(samples) / rate:.1f} seconds, but the model hears only "
                f"{most / rate:g} at a time: split it"
            )
        return samples

    def _process(self, given: Sequence[tuple[MediaKind, Any]], rows: int, **options: Any) -> Any:
        text = " ".join([".", *(self._marker(kind) for kind, _ in given), "."])
        if images := [each for kind, each in given if kind == "image"]:
            options["images"] = [images] * rows
        if clips := [each for kind, each in given if kind == "audio"]:
            options["audio"] = clips * rows
            options["sampling_rate"] = self._own.feature_extractor.sampling_rate
        try:
            return dict(self._own(text=[text] * rows, return_tensors="pt", **options))
        except Exception as error:  # a model's own code may raise anything
            raise InputError(f"the model's processor refuses it: {describe(error)}") from error
        finally:
            # Padding stays switched on. Saved so, it comes back as a `max_length` for audio.
            self._own.tokenizer.backend_tokenizer.no_padding()


def placeholders_of(config: Any) -> set[int]:
    """The ids that stand for media of any kind."""
    ids = (getattr(config, f"{kind}_token_id", None) for kind in ("image", "video", "audio"))
    return {token for token in ids if token is not None}


def without_video(kind: Any) -> Any:
    """The processor's class, with `video_processor=False` allowed.

    That part needs torchvision, and is never used: frames go to a model as images.
    """

    def check(self: Any, name: str, part: Any) -> Any:
        return part is False or kind.check_argument_for_proper_class(self, name, part)

    return type(kind.__name__, (kind,), {"check_argument_for_proper_class": check})


def _token_side(own: Any, config: Any) -> int:
    """The pixels along one token of an image; 1 for a tower that takes images of one size."""
    images = own.image_processor
    if hasattr(images, "max_image_size"):
        return int(config.vision_config.patch_size * config.scale_factor)
    merged = getattr(images, "merge_size", None) or getattr(images, "pooling_kernel_size", None)
    return int(images.patch_size * merged) if merged else 1


def _whole_tokens(side: int, unit: int) -> int:
    return max(side - side % unit, unit)


def _bounded(own: Any, config: Any, side: int) -> Any:
    """A copy of the processor that does not scale an image up past this side again."""
    images, unit = own.image_processor, _token_side(own, config)
    side, own = _whole_tokens(side, unit), copy.copy(own)
    changes: dict[str, Any] = {}
    if hasattr(images, "max_image_size"):  # SmolVLM: square tiles
        tile = min(side, config.vision_config.image_size)
        own.image_seq_len = (tile // unit) ** 2
        changes["size"] = {"longest_edge": _whole_tokens(side, tile)}
        changes["max_image_size"] = {"longest_edge": tile}
    elif hasattr(images, "merge_size"):  # Qwen: these two are areas
        most = min(images.size["longest_edge"], side**2)
        changes["size"] = {"shortest_edge": unit**2, "longest_edge": most}
    elif hasattr(images, "max_soft_tokens"):  # Gemma 4: every image fills a budget
        enough = (budget for budget in _GEMMA_BUDGETS if budget >= (side // unit) ** 2)
        changes["max_soft_tokens"] = min([*enough, images.max_soft_tokens])
    own.image_processor = type(images).from_dict(images.to_dict() | changes)
    return own
