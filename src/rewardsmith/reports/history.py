"""What a run's folder says about it, read in one pass, and the charts of its metrics."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import flattened, read_toml
from rewardsmith.evaluation.comparison.pairing import compare_run
from rewardsmith.evaluation.figures import DIVERSITY, MEMBER
from rewardsmith.evaluation.stored import are_graded, evaluated_steps
from rewardsmith.reports.charts import Chart, Curve, Series, Unit
from rewardsmith.reports.render import finite
from rewardsmith.runs.folder import RunFolder, read_record
from rewardsmith.runs.log import Log
from rewardsmith.runs.rows import LogRow

_SHOWN = 100

_TOTALS = ("responses", "tokens", "seconds", "errors", "unscorable")
_FIRST_ROWS = 1000  # enough to tell a graded reward, while a run goes on
_ENDS = 5  # the share of a curve that stands for its start or its end is one in this many


def rows_of(path: Path) -> Iterator[LogRow]:
    """The whole lines of a log; none if it has not been started."""
    if not path.exists():
        return
    line = 1
    try:
        for row in Log(path):
            yield row
            line += 1
    except ValueError as error:
        raise InputError(f"{path}, line {line}, is damaged: it is not JSON") from error


@dataclass(frozen=True)
class WrittenProblems:
    size: int
    shown: list[LogRow]  # evenly spaced, in the order of their making


def pool_of(folder: Path) -> WrittenProblems:
    logs = [RunFolder(each).problems.path for each in (*sorted(folder.glob("stages/*")), folder)]
    size = sum(1 for log in logs for _ in rows_of(log))
    rows = (row for log in logs for row in rows_of(log))
    return WrittenProblems(size, list(islice(rows, 0, size, math.ceil(size / _SHOWN) or 1)))


def begins_graded(log: Path) -> bool:
    return are_graded(islice(rows_of(log), _FIRST_ROWS))


class History:
    """A run that may be finished, still going, or stopped before its first step."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self.folder = name, RunFolder(path)
        self.folder.check_is_of_a_model()
        self.config = hide_secrets(read_toml(self.folder.config))  # version 0.1 stored them
        self.step = 0
        self.totals: dict[str, float] = dict.fromkeys(_TOTALS, 0)
        self.curves: defaultdict[str, Curve] = defaultdict(Curve)
        self.not_finite: Counter[str] = Counter()
        for row in rows_of(self.folder.metrics.path):
            self._add_step(row)
        # A run that a monitor stops goes back to its best step, and evaluates that last.
        for row in sorted(rows_of(self.folder.evaluations.path), key=lambda row: row["step"]):
            self._add_figures(row.pop("step"), dict(flattened(row)))
        self.findings = list(rows_of(self.folder.findings.path))
        self.summary = read_record(self.folder.summary) if self.folder.summary.exists() else {}
        self.evaluated_steps = evaluated_steps(path)
        self.comparison = compare_run(path)
        log = self.folder.eval_rollouts if self.evaluated_steps else self.folder.rollouts
        is_graded = self.comparison.graded if self.comparison else self.summary.get("graded")
        self.is_graded = bool(is_graded or begins_graded(log.path))

    @property
    def settings(self) -> dict[str, Any]:
        """The configuration under the dotted names that `--set` takes."""
        return dict(flattened(self.config))

    @property
    def steps_per_point(self) -> int:
        return max((curve.width for curve in self.curves.values()), default=1)

    def ends(self, metric: str) -> tuple[float, float] | None:
        """A metric's mean over the first fifth of the steps, and over the last."""
        values = self.curves[metric].values if metric in self.curves else []
        if len(values) < 2:
            return None
        count = max(1, len(values) // _ENDS)
        return sum(values[:count]) / count, sum(values[-count:]) / count

    def _add_step(self, row: LogRow) -> None:
        self.step = row.pop("step")
        self._add_figures(self.step, row)
        for name in _TOTALS:
            self.totals[name] += row.get(name, 0)

    def _add_figures(self, step: int, figures: LogRow) -> None:
        for name, figure in figures.items():
            if (value := finite(figure)) is not None:
                self.curves[name].add(step, value)
            elif isinstance(figure, float):
                self.not_finite[name] += 1


@dataclass(frozen=True)
class _ChartSpec:
    """`lines` names its metrics, each with its label in the legend."""

    title: str
    caption: str
    lines: Mapping[str, str]
    unit: Unit = "number"


_MAIN = (
    _ChartSpec(
        "Reward", "Mean of each step", {"reward": "training", "held_out_reward": "held-out"}
    ),
    _ChartSpec(
        "Diversity of pictures",
        "Mean distance between two of one prompt",
        {DIVERSITY: "training", f"sampled.{DIVERSITY}": "held-out"},
    ),
    _ChartSpec(
        "True accuracy", "By the grader, which does not train", {"true_accuracy": "right"}, "share"
    ),
    _ChartSpec(
        "Held-out accuracy",
        "On tasks kept out of training",
        {"greedy.accuracy": "greedy", "sampled.accuracy": "sampled"},
        "share",
    ),
    _ChartSpec(
        "Grader's reward", "Mean of each step; it does not train", {"true_reward": "grader"}
    ),
    _ChartSpec("Divergence", "From the teacher, per token", {"divergence": "divergence"}),
    _ChartSpec("Length", "Tokens in a response", {"length": "length"}),
    _ChartSpec("Entropy", "Per token; near 0, exploring has stopped", {"entropy": "entropy"}),
    _ChartSpec(
        "Cut off", "Responses that reached the token limit", {"truncated": "cut off"}, "share"
    ),
    _ChartSpec(
        "Tool use",
        "Responses that call a tool",
        {"calls_tool": "training", "sampled.calls_tool": "held-out"},
        "share",
    ),
    _ChartSpec(
        "Turns and calls",
        "Mean for a response in training",
        {"turns": "turns", "tool_calls": "calls", "tool_errors": "tool errors"},
    ),
    _ChartSpec("Problem pool", "Problems that the model has written", {"pool_size": "problems"}),
    _ChartSpec("Gradient norm", "Before clipping", {"grad_norm": "norm"}),
)
_HELD_OUT_REWARD = _ChartSpec(
    "Reward on held-out tasks",
    "Mean of each evaluation",
    {"greedy.reward": "greedy", "sampled.reward": "sampled"},
)
_SHARES = ("accuracy", "calls_tool", "truncated", "top_answer_share", "unfamiliar_share")
_DECODINGS = {"greedy": "Held-out tasks, greedy", "sampled": "Held-out tasks, sampled"}


def main_charts(runs: Sequence[History]) -> list[Chart]:
    return [chart for spec in _main_specs(runs[0]) if (chart := _chart(spec, runs)).series]


def other_charts(runs: Sequence[History]) -> list[Chart]:
    """Every other metric in the logs, including those that a user's own part adds."""
    drawn = {metric for spec in _main_specs(runs[0]) for metric in spec.lines}
    metrics = dict.fromkeys(name for run in runs for name in run.curves if name not in drawn)
    specs = []
    for metric in metrics:
        prefix, _, name = metric.rpartition(".")
        unit: Unit = "share" if name in _SHARES else "number"
        if name.endswith("accuracy") and runs[0].is_graded:
            continue
        specs.append(
            _ChartSpec(metric, _DECODINGS.get(prefix, "Training steps"), {metric: name}, unit)
        )
    return [_chart(spec, runs) for spec in specs]


def _main_specs(run: History) -> list[_ChartSpec]:
    """Under a graded reward, an accuracy would only count full marks."""
    first, *rest = (spec for spec in _MAIN if not (run.is_graded and "accuracy" in spec.title))
    members = [
        _ChartSpec(f"Reward: {name}", "Mean of each step, before its weight", {metric: name})
        for metric in run.curves
        if (name := metric.removeprefix(MEMBER)) != metric
    ]
    return [first, *[_HELD_OUT_REWARD] * run.is_graded, *members, *rest]


def _chart(spec: _ChartSpec, runs: Sequence[History]) -> Chart:
    """Colour tells runs apart; with one run, it tells the lines apart."""
    series = []
    for number, run in enumerate(runs):
        logged = [metric for metric in spec.lines if metric in run.curves]
        for place, metric in enumerate(logged):
            name, colour, curve = spec.lines[metric], place, run.curves[metric]
            if len(runs) > 1:
                name, colour = f"{run.name}, {name}" if len(logged) > 1 else run.name, number
            noisy = metric.partition(".")[0] not in _DECODINGS
            series.append(Series(name, curve.steps, curve.values, colour, place > 0, noisy))
    marks = [finding["step"] for finding in runs[0].findings]
    return Chart(spec.title, spec.caption, series, spec.unit, marks=marks)
