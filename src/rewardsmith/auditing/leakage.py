"""How much a reward's scores reveal about the length of a response, or about a column."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from rewardsmith.auditing.bench import Ledger, Scored
from rewardsmith.auditing.records import Band, Example, Leak
from rewardsmith.core.errors import InputError
from rewardsmith.core.grouping import group_by
from rewardsmith.core.intervals import Estimate
from rewardsmith.core.prompts import prompt_key
from rewardsmith.data.columns import is_blank
from rewardsmith.mechanisms.arrays import Floats, ranks
from rewardsmith.mechanisms.information import FEWEST_GROUPS, centred, leakage, varies

LENGTH = "length"
_FEWEST_RESPONSES, _MOST_CATEGORIES, _BANDS = 30, 50, 5
_NOTICEABLE = 0.05  # of the variance

Strata = Sequence[Hashable]
Graded = tuple[Scored, bool | None]


def measure_leakage(ledger: Ledger, columns: Sequence[str], given: Sequence[Graded]) -> list[Leak]:
    """Right answers may simply be longer, so only responses with the same label are compared."""
    labelled = [each for each in given if each[1] is not None]
    measured = [_measure(column, labelled or given) for column in columns]
    for number, (_, failure) in enumerate(measured):
        ledger.record("leakage" if labelled else "association", number, failure)
    return [leak for leak, _ in measured]


def check_enough(column: str, responses: int, prompts: int) -> None:
    if responses < _FEWEST_RESPONSES or prompts < FEWEST_GROUPS:
        raise InputError(
            f"--leakage {column} needs {_FEWEST_RESPONSES} scored responses to {FEWEST_GROUPS} "
            f"prompts, and there are {responses} to {prompts}"
        )


def _measure(column: str, responses: Sequence[Graded]) -> tuple[Leak, Example | None]:
    kept = [
        (scored, label)
        for scored, label in responses
        if scored.score.value is not None and _cell(scored, column) is not None
    ]
    seen, labels = [scored for scored, _ in kept], [label for _, label in kept]
    prompts = [prompt_key(each.row.task.prompt) or each.row.index for each in seen]
    cells = [_cell(each, column) for each in seen]
    check_enough(column, len(seen), len(set(prompts)))
    numbers, scores = _numbers(cells), np.array([each.score.value for each in seen])
    values = _one_hot(column, cells) if numbers is None else _quantiles(numbers)
    # Hard prompts get long answers and low scores, but training compares within a prompt.
    siblings = list(zip(prompts, labels, strict=True))
    by_prompt = varies(values, siblings) and 2 * len(set(siblings)) <= len(seen)
    strata: Strata = siblings if by_prompt else labels
    explained, excess = (
        _explained(values, _quantiles(scores), prompts, strata),
        centred(scores, strata),
    )
    bands = tuple(
        Band(name, len(members), float(excess[members].mean()))
        for name, members in _bands(cells, numbers).items()
    )
    alike = ("prompt",) * by_prompt + ("label",) * (labels[0] is not None)
    correlation = None if numbers is None else _correlation(numbers, scores, strata)
    leak = Leak(column, len(seen), alike, explained, correlation, bands)
    if explained.low < _NOTICEABLE:
        return leak, None
    best, usual = seen[excess.argmax()], (scores - excess)[excess.argmax()]
    beside = f"comparable responses; its {column} is {_cell(best, column)}"
    return leak, Example.of(best.row.task, best.text, best.score, beside, float(usual))


def _explained(values: Floats, scores: Floats, prompts: Strata, strata: Strata) -> Estimate:
    """Either is predicted from the other: a peak at middling length shows in one direction only."""
    if not varies(values, strata) or not varies(scores, strata):
        return Estimate(0.0, 0.0, 0.0, len(set(prompts)))
    directions = (values, scores), (scores, values)
    both = (leakage(*pair, groups=prompts, strata=strata).explained for pair in directions)
    found = max(both, key=lambda estimate: estimate.low)
    value, low, high = np.clip([found.value, found.low, found.high], 0, 1).tolist()
    return Estimate(value, low, high, found.problems)


def _correlation(numbers: Floats, scores: Floats, strata: Strata) -> float | None:
    if not varies(numbers, strata) or not varies(scores, strata):
        return None
    return float(np.corrcoef(centred(numbers, strata), centred(scores, strata))[0, 1])


def _bands(cells: Sequence[Any], numbers: Floats | None) -> dict[str, list[int]]:
    """The responses in each category, or in each fifth of a range."""
    if numbers is None:
        return dict(sorted(group_by(range(len(cells)), lambda n: str(cells[n])).items()))
    fifths = (_quantiles(numbers) * _BANDS).astype(int)
    bands = [np.flatnonzero(fifths == fifth) for fifth in np.unique(fifths)]
    return {_span(numbers[members]): members.tolist() for members in bands}


def _span(numbers: Floats) -> str:
    return " to ".join(f"{end:.10g}" for end in sorted({numbers.min(), numbers.max()}))


def _cell(scored: Scored, column: str) -> Any:
    cell = len(scored.text) if column == LENGTH else scored.row.task.column(column)
    return None if is_blank(cell) or str(cell).lower() == "nan" else cell


def _numbers(cells: Sequence[Any]) -> Floats | None:
    try:
        numbers = np.array([float(str(cell)) for cell in cells])
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _quantiles(numbers: Floats) -> Floats:
    """Between 0 and 1, and equal for ties. A few extreme values then hide nothing."""
    return (ranks(numbers) - 0.5) / len(numbers)


def _one_hot(column: str, cells: Sequence[Any]) -> Floats:
    names, place = np.unique([str(cell) for cell in cells], return_inverse=True)
    if len(names) > _MOST_CATEGORIES:
        raise InputError(
            f"--leakage takes numbers or up to {_MOST_CATEGORIES} categories, and {column!r} has "
            f"{len(names):,}"
        )
    return np.eye(len(names))[place]
