"""Settings of a model and of its optimiser. They are checked before torch is imported."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from rewardsmith.core.errors import describe
from rewardsmith.core.names import is_jinja, is_url
from rewardsmith.core.settings import Settings

Decay = Annotated[float, Field(ge=0, lt=1)]


class LoraSettings(Settings):
    rank: NonNegativeInt = 0
    """Above 0, a LoRA adapter of this rank trains. At 0, every weight does."""
    alpha: PositiveInt = 32
    """The adapter's output is scaled by alpha / rank."""
    targets: str | list[str] = "all-linear"
    """The modules to adapt, as PEFT's `target_modules`."""
    experts: bool = False
    """Also adapt the routed experts of a mixture."""
    dropout: float = Field(default=0.0, exclude=True)
    """Must be 0: with dropout, the model that is trained is not the one that sampled."""

    @field_validator("dropout")
    @classmethod
    def _is_off(cls, dropout: float) -> float:
        if dropout:
            raise ValueError(
                "dropout is always off. With it, the update would read other log-probs than the "
                "sampler's, so ratios would be clipped and a KL charged for noise alone. To "
                "regularise an adapter, lower its rank or set optimizer.weight_decay"
            )
        return dropout


class DiffusionSettings(Settings):
    """How a model that denoises is sampled. A saved model remembers these."""

    steps: PositiveInt | None = None
    """Denoising steps: by default 40 for a picture, and one for every two tokens of a text."""
    training_steps: PositiveInt | None = None
    """Denoising steps of a picture that trains: by default `steps` if that is set, or else 10."""
    noise: NonNegativeFloat | None = None
    """How much a training step explores: a flow's noise level (0.7), or DDIM's eta (1)."""
    guidance_scale: NonNegativeFloat | None = None
    """Classifier-free guidance; by default the pipeline's own."""
    negative_prompt: str | None = None
    """What guidance steers away from."""
    height: PositiveInt | None = None
    """A picture's height in pixels; by default the pipeline's own."""
    width: PositiveInt | None = None
    """A picture's width in pixels; by default the pipeline's own."""
    frames: PositiveInt | None = None
    """A video's number of frames; by default the pipeline's own."""
    block_length: PositiveInt | None = None
    """A text is unmasked in blocks of so many tokens, from left to right; by default 32."""


class ModelSettings(Settings):
    name: str
    """A hub name, or the folder of a model, adapter, run or checkpoint."""
    revision: str | None = None
    """The branch, tag or commit of a hub model. A run records the commit, and keeps to it."""
    trust_remote_code: bool = False
    """Run the Python files that come with the model. No saved model or run can switch it on."""
    device: str = "auto"
    """`auto` takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of arithmetic: `auto` is bfloat16 where supported. What trains is float32."""
    quantization: Literal["4bit"] | None = None
    """Hold the frozen base of a LoRA run in NF4."""
    fast: bool = True
    """Off, the model's own `generate` and `forward` do all the work."""
    fused: bool = True
    """Off, the fast path calls every layer in the ordinary way, as hooks on layers need."""
    chat_template: bool | str = Field(default=True, union_mode="left_to_right")
    """Whether a text prompt becomes a user's message; or a Jinja file, in place of the model's."""
    template_options: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, such as `enable_thinking`."""
    image_size: PositiveInt | None = None
    """The longest side at which the model sees an image; by default its processor chooses."""
    train_towers: bool | Literal["projector"] = False
    """`true` also trains the image and sound encoders; `projector`, only their projectors."""
    lora: LoraSettings = LoraSettings()
    diffusion: DiffusionSettings | None = None
    gradient_checkpointing: bool = False
    """Recompute activations to save memory."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in a forward pass: by default 1,024, or 4,096 on a GPU. It changes no gradient."""
    router_aux_loss_coef: NonNegativeFloat | None = None
    """The weight of a mixture's balancing loss; by default the model's own."""
    cache_gb: PositiveFloat | None = None
    """The most that the sampler's cache may take: by default 2, or on a GPU what is free."""

    @field_validator("name")
    @classmethod
    def _is_local(cls, name: str) -> str:
        if is_url(name):
            raise ValueError("a served model cannot be trained: give a hub name or a folder")
        return name

    @field_validator("chat_template")
    @classmethod
    def _read_template(cls, template: bool | str) -> bool | str:
        """A file gives way to its text, so that a run and its checkpoints do not depend on it."""
        if isinstance(template, bool) or is_jinja(template):
            return template
        try:
            text = Path(template).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read {template}: {describe(error)}") from error
        if not is_jinja(text) or template.endswith(".json"):
            raise ValueError(f"{template} is not a Jinja template")
        return text

    @property
    def hub_options(self) -> dict[str, Any]:
        """For every `from_pretrained` of this model."""
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}


class OptimizerSettings(Settings):
    name: Literal["adamw", "adamw-8bit"] = "adamw"
    """`adamw-8bit` keeps the moments in a quarter of the memory, through bitsandbytes."""
    learning_rate: NonNegativeFloat | None = None
    """By default it falls with the model's width, and is ten times higher with LoRA."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """`linear` and `cosine` decay to zero."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the rate rises from zero."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """AdamW's decay rates."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    max_grad_norm: PositiveFloat = 1.0
    """The gradient is clipped to this norm."""
