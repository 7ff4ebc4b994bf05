"""When two rows pose the same task: the model sees the same, and the reward reads the same."""

import functools
import hashlib
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from rewardsmith.core.content import media_within
from rewardsmith.core.names import ANY_COLUMN, plain_name, words_in
from rewardsmith.core.prompts import as_messages, media_in, prompt_text, with_references
from rewardsmith.core.records import Task
from rewardsmith.data.choices import OPTIONS, option_columns, options_in
from rewardsmith.data.columns import USUAL_COLUMNS, USUAL_NAMES, is_blank, plain_names
from rewardsmith.data.conversations import messages_in
from rewardsmith.data.media_columns import MARKER
from rewardsmith.data.sections import is_shown

_PROMPT_NAMES = plain_names("prompt") - plain_names("response") - {"prompt"}
_STANDARD = plain_names(*USUAL_NAMES)
# A column whose name ends in one of these words tells where a row came from, or how one response
# went. It does not change what a right response is.
_BOOKKEEPING = frozenset(
    """
    id ids idx index uid uuid hash no row line unnamed split fold batch shard version weight
    source origin dataset file filename url link license author annotator created updated at
    date day timestamp time topic subject category categories domain tag tags type level difficulty
    note notes comment comments explanation rationale solution solutions cot reasoning thinking
    model generator run step epoch group role sample trial attempt seed temperature decoding
    response responses completion generation prediction pred chosen rejected turns opened calls
    tokens reason logprob logprobs latency seconds ms cost usage failure
    score scores reward rating rank rate correct sound probe advantage built style
    """.split()  # noqa: SIM905
)
# Unless it begins with one of these, as `expected_date` and `min_score` do.
_DEMANDS = re.compile("expected|target|gold|true|required|must|allowed|forbidden|min|max")
_READ_BY_NAME = frozenset({"dbid"})  # an id, but of the database that a query runs on
_TABLES = frozenset({"extrainfo", "info", "meta", "metadata", "rewardmodel"})  # of more columns


def task_key(task: Task, columns: Collection[str] = (ANY_COLUMN,)) -> str:
    """Equal for two tasks just if they are the same task, in any file and in any process.

    `columns` are those that the reward reads, as `Reward.columns_read` gives them. By default,
    any may be. A task without a prompt is known by its id.
    """
    seen = as_messages(with_references(task.prompt)) if task.prompt else task.id
    identity = [seen, task.reference, details_of(task, columns)]
    text = json.dumps(identity, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def details_of(task: Task, columns: Collection[str] = (ANY_COLUMN,)) -> dict[str, str]:
    """What makes a task the one it is besides its prompt and reference, as text by column."""
    names = {*columns} - {ANY_COLUMN, "prompt", "reference", "response", "id", "tools"}
    values = _identifying(task.fields) | _unused_prompts(task) if ANY_COLUMN in columns else {}
    if shown := media_in(task.prompt):  # a log has it in the prompt alone
        values = {
            n: v
            for n, v in values.items()
            if not (media_within(v) and {*media_within(v)} <= {*shown})
        }
    values |= {plain_name(name): task.column(name) for name in sorted(names)}
    if ANY_COLUMN in columns or OPTIONS in columns:
        values[OPTIONS] = options_in(task.fields) or values.get(OPTIONS)
    filled = (name for name in sorted(values) if not is_blank(values[name]) and values[name] != b"")
    return {name: _as_text(values[name]) for name in filled}


def _is_bookkeeping(name: str) -> bool:
    words = words_in(name) or ["unnamed"]
    is_read = _DEMANDS.fullmatch(words[0]) or plain_name(name) in _READ_BY_NAME
    return words[-1] in _BOOKKEEPING and not is_read


def _identifying(row: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that a reward may read, apart from standard and bookkeeping ones."""
    values, options = {}, option_columns(row) if options_in(row) else ()
    for name, value in row.items():
        if _may_identify(name) and name not in options:
            is_table = plain_name(name) in _TABLES and isinstance(value, Mapping)
            values[plain_name(name)] = (_identifying(value) or None) if is_table else value
    return values


def _unused_prompts(task: Task) -> dict[str, Any]:
    """Columns such as `text` or `inputs` that could have been the prompt, and are not in it."""
    spare = {
        plain_name(name): v for name, v in task.fields.items() if plain_name(name) in _PROMPT_NAMES
    }
    if not spare:
        return {}
    own, response = (USUAL_COLUMNS.peek(column, task.fields) for column in ("prompt", "response"))
    seen = prompt_text(task.prompt)
    return {
        name: value
        for name, value in spare.items()
        if isinstance(value, str | list) and value not in (own, response) and not messages_in(value)
        # One that holds the prompt is the whole sample as it is trained on, with its response.
        if not is_shown(MARKER.sub("", str(value)), seen) and not is_shown(str(own), str(value))
    }


@functools.lru_cache(maxsize=1024)
def _may_identify(name: str) -> bool:
    return plain_name(name) not in _STANDARD and not _is_bookkeeping(name)


def _as_text(value: Any) -> str:
    """The same for the number 3 in JSON and the text 3 in a CSV file."""
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, sort_keys=True, default=str)
    return str(value)
