"""Chooses among prompts, models and sampling settings."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from rewardsmith.core.errors import InputError, RewardsmithError, suggest
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Layer, flattened
from rewardsmith.core.text import excerpt
from rewardsmith.data.prompting import fields_in
from rewardsmith.evaluation.choice import Choice, Standing
from rewardsmith.evaluation.inputs import EvalInputs, load_inputs, stack_settings
from rewardsmith.evaluation.settings import EvalSettings
from rewardsmith.mechanisms.arrays import Floats
from rewardsmith.mechanisms.factor_search import Combination, q_learning
from rewardsmith.mechanisms.racing import Counts, check_budget, race, rank
from rewardsmith.pipelines.choosing.earlier import open_earlier
from rewardsmith.pipelines.choosing.folder import claimed
from rewardsmith.pipelines.choosing.scores import in_order
from rewardsmith.pipelines.choosing.settings import Candidate, ChooseSettings
from rewardsmith.pipelines.choosing.trials import Trials
from rewardsmith.runs.job import Job
from rewardsmith.runs.resuming import Origin
from rewardsmith.runs.saved_models import locate_model
from rewardsmith.training.setup.settings import TrainSettings

_VARIABLE = ("model", "data", "prepare", "sampling")
_ONLY_FOR_EVAL = ("judge", "reasoning", "by", "step", "quality_threshold")
_CURVE_POINTS = 24


def choose_by_evaluating(
    settings: ChooseSettings, candidates: Sequence[Candidate], job: Job
) -> Choice:
    each, earlier = _settings_of(settings, candidates), [*open_earlier(settings.earlier)]
    first = load_inputs(each[0])
    with first.reward:
        inputs = _inputs_of(first, each)
        settings = settings.with_shared(each[0].stored())
        origin = Origin(settings, {"data": derive_seed(*(item.key for item in first.items))})
        with closing(Trials(candidates, inputs, job.path)) as trials, claimed(job, origin):
            warnings = trials.start(earlier)
            if settings.earlier and not earlier:
                warnings.append("Nothing was reused: the earlier folders hold no model's samples.")
            search = _race if settings.search == "race" else _q_learning
            counts = search(settings, trials)
            warnings += dict.fromkeys(filter(None, (own.caveat() for own in inputs)))
            return _conclude(settings, trials, counts, warnings, str(job.path))


def _settings_of(settings: ChooseSettings, candidates: Sequence[Candidate]) -> list[EvalSettings]:
    """With every check that needs neither the data nor a model."""
    _check_varied(settings)
    _check_keys(candidates[0].layers)
    each = [stack_settings([{"sampling": {"group_size": 1}}, *c.layers]) for c in candidates]
    for own in each:
        locate_model(own.model)  # a mistyped folder should not come to light after hours
        if own.reward != each[0].reward:
            raise InputError("the candidates' data bring different rewards: name one with --reward")
    return each


def _check_varied(settings: ChooseSettings) -> None:
    for key in settings.vary:
        if key.partition(".")[0] not in _VARIABLE:
            raise InputError(
                f"{key} cannot be varied: candidates differ in their {', '.join(_VARIABLE)}. "
                "For a setting of training, add --train"
            )
    for template in settings.vary.get("data.template", ()):
        if template and isinstance(template, str) and not fields_in(template):
            raise InputError(f"the prompt {excerpt(template)!r} needs {{prompt}} for the question")


def _check_keys(layers: Sequence[Layer]) -> None:
    given = {key for layer in layers for key in layer}
    for key in sorted(given - EvalSettings.model_fields.keys()):
        if key in TrainSettings.model_fields:
            raise InputError(f"{key} is a setting of training, so it needs --train")
        known = [*EvalSettings.model_fields, *ChooseSettings.model_fields]
        raise InputError(f"unknown setting {key!r}. {suggest(key, known)}")
    tables = [dict(flattened(layer)) for layer in layers]
    named = {key.removesuffix(".name") for table in tables for key in table}
    for key in ("model", *(() if "environment" in given else ["data"])):
        if key not in named:
            raise InputError(f"--{key} is missing")
    if unused := next((key for key in _ONLY_FOR_EVAL if key in given), None):
        raise InputError(f"{unused} has no effect on choose, which goes by the mean reward")


def _inputs_of(first: EvalInputs, each: Sequence[EvalSettings]) -> list[EvalInputs]:
    """They share one reward, and those that word the tasks alike share those too."""
    wordings, inputs = [first], []
    for own in each:
        wording = own.data, own.prepare
        alike = (w for w in wordings if (w.settings.data, w.settings.prepare) == wording)
        if (found := next(alike, None)) is None:
            wordings.append(found := first.reloaded(own))
        inputs.append(replace(found, settings=own))
    return inputs


def _race(settings: ChooseSettings, trials: Trials) -> Counts:
    budget = math.inf if settings.budget is None else settings.budget
    run = partial(race, trials.measure, trials.prices(), budget, paid=trials.paid())
    if len({trial.model_key for trial in trials.each if trial.is_local}) > 1:
        # Each change of model loads weights, so there are fewer rounds, and larger ones.
        return run(first=32, growth=2)
    return run()


def _q_learning(settings: ChooseSettings, trials: Trials) -> Counts:
    """Every candidate that is tried gets the same tasks: as many as the budget allows."""
    tries = max(2, round(settings.share * len(trials.each)))
    price, tasks = max(trial.price for trial in trials.each), len(trials.order)
    if settings.budget is not None:
        check_budget(np.full((tries, 1), float(price)), settings.budget)
        tasks = min(tasks, settings.budget // (tries * price))
    counts = np.zeros(len(trials.each), dtype=np.int64)

    def score(combination: Combination) -> float:
        counts[row := np.ravel_multi_index(combination, settings.levels)] = tasks
        scored = _known(trials.measure(counts)[row])
        return float(scored.mean()) if len(scored) else math.nan

    seed = derive_seed(trials.each[0].inputs.settings.seed, "q-learning")
    q_learning(settings.levels, score, tries, seed)
    return counts


def _conclude(
    settings: ChooseSettings, trials: Trials, counts: Counts, warnings: list[str], out: str
) -> Choice:
    scores = trials.scores(counts)
    ranking = rank(scores.table, counts)
    if not ranking.tasks.any():
        [problem, *_] = (p for trial in trials.each for p in trial.problems.values())
        reason = excerpt(problem.unscored[0].reason, 300)
        raise RewardsmithError(f"no response could be scored: {reason}")
    standings = [
        scores.standing(t.candidate, ranking, row, t.spent, _curve(scores.table[row]))
        if counts[row]
        else Standing(t.candidate.number, t.candidate.name, t.candidate.shown, "untried")
        for row, t in enumerate(trials.each)
    ]
    if not counts.all():
        tried = f"{np.count_nonzero(counts)} of the {len(counts)} candidates"
        warnings.append(f"Only {tried} were tried, and the verdict is among those.")
    has_tasks_left = counts[[ranking.leader, *ranking.rivals]].min() < len(trials.order)
    more = "Raise --budget" + (" and add --resume" if settings.may_change("budget") else "")
    asked = zip(trials.each, counts, strict=True)
    return Choice(
        out=out,
        winner=None if ranking.rivals else standings[ranking.leader].settings,
        standings=in_order(standings),
        regret=scores.regret(ranking),
        unit="response",
        spent=sum(trial.spent for trial in trials.each),
        in_full=sum(trial.price for trial in trials.each) * len(trials.order),
        reused=sum(t.reused.get(slot, 0) for t, count in asked for slot in trials.order[:count]),
        graded=scores.graded,
        advice=f"{more}." if has_tasks_left else "They have had every task, so it takes more data.",
        warnings=warnings + scores.warnings,
        settings=settings.stored(),
    )


def _curve(row: Floats) -> list[tuple[int, float]]:
    """The mean so far, at some numbers of tasks."""
    if not len(scored := _known(row)):
        return []
    sizes = np.unique(np.geomspace(min(8, len(scored)), len(scored), _CURVE_POINTS).round())
    return [(size, float((scored[:size] / size).sum())) for size in sizes.astype(int).tolist()]


def _known(row: Floats) -> Floats:
    return row[~np.isnan(row)]
