"""Checks that a response stands by the value that it states."""

import itertools
import re

from rewardsmith.rewards.finding.languages import in_english
from rewardsmith.rewards.finding.marks import REACH
from rewardsmith.rewards.finding.phrases import CORRECTION
from rewardsmith.rewards.finding.sentences import sentences
from rewardsmith.rewards.math.comparing.comparison import agree
from rewardsmith.rewards.math.comparing.evaluation import SIDE_STEPS, Budget
from rewardsmith.rewards.math.comparing.identities import rounds_to
from rewardsmith.rewards.math.comparing.naming import split_name
from rewardsmith.rewards.math.comparing.values import PRECISION_LOCK
from rewardsmith.rewards.math.extracting import phrases
from rewardsmith.rewards.math.extracting.statements import (
    Statement,
    as_subject,
    gloss_start,
    has_number,
    statement_in,
)
from rewardsmith.rewards.math.parsing.reading import try_read
from rewardsmith.rewards.math.parsing.syntax import Kind, amount_of, is_choice, is_closed
from rewardsmith.rewards.math.parsing.vocabulary import spell_with_digits
from rewardsmith.rewards.rules import NoAnswerError

_MAX_STATEMENTS = 12
_COUNTED = re.compile(r"\d ([a-z]{3,})")
_RULED_LINE = re.compile(r"[-_=─]{2,}")  # as above the result of a sum in columns


def texts_agree(first: str, second: str) -> bool:
    """Whether two texts have one value, within a small budget. Raises LimitError."""
    if first == second:
        return True
    return agree(try_read(first), try_read(second), steps=SIDE_STEPS)


def check_lead(answer: str, lead: str) -> None:
    """Refuse a marked answer that follows an alternative, as in `47 or \\boxed{46}`."""
    lead = lead[-60:] if lead.isascii() else in_english(lead[-60:])
    other = "or" in lead[-14:].lower() and phrases.VALUE_THEN_OR.search(lead)
    if other and not restates(other["value"], answer):
        raise NoAnswerError(f"hedges between {other['value']} and another answer")


def check_rivals(answer: str, sequel: str) -> None:
    """Refuse an answer that the text after it denies, or offers another beside."""
    sequel = spell_with_digits(sequel[:REACH].replace("another one", ""))
    position = 0
    for other in [*phrases.OTHER_VALUE.finditer(sequel)][:_MAX_STATEMENTS]:
        # Past other numbers an explanation has begun, where "3 or 4" is not about the answer.
        is_explanation = has_number(sequel[position : other.start()])
        if is_explanation and not phrases.ABOUT_THE_ANSWER.search(other[0]):
            continue
        position, value = other.end(), other["value"].rstrip(",")
        if (other["cue"] or "").lower() in ("not", "isn't"):
            if texts_agree(value, answer) and not other["unit"]:
                raise NoAnswerError("denies its own answer")
        elif _is_rival(other, answer, sequel) and not restates(value, answer):
            raise NoAnswerError(f"hedges between its answer and {value}")


def check_next_claim(answer: str, sequel: str) -> None:
    """Refuse a marked answer that is followed by a bare `47`, or by `The sum is 47.`"""
    later = sentences(sequel[:REACH])
    claims = (sentence[: gloss_start(sentence)] for sentence in later)
    first = next(filter(has_number, claims), None)
    found = statement_in(first) if first else None
    if found is None or found.subject or "=" in found.answer:
        return
    counted = _COUNTED.search(found.answer)
    if counted and counted[1] not in answer + sequel.partition(counted[0])[0]:
        return  # "This took 3 steps" counts something else
    if _contradicts(found.answer, answer):
        raise NoAnswerError("gives conflicting answers")


def _is_rival(other: re.Match[str], answer: str, sequel: str) -> bool:
    """`or 1.5 hours` after `90 minutes` is a conversion, and `or B` is no rival to a number."""
    if other["value"].isalpha():
        return len(answer.strip("() ")) == 1 and not answer.isdigit()
    unit = other["unit"]
    if not unit or phrases.NOT_A_UNIT.fullmatch(unit):
        return True
    return other["cue"] is not None and unit in answer + sequel[: other.start()]


def _contradicts(other: str, answer: str) -> bool:
    """Whether another statement gives a different value, rather than a formula on the way to it."""
    readings = try_read(other)
    if not readings:
        return False
    value = split_name(readings[0]).value
    return (is_choice(value) or is_closed(value)) and not restates(other, answer)


def restates(other: str, answer: str) -> bool:
    """Whether a second value is the answer again, perhaps as a rounded decimal."""
    first, second = try_read(other), try_read(answer)
    if not first or not second or agree(first, second, steps=SIDE_STEPS):
        return bool(first and second)
    exact, rounded = sorted((first[0], second[0]), key=lambda node: amount_of(node).places)
    if amount_of(exact).kind is Kind.NUMBER or not amount_of(rounded).places:
        return False
    with PRECISION_LOCK:
        return rounds_to(exact, rounded, Budget(SIDE_STEPS))


def check_earlier(last: Statement, parts: list[str]) -> None:
    """Refuse a closing statement that is only the last of several candidates."""
    is_bare = last.answer == parts[-1].strip(".")
    recent = parts[-_MAX_STATEMENTS:]
    numbered = (index for index in reversed(range(len(recent) - 1)) if has_number(recent[index]))
    # "Tom has 5" may change in the course of a story, but "12 + 34" is one thing throughout.
    looked_at = None if has_number(last.subject) else 1
    for rank, index in enumerate(itertools.islice(numbered, looked_at)):
        sentence = recent[index]
        is_candidate = rank == 0 and is_bare and phrases.CANDIDATE.search(sentence)
        if not (is_candidate or last.subject.partition(" ")[0] in as_subject(sentence)):
            continue
        earlier = statement_in(sentence.replace("?", ""))
        is_rival = is_candidate or (earlier and earlier.subject == last.subject)
        if is_rival and (earlier is None or _contradicts(earlier.answer, last.answer)):
            if any(CORRECTION.search(s) or _RULED_LINE.fullmatch(s) for s in recent[index + 1 :]):
                return
            raise NoAnswerError("gives conflicting answers")
