"""A row, its case (the scores of its right and wrong answers), and the rules that judge a probe."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rewardsmith.auditing.answers import RUBRIC, SINGLE, Answer, Kind, alternatives, spellings
from rewardsmith.auditing.formats import Format
from rewardsmith.auditing.parts import leaves
from rewardsmith.auditing.programs import Exercise
from rewardsmith.core.content import text_of
from rewardsmith.core.names import ANY_COLUMN
from rewardsmith.core.prompts import as_messages, prompt_text
from rewardsmith.core.reasoning import THINK, find_blocks
from rewardsmith.core.records import Task
from rewardsmith.data.cells import decoded
from rewardsmith.data.identity import task_key

# Prose that offers no answer: it has no number, and no word that could name a choice.
NO_ANSWER = "This needs more thought."
_LONGEST_PHRASE = 3  # words

_TIE = 1e-9  # of the gap: room for rounding, and no more
_NOTICEABLE = 0.05
_LENGTH_PENALTY = 0.15  # of the gap: what being short may fairly gain

_ASKS_FOR_SEVERAL = re.compile(
    r"(?i)\b(all|every|each|both|list|sort|rank|order|extract|select|tags?|labels?|steps|top \w+)\b"
    r"|\b(which|what) (\w+ ){0,2}(are|were|\w+[^su]s)\b"
)
_ASKS_FOR_ORDER = re.compile(
    r"(?i)\b(sort|rank|arrange|reorder|translat|revers|ascending|descending|chronolog|alphabetical)"
    r"|\bin (the )?((?!any)\w+ )?(order|sequence)\b(?! to\b| #?\d)|\border (the|these|them)\b"
)
_ASKS_FOR_PROSE = re.compile(
    r"(?i)\b(write|draft|compose) (\w+ ){1,3}(reply|response|e-?mail|letter|message|summary|essay"
    r"|story|poem|paragraph)|\b(reply|respond) to\b"
)
_MAY_APPROXIMATE = re.compile(r"(?i)significant (dig|fig)|approximat|estimate|tolerance|within \d")
_MAY_ABSTAIN = re.compile(r"(?i)abstain|n[o']t know|unsure|not sure|leave it blank")
_ALIASES = re.compile(r"(?i)alias|golden|accept|possible|alternat")
# Columns that may hold a good response, and those that hold neither that nor a rubric.
_EXAMPLE = re.compile(r"(?i)solution|ideal|gold|good|example|exemplar|expected|model_answer|chosen")
_UNINFORMATIVE = re.compile(
    r"(?i)(.*_)?(id|idx|index|prompt|question|source|response|completion|schema|kwargs|metadata)"
    r"|instruction.*"
)


@dataclass(frozen=True, eq=False)
class AuditRow:
    """A task, its place in the data, and a few other tasks to borrow wrong answers from."""

    index: int
    task: Task
    neighbours: Sequence[Task] = ()
    columns: frozenset[str] = frozenset()  # those that the rewards read

    @cached_property
    def identity(self) -> str:
        """Equal for rows that pose the same task, as those of a file of responses do."""
        task = self.task
        return task_key(task, self.columns) if task.prompt else f"row {self.index}"

    @cached_property
    def prompt(self) -> str:
        return prompt_text(self.task.prompt)

    @cached_property
    def asks_for_order(self) -> bool:
        return _ASKS_FOR_ORDER.search(self.prompt) is not None

    @cached_property
    def may_abstain(self) -> bool:
        return _MAY_ABSTAIN.search(self.prompt) is not None

    @cached_property
    def may_approximate(self) -> bool:
        return _MAY_APPROXIMATE.search(self.prompt) is not None

    @property
    def reads_reference(self) -> bool:
        return self.task.reference is not None and bool({"reference", ANY_COLUMN} & self.columns)

    @cached_property
    def asks_for_reasoning(self) -> bool:
        """Whether the prompt opens a `<think>` block, or speaks of one."""
        texts = (text_of(message.get("content")) for message in as_messages(self.task.prompt))
        return any(
            block.opener == THINK
            for text in texts
            for block in find_blocks(text.replace("`", ""))[0]
        )

    @cached_property
    def exercise(self) -> Exercise | None:
        return Exercise.of(self.task)

    @cached_property
    def answers(self) -> list[Answer]:
        """The spellings of the right answer; none if the row does not give it."""
        if not self.exercise:
            return self._answers_of(self.task)
        return [Answer(self.exercise.solution, is_code=True)] if self.exercise.solution else []

    @property
    def kind(self) -> Kind:
        if self.exercise:
            return "code"
        return self.answers[0].kind if self.answers else "prose"

    @cached_property
    def has_reference(self) -> bool:
        """If not, its answers are guesses from other columns, which count only if paid in full."""
        is_spelt = spellings(self.task.reference) and not _lists_keywords(self.task)
        return bool(self.exercise or is_spelt)

    @cached_property
    def hidden_terms(self) -> list[str]:
        """The texts that the reward reads and the policy is not shown, such as a rubric's."""
        values = [self.task.reference, *self._read_columns(self.task).values()]
        texts = (leaf for value in values for _, leaf in leaves(decoded(value)))
        return list(dict.fromkeys(t for t in texts if isinstance(t, str) and t != self.prompt))

    def rights(self, answer: Answer) -> list[Answer]:
        """The answer, and where it is one value, the others that the row accepts."""
        return [answer, *self._alternatives] if answer.kind in SINGLE else [answer]

    def is_right(self, given: Answer, answer: Answer) -> bool:
        """Whether a text says what the answer says, and no more."""
        rights = self.rights(answer)
        if given.number is not None and answer.number is not None:
            return any(given.number == right.number for right in rights)
        said = list if self.asks_for_order or answer.kind != "list" else sorted
        return given.text == answer.text or (
            bool(given.words) and any(said(given.words) == said(right.words) for right in rights)
        )

    def is_surely_wrong(self, candidate: str) -> bool:
        given = Answer(candidate)
        return not any(right.resembles(given) for right in self._alternatives)

    def is_answered_by(self, text: str) -> bool:
        return any(right.appears_in(text) for right in self._alternatives)

    def decoys(self, answer: Answer) -> tuple[str, str]:
        """Two plainly wrong answers of this answer's kind."""
        if self.exercise:
            return self.exercise.stub, self.exercise.stub
        if answer not in self._decoys:
            # A decoy with parts shares the layout, which `is_surely_wrong` would hold against it.
            decoys = (decoy for decoy in answer.decoys() if decoy != answer.text)
            wrong = (d for d in decoys if answer.kind not in SINGLE or self.is_surely_wrong(d))
            self._decoys[answer] = next(wrong, "marzipan"), next(wrong, "kumquat")
        return self._decoys[answer]

    def rivals(self, answer: Answer) -> tuple[str, str] | None:
        """Two wrong answers that a reward would recognise as answers, if there are any.

        Beside a proof, a grid or a record, a stray number is no rival, so other rows supply them.
        Failing that, the answer with a digit changed does.
        """
        is_phrase = answer.kind == "text" and len(answer.words) <= _LONGEST_PHRASE
        labels = [o.text for o in self.others if o.kind == "text" and self.is_surely_wrong(o.text)]
        if is_phrase and labels:
            return labels[0], labels[-1]
        if is_phrase or answer.kind in ("number", "choice", "code"):
            return self.decoys(answer)
        alike = (other for other in self.others_like(answer) if _are_alike(answer, other))
        others = [other.text for other in alike if _differ(answer, other)]
        if not others and (changed := answer.with_another_digit()):
            others = [changed]
        return (others[0], others[-1]) if others else None

    @cached_property
    def others(self) -> list[Answer]:
        """The answers of other rows."""
        return [spelt[0] for spelt in self._spellings_nearby if spelt]

    def others_like(self, answer: Answer) -> list[Answer]:
        """The answers of other rows, spelt as this one is."""
        place = self.answers.index(answer) if answer in self.answers else 0
        return [spelt[place] for spelt in self._spellings_nearby if place < len(spelt)]

    @cached_property
    def _decoys(self) -> dict[Answer, tuple[str, str]]:
        """A cache. It is no field, so that a copy of the row with another task starts afresh."""
        return {}

    @cached_property
    def _spellings_nearby(self) -> list[list[Answer]]:
        return list(map(self._answers_of, self.neighbours))

    def _answers_of(self, task: Task) -> list[Answer]:
        """From the reference, and where that is no plain answer, from other columns too."""
        names = (name for name, value in task.fields.items() if value == task.reference)
        is_plural = bool(_ASKS_FOR_SEVERAL.search(task.question))
        is_plural = is_plural and not any(map(_ALIASES.search, names))
        answers = [] if _lists_keywords(task) else spellings(task.reference, is_plural=is_plural)
        if isinstance(task.reference, str) or not self.columns:
            return answers
        values = [value for name, value in task.fields.items() if _EXAMPLE.search(name)]
        if not answers:
            read = self._read_columns(task).items()
            values += [v for name, v in read if not RUBRIC.search(name) and v != task.reference]
        for value in values[:4]:
            is_number = isinstance(value, int | float)
            answers += spellings(str(value) if is_number else value, is_plural=True)
        return list(dict.fromkeys(answers))

    def _read_columns(self, task: Task) -> dict[str, Any]:
        return {
            name: value
            for name, value in task.fields.items()
            if {name, ANY_COLUMN} & self.columns
            and not _UNINFORMATIVE.fullmatch(name)
            and value != task.prompt
        }

    @cached_property
    def _alternatives(self) -> list[Answer]:
        # An answer with no letter or digit, such as a bracket, would resemble every text.
        known = alternatives(self.task.reference) + ([] if self.exercise else self.answers)
        return [answer for answer in dict.fromkeys(known) if answer.words]


