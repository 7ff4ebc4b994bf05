"""`rewardsmith.evaluate`, and the one way into an evaluation that it shares with the command."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from rewardsmith.core.errors import InputError, RewardsmithError
from rewardsmith.core.notices import showing_notices
from rewardsmith.core.settings import Layer, is_set, python_layers
from rewardsmith.core.text import excerpt
from rewardsmith.evaluation.bounds import check_errors, overall_bounds
from rewardsmith.evaluation.collecting import EvalCollector
from rewardsmith.evaluation.inputs import EvalInputs, load_inputs, stack_settings
from rewardsmith.evaluation.measuring import Counts, Evaluation, MetricSet, estimate_all
from rewardsmith.evaluation.problems import gather, main_decoding, split_keys
from rewardsmith.evaluation.wording import headline
from rewardsmith.runs.job import SUMMARY, Job, out_of
from rewardsmith.runs.rows import LogRow

logger = logging.getLogger(__name__)


def evaluate(
    model: Any = None,
    *,
    data: Any = None,
    reward: Any = None,
    judge: Any = None,
    resume: bool = False,
    **settings: Any,
) -> Evaluation:
    """Sample a model, or without one rescore the data's responses, as `rewardsmith eval` does.

    `model`, `data`, `reward` and `judge` each take a name, a table of settings, or the thing
    itself: an object with `respond`, a list of rows, a function. Other keywords are settings,
    such as `by="source"`, `out="folder"` or `sampling={"group_size": 16}`.
    """
    parts = {"model": model, "data": data, "reward": reward, "judge": judge}
    layers = python_layers(parts, settings)
    with showing_notices(unless_configured=True):
        return evaluate_from_layers(layers, resume=resume)


def evaluate_from_layers(layers: Sequence[Layer], *, resume: bool) -> Evaluation:
    job = Job("evaluation", out_of(layers), resume=resume)
    if resume and not job.progress and not is_set("data", layers):
        raise InputError(f"{job.path} holds no evaluation to resume")
    evaluation = carry_out(inputs := load_inputs(stack_settings(layers, job)), job)
    if caveat := inputs.caveat():
        logger.warning("warning: %s", caveat)
    return evaluation


def carry_out(inputs: EvalInputs, job: Job) -> Evaluation:
    job.check(origin := inputs.origin())
    is_whole = job.done == len(inputs.items)
    if begins_again := job.is_from_first_version and not inputs.settings.model:
        # Responses are now grouped otherwise, so a rescoring that was under way begins again.
        is_whole = (job.path / SUMMARY).is_file()
    with inputs.reward, ExitStack() as opened:
        collector = EvalCollector(inputs) if is_whole else EvalCollector.open(inputs, opened)
        with job.claim(replace(origin, settings=collector.inputs.settings), [inputs.reward]):
            if not is_whole:
                if begins_again:
                    job.restart()
                collector.collect(job)
    evaluation = _summarize(collector.inputs, job)
    job.save_summary(asdict(evaluation))
    return evaluation


def _summarize(inputs: EvalInputs, job: Job) -> Evaluation:
    problems, settings = gather(job.samples), inputs.settings
    kept = f"To score them by another reward: rewardsmith eval --data {job.path} --reward R"
    if not any(problem.samples for problem in problems.values()):
        reason = excerpt(next(iter(job.samples))["score"]["reason"], 300)
        raise RewardsmithError(f"no response could be scored: {reason}. {kept}")
    check_errors(problems, settings.monitors.max_error_rate, kept)
    metrics, decoding = MetricSet.of(problems), main_decoding(problems)
    measures, graded = metrics.measure(problems), metrics.is_graded
    figures = estimate_all(measures, problems)
    bounds = overall_bounds(problems, decoding, graded=graded)
    splits = {
        column: {
            value: part
            for value, keys in split_keys(problems, column).items()
            if (part := estimate_all(measures, keys))
        }
        for column in settings.by
    }
    stored = settings.stored()
    return Evaluation(
        out=str(job.path),
        name=stored.get("model", stored["data"])["name"],
        problems=len(problems),
        counts=_count(job.samples),
        figures=figures,
        splits=splits,
        settings=stored,
        sentence=headline(figures, decoding, graded, bounds),
        graded=graded,
        bounds=bounds,
    )


def _count(rows: Iterable[LogRow]) -> Counts:
    tally = Counter(
        "unjudged" if row.get("sound", False) is None else row["score"]["status"] for row in rows
    )
    return Counts(tally.total(), tally["error"], tally["unscorable"], tally["unjudged"])
