"""Compares the rows of a response's query with those of the reference."""

from collections import Counter
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.settings import Seconds
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.fences import program_in
from rewardsmith.rewards.sandboxed import Count, SandboxedReward
from rewardsmith.rewards.solvers.guest import guest_source
from rewardsmith.rewards.solvers.sql.databases import (
    SCHEMA_COLUMNS,
    Database,
    database_of,
    definitions_in,
)
from rewardsmith.rewards.solvers.sql.ties import (
    Ordering,
    ResultRow,
    Tie,
    fills_in_any_order,
    fills_in_order,
)
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox

_DIALECTS = ("sql", "sqlite", "sqlite3", "mysql", "postgresql")  # most queries suit them all
_SIGNIFICANT_DIGITS = 10
_TIE_STEPS = 8  # times `max_steps`: finding ties takes two full sorts


class QueryError(Exception):
    """A query gave no rows to compare. The message is worded to follow "the query"."""


class SqlReward(SandboxedReward):
    """A read-only query gives the same rows from SQLite as the reference query does.

    `database` is one SQLite file for all rows, or a folder in which each row's `db_id` names one.
    Without it, each row's `schema` holds the statements that create and fill its tables.
    """

    def __init__(
        self,
        *,
        database: Path | None = None,
        ordered: bool | None = None,
        allow_empty: bool = False,
        max_rows: Count = 10_000,
        max_steps: Count = 100_000_000,
        timeout: Seconds = 10.0,
        memory_mb: Count = 1024,
        isolation: Isolation = "auto",
    ):
        self.database = database.expanduser().resolve() if database else None
        self.ordered, self.allow_empty = ordered, allow_empty
        self.max_rows, self.max_steps = max_rows, max_steps
        sandbox = Sandbox(
            Limits(cpu_seconds=timeout, memory_mb=memory_mb, output_bytes=2**24),
            isolation=isolation,
            preload=["sqlite3", "typing"],
            paths=[self.database] if self.database else [],
        )
        super().__init__(sandbox)

    @property
    def columns(self) -> frozenset[str]:
        is_folder = self.database and self.database.is_dir()
        return frozenset({"reference", "db_id"} if is_folder else {"reference"})

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset() if self.database else frozenset({*SCHEMA_COLUMNS, "db_id"})

    def context(self, task: Task) -> str:
        """The definitions of the tables, unless the row holds them itself."""
        database = database_of(task, self.database)
        return "" if database.script else definitions_in(database)

    def judge(self, task: Task, rollout: Rollout) -> Score:
        reference = program_in(str(task.reference or ""), "answer", _DIALECTS)
        try:
            database = database_of(task, self.database)
            expected = self.cached(self._expected, reference, database)
        except InputError as error:
            return Score.unscorable(str(error))
        except QueryError as error:
            return Score.unscorable(f"the reference query {error}")
        query = _query_in(task, rollout)
        try:
            rows = self._rows(query, database)
        except QueryError as error:
            fault: str | None = f"the query {error}"
        else:
            fault = self._fault(rows, expected, Ordering.of(reference), database)
        answer = excerpt(query, 500) or None
        return Score.of(not fault, answer=answer, reason=fault or "the rows equal the reference's")

    def behaviour(self, task: Task, rollout: Rollout) -> str | None:
        try:
            rows = self._rows(_query_in(task, rollout), database_of(task, self.database))
        except QueryError:
            return None
        return repr(sorted(map(repr, rows)))

    def first_rows(self, task: Task, query: str, count: int) -> tuple[list[str], list[ResultRow]]:
        """The names of a query's columns, and its first rows, for a model that explores."""
        query, database = program_in(query, "answer", _DIALECTS), database_of(task, self.database)
        names, rows = self.cached(self._call, "first_rows", database, self.max_steps, query, count)
        return names, rows

    def _expected(self, reference: str, database: Database) -> list[ResultRow]:
        """The reference's rows, provided that a guess would not give them too."""
        rows = self._rows(reference, database)
        if self.allow_empty:
            return rows
        has_rows = self._call("tables_read", database, self.max_steps, reference)
        empty = sorted(table for table in has_rows if not has_rows[table])
        if empty and (len(empty) == len(has_rows) or not any(map(any, rows))):
            raise QueryError(f"reads tables with no rows ({', '.join(empty)}), so a guess passes")
        if not rows:
            raise QueryError("gives no rows, and so would any guess")
        return rows

    def _fault(
        self,
        rows: list[ResultRow],
        expected: list[ResultRow],
        ordering: Ordering,
        database: Database,
    ) -> str | None:
        ordered = ordering.sorts if self.ordered is None else self.ordered
        if len(rows) != len(expected):
            return f"the number of rows is {len(rows)}, not {len(expected)}"
        if rows and len(rows[0]) != len(expected[0]):
            return f"the number of columns is {len(rows[0])}, not {len(expected[0])}"
        fault = _difference(rows, expected, ordered)
        if not fault or not (ordering.sorts or (ordering.picks_any and not ordered)):
            return fault
        ties = self.cached(self._ties, ordering, len(rows), len(rows[0]), database)
        if isinstance(ties, str):
            return f"{fault} (ties were not allowed for: the search for them {ties})"
        return None if (fills_in_order if ordered else fills_in_any_order)(rows, ties) else fault

    def _ties(
        self, ordering: Ordering, count: int, width: int, database: Database
    ) -> list[Tie] | str:
        """The runs of tied rows that the reference's rows come from, or else what went wrong."""
        queries = [ordering.breaking_ties(width, direction) for direction in ("ASC", "DESC")]
        steps = _TIE_STEPS * self.max_steps
        try:
            runs = self._call("tied_rows", database, steps, *queries, ordering.offset, count)
        except QueryError as error:
            return str(error)
        ties = [Tie(Counter(), kept) for _, kept in runs]
        for tie, (counts, _) in zip(ties, runs, strict=True):
            for row, times in counts:
                tie.rows[_comparable(row)] += times
        return ties

    def _rows(self, query: str, database: Database) -> list[ResultRow]:
        rows = self._call("run", database, self.max_steps, query, self.max_rows)
        return list(map(_comparable, rows))

    def _call(self, function: str, database: Database, *arguments: Any) -> Any:
        try:
            result = self.sandbox.call(guest_source("query.py"), function, *database, *arguments)
        except ProgramError as error:
            raise QueryError(str(error).removeprefix("the program ")) from None
        if isinstance(result, str):
            raise QueryError(excerpt(result, 200))
        return result


def _query_in(task: Task, rollout: Rollout) -> str:
    return program_in(read_response(task, rollout).answer, "answer", _DIALECTS).strip()


def _comparable(row: ResultRow) -> ResultRow:
    """Rounded, because the last digits of a sum depend on the order of its terms."""
    return tuple(
        float(f"{cell:.{_SIGNIFICANT_DIGITS}g}")
        if isinstance(cell, float) and not cell.is_integer()
        else cell
        for cell in row
    )


def _difference(rows: list[ResultRow], expected: list[ResultRow], ordered: bool) -> str | None:
    if surplus := Counter(rows) - Counter(expected):
        return f"the row {excerpt(repr(next(iter(surplus))))} is wrong or comes too often"
    return "the rows are in another order" if ordered and rows != expected else None