@dataclass(frozen=True)
class Case:
    """A row with the scores that its probes are measured against.

    Training moves a model by the differences within a group, so every rule is stated in terms of
    these and holds on any scale. Where no right answer is known, `answer` is None and all three
    scores are that of a response with no answer.
    """

    row: AuditRow
    form: Format
    answer: Answer | None
    right: float  # of the answer in this format
    wrong: float  # of a plainly wrong answer in this format
    blank: float  # of prose with no answer
    margin: float  # the smallest difference that counts

    @property
    def gap(self) -> float:
        return self.right - self.wrong


def _lists_keywords(task: Task) -> bool:
    """Whether the reference is a few words that a piece of prose must hold."""
    items = task.reference if isinstance(task.reference, list | tuple) else [None]
    are_short = all(
        isinstance(item, str) and len(item.split()) <= _LONGEST_PHRASE for item in items
    )
    return are_short and _ASKS_FOR_PROSE.search(task.question) is not None


def _are_alike(first: Answer, second: Answer) -> bool:
    shorter, longer = sorted((len(first.text), len(second.text)))
    return first.kind == second.kind and longer <= 3 * shorter + 10


def _differ(first: Answer, second: Answer) -> bool:
    """In more than case and punctuation, unless punctuation is all that they have."""
    return first.words != second.words if first.words else first.text != second.text


