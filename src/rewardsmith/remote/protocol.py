"""What a reward server and its clients send each other."""

import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import groupby
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rewardsmith.core.content import Media
from rewardsmith.core.names import ANY_COLUMN
from rewardsmith.core.reasoning import THINK
from rewardsmith.core.records import Abstention, Call, Group, Rollout, Score, StopReason, Task, Turn
from rewardsmith.core.responses import rollout_of_messages
from rewardsmith.core.secrets import mask_secrets

MAX_ROWS = 10_000
TOKEN_VARIABLE = "REWARDSMITH_TOKEN"


class Sampled(BaseModel):
    """What a response's text does not say. It has a key of its own, so that it hides no column."""

    opened: bool | str | None = Field(
        default=None,
        description="The marker of reasoning that the chat template ends in; true is `<think>`.",
    )
    calls: Annotated[tuple[Call, ...], Field(fail_fast=True)] = ()
    turns: Annotated[tuple[Turn, ...], Field(fail_fast=True)] = ()
    failure: str = ""
    length: int | None = Field(default=None, description="In tokens, if there are no `token_ids`.")


class TaskRow(BaseModel):
    """A task. Its other columns go beside these, or under `fields`."""

    model_config = ConfigDict(extra="allow")

    reference: Any = None
    prompt: str | list[dict[str, Any]] = ""
    id: Any = ""
    source: str = ""
    fields: dict[str, Any] = Field(default_factory=dict)

    def task(self) -> Task:
        sent = {**(self.model_extra or {}), **self.fields}
        columns = {name: _with_media(value) for name, value in sent.items()}
        return Task(self.prompt, self.reference, self.id, self.source, columns)


class ScoreRow(TaskRow):
    """One response and its task. The task's other columns go beside these, or under `fields`."""

    response: str | list[dict[str, Any]] = Field(
        description="Text, or messages with any `reasoning_content`, `tool_calls` and tool turns."
    )
    group: int | str | None = Field(
        default=None,
        description="Adjacent rows of one group answer the same task, and are scored together.",
    )
    token_ids: Annotated[tuple[int, ...], Field(fail_fast=True)] = ()
    stop_reason: StopReason = "end"
    token_limit: int | None = None
    sampled: Sampled = Sampled()

    @field_validator("response", mode="plain", json_schema_input_type=str | list[dict[str, Any]])
    @classmethod
    def _text_or_reply(cls, response: Any) -> Any:
        is_reply = isinstance(response, list) and all(isinstance(m, dict) for m in response)
        if isinstance(response, str) or (
            is_reply and response and response[0].get("role") == "assistant"
        ):
            return response
        raise ValueError("expected text, or messages that begin with the assistant's")

    def rollout(self) -> Rollout:
        known, response = self.sampled, self.response
        said = Rollout(response) if isinstance(response, str) else rollout_of_messages(response)
        opened = known.opened
        if isinstance(opened, bool):
            opened = THINK if opened else ""
        return replace(
            said,
            opened=opened,
            calls=known.calls or said.calls,
            turns=known.turns or said.turns,
            failure=known.failure,
            reported_length=known.length,
            token_ids=self.token_ids,
            stop_reason=self.stop_reason,
            token_limit=self.token_limit,
        )


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: list[ScoreRow] = Field(max_length=MAX_ROWS, fail_fast=True)

    def groups(self) -> list[Group]:
        groups = []
        for name, adjacent in groupby(self.rows, key=lambda row: row.group):
            rows = list(adjacent)
            for members in [[row] for row in rows] if name is None else [rows]:
                rollouts = tuple(row.rollout() for row in members)
                groups.append(Group(members[0].task(), rollouts, "" if name is None else str(name)))
        return groups


class ScoreReply(BaseModel):
    """One score per row, in order."""

    scores: list[Score]


class ContextReply(BaseModel):
    context: str = Field(description="What the model must be shown, such as a database's tables.")


class ServerInfo(BaseModel):
    reward: str
    columns: list[str] = Field(description="What each row must hold besides the response.")
    optional_columns: list[str] = [ANY_COLUMN]
    reads_task: bool = True
    is_relative: bool = Field(default=False, description="Whether it compares a group's responses.")
    has_context: bool = Field(default=False, description="Whether `/context` may have any text.")
    max_request_bytes: int


def _with_media(value: Any) -> Any:
    """A part that holds a data URL, as `Media`. A path would be the server's: it stays text."""
    match value:
        case [{"type": str()}, *_]:
            return [*map(_with_media, value)]
        case {"type": "image" | "audio" | "frames" as kind} if "data:" in str(value.get(kind))[:40]:
            return Media(kind, value)
    return value


def write_task(task: Task) -> dict[str, Any]:
    """The task as a `TaskRow`."""
    return {
        "reference": task.reference,
        "prompt": task.prompt,
        "id": task.id,
        "source": task.source,
        "fields": dict(task.fields),
    }


def write_rows(group: Group, name: str) -> Iterable[dict[str, Any]]:
    """The group as `ScoreRow`s. The server reads a group's task from its first row."""
    for place, rollout in enumerate(group.rollouts):
        yield {
            "response": rollout.text,
            "group": name,
            "token_ids": rollout.token_ids,
            "stop_reason": rollout.stop_reason,
            "token_limit": rollout.token_limit,
            **({"sampled": sampled} if (sampled := _write_sampled(rollout)) else {}),
            **(write_task(group.task) if place == 0 else {}),
        }


def _write_sampled(rollout: Rollout) -> dict[str, Any]:
    known = {
        "calls": [asdict(call) for call in rollout.calls],
        "turns": [asdict(replace(turn, media=())) for turn in rollout.turns],
        "failure": rollout.failure,
        "length": rollout.reported_length,
    }
    opened = {} if rollout.opened is None else {"opened": rollout.opened}
    return opened | {name: value for name, value in known.items() if value}


def read_scores(reply: Any) -> list[Score]:
    scores = ScoreReply.model_validate(reply).scores
    return [
        Abstention.unscorable(score.reason) if written.get("abstains") else score
        for score, written in zip(scores, reply["scores"], strict=True)
    ]


def write_score(score: Score) -> dict[str, Any]:
    """A score as JSON data. Plain types are forced, since a user's code may have built it."""
    return {
        "value": None if score.value is None else float(score.value),
        "correct": None if score.correct is None else bool(score.correct),
        "status": score.status,
        "answer": None if score.answer is None else str(score.answer),
        "reason": mask_secrets(str(score.reason)),
        "kind": score.kind,
        **({"abstains": True} if isinstance(score, Abstention) else {}),
        "parts": {name: float(part) for name, part in score.parts.items() if math.isfinite(part)},
        "step_values": list(map(float, score.step_values)),
        "step_ends": list(map(int, score.step_ends)),
        "token_values": list(map(float, score.token_values)),
    }
