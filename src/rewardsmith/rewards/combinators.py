"""Rewards made of several others: sum, product, ensemble, gate, cascade, route and with-steps."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import BeforeValidator, Field, NonNegativeFloat

from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.grouping import group_by
from rewardsmith.core.records import Abstention, Group, Score, Task
from rewardsmith.core.registry import names_code
from rewardsmith.core.reward import Reward
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.composite import Composite, Wrapper, added, score_chosen
from rewardsmith.rewards.loading import InnerReward, load_reward

Combination = Literal["mean", "worst", "uncertainty"]
Rule = Literal["first", "all", "any"]
_RULES = get_args(Rule)
_KINDS = ("verdict", "grade", "preference")  # each says less about rightness than the one before


def _by_label(specs: Any) -> dict[str, Any]:
    """A list of rewards under their names, numbered where a name repeats."""
    if not isinstance(specs, list | tuple) or not specs:
        raise ValueError('expected a list of rewards, such as ["math", "format"]')
    labelled: dict[str, Any] = {}
    for position, spec in enumerate(specs, start=1):
        name = spec.get("name") if isinstance(spec, Mapping) else spec
        if not isinstance(name, str):
            name = getattr(spec, "__name__", type(spec).__name__)
        label = name.rpartition(":")[2] if names_code(name) else name
        labelled[f"{label}-{position}" if label in labelled else label] = spec
    return labelled


@dataclass(kw_only=True)
class _Listed(Composite):
    """Holds a list of rewards, each with a weight."""

    rewards: Annotated[dict[str, InnerReward], BeforeValidator(_by_label)]
    weights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        self.weights = self.weights or (1.0,) * len(self.rewards)
        if len(self.weights) != len(self.rewards):
            counts = f"{len(self.weights)} weights for {len(self.rewards)} rewards"
            raise InputError(f"reward.weights: {counts}; give one for each")

    @property
    def members(self) -> Mapping[str, Reward]:
        return self.rewards


@dataclass(kw_only=True)
class _Merged(_Listed):
    """Asks every member about every rollout, and has no value unless they all have one.

    `correct` is a rule for joining the members' verdicts, or the name of the member that decides.
    """

    correct: Rule | str = "all"

    is_sum = False  # whether each member adds its weighted value to the whole

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.correct not in (choices := [*_RULES, *self.rewards]):
            cause = f"{self.correct!r} is no rule and no member. {suggest(self.correct, choices)}"
            raise InputError(f"reward.correct: {cause}")

    @abstractmethod
    def merge(self, values: Sequence[float]) -> float:
        """One value from the members' weighted values."""

    def skips(self, score: Score) -> bool:
        """Whether to leave out this score, which has no value, and merge the other members'."""
        return False

    def deciders(self) -> list[str]:
        """The members whose verdicts decide `correct`."""
        return [self.correct] if self.correct not in _RULES else list(self.rewards)

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        by_member = [member.score_groups(groups) for member in self.rewards.values()]
        deciders = self.deciders()
        return [
            [self._score(scores, deciders) for scores in zip(*rows, strict=True)]
            for rows in zip(*by_member, strict=True)
        ]

    def _score(self, scores: Sequence[Score], deciders: Sequence[str]) -> Score:
        labelled = dict(zip(self.rewards, scores, strict=True))
        counted = {label: s for label, s in labelled.items() if not self.skips(s)} or labelled
        for status in ("error", "unscorable"):
            for label, score in counted.items():
                if score.status == status:
                    return replace(score, reason=f"{label}: {score.reason}")
        weights = dict(zip(self.rewards, self.weights, strict=True))
        weighted = [_scaled(score, weights[label]) for label, score in counted.items()]
        deciding = [counted[label] for label in deciders if label in counted]
        answers = (score.answer for score in (*deciding, *scores) if score.answer is not None)
        merged = Score.of(
            # Sorted, so that not even the rounding depends on the members' order.
            self.merge(sorted(cast(float, score.value) for score in weighted)),
            answer=next(answers, None),
            reason="; ".join(f"{label}: {s.reason}" for label, s in labelled.items() if s.reason),
            parts=_parts_of(counted),
        )
        if merged.value is None:
            return merged
        return replace(
            self._with_verdict(merged, deciding),
            weights={label: weights[label] if self.is_sum else 0.0 for label in counted},
            step_values=added(*(score.step_values for score in weighted)),
            step_ends=max((score.step_ends for score in scores), key=len),
            token_values=added(*(score.token_values for score in weighted)),
        )

    def _with_verdict(self, merged: Score, deciding: Sequence[Score]) -> Score:
        """Scores with no verdict are ignored, and so are preferences if another score has one."""
        judged = [score for score in deciding if score.correct is not None]
        judged = [score for score in judged if score.kind != "preference"] or judged
        judged = judged[:1] if self.correct == "first" else judged
        rule = any if self.correct == "any" else all
        kinds = [score.kind for score in judged or deciding]
        return replace(
            merged,
            correct=rule(score.correct for score in judged) if judged else None,
            kind=max(kinds, key=_KINDS.index, default="grade"),
        )


