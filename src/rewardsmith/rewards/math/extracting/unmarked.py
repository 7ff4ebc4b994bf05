"""Finds the answer of a response that marks none: all of its text, or what it closes with."""

import re

from rewardsmith.rewards.finding.finder import MAX_BARE_ANSWER, Answer, check_retraction
from rewardsmith.rewards.finding.languages import in_english
from rewardsmith.rewards.finding.marks import REACH
from rewardsmith.rewards.finding.phrases import DOUBT, NEGATION
from rewardsmith.rewards.finding.sentences import sentences, tidy
from rewardsmith.rewards.math.extracting import phrases
from rewardsmith.rewards.math.extracting.commitment import check_earlier, check_rivals, texts_agree
from rewardsmith.rewards.math.extracting.statements import (
    Statement,
    gloss_start,
    has_number,
    restatement,
    statement_in,
)
from rewardsmith.rewards.math.parsing.reading import is_mathematics, try_read
from rewardsmith.rewards.math.parsing.syntax import Kind
from rewardsmith.rewards.rules import NoAnswerError

_DIGIT = re.compile(r"\d")
_LAST_CLAUSE = 300  # characters
_TO_LAST_DIGIT = re.compile(r".*\d", re.DOTALL)


def unmarked_answer(text: str) -> Answer:
    if _is_bare_answer(text.strip()):
        return Answer(tidy(text.strip()))
    try:
        return closing_answer(text)
    except NoAnswerError:
        if concluded := _concluding_word(text):
            return concluded
        raise


def closing_answer(text: str) -> Answer:
    """What the last sentence with a number in it states."""
    parts = _closing_sentences(text)
    index, sentence = _last_claim(parts)
    before = parts[index - 1] if index else ""
    last = statement_in(sentence) or restatement(sentence, before) or _translated(sentence)
    if last is None:
        raise NoAnswerError("no final answer")
    if not _DIGIT.search(sentence) and _only_explains(last, sentence, before):
        raise NoAnswerError("no final answer: its last number is a word in an explanation")
    sequel = "\n".join([last.rest + parts[index][len(sentence) :], *parts[index + 1 :]])
    if _stops_short(sequel, text) or phrases.PRELIMINARY.search(f"{before}\n{sentence}"):
        raise NoAnswerError("no final answer: the response stops short of one")
    if sequel.strip():
        sequel = in_english(sequel[:REACH])
        check_retraction(sequel)
        check_rivals(last.answer, sequel)
    check_earlier(last, parts[: index + 1])
    return Answer(last.answer, sentence=sentence)


def is_short_phrase(text: str) -> bool:
    """Whether a few words could be an answer, as `no solution` could and `as follows` could not."""
    readings = try_read(tidy(text))
    if not readings or readings[0].kind is Kind.VERBATIM or text.endswith((":", "?")):
        return False
    words = readings[0].value if readings[0].kind is Kind.WORDS else text
    is_denial = re.search(NEGATION, words) and words not in ("does not exist", "neither")
    return not (is_denial or phrases.NOT_AN_ANSWER.search(words))


def _last_claim(parts: list[str]) -> tuple[int, str]:
    """The index and text of the last sentence whose number does not just explain another."""
    for index in reversed(range(len(parts))):
        if has_number(parts[index]):
            claim = parts[index][: gloss_start(parts[index])]
            if claim == parts[index] or has_number(claim):
                return index, claim
    raise NoAnswerError("no final answer")


def _only_explains(last: Statement, sentence: str, before: str) -> bool:
    """Whether a number in words follows a stated value, and neither restates nor concludes it."""
    is_ratio = re.search(r"\d:\d+\W*$", before)
    if not last.subject or (phrases.CONCLUSION.search(sentence) and not is_ratio):
        return False
    earlier = statement_in(before) if _DIGIT.search(before) else None
    return earlier is not None and not texts_agree(earlier.answer, last.answer)


def _translated(sentence: str) -> Statement | None:
    english = in_english(sentence)
    return statement_in(english) if english != sentence else None


def _stops_short(sequel: str, text: str) -> bool:
    """Whether what follows the last value shows that more work was to come."""
    if not sequel:
        return False
    is_open = text.rstrip()[-1].isalpha() and phrases.OPEN_CLAUSE.search(sequel[-_LAST_CLAUSE:])
    return bool(
        phrases.UNFINISHED.search(sequel) or (is_open and not phrases.ROUNDS_OFF.search(is_open[0]))
    )


def _closing_sentences(text: str) -> list[str]:
    """The sentences around the last number, however much prose follows it."""
    if len(text) > REACH // 2 and (to_last_digit := _TO_LAST_DIGIT.match(text)):
        end = text.find(" ", to_last_digit.end() + REACH // 2)
        text = text[:end] if end > 0 and not has_number(text[end:]) else text
    parts = sentences(text[-REACH:])
    return parts[1:] if len(text) > REACH else parts  # the first was cut in two


def _is_bare_answer(text: str) -> bool:
    if len(text) > MAX_BARE_ANSWER or text.endswith("?") or "=" in text:
        return False
    parts = sentences(text)
    is_alone = len(parts) == 1 or re.fullmatch(r"[A-J]\. [^\n]*", text)
    if not is_alone:
        return False
    return is_mathematics(try_read(tidy(text))) or is_short_phrase(text)


def _concluding_word(text: str) -> Answer | None:
    """The word or letter that ends `Therefore, the function is odd.`"""
    *earlier, sentence = sentences(text[-MAX_BARE_ANSWER:]) or [""]
    if re.search(rf"{DOUBT}|{NEGATION}|\?$", sentence, re.IGNORECASE):
        return None
    match = phrases.CONCLUDES_IN_A_WORD.fullmatch(sentence)
    if match and is_short_phrase(match["word"]):
        return Answer(tidy(match["word"]), sentence=sentence)
    choice = phrases.CHOOSES.match(sentence, phrases.opener_length(sentence))
    if choice and not any(map(phrases.CHOOSES.search, earlier)):
        return Answer("".join(choice.groups("")), sentence=sentence)
    return None
