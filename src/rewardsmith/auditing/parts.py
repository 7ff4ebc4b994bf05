"""Takes a structured answer apart into plain data, and writes edited data in the same layout."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

Path = tuple[str | int, ...]

_LONGEST = 20_000  # characters
_DEEPEST = 12
_WRAPPED = re.compile(r"(<\w+>\s*|```\w*\n|)([\[{].*[\]}])(\s*</\w+>|\n```|)", re.DOTALL)
_FIELD = re.compile(r"([A-Za-z][\w ]{0,30}): +(\S.*)")
_RULE = re.compile(r"[\s|:-]*-[\s|:-]*")  # under the header of a Markdown table
# Names, numbers or RankGPT's [3], best first. A mix of names and numbers is an inequality.
_RANKING = re.compile(
    "|".join(rf"{item}( > {item}){{2,}}" for item in (r"[^\W\d]\w*([ -]\w+)*", r"\d+", r"\[\w+\]"))
)
_LONGEST_ITEM = 5  # words; anything longer between commas is a clause


@dataclass(frozen=True)
class Parts:
    """`value` is a dict or a list, and `write` turns one of its shape back into text."""

    value: Any
    write: Callable[[Any], str]

    @property
    def is_call(self) -> bool:
        return any({"arguments", "parameters", "args"} & set(path) for path, _ in nodes(self.value))


def take_apart(text: str) -> Parts | None:
    """JSON, a Python literal or call, lines of `key: value`, a table or a list."""
    brackets = re.findall(r"[\[\]{}]", text[:_LONGEST])
    depth = max(accumulate(1 if mark in "[{" else -1 for mark in brackets), default=0)
    if len(text) > _LONGEST or depth > _DEEPEST:
        return None
    return _data(text) or _call(text) or _lines(text) or _items(text)


def nodes(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every part with its path, each container before what it holds."""
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nodes(child, (*path, key))


def leaves(value: Any) -> list[tuple[Path, Any]]:
    return [(path, node) for path, node in nodes(value) if not isinstance(node, dict | list)]


def place_of(path: Path) -> Path:
    """The path without its positions, which all the items of a list share."""
    return tuple(key if isinstance(key, str) else "" for key in path)


def replaced(value: Any, path: Path, new: Any) -> Any:
    """A copy with one part changed."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = replaced(value[path[0]], path[1:], new)
    return copy


def filled(value: Any, places: Container[Path], new: Any, path: Path = ()) -> Any:
    """A copy with this in place of each leaf at one of these places."""
    if isinstance(value, dict):
        return {key: filled(child, places, new, (*path, key)) for key, child in value.items()}
    if isinstance(value, list):
        return [filled(child, places, new, (*path, "")) for child in value]
    return new if place_of(path) in places else value


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: with_leaves(child, change) for key, child in value.items()}
    if isinstance(value, list):
        return [with_leaves(child, change) for child in value]
    return change(value)


def spoilt(value: Any, word: str = "marzipan") -> Any:
    """A value of the same shape and types, with every leaf far from this one's."""
    return with_leaves(value, partial(_spoilt_leaf, word))


def _spoilt_leaf(word: str, leaf: Any) -> Any:
    if isinstance(leaf, bool):
        return not leaf
    if isinstance(leaf, int | float):
        return 7 * abs(leaf) + 45 + len(word)
    if isinstance(leaf, str) and re.fullmatch(r"-?\d{1,18}", leaf):
        return str(spoilt(int(leaf), word))
    return word


def unique(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


def _data(text: str) -> Parts | None:
    if not (found := _WRAPPED.fullmatch(text)):
        return None
    before, body, after = found.groups()
    try:
        return Parts(json.loads(body), partial(_write_json, before, after))
    except (ValueError, RecursionError):
        value = _literal(body)
    return Parts(value, repr) if isinstance(value, dict | list) and not before else None


def _write_json(before: str, after: str, value: Any) -> str:
    return before + json.dumps(value, ensure_ascii=False) + after


def _literal(source: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _call(text: str) -> Parts | None:
    if not re.fullmatch(r"[A-Za-z_][\w.]+\(\s*\w+\s*=.*\)", text, re.DOTALL):
        return None
    try:
        match ast.parse(text, mode="eval").body:
            case ast.Call(name, [], keywords):
                arguments = {each.arg: ast.literal_eval(each.value) for each in keywords}
                return Parts({"name": ast.unparse(name), "arguments": arguments}, _write_call)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        pass
    return None


def _write_call(call: dict[str, Any]) -> str:
    given = call.get("arguments")
    pairs = given.items() if isinstance(given, dict) else ()
    return f"{call.get('name', '')}({', '.join(f'{key}={value!r}' for key, value in pairs)})"


def _lines(text: str) -> Parts | None:
    lines = text.splitlines()
    if len(lines) < 2 or not all(map(str.strip, lines)):
        return None
    fields = {found[1]: found[2] for line in lines if (found := _FIELD.fullmatch(line))}
    if len(fields) == len(lines):
        return Parts(fields, _write_fields)
    if len(lines) > 2 and _RULE.fullmatch(lines[1]) and "|" in lines[0]:
        rows = [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in lines[2:]]
        return Parts(rows, partial(_write_table, lines[:2], "| {} |", " | "))
    for separator in ("\t", " | ", "|", ", ", ",", " "):
        rows = [line.split(separator) for line in lines]
        if len({len(row) for row in rows}) == 1 < len(rows[0]) and not text.startswith("- "):
            has_header = separator != " " and not re.search(r"\d", lines[0])
            body = rows[1:] if has_header else rows
            return Parts(body, partial(_write_table, lines[:has_header], "{}", separator))
    bullet = next((mark for mark in ("- ", "* ") if all(s.startswith(mark) for s in lines)), "")
    items = [line.removeprefix(bullet) for line in lines]
    is_list = bullet or all(len(item.split()) <= _LONGEST_ITEM for item in items)
    return Parts(items, partial(_write_list, bullet, "\n")) if is_list else None


def _write_fields(fields: dict[str, Any]) -> str:
    return "\n".join(f"{key}: {value}" for key, value in fields.items())


def _write_table(header: list[str], line: str, separator: str, rows: list[list[Any]]) -> str:
    return "\n".join([*header, *(line.format(separator.join(map(str, row))) for row in rows)])


def _items(text: str) -> Parts | None:
    if _RANKING.fullmatch(text):
        return Parts(text.split(" > "), partial(_write_list, "", " > "))
    if re.search(r"[\n(){}\[\]\\=]|[.!?]$|\d,\d{3}\b", text):
        return None
    for separator in ("; ", ", ", ",", " -> ", " → "):
        items = text.split(separator)
        if len(items) > 1 and all(0 < len(item.split()) <= _LONGEST_ITEM for item in items):
            return Parts(items, partial(_write_list, "", separator))
    if re.fullmatch(r"-?\d+( -?\d+){2,}", text):
        return Parts(text.split(), partial(_write_list, "", " "))
    return None


def _write_list(bullet: str, separator: str, items: list[Any]) -> str:
    return separator.join(f"{bullet}{item}" for item in items)
