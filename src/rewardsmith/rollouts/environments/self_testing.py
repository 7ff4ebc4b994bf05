"""The `self-testing` environment: turns of code and of tests for it, as in ReVeal."""

import ast
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import PositiveFloat

from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Prompt, Task
from rewardsmith.core.settings import Seconds
from rewardsmith.core.text import excerpt
from rewardsmith.rewards.code import CodeReward
from rewardsmith.rewards.code.extraction import defined_names, extract_code
from rewardsmith.rollouts.environments.checking import CORES, checked
from rewardsmith.rollouts.environments.protocol import Reply
from rewardsmith.sandbox import Isolation, ProgramError

_WRITE = "Write the program in a fenced block."
_TEST = "Now test it, in a fenced block of lines like `assert f(1, 2) == 3`."
_MOST_TESTS = 8  # of one turn
_LONGEST_TEST = 1000


@dataclass(frozen=True)
class _Test:
    line: str
    function: str
    arguments: list[Any]
    expected: Any


class SelfTesting:
    """The model writes a function, then tests that are run on it, and so on in turn.

    Code earns `scale` times its gain in the share of the row's own tests that pass. Tests earn
    the share of them that the row's `solution` passes; with `only_valid`, no others are run.
    A test is paid once in a rollout, unless `pay_repeats`.
    """

    shared = ("verifier",)

    def __init__(
        self,
        *,
        scale: PositiveFloat = 5.0,
        only_valid: bool = False,
        pay_repeats: bool = False,
        timeout: Seconds = 10.0,
        isolation: Isolation = "auto",
    ) -> None:
        self.verifier = CodeReward(credit="pass-rate", timeout=timeout, isolation=isolation)
        self.columns = ["solution"] if only_valid else []
        self._scale, self._only_valid, self._pay_repeats = scale, only_valid, pay_repeats
        self._paid: set[str] = set()
        self._code: str | None = None  # while it waits for its tests
        self._passed = 0.0

    def start(self, task: Task) -> Prompt:
        self._task, self._solution = task, extract_code(str(task.column("solution") or ""))
        return with_suffix(task.prompt, f"\n\n{_WRITE}")

    def step(self, text: str) -> Reply:
        code, self._code = self._code, None
        return self._take_code(text) if code is None else self._take_tests(text, code)

    def is_solved_by(self, rewards: list[float]) -> bool:
        """The gains of the turns of code add up to what the last program passes."""
        return math.isclose(sum(rewards[::2]), self._scale)

    def _take_code(self, text: str) -> Reply:
        score = checked(self.verifier, self._task, text)
        before, self._passed, self._code = self._passed, score.value or 0.0, score.answer or ""
        return Reply(_TEST, self._scale * (self._passed - before))

    def _take_tests(self, text: str, code: str) -> Reply:
        written = {test.line: test for test in map(_read_test, text.splitlines()) if test}
        tests = list(written.values())[:_MOST_TESTS]
        valid = [test for test in tests if not self._failure(test, self._solution)]
        run = valid if self._only_valid and self._solution else tests
        results = [f"{test.line}: {self._failure(test, code) or 'passed'}" for test in run]
        feedback = "\n".join([*(results or ["No test could be run."]), _WRITE])
        paid = [test.line for test in valid if self._pay_repeats or test.line not in self._paid]
        self._paid.update(paid)
        return Reply(feedback, len(paid) / len(tests) if tests else 0.0)

    def _failure(self, test: _Test, code: str) -> str | None:
        if test.function not in defined_names(code):
            return f"the program does not define {test.function}"
        try:
            with CORES:
                result = self.verifier.sandbox.call(code, test.function, *test.arguments)
        except ProgramError as error:
            return str(error)
        try:
            return None if result == test.expected else f"failed with {excerpt(repr(result))}"
        except ValueError:  # as a fault of the environment's, it would spare the rollout its score
            return "failed with a number too long to show"


def _read_test(line: str) -> _Test | None:
    """A test is data, a call and its result, so that `assert True` is none."""
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        match ast.parse(line.strip() if len(line) <= _LONGEST_TEST else "").body:
            case [ast.Assert(ast.Compare(ast.Call(ast.Name(f), given, []), [ast.Eq()], [wanted]))]:
                arguments, expected = [*map(ast.literal_eval, given)], ast.literal_eval(wanted)
                spelled = f"{f}({', '.join(map(repr, arguments))}) == {expected!r}"
                return _Test(spelled, f, arguments, expected)
    return None
