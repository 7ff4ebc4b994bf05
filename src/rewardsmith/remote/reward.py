"""A reward that `rewardsmith serve` computes somewhere else."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from rewardsmith.core.codecs import mime_type
from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Group, Score, Task
from rewardsmith.core.reward import Reward
from rewardsmith.core.scheduler import map_in_threads
from rewardsmith.core.settings import Seconds
from rewardsmith.remote.http import Connection, RequestError, checked_url
from rewardsmith.remote.protocol import (
    MAX_ROWS,
    TOKEN_VARIABLE,
    ContextReply,
    ServerInfo,
    read_scores,
    write_rows,
    write_task,
)

_ENVELOPE = b'{"rows":[%b]}'


@dataclass
class _Batch:
    rows: list[bytes] = field(default_factory=list)
    size: int = len(_ENVELOPE)


class RemoteReward(Reward):
    """The reward behind a server's URL. An outage gives rows the status `error`, never a zero."""

    def __init__(
        self,
        url: str,
        *,
        timeout: Seconds = 600.0,
        retries: NonNegativeInt = 4,
        batch_size: Annotated[int, Field(gt=0, le=MAX_ROWS)] = 256,
        connections: PositiveInt = 4,
    ) -> None:
        self.url = (
            checked_url(url, TOKEN_VARIABLE).removesuffix("/score").removesuffix("/get_reward")
        )
        self._connection = Connection(self.url, TOKEN_VARIABLE, timeout, retries)
        self.batch_size = batch_size
        self.connections = connections
        self._info = self._ask_info()

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(self._info.columns)

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset(self._info.optional_columns)

    @property
    def reads_task(self) -> bool:
        return self._info.reads_task

    @property
    def is_relative(self) -> bool:
        return self._info.is_relative

    def context(self, task: Task) -> str:
        if not self._info.has_context:  # or loading the data would take a request for each row
            return ""
        try:
            reply = self._connection.request("POST", "/context", _encode(write_task(task)))
            return ContextReply.model_validate_json(reply).context
        except (RequestError, ValueError) as error:
            cause = error if isinstance(error, RequestError) else "sent no context for a task"
            raise InputError(f"{self.url} {cause}") from error

    def score_groups(self, groups: Sequence[Group]) -> list[list[Score]]:
        replies = map_in_threads(self._score, list(self._batches(groups)), self.connections)
        scores = (score for reply in replies for score in reply)
        return [[next(scores) for _ in group.rollouts] for group in groups]

    def close(self) -> None:
        self._connection.close()

    def _ask_info(self) -> ServerInfo:
        try:
            return ServerInfo.model_validate_json(self._connection.request("GET", "/info"))
        except (RequestError, ValueError) as error:
            self.close()
            cause = error if isinstance(error, RequestError) else "is not a rewardsmith server"
            raise InputError(f"{self.url} {cause}") from error

    def _batches(self, groups: Sequence[Group]) -> Iterator[_Batch]:
        """Requests within the server's limits. A group is never split."""
        batch = _Batch()
        for place, group in enumerate(groups):
            rows = [_encode(row) for row in write_rows(group, f"{group.id}/{place}")]
            size = sum(len(row) + 1 for row in rows)
            too_many = len(batch.rows) + len(rows) > self.batch_size
            if batch.rows and (too_many or batch.size + size > self._info.max_request_bytes):
                yield batch
                batch = _Batch()
            batch.rows += rows
            batch.size += size
        if batch.rows:
            yield batch

    def _score(self, batch: _Batch) -> list[Score]:
        try:
            reply = self._connection.request("POST", "/score", _ENVELOPE % b",".join(batch.rows))
            scores = read_scores(json.loads(reply))
            if len(scores) == len(batch.rows):
                return scores
            cause = f"sent {len(scores)} scores for {len(batch.rows)} rows"
        except RequestError as error:
            cause = str(error)
        except ValueError:
            cause = "sent something other than scores"
        return [Score.error(f"{self.url} {cause}")] * len(batch.rows)


def _encode(row: dict[str, Any]) -> bytes:
    return json.dumps(row, default=_as_json, skipkeys=True, separators=(",", ":")).encode()


def _as_json(value: Any) -> Any:
    """Arrays travel as lists and media as data URLs. Whatever else JSON lacks travels as text."""
    if isinstance(value, Media):
        return (
            value.source if value.kind == "file" else {"type": value.kind, value.kind: _sent(value)}
        )
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _sent(media: Media) -> Any:
    """A row may name any file of the user's. One that is no picture or clip stays here."""
    held = media.held
    if isinstance(held, tuple):
        return media.frames()
    if isinstance(held, Path):
        return media.data_url if held.is_file() and mime_type(media.data) else held.name
    return media.data_url if isinstance(held, bytes) else held
