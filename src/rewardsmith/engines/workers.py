"""Spreads sampling, and a run's scoring, over Ray's workers.

The rollout shape or search strategy stays in this process, and its requests carry their seeds. So
each of them works, and gives what it would give on one machine.
"""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import ray
import torch

from rewardsmith.core.given import GIVEN_IN_PYTHON
from rewardsmith.core.grouping import group_by
from rewardsmith.core.names import absolute_if_folder
from rewardsmith.core.records import Group, Rollout, Score
from rewardsmith.core.reward import Reward
from rewardsmith.core.sampling import Request, Sampler
from rewardsmith.engines.cluster import ActorPool, connected
from rewardsmith.engines.engine import Engine, Pending, RemoteModel, Sampling, Workload, deferred
from rewardsmith.engines.settings import WorkerSettings
from rewardsmith.models.loading import model_source
from rewardsmith.models.policy import Policy
from rewardsmith.models.settings import ModelSettings
from rewardsmith.rewards.functions.parcel import Parcel
from rewardsmith.rollouts.shapes import Round, families

logger = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def open_workers(
    settings: WorkerSettings, policy: Policy, workload: Workload
) -> Iterator["RayEngine"]:
    name = policy.settings.name
    # A worker has its own working directory, and would take a relative folder for a hub name.
    place = absolute_if_folder(name)
    processor = policy.codec.processor
    given = processor and not isinstance(processor.source, str) and processor.source
    spec = WorkerSpec(
        policy.settings.model_copy(
            update={"name": place, "device": "auto" if settings.gpus else "cpu"}
        ),
        Path.cwd(),
        policy.model if name == GIVEN_IN_PYTHON else None,
        given or policy.codec.tokenizer,
        Parcel.of(workload.reward) if workload.reward else None,
        workload.steps,
    )
    with connected(settings), ExitStack() as stack:
        ahead = ThreadPoolExecutor(1)
        stack.callback(ahead.shutdown, cancel_futures=True)
        pool = stack.enter_context(closing(ActorPool(Worker, spec, settings)))
        logger.info("loading the model on the workers")
        pool.start()
        yield RayEngine(
            policy, pool, settings.count, bool(spec.reward), ahead if settings.staleness else None
        )


@dataclass(frozen=True)
class WorkerSpec:
    model: ModelSettings
    directory: Path  # an adapter may name its base by a path that starts here
    loaded: Any  # a model that was given in Python has no name to load it by
    tokenizer: Any  # or a processor that was given in Python
    reward: Parcel | None
    steps: int


class Worker:
    """Runs on each of Ray's workers, with a copy of the model and one of the reward."""

    def load(self, spec: WorkerSpec) -> None:
        with chdir(spec.directory) if spec.directory.is_dir() else nullcontext():
            self._policy = model_source(spec.model, spec.loaded, spec.tokenizer).load()
        self._reward: Any = spec.reward and spec.reward.open()
        self._steps = spec.steps
        self._weights: list[Any] = []

    def sample(
        self, requests: Sequence[Request], weights: list[Any], version: int
    ) -> list[Rollout]:
        if weights != self._weights:
            (arrays,) = ray.get(weights)
            with torch.no_grad():
                for name, array in arrays.items():
                    self._policy.trainable[name].copy_(torch.tensor(array))
            self._weights = weights
        self._policy.version = version
        return self._policy.sample(requests)

    def score(self, groups: Sequence[Group], step: int) -> list[list[Score]]:
        self._reward.begin_step(step, self._steps)
        return list(self._reward.score_groups(groups))


@dataclass(frozen=True)
class RayEngine(Engine):
    policy: Policy
    pool: ActorPool
    count: int
    scores: bool  # whether the workers hold the reward
    ahead: ThreadPoolExecutor | None  # runs later rounds, one at a time, while the trainer updates

    def equip(self, model: Sampler) -> Sampler:
        trainable, version = self.policy.trainable.items(), self.policy.version
        weights = self.pool.share({name: w.detach().cpu().numpy() for name, w in trainable})

        def generate(requests: Sequence[Request]) -> list[Rollout]:
            jobs = [(share, weights, version) for share in _shares(requests, self.count)]
            return list(chain(*self.pool.map("sample", jobs)))

        return RemoteModel(self.policy, generate)

    def begin(self, sampling: Sampling, round: Round) -> Pending:
        reward = _PooledReward(self.pool, self.count, round.step) if self.scores else round.reward
        return deferred(
            lambda round: round.scored(sampling(round)),
            replace(round, reward=reward),
            lambda work: self.ahead.submit(work).result if self.ahead else work,
        )


@dataclass
class _PooledReward(Reward):
    pool: ActorPool
    count: int
    step: int

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        """Linked groups go to the same worker, since a reward may compare them."""
        family_of = families(groups)
        places = group_by(range(len(groups)), lambda place: family_of[groups[place].id])
        shards = [list(chain(*share)) for share in _shares(list(places.values()), self.count)]
        jobs = [([groups[place] for place in share], self.step) for share in shards]
        scores = dict(zip(chain(*shards), chain(*self.pool.map("score", jobs)), strict=True))
        return [scores[place] for place in range(len(groups))]


def _shares(items: Sequence[T], count: int) -> list[Sequence[T]]:
    """The items in order, in at most `count` runs of nearly equal length."""
    count = min(count, len(items))
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]
