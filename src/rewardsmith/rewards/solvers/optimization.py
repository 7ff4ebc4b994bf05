"""The `optimization` reward."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from rewardsmith.core.errors import require
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.settings import Seconds
from rewardsmith.core.text import excerpt
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.fences import PYTHON, program_in
from rewardsmith.rewards.rules import read_decimal
from rewardsmith.rewards.sandboxed import Count, SandboxedReward
from rewardsmith.rewards.solvers.guest import guest_source
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox

_NO_OPTIMUM_REFERENCES = ("infeasible", "unbounded", "no best solution")
_NO_OPTIMUM_STATUSES = ("Infeasible", "Unbounded", "UnboundedOrInfeasible")
_TAG_DEDUCTIONS = {"think": 1 / 8, "model": 1 / 8, "python": 1 / 4}
_ORDER_DEDUCTION = 1 / 3
_DECIMALS = 3


@dataclass(frozen=True, slots=True)
class _Solution:
    """What HiGHS found. The status is empty if it never ran."""

    status: str
    objective: float
    variables: list[float]

    @property
    def answer(self) -> str | None:
        if self.status == "Optimal":
            return f"{self.objective:.12g}"
        return excerpt(self.status) or None


class OptimizationReward(SandboxedReward):
    """Runs a program that uses HiGHS, and compares the objective value it reaches (SIRL).

    Stage 1 is accuracy + execution + format / 2. Stage 2 is accuracy + execution + accuracy times
    the share of the row's `variables` that were found. `correct` is the accuracy alone.
    """

    def __init__(
        self,
        *,
        stage: Annotated[int, Field(ge=1, le=2)] = 1,
        tolerance: Annotated[float, Field(gt=0)] = 1e-6,
        packages: Sequence[str] = (),
        timeout: Seconds = 10.0,
        memory_mb: Count = 2048,
        isolation: Isolation = "auto",
    ):
        require("highspy", extra="optimization")
        self.stage, self.tolerance = stage, tolerance
        sandbox = Sandbox(
            Limits(cpu_seconds=timeout, memory_mb=memory_mb, output_bytes=2**24),
            isolation=isolation,
            packages=["highspy", *packages],
            preload=["highspy"],
        )
        super().__init__(sandbox)

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({"reference", "variables"} if self.stage == 2 else {"reference"})

    def judge(self, task: Task, rollout: Rollout) -> Score:
        try:
            optimum = _read_optimum(task.reference)
            variables = _read_variables(task.column("variables")) if self.stage == 2 else []
        except ValueError as error:
            return Score.unscorable(str(error))
        response = read_response(task, rollout)
        try:
            solution = self._solve(response.answer)
        except ProgramError as error:
            solution, accurate, reason = _Solution("", 0, []), False, str(error)
            parts = {"accuracy": 0.0, "execution": 0.0}
        else:
            accurate, reason = self._compare(solution, optimum)
            parts = {"accuracy": float(accurate), "execution": 1.0}
        if self.stage == 1:
            parts["format"] = _format_score(response.tagged) / 2
        else:
            parts["variables"] = accurate * _share_found(variables, solution.variables)
        value = sum(parts.values())
        return Score.of(value, correct=accurate, answer=solution.answer, reason=reason, parts=parts)

    def _solve(self, answer: str) -> _Solution:
        program = program_in(answer, "python", PYTHON)
        if not program.strip():
            raise ProgramError("the response holds no program")
        match self.sandbox.call(guest_source("highs.py"), "last_solution", program):
            case (str(status), float(objective), list(values)) if {*map(type, values)} <= {float}:
                return _Solution(status, objective, values)
        raise ProgramError("the program tampered with the solver's report")

    def _compare(self, solution: _Solution, optimum: float | None) -> tuple[bool, str]:
        if not solution.status:
            return False, "the program never ran HiGHS"
        if solution.status != "Optimal":
            agrees = optimum is None and solution.status in _NO_OPTIMUM_STATUSES
            return agrees, f"HiGHS ended with the status {excerpt(solution.status)}"
        if optimum is None:
            return False, "HiGHS found an optimum, but the problem has none"
        agrees = abs(solution.objective - optimum) / (abs(optimum) + 1) < self.tolerance
        return agrees, f"the objective value {'equals' if agrees else 'differs from'} the reference"


def _read_optimum(reference: object) -> float | None:
    text = str(reference).strip()
    if text.casefold() in _NO_OPTIMUM_REFERENCES:
        return None
    if (number := read_decimal(text)) is None or abs(number) > 1e300:
        raise ValueError("the reference is not a number, 'infeasible' or 'unbounded'")
    return float(number)


def _read_variables(column: Any) -> list[float]:
    if not isinstance(listed := decoded(column), str):
        with suppress(TypeError, ValueError):
            return [float(value) for value in listed]
    raise ValueError("stage 2 needs a list of numbers in the column 'variables'")


def _share_found(wanted: Sequence[float], found: Sequence[float]) -> float:
    """The share of the wanted values that were found, in any order."""
    wanted_counts = Counter(round(value, _DECIMALS) for value in wanted)
    found_counts = Counter(round(value, _DECIMALS) for value in found)
    return (wanted_counts & found_counts).total() / len(wanted) if wanted else 0.0


def _format_score(response: str) -> float:
    """2, less a deduction for each tag that is not there once and for each broken rule of order."""
    deduction = 0.0
    opens, closes = {}, {}
    for name, price in _TAG_DEDUCTIONS.items():
        opener, closer = f"<{name}>", f"</{name}>"
        deduction += price * sum(response.count(tag) != 1 for tag in (opener, closer))
        opens[name], closes[name] = response.find(opener), response.find(closer)
    rules = (
        closes["think"] <= min(opens["model"], closes["model"], opens["python"]),
        all(opens[name] <= closes[name] for name in opens),
        opens["python"] > max(opens["think"], closes["think"], opens["model"], closes["model"]),
    )
    return 2 - deduction - _ORDER_DEDUCTION * rules.count(False)
