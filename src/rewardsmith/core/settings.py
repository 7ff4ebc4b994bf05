"""Typed settings, layered from TOML files, flags, `--set` and the arguments of a Python call."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from rewardsmith.core.errors import InputError, choices, suggest
from rewardsmith.core.given import Given
from rewardsmith.core.secrets import hidden_keys, hide_secrets, remember_secrets

Layer = Mapping[str, Any]
Schema = TypeVar("Schema", bound=BaseModel)
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]

REWARD_KEYS = ("reward", "grader", "held_out_reward", "trusted", "fallback")

_LISTED_AT_ONCE = 12
# What other trainers call a setting, where no likeness of spelling would lead to it.
_KNOWN_ELSEWHERE = {
    "batch_size": "sampling.prompts_per_step",
    "beta": "kl.weight",
    "dtype": "model.precision",
    "lora_r": "model.lora.rank",
    "lora_rank": "model.lora.rank",
    "lr": "optimizer.learning_rate",
    "max_completion_length": "sampling.max_new_tokens",
    "num_generations": "sampling.group_size",
    "num_train_epochs": "epochs",
    "output_dir": "out",
    "r": "model.lora.rank",
    "report_to": "trackers",
}


class Settings(BaseModel):
    """A table of settings. Unknown keys are refused, so that a typo cannot pass silently."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
        defer_build=True,
        use_attribute_docstrings=True,  # a field's description, for `rewardsmith list settings`
    )

    @field_validator("name", mode="wrap", check_fields=False)
    @classmethod
    def _keep_given(cls, name: Any, check: Callable[[Any], Any]) -> Any:
        return name if isinstance(name, Given) else check(name)


class Part(Settings):
    """A choice of part: a name alone, or a table of the name and that part's options."""

    model_config = ConfigDict(extra="allow")

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def as_list(value: Any) -> Any:
    """One item needs no brackets, and neither do names with commas between them."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return [value] if isinstance(value, dict) else value


def summed(rewards: Sequence[Any]) -> Any:
    """Several rewards in the place of one are their sum."""
    return rewards[0] if len(rewards) == 1 else {"name": "sum", "rewards": list(rewards)}


Item = TypeVar("Item")
Several = Annotated[list[Item], BeforeValidator(as_list), Field(default_factory=list)]


class NestedError(ValueError):
    """The fault of a part inside another, which called its own settings `root.NAME`."""

    def __init__(self, error: InputError, *, root: str) -> None:
        super().__init__(str(error))
        self._root = root

    def under(self, key: str) -> str:
        """The message, with the part's settings named from `key`, where the part really is."""
        setting = rf"(?<![\w./-]){self._root}\.(?!(?:py|json|txt)\b)(?=\w)"  # not a file's name
        message, count = re.subn(setting, lambda _: f"{key}.", str(self))
        return message if count else f"{key}: {message}"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def parse_assignments(assignments: Iterable[str]) -> list[Layer]:
    """One layer per `a.b=value`. A value is read as TOML, or else taken as text."""
    layers: list[Layer] = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f"--set takes key=value, such as reward.timeout=5, not {assignment!r}")
        layers.append(nest(key.strip(), parse_value(text)))
    return layers


def python_layers(parts: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Layer]:
    """The layers for a call's arguments. A part is a name, a table or an object; so are tools."""
    settings = dict(settings)
    parts = {"environment": settings.pop("environment", None), **parts}
    tools = [tools] if callable(tools := settings.get("tools")) else tools
    if isinstance(tools, list | tuple) and not all(isinstance(t, str | Mapping) for t in tools):
        settings["tools"] = {"name": Given(tools)}
    tables = {key: _as_table(key, given) for key, given in parts.items() if given is not None}
    given = (*settings.items(), *tables.items())
    return [nest(key, value) for key, value in given if value is not None]


def nest(key: str, value: Any) -> Layer:
    """The layer that sets one dotted key."""
    head, _, rest = key.partition(".")
    return {head: nest(rest, value) if rest else value}


