"""The reward itself: extraction and equivalence, with a reason for every verdict."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveInt

from rewardsmith.core.limits import MAX_ANSWER_DEPTH, MAX_RESPONSE_BYTES
from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.core.reward import PointwiseReward
from rewardsmith.core.text import excerpt
from rewardsmith.data.entries import utf8_size
from rewardsmith.rewards.finding.finder import Answer
from rewardsmith.rewards.math.comparing.comparison import agree
from rewardsmith.rewards.math.equivalence import interpret
from rewardsmith.rewards.math.extracting.answer import find_value
from rewardsmith.rewards.math.parsing.syntax import LimitError, UnreadableError
from rewardsmith.rewards.math.question import is_echo, with_option, without_asked_magnitude
from rewardsmith.rewards.math.references import Reference, read_references
from rewardsmith.rewards.references import MULTIPLE, ListMeaning
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError

_MAX_SHOWN_ANSWER = 1000


@dataclass(kw_only=True)
class MathReward(PointwiseReward):
    """1 if the one final answer is mathematically equivalent to the reference, else 0.

    `lists` says whether a reference that is a list holds aliases, or the parts of one answer.
    """

    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.0
    max_depth: PositiveInt = MAX_ANSWER_DEPTH
    max_response_bytes: PositiveInt = MAX_RESPONSE_BYTES
    lists: ListMeaning | None = None

    optional_columns = frozenset({MULTIPLE})

    def judge(self, task: Task, rollout: Rollout) -> Score:
        try:
            references = read_references(task, self.lists, self.max_depth)
        except BadReferenceError as error:
            return Score.unscorable(str(error))
        try:
            answer = self._find_answer(task, rollout)
        except NoAnswerError as error:
            return Score.of(0, reason=str(error))
        except LimitError as error:
            return Score.of(0, reason=f"the answer {error}")
        is_right, reason = self._verdict(answer, references, task.question)
        is_long = len(answer.text) > _MAX_SHOWN_ANSWER
        shown = excerpt(answer.text, _MAX_SHOWN_ANSWER) if is_long else answer.text
        return Score.of(is_right, answer=shown, reason=reason)

    def _find_answer(self, task: Task, rollout: Rollout) -> Answer:
        if utf8_size(rollout.text) > self.max_response_bytes:
            raise NoAnswerError(f"the response is longer than {self.max_response_bytes:,} bytes")
        return find_value(read_response(task, rollout), task.question)

    def _verdict(
        self, answer: Answer, references: list[Reference], question: str
    ) -> tuple[bool, str]:
        try:
            text = without_asked_magnitude(answer.text, question)
            readings = with_option(interpret(text, self.max_depth), question)
            if not readings:
                return False, "the letter and the value are of different options"
            for reference in references:
                if not agree(readings, reference.readings, self.tolerance):
                    continue
                given, wanted = readings[0], reference.readings[0]
                if is_echo(given, wanted, question, is_enclosed=answer.is_enclosed):
                    return False, "leaves the calculation undone"
                return True, f"equals the reference {reference.shown}"
        except UnreadableError as error:
            return False, f"the answer cannot be read: {excerpt(str(error))}"
        except LimitError as error:
            return False, f"the answer {error}"
        return False, f"differs from the reference {references[0].shown}"
