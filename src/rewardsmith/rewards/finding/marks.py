"""Finds the places where a response marks something as its answer."""

import bisect
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rewardsmith.core.boxes import find_boxes
from rewardsmith.rewards.finding.languages import ANSWER_PHRASES, AnswerPhrase

_MARKDOWN_HEADING = r" *(?:step|\d+[.)] +[a-z*]|\W{0,2}[a-z]{3}[^\n]{0,200}\n\s*\S)"
_OTHER_PHRASES = (
    AnswerPhrase("en", ("correct ", "right ", "best "), r"(?:option|choice)[*_]{0,2}(?: is\b|:)"),
    AnswerPhrase("en", ("####",), rf"(?<!#####)(?!#)(?!{_MARKDOWN_HEADING})"),
)
_CUES = {cue: phrase for phrase in (*ANSWER_PHRASES, *_OTHER_PHRASES) for cue in phrase.cues}
_ASCII_CUES = [cue for cue in _CUES if cue.isascii()]
_TAG = re.compile(r"<(/?)(?i:(?:final_)?answer)>")
_LAST_LINE = re.compile(r"(?<![^\n])a:(?=[^\n]{1,60}\s{0,4}$)")  # as in `Q: ... A: 46`
_HEADING_LEAD = re.compile(r"(?:^|\n)[#* ]{0,8}(?:final |最终)?$")
_SENTENCE_BREAK = re.compile(r"[.!?]\s|。|\w[^\n:=]{0,3}\n|\bor\b")
_MAX_PHRASE = 700

REACH = 3000  # characters; text that is further from an answer is not checked against it

_JSON_OPENER = re.compile(r"""\{\s{0,40}["']""")
_STRING = r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_JSON_TOKEN = re.compile(
    rf"(?P<string>{_STRING})(?P<colon>\s{{0,9}}:\s{{0,40}})?|[{{}}]", re.DOTALL
)
_JSON_VALUE = re.compile(
    rf"(?P<string>{_STRING})|\[(?P<items>.{{0,2000}}?)\]\s*(?=[,}}]\s*(?:\W|$))|(?:[-+]?\.?\d[\w.+/-]*|[Tt]rue|[Ff]alse|[A-Z])\b",
    re.S,
)
# A comment, or a key that has no quotes and all that follows it.
_JSON_ASIDE = re.compile(r"(?://|#|/\*).*|,\s{0,40}[A-Za-z_]\w{0,40}:(?s:.*)")
_ESCAPE = re.compile(r"""\\(?:u([0-9a-fA-F]{4})|([\\"'/])|n(?![a-z]))""")
# Of several keys, the one that comes first here holds the answer.
_KEYS = ("finalanswer", "answer", "correctanswer", "答案", "choice", "option", "result")
# The last three may as well be in a tool's output, so they count only if the object comes first.
_SURE_KEYS = _KEYS[:-3]
_JSON_FENCE = re.compile(r"\s*(?:```(?:json)?\s*)?")


class Mark(NamedTuple):
    """A box, tag or JSON object and what it holds, or a phrase and the text that follows it."""

    start: int
    end: int
    content: str
    style: Literal["box", "tag", "json", "phrase"]
    is_closed: bool = True
    language: str = "en"  # of a phrase


def find_marks(text: str) -> list[Mark]:
    """Every mark in order, except those that only introduce or wrap another. Takes linear time.

    A phrase that comes long before the last box belongs to the working, and is left out.
    """
    enclosed = box_marks(text) if "\\" in text else []
    if ('"' in text or "':" in text) and "{" in text:
        objects = list(_json_marks(text))
        enclosed = sorted([*objects, *_apart_from(objects, enclosed)]) if objects else enclosed
    if ">" in text and (tags := list(_tags(text))):
        enclosed = sorted([*enclosed, *_apart_from(enclosed, tags)])
    spans = _phrase_spans(text, max(0, enclosed[-1].start - REACH) if enclosed else 0)
    return sorted([*enclosed, *_phrases(text, spans, enclosed)]) if spans else enclosed


def extended_to(phrase: Mark, sentence: str, value: str) -> Mark:
    """A phrase's mark, extended to the end of the value in the sentence that follows it."""
    # The sentence has lost line breaks and notes, so it can only be located roughly.
    sentence_end = max(0, phrase.content.find(sentence[:8])) + len(sentence)
    start = phrase.content.rfind(value, 0, sentence_end)
    start = start if start >= 0 else phrase.content.find(value)
    length = start + len(value) if start >= 0 else min(sentence_end, len(phrase.content))
    return Mark(phrase.start, phrase.end + length, value, "phrase", True, phrase.language)


def box_marks(text: str) -> list[Mark]:
    return [Mark(b.start, b.end, b.content, "box", b.is_closed) for b in find_boxes(text)]


def _apart_from(kept: list[Mark], others: list[Mark]) -> list[Mark]:
    """Those of `others` that overlap none of `kept`."""
    ends = [mark.end for mark in kept]
    following = [bisect.bisect(ends, mark.start) for mark in others]
    return [
        mark
        for mark, index in zip(others, following, strict=True)
        if index == len(kept) or kept[index].start >= mark.end
    ]


