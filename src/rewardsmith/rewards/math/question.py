"""Reads an answer beside its question: its options, the magnitude asked for, and echoes of it."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

from rewardsmith.rewards.math.comparing.comparison import agree
from rewardsmith.rewards.math.comparing.evaluation import SIDE_STEPS
from rewardsmith.rewards.math.comparing.naming import split_name
from rewardsmith.rewards.math.comparing.regions import is_region
from rewardsmith.rewards.math.parsing.numerals import MYRIADS
from rewardsmith.rewards.math.parsing.reading import Readings, is_mathematics, try_read
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    Node,
    amount_of,
    is_closed,
    is_equation,
    is_plain_number,
    leaf,
)
from rewardsmith.rewards.math.parsing.vocabulary import MAGNITUDES

_LABEL = re.compile(r"(?:\\[a-z]+\{ ?)?(?<![\w(])\(?([A-J])(?:\)|[.:] )(?:\\? )*\}?")
_MAY_HAVE_OPTIONS = re.compile(r"C[).:]")
_QUESTION_CHARACTERS = 4000  # only the end of a longer question is read

_DELIMITED = r"\$\$?([^$]{3,300})\$|\\[(\[](.{3,300}?)\\[)\]]"
_IN_PLAIN_TEXT = (
    r"((?:[\d(√|]|\b[b-z]\b)(?:[\d.()|+*/^×÷√!=<>≤≥ -]|(?<![a-z])[a-z](?![a-z])){2,200})"
)
_FORMULA = re.compile(f"{_DELIMITED}|{_IN_PLAIN_TEXT}", re.DOTALL)
_ASKS_FOR_A_VALUE = re.compile(
    r"\b(?:what is|what's|calculate|compute|find)\W+(?:\d|d?frac)"
    r"|\b(?:evaluate|simplify|express|convert|write|reduce)|=\W*$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d{1,30}(?:\.\d{1,30})?")
_ARITHMETIC = (Kind.NUMBER, Kind.NEGATIVE, Kind.SUM, Kind.PRODUCT, Kind.QUOTIENT)
_OPERATIONS = (Kind.SUM, Kind.PRODUCT, Kind.QUOTIENT, Kind.POWER, Kind.CALL)
_MAX_FORMULAS = 12


def without_asked_magnitude(answer: str, question: str) -> str:
    """To `How many dozen?` or `in millions`, the answer `4 million` gives the number 4."""
    for name in MAGNITUDES if question and not answer.isdecimal() else ():
        if name in answer and re.search(rf"(?i)\b(?:how many {name}|in {name}s)", question):
            return re.sub(rf"(?<=[ {{]){name}s?\b", "", answer, count=1)
    if not answer.isascii():
        for name in MYRIADS:
            if name in answer and re.search(rf"(?:多少|几|何|몇 ?|[（(]单位[:：]){name}", question):
                return answer.replace(name, "", 1)
    return answer


def with_option(readings: Readings, question: str) -> Readings:
    """An answer's readings, as both a letter and a value where the question has options.

    There are none if the answer gives a letter with a value that is not that letter's.
    """
    if "C" not in question or not _MAY_HAVE_OPTIONS.search(question):
        return readings
    options = {leaf(Kind.SYMBOL, letter): text for letter, text in inline_options(question).items()}
    first, *others = readings
    if first not in options:
        letters = [
            letter
            for letter, text in options.items()
            if agree(readings, try_read(text), steps=SIDE_STEPS)
        ]
        return (*readings, *letters) if len(letters) == 1 else readings
    option = try_read(options[first])
    if not others:
        return (first, *option[:1])
    is_contradicted = _is_constant(option) and _is_constant(tuple(others))
    return () if is_contradicted and not agree(tuple(others), option) else readings


@functools.lru_cache(maxsize=64)  # a question is read for every response of its group
def inline_options(question: str) -> Mapping[str, str]:
    """The last run of options that is lettered A, B, C and so on, even within a line of LaTeX."""
    question = question[-_QUESTION_CHARACTERS:]
    labels = list(_LABEL.finditer(question))
    letters = "".join(label[1] for label in labels)
    labels = labels[max(0, letters.rfind("ABC")) :]
    if "ABC" not in letters or not "ABCDEFGHIJ".startswith("".join(label[1] for label in labels)):
        return {}
    ends = [*(label.start() for label in labels[1:]), len(question)]
    texts = [question[label.end() : end] for label, end in zip(labels, ends, strict=True)]
    return {
        label[1]: text.strip().partition("\n")[0].rstrip("\\ ")
        for label, text in zip(labels, texts, strict=True)
    }


def _is_constant(readings: Readings) -> bool:
    return is_mathematics(readings) and is_closed(readings[0])


def is_echo(answer: Node, reference: Node, question: str, *, is_enclosed: bool) -> bool:
    """Whether an answer that has the reference's value leaves the calculation undone."""
    if answer == reference:
        return False
    if (question or not is_enclosed) and _is_undone_arithmetic(answer, reference):
        return True
    return bool(question) and _repeats_question(answer, reference, question)


