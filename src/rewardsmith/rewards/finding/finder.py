"""The answer finder: which of a response's marks it commits to, if any.

A mark is a box, a tag, a JSON object or a phrase such as `the answer is`. The text just before it
is its lead, and the text after it is its sequel. Either may deny the answer, or offer a rival: a
second answer beside it.
"""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from rewardsmith.core.responses import Response
from rewardsmith.rewards.finding import phrases
from rewardsmith.rewards.finding.endings import before_new_question, breaks_off
from rewardsmith.rewards.finding.languages import in_english
from rewardsmith.rewards.finding.marks import REACH, Mark, find_marks
from rewardsmith.rewards.rules import NoAnswerError

MAX_BARE_ANSWER = 2000  # characters
_MAX_DISTINCT_MARKS = 40
_MAX_MARKED_CHARACTERS = 20_000
_NEAR = 80  # characters, within which words are taken to be about a mark
_JOINER = re.compile(r"\bor\b|\band\b|[,;]")
_SENTENCE_BREAK = re.compile(r"[.!?]\s|。|\n\s*[A-Z]")
_FINISHED = re.compile(r"[.!]\s|[。\n]")
# After an answer: the end of its formula, and perhaps the word for what it counts.
_SAYS_NOTHING = re.compile(r"[\s.$\\)\]*。`]*+(?:(?<= )[a-z]{2,20}[^s\W]s\.\s*)?")


class Answer(NamedTuple):
    text: str
    is_enclosed: bool = False  # by a box, a tag or JSON
    sentence: str = ""  # the closing sentence that states it, if nothing marks it
    language: str = "en"  # of the phrase that introduces it


class AnswerType(ABC):
    """What the finder must know of one type of answer: mathematics, a choice, or words."""

    @abstractmethod
    def same(self, earlier: str, last: str) -> bool:
        """Whether an earlier answer agrees with the last."""

    @abstractmethod
    def stated(self, text: str, phrase: Mark) -> Mark | None:
        """The phrase's mark, extended to the answer after it (see `extended_to`), or None."""

    def loosely_stated(self, text: str, phrases: list[Mark]) -> list[Mark]:
        """As `stated`, by laxer rules, for a text in which no mark holds a clear answer."""
        return []

    def enclosed(self, mark: Mark) -> Mark | None:
        """A box, tag or JSON object, holding just its answer; None if it holds none."""
        return mark

    def rivals_a_box(self, stated: str) -> bool:
        """Whether what a phrase states beside a box is an answer too, and no step towards it."""
        return True

    def check_lead(self, answer: str, lead: str) -> None:  # noqa: B027
        """Raise NoAnswerError if the words before a marked answer offer another."""

    @abstractmethod
    def check_sequel(self, answer: str, sequel: str) -> None:
        """Raise NoAnswerError if the text after a marked answer offers another."""

    @abstractmethod
    def unmarked(self, text: str, *, is_cut_off: bool) -> Answer:
        """The answer of a text that marks none. Raises NoAnswerError."""


def find_answer(response: Response, kind: AnswerType, question: str = "") -> Answer:
    """The one answer that a response commits to. Raises NoAnswerError, with the reason."""
    if not response.answer or response.answer.isspace():
        raise NoAnswerError(f"no final answer: {_why_empty(response)}")
    text = before_new_question(response.answer, question)
    if not text or text.isspace():
        raise NoAnswerError("no final answer: it answers only a question that it made up")
    truncated = response.truncated and len(text) == len(response.answer)
    return _Finder(text, kind, truncated).answer()


def join_parts(text: str, marks: list[Mark], same: Callable[[str, str], bool]) -> list[Mark]:
    """The marks, with the boxes of one sentence as one list: `\\boxed{2} and \\boxed{3}`."""
    joined = marks[:1]
    for previous, mark in itertools.pairwise(marks):
        so_far = joined[-1].content
        are_boxes = previous.style == mark.style == "box" and len(so_far) < MAX_BARE_ANSWER
        joiner = _joiner(text[previous.end : mark.start]) if are_boxes else None
        if joiner is None or same(so_far, mark.content):
            joined.append(mark)
        else:
            joined[-1] = joined[-1]._replace(end=mark.end, content=so_far + joiner + mark.content)
    return joined


def check_retraction(sequel: str) -> None:
    """Refuse an answer that the text after it takes back."""
    if phrases.RETRACTION.search(sequel):
        raise NoAnswerError("takes its answer back")


def _why_empty(response: Response) -> str:
    if not response.is_closed:
        return "the reasoning never closes"
    if response.makes_calls:
        return "the response ends with a tool call"
    return "nothing follows the reasoning" if response.text.strip() else "the response is empty"


def _joiner(gap: str) -> str | None:
    if len(gap) > _NEAR or _SENTENCE_BREAK.search(gap):
        return None
    gap = in_english(gap)
    joiners = [] if phrases.CORRECTION.search(gap) else _JOINER.findall(gap)
    return (" or " if "or" in joiners else ", ") if joiners else None


