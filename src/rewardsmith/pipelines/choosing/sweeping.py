"""Chooses among training settings by successive halving.

Every run is planned at its full length and only paused, so that its schedules are those of the
whole run, and one that is extended to the end is the very run that `train` would have made.
"""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rewardsmith.core.errors import DivergedError, InputError, RewardsmithError, require
from rewardsmith.core.given import Given
from rewardsmith.core.settings import Layer
from rewardsmith.evaluation.choice import Choice, Standing
from rewardsmith.evaluation.problems import ProblemScores, gather
from rewardsmith.evaluation.stored import open_stored
from rewardsmith.mechanisms.racing import Ranking, rank
from rewardsmith.pipelines.choosing.folder import claimed
from rewardsmith.pipelines.choosing.scores import Scores, in_order
from rewardsmith.pipelines.choosing.settings import Candidate, ChooseSettings
from rewardsmith.pipelines.train import train_from_layers
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.job import Job
from rewardsmith.runs.resuming import Origin
from rewardsmith.training.setup.inputs import check_can_rank, open_inputs
from rewardsmith.training.setup.recipes import run_settings
from rewardsmith.training.setup.settings import TrainSettings

logger = logging.getLogger(__name__)

_LIMITS = (
    "The intervals allow for the choice of held-out tasks, and not for the seed of training. A run "
    "that was dropped did not lead at that step, and might have caught up."
)


@dataclass(frozen=True)
class _Pause:
    """Where a run stands: the steps that it took, and that of the evaluation of its model."""

    steps: int
    evaluated: int = 0
    failure: str | None = None
    caveat: str | None = None


@dataclass(eq=False)
class _SweptRun:
    candidate: Candidate
    layers: list[Layer]
    folder: Path
    length: int
    pause: _Pause = _Pause(0)
    curve: dict[int, float] = field(default_factory=dict)
    standing: Standing | None = None  # in the last round that it finished

    def advance(self, step: int) -> _Pause:
        own = self.candidate
        logger.info("#%d %s: to step %d of %d", own.number, own.name, step, self.length)
        # The reward was audited as the run began.
        again: Layer = {"monitors": {"audit_seconds": 0}} if self.pause.steps else {}
        pause = {"pause_at": step} if step < self.length else {}
        try:
            layers = [*self.layers, again, pause, {"out": self.folder}]
            summary = train_from_layers(layers, resume=True)
        except DivergedError:
            return _Pause(sum(1 for _ in RunFolder(self.folder).metrics), failure="it diverged")
        failure = summary.stopped_by and f"the monitor {summary.stopped_by} stopped it"
        return _Pause(summary.steps, summary.best_step or summary.steps, failure, summary.caveat)

    @property
    def is_rival(self) -> bool:
        return not self.pause.failure and bool(self.standing and self.standing.outcome == "rival")

    def final_standing(self, is_left: bool) -> Standing:
        if self.pause.failure or self.standing is None:
            own = self.candidate
            return Standing(own.number, own.name, own.shown, "failed", self.pause.steps)
        return self.standing if is_left else replace(self.standing, outcome="dropped", gap=None)

    def held_out(self) -> list[ProblemScores]:
        rows = open_stored(self.folder, self.pause.evaluated).rows()
        return [*gather(row for row in rows if row["decoding"] == "sampled").values()]


def choose_by_training(
    settings: ChooseSettings, candidates: Sequence[Candidate], job: Job
) -> Choice:
    require("torch", "transformers", "peft", extra="train")
    each = [run_settings(candidate.layers, resume=False) for candidate in candidates]
    _check(settings, each)
    under = _evaluated_alike(each)
    runs = [
        _SweptRun(candidate, [under, *candidate.layers], candidate.folder(job.path), _length(own))
        for candidate, own in zip(candidates, each, strict=True)
    ]
    longest, warmup = max(run.length for run in runs), max(s.optimizer.warmup_steps for s in each)
    rungs = schedule(len(runs), longest, warmup, settings.budget)
    settings = settings.with_shared(each[0].stored())
    with claimed(job, replace(Origin.of(each[0], data=_data_digest(each[0])), settings=settings)):
        leaders = runs
        for count, step in rungs:
            leaders, scores, ranking = _ranked(_advance(job, leaders[:count], step), runs)
    failed = [run for run in runs if run.pause.failure]
    warnings = [f"#{run.candidate.number} is out: {run.pause.failure}." for run in failed]
    if level := [f"#{run.candidate.number}" for run in runs if run not in leaders and run.is_rival]:
        warnings.append(f"Dropped while level with the leader: {', '.join(level)}.")
    warnings += filter(None, [leaders[0].pause.caveat, _LIMITS, *scores.warnings])
    return Choice(
        out=str(job.path),
        winner=None if ranking.rivals else leaders[0].candidate.shown,
        standings=in_order([run.final_standing(run in leaders) for run in runs]),
        regret=scores.regret(ranking),
        unit="step",
        spent=sum(run.pause.steps for run in runs),
        in_full=sum(run.length for run in runs),
        reused=0,
        graded=scores.graded,
        advice="It would take more held-out tasks, or more eval.samples.",
        warnings=warnings,
        settings=settings.stored(),
    )


