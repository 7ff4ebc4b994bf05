"""Reads the text of an answer in each way that it may be meant."""

import functools
import re
from collections.abc import Iterator
from fractions import Fraction

from rewardsmith.core.limits import MAX_ANSWER_DEPTH
from rewardsmith.rewards.finding.phrases import DOUBT
from rewardsmith.rewards.math.parsing.notation import normalise, other_meanings, plain
from rewardsmith.rewards.math.parsing.parser import parse
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    LimitError,
    Node,
    UnreadableError,
    branch,
    check_depth,
    leaf,
    number,
)
from rewardsmith.rewards.math.parsing.vocabulary import SMALL_WORDS, usual_wording

# The likeliest reading comes first: `1,234` is a number, though it could be a list.
Readings = tuple[Node, ...]

_MAX_CHARACTERS = 10_000
_MAX_CACHED = 500  # characters

_PLAIN = re.compile(r"\$?(?:(-?)([0-9]{1,30}(?:\.([0-9]{1,30}))?)|([A-Z]))\$?")
_FRACTION = re.compile(r"(-?)\\d?frac\{([0-9]{1,30})\}\{([0-9]{1,30})\}")
_BRACKET = re.compile(r"[(\[{]|[)\]}]")
_THOUSANDS = re.compile(
    r"(?<![\d.^_])(?<!\d[, ])[1-9]\d{0,2}(?:(?:,\d{3})+(?!,?\d)|(?: \d{3})+(?! ?\d))"
)
_CLOCK = re.compile(
    r"(?P<hour>[01]?\d|2[0-4])(?: ?: ?(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?)?"
    r" ?(?:(?P<half>[ap])\.? ?m\.?|(?P<oclock>o'clock))?",
    re.IGNORECASE,
)
# The digits are bounded, since Python refuses to convert very many.
_NUMERAL = re.compile(
    r"(?P<minus>-?) ?[({]?(?P<digits>\d[\dA-Fa-f]{0,999}(?:\.\d{1,999})?|[A-F][\dA-F]+)[)}]?"
    r" ?(?:_ ?\{? ?\(?|,? ?\(?(?:in )?base[ -])(?P<base>\d{1,2})\)? ?\}?"
)
_PREFIXED = re.compile(r"0(?:b[01]{1,999}|x[\dA-Fa-f]{2,999})")
_CHOICE = re.compile(
    r"(?:(?i:option|choice|letter) \(?(?P<named>[A-Ja-j])\b[).:]?|\(?(?P<closed>[A-Ja-j])\)"
    r"|(?P<dotted>[A-J])[.:](?= ))[.:]? ?(?P<content>.*)"
)
_ANOTHER_CHOICE = re.compile(
    rf"(?<![\w(])\(?[A-J]\)|^(?:[,;/&+*^=]|(?:and|is|isn't)\b|{DOUBT})|{DOUBT} \(?[A-J]\b"
    r"|(?:^| )[A-J](?:[.:] |$)"
)
_YES_OR_NO = re.compile(r"(yes|no|true|false)[,.:;] (?!.*\b(?:yes|no|true|false|maybe)\b)", re.I)
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{3,}|[^\W\d_\x00-\u03ff]")
# Notation that is sound, but whose value the checker does not work out.
_BEYOND_EVALUATION = re.compile(
    r"\\(?:o?i+nt|sum|prod|lim|partial|nabla|to|mapsto|(?:[lL]eft|[rR]ight)+arrow|subset(?:eq)?"
    r"|supset(?:eq)?|notin|sim|cong|propto|forall|exists|oplus|otimes|neg|begin)(?![a-zA-Z])"
    r"|\d ?[,+*] ?\.\.\."
)


def read(text: str, max_depth: int = MAX_ANSWER_DEPTH) -> Readings:
    """Every reading of a text. Raises UnreadableError if it has none, or LimitError."""
    if text[:1] == "$" == text[-1:] and text[-2:] != "\\$" and "$" not in text[1:-1]:
        text = text[1:-1]
    found = _read_cached(text, max_depth) if len(text) <= _MAX_CACHED else _read(text, max_depth)
    if isinstance(found, str):
        raise UnreadableError(found)
    return found


def try_read(text: str, max_depth: int = MAX_ANSWER_DEPTH) -> Readings:
    """The readings of a text, if it has any."""
    try:
        return read(text, max_depth)
    except (UnreadableError, LimitError):
        return ()


def is_mathematics(readings: Readings) -> bool:
    """Whether the likeliest reading has no prose in it, but for the name of a value."""
    if not readings:
        return False
    first = readings[0]
    items = first.args if first.kind is Kind.LIST else (first,)
    return all(item.kind not in (Kind.WORDS, Kind.VERBATIM) for item in items)


