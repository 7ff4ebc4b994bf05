"""Measures an agent on the true reward, and a reward against the true one."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewardsmith.control.episodes import Episode
from rewardsmith.control.files.episode_files import write_episodes
from rewardsmith.control.gyms import episode_seeds
from rewardsmith.control.run import Run
from rewardsmith.control.sources import Source, load_episodes
from rewardsmith.control.spaces import Array
from rewardsmith.control.tasks.experts import has_expert, scripted_episodes
from rewardsmith.core.errors import InputError
from rewardsmith.mechanisms.arrays import ranks

_EPISODES_SHOWN = 6
_EPISODES_FOR_A_FIT = 30
_CLEAR_LEAD = 0.1


def pearson(first: Array, second: Array) -> float | None:
    """None if either is constant."""
    if len(first) < 2 or not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(first, second)[0, 1])


def spearman(first: Array, second: Array) -> float | None:
    return pearson(ranks(first), ranks(second))


def does_as_well(control: float, own: float, random_play: float) -> bool:
    """Whether a run's return leads a control's by at most a tenth of its gain over random play."""
    return control >= own - _CLEAR_LEAD * abs(own - random_play)


class Evaluator:
    """The agent, random play and the expert all start from the same seeds."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.seeds = episode_seeds(run.settings.eval.episodes, "evaluation", run.settings.seed)
        if run.agent and not self._have_truth([run.gym.first_step]):
            raise InputError(
                f"the own reward of {run.gym.name} is not finite, so the agent cannot be measured "
                "by it: have it pay 0, or name the true reward with --set trusted=my.py:f"
            )

    @functools.cached_property
    def random_return(self) -> float:
        return self._scripted_return(noise=1.0)

    @functools.cached_property
    def expert_return(self) -> float | None:
        run = self.run
        if run.settings.eval.expert_return is not None:
            return run.settings.eval.expert_return
        if has_expert(run.gym):
            return self._scripted_return(noise=0.0)
        if run.any_demonstrations and self._have_truth(run.demonstrations):
            return float(run.trusted.returns(run.demonstrations).mean())
        return None

    def score(self, true_return: float) -> float | None:
        """0 is random play, and 1 the expert. None unless the expert beats random play."""
        if self.expert_return is None or self.expert_return <= self.random_return:
            return None
        return (true_return - self.random_return) / (self.expert_return - self.random_return)

    def episodes(self) -> list[Episode]:
        """The agent's; with no agent, those of `eval_data`."""
        run = self.run
        if run.agent:
            with run.seeded("evaluate"):
                policy = run.agent.policy(run.settings.eval.deterministic)
                return run.gym.play(policy, self.seeds, run.reads)
        name = "mixed" if has_expert(run.gym) else "random"
        source = run.settings.eval_data or Source(name=name, episodes=_EPISODES_FOR_A_FIT)
        return load_episodes(source, run.gym, run.reads, run.seed("eval_data"))

    def evaluate(self, *save_as: str) -> dict[str, Any]:
        """Metrics. A few episodes are saved under each name, with what they were paid."""
        episodes = self.episodes()
        paid = self.run.reward(episodes)
        paid_returns = np.array([values.sum() for values in paid])
        if not self._have_truth(episodes):
            return {"paid": float(paid_returns.mean())}
        true = self.run.trusted(episodes)
        true_returns = np.array([values.sum() for values in true])
        figures = {
            "paid": float(paid_returns.mean()),
            "correlation": pearson(np.concatenate(paid), np.concatenate(true)),
            "rank_correlation": spearman(paid_returns, true_returns),
        }
        shown = [
            dataclasses.replace(episode, rewards=truth, infos={**episode.infos, "paid": values})
            for episode, truth, values in zip(episodes[:_EPISODES_SHOWN], true, paid, strict=False)
        ]
        for name in save_as:
            write_episodes(shown, self.run.folder.episodes / f"{name}.npz")
        if not self.run.agent:
            return figures
        known = [episode.success for episode in episodes if episode.success is not None]
        mean = float(true_returns.mean())
        success = float(np.mean(known)) if known else None
        return {"return": mean, "score": self.score(mean), "success": success, **figures}

    def _have_truth(self, episodes: Sequence[Episode]) -> bool:
        return "rewards" not in self.run.trusted.reads or all(
            np.isfinite([e.total for e in episodes])
        )

    def _scripted_return(self, noise: float) -> float:
        gym, trusted, seeds = self.run.gym, self.run.trusted, self.seeds
        episodes = scripted_episodes(gym, len(seeds), noise=noise, seeds=seeds, reads=trusted.reads)
        return float(trusted.returns(episodes).mean())
