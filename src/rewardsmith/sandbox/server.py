"""Starts a warm server, inside bubblewrap where it can, and talks to it."""

import contextlib
import functools
import importlib.util
import marshal
import os
import shutil
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from rewardsmith.core.text import excerpt
from rewardsmith.sandbox.guest.channel import Channel, ChannelError
from rewardsmith.sandbox.guest.folder import remove
from rewardsmith.sandbox.records import Isolation, Limits, SandboxError, last_line
from rewardsmith.sandbox.syscalls import compile_filter
from rewardsmith.sandbox.view import View

_SERVER, PROGRAMS = "rewardsmith.sandbox.guest.server", "rewardsmith.sandbox.guest.programs"
# The server's code arrives over its socket, so that none of the project's files is visible inside.
# The last module is the one to run.
_BOOTSTRAP = """
import marshal, sys
with open(int(sys.argv[1]), "rb", closefd=False) as control:
    modules, setup = marshal.load(control)
for name, code in modules.items():
    sys.modules[name] = type(sys)(name)
    exec(code, vars(sys.modules[name]))
sys.modules["__bootstrap__"] = sys.modules["__main__"]  # keeps it alive once a program replaces it
sys.modules[name].main(int(sys.argv.pop()), setup)
"""
# Not /tmp, where the caller may keep Python or a path to be shown.
_FOLDER = "/sandbox"
# A server runs nothing untrusted, so only a fault makes it this slow to answer.
_REPLY_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Blueprint:
    """What every server of one sandbox is made from."""

    view: View
    modules: tuple[str, ...]
    preload: tuple[str, ...]
    limits: Limits

    def setup(self, isolation: Isolation, syscall_filter: bytes, folder: str) -> dict[str, Any]:
        """What the guest's server is told."""
        # Bubblewrap mounts nothing but the view.
        readable = ["/"] if isolation == "bubblewrap" else list(map(str, self.view.readable()))
        return {
            "isolation": isolation,
            "limits": asdict(self.limits),
            "filter": syscall_filter,
            "folder": folder,
            "readable": readable,
            "listable": list(map(str, self.view.listable())),
            "import_path": list(map(str, self.view.import_path)),
            "shown": [path.name for path in self.view.added],
            "preload": self.preload,
            "modules": with_imports(self.modules),
        }


class Server:
    """A warm Python that forks for one program at a time, so its disk quota is per program."""

    def __init__(self, blueprint: Blueprint, isolation: Isolation):
        syscall_filter = b"" if isolation == "none" else compile_filter()
        wrapper = _bubblewrap(blueprint) if isolation == "bubblewrap" else []
        host_folder = None if wrapper else tempfile.mkdtemp(prefix="rewardsmith-")
        ours, theirs = socket.socketpair()
        self.control = Channel(ours)
        self._log = os.memfd_create("server-log")
        with theirs:
            process = spawn(wrapper, blueprint.view, theirs.fileno(), self._log)
        self.close = weakref.finalize(self, _shut_down, process, ours, self._log, host_folder)
        _OPEN_SERVERS.add(self)
        setup = blueprint.setup(isolation, syscall_filter, host_folder or _FOLDER)
        with contextlib.suppress(OSError):  # its log tells why it is gone
            ours.sendall(marshal.dumps((with_imports((PROGRAMS, _SERVER)), setup)))
        self.reply()

    def reply(self) -> Any:
        """The server's next message."""
        try:
            message = self.control.receive(timeout=_REPLY_SECONDS)
        except (ChannelError, TimeoutError) as error:
            log = os.pread(self._log, 2**16, 0).decode(errors="replace") if self.close.alive else ""
            message = {"fault": last_line(log) or f"its server is gone ({error})"}
        if "fault" in message:
            self.close()
            raise SandboxError(f"the sandbox failed: {excerpt(message['fault'], 300)}")
        return message


def spawn(wrapper: list[str], view: View, control: int, log: int) -> subprocess.Popen[bytes]:
    python = [str(view.python), "-S", "-P", "-B", "-Xutf8", "-c", _BOOTSTRAP, str(control)]
    return subprocess.Popen(
        [*wrapper, *python],
        env={
            "PYTHONHASHSEED": "0",
            "MALLOC_ARENA_MAX": "1",  # else each thread reserves 64 MB of the address space
            "LD_LIBRARY_PATH": str(view.python_libraries),
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=log,
        pass_fds=[control],
        cwd="/",
        start_new_session=True,
    )


def namespaces(*root: str) -> list[str]:
    """The start of a bubblewrap command. `root` are options that mount its `/`.

    --die-with-parent is left out, as it fires when the starting thread ends. The server instead
    exits when its socket closes, and being process 1 it takes everything else along.
    """
    program = shutil.which("bwrap")
    if program is None:
        raise SandboxError("bubblewrap is not installed (apt install bubblewrap)")
    command = [program, "--unshare-all", "--unshare-user", "--as-pid-1", "--cap-drop", "ALL"]
    return [*command, *root, "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]


def system_mounts(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        yield from (
            "--symlink" if path.is_symlink() else "--ro-bind",
            str(path.resolve()),
            str(path),
        )


def _bubblewrap(blueprint: Blueprint) -> list[str]:
    """The command that wraps a server."""
    view = blueprint.view
    command = [*namespaces(), *system_mounts(view.system)]
    command += ["--size", str(blueprint.limits.disk_mb * 2**20), "--tmpfs", _FOLDER]
    if not any(path.is_relative_to("/tmp") for path in (*view.system, *view.added)):
        command += ["--symlink", _FOLDER, "/tmp"]  # tests often name files there
    for path in view.hidden:
        command += ["--tmpfs", str(path)]
    for path in view.added:
        command += ["--ro-bind", str(path), str(path)]
    for point in (*view.hidden, "/dev", "/proc", "/"):
        command += ["--remount-ro", str(point)]
    return command


@functools.cache
def with_imports(modules: tuple[str, ...]) -> dict[str, Any]:
    """The code of guest modules by name, each after the guest modules that it imports."""
    found: dict[str, Any] = {}
    for module in modules:
        code = cast(Any, importlib.util.find_spec(module)).loader.get_code(module)
        imports = tuple(name for name in code.co_names if name.startswith("rewardsmith."))
        found |= with_imports(imports) | {module: code}
    return found


def _shut_down(
    process: subprocess.Popen[bytes], control: socket.socket, log: int, folder: str | None
) -> None:
    with contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    try:
        process.wait(_REPLY_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    control.close()
    os.close(log)
    if folder:  # still there only if the server was killed
        with contextlib.suppress(FileNotFoundError):
            remove(folder)


def _disown_servers() -> None:
    """A fork of the host must neither use its parent's servers nor keep them alive."""
    for server in _OPEN_SERVERS:
        server.close.detach()
        server.control.close()


_OPEN_SERVERS: weakref.WeakSet[Server] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_servers)
