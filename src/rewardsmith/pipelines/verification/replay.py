"""Takes the logged steps again, with the run's own learner, and compares the weights.

Nothing is sampled and no reward is asked: the log has each token and its advantage. So a replay
differs from the run only by rounding. Where it differs at all, a second replay with other
arithmetic measures how much rounding can explain.
"""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from torch import OutOfMemoryError, Tensor

from rewardsmith.algorithms.outcomes import Outcomes, padded
from rewardsmith.core.errors import DivergedError
from rewardsmith.core.grouping import group_by
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.registry import names_code
from rewardsmith.core.settings import Part
from rewardsmith.core.traits import traits_of
from rewardsmith.models.optimizer import Optimizer
from rewardsmith.models.policy import Actor, Policy
from rewardsmith.models.saving import load_training_state
from rewardsmith.pipelines.verification.logged_run import (
    UPDATE_HOOKS,
    LoggedRun,
    LoggedStep,
    Weights,
    copied_weights,
)
from rewardsmith.pipelines.verification.result import OUT_OF_MEMORY, REPLAY, Check, Span, Status
from rewardsmith.pipelines.verification.texts import logged_groups
from rewardsmith.runs.folder import reading
from rewardsmith.runs.rows import LogRow
from rewardsmith.training.hooks import Starts
from rewardsmith.training.learner import Learner
from rewardsmith.training.method import Method, build_method
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.staleness import allowing_staleness
from rewardsmith.training.watching.updates import NO_DENOISING, advantages_in, weight_sample

logger = logging.getLogger(__name__)

# Errors are distances from the run's weights, as shares of how far the span moved them.
EXACT = 1e-3
MOST_PASSED, LEAST_FAILED = 0.15, 0.05
PASSED_ROUNDINGS, FAILED_ROUNDINGS = 3, 5  # multiples of the distance between two replays
# The optimizer's state follows the last few gradients, so rounding shows more in it.
STATE_ERRORS = 10  # multiples of the weights' error

_PROGRESS_EVERY = 10
# The work of these kinds of part is in the log.
_LOGGED: dict[str, list[Part]] = {"prepare": [], "selectors": [], "auxiliaries": []}
_PLACEHOLDERS = {"source": "shuffled", "rollout": "flat", "advantage": "reward-itself"}


class CannotReplayError(Exception):
    """Its text says why."""


def check_replay(run: LoggedRun, span: Span, budget: int, *, trust_code: bool) -> Check:
    """Of a span that is longer than the budget, the first steps are compared with the log's
    sample of the weights. That can contradict the log, but says nothing of the checkpoint."""
    part = Span(span.before, min(span.after, span.before + budget))
    beyond = f"`--steps {max(run.checkpoints)}` replays the whole run"
    if part != span and not (budget and {*part} <= run.samples.keys()):
        return Check(REPLAY, "undecided", f"not replayed: {beyond}.", span=span)
    try:
        status, sentence, figures = _compare(run, part, _method(run.settings, trust_code))
    except CannotReplayError as reason:
        return Check(REPLAY, "undecided", f"not replayed: {reason}.", span=span)
    except OutOfMemoryError:
        return Check(REPLAY, "undecided", f"not replayed: {OUT_OF_MEMORY}.", span=span)
    if part != span:
        status = "failed" if status == "failed" else "undecided"
        sentence = f"over {part} alone, by the logged sample of the weights, {sentence}. {beyond}"
    return Check(REPLAY, status, f"{sentence}.", figures, span)


def status_of(error: float, rounding: float) -> Status:
    if error <= max(EXACT, min(PASSED_ROUNDINGS * rounding, MOST_PASSED)):
        return "passed"
    return "failed" if error > max(LEAST_FAILED, FAILED_ROUNDINGS * rounding) else "undecided"


def distance(first: Weights, second: Weights) -> float:
    return math.hypot(*(float((first[name] - second[name]).double().norm()) for name in first))


