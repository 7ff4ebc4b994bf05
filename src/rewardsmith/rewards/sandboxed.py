"""What the rewards that run something in the sandbox share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Annotated, Any, TypeVar, cast

from pydantic import Field

from rewardsmith.core.records import Group, Rollout, Score
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.sandbox import Sandbox, map_on_all_cores

T = TypeVar("T")
Count = Annotated[int, Field(gt=0, le=2**31)]

_CACHE_SIZE = 32


class SandboxedReward(PointwiseReward):
    """Judges responses side by side, each by its text alone and with the help of a sandbox."""

    def __init__(self, sandbox: Sandbox, workers: int | None = None):
        sandbox.check()  # refuse now, not after a model has loaded
        self.sandbox, self.workers = sandbox, workers
        self._cache: dict[Hashable, Any] = {}

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        # Samples of one task often repeat each other, and a program need only run once.
        jobs = {
            (index, _response_key(rollout)): (group.task, rollout)
            for index, group in enumerate(groups)
            for rollout in group.rollouts
        }
        scores = map_on_all_cores(lambda job: self.try_judge(*job), [*jobs.values()], self.workers)
        found = dict(zip(jobs, scores, strict=True))
        return [
            [found[index, _response_key(rollout)] for rollout in group.rollouts]
            for index, group in enumerate(groups)
        ]

    def cached(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Call a function through a small cache, so that a task is prepared once for its group."""
        key, cache = (function.__name__, arguments), self._cache
        if key not in cache:
            if len(cache) >= _CACHE_SIZE:
                cache = self._cache = {}  # not cleared, since another thread may be reading it
            cache[key] = function(*arguments)
        return cast(T, cache[key])

    def close(self) -> None:
        self.sandbox.close()
        self._cache = {}


def _response_key(rollout: Rollout) -> Hashable:
    """All that the response reader needs to find a rollout's answer."""
    turns = tuple((t.role, t.text, t.opened, bool(t.calls)) for t in rollout.turns)
    return rollout.text, rollout.opened, rollout.truncated, bool(rollout.calls), turns
