"""SAC and DQN. Their buffer is labelled anew in each round, and may hold demonstrations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from gymnasium.spaces import Box, Discrete
from pydantic import NonNegativeInt, PositiveInt
from stable_baselines3 import DQN, SAC

from rewardsmith.control.agents.base import advise_agent
from rewardsmith.control.agents.replay import Replay
from rewardsmith.control.agents.sb3 import Hooks, Sb3Agent
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import PositiveShare, Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


@dataclass(kw_only=True, eq=False)
class OffPolicy(Sb3Agent):
    actions: ClassVar[type]
    """The kind of space that it acts in."""

    envs: PositiveInt = 1
    batch_size: PositiveInt = 128
    learning_starts: NonNegativeInt = 100
    train_freq: PositiveInt = 1
    """Steps of each environment between updates."""
    gradient_steps: PositiveInt = 1
    lookahead: PositiveInt = 1
    """The n of n-step returns."""
    demonstration_share: Share = 0.0
    """The part of each batch that is drawn from the demonstrations."""

    def arguments(self, has_images: bool) -> dict[str, Any]:
        return {**super().arguments(has_images), "buffer_size": 1}  # ours takes its place

    def relabel(self, run: "Run") -> Replay:
        """Fill a new buffer with all the run's episodes, as the reward pays them now."""
        replay = Replay(self.interface, self.gamma, self.lookahead, self.demonstration_share)
        if self.demonstration_share:
            replay.extend(run.demonstrations, run.reward, demonstrations=True)
        replay.extend(run.episodes, run.reward)
        self.model.replay_buffer = replay
        return replay

    def train(self, run: "Run", steps: int) -> None:
        replay = self.relabel(run)

        def store() -> None:
            replay.extend(finished := self.vec_env.take_finished(), run.reward)
            run.add(finished)

        if run.settings.collect:
            self.learn(run, steps, Hooks(on_step=store))
        else:
            self.learn_offline(steps)
            self.steps += steps
            self.check_finite()

    def learn_offline(self, updates: int) -> None:
        """From the buffer as `relabel` left it."""
        if updates:
            self.model.train(gradient_steps=updates, batch_size=self.batch_size)

    def check(self, run: "Run") -> None:
        if isinstance(space := run.gym.action_space, self.actions):
            return
        other = "sac" if isinstance(space, Box) else "dqn" if isinstance(space, Discrete) else "ppo"
        if self.demonstration_share and other != "ppo":  # naming an agent drops its options
            other += f" --set agent.demonstration_share={self.demonstration_share}"
        raise InputError(
            f"{run.settings.agent.name} needs a {self.actions.__name__} space of actions, and "
            f"{run.gym.name} has {space}: {advise_agent(run, other)}"
        )


@dataclass(kw_only=True, eq=False)
class Sac(OffPolicy):
    """Soft actor-critic, for continuous actions. It is the cheapest in steps, and works offline."""

    algorithm = SAC
    family = "sac"
    actions = Box

    tau: PositiveShare = 0.005
    ent_coef: float | str = "auto"


@dataclass(kw_only=True, eq=False)
class Dqn(OffPolicy):
    """Deep Q-learning, for discrete actions. It works offline."""

    algorithm = DQN
    family = "dqn"
    actions = Discrete

    train_freq: PositiveInt = 4
    target_update_interval: PositiveInt = 500
    """Steps between copies to the target network; offline, updates."""
    exploration_fraction: PositiveShare = 0.3
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05

    def start(self, run: "Run") -> None:
        super().start(run)
        # SB3 would spread its schedule over each round, and not over the agent's whole life.
        life, schedule = run.settings.steps_of_an_agent, self.model.exploration_schedule
        self.model.exploration_schedule = lambda _: schedule(1 - self.model.num_timesteps / life)

    def learn_offline(self, updates: int) -> None:
        for done in range(0, updates, self.target_update_interval):
            super().learn_offline(min(self.target_update_interval, updates - done))
            self.model.q_net_target.load_state_dict(self.model.q_net.state_dict())
