"""Reads an audit's rows, responses and labels."""

import random
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from rewardsmith.auditing.cases import AuditRow
from rewardsmith.auditing.formats import Literals
from rewardsmith.auditing.labelled import Labelled, read_labels
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.auditing.source import definitions_of
from rewardsmith.core.errors import InputError
from rewardsmith.core.names import ANY_COLUMN
from rewardsmith.core.records import Rollout, Task
from rewardsmith.core.resolver import ModelSpec
from rewardsmith.core.reward import Reward
from rewardsmith.core.secrets import mask_secrets
from rewardsmith.core.settings import Part, name_and_options
from rewardsmith.data.loading import strictly
from rewardsmith.data.preview import show_first_prompt
from rewardsmith.data.rows import Row, read_rows
from rewardsmith.rewards.loading import RewardSpec
from rewardsmith.rollouts.from_rows import rollout_of
from rewardsmith.rollouts.turns.driver import Driver
from rewardsmith.runs.prompting import hiding_passages, prompting_of

_NEIGHBOURS = 8


@dataclass(frozen=True)
class AuditData:
    """`rows` are in the data's order. `tasks` are those that differ, shuffled."""

    rows: list[AuditRow]
    tasks: list[AuditRow]
    responses: list[tuple[AuditRow, Rollout]]
    labelled: list[Labelled]


def read_inputs(
    data: Any,
    rewards: Sequence[Reward],
    model: ModelSpec | None,
    driver: Driver | None,
    options: AuditOptions,
    *,
    needs_labels: bool,
) -> AuditData:
    """The first of the `rewards` is the one under audit."""
    required = {column for part in (*rewards, driver) if part for column in part.columns}
    stored = _read(data, rewards[0], required, model, options.tools)
    rng = random.Random(options.seed)
    tasks = [item.task for item in stored]
    read = frozenset(name for reward in rewards for name in reward.columns_read)
    read |= {ANY_COLUMN} if driver else set()  # a tool or an environment gets the whole task
    rows = rows_of(tasks, read, rng)
    pairs = zip(rows, stored, strict=True)
    responses = [(row, rollout_of(item)) for row, item in pairs if item.response is not None]
    labelled = read_labels(stored, rows, options.label)
    if not labelled and (needs_labels or options.label):
        raise InputError(
            f"no row has both a response and a true or false {options.label or 'correct'!r}; "
            "name the column of labels with --set label=NAME"
        )
    named = filter(None, [options.label, *options.leakage])
    show_first_prompt(tasks, {*read, "answer_type", "probe", *named})
    distinct = list({row.identity: row for row in rows}.values())
    return AuditData(rows, rng.sample(distinct, len(distinct)), responses, labelled)


def rows_of(tasks: Sequence[Task], read: frozenset[str], rng: random.Random) -> list[AuditRow]:
    return [
        AuditRow(i, task, rng.choices(tasks, k=_NEIGHBOURS), read) for i, task in enumerate(tasks)
    ]


def _read(
    data: Any, reward: Reward, required: set[str], model: ModelSpec | None, tools: Sequence[Part]
) -> list[Row]:
    """The rows, worded as in training if the model comes from a run."""
    source, given = name_and_options(data)
    trained = prompting_of(model)
    options = hiding_passages(Part(name="", **{**trained.data, **given}), tools).options
    required = required if model is None else required | {"prompt"}
    rows = [*strictly(read_rows(source, required=required, reward=reward, **options))]
    tasks = trained.prepared([row.task for row in rows])
    return [replace(row, task=task) for row, task in zip(rows, tasks, strict=True)]


def name_of(reward: RewardSpec) -> str:
    named, options = name_and_options(reward)
    if isinstance(named, list | tuple):
        return " + ".join(map(name_of, named))
    if named == "sum" and isinstance(members := options.get("rewards"), list):
        return name_of(members)
    if isinstance(named, str | Path):
        return mask_secrets(str(named))
    return str(getattr(named, "name", None) or getattr(named, "__name__", type(named).__name__))


def literals_of(reward: Reward) -> Literals:
    each = [Literals.of(definition) for definition in definitions_of(reward)]
    return Literals(*(sum(texts, ()) for texts in zip(*map(astuple, each), strict=True)))