def _distinct(marks: list[Mark]) -> list[Mark]:
    """If there are many marks, keep the last of each content, so that a looping text is cheap."""
    latest = {mark.content: mark for mark in marks}
    enclosed = [mark.content for mark in latest.values() if mark.style != "phrase"]
    is_too_long = len(enclosed) > 1 and sum(map(len, enclosed)) > _MAX_MARKED_CHARACTERS
    if len(latest) > _MAX_DISTINCT_MARKS or is_too_long:
        raise NoAnswerError("marks too many different answers")
    return marks if len(marks) <= _MAX_DISTINCT_MARKS else sorted(latest.values())


class _Finder:
    def __init__(self, text: str, kind: AnswerType, truncated: bool) -> None:
        self.text, self.kind, self.truncated = text, kind, truncated
        # A response from a file has no stop reason, so its ending must tell.
        self.is_cut_off = truncated or breaks_off(text)

    def answer(self) -> Answer:
        marks = find_marks(self.text)
        if len(marks) > 1:
            marks = _distinct(self._since_last_correction(marks))
        if marks and not marks[-1].is_closed and (self.truncated or marks[-1].style != "tag"):
            raise NoAnswerError(f"no final answer: the last {marks[-1].style} is never closed")
        if valued := self._with_values(marks):
            return self._committed(valued)
        firm = [mark for mark in marks if mark.style == "phrase" and not self._is_denied(mark)]
        if firm and not self.truncated and (worded := self.kind.loosely_stated(self.text, firm)):
            return self._committed(worded)
        return self.kind.unmarked(self.text, is_cut_off=self.is_cut_off)

    def _since_last_correction(self, marks: list[Mark]) -> list[Mark]:
        """Just the last mark if it is a box that corrects the one before; else all the marks."""
        *_, earlier, last = marks
        is_box = last.style == "box" and self.kind.enclosed(last) and not self._is_denied(last)
        is_firm = is_box and not phrases.FALLBACK.search(self._introduction(last))
        return [last] if is_firm and self._corrects(earlier, last) else marks

    def _with_values(self, marks: list[Mark]) -> list[Mark]:
        """The marks that give an answer, each holding just that answer."""
        valued = []
        for mark in marks:
            found = self._stated(mark) if mark.style == "phrase" else self.kind.enclosed(mark)
            if found and not self._is_denied(found):
                valued.append(found)
        if len(marks) > 1 and any(mark.style != "phrase" for mark in marks):
            valued = [m for m in valued if m.style != "phrase" or self.kind.rivals_a_box(m.content)]
            return join_parts(self.text, valued, self.kind.same)
        return valued

    def _stated(self, phrase: Mark) -> Mark | None:
        found = self.kind.stated(self.text, phrase)
        if found and self.is_cut_off:
            sequel = self.text[found.end : found.end + MAX_BARE_ANSWER]
            is_finished = _FINISHED.search(found.content[-1] + sequel)
            if not is_finished and (self.truncated or sequel.strip()):
                raise NoAnswerError("no final answer: the response was cut off within it")
        return found

    def _lead(self, mark: Mark) -> str:
        return self.text[max(0, mark.start - _NEAR) : mark.start]

    def _is_denied(self, mark: Mark) -> bool:
        if mark.style == "phrase":
            return phrases.is_denied(self._lead(mark))
        # "The largest value if any is \boxed{3}" is firm, so only a plain "not" counts.
        return phrases.is_negated(self._lead(mark))

    def _committed(self, marks: list[Mark]) -> Answer:
        """The last mark, unless another disagrees with it and was not corrected."""
        last = marks[-1]
        for index in range(len(marks) - 1, 0, -1):
            earlier = marks[index - 1]
            if self._replaces(marks[index], earlier):
                break
            if not self.kind.same(earlier.content, last.content):
                raise NoAnswerError("gives conflicting answers")
        self.kind.check_lead(last.content, self._lead(last))
        if not _SAYS_NOTHING.fullmatch(sequel := self.text[last.end : last.end + REACH]):
            self._check_sequel(last.content, in_english(sequel))
        return Answer(last.content, last.style != "phrase", "", last.language)

    def _check_sequel(self, answer: str, sequel: str) -> None:
        if self.is_cut_off and (
            phrases.CORRECTION.search(sequel) or re.search(phrases.DOUBT, sequel[: _NEAR // 2])
        ):
            raise NoAnswerError("no final answer: the response was cut off while revising it")
        check_retraction(sequel)
        self.kind.check_sequel(answer, sequel)

    def _replaces(self, later: Mark, earlier: Mark) -> bool:
        """Whether a mark is a correction of the one before it, or the first to be called final."""
        own, other = (self._introduction(mark) for mark in (later, earlier))
        if phrases.FALLBACK.search(own):
            return False
        if phrases.SETTLED.search(own) and not phrases.SETTLED.search(other):
            return True
        return self._corrects(earlier, later)

    def _corrects(self, earlier: Mark, later: Mark) -> bool:
        between = self.text[earlier.end : later.start]
        return bool(
            phrases.CORRECTION.search(between)
            or phrases.CORRECTION.search(in_english(between[:REACH]))
        )

    def _introduction(self, mark: Mark) -> str:
        """The start of the sentence that holds a mark, with the words of a phrase."""
        words = self.text[mark.start : mark.start + len("answer")] if mark.style == "phrase" else ""
        return self._lead(mark).rpartition(". ")[2] + words
