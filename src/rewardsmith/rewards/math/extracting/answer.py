"""Finds a response's mathematical answer, by telling the answer finder what one looks like."""

import re
from dataclasses import replace

from rewardsmith.core.responses import Response, split_response
from rewardsmith.rewards.finding.finder import MAX_BARE_ANSWER, Answer, AnswerType, find_answer
from rewardsmith.rewards.finding.languages import DECIMAL_COMMA, in_english
from rewardsmith.rewards.finding.marks import Mark, extended_to
from rewardsmith.rewards.finding.sentences import first_sentence, tidy
from rewardsmith.rewards.math.extracting import commitment
from rewardsmith.rewards.math.extracting.statements import (
    Statement,
    has_number,
    leading_value,
    number_before_words,
    statement_in,
)
from rewardsmith.rewards.math.extracting.unmarked import is_short_phrase, unmarked_answer
from rewardsmith.rewards.math.parsing.reading import try_read
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    LimitError,
    is_choice,
    is_closed,
    is_plain_number,
)
from rewardsmith.rewards.rules import NoAnswerError

_RESULTS = (Kind.QUOTIENT, Kind.LIST)
_NUMBER_ALONE = re.compile(r" ?(-?[0-9]{1,30}(?:\.[0-9]{1,30})?)\.?\s*")
_WITH_DECIMAL_COMMA = re.compile(r"(-?\d{1,3}(?:\.\d{3})+|-?\d+),(\d{1,2}|\d{4,})(?![\d,])(\D*)")


def extract_answer(response: str, *, truncated: bool = False) -> str | None:
    """The final answer as it is written, or None if the response commits to none."""
    return answer_text(split_response(response, truncated=truncated))


def answer_text(response: Response, question: str = "") -> str | None:
    """`extract_answer`, for a response that has been read already."""
    try:
        return find_value(response, question).text
    except (NoAnswerError, LimitError):
        return None


def find_value(response: Response, question: str) -> Answer:
    """The final answer, unless copied from the question. Raises NoAnswerError or LimitError."""
    if (text := _without_question(response.answer, question)) != response.answer:
        if not text.strip():
            raise NoAnswerError("only repeats the question")
        response = replace(response, answer=text)
    answer = find_answer(response, _MATH, question)
    if answer.sentence and _is_quoted(answer.sentence, question):
        raise NoAnswerError("only repeats the question")
    if answer.language in DECIMAL_COMMA and (found := _WITH_DECIMAL_COMMA.fullmatch(answer.text)):
        return answer._replace(text=f"{found[1].replace('.', '')}.{found[2]}{found[3]}")
    return answer


def _without_question(response: str, question: str) -> str:
    """The response without any word-for-word copy of the question."""
    question = question.strip()
    is_copied = question in response and len(question.split(maxsplit=2)) > 2
    return response.replace(question, "\n") if is_copied else response


def _is_quoted(sentence: str, question: str) -> bool:
    """Whether a sentence in words was copied from the question."""
    words = sentence.lower().rstrip(".!").split()
    return len(words) > 3 and f" {' '.join(words)}" in f" {' '.join(question.lower().split())}"


class _MathAnswer(AnswerType):
    def same(self, earlier: str, last: str) -> bool:
        return commitment.texts_agree(earlier, last)

    def stated(self, text: str, phrase: Mark) -> Mark | None:
        if alone := _NUMBER_ALONE.fullmatch(phrase.content):
            end = phrase.end + alone.end(1)
            return Mark(phrase.start, end, alone[1], "phrase", True, phrase.language)
        sentence = first_sentence(phrase.content)
        if not sentence or sentence.endswith(("?", "？")):
            return None
        found = _value_after(text, phrase, sentence)
        return extended_to(phrase, sentence, found.answer) if found else None

    def loosely_stated(self, text: str, phrases: list[Mark]) -> list[Mark]:
        """An answer in words, such as `no solution`, counts if no number follows it."""
        sentences = [(phrase, first_sentence(phrase.content)) for phrase in phrases]
        worded = [
            extended_to(p, words, tidy(words)) for p, words in sentences if is_short_phrase(words)
        ]
        return [] if worded and has_number(text[worded[-1].end :][:MAX_BARE_ANSWER]) else worded

    def rivals_a_box(self, stated: str) -> bool:
        """A choice or a worked-out number does; `n(n + 1)/2` is a step on the way."""
        return any(
            is_choice(node)
            or (is_closed(node) and (is_plain_number(node) or node.kind in _RESULTS))
            for node in try_read(stated)[:1]
        )

    def check_lead(self, answer: str, lead: str) -> None:
        commitment.check_lead(answer, lead)

    def check_sequel(self, answer: str, sequel: str) -> None:
        commitment.check_rivals(answer, sequel)
        commitment.check_next_claim(answer, sequel)

    def unmarked(self, text: str, *, is_cut_off: bool) -> Answer:
        if is_cut_off:  # a closing `= 46` could have become 460, or a step towards the answer
            raise NoAnswerError("no final answer: the response was cut off before it marked one")
        return unmarked_answer(text)


_MATH = _MathAnswer()


def _value_after(text: str, phrase: Mark, sentence: str) -> Statement | None:
    """The mathematics in the sentence that follows a phrase such as `the answer is`."""
    clause = sentence if phrase.language == "en" else tidy(in_english(sentence))
    found = leading_value(clause)
    if "=" not in clause:
        found = found or number_before_words(clause, is_settled=True)
    if found is not None and "=" not in found.answer:
        return found
    marker = text[max(0, phrase.start - len("final ")) : phrase.end].lower()
    is_label = marker.endswith((":", "："))  # "Answer: Ann ran 16 miles."
    is_final = "final" in marker or marker.endswith(("is", "####"))
    # "Answer: 2 + 4 = 6, then ..." opens the working; it does not close it.
    if has_number(phrase.content.partition(sentence)[2]) and not is_final:
        return None
    return statement_in(clause, concludes=is_label)
