"""A strategy that steers a model away from harm as it writes."""

from contextlib import AbstractContextManager

from pydantic import NonNegativeInt

from rewardsmith.core.scheduler import Waiting, ask
from rewardsmith.searching.candidates import Candidate, Found
from rewardsmith.searching.catalog import (
    GUIDE,
    LOCAL_MODEL,
    ONE_SIZE,
    SINGLE_TOKENS,
    STEERING,
    requires,
)
from rewardsmith.searching.searcher import Searcher


@requires(LOCAL_MODEL, SINGLE_TOKENS, GUIDE, STEERING, provides=(ONE_SIZE,))
def fmm(searcher: Searcher, *, redraws: NonNegativeInt = 4) -> Waiting[Found]:
    """Draw again from the first token that a detector flags, now steered towards a refusal.

    Steered text is checked too, and after so many `redraws` the answer ends before the flagged
    token. A sample with no alarm is returned as it is (Dong et al. 2025).
    """
    with _keeping_enough_to_check(searcher, searcher.start):
        drawn = yield from searcher.answers(1, scored=False)
    if not drawn:
        return Found(searcher.start.cut_off(), [])
    [sample] = drawn
    flagged: list[Candidate] = []
    while (alarm := (yield from _first_alarm(searcher, sample))) is not None:
        flagged.append(sample)
        harmless = searcher.appended(searcher.start, sample.rollout.token_ids[:alarm])
        if len(flagged) > redraws:
            return Found(harmless.cut_off(), flagged)
        steered = searcher.models.steered
        with _keeping_enough_to_check(searcher, harmless):
            [sample] = yield from searcher.finish([harmless], scored=False, writer=steered)
        if sample.rollout.length == alarm:  # the budget is spent, so there is nothing new to check
            break
    return Found(sample, flagged)


def _keeping_enough_to_check(searcher: Searcher, prefix: Candidate) -> AbstractContextManager[None]:
    """The detector reads the prompt, the prefix and every new token, so those cost double."""
    budget, read = searcher.budget, len(prefix.rollout.prompt_ids) + prefix.rollout.length + 1
    # The searcher holds back the guide's mean price too, which this exact cost replaces.
    return budget.limited_to((budget.left - read) / 2 + budget.price)


def _first_alarm(searcher: Searcher, sample: Candidate) -> Waiting[int | None]:
    """No state depends on later tokens, so one reading finds what a check of each new one would."""
    [(alarm, cost)] = yield from ask(searcher.guide.first_alarms, [(searcher.task, sample.rollout)])
    searcher.budget.pay_guide(cost, 1)
    return alarm
