"""Everything that a flag or `--set` can say about fitting a reward model."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rewardsmith.core.given import GIVEN_IN_PYTHON
from rewardsmith.core.names import is_url
from rewardsmith.core.settings import Part, Settings, name_and_options
from rewardsmith.models.settings import ModelSettings, OptimizerSettings
from rewardsmith.rollouts.sampling import SamplingSettings
from rewardsmith.rollouts.turns.settings import ActingSettings
from rewardsmith.runs.resuming import Resumable

NO_WEIGHTS = "<no weights>"  # the `model` of a fit that was given a server or a Python object


class BackboneSettings(Settings):
    """How a model turns text into states. These are saved with the heads."""

    frozen: bool = False
    """Only the heads train, on states that are computed once."""
    pooling: Literal["last", "mean"] = "last"
    """Which state represents a text: a causal model's closing token, or the mean of all tokens."""
    max_tokens: Annotated[int, Field(ge=8)] = 2048
    """The longest input, or the model's context if that is less."""


class FitSettings(ActingSettings, Resumable):
    model: ModelSettings
    data: Part
    """The labelled rows, or tasks to sample and grade."""
    eval_data: Part | None = None
    """Held-out rows."""
    method: Part = Part(name="bradley-terry")
    """One of `rewardsmith list fit-methods`."""
    reward: Part | None = None
    """Grades responses, for rows that have no labels."""
    sampler: Part | None = None
    """Writes responses and other text; by default `model` does."""
    sampling: SamplingSettings = SamplingSettings()
    feedback: bool = False
    """The model also reads what tools and the environment said to a response."""
    backbone: BackboneSettings = BackboneSettings()
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of prompts held out, without `eval_data`."""
    epochs: PositiveInt | None = None
    """Passes over the data: by default 1, but 20 on a frozen backbone."""
    batch_size: PositiveInt = 16
    """Examples in an update."""
    optimizer: OptimizerSettings = OptimizerSettings()
    head_learning_rate: PositiveFloat = 1e-3
    """The heads' learning rate; the backbone has `optimizer.learning_rate`."""
    seed: int = 0
    """Decides every random draw."""
    checkpoint_minutes: NonNegativeFloat = Field(5, exclude=True)
    """Minutes of training between checkpoints."""

    @model_validator(mode="before")
    @classmethod
    def _served_model_samples(cls, given: Any) -> Any:
        """Such a model can only write, which is all that a method without a backbone asks."""
        model = given.get("model") if isinstance(given, dict) else None
        name, _ = name_and_options(model)
        if is_url(name) or name == GIVEN_IN_PYTHON:
            return {"sampler": model, **given, "model": {"name": NO_WEIGHTS}}
        return given

    def may_change(self, key: str) -> bool:
        saves_memory = key.endswith((".micro_batch_tokens", ".gradient_checkpointing"))
        return saves_memory or super().may_change(key)
