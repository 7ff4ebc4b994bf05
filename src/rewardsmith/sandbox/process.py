"""The host's handle on one running program."""

import contextlib
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace

from rewardsmith.sandbox.guest.channel import Channel, ChannelError
from rewardsmith.sandbox.records import Limits, Outcome, SandboxError
from rewardsmith.sandbox.server import Server


class Process(contextlib.AbstractContextManager["Process"]):
    """A confined fork of a server. `channel` carries plain data to and from it.

    If it has a companion, that is the last of `channels` and, once they have ended, of `outcomes`.
    """

    def __init__(
        self,
        server: Server,
        entries: Sequence[str],
        limits: Limits,
        stdin: bytes,
        release: Callable[[], None],
    ):
        self._server, self._limits, self._release = server, limits, release
        self.outcomes: list[Outcome] = []
        # Streams are files in memory: nobody has to drain them, and their size can be limited.
        self._streams = [os.memfd_create(name) for name in ("stdin", "stdout", "stderr")]
        os.pwrite(self._streams[0], stdin, 0)
        ours, theirs = zip(*(socket.socketpair() for _ in entries), strict=True)
        self.channels = [Channel(end, max_bytes=limits.output_bytes) for end in ours]
        self.channel = self.channels[0]
        with contextlib.suppress(ChannelError):  # `wait` reports a server that is gone
            files = [*self._streams, *(end.fileno() for end in theirs)]
            server.control.send_files(files, " ".join(entries))
        for end in theirs:
            end.close()

    @property
    def is_waiting(self) -> bool:
        """Whether it is alive with nothing to say. In a fork of the host, it counts as gone."""
        return self._server.close.alive and not self.channel.ready(0)

    def wait(self) -> Outcome:
        """Let the program finish, for at most the wall limit."""
        if not self.outcomes and not self._server.control.ready(self._limits.wall_limit):
            return replace(self.stop(), exceeded="time")
        return self._collect()

    def stop(self) -> Outcome:
        """End the program now, unless it has ended already."""
        if not self.outcomes:
            with contextlib.suppress(ChannelError):
                self._server.control.send_files([])
        return self._collect()

    def close(self) -> None:
        """Stop the program when its outcome is of no interest."""
        with contextlib.suppress(SandboxError):
            self.stop()

    def _collect(self) -> Outcome:
        if self.outcomes:
            return self.outcomes[0]
        self.outcomes = [Outcome(exit_code=1, stderr="the sandbox failed")]
        try:
            reports = self._server.reply()["outcomes"]
            stdout, stderr = (self._read(stream) for stream in self._streams[1:])
        finally:
            for channel in self.channels:
                channel.close()
            for stream in self._streams:
                os.close(stream)
        self._release()
        self.outcomes = [Outcome(r["exit_code"], stdout, stderr, r["exceeded"]) for r in reports]
        return self.outcomes[0]

    def _read(self, stream: int) -> str:
        size = min(os.fstat(stream).st_size, self._limits.output_bytes)
        return os.pread(stream, size, 0).decode(errors="replace")

    def __exit__(self, *exception: object) -> None:
        self.close()
