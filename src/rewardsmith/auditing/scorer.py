"""Runs the reward under audit, so that neither a hang nor a crash can take the audit with it."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from typing import Self

from rewardsmith.auditing.formats import as_written
from rewardsmith.auditing.harness import Harness
from rewardsmith.core.errors import InputError, RewardsmithError, describe
from rewardsmith.core.names import is_built_in
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import Reward, score_by_prompt
from rewardsmith.rewards.functions.batches import Outcome, ScoringCall
from rewardsmith.rewards.functions.function_reward import FunctionReward
from rewardsmith.rewards.functions.isolation import DEFAULT_TIMEOUT, IsolatedReward, isolate
from rewardsmith.rewards.functions.parcel import Parcel
from rewardsmith.rewards.functions.pool import Pool

logger = logging.getLogger(__name__)

# A batch has a fifth of the deadline, and one group all of it. A hang then costs little more than
# one deadline, however many responses would have hung.
_PATIENCE = 5
_LARGEST_BATCH = 256
_TIMED_OUT = re.compile(r"timed out after .* reward\.timeout")
_DIED = re.compile(r"(crashed with SIG\w+|exited with code \d+)$")


class RewardLostError(RewardsmithError):
    """The reward hung or killed its process. Each repeat would cost as much, so the audit stops."""

    def __init__(self, scorer: "Scorer", group: Group, score: Score, hung: bool) -> None:
        super().__init__(f"the reward failed: {score.reason}")
        self.scorer, self.group, self.score, self.hung = scorer, group, score, hung


class Scorer:
    """Scores in one process, in order, so that any state the reward keeps shows in its scores."""

    def __init__(self, reward: Reward, *, off_main_thread: bool = False):
        self.count = 0
        self.seconds = 0.0
        # For a reward that compares a group's responses: what each probe is scored beside.
        self.siblings: Callable[[Task], Sequence[str]] | None = None
        self._batch_size = 1
        self._pool: Pool | None = None
        self._harness = Harness(reward, off_main_thread)
        self._batch_seconds = DEFAULT_TIMEOUT / _PATIENCE
        if isolated := _isolated(reward):
            self._batch_seconds = isolated.pool.timeout / _PATIENCE
            harness = Harness(isolated.pool.parcel, off_main_thread)
            self._pool = Pool(Parcel.of(harness), 1, self._batch_seconds)
        is_bounded = is_built_in(reward) and not isinstance(reward, FunctionReward)
        self.survives_hangs = isolated is not None or is_bounded

    @property
    def seconds_per_score(self) -> float:
        return self.seconds / max(self.count, 1)

    @property
    def scores_per_second(self) -> float:
        return self.count / self.seconds if self.seconds else 0.0

    def score(self, responses: Sequence[tuple[Task, str | Rollout]]) -> list[Score]:
        """Score each probe, or real response, in a group of its own."""
        groups = []
        for task, response in responses:
            texts = [response, *(self.siblings(task) if self.siblings else ())]
            groups.append(Group(task, tuple(as_written(task, text) for text in texts)))
        return [scores[0] for scores in self.score_groups(groups)]

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return score_by_prompt(self._score_in_batches, groups)

    def scored(self, groups: Sequence[Group]) -> list[Group]:
        return list(map(Group.with_scores, groups, self.score_groups(groups)))

    def _score_in_batches(self, groups: Sequence[Group]) -> list[list[Score]]:
        scores: list[list[Score]] = []
        while batch := groups[len(scores) : len(scores) + self._groups_at_once]:
            started = time.monotonic()
            scores += self._score_batch(batch)
            self._account(batch, time.monotonic() - started)
        return scores

    @property
    def _groups_at_once(self) -> int:
        return 1 if self.siblings else self._batch_size  # some functions take a batch for a group

    def _score_batch(self, groups: Sequence[Group]) -> list[list[Score]]:
        outcome = self._call(groups)
        if isinstance(outcome, str):
            if outcome.startswith("did not load"):
                raise RewardsmithError(f"the reward {outcome}")
            if len(groups) > 1:
                return [self._score_batch([group])[0] for group in groups]
            outcome = [Score.error(f"the reward {outcome}")] * len(groups[0].rollouts)
        remaining = iter(outcome)
        return [[self._unless_lost(g, next(remaining)) for _ in g.rollouts] for g in groups]

    def _unless_lost(self, group: Group, score: Score) -> Score:
        if score.status == "error":
            hung = _TIMED_OUT.search(score.reason) is not None
            if hung or _DIED.search(score.reason):
                raise RewardLostError(self, group, score, hung)
        return score

    def _call(self, groups: Sequence[Group]) -> Outcome:
        if self._pool:
            return self._pool.run([ScoringCall(groups, _PATIENCE if len(groups) == 1 else 1)])[0]
        try:
            return [score for row in self._harness.score_groups(groups) for score in row]
        except RewardsmithError:
            raise
        except Exception as error:
            return f"raised {describe(error)}"

    def _account(self, batch: Sequence[Group], seconds: float) -> None:
        if self.count:  # the first call pays for starting up
            self.seconds += seconds
        self.count += sum(len(group.rollouts) for group in batch)
        if seconds > self._batch_seconds / 2:
            self._batch_size = max(self._batch_size // 2, 1)
        elif seconds < self._batch_seconds / 8 and len(batch) == self._batch_size:
            self._batch_size = min(self._batch_size * 2, _LARGEST_BATCH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.close()


def _isolated(reward: Reward) -> IsolatedReward | None:
    """The reward packed for a worker. Built-in ones bound their own work, and may hold a model."""
    if isinstance(reward, IsolatedReward):
        return reward
    if is_built_in(reward):
        return None
    try:
        return isolate(reward)
    except InputError:
        logger.warning("the reward cannot be pickled, so it runs here, without a deadline")
        return None
