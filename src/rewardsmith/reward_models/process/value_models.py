"""Value models, which predict at every token how the response will turn out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, cast

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from rewardsmith.core.records import TokenIds
from rewardsmith.reward_models.backbone import CausalBackbone
from rewardsmith.reward_models.fitting import Fitter
from rewardsmith.reward_models.heads import blank_head
from rewardsmith.reward_models.material import Material
from rewardsmith.reward_models.passages import Example, States
from rewardsmith.reward_models.process.base import ProcessModel, as_targets
from rewardsmith.reward_models.process.solutions import Solution, by_group, graded


@dataclass(kw_only=True)
class ValueModel(ProcessModel):
    """A linear head, fitted by squared error that is summed over a response's tokens."""

    @property
    def learns_verdicts(self) -> bool:
        return False

    def solutions(self, material: Material) -> list[Solution]:
        return graded(material, self.separator)

    def make_heads(self, width: int) -> dict[str, nn.Module]:
        return {"value": blank_head(width)}

    def outputs(self, states: States) -> Tensor:
        """One for each row of `states.hidden`."""
        values: Tensor = self.heads["value"](states.hidden)[:, 0]
        return values

    def values(self, states: States, places: Sequence[int]) -> Tensor:
        return self.outputs(states)[list(places)]

    def targets(self, solution: Solution, outputs: Tensor) -> Tensor:
        """For each token and the closing one: their labels if they have any, or else the reward."""
        if "token" in solution.labels:
            return as_targets(solution.labels["token"], outputs)
        return torch.full_like(outputs, self.final(solution))

    def final(self, solution: Solution) -> float:
        return (solution.score and solution.score.value) or 0.0

    def against_targets(self, solution: Solution, states: States) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(states)[1:]
        return outputs, self.targets(solution, outputs.detach())

    def loss(self, examples: Sequence[Example], states: Sequence[Sequence[States]]) -> Tensor:
        pairs = zip(examples, states, strict=True)
        return torch.stack([self.one_loss(e.target, read) for e, [read] in pairs]).mean()

    def one_loss(self, solution: Solution, states: States) -> Tensor:
        outputs, targets = self.against_targets(solution, states)
        known = ~targets.isnan()
        return (outputs[known] - targets[known]).square().sum()


@dataclass(kw_only=True)
class OutcomeValue(ValueModel):
    """Predicts at every token whether the answer will be right (OVM, Yu et al. 2023)."""

    language_weight: NonNegativeFloat = 1.0  # of the language-model loss, unless the body is frozen

    @property
    def learns_verdicts(self) -> bool:
        return True

    def final(self, solution: Solution) -> float:
        return solution.outcome

    def values(self, states: States, places: Sequence[int]) -> Tensor:
        return super().values(states, places).clamp(min=0)

    def one_loss(self, solution: Solution, states: States) -> Tensor:
        loss = super().one_loss(solution, states)
        if self.backbone.frozen or not self.language_weight:
            return loss
        language = cast(CausalBackbone, self.backbone).language_loss(states)
        return loss + self.language_weight * language / (len(states.hidden) - 1)


@dataclass(kw_only=True)
class TokenValue(OutcomeValue):
    """Predicts the share that are right of the samples with this prefix (TVM, Lee et al. 2024)."""

    language_weight: NonNegativeFloat = 0.0

    def prepared(self, solutions: Sequence[Solution], fitter: Fitter) -> Sequence[Solution]:
        labelled = []
        for group in by_group(solutions):
            encodings = [self.backbone.encode(self.passage(s.task, s.rollout)) for s in group]
            sequences = [(*encoding.token_ids, encoding.closing) for encoding in encodings]
            shares = prefix_shares(sequences, [solution.outcome for solution in group])
            labelled += [s.labelled(token=own) for s, own in zip(group, shares, strict=True)]
        return labelled


@dataclass(kw_only=True)
class PrefixScorer(ValueModel):
    """Predicts at every token the final reward, for controlled decoding (Mudgal et al. 2023).

    It regresses on that reward ("final"), or on its own value one sampled token on ("bellman").
    """

    target: Literal["final", "bellman"] = "final"

    def targets(self, solution: Solution, outputs: Tensor) -> Tensor:
        finals = super().targets(solution, outputs)
        return torch.cat([outputs[1:], finals[-1:]]) if self.target == "bellman" else finals


def prefix_shares(sequences: Sequence[TokenIds], outcomes: Sequence[float]) -> list[list[float]]:
    """For each token, the mean outcome of the sequences that are the same up to and with it."""
    nodes: dict[tuple[int, int], int] = {}  # a trie: from a node and a token to the next node
    through: dict[int, list[float]] = defaultdict(list)
    paths = []
    for sequence, outcome in zip(sequences, outcomes, strict=True):
        path = [-1]
        for token in sequence:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
            through[path[-1]].append(outcome)
        paths.append(path[1:])
    return [[fmean(through[node]) for node in path] for path in paths]
