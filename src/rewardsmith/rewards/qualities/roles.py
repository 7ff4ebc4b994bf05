"""The `multirole` reward, and the layout of a response that speaks for several roles."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.settings import Share
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.composite import Wrapper
from rewardsmith.rewards.consensus.voting import tally, votes_among
from rewardsmith.rewards.qualities.diversity import DiversityReward

ROLE_ANSWERS = "role_answers"
_OPENING = re.compile(r"^Role: *(\S[^\n]{0,79})$", re.MULTILINE)
_MOST_ROLES = 32


def section(role: str, text: str) -> str:
    return f"Role: {role}\n{text.strip()}"


def sections(text: str) -> dict[str, str]:
    """What each role says, by its name in lower case. Only its last section counts."""
    openings = pairwise([*_OPENING.finditer(text), None])
    return {
        _plain(own[1]): text[own.end() : following.start() if following else None].strip()
        for own, following in openings
        if own
    }


def role_answers(task: Task) -> Mapping[str, object] | None:
    """Each role's own right answer, if the row has them; empty if they are no table."""
    if (given := task.column(ROLE_ANSWERS)) in (None, ""):
        return None
    table = decoded(given)
    return {k: v for k, v in table.items() if v is not None} if isinstance(table, Mapping) else {}


@dataclass(kw_only=True)
class MultiRoleReward(Wrapper):
    """Pays (1 − w) · merged accuracy + w · diversity; `inner` judges each role (MultiRole-R1).

    With `role_answers`, accuracy is the share of those roles that give their own answer (divergent
    merging). Otherwise it is whether the roles' commonest answer is right (convergent merging).
    """

    diversity_weight: Share = 0.1

    @property
    def columns(self) -> frozenset[str]:
        return super().columns - {"reference"}

    @property
    def optional_columns(self) -> frozenset[str]:
        return super().optional_columns | {ROLE_ANSWERS}

    def context(self, task: Task) -> str:
        roles = f"The roles are: {'; '.join(own)}." if (own := role_answers(task)) else ""
        return "\n\n".join(filter(None, (super().context(task), roles)))

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        roles = [[_by_role(group.task, rollout) for rollout in group.rollouts] for group in groups]
        parts = (pair for row in roles for own in row for pair in own)
        alone = [Group(task, (Rollout(text, opened=""),)) for task, text in parts]
        verdicts = (score for [score] in self.inner.score_groups(alone))
        rows = zip(groups, roles, DiversityReward().score_groups(groups), strict=True)
        return [
            [
                self._merged(group.task, [next(verdicts) for _ in own], varied.value or 0.0)
                for own, varied in zip(row, diversities, strict=True)
            ]
            for group, row, diversities in rows
        ]

    def _merged(self, task: Task, verdicts: Sequence[Score], diversity: float) -> Score:
        if not verdicts:
            return Score.unscorable(f"{ROLE_ANSWERS} must be a table of each role's answer")
        if failed := next((verdict for verdict in verdicts if verdict.value is None), None):
            return failed
        if is_divergent := bool(role_answers(task)):
            accuracy, answer = fmean(bool(verdict.correct) for verdict in verdicts), None
        else:
            accuracy, answer = _by_vote(verdicts)
        return Score.of(
            (1 - self.diversity_weight) * accuracy + self.diversity_weight * diversity,
            correct=accuracy == 1,
            answer=answer,
            reason=f"{sum(bool(v.correct) for v in verdicts)} of {len(verdicts)} roles are right",
            parts={"merged_accuracy": accuracy, "diversity": diversity},
            kind="grade" if is_divergent else "verdict",
        )


def _by_role(task: Task, rollout: Rollout) -> list[tuple[Task, str]]:
    """For each role, the task that it is judged by, and what it says."""
    said = sections(read_response(task, rollout).answer)
    if rollout.truncated and said:
        said.popitem()  # it had not finished
    if (own := role_answers(task)) is not None:
        return [(replace(task, reference=own[role]), said.get(_plain(role), "")) for role in own]
    return [(task, text) for text in [*said.values()][:_MOST_ROLES] or [""]]


def _by_vote(verdicts: Sequence[Score]) -> tuple[float, str | None]:
    """A tie elects nobody, or a response could name every option and be paid for the right one."""
    answers = ["" if v.correct else v.answer or "" for v in verdicts]  # all right ones agree
    votes = votes_among(answers, [verdict.correct for verdict in verdicts])
    (first, most), *others = tally(votes).most_common(2)
    if others and others[0][1] == most:
        return 0.0, None
    return float(bool(verdicts[first].correct)), verdicts[first].answer


def _plain(role: str) -> str:
    return " ".join(role.casefold().split())
