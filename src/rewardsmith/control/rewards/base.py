"""The one interface of a reward for control."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space

from rewardsmith.control.episodes import Episode
from rewardsmith.control.parts import RunPart, walk
from rewardsmith.control.spaces import Array, take
from rewardsmith.core.errors import InputError

Timing = Literal["markov", "causal", "episodic"]
TIMINGS: tuple[Timing, ...] = ("markov", "causal", "episodic")

_SOURCES = {
    "rewards": "the environment's own rewards",
    "frames": "frames",
    "captions": 'captions, which an environment gives as info["caption"]',
    "objects": 'objects, which an environment gives as info["objects"]',
    "success": 'success, which an environment gives as info["is_success"]',
}


class StepReward(RunPart, ABC):
    """Episodes in, a value for each step out. Call it; a subclass writes `score`."""

    timing: Timing = "markov"
    """What a step's value depends on: that step alone, the steps up to it, or the whole episode.

    A Markov reward may be given any clip, a causal one any beginning of an episode, and an episodic
    one only episodes that have ended.
    """
    needs_batches = False
    """Each call is costly, as one into the sandbox is, so it is never called step by step."""
    name = "the reward"

    @abstractmethod
    def score(self, episodes: Sequence[Episode]) -> Iterable[Array]:
        """An array of T values for each episode."""

    def __call__(self, episodes: Sequence[Episode]) -> list[Array]:
        """The scores, once they are known to be finite and one for each step."""
        if not episodes:
            return []
        check_fields(episodes, self.reads, self.name)
        scores = [np.asarray(values, float) for values in self.score(episodes)]
        for episode, values in zip(episodes, scores, strict=True):
            if values.shape != (len(episode),):
                raise InputError(
                    f"{self.name} gave values of shape {values.shape} for {len(episode)} steps"
                )
            if not np.isfinite(values).all():
                step = int(np.argmin(np.isfinite(values)))
                where = describe_step(episode, step)
                raise InputError(f"{self.name} is not finite: it gave {values[step]} at {where}")
        return scores

    def returns(self, episodes: Sequence[Episode]) -> Array:
        return np.array([values.sum() for values in self(episodes)])

    def terms(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        """Named terms that add up to the reward."""
        return {self.name: self(episodes)}

    def check_spaces(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        """Refuse an environment of another shape than the one that the reward was fitted in."""
        for member in self.members:
            if isinstance(member, StepReward):
                member.check_spaces(observation_space, action_space)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _, part in walk(self):
            part.close()


def summed(terms: Mapping[str, Sequence[Array]]) -> list[Array]:
    """For each episode, the sum of its terms."""
    return [np.sum(each, 0) for each in zip(*terms.values(), strict=True)]


def check_fields(episodes: Sequence[Episode], reads: Iterable[str], reader: str) -> None:
    """Any step may have an empty `info`, so "infos" are not required."""
    for name in sorted(set(reads) - {"infos"}):
        if name not in _SOURCES:
            raise InputError(f"{reader} reads {name!r}, which is none of {', '.join(_SOURCES)}")
        if not all(episode.has(name) for episode in episodes):
            raise InputError(f"{reader} reads {_SOURCES[name]}, and these episodes have none")


def describe_step(episode: Episode, step: int) -> str:
    """One step in a line, for a message."""
    with np.printoptions(precision=4, threshold=12, linewidth=10_000):
        observation, action = take(episode.observations, step), take(episode.actions, step)
        return " ".join(f"obs = {observation}, action = {action}".split())