class SumReward(_Merged):
    """The weighted sum of several rewards."""

    is_sum = True

    def merge(self, values: Sequence[float]) -> float:
        return sum(values)

    def skips(self, score: Score) -> bool:
        return isinstance(score, Abstention)

    def deciders(self) -> list[str]:
        """A penalty, a metric of weight 0 or a bonus for format cannot tell a right answer."""
        if self.correct not in ("all", "any"):
            return super().deciders()
        paid = [
            label for label, weight in zip(self.rewards, self.weights, strict=True) if weight > 0
        ]
        return [label for label in paid if self.rewards[label].reads_task] or paid


@dataclass(kw_only=True)
class PlusReward(SumReward):
    """Adds `rewards`, each times its weight, to `inner`, which alone decides what is correct."""

    inner: InnerReward = field(default_factory=lambda: load_reward("math"))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rewards, self.weights = {"inner": self.inner, **self.rewards}, (1.0, *self.weights)

    def deciders(self) -> list[str]:
        return ["inner"]


class ProductReward(_Merged):
    """The product of several rewards."""

    def merge(self, values: Sequence[float]) -> float:
        return math.prod(values)


@dataclass(kw_only=True)
class EnsembleReward(_Merged):
    """The mean of several reward models, their worst case, or the mean less their disagreement."""

    combine: Combination = "mean"
    variance_weight: NonNegativeFloat = 0.1

    def merge(self, values: Sequence[float]) -> float:
        return combined(values, self.combine, self.variance_weight)


def combined(values: Sequence[float], how: Combination, variance_weight: float) -> float:
    """The three objectives of Coste et al. (2023), "Reward Model Ensembles Help Mitigate
    Overoptimization". The variance is the population's."""
    if how == "worst":
        return min(values)
    mean = fmean(values)
    variance = fmean((value - mean) ** 2 for value in values)
    return mean - variance_weight * variance if how == "uncertainty" else mean


