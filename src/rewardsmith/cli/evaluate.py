"""`rewardsmith eval` and `compare`: a model's accuracy, a reward's on a benchmark, or a change."""

from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.cli.report import report_and_show
from rewardsmith.core.settings import is_set
from rewardsmith.evaluation.api import evaluate_from_layers
from rewardsmith.evaluation.benchmarks import running as benchmarks
from rewardsmith.evaluation.comparison.api import compare_from_layers
from rewardsmith.evaluation.comparison.result import render as render_comparison
from rewardsmith.evaluation.wording import render

BenchmarkFlag = Annotated[
    str | None, option("NAME", f"Test the reward, by the rules of: {', '.join(benchmarks.NAMES)}.")
]


def evaluate(
    model: flags.Model = None,
    data: flags.Data = None,
    reward: flags.Reward = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    judge: flags.Judge = None,
    benchmark: BenchmarkFlag = None,
    by: flags.By = None,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Measure a model on some problems. Without --model, rescore the responses in --data."""
    layers = flags.layers(locals())
    if is_set("benchmark", layers):
        with working():
            result = benchmarks.benchmark_from_layers(layers, resume=resume)
        show(result, benchmarks.render(result), as_json=as_json)
        return
    with working():
        evaluation = evaluate_from_layers(layers, resume=resume)
    report_and_show(evaluation, render(evaluation), as_json=as_json)


def compare(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A", help="A model, a run, a saved evaluation or a file of responses."
        ),
    ],
    b: Annotated[
        str | None,
        typer.Argument(metavar="B", help="Another. Without it, run A is compared with its start."),
    ] = None,
    data: flags.Data = None,
    reward: flags.Reward = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    judge: flags.Judge = None,
    by: flags.By = None,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Tell whether B differs from A on the same problems, and how. Models need --data."""
    layers = flags.layers(locals(), but=["a", "b"])
    with working():
        comparison = compare_from_layers(a, b, layers, resume=resume)
    report_and_show(comparison, render_comparison(comparison), as_json=as_json)