def state_error(ours: Weights, theirs: Weights) -> float:
    """The mean of |a − b| / (|a| + |b|) over the optimizer's state. Adam divides one moment by the
    other, so a small value matters as much as a large one."""
    total = count = 0.0
    for name in (name for name in {*ours, *theirs} if not name.startswith("weight/")):
        known = [side[name].cpu().float() for side in (ours, theirs) if name in side]
        first, second = known[0], known[1] if known[1:] else 0 * known[0]
        if first.shape != second.shape:
            return 1.0
        shares = (first - second).abs() / (first.abs() + second.abs() + 1e-37)
        total, count = total + float(shares.nan_to_num(1).sum()), count + shares.numel()
    return total / (count or 1)


def _compare(run: LoggedRun, span: Span, method: Method) -> tuple[Status, str, dict[str, float]]:
    is_whole = span.after in run.checkpoints
    before, after = (run.weights(step) if is_whole else {"": run.samples[step]} for step in span)

    def weights_of(policy: Actor) -> Weights:
        return copied_weights(policy) if is_whole else {"": weight_sample(policy.trainable)}

    state = _replay(run, run.policy_at(0), method, span)
    # The next span starts from this checkpoint's moments, and forged ones could lead anywhere.
    has_next = is_whole and span.after < max(run.checkpoints)
    drift = state_error(state, run.tensors(span.after)) if has_next else 0.0
    del state  # a second replay needs its memory
    first = weights_of(run.policy)
    moved = max(distance(before, after), distance(before, first)) or 1.0
    error = distance(first, after) / moved

    def rounding() -> float:
        logger.info("replaying again with other arithmetic, to measure rounding")
        other = {"precision": "float32", "fast": not run.settings.model.fast}
        if "bfloat16" in {run.precisions.get(step) for step in span.steps}:
            other["precision"] = "float32" if run.policy.hardware.is_half else "bfloat16"
        _replay(run, policy := run.load(**other), method, span)
        return distance(first, weights_of(policy)) / moved

    status, sentence, figures = _status_and_sentence(error, rounding, run.doubt)
    if status == "passed" and drift > STATE_ERRORS * max(error, EXACT):
        status = "undecided"
        sentence += f", but the optimizer's state in the checkpoint differs by {drift:.0%}"
    return status, sentence, figures


def _status_and_sentence(
    error: float, measure_rounding: Callable[[], float], doubt: str
) -> tuple[Status, str, dict[str, float]]:
    if error <= EXACT:
        how = f"to {error:.1g} of their change" if error else "bit for bit"
        return "passed", f"the weights are reproduced {how}", {"error": error}
    sentence = f"the weights differ by {error:.1%} of their change"
    if doubt and error > MOST_PASSED:
        return "undecided", f"{sentence}, but {doubt}", {"error": error}
    status = status_of(error, rounding := measure_rounding())
    sentence += f", and two replays differ by {rounding:.2%} from rounding"
    if status == "failed" and doubt:
        status, sentence = "undecided", f"{sentence}, but {doubt}"
    return status, sentence, {"error": error, "rounding": rounding}


def _method(settings: TrainSettings, trust_code: bool) -> Method:
    """The parts that make a gradient of tokens and their advantages."""
    terms = [settings.objective, settings.aggregation, *settings.weightings, *settings.losses]
    for part in [*terms, settings.kl.estimator]:
        if names_code(part.name) and not trust_code:
            raise CannotReplayError(f"it needs {part.name}, which only `--trust-code` imports")
    placeholders = {kind: Part(name=name) for kind, name in _PLACEHOLDERS.items()}
    method = build_method(settings.model_copy(update={**_LOGGED, **placeholders}))
    built = [method.objective, method.aggregation, *method.weightings, *method.losses]
    for part, made in zip(terms, built, strict=True):
        if isinstance(made, (Starts, *UPDATE_HOOKS)) or {*traits_of(made).models} - {"reference"}:
            raise CannotReplayError(f"`{part.name}` needs more than the log holds")
    return allowing_staleness(method, settings)


