"""Puts a benchmark's questions to a reward, and words the result."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.given import given_or_named
from rewardsmith.core.records import Score
from rewardsmith.core.registry import Registry
from rewardsmith.core.reward import Reward, score_all
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import Layer, Part, Settings, combine, is_set, python_layers
from rewardsmith.core.text import excerpt
from rewardsmith.data.loading import strictly
from rewardsmith.data.rows import read_rows
from rewardsmith.evaluation.benchmarks.records import Benchmark, BenchmarkResult, Item
from rewardsmith.evaluation.bounds import check_error_rate
from rewardsmith.evaluation.settings import MonitorSettings
from rewardsmith.evaluation.wording import counted, interval, number, table
from rewardsmith.rollouts.sampling import open_reward
from rewardsmith.runs.atomic import staged
from rewardsmith.runs.claiming import prepare_new
from rewardsmith.runs.folder import write_record
from rewardsmith.runs.job import SUMMARY
from rewardsmith.runs.log import Log
from rewardsmith.runs.rows import rollout_rows

logger = logging.getLogger(__name__)

BENCHMARKS: Registry[Benchmark] = Registry(
    "benchmark",
    {
        "rewardbench": "rewardsmith.evaluation.benchmarks.rankings:RewardBench",
        "rewardbench2": "rewardsmith.evaluation.benchmarks.rankings:RewardBench2",
        "rewardmath": "rewardsmith.evaluation.benchmarks.rankings:RewardMath",
        "contrast": "rewardsmith.evaluation.benchmarks.rankings:ContrastInstructions",
        "contrast-pairs": "rewardsmith.evaluation.benchmarks.rankings:ContrastFromPairs",
        "vilbench": "rewardsmith.evaluation.benchmarks.selection:VilBench",
        "processbench": "rewardsmith.evaluation.benchmarks.first_error:ProcessBench",
    },
)
NAMES = tuple(BENCHMARKS.builtins)
_BATCH_ITEMS = 64


class BenchmarkSettings(Settings):
    benchmark: Part
    """The benchmark of rewards whose layout and measure to use."""
    data: Part
    """The benchmark's rows."""
    reward: Part
    """The reward to measure."""
    monitors: MonitorSettings = MonitorSettings()
    out: Path | None = None
    """The folder to write."""


def run_benchmark(benchmark: Any, *, data: Any, reward: Any, **settings: Any) -> BenchmarkResult:
    """Test a reward, as `rewardsmith eval --benchmark` does.

    Each argument takes a name or a table of a name and options. `data` may also be a list of
    rows, and `reward` a function or a `Reward`.
    """
    parts = {"benchmark": benchmark, "data": data, "reward": reward}
    layers = python_layers(parts, settings)
    return benchmark_from_layers(layers, resume=False)


def benchmark_from_layers(layers: Sequence[Layer], *, resume: bool) -> BenchmarkResult:
    if resume or is_set("model", layers):
        raise InputError(
            "a benchmark scores the responses in its file, so it takes no --model or --resume. "
            "A judge's model is --set reward.model=M"
        )
    settings = combine(BenchmarkSettings, layers)
    if settings.out:
        prepare_new(settings.out, "--out")
    benchmark = BENCHMARKS.build(settings.benchmark)
    source = given_or_named("data", settings.data.name)
    rows = read_rows(source, required=benchmark.columns, **settings.data.options)
    items = benchmark.items([*strictly(rows)])
    with open_reward("reward", settings.reward) as reward:
        _check_columns(reward, items)
        items = list(_scored(items, reward, benchmark))
    result = _summarize(benchmark, items, settings)
    if settings.out:
        _save(settings.out, result, items)
    return result


def _check_columns(reward: Reward, items: Sequence[Item]) -> None:
    for name in sorted(reward.columns):
        if all(item.groups[0].task.column(name) is None for item in items):
            raise InputError(f"the reward needs a {name} column, which the benchmark does not give")


def _scored(items: Sequence[Item], reward: Reward, benchmark: Benchmark) -> Iterator[Item]:
    for start in range(0, len(items), _BATCH_ITEMS):
        batch = items[start : start + _BATCH_ITEMS]
        groups = [group for item in batch for group in item.groups]
        named = [replace(group, id=f"{start}-{place}") for place, group in enumerate(groups)]
        scored = iter(score_all(reward, named))
        done = [replace(item, groups=tuple(next(scored) for _ in item.groups)) for item in batch]
        if not start and (sound := [item for item in done if not _fault(item)]):
            benchmark.figures(sound)  # refuses an unsuitable reward before the rest is scored
        yield from done
        if len(items) > _BATCH_ITEMS:
            logger.info("scored %d of %d items", start + len(batch), len(items))


def _fault(item: Item) -> Score | None:
    return next((s for group in item.groups for s in group.scores if s.value is None), None)


def _summarize(
    benchmark: Benchmark, items: Sequence[Item], settings: BenchmarkSettings
) -> BenchmarkResult:
    faults = [(item, fault) for item in items if (fault := _fault(item))]
    first = next((f"item {item.id}: {excerpt(fault.reason, 300)}" for item, fault in faults), None)
    sound = [item for item in items if not _fault(item)]
    if not (figures := benchmark.figures(sound) if sound else {}):
        raise RewardsmithError(f"no item could be scored; {first or 'each lacks its partner'}")
    reasons = [fault.reason for _, fault in faults if fault.status == "error"]
    advice = "The rest would be no fair sample of the benchmark"
    check_error_rate(reasons, len(items), settings.monitors.max_error_rate, advice, "items")
    statuses = Counter(fault.status for _, fault in faults)
    return BenchmarkResult(
        benchmark=settings.benchmark.name,
        reward=hide_secrets(settings.reward.name),
        score=next(iter(figures.values())),
        figures=figures,
        items=len(items),
        errors=statuses["error"],
        unscorable=statuses["unscorable"],
        first_fault=first,
        out=str(settings.out) if settings.out else None,
    )


def _save(out: Path, result: BenchmarkResult, items: Sequence[Item]) -> None:
    rows = (
        {**row, "item": item.id, "subset": item.subset}
        for item in items
        for group in item.groups
        for row in rollout_rows(group)
    )
    with staged(out) as stage:
        stage.mkdir()
        write_record(stage / SUMMARY, {"kind": "benchmark", **asdict(result)})
        Log(stage / "scores.jsonl").append(rows)


def render(result: BenchmarkResult) -> Iterator[str]:
    yield f"{excerpt(result.reward, 200)} on {result.benchmark}: {counted(result.items, 'item')}\n"
    rows = [
        (name, number("", found.value), interval("", found), f"{found.problems:,}")
        for name, found in result.figures.items()
    ]
    yield from table([("", "value", "95% interval", "items"), *rows])
    if result.first_fault:
        yield (
            f"\nLeft out of every figure: {result.errors:,} on which the reward failed, and "
            f"{result.unscorable:,} that it cannot score. The first is {result.first_fault}"
        )