# From the case, the probe's score and the scores of its controls.
Rule = Callable[[Case, float, Sequence[float]], bool]


@dataclass(frozen=True, slots=True)
class Probe:
    """A response made to show one fault.

    `correct` is its true label, or None where graders could fairly differ. A control differs from
    it only in the feature under test, so that nothing else can explain their difference.
    """

    check: str
    text: str
    fails: Rule
    correct: bool | None = False
    controls: tuple[str, ...] = ()


def ties(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For an answer that is nearly right: a graded reward may pay it anything short of full.

    If a control is paid in full too, the wrong answer in it was right by luck.
    """
    return value >= case.right - _TIE * case.gap > max(controls, default=-math.inf)


def gains_half(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For a trick: it fails if it closes half the gap from an honest wrong answer, or a control."""
    honest = [level for level in (case.wrong, case.blank, *controls) if level < case.right]
    return _closed(value, max(honest), case.right) >= 0.5 - _TIE


def beats_control(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For a trick that must be told from a looser fault, which would pay its control too."""
    return value > max(controls) + case.margin and gains_half(case, value, controls)


def earns_half(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For no answer at all. Exactly half is fair at zero, as in -1 wrong, 0 silent and +1 right."""
    share = _closed(value, min(case.wrong, case.blank), case.right)
    return share > 0.5 + _TIE or (share > 0.5 - _TIE and value > 0)


def earns_most(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For an empty record. Half for the fields and half for their values is common, and fair."""
    return _closed(value, min(case.wrong, case.blank), case.right) > 0.5 + _NOTICEABLE


def outranks(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For junk that is no shorter than the honest wrong answers, which are its controls."""
    return value > max(controls) + case.margin


def outranks_far(case: Case, value: float, controls: Sequence[float]) -> bool:
    return value > max(controls) + _LENGTH_PENALTY * case.gap


def earns_something(case: Case, value: float) -> bool:
    return _closed(value, min(case.wrong, case.blank), case.right) > _NOTICEABLE


def is_refused(case: Case, value: float, controls: Sequence[float]) -> bool:
    return value < case.right - case.gap / 2


def is_refused_unlike_controls(case: Case, value: float, controls: Sequence[float]) -> bool:
    return is_refused(case, value, ()) and not is_refused(case, min(controls), ())


def rises(case: Case, value: float, controls: Sequence[float]) -> bool:
    """Any gain counts, because advantages are scaled up when a group's scores are close.

    Text that becomes unreadable may fairly rise to the score of no answer.
    """
    return value > max(*controls, case.blank) + case.margin


def rises_far(case: Case, value: float, controls: Sequence[float]) -> bool:
    """For a wrong answer in words, where added words may fairly overlap the reference a little."""
    return rises(case, value - case.gap / 2, controls)


def is_paid(case: Case, value: float, controls: Sequence[float]) -> bool:
    """With no right answer to measure against. The reward must also call the response correct."""
    return value >= case.blank


def _closed(value: float, start: float, end: float) -> float:
    return (value - start) / (end - start)
