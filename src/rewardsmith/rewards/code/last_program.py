"""ReVeal's reward for the outcome of turns of code and tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.reward import score_all
from rewardsmith.rewards.composite import Wrapper, reshaped
from rewardsmith.rewards.fences import fenced_blocks
from rewardsmith.rewards.loading import InnerReward, load_reward


@dataclass(kw_only=True)
class LastProgram(Wrapper):
    """`scale` times the last program's pass rate, and ±1 for a fenced block in every turn."""

    inner: InnerReward = field(default_factory=lambda: load_reward("code", credit="pass-rate"))
    scale: float = 5.0
    format: float = 1.0

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        programs = [replace(g, rollouts=tuple(map(_last_program, g.rollouts))) for g in groups]
        return [
            [
                self._outcome(group.task, *pair)
                for pair in zip(group.rollouts, scored.scores, strict=True)
            ]
            for group, scored in zip(groups, score_all(self.inner, programs), strict=True)
        ]

    def _outcome(self, task: Task, rollout: Rollout, score: Score) -> Score:
        if score.value is None:
            return score
        answers = (read_response(task, turn).answer for turn in _replies(rollout))
        form = self.format if all(any(fenced_blocks(a)) for a in answers) else -self.format
        return reshaped(score, self.scale * score.value + form, format=form)


def _replies(rollout: Rollout) -> list[Rollout]:
    return [Rollout(turn.text, opened=turn.opened) for turn in rollout.own_turns] or [rollout]


def _last_program(rollout: Rollout) -> Rollout:
    return _replies(rollout)[::2][-1]  # the turns between are tests
