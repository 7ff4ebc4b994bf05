"""`rewardsmith verify`."""

from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import working
from rewardsmith.cli.report import report_and_show
from rewardsmith.pipelines.verification.api import verify_from_layers
from rewardsmith.pipelines.verification.result import render

_EXIT_CODES = {"contradicted": 1, "undecided": 3}


def verify(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a training run.")],
    model: Annotated[
        str | None, option("M", "The model that it began with, if that moved.")
    ] = None,
    steps: Annotated[int | None, option("N", "The most steps to replay; by default 200.")] = None,
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Import the run's own objective or losses.")
    ] = False,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Check that a run's checkpoints came from its logged data.

    Exits with 1 if they contradict it, and with 3 if the run's files cannot settle that.
    """
    layers = flags.layers(locals())
    with working():
        verification = verify_from_layers(layers, resume=resume)
    report_and_show(verification, render(verification), as_json=as_json)
    raise typer.Exit(_EXIT_CODES.get(verification.verdict, 0))
