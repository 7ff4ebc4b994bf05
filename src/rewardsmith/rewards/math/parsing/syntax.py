"""The tree that an answer is read into."""

from collections.abc import Iterator
from enum import Enum, auto
from fractions import Fraction
from typing import Any, NamedTuple

_MAX_NODES = 20_000


class Kind(Enum):
    """What a node is. The comments give its `value`, where it has one."""

    NUMBER = auto()  # a Fraction
    SYMBOL = auto()  # its name
    CONSTANT = auto()  # pi, e, i or infty
    SUM = auto()
    PRODUCT = auto()
    NEGATIVE = auto()
    QUOTIENT = auto()
    POWER = auto()
    CALL = auto()  # the name of a known function
    APPLY = auto()  # the name of a function that the problem defines
    SCALED = auto()  # "%" or "°", which follows its argument
    QUANTITY = auto()  # a Unit. The arguments are the amount, then any reading as a product
    PLUS_MINUS = auto()  # pm or mp

    LIST = auto()  # the word that joins the items: ",", "and" or "or"
    SET = auto()
    TUPLE = auto()  # its brackets, such as "[)". It may be an interval
    MATRIX = auto()  # its shape
    RATIO = auto()
    RELATION = auto()  # the signs between its sides
    SET_OPERATION = auto()  # cup, cap or setminus
    SET_BUILDER = auto()
    NUMERAL = auto()  # digits and a base other than ten
    CLOCK = auto()  # hour, minute, second, and whether the half of the day is known
    WORDS = auto()  # lower-case words
    VERBATIM = auto()  # text that can only be compared as it is written

    __hash__ = object.__hash__  # Enum's own is written in Python


class Node(NamedTuple):
    kind: Kind
    args: tuple["Node", ...] = ()
    value: Any = None
    places: int = 0  # decimal places, as written
    height: int = 0
    size: int = 1

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(node.args)


class UnreadableError(Exception):
    """The text is not mathematics that the parser knows."""


class LimitError(Exception):
    """The text, or the work that it asks for, is past a limit."""


def check_depth(depth: int, max_depth: int) -> None:
    if depth > max_depth:
        raise LimitError(f"is nested more than {max_depth} levels deep")


def branch(kind: Kind, *args: Node, value: Any = None) -> Node:
    # A ± sign or a scalar before a matrix copies its operand, so a short text can be a vast tree.
    size, height = 1, 0
    for arg in args:
        size += arg.size
        height = arg.height if arg.height > height else height
    if size > _MAX_NODES:
        raise LimitError(f"has more than {_MAX_NODES:,} parts")
    return Node(kind, args, value, 0, height + 1, size)


def leaf(kind: Kind, value: Any) -> Node:
    return Node(kind, (), value)


def number(value: int | Fraction, places: int = 0) -> Node:
    return Node(Kind.NUMBER, (), Fraction(value), places)


_UNKNOWNS = frozenset([Kind.SYMBOL, Kind.APPLY, Kind.WORDS])

REALS = leaf(Kind.SYMBOL, "ℝ")
EMPTY_SET = Node(Kind.SET)
INFINITY = leaf(Kind.CONSTANT, "infty")


def variables(*nodes: Node) -> set[str]:
    return {part.value for node in nodes for part in node.walk() if part.kind is Kind.SYMBOL}


def is_closed(node: Node) -> bool:
    """Whether it has a value of its own, with nothing unknown in it."""
    return _UNKNOWNS.isdisjoint([part.kind for part in node.walk()])


def amount_of(node: Node) -> Node:
    """The node without its sign and its unit."""
    while node.kind in (Kind.NEGATIVE, Kind.SCALED, Kind.QUANTITY):
        node = node.args[0]
    return node


def is_plain_number(node: Node) -> bool:
    return amount_of(node).kind is Kind.NUMBER


def is_choice(node: Node) -> bool:
    return node.kind is Kind.SYMBOL and len(node.value) == 1 and node.value.isupper()


def is_equation(node: Node) -> bool:
    return node.kind is Kind.RELATION and all(sign in ("=", "approx") for sign in node.value)


def substitute(node: Node, replacements: dict[Node, Node]) -> Node:
    """The tree with some of its leaves replaced."""
    if not node.args:
        return replacements.get(node, node)
    return node._replace(args=tuple([substitute(arg, replacements) for arg in node.args]))
