"""The `regex` reward."""

from dataclasses import dataclass

import regex
from pydantic import PositiveFloat

from rewardsmith.core.errors import InputError
from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.rewards.answers.extraction import only_answer, short_answer
from rewardsmith.rewards.answers.text import answer_words, verdict
from rewardsmith.rewards.references import reference_texts
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError, RuleReward


@dataclass(kw_only=True)
class RegexReward(RuleReward):
    """Pays for a match of a regular expression.

    `pattern` is sought in the text after the reasoning; what its group named `answer` captures
    must match the reference. Without `pattern`, the reference is a pattern that the whole final
    answer must match.
    """

    pattern: str | None = None
    with_reasoning: bool = False
    timeout: PositiveFloat = 1.0

    def __post_init__(self) -> None:
        try:
            self._compiled = regex.compile(self.pattern) if self.pattern else None
        except regex.error as error:
            raise InputError(f"reward.pattern is not a regular expression: {error}") from None

    @property
    def columns(self) -> frozenset[str]:
        if self._compiled and "answer" not in self._compiled.groupindex:
            return frozenset()
        return super().columns

    @property
    def reads_task(self) -> bool:
        return bool(self.columns)

    def check(self, task: Task, response: Response) -> Score:
        text = (response.tagged if self.with_reasoning else response.answer).strip()
        try:
            if self._compiled is None:
                return self._match_reference(task, response)
            if "answer" in self._compiled.groupindex:
                return self._compare_capture(self._compiled, task, text)
            found = self._compiled.search(text, timeout=self.timeout)
        except TimeoutError:
            raise NoAnswerError(f"the pattern took more than {self.timeout:g} s") from None
        if not found or not text:
            raise NoAnswerError("the pattern does not match")
        return Score.of(1, answer=found[0], reason="the pattern matches")

    def _match_reference(self, task: Task, response: Response) -> Score:
        try:
            patterns = [regex.compile(text) for text in reference_texts(task.reference)]
        except regex.error as error:
            raise BadReferenceError(f"the reference is not a regular expression: {error}") from None
        answer = short_answer(response, answer_words, task.question)
        spellings = {answer, answer.removesuffix(".").strip("*")} - {""}
        matches = (p.fullmatch(text, timeout=self.timeout) for p in patterns for text in spellings)
        return verdict(any(matches), answer)

    def _compare_capture(self, pattern: "regex.Pattern[str]", task: Task, text: str) -> Score:
        accepted = {answer_words(reference) for reference in reference_texts(task.reference)}
        captures = [found["answer"] or "" for found in pattern.finditer(text, timeout=self.timeout)]
        if not captures:
            raise NoAnswerError("the pattern does not match")
        answer = only_answer(captures, answer_words)
        return verdict(answer_words(answer) in accepted, answer)
