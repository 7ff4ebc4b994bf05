"""PPO, paid once for each rollout."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeFloat, PositiveInt
from stable_baselines3 import PPO

from rewardsmith.control.agents.sb3 import Hooks, Sb3Agent
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


@dataclass(kw_only=True, eq=False)
class Ppo(Sb3Agent):
    """Proximal policy optimisation. It is the cheapest in time, and takes any action space."""

    algorithm = PPO
    family = "ppo"

    n_steps: PositiveInt = 128
    n_epochs: PositiveInt = 10
    gae_lambda: Share = 0.95
    ent_coef: NonNegativeFloat = 0.0
    use_sde: bool = False
    sde_sample_freq: int = 4
    log_std_init: float = 0.0

    def policy_arguments(self) -> dict[str, Any]:
        # SB3 gives PPO's Adam this eps only if it is given no other arguments.
        return {"log_std_init": self.log_std_init, "optimizer_kwargs": {"fused": True, "eps": 1e-5}}

    def arguments(self, has_images: bool) -> dict[str, Any]:
        batch_size = min(self.batch_size, self.n_steps * self.envs)
        return {**super().arguments(has_images), "batch_size": batch_size}

    def check(self, run: "Run") -> None:
        if not run.settings.collect:
            raise InputError("ppo cannot learn from given episodes alone: choose iql, sac or dqn")

    def train(self, run: "Run", steps: int) -> None:
        def pay(rollout: dict[str, Any]) -> None:
            buffer = self.model.rollout_buffer
            # Added, since SB3 has put γ·V(s′) in the reward of each step that a time limit cut.
            buffer.rewards += self.vec_env.pay(run.reward)
            buffer.compute_returns_and_advantage(rollout["values"], rollout["dones"])
            run.add(self.vec_env.take_finished())
            self.check_finite()

        self.learn(run, steps, Hooks(on_rollout=pay))
