"""The sandbox as its users see it: a pool of warm servers that grows with demand."""

import contextlib
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rewardsmith.core.errors import InputError
from rewardsmith.core.limits import usable_cores
from rewardsmith.core.scheduler import map_in_threads
from rewardsmith.core.text import excerpt
from rewardsmith.sandbox.guest.channel import ChannelError
from rewardsmith.sandbox.guest.plain import NotPlainError
from rewardsmith.sandbox.process import Process
from rewardsmith.sandbox.records import Isolation, Limits, Outcome, ProgramError, SandboxError
from rewardsmith.sandbox.server import PROGRAMS, Blueprint, Server
from rewardsmith.sandbox.view import build_view

Item = TypeVar("Item")
Result = TypeVar("Result")
Files = Mapping[str, str | bytes]

_OPT_OUT = "To run model-written code unprotected, set the reward's option isolation=none."
logger = logging.getLogger(__name__)
_FILES_PER_WORKER = 16


class Sandbox(contextlib.AbstractContextManager["Sandbox"]):
    """Runs programs in isolation. It starts on first use, and any thread may use it.

    A program sees the standard library, the installed distributions in `packages` with their
    requirements, and `paths`, all read-only. `preload` names modules to import once rather than in
    every program. `modules` names guest code for `start`. A server loads each with its imports,
    and calls any `warm_up` that they have.
    """

    def __init__(
        self,
        limits: Limits | None = None,
        *,
        isolation: Isolation = "auto",
        packages: Iterable[str] = (),
        preload: Iterable[str] = (),
        paths: Iterable[str | Path] = (),
        modules: Iterable[str] = (),
    ):
        self.limits = limits or Limits()
        self._asked = isolation
        view = build_view(tuple(packages), paths)
        self._blueprint = Blueprint(view, tuple(modules), tuple(preload), self.limits)
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._found: Isolation | None = None
        self._servers: list[Server] = []
        self._idle: list[Server] = []

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("limits", "_asked", "_blueprint")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def check(self) -> Isolation:
        """The isolation in use. Raises `InputError` if this machine has none to offer."""
        with self._lock:
            if self._found is None:
                self._found, server = _first_server(self._blueprint, self._asked)
                self._servers.append(server)
                self._idle.append(server)
            return self._found

    def run_python(
        self, source: str, *, stdin: str | bytes = b"", files: Files | None = None
    ) -> Outcome:
        """Run a script as `__main__`, in a folder that holds only `files`."""
        return self._run("run_script", stdin, {"source": source, "files": dict(files or {})})

    def run_command(
        self,
        command: Sequence[str | Path],
        *,
        stdin: str | bytes = b"",
        files: Files | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Run a program from one of `paths`, named in full. It may start threads only."""
        if not os.access(command[0], os.X_OK):
            raise SandboxError(f"{command[0]} is not an executable file")
        job = {"command": [*map(str, command)], "files": dict(files or {}), "env": dict(env or {})}
        return self._run("run_command", stdin, job)

    def call(self, source: str, function: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Load a module afresh and call one of its functions. Plain data goes in and comes out."""
        job = [source, function, arguments, keywords]
        reply, outcome = self.exchange(f"{PROGRAMS}:run_function", job)
        match reply:
            case ["raised", str(message)]:
                raise ProgramError(f"the program raised {excerpt(message, 200)}")
            case _ if outcome.exceeded:
                raise ProgramError(f"the program {outcome.failure}")
            case ["returned", value]:
                return value
        raise ProgramError("the program returned something that is not plain data")

    def exchange(self, entry: str, job: Any, blobs: Iterable[bytes] = ()) -> tuple[Any, Outcome]:
        """Start a guest, send it a job and any raw bytes, and take its one reply.

        Raises `ProgramError` if it gives none.
        """
        timeout = self.limits.wall_limit
        with self.start(entry) as process:
            try:
                process.channel.send(job, timeout)
                for blob in blobs:
                    process.channel.send_bytes(blob, timeout)
                reply = process.channel.receive(timeout)
            except NotPlainError as error:
                raise ProgramError(f"the program cannot be given its arguments: {error}") from None
            except TimeoutError:
                raise ProgramError("the program exceeded the time limit") from None
            except ChannelError as error:
                raise ProgramError(process.stop().explain_silence(str(error))) from None
            return reply, process.stop()

    def start(self, *entries: str, stdin: str | bytes = b"") -> Process:
        """Call a guest `module:function`, or a module's `serve`, with its `Channel`.

        A second entry runs as the first's companion: a process of its own, in the same folder.
        """
        data = stdin.encode(errors="replace") if isinstance(stdin, str) else stdin
        server = self._acquire()
        release = functools.partial(self._release, server)
        return Process(server, entries, self.limits, data, release)

    def close(self) -> None:
        """End every server and program. The sandbox starts again if it is used again."""
        with self._lock:
            servers, self._servers, self._idle = self._servers, [], []
        for server in servers:
            server.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, function: str, stdin: str | bytes, job: dict[str, Any]) -> Outcome:
        with self.start(f"{PROGRAMS}:{function}", stdin=stdin) as process:
            with contextlib.suppress(ChannelError):  # the outcome tells why it is gone
                process.channel.send(job)
            return process.wait()

    def _acquire(self) -> Server:
        isolation = self.check()
        with self._lock:
            while self._idle:
                server = self._idle.pop()
                # An idle server has nothing to say, so a readable socket means that it has died.
                if server.close.alive and not server.control.ready(0):
                    return server
                server.close()
        server = Server(self._blueprint, isolation)
        with self._lock:
            self._servers = [*(other for other in self._servers if other.close.alive), server]
        return server

    def _release(self, server: Server) -> None:
        with self._lock:
            self._idle.append(server)


def _first_server(blueprint: Blueprint, asked: Isolation) -> tuple[Isolation, Server]:
    """Finds the strongest isolation that this machine offers, by starting a server in it."""
    if sys.platform != "linux":
        raise InputError("running model-written code needs Linux; a container or WSL 2 will do")
    choices: list[Isolation] = ["bubblewrap", "landlock"] if asked == "auto" else [asked]
    problems: list[str] = []
    for isolation in choices:
        try:
            server = Server(blueprint, isolation)
        except SandboxError as error:
            problems.append(str(error).removeprefix("the sandbox failed: ").rstrip("."))
            continue
        if problems:
            _say_once(f"Programs are isolated by Landlock and seccomp alone: {problems[0]}.")
        if isolation == "none":
            _say_once("isolation=none: programs can reach your files and the network.")
        return isolation, server
    causes = "; ".join(dict.fromkeys(problems))
    if asked == "none":
        raise SandboxError(f"the sandbox failed: {causes}")
    raise InputError(f"cannot isolate programs on this machine: {causes}. {_OPT_OUT}")


@functools.cache
def _say_once(notice: str) -> None:
    logger.warning(notice)


def map_on_all_cores(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int | None = None
) -> list[Result]:
    """Apply a function that waits on a sandbox to each item, with one thread per usable core."""
    most = min(usable_cores(), os.sysconf("SC_OPEN_MAX") // _FILES_PER_WORKER)
    return map_in_threads(function, items, workers or max(1, most))