def _tags(text: str) -> Iterator[Mark]:
    opener = None
    for tag in _TAG.finditer(text):
        if not tag[1]:
            opener = tag
        elif opener:
            if (content := text[opener.end() : tag.start()].strip()).strip("."):
                yield Mark(opener.start(), tag.end(), content, "tag")
            opener = None
    if opener:  # samplers often stop at the closing tag, and leave it out
        yield Mark(opener.start(), len(text), text[opener.end() :].strip(), "tag", is_closed=False)


def _phrase_spans(text: str, offset: int) -> list[tuple[int, int, str]]:
    """The start, end and language of each answer phrase from an offset on."""
    # A capital İ is the one letter that grows in lower case, which would shift every position.
    lowered = text[offset:].replace("İ", "i").lower()
    found = []
    for cue in filter(lowered.__contains__, _ASCII_CUES if lowered.isascii() else _CUES):
        language, ending = _CUES[cue].language, re.compile(_CUES[cue].ending)
        start = lowered.find(cue)
        while start >= 0:
            rest = ending.match(lowered, start + len(cue))
            if rest and (rest.lastgroup != "heading" or _starts_line(lowered, start)):
                found.append((offset + start, offset + rest.end(), language))
            start = lowered.find(cue, rest.end() if rest else start + len(cue))
    if "a:" in lowered[-70:] and (label := _LAST_LINE.search(lowered, max(0, len(lowered) - 70))):
        found.append((offset + label.start(), offset + label.end(), "en"))
    if len(found) < 2:
        return found
    found.sort()
    # One phrase may hold another, as `回答：` holds `答：`.
    return [each for i, each in enumerate(found) if not i or each[0] >= found[i - 1][1]]


def _starts_line(lowered: str, start: int) -> bool:
    return _HEADING_LEAD.search(lowered[max(0, start - 20) : start]) is not None


def _phrases(text: str, spans: list[tuple[int, int, str]], enclosed: list[Mark]) -> Iterator[Mark]:
    starts = [mark.start for mark in enclosed]
    for index, (start, end, language) in enumerate(spans, 1):
        following = bisect.bisect(starts, start)
        if following and enclosed[following - 1].end > start:
            continue
        next_enclosed = starts[following] if following < len(starts) else None
        next_phrase = spans[index][0] if index < len(spans) else len(text)
        stop = min(end + _MAX_PHRASE, next_phrase, next_enclosed or len(text))
        content = text[end:stop]
        # In "the answer is $x = \boxed{5}$", the box speaks for the whole sentence.
        if stop != next_enclosed or _SENTENCE_BREAK.search(content):
            yield Mark(start, end, content, "phrase", True, language)


def _json_marks(text: str) -> Iterator[Mark]:
    r"""The answer of each outermost object that has one, as in `{"answer": 27}`.

    Models write Python's quotes, and LaTeX without escaping it, so `json` cannot be used: it would
    refuse `"\sqrt{2}"` and read a form feed in `"\frac12"`.
    """
    end = 0
    while opener := _JSON_OPENER.search(text, end):
        is_first = not end and _JSON_FENCE.fullmatch(text, 0, opener.start())
        closer, values = _read_object(text, opener.start(), _KEYS if is_first else _SURE_KEYS)
        end = closer or len(text)
        for value in values[min(values)] if values else ():
            yield Mark(opener.start(), end, value, "json", closer is not None)


def _read_object(
    text: str, start: int, keys: tuple[str, ...]
) -> tuple[int | None, dict[tuple[int, int], list[str]]]:
    """Where an object ends, if it does, and its answers by their depth and their key's rank."""
    values: dict[tuple[int, int], list[str]] = {}
    depth = 0
    for token in _JSON_TOKEN.finditer(text, start):
        if token["colon"]:
            key = re.sub(r"[\W_]", "", token["string"].lower())
            if key in keys and (value := _value_at(text, token.end())):
                values.setdefault((depth, keys.index(key)), []).append(value)
        elif not token["string"]:
            depth += 1 if token[0] == "{" else -1
            if depth == 0:
                return token.end(), values
    return None, values


def _value_at(text: str, position: int) -> str:
    value = _JSON_VALUE.match(text, position)
    if value is None:
        return ""
    if value["items"] is not None:
        return _unquoted(value["items"])
    first = _unescaped(value[0][1:-1]) if value["string"] else value[0]
    rest = _rest_of_member(text, value.end())
    return f"{first}{' ' * rest[:1].isspace()}{_unquoted(rest)}".strip()


def _rest_of_member(text: str, start: int) -> str:
    """What follows a value before the next key. It is part of the answer, as in `72 or 68`."""
    depth = 0
    for token in _JSON_TOKEN.finditer(text, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if token["colon"] or depth < 0:
            return _JSON_ASIDE.sub("", text[start : token.start()]).rstrip(", \t\r\n")
    return ""


def _unquoted(text: str) -> str:
    return _unescaped(re.sub(_STRING, lambda item: item[0][1:-1], text))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda e: chr(int(e[1], 16)) if e[1] else e[2] or " ", text).strip()
