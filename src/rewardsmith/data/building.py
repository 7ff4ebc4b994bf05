"""Makes a task of a stored row: finds its columns, reads their values, and builds its prompt."""

import functools
import logging
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rewardsmith.core.errors import InputError
from rewardsmith.core.names import plain_name
from rewardsmith.core.records import Message, Prompt, Task
from rewardsmith.core.reward import Reward
from rewardsmith.data import choices
from rewardsmith.data.cells import decoded
from rewardsmith.data.columns import USUAL_NAMES, ColumnError, Columns, is_blank, named
from rewardsmith.data.conversations import (
    SIDES,
    closing_reply,
    messages_in,
    messages_in_text,
    split_pair,
)
from rewardsmith.data.entries import Lookahead, RowError, StoredRow, utf8_size
from rewardsmith.data.media_columns import kind_named
from rewardsmith.data.options import DataOptions
from rewardsmith.data.prompting import PromptBuilder, column_of, fields_in
from rewardsmith.data.references import Labels, Positions
from rewardsmith.data.tools import TOOL_COLUMNS, tool_schemas
from rewardsmith.data.values import as_id, as_prompt, as_reference, as_response, as_typed

logger = logging.getLogger(__name__)


_SIDES = " ".join(SIDES)
_PLURALS = ("answers", "references", "aliases")


class Built(NamedTuple):
    task: Task
    response: str | None
    reply: tuple[Message, ...]  # the response's turns, if it was given as messages


def columns_for(required: Collection[str], options: DataOptions) -> Columns:
    """The columns to look for. A template that does not use `{prompt}` makes it optional."""
    fields = [*map(column_of, fields_in(options.template))]
    if options.template and not fields:
        raise InputError("data.template names no column; put {prompt} where the row's text goes")
    if options.template and "prompt" not in map(plain_name, fields):
        required = {*required} - {"prompt"}
    return Columns(required, options.columns, expected=fields)


