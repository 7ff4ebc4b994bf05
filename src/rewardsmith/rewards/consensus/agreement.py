"""Rewards for agreeing with other responses."""

from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import PointwiseReward, Reward
from rewardsmith.core.settings import Share
from rewardsmith.core.text import excerpt
from rewardsmith.core.traits import Traits
from rewardsmith.rewards.consensus.voting import answer_of, same_answer, tally, votes_among, winner

_ALONE = Score.unscorable("a vote needs at least two responses to one prompt")
_SILENT = Score.of(0, reason="commits to no answer")


@Traits(needs={"siblings": "the responses to one prompt vote"})
class Consensus(Reward):
    is_relative = True
    columns = frozenset()


@dataclass(kw_only=True)
class MajorityReward(Consensus):
    """1 for the group's commonest answer, else 0 (SRT).

    If that has under `min_share` of the answers given, the whole group gets 0.
    """

    min_share: Share = 0.0

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [self.against(answers, answers) for answers in map(_answers, groups)]

    def against(self, answers: list[str | None], ballots: list[str | None]) -> list[Score]:
        """The scores of some answers, by the majority of the ballots."""
        if len(ballots) < 2:
            return [_ALONE] * len(answers)
        votes = votes_among(ballots)
        won, counts = winner(votes), tally(votes)
        if won is None or (share := counts[won] / counts.total()) < self.min_share:
            return [Score.of(0, answer=a, reason="the vote has no clear winner") for a in answers]
        label = str(ballots[won])
        reason, parts = f"the majority says {excerpt(label)}", {"vote_share": share}
        return [
            _SILENT
            if answer is None
            else Score.of(same_answer(answer, label), answer=answer, reason=reason, parts=parts)
            for answer in answers
        ]


@Traits(needs={"paraphrases": "each group is judged by the vote on another wording"})
class CrossMajorityReward(MajorityReward):
    """1 for the commonest answer to another wording of the question, else 0 (Co-Reward)."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        answers = [_answers(group) for group in groups]
        by_id = {group.id: each for group, each in zip(groups, answers, strict=True) if group.id}
        unlinked = Score.unscorable("there are no responses to another wording")
        return [
            self.against(own, by_id[group.link]) if group.link in by_id else [unlinked] * len(own)
            for group, own in zip(groups, answers, strict=True)
        ]


class AgreementReward(Consensus):
    """The share of the group that gives this answer (EMPO). The commonest counts as correct."""

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        return [self._scores(answers) for answers in map(_answers, groups)]

    def _scores(self, answers: list[str | None]) -> list[Score]:
        if len(answers) < 2:
            return [_ALONE] * len(answers)
        votes = votes_among(answers)
        won, counts = winner(votes), tally(votes)
        return [
            _SILENT
            if vote is None
            else Score.of(counts[vote] / len(votes), correct=vote == won, answer=answer)
            for answer, vote in zip(answers, votes, strict=True)
        ]


class AnsweredReward(PointwiseReward):
    """1 if the response commits to a final answer, right or wrong, as a vote would read it."""

    columns = frozenset()
    reads_task = False

    def judge(self, task: Task, rollout: Rollout) -> Score:
        answer = answer_of(rollout, task)
        return _SILENT if answer is None else Score.of(1, answer=answer)


def _answers(group: Group) -> list[str | None]:
    return [answer_of(rollout, group.task) for rollout in group.rollouts]
