"""The `investigation` environment: a question that is answered by SQL, as in ExCyTIn-Bench."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import with_preface
from rewardsmith.core.records import Prompt, Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.settings import Seconds
from rewardsmith.data.cells import decoded
from rewardsmith.data.generators.investigation import as_table
from rewardsmith.rewards.answers.extraction import short_answer
from rewardsmith.rewards.answers.text import answer_words, verdict
from rewardsmith.rewards.fences import fenced_blocks
from rewardsmith.rewards.references import reference_texts
from rewardsmith.rewards.rules import NoAnswerError, RuleReward
from rewardsmith.rewards.solvers.sql import SqlReward
from rewardsmith.rewards.solvers.sql.databases import database_of
from rewardsmith.rewards.solvers.sql.reward import QueryError
from rewardsmith.rewards.tags import tag_contents, without_tag
from rewardsmith.rollouts.environments.checking import CORES, checked
from rewardsmith.rollouts.environments.protocol import Reply
from rewardsmith.rollouts.environments.tools import ErrorText
from rewardsmith.sandbox import Isolation

Discount = Annotated[float, Field(ge=0, le=0.5)]  # so that all the steps stay below an answer

_SEPARATOR = re.compile(r"[,;\n]|->|→| and ")
_BULLET = re.compile(r"\A\s*\d{1,2}[.)]\s")


@dataclass(kw_only=True)
class Findings(RuleReward):
    """1 for the right answer. Otherwise discount^k for each entity found k steps before it.

    The row's `path` runs from the question's entity to the answer. Found means listed in
    `<evidence>`, or given as the answer; a list of more than `max_entities` earns nothing.
    """

    discount: Discount = 0.4
    max_entities: PositiveInt = 5

    optional_columns = frozenset({"path"})

    def check(self, task: Task, response: Response) -> Score:
        right = {*map(answer_words, reference_texts(task.reference))}
        rest = without_tag(response.answer, "evidence")
        try:
            answer = short_answer(replace(response, answer=rest), answer_words, task.question)
            score = verdict(answer_words(answer) in right, answer)
        except NoAnswerError as error:
            answer, score = "", Score.of(0, reason=str(error))
        if score.correct:
            return score
        items = _SEPARATOR.split(",".join(tag_contents(response.answer, "evidence")))
        listed = {answer_words(_BULLET.sub("", item)) for item in items} - {()}
        found = {*listed, answer_words(answer)} if len(listed) <= self.max_entities else set()
        steps = enumerate(reversed(_path_of(task)[1:-1]), start=1)
        earned = sum(self.discount**k for k, entity in steps if answer_words(str(entity)) in found)
        return replace(score, value=float(earned), kind="grade") if earned else score


class Investigation:
    """Gives read-only SQL on the row's database, in the sandbox, and pays for the final message.

    A query shows at most `rows` rows. `database` is as for the `sql` reward.
    """

    shared = ("verifier",)
    columns = ("reference",)
    tool_methods = ("sql",)
    keeps_time = True

    def __init__(
        self,
        *,
        rows: PositiveInt = 15,
        discount: Discount = 0.4,
        max_entities: PositiveInt = 5,
        database: Path | None = None,
        timeout: Seconds = 2.0,
        isolation: Isolation = "auto",
    ) -> None:
        self.verifier = SqlReward(database=database, timeout=timeout, isolation=isolation)
        self._findings, self._rows = Findings(discount=discount, max_entities=max_entities), rows

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            try:
                database_of(task, self.verifier.database)
                _path_of(task)
            except InputError as error:
                cause = str(error).replace("reward.database", "environment.database")
                raise InputError(f"task {task.id}: {cause}") from None

    def start(self, task: Task) -> Prompt | None:
        self._task, tables = task, self.verifier.context(task)
        is_new = tables and tables not in task.question
        return with_preface(task.prompt, f"{tables}\n\n") if is_new else None

    def sql(self, query: str) -> str:
        """Runs one SELECT statement in SQLite, and shows the first rows of its result."""
        try:
            with CORES:
                names, rows = self.verifier.first_rows(self._task, query, self._rows + 1)
        except QueryError as error:
            return ErrorText(f"Error: the query {error}")
        more = f"\n(Only the first {self._rows} rows are shown.)" if rows[self._rows :] else ""
        return as_table(names, rows[: self._rows]) + more if rows else "No rows."

    def step(self, text: str) -> Reply:
        """Models often write a query in a fence instead of calling the tool."""
        queries = [block.code for block in fenced_blocks(text) if block.language == "sql"]
        if queries and not tag_contents(text, "answer"):
            return Reply(str(self.sql(queries[-1])))
        return Reply("", checked(self._findings, self._task, text).value or 0.0, done=True)


def _path_of(task: Task) -> list[object]:
    if not isinstance(path := decoded(task.column("path")) or [], list):
        raise InputError("`path` must list the entities from the question's to the answer")
    return path