@dataclass
class _LoggedAdvantage:
    rows: Sequence[Sequence[float]] = ()

    def __call__(self, outcomes: Outcomes) -> Tensor:
        return padded(self.rows, outcomes.mask.shape[1])


class _LoggedRates(Optimizer):
    """A resume may have changed the rate or the length of its schedule."""

    rates: Mapping[int, float]

    def learning_rate(self, step: int) -> float:
        return self.rates.get(step, 0.0)


def _replay(run: LoggedRun, policy: Actor, method: Method, span: Span) -> Weights:
    """The policy has the starting weights, and is left with those after the span. Returns what a
    checkpoint would then hold."""
    if not isinstance(policy, Policy):
        raise CannotReplayError(NO_DENOISING)
    settings, advantage = run.settings, _LoggedAdvantage()
    if settings.kl.in_reward:  # the logged advantages include it
        settings = settings.model_copy(update={"kl": settings.kl.model_copy(update={"weight": 0})})
    is_compared = settings.kl.weight or any(traits_of(p).models for p in method.parts().values())
    reference = policy.frozen(is_reference=True) if is_compared else None
    learner = Learner(policy, reference, replace(method, advantage=advantage), settings)
    optimizer = _LoggedRates(policy.trainable, settings.optimizer, settings.steps)
    optimizer.rates = run.rates
    if span.before:
        load_training_state({"policy": optimizer}, run.checkpoints[span.before])
    try:
        for step in run.steps(span):
            if (step.number - span.before) % _PROGRESS_EVERY == 1:
                logger.info("replaying step %d, of %s", step.number, span)
            policy.version = step.number - 1
            with reading(run.folder.updates.path):
                groups, advantage.rows = _trained_in(step, policy, settings)
                batch = learner.assign_credit(groups)
            learner.update(batch, learner.backpropagate(batch), optimizer, step.number)
    except DivergedError:
        raise CannotReplayError("the logged data gives a gradient that is not finite") from None
    finally:
        optimizer.discard_gradient()
    return optimizer.tensors()


def _trained_in(
    step: LoggedStep, policy: Policy, settings: TrainSettings
) -> tuple[list[Group], list[list[float]]]:
    """The groups, and the advantage of each token of each of their rollouts."""
    if "groups" in step.update:
        tables = step.update["groups"]
        return logged_groups(tables, policy), [*advantages_in(tables)]
    if step.update or any("turns" in row or media_in(row["prompt"]) for row in step.rows):
        reason = step.update.get("withheld", "its token ids were not logged")
        raise CannotReplayError(f"in step {step.number}, {reason}")
    trained = (row for row in step.rows if row["advantage"] is not None)
    by_group = group_by(trained, lambda row: row["group"]).values()
    groups = [_encoded(rows, policy, settings) for rows in by_group]
    pairs = zip(groups, by_group, strict=True)
    return groups, [
        [row["advantage"]] * rollout.length
        for group, rows in pairs
        for rollout, row in zip(group.rollouts, rows, strict=True)
    ]


def _encoded(rows: Iterable[LogRow], policy: Policy, settings: TrainSettings) -> Group:
    """From the text that version 0.1 logged. The same text may have been sampled as other ids."""

    def rollout(row: LogRow) -> Rollout:
        if settings.rollout.name.startswith("given"):
            return policy.replied(row["prompt"], row["response"])
        ending = (policy.codec.end_id,) if row["stop_reason"] == "end" else ()
        ids = (*policy.codec.encode_text(row["response"]), *ending)
        return policy.written(policy.encode(row["prompt"]), ids)

    rollouts = tuple(map(rollout, rows))
    return Group(Task(), rollouts, scores=(Score.of(0),) * len(rollouts))
