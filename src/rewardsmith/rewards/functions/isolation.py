"""Any reward, run in worker processes under a deadline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewardsmith.core.errors import InputError, describe
from rewardsmith.core.limits import usable_cores
from rewardsmith.core.records import Group, Score, Task
from rewardsmith.core.reward import PointwiseReward, Reward
from rewardsmith.rewards.functions.batches import Batching, Outcome, ScoringCall
from rewardsmith.rewards.functions.function_reward import FunctionReward
from rewardsmith.rewards.functions.parcel import Parcel
from rewardsmith.rewards.functions.pool import Pool

DEFAULT_TIMEOUT = 10.0
ROWS_PER_CALL = 32


@dataclass(eq=False)
class IsolatedReward(Reward):
    """A reward whose hang, crash or exit costs only the row that caused it."""

    name: str
    batching: Batching
    pool: Pool
    original: Reward | None  # dropped by pickling, since it may not be picklable by name
    columns: frozenset[str] = frozenset()
    optional_columns: frozenset[str] = frozenset()
    reads_task: bool = True
    is_relative: bool = False
    sees: bool = False
    progress: tuple[int, int] | None = None

    def context(self, task: Task) -> str:
        return self.original.context(task) if self.original else ""

    def begin_step(self, step: int, steps: int) -> None:
        self.progress = step, steps

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        # A worker would have to import torch to be sent a trace.
        bare = [
            replace(g, rollouts=(*(replace(r, trace=None) for r in g.rollouts),)) for g in groups
        ]
        return self.batching.score(bare, self._attempt)

    def close(self) -> None:
        self.pool.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "original": None}

    def _attempt(self, calls: list[ScoringCall]) -> list[Outcome]:
        calls = [replace(call, progress=self.progress) for call in calls]
        return [
            f"{self.name} {outcome}" if isinstance(outcome, str) else outcome
            for outcome in self.pool.run(calls)
        ]


def isolate(
    reward: Reward,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    workers: int | None = None,
    setting: str = "reward.timeout",
) -> IsolatedReward:
    """Run a picklable reward in up to `workers` processes (by default, one for each core).

    Each call has `timeout` seconds, which messages call `setting`. Each worker holds its own copy
    of the reward, so state that the reward keeps is neither shared nor checkpointed.
    """
    size = workers or usable_cores()
    if isinstance(reward, IsolatedReward):
        return replace(reward, pool=Pool(reward.pool.parcel, size, timeout, setting))
    if isinstance(reward, FunctionReward):
        name, batching = reward.name, reward.batching
    else:
        alone = isinstance(reward, PointwiseReward)
        name, batching = type(reward).__name__, Batching(1 if alone else ROWS_PER_CALL, alone)
    pool = Pool(_packed(reward, name), size, timeout, setting)
    declared = reward.columns, reward.optional_columns, reward.reads_task, reward.is_relative
    return IsolatedReward(name, batching, pool, reward, *declared, reward.sees)


def _packed(reward: Reward, name: str) -> Parcel:
    try:
        return Parcel.of(reward)
    except Exception as error:
        raise InputError(
            f"{name} cannot be sent to a worker process ({describe(error)}). "
            "To run it here, without a deadline, set in_process=true"
        ) from error
