"""The `table` reward, for questions about tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from pydantic import PositiveFloat

from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.rewards.answers.extraction import answer_region, only_answer, short_answer
from rewardsmith.rewards.answers.json_reading import canonical, json_text, json_values
from rewardsmith.rewards.answers.layout import AccuracyPlusFormat
from rewardsmith.rewards.answers.overlap import overlap_score
from rewardsmith.rewards.answers.text import answer_words, verdict
from rewardsmith.rewards.references import reference_texts
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError, read_decimal

_MAX_ITEMS = 100  # unless the reference has more


@dataclass(kw_only=True)
class TableReward(AccuracyPlusFormat):
    """Format plus accuracy for a question about a table (Table-R1).

    Accuracy depends on `kind`: a `short` list matches in any order, a `fact` has the right label,
    and `free` text earns (BLEU + ROUGE-L) / 2. The format is tags around fenced `{"answer": ...}`.
    """

    kind: Literal["short", "fact", "free"] = "short"
    tolerance: PositiveFloat = 0.01

    def check(self, task: Task, response: Response) -> Score:
        true = _reference_items(task.reference)
        given = _json_items(answer_region(response))
        given = [short_answer(response, answer_words, task.question)] if given is None else given
        if not any(given):
            raise NoAnswerError("the answer is empty")
        if len(given) > (most := max(_MAX_ITEMS, len(true))):
            raise NoAnswerError(f"the answer has more than {most} items")
        return self.plus_format(self._accuracy(given, true), self._well_formed(task, response))

    def _accuracy(self, given: list[str], true: list[str]) -> Score:
        answer = given[0] if len(given) == 1 else json_text(given)
        if self.kind == "short":
            return verdict(self._same_items(given, true), answer)
        text = " ".join(given)
        if self.kind == "fact":
            return verdict(answer_words(text) in map(answer_words, true), answer)
        return replace(overlap_score(text, true), answer=answer)

    def _same_items(self, given: list[str], true: list[str]) -> bool:
        (given_numbers, given_texts), (true_numbers, true_texts) = _split(given), _split(true)
        if given_texts != true_texts or len(given_numbers) != len(true_numbers):
            return False
        # If numbers can be paired within the tolerance at all, they can be paired in sorted order.
        pairs = zip(given_numbers, true_numbers, strict=True)
        return all(abs(a - b) < Fraction(str(self.tolerance)) for a, b in pairs)

    def _well_formed(self, task: Task, response: Response) -> bool:
        sections = self.filled_sections(task, response)
        pieces = sections[self.tags[-1]].split("```") if sections else []
        return len(pieces) == 3 and any(map(_is_answer_object, json_values(pieces[1])))


def _is_answer_object(value: Any) -> bool:
    return isinstance(value, dict) and "answer" in value


def _json_items(text: str) -> list[str] | None:
    """The items of `{"answer": ...}` or of a bare list; None if the text holds neither."""
    values = json_values(text)
    answers = [value["answer"] for value in values if _is_answer_object(value)]
    if not answers and text.startswith("[") and text.endswith("]"):
        answers = values
    if not answers:
        return None
    answer = only_answer(answers, canonical)
    items = answer if isinstance(answer, list) else [answer]
    return [
        item.strip() if isinstance(item, str) else json_text(item)
        for item in items
        if item is not None
    ]


def _reference_items(reference: Any) -> list[str]:
    try:
        items = _json_items(reference.strip()) if isinstance(reference, str) else None
    except NoAnswerError as error:
        raise BadReferenceError(f"the reference is not usable: {error}") from None
    return reference_texts(reference if items is None else items)


def _split(items: Sequence[str]) -> tuple[list[Fraction], Counter[str]]:
    """The numbers, sorted, and the other items."""
    numbers: list[Fraction] = []
    texts: Counter[str] = Counter()
    for item in items:
        if (number := read_decimal(item)) is None:
            texts[item] += 1
        else:
            numbers.append(number)
    return sorted(numbers), texts
