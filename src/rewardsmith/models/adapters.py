"""LoRA adapters and the 4-bit bases under them. PEFT and bitsandbytes are imported on demand."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import BitsAndBytesConfig, FineGrainedFP8Config, Mxfp4Config
from transformers.utils import cached_file

from rewardsmith.core.errors import InputError, describe, require
from rewardsmith.models.layers import decoder_of, frozen_parts, routers_of, towers_of
from rewardsmith.models.seeding import seeded
from rewardsmith.models.settings import LoraSettings, ModelSettings

# An adapter has learned to suit its base as that was rounded, which PEFT does not record.
_BESIDE_ADAPTER = "quantization_config.json"


def has_adapter(model: Any) -> bool:
    return hasattr(model, "peft_config")


def commit_of(model: Any) -> str | None:
    """The commit of a hub model's weights. `ModelSource` notes it, since transformers does not."""
    return getattr(model, "hub_commit", None)


def add_lora(model: Any, settings: ModelSettings, seed: int, *, anywhere: bool = False) -> Any:
    """With `anywhere`, PEFT alone reads the targets, and may adapt towers and routers."""
    chosen: dict[str, Any] = {"target_modules": settings.lora.targets}
    if not anywhere:
        chosen = _targets(model, settings.lora, frozen_parts(model, settings.train_towers))
    return adapt(model, settings.lora, seed, task_type="CAUSAL_LM", **chosen)


def adapt(model: Any, settings: LoraSettings, seed: int, **chosen: Any) -> Any:
    """Any network with a new adapter. `chosen` are further options of PEFT's `LoraConfig`."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, **chosen)
    with seeded(seed):
        try:
            adapted = get_peft_model(model, config, revision=commit_of(model))
        except ValueError as error:
            raise InputError(f"model.lora does not fit this model: {describe(error)}") from error
    _keep_full_names(adapted, chosen["target_modules"])
    return adapted


def _targets(model: Any, settings: LoraSettings, frozen: Mapping[str, Any]) -> dict[str, Any]:
    """Options of `LoraConfig`. PEFT's own "all-linear" takes in towers, routers and experts."""
    routers = routers_of(model)
    chosen: dict[str, Any] = {"target_modules": settings.targets}
    if frozen:
        chosen["exclude_modules"] = rf"({'|'.join(map(re.escape, frozen))})(\..*)?"
    if routers and settings.targets == "all-linear":
        parts = nn.ModuleList([decoder_of(model), *towers_of(model).values()])
        allowed = set(parts.modules()) - set(nn.ModuleList([*routers, *frozen.values()]).modules())
        modules = (pair for pair in model.named_modules() if pair[1] in allowed)
        chosen["target_modules"] = [name for name, m in modules if isinstance(m, nn.Linear)]
    if settings.experts:
        fused = [n for n, w in model.named_parameters() if ".experts." in n and w.dim() == 3]
        if not fused:
            raise InputError("model.lora.experts is set, but this model has no fused experts")
        chosen["target_parameters"] = fused
    return chosen


def _keep_full_names(model: Any, targets: Any) -> None:
    """PEFT shortens a long list to endings such as `up_proj`, which on loading mean experts too."""
    if isinstance(targets, list | set) and all("." in name for name in targets):
        model.active_peft_config.target_modules = set(targets)


def check_adapters(model: Any) -> None:
    """We call the base model, so an adapter must do all its work within that model's layers."""
    for config in getattr(model, "peft_config", {}).values():
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise InputError("adapters that add to the prompt or wait for tokens are not supported")


def adapter_config(adapter: ModelSettings) -> Any:
    """A saved adapter's configuration, which names its base and perhaps that base's revision."""
    from peft import PeftConfig

    return PeftConfig.from_pretrained(adapter.name, revision=adapter.revision)


def load_adapter(model: Any, adapter: ModelSettings) -> Any:
    """A saved adapter on its base model, ready to train further."""
    from peft import PeftModel

    adapted = PeftModel.from_pretrained(
        model, adapter.name, is_trainable=True, revision=adapter.revision
    )
    adapted.active_peft_config.revision = commit_of(model)
    _keep_full_names(adapted, getattr(adapter_config(adapter), "target_modules", None))
    return adapted


def adapted_weights(adapter: ModelSettings) -> list[str]:
    """The names of a saved adapter's tensors."""
    from peft import load_peft_weights

    return list(load_peft_weights(adapter.name, device="cpu", revision=adapter.revision))


def is_quantized(config: Any) -> bool:
    """Whether the weights that go with a model's configuration are in bitsandbytes' format."""
    given = getattr(config, "quantization_config", None) or {}
    table = given if isinstance(given, dict) else given.to_dict()  # an object, once weights load
    return bool(table.get("load_in_4bit") or table.get("load_in_8bit"))


def choose_quantization(settings: ModelSettings, config: Any, *, is_adapter: bool) -> Any:
    """How to quantize the weights as they load, or None to take them as they are stored."""
    recorded = _recorded(settings) if is_adapter else None
    if not (recorded or settings.quantization or is_quantized(config)):
        return None
    require("bitsandbytes", extra="4bit")
    if is_quantized(config):
        return None
    if getattr(config, "quantization_config", None):
        raise InputError(f"model {settings.name!r} is quantized already, in another format")
    return recorded or BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")


def dequantization(config: Any) -> Any:
    """What loads FP8 and MXFP4 weights as floats, as their kernels have no gradient; else None."""
    stored = getattr(config, "quantization_config", None)
    method = stored.get("quant_method") if isinstance(stored, dict) else None
    kind = {"fp8": FineGrainedFP8Config, "mxfp4": Mxfp4Config}.get(method or "")
    return kind and kind(dequantize=True)


def record_quantization(model: Any, folder: Path) -> None:
    """Note beside a saved adapter how its base was quantized, so that it opens the same way."""
    if has_adapter(model) and is_quantized(model.config):
        model.config.quantization_config.to_json_file(folder / _BESIDE_ADAPTER)


def prepare_layers(model: Any, dtype: torch.dtype) -> None:
    """Have every 4-bit layer compute in `dtype`, by one method with and without a gradient."""
    from bitsandbytes.nn import Linear4bit

    for layer in (module for module in model.modules() if isinstance(module, Linear4bit)):
        layer.compute_dtype, layer.compute_type_is_set = dtype, True
        # Else, on a CPU with bf16, sampling repacks the weights for a kernel that has no gradient.
        layer.support_avx512bf16_for_cpu = False


def _recorded(adapter: ModelSettings) -> Any:
    try:
        path = cached_file(adapter.name, _BESIDE_ADAPTER, revision=adapter.revision)
    except OSError:
        return None
    try:
        return path and BitsAndBytesConfig.from_dict(json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
