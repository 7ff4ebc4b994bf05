"""Tells what kind of model a name stands for: causal, masked-diffusion, or a diffusers pipeline."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig
from transformers.utils import cached_file

from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import validate
from rewardsmith.models.diffusion.networks import NETWORKS
from rewardsmith.models.diffusion.sources import MaskedSource, PipelineSource
from rewardsmith.models.hardware import choose_hardware
from rewardsmith.models.kinds import KIND, diffusion_kind
from rewardsmith.models.layers import base_of
from rewardsmith.models.loading import Location, ModelSource, base_of_adapter, locate, model_source
from rewardsmith.models.policy import Actor
from rewardsmith.models.settings import ModelSettings

Source = ModelSource | MaskedSource | PipelineSource


def load_local(name: str, options: Mapping[str, Any]) -> Actor:
    """What `open_model` does with any name but a URL."""
    settings = validate(ModelSettings, {"name": name, **options}, prefix="model.")
    return open_source(settings).load().deployed()


def open_source(settings: ModelSettings, loaded: Any = None, tokenizer: Any = None) -> Source:
    """All of a model but its weights, from its name or from the objects given."""
    located, checkpoint = locate(settings) if loaded is None else (settings, None)
    adapter_base, config = _read(located) if loaded is None else (None, _described(loaded))
    where = Location(located, choose_hardware(located), adapter_base, checkpoint, loaded)
    if "_class_name" in config:
        return PipelineSource.open(where, config)
    if kind := diffusion_kind(config):
        return MaskedSource.open(where, config, NETWORKS[kind], tokenizer)
    source = model_source(settings, loaded, tokenizer)
    if settings.diffusion:
        raise InputError(
            f"model.diffusion is set, by you or by the method, and {settings.name!r} is a causal "
            "language model"
        )
    return source


def _read(settings: ModelSettings) -> tuple[ModelSettings | None, Mapping[str, Any]]:
    """Any adapter's base, and that model's `config.json` or `model_index.json`. No code runs."""
    try:
        base = (adapter_base := base_of_adapter(settings)) or settings
        config = PreTrainedConfig.get_config_dict(base.name, revision=base.revision)[0]
        if "model_type" not in config:
            index = cached_file(base.name, "model_index.json", revision=base.revision)
            config = json.loads(Path(index).read_bytes())
    except Exception:  # a mistake that `model_source` will explain
        return None, {}
    return adapter_base, config


def _described(model: Any) -> Mapping[str, Any]:
    if hasattr(model, "components"):
        return {"_class_name": type(model).__name__}
    config = getattr(model, "config", None)
    kinds = {name: getattr(config, name, None) for name in ("model_type", KIND)}
    return {**kinds, "architectures": [type(base_of(model)).__name__]}
