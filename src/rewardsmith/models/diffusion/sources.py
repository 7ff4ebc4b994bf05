"""Opens a diffusion model in two stages, as `models/loading.py` does a causal one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from transformers.utils.logging import is_progress_bar_enabled

from rewardsmith.core.denoising import ImageDenoiser
from rewardsmith.core.errors import InputError, require, suggest
from rewardsmith.core.traits import Traits
from rewardsmith.models.adapters import adapt, has_adapter, load_adapter
from rewardsmith.models.chat_template import QUESTION
from rewardsmith.models.codec import Codec
from rewardsmith.models.diffusion.actor import DenoisingActor
from rewardsmith.models.diffusion.masked_actor import MaskedActor
from rewardsmith.models.diffusion.networks import Masked
from rewardsmith.models.diffusion.ports import Port, port_of
from rewardsmith.models.loading import Location, open_codec, place, read_config, reading
from rewardsmith.models.optimizer import default_learning_rate
from rewardsmith.models.settings import DiffusionSettings

if TYPE_CHECKING:  # they need diffusers, which a language model does not
    from rewardsmith.models.diffusion.pipeline_actor import PipelineActor
    from rewardsmith.models.diffusion.pipelines import Family


@dataclass(frozen=True)
class DiffusionSource(Location, ABC):
    traits: ClassVar[Traits]

    def __post_init__(self) -> None:
        if self.settings.quantization:
            raise InputError("model.quantization is not supported for a diffusion model")

    @property
    @abstractmethod
    def learning_rate(self) -> float:
        """For a run that sets none."""

    @abstractmethod
    def load(self, seed: int = 0) -> DenoisingActor:
        """Load the weights. The seed initialises a new adapter."""

    @property
    def _dtype(self) -> torch.dtype:
        """Of the network that trains, or that an adapter goes on."""
        return self.hardware.dtype if self.uses_adapter else torch.float32

    def _adapted(self, model: Any, seed: int) -> Any:
        if self.loaded is None:
            model.hub_commit = self.base.revision
        if self.adapter_base:
            with reading(self.settings.name, "adapter"):
                model = load_adapter(model, self.settings)
        elif self.settings.lora.rank and not has_adapter(model):
            model = adapt(
                model, self.settings.lora, seed, target_modules=self.settings.lora.targets
            )
            model.active_peft_config.base_model_name_or_path = self.base_name
        place(model, self.hardware, self.checkpoint)
        return model

    def _check_options(self, known: Collection[str], kind: str) -> None:
        given = (self.settings.diffusion or DiffusionSettings()).model_dump(exclude_none=True)
        for name in sorted({*given} - {*known}):
            raise InputError(f"model.diffusion.{name} does not apply to {kind}")


@dataclass(frozen=True)
class MaskedSource(DiffusionSource):
    config: Any
    network: Masked
    codec: Codec
    port: Port | None

    traits = MaskedActor.traits

    @classmethod
    def open(
        cls, where: Location, table: Mapping[str, Any], kind: type[Masked], tokenizer: Any
    ) -> Self:
        """`table` is the model's `config.json`."""
        if port := None if where.loaded else port_of(table):
            config, tokenizer = port.config, tokenizer or port.read_tokenizer(where.base)
        else:
            config = where.loaded.config if where.loaded else read_config(where.settings)[1]
        base = where.base.model_copy(update={"name": where.base_name})
        text = config.get_text_config()
        codec = open_codec(where.settings, base, text, text, tokenizer)  # which takes no media
        if (tokenizer := codec.tokenizer).eos_token is None:  # BERT's
            tokenizer.eos_token = tokenizer.sep_token
        context = codec.context_length or getattr(config, "max_sequence_length", None)  # LLaDA's
        context = context and min(context, tokenizer.model_max_length)  # RoBERTa reserves two
        stops = codec.stop_ids | {codec.end_id} | _end_of_turn(codec)
        codec = replace(codec, stop_ids=stops, context_length=context)
        network = kind.of(config, tokenizer)
        source = cls(**vars(where), config=config, network=network, codec=codec, port=port)
        options = ["steps"] if source.network.window else ["steps", "block_length"]
        source._check_options(options, f"a {config.model_type} model, which writes text")
        return source

    @property
    def learning_rate(self) -> float:
        return default_learning_rate(self.config, self.uses_adapter)

    def load(self, seed: int = 0) -> MaskedActor:
        if self.settings.gradient_checkpointing:
            raise InputError(
                "model.gradient_checkpointing is not supported for a diffusion language model: "
                "lower model.micro_batch_tokens instead"
            )
        with reading(self.settings.name, "weights"):
            model = self.loaded or self._read_weights()
        adapted = self._adapted(model, seed)
        return MaskedActor(adapted, self.network, self.codec, self.hardware, self.settings)

    def _read_weights(self) -> Any:
        base = self.base
        if self.port:
            return self.port.read_weights(base, self._dtype)
        return self.network.loader.from_pretrained(base.name, dtype=self._dtype, **base.hub_options)


