"""What a run needs of an agent, and how an agent can be shown something other than `obs`."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from rewardsmith.control import spaces
from rewardsmith.control.gyms import BatchPolicy, Policy
from rewardsmith.control.parts import RunPart
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.recipes import CONTROL_METHODS

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


class Agent(RunPart, ABC):
    saved = ("steps", "_allowed")

    gamma: float = 0.99
    steps: int = 0
    """How many it has trained for."""
    _allowed = 0  # the steps that it has been given, which it may have overshot

    @abstractmethod
    def train(self, run: "Run", steps: int) -> None:
        """Learn from `run.reward`, which may have changed since the last call.

        Hand each episode that ends to `run.add`.
        """

    @abstractmethod
    def policy(self, deterministic: bool) -> Policy: ...


def advise_agent(run: "Run", agent: str) -> str:
    """How to switch to another agent, which means leaving a method that is its agent."""
    recipe = CONTROL_METHODS.read(run.settings.method) if run.settings.method else {}
    is_essential = "agent" in recipe.get("essential", ())
    return f"try --set agent={agent}{' without --method' * is_essential}"


class View(RunPart, ABC):
    """Turns the vector that an agent would see into another. It may remember the episode."""

    memory_size = 0

    @abstractmethod
    def see(self, vectors: Array, memory: Array) -> Array:
        """For a batch of observations, as `spaces.vectors` gives them, less any images."""

    def remember(self, memory: Array, before: Batch, actions: Batch, after: Batch) -> Array:
        """The memory after a step, for a batch. An episode begins with zeros."""
        return memory


class Clock(View):
    """Adds the share of the time limit that has passed."""

    memory_size = 1

    def start(self, run: "Run") -> None:
        self._horizon = run.gym.horizon

    def see(self, vectors: Array, memory: Array) -> Array:
        return np.concatenate([vectors, memory / self._horizon], axis=1)

    def remember(self, memory: Array, before: Batch, actions: Batch, after: Batch) -> Array:
        return memory + 1


class Actor:
    """A policy for one episode at a time: `action = actor(obs)`. Call `reset` before each."""

    def __init__(self, policy: Policy, observation_space: Space[Any]) -> None:
        self._policy, self._space = policy, observation_space
        self.reset()

    def reset(self) -> None:
        if isinstance(self._policy, BatchPolicy):
            self._policy.begin([0])

    def __call__(self, observation: Any) -> Any:
        if not isinstance(self._policy, BatchPolicy):
            return self._policy(observation)
        return spaces.take(self._policy.act(spaces.stack(self._space, [observation])), 0)
