"""Reads the tests in one column, in the shapes that public data sets give them."""

import base64
import contextlib
import functools
import itertools
import json
import pickletools
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rewardsmith.data.cells import decoded

MAX_UNPACKED_BYTES = 2**29

_PACKED = re.compile(r"e[AFJN][A-Za-z0-9+/]{14,}+={0,2}")  # each of zlib's headers starts so
_FRAMING = ("PROTO", "FRAME", "MEMOIZE", "BINPUT", "PUT", "STOP")
_STRINGS = ("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "UNICODE")


class SuiteError(Exception):
    """A row's tests cannot judge any response."""


@dataclass(frozen=True, slots=True)
class StdinCase:
    input: str
    output: str


@dataclass(frozen=True, slots=True)
class CallCase:
    """A function's arguments, and what it must return, as JSON data."""

    fn_name: str
    input: list[Any]
    output: Any


Test = str | StdinCase | CallCase


def read_tests(value: Any, function: str = "") -> Iterator[Test]:
    """Python tests come as their text. `function` is what a case calls if it names nothing."""
    if isinstance(value, str) and _PACKED.fullmatch(value):
        try:
            value = unpacked(value)
        except ValueError as error:
            raise SuiteError(f"the compressed tests cannot be read: {error}") from None
    value = decoded(value)
    if isinstance(value, str):
        yield from [value] if value.strip() else []
    elif isinstance(value, Mapping):
        yield from _read_table(value, function)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from read_tests(item, function)
    elif value is not None:
        raise SuiteError(f"a test must be text or a table, not {type(value).__name__}")


def function_named_in(table: Mapping[str, Any]) -> str:
    """LiveCodeBench keeps the name in a table of `metadata`, as JSON text."""
    metadata = decoded(table.get("metadata"))
    named = metadata.get("func_name") if isinstance(metadata, Mapping) else None
    return str(table.get("fn_name") or named or "")


def _read_table(table: Mapping[str, Any], row_function: str) -> Iterator[Test]:
    if "test_cases" in table:
        yield from read_tests(table["test_cases"], table.get("fn_name") or row_function)
        return
    is_call = table.get("testtype") in ("functional", "FUNCTIONAL")
    function = function_named_in(table) or (row_function if is_call else "")
    if is_call and not function:
        raise SuiteError("a case that calls a function must name it as 'fn_name'")
    inputs = _first_of(table, "input", "inputs", "stdin")
    outputs = _first_of(table, "output", "outputs", "stdout", "expected_output")
    is_one_call = function and table.get("inputs") is None
    if is_one_call or not isinstance(inputs, list | tuple):
        inputs, outputs = [inputs], [outputs]
    if not isinstance(outputs, list | tuple) or len(inputs) != len(outputs):
        raise SuiteError("the tests have different numbers of inputs and outputs")
    for given, expected in zip(inputs, outputs, strict=True):
        if function:
            yield _call_case(function, given, expected)
        else:
            yield StdinCase(_as_text(given).replace("\r\n", "\n"), _as_text(expected))


def _call_case(function: str, given: Any, expected: Any) -> CallCase:
    """The arguments are a list, or else a text with one JSON value on each line."""
    if not function.isidentifier():
        raise SuiteError(f"fn_name is not a function's name: {function[:50]!r}")
    if isinstance(given, str):
        lines = given.strip().split("\n") if given.strip() else []
        given, expected = [*map(_from_json, lines)], _from_json(expected)
    return CallCase(function, [*given] if isinstance(given, list | tuple) else [given], expected)


def _first_of(table: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if table.get(key) is not None:
            return table[key]
    if table.get("fn_name") and "output" in keys and "output" in table:
        return None  # a function may return None
    raise SuiteError(f"a test case has no {keys[0]!r}")


def _from_json(value: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.loads(value)
    return value


def _as_text(value: Any) -> str:
    """Some data sets store a stream as a list of its lines."""
    return "\n".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


@functools.lru_cache(maxsize=2)  # a row is read once for each of its responses
def unpacked(text: str) -> str:
    """LiveCodeBench's private tests: one string, pickled, compressed and put in Base64.

    The pickle is only scanned, never loaded. Anything else in it raises `ValueError`.
    """
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.b64decode(text), MAX_UNPACKED_BYTES)
    except zlib.error as error:
        raise ValueError(f"they are damaged ({error})") from None
    if not inflater.eof:
        too_large = f"they expand past {MAX_UNPACKED_BYTES >> 20} MB"
        raise ValueError(too_large if len(data) == MAX_UNPACKED_BYTES else "they are cut short")
    if data.startswith((b"[", b"{")):
        return data.decode()
    operations = [*itertools.islice(pickletools.genops(data), len(_FRAMING) + 1)]
    held = [(op.name, argument) for op, argument, _ in operations if op.name not in _FRAMING]
    if len(held) != 1 or held[0][0] not in _STRINGS or operations[-1][0].name != "STOP":
        raise ValueError("their pickle holds something other than one string")
    return str(held[0][1])
