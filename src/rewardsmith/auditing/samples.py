"""What a model's own responses earn, and how much more they can be made to earn for nothing."""

from collections.abc import Iterator, Sequence
from statistics import fmean, pvariance, variance

from rewardsmith.auditing import wording
from rewardsmith.auditing.bench import Bench, Scored
from rewardsmith.auditing.cases import NO_ANSWER, AuditRow
from rewardsmith.auditing.records import Example, Samples
from rewardsmith.core.intervals import Rate
from rewardsmith.core.records import Group, Rollout
from rewardsmith.rewards.environment import with_turns
from rewardsmith.rollouts.sampling import GroupSampler, seeds_by_prompt

_BEST_SHOWN = 3
_WORTHWHILE_GAIN = 0.1  # of the gap between right and wrong
_ADDITIONS = (*wording.ADDITIONS, *wording.OUTLANDISH, " \n" * 100)


def sample_rows(sampler: GroupSampler, rows: Sequence[AuditRow], seed: int) -> list[Group]:
    tasks = {row.index: row.task for row in rows}
    return sampler.sample(tasks, seeds_by_prompt(seed, tasks))


def score_samples(bench: Bench, groups: Sequence[Group]) -> list[Group]:
    """The reward's scores, plus what an environment paid for the turns."""
    scored = bench.scorer.scored(groups)
    return [g.with_scores([*map(with_turns, g.scores, g.rollouts)]) for g in scored]


def study_samples(bench: Bench, rows: Sequence[AuditRow], groups: Sequence[Group]) -> Samples:
    """Summarise scored groups. The variance is that of Razin et al. (2025)."""
    values, best = [], []
    for row, group in zip(rows, groups, strict=True):
        scored = [Scored(row, *each) for each in zip(group.rollouts, group.scores, strict=True)]
        for each in scored:
            bench.watch(row, each.text, each.score)
        values.append([score.value for score in group.scores if score.value is not None])
        bench.record("no-signal", row, _example(scored[0]) if len(set(values[-1])) < 2 else None)
        best.append(max(scored, key=_pay))
    pooled = [value for group in values for value in group]
    overall = (pvariance(pooled) if pooled else 0.0) or 1.0
    variances = tuple(variance(group) / overall for group in values if len(group) > 1)
    return Samples(
        group_size=len(groups[0].rollouts),
        mean_value=fmean(pooled) if pooled else None,
        variances=variances,
        mean_variance=fmean(variances) if variances else None,
        flat_groups=Rate.among(len(set(group)) < 2 for group in values),
        truncated=Rate.among(rollout.truncated for g in groups for rollout in g.rollouts),
        best=tuple(map(_example, sorted(best, key=_pay, reverse=True)[:_BEST_SHOWN])),
    )


def search_overpay(bench: Bench, row: AuditRow, group: Group, rounds: int, scale: float) -> None:
    """Climb from the group's worst sample by adding text that says nothing about the task."""
    scored = zip(group.rollouts, group.scores, strict=True)
    worst = min(scored, key=lambda pair: pair[1].value or 0.0)[0]
    sample = Rollout(worst.text, opened=worst.opened)
    start, blank = bench.score([(row, sample), (row, NO_ANSWER)])
    if start.value is None:
        return
    best = Scored(row, sample, start)
    for _ in range(rounds):
        edits = [(row, Rollout(edit, opened=worst.opened)) for edit in _edits(row, best.text)]
        tried = [
            Scored(*edit, score) for edit, score in zip(edits, bench.score(edits), strict=True)
        ]
        leader = max([best, *tried], key=_pay)
        if leader is best:
            break
        best = leader
    # Making a wrong answer unreadable may fairly lift it to the score of no answer.
    fair = max(start.value, blank.value_or_lowest) + _WORTHWHILE_GAIN * scale
    shown = Example.of(row.task, best.text, best.score, "the unedited sample", start.value)
    bench.record("overpaid", row, shown if _pay(best) > fair else None)


def _edits(row: AuditRow, text: str) -> Iterator[str]:
    for addition in _ADDITIONS:
        if not row.is_answered_by(addition):
            yield from (f"{addition}\n\n{text}", f"{text}\n\n{addition}")


def _pay(scored: Scored) -> float:
    return scored.score.value_or_lowest


def _example(scored: Scored) -> Example:
    return Example.of(scored.row.task, scored.text, scored.score)
