"""The `code` reward."""

from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from rewardsmith.core.limits import MAX_RESPONSE_BYTES
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.settings import Seconds
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.code.behaviour import behaviour_of
from rewardsmith.rewards.code.cases import SuiteError
from rewardsmith.rewards.code.extraction import extract_code
from rewardsmith.rewards.code.runner import Runner, usual_packages
from rewardsmith.rewards.code.suites import READ_COLUMNS, Suite, names_in, read_suite
from rewardsmith.rewards.fences import with_opened_fence
from rewardsmith.rewards.sandboxed import Count, SandboxedReward
from rewardsmith.sandbox import Isolation, Limits

_GRADES = {"wrong": -0.3, "crash": -0.6, "syntax": -1.0}  # of CodeRL and B-Coder


class CodeReward(SandboxedReward):
    """Runs the response's Python in a sandbox against the row's tests."""

    def __init__(
        self,
        *,
        credit: Literal["all", "pass-rate", "graded"] = "all",
        timeout: Seconds = 10.0,
        wall_timeout: Seconds | None = None,
        memory_mb: Annotated[int, Field(ge=64, le=2**31)] = 1024,
        disk_mb: Count = 64,
        max_output_bytes: Count = 8 * 2**20,
        max_response_bytes: Count = MAX_RESPONSE_BYTES,
        packages: tuple[str, ...] | None = None,
        isolation: Isolation = "auto",
        workers: Count | None = None,
    ):
        self.credit = credit
        self.max_response_bytes = max_response_bytes
        if packages is None:
            packages = usual_packages()
        limits = Limits(
            cpu_seconds=timeout,
            wall_seconds=wall_timeout,
            memory_mb=memory_mb,
            disk_mb=disk_mb,
            output_bytes=max_output_bytes,
        )
        self.runner = Runner(limits, isolation, packages)
        self._last_read: tuple[Task, Suite] | None = None
        super().__init__(self.runner.sandbox, workers)

    @property
    def columns(self) -> frozenset[str]:
        return frozenset()  # the tests may be under any of several names

    @property
    def optional_columns(self) -> frozenset[str]:
        return frozenset(READ_COLUMNS)

    def judge(self, task: Task, rollout: Rollout) -> Score:
        no_program = partial(
            Score.of, _GRADES["syntax"] if self.credit == "graded" else 0, correct=False
        )
        if len(rollout.text.encode(errors="replace")) > self.max_response_bytes:
            return no_program(reason=f"the response is over {self.max_response_bytes:,} bytes")
        try:
            suite = self._suite_of(task)
            code = _code_in(task, rollout, suite)
            if not code.strip():
                return no_program(reason="the response holds no code")
            results = self.runner.run(suite, code, stop_early=self.credit != "pass-rate")
        except SuiteError as error:
            return Score.unscorable(str(error))
        if results.passed == results.total:
            return Score.of(1, answer=code, reason=f"passed {results.total} of {results.total}")
        rate, grade = results.passed / results.total, _GRADES[results.fault]
        value = {"all": 0, "pass-rate": rate, "graded": grade}[self.credit]
        reason = excerpt(next(filter(None, results.failures)), 500)
        if "ModuleNotFoundError" in reason:
            reason += "; reward.packages names the packages that programs may import"
        return Score.of(value, correct=False, answer=code, reason=reason)

    def behaviour(self, task: Task, rollout: Rollout) -> str | None:
        try:
            suite = self._suite_of(task)
            return behaviour_of(_code_in(task, rollout, suite), suite, self.sandbox)
        except SuiteError:
            return ""

    def close(self) -> None:
        self.runner.close()
        self._last_read = None

    def _suite_of(self, task: Task) -> Suite:
        """A task's responses come one after another, and its tests may be many megabytes."""
        last = self._last_read
        if last is None or last[0] is not task:
            last = self._last_read = task, read_suite(task)
        return last[1]


def _code_in(task: Task, rollout: Rollout, suite: Suite) -> str:
    answer = with_opened_fence(read_response(task, rollout).answer, task.question)
    return extract_code(answer, names_in(suite))
