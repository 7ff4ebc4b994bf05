"""`rewardsmith train`."""

from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import control, flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import read_toml
from rewardsmith.pipelines.train import train_from_layers
from rewardsmith.training.ranks import current_ranks
from rewardsmith.training.watching.progress import summary_lines


def train(
    recipe: Annotated[Path | None, typer.Argument(help="A TOML file of settings.")] = None,
    model: flags.LocalModel = None,
    data: flags.Data = None,
    eval_data: Annotated[
        str | None, option("D", "Measured before, during and after training.")
    ] = None,
    reward: flags.Reward = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    gym: flags.Gym = None,
    method: Annotated[
        str | None,
        typer.Option(help="One of `rewardsmith list methods`, or of `list control-methods`."),
    ] = None,
    teacher: Annotated[
        str | None, option("M", "For on-policy-distill: a model, a vLLM URL, or `policy`.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="How many steps to take.")] = None,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Train a model from a reward. Without --model and --data, run the demo."""
    layers = flags.layers(locals(), but=["recipe"])
    with working(), current_ranks().together():
        if recipe and recipe.suffix != ".toml" and (recipe.is_dir() or not recipe.exists()):
            raise InputError(f"{recipe} is not a recipe file. Did you mean --method or --model?")
        layers = [read_toml(recipe), *layers] if recipe else layers
        is_for_control = control.is_for_control(layers, resume=resume)
    if is_for_control:
        control.train(layers, resume=resume, as_json=as_json)
        return
    with working(), current_ranks().together():
        summary = train_from_layers(layers, resume=resume)
    show(summary, summary_lines(summary), as_json=as_json)
    if summary.stopped_by:
        raise typer.Exit(1)