def flattened(table: Layer, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key: the reverse of `nest`."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def is_set(key: str, layers: Iterable[Layer]) -> bool:
    """Whether any layer has this top-level key."""
    return any(key in layer for layer in layers)


def combine(schema: type[Schema], layers: Iterable[Layer]) -> Schema:
    """Settings from layers, of which the later ones win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = _merge(schema, merged, layer)
    check_secrets_given(merged)
    return validate(schema, merged)


def validate(schema: type[Schema], values: Layer, *, prefix: str = "") -> Schema:
    """Check values against a schema; the error names the first bad key in full."""
    remember_secrets(values)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A mistyped key often leaves a required one missing too. The typo is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = prefix + ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            message = f"unknown setting {key!r}. {_advice(key, dict(fields_of(schema, prefix)))}"
        elif problem["type"] == "missing":
            message = f"the setting {key!r} is required"
        elif isinstance(cause := problem.get("ctx", {}).get("error"), NestedError):
            message = cause.under(key)
        elif problem["type"] == "value_error":
            message = f"{key}: {cause}".removeprefix(": ")
        else:
            shown = hide_secrets({key: problem["input"]})[key]
            message = f"{key} = {shown!r}: {problem['msg'].lower()}"
        raise InputError(message) from None


def check_secrets_given(settings: Layer, prefix: str = "") -> None:
    """Refuse stored settings until the user has given their secrets again."""
    if keys := [prefix + key for key in dict.fromkeys(hidden_keys(settings))]:
        flags = " ".join(f"--set {key}=..." for key in keys)
        raise InputError(
            f"secrets are never stored, so give {' and '.join(keys)} again: {flags}, "
            "or the same setting in Python"
        )


def _as_table(key: str, given: Any) -> Layer:
    table = dict(given) if _can_be_stored(given) else {"name": given}
    if key in REWARD_KEYS and isinstance(members := table.get("name"), list | tuple):
        stored = {**table, "name": "sum", "rewards": list(members)}
        table = stored if _can_be_stored(stored) else table
    if not isinstance(name := table.get("name", ""), str):
        table["name"] = os.fspath(name) if isinstance(name, os.PathLike) else Given(name)
    return table


def _can_be_stored(table: Any) -> bool:
    """Whether this is a table of plain options, unlike a wrapper around a function."""
    if not isinstance(table, dict):
        return False
    try:
        json.dumps({key: value for key, value in table.items() if key != "name"})
    except TypeError:
        return False
    return True


def parse_value(text: str) -> Any:
    """As TOML, or else as text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _merge(schema: type[BaseModel] | None, base: Layer, override: Layer) -> dict[str, Any]:
    merged = dict(base)
    names = hide_secrets([table["name"] for table in (base, override) if "name" in table])
    if schema is Part and names[1:] and names[0] != names[1]:
        merged = {}  # the options were meant for the part that is being replaced
    for key, value in override.items():
        table = _table_of(schema, key)
        if table is Part and key in REWARD_KEYS and isinstance(value, list):
            value = summed(value)
        if (
            table
            and "name" in table.model_fields
            and isinstance(value, str)
            and not _is_list(schema, key)
        ):
            value = {"name": value}
        if isinstance(value, Mapping):
            below = merged.get(key)
            if key in merged and _is_list(schema, key):  # however the list was written
                below = as_list(below)
            elif isinstance(below, str):  # a part inside a part, which so far had only its name
                below = {"name": below}
            if isinstance(below, list) and "name" not in value:
                value = _merge_members(key, below, value)
            else:
                value = _merge(table, below if isinstance(below, Mapping) else {}, value)
        merged[key] = value
    return merged


def _merge_members(key: str, parts: list[Any], options: Layer) -> list[Any]:
    """Options for members of a list of parts, by name: `selectors.accuracy-band.low=0.2`."""
    tables = [part if isinstance(part, Mapping) else {"name": part} for part in parts]
    names = [str(table.get("name")).rpartition(":")[2] for table in tables]  # less any file.py
    for name, given in options.items():
        if name not in names or not isinstance(given, Mapping):
            raise InputError(
                f"{key} is a list, so name one of its members and then the option, as in "
                f"{key}.NAME.OPTION. {suggest(name, names)}"
            )
    return [_merge(None, t, options.get(n, {})) for n, t in zip(names, tables, strict=True)]


def _is_list(schema: type[BaseModel] | None, key: str) -> bool:
    field = schema.model_fields.get(key) if schema else None
    return field is not None and get_origin(field.annotation) is list


def _table_of(schema: type[BaseModel] | None, key: str) -> type[BaseModel] | None:
    """The schema of the table under a key, if the key holds one."""
    if schema is None or key not in schema.model_fields:
        return None
    annotation = schema.model_fields[key].annotation
    options = (annotation, *get_args(annotation))
    return next((t for t in options if isinstance(t, type) and issubclass(t, BaseModel)), None)


def fields_of(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each field under its dotted key. That of a table comes before those within it."""
    for name, field in schema.model_fields.items():
        yield prefix + (field.alias or name), field
        if (table := _table_of(schema, name)) and table is not Part:
            each = "NAME." if get_origin(field.annotation) is dict else ""
            yield from fields_of(table, f"{prefix}{name}.{each}")


def _advice(key: str, known: Collection[str]) -> str:
    """The nearest key; or else the keys of its table, if they are few enough to read."""
    table, _, name = key.rpartition(".")
    # Keys of one table share their start, which would make any two of them look alike.
    ends = {each.rpartition(".")[2] for each in known}
    beside = {k.rpartition(".")[2]: k for k in known if k.rpartition(".")[0] == table}
    meant = [key] if name in ends else [k for k in known if k == _KNOWN_ELSEWHERE.get(name)]
    meant += [beside[end] for end in get_close_matches(name, beside, 1, 0.65)]
    meant += get_close_matches(name, ends, 1, 0.8)
    meant += [] if table else get_close_matches(key, known, 1, 0.7)
    if meant:
        return suggest(meant[0], known)
    if len(beside or known) > _LISTED_AT_ONCE:
        return "`rewardsmith list settings` describes them all."
    return choices(beside.values() or known)


def name_and_options(given: Any) -> tuple[Any, dict[str, Any]]:
    """A table split into its `name` and the rest. Anything else comes back with no options."""
    if isinstance(given, Part) or (isinstance(given, Mapping) and "name" in given):
        options = dict(given)
        return options.pop("name"), options
    return given, {}
