"""Scripted experts, and the episodes that they and random play give."""

import copy
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper

from rewardsmith.control.catalog import TASKS
from rewardsmith.control.episodes import Episode
from rewardsmith.control.gyms import Env, Gym, episode_seeds, layers_in
from rewardsmith.core.errors import InputError

Script = Callable[[Any], Any]


def pendulum(observation: Any) -> Any:
    """Swings up by matching the energy of the upright position, and balances there."""
    cos, sin, speed = map(float, observation)
    if cos > 0.85:
        torque = -10 * math.atan2(sin, cos) - 2 * speed
    else:
        missing_energy = 15 * (1 - cos) - speed**2 / 2
        torque = missing_energy * math.copysign(1, speed)
    return np.array([min(max(torque, -2), 2)], np.float32)


def cart_pole(observation: Any) -> int:
    """A linear controller of the cart's and the pole's positions and speeds."""
    return int(np.dot(observation, (0.1, 0.5, 10, 2)) > 0)


def mountain_car(observation: Any) -> int:
    """Pushes the way that the car moves. At rest it pushes downhill."""
    position, speed = observation
    return 2 if (speed > 0 if speed else position < -0.49) else 0


def continuous_mountain_car(observation: Any) -> Any:
    return np.array([mountain_car(observation) - 1], np.float32)


SCRIPTS: dict[str, Script] = {
    "CartPole-v1": cart_pole,
    "MountainCar-v0": mountain_car,
    "MountainCarContinuous-v0": continuous_mountain_car,
    "Pendulum-v1": pendulum,
}


def expert_in(env: Env) -> Script | None:
    """An environment of your own has an expert if it has a method `expert_action()`.

    A wrapper that changes the actions hides any expert, and one that changes the observations
    hides a script.
    """
    layers, bare = layers_in(env), env.unwrapped
    for layer in layers:
        if layer.action_space != env.action_space:
            return None
        if act := getattr(layer, "expert_action", None):
            return lambda _: act()
        if isinstance(layer, ActionWrapper):
            return None
    is_transformed = any(isinstance(layer, ObservationWrapper) for layer in layers)
    if is_transformed or env.observation_space != bare.observation_space or not bare.spec:
        return None
    return SCRIPTS.get(bare.spec.id)


def has_expert(gym: Gym) -> bool:
    with gym.make() as env:
        expert = expert_in(env)
    return expert is not None


def scripted_episodes(
    gym: Gym,
    count: int,
    *,
    noise: float | tuple[float, float] = 0.0,
    seed: int = 0,
    reads: Collection[str] = (),
    seeds: list[int] | None = None,
) -> list[Episode]:
    """The expert's episodes, with a share `noise` of random actions. At 1 no expert is needed.

    A pair is the range over which the share is spread: (0.2, 1.0) gives the data `mixed`.
    """
    low, high = noise if isinstance(noise, tuple) else (noise, noise)
    seeds = seeds or episode_seeds(count, "scripted", seed, low, high)
    episodes, actions = [], copy.deepcopy(gym.action_space)
    with gym.make(reads) as env:
        expert = expert_in(env)
        if expert is None and low < 1:
            raise InputError(
                f"{gym.name} has no scripted expert, so give a file of episodes. "
                f"These have one: {', '.join([*TASKS.names(), *SCRIPTS])}"
            )
        for share, own_seed in zip(np.linspace(low, high, count), seeds, strict=True):
            actions.seed(own_seed + 1)
            observation, ended = env.reset(seed=own_seed)[0], False
            while not ended:
                is_random = expert is None or actions.np_random.random() < share
                action = actions.sample() if is_random or expert is None else expert(observation)
                observation, _, terminated, truncated, _ = env.step(action)
                ended = terminated or truncated
            episodes.append(env.episode())
    return episodes
