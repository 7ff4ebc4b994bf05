"""`rewardsmith search`: better answers from a model as it is."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.core.settings import as_list
from rewardsmith.searching.api import search_from_layers
from rewardsmith.searching.wording import render

logger = logging.getLogger(__name__)


def search(
    model: flags.Model = None,
    data: flags.Data = None,
    strategy: Annotated[str | None, option("NAME", "One of `rewardsmith list strategies`.")] = None,
    reward: Annotated[
        list[str] | None, option("R", "Guides the search, blind to references.")
    ] = None,
    grader: Annotated[list[str] | None, option("R", "Grades the answers afterwards.")] = None,
    n: Annotated[str | None, option("N", "Samples, or candidates a step.", "-n")] = None,
    budget: Annotated[str | None, option("TOKENS", "A cap for each problem.")] = None,
    draft: Annotated[str | None, option("M", "The smaller model, for speculative.")] = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    export: Annotated[
        Path | None, option("FILE.jsonl", "Write verified traces as SFT rows.")
    ] = None,
    for_training: Annotated[
        bool, typer.Option("--for-training", help="Let the guide see references, to make data.")
    ] = False,
    seed: flags.Seed = None,
    out: flags.Out = None,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Get better answers from a model without training it.

    Several values of --strategy, -n or --budget, with commas between them, make a sweep.
    """
    given = {**locals(), "sampling": {"group_size": n} if n else None}
    if strategy and "," in strategy:  # a list, so that `--set strategy.NAME.OPTION` finds a member
        given["strategy"] = as_list(strategy)
    layers = flags.layers(given, but=["n"])
    with working():
        found = search_from_layers(layers, resume=resume, always_save=True)
    logger.info("the answers are in %s", Path(str(found.out), "samples.jsonl"))
    show(found, render(found), as_json=as_json)
