"""Process models that say of each step how likely it is to be right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Group, Score
from rewardsmith.core.reward import Reward
from rewardsmith.core.settings import Part
from rewardsmith.data.traces import has_steps, step_labels
from rewardsmith.reward_models.heads import blank_head
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.passages import States
from rewardsmith.reward_models.process import monte_carlo
from rewardsmith.reward_models.process.base import StepModel
from rewardsmith.reward_models.process.solutions import (
    Compared,
    Labels,
    Solution,
    by_group,
    first_wrong_step,
    from_row,
    graded,
)
from rewardsmith.reward_models.result import Figures
from rewardsmith.rewards.loading import load_reward
from rewardsmith.rewards.steps import Aggregate, Separator

_ERRORS = ("math", "consistency")


@dataclass(kw_only=True)
class StepClassifier(StepModel):
    """A process reward model, on the rows' step labels or on labels from Monte Carlo rollouts.

    From `completions` of each step, a label is whether any ends right ("hard", as in Math-Shepherd,
    Wang et al. 2024), the share that do ("soft"), or whether that share keeps `min_progress` of the
    one before ("progress", as in GenPRM, Zhao et al. 2025). "reward" takes the reward's own.
    """

    needs_causal = False

    aggregate: Aggregate = "min"
    labels: Literal["hard", "soft", "progress", "reward"] = "hard"
    completions: PositiveInt = 8
    min_progress: PositiveFloat = 0.8

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt", "steps"})

    @property
    def learns_verdicts(self) -> bool:
        return self.labels != "reward"

    def solutions(self, material: Material) -> list[Solution]:
        if material.reward is None:
            return [from_row(row, self.separator) for row in material.rows]
        if self.labels == "reward":
            return _with_step_values(graded(material, self.separator))
        with material.round().sampler.prefix_cache():
            solutions = graded(material, self.separator)
            found = monte_carlo.chances(solutions, material, self._counts(solutions))
        return [s.labelled(step=self._labels(v)) for s, v in zip(solutions, found, strict=True)]

    def figures(self, solutions: Sequence[Solution], compared: Sequence[Compared]) -> Figures:
        found = first_wrong_step(solutions, compared, self.threshold)
        return {**super().figures(solutions, compared), "first_wrong_step": found}

    def _counts(self, solutions: Sequence[Solution]) -> list[int]:
        """A ratio of small chances is noisy, so GenPRM completes harder problems more often."""
        if self.labels != "progress":
            return [self.completions] * len(solutions)
        rates = {group[0].group: fmean(s.outcome for s in group) for group in by_group(solutions)}
        return [
            self.completions * (4 if rate < 0.1 else 2 if rate < 0.9 else 1)
            for rate in (rates[solution.group] for solution in solutions)
        ]

    def _labels(self, chances: Labels) -> Labels:
        if self.labels == "progress":
            return monte_carlo.relative_progress(chances, self.min_progress)
        return [c if c is None or self.labels == "soft" else float(c > 0) for c in chances[1:]]


@dataclass(kw_only=True)
class Fover(StepClassifier):
    """A process reward model on proofs whose steps Z3 has checked (FoVer, Kamoi et al. 2025)."""

    defaults = {"reward": "logic"}  # noqa: RUF012

    separator: Separator = "\n"
    labels: Literal["hard", "soft", "progress", "reward"] = "reward"


@dataclass(kw_only=True)
class DuaShepherd(StepModel):
    """A step's value is its chance of being right, times its chance of leading to the answer.

    After Wu et al. 2025. The first is labelled by the rows, or by the step values of `teacher`, or
    failing both by relative progress. The second is labelled by Monte Carlo rollouts.
    """

    aggregate: Aggregate = "min"
    completions: PositiveInt = 8
    teacher: Part | None = None

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {"step": blank_head(width), "potential": blank_head(width)}

    def values(self, states: States, places: Sequence[int]) -> Tensor:
        logits = self.logits(states.hidden[list(places)], {})
        return logits["step"].sigmoid() * logits["potential"].sigmoid()

    def solutions(self, material: Material) -> list[Solution]:
        round = material.round()
        with round.sampler.prefix_cache():
            solutions = self._with_correctness(material, round.reward)
            found = monte_carlo.chances(solutions, material, [self.completions] * len(solutions))
        return [
            solution.labelled(
                step=solution.labels.get("step") or monte_carlo.relative_progress(chances, 0.8),
                potential=chances[1:],
            )
            for solution, chances in zip(solutions, found, strict=True)
        ]

    def _with_correctness(self, material: Material, grader: Reward) -> list[Solution]:
        if has_steps(material.rows[0].task):
            given = [replace(from_row(r, self.separator), group=r.location) for r in material.rows]
            scored = zip(given, _scores(material, grader, given), strict=True)
            return [replace(s, score=score) for s, score in scored if score.value is not None]
        solutions = graded(material, self.separator)
        if self.teacher is None:
            return solutions
        with load_reward(self.teacher) as teacher:
            return _with_step_values(solutions, _scores(material, teacher, solutions))


def _scores(material: Material, reward: Reward, solutions: Sequence[Solution]) -> list[Score]:
    groups = [Group(solution.task, (solution.rollout,)) for solution in solutions]
    return [group.scores[0] for group in material.scored(reward, groups)]


def _with_step_values(
    solutions: Sequence[Solution], scores: Sequence[Score | None] = ()
) -> list[Solution]:
    """The solutions with a reward's steps and its values as labels. By default, the grader's."""
    labelled = [
        replace(solution, ends=score.step_ends, labels={"step": score.step_values})
        for solution, score in zip(solutions, scores or [s.score for s in solutions], strict=True)
        if score and score.step_ends
    ]
    if not labelled:
        raise InputError(
            "the reward gave no response step values, so there are no labels. Either it is not a "
            "process reward, or the responses have no steps in the form that it reads"
        )
    if not all(0 <= (value or 0) <= 1 for s in labelled for value in s.labels["step"]):
        raise InputError("step values serve as labels only if they are from 0 to 1")
    return labelled


@dataclass(kw_only=True)
class PathFinder(StepModel):
    """Looks for a maths error and a consistency error, and then scores the step knowing of both.

    After Pala et al. 2025, with heads in place of its two passes over masked tokens. In fitting,
    the findings are the labels. In use, the score is averaged over them by their probability.
    """

    aggregate: Aggregate = "min"

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"prompt", "steps", "math_labels", "consistency_labels"})

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        # The step's head has a set of weights for each of the four findings.
        heads = {name: blank_head(width) for name in _ERRORS}
        return {**heads, "step": blank_head(width, outputs=4)}

    def logits(self, hidden: Tensor, known: dict[str, Tensor]) -> dict[str, Tensor]:
        found = {name: self.heads[name](hidden)[:, 0] for name in _ERRORS}
        math, consistency = (
            torch.where(known[name].isnan(), logits.detach().sigmoid(), known[name])
            if known
            else logits.sigmoid()
            for name, logits in found.items()
        )
        sides = torch.stack([1 - math, math], 1), torch.stack([1 - consistency, consistency], 1)
        findings = (sides[0][:, :, None] * sides[1][:, None]).flatten(1)
        each = self.heads["step"](hidden)
        right, wrong = ((findings.log() + logsigmoid(x)).logsumexp(1) for x in (each, -each))
        return {**found, "step": right - wrong}

    def solutions(self, material: Material) -> list[Solution]:
        if material.reward is not None:
            raise InputError(
                "pathfinder learns from labelled kinds of error, so each row needs `steps`, "
                "`step_labels`, `math_labels` and `consistency_labels`"
            )
        solutions = []
        for row in material.rows:
            solution = from_row(row, self.separator)
            for name in _ERRORS:
                given, where = row.task.column(f"{name}_labels"), f"{row.location}: {name}_labels"
                solution = solution.labelled(
                    **{name: step_labels(given, len(solution.ends), where)}
                )
            solutions.append(solution)
        return solutions
