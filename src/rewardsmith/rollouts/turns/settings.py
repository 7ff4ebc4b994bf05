"""The settings that give a model tools or an environment. They are the same on every command."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from rewardsmith.core.settings import (
    Part,
    PositiveShare,
    Seconds,
    Settings,
    Several,
    name_and_options,
)
from rewardsmith.data.generators import default_environment


class TurnSettings(Settings):
    """`sampling.max_new_tokens` bounds the whole rollout, with what tools and others wrote."""

    limit: PositiveInt = 8
    """The most turns that the model may take."""
    share: PositiveShare = 1.0
    """The share of `sampling.max_new_tokens` that one turn may take."""
    output_characters: Annotated[int, Field(ge=16)] = 2000
    """A longer output of a tool or environment loses its middle."""
    timeout: Seconds = 120.0
    """Seconds for one call or step."""
    patience: NonNegativeFloat = 2.0
    """Seconds for which the other rollouts wait for a slow one."""
    concurrency: PositiveInt = 64
    """Rollouts under way at once."""
    syntax: Literal["auto", "tags"] = "auto"
    """`tags` writes calls as plain tags, whatever the chat template."""
    instructions: str | None = None
    """Your own text in place of the lines that explain the tags."""


class ActingSettings(Settings):
    tools: Several[Part]
    """What the model may call: built-in tools, file.py:function, or an MCP server."""
    environment: Part | None = None
    """What answers the model: a built-in name, file.py:Class, an agent, or an OpenEnv URL."""
    turns: TurnSettings = TurnSettings()

    @model_validator(mode="before")
    @classmethod
    def _with_the_datas_environment(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        data, given = values.get("data"), values.get("environment") or {}
        name = data.get("name") if isinstance(data, Mapping) else getattr(data, "name", data)
        if isinstance(given, Mapping) and (own := default_environment(str(name or ""))):
            is_verifiers = own == given.get("name", own) == "verifiers"  # it loads as its data does
            options = name_and_options(data)[1] if is_verifiers else {}
            shared = {key: options[key] for key in ("env_id", "env_args") if key in options}
            return {**values, "environment": {"name": own, **shared, **given}}
        return values

    @property
    def acts(self) -> bool:
        return bool(self.tools or self.environment)
