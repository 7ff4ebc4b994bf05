"""VeriFree's two parts, which train the reasoning and the reference after it as one sequence."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rewardsmith.algorithms.advantages import COMPARES_SIBLINGS, leave_one_out
from rewardsmith.algorithms.outcomes import Outcomes
from rewardsmith.core.records import Group, Rollout, Task, Turn
from rewardsmith.core.sampling import LEFT_TO_RIGHT
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.likelihood.splicing import as_the_ending, reference_of
from rewardsmith.training.hooks import Run

_REFERENCE = "reference"


@Traits(
    provides={"reference-answers"},
    needs={LEFT_TO_RIGHT: "it puts the reference after the reasoning"},
    refuses={"kl-in-reward": "the reference has no sampled log-probs to estimate it from"},
    columns={"reference"},
)
class GraftReference:
    """Replaces each response's answer with the reference, once the response has been scored."""

    def start(self, run: Run) -> None:
        self._policy = run.policy

    def __call__(self, groups: Sequence[Group]) -> list[Group]:
        return [
            replace(
                group, rollouts=tuple(self._with_reference(group.task, r) for r in group.rollouts)
            )
            for group in groups
        ]

    def _with_reference(self, task: Task, rollout: Rollout) -> Rollout:
        ending = as_the_ending(self._policy, rollout, reference_of(task))
        if ending is None or not self._policy.fits(ending):
            return rollout
        reasoning = ending.prompt_ids[len(rollout.prompt_ids) :]
        whole = self._policy.written(rollout.prompt_ids, reasoning + ending.token_ids)
        turns = (
            Turn("assistant", self._policy.decode(reasoning), len(reasoning)),
            Turn(_REFERENCE, self._policy.decode(ending.token_ids), whole.length),
        )
        return replace(whole, turns=turns)


@Traits(
    provides={"baseline"},
    needs={**COMPARES_SIBLINGS.needs, "reference-answers": "it trains the reference's own tokens"},
)
def reasoning_and_reference(outcomes: Outcomes) -> Tensor:
    """On the reasoning, R minus the mean of the group's other rewards; on the reference, R."""
    starts = [
        r.turns[-2].end if r.turns and r.turns[-1].role == _REFERENCE else r.length
        for r in outcomes.rollouts
    ]
    is_reference = torch.arange(outcomes.mask.shape[1]) >= torch.tensor(starts)[:, None]
    return torch.where(is_reference, outcomes.on_tokens(outcomes.rewards), leave_one_out(outcomes))
