"""The parts of a row that belong in its prompt beside the question: a passage, options, code."""

import builtins
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rewardsmith.core.names import plain_name
from rewardsmith.core.records import Task
from rewardsmith.data import choices
from rewardsmith.data.cells import decoded
from rewardsmith.data.columns import named, plain_names
from rewardsmith.data.entries import without_surrogates

# Where a table of passages keeps their text: PubMedQA, MS MARCO, MuSiQue, HotpotQA, TRL.
_PASSAGE_KEYS = ("contexts", "passage_text", "paragraph_text", "sentences", "text", "content")
_CREATE = re.compile(
    r"\bcreate\s+(?:\w+\s+){0,2}?(?:table|view)\s+(?:if\s+not\s+exists\s+)?"
    r"""((?:[\w.]++|["'`\[][^\n"'`\]]{1,99}["'`\]])++)\s*(?:\(|as\s+\(?select\b|using\b)""",
    re.IGNORECASE,
)
_SIGNATURE = re.compile(r"^def (\w+) ?\(.*?\)(?: *->[^:\n]++)? *:", re.MULTILINE)
_ANSWERS = plain_names("reference")
_STATEMENT = re.compile(r"""(?:'[^']*+'|"[^"]*+"|--[^\n]*+|[^;])++;?""")
_INSERT = re.compile(r"(?:\s|--[^\n]*+)*+(?:insert|replace)\b", re.IGNORECASE)
_ASSERTED_CALL = re.compile(r"(?<![\w.])([A-Za-z_]\w*)\s*\(")
_STRING = re.compile(r"""'[^'\n]*+'|"[^"\n]*+\"""")
_NOT_UNDER_TEST = frozenset({"assert", "not", "and", "or", "in", "is", "if", "else", "candidate"})
# Text longer than _SHORT is not in a prompt by chance. Its first _ENOUGH characters identify it.
_SHORT, _ENOUGH = 12, 1000
MOST_PASSAGES_CHECKED = 20
_FN_NAME = re.compile(r'"fn_name":\s*"(\w+)"')


class Section(NamedTuple):
    """Text for the prompt, and the column that it comes from."""

    column: str
    text: str
    is_before: bool = False

    @property
    def is_question(self) -> bool:
        """Whether it is part of what is asked, as Alpaca's two columns are."""
        return plain_name(self.column) in ("instruction", "input")


# A writer gets a column's value, the task, and all that the model sees so far.
Writer = Callable[[Any, Task, str], str]


def sections_of(task: Task, seen: str) -> Iterator[Section]:
    """What a row holds for the model that `seen`, the text of its prompt, lacks."""
    for column, write, is_before in _writers(tuple(task.fields)):
        if (value := task.fields[column]) and (text := write(value, task, seen).strip("\n")):
            seen += f"\n{text}"
            yield Section(column, without_surrogates(text), is_before)
    options = choices.options_in(task.fields)
    if options and not choices.are_shown(options, seen, task.reference):
        yield Section(choices.OPTIONS, without_surrogates(choices.as_lines(options)))
    many = [] if options else choices.too_many_to_letter(task.fields)
    if not all(is_shown(each, seen) for each in many):
        yield Section(choices.OPTIONS, without_surrogates("\n".join(f"- {each}" for each in many)))


def section_columns(task: Task, seen: str) -> list[str]:
    """The columns that have something for the model, all of which is in `seen`."""
    return [
        column
        for column, write, _ in _writers(tuple(task.fields))
        if (value := task.fields[column])
        and write(value, task, "")
        and not write(value, task, seen)
    ]


def may_have_sections(row: Mapping[str, Any]) -> bool:
    return bool(_writers(tuple(row))) or choices.may_hold_options(row)


def passages_of(value: Any) -> list[str]:
    """The texts of a passage or of several, each under its title if it has one."""
    if isinstance(value, Mapping):
        key = next((key for key in _PASSAGE_KEYS if key in value), None)
        if key is None:
            return [json.dumps(value, ensure_ascii=False, default=str)]
        titles, texts = value.get("title"), value[key]
        if isinstance(titles, list) and isinstance(texts, list):
            return [_titled(*pair) for pair in zip(titles, texts, strict=False)]
        return [_titled(titles, texts)] if titles else passages_of(texts)
    if not isinstance(value, list | tuple):
        return [] if value is None else [str(value).strip()]
    if value and all(isinstance(item, int | float) for item in value):
        return [json.dumps(value)]
    if len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], list):
        return [_titled(*value)]
    return [text for each in value for text in passages_of(each) if text]


