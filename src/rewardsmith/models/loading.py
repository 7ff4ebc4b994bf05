"""Opens a model in two stages, so that prompts can be checked before the weights load."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MULTIMODAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMultimodalLM,
    AutoTokenizer,
    GenerationConfig,
    ProcessorMixin,
)
from transformers.utils import find_adapter_config_file
from transformers.utils.hub import resolve_revision

from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.settings import name_and_options, validate
from rewardsmith.models.adapters import (
    adapted_weights,
    adapter_config,
    add_lora,
    check_adapters,
    choose_quantization,
    dequantization,
    has_adapter,
    is_quantized,
    load_adapter,
    prepare_layers,
)
from rewardsmith.models.backends.choice import forget_verdict
from rewardsmith.models.codec import Codec
from rewardsmith.models.hardware import Hardware, choose_hardware
from rewardsmith.models.kinds import diffusion_kind
from rewardsmith.models.layers import frozen_parts, routers_of
from rewardsmith.models.local import LocalPolicy
from rewardsmith.models.optimizer import default_learning_rate
from rewardsmith.models.preamble import template_to_use
from rewardsmith.models.processor import Processor
from rewardsmith.models.saving import load_trained_weights, note_unused, trained_weights
from rewardsmith.models.settings import ModelSettings
from rewardsmith.runs.saved_models import base_of_checkpoint, is_checkpoint, locate_model


@dataclass(frozen=True)
class Location:
    """Where the weights of a model of any kind are to come from."""

    settings: ModelSettings
    hardware: Hardware
    adapter_base: ModelSettings | None  # if the settings name an adapter
    checkpoint: Path | None  # holds the weights that had trained
    loaded: Any  # the model itself, if it was given in Python

    @property
    def base(self) -> ModelSettings:
        """The model under any adapter."""
        return self.adapter_base or self.settings

    @property
    def base_name(self) -> str:
        return self.base.name if self.loaded is None else str(self.loaded.name_or_path or "")

    @property
    def uses_adapter(self) -> bool:
        return bool(self.adapter_base or has_adapter(self.loaded) or self.settings.lora.rank)

    def for_checkpoint(self, checkpoint: Path | None) -> Self:
        """The source of a model that this checkpoint's weights fit."""
        return self


@dataclass(frozen=True)
class ModelSource(Location):
    """All of a causal language model but its weights, unless the user has handed those over."""

    config: Any
    generation: Any
    codec: Codec
    quantization: Any  # to be applied as the weights load
    trained: Sequence[str] = ()  # the names of the weights in a checkpoint that is to be loaded
    dequantizes: bool = False  # 4-bit weights become the floats that they stand for
    is_frozen: bool = False  # it will never train, so its weights stay in the compute type

    traits = LocalPolicy.traits

    def for_checkpoint(self, checkpoint: Path | None) -> Self:
        """Version 0.1 trained towers and routers, and loaded some models without their tower.

        A run that it began goes on in that way, since its checkpoints fit no other.
        """
        return replace(self, trained=trained_weights(checkpoint)) if checkpoint else self

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None or is_quantized(self.config)

    @property
    def learning_rate(self) -> float:
        """For a run that sets none."""
        return default_learning_rate(self.config, self.uses_adapter)

    def check_trainable(self) -> None:
        if self.is_quantized and not self.uses_adapter:
            raise InputError(
                "quantized weights cannot train, but an adapter on them can: set model.lora.rank"
            )

    def load(self, seed: int = 0) -> LocalPolicy:
        """Load the weights. The seed initialises a new adapter."""
        model = self._read_weights() if self.loaded is None else self.loaded
        if getattr(model, "use_kernels", False):  # as `_read_weights` does, for a model passed in
            model.reset_kernels()
        if self.is_quantized:
            prepare_layers(model, self.hardware.dtype)
        towers = [*frozen_parts(model, self.settings.train_towers).values()]
        if not (has_adapter(model) or self._has_trained(model, towers)):
            for tower in towers:
                tower.requires_grad_(False)
        if self.settings.lora.rank and not has_adapter(model):
            anywhere = self._has_trained(model, [*towers, *routers_of(model)])
            model = add_lora(model, self.settings, seed, anywhere=anywhere)
        check_adapters(model)
        if self.is_frozen or (self.is_quantized and not self.uses_adapter):
            model.requires_grad_(False)
        place(model, self.hardware, self.checkpoint)
        forget_verdict(model)
        return LocalPolicy(model, self.codec, self.hardware, self.settings)

    def _has_trained(self, model: Any, parts: Sequence[Any]) -> bool:
        """Whether the checkpoint holds a weight of any of these modules."""
        paths = [f".{path}." for path, module in model.named_modules() if module in parts]
        return any(path in f".{name}" for path in paths for name in self.trained)

    def _read_weights(self) -> Any:
        is_frozen = self.is_frozen or self.uses_adapter or self.is_quantized
        quantization = self.quantization or dequantization(self.config)
        options = {"quantization_config": quantization} if quantization else {}
        with reading(self.settings.name, "weights"):
            model, report = self.model_class().from_pretrained(
                self.base_name,
                dtype=self.hardware.dtype if is_frozen else torch.float32,
                # Quantized layer by layer on its device, a model never has to fit there in full.
                device_map={"": str(self.hardware.device)} if self.is_quantized else None,
                **self.base.hub_options,
                use_kernels=False,  # on a GPU it would fetch kernels that are meant for inference
                output_loading_info=True,
                **options,
            )
            note_unused(model, report["unexpected_keys"])
            model.hub_commit = self.base.revision
            if self.dequantizes and self.is_quantized:
                model = model.dequantize()
            return load_adapter(model, self.settings) if self.adapter_base else model

    def model_class(self) -> Any:
        """The class that the model was saved as. As a causal model, some would lose their tower."""
        kind = type(self.config)
        if not _has_tower(self.config):
            return AutoModelForCausalLM
        if kind not in MODEL_FOR_CAUSAL_LM_MAPPING:
            return AutoModelForMultimodalLM
        # Trained weights fit only the class whose names they have.
        if names := adapted_weights(self.settings) if self.adapter_base else self.trained:
            whole = any("language_model." in name for name in names)
        else:
            saved_as = self.config.architectures or ()
            whole = MODEL_FOR_CAUSAL_LM_MAPPING[kind].__name__ not in saved_as
        return AutoModelForMultimodalLM if whole else AutoModelForCausalLM


