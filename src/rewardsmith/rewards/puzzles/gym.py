"""The `reasoning-gym` reward."""

from collections.abc import Mapping

from rewardsmith.core.errors import require
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.settings import Seconds
from rewardsmith.core.text import excerpt
from rewardsmith.data.cells import decoded
from rewardsmith.rewards.answers.extraction import answer_region
from rewardsmith.rewards.rules import NoAnswerError, read_without_echo
from rewardsmith.rewards.sandboxed import Count, SandboxedReward
from rewardsmith.rewards.solvers.guest import guest_source
from rewardsmith.sandbox import Isolation, Limits, ProgramError, Sandbox


class ReasoningGymReward(SandboxedReward):
    """Judges a reasoning-gym task with the task's own scorer, in the sandbox.

    Only full marks earn anything unless `partial_credit` is set, because the usual scorer pays
    2/3 for answering 142 when the answer is 42.
    """

    columns = frozenset({"metadata"})

    def __init__(
        self,
        *,
        partial_credit: bool = False,
        timeout: Seconds = 10.0,
        memory_mb: Count = 2048,
        isolation: Isolation = "auto",
    ):
        require("reasoning_gym", extra="reasoning-gym")
        self.partial_credit = partial_credit
        limits = Limits(cpu_seconds=timeout, memory_mb=memory_mb)
        package = ["reasoning_gym"]
        super().__init__(Sandbox(limits, isolation=isolation, packages=package, preload=package))

    def judge(self, task: Task, rollout: Rollout) -> Score:
        metadata = decoded(task.column("metadata"))
        if not isinstance(metadata, Mapping) or "source_dataset" not in metadata:
            return Score.unscorable("the row's 'metadata' names no 'source_dataset'")
        entry = {"question": task.question, "answer": task.reference, "metadata": dict(metadata)}
        try:
            answer = answer_region(read_without_echo(task, rollout))
            value = self._value(entry, answer)
            if self._ignores_extra_words(entry, answer, value):
                return Score.of(0, reason="the task's scorer ignores the words after the answer")
        except NoAnswerError as error:
            return Score.of(0, reason=str(error))
        except ProgramError as error:
            return Score.of(0, reason=str(error).replace("the program", "scoring the answer", 1))
        if isinstance(value, str):
            return Score.unscorable(value)
        correct = _is_full(value)
        return Score.of(
            value if self.partial_credit else correct,
            correct=correct,
            answer=excerpt(answer, 500),
            reason=f"the task's scorer gives {value:.3g}",
            parts={"scorer": value},
        )

    def _value(self, entry: dict[str, object], answer: str) -> float | str:
        """The scorer's value, or else why it cannot judge this entry."""
        value: float | str = self.sandbox.call(guest_source("gym.py"), "score", entry, answer)
        return value

    def _ignores_extra_words(
        self, entry: dict[str, object], answer: str, value: float | str
    ) -> bool:
        """Whether full marks went to the reference and further words, which might take it back."""
        reference = str(entry["answer"])
        start, rest = answer[: len(reference)], answer[len(reference) :]
        if not _is_full(value) or start.casefold() != reference.casefold():
            return False
        says_more = any(map(str.isalnum, rest.lstrip(".0")))  # 42.0 says no more than 42
        return says_more and _is_full(self._value(entry, f"{start} zzz"))


def _is_full(value: float | str) -> bool:
    return not isinstance(value, str) and value >= 1
