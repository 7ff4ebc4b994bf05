"""Opens an environment by its name, and plays episodes in it."""

import dataclasses
import functools
import inspect
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

import gymnasium
import numpy as np
from pydantic import ConfigDict, PositiveInt

from rewardsmith.control import spaces
from rewardsmith.control.catalog import TASKS
from rewardsmith.control.episodes import Episode
from rewardsmith.control.recording import FRAME_SIZE, Recorder, Transition
from rewardsmith.control.spaces import Batch
from rewardsmith.core.errors import InputError, RewardsmithError, describe, suggest
from rewardsmith.core.given import given_or_named
from rewardsmith.core.grouping import chunked
from rewardsmith.core.registry import import_home, import_object
from rewardsmith.core.seeds import derive_seed
from rewardsmith.core.settings import Settings, python_layers, validate

logger = logging.getLogger(__name__)

Env: TypeAlias = gymnasium.Env[Any, Any]
Wrap: TypeAlias = Callable[[Env], Env]

DEFAULT_HORIZON = 1000
_PLAYED_AT_ONCE = 20


class GymSettings(Settings):
    """Any other key is an argument of the environment."""

    model_config = ConfigDict(extra="allow")

    name: str
    """A Gymnasium id, `module:ID`, `file.py:make` or one of `rewardsmith list control-tasks`."""
    horizon: PositiveInt | None = None
    """The most steps of an episode: by default the environment's own limit, or else 1,000."""
    frame_size: PositiveInt = FRAME_SIZE
    """Frames are shrunk until their longer side has at most this many pixels."""


class BatchPolicy(ABC):
    """Acts in several episodes at once. A plain function from observation to action does too."""

    def begin(self, seeds: Sequence[int]) -> None:  # noqa: B027
        """An episode begins for each seed."""

    @abstractmethod
    def act(self, observations: Batch) -> Batch:
        """An action for each episode. One that has ended is shown its last observation again."""


Policy: TypeAlias = BatchPolicy | Callable[[Any], Any]


class Gym:
    """Makes copies of one environment. It is tried once here, so that a bad one fails early."""

    def __init__(self, settings: GymSettings, wrappers: Sequence[Wrap] = ()) -> None:
        self.settings, self.wrappers, self.name = settings, wrappers, str(settings.name)
        self._idle: dict[bool, list[Recorder]] = {False: [], True: []}
        self._has_warned = False
        with self._as_input_error("does not run"), self._bare(frames=False) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            spaces.check_supported(self.observation_space, "observations")
            spaces.check_supported(self.action_space, "actions")
            if any(getattr(layer, "update_running_mean", False) for layer in layers_in(env)):
                raise InputError(
                    f"{self.name} normalises by running statistics, so its copies would give "
                    "different numbers for one state. Take out NormalizeObservation and "
                    "NormalizeReward, or set their update_running_mean to False"
                )
            self._declared = settings.horizon or _time_limit(env)
            self.horizon: int = self._declared or DEFAULT_HORIZON
            self.description = _description(env)
            self.first_step = _first_step(env)
            with self._bare(frames=False) as other:
                if other.unwrapped is env.unwrapped:
                    raise InputError(f"{self.name} must make a new environment on each call")
        self.check([self.first_step], f"a step of {self.name}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()

    def make(self, reads: Collection[str] = ()) -> Recorder:
        """A new copy, which has a time limit and records its episodes."""
        with self._as_input_error("cannot draw frames" if "frames" in reads else "does not run"):
            env = self._bare(frames="frames" in reads)
        return Recorder(_Limited(env, self.horizon, self._warn), reads, self.settings.frame_size)

    def play(
        self, policy: Policy, seeds: Iterable[int], reads: Collection[str] = ()
    ) -> list[Episode]:
        """A whole episode from each seed."""
        seeds, episodes = list(seeds), []
        is_batched = isinstance(policy, BatchPolicy)
        # A function may keep state, so it is given one episode at a time.
        size = _PLAYED_AT_ONCE if is_batched else 1
        for batch in chunked(seeds, size):
            episodes += self._play_together(policy, batch, reads)
        return episodes

    def replay(self, seed: int, actions: Batch, reads: Collection[str] = ()) -> Episode:
        """The episode that these actions give, up to its end if that comes first."""
        [env] = self._copies(1, reads)
        env.reset(seed=seed)
        return env.follow(actions)

    def with_frames(self, episode: Episode) -> Episode:
        """Draws the frames of an episode that has none, by playing it again from its seed."""
        if episode.frames is not None:
            return episode
        if episode.seed is not None:
            again = self.replay(episode.seed, episode.actions, ["frames"])
            pairs = zip(*(spaces.leaves(e.observations) for e in (episode, again)), strict=True)
            if len(again) == len(episode) and all(np.allclose(a, b, atol=1e-5) for a, b in pairs):
                return dataclasses.replace(episode, frames=again.frames)
        raise InputError(
            f"an episode has no frames, and its seed and actions do not repeat it in {self.name}. "
            "Record the episodes with their frames"
        )

    def check(self, episodes: Sequence[Episode], source: str) -> list[Episode]:
        """The episodes in this environment's types. Those that do not fit it are refused."""
        for number, episode in enumerate(episodes):
            cause = spaces.misfit(self.observation_space, episode.observations, "observations")
            if cause := cause or spaces.misfit(self.action_space, episode.actions, "actions"):
                which = f"episode {number} of {source}" if len(episodes) > 1 else source
                raise InputError(f"{which} does not fit {self.name}: {cause}")
        return [
            dataclasses.replace(
                episode,
                observations=spaces.typed(self.observation_space, episode.observations),
                actions=spaces.typed(self.action_space, episode.actions),
            )
            for episode in episodes
        ]

    def _play_together(
        self, policy: Policy, seeds: Sequence[int], reads: Collection[str]
    ) -> list[Episode]:
        envs = self._copies(len(seeds), reads)
        latest = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
        playing = set(range(len(envs)))
        if isinstance(policy, BatchPolicy):
            policy.begin(seeds)
        while playing:
            if isinstance(policy, BatchPolicy):
                batch = policy.act(spaces.stack(self.observation_space, latest))
                actions = list(spaces.unstack(batch))
            else:
                actions = [policy(observation) for observation in latest]
            for index in sorted(playing):
                latest[index], _, terminated, truncated, _ = envs[index].step(actions[index])
                if terminated or truncated:
                    playing.remove(index)
        return [env.episode() for env in envs]

    @contextmanager
    def _as_input_error(self, failure: str) -> Iterator[None]:
        try:
            yield
        except RewardsmithError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} {failure}: {describe(error)}") from error

    def _copies(self, count: int, reads: Collection[str]) -> list[Recorder]:
        idle = self._idle["frames" in reads]
        idle += [self.make(reads) for _ in range(count - len(idle))]
        return idle[:count]

    def _bare(self, *, frames: bool) -> Env:
        make, options = self._maker, dict(self.settings.model_extra or {})
        if isinstance(make, functools.partial) and make.func is gymnasium.make:
            options["max_episode_steps"] = self.settings.horizon or options.get("max_episode_steps")
        if frames:
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
            parameters = inspect.signature(make).parameters.values()
            if any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
                options["render_mode"] = "rgb_array"
        env = make(**options)
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{self.name} gives a {type(env).__name__}, not a gymnasium.Env")
        return functools.reduce(lambda inner, wrap: wrap(inner), self.wrappers, env)

    @functools.cached_property
    def _maker(self) -> Callable[..., Any]:
        name = given_or_named("gym", self.settings.name)
        if not isinstance(name, str):
            if not callable(name):
                raise InputError("gym must be an id or a function that makes a new environment")
            return name  # type: ignore[no-any-return]
        if name in TASKS:
            if self.settings.horizon and "horizon" in TASKS.defaults(name):
                return functools.partial(TASKS.load(name), horizon=self.settings.horizon)
            return TASKS.load(name)
        if name.endswith(".py"):
            raise InputError(f"{name} needs the name of a function in it, as in {name}:make")
        module, _, identifier = name.rpartition(":")
        if module:
            import_home(name)  # which may register the id
        if identifier not in gymnasium.registry:
            if module and identifier.replace(".", "_").isidentifier():
                return import_object(name)  # type: ignore[no-any-return]
            known = [*gymnasium.registry, *TASKS.names()]
            advice = suggest(identifier, known)
            advice = advice if advice.startswith("Did") else "Give an id such as Pendulum-v1."
            raise InputError(
                f"unknown environment {identifier!r}. {advice} "
                "One from another package is named module:ID, and your own file.py:make"
            )
        return functools.partial(gymnasium.make, identifier, disable_env_checker=True)

    def _warn(self) -> None:
        if not (self._declared or self._has_warned):
            self._has_warned = True
            message = "%s states no time limit, so episodes are cut at %d steps: see gym.horizon"
            logger.warning(message, self.name, self.horizon)


