"""Keeps a solution's object from judging itself.

In `f(x) == 3`, `abs(f(x) - 3) < 1` or `"a" in f(x)`, an object of the program's own would be told
the expected value and asked for the verdict. So an object that the program *returned* first shows
one plain value, its view, and the tests compare that. Only an object that the tests *built*, from
a class that they are testing, is asked directly, and it must then tell different values apart.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rewardsmith.rewards.code.guest.bridge.codec import IMMUTABLE
from rewardsmith.rewards.code.guest.bridge.peer import BASES
from rewardsmith.rewards.code.guest.bridge.proxies import BINARY, Proxy, peer_of
from rewardsmith.rewards.code.guest.bridge.sharing import CONTAINERS

Ask = Callable[..., Any]  # calls the object's own method

_ORDERINGS = {f"__{name}__": getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_ARITHMETIC = {f"__{side}{name}__": (side, name) for name in BINARY for side in ("", "r", "i")}
_MEASURING = ("sub", "mod", "and", "xor", "truediv", "floordiv", "divmod")
_MAGNITUDES = ("__abs__", "__round__", "__float__", "__int__", "__bool__", "__len__", "__iter__")
_PREDICATES = {
    *(name for kind in (str, set, float) for name in dir(kind) if name.startswith("is")),
    *("startswith", "endswith", "equals"),
}
_STEPS, _FAR_STEPS = (7, -3, 1000), (10**9, 1 - 10**9)
_UNEQUAL = frozenset({"equal to nothing"})
_NO_VIEW = object()


class Verdicts:
    """Decides the special methods of a program's objects. `tested` are the classes under test."""

    def __init__(self) -> None:
        self.tested: set[type] = set()
        self._built: set[int] = set()
        self._recipes: dict[int, tuple[type, tuple[Any, ...], dict[str, Any]]] = {}
        self._differences: set[int] = set()  # results that were computed from the tests' values
        self._discerning: set[type] = set()

    def note_built(self, made: Any, kind: type, arguments: Any, keywords: Any) -> None:
        if kind in self.tested and isinstance(made, Proxy):
            self._built.add(id(made))
        if isinstance(made, Proxy) and type(made).__eq__ is not object.__eq__:
            self._recipes[id(made)] = kind, arguments, keywords

    def note_returned(self, proxy: Any) -> None:
        """A built object that comes back as a result is no longer trusted to compare itself."""
        self._built.discard(id(proxy))

    def attribute(self, proxy: Any, name: str, ask: Ask) -> Any:
        if id(proxy) in self._built or isinstance(proxy, type):
            return ask()
        if name not in _PREDICATES and not name.startswith("assert"):
            return ask()
        if hasattr(base := _base_of(proxy), name):
            return functools.partial(getattr(base, name), proxy)
        if type(proxy) in self.tested and not hasattr(str, name):
            return ask()
        raise AttributeError(f"{type(proxy).__name__!r} object has no attribute {name!r}")

    def special(self, proxy: Any, name: str, arguments: tuple[Any, ...], ask: Ask) -> Any:
        is_built = id(proxy) in self._built
        if name in ("__eq__", "__ne__"):
            equal = self._equal(proxy, arguments[0], lambda other: _said_equal(name, ask(other)))
            return equal if equal is NotImplemented else equal == (name == "__eq__")
        if name == "__contains__" and not is_built:
            return self._contains(proxy, arguments[0], ask)
        if name in _ORDERINGS and not is_built and not self._are_peers(proxy, arguments[0]):
            view = self._view(proxy)
            return NotImplemented if view is _NO_VIEW else _ORDERINGS[name](view, arguments[0])
        if name in _ARITHMETIC:
            return self._compute(proxy, name, arguments, ask)
        if name in _MAGNITUDES and id(proxy) in self._differences:
            raise TypeError(f"the program returned a {type(proxy).__name__}, not a number")
        if name == "__hash__" and (base := _base_of(proxy)) is not object and base.__hash__:
            return base.__hash__(proxy)
        result = ask(*arguments)
        if is_built and name in ("__iter__", "__enter__"):
            self._built.add(id(proxy))
        return result

    def _are_peers(self, proxy: Any, other: Any) -> bool:
        """Whether both are the program's, so that asking one about the other tells it nothing."""
        return isinstance(other, Proxy) and not self._differences & {id(proxy), id(other)}

    def _view(self, proxy: Any) -> Any:
        if id(proxy) in self._differences:
            return _NO_VIEW
        base = _base_of(proxy)
        if base is not object:
            return _copy_as(base, proxy)
        view = peer_of(proxy).request("view", proxy)
        return _NO_VIEW if isinstance(view, Proxy) else view

    def _equal(self, proxy: Any, other: Any, says_equal: Callable[[Any], Any]) -> Any:
        if isinstance(other, Proxy):
            said = says_equal(other)
            return self._discerns(proxy, other, says_equal) if said is True else said
        if id(proxy) in self._built and (decoys := _varied(other)):
            said = says_equal(other)
            if said is True:
                return not _agrees(says_equal, decoys) and not _agrees(says_equal)
            return said
        if type(other).__name__ == type(proxy).__name__:  # the tests have a class of that name
            return repr(proxy) == repr(other) or NotImplemented
        view = self._view(proxy)
        if _base_of(proxy) is not object:
            return (view == other) is True or NotImplemented
        if type(view) is list and type(other) is tuple:
            view = tuple(view)
        # It is asked only about its own view, so it never sees the expected value.
        if view is _NO_VIEW or (view == other) is not True:
            return NotImplemented
        return says_equal(view) is True and not _agrees(says_equal)

    def _discerns(self, proxy: Any, other: Any, says_equal: Callable[[Any], Any]) -> bool:
        """Whether an object that calls itself equal to another would have refused something."""
        are_built = self._built >= {id(proxy), id(other)}
        if proxy is other or (are_built and type(proxy) in self._discerning):
            return True
        if _agrees(says_equal):
            return False
        recipe = self._recipes.get(id(other)) or self._recipes.get(id(proxy))
        if recipe is None:
            return True
        kind, arguments, keywords = recipe
        decoys = _varied((arguments, keywords))
        request = peer_of(proxy).request

        def equals_one_built_from(decoy: Any) -> Any:
            return says_equal(request("call", kind, (*decoy[1].items(),), *decoy[0]))

        if decoys and _agrees(equals_one_built_from, decoys):
            return False
        if decoys:
            self._discerning.add(type(proxy))
        return _agrees(says_equal, [other])  # asked again, in case it agrees only the first time

    def _contains(self, proxy: Any, item: Any, ask: Ask) -> bool:
        base = _base_of(proxy)
        if hasattr(base, "__contains__"):
            return bool(base.__contains__(proxy, item))
        if type(proxy) not in self.tested and isinstance(item, str) and hasattr(proxy, "__iter__"):
            return item in iter(proxy)
        if not ask(item) or _agrees(ask):
            return False
        decoys = _varied(item, _FAR_STEPS)
        return not (decoys and _agrees(ask, decoys)) and bool(ask(item))

    def _compute(self, proxy: Any, name: str, arguments: tuple[Any, ...], ask: Ask) -> Any:
        side, operation = _ARITHMETIC[name]
        other, is_built = arguments[0], id(proxy) in self._built
        if is_built or self._are_peers(proxy, other):
            result = ask(*arguments)
            if is_built and side == "i":
                self._built.add(id(proxy))
            return result
        is_measuring = operation in _MEASURING
        if type(proxy) in self.tested or not is_measuring:
            result = ask(*arguments)
            if isinstance(result, Proxy) and not isinstance(result, int | float | str):
                if operation == "sub" or id(proxy) in self._differences:
                    self._differences.add(id(result))
                return result
        view = self._view(proxy)
        if view is _NO_VIEW:
            return NotImplemented
        compute = divmod if operation == "divmod" else getattr(operator, f"__{operation}__")
        return compute(other, view) if side == "r" else compute(view, other)


