"""The `entities` reward: the names and dates of a response against those of the reference."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import regex

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response, split_response
from rewardsmith.core.text import excerpt
from rewardsmith.data.documents import read_text
from rewardsmith.rewards.answers.extraction import answer_region
from rewardsmith.rewards.references import reference_texts
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError, RuleReward

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), start=1)}
_MONTH = "|".join([*_MONTHS.split(), *_MONTH_NUMBERS, "sept"])
_DATE = regex.compile(
    rf"""
    (?<![a-z\d]|\d[.,]) (?:
        (?P<year>\d{{4}}) [-/] (?P<month>\d\d) [-/] (?P<day>\d\d)
      | \d\d? (?P<mark>[./]) \d\d? (?P=mark) (?P<year>\d{{4}})  # day and month in either order
      | (?P<month>\d\d?) 月 (?P<day>\d\d?) 日
      | (?P<day>\d\d?) (?:st|nd|rd|th)? \ (?:of\ )? (?P<month>{_MONTH})
      | (?P<month>{_MONTH}) \.?\ (?P<day>\d\d?) (?:st|nd|rd|th)?
      | (?P<before>公元前) (?P<year>\d{{1,4}})
      | (?:a\.?d\.?\ ?|公元) (?P<year>\d{{1,4}})
      | (?P<year>\d{{1,4}}) \ ? (?: (?P<before>b\.?c(?:\.?e)?) | a\.?d | c\.?e )
      | (?P<before>(?<![\w.)-]|\d\ )[-−])? (?P<year>\d{{3,4}})  # a minus, but no range's dash
    ) (?![a-z\d%]|[.,]\d)
    """,
    regex.VERBOSE,
)
# A Chinese or Japanese character is a word, since no space separates them.
_WORD = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}]|[[\p{L}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}]]+",
    regex.VERSION1,
)
_DOUBT_BEFORE = regex.compile(
    r"(?:\b(?:n?or|not|never|neither|cannot|rule[sd]? out)|n['’]t|(?<!<)/|或|不是|并非)"
    r"(?:\W+(?:be|in|on|at|by|the|maybe|perhaps|possibly)\b){0,3}[^\w.!?]*$"
)
_DOUBT_AFTER = regex.compile(
    r" ?/|[^\w.!?]*(?:or\b|或)"
    r"|\W*(?:wait,|no,|oops|sorry|scratch that|that(?: is|['’]s) (?:wrong|mistaken|incorrect))"
)
_NEARBY = 40  # characters in which a doubt is looked for
_BETWEEN_ITEMS = regex.compile(r"\W{0,8}(?:and|和|\d\d?[.)])?\W{0,8}")
_SHORTEST_LIST = 3  # "Paris, France" is none


class Mentions(NamedTuple):
    named: set[str]
    doubted: set[str]  # those that stand only beside an "or", after a "not" or before a "wait,"
    lists: list[set[str]]  # each run of names, or of dates, with no other words between them


@dataclass(kw_only=True)
class EntitiesReward(RuleReward):
    """F1 between the names and dates of the answer and the reference, but at most the precision.

    Plain F1 pays 2/(n + 1) for listing n candidates, where a guess among them earns 1/n.

    `names` is a list, or a file with one on each line; `|` separates a name's spellings. What
    the question names does not count, and what the answer denies or offers as one of several
    alternatives is not right. Nothing checks how the entities are related.
    """

    names: list[str] | Path
    dates: bool = True

    def __post_init__(self) -> None:
        lines = read_text(self.names).splitlines() if isinstance(self.names, Path) else self.names
        self._spellings = {
            words: line.strip(" \t|").split("|")[0].strip()
            for line in reversed(lines)  # a spelling that two names share is the first one's
            for spelling in line.split("|")
            if (words := tuple(_WORD.findall(_plain(spelling))))
        }
        if not self._spellings:
            raise InputError("reward.names holds no name")
        self._lengths = sorted({*map(len, self._spellings)}, reverse=True)

    def check(self, task: Task, response: Response) -> Score:
        texts = (split_response(text).answer for text in reference_texts(task.reference))
        reference = self.find("\n".join(texts))
        if not reference.named:
            raise BadReferenceError("the reference has no date, and none of reward.names")
        asked = self.find(task.question).named
        free = asked if reference.named - asked else set()  # unless it asks to choose among them
        answer_region(response)  # which refuses answers that conflict
        answer = self.find(response.answer)
        given, true = answer.named - free, reference.named - free
        if not given:
            raise NoAnswerError("the answer has no name or date of its own")
        right, false = (given & true) - (answer.doubted - reference.doubted), given - true
        if len(true) == 1 and any(
            true <= listed and len(listed - free) >= _SHORTEST_LIST for listed in answer.lists
        ):
            right = set()  # it is one of several guesses
        precision = len(right) / len(given)
        fault = f"; the reference lacks {excerpt(', '.join(sorted(false)))}" if false else ""
        return Score.of(
            min(2 * len(right) / (len(given) + len(true)), precision),
            answer=excerpt(", ".join(sorted(given)), 500),
            reason=f"{len(right)} of {len(true)} entities are stated{fault}",
            parts={
                "precision": precision,
                "recall": len(right) / len(true),
                "false_entities": len(false),
            },
            kind="grade",
        )

    def find(self, text: str) -> Mentions:
        """The entities of a text. Of two that overlap, the earlier or else the longer counts."""
        text, stated, last, was_date = _plain(text), set(), (0, 0), None
        lists: list[set[str]] = []
        mentions = [*self._names_in(text), *(_dates_in(text) if self.dates else ())]
        for start, end, entity in sorted(mentions, key=lambda each: (each[0], -each[1])):
            if start < last[1] and (start, end) != last:
                continue
            is_date = entity[0].isdigit()
            if is_date != was_date or not _BETWEEN_ITEMS.fullmatch(text, last[1], start):
                lists.append(set())
            lists[-1].add(entity)
            last, was_date = (start, end), is_date
            if not (
                _DOUBT_BEFORE.search(text, max(start - _NEARBY, 0), start)
                or _DOUBT_AFTER.match(text, end, end + _NEARBY)
            ):
                stated.add(entity)
        named = set[str]().union(*lists)
        return Mentions(named, named - stated, lists)

    def _names_in(self, text: str) -> Iterator[tuple[int, int, str]]:
        found = list(_WORD.finditer(text))
        words = tuple(word[0] for word in found)
        for first, word in enumerate(found):
            for run in (words[first : first + length] for length in self._lengths):
                if name := self._spellings.get(run):
                    yield word.start(), found[first + len(run) - 1].end(), name
                    break


def _dates_in(text: str) -> Iterator[tuple[int, int, str]]:
    """A year is one entity, and a day of the year another."""
    for date in _DATE.finditer(text):
        if year := date["year"]:
            yield *date.span(), f"{int(year)}{' BC' if date['before'] else ''}"
        if month := date["month"]:
            number = _MONTH_NUMBERS.get(month[:3]) or int(month)
            yield *date.span(), f"{number:02}-{int(date['day']):02}"


def _plain(text: str) -> str:
    """Without case or accents."""
    return regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFKD", text.casefold()))