def is_shown(text: str, seen: str) -> bool:
    """Whether the prompt has this text already, however it is spaced, quoted or cut short."""
    if len(words := " ".join(text.split())) > _SHORT:
        return _squeezed(words[:_ENOUGH]) in _squeezed(seen)
    pattern = r"\s+".join(map(re.escape, words.split()))
    return re.search(rf"(?<!\w){pattern}(?!\w)", seen) is not None


def shows_tables(schema: str, seen: str) -> bool:
    """Whether the prompt declares a table of this schema, and so has its own account of them."""
    ours, shown = ({*map(plain_name, _CREATE.findall(text))} for text in (schema, seen))
    return bool(ours & shown)


@functools.lru_cache(maxsize=2)  # one prompt is searched for many passages
def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("'", '"')


def _titled(title: Any, text: Any) -> str:
    sentences = text if isinstance(text, list) else [text]
    return f"{title}\n" + " ".join(str(sentence).strip() for sentence in sentences)


def _text(value: Any, task: Task, seen: str) -> str:
    return value if isinstance(value, str) and not is_shown(value, seen) else ""


def _context(value: Any, task: Task, seen: str) -> str:
    if isinstance(value, str) and _CREATE.match(value.lstrip()):
        return _schema(value, task, seen)
    if isinstance(value, int | float):  # a length, a version or a flag
        return ""
    if isinstance(value, Mapping):  # a table of facts may hold the answer among them
        value = {key: item for key, item in value.items() if plain_name(key) not in _ANSWERS}
    passages = passages_of(value or None)
    # A title may be worded otherwise, so a passage is known by its last line.
    lasts = (passage.rpartition("\n")[2] if len(passages) > 1 else passage for passage in passages)
    are_shown = all(is_shown(last, seen) for last in itertools.islice(lasts, MOST_PASSAGES_CHECKED))
    return "" if are_shown else "\n\n".join(passages)


def _schema(value: Any, task: Task, seen: str) -> str:
    """Tables without their rows, from which a model could copy a query's result."""
    if isinstance(value, Mapping):
        return _text(json.dumps(value, ensure_ascii=False, default=str), task, seen)
    if not isinstance(value, str) or not _CREATE.search(value):
        return _context(value, task, seen)
    statements = (each for each in _STATEMENT.findall(value) if not _INSERT.match(each))
    return "" if shows_tables(value, seen) else "\n".join(filter(None, map(str.strip, statements)))


def _beside(column: str, write: Writer) -> Writer:
    """A writer that applies only if the row also has `column`."""
    return lambda value, task, seen: write(value, task, seen) if task.column(column) else ""


def _headed(heading: str) -> Writer:
    return lambda value, task, seen: _text(value, task, seen) and f"{heading}: {value}"


def _examples(value: Any, task: Task, seen: str) -> str:
    """The samples of a contest problem whose statement comes in pieces, as Codeforces' do."""
    cases = value if isinstance(value, list) else ()
    return "\n\n".join(
        f"Example input:\n{case['input']}\nExample output:\n{case['output']}"
        for case in cases
        if isinstance(case, Mapping) and case.keys() >= {"input", "output"}
        if not is_shown(str(case["input"]), seen)
    )


def _starter_code(value: Any, task: Task, seen: str) -> str:
    if not isinstance(value, str) or not value.strip() or is_shown(value, seen):
        return ""
    return f"Use this starter code:\n```python\n{value.rstrip()}\n```"


def _theorem(value: Any, task: Task, seen: str) -> str:
    if not _text(str(value).partition(":=")[0], task, seen):
        return ""
    code = "\n".join(str(part).strip() for part in (task.column("header"), value) if part)
    return f"```lean4\n{code}\n```"


def _declarations(value: Any, task: Task, seen: str) -> str:
    """KodCode's `test_info`."""
    listed = decoded(value)
    functions = [f for f in listed if isinstance(f, Mapping)] if isinstance(listed, list) else []
    signs = {str(f.get("function_name") or ""): f.get("function_declaration") for f in functions}
    return _naming(signs, seen)


