"""Calls a program's function on a batch of rows, in the sandbox and nowhere else."""

import ast
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rewardsmith.control import spaces
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.text import excerpt
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox

MEMORY = "memory"

_GUEST = "rewardsmith.control.programs.guest"
_MOST_CHARACTERS = 100_000
_LARGEST = 1e9


class Runner:
    """Whatever a program does wrong is a `ProgramError`, worded so that its author can mend it.

    A program may import NumPy and the standard library. `timeout` is CPU seconds for one call.
    """

    def __init__(self, timeout: float = 5.0, isolation: Isolation = "auto") -> None:
        limits = Limits(cpu_seconds=timeout, output_bytes=2**26)
        self.sandbox = Sandbox(limits, isolation=isolation, packages=["numpy"], modules=[_GUEST])

    def close(self) -> None:
        self.sandbox.close()

    def load(self, source: str) -> None:
        """Only run the program's top level."""
        syntax_of(source)
        self._exchange(source, "", {}, [0], "")

    def numbers(self, source: str, function: str, columns: Mapping[str, Batch]) -> Array:
        """The finite results for all rows, in one array of shape (rows, ...)."""
        return as_numbers(self.call(source, function, columns), function)

    def call(
        self,
        source: str,
        function: str,
        columns: Mapping[str, Batch],
        lengths: Sequence[int] | None = None,
    ) -> list[Any]:
        """What the function returns for each row, as plain data. It takes columns by their names.

        With `lengths`, the rows are the steps of episodes. The program is loaded anew for each, and
        may take `memory`, a dict that starts empty.
        """
        offered = [*columns, *[MEMORY] * (lengths is not None)]
        wanted = parameters_of(source, function, offered)
        given = {own: columns[name] for own, name in wanted.items() if name != MEMORY}
        lengths = [spaces.length(dict(columns))] if lengths is None else lengths
        return self._exchange(source, function, given, lengths, wanted.get(MEMORY, ""))

    def _exchange(
        self, source: str, function: str, given: Batch, lengths: Sequence[int], memory: str
    ) -> list[Any]:
        arrays: list[Array] = []

        def set_aside(array: Array) -> list[Any]:
            arrays.append(array)
            return [array.dtype.str, [*array.shape]]

        job = [source, function, spaces.map_arrays(set_aside, given), [*lengths], memory]
        reply, _ = self.sandbox.exchange(_GUEST, job, (array.tobytes() for array in arrays))
        match reply:
            case ["returned", list(values)] if len(values) == sum(lengths):
                return values
            case ["raised", str(message), int(row)]:
                where = (
                    f", given {shown_row(given, row)}" if given and 0 <= row < sum(lengths) else ""
                )
                raise ProgramError(f"the program raised {excerpt(message, 450)}{where}")
        raise ProgramError("the program gave no answer")


def as_numbers(values: Sequence[Any], function: str) -> Array:
    try:
        array = np.array(values)
    except ValueError:
        raise ProgramError(f"`{function}` returned values of different shapes") from None
    if array.dtype.kind not in "biuf":
        odd = next((each for each in values if not isinstance(each, int | float)), values[0])
        try:
            cause = f"{excerpt(repr(odd), 60)}, and not numbers"
        except ValueError:  # Python writes no integer of thousands of digits
            cause = "a number too large to learn from"
        raise ProgramError(f"`{function}` returned {cause}")
    if not (is_finite := np.isfinite(array)).all():
        raise ProgramError(f"`{function}` returned {array[~is_finite][0]}, which is not finite")
    if (largest := abs(array := array.astype(float)).max(initial=0)) > _LARGEST:
        raise ProgramError(f"`{function}` returned {largest:.3g} in size, too much to learn from")
    return array


def syntax_of(source: str) -> ast.Module:
    """Parsing runs none of it."""
    if len(source) > _MOST_CHARACTERS:
        raise ProgramError(f"the program has more than {_MOST_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise ProgramError(
            f"the program has a syntax error on line {error.lineno}: {error.msg}"
        ) from None
    except (ValueError, RecursionError, MemoryError):
        raise ProgramError("the program cannot be parsed") from None


def parameters_of(source: str, function: str, offered: Collection[str]) -> dict[str, str]:
    """What each parameter is given. Where only one thing is offered, its name does not matter."""
    found = [
        n for n in syntax_of(source).body if isinstance(n, ast.FunctionDef) and n.name == function
    ]
    if not found:
        raise ProgramError(f"the program defines no function `{function}` at its top level")
    arguments = found[-1].args
    leading = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    required = leading[: len(leading) - len(arguments.defaults)]
    if len(offered) == len(required) == 1:
        return {required[0]: next(iter(offered))}
    if unknown := [name for name in required if name not in offered]:
        raise ProgramError(
            f"`{function}` takes `{unknown[0]}`, and may take only {', '.join(offered)}"
        )
    names = [*leading, *(each.arg for each in arguments.kwonlyargs)]
    return {name: name for name in names if name in offered}


def shown_row(columns: Mapping[str, Batch], row: int, width: int = 600) -> str:
    """One row in a line, as Python would write it."""

    def plain(array: Array) -> Any:
        value = np.asarray(array[row])
        if value.size > 32:
            return f"<an array of shape {value.shape}>"
        return (value.astype(float).round(3) if value.dtype.kind == "f" else value).tolist()

    parts = (f"{name} = {spaces.map_arrays(plain, each)!r}" for name, each in columns.items())
    return excerpt(", ".join(parts), width)
