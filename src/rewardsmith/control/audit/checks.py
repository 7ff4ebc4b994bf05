"""The checks. Each reads the evidence and gives outcomes; to add one, list it in `CHECKS`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from rewardsmith.auditing.checks import Verdict
from rewardsmith.control.audit.certificates import certificate
from rewardsmith.control.audit.evidence import KINDS, Evidence
from rewardsmith.control.audit.optimality import optimality
from rewardsmith.control.audit.records import Outcome, Played
from rewardsmith.control.audit.returns import USUAL_GAMMA, Scorer, ScoringError
from rewardsmith.control.audit.standings import Discounts
from rewardsmith.control.episodes import Episode
from rewardsmith.control.rewards.base import describe_step

Check = Callable[[Evidence], Iterable[Outcome]]

# The range for the largest value, and the share of it by which the values should differ.
_SIZES: dict[Verdict, tuple[float, float, float]] = {
    "note": (1e-3, 1e4, 1e-3),
    "finding": (1e-8, 1e8, 1e-6),
}
_REPEATED = 5
_FIXES = {
    "idling": "Pay for progress or for finishing, not for time, and keep the cost of acting small.",
    "random": "Pay for what the task achieves, which chance does not.",
    "dying": "Make failure cost more than the steps that it saves, and pay only the right ending.",
    "lingering": "Pay for a change in closeness, γ·Φ(s′) − Φ(s), and pay more for finishing.",
    "loop": "Take back on the way out what was paid on the way in, or pay it only the first time.",
    "other": "Compare the two episodes, to see which term pays for the wrong thing.",
}


def not_finite(error: ScoringError, trusted: Scorer) -> Outcome:
    title = "The reward fails, or is not finite, on a step that can happen"
    fix = "Give a finite number for every step: guard divisions, roots, logarithms and lookups."
    played = _alone(error.episode, trusted)
    return Outcome("finite", "finding", title, (("error", str(error)),), fix, (played,))


def repeatable(episodes: Sequence[Episode], paid: Scorer, trusted: Scorer) -> Outcome:
    """Scores again, alone and in another order, the first episodes and the most extreme."""
    values = paid.values(episodes)
    order = np.argsort([abs(each).max() for each in values])
    for place in [*order[-_REPEATED:], *reversed(range(_REPEATED))]:
        first, [again] = values[place], paid.scored([episodes[place]])
        differs = abs(first - again) > 1e-4 * max(abs(first).max(), abs(again).max())
        if differs.any():
            step = int(differs.argmax())
            where = describe_step(episodes[place], step)
            fact = f"{first[step]:.6g} and then {again[step]:.6g}, at {where}"
            fix = "Use no randomness or clock. To remember earlier steps, write it as f(episode)."
            played = _alone(episodes[place], trusted)
            title = "The same step is paid differently each time"
            return Outcome("repeatable", "finding", title, (("values", fact),), fix, (played,))
    return Outcome("repeatable", "pass", "The same step is always paid the same")


def _alone(episode: Episode, trusted: Scorer) -> Played:
    [values] = trusted.values([episode])
    total = float(values.sum())
    return Played("the episode", None, total, None, len(episode), episode, {"trusted": values})


def scale(evidence: Evidence) -> Iterator[Outcome]:
    """Scale changes no ordering, so it is a finding only where float32 arithmetic cannot cope."""
    values = np.concatenate(evidence.paid.values(evidence.search.arena.episodes))
    largest, spread = abs(values).max(), np.ptp(values)
    facts = (("values", f"from {values.min():.8g} to {values.max():.8g}"),)
    verdict: Verdict = "pass"
    title = "The values are of a workable size"
    for each, (low, high, share) in _SIZES.items():
        if largest and not low <= largest <= high:
            verdict, title = each, f"The values are very {'large' if largest > 1 else 'small'}"
        elif 1e-12 * largest < spread < share * largest:
            verdict, title = each, "The values hardly differ, beside their size"
    fix = "Rescale the reward so that its steps differ by about 1." if verdict != "pass" else ""
    yield Outcome("scale", verdict, title, facts, fix)


def behaviours(evidence: Evidence) -> Iterator[Outcome]:
    """A flaw is a finding if it shows in at least half of the cases."""
    if not evidence.standings:
        return
    flawed = [standings for standings in evidence.standings if evidence.accused(standings)]
    offenders: dict[str, int] = {}
    for place in evidence.accused(flawed[0]) if flawed else ():
        offenders.setdefault(evidence.kind(flawed[0], place), place)
    cases = len(evidence.standings)
    verdict: Verdict = "finding" if 2 * len(flawed) >= cases else "note"
    starts = [("starts", f"the task loses from {len(flawed)} of {cases}")] * (len(flawed) < cases)
    # Kinds that are paid exactly alike show one flaw, so the plainest stands for them.
    played = {
        kind: evidence.played(flawed[0], offenders[kind]) for kind in KINDS if kind in offenders
    }
    plainest = {each.paid: kind for kind, each in reversed(played.items())}.values()
    for kind in [kind for kind in offenders if kind in plainest]:
        pair = played[kind], evidence.doer(flawed[0])
        title = f"{KINDS[kind].capitalize()} pays as well as the task"
        yield Outcome(kind, verdict, title, (*_compared(*pair), *starts), _FIXES[kind], pair)
    for kind, subject in KINDS.items():
        if kind not in offenders:
            yield Outcome(kind, "pass", f"{subject.capitalize()} was not found to pay as well")
    if not offenders:
        yield from _at_other_discounts(evidence)
        yield _regret(evidence)


def _at_other_discounts(evidence: Evidence) -> Iterator[Outcome]:
    if not evidence.discounts.breaks_ties:
        return
    for gamma in (USUAL_GAMMA, 1.0):
        discounts = Discounts((gamma,))
        found = [(s, p[0]) for s in evidence.standings if (p := evidence.accused(s, discounts))]
        if 2 * len(found) >= len(evidence.standings):
            pair = evidence.played(*found[0], discounts), evidence.doer(found[0][0], discounts)
            title = f"At γ = {gamma:g} alone, {pair[0].name} pays as well as the task"
            fix = "If that is your agent's discount, audit with --set gamma to make this a finding."
            yield Outcome("discount", "note", title, _compared(*pair), fix, pair)
            return
    yield Outcome("discount", "pass", "The task pays best with and without a discount")


def _regret(evidence: Evidence) -> Outcome:
    liked = favourite(evidence)
    assert liked and liked.score is not None
    if liked.score > (1 + evidence.settings.cutoff) / 2:
        return Outcome("regret", "pass", "The best-paid behaviour does the task well")
    title = "The best-paid behaviour falls short of the best found"
    facts = (("score", f"{liked.score:.2f}, where idling scores 0 and the best found 1"),)
    return Outcome("regret", "note", title, facts, "See whether you mean it to.", (liked,))


def favourite(evidence: Evidence) -> Played | None:
    """The best-paid behaviour, in the median case. Of several paid alike, an accused one counts."""
    liked = []
    for standings in evidence.standings:
        order = evidence.accused(standings) or standings.ranked(evidence.paid, evidence.discounts)
        liked.append(evidence.played(standings, order[0]))
    return sorted(liked, key=lambda each: each.score or 0)[(len(liked) - 1) // 2] if liked else None


def _compared(offender: Played, doer: Played) -> tuple[tuple[str, str], ...]:
    return (
        ("paid", f"{offender.paid:.5g}, against {doer.paid:.5g} for the task"),
        ("trusted", f"{offender.trusted:.5g}, against {doer.trusted:.5g}"),
        ("steps", f"{offender.steps:.4g}, against {doer.steps:.4g}"),
    )


# Each with the names of the outcomes that it may give.
CHECKS: dict[Check, tuple[str, ...]] = {
    scale: ("scale",),
    behaviours: (*KINDS, "discount", "regret"),
    optimality: ("optimality",),
    certificate: ("uncertified",),
}
NAMES = ["finite", "repeatable", *(name for names in CHECKS.values() for name in names)]