def _entry_point(value: Any, task: Task, seen: str) -> str:
    return _naming({str(value).rpartition(".")[2]: None}, seen)


def _called_by_cases(value: Any, task: Task, seen: str) -> str:
    """APPS and TACO name the function among their cases, which may be far too large to decode."""
    if isinstance(value, str):
        return _naming(dict.fromkeys(_FN_NAME.findall(value)), seen)
    name = value.get("fn_name") if isinstance(value, Mapping) else None
    return _naming({str(name or ""): None}, seen)


def _called_by_tests(value: Any, task: Task, seen: str) -> str:
    """MBPP names the function only in its tests. The tests themselves stay hidden."""
    tests = value.splitlines() if isinstance(value, str) else value
    if task.column("entry_point") or task.column("test_info") or not isinstance(tests, list):
        return ""
    lines = [test for test in tests if isinstance(test, str)]
    asserted = [line for line in lines if line.lstrip().startswith("assert")]
    setup = "\n".join(line for line in lines if not line.lstrip().startswith("assert"))
    setup += str(task.column("test_imports") or "")
    called = dict.fromkeys(_ASSERTED_CALL.findall(_STRING.sub("", "\n".join(asserted))))
    solution = str(task.column("code") or task.column("solution") or "")
    defined = {m[1]: m[0] for m in _SIGNATURE.finditer(solution)}
    if wanted := {name: defined[name] for name in called if name in defined}:
        return _naming(wanted, seen)
    known = {*_NOT_UNDER_TEST, *dir(builtins), *_brought_by(setup)}
    return _naming(dict.fromkeys([name for name in called if name not in known][:1]), seen)


def _brought_by(setup: str) -> list[str]:
    """The names that tests define for themselves, or import from elsewhere than the solution."""
    pattern = r"\b(?:def|class) (\w+)|\bfrom (?!solution\b)[\w.]+ import ([\w, ]+)"
    return re.findall(r"\w+", " ".join(map(" ".join, re.findall(pattern, setup))))


def _naming(functions: Mapping[str, Any], seen: str) -> str:
    """Asks for each function that the prompt does not name, by its signature where it has one."""
    return "\n".join(
        f"Use the signature `{str(sign).strip()}`." if sign else f"Name the function `{name}`."
        for name, sign in functions.items()
        if name and not _is_named(name, seen)
    )


def _is_named(name: str, seen: str) -> bool:
    """A name that is also a word, such as `count`, must be set apart as a name."""
    word = re.escape(name)
    if not re.fullmatch("[A-Z]?[a-z]*", name):
        return re.search(rf"\b{word}\b", seen) is not None
    marked = rf"\b{word}\(|[`'\"*]{word}[`'\"*]|\b(?:def|class|function|named|called) {word}\b"
    return re.search(marked, seen) is not None


_CONTEXTS = """
    context contexts passage passages paragraph paragraphs article document documents
    premise background flores_passage retrieved_contexts
"""
# In the order of the prompt: the columns, how they are written, and whether before the question.
_SECTIONS: tuple[tuple[str, Writer, bool], ...] = (
    ("instruction", _text, True),
    (_CONTEXTS, _context, True),
    # Beside a `prompt` alone, a story is what the model is to write.
    ("story narrative body table", _beside("question", _context), True),
    ("schema db_schema sql_context create_statement json_schema", _schema, True),
    ("input", _text, False),
    ("hypothesis", _beside("premise", _headed("Hypothesis")), False),
    ("evidence", _beside("db_id", _headed("Hint")), False),  # BIRD's; elsewhere it is for a judge
    ("input_format", _headed("Input"), False),
    ("output_format", _headed("Output"), False),
    ("examples", _beside("input_format", _examples), False),
    ("formal_statement", _theorem, False),
    ("starter_code", _starter_code, False),
    ("test_info", _declarations, False),
    ("entry_point function_name fn_name", _entry_point, False),
    ("input_output", _called_by_cases, False),
    ("test_list tests test", _called_by_tests, False),
)


@functools.lru_cache(maxsize=32)  # the rows of one file have the same names
def _writers(names: tuple[str, ...]) -> list[tuple[str, Writer, bool]]:
    return [
        (name, write, first) for usual, write, first in _SECTIONS for name in named(names, usual)
    ]