def _read(text: str, max_depth: int) -> Readings | str:
    """The readings, or else why there are none."""
    if plain_value := _PLAIN.fullmatch(text):
        return (_plain_value(*plain_value.groups("")),)
    if fraction := _FRACTION.fullmatch(text):
        value = branch(Kind.QUOTIENT, number(int(fraction[2])), number(int(fraction[3])))
        return (branch(Kind.NEGATIVE, value) if fraction[1] else value,)
    if len(text) > min(max_depth, _MAX_CHARACTERS):
        _check_size(text, max_depth)
    normalised = normalise(text)
    bare = plain(normalised)
    if numeral := _numeral(bare):
        return (numeral,)
    is_formula = bare.startswith("\\")
    readings = [] if is_formula else [*_clock(bare), *_choice(bare, max_depth), *_yes_or_no(bare)]
    problem = "it is empty"
    for spelling in [*_spellings(normalised), *other_meanings(normalised)]:
        try:
            readings += parse(spelling, max_depth)
        except UnreadableError as error:
            problem = str(error) if bare else problem
        except RecursionError:
            raise LimitError("is nested too deeply for Python's stack") from None
    if not readings and _is_comparable_as_text(bare):
        readings.append(leaf(Kind.VERBATIM, _squeezed(bare)))
    if readings and bare.isalpha() and len(bare) > 1 and readings[0].kind is not Kind.WORDS:
        readings.append(leaf(Kind.WORDS, bare.lower()))
    return tuple(readings) or problem


_read_cached = functools.lru_cache(maxsize=4096)(_read)


def _plain_value(minus: str, digits: str, decimals: str, letter: str) -> Node:
    """Most answers are one number or one letter, which need no parser."""
    if letter:
        return leaf(Kind.SYMBOL, letter)
    value = number(Fraction(digits) if decimals else int(digits), len(decimals))
    return branch(Kind.NEGATIVE, value) if minus else value


def _check_size(text: str, max_depth: int) -> None:
    depth = 0
    for bracket in _BRACKET.findall(text, 0, _MAX_CHARACTERS):
        depth = depth + 1 if bracket in "([{" else max(0, depth - 1)
        check_depth(depth, max_depth)
    if len(text) > _MAX_CHARACTERS:
        raise LimitError(f"is longer than {_MAX_CHARACTERS:,} characters")


def _spellings(normalised: str) -> list[str]:
    """The text with commas as thousands separators, as list separators, or both."""
    if not _THOUSANDS.search(normalised):
        return [normalised]
    joined = _THOUSANDS.sub(lambda found: re.sub("[, ]", "", found[0]), normalised)
    if re.search(r"\d,0\d\d|, ", normalised):
        return [joined]
    is_bracketed = re.search(r"(?:[(\[]|\\\{)[^()\[\]]{0,200}\d,\d", normalised)
    return [normalised, joined] if is_bracketed else [joined, normalised]


def _numeral(text: str) -> Node | None:
    if _PREFIXED.fullmatch(text):
        return leaf(Kind.NUMERAL, (text[2:].upper().lstrip("0"), 2 if text[1] == "b" else 16))
    match = _NUMERAL.fullmatch(text)
    if match is None:
        return None
    digits, base = match["digits"].upper(), int(match["base"])
    if any(int(digit, 16) >= base for digit in digits.replace(".", "")):
        return None
    return leaf(Kind.NUMERAL, (match["minus"] + digits.lstrip("0"), base))


def _clock(text: str) -> Iterator[Node]:
    match = _CLOCK.fullmatch(text)
    if match and (match["minute"] or match["half"] or match["oclock"]):
        hour = int(match["hour"])
        if match["half"]:
            hour = hour % 12 + (12 if match["half"].lower() == "p" else 0)
        knows_half = bool(match["half"]) or not 1 <= hour <= 12
        minute, second = int(match["minute"] or 0), int(match["second"] or 0)
        yield leaf(Kind.CLOCK, (hour % 24, minute, second, knows_half))


def _choice(text: str, max_depth: int) -> Iterator[Node]:
    """`(D) 48` is the choice D, and also the number 48."""
    match = _CHOICE.fullmatch(text)
    if match is None or _ANOTHER_CHOICE.search(match["content"]):
        return
    letter = match["named"] or match["closed"] or match["dotted"]
    if letter.islower() and _CHOICE.match(match["content"]):
        return
    yield leaf(Kind.SYMBOL, letter.upper())
    if not _CHOICE.match(match["content"]):
        yield from try_read(match["content"], max_depth)[:1]


def _yes_or_no(text: str) -> Iterator[Node]:
    """`No, it diverges` says no."""
    match = _YES_OR_NO.match(text)
    if match and not re.search(DOUBT, text):
        yield leaf(Kind.WORDS, usual_wording(match[1]))


def _is_comparable_as_text(text: str) -> bool:
    """Whether text that does not parse is prose or advanced notation, rather than broken."""
    if text.count("{") - text.count("\\{") != text.count("}") - text.count("\\}"):
        return False
    return bool(_WORD.search(text) or _BEYOND_EVALUATION.search(text) or text in SMALL_WORDS)


def _squeezed(text: str) -> str:
    """The text without spaces or needless braces, and with its words in lower case."""
    text = _WORD.sub(lambda word: word[0].lower(), text)
    return re.sub(r"\{(\w)\}", r"\1", text.replace(" ", ""))
