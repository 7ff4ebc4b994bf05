"""`rewardsmith.search`, and the one way into a search that it shares with the command."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from rewardsmith.core.errors import InputError
from rewardsmith.core.notices import showing_notices
from rewardsmith.core.records import Prompt
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, is_set, nest, python_layers
from rewardsmith.evaluation.bounds import Scale, check_error_rate
from rewardsmith.evaluation.figures import kind_of
from rewardsmith.evaluation.problems import sample_of
from rewardsmith.rollouts.turns.traces import reply_of
from rewardsmith.runs.job import Job, chunks, out_of
from rewardsmith.runs.log import Log
from rewardsmith.runs.rows import OUTPUT, LogRow, rollout_in
from rewardsmith.searching.collecting import chunk_size, search_chunk
from rewardsmith.searching.inputs import SearchInputs, load_inputs, open_models, stack_settings
from rewardsmith.searching.measuring import Answer, Search, contrasts, recommend, result_of, tally
from rewardsmith.searching.settings import swept_in

logger = logging.getLogger(__name__)


def search(
    model: Any = None,
    prompt: Prompt | Sequence[Prompt] | None = None,
    *,
    data: Any = None,
    reward: Any = None,
    grader: Any = None,
    draft: Any = None,
    n: int | Sequence[int] | None = None,
    resume: bool = False,
    **settings: Any,
) -> Search:
    """Search for the answers to one prompt, a list of them or `data`, as `rewardsmith search` does.

    `model`, `data`, `reward`, `grader` and `draft` each take a name, a table of settings, or the
    thing itself. Other keywords are settings, such as `strategy="beam"`, `budget=2000` or
    `sampling={"temperature": 1.0}`. Nothing is saved unless `out` names a folder.
    """
    if prompt is not None:
        if data is not None:
            raise InputError("give a prompt or data, not both")
        is_one = isinstance(prompt, str) or any(isinstance(each, Mapping) for each in prompt)
        data = [{"prompt": each} for each in ([prompt] if is_one else prompt)]
    parts = {"model": model, "data": data, "reward": reward, "grader": grader, "draft": draft}
    layers = python_layers(parts, settings)
    layers += [] if n is None else [nest("sampling.group_size", n)]
    with showing_notices(unless_configured=True):
        return search_from_layers(layers, resume=resume, always_save=False)


def search_from_layers(layers: Sequence[Layer], *, resume: bool, always_save: bool) -> Search:
    out = out_of(layers)
    job = Job("search", out, resume=resume) if always_save or out or resume else None
    if resume and not (job and job.progress) and not is_set("model", layers):
        raise InputError(f"{out} holds no search to resume")
    settings = stack_settings(layers, job)
    if settings.export and settings.export.exists():
        raise InputError(f"{settings.export} already exists: choose another --export")
    inputs = load_inputs(settings)
    with ExitStack() as stack:
        for part in (inputs.guide, inputs.grader, inputs.driver):
            if part:
                stack.callback(part.close)
        inputs, rows = _collect_in(job, inputs, stack) if job else _collect(inputs, stack)
    _check_errors(inputs, rows)
    found = _summarize(inputs, rows, str(job.path) if job else None)
    if job:
        job.save_summary({k: v for k, v in asdict(found).items() if k != "answers"})
    if settings.export:
        settings.export.parent.mkdir(parents=True, exist_ok=True)
        Log(settings.export).write(verified := [*_verified(rows, inputs)])
        logger.info("wrote %d verified responses to %s", len(verified), settings.export)
    return found


def _collect(inputs: SearchInputs, opened: ExitStack) -> tuple[SearchInputs, Iterable[LogRow]]:
    """The inputs come back with the token limit that was used."""
    models = open_models(inputs, opened)
    every = chunks(len(inputs.tasks), chunk_size(inputs))
    return models.inputs, [row for slots in every for row in search_chunk(models, slots)]


def _collect_in(
    job: Job, inputs: SearchInputs, opened: ExitStack
) -> tuple[SearchInputs, Iterable[LogRow]]:
    """Goes on from the last chunk that was saved whole."""
    job.check(origin := inputs.origin())
    if job.done == len(inputs.tasks):
        return inputs, job.samples
    models, rewards = open_models(inputs, opened), (inputs.guide, inputs.grader)
    with job.claim(replace(origin, settings=models.inputs.settings), rewards):
        job.collect(len(inputs.tasks), chunk_size(inputs), partial(search_chunk, models))
    return models.inputs, job.samples


def _check_errors(inputs: SearchInputs, rows: Iterable[LogRow]) -> None:
    scores = [row["score"] for row in rows]
    reasons = [score["reason"] for score in scores if score["status"] == "error"]
    limit = inputs.settings.monitors.max_error_rate
    check_error_rate(reasons, len(scores), limit, "This reward is the search's grader")


def _summarize(inputs: SearchInputs, rows: Iterable[LogRow], out: str | None) -> Search:
    settings, swept = inputs.settings, swept_in(inputs.settings)
    scored = [sample_of(row) for row in rows if row["score"]["status"] == "ok"]
    kind = kind_of(scored)
    scale = Scale.of((sample.value for sample in scored), graded=kind != "verdict")
    tallies = tally(inputs.trials, rows, swept, scale, has_verdicts=kind != "preference")
    results = [result_of(each, tallies) for each in tallies]
    caps = settings.caps if len(results) > 1 else ()
    advice = [found for cap in caps if (found := recommend(results, cap, scale.graded))]
    asked_for = [t.label for t in inputs.trials if t.strategy in settings.strategy]
    chosen = advice[-1].label if advice and len(asked_for) > 1 else asked_for[0]
    return Search(
        out=out,
        problems=len(inputs.tasks),
        results=results,
        contrasts=[*contrasts(tallies, swept)],
        recommendations=advice,
        answers=[
            Answer(
                row["id"],
                row["response"],
                row["score"]["correct"],
                sum(row["spent"].values()),
                row["score"]["value"],
                row.get(OUTPUT),
            )
            for row in rows
            if row["trial"] == chosen
        ],
        guide_errors=sum(row["guide_errors"] for row in rows),
        ungraded=sum(row["score"]["status"] != "ok" for row in rows),
        guide_saw_references=bool(inputs.guide and settings.for_training),
        settings=settings.stored(),
        graded=scale.graded,
    )


def _verified(rows: Iterable[LogRow], inputs: SearchInputs) -> Iterator[LogRow]:
    """Right answers, or their traces, to train on. A cut-off one would teach a model to stop."""
    searches = {trial.label for trial in inputs.trials if not trial.only_samples}
    seen: set[int] = set()
    for row in rows:
        response = reply_of(rollout_in(row, row.get("trace") or row["response"]))
        key = derive_seed(row["group"], response)
        is_fit = row["score"]["correct"] and row["stop_reason"] != "length"
        if row["trial"] in searches and is_fit and key not in seen:
            seen.add(key)
            yield {
                **{name: row[name] for name in ("id", "prompt", "reference")},
                "response": response,
                "found_by": row["trial"],
                "guide_saw_reference": inputs.settings.for_training,
            }