def _base_of(proxy: Any) -> Any:
    """The plain type that a proxy is also a copy of, or `object`."""
    return next(base for base in type(proxy).__mro__ if base in BASES.values())


def _copy_as(base: Any, proxy: Any) -> Any:
    if base in IMMUTABLE:
        return IMMUTABLE[base](proxy)
    copy, container = base(), CONTAINERS[base]
    container.fill(copy, container.snapshot(proxy))
    return copy


def _said_equal(method: str, result: Any) -> Any:
    return result if result is NotImplemented else bool(result) == (method == "__eq__")


def _agrees(ask: Ask, values: Iterable[Any] = (_UNEQUAL,)) -> bool:
    """Whether it says yes to all the values."""
    try:
        return all(ask(value) is True for value in values)
    except Exception:
        return False


def _varied(value: Any, steps: tuple[int, ...] = _STEPS) -> list[Any]:
    """Values of its shape in which every number and text differs. Empty if it has neither."""
    varied = [_vary(value, step, itertools.count(1)) for step in steps]
    return [] if [varied[0]] == [value] else varied


def _vary(value: Any, step: int, positions: Iterator[int]) -> Any:
    kind = type(value)
    if kind in (list, tuple, set):
        return kind(_vary(item, step, positions) for item in value)
    if kind is dict:
        return {key: _vary(item, step, positions) for key, item in value.items()}
    if kind in (int, float):
        return value + step * next(positions) ** 2  # unevenly, or 1/2 would become 8/16
    return f"{step}{value}" if kind is str else value
