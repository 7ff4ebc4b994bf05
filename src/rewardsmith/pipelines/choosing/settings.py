"""The settings of `choose` itself, and the candidates that they make."""

import itertools
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import eq
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from rewardsmith.core.errors import InputError
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Layer, PositiveShare, Several, combine, flattened, nest
from rewardsmith.core.text import excerpt
from rewardsmith.evaluation.choice import CANDIDATES
from rewardsmith.runs.resuming import Resumable

_LONGEST_VALUE = 48  # characters, in a candidate's name


class ChooseSettings(Resumable):
    vary: dict[str, list[Any]] = Field(default_factory=dict)
    """Settings, each with the values to try. Every combination is a candidate. All other settings
    are those of `eval`, or with `train` those of `train`, and the candidates share them."""
    budget: NonNegativeInt | None = None
    """The most responses to sample, or with `train` the most steps to take."""
    train: bool = False
    """The candidates are training runs, of which only the leaders are extended."""
    earlier: Several[Path]
    """Folders of `eval` or `choose`. Their responses count, where they are of a candidate."""
    search: Literal["race", "q-learning"] = "race"
    """`race` tries every candidate. `q-learning` tries some, picking one setting at a time."""
    share: PositiveShare = 0.25
    """The share of the candidates that `q-learning` tries."""
    max_candidates: PositiveInt = 1000
    """More combinations than this are refused."""

    @field_validator("vary", mode="before")
    @classmethod
    def _check_values(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        for key, values in (table := dict(flattened(table))).items():
            if not isinstance(values, list | tuple) or not values:
                raise ValueError(f"give {key} a list of values")
            try:
                json.dumps(values, default=os.fspath)
            except TypeError:
                raise ValueError(f"the values of {key} must be names, texts or numbers") from None
            seen = [getattr(value, "value", value) for value in values]  # objects share one name
            if any(value in seen[:place] for place, value in enumerate(seen)):
                raise ValueError(f"{key} has the same value twice")
        return table

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if (count := math.prod(self.levels)) < 2:
            raise ValueError(
                "there is nothing to choose between: repeat --model, --prompt or --system, or "
                "give --vary KEY=A,B"
            )
        if count > self.max_candidates:
            raise ValueError(f"{count:,} combinations are more than max_candidates allows")
        if self.train and (self.earlier or self.search != "race"):
            raise ValueError("earlier and search are for evaluations, and not for --train")
        if self.search == "race" and self.share != ChooseSettings.model_fields["share"].default:
            raise ValueError("share has no effect unless search=q-learning")
        return self

    @property
    def levels(self) -> list[int]:
        return [len(values) for values in self.vary.values()]

    def may_change(self, key: str) -> bool:
        """A race goes on from where it was. Otherwise the budget has set every step so far."""
        is_race = self.search == "race" and not self.train
        return is_race if key == "budget" else super().may_change(key)

    def with_shared(self, shared: Layer) -> "ChooseSettings":
        return _WithShared.model_construct(**dict(self), shared=shared)


class _WithShared(ChooseSettings):
    """As they are stored: with all the settings of the first candidate."""

    shared: dict[str, Any]


@dataclass(frozen=True)
class Candidate:
    number: int
    varied: dict[str, Any]
    shared: Sequence[Layer]
    vary: Mapping[str, Sequence[Any]]  # the values of all the candidates

    @property
    def layers(self) -> list[Layer]:
        return [*self.shared, *(nest(key, value) for key, value in self.varied.items())]

    @property
    def shown(self) -> dict[str, Any]:
        """Its varied settings, as JSON data without secrets."""
        return dict(hide_secrets(json.loads(json.dumps(self.varied, default=str))))

    @property
    def name(self) -> str:
        return " ".join(f"{key}={_brief(v, self.vary[key])}" for key, v in self.shown.items())

    def folder(self, out: Path) -> Path:
        return out / CANDIDATES / str(self.number)


def split_layers(layers: Sequence[Layer]) -> tuple[ChooseSettings, list[Candidate]]:
    """The keys that are not those of `choose` belong to every candidate."""
    keys = ChooseSettings.model_fields
    settings = combine(ChooseSettings, [{k: x[k] for k in x if k in keys} for x in layers])
    shared = [{k: x[k] for k in x if k not in keys} for x in layers]
    shared.append({"accept_changes": settings.accept_changes})
    if own := next((key for key in settings.vary if key in keys), None):
        raise InputError(f"{own} is a setting of choose itself, so it cannot be varied")
    combinations = enumerate(itertools.product(*settings.vary.values()), start=1)
    return settings, [
        Candidate(number, dict(zip(settings.vary, values, strict=True)), shared, settings.vary)
        for number, values in combinations
    ]


def _brief(value: Any, values: Sequence[Any]) -> str:
    text = json.dumps(value, ensure_ascii=False)
    is_word = isinstance(value, str) and value.split() == [value]
    if is_word and len(value) > _LONGEST_VALUE:  # a path or a hub name, whose end tells most
        return f"…{value[-_LONGEST_VALUE:]}"
    if is_word or len(text) <= _LONGEST_VALUE:
        return value if is_word else text
    # Prompts often begin alike, so each is shown from a little before it parts from the others.
    others = {json.dumps(each, ensure_ascii=False, default=str) for each in values} - {text}
    alike = max((sum(itertools.takewhile(bool, map(eq, text, o))) for o in others), default=0)
    start = max(alike - _LONGEST_VALUE // 3, 0) if alike > _LONGEST_VALUE // 2 else 0
    return excerpt(f"…{text[start:]}" if start else text, _LONGEST_VALUE)
