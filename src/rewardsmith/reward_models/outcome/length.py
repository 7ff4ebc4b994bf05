"""Two ways to keep a reward from following a response's length, or some other variable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import linear
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.outcome import losses
from rewardsmith.reward_models.outcome.bradley_terry import BradleyTerry
from rewardsmith.reward_models.outcome.variables import Variable, binned
from rewardsmith.reward_models.passages import Example, States


@dataclass(kw_only=True)
class Odin(BradleyTerry):
    """A second head takes up what length explains, and is left out of the score (ODIN).

    Chen et al. (2024), "ODIN: Disentangled Reward Mitigates Hacking in RLHF".
    """

    defaults: ClassVar[Mapping[str, Any]] = {"batch_size": 32}
    whole_batch: ClassVar[bool] = True

    length_weight: NonNegativeFloat = 1.0
    orthogonality_weight: NonNegativeFloat = 1.0

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {**super().make_heads(width), "length": linear(width)}

    def train(self, examples: Sequence[Example], fitter: Fitter) -> None:
        # A correlation's gradient ignores the heads' size and the ranking's does not, so behind
        # small heads a backbone would learn about length alone.
        if not self.backbone.frozen:
            for weight in self._weights:
                weight.data /= weight.data.norm()
        super().train(examples, fitter)

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        features = self.features(states)
        quality, by_length = self.rewards(features), self.heads["length"](features)[..., 0]
        apart = losses.length_disentangling(quality, by_length, _lengths(states, like=quality))
        return (
            self.ranking_loss(examples, quality + by_length)
            + self.length_weight * apart
            + self.orthogonality_weight * losses.orthogonality(*self._weights)
        )

    @property
    def _weights(self) -> list[Tensor]:
        return [self.heads[name].get_parameter("weight")[0] for name in ("reward", "length")]


@dataclass(kw_only=True)
class CausalMmd(BradleyTerry):
    """Penalises any difference in rewards between the bins of a spurious variable, such as length.

    Wang et al. (2025), "Beyond Reward Hacking: Causal Rewards for Large Language Model Alignment".
    Numbers fall into bins with equal shares of each batch, and any other value is its own bin.
    The constants are ours.
    """

    defaults: ClassVar[Mapping[str, Any]] = {"batch_size": 32}
    whole_batch: ClassVar[bool] = True

    column: str | None = None  # that holds the variable; by default, the variable is length
    weight: NonNegativeFloat = 1.0
    bins: Annotated[int, Field(ge=2)] = 3
    bandwidth: PositiveFloat = 1.0
    conditional: bool = False  # compare chosen with chosen, and rejected with rejected

    def __post_init__(self) -> None:
        self._variable = Variable(self.column or "")

    @property
    def optional_columns(self) -> frozenset[str]:
        return self._variable.columns if self.column else frozenset()

    def examples(self, material: Material) -> list[Example]:
        if self.column:
            self._variable.read(material)
        return super().examples(material)

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        rewards = self.rewards(self.features(states))
        if self.column:
            values = [self._variable.of(p) for example in examples for p in example.passages]
        else:
            values = _lengths(states, like=rewards).flatten().tolist()
        bins = binned(values, self.bins).to(rewards.device).view_as(rewards)
        sides = zip(rewards.T, bins.T, strict=True) if self.conditional else [(rewards, bins)]
        penalty = sum(losses.mmd_penalty(r, b, self.bandwidth) for r, b in sides)
        return self.ranking_loss(examples, rewards) + self.weight * penalty


def _lengths(states: Sequence[Sequence[States]], like: Tensor) -> Tensor:
    return like.new_tensor([[len(s.encoding.token_ids) for s in both] for both in states])
