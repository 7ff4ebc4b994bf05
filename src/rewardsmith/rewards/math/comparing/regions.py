"""Compares sets of real numbers, whether written as intervals, inequalities or conditions."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

from rewardsmith.rewards.math.comparing import values
from rewardsmith.rewards.math.comparing.evaluation import Budget, Evaluator
from rewardsmith.rewards.math.comparing.identities import points
from rewardsmith.rewards.math.comparing.values import TooLargeError, UndefinedError, Value
from rewardsmith.rewards.math.parsing.syntax import (
    REALS,
    Kind,
    Node,
    branch,
    is_closed,
    is_equation,
    variables,
)

# The line is cut at every number that the sets mention. The cuts and the stretches between them
# are numbered from the left, and a set of reals is the set of the pieces that it covers.
Pieces = frozenset[int]

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "<": operator.lt,
    ">": operator.gt,
    "le": operator.le,
    "ge": operator.ge,
    "=": operator.eq,
    "ne": operator.ne,
}
_OPERATIONS = {"cup": operator.or_, "cap": operator.and_, "setminus": operator.sub}
_STRUCTURES = (Kind.LIST, Kind.SET, Kind.TUPLE, Kind.RELATION, Kind.SET_OPERATION, Kind.SET_BUILDER)
_PARAMETER_POINTS = 4


def is_region(node: Node) -> bool:
    """Whether a node can only be a set of reals. A pair, which may be a point, is not enough."""
    if node.kind is Kind.LIST:
        return any(map(is_region, node.args))
    if node.kind is Kind.RELATION:
        return not is_equation(node)
    return node == REALS or node.kind in (Kind.SET_OPERATION, Kind.SET_BUILDER)


def same_region(left: Node, right: Node, budget: Budget) -> bool:
    left, right = _without_bars(left), _without_bars(right)
    names = {_variable_of(left), _variable_of(right)} - {None}
    if len(names) > 1 and Kind.SET_BUILDER not in (left.kind, right.kind):
        return False
    has_parameters = variables(left, right) - names - {REALS.value}
    samples = itertools.islice(points(left, right), _PARAMETER_POINTS if has_parameters else 1)
    agreements = 0
    for point in samples:
        line = _NumberLine(Evaluator(budget, point), names)
        try:
            line.cut_at(left)
            line.cut_at(right)
            first, second = line.pieces(left), line.pieces(right)
        except (UndefinedError, TooLargeError):
            return False
        if first != second:
            return False
        agreements += bool(first)
    return agreements > 0


def _without_bars(node: Node) -> Node:
    """`|x| < 2` as `-2 < x < 2`, and `|x| > 2` as `x > 2 or -2 > x`."""
    if node.kind is not Kind.RELATION or node.value not in (("<",), ("le",), (">",), ("ge",)):
        return node
    size, high = node.args
    if size.kind is not Kind.CALL or size.value != "abs" or size.args[0].kind is not Kind.SYMBOL:
        return node
    variable, low = size.args[0], branch(Kind.NEGATIVE, high)
    if node.value[0] in ("<", "le"):
        return branch(Kind.RELATION, low, variable, high, value=node.value * 2)
    rays = [
        branch(Kind.RELATION, *p, value=node.value) for p in ((variable, high), (low, variable))
    ]
    return branch(Kind.LIST, *rays, value="or")


def _variable_of(node: Node) -> str | None:
    """The variable that a condition is about."""
    while node.kind is Kind.LIST:
        node = node.args[0]
    if node.kind is Kind.SET_BUILDER:
        return str(node.args[0].value)
    if node.kind is not Kind.RELATION:
        return None
    sides = (node.args[1], *node.args) if len(node.args) == 3 else node.args
    return next((side.value for side in sides if side.kind is Kind.SYMBOL), None)


@dataclass
class _NumberLine:
    evaluator: Evaluator
    names: set[str | None]
    cuts: list[Value] = field(default_factory=list)

    def cut_at(self, node: Node) -> None:
        """Cut the line at each number that a region mentions."""
        if node.kind in _STRUCTURES:
            for part in node.args:
                self.cut_at(part)
        elif node != REALS and not self._is_variable(node):
            value = self._value(node)
            if values.is_finite(value) and not any(values.equal(value, c) for c in self.cuts):
                self.cuts = sorted([*self.cuts, value], key=values.approximate)

    def pieces(self, node: Node) -> Pieces:
        if node == REALS:
            return self._where(lambda piece: True)
        match node.kind:
            case Kind.TUPLE:
                return self._interval(node)
            case Kind.RELATION:
                return self._relation(node)
            case Kind.SET_BUILDER:
                return self.pieces(node.args[1])
            case Kind.SET_OPERATION:
                return frozenset(_OPERATIONS[node.value](*map(self.pieces, node.args)))
            case Kind.LIST:
                return self._conditions(node)
            case Kind.SET:
                return frozenset(map(self._position, node.args))
        return frozenset([self._position(node)])

    def _conditions(self, node: Node) -> Pieces:
        parts = list(map(self.pieces, node.args))
        all_hold = frozenset.intersection(*parts)
        # People write `x < 1 and x > 3` and `x < 1, x > 3` for the union.
        is_joint = node.value != "or" and all(arg.kind is Kind.RELATION for arg in node.args)
        return all_hold if is_joint and all_hold else frozenset.union(*parts)

    def _interval(self, node: Node) -> Pieces:
        if len(node.args) != 2 or node.value == "<>":
            raise UndefinedError
        low, high = map(self._position, node.args)
        if low > high and is_closed(node):
            raise UndefinedError
        low, high = low + (node.value[0] == "("), high - (node.value[1] == ")")
        return self._where(lambda piece: low <= piece <= high)

    def _relation(self, node: Node) -> Pieces:
        if node.value == ("in",) and self._is_variable(node.args[0]):
            return self.pieces(node.args[1])
        if sum(map(self._is_variable, node.args)) != 1 or not set(node.value) <= set(_COMPARISONS):
            raise UndefinedError
        bounds = [None if self._is_variable(side) else self._position(side) for side in node.args]

        def holds(piece: int) -> bool:
            sides = [piece if bound is None else bound for bound in bounds]
            pairs = zip(node.value, itertools.pairwise(sides), strict=True)
            return all(_COMPARISONS[sign](*pair) for sign, pair in pairs)

        return self._where(holds)

    def _where(self, holds: Callable[[int], bool]) -> Pieces:
        self.evaluator.budget.spend(len(self.cuts))
        return frozenset(filter(holds, range(2 * len(self.cuts) + 1)))

    def _position(self, node: Node) -> int:
        value = self._value(node)
        if not values.is_finite(value):
            return -2 if value < 0 else 2 * len(self.cuts) + 2
        return next(2 * i + 1 for i, cut in enumerate(self.cuts) if values.equal(value, cut))

    def _value(self, node: Node) -> Value:
        self.evaluator.budget.spend(5 * len(self.cuts))
        value = self.evaluator.value(node)
        if not values.is_real(value) or not self.names.isdisjoint(variables(node)):
            raise UndefinedError
        return value

    def _is_variable(self, node: Node) -> bool:
        return node.kind is Kind.SYMBOL and node.value in self.names
