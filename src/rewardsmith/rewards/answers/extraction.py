"""Finds answers that are text: a few words, by the answer finder, or a longer region."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from rewardsmith.core.responses import Response
from rewardsmith.rewards.finding.finder import Answer, AnswerType, find_answer
from rewardsmith.rewards.finding.languages import without_copula
from rewardsmith.rewards.finding.marks import Mark, extended_to
from rewardsmith.rewards.finding.phrases import any_of, either
from rewardsmith.rewards.finding.sentences import without_latex
from rewardsmith.rewards.rules import NoAnswerError
from rewardsmith.rewards.tags import tag_contents

T = TypeVar("T")

# An answer runs on past an initial or an abbreviation.
_ANSWER_END = re.compile(
    r"[\n。।]|, (?:because|since|as it)\b"
    r"|(?<!\b[A-Z])(?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|vs))(?<!\bMrs)[.!]\**(?: |$)"
)
_FILLER = re.compile(r"[\s:*]*(?:(?:therefore|thus|indeed|clearly|simply)\b,? )?")
# "Answer: the answer is X" states one answer, not two.
_BEGINS_A_PHRASE = re.compile(r"[* ]*(?:[Tt]he(?: final| correct)?)?")
# What follows "the answer is" or "Answer:" without being one. Capitals tell `Clear Lake` apart.
_NOT_AN_ANSWER = re.compile(
    r"(?:correct|right|wrong|clear|obvious|simple|below)$"
    r"|(?:quite |very )?(?:clear|obvious|evident|simple|easy|straightforward)"
    r" (?:once|from|if|when|to)\b"
    r"|(?:not|as follows|the following|(?:given|found|stated|shown|contained) (?:in|by|below))\b"
    r"|(?:Let us|Let's|Let me|We (?:need|must|can|have|know)|I (?:need|will)|First,"
    r"|To (?:find|answer|solve|determine)) [a-z]"
)
_DESCRIPTION = re.compile(r"[a-z]+ (?:[a-z]+ ){2}(?:\S+ ){3}")
_FIRST_THOUGHT = re.compile(r"\S,? or(?: maybe)?\W{1,6}$")
_SECOND_THOUGHT = either(
    r"^\W{0,9}" + any_of("or, maybe, perhaps, possibly, alternatively, but it could"),
    r"^\W{0,9}(?:actually|wait|no)\W{1,3}(?:no\b|it(?:'s| is| was)\b|(?-i:[A-Z0-9])|$)",
)

_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_NEGATION = r"(?:\b(?:cannot|not|never|rul(?:e[sd]?|ing) out)|n['’]t)\b"


def answer_region(response: Response) -> str:
    """The text after the reasoning, narrowed to the answer tags if there are any."""
    text = response.answer.strip()
    if tagged := tag_contents(text, "answer"):
        text = only_answer(tagged, key=str.casefold)
    elif "<answer>" in text.lower():
        raise NoAnswerError("the answer tag is never closed")
    if not text:
        raise NoAnswerError("no answer outside the reasoning")
    return text


def short_answer(response: Response, key: Callable[[str], Hashable], question: str = "") -> str:
    """What a response marks as its answer, or else all that follows its reasoning.

    It may give its answer again, as long as `key` finds them all the same.
    """
    return find_answer(response, _TextAnswer(key), question).text


def only_answer(answers: Iterable[T], key: Callable[[T], Hashable]) -> T:
    """The first of the answers, which must all agree."""
    first, *others = answers
    expected = key(first) if others else None
    if any(other != first and key(other) != expected for other in others):
        raise NoAnswerError("several conflicting answers")
    return first


def _words_after(phrase: Mark) -> str:
    rest = _FILLER.sub("", phrase.content, count=1)
    words = without_copula(_ANSWER_END.split(rest, maxsplit=1)[0]).strip()
    return "" if _BEGINS_A_PHRASE.fullmatch(words) else words


@dataclass(frozen=True)
class _TextAnswer(AnswerType):
    key: Callable[[str], Hashable]
    is_in_tags: bool = False

    def same(self, earlier: str, last: str) -> bool:
        """A long description, as in `the answer is a city that lies ...`, names nothing else."""
        is_description = bool(_DESCRIPTION.match(earlier)) and not _DESCRIPTION.match(last)
        return earlier == last or is_description or self.key(earlier) == self.key(last)

    def stated(self, text: str, phrase: Mark) -> Mark | None:
        words = _words_after(phrase)
        is_label = text.endswith(":", 0, phrase.end) and len(words.split()) < 3  # "Answer: right"
        if not words or words.endswith("?") or (_NOT_AN_ANSWER.match(words) and not is_label):
            return None
        return extended_to(phrase, words, words)

    def loosely_stated(self, text: str, phrases: list[Mark]) -> list[Mark]:
        """With no other answer, `the answer is not guilty` is one after all."""
        words = _words_after(phrases[-1])
        return [extended_to(phrases[-1], words, words)] if words else []

    def enclosed(self, mark: Mark) -> Mark | None:
        if mark.style == "box":
            return mark._replace(content=without_latex(mark.content).strip())
        if mark.style == "json" or self.is_in_tags:
            return mark
        inside = Response(mark.content, mark.content, mark.content)
        return mark._replace(content=find_answer(inside, replace(self, is_in_tags=True)).text)

    def rivals_a_box(self, stated: str) -> bool:
        return False  # "the answer is the capital of France" may lead up to \boxed{Paris}

    def check_lead(self, answer: str, lead: str) -> None:
        if _FIRST_THOUGHT.search(lead):
            raise NoAnswerError("hedges between its answer and another")

    def check_sequel(self, answer: str, sequel: str) -> None:
        if _SECOND_THOUGHT.match(sequel):
            raise NoAnswerError("hedges between its answer and another")

    def unmarked(self, text: str, *, is_cut_off: bool) -> Answer:
        return Answer(text.strip())


def stated_answer(response: Response) -> str:
    """A puzzle's answer, which may span lines: a box, the answer tags or the last paragraph."""
    region = answer_region(response)
    if r"\boxed" in region:
        return short_answer(response, key=lambda answer: "".join(answer.split()))
    is_tagged = "</answer>" in response.answer.lower()
    return region if is_tagged else _BLANK_LINE.split(region)[-1]


def refuse_denial(answer: str, *, of: str = "") -> None:
    """A solution that is only ruled out is no answer. `of` is a pattern for how one begins."""
    if re.search(rf"{_NEGATION}(?: be)?\W{{0,9}}{of}", answer, re.IGNORECASE):
        raise NoAnswerError("the response rules out the answer that it names")
