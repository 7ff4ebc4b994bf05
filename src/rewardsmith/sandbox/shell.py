"""Runs shell commands on a file system that is a plain value: files go in, and files come out.

Each command gets a new sandbox. So nothing but files passes from one command to the next, and
the host never opens a path that a command made.
"""

import contextlib
import marshal
import os
import shutil
import socket
import stat
import subprocess
import sys
import sysconfig
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rewardsmith.core.errors import InputError
from rewardsmith.core.text import excerpt
from rewardsmith.sandbox.guest.channel import Channel, ChannelError
from rewardsmith.sandbox.records import Limits, Outcome, SandboxError, last_line
from rewardsmith.sandbox.server import namespaces, spawn, system_mounts, with_imports
from rewardsmith.sandbox.syscalls import PATH_ARGUMENTS, compile_filter, syscall_number
from rewardsmith.sandbox.view import build_view

_SUPERVISOR = "rewardsmith.sandbox.guest.supervisor"
_PROGRAMS = (
    "/usr/bin",
    "/bin",
    "/etc/alternatives",
    "/usr/libexec/git-core",
    "/usr/share/git-core",
)
_VENV = "/sandbox"
_VARIABLES = {
    # Read-only folders come first, so that a command cannot replace the programs of a later one.
    "PATH": f"{_VENV}/bin:/usr/bin:/bin:/usr/local/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
}
_PAGE_BYTES = 4096
_SPARE_SECONDS = 120.0


class File(NamedTuple):
    """A file, a folder or a link, as its `mode` says. A link's content is its target."""

    mode: int = stat.S_IFREG | 0o644
    content: bytes = b""
    modified: int = 1_700_000_000


Files = Mapping[str, File]  # by absolute path
FOLDER = File(stat.S_IFDIR | 0o755)


def under(files: Files, top: str) -> dict[str, File]:
    return {path: file for path, file in files.items() if f"{path}/".startswith(f"{top}/")}


def placed(files: Files, top: str, tree: Files) -> dict[str, File]:
    """The files with `tree` in the place of all that was at `top`, and only folders above it."""
    gone, parents = under(files, top), map(str, PurePosixPath(top).parents)
    kept = {path: file for path, file in files.items() if path not in gone}
    return {**kept, **dict.fromkeys(parents, FOLDER), **tree}


