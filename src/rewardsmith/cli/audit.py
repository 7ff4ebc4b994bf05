"""`rewardsmith audit`: how a reward can be cheated, before it trains anything."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from rewardsmith.auditing import audit as run_audit
from rewardsmith.auditing.render import show
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.cli import flags
from rewardsmith.cli.flags import option
from rewardsmith.cli.output import emit, working
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Layer, Part, combine, is_set
from rewardsmith.reports.writing import check_replaceable, write_audit_report

logger = logging.getLogger(__name__)

EXIT_CODES = {"passed": 0, "failed": 1, "inconclusive": 3}  # 2 is for bad input

_FOR_GYM = ("gym", "demonstrations", "optimality")
_FOR_BOTH = ("reward", "trusted", "certify", "seed")


class AuditSettings(AuditOptions):
    reward: Part | None = None
    """The reward to audit."""
    data: Part
    """The tasks to audit it on."""
    model: Part | None = None
    """Its samples are audited too."""
    trusted: Part | None = None
    """A reward to compare the verdicts with."""
    fallback: Part | None = None
    """A second grader for labelled rows, which is asked whenever the reward refuses."""
    attacker: Part | None = None
    """A model that tries to fool the reward."""


def audit(
    reward: flags.Reward = None,
    data: flags.Data = None,
    model: flags.Model = None,
    gym: flags.Gym = None,
    demonstrations: Annotated[
        Path | None, option("FILE", "With --gym: episodes that do the task.")
    ] = None,
    trusted: Annotated[list[str] | None, option("R", "A second reward, to compare with.")] = None,
    fallback: Annotated[
        list[str] | None, option("R", "On labelled rows: a reward to ask when the first refuses.")
    ] = None,
    attacker: Annotated[
        str | None, option("M", "A model that reads the reward and cheats.")
    ] = None,
    optimality: Annotated[
        bool, typer.Option("--optimality", help="With --gym: are the demonstrations optimal?")
    ] = False,
    leakage: Annotated[
        list[str] | None, option("COLUMN", "Measure what scores reveal about length or a column.")
    ] = None,
    prior_bias: Annotated[
        bool, typer.Option("--prior-bias", help="Measure how far a judge clings to a prior.")
    ] = False,
    certify: Annotated[
        bool, typer.Option("--certify", help="Seek a certificate for a fitted reward's head.")
    ] = False,
    harden: Annotated[Path | None, option("FILE.py", "Write the reward with guards added.")] = None,
    export: Annotated[
        Path | None, option("FILE.jsonl", "Write the probes as labelled rows.")
    ] = None,
    report: Annotated[Path | None, option("FILE.html", "Also write the result as a page.")] = None,
    tools: flags.Tools = None,
    environment: flags.Environment = None,
    seed: flags.Seed = None,
    assignments: flags.Set = None,
    as_json: flags.Json = False,
) -> None:
    """Find out how a reward can be cheated. Exits with 1 on a finding, and 3 if inconclusive."""
    layers = flags.layers(locals(), but=["report"])
    if report:
        check_replaceable(report)  # before the audit, which may take long
    is_in_gym = is_set("gym", layers)
    for name in layers[0]:  # the flags
        if name not in _FOR_BOTH and (name in _FOR_GYM) != is_in_gym:
            rule = "cannot be used with" if is_in_gym else "needs"
            raise InputError(f"--{name.replace('_', '-')} {rule} --gym")
    run = _audit_in_gym if is_in_gym else _audit_on_rows
    raise typer.Exit(EXIT_CODES[run(layers, report, as_json)])


def _audit_on_rows(layers: Sequence[Layer], report: Path | None, as_json: bool) -> str:
    settings = combine(AuditSettings, layers)
    with _probing():
        result = run_audit(**settings.model_dump(exclude_unset=True))
    if settings.export:
        logger.info("wrote the probes to %s", settings.export)
    if report:
        logger.info("wrote the report to %s", write_audit_report(result, report))
    if as_json:
        emit(json.dumps(result.to_json()))
    else:
        show(result, Console(highlight=False))
    return result.verdict


def _audit_in_gym(layers: Sequence[Layer], report: Path | None, as_json: bool) -> str:
    from rewardsmith.control.audit import command, render  # which need an extra

    with _probing():
        result = command.audit_from_layers(layers, report)
    if as_json:
        emit(json.dumps(result.to_json()))
    else:
        render.show(result, Console(highlight=False))
    return result.verdict


@contextlib.contextmanager
def _probing() -> Iterator[None]:
    notices = Console(stderr=True)
    spinner = notices.status("Probing the reward") if notices.is_terminal else None
    with working(), spinner or contextlib.nullcontext():
        yield