def open_gym(name: Any, **options: Any) -> Gym:
    """From an id, `module:ID`, `file.py:make`, a table or a function that makes the environment."""
    if isinstance(name, Gym):
        return name
    if isinstance(name, GymSettings):
        return Gym(name)
    table: Mapping[str, Any] = python_layers({"gym": name}, {})[0]["gym"]
    return Gym(validate(GymSettings, {**table, **options}, prefix="gym."))


def layers_in(env: Env) -> list[Env]:
    """Its wrappers from the outermost on, and then the environment itself."""
    return [env, *layers_in(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def episode_seeds(count: int, *position: object) -> list[int]:
    """Seeds that differ for each position, and are small enough for any environment."""
    return [derive_seed(*position, number) % 2**31 for number in range(count)]


class _Limited(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's TimeLimit, which also reports that it cut an episode, and names a failure."""

    def __init__(self, env: Env, horizon: int, on_cut: Callable[[], None]) -> None:
        super().__init__(env)
        self._horizon, self._on_cut, self._steps = horizon, on_cut, 0

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        try:
            return self.env.reset(**arguments)
        except RewardsmithError:
            raise
        except Exception as error:
            where = f"to reset with the seed {arguments.get('seed')}"
            raise RewardsmithError(f"the environment failed {where}: {describe(error)}") from error

    def step(self, action: Any) -> Transition:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except RewardsmithError:
            raise
        except Exception as error:
            where = f"at step {self._steps} of an episode, on the action {action}"
            raise RewardsmithError(f"the environment failed {where}: {describe(error)}") from error
        self._steps += 1
        if self._steps >= self._horizon and not (terminated or truncated):
            self._on_cut()
            truncated = True
        return observation, reward, terminated, truncated, info


def _description(env: Env) -> str:
    """The docstring of its class, unless that is only inherited from Gymnasium."""
    found = inspect.getdoc(type(env.unwrapped)) or ""
    return "" if found == inspect.getdoc(gymnasium.Env) else found


def _time_limit(env: Env) -> int | None:
    names = (name for name in ("_max_episode_steps", "horizon") if env.has_wrapper_attr(name))
    limits = map(env.get_wrapper_attr, names)
    return next((int(each) for each in limits if isinstance(each, int | np.integer)), None)


def _first_step(env: Env) -> Episode:
    recorder = Recorder(env)
    recorder.reset(seed=0)
    env.action_space.seed(0)
    recorder.step(env.action_space.sample())
    return recorder.episode()
