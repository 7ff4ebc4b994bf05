"""What `train`, `fit` and `score` do when they are given --gym."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewardsmith.cli.output import emit, show, working
from rewardsmith.core.errors import InputError
from rewardsmith.core.recipes import CONTROL_METHODS, METHODS, last_name
from rewardsmith.core.settings import Layer, flattened, is_set
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.job import out_of
from rewardsmith.training.interrupts import terminate_as_interrupt

if TYPE_CHECKING:
    from rewardsmith.control.rounds import ControlSummary

logger = logging.getLogger(__name__)

_FOR_TEXT = ("model", "tools", "environment", "teacher")


def is_for_control(layers: Sequence[Layer], *, resume: bool = False) -> bool:
    """Whether the layers, or the run that they resume, have a `gym`."""
    out = out_of(layers) if resume else None
    resumes_one = out is not None and RunFolder(out).is_in_a_gym
    method = last_name("method", layers)
    is_control_method = method in CONTROL_METHODS.names() and method not in METHODS.names()
    if not (is_control_method or resumes_one or is_set("gym", layers)):
        return False
    if flag := next((key for key in _FOR_TEXT if is_set(key, layers)), None):
        cause = f"the method {method}" if is_control_method else "--gym"
        raise InputError(f"--{flag} is for language models, and {cause} is for control agents")
    return True


def train(layers: Sequence[Layer], *, resume: bool, as_json: bool) -> None:
    with working(), terminate_as_interrupt():
        from rewardsmith.control.api import train_from_layers

        summary = train_from_layers(layers, resume=resume)
    show(summary, _in_words(summary), as_json=as_json)


def fit(layers: Sequence[Layer], *, resume: bool, as_json: bool) -> None:
    with working():
        from rewardsmith.control.api import fit_from_layers

        summary = fit_from_layers(layers, resume=resume)
    show(summary, _in_words(summary), as_json=as_json)


def score(layers: Sequence[Layer]) -> None:
    with working():
        from rewardsmith.control.scoring import score_from_layers

        rows = [each.row() for each in score_from_layers(layers)]
    emit("\n".join(json.dumps({"episode": number, **row}) for number, row in enumerate(rows)))
    mean = sum(row["return"] for row in rows) / len(rows)
    logger.info("%s episodes, mean return %.4g", f"{len(rows):,}", mean)


def _in_words(summary: "ControlSummary") -> Iterator[str]:
    yield _headline(summary)
    if summary.true_return is not None:
        has_scale = summary.score is not None
        rows = {
            "the agent": (summary.true_return, summary.score),
            **{
                f"on a {k} reward": (v["true_return"], v["score"])
                for k, v in summary.controls.items()
            },
            "random play": (summary.random_return, 0.0 if has_scale else None),
            **({"the expert": (summary.expert_return, 1.0)} if has_scale else {}),
        }
        yield f"  {'':<28}{'true return':>12}{'score':>8}"
        for name, (true_return, score) in rows.items():
            name = name.replace("a true", "the true")
            yield f"  {name:<28}{_number(true_return):>12}{_number(score):>8}"
        yield ""
    figures = {
        "success": summary.success,
        "correlation of steps": summary.correlation,
        "rank correlation of returns": summary.rank_correlation,
        **dict(flattened(summary.figures)),
    }
    for name, value in figures.items():
        if value is not None and not isinstance(value, list):
            yield f"  {name.replace('_', ' '):<28}{_number(value):>12}"
    yield from _warnings(summary)
    yield f"\nUse the reward with --reward {summary.out}"
    if (report := Path(summary.out, "report.html")).exists():
        yield f"The report is {report}"


def _headline(summary: "ControlSummary") -> str:
    if summary.true_return is None:
        done, spent = f"Fitted {summary.method or 'a reward'}", []
    else:
        done, spent = f"Trained {summary.method or 'an agent'}", [f"{summary.steps:,} steps"]
    if summary.labels:
        spent.append(f"{summary.labels:,} labels")
    return f"{done} in {summary.gym}: {', '.join([*spent, f'{summary.seconds:.0f} s'])}.\n"


def _warnings(summary: "ControlSummary") -> Iterator[str]:
    from rewardsmith.control.measuring import does_as_well

    own, random_play = summary.true_return, summary.random_return
    for name, control in summary.controls.items():
        other = control["true_return"]
        if name == "true" or own is None or other is None or random_play is None:
            continue
        if does_as_well(other, own, random_play):
            yield (
                f"\nA {name} reward did about as well or better, so this run does not show that "
                "yours helps."
            )


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z,.2f}" if abs(value) >= 0.01 or not value else f"{value:.2g}"
    return "n/a" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
