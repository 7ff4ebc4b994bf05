"""Runs a program against a suite in the sandbox, and says which cases it failed.

Bare assert statements run in a checker that is reused, in a sandbox apart from the solution's.
Tests that need more (pytest, files, patches) run beside the solution, in its folder.
"""

import contextlib
import functools
import marshal
import re
import socket
import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from typing import Any, Literal

from rewardsmith.core.text import excerpt
from rewardsmith.rewards.code.cases import SuiteError
from rewardsmith.rewards.code.extraction import as_body
from rewardsmith.rewards.code.guest.names import STATELESS
from rewardsmith.rewards.code.printing import first_difference, quote
from rewardsmith.rewards.code.suites import AssertSuite, StdinSuite, Suite
from rewardsmith.sandbox import Isolation, Limits, Outcome, Process, Sandbox, SandboxError
from rewardsmith.sandbox.guest.channel import Channel, ChannelError
from rewardsmith.sandbox.records import last_line

_REPORT_BYTES = 2**26
_GUEST = "rewardsmith.rewards.code.guest"
_SOLUTION, _CHECKER = f"{_GUEST}.bridge.solution", f"{_GUEST}.checker"
_CHECKER_CPU_SECONDS = 10**8  # it limits the time of each run by itself

# What public data sets import, as `module:distribution` where the two differ.
_USUAL_PACKAGES = """
    numpy pandas scipy sympy matplotlib seaborn sklearn:scikit-learn statsmodels networkx PIL:pillow
    sortedcontainers requests bs4:beautifulsoup4 lxml yaml:pyyaml pytz dateutil:python-dateutil
    tzdata regex nltk faker openpyxl
"""
# Importing these takes longer than most suites, so a server does it once for all its programs.
# Each comes with those before it, which keeps the kinds of server few.
_SLOW_IMPORTS = {
    "numpy": ("numpy", "np"),
    "pandas": ("pandas", "pd"),
    "matplotlib.pyplot": ("pyplot", "plt", "seaborn"),
}
_USES_PYTEST = re.compile(r"\b(?:def|class)\s+(?i:test)|^test\w*\s*=|\b(?:unittest|pytest)\b", re.M)
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*+(?:from +(\w+)\S* +import|import +([\w., ]+))", re.MULTILINE
)
_QUALIFIER = re.compile(r"\b([a-z]\w*+)\.[A-Za-z]")
_ATTRIBUTE = re.compile(r"\.[A-Za-z]")
_SHARING = ("open(", "seed(", "__import__")
_MODULES = {*sys.stdlib_module_names, "np", "pd", "numpy"}
_HARMLESS = STATELESS | {"solution", "__future__"}
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")

Fault = Literal["wrong", "crash", "syntax"]  # a broken limit is a crash


@dataclass(frozen=True, slots=True)
class Results:
    """For each case that ran, in order: None for a pass, or else what went wrong."""

    failures: list[str | None]
    total: int
    fault: Fault = "wrong"  # the worst, if a case failed

    @property
    def passed(self) -> int:
        return self.failures.count(None)


@dataclass(frozen=True, slots=True)
class _Setup:
    shares_folder: bool
    uses_pytest: bool
    preload: tuple[str, ...]


