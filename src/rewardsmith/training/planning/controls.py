"""Controls: the same recipe on a reward that says little, to see what the real one explains.

The rewards follow Shao et al. 2025, "Spurious Rewards".
"""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from rewardsmith.core import intervals
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.intervals import Estimate
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import Reward, score_all
from rewardsmith.evaluation.measuring import MetricSet
from rewardsmith.evaluation.problems import Problems, accuracy, gather, mean_reward
from rewardsmith.evaluation.stored import open_stored
from rewardsmith.evaluation.wording import counted, number
from rewardsmith.rewards.consensus.voting import answer_in, votes_among, winner
from rewardsmith.rewards.loading import load_reward
from rewardsmith.rollouts.shapes import Round, flat
from rewardsmith.runs.folder import RunFolder
from rewardsmith.training.method import build_method
from rewardsmith.training.planning.plan import Plan
from rewardsmith.training.setup.inputs import TrainInputs
from rewardsmith.training.setup.settings import TrainSettings
from rewardsmith.training.swapping import SWAPPED_MEDIA, swapped_log

logger = logging.getLogger(__name__)


def control_plan(plan: Plan, name: str) -> Plan:
    """The run again, with fresh parts and from the same weights. No monitor stops it."""
    monitors = plan.settings.monitors.model_copy(update={"stop_on": []})
    only_at_the_end = plan.settings.eval.model_copy(update={"every": 0})
    changes = {"stand_in": name, "controls": [], "trackers": []}
    settings = plan.settings.model_copy(
        update={**changes, "monitors": monitors, "eval": only_at_the_end}
    )
    model = replace(plan.model, loaded=copy.deepcopy(plan.model.loaded))
    return replace(plan, settings=settings, method=build_method(settings), model=model, trackers=[])


@dataclass(frozen=True)
class _Control:
    """What a control gives a comparison."""

    start: Problems | None  # None if it starts where the run does
    end: Problems
    cause: str = "the real reward"  # what the run has and the control lacks
    refusal: str = ""


def _open_control(folder: RunFolder, name: str, steps: Sequence[int]) -> _Control:
    if name != SWAPPED_MEDIA:
        return _Control(None, open_stored(folder.control(name).path).problems())
    logs = [swapped_log(folder, step) for step in steps]
    start, end = (gather(log) if log.path.is_file() else {} for log in logs)
    refusal = "" if start and end else f"The {name} control must be named when a run starts."
    return _Control(start, end, "the right media", refusal)


def compare_with_control(folder: RunFolder, name: str) -> dict[str, Any]:
    """Gains in accuracy or mean reward, paired by task, and the share that the control lacks."""
    own = open_stored(folder.path, 0), open_stored(folder.path)
    control = _open_control(folder, name, [each.step or 0 for each in own])
    first, last = (each.problems() for each in own)
    sides = [first, last, first if control.start is None else control.start, control.end]
    graded = MetricSet.of(*sides).is_graded
    measure, limit = (mean_reward, math.inf) if graded else (accuracy, 1.0)
    values = [
        {key: measure(each.samples) for key, each in side.items() if each.samples} for side in sides
    ]
    shared = [key for key in values[0] if all(key in column for column in values)]
    record: dict[str, Any] = {"name": name, "out": str(folder.control(name).path), "graded": graded}
    if not shared:
        unscored = f"No response has a score to set against the {name} control: name a grader."
        sentence = control.refusal or unscored
        return (
            record | dict.fromkeys(("gain", "control_gain", "explained")) | {"sentence": sentence}
        )
    before, after, start, end = ([column[key] for key in shared] for column in values)
    gain = intervals.difference(before, after, limit=limit)
    control_gain = intervals.difference(start, end, limit=limit)
    gains = [a - b for a, b in zip(after, before, strict=True)]
    explained = intervals.ratio(
        [g - (e - s) for g, s, e in zip(gains, start, end, strict=True)], gains
    )
    explained = explained if gain.low > 0 else None
    stated = _gains(name, control.cause, gain.value, control_gain.value, graded)
    sentence = _sentence(stated, control.cause, explained, len(shared))
    apart = first, last, control.start or {}, control.end
    if errors := sum(problem.errors("sampled") for side in apart for problem in side.values()):
        sentence = (
            f"Leaving out {counted(errors, 'response')} that the reward failed on: {sentence}"
        )
    return record | {
        "gain": gain.value,
        "control_gain": control_gain.value,
        "explained": explained and asdict(explained),
        "sentence": sentence,
    }


