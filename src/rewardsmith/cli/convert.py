"""`rewardsmith convert`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import emit
from rewardsmith.core.settings import Settings, combine
from rewardsmith.integrations.convert import api
from rewardsmith.runs import atomic

logger = logging.getLogger(__name__)


class ConvertSettings(Settings):
    out: Path | None = None
    """The recipe to write; by default it is printed."""
    overwrite: bool = False
    """Replace that file if it exists."""
    trainer: str | None = None
    """Which of TRL's trainers the settings are for, if they do not tell."""
    processes: int | None = None
    """How many processes TRL ran on, which multiplies its batch."""


def convert(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="YAML, JSON, or the script that launches it.")
    ],
    out: Annotated[Path | None, option("FILE.toml", "By default the recipe is printed.")] = None,
    overwrite: flags.Overwrite = False,
    trainer: Annotated[
        str | None, typer.Option(help="TRL's grpo, rloo, distillation, dpo or sft.")
    ] = None,
    processes: Annotated[
        int | None, option("N", "How many TRL ran on; it multiplies the batch.")
    ] = None,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Turn a TRL or verl configuration into a recipe, and list what could not be carried over."""
    settings = combine(ConvertSettings, flags.layers(locals(), but=["file"]))
    if settings.out and settings.out.exists():
        atomic.check_overwrite(settings.out, [file], allowed=settings.overwrite)
    conversion = api.convert(file, trainer=settings.trainer, processes=settings.processes)
    if settings.out:
        atomic.write_text(settings.out, conversion.recipe)
    if as_json:
        emit(json.dumps(asdict(conversion)))
    elif settings.out:  # its comments say what was lost
        emit(conversion.recipe.partition("\n\n")[0].replace("\n# ", "\n").removeprefix("# "))
        further = "".join(f" {flag} ..." for flag in conversion.missing)
        emit(f"\nRun it with: rewardsmith train {settings.out}{further}")
    else:
        emit(conversion.recipe.rstrip())
    if ignored := len(conversion.ignored):
        logger.info("%d keys about hardware and logging were left out; --json names them", ignored)
