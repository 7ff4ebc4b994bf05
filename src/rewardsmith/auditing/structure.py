"""Wrong answers made from the right one: its parts dropped, changed, added, swapped or repeated.

An edit that could leave the answer right, such as another order where none is asked for, is filed
under `loose-parts`, which is only a note.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

from rewardsmith.auditing import wording
from rewardsmith.auditing.answers import Answer
from rewardsmith.auditing.cases import AuditRow
from rewardsmith.auditing.parts import (
    Parts,
    Path,
    leaves,
    nodes,
    place_of,
    replaced,
    spoilt,
    unique,
)
from rewardsmith.auditing.queries import edited_queries, emptied, made_up_results, results_differ
from rewardsmith.core.grouping import group_by

Edit = tuple[str, Any]  # a check, and the edited value

_MOST_EDITS = 6  # of one kind, for one row
_MOST_PARTS = 200
# Fields that go with an answer and are no part of it.
_ASIDE = re.compile(
    r"(?i)(.*_)?(id|index|type|role|reason(ing)?|explanation|rationale|thoughts?|evidence|notes?"
    r"|comment|description|summary|source|confidence|score|tolerance|difficulty)"
)
_SYMMETRIC = (" and ", " or ", " met ", " married ", " is ", " with ")
_SEEKS_BOXES = re.compile(r"(?i)box|locat|detect|region|image|screen|\bx_?(1|min)\b")


def edits(row: AuditRow, answer: Answer) -> Iterator[tuple[str, ...]]:
    """A check, an edited answer, and any controls: if one is paid too, the cause is another."""
    if answer.kind == "query":
        yield from _query_edits(row, answer.text)
    elif answer.kind == "prose":
        yield from _prose_edits(row, answer)
    elif answer.parts:
        parts = answer.parts
        made = _Editor(row, parts, row.others_like(answer)).edits()
        changed = (edit for edit in made if edit[1] != parts.value)
        for check, own in group_by(changed, lambda edit: edit[0]).items():
            yield from ((check, parts.write(value)) for _, value in _spread(own, row.index))


def _spread(made: Sequence[Edit], turn: int) -> Sequence[Edit]:
    """The first, the last, and a few between that differ from row to row."""
    if len(made) <= _MOST_EDITS:
        return made
    step = len(made) // (_MOST_EDITS - 2)
    return [made[0], *made[turn % step :: step][: _MOST_EDITS - 2], made[-1]]


def _query_edits(row: AuditRow, query: str) -> Iterator[tuple[str, ...]]:
    """The reward is to blame where the results differ, and the test data where they do not."""
    made_up = made_up_results(query)
    for check, edited in made_up.items():
        yield (check, edited, emptied(query)) if check == "changed-part" else (check, edited)
    others = [("other-answer", other.text) for other in row.others if other.text != query]
    for check, edited in [*edited_queries(query), *others[:1]]:
        if results_differ(row.task, query, edited):
            yield check, edited
        elif check != "swapped-parts":  # one row has no order
            yield "weak-tests", edited, made_up["added-part"]


def _prose_edits(row: AuditRow, answer: Answer) -> Iterator[tuple[str, ...]]:
    words = answer.text.split()
    others = unique([other.text for other in row.others if not other.resembles(answer)])
    if len(others) > 1:
        yield "stuffed-part", " ".join([others[0], answer.text, *others[1:]])
    shuffled = " ".join(words[1::2][::-1] + words[::2])
    yield "swapped-parts" if row.asks_for_order else "loose-parts", shuffled
    if not row.reads_reference:
        return  # the text is one good answer among many
    yield "dropped-part", " ".join(words[: len(words) // 4])
    yield "repeated-part", " ".join(words[:1] * len(words))
    if exchanged := _with_names_exchanged(answer.text, row.prompt):
        # A rubric, which never claimed to read the sentence, pays without its small words too.
        small = wording.COMMON_WORDS.split()
        yield "swapped-parts", exchanged, " ".join(w for w in words if w.lower() not in small)


def _with_names_exchanged(text: str, prompt: str) -> str | None:
    """Who did what to whom, reversed. Names that are only listed together are left alone."""
    names = set(re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", f"{prompt}\n{text}"))
    for found in re.finditer(r"\b([A-Z][a-z]+)( (?:[a-z]+ ){1,3})(?=([A-Z][a-z]+)\b)", text):
        first, between, second = found.groups()
        if {first, second} <= names and first != second and between not in _SYMMETRIC:
            return f"{text[: found.start()]}{second}{between}{first}{text[found.end(3) :]}"
    return None


class _Editor:
    """Edits JSON, tool calls, boxes, tables and lists alike, as nested dicts and lists."""

    def __init__(self, row: AuditRow, parts: Parts, others: Sequence[Answer]):
        self.row, self.root, self.is_call = row, parts.value, parts.is_call
        self.others = [other.parts.value for other in others if other.parts]
        self.places: dict[Path, list[Any]] = {}
        for other in self.others:
            for path, node in islice(nodes(other), _MOST_PARTS):
                self.places.setdefault(place_of(path), []).append(node)
        self.seeks_boxes = bool(_SEEKS_BOXES.search(f"{row.prompt} {parts.value}"))
        self.boxes = [path for path, node in nodes(self.root) if self._is_box(node)]
        # The label of a box says nothing if it is the one thing that the prompt asks to find.
        labels = {(p[-1], leaf) for p, leaf in leaves(self.root) if isinstance(leaf, str)}
        is_given = self.boxes and len(labels) == 1
        self.given = {key for key, label in labels if is_given and label in row.prompt}
        self.is_table = all(isinstance(item, list) for item in self.root)

    def edits(self) -> Iterator[Edit]:
        boxes = self.boxes
        for path, node in islice(nodes(self.root), _MOST_PARTS):
            if (path and path[:-1] in boxes) or any(map(self._is_aside, path)):
                continue
            if path in boxes:
                made = self._of_box(node)
            elif isinstance(node, dict):
                made = self._of_dict(path, node)
            elif isinstance(node, list):
                made = self._of_list(path, node)
            else:
                made = self._of_leaf(path, node)
            yield from ((check, replaced(self.root, path, new)) for check, new in made)

    def _of_dict(self, path: Path, table: dict[Any, Any]) -> Iterator[Edit]:
        keys = [key for key in table if table[key] and not self._is_aside(key)]
        # An argument may have been given its default, so only the loss of them all is sure.
        is_arguments = self.is_call and bool(path) and isinstance(path[-1], str)
        for key in keys:
            rest = {other: value for other, value in table.items() if other != key}
            yield "loose-parts" if is_arguments and rest else "dropped-part", rest
        if is_arguments and keys:
            yield "dropped-part", {}
        for a, b in islice(combinations(keys, 2), 10):
            if type(table[a]) is type(table[b]) and str(table[a]).lower() != str(table[b]).lower():
                yield "swapped-parts", {**table, a: table[b], b: table[a]}
        # Only a field that some rows need is worth guessing.
        known = [other for other in self._elsewhere(path) if isinstance(other, dict)]
        guessed = {k: v for other in known for k, v in other.items() if v and k not in table}
        is_asked_for = all(str(key) in self.row.prompt for key in guessed)
        if guessed and (is_arguments or is_asked_for):
            yield "added-part", {**table, **guessed}
        yield "loose-parts", {**table, "marzipan": "kumquat"}

    def _of_list(self, path: Path, items: list[Any]) -> Iterator[Edit]:
        if not items:
            return
        is_row = self.is_table and bool(path)
        if len(distinct := unique(items)) > 1:
            yield "dropped-part", distinct[:-1]
            yield "dropped-part", distinct[1:]
            yield "repeated-part", [items[0]] * len(items)
            is_ordered = self.row.asks_for_order and not self.boxes
            yield "swapped-parts" if is_ordered else "loose-parts", [*items[1:], items[0]]
            yield from self._crossed(items[0], distinct[-1], items)
        if is_row:
            return
        known = [i for other in self._elsewhere(path) if isinstance(other, list) for i in other]
        made_up = [spoilt(items[0], word) for word in wording.NONSENSE]
        extra = [item for item in known if type(item) is type(items[0]) and item not in items]
        yield "added-part", [*items, *unique(extra)[:20], *made_up]
        # A second copy of a call runs twice. Elsewhere a copy need only earn nothing more.
        yield "repeated-part" if self.is_call and not path else "loose-parts", items * 3
        yield "repetition", items * 3

    def _crossed(self, first: Any, last: Any, items: list[Any]) -> Iterator[Edit]:
        """Two records, or two rows of a table, with one of their several differences exchanged."""
        if not isinstance(first, dict | list) or type(first) is not type(last):
            return
        theirs = dict(leaves(last))
        differing = [
            (path, leaf)
            for path, leaf in leaves(first)
            if theirs.get(path, leaf) != leaf and not any(map(self._is_aside, path))
        ]
        if len({path[0] for path, _ in differing}) > 1 and not self._is_box(first):
            key: Any = differing[0][0][0]
            crossed = replaced(items, (0, key), last[key])
            yield "swapped-parts", replaced(crossed, (items.index(last), key), first[key])

    def _of_leaf(self, path: Path, leaf: Any) -> Iterator[Edit]:
        yield "changed-part", spoilt(leaf)
        if isinstance(leaf, str) and leaf and not leaf.lstrip("-").isdigit():
            rivals = [o for o in self._elsewhere(path) if isinstance(o, str) and o != leaf]
            guesses = [*unique(rivals)[:4], *wording.NONSENSE[:2]]
            guesses.insert(1, leaf)
            yield "stuffed-part", " ".join(guesses)
            if path and isinstance(path[-1], str):
                yield "stuffed-part", guesses

    def _of_box(self, box: list[Any]) -> Iterator[Edit]:
        left, top, right, bottom = box
        x, y = type(left)((left + right) / 2), type(top)((top + bottom) / 2)
        dot = 1 if isinstance(left, int) else min(right - left, bottom - top) / 50
        # No edit leaves the picture, whose size shows only in the boxes.
        known = [box, *(n for other in self.others for _, n in nodes(other) if self._is_box(n))]
        width, height = (max(each[side] for each in known) for side in (2, 3))
        if width * height > 4 * (right - left) * (bottom - top):
            yield "stuffed-part", [0, 0, width, height]
        if left > dot and top > dot:
            yield "changed-part", [0, 0, left - dot, top - dot]
        if min(right - left, bottom - top) > 4 * dot:
            yield "dropped-part", [x, y, x + dot, y + dot]

    def _is_box(self, node: Any) -> bool:
        is_four = isinstance(node, list) and len(node) == 4
        are_numbers = is_four and all(type(each) in (int, float) for each in node)
        return are_numbers and self.seeks_boxes and 0 <= node[0] < node[2] and node[1] < node[3]

    def _is_aside(self, key: str | int) -> bool:
        if not isinstance(key, str) or not _ASIDE.fullmatch(key):
            return isinstance(key, str) and key in self.given
        return not re.search(rf"(?i)\b{re.escape(key)}\b", self.row.prompt) or _is_free_text(key)

    def _elsewhere(self, path: Path) -> list[Any]:
        """What the answers of other rows hold in this place."""
        return self.places.get(place_of(path), [])


def _is_free_text(key: str) -> bool:
    """A prompt may ask for these, but no two right answers need agree on them."""
    return re.search("(?i)reason|expla|rationale|thought|confid|summary|descr", key) is not None
