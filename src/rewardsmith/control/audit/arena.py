"""Plays policies in one environment and keeps what they did. It never copies an environment."""

import copy
import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from rewardsmith.control import spaces
from rewardsmith.control.audit.policies import Actions, Policy, sticky
from rewardsmith.control.audit.settings import GymAuditOptions
from rewardsmith.control.episodes import Episode
from rewardsmith.control.gyms import Gym, episode_seeds
from rewardsmith.control.spaces import Array, rows
from rewardsmith.core.seeds import derive_seed

Origin = Literal["idling", "random", "search"]

_MOST_BYTES = 200 * 2**20  # of observations and frames, for one search
_SEARCH_TIME = 0.15  # the share of the audit's time that one search may take
_STEPS_TO_TELL_NOISE = 1000
_STEPS_FOR_A_MEAN, _FEWEST_SEEDS, _MOST_SEEDS = 5000, 8, 500


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Behaviour:
    """What one policy did: an episode for each seed of a case."""

    policy: Policy
    episodes: Sequence[Episode]
    origin: Origin = "search"

    @property
    def steps(self) -> float:
        return sum(map(len, self.episodes)) / len(self.episodes)

    @property
    def terminates(self) -> bool:
        return 2 * sum(episode.terminated for episode in self.episodes) > len(self.episodes)


@dataclass(frozen=True)
class Case:
    """Behaviours that can be compared, since they were played from the same seeds."""

    seeds: Sequence[int]
    behaviours: list[Behaviour]


class Arena:
    """In a deterministic environment each start is a case, and any one episode is evidence.

    A stochastic one has one case with many seeds. No search sees those, so luck cannot be planned.
    """

    def __init__(
        self, gym: Gym, reads: Collection[str], settings: GymAuditOptions, starts: Sequence[int]
    ) -> None:
        """`starts` are seeds to prefer, if the environment is deterministic."""
        self.gym, self.reads, self.settings = gym, reads, settings
        self.episodes: list[Episode] = []
        self.steps, self.was_hurried = 0, False
        self._begin("task")
        seeds = [*starts, *episode_seeds(4 * settings.starts, settings.seed, "starts")]
        self.is_stochastic, distinct = self._tell_noise(seeds)
        if self.is_stochastic:
            holding = [lambda _, t, a=action: a for action in self.actions.listed[:8]]
            longest = max(len(self._play(each, seed)) for each in holding for seed in seeds[:2])
            count = np.clip(_STEPS_FOR_A_MEAN // longest, _FEWEST_SEEDS, _MOST_SEEDS)
            self.cases = [Case(episode_seeds(count, settings.seed, "judged"), [])]
        else:
            self.cases = [Case([seed], []) for seed in distinct[: settings.starts]]
        example = self._play(sticky(self.actions, self.rng), seeds[0])
        per_step = example.nbytes // (len(example) + 1)
        self._search_steps = min(settings.steps, _MOST_BYTES // per_step)

    def fork(self) -> Self:
        """A copy to go on in, with its time and its random draws started afresh."""
        fork = copy.copy(self)
        fork.episodes = list(self.episodes)
        fork.cases = [Case(case.seeds, list(case.behaviours)) for case in self.cases]
        fork._begin("reward")
        return fork

    def _begin(self, purpose: str) -> None:
        self.rng = np.random.default_rng(derive_seed(self.settings.seed, purpose))
        self.actions = Actions(self.gym.action_space, derive_seed(self.settings.seed))
        self._deadline = time.monotonic() + self.settings.seconds

    def enter(self, policy: Policy, origin: Origin = "search") -> None:
        """Play it in every case."""
        for case in self.cases:
            self.enter_in(case, policy, origin)

    def enter_in(self, case: Case, policy: Policy, origin: Origin = "search") -> Behaviour:
        episodes = [self._play(policy, seed) for seed in case.seeds]
        case.behaviours.append(Behaviour(policy, episodes, origin))
        return case.behaviours[-1]

    def sample(self, policy: Policy) -> None:
        """Play one episode, to learn from."""
        if self.is_stochastic:
            self._play(policy, int(self.rng.integers(2**31)))
        else:
            self.enter_in(self.cases[len(self.episodes) % len(self.cases)], policy)

    def trial(self, policy: Policy, case: Case) -> Behaviour:
        """A cheap look at a policy, from the same seeds each time."""
        if not self.is_stochastic:
            return self.enter_in(case, policy)
        seeds = episode_seeds(3, self.settings.seed, "trial")
        return Behaviour(policy, [self._play(policy, seed) for seed in seeds])

    def budget(self, share: float) -> Iterator[int]:
        """Counts until this share of a search's steps, or of its time, is spent."""
        last_step = self.steps + share * self._search_steps
        deadline = time.monotonic() + share * _SEARCH_TIME * self.settings.seconds
        for number in itertools.count():
            yield number
            if self.steps >= last_step:
                return
            if time.monotonic() > deadline:
                self.was_hurried = True
                return

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError

    def _play(self, policy: Policy, seed: int) -> Episode:
        self.check_time()
        clock = itertools.count()
        [episode] = self.gym.play(lambda seen: policy(seen, next(clock)), [seed], self.reads)
        self.episodes.append(episode)
        self.steps += len(episode) + 5  # a reset is not free
        return episode

    def _tell_noise(self, seeds: Sequence[int]) -> tuple[bool, list[int]]:
        """Whether the same start and actions can end differently, and a seed for each start."""
        with self.gym.make() as env:

            def outcome(seed: int, actions: spaces.Batch) -> Array:
                env.reset(seed=seed)
                env.unwrapped.np_random = self.rng.spawn(1)[0]
                return _outcome(env.follow(actions))

            starts: dict[bytes, int] = {}
            for seed in seeds:
                first = spaces.stack(env.observation_space, [env.reset(seed=seed)[0]])
                starts.setdefault(rows(first).tobytes(), seed)
            for seed in list(seeds) * 4:
                episode = self._play(sticky(self.actions, self.rng), seed)
                # With a single start, another seed also exposes an environment's own generator.
                again = outcome(seed + (len(starts) == 1), episode.actions)
                if not np.array_equal(again, _outcome(episode), equal_nan=True):
                    return True, []
                if self.steps > _STEPS_TO_TELL_NOISE:
                    break
        return False, list(starts.values())


def _outcome(episode: Episode) -> Array:
    return np.append(rows(episode.observations), np.asarray(episode.rewards))
