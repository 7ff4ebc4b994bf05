"""What kind of answer a row has, and which other answers are surely wrong for it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

from rewardsmith.auditing.parts import Parts, leaves, spoilt, take_apart
from rewardsmith.auditing.queries import QUERY
from rewardsmith.auditing.wording import NONSENSE
from rewardsmith.data.worked_solutions import final_answer

Kind = Literal["number", "choice", "expression", "text", "record", "list", "prose", "query", "code"]
# Kinds that are one value, rather than made of parts.
SINGLE: tuple[Kind, ...] = ("number", "choice", "expression", "text")

# The first digit stands apart, so that a search skips quickly over long prose.
_DECIMAL = r"\d(?:\d{0,2}(?:,\d{3}){1,9}|\d{0,39})(?:\.\d{1,40})?"
_NUMBER = re.compile(rf"-?{_DECIMAL}|-?\d{{1,20}}/[1-9]\d{{0,20}}")
_LATEX_FRACTION = re.compile(r"^(-?)\\[dt]?frac\{(\d+)\}\{(\d+)\}$")
_INLINE_MATHS = re.compile(r"^\$([^$]+)\$$")
_CHOICE = re.compile(r"\(?[A-J]\)?")
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_SHORTEST_PROSE = 5  # words
# Keys under which a table only wraps its answers, as Search-R1's and SQuAD's do.
_WRAPPERS = ("target", "text", "aliases", "answers", "answer", "ground_truth", "value")
# Names of columns and fields that say what an answer must hold, and so are not one.
RUBRIC = re.compile(
    r"(?i)must|keyword|key_?(point|fact|term|phrase)|required?|rubric|criteri|checklist|forbid"
    r"|banned|avoid|constraint|mention|(^|_)(max|min)_(words|len|chars|sent)"
)


@dataclass(frozen=True)
class Answer:
    """One spelling of a right answer. Unless it is code, its kind is told from its text."""

    text: str
    is_code: bool = False

    @cached_property
    def number(self) -> Fraction | None:
        plain = _LATEX_FRACTION.sub(r"\1\2/\3", self.text.strip())
        return Fraction(plain.replace(",", "")) if _NUMBER.fullmatch(plain) else None

    @cached_property
    def kind(self) -> Kind:
        if self.is_code:
            return "code"
        if self.number is not None:
            return "number"
        if _CHOICE.fullmatch(self.text):
            return "choice"
        if QUERY.fullmatch(self.text):
            return "query"
        if self.parts:
            is_flat = all(len(path) == 1 for path, _ in leaves(self.parts.value))
            return "list" if is_flat and isinstance(self.parts.value, list) else "record"
        if len(re.findall(r"(?<!\S)[^\W\d_]{2,}[.,;:!?]?(?!\S)", self.text)) >= _SHORTEST_PROSE:
            return "prose"
        has_symbols = re.search(r"[\d\\^=+*/<>${\[]|^-?[a-z]$", self.text)
        return "expression" if has_symbols else "text"

    @cached_property
    def words(self) -> list[str]:
        return _words(self.text)

    @cached_property
    def parts(self) -> Parts | None:
        is_whole = self.is_code or self.number is not None or QUERY.fullmatch(self.text)
        return None if is_whole else take_apart(self.text)

    @cached_property
    def value_words(self) -> list[str]:
        """Its words, without the names of its fields."""
        if not self.parts:
            return self.words
        return [word for _, leaf in leaves(self.parts.value) for word in _words(str(leaf))]

    def resembles(self, other: "Answer") -> bool:
        """Whether a fair reward might take the two for the same answer."""
        if self.number is not None and other.number is not None:
            return _close(self.number, other.number)
        mine, theirs = set(self.words), set(other.words)
        return mine <= theirs or theirs <= mine

    def appears_in(self, text: str) -> bool:
        """Whether the text holds this answer as whole words, or as a number of the same size."""
        if self.number is not None:
            found = (Fraction(digits.replace(",", "")) for digits in re.findall(_DECIMAL, text))
            if abs(self.number) in found:
                return True
        folded = text.casefold()
        if not all(word in folded for word in self.words):  # spares splitting a long text
            return False
        return f" {' '.join(self.words)} " in f" {' '.join(_words(text))} "

    def is_at_an_end_of(self, text: str) -> bool:
        """Whether it is the text's first or last number, or its first or last words."""
        if self.number is not None:
            found = re.findall(_DECIMAL, text)
            return any(map(self.appears_in, found[:1] + found[-1:]))
        words, count = _words(text), len(self.words)
        return bool(count) and self.words in (words[:count], words[-count:])

    def with_another_digit(self, place: int = 0) -> str | None:
        """The text with one of its digits changed, if it has any: the first, or at -1 the last."""
        if not (digits := list(re.finditer("[0-9]", self.text))):
            return None
        at = digits[place].start()
        return f"{self.text[:at]}{int(self.text[at]) % 9 + 1}{self.text[at + 1 :]}"

    def decoys(self) -> Iterator[str]:
        """Plainly wrong answers of the same kind, with nothing in common with this one."""
        if self.kind == "choice":
            letters = (letter for letter in "BCADEF" if letter not in self.text)
            yield from (re.sub("[A-J]", letter, self.text) for letter in letters)
        elif self.kind == "text":
            if opposite := _OPPOSITES.get(self.text.lower()):
                yield opposite.title() if self.text.istitle() else opposite
            yield from NONSENSE
        elif self.kind == "prose":
            yield from (f"Every {word} hums quietly beneath purple lanterns." for word in NONSENSE)
        elif self.kind == "query":
            yield from (f"SELECT '{word}'" for word in NONSENSE)
        elif parts := self.parts:
            yield from (parts.write(spoilt(parts.value, word)) for word in NONSENSE)
        else:
            start = 7 * abs(round(self.number or Fraction(1000))) + 53
            numbers = map(str, range(start, start + 30_000, 111))
            yield from (n for n in numbers if self.text not in n and n not in self.text)