class TaskBuilder:
    """Builds the tasks of one source. `rows` lets it peek ahead to learn what a column holds."""

    def __init__(
        self,
        required: Collection[str],
        options: DataOptions,
        reward: Reward | None,
        columns: Columns,
        rows: Lookahead,
    ) -> None:
        self._required, self._options, self._columns = required, options, columns
        # A stored response was written without the reward's context, so none is added.
        context = reward.context if reward and "response" not in required else None
        self.prompts = PromptBuilder(options, context)
        read = reward.columns_read if reward else frozenset()
        reads_positions, self._reads_options = choices.POSITIONS in read, choices.OPTIONS in read
        first_index = options.first_index
        if first_index is None and (options.as_written or reads_positions):
            first_index = "off"
        self._positions = Positions(columns, rows, first_index)
        self._has_warned = False
        asked = sorted({*required, *options.columns} - {*USUAL_NAMES})
        self._renamed = [*asked, *({"response"} & {*options.columns})]
        self._media_columns = dict.fromkeys(filter(kind_named, {*required} - {*options.columns}))
        self._labels = Labels(columns, rows)
        self._has_labels = not options.as_written and "reference" not in options.columns

    def build(self, row: StoredRow, position: int, *, is_table: bool) -> Built:
        if not self._options.as_written:
            row = self._with_structure(row)
        picked = self._columns.pick(row)
        # A column that is asked for under another spelling joins the row under that name too.
        fields = dict(row)
        for name in self._renamed:
            if name in picked:
                fields[name] = picked[name]
        if self._options.opened and is_blank(fields.get("opened")):
            fields["opened"] = self._options.opened
        self._add_implied(fields, picked)
        # The media that a reward names may be in the row's messages, or the row may have none.
        self._columns.check(row, self._media_columns | picked)
        prompt = self._prompt(picked)
        task = Task(
            prompt,
            self._reference(fields, picked, prompt, is_table=is_table),
            as_id(picked.get("id"), position),
            str(picked.get("source") or ""),
            fields,
        )
        return Built(self.prompts.build(task), *self._response(picked))

    def _with_structure(self, row: StoredRow) -> StoredRow:
        """The row with the conversations, tools and lists of answers that it stores as text."""
        found: dict[str, Any] = {}
        for name, kind in _structured(self._columns, tuple(row)):
            if kind == "tools" and (schemas := tool_schemas(row[name])) is not None:
                found.setdefault("tools", schemas)
            elif kind == "answers":
                found[name] = decoded(row[name])
            elif kind == "prompt" and (turns := messages_in_text(row[name])):
                found[name] = turns
        return {**row, **found} if found else row

    def _add_implied(self, fields: dict[str, Any], picked: dict[str, Any]) -> None:
        """Fill in standard columns that others imply, and drop a `label` that is a verdict."""
        if self._has_labels and self._labels.is_verdict(fields, picked):
            del picked["reference"]
            if "reference" in self._required:
                raise ColumnError(
                    "no reference column: a true or false 'label' beside a response is a verdict "
                    "on it; if it is the answer, add --set data.columns.reference=label"
                )
        if is_blank(picked.get("reference")) and (
            implied := self._implied_reference(fields, picked)
        ):
            picked["reference"] = implied
        sides = named(tuple(fields), _SIDES)
        if len(sides) == len(SIDES) and not (self._options.as_written and "prompt" in picked):
            own = self._prompt(picked)
            prompt, *held = split_pair(own, *(fields[side] for side in sides))
            if prompt is not own and prompt:
                picked["prompt"] = prompt
                fields.update(zip(sides, held, strict=True))

    def _implied_reference(self, row: StoredRow, picked: StoredRow) -> Any:
        if choices.may_hold_options(row):
            return choices.marked_option(row)
        if "reference" not in self._required or "response" in self._required:
            return None
        reply = closing_reply(messages_in(picked.get("response")) or [])
        return reply[-1].get("tool_calls") if reply else None

    def _prompt(self, picked: StoredRow) -> Prompt:
        stored = picked.get("prompt")
        try:
            prompt = as_prompt(stored)
        except RowError:
            if "prompt" in self._required:
                raise
            return ""  # such as an `input` column of test cases, which nothing asked for
        if self._options.as_written and isinstance(stored, list) and _have_roles(stored):
            prompt = stored
        if isinstance(prompt, str):
            is_whole = self._options.as_written or not isinstance(picked.get("response"), list)
            return prompt if is_whole else _with_transcripts_system(prompt, picked["response"])
        if stored is not picked.get("response"):
            return prompt
        # A transcript also holds the response. A model that is to write one sees the tools' output.
        if "response" in self._required and (reply := closing_reply(prompt)):
            return prompt[: next(n for n, turn in enumerate(prompt) if turn is reply[0])]
        return prompt[:-1] if prompt and prompt[-1]["role"] == "assistant" else prompt

    def _reference(
        self, row: StoredRow, picked: StoredRow, prompt: Prompt, *, is_table: bool
    ) -> Any:
        value = picked.get("reference")
        if value is not None and choices.may_hold_options(row) and not self._is_by_number(picked):
            question = Task(prompt).question
            try:
                value = self._positions.letter(row, value, question, is_typed=not is_table) or value
            except RowError as doubt:
                if "reference" in self._required:
                    raise
                if not self._has_warned:
                    logger.warning("%s", doubt)
                self._has_warned = True
        value = value if self._options.as_written else as_typed(value)
        return as_reference(value, shorten=self._options.final_answer)

    def _is_by_number(self, picked: StoredRow) -> bool:
        """Whether a stored response is a number, for a reward that knows nothing of options."""
        is_number = "response" in self._required and str(picked["response"]).strip().isdecimal()
        return is_number and not self._reads_options

    def _response(self, picked: StoredRow) -> tuple[str | None, tuple[Message, ...]]:
        stored = picked.get("response")
        if "response" not in picked:
            return None, ()
        try:
            text = as_response(stored)
            if text is None:
                raise RowError("the conversation does not end with the assistant's response")
            reply = () if isinstance(stored, str) else closing_reply(messages_in(stored) or [])
            if utf8_size(text) > (limit := self._options.max_response_bytes):
                raise RowError(
                    f"the response is larger than {limit:,} bytes; "
                    "data.max_response_bytes sets the limit"
                )
        except RowError:
            if "response" in self._required:
                raise
            return None, ()
        return text, tuple(reply)


def _with_transcripts_system(prompt: str, transcript: Any) -> Prompt:
    """A `prompt` column may repeat one of the two turns that open the row's `messages`."""
    opening = (messages_in(transcript) or [])[:2]
    is_opening = [turn["role"] for turn in opening] == ["system", "user"]
    return opening if is_opening and any(turn["content"] == prompt for turn in opening) else prompt


def _have_roles(turns: list[Any]) -> bool:
    return all(isinstance(turn, Mapping) and "role" in turn for turn in turns)


@functools.lru_cache(maxsize=32)  # the rows of one file have the same names
def _structured(columns: Columns, names: tuple[str, ...]) -> list[tuple[str, str]]:
    lists = (n for n in columns.names_for("reference", names) if plain_name(n).endswith(_PLURALS))
    return [
        *((name, "prompt") for name in columns.names_for("prompt", names)),
        *((name, "answers") for name in lists),
        *((name, "tools") for name in named(names, TOOL_COLUMNS)),
    ]
