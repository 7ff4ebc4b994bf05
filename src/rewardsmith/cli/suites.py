"""`rewardsmith suites`: how well a data set's tests catch wrong programs, and more tests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import show, working
from rewardsmith.evaluation.suites import SuiteReport, suites_from_layers
from rewardsmith.evaluation.wording import counted, table


def suites(
    data: flags.Data = None,
    model: Annotated[str | None, option("M", "Writes inputs; else the tests' are varied.")] = None,
    out: Annotated[Path | None, option("FILE", "A .jsonl for the rows, with more tests.")] = None,
    overwrite: flags.Overwrite = False,
    seed: flags.Seed = None,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Measure how well each row's tests catch wrong programs, and with --out add more."""
    with working():
        result = suites_from_layers(flags.layers(locals()))
    show(result, _in_words(result), as_json=as_json)


def _in_words(result: SuiteReport) -> Iterator[str]:
    sides = {
        "as given": result.before,
        **({"with new tests": result.after} if result.after else {}),
    }
    rows = [
        [name.replace("_", " "), *(f"{side[name]:.3f}" for side in sides.values())]
        for name in result.before
    ]
    yield f"{counted(result.measured, 'suite')}\n"
    yield from table([["", *sides], *rows])
    for row, reason in [*result.skipped.items()][:1]:
        yield f"\nLeft out: {counted(len(result.skipped), 'row')}. In the first, {row}, {reason}."
    if result.out:
        yield f"\nWrote {result.out}, in which {counted(result.strengthened, 'row')} gained tests."
        yield "They were chosen to catch these same wrong programs, so the gain is a little high."
