"""`rewardsmith list settings`: each key, with its default and the docstring beside its field."""

import json
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rewardsmith.core.errors import InputError, require, suggest
from rewardsmith.core.registry import Registry, import_object
from rewardsmith.core.settings import fields_of

SCHEMAS = {
    "train": "rewardsmith.training.setup.settings:TrainSettings",
    "fit": "rewardsmith.reward_models.settings:FitSettings",
    "control": "rewardsmith.control.settings:ControlSettings",
    "score": "rewardsmith.cli.score:ScoreSettings",
    "audit": "rewardsmith.cli.audit:AuditSettings",
    "control-audit": "rewardsmith.control.audit.command:GymAuditSettings",
    "eval": "rewardsmith.evaluation.settings:EvalSettings",
    "compare": "rewardsmith.evaluation.settings:EvalSettings",
    "choose": "rewardsmith.pipelines.choosing.settings:ChooseSettings",
    "report": "rewardsmith.cli.report:ReportSettings",
    "suites": "rewardsmith.evaluation.suites:SuiteSettings",
    "clean": "rewardsmith.evaluation.cleaning.settings:CleanSettings",
    "search": "rewardsmith.searching.settings:SearchSettings",
    "serve": "rewardsmith.integrations.server.settings:ServeSettings",
    "export": "rewardsmith.pipelines.export.settings:ExportSettings",
    "verify": "rewardsmith.pipelines.verification.settings:VerifySettings",
    "credit": "rewardsmith.pipelines.credit.records:CreditSettings",
    "convert": "rewardsmith.cli.convert:ConvertSettings",
}
# The options of a text part that has no entry in a registry: a file, a model, a user's function.
_OPTIONS = {
    "data": ["rewardsmith.data.options:DataOptions"],
    "reward": ["rewardsmith.rewards.functions.lifting:Calling"],
    "model": [
        "rewardsmith.models.settings:ModelSettings",
        "rewardsmith.remote.served.wire:ServedSettings",
    ],
}
_REGISTRIES = {
    "reward": "rewardsmith.rewards.catalog:REWARDS",
    "trackers": "rewardsmith.training.watching.trackers:TRACKERS",
}


@dataclass(frozen=True)
class Setting:
    name: str
    default: str  # as `--set` takes it; empty if there is none
    summary: str


def describe_settings(topic: str) -> list[Setting]:
    """A command's settings; or those of `train` under a key, and the parts that it may name."""
    if topic in SCHEMAS:
        options = {} if topic.startswith("control") else _OPTIONS
        return _of_schema(import_object(SCHEMAS[topic]), options)
    every = describe_settings("train")
    found = [setting for setting in every if f"{setting.name}.".startswith(f"{topic}.")]
    if not found:
        known = {*SCHEMAS, *(setting.name.partition(".")[0] for setting in every)}
        raise InputError(f"no command or setting is called {topic!r}. {suggest(topic, known)}")
    return [*found, *_parts_under(topic)]


def setting_lines(settings: Sequence[Setting]) -> Iterator[str]:
    width = min(shutil.get_terminal_size().columns, 100)
    for setting in settings:
        yield f"{setting.name} = {setting.default}" if setting.default else setting.name
        yield from textwrap.wrap(
            setting.summary, width, initial_indent=" " * 4, subsequent_indent=" " * 4
        )
    yield "\n`rewardsmith list settings eval` shows those of another command than train."
    yield "`rewardsmith list settings objective` shows the parts that a key may name, with options."


def _of_schema(
    schema: type[BaseModel], options: Mapping[str, list[str]], prefix: str = ""
) -> list[Setting]:
    fields = dict(fields_of(schema, prefix))
    found: dict[str, Setting] = {}
    for key, field in fields.items():
        if any(inner.startswith(f"{key}.") for inner in fields):
            continue  # a table, whose own fields follow
        found[key] = Setting(key, _default(field), _summary(field))
        for home in options.get(key, ()):
            for option in _of_schema(import_object(home), options, f"{key}."):
                found.setdefault(option.name, option)
            found.pop(f"{key}.name", None)
    return [found[key] for key in sorted(found)]


def _parts_under(key: str) -> list[Setting]:
    registries = import_object("rewardsmith.training.catalog:KINDS")
    if key in _REGISTRIES:
        registry: Registry[Any] = import_object(_REGISTRIES[key])
    elif key in registries:
        registry = registries[key]
    else:
        return []
    require("torch", extra="train")
    parts = []
    for name in registry.names():
        options = [
            f"{k}={v}" if (v := written(d)) else k for k, d in registry.defaults(name).items()
        ]
        listed = f" Options: {', '.join(options)}." if options else ""
        parts.append(Setting(f"{key}={name}", "", registry.summary(name) + listed))
    return parts


def _summary(field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if choices and bool in kinds:
        choices = [False, True, *choices]
    listed = f" One of: {', '.join(map(written, choices))}." if choices else ""
    return " ".join(field.description.split()) + listed if field.description else ""


def _default(field: FieldInfo) -> str:
    return "" if field.is_required() else written(field.get_default(call_default_factory=True))


def written(value: Any) -> str:
    """A default as `--set` takes it; empty if it is no plain value."""
    value = value.name if isinstance(value, BaseModel) and hasattr(value, "name") else value
    is_plain = isinstance(value, str | int | float | list | tuple)
    return json.dumps(value, default=str) if is_plain and value not in ("", [], ()) else ""
