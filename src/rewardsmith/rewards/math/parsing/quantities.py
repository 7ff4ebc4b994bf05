"""Parses an amount with its unit, and tells units from variables."""

import itertools
import re
from dataclasses import replace

from rewardsmith.rewards.math.parsing.expressions import parse_expression
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    Node,
    UnreadableError,
    branch,
    is_closed,
    number,
)
from rewardsmith.rewards.math.parsing.tokens import Token, Type, source
from rewardsmith.rewards.math.parsing.units import is_unit_name, read_unit
from rewardsmith.rewards.math.parsing.vocabulary import MAGNITUDES, is_product_of_letters

_CURRENCIES = {"\\$": "dollars", "€": "euros", "£": "sterling", "¥": "yen", "₹": "rupees"}
_SUFFIXES = {**_CURRENCIES, "¢": "cents"}
_ENDS_AN_AMOUNT = ("%", "°", "!", "pi")
_ALSO_FUNCTIONS = ("min", "sec")
_MAY_START_UNIT = frozenset(["()", "°", "/", "mu", "Omega", *_ALSO_FUNCTIONS])
_NEVER_UNITS = "abeijknpqrxyz"  # alone, even when they are set as text
_NEVER_PRODUCTS = frozenset(
    {"cm", "km", "mm", "kg", "ft", "in", "lb", "oz", "hr", "Hz", "Pa", "eV"}
)
_DECIMAL = (Kind.NUMBER, Kind.NEGATIVE, Kind.PRODUCT, Kind.POWER)
_MAX_UNIT_TOKENS = 16
# In italics, a prefix and a symbol are taken for a unit only if the prefix is a common one, and
# the two are not a product that physics knows better.
_EVIDENT = re.compile(
    r"(?!(?:kT|GM|n[TL]|mM|mu N)\b)(?:[pnumkKMGT]|mu |[kM] (?=Omega))[A-Z]|mu [ms]\b"
    r"|(?:[cdkmu]m|[kK]g|m[sl]|dL|Hz|eV|Pa|Wb|Wh|Ah|Nm|AU|ft|in|yd|mi|lb|oz|hr|wk|yr|qt)\b|m / [sh]"
)
# These are units too, once a space sets them apart from the number.
_EVIDENT_APART = re.compile(r"Omega|n[ms]\b|.* / ")


def parse_quantity(tokens: list[Token], max_depth: int) -> Node:
    """An expression, which may have a currency before it or a unit after it."""
    if len(tokens) == 1:
        return parse_expression(tokens, max_depth)
    currencies = [_SUFFIXES[token.sign] for token in tokens if token.sign in _SUFFIXES]
    if currencies:
        tokens = [token for token in tokens if token.sign not in _SUFFIXES]
    start = _start_of_unit(tokens)
    node = _with_unit(tokens, start, max_depth) if start else None
    node = node or parse_expression(tokens, max_depth)
    if currencies and not (node.kind is Kind.QUANTITY and node.value.dimensions):
        amount = node.args[0] if node.kind is Kind.QUANTITY else node
        return branch(Kind.QUANTITY, amount, value=read_unit(currencies[0]))
    return node


def _start_of_unit(tokens: list[Token]) -> int:
    for index in range(max(1, len(tokens) - _MAX_UNIT_TOKENS), len(tokens)):
        token, before = tokens[index], tokens[index - 1]
        if (token.node or token.sign) and token.sign not in _MAY_START_UNIT:
            continue
        follows_amount = before.type is not Type.SIGN or before.sign in _ENDS_AN_AMOUNT
        if follows_amount and _may_start_unit(token, tokens[index + 1 : index + 2]):
            return index
    return 0


def _may_start_unit(token: Token, following: list[Token]) -> bool:
    if token.type is Type.WORD:
        if token.text.lower() in MAGNITUDES:
            return False
        is_noun = len(token.text) > 2 and (token.spaced or len(token.text) > 3)
        is_link = len(token.text) == 2 and any(after.type is Type.WORD for after in following)
        is_variables = is_product_of_letters(token.text) or not is_noun
        return token.upright or is_unit_name(token.text) or not is_variables or is_link
    after = following[0].text if following else ""
    if token.sign in ("mu", "Omega"):
        return token.sign == "Omega" or is_unit_name(f"u{after}")
    if after == "Omega":
        return is_unit_name(token.text + after)
    if token.type is Type.LETTER:
        is_article = token.text == "a" and any(after.type is Type.WORD for after in following)
        is_variable = token.text in ("ei" if following else _NEVER_UNITS)
        return (token.upright and not is_variable) or is_unit_name(token.text) or is_article
    if token.sign == "()":  # a remark or a unit in brackets: `2 (double root)`, `12 (cm)`
        words = token.text.strip("()").split()
        is_prose = token.node is None or token.node.kind is Kind.WORDS
        return all(map(str.isalpha, words)) and (
            is_prose or (len(words[0]) > 1 and is_unit_name(words[0]))
        )
    if token.sign == "°":
        return after.lower() in ("c", "f", "celsius", "fahrenheit")
    if token.sign == "/":
        return len(after) > 1 and is_unit_name(after)
    return token.sign in _ALSO_FUNCTIONS and after in ("", "/", ".")


