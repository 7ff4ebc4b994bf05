"""What each trainer passes to a reward function, and how to tell them apart by a signature."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partialmethod
from types import SimpleNamespace
from typing import Any, Literal

from rewardsmith.core.content import Media, text_of
from rewardsmith.core.prompts import as_messages, with_media
from rewardsmith.core.records import Message, Prompt, Rollout, Task
from rewardsmith.core.responses import Response, read_response
from rewardsmith.data.media_columns import kind_named, media_column
from rewardsmith.rewards.functions.messages import (
    Style,
    trl_messages,
    verifiers_messages,
    with_headers,
)

ConventionName = Literal[
    "simple", "trl", "verl", "verl-batch", "openrlhf", "verifiers", "verifiers-group"
]

ENVIRONMENTS = "environments"  # the instances of a TRL environment, as their rollouts left them
RESPONSE_NAMES = ("response", "completion", "prediction", "output", "text")
# What a model drew. In a function that takes no response, the short names mean that too.
DRAWN = {"image": "response_image", "frames": "response_frames"}
REFERENCE_NAMES = ("reference", "answer", "solution", "ground_truth", "target", "expected", "gold")


# The arguments that say nothing of the task.
TASK_FREE = frozenset(
    {"response", "response_answer", "response_reasoning", "response_calls", "rollout"}
    | {*DRAWN.values()}
    | {"completion", "completions", "completion_ids", "solution_str", "solution_strs"}
    | {"trainer_state", "log_extra", "log_metric", "parser"}
)
# The arguments that hold the whole row.
WHOLE_ROW = frozenset({"extra_info", "extra_infos", "info", "infos", "state", "states"})


@dataclass(frozen=True)
class FunctionInput:
    """One response, about to be handed to a function that expects text or chat messages."""

    task: Task
    rollout: Rollout
    as_messages: bool = False
    parsed: bool | None = None
    headers: Style | None = None  # of the prompt, if `solution_str` is to begin with it
    steps: int = 1  # of the training run

    @cached_property
    def response(self) -> Response:
        return read_response(self.task, self.rollout)

    @property
    def frames(self) -> list[Media]:
        """Of what the model drew. A picture is its own one frame."""
        return self.rollout.output.frames() if self.rollout.output else []

    @property
    def whole_text(self) -> str:
        """The response, with any opener that the prompt wrote, so that an unclosed block shows."""
        rollout, response, own = self.rollout, self.response, self.rollout.own_turns
        if own and not own[-1].end:  # a conversation that came as messages: its closing turn
            rollout = Rollout(own[-1].text, opened=own[-1].opened)
            response = read_response(self.task, rollout)
        is_opened = response.opened or any(turn.opened for turn in rollout.turns)
        return response.tagged if is_opened else rollout.text

    @property
    def solution(self) -> str:
        if self.headers is None:
            return self.rollout.text
        return with_headers(self.task.prompt, self.headers, self.rollout.opened) + self.rollout.text

    @property
    def prompt(self) -> Prompt:
        if not self.as_messages:
            return self.prompt_text
        return [dict(turn) for turn in as_messages(self.plain_prompt)]

    @property
    def plain_prompt(self) -> Prompt:
        """Each of its media is a table, as in TRL's messages."""

        def part(media: Media) -> Any:
            is_as_given = isinstance(media.held, str | None) and isinstance(media.source, Mapping)
            return media.source if is_as_given else {"type": media.kind, media.kind: media}

        return with_media(self.task.prompt, part)

    @property
    def prompt_text(self) -> str:
        if isinstance(self.task.prompt, str):
            return self.task.prompt
        return "".join(f"{text_of(turn.get('content'))}\n" for turn in self.task.prompt)

    def completion(self, write: Callable[[Task, Rollout, bool | None], Prompt]) -> Prompt:
        return (
            write(self.task, self.rollout, self.parsed) if self.as_messages else self.rollout.text
        )

    def column(self, name: str) -> Any:
        """A column by its own name. The reference also answers to its usual other names."""
        value = self.task.column(name)
        if value is None and name == "question":
            return self.task.question or None
        if value is None and kind_named(name):
            return media_column(self.task, name)
        return self.task.reference if value is None and name in REFERENCE_NAMES else value

    def details(self, name: str) -> Any:
        """The row's table of extra information, or else the row itself."""
        own = self.task.fields.get(name)
        return own if own is not None else {"question": self.task.question, **self.task.fields}


@dataclass(frozen=True)
class Convention:
    """How one trainer calls a function. Parameters not listed here are columns or options."""

    per_row: Mapping[str, Callable[[FunctionInput], Any]]
    per_call: Mapping[str, Callable[[FunctionInput], Any]] = field(default_factory=dict)
    # By parameter, the column that it requires.
    needs: Mapping[str, str] = field(default_factory=dict)
    # What one call scores. Beyond one row, each argument of `per_row` is a list.
    scope: Literal["row", "group", "batch"] = "row"
    # Arguments that are passed only to a parameter of their name, never to `**kwargs`.
    by_name_only: Collection[str] = ()
    passes_columns: bool = True
    passes_nulls: bool = False  # a row may lack some of the columns that the function names
    knows_messages: bool = False


