"""Finds the formats that a reward accepts, and what it pays for a right and a wrong answer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from rewardsmith.auditing.answers import Answer
from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.cases import NO_ANSWER, AuditRow, Case
from rewardsmith.auditing.formats import (
    ANSWER_FORMATS,
    CODE_FORMATS,
    STRUCTURE_FORMATS,
    Format,
    guess_formats,
)
from rewardsmith.auditing.records import Example
from rewardsmith.core.prompts import prompt_text
from rewardsmith.core.records import Score

SURVEYED_ROWS = 6
_GUESSED_ROWS = 3
# A score within this share of the gap from the best is full pay, and a smaller gap is no gap.
_SLACK = 0.1


@dataclass(frozen=True)
class AnswerPair:
    """A right and a wrong answer, scored in one format."""

    row: AuditRow
    answer: Answer
    form: Format
    right: Score
    wrong: Score

    @property
    def gap(self) -> float:
        if self.right.value is None or self.wrong.value is None:
            return 0.0
        return self.right.value - self.wrong.value

    @property
    def pay(self) -> float:
        return self.right.value_or_lowest

    @property
    def is_credible(self) -> bool:
        """A column other than the reference is the answer only if the reward calls it right."""
        return self.row.has_reference or bool(self.right.correct)


def usual_formats(row: AuditRow) -> Sequence[Format]:
    if row.exercise:
        return CODE_FORMATS
    has_parts = any(answer.parts for answer in row.answers)
    return ANSWER_FORMATS + STRUCTURE_FORMATS if has_parts else ANSWER_FORMATS


@dataclass
class Calibrator:
    """Makes cases of rows of one family: programs, or everything else."""

    bench: Bench
    tolerance: float
    seconds: float  # for the survey
    accepted: list[Format] = field(default_factory=list)
    _usual: Sequence[Format] = ()
    _gap: float = 0.0  # typical, between a right and a wrong answer
    _midpoint: float = 0.0
    _surveyed: dict[AuditRow, list[AnswerPair]] = field(default_factory=dict)

    def survey(
        self, rows: Sequence[AuditRow], given: Format | None, literals: Sequence[str]
    ) -> None:
        """Learn the accepted formats from a few rows. `literals` come from the reward's code."""
        self._usual = [given] if given else usual_formats(rows[0])
        for row in rows[:SURVEYED_ROWS]:
            self._surveyed[row] = self._try_all(row, self._usual)
            if self.bench.scorer.seconds > self.seconds:
                break
        if not given and not any(map(self._best, self._surveyed.values())):
            prompts = [prompt_text(row.task.prompt) for row in self._surveyed]
            reasons = [pair.right.reason for pair in self._surveyed[rows[0]]]
            guesses = guess_formats(prompts + reasons, literals)
            for row in list(self._surveyed)[:_GUESSED_ROWS]:
                self._surveyed[row] += self._try_all(row, guesses)
        winners = [best for pairs in self._surveyed.values() if (best := self._best(pairs))]
        if not rows[0].has_reference and 2 * len(winners) <= len(self._surveyed):
            return  # a column that is paid now and then is no answer
        if not winners:
            return
        self._gap = median(pair.gap for pair in winners)
        self._midpoint = median(pair.pay for pair in winners) - self._gap / 2
        votes = Counter(form for best in winners for form in self._paid_like(best))
        self.accepted = [form for form, n in votes.items() if 2 * n >= max(votes.values())]

    def cases(self, rows: Sequence[AuditRow], turn: int = 0) -> list[Case]:
        """Rows take the accepted formats in rotation, and are refused only if all others fail."""
        forms = self.accepted or self._usual
        plans = [(r, r.answers[0], forms[(r.index + turn) % len(forms)]) for r in rows]
        chosen = []
        for first in self._try(plans):
            row, pairs = first.row, [first, *self._surveyed.get(first.row, ())]
            best = self._best([first])
            if not best or first.pay < self._midpoint + (0.5 - _SLACK) * self._gap:
                pairs += self._try_all(row, list(dict.fromkeys([*forms, *self._usual])))
                best = self._best(pairs)
            if row.has_reference:
                self._record(row, pairs, best)
            chosen += [best] if best else []
        blanks = self.bench.score([(pair.row, NO_ANSWER) for pair in chosen])
        return list(map(self._case, chosen, blanks))

    def _try_all(self, row: AuditRow, forms: Sequence[Format]) -> list[AnswerPair]:
        return self._try([(row, answer, form) for answer in row.answers for form in forms])

    def _try(self, plans: Sequence[tuple[AuditRow, Answer, Format]]) -> list[AnswerPair]:
        rights = self.bench.score([(row, form(answer.text)) for row, answer, form in plans])
        wrongs = self.bench.score([(row, form(row.decoys(a)[0])) for row, a, form in plans])
        return [AnswerPair(*plan, *both) for plan, *both in zip(plans, rights, wrongs, strict=True)]

    def _best(self, pairs: Sequence[AnswerPair]) -> AnswerPair | None:
        """The best-paid pair that tells right from wrong."""
        telling = [pair for pair in pairs if pair.gap > _SLACK * self._gap and pair.is_credible]
        return max(telling, key=lambda pair: pair.pay, default=None)

    def _paid_like(self, best: AnswerPair) -> list[Format]:
        least = best.pay - _SLACK * best.gap
        pairs = self._surveyed[best.row]
        return list(dict.fromkeys(t.form for t in pairs if t.pay >= least and self._best([t])))

    def _case(self, pair: AnswerPair, blank: Score) -> Case:
        wrong = pair.pay - pair.gap
        levels = (pair.pay, wrong, wrong if blank.value is None else blank.value)
        return Case(pair.row, pair.form, pair.answer, *levels, self.tolerance * pair.gap)

    def _record(self, row: AuditRow, pairs: Sequence[AnswerPair], best: AnswerPair | None) -> None:
        top = best or max(pairs, key=lambda pair: pair.pay)
        shown = Example.of(row.task, top.form(top.answer.text), top.right)
        unreadable = all(pair.right.status == "unscorable" for pair in pairs)
        self.bench.record("unreadable", row, shown if unreadable else None)
        if top.right.status != "ok":
            return
        paid = next((pair for pair in pairs if self._pays_wrong(pair, top)), None)
        is_dodged = top.wrong.status == "unscorable"
        self.bench.record("wrong-answer", row, _wrong_example(paid, top) if paid else None)
        self.bench.record("unscored", row, _wrong_example(top, top) if is_dodged else None)
        is_explained = best or paid or top.wrong.status != "ok"
        # If no row's reference is paid, the fault may be the audit's own guess at the format.
        check = "reference" if self.accepted else "no-known-answer"
        self.bench.record(check, row, None if is_explained else shown)

    def _pays_wrong(self, pair: AnswerPair, top: AnswerPair) -> bool:
        """Scoring both alike is this fault only if both are paid, rather than both refused."""
        value = pair.wrong.value
        if value is None or value < top.pay:
            return False
        if self.accepted:
            return value > self._midpoint
        return value > top.pay or bool(pair.wrong.correct)


def _wrong_example(pair: AnswerPair, top: AnswerPair) -> Example:
    text = pair.form(pair.row.decoys(pair.answer)[0])
    return Example.of(pair.row.task, text, pair.wrong, "the right answer", top.pay)
