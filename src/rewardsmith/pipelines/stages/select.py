"""The stage `select`: the tasks that a pilot run singles out, by its logs or from a new pool."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean, pstdev
from typing import Any, Literal

from pydantic import PositiveInt

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.grouping import group_by
from rewardsmith.core.records import Group
from rewardsmith.core.settings import PositiveShare
from rewardsmith.data.identity import task_key
from rewardsmith.data.rows import row_of
from rewardsmith.evaluation.figures import figures_of
from rewardsmith.pipelines.stages.sample import check_sampling, sample_groups
from rewardsmith.pipelines.stages.stage import HandsOn, Product, Stage
from rewardsmith.runs.folder import RunFolder

Key = tuple[str, str]  # a task's source, and its id and prompt
Visits = Mapping[Key, list[float]]  # for each task, its mean result each time that it came up


def check_pilot(stage: Stage) -> None:
    trained = [name for name in stage.earlier if stage.run.stages[name].kind == "train"]
    if (pilot := stage.options.get("pilot", "pilot")) not in trained:
        raise InputError(f"no earlier stage {pilot!r} trains a pilot. {suggest(pilot, trained)}")
    if _has_pool(stage):
        if stage.options.get("by") != "low-reward":
            raise InputError("a pool is sampled only once, so choose from it by low-reward")
        check_sampling(stage)


@HandsOn("data", check_pilot)
def select(
    stage: Stage,
    *,
    pilot: str = "pilot",
    by: Literal["accuracy-spread", "low-reward"],
    count: PositiveInt | None = None,
    share: PositiveShare = 0.1,
    add: bool = False,
) -> Product:
    """Takes `count` of the tasks that the pilot saw, or else a `share`.

    If the stage has `data` of its own, they come from that pool, as the pilot's model answers it.
    With `add`, they join all the pilot's tasks.
    """
    source, spread = stage.earlier[pilot], by == "accuracy-spread"
    if _has_pool(stage):
        return _from_pool(stage, source, count, share, add)
    visits = visits_of(RunFolder(source.folder), "correct" if spread else "value")
    if not visits:
        return Product(None, f"{pilot} scored no response")
    ranked = by_accuracy_spread(visits) if spread else by_low_reward(visits)
    chosen = ranked[: count or math.ceil(share * len(ranked))]
    with source.inputs() as inputs:
        rows = [row_of(task) for task in inputs.tasks]
    by_key = {key_of(row): row for row in rows}
    picked = [by_key[key] for key in chosen if key in by_key]
    if not picked:
        return Product(None, f"{pilot} asked none of the tasks as the data has them")
    note = f"chose {len(picked)} of the {len(ranked)} tasks that {pilot} saw"
    if spread and not any(map(pstdev, visits.values())):
        note += "; no task's accuracy changed between visits, so it took those nearest to half"
    as_prepared = replace(source, folder=stage.folder)
    return Product(as_prepared.data([*rows, *picked] if add else picked), note)


def _has_pool(stage: Stage) -> bool:
    return "data" in stage.run.stages[stage.name].options


def _from_pool(stage: Stage, pilot: Stage, count: int | None, share: float, add: bool) -> Product:
    with pilot.inputs() as inputs:
        original, columns = inputs.tasks, inputs.reward.columns_read
    known = {task_key(task, columns) for task in original}
    model = stage.settings.model.model_copy(update={"name": str(RunFolder(pilot.folder).model)})
    trained = stage.with_settings(model=model, tokenizer=None)

    def rows_of(slot: int, group: Group) -> list[dict[str, Any]]:
        return [{"slot": slot, "reward": figures_of([group])["reward"]}]

    with stage.sampling_inputs() as inputs:
        pool = [task for task in inputs.tasks if task_key(task, columns) not in known]
        results, tokens = sample_groups(trained, inputs, pool, None, rows_of, scored=True)
    scored = (result for result in results if result["reward"] is not None)
    visits = {(pool[r["slot"]].source, str(r["slot"])): [r["reward"]] for r in scored}
    if not visits:
        return Product(None, "the pool has no new task that the reward could score", tokens)
    chosen = by_low_reward(visits)[: count or math.ceil(share * len(visits))]
    tasks = [*(original if add else ()), *(pool[int(slot)] for _, slot in chosen)]
    data = replace(pilot, folder=stage.folder).data(map(row_of, tasks))
    return Product(data, f"chose {len(chosen)} of the pool's {len(visits)} new tasks", tokens)


def by_accuracy_spread(visits: Visits) -> list[Key]:
    """First the task whose accuracy varied most over time; in a tie, the one nearest to half."""
    return sorted(visits, key=lambda key: (-pstdev(visits[key]), abs(fmean(visits[key]) - 0.5)))


def by_low_reward(visits: Visits) -> list[Key]:
    """First the task with the lowest mean reward, standardised within its source."""
    means = {key: fmean(values) for key, values in visits.items()}
    sources = group_by(means, lambda key: key[0])
    peers = {source: [means[key] for key in keys] for source, keys in sources.items()}
    scales = {source: (fmean(each), pstdev(each) or 1.0) for source, each in peers.items()}
    return sorted(means, key=lambda key: (means[key] - scales[key[0]][0]) / scales[key[0]][1])


def visits_of(pilot: RunFolder, result: str) -> Visits:
    groups: dict[tuple[Key, str], list[float]] = defaultdict(list)
    for row in pilot.rollouts:
        if row["score"][result] is not None and "role" not in row:
            groups[key_of(row), row["group"]].append(row["score"][result])
    visits = defaultdict(list)
    for (key, _), results in groups.items():
        visits[key].append(fmean(results))
    return visits


def key_of(row: Mapping[str, Any]) -> Key:
    return row["source"], json.dumps([row["id"], row["prompt"]], default=str)