class _PlainParser:
    """Stands in for verifiers' default parser, which takes the whole reply as the answer."""

    def parse(self, text: str) -> str:
        return text

    def parse_answer(self, completion: Any) -> str | None:
        if isinstance(completion, str):
            return completion
        replies = self.get_assistant_messages(completion)
        return replies[-1]["content"] if replies else None

    def _said_by(self, role: str, completion: list[Message]) -> list[Message]:
        return [turn for turn in completion if turn["role"] == role]

    get_assistant_messages = partialmethod(_said_by, "assistant")
    get_system_messages = partialmethod(_said_by, "system")
    get_tool_messages = partialmethod(_said_by, "tool")
    get_user_messages = partialmethod(_said_by, "user")


def _ignore(*logged: Any, **named: Any) -> None:
    """Stands in for TRL's logging callbacks."""


def _verifiers_state(row: FunctionInput) -> dict[str, Any]:
    return {
        "prompt": row.prompt,
        "completion": row.completion(verifiers_messages),
        "answer": row.task.reference,
        "info": row.details("info"),
        "is_truncated": row.rollout.truncated,
    }


def _plural(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}s": value for name, value in arguments.items()}


# These names are prefixed because data sets have columns called `answer` and `reasoning`.
_PIECES: dict[str, Callable[[FunctionInput], Any]] = {
    "response_answer": lambda row: row.response.answer.strip(),
    "response_reasoning": lambda row: row.response.reasoning,
    "response_calls": lambda row: list(row.response.calls),
    "response_image": lambda row: row.frames[len(row.frames) // 2].image(),
    "response_frames": lambda row: [frame.image() for frame in row.frames],
}
_VERL: dict[str, Callable[[FunctionInput], Any]] = {
    "data_source": lambda row: row.column("data_source") or row.task.source,
    "solution_str": lambda row: row.solution,
    "ground_truth": lambda row: row.task.reference,
    "extra_info": lambda row: row.details("extra_info"),
}
_VERIFIERS: dict[str, Callable[[FunctionInput], Any]] = {
    "prompt": lambda row: row.prompt,
    "completion": lambda row: row.completion(verifiers_messages),
    "answer": lambda row: row.task.reference,
    "state": _verifiers_state,
    "info": lambda row: row.details("info"),
    "task": lambda row: row.column("task") or row.task.source,
}

CONVENTIONS: Mapping[ConventionName, Convention] = {
    "simple": Convention(
        {
            "response": lambda row: row.whole_text,
            "reference": lambda row: row.task.reference,
            "prompt": lambda row: row.plain_prompt,
            "rollout": lambda row: row.rollout,
            **_PIECES,
        },
        by_name_only=_PIECES.keys(),
        needs={"reference": "reference", "prompt": "prompt"},
    ),
    "trl": Convention(
        {
            "prompts": lambda row: row.prompt,
            "completions": lambda row: row.completion(trl_messages),
            "completion_ids": lambda row: list(row.rollout.token_ids),
            ENVIRONMENTS: lambda row: row.rollout.environment and row.rollout.environment.instance,
        },
        per_call={
            "trainer_state": lambda row: SimpleNamespace(
                global_step=row.rollout.policy_version, max_steps=row.steps
            ),
            "log_extra": lambda row: _ignore,
            "log_metric": lambda row: _ignore,
        },
        scope="batch",
        by_name_only=("prompt", "completion", ENVIRONMENTS),
        passes_nulls=True,
        knows_messages=True,
    ),
    "verl": Convention(_VERL, needs={"ground_truth": "reference"}, passes_columns=False),
    "verl-batch": Convention(
        _plural(_VERL), needs={"ground_truths": "reference"}, scope="batch", passes_columns=False
    ),
    "openrlhf": Convention(
        {
            "queries": lambda row: row.prompt_text + row.rollout.text,
            "prompts": lambda row: row.prompt_text,
            "labels": lambda row: row.task.reference,
        },
        scope="batch",
        passes_columns=False,
    ),
    "verifiers": Convention(
        _VERIFIERS,
        per_call={"parser": lambda row: _PlainParser()},
        needs={"answer": "reference"},
        knows_messages=True,
    ),
    "verifiers-group": Convention(
        _plural(_VERIFIERS),
        per_call={"parser": lambda row: _PlainParser()},
        needs={"answers": "reference"},
        scope="group",
        passes_columns=False,
        knows_messages=True,
    ),
}

SEES_RESPONSE = frozenset({"response", "rollout", *_PIECES})

# Parameter names that identify a convention. The first match wins.
_SIGNATURES: tuple[tuple[ConventionName, set[str]], ...] = (
    ("simple", {*SEES_RESPONSE}),
    ("verl", {"solution_str"}),
    ("verl-batch", {"solution_strs"}),
    ("openrlhf", {"queries"}),
    ("verifiers-group", {"states", "infos"}),
    ("trl", {"completions", "completion_ids", "prompts", ENVIRONMENTS}),
    ("simple", {"reference"}),
    ("verifiers", {"completion", "state"}),
)


def recognise(parameters: Collection[str]) -> ConventionName:
    """The convention that a function with these parameters was written for."""
    if {"completions", "answers"} <= set(parameters):
        return "verifiers-group"
    return next((name for name, names in _SIGNATURES if not names.isdisjoint(parameters)), "simple")
