"""The server and its routes. The reward is fixed at the start, so no request can load another."""

import asyncio
import contextlib
import json
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, model_validator

import rewardsmith
from rewardsmith.core.content import media_within
from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import media_in
from rewardsmith.core.records import Task
from rewardsmith.core.scheduler import run_into
from rewardsmith.core.secrets import mask_secrets
from rewardsmith.core.text import excerpt
from rewardsmith.integrations.openrlhf import OpenRlhfReward
from rewardsmith.integrations.server.gate import OPENRLHF_ROUTE, Gate
from rewardsmith.integrations.server.hosting import HostedReward, has_context, host_reward
from rewardsmith.integrations.server.settings import ServeSettings
from rewardsmith.remote.http import is_loopback, read_secret
from rewardsmith.remote.protocol import (
    MAX_ROWS,
    TOKEN_VARIABLE,
    ContextReply,
    ScoreReply,
    ScoreRequest,
    ServerInfo,
    TaskRow,
    write_score,
)

_SHUTDOWN_SECONDS = 2


class OpenRlhfRequest(BaseModel):
    query: list[str] = Field(max_length=MAX_ROWS, fail_fast=True)
    prompts: list[str] = Field(max_length=MAX_ROWS, fail_fast=True)
    labels: list[Any] | None = Field(default=None, max_length=MAX_ROWS)

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not len(self.query) == len(self.prompts) == len(self.labels or self.query):
            raise ValueError("query, prompts and labels must be equally long")
        return self


class OpenRlhfReply(BaseModel):
    rewards: list[float]
    scores: list[float] = Field(description="The rewards, clipped to the range 0 to 1.")
    extra_logs: dict[str, list[float]]


def create_app(reward: HostedReward, settings: ServeSettings, token: str | None) -> FastAPI:
    app = FastAPI(title="rewardsmith", version=rewardsmith.__version__, redoc_url=None)
    app.add_middleware(Gate, settings=settings, token=token)
    app.exception_handler(RequestValidationError)(_explain_invalid)
    app.exception_handler(InputError)(_explain_unreadable)
    name = mask_secrets(settings.reward.name).rpartition("/")[2]  # clients need not see its folder
    openrlhf = OpenRlhfReward(reward, name=name, fallback=settings.fallback)
    threads = asyncio.Semaphore(reward.threads)

    async def in_thread(work: Callable[[], Any]) -> Response:
        async with threads:
            return await asyncio.wrap_future(_start(lambda: _json(work())))

    @app.post("/score", response_model=ScoreReply)
    async def score(request: ScoreRequest) -> Response:
        """Score a batch. A row that fails has a status and a reason, and the rest are scored."""

        def work() -> dict[str, Any]:
            groups = request.groups()
            for group in groups:
                _check_media(group.task, settings)
            scored = reward.score_groups(groups)
            return {"scores": [write_score(score) for scores in scored for score in scores]}

        return await in_thread(work)

    @app.post("/context", response_model=ContextReply)
    async def context(row: TaskRow) -> Response:
        """What only the reward knows of a task, for the client to add to the prompt."""

        def work() -> dict[str, Any]:
            _check_media(task := row.task(), settings)
            return {"context": reward.context(task)}

        return await in_thread(work)

    @app.post(OPENRLHF_ROUTE, response_model=OpenRlhfReply)
    async def get_reward(request: OpenRlhfRequest) -> Response:
        """Score for OpenRLHF. Each query's prompt is taken off before the reward sees it."""
        labels = request.labels or [None] * len(request.query)
        return await in_thread(lambda: openrlhf.results(request.query, request.prompts, labels))

    @app.get("/info")
    async def info() -> ServerInfo:
        """Which reward this is, and what it needs."""
        limit = settings.max_request_bytes
        return ServerInfo(
            reward=name,
            columns=sorted(reward.columns),
            optional_columns=sorted(reward.optional_columns),
            reads_task=reward.reads_task,
            is_relative=reward.is_relative,
            has_context=has_context(reward.inner),
            max_request_bytes=limit,
        )

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers at once, however busy the server is."""
        return {"status": "ok"}

    return app


def _check_media(task: Task, settings: ServeSettings) -> None:
    """A small file can decode to gigabytes. Only what the request itself holds is ever opened."""
    for media in (*media_in(task.prompt), *media_within(task.fields)):
        if media.kind != "file" and isinstance(media.held, bytes | tuple):
            media.check(settings.max_pixels, settings.max_seconds)


def _start(work: Callable[[], Response]) -> Future[Response]:
    """Work on a daemon thread. A pool's thread would hold up the exit until a hang's deadline."""
    future: Future[Response] = Future()
    future.set_running_or_notify_cancel()
    threading.Thread(target=run_into, args=(future, work), daemon=True).start()
    return future


async def _explain_invalid(request: Request, error: RequestValidationError) -> Response:
    """The first fault alone. FastAPI's own reply would echo the whole input."""
    fault = error.errors()[0]
    place = excerpt(".".join(map(str, fault["loc"])))
    return _json({"detail": f"{place}: {fault['msg']}"}, status=422)


async def _explain_unreadable(request: Request, error: InputError) -> Response:
    return _json({"detail": str(error)}, status=422)


def _json(content: Any, status: int = 200) -> Response:
    # ASCII escapes carry half an emoji, as a cut-off response leaves, where UTF-8 cannot.
    return Response(json.dumps(content), status, media_type="application/json")


def run_server(settings: ServeSettings, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C or SIGTERM. `announce` gets the URL once connections are accepted."""
    token = read_secret(TOKEN_VARIABLE)
    _check_exposure(settings, token)
    with host_reward(settings) as reward, _listen(settings.host, settings.port) as listener:
        config = uvicorn.Config(
            create_app(reward, settings, token),
            access_log=False,  # it would print the token in OpenRLHF's URL
            log_level="warning",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        with contextlib.suppress(KeyboardInterrupt):
            announce(f"http://{host}:{listener.getsockname()[1]}")
            uvicorn.Server(config).run([listener])


def _check_exposure(settings: ServeSettings, token: str | None) -> None:
    if not (is_loopback(settings.host) or token or settings.allow_unauthenticated):
        raise InputError(
            f"other machines could reach {settings.host!r}: put a secret in {TOKEN_VARIABLE}, "
            "or pass --allow-unauthenticated"
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}, port {port}: {cause}") from error
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