def model_source(settings: ModelSettings, loaded: Any = None, tokenizer: Any = None) -> ModelSource:
    """Read a model's configuration and tokenizer, from its name or from the objects given."""
    settings, checkpoint = locate(settings) if loaded is None else (settings, None)
    hardware = choose_hardware(settings)
    if loaded is None:
        adapter_base, config, generation = _read_configuration(settings)
    else:
        _check_loaded(loaded, settings)
        adapter_base, config, generation = None, loaded.config, loaded.generation_config
    base = adapter_base or settings.model_copy(update={"name": config.name_or_path})
    codec = open_codec(settings, base, config, generation, tokenizer)
    quantization = choose_quantization(settings, config, is_adapter=adapter_base is not None)
    where = settings, hardware, adapter_base, checkpoint, loaded
    return ModelSource(*where, config, generation, codec, quantization).for_checkpoint(checkpoint)


def open_codec(
    settings: ModelSettings, base: ModelSettings, config: Any, generation: Any, tokenizer: Any
) -> Codec:
    """An adapter's folder may hold a tokenizer or a processor of its own."""

    def holder_of(file: str) -> ModelSettings:
        return settings if Path(settings.name, file).is_file() else base

    given = tokenizer if isinstance(tokenizer, ProcessorMixin) else None
    if given:
        tokenizer = given.tokenizer
    elif tokenizer is None:
        tokenizer = _read_tokenizer(holder_of("tokenizer_config.json"))
    if isinstance(settings.chat_template, str):
        tokenizer = copy.copy(tokenizer)  # it may be the user's own
        tokenizer.chat_template = settings.chat_template
    processor = None
    if _has_tower(config):
        holder = holder_of("processor_config.json")
        processor = Processor(config, tokenizer, holder, given or holder.name)
        tokenizer.chat_template = tokenizer.chat_template or processor.chat_template
    context_length = getattr(config.get_text_config(), "max_position_embeddings", None)
    return Codec(tokenizer, _stop_ids(tokenizer, generation), context_length, settings, processor)


def locate(settings: ModelSettings) -> tuple[ModelSettings, Path | None]:
    """Settings whose name transformers can open, and any checkpoint to be laid over that model."""
    name, options = name_and_options(locate_model(settings.model_dump(exclude_unset=True)))
    table, checkpoint = {**options, "name": name}, None
    if is_checkpoint(name):
        base, checkpoint = base_of_checkpoint(name), Path(name)
        wants_base = settings.lora.rank or settings.quantization
        if wants_base and not any("lora_" in key for key in trained_weights(checkpoint)):
            # A new adapter would be saved with the name of a base that lacks these weights.
            raise InputError(
                "model.lora and model.quantization need a saved model, not a checkpoint of all "
                f"the weights: make it one with `rewardsmith export {name} --out DIR`"
            )
        table |= {"revision": None, **base}
    return _pinned(validate(ModelSettings, table, prefix="model.")), checkpoint


