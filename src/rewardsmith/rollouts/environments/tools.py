"""A tool: a typed function, or an object that keeps state between the calls of one rollout."""

import asyncio
import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, ValidationError, create_model

from rewardsmith.core.awaiting import awaited
from rewardsmith.core.errors import InputError, RewardsmithError, describe
from rewardsmith.core.records import Content, Schema, Task
from rewardsmith.rollouts.environments.protocol import Prototype, media_content

_TASK = "task"  # unless it is a `str`, a parameter of this name gets the rollout's task


class ErrorText(str):
    """What the model is told of a call that failed. Any other output is a result."""

    __slots__ = ()


class _ArgumentsError(Exception):
    """What is wrong with the arguments that a model gave."""


class Tool(Prototype):
    """The model fills in the ordinary parameters. Keyword-only ones are the user's options.

    A tool with an `owner` is a method of that environment, and runs on the rollout's copy of it.
    """

    def __init__(self, name: str, built: Callable[..., Any], owner: Prototype | None = None):
        super().__init__(name, built)
        self.owner = owner
        function: Any = built.func if isinstance(built, partial) else built
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = " ".join((docstring.description or "").split("\n\n")[0].split())
        try:
            annotated = function if inspect.isroutine(function) else function.__call__
            self._signature = inspect.signature(built)
            self._read_parameters(get_type_hints(annotated, include_extras=True))
            described = {each.arg_name: each.description for each in docstring.params}
            for name, parameter in self.parameters["properties"].items():
                _describe(parameter, described.get(name))
        except Exception as error:
            raise InputError(f"the tool {self.name} has no schema: {describe(error)}") from error

    @property
    def schema(self) -> dict[str, Any]:
        """As chat templates expect it."""
        function = {"name": self.name, "description": self.description}
        return {"type": "function", "function": {**function, "parameters": self.parameters}}

    @property
    def sole_parameter(self) -> str | None:
        names = list(self.parameters["properties"])
        return names[0] if len(names) == 1 else None

    def method_of(self, own: Any) -> Any:
        """What runs it, given a rollout's copy of its owner."""
        return own.method(self.name) if isinstance(own, Toolbox) else getattr(own, self.name)

    def run(self, own: Callable[..., Any], arguments: Mapping[str, Any], task: Task) -> Content:
        """What the model is told. Only a fault of ours, such as the sandbox's, is raised."""
        try:
            result = awaited(self._bound(own, arguments, task)())
            return media_content(result) or _as_text(result)
        except _ArgumentsError as error:
            return ErrorText(f"Error: bad arguments for {self.name}. {error}")
        except RewardsmithError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return ErrorText(f"Error: {describe(error)}")

    def _bound(
        self, own: Callable[..., Any], arguments: Mapping[str, Any], task: Task
    ) -> Callable[[], Any]:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise _ArgumentsError("; ".join(problems)) from None
        given = {name.removeprefix("given_"): value for name, value in checked}
        given |= {_TASK: task} if self._takes_task else {}
        bound = self._signature.bind_partial()
        bound.arguments.update(given)  # which passes by position what has to be
        return partial(own, *bound.args, **bound.kwargs)

    def _read_parameters(self, hints: Mapping[str, Any]) -> None:
        parameters = self._signature.parameters
        self._takes_task = _TASK in parameters and hints.get(_TASK) is not str
        # Aliases let a parameter have a name that pydantic keeps for itself.
        fields: dict[str, Any] = {
            f"given_{name}": (
                hints.get(name, str),
                Field(... if p.default is p.empty else p.default, alias=name),
            )
            for name, p in parameters.items()
            if _is_the_models(p) and not (name == _TASK and self._takes_task)
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        self._arguments = create_model("Arguments", __config__=config, **fields)
        schema = self._arguments.model_json_schema()
        self.parameters = _simplified(schema, schema.pop("$defs", {}))
        del self.parameters["additionalProperties"]


class SchemaTool(Tool):
    """A tool that is known by its JSON schema, and that a server or an agent runs."""

    def __init__(
        self, name: str, description: str | None, schema: Schema, owner: Prototype | None = None
    ) -> None:
        Prototype.__init__(self, name, None)
        self.owner, self._schema = owner, schema
        self.description = " ".join((description or "").split())
        own = {"type": "object", "properties": {}, **schema}
        definitions = own.pop("$defs", None) or own.pop("definitions", {})
        try:
            self.parameters = _simplified(own, definitions)
            self.parameters["properties"] = {
                name: {"description": "", **(each if isinstance(each, dict) else {})}
                for name, each in self.parameters["properties"].items()
            }
        except (KeyError, AttributeError, TypeError) as error:
            raise InputError(f"the tool {name} has a bad schema: {describe(error)}") from error

    def problems_with(self, arguments: Mapping[str, Any]) -> str:
        import jsonschema  # slow to import
        from referencing import Registry

        kind = jsonschema.validators.validator_for(self._schema)
        errors = kind(self._schema, registry=Registry()).iter_errors(arguments)  # fetches nothing
        return "; ".join(f"{'.'.join(map(str, e.path))}: {e.message}".lstrip(": ") for e in errors)

    def _bound(
        self, own: Callable[..., Any], arguments: Mapping[str, Any], task: Task
    ) -> Callable[[], Any]:
        if problems := self.problems_with(arguments):
            raise _ArgumentsError(problems)
        return partial(own, **arguments)


class Toolbox(ABC):
    """Stands for another library's environment or server, and offers its tools."""

    is_over = False  # once a call has ended the episode

    @abstractmethod
    def tools(self, owner: Prototype) -> list[Tool]:
        """`owner` is the prototype of this toolbox."""

    @abstractmethod
    def method(self, name: str) -> Callable[..., Any]:
        """What runs that tool in this copy's rollout."""

    @property
    def kept(self) -> Any:
        """What stays with the finished rollout, as `Rollout.environment`."""
        return None


def _simplified(schema: Any, definitions: Mapping[str, Any], seen: tuple[str, ...] = ()) -> Any:
    """A schema as chat templates read it: each parameter with its own type, and no title."""
    if not isinstance(schema, dict):
        return schema
    flat = {key: value for key, value in schema.items() if key not in ("title", "$ref")}
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        target = {"type": "object"} if name in seen else definitions[name]  # it holds itself
        return {**_simplified(target, definitions, (*seen, name)), **flat}
    inner = partial(_simplified, definitions=definitions, seen=seen)
    flat |= {key: inner(flat[key]) for key in ("items", "additionalProperties") if key in flat}
    flat |= {key: [*map(inner, flat[key])] for key in ("anyOf", "prefixItems") if key in flat}
    if "properties" in flat:
        flat["properties"] = {name: inner(each) for name, each in flat["properties"].items()}
    options = [option for option in flat.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        del flat["anyOf"]
        return {**options[0], "nullable": True, **flat}
    return flat


def _describe(parameter: dict[str, Any], description: str | None) -> None:
    """Add what the docstring says. As in transformers, it may end in `(choices: ["a", "b"])`."""
    text = " ".join((description or "").split())
    if choices := re.search(r"\(choices: ?(\[.*\])\)$", text, re.IGNORECASE):
        parameter["enum"], text = json.loads(choices[1]), text[: choices.start()].strip()
    parameter.setdefault("description", text)  # some templates fail without one


def _is_the_models(parameter: inspect.Parameter) -> bool:
    """Whether the model fills it in. The user's options are bound, so they have defaults."""
    if parameter.kind is parameter.KEYWORD_ONLY:
        return parameter.default is parameter.empty
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _as_text(result: Any) -> str:
    if isinstance(result, dict | list | tuple | bool | None):
        with suppress(TypeError):  # from keys that JSON does not allow
            return json.dumps(result, ensure_ascii=False, default=str)
    return result if isinstance(result, ErrorText) else str(result)
