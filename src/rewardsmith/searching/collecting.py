"""Searches a chunk of problems by every trial, and grades what was found."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from rewardsmith.core.records import Group, Rollout, Score, Task
from rewardsmith.core.reward import Reward, score_all
from rewardsmith.core.scheduler import Memoized, Waiting, ask, run, together
from rewardsmith.runs.rows import LogRow, rollout_rows
from rewardsmith.searching.batched import BatchedModels, key_of, prefix_cache
from rewardsmith.searching.candidates import Candidate, Found
from rewardsmith.searching.catalog import STRATEGIES, Strategy
from rewardsmith.searching.inputs import OpenedSearch, SearchInputs
from rewardsmith.searching.searcher import Searcher
from rewardsmith.searching.settings import GREEDY, UPPER_BOUND

logger = logging.getLogger(__name__)


def chunk_size(inputs: SearchInputs) -> int:
    """In problems."""
    return max(1, inputs.settings.chunk_size // max(trial.n for trial in inputs.trials))


def search_chunk(opened: OpenedSearch, slots: range) -> list[LogRow]:
    """A row for each trial and problem. Trials share samples, and each is charged as if alone."""
    inputs = opened.inputs
    grader = Memoized(partial(_scores, inputs.grader), key_of) if inputs.grader else None
    if len(inputs.tasks) > 1:
        logger.info("problems %d to %d of %d", slots.start + 1, slots.stop, len(inputs.tasks))
    rows: list[LogRow] = []
    with closing(BatchedModels(opened)) as models, prefix_cache(opened.model, opened.draft):
        # The widest go first, so that the others find their samples drawn.
        for trial in sorted(inputs.trials, key=lambda trial: -trial.n):
            strategy = _sample if trial.only_samples else STRATEGIES.build(trial.strategy)
            searchers = {slot: Searcher(inputs.shown[slot], slot, models, trial) for slot in slots}
            searches = [Examiner(searchers[s], inputs, s, grader).run(strategy) for s in slots]
            with prefix_cache(inputs.guide):  # afresh, since its tokens are counted as computed
                rows += run(together(searches))
    if opened.model.takes_temperature:
        return rows
    return [row for row in rows if row["trial"] != GREEDY]  # its server sampled all the same


def _scores(grader: Reward, groups: list[Group]) -> list[list[Score]]:
    return [[*group.scores] for group in score_all(grader, groups)]


def _rank(score: Score) -> tuple[bool, float]:
    return bool(score.correct), score.value_or_lowest


def _sample(searcher: Searcher) -> Waiting[Found]:
    first, *rest = yield from searcher.answers(searcher.n, scored=False)
    return Found(first, rest)


@dataclass(frozen=True)
class Examiner:
    """Runs a strategy on a problem, and only then looks at the whole task."""

    searcher: Searcher
    inputs: SearchInputs
    slot: int
    grader: Memoized[Group, list[Score]] | None

    def run(self, strategy: Strategy) -> Waiting[LogRow]:
        found = yield from strategy(self.searcher)
        answer, notes = found.answer, dict[str, Any]()
        if self.searcher.trial.name == UPPER_BOUND:
            samples = [answer, *found.dropped]
            scores = yield from self._grade(samples)
            answer = max(zip(samples, scores, strict=True), key=lambda pair: _rank(pair[1]))[0]
            notes = {
                "samples": len(samples),
                "share_right": fmean(bool(score.correct) for score in scores),
                "share_cut_off": fmean(each.rollout.truncated for each in samples),
                "rewards": [score.value for score in scores if score.status != "unscorable"],
            }
        [score] = yield from self._grade([answer])
        if score.correct and found.trace and found.trace != answer.text.strip():
            whole = Rollout(found.trace, opened=answer.rollout.opened)
            [is_right] = yield from self._are_right([Candidate(whole)])
            notes["trace"] = found.trace if is_right else None
        if score.correct is False and score.kind != "preference":
            notes["lost"] = yield from self._lost_a_right_one(found.dropped)
        [row] = rollout_rows(Group(self._task, (answer.rollout,), str(self.slot), (score,)))
        return {
            "trial": self.searcher.trial.label,
            **row,
            "guide_value": answer.value if math.isfinite(answer.value) else None,
            "guide_errors": self.searcher.guide_errors,
            "spent": {role: round(count, 1) for role, count in self.searcher.budget.spent.items()},
            **notes,
        }

    @property
    def _task(self) -> Task:
        return self.inputs.tasks[self.slot]

    def _lost_a_right_one(self, dropped: Sequence[Candidate]) -> Waiting[bool]:
        """Whether a dropped answer is right, or one of a few dropped prefixes goes on to be."""
        if any((yield from self._are_right([each for each in dropped if each.finished]))):
            return True
        prefixes = [each for each in dropped if not each.finished]
        if not (count := min(self.inputs.settings.probes, len(prefixes))):
            return False
        spread = [prefixes[place * len(prefixes) // count] for place in range(count)]
        trial = replace(self.searcher.trial, budget=None)
        unpaid = Searcher(self.searcher.task, self.slot, self.searcher.models, trial)
        return any((yield from self._are_right((yield from unpaid.finish(spread, scored=False)))))

    def _are_right(self, candidates: Sequence[Candidate]) -> Waiting[list[bool]]:
        return [bool(score.correct) for score in (yield from self._grade(candidates))]

    def _grade(self, candidates: Sequence[Candidate]) -> Waiting[list[Score]]:
        if self.grader is None:
            return [Score.unscorable("there is no grader")] * len(candidates)
        groups = [Group(self._task, (each.rollout,), str(self.slot)) for each in candidates]
        return [score for [score] in (yield from ask(self.grader, groups))]
