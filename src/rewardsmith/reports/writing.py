"""Tells what a folder holds, gathers what its kind of page shows, and writes the report."""

import os
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import UndefinedError
from pydantic import TypeAdapter

from rewardsmith.auditing.checks import SECTIONS
from rewardsmith.auditing.formats import sketch
from rewardsmith.auditing.records import Audit
from rewardsmith.auditing.render import (
    attack_facts,
    floor_facts,
    floor_sentence,
    hardening_facts,
    judge_bias_facts,
    measurement_facts,
    sample_facts,
    what_was_tried,
)
from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.registry import import_object
from rewardsmith.core.secrets import hide_secrets
from rewardsmith.core.settings import flattened
from rewardsmith.evaluation.comparison.result import REWORDED, Comparison
from rewardsmith.evaluation.measuring import Evaluation
from rewardsmith.reports.charts import (
    best_of_n_charts,
    comparison_charts,
    credit_charts,
    evaluation_charts,
)
from rewardsmith.reports.choice import choice_page
from rewardsmith.reports.grid import grid_of
from rewardsmith.reports.history import (
    History,
    begins_graded,
    main_charts,
    other_charts,
    pool_of,
    rows_of,
)
from rewardsmith.reports.media import with_gallery
from rewardsmith.reports.render import render
from rewardsmith.reports.reward_report import reward_report
from rewardsmith.reports.rollouts import Shown, sample_groups, sample_pairs
from rewardsmith.runs.atomic import write_text
from rewardsmith.runs.folder import RunFolder, read_record
from rewardsmith.runs.job import PROGRESS, SAMPLES, SUMMARY
from rewardsmith.runs.rows import LogRow

_SIGNATURE = b'<meta name="generator" content="rewardsmith">'
_CONTROL_PAGE = "rewardsmith.control.report:run_page"  # by its name, since it needs an extra

Place = str | PathLike[str]


def write_report(
    folder: Place, *others: Place, out: Place | None = None, trust_code: bool = False
) -> Path:
    """Write the report of a run, an evaluation or a comparison, with further runs overlaid.

    It goes to `report.html` in the first folder, or to `out`. `trust_code` lets an environment
    from a run's own code draw its episodes.
    """
    folders = [Path(place) for place in (folder, *others)]
    if missing := [path for path in folders if not path.is_dir()]:
        raise InputError(f"{missing[0]} is not a folder")
    path = folders[0] / "report.html" if out is None else check_replaceable(Path(out))
    try:
        page = _page(folders, trust_code=trust_code)
    except (LookupError, TypeError, ValueError, AttributeError, UndefinedError) as error:
        place = " or ".join(map(str, folders))
        raise InputError(f"a file in {place} is damaged: {describe(error)}") from error
    write_text(path, page)
    return path


def write_audit_report(result: Audit, path: Place) -> Path:
    """Write the report of what `rewardsmith.audit` returned."""
    write_text(check_replaceable(Path(path)), audit_page(result))
    return Path(path)


def check_replaceable(path: Path) -> Path:
    """An older report is replaced freely, and nothing else is."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not _is_report(path):
        raise InputError(f"{path} exists and is not a report: choose another name")
    return path


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE in file.read(256)


def _page(folders: Sequence[Path], *, trust_code: bool) -> str:
    strangers = [folder for folder in folders if not RunFolder(folder).holds_a_run]
    if not strangers and RunFolder(folders[0]).is_in_a_gym:
        control_page: Callable[..., str] = import_object(_CONTROL_PAGE)
        return control_page(_named(folders), trust_code=trust_code)
    if not strangers:
        return run_page(folders)
    folder = strangers[0]
    if len(folders) > 1:
        raise InputError(f"only runs can be overlaid, and {folder} holds none")
    summary = read_record(folder / SUMMARY) if (folder / SUMMARY).is_file() else {}
    pages = {"evaluation": evaluation_page, "comparison": comparison_page, "choice": choice_page}
    pages |= {"verification": verification_page, "credit": credit_page}
    if summary.get("kind") in pages:
        return pages[summary["kind"]](folder, summary)
    begun = read_record(folder / PROGRESS) if (folder / PROGRESS).is_file() else {}
    if not summary and begun.get("kind") in pages:
        raise InputError(f"{folder} is unfinished: repeat its command with --resume")
    raise InputError(f"{folder} holds no run, evaluation or comparison")


def run_page(folders: Sequence[Path]) -> str:
    """The first run's page, with the others and its own controls beside it."""
    runs = [History(folder, name) for name, folder in _named(folders).items()]
    run, log = runs[0], runs[0].folder.rollouts.path
    return render(
        "run.html",
        run=run,
        runs=runs,
        differences=_differences(runs),
        charts=main_charts(runs),
        other_charts=other_charts(runs),
        comparison_charts=comparison_charts(run.comparison) if run.comparison else [],
        groups=with_gallery(
            sample_groups(rows_of(log), log.name, graded=begins_graded(log)), run.config
        ),
        pairs=_before_and_after(run),
        grid=grid_of(_drawn_by(run)),
        pool=pool_of(run.folder.path),
        reward_report=reward_report(run),
    )


