"""The `instructions` reward: strict and loose verdicts on each of a row's instructions."""

import functools
import inspect
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.registry import check_options, names_a_file
from rewardsmith.core.responses import Response, read_response
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.core.text import excerpt
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.instructions.kinds import KINDS, Check

# A loose verdict costs up to seven more checks, too many for a runaway response.
_LONGEST_LOOSE = 100_000


@dataclass(frozen=True, slots=True)
class Instruction:
    """A kind with checked arguments."""

    kind: str
    check: Check
    arguments: Mapping[str, Any]

    def followed_by(self, text: str) -> bool:
        return bool(text.strip() and self.check(text, **self.arguments))

    def __str__(self) -> str:
        shown = [f"{key}={value!r}" for key, value in self.arguments.items() if key != "prompt"]
        return f"{self.kind}({excerpt(', '.join(shown), 120)})" if shown else self.kind


class InstructionsReward(PointwiseReward):
    """Follows the verifiable instructions of an IFEval or IFBench row.

    The value is the share of instructions followed, which ranks the responses of a group even
    when none of them follows all. `correct` always means that all are followed strictly.
    `kinds` maps further instruction ids to functions, or to `file.py:name`.
    """

    columns = frozenset({"instruction_id_list"})
    optional_columns = frozenset({"kwargs"})

    def __init__(
        self,
        *,
        credit: Literal["pass-rate", "all"] = "pass-rate",
        kinds: Mapping[str, str | Check] | None = None,
    ) -> None:
        self.credit = credit
        self.kinds = dict(kinds or {})
        for kind in self.kinds.values():
            if isinstance(kind, str):
                KINDS.load(kind)  # a bad name stops the run now, not on every row

    def judge(self, task: Task, rollout: Rollout) -> Score:
        try:
            instructions = _read_instructions(task, self.kinds)
        except InputError as problem:
            return Score.unscorable(str(problem))
        answer = _answer_of(read_response(task, rollout))
        variants = _loose_variants(answer) if len(answer) <= _LONGEST_LOOSE else []
        strict = [instruction.followed_by(answer) for instruction in instructions]
        loose = [
            passed or any(map(instruction.followed_by, variants))
            for instruction, passed in zip(instructions, strict, strict=True)
        ]
        return Score.of(
            fmean(strict) if self.credit == "pass-rate" else all(strict),
            correct=all(strict),
            reason=_reason(instructions, strict) if answer.strip() else "the answer is blank",
            parts=_parts("strict", instructions, strict) | _parts("loose", instructions, loose),
        )


def _answer_of(response: Response) -> str:
    # The gap after a reasoning block belongs to the block. Elsewhere, spacing can be the point.
    return response.answer.lstrip() if response.answer_start else response.answer


def _loose_variants(text: str) -> list[str]:
    """The text without its first line, its last line, its asterisks, or any mix of them."""
    after_first = text.partition("\n")[2]
    before_last = text.rpartition("\n")[0]
    between = after_first.rpartition("\n")[0]
    trimmed = [text, after_first.strip(), before_last.strip(), between.strip()]
    variants = trimmed + [variant.replace("*", "") for variant in trimmed]
    return [variant for variant in dict.fromkeys(variants) if variant != text]


def _parts(
    mode: str, instructions: Sequence[Instruction], verdicts: Sequence[bool]
) -> dict[str, float]:
    parts = {mode: float(all(verdicts))}
    seen: Counter[str] = Counter()
    for instruction, passed in zip(instructions, verdicts, strict=True):
        seen[instruction.kind] += 1
        repeat = f"#{seen[instruction.kind]}" if seen[instruction.kind] > 1 else ""
        parts[f"{mode}/{instruction.kind}{repeat}"] = float(passed)
    return parts


def _reason(instructions: Sequence[Instruction], verdicts: Sequence[bool]) -> str:
    missed = [str(one) for one, passed in zip(instructions, verdicts, strict=True) if not passed]
    tally = f"{sum(verdicts)} of {len(verdicts)} instructions followed"
    return f"{tally}; missed {', '.join(missed)}" if missed else tally


def _read_instructions(task: Task, own_kinds: Mapping[str, str | Check]) -> list[Instruction]:
    """Reads `instruction_id_list` and `kwargs`. An InputError says why they cannot be checked."""
    names = _list_column(task, "instruction_id_list")
    if not names:
        raise InputError("instruction_id_list names no instruction")
    tables = _list_column(task, "kwargs") or [None] * len(names)
    if len(tables) != len(names):
        raise InputError(f"{len(names)} instructions, but {len(tables)} entries in kwargs")
    return [
        _instruction(name, _find_kind(name, own_kinds), table, task.question)
        for name, table in zip(names, tables, strict=True)
    ]


def _list_column(task: Task, name: str) -> Sequence[Any]:
    value = decoded(task.column(name))
    if value is not None and not isinstance(value, list | tuple):
        raise InputError(f"{name} must be a list, not {excerpt(repr(value))}")
    return value or ()


def _find_kind(name: Any, own_kinds: Mapping[str, str | Check]) -> Check:
    if not isinstance(name, str):
        raise InputError(f"an instruction id must be text, not {excerpt(repr(name))}")
    if name not in own_kinds and name not in KINDS:
        # Rows come from downloads and from requests, so they never choose a file to import.
        advice = (
            "A row cannot name a file: give it an id under reward.kinds."
            if names_a_file(name)
            else suggest(excerpt(name), [*own_kinds, *KINDS.names()])
        )
        raise InputError(f"unknown instruction {excerpt(name)!r}. {excerpt(advice, 120)}")
    kind = own_kinds.get(name, name)
    return KINDS.load(kind) if isinstance(kind, str) else kind


def _instruction(name: str, check: Check, table: Any, prompt: str) -> Instruction:
    table = decoded(table) or {}
    if not isinstance(table, Mapping):
        raise InputError(f"{name}: its kwargs must be a table, not {excerpt(repr(table))}")
    given = {key: value for key, value in table.items() if not _is_padding(value)}
    try:
        arguments = _checked(check, json.dumps(given, default=str))
    except InputError as problem:
        raise InputError(f"{name}: {excerpt(str(problem), 200)}") from None
    if _reads_prompt(check):
        arguments = {**arguments, "prompt": prompt}
    return Instruction(name, check, arguments)


def _is_padding(value: Any) -> bool:
    """Columnar copies give every instruction every key, with nulls for those that do not apply."""
    return value is None or (isinstance(value, float) and math.isnan(value))


@functools.lru_cache(maxsize=256)
def _reads_prompt(check: Check) -> bool:
    return "prompt" in list(inspect.signature(check).parameters)[1:]


@functools.lru_cache(maxsize=4096)
def _checked(check: Check, table: str) -> dict[str, Any]:
    """Validation costs more than most checks do, and a task comes up once for each rollout."""
    given = json.loads(table)
    if _reads_prompt(check):
        given["prompt"] = ""
    return check_options(check, given, prefix="kwargs.")