class Runner:
    """A solution gets a new process each time, and its tests run in another: the checker."""

    def __init__(self, limits: Limits, isolation: Isolation, packages: Iterable[str]):
        self._isolation, self._packages = isolation, tuple(packages)
        sandbox = functools.partial(Sandbox, isolation=isolation, packages=self._packages)
        self.sandbox = sandbox(limits, modules=[_SOLUTION])
        lasting = replace(limits, cpu_seconds=_CHECKER_CPU_SECONDS, wall_seconds=limits.wall_limit)
        self._checkers = sandbox(lasting, modules=[_CHECKER])
        self._shared: dict[_Setup, Sandbox] = {}
        self._idle_checkers: list[Process] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle_checkers": []}

    def run(self, suite: Suite, code: str, *, stop_early: bool, first_case: int = 0) -> Results:
        """Run the cases from `first_case` on. A broken limit ends the run, as does `stop_early`."""
        if isinstance(suite, AssertSuite):
            return self._run_asserts(suite, code, stop_early, first_case)
        return self._run_stdin(suite, code, stop_early, first_case)

    def close(self) -> None:
        checkers, self._idle_checkers = self._idle_checkers, []
        for checker in checkers:
            checker.close()
        for sandbox in (self.sandbox, self._checkers, *self._shared.values()):
            sandbox.close()

    def _run_stdin(self, suite: StdinSuite, code: str, stop_early: bool, first: int) -> Results:
        failures = []
        fault: Fault = "wrong"
        for number, case in enumerate(suite.cases[first:], start=first + 1):
            outcome = self.sandbox.run_python(code, stdin=case.input)
            if outcome.failure:
                problem: str | None = f"the program {outcome.failure}"
                fault = _fault_of(last_line(outcome.stderr))
            else:
                difference = first_difference(outcome.stdout, case.output, suite.tolerance)
                problem = difference and f"for the input {quote(case.input)}, {difference}"
            failures.append(problem and f"case {number} failed: {problem}")
            if outcome.exceeded or (problem and stop_early):
                break
        return Results(failures, len(suite.cases), fault)

    def _run_asserts(self, suite: AssertSuite, code: str, stop_early: bool, first: int) -> Results:
        setup = _setup_for(f"{suite.tests}\n{suite.extra_tests}", suite.stub)
        job = {
            **{field.name: getattr(suite, field.name) for field in fields(suite)},
            "shares_folder": setup.shares_folder,
            "uses_pytest": setup.uses_pytest,
            "code": code,
            "body": as_body(code, suite.stub, suite.wanted) if suite.stub else None,
            "first_case": first,
            "stop_early": stop_early,
            "cpu_seconds": self.sandbox.limits.cpu_seconds,
            "output_bytes": self.sandbox.limits.output_bytes,
        }
        if setup.shares_folder:
            with self._shared_sandbox(setup).start(_SOLUTION, _CHECKER) as both:
                report, outcome = self._supervise(both.channels[1], both, job)
            if report is None:
                return _without_report(both.outcomes[1], first)
            return _interpret(report, outcome, first)
        with contextlib.ExitStack() as cleanup:
            checker = cleanup.enter_context(self._take_checker())
            with self.sandbox.start(_SOLUTION) as solution:
                report, outcome = self._supervise(checker.channel, solution, job)
            if report is None:
                return _without_report(checker.stop(), first)
            if report["reusable"]:
                cleanup.pop_all()
                self._idle_checkers.append(checker)
        return _interpret(report, outcome, first)

    def _supervise(
        self, checker: Channel, solution: Process, job: dict[str, Any]
    ) -> tuple[dict[str, Any] | None, Outcome]:
        """Connect the two and wait. The solution has no channel to this process after that."""
        wall_limit, checker.max_bytes = self.sandbox.limits.wall_limit, _REPORT_BYTES
        try:
            checker.send_files([solution.channel.connection.fileno()])
            checker.send_bytes(marshal.dumps(job))
            if checker.ready(wall_limit):
                return checker.receive(timeout=wall_limit), solution.stop()
            # Hanging up on the solution frees the checker to say how far it had come.
            solution.channel.connection.shutdown(socket.SHUT_RDWR)
            return checker.receive(timeout=wall_limit), replace(solution.stop(), exceeded="time")
        except (ChannelError, TimeoutError):
            return None, solution.stop()

    def _take_checker(self) -> Process:
        with contextlib.suppress(IndexError):
            while not (checker := self._idle_checkers.pop()).is_waiting:
                checker.close()
            return checker
        return self._checkers.start(_CHECKER)

    def _shared_sandbox(self, setup: _Setup) -> Sandbox:
        """For a solution and its tests together."""
        if setup not in self._shared:
            helpers = ("surroundings", "collecting") if setup.uses_pytest else ("surroundings",)
            sandbox = Sandbox(
                self.sandbox.limits,
                isolation=self._isolation,
                packages=(*self._packages, "pytest"),
                preload=[n for n in setup.preload if n.partition(".")[0] in self._packages],
                modules=[_SOLUTION, _CHECKER, *(f"{_GUEST}.{name}" for name in helpers)],
            )
            self._shared.setdefault(setup, sandbox)
        return self._shared[setup]


def _without_report(checker: Outcome, first: int) -> Results:
    if checker.exit_code >= 0 and not checker.exceeded:
        raise SandboxError(f"the tests' process exited with status {checker.exit_code}")
    # Not a fault: a solution can bring this about, say by returning an endless iterator.
    limit = checker.exceeded or "time or memory"
    return Results([f"the tests exceeded the {limit} limit on this program"], first + 1, "crash")


def _interpret(report: dict[str, Any], outcome: Outcome, first: int) -> Results:
    if "unscorable" in report:
        raise SuiteError(excerpt(report["unscorable"], 300))
    ended_early = report["broken"] or outcome.exceeded
    ending = outcome.explain_silence(report["broken"]) if ended_early else None
    if "unloaded" in report:
        reason = ending or f"the program did not load: {report['unloaded']}"
        count = 1 if ending else max(1, report["total"] - first)
        return Results([reason] * count, report["total"], _fault_of(report["unloaded"]))
    failures = [
        failure and f"case {number} failed: {failure}"
        for number, failure in enumerate(report["failures"], start=first + 1)
    ]
    if report["broken"] and failures:
        failures[-1] = f"{failures[-1] or 'the last case failed'} ({ending})"
    # Other breaches are noticed late, so any of the cases may have passed by means of one.
    if outcome.exceeded and not (outcome.exceeded == "time" and report["broken"]):
        failures = [failure or ending for failure in failures]
    has_crashed = ended_early or report["crashed"]
    return Results(failures, report["total"], "crash" if has_crashed else "wrong")


def _fault_of(error: str) -> Fault:
    return "syntax" if error.startswith(_SYNTAX_ERRORS) else "crash"


def usual_packages() -> tuple[str, ...]:
    """Those that are installed."""
    names = (entry.split(":") for entry in _USUAL_PACKAGES.split())
    return tuple(name[-1] for name in names if find_spec(name[0]))


def _setup_for(tests: str, stub: str) -> _Setup:
    """Guessed from the text, generously: a setup that offers too much only costs time."""
    uses_pytest = "test" in tests.lower() and bool(_USES_PYTEST.search(tests))
    source = f"{stub}\n{tests}"
    importing = "\n".join(line for line in source.split("\n") if "import" in line)
    imported = {
        name.split()[0].partition(".")[0]
        for module, modules in (_IMPORT.findall(importing))
        for name in (module or modules).split(",")
        if name.strip()
    }
    qualifiers = _QUALIFIER.findall(tests) if _ATTRIBUTE.search(tests) else ()
    has_state = (imported | _MODULES.intersection(qualifiers)) - _HARMLESS
    if not (uses_pytest or has_state or any(call in tests for call in _SHARING)):
        return _Setup(False, False, ())
    words = set(re.findall(r"\w+", source))
    slow = [*_SLOW_IMPORTS]
    while slow and not words.intersection(_SLOW_IMPORTS[slow[-1]]):
        slow.pop()
    return _Setup(True, uses_pytest, tuple(slow))