def schedule(runs: int, length: int, warmup: int, budget: int | None) -> list[tuple[int, int]]:
    """For each round, how many runs go on and to which step. The last two go to the end.

    Rounds grow by the least whole factor from 2 that keeps within the budget. None ends within the
    warm-up, where the rates have not yet come apart.
    """
    rounds = math.ceil(math.log2(runs))
    counts = [math.ceil(runs / 2**halvings) for halvings in range(rounds)]
    for factor in range(2, length + 3):
        steps = [math.ceil(length / factor**left) for left in reversed(range(rounds))]
        steps = [min(max(step, warmup + 1), length) for step in steps]
        gains = (after - before for before, after in itertools.pairwise([0, *steps]))
        cost = sum(count * gain for count, gain in zip(counts, gains, strict=True))
        if budget is None or cost <= budget:
            return [*zip(counts, steps, strict=True)]
    raise InputError(
        f"a budget of {budget:,} steps is too small: to start {runs} runs, and take two of them "
        f"to step {length:,}, takes {cost:,}. Raise it, or lower --steps"
    )


def _advance(job: Job, runs: Sequence[_SweptRun], step: int) -> list[_SweptRun]:
    """Returns those that are still in."""
    due = [run for run in runs if run.pause.steps < min(step, run.length)]
    pauses = job.map(lambda one: [one[0].advance(min(step, one[0].length))], due, 1, _Pause)
    for run, pause in zip(due, pauses, strict=True):
        run.pause = pause
    if not (left := [run for run in runs if not run.pause.failure]):
        raise RewardsmithError(f"every run that was left failed: see {runs[0].folder.parent}")
    return left


def _ranked(
    runs: Sequence[_SweptRun], every: Sequence[_SweptRun]
) -> tuple[list[_SweptRun], Scores, Ranking]:
    """The runs, best first. These tasks picked them from `every` run, so the bounds count all."""
    rows = [run.held_out() for run in runs]
    ids = [[problem.task.id for problem in row] for row in rows]
    if any(own != ids[0] for own in ids):
        raise InputError("the runs were evaluated on different tasks: has --eval-data changed?")
    scores = Scores.of(rows)
    ranking = rank(scores.table, among=len(every))
    if not ranking.tasks.any():
        raise RewardsmithError("no held-out response could be scored")
    for row, run in enumerate(runs):
        if ranking.tasks[row]:
            run.curve[run.pause.steps] = float(ranking.means[row])
        curve = [*run.curve.items()]
        run.standing = scores.standing(run.candidate, ranking, row, run.pause.steps, curve)
    means = np.nan_to_num(ranking.means, nan=-np.inf)
    order = sorted(range(len(runs)), key=lambda row: (row != ranking.leader, -means[row]))
    return [runs[row] for row in order], scores, ranking


def _check(settings: ChooseSettings, each: Sequence[TrainSettings]) -> None:
    """What can be told of every run before the first begins."""
    from rewardsmith.training.method import build_method  # brings in torch

    first = each[0]
    if not first.eval_data:
        raise InputError("runs are compared on held-out tasks, so --train needs --eval-data")
    if key := next((k for k in settings.vary if k.startswith(("eval", "grader"))), None):
        raise InputError(f"the runs must be evaluated alike, so {key} cannot be varied")
    for own in each:
        if isinstance(own.model.name, Given):
            raise InputError("a loaded model trains in place: name a folder or a hub model instead")
        if own.pause_at or own.controls:
            raise InputError("pause_at and controls are for one run, and not for choose")
        if own.eval_data != first.eval_data:
            raise InputError("the runs' held-out tasks differ: give eval_data's options too")
        if (own.grader or own.reward) != (first.grader or first.reward):
            raise InputError("the runs' rewards differ, so name one that judges: --set grader=R")
        if not own.stages:  # or else they may yet supply an option
            build_method(own)


def _evaluated_alike(each: Sequence[TrainSettings]) -> Layer:
    """An evaluation samples as training does, which would favour a run for its cooler samples."""
    table: dict[str, object] = {"every": 0}
    for key in ("temperature", "max_new_tokens"):
        if len(values := {getattr(own.sampling, key) for own in each}) > 1:
            table[key] = max(values - {None})
    return {"eval": table}


def _data_digest(settings: TrainSettings) -> int:
    """Refuses held-out tasks that nothing can score. With stages, the tasks may not exist yet."""
    if settings.stages:
        return 0
    with open_inputs(settings) as inputs:
        check_can_rank(inputs.eval_reward)
        return inputs.digest()


def _length(settings: TrainSettings) -> int:
    if not settings.epochs:
        return settings.steps
    with open_inputs(settings) as inputs:
        return settings.steps_over(len(inputs.tasks))