def _pinned(settings: ModelSettings) -> ModelSettings:
    """With the commit that a hub model's revision now stands for, since a branch may move."""
    is_folder = Path(settings.name).is_dir()
    revision = None if is_folder else resolve_revision(settings.name, settings.revision)
    return settings.model_copy(update={"revision": getattr(revision, "resolved", revision)})


def place(model: Any, hardware: Hardware, checkpoint: Path | None) -> None:
    """Put a network on its device, with the weights of any checkpoint."""
    model.to(hardware.device)
    for weight in filter(_holds_floats, model.parameters()):
        # Small updates would be rounded away in bf16, so what trains is kept in float32.
        if weight.requires_grad or hardware.dtype == torch.float32:
            weight.data = weight.data.float()
    if checkpoint:
        with reading(str(checkpoint), "weights"):
            load_trained_weights(model, checkpoint)


def _holds_floats(weight: torch.Tensor) -> bool:
    """4-bit codes may be packed into a tensor of any type."""
    return weight.is_floating_point() and not hasattr(weight, "quant_state")


def _check_loaded(model: Any, settings: ModelSettings) -> None:
    if not hasattr(model, "generation_config"):
        raise InputError(
            f"model is a {type(model).__name__}, not a name or a causal language model"
        )
    if has_adapter(model) and not hasattr(model, "get_base_model"):
        raise InputError(
            "this model has LoRA layers from an earlier run, but is not a PeftModel. Load it "
            "afresh, or to train that adapter further, pass the run's model folder"
        )
    if settings.quantization and not is_quantized(model.config):
        raise InputError("model.quantization acts as weights load: pass the model's name instead")


def read_config(settings: ModelSettings) -> tuple[ModelSettings | None, Any]:
    """Any adapter's base, and the configuration of that or of the model itself."""
    name = settings.name
    try:
        adapter_base = base_of_adapter(settings)
        base = adapter_base or settings
        config = AutoConfig.from_pretrained(base.name, **base.hub_options)
    except Exception as error:  # the hub client and transformers raise many kinds
        if "trust_remote_code" in str(error):
            raise InputError(
                f"model {name!r} comes with Python code of its own, without which it does not "
                "load. If you trust that code, set model.trust_remote_code=true"
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"model {name!r} is neither a model's folder nor a model that the hub gave: {cause}"
        ) from error
    return adapter_base, config


def _read_configuration(settings: ModelSettings) -> tuple[ModelSettings | None, Any, Any]:
    name, (adapter_base, config) = settings.name, read_config(settings)
    base = adapter_base or settings
    if diffusion_kind(config.to_dict()):
        raise InputError(f"model {name!r} denoises, and this needs left-to-right tokens")
    has_own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if not (type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or _has_tower(config) or has_own_code):
        raise InputError(f"model {name!r} is a {config.model_type}, not a causal language model")
    with suppress(OSError):
        generation = GenerationConfig.from_pretrained(base.name, revision=base.revision)
        return adapter_base, config, generation
    return adapter_base, config, config.get_text_config()


def base_of_adapter(settings: ModelSettings) -> ModelSettings | None:
    if not find_adapter_config_file(settings.name, revision=settings.revision):
        return None
    config = adapter_config(settings)
    base = {"name": str(config.base_model_name_or_path), "revision": config.revision}
    return _pinned(settings.model_copy(update=base))


def _has_tower(config: Any) -> bool:
    """Whether this is a causal language model that can also see or hear."""
    return type(config) in MODEL_FOR_MULTIMODAL_LM_MAPPING and not config.is_encoder_decoder


def _read_tokenizer(holder: ModelSettings) -> Any:
    if not holder.name:
        raise InputError("this model was not loaded from a name, so pass its tokenizer too")
    tokenizer = pretrained(AutoTokenizer, holder, "tokenizer")
    tokenizer.chat_template = template_to_use(tokenizer.chat_template, holder.name)
    return tokenizer


def _stop_ids(tokenizer: Any, generation: Any) -> frozenset[int]:
    listed = getattr(generation, "eos_token_id", None)
    ids = [*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id]
    return frozenset(token for token in ids if token is not None)


@contextmanager
def reading(name: str, what: str) -> Iterator[None]:
    """Any failure within this becomes an `InputError` that names the model and the part."""
    try:
        yield
    except Exception as error:
        raise InputError(f"cannot load the {what} of model {name!r}: {describe(error)}") from error


def pretrained(loader: Any, model: ModelSettings, what: str, **options: Any) -> Any:
    """`loader.from_pretrained`, with the model's revision and trust. `what` is for the error."""
    with reading(model.name, what), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # for layers that the files lack, such as a pooler
        return loader.from_pretrained(model.name, **model.hub_options, **options)


def config_or_none(model: ModelSettings) -> Any:
    """None for an adapter's folder, or for a mistake that loading will explain."""
    with suppress(InputError):
        return pretrained(AutoConfig, model, "configuration")
    return None
