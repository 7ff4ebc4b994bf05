"""What a program may use, and what became of it."""

import signal
from dataclasses import dataclass
from typing import Literal

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.text import excerpt

Isolation = Literal["auto", "bubblewrap", "landlock", "none"]


class SandboxError(RewardsmithError):
    """The sandbox itself failed, which says nothing about the program."""


class ProgramError(Exception):
    """A call into a program gave no value: it raised, crashed or broke a limit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one program may use.

    Time is CPU time, so that a busy machine changes no verdict. The wall limit only ends programs
    that wait for ever. `address_space_mb` is for programs that reserve far more than they touch.
    """

    cpu_seconds: float = 5.0
    wall_seconds: float | None = None
    memory_mb: int = 1024
    address_space_mb: int | None = None
    disk_mb: int = 64
    output_bytes: int = 2**20

    @property
    def wall_limit(self) -> float:
        """`wall_seconds`, or by default several times the CPU limit."""
        return self.wall_seconds or 6 * self.cpu_seconds + 10


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a program ended. A negative exit code is a signal; `exceeded` names a broken limit."""

    exit_code: int
    stdout: str = ""
    stderr: str = ""
    exceeded: str | None = None

    @property
    def failure(self) -> str | None:
        """What went wrong, worded to follow "the program"; None after a clean exit."""
        if self.exceeded:
            return f"exceeded the {self.exceeded} limit"
        if self.exit_code < 0:
            return f"crashed ({signal.strsignal(-self.exit_code)})"
        if self.exit_code > 0:
            said = excerpt(last_line(self.stderr), 200)
            return f"exited with status {self.exit_code}: {said}".removesuffix(": ")
        return None

    def explain_silence(self, symptom: str) -> str:
        """Why a program that was then stopped gave no answer. `symptom` is what its caller saw."""
        if self.exceeded or self.exit_code not in (0, -signal.SIGKILL):
            return f"the program {self.failure}"
        return f"the program gave no answer: {symptom}"


def last_line(log: str) -> str:
    """Where a traceback names its error."""
    return log.rstrip().rpartition("\n")[2]