def _is_undone_arithmetic(answer: Node, reference: Node) -> bool:
    """Whether an answer is a sum or a product, like `12 + 34`, where a number was wanted."""
    answer = _expression(answer)
    if not _is_result(_expression(reference)):
        return False
    kinds = {part.kind for part in answer.walk()}
    return kinds.issubset(_ARITHMETIC) and not kinds.isdisjoint((Kind.SUM, Kind.PRODUCT))


def _repeats_question(answer: Node, reference: Node, question: str) -> bool:
    """Whether an answer is still the expression that the question asked to have worked out."""
    question = question[-_QUESTION_CHARACTERS:]
    is_solution = reference.kind is Kind.RELATION or is_region(answer)
    if is_solution and _is_unsolved(answer) and not _is_unsolved(reference):
        formulas = filter(_is_unsolved, _formulas(question))
        return any(agree((formula,), (reference,), steps=SIDE_STEPS) for formula in formulas)
    answer, reference = _expression(answer), _expression(reference)
    if answer.kind not in _OPERATIONS or _shape(answer) == _shape(reference):
        return False
    if _is_result(answer) and not _ASKS_FOR_A_VALUE.search(question):
        return False  # a fraction that the question gives may well be its answer too
    if is_plain_number(reference) and not _is_result(answer):
        given = {Fraction(text) for text in _NUMBER.findall(question)}
        used = {part.value for part in answer.walk() if part.kind is Kind.NUMBER}
        if given and given <= used:
            return True
    return any(
        formula.kind in _OPERATIONS
        and _keeps_formula(answer, formula, reference)
        and agree((formula,), (reference,), steps=SIDE_STEPS)
        for formula in map(_expression, _formulas(question))
    )


def _is_unsolved(node: Node) -> bool:
    """Whether a relation has an unknown, but no side on which it stands alone."""
    if node.kind is not Kind.RELATION or is_closed(node) or split_name(node).name:
        return False
    return all(side.kind is not Kind.SYMBOL for side in node.args)


def _keeps_formula(answer: Node, formula: Node, reference: Node) -> bool:
    """Whether the answer still has all the parts of a formula that the reference has worked out."""
    if is_plain_number(reference) and not _is_result(answer):
        return True
    own, given, wanted = _shape(answer), _shape(formula), _shape(reference)
    return own >= given and not wanted >= given


def _formulas(question: str) -> list[Node]:
    texts = ["".join(groups).strip(" .=?") for groups in _FORMULA.findall(question)]
    readings = [try_read(text) for text in texts[-_MAX_FORMULAS:]]
    return [found[0] for found in readings if found]


def _expression(node: Node) -> Node:
    """What is finally offered: the last side of a calculation, without its name, sign or unit."""
    node = split_name(node).value
    if is_equation(node):
        node = next(filter(is_plain_number, node.args), node.args[-1])
    return amount_of(node)


def _is_result(node: Node) -> bool:
    """Whether a node is a number, or a fraction that is not a whole number in disguise."""
    if node.kind is not Kind.QUOTIENT or not all(map(is_plain_number, node.args)):
        return node.kind is Kind.NUMBER
    top, bottom = (amount_of(arg).value for arg in node.args)
    return bool(bottom and top % bottom)


def _shape(node: Node) -> Counter[object]:
    """The numbers, letters and operations of an expression, in no order."""
    return Counter((part.kind, part.value) for part in node.walk())
