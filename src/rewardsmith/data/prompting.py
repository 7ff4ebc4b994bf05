"""The one prompt builder: turns a row into all that the model is asked."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from rewardsmith.core.calls import tools_of, with_tools
from rewardsmith.core.content import media_within
from rewardsmith.core.errors import InputError, suggest
from rewardsmith.core.names import ANY_COLUMN, plain_name
from rewardsmith.core.prompts import (
    around_question,
    as_messages,
    media_in,
    prompt_text,
    with_question,
    with_system,
)
from rewardsmith.core.reasoning import opened_by
from rewardsmith.core.records import Prompt, Task
from rewardsmith.data import choices
from rewardsmith.data.cells import decoded
from rewardsmith.data.columns import ABSENT, ColumnError, named, plain_names
from rewardsmith.data.conversations import messages_of_history
from rewardsmith.data.media_columns import MARKER, MARKERS, with_media_columns
from rewardsmith.data.options import DataOptions
from rewardsmith.data.sections import (
    Section,
    is_shown,
    may_have_sections,
    passages_of,
    sections_of,
    shows_tables,
)
from rewardsmith.data.tools import tool_schemas

# The column that marks a row whose prompt is finished, though other columns might be added to it.
BUILT = "prompt_built"
_CONVERSATION = "history tools system system_prompt system_message system_instruction"
# In evaluation data, `system` is often the one that wrote the response: GPT-4, Llama 2 70B.
_SYSTEMS_NAME = re.compile(r"[!-~]*(?<![.!?:])|(?=.*\d)(?:[A-Z\d][\w.-]*+ ?){2,4}", re.ASCII)
_LONGEST_CUE = 400
_CUE = re.compile(
    r"""
    \s+ (?:\#+\ )? (?:Answer|A|Response|Solution|Output|SQL) :\s*\Z
    | \s+ (?:\#+\ )? (?:Assistant|ASSISTANT): (?!.*(?:User|Human|USER):)
    | (?:<\|im_end\|>\s*<\|im_start\|> | <\|eot_id\|><\|start_header_id\|>) assistant
    | <end_of_turn>\s*<start_of_turn>model | \s*\[/INST\] | <｜Assistant｜>
    """,
    re.VERBOSE | re.DOTALL,
)
_TURN_MARK = re.compile(r"<\||<｜|<start_of_turn>|\[INST\]|\b(?:User|Human|USER):")
_ANSWERS = plain_names("reference", "response")

# The braces of \boxed{answer} are LaTeX's. Those after a typed \n are not.
_TEMPLATE_PIECE = re.compile(
    r"\\[A-Za-z]{2,}(?:\{[^{}]*\})+"
    r"|\{\{(?P<escaped>(?:[^{}]|\{[^{}]*\})*?)\}\}"
    r"|\{(?P<field>[^\W\d][\w .()\[\]-]*)\}"
)


class PromptBuilder:
    """Adds a row's context, options, tools, system text and media, and the user's own text.

    Nothing that a prompt has already is added, so building it again changes nothing.
    `context` gives what only the reward knows of a task.
    """

    def __init__(self, options: DataOptions, context: Callable[[Task], str] | None = None) -> None:
        self._options = options
        self._adds = not options.as_written and ANY_COLUMN not in options.hide
        self._context = context if self._adds else None
        self._fields = fields_in(options.template)
        placed = map(column_of, [*self._fields, *fields_in(options.system)])
        answers = (options.columns.get(column, "") for column in ("reference", "response"))
        self._left_out = {plain_name(name) for name in (*placed, *answers, *options.hide) if name}
        if "options" in self._left_out:
            self._left_out.add(choices.OPTIONS)

    def build(self, task: Task, *, is_row: bool = True) -> Task:
        """Without `is_row`, as for a generator's task, no field is added to the prompt."""
        prompt = task.prompt
        may_add = is_row and self._adds and not task.fields.get(BUILT)
        if prompt and (self._context or (may_add and may_have_sections(task.fields))):
            prompt = self._with_sections(task, may_add=may_add)
        if self._options.template:
            prompt = self._in_template(task, prompt)
        if prompt and may_add and (names := named(tuple(task.fields), _CONVERSATION)):
            prompt = self._as_conversation(task, prompt, names)
        if prompt and self._options.system:
            fill = functools.partial(_system_field, task=task)
            prompt = with_system(prompt, filled(self._options.system, fill))
        built = task if prompt is task.prompt else replace(task, prompt=prompt)
        is_finished = not is_row or task.fields.get(BUILT)
        return built if is_finished else with_media_columns(built, self._options)

    def _with_sections(self, task: Task, *, may_add: bool) -> Prompt:
        seen = prompt_text(task.prompt)
        sections = [*sections_of(task, seen)] if may_add else []
        if self._context:
            sections.insert(0, Section("", self._reward_context(task, seen), is_before=True))
        kept = [s for s in sections if s.text and plain_name(s.column) not in self._left_out]
        if not kept:
            return task.prompt
        before = "".join(f"{section.text}\n\n" for section in kept if section.is_before)
        after = "".join(f"\n\n{section.text}" for section in kept if not section.is_before)
        question = task.question
        if (cue := _start_of_cue(question)) is None:
            return around_question(task.prompt, before, after)
        if _TURN_MARK.search(question, 0, cue):  # the user's turn is inside a rendered conversation
            before, after = "", f"\n\n{before}".rstrip() + after
        return with_question(task.prompt, before + question[:cue] + after + question[cue:])

    def _reward_context(self, task: Task, seen: str) -> str:
        assert self._context
        try:
            text = self._context(task)
        except InputError as error:
            raise ColumnError(str(error)) from error
        return "" if not text or is_shown(text, seen) or shows_tables(text, seen) else text

    def _in_template(self, task: Task, prompt: Prompt) -> Prompt:
        """The template's text in place of what the user said last."""
        question = Task(prompt).question
        texts = {field: _field(field, task, question) for field in self._fields}
        own = {field for field in self._fields if _is_question(field, task)}
        if own and not question.strip():
            return prompt  # it is still empty, and is refused as such
        frame = filled(self._options.template, lambda f: "\0" if f in own else texts[f])
        before, mark, after = frame.partition("\0")
        if mark and "\0" not in after:
            sides = (before, after)
            start, end = (MARKER.sub("", side) for side in sides) if media_in(prompt) else sides
            is_applied = question.startswith(start) and question.endswith(end)
            return prompt if is_applied else around_question(prompt, before, after)
        return with_question(prompt, filled(self._options.template, texts.__getitem__))

    def _as_conversation(self, task: Task, prompt: Prompt, names: list[str]) -> Prompt:
        for name in names:
            if not (value := task.fields[name]) or plain_name(name) in self._left_out:
                continue
            if plain_name(name) == "history":
                earlier = messages_of_history(value) if isinstance(prompt, str) else []
                prompt = [*earlier, *as_messages(prompt)] if earlier else prompt
            elif name == "tools":
                schemas = [] if tools_of(prompt) else tool_schemas(value)
                listed = (f'"name": "{tool["function"]["name"]}"' for tool in schemas or ())
                if schemas and not all(is_shown(each, prompt_text(prompt)) for each in listed):
                    prompt = with_tools(prompt, schemas)
            elif _is_system_text(value) and not is_shown(value, prompt_text(prompt)):
                prompt = with_system(prompt, value)
        return prompt


def fits(template: str, task: Task) -> bool:
    """Whether a task has every column that a template names."""
    return all(
        _is_question(field, task) or _field_text(field, task) is not None
        for field in fields_in(template)
    )


def _start_of_cue(question: str) -> int | None:
    """Where a prompt hands over to the model, if it does. Nothing may be added after that."""
    start = max(0, len(question) - _LONGEST_CUE)
    cues = [found.start() for found in _CUE.finditer(question, start)]
    if cues or not (marker := opened_by(question)):
        return max(cues, default=None)
    return len(question[: question.rindex(marker)].rstrip())


def _is_question(field: str, task: Task) -> bool:
    """`{question}` is a column of that name, or else the same as `{prompt}`."""
    name = plain_name(field)
    return name == "prompt" or (name == "question" and not isinstance(task.column(name), str))


def _field(field: str, task: Task, question: str) -> str:
    text = question if _is_question(field, task) else _field_text(field, task)
    if text is None:
        raise ColumnError(
            f"no column {field!r}, which data.template names. {suggest(field, task.fields)} "
            f"For the braces themselves, write {{{{{field}}}}}"
        )
    return text


def _system_field(field: str, task: Task) -> str:
    """A system text often shows a format, such as <answer>{answer}</answer>, which must stay so."""
    text = None if plain_name(field) in _ANSWERS else _field_text(field, task)
    return f"{{{field}}}" if text is None else text


def _is_system_text(value: object) -> bool:
    return isinstance(value, str) and not _SYSTEMS_NAME.fullmatch(value.strip())


def fields_in(template: str) -> list[str]:
    """The `{column}` fields of a text such as `data.template` or `data.system`."""
    return [
        name
        for found in _TEMPLATE_PIECE.finditer(template)
        for name in ([found["field"]] if found["field"] else fields_in(found["escaped"] or ""))
    ]


def filled(template: str, text_for: Callable[[str], str]) -> str:
    """The template with each field replaced, and `{{doubled}}` braces made single."""

    def replacement(found: re.Match[str]) -> str:
        if found["escaped"] is not None:
            return "{" + filled(found["escaped"], text_for) + "}"
        return text_for(found["field"]) if found["field"] else found[0]

    return _TEMPLATE_PIECE.sub(replacement, template)


def column_of(field: str) -> str:
    """The column that a field such as `meta.level` or `choices[0]` reaches into."""
    return re.split(r"[.\[]", field)[0]


def _field_text(field: str, task: Task) -> str | None:
    """A field's value as the model should see it. None if the row has no such column."""
    if plain_name(field) in ("choices", "options") and (options := choices.options_in(task.fields)):
        return choices.as_lines(options)
    if (value := _value(field, task)) is ABSENT:
        return None
    if media := media_within(value):
        return "".join(MARKERS.get(each.kind, "") for each in media)
    if isinstance(value, list | tuple | Mapping):
        return "\n".join(passages_of(value))
    return "" if value is None else str(value)


def _value(field: str, task: Task) -> Any:
    names = {plain_name(name): name for name in reversed([*task.fields])}
    if field in task.fields or plain_name(field) in names:
        return task.fields[field if field in task.fields else names[plain_name(field)]]
    outer, *inner = filter(None, re.split(r"[.\[\]]", field))
    if (value := task.column(outer)) is None:
        return ABSENT
    for key in inner:
        value = decoded(value)
        if isinstance(value, list | tuple):
            value = {str(place): item for place, item in enumerate(value)}
        value = value.get(key, ABSENT) if isinstance(value, Mapping) else ABSENT
    return value
