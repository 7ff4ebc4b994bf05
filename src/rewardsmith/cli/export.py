"""`rewardsmith export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.pipelines.export.api import Export, export_from_layers


def export(
    model: Annotated[
        str, typer.Argument(metavar="RUN", help="A run, a checkpoint, a model or an adapter.")
    ],
    out: Annotated[Path, option("DIR", "The folder to write.")],
    push: Annotated[
        str | None, option("USER/NAME", "Upload it to the hub; a new repository is private.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export, here and on the hub.")
    ] = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Write a trained model as one folder for transformers, vLLM or llama.cpp, with a card."""
    layers = flags.layers(locals())
    with working():
        exported = export_from_layers(layers)
    show(exported, _lines(exported), as_json=as_json)


def _lines(exported: Export) -> Iterator[str]:
    step = f"step {exported.step}" if exported.step else "the model"
    merged = ", with its adapter merged in" if exported.merged else ""
    yield f"Wrote {step} to {exported.out} in {exported.precision}{merged}."
    yield exported.result or "No evaluation of these weights was found, so the card reports none."
    if exported.url:
        yield f"Pushed to {exported.url}"
