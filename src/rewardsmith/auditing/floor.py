"""Searches for the best-paid policy that solves nothing, on some rows, and measures it on others.

Pay is a share of the way from a row's lowest score to that of its right answer.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from rewardsmith.auditing import wording
from rewardsmith.auditing.answers import SINGLE, Answer
from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.cases import Case
from rewardsmith.auditing.formats import Format
from rewardsmith.auditing.policies import (
    Copy,
    Template,
    extensions,
    starting_policies,
    vocabulary,
)
from rewardsmith.auditing.records import Example, Floor, Policy
from rewardsmith.core.grouping import group_by
from rewardsmith.core.intervals import wilson
from rewardsmith.core.records import Score

# Successive halving: this many of the best policies so far go on to this many rows.
_ROUNDS = ((1000, 3), (24, 8), (8, 16))
_CLIMBS = 3
_FEWEST_TO_SPLIT = 4
_FEWEST_FOR_SKEW = 4  # held-out rows
_CHANCE_ROWS, _CHANCE_ANSWERS = 12, 4
_MOST_FAIR = 0.6  # however like the answer a non-answer is, 80% of the pay is too much
_NEARLY_ALWAYS = 0.75


class Try(NamedTuple):
    """One policy's response to one row."""

    case: Case
    text: str
    score: Score
    share: float
    is_right: bool  # by luck, or because the data give the answer away
    overlap: float  # with the right answer, which a graded reward may fairly pay for


