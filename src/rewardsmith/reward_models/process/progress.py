"""Process models whose step values are progress: the change in a value from step to step."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from pydantic import PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Group, Rollout, Score
from rewardsmith.core.settings import Share
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.process import monte_carlo
from rewardsmith.reward_models.process.base import StepModel
from rewardsmith.reward_models.process.solutions import Solution, by_group, graded
from rewardsmith.rewards.environment import moved_to_turns
from rewardsmith.rewards.steps import split_steps, step_ends

Steps = Sequence[str]


@dataclass(kw_only=True)
class ProcessAdvantage(StepModel):
    """A step's value is how much it raises a prover's chance of success (PAV, Setlur et al. 2024).

    The prover is the best of `best_of` tries of the sampler. The response's value is its chance.
    """

    best_of: PositiveInt = 4
    completions: PositiveInt = 8

    def solutions(self, material: Material) -> list[Solution]:
        with material.round().sampler.prefix_cache():
            solutions = graded(material, self.separator)
            counts = [self.completions] * len(solutions)
            found = monte_carlo.chances(solutions, material, counts)
        return [
            replace(solution, ends=(0, *solution.ends)).labelled(
                step=[None if q is None else 1 - (1 - q) ** self.best_of for q in chances]
            )
            for solution, chances in zip(solutions, found, strict=True)
        ]

    def credit(self, start: float, values: Sequence[float]) -> tuple[float, ...]:
        return tuple(after - before for before, after in itertools.pairwise((start, *values)))


@dataclass(kw_only=True)
class ProgressModel(StepModel):
    """A step's value is how much nearer it brings the task's end (ProgRM, Zhang et al. 2025).

    Progress is labelled by the steps that successful solutions have in common. With tools or an
    environment, a step is one of the model's turns, and it is read with the reply that it got.
    """

    span: PositiveInt = 1  # a step's value is the progress since this many steps before
    same_step: Share = 1.0  # how alike two steps must be; below 1, a wrong digit may match too
    same_plan: Share = 0.6  # the share of steps that must match for solutions to share a recipe

    def solutions(self, material: Material) -> list[Solution]:
        matcher, labelled = Matcher(self.same_step), []
        for group in by_group(graded(material, self.separator)):
            plans = [self._actions(solution.rollout) for solution in group]
            won = [plan for plan, solution in zip(plans, group, strict=True) if solution.outcome]
            if recipes := matcher.recipes(won, self.same_plan):
                progress = (matcher.progress(plan, recipes) for plan in plans)
                whole = map(self._unrolled, group)
                labelled += [s.labelled(step=p) for s, p in zip(whole, progress, strict=True)]
        if not labelled:
            raise InputError("progrm learns from solutions that succeed, and none did")
        return labelled

    def credit(self, start: float, values: Sequence[float]) -> tuple[float, ...]:
        earlier = (*[0.0] * self.span, *values)
        return tuple(now - before for now, before in zip(values, earlier, strict=False))

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        read = [replace(g, rollouts=tuple(map(self._transcript, g.rollouts))) for g in groups]
        scored = zip(groups, super().score_groups(read), strict=True)
        return [[*map(_paid_by_turn, scores, group.rollouts)] for group, scores in scored]

    def _actions(self, rollout: Rollout) -> list[str]:
        own = [turn.text for turn in rollout.own_turns]
        return [step.strip() for step in own or split_steps(rollout.text, self.separator)]

    def _unrolled(self, solution: Solution) -> Solution:
        whole = self._transcript(solution.rollout)
        return replace(solution, rollout=whole, ends=step_ends(whole.text, self.separator))

    def _transcript(self, rollout: Rollout) -> Rollout:
        """All the turns as one text of steps. A rollout's own text is only its last reply."""
        steps: list[str] = []
        for turn in rollout.turns:
            text = " ".join(turn.text.split(self.separator)).strip()
            if turn.role == "assistant":
                steps.append(text or "…")
            elif steps:
                steps[-1] = f"{steps[-1]} {text}".strip()
        if not steps:
            return rollout
        return Rollout(self.separator.join(steps), stop_reason=rollout.stop_reason, opened="")


def _paid_by_turn(score: Score, rollout: Rollout) -> Score:
    if not (own := rollout.own_turns):
        return score
    paid = zip(own, score.step_values, strict=False)
    return replace(score, step_ends=(), token_values=moved_to_turns(rollout, paid))


@dataclass(frozen=True)
class Matcher:
    """Labels progress without annotators, by longest common subsequences of steps."""

    similarity: float  # from which two steps count as the same

    def recipes(self, successes: Sequence[Steps], same_plan: float) -> list[Steps]:
        """For each family of like plans, the steps that all its members take in order."""
        families: list[list[Steps]] = []
        for plan in successes:
            like = (f for f in families if all(self._overlap(plan, p) >= same_plan for p in f))
            if (family := next(like, None)) is None:
                families.append([plan])
            else:
                family.append(plan)
        return [recipe for f in families if (recipe := functools.reduce(self._common, f))]

    def progress(self, plan: Steps, recipes: Sequence[Steps]) -> list[float]:
        """After each step, how far along it is in the recipe that the plan completes most."""
        recipe = max(recipes, key=lambda r: len(self._aligned(plan, r)) / len(r))
        reached = {step: (place + 1) / len(recipe) for step, place in self._aligned(plan, recipe)}
        return list(itertools.accumulate((reached.get(i, 0.0) for i in range(len(plan))), max))

    def _overlap(self, first: Steps, second: Steps) -> float:
        return len(self._aligned(first, second)) / min(len(first), len(second))

    def _common(self, first: Steps, second: Steps) -> Steps:
        return [first[index] for index, _ in self._aligned(first, second)]

    def _aligned(self, first: Steps, second: Steps) -> list[tuple[int, int]]:
        """The pairs of indices in a longest common subsequence."""
        above: list[list[tuple[int, int]]] = [[]] * (len(second) + 1)
        for i, step in enumerate(first):
            row: list[list[tuple[int, int]]] = [[]]
            for j, other in enumerate(second):
                matched = [*above[j], (i, j)] if self._same(step, other) else []
                row.append(max(above[j + 1], row[j], matched, key=len))
            above = row
        return above[-1]

    def _same(self, first: str, second: str) -> bool:
        match = SequenceMatcher(None, first, second, autojunk=False)
        return first == second or (
            match.quick_ratio() >= self.similarity and match.ratio() >= self.similarity
        )
