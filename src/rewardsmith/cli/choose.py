"""`rewardsmith choose`: the best of several prompts, models or settings."""

from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import working
from rewardsmith.cli.report import report_and_show
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Layer, nest, parse_value, read_toml
from rewardsmith.evaluation.choice import render
from rewardsmith.pipelines.choosing.api import choose_from_layers

# Each of these flags is a setting if it is given once, and varies that setting if it is repeated.
_REPEATED = {"model": "model", "system": "data.system", "prompt": "data.template"}


def choose(
    file: Annotated[
        Path | None, typer.Argument(help="A TOML file of settings, with a table `vary`.")
    ] = None,
    model: Annotated[list[str] | None, option("M", "A model. Repeat it to try several.")] = None,
    system: Annotated[list[str] | None, option("TEXT", "A system message to try.")] = None,
    prompt: Annotated[
        list[str] | None, option("TEXT", "A prompt to try, with {prompt} for the question.")
    ] = None,
    vary: Annotated[list[str] | None, option("KEY=A,B", "Any setting, with values to try.")] = None,
    data: flags.Data = None,
    reward: flags.Reward = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    budget: Annotated[int | None, option("N", "The most responses, or with --train steps.")] = None,
    earlier: Annotated[
        list[Path] | None, option("DIR", "A folder of eval or choose, whose responses count.")
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Sweep settings of training.")] = False,
    eval_data: Annotated[str | None, option("D", "With --train: the held-out tasks.")] = None,
    method: Annotated[str | None, option("NAME", "With --train: the method.")] = None,
    steps: Annotated[int | None, option("N", "With --train: the length of a whole run.")] = None,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Find the best of several prompts, models or settings, by dropping the losers early."""
    given = locals()
    layers: list[Layer] = [read_toml(file)] if file else []
    for flag, key in _REPEATED.items():
        if values := given[flag]:
            layers.append({"vary": {key: values}} if values[1:] else nest(key, values[0]))
    layers += [*map(_varied, vary or ()), *flags.layers(given, but=["file", "vary", *_REPEATED])]
    with working():
        choice = choose_from_layers(layers, resume=resume)
    report_and_show(choice, render(choice), as_json=as_json)


def _varied(assignment: str) -> Layer:
    """Values are a TOML list, with or without its brackets, or words with commas between them."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(
            f"--vary takes key=values, such as sampling.temperature=0.5,1, not {assignment!r}"
        )
    lists = (found for form in (text, f"[{text}]") if isinstance(found := parse_value(form), list))
    return {"vary": {key: next(lists, [parse_value(word.strip()) for word in text.split(",")])}}
