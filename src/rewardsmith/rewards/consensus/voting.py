"""Votes among answers, by mathematical equivalence rather than by spelling."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from rewardsmith.core.records import Rollout, Score, Task
from rewardsmith.core.responses import read_response
from rewardsmith.rewards.math import answer_text, equivalent
from rewardsmith.rewards.math.comparing import values
from rewardsmith.rewards.math.comparing.comparison import COLLECTIONS
from rewardsmith.rewards.math.comparing.evaluation import SIDE_STEPS, Budget, Evaluator, arbitrary
from rewardsmith.rewards.math.equivalence import interpret
from rewardsmith.rewards.math.parsing.syntax import (
    Kind,
    LimitError,
    Node,
    UnreadableError,
    variables,
)

_LONGEST_PARSED = 200  # longer answers, such as programs, are compared as text
_MAX_COMPARED = 8  # earlier answers that a new one is compared with, overall and in each bucket

# The place of the first answer that is equivalent to this one; None where there is no answer.
Vote = int | None

# A key has twelve digits to match equal values, or four to match a rounded decimal.
_DIGITS = (12, 4)


def answer_of(rollout: Rollout, task: Task) -> str | None:
    """The final answer that a response commits to, as the `math` reward finds it."""
    return answer_text(read_response(task, rollout), task.question)


def answer_in(rollout: Rollout, score: Score, task: Task) -> str | None:
    """The answer that the reward found or, since a plain function names none, that `math` would."""
    return score.answer or answer_of(rollout, task)


def votes_among(answers: Sequence[str | None], kinds: Sequence[Hashable] = ()) -> list[Vote]:
    """Each answer's vote. Those of different `kinds`, such as verdicts, never vote together."""
    ballots = list(zip(answers, kinds or [None] * len(answers), strict=True))
    votes: dict[tuple[str | None, Hashable], int] = {}
    leaders: defaultdict[Hashable, list[tuple[int, str]]] = defaultdict(list)
    needs_buckets = len(set(ballots)) > _MAX_COMPARED
    for place, (answer, kind) in enumerate(ballots):
        if answer is None or (answer, kind) in votes:
            continue
        keys = _bucket_keys(answer) if needs_buckets and len(answer) <= _LONGEST_PARSED else []
        buckets = [leaders[kind, key] for key in (None, *keys)]
        earlier = sorted({leader for bucket in buckets for leader in bucket[:_MAX_COMPARED]})
        alike = (first for first, other in earlier if same_answer(answer, other))
        votes[answer, kind] = vote = next(alike, place)
        for bucket in buckets if vote == place else ():
            bucket.append((place, answer))
    return [votes.get(ballot) for ballot in ballots]


def tally(votes: Sequence[Vote]) -> Counter[int]:
    """How many votes each leading answer has, by its place."""
    return Counter(vote for vote in votes if vote is not None)


def winner(votes: Sequence[Vote]) -> Vote:
    """The place of the commonest answer. Ties go to the first; None if nobody answered."""
    counts = tally(votes)
    return max(counts, key=counts.__getitem__, default=None)


def semantic_entropy(answers: Sequence[str | None]) -> float:
    """−Σ p·log p over the classes of equivalent answers. A missing answer is a class of its own."""
    sizes = [*tally(votes_among(answers)).values(), *[1] * answers.count(None)]
    return sum(size / len(answers) * math.log(len(answers) / size) for size in sizes)


def same_answer(first: str, second: str) -> bool:
    is_short = max(len(first), len(second)) <= _LONGEST_PARSED
    return first == second or (is_short and equivalent(first, second))


def _bucket_keys(answer: str) -> list[Hashable]:
    """Hash keys that equivalent answers share, so that a vote need not compare every pair.

    A key is a rounded value, with any variables fixed. Answers that share one may still differ.
    """
    try:
        readings, budget = interpret(answer), Budget(SIDE_STEPS)
        with values.PRECISION_LOCK:
            found = [key for reading in readings for key in _rounded_values(reading, budget)]
    except (UnreadableError, LimitError):
        return []
    return [*dict.fromkeys(found)]


def _rounded_values(node: Node, budget: Budget) -> Iterator[Hashable]:
    if node.kind in COLLECTIONS:
        yield frozenset(next(_rounded_values(item, budget), None) for item in node.args)
    elif node.kind in (Kind.WORDS, Kind.VERBATIM):
        yield node.value.replace(" ", "")
    elif node.kind is Kind.RELATION:  # x = 3
        yield from _rounded_values(node.args[-1], budget)
    else:
        if node.kind in (Kind.QUANTITY, Kind.SCALED):  # a unit or a % may be left out
            yield from _rounded_values(node.args[0], budget)
        point = {name: arbitrary(name) for name in variables(node)}
        try:
            value = complex(Evaluator(budget, point).value(node))
        except (values.UndefinedError, values.TooLargeError, OverflowError):
            return
        yield from (f"{value:.{digits - 1}e}" for digits in _DIGITS)
