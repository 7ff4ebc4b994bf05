"""What an environment paid for a rollout's turns, as a score."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from rewardsmith.core.names import ANY_COLUMN
from rewardsmith.core.records import Group, Rollout, Score, Task, Turn
from rewardsmith.core.resolver import NamedModel
from rewardsmith.core.reward import PointwiseReward, Reward, score_all
from rewardsmith.core.traits import traits_of
from rewardsmith.rewards.composite import Composite, added

_ROUNDING = 1e-9  # ten turns that each earn 0.1 have earned 1


class EnvironmentReward(PointwiseReward):
    """The sum of what the environment paid for the turns."""

    columns = frozenset()

    def judge(self, task: Task, rollout: Rollout) -> Score:
        if not rollout.turns:
            return Score.unscorable("the response has no turns: sample it with --environment")
        paid = [turn.reward for turn in rollout.own_turns]
        earned = max(sum(paid), sum(paid[-1:]))  # penalties on the way do not undo a success
        is_grade = earned > 0 and abs(earned - 1) > _ROUNDING
        score = Score.of(
            0, correct=earned >= 1 - _ROUNDING, kind="grade" if is_grade else "verdict"
        )
        return _with_turn_rewards(score, rollout)


class World(Protocol):
    """The tools and the environment of a run."""

    @property
    def columns(self) -> frozenset[str]: ...
    @property
    def models(self) -> Sequence[NamedModel]: ...
    def is_solved(self, rollout: Rollout) -> bool | None: ...
    def close(self) -> None: ...


class WithTurns(Composite):
    """Any reward, plus the turns' own. Where the environment broke, the score is an error."""

    def __init__(self, inner: Reward, world: World) -> None:
        self.inner, self._world = inner, world
        self.traits = traits_of(inner)

    @property
    def columns(self) -> frozenset[str]:
        return super().columns | self._world.columns

    @property
    def optional_columns(self) -> frozenset[str]:
        return super().optional_columns | {ANY_COLUMN}  # a tool or an environment gets the task

    @property
    def models(self) -> Sequence[NamedModel]:
        return [*super().models, *self._world.models]

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [[*map(self._score, g.scores, g.rollouts)] for g in score_all(self.inner, groups)]

    def _score(self, score: Score, rollout: Rollout) -> Score:
        score = with_turns(score, rollout)
        if isinstance(self.inner, EnvironmentReward) and score.value is not None:
            is_solved = self._world.is_solved(rollout)
            return score if is_solved is None else replace(score, correct=is_solved)
        return score

    def close(self) -> None:
        self._world.close()
        super().close()


def with_turns(score: Score, rollout: Rollout) -> Score:
    """The score, plus what the environment paid for the rollout's turns."""
    if rollout.failure:
        return Score.error(rollout.failure)
    is_counted = any(name.rpartition(".")[2] == "turns" for name in score.parts)
    if is_counted or not any(turn.reward for turn in rollout.turns):
        return score
    return _with_turn_rewards(score, rollout)


def _with_turn_rewards(score: Score, rollout: Rollout) -> Score:
    """Add the turns' rewards to the value."""
    if score.value is None:
        return score
    paid = sum(turn.reward for turn in rollout.turns)
    moved = moved_to_turns(rollout, ((turn, turn.reward) for turn in rollout.turns))
    parts = {**score.parts, "turns": paid}
    token_values = added(score.token_values, moved)
    return replace(score, value=score.value + paid, parts=parts, token_values=token_values)


def moved_to_turns(rollout: Rollout, amounts: Iterable[tuple[Turn, float]]) -> tuple[float, ...]:
    """Token values, which sum to 0, that move each amount from the last token to its turn."""
    moved = [0.0] * len(rollout.token_ids)
    for turn, amount in amounts if moved else ():
        moved[turn.end - 1] += amount
        moved[-1] -= amount
    return tuple(moved)
