"""What the rule rewards share: their base class, its two errors, and reading a decimal."""

import re
from abc import abstractmethod
from dataclasses import replace
from fractions import Fraction

from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import Response, read_response
from rewardsmith.core.reward import PointwiseReward

# A shorter question may well be part of its own answer.
_SHORTEST_ECHO = 20

# The number of digits is bounded, so that no number is costly to compute with.
_DECIMAL = re.compile(
    r"[-+]?(?:(?:\d{1,3}(?:,\d{3}){1,333}|\d{1,999})(?:\.\d{0,999})?|\.\d{1,999})(?:[eE][-+]?\d{1,3})?"
)


class NoAnswerError(Exception):
    """The response commits to nothing that can be checked. It scores 0."""


class BadReferenceError(Exception):
    """The task cannot be judged, whatever the response."""


class RuleReward(PointwiseReward):
    """Judges text by a rule."""

    @abstractmethod
    def check(self, task: Task, response: Response) -> Score:
        """Score a response. Read the reference first, so that a bad one is always reported."""

    def judge(self, task: Task, rollout: Rollout) -> Score:
        try:
            return self.check(task, read_without_echo(task, rollout))
        except NoAnswerError as error:
            return Score.of(0, reason=str(error))
        except BadReferenceError as error:
            return Score.unscorable(str(error))


def read_without_echo(task: Task, rollout: Rollout) -> Response:
    """The response less any copy of the question, whose examples might pass for an answer."""
    question = task.question.strip()
    if len(question) >= _SHORTEST_ECHO and question in rollout.text:
        turns = tuple(replace(t, text=t.text.replace(question, "")) for t in rollout.turns)
        rollout = replace(rollout, text=rollout.text.replace(question, ""), turns=turns)
    return read_response(task, rollout)


def read_decimal(text: str) -> Fraction | None:
    """The exact value of a text such as `-1,234.5` or `2e3`; None if it is anything else."""
    return Fraction(text.replace(",", "")) if _DECIMAL.fullmatch(text) else None
