"""Rewards that compare a short answer with the reference, word for word."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.answers.extraction import short_answer
from rewardsmith.rewards.answers.overlap import overlap_score
from rewardsmith.rewards.references import MULTIPLE, ListMeaning, holds_parts, reference_texts
from rewardsmith.rewards.rules import NoAnswerError, RuleReward, read_decimal
from rewardsmith.rewards.tags import tag_contents
from rewardsmith.rewards.words import words

_ARTICLES = frozenset({"a", "an", "the"})
_SEPARATOR = re.compile(r"(?<!\d),|,(?!\d{3})|[;\n、，]| and | & ")


def answer_words(text: str) -> tuple[str, ...]:
    """The words that tell answers apart. An article counts only at the end, as in "vitamin A"."""
    found = words(text) or text.split()
    return (*(word for word in found[:-1] if word not in _ARTICLES), *found[-1:])


def verdict(matches: bool, answer: str) -> Score:
    """1 or 0 for an answer that does or does not match the reference."""
    relation = "matches" if matches else "does not match"
    return Score.of(matches, answer=answer, reason=f"'{excerpt(answer)}' {relation} the reference")


@dataclass(kw_only=True)
class _ShortAnswerReward(RuleReward):
    lists: ListMeaning | None = None

    optional_columns = frozenset({MULTIPLE})

    def _references(self, task: Task) -> list[list[str]]:
        """Each right answer, as its parts."""
        texts = reference_texts(task.reference)
        is_one = holds_parts(task, texts, self.lists, _are_distinct)
        return [texts] if is_one else [[text] for text in texts]


@dataclass(kw_only=True)
class ExactMatchReward(_ShortAnswerReward):
    """Pays if the answer is the reference, apart from case, punctuation and articles.

    `lists` says whether a reference that is a list holds aliases, or the parts of one answer.
    With `whole`, no answer is looked for: the entire response must be it.
    """

    normalize: bool = True
    whole: bool = False

    def check(self, task: Task, response: Response) -> Score:
        key = answer_words if self.normalize else str.strip
        references = self._references(task)
        if self.whole:
            said = response.tagged.strip()
            return verdict(any(_matches(said, parts, key) for parts in references), said)
        # A reference may itself look like a box, a statement or a marker of reasoning.
        for whole in dict.fromkeys([response.answer, "" if response.opened else response.text]):
            if whole.strip() and any(_matches(whole, parts, key) for parts in references):
                return verdict(True, whole.strip())
        answer = short_answer(response, key, task.question)
        return verdict(any(_matches(answer, parts, key) for parts in references), answer)


@dataclass(kw_only=True)
class TokenF1Reward(_ShortAnswerReward):
    """The F1 score of the answer's words against the reference's.

    `lists` says whether a reference that is a list holds aliases, or the parts of one answer.
    """

    def check(self, task: Task, response: Response) -> Score:
        references = self._references(task)
        answer = short_answer(response, answer_words, task.question)
        f1 = max(_f1(answer, parts) for parts in references)
        return Score.of(f1, answer=answer, reason=f"word F1 is {f1:.2f}")


@dataclass(kw_only=True)
class TextOverlapReward(RuleReward):
    """The mean of BLEU-4 and ROUGE-L between the last `tag` of a response and a `column`."""

    tag: str = "answer"
    column: str = "reference"

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({self.column})

    def check(self, task: Task, response: Response) -> Score:
        true = reference_texts(task.column(self.column))
        if not (found := tag_contents(response.tagged, self.tag)):
            raise NoAnswerError(f"no {self.tag} tag")
        return overlap_score(found[-1], true)


def _matches(answer: str, parts: list[str], key: Callable[[str], Hashable]) -> bool:
    if len(parts) == 1:
        return key(answer) == key(parts[0])
    return Counter(map(key, _items(answer))) == Counter(map(key, _items(", ".join(parts))))


def _f1(answer: str, parts: list[str]) -> float:
    def counted(text: str) -> Counter[str]:
        items = _items(text) if len(parts) > 1 else [text]
        return Counter(word for item in items for word in answer_words(item))

    given, true = counted(answer), counted(", ".join(parts))
    return 2 * (given & true).total() / (given.total() + true.total())


def _items(text: str) -> list[str]:
    return [item for item in _SEPARATOR.split(text) if item.strip()]


def _are_distinct(first: str, second: str) -> bool | None:
    """Unequal numbers are distinct, and texts that share a word are aliases. Else None."""
    values = read_decimal(first), read_decimal(second)
    if None not in values:
        return values[0] != values[1]
    return None if set(answer_words(first)).isdisjoint(answer_words(second)) else False
