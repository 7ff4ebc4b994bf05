"""Traces a model back to its original, through adapters, checkpoints and earlier runs."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

from safetensors import SafetensorError, safe_open
from transformers import GenerationConfig
from transformers.utils import cached_file

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import absolute_if_folder
from rewardsmith.core.settings import name_and_options
from rewardsmith.models.diffusion.sources import PipelineSource
from rewardsmith.models.loading import ModelSource, model_source
from rewardsmith.models.opening import Source
from rewardsmith.models.settings import ModelSettings
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.lineage import START_KEYS, Lineage, Original


def lineage_of(source: Source) -> Lineage:
    """For a run that starts from this model. Take it before the weights load and train."""
    return Lineage(_start_of(source), original_of(source))


def original_of(source: Source, seen: frozenset[Path] = frozenset()) -> Original:
    name = source.base_name
    places = (source.checkpoint, source.settings.name if source.loaded is None else None, name)
    for place in places:
        if place and (lineage := Lineage.read(place)):
            return lineage.original
    original = Original(name, source.base.revision, _precision_of(source), {})
    if not isinstance(source, ModelSource):  # a diffusion model
        return original
    # Version 0.1 kept no record, but a run's settings name the model that it began with.
    if name and (run := RunFolder.around(name)) and run.path not in seen:
        with suppress(InputError):  # that model has gone
            earlier, _ = name_and_options(run.settings()["model"])
            return original_of(model_source(ModelSettings(name=earlier)), seen | {run.path})
    if isinstance(source.generation, GenerationConfig):
        return replace(original, generation=source.generation.to_diff_dict())
    return original


def _precision_of(source: Source) -> str:
    """diffusers notes none in a configuration, so the file of the part that trains tells."""
    if not isinstance(source, PipelineSource):
        return str(source.config.dtype or "float32").removeprefix("torch.")
    part, base = source.family.trains, source.base
    if source.loaded:
        return str(getattr(source.loaded, part).dtype).removeprefix("torch.")
    fetch = partial(cached_file, base.name, subfolder=part, revision=base.revision)
    file = "diffusion_pytorch_model.safetensors"
    with suppress(OSError):  # it is not in shards
        file = min(
            json.loads(Path(fetch(f"{file}.index.json")).read_bytes())["weight_map"].values()
        )
    with suppress(OSError, SafetensorError), safe_open(fetch(file), "pt") as stored:
        kinds = [stored.get_slice(key).get_dtype() for key in stored.keys()]  # noqa: SIM118
        return {"BF16": "bfloat16", "F16": "float16"}.get(mode(kinds), "float32")
    return "float32"


def _start_of(source: Source) -> dict[str, Any]:
    if source.loaded is None:
        return source.settings.model_dump(include={*START_KEYS}, exclude_none=True)
    if not isinstance(source, ModelSource):
        return {}
    # A model given in Python may differ from the one that it was loaded from. That does not
    # matter if the checkpoints hold every weight.
    name, weights = source.base_name, source.loaded.parameters()
    is_whole = not source.uses_adapter and all(weight.requires_grad for weight in weights)
    if name and is_whole and source.codec.tokenizer.name_or_path == name:
        return {"name": absolute_if_folder(name)}
    return {}