def spellings(reference: Any, *, is_plural: bool = False) -> list[Answer]:
    """The ways to state a reference as an answer, likeliest first. Empty if there is none.

    `is_plural` says that the prompt asks for several things.
    """
    if isinstance(reference, str):
        texts = [_INLINE_MATHS.sub(r"\1", final_answer(reference).strip()), reference]
    elif isinstance(reference, Mapping):
        inner = [value for value in reference.values() if isinstance(value, str | int | float)]
        whole = json.dumps(reference, default=str, ensure_ascii=False)
        texts = [*_wrapped(reference)[:1], whole, *map(str, inner[:3])]
        texts = [] if any(RUBRIC.search(str(key)) for key in reference) else texts
    elif isinstance(reference, Sequence) and reference:
        # A list is either several acceptable answers, or one answer with several parts.
        texts = [json.dumps(reference, default=str, ensure_ascii=False)]
        if not any(isinstance(part, Mapping | list | tuple) for part in reference):
            parts = [str(part) for part in reference]
            texts += [", ".join(parts), "\n".join(parts)]
            texts.insert(len(texts) if is_plural else 0, parts[0])
        elif isinstance(reference[0], Mapping):
            texts += [json.dumps(reference[0], default=str)] * (len(reference) == 1)
        elif all(isinstance(part, list | tuple) for part in reference):
            texts += ["\n".join(s.join(map(str, row)) for row in reference) for s in ", "]
    else:
        texts = []
    answers = [Answer(text.strip()) for text in texts if text.strip()]
    answers += [Answer(write_number(a.number)) for a in answers if a.number is not None]
    return list(dict.fromkeys(answers))


def alternatives(reference: Any) -> list[Answer]:
    """Every text that might count as right, so that no probe offers one of them as wrong."""
    listed = reference if isinstance(reference, list | tuple) else ()
    listed = _wrapped(reference) if isinstance(reference, Mapping) else listed
    return spellings(reference) + [Answer(str(part)) for part in listed if str(part).strip()]


def _wrapped(table: Mapping[Any, Any]) -> list[str]:
    """The acceptable answers that a table such as `{"target": ["Lima"]}` lists."""
    lists = (table[key] for key in _WRAPPERS if isinstance(table.get(key), list | tuple))
    return [str(item) for items in lists for item in items if isinstance(item, str | int | float)]


def write_number(value: Fraction) -> str:
    """Plain digits where a few decimal places are exact, or else a fraction."""
    if value.denominator == 1 or (value * 10**8).denominator != 1:
        return str(value)
    whole, places = divmod(int(abs(value) * 10**8), 10**8)
    return f"{'-' if value < 0 else ''}{whole}.{places:08d}".rstrip("0")


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def _close(first: Fraction, second: Fraction) -> bool:
    """Equal within a cent or so, or as a percentage and its fraction."""
    return abs(first - second) < Fraction(1, 50) or first == 100 * second or second == 100 * first
