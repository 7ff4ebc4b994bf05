"""Small networks on embeddings that are computed once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, cast

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from rewardsmith.core.seeds import derive_seed
from rewardsmith.reward_models.heads import Standardize, mlp
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.passages import Example, States
from rewardsmith.rewards.combinators import Combination, combined

_SEEN = 0.8  # the share of the pairs that each member of an ensemble trains on


@dataclass(kw_only=True)
class EmbeddingHead(BradleyTerry):
    """A small network on a frozen model's cached embeddings.

    Sun et al. (2025), "Reusing Embeddings: Reproducible Reward Model Research in Large Language
    Model Alignment without GPUs".
    """

    defaults: ClassVar[Mapping[str, Any]] = {"backbone": {"frozen": True}}

    hidden: PositiveInt = 128

    def reward_head(self, width: int) -> nn.Module:
        return mlp(width, self.hidden)


@dataclass(kw_only=True)
class Ensemble(EmbeddingHead):
    """Several heads, scored by their mean, their worst case or their uncertainty.

    Coste et al. (2023), "Reward Model Ensembles Help Mitigate Overoptimization". There the members
    are whole models, as in the reward `ensemble`. These share a backbone, and differ in their
    first weights and in the pairs that they see.
    """

    scoring_options: ClassVar[tuple[str, ...]] = ("combine", "variance_weight")

    members: PositiveInt = 5
    combine: Combination = "mean"
    variance_weight: NonNegativeFloat = 0.1

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {**super().make_heads(width), "centre": Standardize(self.members)}

    def reward_head(self, width: int) -> nn.Module:
        return nn.ModuleList(mlp(width, self.hidden) for _ in range(self.members))

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        rewards = self.rewards(self.features(states))
        draws = [Random(derive_seed(example.passages)) for example in examples]
        total = 0 * rewards.sum()  # has a gradient even if no member sees this batch
        for member in range(self.members):
            if seen := [index for index, draw in enumerate(draws) if draw.random() < _SEEN]:
                pairs = [examples[index] for index in seen]
                total = total + len(seen) * self.ranking_loss(pairs, rewards[seen, :, member])
        return total / (_SEEN * self.members * len(examples))

    def rewards(self, features: Tensor) -> Tensor:
        """With one more dimension, for the members."""
        return torch.cat([head(features) for head in cast(nn.ModuleList, self.heads["reward"])], -1)

    def centre_on(self, features: Tensor) -> None:
        self._centre.fit(self.rewards(features))

    def values(self, features: Tensor) -> Tensor:
        by_member = super().values(features).flatten(0, -2).tolist()
        values = [combined(each, self.combine, self.variance_weight) for each in by_member]
        return features.new_tensor(values).view(features.shape[:-1])
