"""`rewardsmith clean`: a training set without leaked, repeated or useless rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.evaluation.cleaning import api


def clean(
    data: flags.Data = None,
    eval_data: Annotated[
        str | None, option("D", "Remove the rows that pose these problems.")
    ] = None,
    model: flags.Model = None,
    reward: flags.Reward = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    seed: flags.Seed = None,
    out: Annotated[Path | None, option("FILE", "A .jsonl, .json, .csv, .tsv or .parquet.")] = None,
    overwrite: flags.Overwrite = False,
    resume: flags.Resume = False,
    accept_changes: flags.AcceptChanges = False,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Remove duplicates and overlap with evaluation data, and rate rows by a model's pass rate.

    Preference pairs also lose their contradictions, and --reward alone selects among them.
    """
    with working():
        result = api.clean_from_layers(flags.layers(locals()), resume=resume)
    show(result, _in_words(result), as_json=as_json)


def _in_words(result: api.Cleaning) -> Iterator[str]:
    yield f"Kept {result.kept:,} of {result.rows:,} rows in {result.out}."
    if result.kept < result.rows:
        yield f"The others are in {result.removed_out}, each with its reason:"
        yield from (f"{count:>9,}  {reason}" for reason, count in result.removed.items() if count)
    if result.eval_rows is None:
        yield "Overlap was not looked for; --eval-data names the evaluation rows."
