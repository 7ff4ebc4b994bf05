"""`rewardsmith report`: one page about a run, an evaluation or a comparison."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import emit, show
from rewardsmith.core.settings import Settings, combine
from rewardsmith.reports import write_report

logger = logging.getLogger(__name__)


class ReportSettings(Settings):
    out: Path | None = None
    """The file to write; by default report.html in the first folder."""
    trust_code: bool = False
    """Run the code of an agent's own environment, to draw its episodes."""


def report(
    folders: Annotated[
        list[Path],
        typer.Argument(
            metavar="DIR...", help="A run, evaluation or comparison. Further runs are overlaid."
        ),
    ],
    out: Annotated[
        Path | None, option("FILE.html", "By default, report.html in the first folder.")
    ] = None,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Write a report as one HTML file, also while a run goes on."""
    settings = combine(ReportSettings, flags.layers(locals(), but=["folders"]))
    path = write_report(*folders, out=settings.out, trust_code=settings.trust_code)
    emit(json.dumps({"report": str(path), "bytes": path.stat().st_size}) if as_json else str(path))


def report_and_show(result: Any, lines: Iterable[str], *, as_json: bool) -> None:
    """For a result saved in `result.out`. The report comes first, so that its sentence is last."""
    try:
        logger.info("saved, with the report %s", write_report(str(result.out)))
    finally:
        show(result, lines, as_json=as_json)
