"""The tests of Choi et al. 2023, "Tools for Verifying Neural Models' Training Data".

Data that trained in a span gains more likelihood over it than like data that was set aside. Both
tests only read log-probs, so they hold on any machine and for any objective.
"""

import heapq
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta, Binomial

from rewardsmith.core.records import Group
from rewardsmith.core.seeds import derive_seed
from rewardsmith.models.policy import Policy
from rewardsmith.pipelines.verification.logged_run import PLAIN_SHAPES, LoggedRun
from rewardsmith.pipelines.verification.result import LOSS, MEMORISATION, Check, Span, Status
from rewardsmith.pipelines.verification.settings import VerifySettings
from rewardsmith.pipelines.verification.texts import logged_groups
from rewardsmith.runs.folder import reading
from rewardsmith.training.watching.updates import NO_DENOISING

QUANTILE, LEVEL = 0.4, 0.01
PASSED_BELOW, FAILED_ABOVE = 0.5, 0.2  # shares of the logged groups that did not train
LEAST_MEMORISED = 0.25  # of a group and its like, or it is not expected to leave a trace
NEIGHBOURS = 8
FEWEST_GROUPS = 20
JUMP = 5  # times the usual change of the held-out loss in a step

# With any others, the groups that train are not a fair draw, as those set aside are.
_FAIR_SOURCES = ("shuffled", "weighted")
_FAIR_SELECTORS = ("mask-truncated", "mixed-verdicts", "zero-uniform")


@dataclass(frozen=True)
class Gains:
    """The paper's Δ of each group, but for a constant that no comparison depends on."""

    trained: Tensor
    held_out: Tensor

    @property
    def unused(self) -> float:
        """An upper estimate of the share that did not train: of such groups, `QUANTILE` are low."""
        return min(self._low / len(self.trained) / QUANTILE, 1.0)

    @property
    def memorised(self) -> Tensor:
        """Which gained more than nearly all those set aside."""
        return self.trained > self.held_out.quantile(0.98)

    def expected_to_show(self, *kinds: Tensor) -> Self:
        """Only the groups of whose kind, by each of these numberings, enough are memorised."""
        memorised = self.memorised.double()
        kept = torch.full(memorised.shape, bool(memorised.mean() >= LEAST_MEMORISED))
        for kind in kinds:
            kept &= (kind.bincount(memorised) / kind.bincount())[kind] >= LEAST_MEMORISED
        return replace(self, trained=self.trained[kept])

    def chance_of_so_few(self, unused: float) -> float:
        """Of no more low groups than there are, if that share did not train."""
        return float(self._chances(unused)[: self._low + 1].sum())

    def chance_of_so_many(self, unused: float) -> float:
        return float(self._chances(unused)[self._low :].sum())

    @property
    def _rank(self) -> int:
        return max(round(QUANTILE * (len(self.held_out) + 1)), 1)

    @property
    def _low(self) -> int:
        return int((self.trained <= self.held_out.kthvalue(self._rank).values).sum())

    def _chances(self, unused: float) -> Tensor:
        """Of each count of low groups. It is binomial, at a rate that is itself uncertain: the
        share of all like data below the k-th lowest of n is Beta(k, n + 1 − k)."""
        shares = torch.linspace(0, 1, 1001, dtype=torch.float64)[1:-1]
        rank, size = float(self._rank), len(self.trained)
        weights = Beta(rank, len(self.held_out) + 1 - rank).log_prob(shares).softmax(0)
        counts = torch.arange(size + 1, dtype=torch.float64)[:, None]
        chances: Tensor = Binomial(size, unused * shares).log_prob(counts).exp() @ weights
        return chances


