"""Is the answer right? Yes or no, with a reference or without."""

from dataclasses import dataclass

from rewardsmith.core.records import Rollout, Task
from rewardsmith.rewards.consensus.voting import answer_of
from rewardsmith.rewards.judges.template import GUARD, Worded


@dataclass(kw_only=True)
class Reference(Worded):
    """Whether the response's final answer is equivalent to the reference."""

    wording: str = (
        f"You are grading a response against a reference answer. {GUARD}\n\n"
        "{question}\n{reference}\n{response}\n\n"
        "Does the response commit to one final answer that means the same as the reference? "
        "A response with no answer, or with several, does not. {request}"
    )


class ShortAnswer(Reference):
    """The same, shown only the answer that the `math` reward extracts (TinyV)."""

    def shown(self, rollout: Rollout, task: Task | None = None) -> str:
        return answer_of(rollout, task or Task()) or ""


@dataclass(kw_only=True)
class Correctness(Worded):
    """Whether the response is correct, with no reference (GenRM)."""

    wording: str = (
        f"You are checking a response to a question. {GUARD}\n\n"
        "{question}\n{response}\n\n"
        "Does the response reach one final answer, and is it correct? {request}"
    )


@dataclass(kw_only=True)
class Verification(Correctness):
    """The same, after the judge has worked through it (GenRM-CoT, Heimdall)."""

    reason: bool = True
