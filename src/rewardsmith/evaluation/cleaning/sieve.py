"""Decides which rows to remove, and remembers why.

Preference pairs are curated after Skywork-Reward (Liu et al. 2024).
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import as_messages, prompt_text
from rewardsmith.core.records import Task
from rewardsmith.data.cleaning.overlap import overlaps
from rewardsmith.data.cleaning.tokens import are_spelled_alike, tokenize
from rewardsmith.data.columns import is_blank
from rewardsmith.data.conversations import SIDES
from rewardsmith.data.entries import RowError
from rewardsmith.data.given_responses import verdict_of, whole_reply
from rewardsmith.data.identity import details_of, task_key
from rewardsmith.data.rows import Row, row_of
from rewardsmith.evaluation.cleaning.settings import CleanSettings

logger = logging.getLogger(__name__)

_MOST_COMPARED = 50


class Sieve:
    """Rows as they will be written, and by index why some will not. The first reason stands.

    `columns` are those that the reward reads.
    """

    def __init__(
        self, rows: Sequence[Row], settings: CleanSettings, columns: Collection[str]
    ) -> None:
        self._columns = columns
        self._rows = rows
        self._settings = settings
        self.stored = [_stored(row) for row in rows]
        self.removed: dict[int, dict[str, Any]] = {}

    def kept(self) -> dict[int, Task]:
        return {i: row.task for i, row in enumerate(self._rows) if i not in self.removed}

    def removals(self) -> Iterator[dict[str, Any]]:
        for index, why in sorted(self.removed.items()):
            yield {**why, **_described(self._rows[index]), "row": self.stored[index]}

    def remove_overlaps(self, held_out: Sequence[Row]) -> None:
        tasks = ([row.task for row in rows] for rows in (self._rows, held_out))
        for found in overlaps(*tasks, threshold=self._settings.threshold):
            why = {"reason": f"{found.kind}-overlap", "share": round(found.share, 3)}
            match = _described(held_out[found.eval_index])
            self.removed.setdefault(found.train_index, {**why, "match": match})

    def remove_contradictions(self) -> None:
        pairs = {
            index: [(_key(task, self._columns), text) for text in sides(task)]
            for index, task in self.kept().items()
        }
        self.removed |= {i: {"reason": "contradiction"} for i in contradictions(pairs)}

    def remove_low_scores(self, ratings: Iterable[tuple[int, float]]) -> None:
        self.removed |= {i: {"reason": "low-score", "rating": rating} for i, rating in ratings}

    def remove_duplicates(self) -> None:
        earlier: dict[object, list[Row]] = defaultdict(list)
        references: dict[str, dict[str, Row]] = {}
        for index, task in self.kept().items():
            row, reference = self._rows[index], str(task.reference).strip()
            asked, details = _key(task, ()), str(details_of(task, self._columns))
            references.setdefault(asked + details, {}).setdefault(reference, row)
            key, text = (asked, reference, _responses(row)), prompt_text(task.prompt)
            alike = itertools.islice(earlier[key, details], _MOST_COMPARED)
            same = (r for r in alike if are_spelled_alike(text, prompt_text(r.task.prompt)))
            if first := next(same, None):
                self.removed[index] = {"reason": "duplicate", "match": _described(first)}
                continue
            for each in {details, "{}"}:  # a later row with no such columns adds nothing to it
                earlier[key, each].append(row)
        if clashes := [list(rows.values()) for rows in references.values() if len(rows) > 1]:
            logger.warning(
                "%s has the prompt of %s but another reference; both are kept (%d prompts are so)",
                clashes[0][1].location,
                clashes[0][0].location,
                len(clashes),
            )

    def add_pass_rates(self, rates: Mapping[int, float | None]) -> None:
        for index, rate in rates.items():
            self.stored[index][self._settings.pass_rate.column] = rate

    def remove_outside_band(self) -> None:
        band = self._settings.pass_rate
        for index in () if band.keeps_all else self.kept():
            if is_blank(stored := self.stored[index].get(band.column)):
                continue
            try:
                rate = float(str(stored))
            except ValueError:
                where = self._rows[index].location
                raise InputError(f"{where}: {band.column} is not a number") from None
            if rate < band.min or rate > band.max:
                self.removed[index] = {"reason": "too-hard" if rate < band.min else "too-easy"}


def _key(task: Task, columns: Collection[str]) -> str:
    """The task's identity, but for its reference and how its prompt is formatted."""
    plain = [{**turn, "content": _plain(turn.get("content"))} for turn in as_messages(task.prompt)]
    return task_key(replace(task, prompt=plain, reference=None), columns)


def _plain(content: Any) -> Any:
    return " ".join(tokenize(content)) or content if isinstance(content, str) else content


def _responses(row: Row) -> tuple[object, ...]:
    """Another response to the same prompt is another example to learn from."""
    said = str(row.reply) if row.reply else (row.response or "").strip()
    return said, verdict_of(row.task) if said else None, sides(row.task)


def _stored(row: Row) -> dict[str, Any]:
    task = row.task
    if row.stored is not None:
        return dict(row.stored)
    # A generated task was never stored, so its fields lack the standard columns.
    return dict.fromkeys(("id", "source", "prompt", "reference")) | row_of(task)


def _described(row: Row) -> dict[str, Any]:
    return {"location": row.location, "id": row.task.id, "prompt": row.task.prompt}


def sides(task: Task) -> tuple[str, ...]:
    """The chosen and the rejected response, or nothing if the row is no pair."""
    if None in (held := [task.column(name) for name in SIDES]):
        return ()
    try:
        return tuple((whole_reply(each) or "").strip() for each in held)
    except RowError:  # such as RewardBench 2's lists of responses
        return ()


def contradictions(pairs: Mapping[int, Sequence[Hashable]]) -> Iterator[int]:
    """The pairs on a cycle of preferences: A over A; A over B and B over A; or a longer one."""
    beats: dict[Hashable, set[Hashable]] = defaultdict(set)
    for winner, loser in pairs.values():
        beats[winner].add(loser)
    for index, (winner, loser) in pairs.items():
        reached, newest = set(), {loser}
        while newest:
            reached |= newest
            newest = {below for response in newest for below in beats[response]} - reached
        if winner in reached:
            yield index
