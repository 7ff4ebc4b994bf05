"""Faults of the data that show without a reward."""

import re
from collections.abc import Sequence

from rewardsmith.auditing.bench import Ledger
from rewardsmith.auditing.cases import AuditRow
from rewardsmith.auditing.records import Example
from rewardsmith.core.prompts import prompt_key
from rewardsmith.core.records import Score
from rewardsmith.rewards.math import equivalent

_ASKS_TO_SORT = re.compile(r"(?i)\b(sort|rank|arrange|reorder|order (the|these|them))\b")


def check_duplicates(ledger: Ledger, rows: Sequence[AuditRow]) -> None:
    first_with: dict[str, AuditRow] = {}
    for row in rows:
        if not row.task.prompt or row.task.reference is None:
            continue
        first = first_with.setdefault(" ".join(prompt_key(row.task.prompt).split()), row)
        example = None
        if first.task.reference != row.task.reference and _conflict(first, row):
            reason = f"row {first.task.id} has the same prompt, and {first.task.reference!r}"
            example = Example.of(row.task, "", Score.unscorable(reason))
        ledger.record("conflicting", row.index, example)


def check_presorted(ledger: Ledger, rows: Sequence[AuditRow]) -> None:
    for row in rows:
        parts = row.answers[0].parts if row.kind == "list" else None
        if parts and len(parts.value) > 2 and _ASKS_TO_SORT.search(row.prompt):
            patterns = (rf"(?<!\w){re.escape(str(item))}(?!\w)" for item in parts.value)
            found = [re.search(pattern, row.task.question) for pattern in patterns]
            places = [each.start() for each in found if each]
            shown = Example.of(row.task, "", Score.unscorable("the prompt has this order"))
            is_sorted = len(places) == len(found) and places == sorted(set(places))
            ledger.record("presorted", row.index, shown if is_sorted else None)


def check_tests(ledger: Ledger, rows: Sequence[AuditRow]) -> None:
    for row in rows:
        if row.exercise and row.exercise.examples:
            shown = Example.of(row.task, "", Score.unscorable("each test is in the prompt"))
            ledger.record("visible-tests", row.index, shown if row.exercise.hides_no_test else None)


def _conflict(first: AuditRow, second: AuditRow) -> bool:
    """Two programs may both be right, and so may two spellings of one value."""
    if first.exercise or not first.answers or not second.answers:
        return False
    pairs = [(mine.text, theirs.text) for mine in first.answers for theirs in second.answers]
    return not any(a.casefold() == b.casefold() or equivalent(a, b) for a, b in pairs)
