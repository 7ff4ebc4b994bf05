"""`rewardsmith score`: one line of JSON for each row of a file."""

import contextlib
import itertools
import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from pydantic import PositiveInt

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import RowProgress, working
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Score, Task
from rewardsmith.core.reward import PointwiseReward, Reward
from rewardsmith.core.settings import Part, Settings, combine, is_set
from rewardsmith.core.text import excerpt
from rewardsmith.data.preview import show_first_prompt
from rewardsmith.data.rows import BadRow, Row, read_rows
from rewardsmith.evaluation.scoring import Scored, Totals, score_rows
from rewardsmith.rewards.loading import load_reward
from rewardsmith.runs.atomic import check_overwrite, staged

logger = logging.getLogger(__name__)

MOST_ROWS_NAMED = 100


class ScoreSettings(Settings):
    data: Part
    """The rows, each with a response."""
    reward: Part
    """What scores them."""
    out: Path | None = None
    """The file to write; by default standard output."""
    overwrite: bool = False
    """Replace that file if it exists."""
    workers: PositiveInt | None = None
    """Processes that score."""
    details: bool = False
    """Write each score's details too."""


def score(
    data: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="Rows with responses, or with --gym episodes; - is standard input."
        ),
    ],
    reward: flags.Reward = None,
    gym: flags.Gym = None,
    out: Annotated[Path | None, option("FILE.jsonl", "Write here, not to standard output.")] = None,
    overwrite: flags.Overwrite = False,
    assignments: flags.Set = None,
) -> None:
    """Score each response in a file. The reward is math unless another is named."""
    layers = flags.layers(locals())
    if is_set("gym", layers):
        from rewardsmith.cli import control  # a small file of text starts sooner without it

        control.score(layers)
        return
    if data.endswith(".npz"):
        raise InputError(f"{data} can only hold an agent's episodes, which need --gym")
    settings = combine(ScoreSettings, [{"reward": "math"}, *layers])
    try:
        summary = _score_file(settings)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python must not flush to it on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    for status, cause in summary.first_causes.items():
        logger.warning("first %s: %s", status, excerpt(cause, 300))
    if summary.lone_closers and summary.without_closer:
        logger.warning(
            "%d responses close a block of reasoning that they never opened, and %d close none. "
            "If the chat template opened it, add --set data.opened=true, so that unfinished "
            "reasoning is not taken for an answer",
            summary.lone_closers,
            summary.without_closer,
        )
    logger.info("%s", summary)
    if summary.unread:
        raise InputError(f"{summary.unread:,} of {summary.rows:,} rows could not be read")


def _score_file(settings: ScoreSettings) -> Totals:
    with load_reward(settings.reward) as reward:
        required = {*reward.columns, "response"}
        data = settings.data
        stream = read_rows(data.name, required=required, reward=reward, **data.options)
        if settings.out and settings.out.is_file():
            check_overwrite(settings.out, [Path(stream.source.name)], allowed=settings.overwrite)
        rows = iter(stream)
        first = next(rows)  # a file that cannot be read at all must leave no output behind
        if isinstance(first, Row):
            _try_first(reward, first.task)
        scored = score_rows(reward, itertools.chain([first], rows), workers=settings.workers)
        with (
            _open_output(settings) as output,
            contextlib.closing(scored),
            RowProgress(stream.source.fraction_read, beside=output) as progress,
            working(),
        ):
            return _write(scored, output, progress, details=settings.details)


def _try_first(reward: Reward, task: Task) -> None:
    show_first_prompt([task], reward.columns_read)
    if not isinstance(reward, PointwiseReward):  # a rule starts sooner without this import
        from rewardsmith.evaluation.preflight import check_prompt_wanted

        check_prompt_wanted(reward, [task])


def _write(
    scored: Iterator[Scored], output: TextIO, progress: RowProgress, *, details: bool
) -> Totals:
    summary = Totals()
    for row, verdict in scored:
        # Escaping all but ASCII keeps any text from breaking a line or driving a terminal.
        output.write(json.dumps(_result(row, verdict, details), ensure_ascii=True) + "\n")
        summary.add(row, verdict)
        if isinstance(row, BadRow) and summary.unread <= MOST_ROWS_NAMED:
            logger.warning("%s", row)
            if summary.unread == MOST_ROWS_NAMED:
                logger.warning("any further rows that cannot be read are named only in the output")
        progress.update(summary.rows)
    output.flush()
    return summary


def _result(row: Row | BadRow, verdict: Score, details: bool) -> dict[str, Any]:
    result = {
        "id": row.task.id if isinstance(row, Row) else row.id,
        "value": verdict.value,
        "correct": verdict.correct,
        "status": verdict.status,
        "answer": verdict.answer,
        "reason": verdict.reason,
    }
    if details:
        return {**result, "parts": dict(verdict.parts), "step_values": verdict.step_values}
    return result


def _open_output(settings: ScoreSettings) -> contextlib.AbstractContextManager[TextIO]:
    out = settings.out
    if out is None or str(out) == "-":
        return contextlib.nullcontext(sys.stdout)
    is_device_or_pipe = out.exists() and not out.is_file()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_file():
            return _replacing(out.resolve())
        return out.open("w" if settings.overwrite or is_device_or_pipe else "x", encoding="ascii")
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}") from error


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    """The old scores stay until the new ones are whole."""
    with staged(path) as stage, stage.open("w", encoding="ascii") as output:
        shutil.copymode(path, stage)
        yield output
