"""Another trainer's settings, which remember what has been read of them and what was lost."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.integrations.convert.shell import UNKNOWN

Recipe = dict[str, Any]  # under dotted keys

TRACKERS = ("mlflow", "tensorboard", "trackio", "wandb")
NO_COUNTERPART = "there is no such setting here"
CUTS_DISTRIBUTION = "training samples the whole distribution; a cut one would bias the gradient"
OWN_SAMPLER = "rollouts come from rewardsmith's own sampler, unless you set `vllm` or `server.url`"


class Config:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = {key: _typed(value) for key, value in values.items()}
        self.lost: list[str] = []  # what would have changed the result
        self.notes: list[str] = []  # what was assumed, or is carried only roughly
        self._read: set[str] = set()

    def get(self, key: str, default: Any = None, *older_keys: str) -> Any:
        """A value, which must be of its default's kind. Its keys are marked as read."""
        self._read |= {key, *older_keys}
        key = next((k for k in (key, *older_keys) if self.values.get(k) is not None), key)
        if (value := self.values.get(key)) is None:
            return default
        if UNKNOWN in str(value):
            self.lose(key, "its value is not known without running the script")
            return default
        for kind, called in ((int | float, "a number, true or false"), (str, "text")):
            if isinstance(default, kind) and not isinstance(value, kind):
                raise InputError(f"{key} = {value!r} should be {called}")
        return value

    def count(self, key: str, default: int) -> int:
        if not isinstance(value := self.get(key, default), int) or value < 1:
            raise InputError(f"{key} = {value!r} should be a whole number above 0")
        return value

    def several(self, key: str, default: Any = (), *older_keys: str) -> list[Any]:
        value = self.get(key, None, *older_keys)
        return [*default] if value is None else value if isinstance(value, list) else [value]

    def table(self, key: str) -> dict[str, Any]:
        inner = (each for each in self.values if each.startswith(f"{key}."))
        found = {each.removeprefix(f"{key}."): self.get(each) for each in inner}
        return {**(self.get(key) or {}), **found}

    def choose(self, key: str, default: str, known: Mapping[str, Any]) -> Any:
        """The counterpart of a choice; that of the default, if it has none."""
        if (choice := self.get(key, default)) not in known:
            self.lose(key, f"it has no counterpart, so the recipe is as for {default}")
        return known.get(choice, known[default])

    def require(self, key: str, harmless: Collection[Any], reason: str = NO_COUNTERPART) -> None:
        """A setting that has no counterpart, but is not missed at these values."""
        if (value := self.get(key)) is not None and value not in harmless:
            self.lose(key, reason)

    def lose(self, key: str, reason: str) -> None:
        self._read.add(key)
        value = hide_secrets({key: self.values.get(key)})[key]
        shown = f"{key} = {value}" if key in self.values else key
        if (line := f"{shown.replace(UNKNOWN, '')}: {reason}") not in self.lost:
            self.lost.append(line)

    def finish(self, ignored: str) -> list[str]:
        """Whatever is switched on and was not read is lost, unless it matches `ignored`.

        Returns the keys that match.
        """
        unread = [key for key, value in self.values.items() if value and key not in self._read]
        for key in (key for key in unread if not re.search(ignored, key)):
            self.lose(key, NO_COUNTERPART)
        return [key for key in unread if re.search(ignored, key)]


def trackers(config: Config, key: str, names: list[str], project: str | None) -> list[Any]:
    if unknown := [name for name in names if name not in (*TRACKERS, "none", "console", "file")]:
        config.lose(key, f"there is no tracker for {', '.join(map(str, unknown))}")
    option = {"mlflow": "experiment", "trackio": "project", "wandb": "project"}
    return [
        {"name": name, option[name]: project} if project and name in option else name
        for name in names
        if name in TRACKERS
    ]


def _typed(value: Any) -> Any:
    """PyYAML takes 1e-6 for text."""
    if isinstance(value, list):
        return [*map(_typed, value)]
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+[eE][-+]?\d+", value):
        with suppress(ValueError):
            return float(value)
    return value
