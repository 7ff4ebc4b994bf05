"""Objects given in Python, which travel inside settings in place of a name."""

from collections.abc import Mapping
from typing import Any, Self

from rewardsmith.core.errors import InputError

# What stored settings call a model, data or reward that a program passed as an object.
GIVEN_IN_PYTHON = "<given in Python>"


class Given(str):
    """A name that holds an object. It is layered, compared and stored like any other name."""

    value: Any

    def __new__(cls, value: Any, name: str = GIVEN_IN_PYTHON) -> Self:
        given = super().__new__(cls, name)
        given.value = value
        return given

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # the object stays in this process


def given_or_named(key: str, name: str) -> Any:
    """What to open for the setting `key`: the object in its name, or else the name."""
    if isinstance(name, Given):
        return name.value
    if name == GIVEN_IN_PYTHON:
        raise InputError(f"the {key} was a Python object, which is not saved: pass it again")
    return name


def given_in(table: Any, key: str = "") -> dict[str, Any]:
    """Every object among some dumped settings, under the dotted key of its part."""
    if isinstance(table, Mapping):
        inner = [(v, key if k == "name" else f"{key}.{k}".lstrip(".")) for k, v in table.items()]
    elif isinstance(table, list):
        inner = [(member, key) for member in table]
    else:
        return {key: table.value} if isinstance(table, Given) else {}
    return {found: value for each in inner for found, value in given_in(*each).items()}


def keeping_given(stored: Any, dumped: Any) -> Any:
    """Settings as JSON data, with the names that hold objects put back from a plain dump."""
    if isinstance(stored, dict) and isinstance(dumped, dict):
        return {key: keeping_given(value, dumped.get(key)) for key, value in stored.items()}
    if isinstance(stored, list) and isinstance(dumped, list):
        return [*map(keeping_given, stored, dumped)]
    return dumped if isinstance(dumped, Given) else stored