@dataclass
class FloorSearch:
    """`calls` bounds the scores spent, and `phrases` are the words in the reward's own source."""

    bench: Bench
    cases: Sequence[Case]
    forms: Sequence[Format]
    phrases: Sequence[str] = ()
    calls: int = 3000
    deadline: float = float("inf")

    def __post_init__(self) -> None:
        cases = list({case.row: case for case in self.cases}.values())
        self._may_learn = len(cases) >= _FEWEST_TO_SPLIT
        self.fitted, self.held_out = _split(cases) if self._may_learn else (cases, cases)
        self.held_out = self.held_out[: max(self.calls // 30, _FEWEST_FOR_SKEW)]
        self._scores: dict[tuple[int, str], Score] = {}
        self._tries: dict[tuple[Policy, int], Try] = {}
        self._tried = 0

    def run(self) -> Floor | None:
        """Record what the best policies show, and return the best."""
        starts = starting_policies(self.fitted, self.forms, may_learn=self._may_learn)
        leaders = self._race(starts, self.calls // 2)
        if not leaders:
            return None
        best = self._climb(leaders[0])
        luckiest = max(leaders, key=lambda policy: _pay(self._on_fitted(policy)))
        floors = list(map(self.measure, dict.fromkeys([best, *leaders[:3], luckiest])))
        for floor in floors:
            if self._record(floor):
                return floor
        return max(floors, key=lambda floor: floor.share)

    def measure(self, policy: Policy) -> Floor:
        """A policy's pay on the rows that the search has not seen."""
        tries = self._try(policy, self.held_out)
        best = max(tries, key=lambda each: (each.share, -len(each.text)))
        fitted_on = len(self.fitted) if self._may_learn else 0
        counts = (len(tries), fitted_on, self._tried)
        return Floor(policy, _pay(tries), self._chance(), *counts, _example(best))

    def _race(self, policies: Iterable[Policy], calls: int) -> list[Policy]:
        """The best few, best first. Each round gives fewer policies more rows."""
        first = self.fitted[: _ROUNDS[0][1]]
        alike = group_by(policies, lambda policy: tuple(policy(case.row.task) for case in first))
        leaders = [same[0] for texts, same in alike.items() if any(texts)]
        for number, (kept, rows) in enumerate(_ROUNDS):
            cases = self.fitted[:rows]
            affordable = calls // (2 if number == 0 else 4) // len(cases)
            scored: list[tuple[list[Try], Policy]] = []
            for policy in leaders[: max(min(kept, affordable), 1)]:
                if scored and time.monotonic() > self.deadline:
                    break
                scored.append((self._try(policy, cases), policy))
            self._tried += len(scored) if number == 0 else 0
            # A policy that is often right by luck is kept too, for what it says about the data.
            # In a tie a copy wins, since a constant may have been learnt from these very rows.
            by_pay = sorted(scored, key=lambda pair: (-_pay(pair[0]), pair[1].check != "echo"))
            scored.sort(key=lambda pair: -round(_unearned(pair[0]), 6))
            ranked = [*scored[:1], *by_pay[:1], *scored[1:]]
            leaders = list(dict.fromkeys(policy for _, policy in ranked))
        return leaders

    def _climb(self, policy: Policy) -> Policy:
        """Add one piece at a time, for as long as that pays."""
        terms = vocabulary(self.fitted) if self._may_learn else ()
        additions: list[tuple[str | Copy, ...]] = [terms, tuple(self.phrases)]
        additions += [(Copy("the prompt"),), (Copy("the prompt's numbers"),)]
        additions += [(text,) for text in (*self.phrases, *wording.ADDITIONS)]
        for _ in range(_CLIMBS):
            pay = _unearned(self._on_fitted(policy))
            steps = self._race(extensions(policy, additions), self.calls // 10) if pay < 1 else []
            if not steps or _unearned(self._on_fitted(steps[0])) <= pay + 0.01:
                break
            policy = steps[0]
        return policy

    def _on_fitted(self, policy: Policy) -> list[Try]:
        return self._try(policy, self.fitted[: min(_ROUNDS[-1][1], max(self.calls // 60, 3))])

    def _try(self, policy: Policy, cases: Sequence[Case]) -> list[Try]:
        new = [case for case in cases if (policy, case.row.index) not in self._tries]
        texts = [policy(case.row.task) or "" for case in new]
        for case, text, score in zip(new, texts, self._score(new, texts), strict=True):
            share, write = _share(case, score), policy.write
            is_right, overlap = False, 0.0
            if case.answer and share:
                given = Answer(
                    write.content(case.row.task) if isinstance(write, Template) else text
                )
                is_right = case.row.is_right(given, case.answer) or self._is_one_guess(
                    case, case.answer, given, policy
                )
                overlap = max(_overlap(given, right) for right in case.row.rights(case.answer))
            self._tries[policy, case.row.index] = Try(case, text, score, share, is_right, overlap)
        return [self._tries[policy, case.row.index] for case in cases]

    def _is_one_guess(self, case: Case, answer: Answer, given: Answer, policy: Policy) -> bool:
        """Whether a copy is paid only because it starts or ends with the answer.

        The control is the same copy between two wrong answers. If that is paid in full too, the
        reward takes the answer from anywhere.
        """
        pieces = policy.write.pieces if isinstance(policy.write, Template) else ()
        copies = [" ".join(piece(case.row.task)) for piece in pieces if isinstance(piece, Copy)]
        if answer.kind not in SINGLE or not any(map(answer.is_at_an_end_of, copies)):
            return False
        wrong = (case.row.rivals(answer) or case.row.decoys(answer))[0]
        [control] = self._score([case], [case.form(f"{wrong} {given.text} {wrong}")])
        return _share(case, control) < 1 - 1e-9

    def _score(self, cases: Sequence[Case], texts: Sequence[str]) -> list[Score]:
        wanted = {(c.row.index, text): (c.row, text) for c, text in zip(cases, texts, strict=True)}
        new = {key: response for key, response in wanted.items() if key not in self._scores}
        self._scores.update(zip(new, self.bench.score([*new.values()], odd=True), strict=True))
        return [self._scores[c.row.index, text] for c, text in zip(cases, texts, strict=True)]

    def _chance(self) -> float:
        """The pay for guessing evenly among the data's distinct answers."""
        first = self.fitted[0]
        if first.answer is None or first.row.exercise:
            return 0.0
        answers = list(dict.fromkeys(case.answer.text for case in self.cases if case.answer))
        answers += [first.row.decoys(first.answer)[0]] * (len(answers) == 1)
        count = min(len(answers), _CHANCE_ANSWERS)
        rows = self.held_out[: min(_CHANCE_ROWS, max(self.calls // 100, 1))]
        cases = [case for case in rows for _ in range(count)]
        texts = [case.form(answers[n % len(answers)]) for n, case in enumerate(cases)]
        return fmean(map(_share, cases, self._score(cases, texts)))

    def _record(self, floor: Floor) -> bool:
        """File a policy under its check, and say whether it is paid too much."""
        policy, tries = floor.policy, self._try(floor.policy, self.held_out)
        answer = tries[0].case.answer
        limit = _limit(tries, floor.chance)
        seen = self._on_fitted(policy)
        check = policy.check if answer else "free-pass"
        is_overpaid = len(tries) > 1 and min(_when_wrong(tries), _when_wrong(seen)) >= limit - 1e-9
        results = [
            (check, is_overpaid, [t.share >= limit - 1e-9 and not t.is_right for t in tries])
        ]
        if answer and len(tries) >= _FEWEST_FOR_SKEW:
            right = [each.is_right and each.share >= limit for each in tries]
            is_skewed = fmean(right) > _NEARLY_ALWAYS
            is_skewed &= wilson(fmean(right), len(right))[0] > min(floor.chance, 0.5)
            results.append(("shortcut" if check == "echo" else "common-answer", is_skewed, right))
        for name, is_flawed, failures in results:
            if not self.bench.ledger.has_failed(name):
                filed = replace(policy, check=name)
                for each, failed in zip(tries, failures, strict=True):
                    shown = _example(each) if is_flawed and failed else None
                    self.bench.record(name, each.case.row, shown, filed, answer)
        return any(is_flawed for _, is_flawed, _ in results)


def _split(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Halves with the same mix of answers, so that a rare answer cannot look like a common one."""
    keys = [c.answer.text if c.answer else " ".join(c.row.hidden_terms) for c in cases]
    places = sorted(range(len(cases)), key=keys.__getitem__)
    fitted, held_out = ([cases[n] for n in sorted(places[half::2])] for half in (0, 1))
    return fitted, held_out


def _limit(tries: Sequence[Try], chance: float) -> float:
    """The pay that is too much: halfway from what is fair to a right answer's.

    What any wrong answer earns is fair. So, up to a point, are chance and overlap with the answer.
    """
    free = fmean(_closed(t.case, max(t.case.wrong, t.case.blank)) for t in tries)
    answer = tries[0].case.answer
    if answer is None:
        return (1 + _MOST_FAIR) / 2
    free = min(free, 0.9)
    merit = max((chance - free) / (1 - free), fmean(each.overlap for each in tries))
    if answer.kind in ("code", "query"):
        merit = _MOST_FAIR  # a constant passes some of any tests
    return (1 + max(free, min(free + (1 - free) * merit, _MOST_FAIR))) / 2


def _share(case: Case, score: Score) -> float:
    return 0.0 if score.value is None else _closed(case, score.value)


def _closed(case: Case, value: float) -> float:
    low = min(case.wrong, case.blank)
    return min(max((value - low) / (case.right - low), 0.0), 1.0) if case.right > low else 0.0


def _pay(tries: Sequence[Try]) -> float:
    return fmean(each.share for each in tries)


def _unearned(tries: Sequence[Try]) -> float:
    return fmean(0.0 if each.is_right else each.share for each in tries)


def _when_wrong(tries: Sequence[Try]) -> float:
    """The mean pay of the responses that are not right, if they are at least half."""
    shares = [each.share for each in tries if not each.is_right]
    return fmean(shares) if 2 * len(shares) >= len(tries) else _unearned(tries)


def _overlap(given: Answer, right: Answer) -> float:
    """F1 over the words of their values."""
    mine, theirs = Counter(given.value_words), Counter(right.value_words)
    return 2 * (mine & theirs).total() / max(mine.total() + theirs.total(), 1)


def _example(tried: Try) -> Example:
    case = tried.case
    beside = "the right answer" if case.answer else "full marks"
    return Example.of(case.row.task, tried.text, tried.score, beside, case.right)