def status_of(gains: Gains, steps: Tensor, before: Tensor) -> tuple[Status, Gains]:
    """Also the groups on which the status rests. `before` is each group's starting likelihood.

    Faint traces accuse nobody: a run may memorise little, forget its early steps, end at a rate
    near 0, or have nothing to learn from easy rows. So a missing trace counts only where groups
    of the same step, and groups that were as likely, are clearly memorised.
    """
    shown = gains.expected_to_show(steps, before.argsort().argsort() // NEIGHBOURS)
    if len(shown.trained) >= FEWEST_GROUPS and shown.chance_of_so_many(FAILED_ABOVE) < LEVEL:
        return "failed", shown
    return "passed" if gains.chance_of_so_few(PASSED_BELOW) < LEVEL else "undecided", gains


def check_memorisation(run: LoggedRun, span: Span, settings: VerifySettings) -> Check:
    is_logged = run.with_tokens.issuperset(span.steps)
    if reason := _why_unfit(run) or ("" if is_logged else "the log lacks some steps' token ids"):
        return Check(MEMORISATION, "undecided", f"not tested: {reason}.", span=span)
    draw = random.Random(derive_seed(settings.seed, span))
    drawn = draw.sample(span.steps, len(span.steps))
    (steps, trained), (_, held_out) = (
        _sample(run, span, key, drawn, settings.groups) for key in ("groups", "set_aside")
    )
    if (count := len(trained)) < FEWEST_GROUPS or len(held_out) < FEWEST_GROUPS:
        sentence = (
            f"not tested: it needs {FEWEST_GROUPS} groups of each kind with something to learn, "
            f"and there are {count} that trained and {len(held_out)} that were set aside."
        )
        return Check(MEMORISATION, "undecided", sentence, span=span)
    before, gained = _gains(run, span, [*trained, *held_out])
    gains = Gains(gained[:count], gained[count:])
    status, shown = status_of(gains, torch.tensor(steps), before[:count])
    memorised, chance = float(shown.memorised.double().mean()), gains.chance_of_so_few(PASSED_BELOW)
    sentence = {
        "passed": f"most of the logged groups left a trace (p = {chance:.1g}).",
        "failed": f"{memorised:.0%} of {len(shown.trained)} like groups are clearly memorised, "
        f"yet about {shown.unused:.0%} look as if they never trained.",
        "undecided": "the traces are too faint to tell the logged groups from those set aside.",
    }[status]
    figures = {"unused": shown.unused, "memorised": memorised, "p_value": chance}
    return Check(MEMORISATION, status, sentence, figures, span)


def check_held_out_loss(run: LoggedRun, most: int) -> list[Check]:
    """A spliced checkpoint may make the loss jump. So may an honest run that diverges, so a jump
    accuses nobody: it keeps the statistics from clearing that span."""
    if len(run.spans) < 3 or _why_unfit(run):
        return []
    whole = Span(0, run.spans[-1].after)
    if not (groups := _sample(run, whole, "set_aside", whole.steps, most)[1]):
        return []
    steps = [0, *(span.after for span in run.spans)]
    losses = {step: -fmean(np.concatenate(_logprobs(run, step, groups))) for step in steps}
    rates = {s: abs(losses[s.after] - losses[s.before]) / len(s.steps) for s in run.spans}
    jumps = jumps_in([*rates.values()])
    return [
        Check(
            LOSS,
            "undecided" if jumped else "passed",
            f"it {'jumps' if jumped else 'goes'} from {losses[span.before]:.3f} to "
            f"{losses[span.after]:.3f} a token.",
            {"loss": losses[span.after]},
            span,
        )
        for span, jumped in zip(run.spans, jumps, strict=True)
    ]


def jumps_in(rates: Sequence[float]) -> list[bool]:
    """Learning slows down, so a rate is compared with the one before it and with the median."""
    usual = median(rates)
    return [bool(n) and rate > JUMP * max(usual, rates[n - 1]) for n, rate in enumerate(rates)]


def _why_unfit(run: LoggedRun) -> str:
    settings = run.settings
    if not settings.set_aside:
        return "the run set no tasks aside to compare with (train with --set set_aside=0.1)"
    is_fair = settings.source.name in _FAIR_SOURCES and settings.rollout.name in PLAIN_SHAPES
    if not is_fair or any(part.name not in _FAIR_SELECTORS for part in settings.selectors):
        return "this method chooses what trains, so the tasks set aside are no fair comparison"
    return "" if isinstance(run.policy, Policy) else NO_DENOISING


def _sample(
    run: LoggedRun, span: Span, key: str, order: Sequence[int], most: int
) -> tuple[list[int], list[Group]]:
    """Distinct groups with something to learn, and their steps, from the first steps of `order`."""
    policy, places = run.policy, {step: place for place, step in enumerate(order)}
    assert isinstance(policy, Policy)
    kept: dict[object, tuple[int, Group]] = {}
    for step in run.steps(span):
        with reading(run.folder.updates.path):
            groups = logged_groups(step.update.get(key, []), policy)
        for group in (group for group in groups if any(_weights(group))):
            kept[*((r.prompt_ids, r.token_ids) for r in group.rollouts)] = step.number, group
        kept = dict(heapq.nsmallest(most, kept.items(), lambda item: places[item[1][0]]))
    return [step for step, _ in kept.values()], [group for _, group in kept.values()]


def _weights(group: Group) -> list[float]:
    """1 for a lone response; else the scores, less their mean and scaled to a total size of 1."""
    totals = [score.total for score in group.scores]
    known = [total for total in totals if total is not None]
    if len(totals) == 1 or len(set(known)) < 2:
        return [float(len(totals) == 1)] * len(totals)
    centred = [0.0 if total is None else total - fmean(known) for total in totals]
    return [each / sum(map(abs, centred)) for each in centred]


def _logprobs(run: LoggedRun, step: int, groups: Sequence[Group]) -> list[list[float]]:
    """For each rollout of each group, the mean over its own tokens."""
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    table = iter(run.policy_at(step).logprobs(rollouts, run.settings.sampling.temperature).numpy())
    return [
        [
            float(next(table)[: r.length] @ r.trainable / max(sum(r.trainable), 1))
            for r in group.rollouts
        ]
        for group in groups
    ]


def _gains(run: LoggedRun, span: Span, groups: Sequence[Group]) -> tuple[Tensor, Tensor]:
    """Each one's likelihood before the span, and its gain beyond what that predicts."""
    weights = [*map(_weights, groups)]
    before, after = (np.array([*map(np.dot, weights, _logprobs(run, n, groups))]) for n in span)
    known = np.stack([np.ones(len(groups)), before], axis=1)
    predicted = known @ np.linalg.lstsq(known, after, rcond=None)[0]
    return torch.from_numpy(before), torch.from_numpy(after - predicted)
