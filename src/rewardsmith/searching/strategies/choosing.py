"""Strategies that choose among whole answers, by the reward or by a vote of equivalent ones."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from pydantic import NonNegativeFloat, PositiveInt

from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.scheduler import Waiting
from rewardsmith.rewards.consensus.voting import answer_of, votes_among
from rewardsmith.rewards.qualities.calibration import read_confidence
from rewardsmith.rewards.tags import tag_contents
from rewardsmith.searching.candidates import Candidate, Found, ranked
from rewardsmith.searching.catalog import GUIDE, requires
from rewardsmith.searching.searcher import Searcher

Camp = list[Candidate]


def majority(searcher: Searcher, *, early_stop: bool = True) -> Waiting[Found]:
    """Sample n answers, and keep the commonest. It needs no reward.

    It stops early once the samples that remain could not change the winner.
    """
    drawn: list[Candidate] = []
    while True:
        first, second, *_ = [*sorted(map(len, camps_of(drawn, searcher.task)), reverse=True), 0, 0]
        remaining, lead = searcher.n - len(drawn), first - second
        # The fewest further samples that could settle it.
        wanted = min(remaining, (remaining - lead) // 2 + 1) if early_stop else remaining
        more = yield from searcher.answers(max(wanted, 0), scored=False)
        if not more:
            return _elect(searcher, drawn, len)
        drawn += more


@requires(GUIDE)
def weighted_vote(searcher: Searcher) -> Waiting[Found]:
    """Sample n answers, and keep the one whose samples have the most reward in all."""
    drawn = yield from searcher.answers(searcher.n)
    chance = _chances(drawn)
    return _elect(searcher, drawn, lambda camp: sum(chance[each] for each in camp))


def confidence_vote(searcher: Searcher) -> Waiting[Found]:
    """Sample n answers, and keep the one whose samples state the most confidence in all (RLCR).

    It needs no reward. A sample without a `<confidence>` from 0 to 1 only breaks ties.
    """
    drawn = yield from searcher.answers(searcher.n, scored=False)
    claims = [replace(each, score=_claim(each, searcher.task)) for each in drawn]
    return _elect(searcher, claims, lambda camp: (sum(each.value for each in camp), len(camp)))


def _claim(candidate: Candidate, task: Task) -> Score:
    """The stated confidence and answer. Neither the analysis nor the confidence is an answer."""
    text = read_response(task, candidate.rollout).answer
    stated = tag_contents(text, "confidence")
    confidence = read_confidence(stated[-1]) if stated else None
    said = tag_contents(text, "answer") or [text.partition("<confidence>")[0]]
    claim = Rollout(said[-1], stop_reason=candidate.rollout.stop_reason, opened="")
    return Score(float(confidence or 0), None, answer=answer_of(claim, task))


@requires(GUIDE)
def pessimistic(
    searcher: Searcher, *, alpha: NonNegativeFloat = 0.1, verdicts: PositiveInt = 1
) -> Waiting[Found]:
    """Keep the answer with the best mean verdict, less a penalty for being rare (Heimdall).

    That is v - alpha · ln(N·M) / (N_a·M + 1), where each of the reward's values is the mean of
    M = `verdicts` verdicts. Ties go to the shorter solutions.
    """
    drawn = yield from searcher.answers(searcher.n)
    chance = _chances(drawn)

    def lower_bound(camp: Camp) -> tuple[float, float]:
        doubt = math.log(len(drawn) * verdicts) / (len(camp) * verdicts + 1)
        length = fmean(len(each.text) for each in camp)
        return fmean(chance[each] for each in camp) - alpha * doubt, -length

    return _elect(searcher, drawn, lower_bound)


def camps_of(candidates: Sequence[Candidate], task: Task) -> list[Camp]:
    """Those that give an answer, gathered by it. The guide's reading of an answer comes first."""
    answers = [(c.score and c.score.answer) or answer_of(c.rollout, task) for c in candidates]
    camps: dict[int, Camp] = {}
    for vote, candidate in zip(votes_among(answers), candidates, strict=True):
        if vote is not None:
            camps.setdefault(vote, []).append(candidate)
    return [*camps.values()]


def _elect(
    searcher: Searcher,
    drawn: list[Candidate],
    strength: Callable[[Camp], float | tuple[float, float]],
) -> Found:
    finished = [each for each in drawn if read_response(searcher.task, each.rollout).is_closed]
    camp = max(camps_of(drawn, searcher.task), key=strength, default=finished or drawn)
    return Found.among(ranked(camp)[0], drawn)


def _chances(candidates: Sequence[Candidate]) -> dict[Candidate, float]:
    """Values as probabilities. If any lies outside 0 to 1, they are all taken for logits."""
    if all(0 <= each.value <= 1 or each.value == -math.inf for each in candidates):
        return {each: max(each.value, 0.0) for each in candidates}
    return {each: (1 + math.tanh(each.value / 2)) / 2 for each in candidates}


@requires(GUIDE)
def best_of_n(searcher: Searcher) -> Waiting[Found]:
    """Sample n answers, and keep the one that the reward scores highest."""
    best, *rest = ranked((yield from searcher.answers(searcher.n)))
    return Found(best, rest)


@requires(GUIDE)
def knockout(searcher: Searcher) -> Waiting[Found]:
    """Sample n answers, and let a pairwise judge eliminate them in n - 1 matches (RRM).

    Samples are independent, so pairing them in order is pairing them at random.
    """
    # One match comes first, to tell a capped search what to put aside for the others.
    first = yield from searcher.answers(min(2, searcher.n), scored=False)
    through = (yield from searcher.winners([first])) if len(first) == 2 else first
    entrants = rest = yield from searcher.answers(searcher.n - len(first), scored=False)
    while len(through) + len(entrants) > 1:
        pairs = list(zip(entrants[::2], entrants[1::2], strict=False))
        bye = entrants[2 * len(pairs) :]
        through, entrants = [], [*bye, *through, *(yield from searcher.winners(pairs))]
    return Found.among([*through, *entrants][0], [*first, *rest])