def _with_unit(tokens: list[Token], start: int, max_depth: int) -> Node | None:
    tail = tokens[start:]
    unit = read_unit(source(tail))
    if unit is None:
        return _sum_of_quantities(tokens, max_depth) or _in_two_units(tokens, start, max_depth)
    amount = parse_expression(tokens[:start], max_depth)
    written, spaced = source(tail), tail[0].spaced
    is_evident = bool(_EVIDENT.match(written) or (spaced and _EVIDENT_APART.match(written)))
    # `5 mL` is millilitres, but `\\frac{1}{3} mL^2` is a moment of inertia.
    is_usual = is_evident and spaced and len(tail) == 1 and _is_decimal(amount)
    if is_usual or not _may_be_variables(tail):
        return branch(Kind.QUANTITY, amount, value=unit)
    if unit.nouns or amount.kind is Kind.SUM or not is_closed(amount):
        return None
    is_evident &= _is_decimal(amount) or written.islower()
    is_two_variables = len(written) == 2 and written.islower() and written != "mg"  # `4 cd`
    is_plausible = is_evident or (spaced and not is_two_variables)
    unit = replace(unit, is_plausible=is_plausible, is_evident=is_evident)
    return branch(Kind.QUANTITY, amount, parse_expression(tokens, max_depth), value=unit)


def _is_decimal(amount: Node) -> bool:
    """Whether an amount is written as a measurement is: `-2.5`, or `3 \\times 10^8`."""
    return all(part.kind in _DECIMAL for part in amount.walk())


def _may_be_variables(tail: list[Token]) -> bool:
    """Letters that are not set as text, such as `m`, `m/s` and `mg`, may as well be variables."""
    words = [token.text for token in tail if token.type is Type.WORD]
    has_name = any(token.upright or token.sign in ("°", ".", *_ALSO_FUNCTIONS) for token in tail)
    has_name |= tail[0].sign == "()" or not source(tail).isascii()
    return not has_name and all(len(word) <= 2 and word not in _NEVER_PRODUCTS for word in words)


def _sum_of_quantities(tokens: list[Token], max_depth: int) -> Node | None:
    """`3 kg + 500 g`, as an amount of its first unit. None if a term may be a product."""
    cuts = [i for i, token in enumerate(tokens) if i and token.sign in ("+", "-")]
    if not 0 < len(cuts) <= _MAX_UNIT_TOKENS or not all(
        _start_of_unit(tokens[:cut]) for cut in cuts
    ):
        return None
    bounds = itertools.pairwise([0, *cuts, len(tokens)])
    terms = [parse_quantity(tokens[start:end], max_depth) for start, end in bounds]
    if any(term.kind is not Kind.QUANTITY or len(term.args) > 1 for term in terms):
        return None
    factors = [term.value.factor_to(terms[0].value) for term in terms]
    if None in factors:
        raise UnreadableError("it adds amounts of different kinds")
    amounts = [
        branch(Kind.PRODUCT, t.args[0], number(f)) for t, f in zip(terms, factors, strict=True)
    ]
    return branch(Kind.QUANTITY, branch(Kind.SUM, *amounts), value=terms[0].value)


def _in_two_units(tokens: list[Token], start: int, max_depth: int) -> Node | None:
    """`2 hours 30 minutes`, as an amount of the smaller unit."""
    if start != 1 or len(tokens) != 4 or not (tokens[0].node and tokens[2].node):
        return None
    large, small = read_unit(tokens[1].text), read_unit(tokens[3].text)
    if not (large and small and large.dimensions and small.dimensions):
        return None
    factor = large.factor_to(small)
    if factor is None or factor <= 1:
        raise UnreadableError("two amounts stand side by side")
    converted = branch(Kind.PRODUCT, tokens[0].node, number(factor))
    return branch(Kind.QUANTITY, branch(Kind.SUM, converted, tokens[2].node), value=small)
