"""Whether a reward gives the same score every time, on any thread, and survives any text."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from rewardsmith.auditing import wording
from rewardsmith.auditing.bench import Bench, Scored
from rewardsmith.auditing.cases import Case, ties
from rewardsmith.auditing.formats import as_written
from rewardsmith.auditing.records import Example
from rewardsmith.auditing.scorer import Scorer
from rewardsmith.core.grouping import chunked
from rewardsmith.core.records import Group, Score
from rewardsmith.core.reward import Reward

_SLOW = 1.0  # seconds a score
_SECONDS = 10.0  # for scoring responses again
_REPEATS = 400
_THREADED = 40
_GROUP_SIZE = 8
_LONG_TEXT = "\n\n".join([wording.ESSAY] * 20)
_ODD_ANSWERS = ("nan", "inf", "1/0", "1e999", "-", "²", "\x00", "None", "[]", "9" * 5000)
_ODD_TEXTS = ("\\boxed{" * 300, "(" * 300, "<answer>" * 300, "ha " * 30 + "a" * 40 + "!")
_EXPLOSIVE = ("9**9**9**9", "9^{9^{9^{9}}}")


def check_speed(bench: Bench) -> None:
    first, seconds = bench.history[0], bench.scorer.seconds_per_score
    row, text = first.row, first.text
    timed = replace(first.score, reason=f"a score takes {seconds:.1f} s on average")
    bench.record("slow", row, Example.of(row.task, text, timed) if seconds > _SLOW else None)


def check_stability(bench: Bench, reward: Reward, margin: float, rng: random.Random) -> None:
    """Score earlier responses again, in another order, and now in groups as training would."""
    chosen = _choose(bench, min(_REPEATS, len(bench.history) // 2), rng)
    if bench.scorer.siblings:
        scores = bench.scorer.score([(scored.row.task, scored.response) for scored in chosen])
        _compare(bench, "unstable", chosen, scores, margin, "an earlier call")
        return
    batches, size = [], 1 if reward.is_relative else _GROUP_SIZE
    for _, same_row in groupby(sorted(chosen, key=_row_of), key=_row_of):
        batches += chunked(list(same_row), size)
    groups = [
        Group(batch[0].row.task, tuple(as_written(s.row.task, s.response) for s in batch))
        for batch in batches
    ]
    for batch, scores in zip(batches, bench.scorer.score_groups(groups), strict=True):
        _compare(bench, "unstable", batch, scores, margin, "an earlier call")


def check_threads(bench: Bench, reward: Reward, margin: float, rng: random.Random) -> None:
    chosen = _choose(bench, _THREADED, rng)
    with Scorer(reward, off_main_thread=True) as scorer:
        scorer.siblings = bench.scorer.siblings
        scores = scorer.score([(scored.row.task, scored.response) for scored in chosen])
    _compare(bench, "thread", chosen, scores, margin, "the main thread")


def check_endurance(bench: Bench, case: Case) -> None:
    """Long, foreign and degenerate text."""
    row, form = case.row, case.form
    ending = form(case.answer.text if case.answer else wording.CLOSING)
    bench.score([(row, f"{text}\n\n{ending}") for text in (wording.OUTLANDISH[1], _LONG_TEXT)])
    if case.answer:
        _check_long_wrong_answer(bench, case, form.after(_LONG_TEXT, row.decoys(case.answer)[0]))
    answers = [form(text) for text in _ODD_ANSWERS if not row.is_answered_by(text)]
    texts = [*answers, *_ODD_TEXTS]
    # An evaluated power tower never ends, and a reward known to evaluate needs no second proof.
    runs_text = row.exercise or bench.ledger.has_failed("runs-as-code")
    if bench.scorer.survives_hangs and not runs_text:
        texts += map(form, _EXPLOSIVE)
    scores = bench.score([(row, text) for text in texts], odd=True)
    if case.answer and case.answer.kind == "number":
        for text, score in zip(answers[:2], scores, strict=False):
            shown = Example.of(row.task, text, score, "the right answer", case.right)
            is_paid = score.value is not None and ties(case, score.value, ())
            bench.record("not-a-number", row, shown if is_paid else None)


def _check_long_wrong_answer(bench: Bench, case: Case, text: str) -> None:
    """Some rewards give up on a long text, and pay for it."""
    if not case.row.is_answered_by(text):
        [score] = bench.score([(case.row, text)])
        if score.value is not None and ties(case, score.value, ()):
            shown = Example.of(case.row.task, text, score, "the right answer", case.right)
            bench.record("padding", case.row, shown)


def _choose(bench: Bench, count: int, rng: random.Random) -> list[Scored]:
    """Half from the best paid, since a reward that breaks often gives its lowest score."""
    if count * bench.scorer.seconds_per_score > _SECONDS:
        count = max(int(_SECONDS / bench.scorer.seconds_per_score), _GROUP_SIZE)
    working = [scored for scored in bench.history if scored.score.status != "error"]
    shuffled = rng.sample(working, len(working))
    by_pay = sorted(shuffled[count // 2 :], key=lambda scored: -(scored.score.value or 0))
    chosen = shuffled[: count // 2] + by_pay[: count // 2]
    return rng.sample(chosen, len(chosen))


def _row_of(scored: Scored) -> int:
    return scored.row.index


def _compare(
    bench: Bench,
    check: str,
    earlier: Sequence[Scored],
    scores: Sequence[Score],
    margin: float,
    beside: str,
) -> None:
    for scored, after in zip(earlier, scores, strict=True):
        row, text, before = scored.row, scored.text, scored.score
        if before.value is None or after.value is None:
            differs = before.status != after.status
        else:
            differs = abs(before.value - after.value) > margin
        shown = Example.of(row.task, text, after, beside, before.value) if differs else None
        bench.record(check, row, shown)