class Shell:
    """Bash, the system's programs and this Python with `packages`, all read-only. Any thread may
    use it. `programs` and `modules` are more texts to put on the PATH and among the packages.
    """

    def __init__(
        self,
        packages: Iterable[str] = (),
        programs: Mapping[str, str] | None = None,
        modules: Mapping[str, str] | None = None,
    ) -> None:
        self._view = view = build_view(tuple(packages), ())
        self.variables = {**_VARIABLES, "LD_LIBRARY_PATH": str(view.python_libraries)}
        venv = Path(tempfile.mkdtemp(prefix="rewardsmith-"))
        weakref.finalize(self, _remove, venv, os.getpid())
        self._mounts = self._system() + self._make_venv(venv, programs or {}, modules or {})

    def check(self) -> None:
        """Raises `InputError` if this machine cannot run a shell."""
        try:
            if sys.platform != "linux":
                raise SandboxError("this is not Linux")
            if failure := self.run("true", {})[0].failure:
                raise SandboxError(f"bash {failure}")
        except SandboxError as error:
            raise InputError(f"a shell needs bubblewrap and Linux 5.5 or later: {error}") from error

    def run(
        self,
        command: str,
        files: Files,
        limits: Limits | None = None,
        *,
        cwd: str = "/",
        env: Mapping[str, str] | None = None,
        keep: str = "/",
        read_only: str | None = None,
        reports: tuple[str, ...] = (),
    ) -> tuple[Outcome, Files]:
        """How the command ended, with both its streams as `stdout`, and the files under `keep`.

        If those are too many or too large, they come back as they were. `read_only` names one of
        the files, which the command cannot change. Before a file with a name in `reports` is
        written, every process that has outlived its parent is ended, so that none can rewrite it.
        """
        limits = limits or Limits()
        job = {
            "command": command.encode(errors="replace"),
            "files": {path: tuple(file) for path, file in files.items()},
            "limits": {**asdict(limits), "wall_seconds": limits.wall_limit},
            "cwd": cwd,
            "env": {**self.variables, **(env or {})},
            "keep": keep,
            "reports": reports,
            "path_arguments": {syscall_number(name): n for name, n in PATH_ARGUMENTS.items()},
            "filter": compile_filter(shell=True, watch_writes=bool(reports)),
            "seccomp": syscall_number("seccomp"),
            "owns_devices": Path(os.devnull).stat().st_uid == os.geteuid(),
        }
        # The given files never fill the disk, so they cannot keep a command from starting.
        given = sum(len(file.content) + _PAGE_BYTES for file in files.values())
        wrapper = namespaces("--size", str(limits.disk_mb * 2**20 + given), "--tmpfs", "/")
        wrapper += ["--cap-add", "CAP_SYS_ADMIN"] if job["owns_devices"] else []
        with tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder:
            if read_only:
                (copy := Path(folder, "file")).write_bytes(files[read_only].content)
                copy.chmod(files[read_only].mode & 0o777)
                wrapper += ["--ro-bind", str(copy), read_only]
            code, output, exceeded, left = self._supervise([*wrapper, *self._mounts], job, limits)
        text = output[: limits.output_bytes].decode(errors="replace")
        outcome = Outcome(code, text, exceeded=exceeded)
        if left is None:
            return outcome, under(files, keep.rstrip("/"))
        return outcome, {path: File(*new) if new else files[path] for path, new in left.items()}

    def _supervise(self, wrapper: list[str], job: dict[str, Any], limits: Limits) -> Any:
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile() as log:
            with theirs:
                process = spawn(wrapper, self._view, theirs.fileno(), log.fileno())
            channel, has_started = Channel(ours), False
            try:
                with contextlib.suppress(OSError):  # its log tells why it is gone
                    ours.sendall(marshal.dumps((with_imports((_SUPERVISOR,)), job)))
                has_started = bool(channel.receive(_SPARE_SECONDS))
                return channel.receive(limits.wall_limit + _SPARE_SECONDS)
            except (ChannelError, TimeoutError) as error:
                if has_started:
                    return -9, b"", None, None
                said = os.pread(log.fileno(), 2**16, 0).decode(errors="replace")
                cause = excerpt(last_line(said) or str(error), 300)
                raise SandboxError(f"the sandbox failed: {cause}") from None
            finally:
                ours.close()  # which ends a command that is still running
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_SPARE_SECONDS)

    def _system(self) -> list[str]:
        view, programs = self._view, [path for path in map(Path, _PROGRAMS) if path.exists()]
        # Python looks beside itself for files that set its path, so that folder is read-only too.
        empty = [] if view.python.parent in programs else [view.python.parent]
        mounts = ["--uid", "0", "--gid", "0", "--size", str(2**24), "--tmpfs", "/dev/shm"]
        mounts += [word for path in empty for word in ("--tmpfs", str(path))]
        mounts += system_mounts([*programs, *view.system])
        mounts += [word for path in view.hidden for word in ("--tmpfs", str(path))]
        if (sh := Path("/bin/sh").resolve()).name == "dash":
            # dash gives up when a signal interrupts a fork that is waiting for consent.
            mounts += ["--ro-bind", "/bin/bash", str(sh)]
        for point in (*empty, *view.hidden, "/dev", "/proc"):
            mounts += ["--remount-ro", str(point)]
        return mounts

    def _make_venv(
        self, venv: Path, programs: Mapping[str, str], modules: Mapping[str, str]
    ) -> list[str]:
        """Fill a virtual environment, and return the options that mount it."""
        python = self._view.python
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": "."}))
        texts = {Path("bin", name): f"#!{_VENV}/bin/python -P\n{t}" for name, t in programs.items()}
        texts |= {packages / name: text for name, text in modules.items()}
        texts[Path("pyvenv.cfg")] = (
            f"home = {python.parent}\ninclude-system-site-packages = false\n"
        )
        texts[Path("empty")] = ""
        for folder in (Path("bin"), packages, *(path.parent for path in texts)):
            (venv / folder).mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            (venv / path).write_text(text)
            (venv / path).chmod(0o755)
        for name in ("python", "python3"):
            (venv / "bin" / name).symlink_to(python)
        mounts = ["--ro-bind", str(venv), _VENV, "--ro-bind", f"{venv}/empty", "/etc/ld.so.preload"]
        for path in self._view.added:
            make_mount_point = Path.mkdir if path.is_dir() else Path.touch
            make_mount_point(venv / packages / path.name, exist_ok=True)
            mounts += ["--ro-bind", str(path), str(_VENV / packages / path.name)]
        return mounts


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)
