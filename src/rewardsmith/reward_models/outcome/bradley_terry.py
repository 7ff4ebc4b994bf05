"""The Bradley-Terry model, which the other outcome methods extend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import cast

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Group, Score
from rewardsmith.mechanisms.activation_patterns import Network
from rewardsmith.mechanisms.arrays import Floats
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import Standardize, linear
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.method import FitMethod
from rewardsmith.reward_models.outcome import losses
from rewardsmith.reward_models.outcome.familiarity import Drift, Familiarity
from rewardsmith.reward_models.outcome.pairs import pair_figures, pairs_of
from rewardsmith.reward_models.passages import Example, Passage, States
from rewardsmith.reward_models.result import Figures

# A trained backbone reads a quarter of its pairs once more, to learn what is typical.
_FEWEST_TYPICAL, _MOST_TYPICAL = 16, 256


@dataclass(kw_only=True)
class BradleyTerry(FitMethod):
    """A linear head that scores the chosen response above the rejected one.

    Its value is 0 midway between the chosen and the rejected responses that it was fitted on, and
    a response above 0 is `correct`.
    """

    centring: NonNegativeFloat = 0.01
    margin: float = 0.0  # added to that of the row

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"chosen", "rejected"})

    def examples(self, material: Material) -> list[Example]:
        return pairs_of(material)

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {
            "features": Standardize(width),
            "reward": self.reward_head(width),
            "centre": Standardize(1),
            "familiarity": Familiarity(width),
        }

    def reward_head(self, width: int) -> nn.Module:
        return linear(width)

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        return self.ranking_loss(examples, self.rewards(self.features(states)))

    def ranking_loss(self, examples: Sequence[Example], rewards: Tensor) -> Tensor:
        margins = rewards.new_tensor([example.target for example in examples]) + self.margin
        return losses.bradley_terry(rewards[:, 0], rewards[:, 1], margins, self.centring)

    def features(self, states: Sequence[Sequence[States]]) -> Tensor:
        """[examples, passages, width]."""
        pooled = torch.stack([s.pooled for each in states for s in each])
        return cast(Tensor, self.heads["features"](pooled.unflatten(0, (len(states), -1))))

    def rewards(self, features: Tensor) -> Tensor:
        """The head's outputs, which the loss trains."""
        return cast(Tensor, self.heads["reward"](features)[..., 0])

    def values(self, features: Tensor) -> Tensor:
        """The scores' values: the rewards, centred on the training pairs."""
        return self.rewards(features) - self._centre.mean

    def learn(self, examples: Sequence[Example], fitter: Fitter) -> None:
        if self.backbone.frozen:  # a head cannot make up for features of very different sizes
            pooled = self.read(examples, fitter).flatten(0, 1)
            cast(Standardize, self.heads["features"]).fit(pooled)
        self.train(examples, fitter)
        some = min(max(len(examples) // 4, _FEWEST_TYPICAL), _MOST_TYPICAL, len(examples))
        count = len(examples) if self.backbone.frozen else some
        typical = self.read(Random(0).sample(examples, count), fitter).flatten(0, 1)
        with torch.no_grad():
            self._familiarity.fit(typical)
            self.centre_on(typical)

    def train(self, examples: Sequence[Example], fitter: Fitter) -> None:
        fitter.train(examples)

    def centre_on(self, features: Tensor) -> None:
        self._centre.fit(self.rewards(features)[:, None])

    def read(self, examples: Sequence[Example], fitter: Fitter) -> Tensor:
        """The features of pairs, without gradient."""
        states = fitter.states([passage for example in examples for passage in example.passages])
        return self.features(list(zip(states[::2], states[1::2], strict=True)))

    def report(self, examples: Sequence[Example], fitter: Fitter) -> Figures:
        return pair_figures(examples, self.try_out(examples, fitter).tolist())

    @torch.no_grad()
    def try_out(self, held_out: Sequence[Example], fitter: Fitter) -> Tensor:
        """The values of held-out pairs. They also settle what will count as far from the data."""
        features = self.read(held_out, fitter)
        values = self.values(features)
        self._familiarity.set_limits(features, values)
        return values

    def score(self, passage: Passage, states: States) -> Score:
        return self.score_many([passage], [states])[0]

    def score_many(self, passages: Sequence[Passage], states: Sequence[States]) -> list[Score]:
        features = self.features([states])[0]
        distances = self._familiarity.distance(features) / self._familiarity.distance_limit
        return [
            Score.of(value, correct=value > 0, parts={"distance": distance}, kind="preference")
            for value, distance in zip(
                self.values(features).tolist(), distances.tolist(), strict=True
            )
        ]

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [self._drift.watch(scores) for scores in super().score_groups(groups)]

    def head(self) -> Network:
        """From `embeddings` to a score, for a certificate."""
        if type(self).values is not BradleyTerry.values:
            raise InputError("--certify needs a reward whose score is the output of one head")
        network = Network.from_torch(self.heads["reward"])
        network.layers[-1][1][:] -= self._centre.mean.item()
        return network

    def embeddings(self, groups: Sequence[Group]) -> Floats:
        passages = [self.to_score(g.task, rollout) for g in groups for rollout in g.rollouts]
        rows = self.backbone.map_states(lambda _, s: self.features([[s]])[0, 0].tolist(), passages)
        return np.array(rows)

    @cached_property
    def _drift(self) -> Drift:
        return Drift(self._familiarity.energy_limit.item())

    @property
    def _centre(self) -> Standardize:
        return cast(Standardize, self.heads["centre"])

    @property
    def _familiarity(self) -> Familiarity:
        return cast(Familiarity, self.heads["familiarity"])
