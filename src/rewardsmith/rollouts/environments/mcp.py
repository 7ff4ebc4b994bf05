"""The tools of MCP servers: started as commands, or reached by streamable HTTP or SSE."""

import base64
import json
import os
import shlex
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat

from rewardsmith.core.awaiting import KeptOpen
from rewardsmith.core.content import Media
from rewardsmith.core.errors import InputError, RewardsmithError, describe, require
from rewardsmith.core.limits import usable_cores
from rewardsmith.core.prompts import as_content
from rewardsmith.core.settings import as_list, validate
from rewardsmith.rollouts.environments.protocol import Prototype
from rewardsmith.rollouts.environments.tools import ErrorText, SchemaTool, Tool, Toolbox

_CONNECTION_CLOSED = -32000  # JSON-RPC's code
_STARTS = threading.Semaphore(usable_cores())  # dozens of programs that start at once all time out


class _Address(BaseModel):
    """An entry of `mcpServers`. Such files have other programs' keys too, which are ignored."""

    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    type: str = ""
    disabled: bool = False


def mcp_tools(
    *,
    command: str | None = None,
    url: str | None = None,
    config: Path | None = None,
    env: dict[str, str] | None = None,
    headers: dict[str, str] | None = None,
    only: Annotated[Sequence[str], BeforeValidator(as_list)] = (),
    timeout: PositiveFloat = 60.0,
    per_rollout: bool | None = None,
) -> list[Tool]:
    """The tools of an MCP server, or of each in a file of `mcpServers`."""
    if [command, url, config].count(None) != 2:
        raise InputError("the tool mcp needs one of tools.mcp.command, .url and .config")
    require("mcp", extra="mcp")
    program, *arguments = shlex.split(command or "") or [""]
    given = _Address(command=program, args=arguments, env=env or {}, url=url, headers=headers or {})
    addresses = _read_config(config) if config else {command or url or "": given}
    tools: list[Tool] = []
    with ExitStack() as on_error:
        for name, address in addresses.items():
            on_error.callback((server := _Server(name, address, timeout)).close)
            listed = [tool for tool in server.list_tools() if not only or tool["name"] in only]
            is_shared = all(map(_is_read_only, listed)) if per_rollout is None else not per_rollout
            if not (listed and is_shared):
                server.close()
            session = (_SharedSession if is_shared else _OwnSession)(server, listed)
            tools += session.tools(Prototype(name, session))
        if missing := {*only} - {tool.name for tool in tools}:
            raise InputError(f"tools.mcp.only: no server has a tool {min(missing)!r}")
        if not tools:
            raise InputError(f"the MCP server {', '.join(addresses)} offers no tools")
        on_error.pop_all()
    return tools


def _is_read_only(tool: Mapping[str, Any]) -> bool:
    return bool((tool.get("annotations") or {}).get("readOnlyHint"))


def tool_output(result: Mapping[str, Any]) -> Any:
    """The result of an MCP call, as a tool's output."""
    parts = [*map(_part, result["content"])]
    if any(isinstance(part, Media) for part in parts):
        return as_content(parts)
    structured = result.get("structuredContent") or result.get("structured_content")
    text = "\n".join(parts) if parts or not structured else json.dumps(structured)
    if not result.get("isError"):
        return text
    return ErrorText(text if text.startswith("Error") else f"Error: {text}")


def _part(block: Mapping[str, Any]) -> Any:
    if block["type"] in ("image", "audio"):
        return Media(block["type"], base64.b64decode(block["data"]))
    held = block.get("resource") or block
    return held.get("text") or str(held.get("uri") or "")


