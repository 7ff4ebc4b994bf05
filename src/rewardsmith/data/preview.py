"""Shows what the model will be asked, and names the columns that nothing reads."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from rewardsmith.core.content import media_within, parts_of, text_of
from rewardsmith.core.names import ANY_COLUMN, plain_name, words_in
from rewardsmith.core.prompts import media_in, prompt_text
from rewardsmith.core.records import Prompt, Task
from rewardsmith.core.text import excerpt, printable
from rewardsmith.data import choices
from rewardsmith.data.columns import plain_names
from rewardsmith.data.conversations import messages_in, messages_in_text
from rewardsmith.data.generators.episodes import EMPTY_PROMPT
from rewardsmith.data.media_columns import MARKER
from rewardsmith.data.references import as_boolean
from rewardsmith.data.sections import MOST_PASSAGES_CHECKED, is_shown, passages_of, section_columns
from rewardsmith.data.tools import TOOL_COLUMNS
from rewardsmith.data.worked_solutions import final_answer

logger = logging.getLogger(__name__)

SAMPLE_TASKS = 100
_MOST_CHARACTERS = 1200
# What the loader reads for itself, and what our own logs keep beside a response.
_ALWAYS_READ = plain_names("response", "id", "source") | {
    *f"{TOOL_COLUMNS} chosen rejected dissent history rewardmodel taskfolder".split(),
    *"opened turns calls failure group role score stopreason decoding fields".split(),  # noqa: SIM905
}


def show_first_prompt(
    tasks: Sequence[Task], columns: Collection[str], render: Callable[[Task], str] | None = None
) -> None:
    """Log the first prompt, and warn of text that neither the model nor the reward reads.

    `columns` are those that the command reads. `render` applies the model's chat template.
    """
    if tasks and tasks[0].prompt == EMPTY_PROMPT:
        logger.info("the tasks have no prompts, so the environment is to write them")
        return
    if tasks and tasks[0].prompt:
        text = render(tasks[0]) if render else _in_words(tasks[0].prompt)
        lines = printable(_abridged(text)).split("\n")
        logger.info("the first prompt:\n%s", "\n".join(f"  | {line}" for line in lines))
        options = choices.options_in(tasks[0].fields) if choices.OPTIONS in columns else {}
        if options and not choices.are_shown(options, prompt_text(tasks[0].prompt), None):
            logger.warning("the model does not see the options; put {choices} in data.template")
    if unread := unread_columns(tasks, columns):
        names = f"column{'s' * (len(unread) > 1)} {excerpt(', '.join(map(repr, unread)), 300)}"
        if ANY_COLUMN in columns:
            logger.warning("the model does not see the %s; data.template can show any", names)
        else:
            logger.warning(
                "neither the model nor the reward reads the %s; data.template can show any", names
            )


def unread_columns(tasks: Sequence[Task], columns: Collection[str]) -> list[str]:
    """The columns whose text is in no prompt, and which are neither standard nor in `columns`."""
    unread: dict[str, None] = {}
    for task in tasks[:SAMPLE_TASKS]:
        seen = prompt_text(task.prompt)
        read = _read_names(task, columns, seen)
        for name, value in task.fields.items():
            is_open = name not in unread and plain_name(name) not in read
            if is_open and _has_unseen_content(value, task, seen):
                unread[name] = None
    return [name for name in unread if words_in(name)[-1:] != ["id"]]


def _read_names(task: Task, columns: Collection[str], seen: str) -> set[str]:
    used = [task.reference, *(task.column(name) for name in (*columns, "response"))]
    names = {*columns, *section_columns(task, seen)}
    names |= {n for n, value in task.fields.items() if any(value is each for each in used)}
    options = choices.options_in(task.fields)
    if options and (choices.OPTIONS in columns or choices.are_shown(options, seen, None)):
        names |= choices.option_columns(task.fields) | {"answer_key", "correct"}
    return {*map(plain_name, names), *_ALWAYS_READ}


def _texts(value: Any) -> Iterator[str]:
    value = messages_in_text(value) or value
    if isinstance(value, str):
        yield value
    elif messages := messages_in(value):
        yield from (text_of(turn["content"]) for turn in messages if turn["role"] != "assistant")
    elif isinstance(value, list | tuple | Mapping):
        yield from passages_of(value)[:MOST_PASSAGES_CHECKED]


def _has_unseen_content(value: Any, task: Task, seen: str) -> bool:
    if media := media_within(value):
        return any(each not in media_in(task.prompt) for each in media)
    return any(_is_unseen_text(text, task, seen) for text in _texts(value))


def _is_unseen_text(text: str, task: Task, seen: str) -> bool:
    text = MARKER.sub("", text)
    is_text = any(character.isalpha() for character in text) and as_boolean(text) is None
    return is_text and not is_shown(text, seen) and final_answer(text) != task.reference


def _in_words(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    said = ((turn["role"], "".join(map(str, parts_of(turn.get("content"))))) for turn in prompt)
    return "\n".join(f"[{role}] {text}" for role, text in said)


def _abridged(text: str) -> str:
    if (extra := len(text) - _MOST_CHARACTERS) < 100:
        return text
    half = _MOST_CHARACTERS // 2
    return f"{text[:half]}\n[{extra:,} characters more]\n{text[-half:]}"
