"""Lists the public surface, and tells which promises of an earlier listing are broken."""

import dataclasses
import importlib
import inspect
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel

from rewardsmith.cli.main import COMMANDS
from rewardsmith.cli.settings_list import SCHEMAS
from rewardsmith.core.registry import Registry, import_object
from rewardsmith.core.settings import Part

LEGEND = """\
# What this release promises, written by store.py. Later versions may add, but not take away.
# name!  must be given    name@2  may be given third, by position    name=x|y  may have these values
"""
PUBLIC_MODULES = [
    "rewardsmith",
    "rewardsmith.checks",
    "rewardsmith.control",
    "rewardsmith.mechanisms",
    "rewardsmith.integrations",
    "rewardsmith.parts",
    "rewardsmith.reports",
]
# Of these classes only some members are public. docs/api.md names the same ones.
ONLY = {
    "Episode": (
        "observations actions terminated truncated seed rewards success frames captions objects "
        "infos total clip"
    ),
    "HandsOn": "",
    "Limits": "",
    "Outcomes": "rewards correct groups mask token_rewards records scored siblings on_tokens",
    "PictureReward": "look",
    "Reward": (
        "columns optional_columns is_relative score score_groups begin_step state_dict "
        "load_state_dict close reads_task"
    ),
    "Round": "step group_size max_new_tokens temperature sampler requests grouped scored again",
    "Run": "settings tasks",
    "Sampler": "encode decode sample",
    "Sandbox": "run_python run_command call check close",
    "Stage": "name folder inputs data",
    "StepReward": "score timing reads returns",
    "Stop": "reason",
    "Template": "columns choices reason question read as_data",
    "Tokens": "logprobs old_logprobs reference_logprobs log_ratio advantages mask entropy",
}
HANDED_OVER = {"Outcomes", "Responder", "Round", "Run", "Stage", "Step", "Tokens"}  # never built
OPAQUE = {"TrainInputs", "Request", "TrainSettings"}
SETTINGS = {
    **{name: home for name, home in SCHEMAS.items() if name != "compare"},  # which are eval's
    "benchmark": "rewardsmith.evaluation.benchmarks.running:BenchmarkSettings",
    "control-score": "rewardsmith.control.scoring:ScoreSettings",
    "of-data": "rewardsmith.data.options:DataOptions",
    "of-a-function": "rewardsmith.rewards.functions.lifting:Hosting",
    "of-a-served-model": "rewardsmith.remote.served.wire:ServedSettings",
}
CATALOGS = [
    "control.catalog",
    "searching.catalog",
    "evaluation.benchmarks.running",
    "reward_models.catalog",
    "rewards.catalog",
    "rewards.instructions.kinds",
    "rewards.judges.templates",
    "rollouts.environments.loading",
    "data.generators",
    "pipelines.stages.stage",
    "training.catalog",
    "training.watching.trackers",
]
# Kinds with no public entry-point group.
CLOSED_KINDS = {
    *("benchmark", "fit-method", "strategy", "tracker"),
    *("control_agent", "control_extra", "control_task", "gym_wrapper", "labeller", "step_reward"),
    "view",
}


def listing():
    """A line for each thing, with what it has or takes."""
    sections = (_python, _commands, _settings, _parts, _routes, _package)
    lines = {owner: words for section in sections for owner, words in section()}
    return LEGEND + "".join(f"{owner}: {' '.join(w)}".strip() + "\n" for owner, w in lines.items())


def broken_promises(earlier, later):
    present = _parse(later)
    for owner, promised in _parse(earlier).items():
        if owner not in present:
            yield f"{owner} is gone"
            continue
        for word in sorted(_offered(promised) - _offered(present[owner])):
            yield f"{owner} has lost {word}"
        for name in sorted(_required(present[owner]) - _required(promised)):
            yield f"{owner} now requires {name}"


def _parse(text):
    lines = (line.partition(":") for line in text.splitlines() if not line.startswith("#"))
    return {owner: words.split() for owner, _, words in lines}


def _offered(words):
    facts = set()
    for word in words:
        name, equals, values = word.removesuffix("!").partition("=")
        facts |= {name + equals + value for value in values.split("|")}
        facts |= set() if equals else {name.partition("@")[0]}
    return facts


def _required(words):
    return {re.split("[@!]", word)[0] for word in words if word.endswith("!")}


def _python():
    for home in PUBLIC_MODULES:
        module = importlib.import_module(home)
        yield home, module.__all__
        for name in module.__all__:
            found = getattr(module, name)
            if inspect.isfunction(found):
                yield from _function(f"{home}.{name}", found)
            elif home == "rewardsmith.integrations":  # the trainers fix how these are called
                yield f"{home}.{name}()", _parameters(found)
            elif inspect.isclass(found):
                yield from _class(f"{home}.{name}", found)


def _class(path, cls):
    if issubclass(cls, Exception):
        yield f"{path} is", [base.__name__ for base in cls.__mro__[1:-2]]
        return
    if cls.__name__ not in HANDED_OVER and not inspect.isabstract(cls):
        yield f"{path}()", _parameters(cls)
    yield from _members(path, cls)


def _function(path, function):
    yield f"{path}()", _parameters(function)
    yield from _records(f"{path}() result", get_type_hints(function).get("return"))


