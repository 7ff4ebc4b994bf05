"""`rewardsmith credit`."""

from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import working
from rewardsmith.cli.report import report_and_show
from rewardsmith.pipelines.credit.api import credit_from_layers
from rewardsmith.pipelines.credit.records import render


def credit(
    recipe: Annotated[Path | None, typer.Argument(help="A TOML file of training settings.")] = None,
    model: flags.LocalModel = None,
    data: Annotated[
        str | None, option("D", "Rows with a `source`, if there is no mixture.")
    ] = None,
    reward: flags.Reward = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    method: Annotated[str | None, typer.Option(help="One of `rewardsmith list methods`.")] = None,
    steps: Annotated[int | None, typer.Option(help="The most rounds to take.")] = None,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Value each source of a mixture by its share of the update, and propose weights."""
    layers = flags.layers(locals(), but=["recipe"])
    with working():
        result = credit_from_layers(recipe, layers, resume=resume)
    report_and_show(result, render(result), as_json=as_json)
