"""Writes episodes in the HDF5 layout that `d3rlpy.dataset.ReplayBuffer.load` reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from rewardsmith.control import spaces
from rewardsmith.control.episodes import Episode
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError, require

_VERSION = "2.1"
_COLUMNS = ("observations", "actions", "rewards", "terminated")


def write_d3rlpy(
    episodes: Sequence[Episode], path: Path, observation_space: Space[Any], action_space: Space[Any]
) -> None:
    require("h5py", extra="control")
    import h5py

    if not isinstance(action_space, Box | Discrete):
        raise InputError(f"d3rlpy needs a Box or a Discrete space of actions, not {action_space}")
    with h5py.File(path, "w") as file:
        file.update(columns=_COLUMNS, num_episodes=len(episodes), version=_VERSION)
        for number, episode in enumerate(episodes):
            if not np.isfinite(episode.total):
                raise InputError(f"d3rlpy needs every reward, and episode {number} lacks some")
            # d3rlpy has no next observations, and takes no step from the last row of an episode
            # that did not terminate. So that row is the last observation, with a filler action.
            rows = len(episode) + (not episode.terminated)
            seen = _observations(observation_space, episode)
            for part, array in enumerate(seen):
                file[f"observations_{number}" + f"_{part}" * (len(seen) > 1)] = array[:rows]
            actions = _actions(action_space, episode)
            file[f"actions_{number}"] = np.concatenate([actions, actions[-1:]])[:rows]
            rewards = np.array([*np.asarray(episode.rewards), 0], np.float32)
            file[f"rewards_{number}"] = rewards[:rows, None]
            file[f"terminated_{number}"] = episode.terminated


def _observations(space: Space[Any], episode: Episode) -> list[Array]:
    """Each image, with its channels first, and then one vector of all the rest."""
    vectors = spaces.vectors(space, episode.observations, with_images=False)
    return [*spaces.images(space, episode.observations), *[vectors] * bool(vectors.size)]


def _actions(space: Box | Discrete, episode: Episode) -> Array:
    rows: Array = episode.actions.reshape(len(episode), -1)
    return (
        rows.astype(np.float32) if isinstance(space, Box) else (rows - space.start).astype(np.int32)
    )
