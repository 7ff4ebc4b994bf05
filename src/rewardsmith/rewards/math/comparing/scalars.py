"""Compares single values: numbers and expressions, amounts with units, ratios, times and words."""

from dataclasses import dataclass
from fractions import Fraction

from rewardsmith.rewards.math.comparing.evaluation import Budget
from rewardsmith.rewards.math.comparing.identities import same_value
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    Node,
    amount_of,
    branch,
    is_plain_number,
    number,
)

_TEXTS = (Kind.WORDS, Kind.VERBATIM)


@dataclass(frozen=True)
class Scalars:
    """Each method takes the answer's value, then the reference's."""

    budget: Budget
    tolerance: float

    def same(self, answer: Node, reference: Node) -> bool:
        kinds = (answer.kind, reference.kind)
        if kinds == (Kind.NUMBER, Kind.NUMBER) and not (
            answer.places or reference.places or self.tolerance
        ):
            return bool(answer.value == reference.value)
        if answer.kind in _TEXTS or reference.kind in _TEXTS:
            return _letters_of(answer) == _letters_of(reference)
        if Kind.QUANTITY in kinds:
            return self._same_quantity(answer, reference)
        if Kind.CLOCK in kinds:
            return answer.kind is reference.kind and _same_time(answer.value, reference.value)
        if Kind.NUMERAL in kinds:
            return _same_digits(answer, reference) or _same_digits(reference, answer)
        if Kind.RATIO in kinds:
            own, wanted = _proportions(answer), _proportions(reference)
            return len(own) == len(wanted) and all(map(self._same_value, own, wanted))
        return self._same_value(answer, reference) or self._same_but_for_scale(answer, reference)

    def _same_value(self, answer: Node, reference: Node) -> bool:
        return answer == reference or same_value(answer, reference, self.budget, self.tolerance)

    def _same_but_for_scale(self, answer: Node, reference: Node) -> bool:
        """`25` for `25%`, or `30°` for `30`. But `0.5%` is not 0.5, nor `π°` the same as π."""
        bare_answer, bare_reference = _without_scale(answer), _without_scale(reference)
        if (bare_answer == answer) == (bare_reference == reference):
            return False
        if _mentions(answer, "%") and is_plain_number(answer) and amount_of(answer).value < 1:
            return False
        is_in_radians = _mentions(answer, "pi") or _mentions(reference, "pi")
        return not is_in_radians and self._same_value(bare_answer, bare_reference)

    def _same_quantity(self, answer: Node, reference: Node) -> bool:
        """Either side may leave its unit out. `2 m` may also be a product, as its last argument."""
        if answer.kind is reference.kind:
            return self._same_in_units(answer, reference)
        quantity, other = (
            (answer, reference) if answer.kind is Kind.QUANTITY else (reference, answer)
        )
        if other.kind is Kind.SCALED and quantity.value.dimensions:
            return self._same_value(answer, reference)  # 45 radians are not 45°
        if quantity is answer:
            readings = answer.args if answer.value.is_plausible else answer.args[-1:]
            return any(self.same(reading, reference) for reading in readings)
        # A reference `2 m` is likelier a product, but `2.5 m` and `2 m/s` are measures.
        is_measure = amount_of(reference).places or reference.value.is_evident
        readings = (
            reference.args if is_measure and reference.value.is_plausible else reference.args[-1:]
        )
        return any(self.same(answer, reading) for reading in readings)

    def _same_in_units(self, answer: Node, reference: Node) -> bool:
        may_be_products = len(answer.args) > 1 and len(reference.args) > 1
        if may_be_products and self._same_value(answer, reference):
            return True
        factor = answer.value.factor_to(reference.value)
        is_product = may_be_products and not (
            answer.value.is_plausible or reference.value.is_evident
        )
        if factor is None or is_product:
            return False
        amount = answer.args[0]
        converted = amount if factor == 1 else branch(Kind.PRODUCT, amount, number(factor))
        if shift := answer.value.shift_to(reference.value):
            converted = branch(Kind.SUM, converted, number(shift))
        return self.same(converted, reference.args[0])


def _mentions(node: Node, name: str) -> bool:
    return any(part.value == name for part in node.walk())


def _proportions(node: Node) -> list[Node]:
    if node.kind is not Kind.RATIO:
        return [node]
    return [branch(Kind.QUOTIENT, term, node.args[-1]) for term in node.args[:-1]]


def _without_scale(node: Node) -> Node:
    if node.kind is Kind.SCALED:
        return node.args[0]
    if node.kind in (Kind.NEGATIVE, Kind.SUM, Kind.PRODUCT, Kind.QUOTIENT):
        return node._replace(args=tuple(map(_without_scale, node.args)))
    return node


def _letters_of(node: Node) -> str | None:
    return node.value.replace(" ", "") if node.kind in _TEXTS else None


def _same_time(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    hours_in_a_turn = 24 if first[-1] and second[-1] else 12
    return (first[0] - second[0]) % hours_in_a_turn == 0 and first[1:3] == second[1:3]


def _same_digits(numeral: Node, other: Node) -> bool:
    """`1011` for `1011_2`: the base may go unsaid, since the question gave it."""
    if numeral.kind is not Kind.NUMERAL or not is_plain_number(other):
        return False
    digits = numeral.value[0]
    if any(map(str.isalpha, digits)) or digits.startswith("-") != (other.kind is Kind.NEGATIVE):
        return False
    return bool(Fraction(digits.lstrip("-") or 0) == amount_of(other).value)
