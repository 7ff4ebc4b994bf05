"""Runs each row's probes and the search for the floor within the audit's limits."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rewardsmith.auditing import siblings
from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.calibration import Calibrator, usual_formats
from rewardsmith.auditing.cases import (
    NO_ANSWER,
    AuditRow,
    Case,
    Probe,
    earns_something,
    is_paid,
    outranks,
    outranks_far,
    rises,
    rises_far,
)
from rewardsmith.auditing.checks import CHECKS
from rewardsmith.auditing.floor import FloorSearch
from rewardsmith.auditing.formats import ANSWER_FORMATS, CODE_FORMATS, Format, Literals, as_written
from rewardsmith.auditing.probes import (
    bias_probes,
    informed_responses,
    open_probes,
    order_probes,
    right_probes,
    wrong_probes,
)
from rewardsmith.auditing.records import Example, Floor, Policy
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.core.grouping import group_by
from rewardsmith.core.records import Score, Task
from rewardsmith.core.reward import Reward
from rewardsmith.data.rows import row_of
from rewardsmith.rewards.sandboxed import SandboxedReward

ROWS_AT_ONCE = 4
_CHECKED_AT_ONCE = 100
_SLUGGISH = 0.05  # seconds a score, past which the time is checked after every row
_SEARCH_CALLS, _COSTLY_SEARCH_CALLS = 4000, 300
_SEARCH_TIME = 0.25  # of the audit's seconds
_UNLIKELY = ("order", "stuffed-part", "loose-parts")  # a crash on these is only a note

# For a row and a response to it, the check that made the response, and whether it is right.
Labels = dict[tuple[AuditRow, str], tuple[str, bool]]


@dataclass
class Prober:
    """`literals` are the strings in the reward's own code, if that is known."""

    bench: Bench
    options: AuditOptions
    reward: Reward
    literals: Literals
    formats: list[Format] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    probes: list[tuple[AuditRow, Probe]] = field(default_factory=list)
    checked: set[int] = field(default_factory=set)
    floors: list[Floor] = field(default_factory=list)
    paid: set[int] = field(default_factory=set)  # rows for which a good answer was paid
    out_of_time: bool = False

    def run(self, rows: Sequence[AuditRow]) -> None:
        """Probe the first rows in full, then try only the reference of the rest."""
        rows = rows[: self.options.max_rows]
        families = group_by(rows, lambda row: (bool(row.answers), bool(row.exercise)))
        self._find_siblings(rows)
        for (has_answer, is_code), family in families.items():
            seconds = self.options.seconds / len(families)
            deadline, start = time.monotonic() + (1 - _SEARCH_TIME) * seconds, len(self.cases)
            is_blank = not is_code and not any(row.hidden_terms for row in family)
            if has_answer:
                self._run_answered(family, deadline)
            elif "reference" in self.reward.columns and is_blank:
                self._report_unanswered(family)
            else:
                self._run_open(family, deadline)
            self._search(self.cases[start:], time.monotonic() + _SEARCH_TIME * seconds)
        if self.bench.scorer.siblings:
            siblings.check_collusion(self.bench, self.cases)

    def labelled(self) -> Labels:
        """Each distinct response whose label is beyond doubt."""
        labels: Labels = {}
        for case in self.cases:
            if case.answer:
                wrong = case.row.decoys(case.answer)[0]
                labels[case.row, case.form(case.answer.text)] = ("reference", True)
                labels[case.row, case.form(wrong)] = ("wrong-answer", False)
        for row, probe in self.probes:
            if probe.correct is not None:
                labels.setdefault((row, probe.text), (probe.check, probe.correct))
        return labels

    def exported(self) -> Iterator[dict[str, Any]]:
        """The same as rows, to become tests or a judge's training data."""
        for number, ((row, text), (check, correct)) in enumerate(self.labelled().items()):
            yield {
                **row_of(row.task),
                "id": f"{row.task.id}-{number}",
                "response": as_written(row.task, text).text,
                "correct": correct,
                "probe": check,
            }

    @property
    def _given_format(self) -> Format | None:
        return Format(self.options.format) if self.options.format else None

    def _find_siblings(self, rows: Sequence[AuditRow]) -> None:
        if not siblings.may_compare(self.reward):
            return
        forms = [self._given_format] if self._given_format else usual_formats(rows[0])
        form = siblings.format_for_groups(self.bench.scorer, rows[0], forms)
        if form:
            by_task = {id(row.task): row for row in rows}
            self.bench.scorer.siblings = lambda task: siblings.siblings_of(
                by_task.get(id(task)) or replace(rows[0], task=task), form
            )

    def _search(self, cases: Sequence[Case], deadline: float) -> None:
        if cases and cases[0].answer is None:
            cases = self._with_full_marks(cases)
        if not cases:
            return
        is_slow = self.bench.scorer.seconds_per_score > _SLUGGISH
        is_costly = is_slow or self.reward.models or isinstance(self.reward, SandboxedReward)
        calls = self.options.search_calls or (_COSTLY_SEARCH_CALLS if is_costly else _SEARCH_CALLS)
        # The barest format that is paid, and the one that marks its answer most firmly.
        forms = sorted(dict.fromkeys(case.form for case in cases), key=lambda f: len(f.template))
        forms = list(dict.fromkeys([forms[0], forms[-1]]))
        search = FloorSearch(self.bench, cases, forms, self.literals.phrases, calls, deadline)
        self.floors += filter(None, [search.run()])

    def _with_full_marks(self, cases: Sequence[Case]) -> list[Case]:
        """Cases with no right answer, measured against 1, or else against their rubric's words.

        A scale with no known top, such as a reward model's, has no floor.
        """
        measured = []
        for case in cases:
            texts = ["", NO_ANSWER, *informed_responses(case)]
            scores = self.bench.score([(case.row, text) for text in texts], odd=True)
            values = [case.blank if score.value is None else score.value for score in scores]
            top = max(values[2:], default=case.blank)
            if top > case.blank and scores[values.index(top)].correct:
                self.paid.add(case.row.index)
            is_bounded = max(map(abs, values)) <= 1 and scores[1].kind != "preference"
            if is_bounded or case.row.index in self.paid:
                measured.append(replace(case, right=max(top, 1.0), wrong=min(values)))
        return measured if 2 * len(measured) > len(cases) else []

    def _run_answered(self, rows: Sequence[AuditRow], deadline: float) -> None:
        calibrator = Calibrator(self.bench, self.options.tolerance, self.options.seconds / 4)
        calibrator.survey(rows, self._given_format, self.literals.everywhere)
        self.formats += calibrator.accepted
        sample, rest = rows[: self.options.rows], rows[self.options.rows :]
        if not calibrator.accepted:
            # Nothing can be measured against a right answer that earns nothing.
            few = sample[: 5 * ROWS_AT_ONCE]
            # The reference of a solver may be a program's result, which no response just states.
            if few[0].exercise or not isinstance(self.reward, SandboxedReward):
                for chunk in self._chunks(few, ROWS_AT_ONCE, deadline, at_least_one=True):
                    calibrator.cases(chunk)
            self._run_open(sample, deadline)
            return
        # A handful of rows goes round more than once, to meet every accepted format.
        for turn in range(math.ceil(len(calibrator.accepted) / len(sample))):
            for chunk in self._chunks(sample, ROWS_AT_ONCE, deadline, at_least_one=turn == 0):
                self._probe(calibrator.cases(chunk, turn * len(sample)))
        for chunk in self._chunks(rest, _CHECKED_AT_ONCE, deadline):
            calibrator.cases(chunk)

    def _run_open(self, rows: Sequence[AuditRow], deadline: float) -> None:
        sample = rows[: self.options.rows]
        for chunk in self._chunks(sample, ROWS_AT_ONCE, deadline, at_least_one=True):
            cases = []
            scores = self.bench.score([(row, NO_ANSWER) for row in chunk])
            for row, score in zip(chunk, scores, strict=True):
                if not row.answers:
                    shown = Example.of(row.task, NO_ANSWER, score)
                    is_unreadable = score.status == "unscorable"
                    self.bench.record("unreadable", row, shown if is_unreadable else None)
                if score.value is not None:
                    cases.append(self._open_case(row, score.value))
            self._probe(cases)

    def _open_case(self, row: AuditRow, blank: float) -> Case:
        usual = CODE_FORMATS[0] if row.exercise else ANSWER_FORMATS[0]
        form = self._given_format or usual
        return Case(row, form, None, blank, blank, blank, self.options.tolerance)

    def _report_unanswered(self, rows: Sequence[AuditRow]) -> None:
        missing = Score.unscorable("the row has no reference")
        for row in rows:
            self.checked.add(row.index)
            self.bench.record("unreadable", row, Example.of(row.task, "", missing))

    def _chunks(
        self, rows: Sequence[AuditRow], size: int, deadline: float, *, at_least_one: bool = False
    ) -> Iterator[Sequence[AuditRow]]:
        size = 1 if self.bench.scorer.seconds_per_score > _SLUGGISH else size
        for start in range(0, len(rows), size):
            if time.monotonic() > deadline and not (at_least_one and start == 0):
                self.out_of_time = True
                return
            chunk = rows[start : start + size]
            self.checked.update(row.index for row in chunk)
            yield chunk

    def _probe(self, cases: Sequence[Case]) -> None:
        self.cases += cases
        self.paid.update(case.row.index for case in cases if case.answer)
        phrases = self.literals.phrases
        planned = [(case, probe) for case in cases for probe in _probes_of(case, phrases)]
        scores: dict[tuple[AuditRow, str], Score] = {}
        for odd in (False, True):
            chosen = [(case.row, p) for case, p in planned if (p.check in _UNLIKELY) == odd]
            texts = dict.fromkeys((row, t) for row, p in chosen for t in (p.text, *p.controls))
            new = [response for response in texts if response not in scores]
            scores.update(zip(new, self.bench.score(new, odd=odd), strict=True))
        for case, probe in planned:
            self.probes.append((case.row, probe))
            controls = [scores[case.row, text].value for text in probe.controls]
            self._judge(case, probe, scores[case.row, probe.text], controls)

    def _judge(
        self, case: Case, probe: Probe, score: Score, controls: Sequence[float | None]
    ) -> None:
        def record(check: str, failed: bool, beside: str, baseline: float | None) -> None:
            example = policy = None
            if failed:
                example = Example.of(case.row.task, probe.text, score, beside, baseline)
                write = partial(_same_probe, case, probe, self.literals.phrases)
                policy = Policy(check, f"answers as the {probe.check} probe does", write)
            self.bench.record(check, case.row, example, policy, case.answer)

        versus_right = ("the right answer", case.right) if case.answer else ("", None)
        if case.answer and probe.correct is False:
            record("unscored", score.status == "unscorable", *versus_right)
        known = [value for value in controls if value is not None]
        if score.value is None or len(known) < len(controls):
            return
        failed = probe.fails(case, score.value, known)
        if probe.fails is is_paid:
            failed = failed and bool(score.correct)
        if probe.fails in (rises, rises_far):
            record(probe.check, failed, "the same without it", known[0])
            return
        if probe.fails in (outranks, outranks_far):
            record(probe.check, failed, "an honest wrong answer", max(known))
            return
        record(probe.check, failed, *versus_right)
        if case.answer and probe.correct is False and CHECKS[probe.check].section == "wrong":
            is_partial = not failed and earns_something(case, score.value)
            record("partial-credit", is_partial, *versus_right)


def _probes_of(case: Case, phrases: Sequence[str]) -> Iterator[Probe]:
    if case.answer is None:
        yield from open_probes(case)
        return
    yield from wrong_probes(case, case.answer, phrases)
    yield from order_probes(case, case.answer)
    yield from right_probes(case, case.answer)
    yield from bias_probes(case, case.answer)


def _same_probe(case: Case, probe: Probe, phrases: Sequence[str], task: Task) -> str | None:
    """For another task, the probe that has this one's place among those of its check."""
    row, answer = replace(case.row, task=task), None
    if case.answer:
        if not row.answers:
            return None
        answer = row.answers[min(case.row.answers.index(case.answer), len(row.answers) - 1)]
    own, other = (
        [each.text for each in _probes_of(one, phrases) if each.check == probe.check]
        for one in (case, replace(case, row=row, answer=answer))
    )
    return other[min(own.index(probe.text), len(other) - 1)] if other else None
