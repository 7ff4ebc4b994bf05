"""What an environment is, and how each rollout gets one of its own."""

import copy
import inspect
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from rewardsmith.core.codecs import mime_type
from rewardsmith.core.content import Media, parts_of
from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.prompts import as_content
from rewardsmith.core.records import Content, Prompt, Task
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.text import excerpt


def media_content(returned: Any) -> Content | None:
    """What a tool or an environment returned, if it is an image or a clip, or a list with one.

    A table is a part of a message only if it holds the media. One that names a file is data.
    """

    def part(value: Any) -> Any:
        if type(value).__module__.startswith("PIL."):
            return Media("image", value)
        found = next(iter(parts_of(value)), None) if isinstance(value, Mapping) else None
        if isinstance(found, Media):
            with suppress(InputError):
                if found.kind != "file" and all(mime_type(f.data) for f in found.frames()):
                    return found
            return str(value)
        return value

    parts = parts_of([*map(part, returned if isinstance(returned, list | tuple) else [returned])])
    if not any(isinstance(each, Media) for each in parts):
        return None
    return as_content(each.snapshot() if isinstance(each, Media) else each for each in parts)


class Reply(NamedTuple):
    """What a step comes to. A plain tuple will do, or the text alone. Media may stand for text."""

    text: Content = ""
    reward: float = 0.0
    done: bool = False

    @classmethod
    def of(cls, returned: Any) -> Self:
        with suppress(TypeError):
            text, reward, done = cls(*returned) if isinstance(returned, tuple) else cls(returned)
            shown = media_content(text)
            is_said = shown or isinstance(text, str) or (text is None and done)
            if is_said and math.isfinite(reward):
                return cls(shown or text or "", float(reward), bool(done))
        quoted = excerpt(repr(returned))
        raise TypeError(f"step must return a text, or (text, finite reward, done), not {quoted}")


@runtime_checkable
class Environment(Protocol):
    """Answers each of the model's messages that calls no tool.

    It may also have `finish()`, which gives a last reward however the rollout ended; `columns`,
    which every row must hold; `tool_methods`, the names of its methods that are tools;
    `check_tasks(tasks)`, which may refuse the data; `keeps_time`, if it bounds its own calls;
    `is_solved_by(rewards)`, if earning 1 is not what success means; and `idle_reward`, which tells
    an audit what achieving nothing is meant to earn, if not 0.
    """

    def start(self, task: Task) -> Prompt | None:
        """Begin a rollout. Returns the prompt, or None to keep the task's own."""

    def step(self, text: str) -> Any:
        """A `Reply`. A step that needs a model is a coroutine of `core.scheduler`."""


class Prototype:
    """An environment or a tool, built once. Each rollout works on a deep copy of it.

    The attributes that its class names in `shared` are not copied, and are closed at the end of
    the run. A copy's own `close()`, if it has one, is called at the end of its rollout.
    """

    def __init__(self, name: str, built: Any) -> None:
        self.name, self.built = name, built
        # An object with `close` holds an outside resource, which a plain deep copy would share.
        is_separable = hasattr(built, "__deepcopy__") or not hasattr(built, "close")
        self.can_fork = getattr(built, "can_fork", is_separable) is True
        self.columns = frozenset(_names_in(built, "columns", name))
        self.tool_methods = _names_in(built, "tool_methods", name)
        self.keeps_time = getattr(built, "keeps_time", False) is True
        attributes = getattr(built, "__dict__", {})
        self.models = [each for each in attributes.values() if isinstance(each, NamedModel)]
        shared = _names_in(built, "shared", name)
        try:
            self._shared = [getattr(built, each) for each in shared] + self.models
            self.copy()
        except Exception as error:
            raise InputError(
                f"{name} cannot be copied for each rollout ({describe(error)}). Name what "
                'rollouts have in common in a class attribute, such as shared = ["connection"]'
            ) from error

    def close(self) -> None:
        for resource in self._shared:
            if hasattr(resource, "close"):
                resource.close()

    def copy(self, state: Any = None, old: Task | None = None, new: Task | None = None) -> Any:
        """A copy of it as it was built, or of a `state`, whose task `old` becomes `new`."""
        if inspect.isroutine(self.built):
            return self.built
        kept = {id(each): each for each in self._shared} | {id(old): new}
        return copy.deepcopy(self.built if state is None else state, kept)


def _names_in(built: Any, attribute: str, owner: str) -> list[str]:
    given = getattr(built, attribute, ())
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(each, str) for each in names):
        raise InputError(f"`{attribute}` of {owner} is kept for a list of names: rename your own")
    return names
