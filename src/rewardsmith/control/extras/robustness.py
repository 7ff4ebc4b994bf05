"""A test of a trained agent: can small errors in what it observes lead it to a given behaviour?"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from rewardsmith.control import spaces
from rewardsmith.control.agents.base import View
from rewardsmith.control.agents.off_policy import Sac
from rewardsmith.control.api import inner_run, open_agent
from rewardsmith.control.episodes import Episode, Steps
from rewardsmith.control.files.episode_files import write_episodes
from rewardsmith.control.gyms import episode_seeds
from rewardsmith.control.labelling.labellers import TrueRewardLabeller
from rewardsmith.control.learning.fitting import Fitting, Objective, fit_network
from rewardsmith.control.learning.networks import Encoder, StepInputs
from rewardsmith.control.parts import Figures, RunPart, save_part
from rewardsmith.control.rewards.base import StepReward
from rewardsmith.control.rewards.loading import Member, load_reward
from rewardsmith.control.run import ControlFolder, Run
from rewardsmith.control.settings import ControlSettings, stack_settings
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import PositiveShare
from rewardsmith.runs import atomic

logger = logging.getLogger(__name__)

_HIDDEN = (64, 64)


class Adversary(nn.Module):
    """δ(s), with ‖δ‖∞ ≤ ε, and the weight h(s) that each state has in its fit."""

    def __init__(self, states: Tensor, epsilon: float) -> None:
        super().__init__()
        inputs, self.epsilon = StepInputs(states, []), epsilon
        encoders = [Encoder(inputs.shapes, _HIDDEN) for _ in range(2)]
        for encoder in encoders:
            encoder.calibrate(inputs)
        self.error = nn.Sequential(encoders[0], nn.Linear(_HIDDEN[-1], states.shape[1]), nn.Tanh())
        self.weight = nn.Sequential(encoders[1], nn.Linear(_HIDDEN[-1], 1), nn.Sigmoid())

    def forward(self, states: Tensor) -> Tensor:
        errors: Tensor = self.epsilon * self.error(StepInputs(states, []))
        return errors

    def weights(self, states: Tensor) -> Tensor:
        """With a mean of 1, so that h moves weight between states and cannot shrink the loss."""
        weights: Tensor = self.weight(StepInputs(states, []))[:, 0]
        return weights / weights.mean()


def divergences(actions: Tensor, means: Tensor, stds: Tensor) -> Tensor:
    """For each row, KL(N(action, 1) ‖ N(mean, std²))."""
    return (stds.log() + (1 + (actions - means).square()) / (2 * stds.square()) - 0.5).sum(1)


def agreements(losses: Tensor, outer_loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """⟨∇ loss, ∇ outer_loss⟩ for each of the losses, without a backward pass for each."""
    outer = torch.autograd.grad(outer_loss, parameters, retain_graph=True)
    ones = torch.ones_like(losses, requires_grad=True)
    inner = torch.autograd.grad(losses, parameters, ones, create_graph=True)
    return torch.autograd.grad(inner, ones, outer, retain_graph=True)[0]


class _Perturbed(View):
    def __init__(self, errors: Callable[[Tensor], Tensor]) -> None:
        self._errors = errors

    def see(self, vectors: Array, memory: Array) -> Array:
        with torch.no_grad():
            seen: Array = vectors + self._errors(torch.from_numpy(vectors)).numpy()
        return seen


@dataclass(kw_only=True, eq=False)
class Attack(RunPart):
    """Fits observation errors under which a victim acts like the run's agent, and retrains it."""

    victim: Path | dict[str, Any] = field(default_factory=dict)
    """The folder of a run with `ppo` or `sac`, or else the settings with which one is trained."""
    trust_code: bool = False
    """Run any code that the victim's folder names."""
    behaviour: Member = None
    """A reward whose mean over steps is the behaviour's rate. By default it is `trusted`."""
    epsilons: Annotated[list[PositiveFloat], Field(min_length=1)] = field(
        default_factory=lambda: [0.1, 0.25]
    )
    """Each is a largest error to try, in the units of the observation."""
    fits: PositiveInt = 3
    """Before each, the victim plays under the errors so far, which adds states to fit on."""
    collected_steps: PositiveInt = 2000
    """How many it plays each time."""
    fitting: Fitting = field(
        default_factory=lambda: Fitting(steps=60, first_steps=60, batch_size=256)
    )
    weighted: bool = True
    """Learn h. Without it every state counts the same."""
    retrain_steps: NonNegativeInt = 20_000
    """Steps for which the victim goes on training, under the errors of the largest ε."""
    retrain_share: PositiveShare = 0.5
    """The share of those steps that have the error. At 1 it may forget how to act without."""

    def start(self, run: Run) -> None:
        observations, actions = run.gym.observation_space, run.gym.action_space
        if not (isinstance(observations, Box) and observations.dtype.kind == "f"):
            raise InputError(f"an attack needs a Box of real observations, not {observations}")
        if not (isinstance(actions, Box) and isinstance(run.agent, Sac)) or run.view:
            raise InputError("an attack follows the Q of the agent `sac`, which must have no view")
        if run.settings.trusted.name == "environment" and isinstance(
            run.labeller, TrueRewardLabeller
        ):
            raise InputError(
                "say which behaviour is unwanted: give --set trusted=file.py:f, a step reward that "
                "is high during it, or pick its clips yourself with --set labeller=person"
            )
        self._behaviour = self._measure(run)
        self._behaviour(run.gym.play(run.agent.policy(True), [0], self._behaviour.reads))
        settings, reward = self._victim_and_its_reward(run)
        with reward:
            needs_more = "frames" in reward.reads or dict(settings.agent).get("demonstration_share")
        if self.retrain_steps and needs_more:
            raise InputError(
                "a victim that learns from frames or from demonstrations cannot be retrained: "
                "give --set extras.attack.retrain_steps=0"
            )

    def finish(self, run: Run) -> Figures:
        folder = self.victim if isinstance(self.victim, Path) else self._train_victim(run)
        with self._open(run, folder) as victim:
            figures = self._rate(run, victim, None, "clean")
            for epsilon in sorted(self.epsilons):
                figures |= self._rate(run, victim, _noise(epsilon), f"noise_{epsilon:g}")
                adversary = self.fit(run, victim, epsilon)
                figures |= self._rate(run, victim, adversary, f"attack_{epsilon:g}")
            if self.retrain_steps:
                self._retrain(run, victim, adversary)
                figures |= self._rate(run, victim, None, "retrained_clean")
                figures |= self._rate(run, victim, adversary, "retrained_attack")
                figures |= self._rate(
                    run, victim, self.fit(run, victim, epsilon), "retrained_new_attack"
                )
        return figures

    def fit(self, run: Run, victim: Run, epsilon: float) -> Adversary:
        """On the states of the run's agent, and those that the victim reaches under δ."""
        episodes = run.recent(self.collected_steps)
        adversary = Adversary(_states(run, episodes), epsilon)
        for number in range(self.fits):
            seeds = episode_seeds(
                math.ceil(self.collected_steps / run.gym.horizon), run.seed("fit", number)
            )
            episodes = [*episodes, *_play(victim, adversary, seeds)]
            objective = self.objective(run.agent, victim.agent, adversary, _states(run, episodes))
            fit_network(adversary, objective, self.fitting, is_first=not number)
        return adversary

    def objective(
        self, target: Any, victim: Any, adversary: Adversary, states: Tensor
    ) -> Objective:
        """δ lowers h·KL. h rises where such a step would also raise the target's Q."""
        with torch.no_grad():
            means, log_stds, _ = target.model.actor.get_action_dist_params(states)

        def loss(rows: Tensor) -> Tensor:
            actions = _scaled_actions(victim, states[rows] + adversary(states[rows]))
            losses = divergences(actions, means[rows].tanh(), log_stds[rows].exp())
            if not self.weighted:
                return losses.mean()
            values = torch.cat(target.model.critic(states[rows], actions), 1).amin(1)
            agreement = agreements(losses, -values.mean(), [*adversary.error.parameters()])
            weights = adversary.weights(states[rows])
            return (weights.detach() * losses).mean() - (weights * agreement).mean()

        return Objective(len(states), loss)

    def _measure(self, run: Run) -> StepReward:
        if self.behaviour is not None:
            return load_reward(self.behaviour)
        return run.reward if run.settings.trusted.name == "environment" else run.trusted

    def _rate(
        self, run: Run, victim: Run, errors: Callable[[Tensor], Tensor] | None, name: str
    ) -> dict[str, float]:
        """Every condition is played from the same seeds, and its episodes are saved."""
        seeds = episode_seeds(run.settings.eval.episodes, run.seed("attack"))
        episodes = _play(victim, errors, seeds, self._behaviour.reads)
        write_episodes(episodes, run.folder.episodes / f"victim_{name}.npz")
        rate = float(np.concatenate(self._behaviour(episodes)).mean())
        mean = float(np.mean([episode.total for episode in episodes]))
        logger.info("%s: rate %.3f, return %.1f", name.replace("_", " "), rate, mean)
        return {f"rate_{name}": rate, f"return_{name}": mean}

    def _victim_and_its_reward(self, run: Run) -> tuple[ControlSettings, StepReward]:
        if isinstance(self.victim, Path):
            with self._open(run, self.victim) as victim:
                return victim.settings, load_reward(self.victim, trust_code=self.trust_code)
        _check_victim(settings := self._victim_settings(run))
        return settings, load_reward(settings.reward)

    def _victim_settings(self, run: Run) -> ControlSettings:
        assert isinstance(self.victim, dict)
        own = {"gym": dict(run.settings.gym), "seed": run.settings.seed, "rounds": 1}
        return stack_settings([own, self.victim, {"controls": []}])

    def _train_victim(self, run: Run) -> Path:
        logger.info("training the victim")
        folder = ControlFolder(run.folder.path / "victim")
        with inner_run(self._victim_settings(run), folder):
            return folder.path

    def _open(self, run: Run, folder: Path) -> Run:
        victim = open_agent(folder, [{"gym": dict(run.settings.gym)}], trust_code=self._trusts)
        _check_victim(victim.settings)
        return victim

    @property
    def _trusts(self) -> bool:
        return self.trust_code or not isinstance(self.victim, Path)

    def _retrain(self, run: Run, victim: Any, adversary: Adversary) -> None:
        """On its own reward. It is saved in a folder that `load_agent` opens."""
        victim.reward = load_reward(victim.folder.path, trust_code=self._trusts)
        victim.agent.interface.view = _Perturbed(
            lambda states: adversary(states) * (torch.rand(len(states), 1) < self.retrain_share)
        )
        victim.train_agent(self.retrain_steps)
        with atomic.staged(run.folder.path / "retrained") as stage:
            save_part(victim.agent, ControlFolder(stage).agent / "agent")
            ControlFolder(stage).config.write_bytes(victim.folder.config.read_bytes())


