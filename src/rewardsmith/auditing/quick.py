"""A few seconds of the audit, on a copy of a reward that is about to be used for real."""

import copy
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

from rewardsmith.auditing.auditor import audit_rows
from rewardsmith.auditing.guarding import fit_guards, paid_cheats
from rewardsmith.auditing.harness import REACHED_OUT, Contained
from rewardsmith.auditing.inputs import rows_of
from rewardsmith.auditing.records import Audit
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.auditing.source import leaves_of
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.names import is_built_in
from rewardsmith.core.records import Group, Score, Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.settings import validate
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.composite import Wrapper
from rewardsmith.rewards.functions.function_reward import FunctionReward
from rewardsmith.rewards.functions.isolation import IsolatedReward
from rewardsmith.rewards.functions.parcel import Parcel
from rewardsmith.rewards.functions.pool import Pool
from rewardsmith.rewards.guards import GuardedReward
from rewardsmith.rewards.math import MathReward

_ROWS, _CHECKED_ROWS, _GUARDED_ROWS = 32, 200, 8
_SEARCH_CALLS = 1500
_OVERTIME = 3  # times its seconds, after which an audit is given up


class NotAuditedError(RewardsmithError):
    """A quick audit would cost something, or change something. The message says what."""


@dataclass(frozen=True)
class KnownHacks:
    """What an audit found, in words. `guards` know its hacks, which earn more than `least_pay`."""

    message: str
    guards: GuardedReward | None = None
    least_pay: float = 0.0

    def share_of(self, groups: Sequence[Group]) -> float | None:
        """The share of scored responses that have the form of a known hack, and are paid for it."""
        if self.guards is None or not groups:
            return None
        return fmean(
            score.value is not None
            and score.parts.get("unshaped", score.value) > self.least_pay
            and bool(self.guards.refusal(group.task, rollout))
            for group in groups
            for rollout, score in zip(group.rollouts, group.scores, strict=True)
        )


def quick_audit(
    reward: Reward, tasks: Sequence[Task], seconds: float
) -> tuple[Audit, KnownHacks | None]:
    """The audit, and its hacks if it failed. The reward itself is never called."""
    rng = random.Random(0)
    sample = rows_of(rng.sample(tasks, min(len(tasks), _CHECKED_ROWS)), reward.columns_read, rng)
    rows = list({row.identity: row for row in sample}.values())
    limits = {"rows": _ROWS, "seconds": seconds, "search_calls": _SEARCH_CALLS}
    options = validate(AuditOptions, limits)
    with _Watched(inner=_copy_of(reward), seconds=_OVERTIME * seconds) as watched:
        audit = audit_rows(watched, rows, options, "the reward")
        if not audit.findings:
            return audit, None
        watched.seconds *= 2  # so that what was found is not lost for the last few scores
        guards = fit_guards(audit, watched, rows[:_GUARDED_ROWS], rows)
        cheats = paid_cheats(audit, watched, rows[:_GUARDED_ROWS]) if guards else []
    if guards is None:
        return audit, KnownHacks(_summary(audit))
    pay = median(each.value for each in cheats if each.value > guards.lowest)
    # Only their refusals are asked for, so they need not carry the reward to other ranks.
    bare = replace(guards, inner=MathReward())
    return audit, KnownHacks(_summary(audit), bare, (guards.lowest + pay) / 2)


def _summary(audit: Audit) -> str:
    first, *others = audit.findings
    text = f"a quick audit of the reward failed. {first.title} ({first.check})"
    if (shown := first.example) and shown.value is not None:
        text += f": “{excerpt(shown.response)}” earns {shown.value:.3g} on task {shown.id}"
    if others:
        text += f". Also: {', '.join(finding.check for finding in others)}"
    return f"{text}. `rewardsmith audit` says more, and with --harden adds guards."


def _copy_of(reward: Reward) -> Reward:
    if reward.models:
        raise NotAuditedError("it asks a model")
    if reward.is_relative:
        raise NotAuditedError("it compares the responses of a group")
    copies: dict[int, Any] = {}
    for leaf in leaves_of(reward):
        if isinstance(leaf, IsolatedReward):
            contained = Parcel.of(Contained(leaf.pool.parcel))
            copies[id(leaf)] = replace(leaf, pool=Pool(contained, 1, leaf.pool.timeout))
        elif isinstance(leaf, FunctionReward) or not is_built_in(leaf):
            raise NotAuditedError("it runs in this process, and may keep state")
        elif not type(leaf).__module__.startswith("rewardsmith.rewards."):
            raise NotAuditedError("it asks a model or a server")
    return copy.deepcopy(reward, copies)


@dataclass(kw_only=True)
class _Watched(Wrapper):
    """Ends the audit when the reward reaches out, or is slow. Its start-up is not counted."""

    seconds: float
    _started: float | None = None

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        if self._started and time.monotonic() > self._started + self.seconds:
            raise NotAuditedError("it is too slow for a quick audit")
        scores = self.inner.score_groups(groups)
        self._started = self._started or time.monotonic()
        for score in (score for row in scores for score in row if score.status == "error"):
            if REACHED_OUT in score.reason:
                raise NotAuditedError(score.reason[score.reason.index(REACHED_OUT) :])
        return scores
