"""Prepares a reward to be shared by many clients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rewardsmith.core.errors import describe
from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import Reward
from rewardsmith.data.entries import utf8_size
from rewardsmith.integrations.server.settings import ServeSettings
from rewardsmith.rewards.composite import Composite
from rewardsmith.rewards.functions.isolation import IsolatedReward, isolate
from rewardsmith.rewards.loading import load_reward

# Long enough for a test suite or a judge, and well within OpenRLHF's 180 seconds.
_DEFAULT_TIMEOUT = 60.0
# More threads than workers, so that a small request takes turns with a large one.
_THREADS_PER_WORKER = 4


@dataclass(frozen=True)
class HostedReward(Reward):
    """Refuses oversized responses row by row. `threads` may call it at once."""

    inner: Reward
    max_response_bytes: int
    threads: int

    @property
    def columns(self) -> frozenset[str]:
        return self.inner.columns

    @property
    def optional_columns(self) -> frozenset[str]:
        return self.inner.optional_columns

    @property
    def reads_task(self) -> bool:
        return self.inner.reads_task

    @property
    def is_relative(self) -> bool:
        return self.inner.is_relative

    def context(self, task: Task) -> str:
        return self.inner.context(task)

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        kept = [replace(g, rollouts=tuple(filter(self._fits, g.rollouts))) for g in groups]
        scores = iter(self._score([group for group in kept if group.rollouts]))
        too_large = Score.error(f"the response is larger than {self.max_response_bytes:,} bytes")
        return [[next(scores) if self._fits(r) else too_large for r in g.rollouts] for g in groups]

    def close(self) -> None:
        self.inner.close()

    def _fits(self, rollout: Rollout) -> bool:
        texts = [rollout.text, *(turn.text for turn in rollout.turns)]
        return max(map(utf8_size, texts)) <= self.max_response_bytes

    def _score(self, groups: list[Group]) -> list[Score]:
        try:
            return [score for row in self.inner.score_groups(groups) for score in row]
        except Exception as error:  # only a reward that runs in this process can raise
            return [Score.error(describe(error)) for group in groups for _ in group.rollouts]


def has_context(reward: Reward) -> bool:
    """Whether the reward, or any inside it, defines `context` for itself."""
    if isinstance(reward, IsolatedReward):
        return reward.original is not None and has_context(reward.original)
    if isinstance(reward, Composite) and type(reward).context is Composite.context:
        return any(map(has_context, reward.members.values()))
    return type(reward).context is not Reward.context


def host_reward(settings: ServeSettings) -> HostedReward:
    """The reward of the settings, in workers under a deadline unless it was told to stay here."""
    reward = load_reward(settings.reward)
    timeout, workers = settings.timeout, settings.workers
    if isinstance(reward, IsolatedReward):
        timeout, workers = timeout or reward.pool.timeout, workers or reward.pool.size
    elif settings.in_process or settings.reward.options.get("in_process"):
        return HostedReward(reward, settings.max_response_bytes, threads=1)
    isolated = isolate(
        reward, timeout=timeout or _DEFAULT_TIMEOUT, workers=workers, setting="timeout"
    )
    threads = _THREADS_PER_WORKER * isolated.pool.size
    return HostedReward(isolated, settings.max_response_bytes, threads)