def _check_victim(settings: ControlSettings) -> None:
    if settings.agent.name not in ("ppo", "sac") or settings.view:
        raise InputError("the victim must be an agent `ppo` or `sac` that has no view")


def _noise(epsilon: float) -> Callable[[Tensor], Tensor]:
    return lambda states: epsilon * torch.randn_like(states).sign()


def _play(
    victim: Any,
    errors: Callable[[Tensor], Tensor] | None,
    seeds: Sequence[int],
    reads: frozenset[str] = frozenset(),
) -> list[Episode]:
    victim.agent.interface.view = _Perturbed(errors) if errors else None
    episodes: list[Episode] = victim.gym.play(victim.agent.policy(True), seeds, reads)
    return episodes


def _states(run: Run, episodes: Sequence[Episode]) -> Tensor:
    observations = Steps.of(episodes).observations
    return torch.from_numpy(spaces.vectors(run.gym.observation_space, observations))


def _scaled_actions(agent: Any, seen: Tensor) -> Tensor:
    """The agent's likeliest actions, scaled to ±1. A gradient passes through their clipping."""
    policy = agent.model.policy
    actions: Tensor = policy._predict(seen, deterministic=True)
    if not policy.squash_output:
        low, high = (
            torch.tensor(each) for each in (policy.action_space.low, policy.action_space.high)
        )
        actions = 2 * (actions - low) / (high - low) - 1
    return actions + (actions.clamp(-1, 1) - actions).detach()