class CascadeReward(_Listed):
    """Asks each reward in turn, and only about the responses that none has accepted (TinyV)."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        standing: list[list[Score | None]] = [[None] * len(group.rollouts) for group in groups]
        for (label, stage), weight in zip(self.rewards.items(), self.weights, strict=True):
            pending = [
                [None if s and s.correct else r for r, s in zip(group.rollouts, row, strict=True)]
                for group, row in zip(groups, standing, strict=True)
            ]
            for row, found in zip(standing, score_chosen(stage, groups, pending), strict=True):
                for index, score in enumerate(found):
                    if score:
                        row[index] = _overrule(row[index], score, label, weight)
        return cast(list[list[Score]], standing)


@dataclass(kw_only=True)
class GateReward(Wrapper):
    """Pays `inner` only for responses that the reward `condition` finds correct."""

    condition: InnerReward
    otherwise: float = 0.0

    @property
    def members(self) -> Mapping[str, Reward]:
        return {"condition": self.condition, "inner": self.inner}  # in the order that they run

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        checks = self.condition.score_groups(groups)
        passed = [
            [r if check.correct else None for r, check in zip(group.rollouts, row, strict=True)]
            for group, row in zip(groups, checks, strict=True)
        ]
        rows = zip(checks, score_chosen(self.inner, groups, passed), strict=True)
        return [list(map(self._score, *row)) for row in rows]

    def _score(self, check: Score, score: Score | None) -> Score:
        if check.value is None:
            return check
        if score is None:
            score = Score.of(self.otherwise, correct=False, reason=check.reason)
        return replace(score, parts={**score.parts, "condition": check.value})


@dataclass(kw_only=True)
class RouteReward(Composite):
    """Picks a reward for each row by its source, or by another column."""

    routes: Annotated[dict[str, InnerReward], Field(min_length=1)]
    default: InnerReward | None = None
    column: str = "source"

    @property
    def members(self) -> Mapping[str, Reward]:
        routes = {f"routes.{key}": reward for key, reward in self.routes.items()}
        return {**routes, "default": self.default} if self.default else routes

    @property
    def columns(self) -> frozenset[str]:
        # A row takes one route, so only what all the routes need is asked of every row.
        common = frozenset.intersection(*(member.columns for member in self.members.values()))
        return common if self.default else common | {self.column}

    @property
    def optional_columns(self) -> frozenset[str]:
        return super().optional_columns | {self.column}

    def context(self, task: Task) -> str:
        reward = self._reward_of(self._route_of(task))
        return reward.context(task) if reward else ""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        batches = group_by(groups, lambda group: self._route_of(group.task))
        scored = {route: iter(self._score(route, batch)) for route, batch in batches.items()}
        return [next(scored[self._route_of(group.task)]) for group in groups]

    def _route_of(self, task: Task) -> str | None:
        key = str(task.column(self.column))
        return key if key in self.routes else None

    def _reward_of(self, route: str | None) -> Reward | None:
        return self.default if route is None else self.routes[route]

    def _score(self, route: str | None, groups: Sequence[Group]) -> list[list[Score]]:
        if reward := self._reward_of(route):
            return reward.score_groups(groups)
        return [[self._unrouted(group.task)] * len(group.rollouts) for group in groups]

    def _unrouted(self, task: Task) -> Score:
        key = str(task.column(self.column) or "")
        return Score.unscorable(f"no route for {self.column} {key!r}. {suggest(key, self.routes)}")


def _overrule(earlier: Score | None, later: Score, label: str, weight: float) -> Score:
    """A later stage's score replaces an earlier one's, unless it is unscorable."""
    if later.status == "unscorable":
        return earlier or later
    if later.value is None:
        return later
    parts = {**(earlier.parts if earlier else {}), **_parts_of({label: later})}
    asked = dict.fromkeys([*(earlier.weights if earlier else ()), label], 0.0)
    return replace(_scaled(later, weight), parts=parts, weights=asked)


def _scaled(score: Score, weight: float) -> Score:
    return replace(
        score,
        value=weight * cast(float, score.value),
        step_values=tuple(weight * value for value in score.step_values),
        token_values=tuple(weight * value for value in score.token_values),
    )


def _parts_of(scores: Mapping[str, Score]) -> dict[str, float]:
    """Each member's own value under its label, and its parts as `label.part`."""
    parts = {}
    for label, score in scores.items():
        parts[label] = cast(float, score.value)
        parts.update({f"{label}.{name}": value for name, value in score.parts.items()})
    return parts


@Traits(provides={"steps", "step-values"})
@dataclass(kw_only=True)
class WithSteps(Wrapper):
    """Keeps the value and verdict of `inner`, and adds the step values of `process`."""

    process: InnerReward

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        outcomes, steps = self.inner.score_groups(groups), self.process.score_groups(groups)
        judged = [
            score
            for group, scores in zip(groups, steps, strict=True)
            for rollout, score in zip(group.rollouts, scores, strict=True)
            if score.value is not None and rollout.text.strip()
        ]
        if judged and not any(score.step_ends for score in judged):
            raise InputError(
                "the reward named as `process` scores whole responses, not their steps. "
                "Name a process model that `rewardsmith fit` saved, or a judge of steps"
            )
        return [list(map(_joined, *rows)) for rows in zip(outcomes, steps, strict=True)]


def _joined(outcome: Score, steps: Score) -> Score:
    if outcome.value is None:
        return outcome
    if steps.value is None:
        return replace(steps, reason=f"the process reward: {steps.reason}")
    parts = {**outcome.parts, "process": steps.value}
    return replace(outcome, parts=parts, step_values=steps.step_values, step_ends=steps.step_ends)
