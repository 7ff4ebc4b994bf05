"""The `logic` reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PositiveInt

from rewardsmith.core.errors import require
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.core.text import excerpt
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.solvers.logic.steps import ProofStep, read_steps

if TYPE_CHECKING:
    from rewardsmith.rewards.solvers.logic.argument import Argument

MAX_CITATIONS = 3


@dataclass(kw_only=True)
class LogicReward(PointwiseReward):
    """Z3 checks that each step of a deduction follows from the lines it cites (FoVer).

    A step is labelled 1 or 0 whatever the labels of the others. The value is the lowest label,
    provided that the last step states the hypothesis or its negation.
    """

    max_citations: PositiveInt = MAX_CITATIONS
    max_steps: PositiveInt = 100
    rlimit: Annotated[int, Field(ge=1, lt=2**32)] = 100_000

    columns = frozenset({"premises", "hypothesis"})

    def __post_init__(self) -> None:
        require("z3", extra="logic")

    def judge(self, task: Task, rollout: Rollout) -> Score:
        from rewardsmith.rewards.solvers.logic.argument import Argument, FormulaError

        premises, hypothesis = task.column("premises"), task.column("hypothesis")
        if premises is None or hypothesis is None:
            return Score.unscorable("the row needs the columns 'premises' and 'hypothesis'")
        try:
            argument = Argument(_listed(premises), str(hypothesis), rlimit=self.rlimit)
        except FormulaError as error:
            return Score.unscorable(f"a premise or the hypothesis cannot be read: {error}")
        if flaw := argument.flaw():
            return Score.unscorable(flaw)
        response = read_response(task, rollout)
        steps, start = read_steps(response.answer), response.answer_start
        score = self._judge_steps(argument, steps)
        return replace(score, step_ends=tuple(start + s.end for s in steps if score.step_values))

    def _judge_steps(self, argument: "Argument", steps: Sequence[ProofStep]) -> Score:
        if not steps:
            return Score.of(0, reason="no step such as 'S1: B [P1, P2]' was found")
        if len(steps) > self.max_steps:
            return Score.of(0, reason=f"the proof has more than {self.max_steps} steps")
        faults = [argument.take(step, max_citations=self.max_citations) for step in steps]
        labels = tuple(float(fault is None) for fault in faults)
        concluded = argument.concluded_by(steps[-1])
        complaints = [f"{s.label} {fault}" for s, fault in zip(steps, faults, strict=True) if fault]
        if not concluded:
            complaints.append("the last step is neither the hypothesis nor its negation")
        score = Score.of(
            min(labels) * concluded,
            answer=excerpt(steps[-1].formula),
            reason=complaints[0] if complaints else "every step follows, up to the conclusion",
            parts={"valid_steps": sum(labels) / len(labels), "concluded": float(concluded)},
        )
        return replace(score, step_values=labels)


def _listed(premises: Any) -> list[str]:
    """A spreadsheet's cell holds one premise to a line, or spells a list."""
    if isinstance(premises := decoded(premises), str):
        return [line for line in premises.splitlines() if line.strip()]
    return [str(premise) for premise in premises]
