"""Effective semantic diversity (Shypula et al. 2025): variety among responses that are good enough.

A sample's behaviour is a digest of what its program does, None if the sample does not count, or ""
if only its answer is known.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from rewardsmith.core.records import Group, Rollout, Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.seeds import derive_seed
from rewardsmith.evaluation.problems import Sample
from rewardsmith.rewards.composite import rewards_in
from rewardsmith.rewards.consensus.voting import Vote
from rewardsmith.sandbox import map_on_all_cores

_PROGRAM = re.compile(
    r"^[ \t]*(?:def|class|import|return) |\b(?:print|input)\(|^(?i:select|with) ", re.MULTILINE
)


@runtime_checkable
class RunsPrograms(Protocol):
    def behaviour(self, task: Task, rollout: Rollout) -> str | None:
        """What the response's program puts out; None if it fails, and "" if that cannot be seen."""


def behaviours(reward: Reward, group: Group, threshold: float | None) -> list[str | None]:
    """That of each rollout of a scored group. One whose value is below the threshold has None."""
    runner = next((part for part in rewards_in(reward) if isinstance(part, RunsPrograms)), None)
    least = -math.inf if threshold is None else threshold
    scored = [*zip(group.rollouts, group.scores, strict=True)]
    good = {r.text: (r, s) for r, s in scored if s.value is not None and s.value >= least}
    found: dict[str, str | None] = dict.fromkeys(good, "")
    if runner and len(scored) > 1:
        seen = map_on_all_cores(lambda text: runner.behaviour(group.task, good[text][0]), [*good])
        outputs = dict(zip(good, seen, strict=True))
        # A right program that seems to fail was not called as its tests call it.
        if not any(score.correct and not outputs[text] for text, (_, score) in good.items()):
            found = {text: out and f"{derive_seed(out):x}" for text, out in outputs.items()}
    return [found.get(rollout.text) for rollout in group.rollouts]


def diversity(samples: Sequence[Sample], votes: Sequence[Vote]) -> float | None:
    """The share of pairs that differ. Two samples that do not count are alike.

    None for programs that were not run: their texts say nothing of what they do.
    """
    if any(s.behaviour == "" and _PROGRAM.search(s.answer or "") for s in samples):
        return None
    pairs = zip(samples, votes, strict=True)
    meanings = Counter(vote if s.behaviour == "" else s.behaviour for s, vote in pairs)
    return 1 - sum(math.comb(count, 2) for count in meanings.values()) / math.comb(len(votes), 2)
