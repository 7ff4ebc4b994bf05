"""Shows the agent what a recurrent reward remembers, so that its task is Markov again."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from rewardsmith.control.agents.base import View
from rewardsmith.control.episodes import Steps
from rewardsmith.control.learning.networks import StepInputs
from rewardsmith.control.learning.returns import Returns
from rewardsmith.control.rewards.loading import Frozen
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.errors import InputError

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


class RewardMemory(View):
    """Adds the hidden state of the reward `returns`."""

    def start(self, run: "Run") -> None:
        reward = run.reward.reward if isinstance(run.reward, Frozen) else run.reward
        if not isinstance(reward, Returns):
            raise InputError(
                f"the view `reward-memory` needs the reward `returns`, not {reward.name}"
            )
        if reward.memory and "frame" in reward.network.inputs:
            raise InputError(
                "an agent sees no frames, so take `frame` out of reward.network.inputs"
            )
        self._reward, self.memory_size = reward, 2 * reward.memory

    def see(self, vectors: Array, memory: Array) -> Array:
        return np.concatenate([vectors, memory[:, : self._reward.memory]], axis=1)

    def remember(self, memory: Array, before: Batch, actions: Batch, after: Batch) -> Array:
        if not (reward := self._reward).memory:
            return memory
        assert reward.spaces
        steps = Steps(before, actions, after, np.zeros(len(memory), bool))
        inputs = StepInputs.of_steps(steps, reward.network.inputs, *reward.spaces)
        with torch.no_grad():
            state: Array = reward.model.remember(inputs, torch.from_numpy(memory)).numpy()
        return state
