"""What our agents from Stable-Baselines3 share."""

import json
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import gymnasium
import torch
from pydantic import PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from rewardsmith.control.agents.base import Agent
from rewardsmith.control.agents.envs import Interface, RecordingEnvs
from rewardsmith.control.gyms import BatchPolicy
from rewardsmith.control.learning.networks import SmallCnn
from rewardsmith.control.spaces import Array, Batch
from rewardsmith.core.errors import DivergedError, InputError, describe
from rewardsmith.core.settings import Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run


@dataclass(kw_only=True, eq=False)
class Sb3Agent(Agent):
    """An option that the algorithm's constructor has goes to it under the same name."""

    algorithm: ClassVar[Any]
    family: ClassVar[str]
    """Its table in `tasks/tuned.toml`."""

    envs: PositiveInt = 8
    hidden: list[PositiveInt] = field(default_factory=lambda: [64, 64])
    learning_rate: PositiveFloat = 1e-3
    gamma: Share = 0.98
    batch_size: PositiveInt = 256
    sb3: dict[str, Any] = field(default_factory=dict)
    """Any other arguments of the algorithm."""

    def start(self, run: "Run") -> None:
        self.interface = Interface(run.gym, run.view)
        self.vec_env = RecordingEnvs(
            self.interface, self.envs, run.reads, run.seed("envs", run.round)
        )
        self.check(run)
        has_images = isinstance(self.interface.observation_space, gymnasium.spaces.Dict)
        policy = "MultiInputPolicy" if has_images else "MlpPolicy"
        try:
            self.model = self.algorithm(policy, self.vec_env, **self.arguments(has_images))
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(f"agent: {describe(error)}") from error
        self.model.set_logger(Logger(None, []))

    @abstractmethod
    def check(self, run: "Run") -> None:
        """Refuse a space or a run that the algorithm cannot handle."""

    def policy_arguments(self) -> dict[str, Any]:
        return {"optimizer_kwargs": {"fused": True}}

    def arguments(self, has_images: bool) -> dict[str, Any]:
        known = signature(self.algorithm).parameters
        own = {each.name: getattr(self, each.name) for each in fields(self) if each.name in known}
        policy = {"net_arch": list(self.hidden), **self.policy_arguments()}
        policy |= {"features_extractor_class": _Features} if has_images else {}
        policy |= self.sb3.get("policy_kwargs", {})
        return {**own, "device": "cpu", **self.sb3, "policy_kwargs": policy}

    def learn(self, run: "Run", steps: int, callback: "Hooks") -> None:
        """An algorithm may overshoot to fill its batch, and then takes so many fewer next time."""
        self._allowed += steps
        self.model.action_space.seed(run.seed("actions", run.round))
        self.model._last_obs = self.vec_env.observe_anew()
        self.model._last_episode_starts = self.vec_env.episode_starts()
        remaining = self._allowed - self.model.num_timesteps
        self.model.learn(remaining, callback, log_interval=None, reset_num_timesteps=False)
        self.steps = self.model.num_timesteps
        self.check_finite()

    def check_finite(self) -> None:
        if not all(each.isfinite().all() for each in self.model.policy.parameters()):
            raise DivergedError(
                "the agent's weights are no longer finite: lower agent.learning_rate, or scale "
                "the reward with `standardise`"
            )

    def policy(self, deterministic: bool) -> BatchPolicy:
        return _Policy(self.model, self.interface, deterministic)

    def save(self, folder: Path) -> None:
        """SB3's own archives hold pickles."""
        tensors = {f"policy/{k}": v for k, v in self.model.policy.state_dict().items()}
        for name, optimizer in self._optimizers().items():
            for number, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{name}/{number}/{key}": value for key, value in state.items()}
        if (temperature := getattr(self.model, "log_ent_coef", None)) is not None:
            tensors["log_ent_coef"] = temperature
        save_file(
            {k: v.detach().clone() for k, v in tensors.items()}, folder / "weights.safetensors"
        )
        names = ("num_timesteps", "_n_calls", "exploration_rate")
        counts = {name: getattr(self.model, name) for name in names if hasattr(self.model, name)}
        (folder / "counts.json").write_text(json.dumps(counts))
        self.vec_env.save(folder)

    def load(self, folder: Path) -> None:
        tensors = load_file(folder / "weights.safetensors")
        try:
            self.model.policy.load_state_dict(_under("policy", tensors))
        except RuntimeError as error:
            name = self.interface.gym.name
            raise InputError(f"the agent in {folder} does not fit the spaces of {name}") from error
        for name, optimizer in self._optimizers().items():
            saved = _under(name, tensors)
            numbers = {key.partition("/")[0] for key in saved}
            states = {int(number): _under(number, saved) for number in numbers}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": states})
        if "log_ent_coef" in tensors:
            self.model.log_ent_coef.data.copy_(tensors["log_ent_coef"])
        for name, count in json.loads((folder / "counts.json").read_text()).items():
            setattr(self.model, name, count)
        self.vec_env.load(folder)

    def close(self) -> None:
        if hasattr(self, "vec_env"):
            self.vec_env.close()

    def _optimizers(self) -> dict[str, Any]:
        names = [name for name in self.model._get_torch_save_params()[0] if "optimizer" in name]
        return {name: operator.attrgetter(name)(self.model) for name in names}


class Hooks(BaseCallback):
    """Calls a function after each step of the environments, or after each rollout."""

    def __init__(
        self,
        on_step: Callable[[], None] = lambda: None,
        on_rollout: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> None:
        super().__init__()
        self._after_step, self._after_rollout = on_step, on_rollout

    def _on_step(self) -> bool:
        self._after_step()
        return True

    def _on_rollout_end(self) -> None:
        self._after_rollout(self.locals)


class _Policy(BatchPolicy):
    def __init__(self, network: Any, interface: Interface, deterministic: bool) -> None:
        self._network, self._interface, self._deterministic = network, interface, deterministic

    def begin(self, seeds: Sequence[int]) -> None:
        self._memory = self._interface.blank(len(seeds))
        self._last: tuple[Batch, Array] | None = None

    def act(self, observations: Batch) -> Array:
        if self._last:
            self._memory = self._interface.remember(self._memory, *self._last, observations)
        seen = self._interface.see(observations, self._memory)
        actions, _ = self._network.predict(seen, deterministic=self._deterministic)
        self._last = observations, self._interface.to_env(actions)
        return self._last[1]


class _Features(BaseFeaturesExtractor):
    """SB3's own CNN needs 36 pixels a side."""

    def __init__(self, space: gymnasium.spaces.Dict) -> None:
        shapes = {name: each.shape or () for name, each in space.items()}
        cnns = {name: SmallCnn(shape) for name, shape in shapes.items() if name != "vector"}
        super().__init__(space, SmallCnn.FEATURES * len(cnns) + shapes.get("vector", (0,))[0])
        self.parts = torch.nn.ModuleDict(
            {name: cnns.get(name) or torch.nn.Identity() for name in shapes}
        )

    def forward(self, observations: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.cat([part(observations[name]) for name, part in self.parts.items()], 1)


def _under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    start = f"{prefix}/"
    return {key.removeprefix(start): each for key, each in tensors.items() if key.startswith(start)}
