"""A Gymnasium wrapper that records what is played."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from rewardsmith.control.episodes import Episode, success_in
from rewardsmith.control.spaces import Array, Batch, stack, unstack
from rewardsmith.core.errors import InputError, describe

FRAME_SIZE = 64
Transition = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

_NUMBERS = (int, float, np.number, np.bool_)


class Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the episode that is being played. Frames are slow, so they are drawn only if read."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        reads: Collection[str] = (),
        frame_size: int = FRAME_SIZE,
    ) -> None:
        super().__init__(env)
        self._frame_size = frame_size if "frames" in reads else None
        if self._frame_size and env.render_mode != "rgb_array":
            raise InputError('frames are needed, so the environment needs render_mode="rgb_array"')
        self._begin(None)

    @property
    def steps_taken(self) -> int:
        return len(self._actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(seed)
        self._note_state(observation, info)
        return observation, info

    def step(self, action: Any) -> Transition:
        self._actions.append(_copied(action))
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        self._rewards.append(_copied(reward))
        self._ending = bool(terminated), bool(truncated and not terminated)
        self._note_state(observation, info)
        return result

    def follow(self, actions: Batch) -> Episode:
        """Take these actions, or as many as come before the episode's end."""
        for action in unstack(actions):
            if any(self.step(action)[2:4]):
                break
        return self.episode()

    def episode(self, start: int = 0) -> Episode:
        """What has been played since the last reset, from step `start` on."""
        infos, steps = self._infos[start:], self._infos[start + 1 :]
        numbers = _numbers(steps)
        has_captions = any("caption" in info for info in infos)
        return Episode(
            stack(self.observation_space, self._observations[start:]),
            stack(self.action_space, self._actions[start:]),
            *self._ending,
            seed=None if start else self._seed,
            rewards=np.array(self._rewards[start:], float).reshape(len(steps)),
            success=success_in(numbers),
            frames=np.array(self._frames[start:]) if self._frames else None,
            captions=np.array([str(i.get("caption", "")) for i in steps]) if has_captions else None,
            objects=_objects([info.get("objects", {}) for info in infos]),
            infos=numbers,
        )

    def _begin(self, seed: int | None) -> None:
        self._seed, self._ending = seed, (False, False)
        self._observations: list[Any] = []
        self._actions: list[Any] = []
        self._rewards: list[SupportsFloat] = []
        self._infos: list[dict[str, Any]] = []
        self._frames: list[Array] = []

    def forget_steps(self) -> None:
        """Keep only the present state, from which `episode` then begins."""
        del self._observations[:-1], self._infos[:-1], self._frames[:-1]
        self._seed, self._actions, self._rewards = None, [], []

    def _note_state(self, observation: Any, info: dict[str, Any]) -> None:
        # An environment may change in place what it has returned.
        self._observations.append(_copied(observation))
        self._infos.append(info := dict(info))
        if isinstance(objects := info.pop("objects", None), Mapping):
            info["objects"] = {name: tuple(vector) for name, vector in objects.items()}
        if self._frame_size:
            self._frames.append(shrunk(self._frame(), self._frame_size))

    def _frame(self) -> Array:
        try:
            frame = np.asarray(self.env.render())
        except Exception as error:
            raise InputError(f"the environment cannot draw a frame: {describe(error)}") from error
        if frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise InputError(f"a frame must have shape (height, width, 3), not {frame.shape}")
        return frame[..., :3]


def shrunk(frame: Array, size: int) -> Array:
    """The frame with its longer side at most `size`. Each pixel is the mean of a square of them."""
    factor = -(-max(frame.shape[:2]) // size)
    if factor == 1:
        return frame.astype(np.uint8)
    height, width = (side // factor for side in frame.shape[:2])
    rows = frame[: height * factor, : width * factor].reshape(height, factor, -1)
    sums = rows.sum(1, dtype=np.uint32).reshape(height, width, factor, -1).sum(2)
    means: Array = (sums // factor**2).astype(np.uint8)
    return means


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    return value if isinstance(value, _NUMBERS) else copy.deepcopy(value)


def _numbers(infos: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    columns = {name: [info.get(name, np.nan) for info in infos] for name in set().union(*infos)}
    return {
        str(name): np.array(column, float)
        for name, column in sorted(columns.items(), key=lambda item: str(item[0]))
        if all(isinstance(value, _NUMBERS) for value in column)
    }


def _objects(states: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """An object has NaN wherever it is absent."""
    sizes = {name: len(vector) for state in states for name, vector in state.items()}
    return {
        name: np.array([state.get(name, (np.nan,) * size) for state in states], float)
        for name, size in sizes.items()
    }