def _gains(name: str, cause: str, real: float, control: float, graded: bool) -> str:
    if graded:
        start = f"Mean reward changed by {number('reward', real, '+z')}"
        other = number("reward", control, "+z")
    else:
        start = f"Sampled accuracy changed by {100 * real:+.1f} points"
        other = f"{100 * control:+.1f}"
    return f"{start} with {cause} and by {other} with the {name} control"


def _sentence(gains: str, cause: str, explained: Estimate | None, tasks: int) -> str:
    if tasks == 1:
        return f"{gains}. The share that {cause} explains needs more than one held-out task."
    if explained is None:
        return f"{gains}: there is no detectable gain to explain."
    if explained.low <= 0:
        return f"{gains}: {cause} did not detectably beat it."
    return (
        f"{gains}: {cause} explains {explained.value:.0%} of the gain "
        f"(95% interval {explained.low:.0%} to {explained.high:.0%})."
    )


@dataclass
class Rescored(Reward):
    """A value worked out from the real reward's score, for each response that it could judge."""

    real: Reward
    value_of: Callable[[Rollout, Score, Task], float]

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [
            [
                self._rescore(r, s, group.task)
                for r, s in zip(group.rollouts, group.scores, strict=True)
            ]
            for group in score_all(self.real, groups)
        ]

    def _rescore(self, rollout: Rollout, score: Score, task: Task) -> Score:
        if score.status != "ok":
            return score
        # The verdict goes too, since some methods train on nothing else.
        paid = Score.of(self.value_of(rollout, score, task))
        return replace(score, value=paid.value, correct=paid.correct, kind=paid.kind)


def _has_answer(rollout: Rollout, score: Score, task: Task) -> float:
    return float(answer_in(rollout, score, task) is not None)


def _inverted(rollout: Rollout, score: Score, task: Task) -> float:
    """A grade is turned upside down, so that the worst response is paid most."""
    assert score.value is not None
    is_verdict = score.kind == "verdict" and score.correct is not None
    return float(not score.correct) if is_verdict else 1 - score.value


def control_inputs(inputs: TrainInputs, settings: TrainSettings, initial: Round) -> TrainInputs:
    """The inputs of a control. `initial` samples from the model before any training."""
    real = inputs.eval_reward
    match settings.stand_in:
        case "random":
            return replace(inputs, reward=load_reward("random", seed=settings.seed))
        case "format":
            return replace(inputs, reward=Rescored(real, _has_answer))
        case "inverted":
            return replace(inputs, reward=Rescored(real, _inverted))
        case "majority" | "wrong-labels":
            graded = replace(initial, reward=real)  # a method's own reward may give no verdict
            return replace(inputs, tasks=_relabelled(inputs.tasks, settings, graded))
    return inputs


def _relabelled(tasks: Sequence[Task], settings: TrainSettings, initial: Round) -> list[Task]:
    """Tasks whose reference is the model's majority answer; for `wrong-labels`, where it errs."""
    reachable = tasks[: settings.steps * settings.sampling.prompts_per_step]
    logger.info("labelling %d tasks by the untrained model's majority answer", len(reachable))
    voting = replace(initial, group_size=settings.label_samples)
    wrong_only, relabelled = settings.stand_in == "wrong-labels", []
    for group in score_all(initial.reward, flat(reachable, voting)):
        pairs = zip(group.rollouts, group.scores, strict=True)
        answers = [answer_in(*pair, group.task) for pair in pairs]
        verdicts = [bool(score.correct) for score in group.scores]
        won = winner(votes_among(answers, verdicts))
        if won is not None and not (wrong_only and verdicts[won]):
            relabelled.append(replace(group.task, reference=answers[won]))
    if not relabelled:
        raise RewardsmithError(f"the {settings.stand_in} control found no task to relabel")
    return relabelled
