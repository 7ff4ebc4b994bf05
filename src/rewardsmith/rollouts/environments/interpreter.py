"""The `python` tool."""

import copy
import textwrap
from typing import Self

from pydantic import PositiveInt

from rewardsmith.core.settings import Seconds
from rewardsmith.rollouts.environments.tools import ErrorText
from rewardsmith.sandbox import Isolation, Limits, Process, Sandbox
from rewardsmith.sandbox.guest.channel import ChannelError

_CELLS = "rewardsmith.sandbox.guest.cells"
_CHANGED = "(Earlier code was run again and printed something else, so variables may differ.)"


class Interpreter:
    """Runs Python code. Variables are kept between calls.

    A rollout has one process in the sandbox from its first call on, and `timeout` seconds of CPU
    time for all of its calls. After it has broken a limit, it gets a new one.
    """

    shared = ("sandbox",)

    def __init__(
        self,
        *,
        timeout: Seconds = 10.0,
        memory_mb: PositiveInt = 1024,
        packages: tuple[str, ...] = (),
        isolation: Isolation = "auto",
    ) -> None:
        limits = Limits(cpu_seconds=timeout, memory_mb=memory_mb)
        self.sandbox = Sandbox(limits, isolation=isolation, packages=packages, modules=[_CELLS])
        self.sandbox.check()
        self._process: Process | None = None
        self._cells: list[tuple[str, str]] = []  # the code that made its variables, with outputs

    def __call__(self, code: str) -> str:
        rerun = [] if self._process else [self._run(cell) == said for cell, said in self._cells]
        output = self._run(code)
        self._cells = [*self._cells, (code, output)] if self._process else []
        return output if all(rerun) else type(output)(f"{_CHANGED}\n{output}")

    def __deepcopy__(self, memo: object) -> Self:
        """A process cannot be copied, so the copy runs the earlier cells again in its own."""
        twin = copy.copy(self)
        twin._process = None
        return twin

    def _run(self, code: str) -> str:
        process = self._process = self._process or self.sandbox.start(f"{_CELLS}:serve")
        wall_limit = self.sandbox.limits.wall_limit
        try:
            process.channel.send(textwrap.dedent(code), timeout=wall_limit)
            printed, has_raised = process.channel.receive(timeout=wall_limit)
            return (ErrorText if has_raised else str)(str(printed).rstrip("\n"))
        except (ChannelError, TimeoutError) as error:
            self._process = None
            cause = process.stop().explain_silence(str(error))
            return ErrorText(f"Error: {cause}. Its variables are lost.")

    def close(self) -> None:
        if self._process:
            self._process.close()