def _members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rewardsmith")]
    inherited = [name for base in ours for name in vars(base)]
    hints, members = get_type_hints(cls), dir(cls) if cls.__name__ in ONLY else inherited
    names = [name for name in dict.fromkeys([*hints, *members]) if _is_promised(cls, name)]
    abstract = getattr(cls, "__abstractmethods__", ()) if cls.__name__ != "Sampler" else ()
    yield path, [name + "!" * (name in abstract) for name in dict.fromkeys([*names, *abstract])]
    for name in names:
        if name in hints:
            yield from _records(f"{path}.{name}", hints[name])
        elif inspect.isroutine(member := getattr(cls, name)):
            yield from _function(f"{path}.{name}", member)


def _is_promised(cls, name):
    if cls.__name__ in ONLY:
        return name in ONLY[cls.__name__].split()
    is_method = inspect.isroutine(getattr(cls, name, None)) and name != "to_json"
    return not name.startswith("_") and (_is_exported(cls) or not is_method)


def _records(path, hint):
    """Records that a user gets without importing them. Their fields are public, not their names."""
    for cls in filter(inspect.isclass, _leaves(hint)):
        is_record = dataclasses.is_dataclass(cls) or cls.__name__ in ONLY
        if is_record and cls.__name__ not in OPAQUE and not _is_exported(cls):
            yield from _members(path, cls)


def _is_exported(cls):
    modules = map(importlib.import_module, PUBLIC_MODULES)
    return any(getattr(module, cls.__name__, None) is cls for module in modules)


def _leaves(hint):
    """The classes and the literal texts in an annotation."""
    arguments = get_args(hint)[:1] if get_origin(hint) is Annotated else get_args(hint)
    if get_origin(hint) is Literal:
        return list(arguments)
    return [leaf for each in arguments for leaf in _leaves(each)] if arguments else [hint]


def _choices(name, hint):
    values = "|".join(leaf for leaf in _leaves(hint) if isinstance(leaf, str))
    return [f"{name}={values}".replace(" ", "_")] if values else []


def _parameters(function, only_options=False):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    hints = get_type_hints(function.__init__ if inspect.isclass(function) else function)
    words = []
    for place, p in enumerate(parameters):
        if only_options and p.kind is not p.KEYWORD_ONLY:
            continue
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            words.append("*" if p.kind is p.VAR_POSITIONAL else "**")
            continue
        name = f"argument{place}" if p.kind is p.POSITIONAL_ONLY else p.name
        position = "" if p.kind is p.KEYWORD_ONLY else f"@{place}"
        words += [name + position + "!" * (p.default is p.empty)]
        words += _choices(name, hints.get(p.name))
    return words


def _commands():
    for name, home in COMMANDS.items():
        app = typer.Typer(add_completion=False)
        app.command()(import_object(home))
        words = []
        for place, parameter in enumerate(typer.main.get_command(app).params):
            if parameter.param_type_name == "argument":
                words.append(f"argument@{place}" + "!" * parameter.required)
            else:
                value = "" if parameter.is_flag else "=VALUE"
                words += [flag + value + "!" * parameter.required for flag in parameter.opts]
        yield f"command {name}", words
    yield "command list KIND", import_object("rewardsmith.cli.listing:KINDS")


def _settings():
    for name, home in SETTINGS.items():
        yield from _table(f"settings {name}", import_object(home))


def _table(path, schema):
    words, inner = [], []
    for name, field in schema.model_fields.items():
        key = field.alias or name
        words += [key + "!" * field.is_required(), *_choices(key, field.annotation)]
        inner += _tables_in(f"{path}.{key}", field.annotation)
    return [(path, words), *inner]


def _tables_in(path, hint):
    schemas = (c for c in _leaves(hint) if inspect.isclass(c) and issubclass(c, BaseModel))
    return [line for schema in schemas if schema is not Part for line in _table(path, schema)]


def _parts():
    from rewardsmith.core.recipes import CONTROL_METHODS, METHODS
    from rewardsmith.training.detectors import DETECTORS

    yield "methods", METHODS.names()
    yield "control methods", CONTROL_METHODS.names()
    yield "monitors", sorted(DETECTORS)
    modules = (importlib.import_module(f"rewardsmith.{name}") for name in CATALOGS)
    found = {r.kind: r for m in modules for r in vars(m).values() if isinstance(r, Registry)}
    yield "entry-point groups", [f"rewardsmith.{k}" for k in sorted(found.keys() - CLOSED_KINDS)]
    for kind, registry in sorted(found.items()):
        for name in sorted(registry.builtins):
            owner = f"{kind} {name}".replace(":", "/")
            yield owner, _parameters(registry.load(name), only_options=True)


def _routes():
    from rewardsmith.integrations.server.app import create_app
    from rewardsmith.integrations.server.hosting import HostedReward
    from rewardsmith.integrations.server.settings import ServeSettings

    reward = HostedReward(SimpleNamespace(columns=frozenset()), max_response_bytes=1, threads=1)
    for route in create_app(reward, ServeSettings(reward="math"), None).routes:
        if getattr(route, "include_in_schema", False):
            path = f"{min(route.methods)} {route.path}"
            yield path, []
            yield from _tables_in(f"{path} request", get_type_hints(route.endpoint).get("request"))
            for owner, words in _tables_in(f"{path} reply", route.response_model):
                yield owner, [word.removesuffix("!") for word in words]


def _package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    internal = ("dev", "docs", "peers")
    yield "extras", [e for e in project["optional-dependencies"] if e not in internal]
