"""A verifier's reasons as feedback: the `run_tests` tool and the `lean` environment."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.limits import usable_cores
from rewardsmith.core.names import plain_name
from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Prompt, Rollout, Score, Task
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.core.settings import Seconds
from rewardsmith.rewards.code import CodeReward
from rewardsmith.rewards.code.suites import ABOUT_TESTS, PUBLIC_TESTS
from rewardsmith.rewards.solvers.lean import LeanReward
from rewardsmith.rollouts.environments.protocol import Reply
from rewardsmith.sandbox import Isolation

# Every rollout has a thread, but a check takes a core, and Lean's take gigabytes too.
CORES = threading.Semaphore(usable_cores())

_ABOUT_TESTS = {*map(plain_name, ABOUT_TESTS)}


def checked(verifier: PointwiseReward, task: Task, text: str) -> Score:
    """A task that cannot be judged breaks its environment."""
    with CORES:
        score = verifier.judge(task, Rollout(text, opened=""))
    if score.value is None:
        raise RewardsmithError(score.reason)
    return score


class TestRunner:
    """Runs the task's tests on a Python program, and tells of the first that fails.

    With `column`, or if the row has `public_tests`, only those are run, and the rest stay hidden.
    """

    shared = ("verifier",)

    def __init__(
        self,
        *,
        column: str | None = None,
        timeout: Seconds = 10.0,
        packages: tuple[str, ...] | None = None,
        isolation: Isolation = "auto",
    ) -> None:
        self.verifier = CodeReward(timeout=timeout, packages=packages, isolation=isolation)
        self.columns = [column] if column else []

    def __call__(self, code: str, task: Task) -> str:
        found = map(task.column, self.columns or PUBLIC_TESTS)
        shown = next((tests for tests in found if tests is not None), None)
        if self.columns or shown is not None:
            about = {k: v for k, v in task.fields.items() if plain_name(k) in _ABOUT_TESTS}
            task = replace(task, reference=None, fields={**about, "tests": shown})
        return checked(self.verifier, task, code).reason


class LeanSession:
    """Lean's messages answer each attempt at the row's `formal_statement`. A proof earns 1."""

    shared = ("verifier",)
    columns = ("formal_statement",)

    def __init__(
        self,
        *,
        lean: str = "lean",
        libraries: Sequence[Path] | None = None,
        header: str = "",
        timeout: Seconds = 60.0,
        isolation: Isolation = "auto",
    ) -> None:
        self.verifier = LeanReward(
            lean=lean, libraries=libraries, header=header, timeout=timeout, isolation=isolation
        )

    def start(self, task: Task) -> Prompt | None:
        self._task, statement = task, str(task.column("formal_statement")).strip()
        if statement in task.question:
            return None
        return with_suffix(task.prompt, f"\n\n```lean4\n{statement}\n```")

    def step(self, text: str) -> Reply:
        score = checked(self.verifier, self._task, text)
        return Reply(score.reason, float(bool(score.correct)), done=bool(score.correct))