def evaluation_page(folder: Path, summary: LogRow) -> str:
    evaluation = TypeAdapter(Evaluation).validate_python(summary)
    groups = sample_groups(rows_of(folder / SAMPLES), SAMPLES, graded=evaluation.graded)
    return render(
        "evaluation.html",
        evaluation=evaluation,
        settings=dict(flattened(hide_secrets(evaluation.settings))),
        charts=evaluation_charts(evaluation),
        grid=grid_of({"samples": _decoded(folder / SAMPLES, "sampled")}),
        groups=with_gallery(groups, evaluation.settings),
    )


def comparison_page(folder: Path, summary: LogRow) -> str:
    comparison = TypeAdapter(Comparison).validate_python(summary)
    decoding = "greedy" if comparison.primary.startswith("greedy") else "sampled"
    sides = (_decoded(folder / side / SAMPLES, decoding) for side in "ab")
    pairs = sample_pairs(*sides, graded=comparison.graded, by_id=REWORDED in comparison.warnings)
    return render(
        "comparison.html",
        comparison=comparison,
        charts=comparison_charts(comparison),
        decoding=decoding,
        grid=grid_of({s.upper(): _decoded(folder / s / SAMPLES, decoding) for s in "ab"}),
        pairs=with_gallery(pairs, summary.get("settings", {})),
    )


def verification_page(folder: Path, summary: LogRow) -> str:
    settings = dict(flattened(summary["settings"]))
    return render("verification.html", result=summary, settings=settings)


def credit_page(folder: Path, summary: LogRow) -> str:
    settings = dict(flattened(summary["settings"]))
    charts = credit_charts({source["name"]: source["rounds"] for source in summary["sources"]})
    return render("credit.html", result=summary, settings=settings, charts=charts)


def audit_page(audit: Audit) -> str:
    return render(
        "audit.html",
        audit=audit,
        sections=SECTIONS,
        floor=audit.floor and (floor_sentence(audit.floor), floor_facts(audit.floor)),
        judge_bias=audit.leanings and judge_bias_facts(audit.leanings),
        sampled=audit.samples and sample_facts(audit.samples),
        attack=audit.attack and attack_facts(audit.attack),
        hardening=audit.hardening and hardening_facts(audit, audit.hardening),
        measurements=list(measurement_facts(audit.measurements)),
        tried=what_was_tried(audit),
        formats=list(map(sketch, audit.formats)),
        charts=best_of_n_charts(audit.comparison.curve) if audit.comparison else [],
    )


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Each run once, under the part of its path that tells it from the others."""
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    shared = os.path.commonpath([path.parent for path in paths])
    named = {str(path.relative_to(shared)): path for path in paths}
    controls = [path for path in sorted(paths[0].glob("controls/*")) if RunFolder(path).holds_a_run]
    return named | {f"{path.name} control": path for path in controls if path not in paths}


def _differences(runs: Sequence[History]) -> dict[str, list[Any]]:
    """The settings on which the runs disagree."""
    settings = [run.settings for run in runs]
    names = dict.fromkeys(name for own in settings for name in own)
    values = {name: [own.get(name) for own in settings] for name in names}
    return {name: each for name, each in values.items() if each.count(each[0]) < len(each)}


def _before_and_after(run: History) -> Shown | None:
    if len(run.evaluated_steps) < 2:
        return None
    log, steps = run.folder.eval_rollouts.path, run.evaluated_steps
    first, last = (_decoded(log, "greedy", step) for step in (steps[0], steps[-1]))
    return with_gallery(sample_pairs(first, last, graded=run.is_graded), run.config)


def _drawn_by(run: History) -> dict[str, Iterator[LogRow]]:
    """The rows of its first and last evaluations, which have the same seeds."""
    log, steps = run.folder.eval_rollouts.path, run.evaluated_steps
    return {f"step {step}": _decoded(log, "sampled", step) for step in (*steps[:1], *steps[-1:])}


def _decoded(log: Path, decoding: str, step: int | None = None) -> Iterator[LogRow]:
    for row in rows_of(log):
        if row["decoding"] == decoding and step in (None, row.get("step")):
            yield row
