"""Gathers items by a key, or cuts them into batches."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")
Result = TypeVar("Result")


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Keys come in the order of their first items. Unlike `itertools.groupby`, it needs no sort."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def chunked(items: Sequence[Item], size: int) -> list[list[Item]]:
    """Consecutive lists of `size` items. The last may be shorter."""
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def batches(
    items: Iterable[Item], key: Callable[[Item], Hashable], cost: Callable[[Item], int], budget: int
) -> Iterator[list[Item]]:
    """Batches within a budget. A batch's items have one key, and items of one key must cost alike.

    An item that is over the budget goes alone.
    """
    for alike in group_by(items, key).values():
        yield from chunked(alike, max(1, budget // cost(alike[0])))


def map_in_order(
    work: Callable[[list[Item]], Iterable[Result]],
    items: Sequence[Item],
    batches: Iterable[Sequence[int]],
) -> list[Result]:
    """One result per item, in the items' order, from `work` on each batch. Batches list indices."""
    found: dict[int, Result] = {}
    for batch in batches:
        found.update(zip(batch, work([items[index] for index in batch]), strict=True))
    return [found[index] for index in range(len(items))]
