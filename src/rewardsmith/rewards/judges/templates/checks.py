"""Hard constraints, checked by functions in the sandbox."""

import symtable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import ClassVar

from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.scheduler import Waiting
from rewardsmith.core.settings import Seconds
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.fences import PYTHON, fenced_blocks
from rewardsmith.rewards.judges.judge import Judge, unreadable
from rewardsmith.rewards.judges.template import GUARD, Worded
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox


@dataclass(kw_only=True)
class RunsCode(Worded):
    """A template that runs the judge's code in the sandbox."""

    timeout: Seconds = 2.0
    isolation: Isolation = "auto"

    drafts = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sandbox = Sandbox(Limits(cpu_seconds=self.timeout), isolation=self.isolation)
        self.sandbox.check()  # refuse now, not after a model has loaded

    def close(self) -> None:
        self.sandbox.close()


def python_blocks(text: str) -> list[str]:
    return [block.code for block in fenced_blocks(text) if block.language in PYTHON]


@dataclass(kw_only=True)
class Checks(RunsCode):
    """The share of checking functions that pass: the row's `checks` (VerIF), or the judge's own."""

    wording: str = (
        f"You are preparing to check responses to a question. {GUARD}\n\n{{question}}\n\n"
        "For each constraint of the question that a program can check, such as a length or a "
        "keyword, write one ```python block that defines check(response) and returns a bool. "
        'If there is no such constraint, reply "None".'
    )

    slots: ClassVar = frozenset()
    optional_columns = frozenset({"checks"})
    kind = "grade"

    def score(self, judge: Judge, task: Task, rollout: Rollout) -> Waiting[Score]:
        sources = decoded(task.column("checks"))
        if sources in (None, ""):
            sources = yield from self._written(replace(judge, temperature=0), task)
        sources = [sources] if isinstance(sources, str) else sources
        if not all(map(_defines_check, sources)):
            return Score.unscorable("each of `checks` must be Python that defines check(response)")
        passed = [self._passes(source, self.shown(rollout, task)) for source in sources]
        reason = f"passes {sum(passed)} of {len(passed)} checks"
        return Score.of(fmean(passed or [1]), reason=reason, kind=self.kind)

    def _written(self, judge: Judge, task: Task) -> Waiting[list[str]]:
        reply = yield from judge.write(self.question(task, ""))
        text = reply.text
        sources = list(filter(_defines_check, python_blocks(text)))
        if reply.truncated or not (sources or text.strip('\n *".').lower() == "none"):
            raise unreadable(reply, "complete checking functions")
        return sources

    def _passes(self, source: str, response: str) -> bool:
        try:
            return bool(self.sandbox.call(source, "check", response))
        except ProgramError:  # were this an error, a response could escape by breaking its check
            return False


def _defines_check(source: str) -> bool:
    """Whether the source defines `check`. It is parsed here, never run."""
    try:
        names = symtable.symtable(source, "check", "exec").get_symbols()
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return False
    return any(name.get_name() == "check" and name.is_local() for name in names)
