"""A reward for decisions that can be justified, in a debate before a learned judge."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rewardsmith.control.episodes import Episode, per_episode, which_held_out
from rewardsmith.control.learning.fitting import Fitting, LearnedReward, Objective
from rewardsmith.control.learning.networks import Encoder, NetworkSettings, StepInputs, mlp
from rewardsmith.control.learning.preferences import bradley_terry_loss
from rewardsmith.control.parts import Figures
from rewardsmith.control.rewards.base import StepReward, summed
from rewardsmith.control.rewards.loading import Member, load_reward
from rewardsmith.control.sources import Source, load_episodes
from rewardsmith.control.spaces import Array
from rewardsmith.core.errors import InputError
from rewardsmith.core.settings import Share

if TYPE_CHECKING:
    from rewardsmith.control.run import Run

_JUDGED_AT_ONCE = 8192
_CLONED_STEPS = 5000


class DebateGame:
    """Two debaters in turn reveal one of `features`, until `turns` are revealed."""

    def __init__(self, features: int, turns: int) -> None:
        levels = [
            [*map(frozenset, itertools.combinations(range(features), revealed))]
            for revealed in range(turns + 1)
        ]
        self.endings = torch.tensor([[n in each for n in range(features)] for each in levels[-1]])
        """For each set of evidence that the judge may be left with, which features it has."""
        self._moves = []
        for level, following in itertools.pairwise(levels):
            place = {evidence: number for number, evidence in enumerate(following)}
            moves = [[place[e | {n}] for n in range(features) if n not in e] for e in level]
            self._moves.append(torch.tensor(moves))

    def value(self, margins: Tensor) -> Tensor:
        """The minimax of each row of margins at the endings. The maximiser moves first."""
        for turn, moves in reversed([*enumerate(self._moves)]):
            margins = margins[:, moves].amin(2) if turn % 2 else margins[:, moves].amax(2)
        return margins[:, 0]


class DebateNetworks(nn.Module):
    """A clone of the baseline, and a judge who scores each action from some of the features."""

    def __init__(
        self, shapes: Sequence[Sequence[int]], hidden: Sequence[int], actions: int
    ) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, hidden)
        self.policy = nn.Linear(hidden[-1], actions)
        self.judge = nn.Sequential(mlp(2 * shapes[0][0], hidden), nn.Linear(hidden[-1], actions))

    def baseline(self, inputs: StepInputs) -> Tensor:
        logits: Tensor = self.policy(self.encoder(inputs))
        return logits

    def judged(self, vectors: Tensor, is_revealed: Tensor) -> Tensor:
        evidence = (vectors - self.encoder.mean) / self.encoder.std * is_revealed
        scores: Tensor = self.judge(torch.cat([evidence, is_revealed.expand_as(evidence)], -1))
        return scores


@dataclass(kw_only=True, eq=False)
class Debate(LearnedReward):
    """Pays (1 − λ)·r, and λ·5 more for an action that beats a baseline's in a debate."""

    task: Member = "environment"
    """The r of the formula."""
    share: Share = 0.5
    """λ."""
    win: PositiveFloat = 5.0
    defeat: NonNegativeFloat = 0.0
    """What a lost debate costs, on the scale of `win`."""
    turns: PositiveInt = 4
    """How many features the two debaters reveal in all."""
    baseline: Source | str | None = None
    """Episodes of the policy to debate against. By default an agent is first trained on `task`."""
    max_endings: PositiveInt = 5000
    """The most sets of `turns` features. The judge scores each of them at every step."""
    held_out: Share = 0.1
    """The share of episodes on which the judge and the clone are measured."""
    test_steps: PositiveInt = 2000
    """The share of debates won is measured on this many new steps of the agent."""
    network: NetworkSettings = field(default_factory=lambda: NetworkSettings(inputs=["obs"]))
    fitting: Fitting = field(default_factory=lambda: Fitting(first_steps=600, batch_size=256))
    std: NonNegativeFloat = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        self.network = self.network.model_copy(update={"inputs": ["obs"]})
        super().__post_init__()
        self._task = load_reward(self.task)
        self.reads, self.timing = self._task.reads, self._task.timing
        self.needs_batches = self._task.needs_batches

    @property
    def members(self) -> Sequence[StepReward]:
        return [self._task]

    def start(self, run: "Run") -> None:
        if not (isinstance(space := run.gym.action_space, Discrete) and space.n > 1):
            raise InputError(f"a debate needs Discrete actions, and {run.gym.name} has {space}")
        if not (run.agent or self.baseline):
            raise InputError("with no agent to train, a debate needs --set reward.baseline=FILE")
        super().start(run)
        self._preferred = run.demonstrations

    def build(self, shapes: Sequence[Sequence[int]]) -> nn.Module:
        [features], *images = shapes
        if images or features < self.turns:
            raise InputError(
                f"a debate needs observations of at least reward.turns = {self.turns} numbers and "
                f"no picture, and these have {'a picture' if images else features}"
            )
        if (endings := math.comb(features, min(self.turns, features // 2))) > self.max_endings:
            raise InputError(
                f"{self.turns} turns over {features} features give {endings:,} sets of evidence, "
                f"which is more than reward.max_endings = {self.max_endings:,}: lower reward.turns"
            )
        self._game = DebateGame(features, self.turns)
        return DebateNetworks(shapes, self.network.hidden, int(self._actions.n))

    def objective(self, run: "Run") -> Objective | None:
        if self.fits:
            return None
        shown, unseen_shown = self._examples(self._preferred)
        cloned, unseen_cloned = self._examples(self._baseline_episodes(run))

        def loss(numbers: Tensor) -> Tensor:
            rows = torch.randint(len(cloned[0]), numbers.shape)
            cloning = cross_entropy(self.model.baseline(cloned[0][rows]), cloned[1][rows])
            preferred, other = self._compared(shown[0][numbers], shown[1][numbers])
            return cloning + bradley_terry_loss(preferred, other, torch.ones(len(numbers)))

        def figures() -> Figures:
            preferred, other = self._compared(*unseen_shown)
            is_same = self.model.baseline(unseen_cloned[0]).argmax(1) == unseen_cloned[1]
            return {"judge_accuracy": _share(preferred > other), "clone_accuracy": _share(is_same)}

        return Objective(len(shown[0]), loss, figures)

    def margins(self, episodes: Sequence[Episode]) -> Tensor:
        """J(action) − J(the baseline's) after the best play of both, or NaN if they agree."""
        self.check_fitted()
        inputs, own = self.inputs(episodes), self._numbers(episodes)
        margins, endings = torch.full([len(own)], torch.nan), self._game.endings
        with torch.no_grad():
            other = self.model.baseline(inputs).argmax(1)
            for rows in (own != other).nonzero()[:, 0].split(_JUDGED_AT_ONCE // len(endings) + 1):
                scores = self.model.judged(inputs.vectors[rows, None], endings)
                each = torch.arange(len(rows))
                lead = scores[each, :, own[rows]] - scores[each, :, other[rows]]
                margins[rows] = self._game.value(lead)
        return margins

    def terms(self, episodes: Sequence[Episode]) -> dict[str, list[Array]]:
        margins = self.margins(episodes).numpy()
        debated = self.share * (self.win * (margins > 0) - self.defeat * (margins < 0))
        task = [(1 - self.share) * values for values in self._task(episodes)]
        return {"task": task, "debate": per_episode(debated, episodes)}

    def score(self, episodes: Sequence[Episode]) -> list[Array]:
        return summed(self.terms(episodes))

    def finish(self, run: "Run") -> Figures:
        if not run.agent:
            return self.metrics
        margins = self.margins(run.play(math.ceil(self.test_steps / run.gym.horizon), "debates"))
        differs = ~margins.isnan()
        return {
            **self.metrics,
            "disagreements": _share(differs),
            "won": _share(margins[differs] > 0),
        }

    @property
    def _actions(self) -> Any:
        assert self.spaces
        return self.spaces[1]

    def _numbers(self, episodes: Sequence[Episode]) -> Tensor:
        actions = np.concatenate([episode.actions for episode in episodes]) - self._actions.start
        return torch.from_numpy(actions).long()

    def _baseline_episodes(self, run: "Run") -> list[Episode]:
        if (given := self.baseline) is not None:
            source = Source(name=given) if isinstance(given, str) else given
            return load_episodes(source, run.gym, (), run.seed("baseline"))
        assert run.settings.steps
        with run.trial(self._task, run.settings.steps, "baseline") as trial:
            return trial.play(math.ceil(min(_CLONED_STEPS, run.settings.steps) / run.gym.horizon))

    def _examples(self, episodes: Sequence[Episode]) -> list[tuple[StepInputs, Tensor]]:
        """The states and actions to fit on, and those that are held out."""
        is_out = torch.tensor(which_held_out(episodes, self.held_out).repeat([*map(len, episodes)]))
        inputs, actions = self.inputs(episodes), self._numbers(episodes)
        return [(inputs[rows], actions[rows]) for rows in (~is_out, is_out)]

    def _compared(self, inputs: StepInputs, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The judge's scores of these actions and of random others, from random evidence."""
        count, endings = int(self._actions.n), self._game.endings
        scores = self.model.judged(
            inputs.vectors, endings[torch.randint(len(endings), actions.shape)]
        )
        others = (actions + torch.randint(1, count, actions.shape)) % count
        return scores.gather(1, actions[:, None])[:, 0], scores.gather(1, others[:, None])[:, 0]


def _share(flags: Tensor) -> float | None:
    return flags.float().mean().item() if len(flags) else None