class _Server:
    """A connection, made when it is first needed."""

    def __init__(self, name: str, address: _Address, timeout: float) -> None:
        self._name, self._address, self._timeout = name, address, timeout
        self._connection: KeptOpen[Any] | None = None

    def list_tools(self) -> Any:
        try:
            connection = self._connect()
            return connection.run(_list_tools(connection.value), self._timeout)
        except Exception as error:
            raise InputError(f"the MCP server {self._name} fails: {describe(error)}") from error

    def call(self, name: str, /, **arguments: Any) -> Any:
        """A server that refuses a call, or is slow, tells the model. One that is gone is broken."""
        try:
            connection = self._connect()
            result = connection.run(connection.value.call_tool(name, arguments), self._timeout)
        except Exception as error:
            code = getattr(getattr(error, "error", None), "code", _CONNECTION_CLOSED)
            if code != _CONNECTION_CLOSED or (isinstance(error, TimeoutError) and self._connection):
                return ErrorText(f"Error: {error}")
            raise RewardsmithError(f"the MCP server {self._name}: {describe(error)}") from error
        return tool_output(result.model_dump(mode="json", by_alias=True))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connect(self) -> KeptOpen[Any]:
        if self._connection is None:
            with _STARTS:
                self._connection = KeptOpen(_session(self._address), self._timeout)
        return self._connection


class _SharedSession(Toolbox):
    """All rollouts call one server, in one session."""

    shared: tuple[str, ...] = ("_server", "_listed")
    keeps_time = True

    def __init__(self, server: _Server, listed: Sequence[Mapping[str, Any]]) -> None:
        self._server, self._listed = server, listed

    def tools(self, owner: Prototype) -> list[Tool]:
        listed = self._listed
        return [SchemaTool(t["name"], t["description"], t["inputSchema"], owner) for t in listed]

    def method(self, name: str) -> Callable[..., Any]:
        return partial(self._server.call, name)


class _OwnSession(_SharedSession):
    """Each rollout that makes a call has a session of its own, and starts a command anew."""

    shared = ("_listed",)

    def close(self) -> None:
        self._server.close()


def _read_config(path: Path) -> dict[str, _Address]:
    try:
        table = json.loads(path.read_text(encoding="utf-8-sig"))
        servers = dict(table.get("mcpServers") or table["servers"])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is not JSON with `mcpServers`: {describe(error)}") from error
    read = {n: validate(_Address, _expanded(s), prefix=f"{path}: {n}.") for n, s in servers.items()}
    for name, address in read.items():
        if not (address.command or address.url):
            raise InputError(f"{path}: the server {name} has neither a command nor a url")
    return {name: address for name, address in read.items() if not address.disabled}


def _expanded(value: Any) -> Any:
    """With `${NAME}` filled in from the environment, where such files keep their secrets."""
    if isinstance(value, dict):
        return {key: _expanded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(_expanded, value)]
    return os.path.expandvars(value) if isinstance(value, str) else value


@asynccontextmanager
async def _session(address: _Address) -> AsyncIterator[Any]:
    from mcp import ClientSession, StdioServerParameters, stdio_client
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared._httpx_utils import create_mcp_http_client

    async with AsyncExitStack() as stack:
        if not address.url:
            program = address.model_dump(include={"command", "args", "env", "cwd"})
            transport = stdio_client(StdioServerParameters(**program), sys.__stderr__ or sys.stderr)
        elif address.type == "sse":
            transport = sse_client(address.url, address.headers)
        else:
            client = await stack.enter_async_context(create_mcp_http_client(address.headers))
            transport = streamable_http_client(address.url, http_client=client)
        read, write, *_ = await stack.enter_async_context(transport)
        session = await stack.enter_async_context(ClientSession(read, write))
        await session.initialize()
        yield session


async def _list_tools(session: Any) -> list[dict[str, Any]]:
    from mcp.types import PaginatedRequestParams

    tools: list[dict[str, Any]] = []
    following = None
    while True:
        page = (await session.list_tools(params=following)).model_dump(by_alias=True)
        tools += page["tools"]
        if not page["nextCursor"]:
            return tools
        following = PaginatedRequestParams(cursor=page["nextCursor"])