def _end_of_turn(codec: Codec) -> set[int]:
    """LLaDA and Dream name as their EOS only the padding that follows this token."""
    ending, rest = codec.between([], [QUESTION]) if codec.chats else ((), ())
    added = codec.tokenizer.added_tokens_decoder
    return {token for token in (*ending, *rest)[:1] if token in added and added[token].special}


@dataclass(frozen=True)
class PipelineSource(DiffusionSource):
    family: "type[Family]"
    absent: Sequence[str]  # components that it was saved without, such as SD3's T5

    traits = ImageDenoiser.traits

    @classmethod
    def open(cls, where: Location, index: Mapping[str, Any]) -> Self:
        """`index` is the pipeline's `model_index.json`."""
        require("diffusers", "PIL", extra="diffusion")
        from rewardsmith.models.diffusion.pipelines import FAMILIES

        if (kind := index["_class_name"]) not in FAMILIES:
            raise InputError(f"a {kind} is not supported. {suggest(kind, FAMILIES)}")
        absent = [name for name, entry in index.items() if entry == [None, None]]
        source = cls(**vars(where), family=FAMILIES[kind], absent=absent)
        source._check_options(
            {"steps", "training_steps", "noise", *source.family.options}, f"a {kind}"
        )
        return source

    @property
    def learning_rate(self) -> float:
        """As in DDPO's and Flow-GRPO's code."""
        return 3e-4 if self.uses_adapter else 1e-5

    @property
    def steps(self) -> int:
        """The decisions of a rollout in training."""
        from rewardsmith.models.diffusion.pipeline_actor import training_steps

        return training_steps(self.settings)

    def load(self, seed: int = 0) -> "PipelineActor":
        from rewardsmith.models.diffusion.pipeline_actor import PipelineActor

        pipeline, trains = self.loaded or self._read_pipeline(), self.family.trains
        for name, part in pipeline.components.items():
            if isinstance(part, torch.nn.Module) and name != trains:
                place(part.eval().requires_grad_(False), self.hardware, None)
        if vae := getattr(pipeline, "vae", None):
            torch.nn.Module.float(vae)  # some overflow in half precision
        if has_adapter(denoiser := getattr(pipeline, trains)):
            raise InputError(
                "this pipeline has LoRA layers already. Fuse them, or to train a run's adapter "
                "further, pass that run's folder"
            )
        if self.settings.gradient_checkpointing:
            denoiser.enable_gradient_checkpointing()
        model = self._adapted(denoiser, seed)
        options = self.settings.diffusion or DiffusionSettings()
        family = self.family(pipeline, options, self.hardware.device)
        return PipelineActor(model, family, self.hardware, self.settings)

    def _read_pipeline(self) -> Any:
        from diffusers import DiffusionPipeline
        from diffusers.utils.logging import disable_progress_bar

        if not is_progress_bar_enabled():  # diffusers has a switch of its own
            disable_progress_bar()
        dtypes = {
            "default": self.hardware.dtype,
            "vae": torch.float32,
            self.family.trains: self._dtype,
        }
        with reading(self.settings.name, "weights"):
            return DiffusionPipeline.from_pretrained(
                self.base.name,
                dtype=dtypes,
                use_safetensors=True,
                **dict.fromkeys(self.absent),
                **self.base.hub_options,
            )
