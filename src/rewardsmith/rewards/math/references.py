"""Reads a row's reference, which may be a whole worked solution."""

import functools
from typing import NamedTuple

from rewardsmith.core.records import Task
from rewardsmith.core.text import excerpt
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.finding.finder import join_parts
from rewardsmith.rewards.finding.marks import box_marks
from rewardsmith.rewards.finding.sentences import tidy
from rewardsmith.rewards.math.equivalence import interpret
from rewardsmith.rewards.math.extracting.answer import extract_answer
from rewardsmith.rewards.math.extracting.commitment import restates, texts_agree
from rewardsmith.rewards.math.parsing.reading import Readings, is_mathematics, try_read
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    LimitError,
    UnreadableError,
    is_choice,
    number,
)
from rewardsmith.rewards.references import ListMeaning, holds_parts, reference_texts
from rewardsmith.rewards.rules import BadReferenceError

_MAX_BOXES = 40
_ZERO = number(0)


class Reference(NamedTuple):
    shown: str  # in a reason
    readings: Readings


def read_references(task: Task, lists: ListMeaning | None, max_depth: int) -> list[Reference]:
    """The answers that count as right. Raises BadReferenceError."""
    try:
        reference = task.reference
        if isinstance(reference, str) and reference.startswith(('["', "['")):
            reference = decoded(reference)  # the quotes tell it from an interval
        if isinstance(reference, str):
            return [_read_reference(reference, max_depth)]
        items = [_final_answer(text) for text in _listed(reference)]
        if holds_parts(task, items, lists, _are_distinct):
            items = [", ".join(map(tidy, items))]
        return [_read_reference(item, max_depth) for item in items]
    except UnreadableError as error:
        raise BadReferenceError(f"the reference cannot be read: {excerpt(str(error))}") from None
    except LimitError as error:
        raise BadReferenceError(f"the reference {error}") from None


def _listed(reference: object) -> list[str]:
    if reference is None or reference in ([], ()):
        raise UnreadableError("there is none")
    items = reference if isinstance(reference, list | tuple) else ()
    if not all(isinstance(item, str | int | float) for item in items):
        raise UnreadableError("it is neither text nor a list of texts")
    return reference_texts(reference)


def _are_distinct(first: str, second: str) -> bool | None:
    """Values are distinct unless one rounds the other. A word or a letter gives None."""
    readings = try_read(first), try_read(second)
    if restates(first, second):
        return False
    is_value = all(map(is_mathematics, readings))
    return True if is_value and is_choice(readings[0][0]) == is_choice(readings[1][0]) else None


def _final_answer(solution: str) -> str:
    """What follows GSM8K's `####`, or is in MATH's last box. The author is trusted not to hedge."""
    if "box" in solution and (boxes := box_marks(solution)[-_MAX_BOXES:]):
        return join_parts(solution, boxes, texts_agree)[-1].content
    if "####" in solution:
        return solution.rpartition("####")[2].strip().partition("\n")[0]
    if "answer" in solution.lower():
        return extract_answer(solution) or solution
    return solution.strip()


@functools.lru_cache(maxsize=1024)  # a reference is read for every response of its group
def _read_reference(solution: str, max_depth: int) -> Reference:
    text = _final_answer(solution)
    if text.lower() in ("nan", "null", "n/a"):
        raise UnreadableError("it stands for a missing value")
    readings = interpret(text, max_depth)
    parts = readings[0].walk() if "0" in text else ()
    if any(part.kind is Kind.QUOTIENT and part.args[1] == _ZERO for part in parts):
        raise UnreadableError("it divides by zero")
    return Reference(excerpt(text), readings)
