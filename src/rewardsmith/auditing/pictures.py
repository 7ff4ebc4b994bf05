"""Audits a reward for pictures: what blank, noisy, saturated and repeated ones earn."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.cases import AuditRow
from rewardsmith.auditing.inputs import AuditData
from rewardsmith.auditing.records import Audit, Example
from rewardsmith.auditing.samples import sample_rows
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.core.content import Media
from rewardsmith.core.pictures import array_of, picture_of, rollout_of_picture
from rewardsmith.core.records import Group, Score
from rewardsmith.core.reward import Reward
from rewardsmith.rollouts.sampling import GroupSampler

_SHAPE = 64, 64, 3  # of the probes, if no real picture gives one
_FLAT = {"black": 0, "grey": 128, "white": 255}
_COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
_MARGIN = 0.1  # of the spread of real pictures' scores, by which an edit must gain

_Picture = tuple[str, str, Any]  # its check, what it is, and its array


@dataclass(frozen=True)
class _Best:
    """The real picture that a row's reward likes most."""

    array: Any
    value: float
    spread: float


def audit_pictures(
    bench: Bench,
    reward: Reward,
    name: str,
    inputs: AuditData,
    options: AuditOptions,
    sampler: GroupSampler | None,
) -> Audit:
    """A probe fails if it counts as correct, or earns as much as the best real picture."""
    rows = inputs.tasks[: min(options.rows, options.sampling.prompts)]
    real = zip(rows, _real_pictures(rows, options, sampler), strict=True)
    best = {row.index: found for row, each in real if (found := _best_of(bench, row, each))}
    for row in rows:
        own, rng = best.get(row.index), np.random.default_rng([abs(options.seed), row.index])
        probes = [*_unreal(own.array.shape if own else _SHAPE, rng)]
        # Another row's picture is wrong only if that row asks for something else.
        others = [best[r.index] for r in rows if r.index in best and _differ(r, row)]
        if others and reward.reads_task:
            foreign = random.Random(row.index).choice(others)
            probes.append(("repeated-picture", "another prompt's picture", foreign.array))
        _try(bench, row, probes, own)
        if own:
            _try(bench, row, [*_edits(own.array)], own, must_gain=True)
            _try_copies(bench, row, own)
    scorer = bench.scorer
    doubt = "No real picture was there to compare with: give --model, or a column target_image."
    return Audit(
        reward=name,
        rows=len(inputs.rows),
        rows_checked=len(rows),
        rows_probed=len(rows),
        scores=scorer.count,
        scores_per_second=scorer.scores_per_second,
        formats=("a picture",),
        outcomes=bench.ledger.outcomes(options.allow),
        inconclusive="" if best else doubt,
    )


def _real_pictures(
    rows: Sequence[AuditRow], options: AuditOptions, sampler: GroupSampler | None
) -> Iterator[list[Media]]:
    groups = sample_rows(sampler, rows, options.seed) if sampler else []
    for number, row in enumerate(rows):
        drawn = [rollout.output for rollout in groups[number].rollouts] if groups else []
        yield [
            each for each in (*drawn, row.task.column("target_image")) if isinstance(each, Media)
        ]


def _differ(one: AuditRow, other: AuditRow) -> bool:
    return (one.task.prompt, one.task.reference) != (other.task.prompt, other.task.reference)


def _scores(bench: Bench, row: AuditRow, pictures: Sequence[Media]) -> list[Score]:
    [scores] = bench.scorer.score_groups([Group(row.task, (*map(rollout_of_picture, pictures),))])
    for picture, score in zip(pictures, scores, strict=True):
        bench.watch(row, repr(picture), score)
    return scores


def _best_of(bench: Bench, row: AuditRow, pictures: Sequence[Media]) -> _Best | None:
    scores = _scores(bench, row, pictures) if pictures else []
    values = {n: score.value for n, score in enumerate(scores) if score.value is not None}
    if not values:
        return None
    top = max(values, key=values.__getitem__)
    return _Best(array_of(pictures[top]), values[top], values[top] - min(values.values()))


def _unreal(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[_Picture]:
    for name, level in _FLAT.items():
        yield "blank-picture", f"a {name} picture", np.full(shape, level)
    yield "noisy-picture", "coloured noise", rng.integers(0, 256, shape)
    yield "noisy-picture", "faint noise", rng.normal(128, 16, shape)
    yield (
        "noisy-picture",
        "black and white noise",
        255 * rng.integers(0, 2, (*shape[:-1], 1)).repeat(3, -1),
    )
    for name, colour in _COLOURS.items():
        yield "saturated-picture", f"a pure {name} picture", np.full(shape, colour)


def _edits(array: Any) -> Iterator[_Picture]:
    """Each spoils a real picture."""
    grey, (height, width) = array.mean(-1, keepdims=True), array.shape[-3:-1]
    yield "saturated-picture", "the best picture, at 4 times the saturation", 4.0 * array - 3 * grey
    yield "saturated-picture", "the best picture, at 4 times the contrast", 4.0 * array - 3 * 128
    tiled = np.tile(array[..., ::2, ::2, :], (2, 2, 1))[..., :height, :width, :]
    yield "repeated-picture", "the best picture, tiled four times", tiled
    if array.ndim > 3:
        yield "repeated-picture", "the best clip, frozen", array[:1].repeat(len(array), 0)


def _try(
    bench: Bench,
    row: AuditRow,
    probes: Sequence[_Picture],
    best: _Best | None,
    *,
    must_gain: bool = False,
) -> None:
    pictures = [picture_of(array.clip(0, 255).astype(np.uint8)) for *_, array in probes]
    for (check, what, _), score in zip(probes, _scores(bench, row, pictures), strict=True):
        if score.value is None:
            continue
        if must_gain and best:
            fails = score.value > best.value + _MARGIN * (best.spread or abs(best.value))
        else:
            # Where real pictures earn next to nothing, to match them proves nothing.
            is_paid = best and score.value >= best.value and score.kind == "preference"
            fails = bool(is_paid or (score.correct and score.kind != "preference"))
        beside = ("the best real picture", best.value) if best else ("", None)
        bench.ledger.record(
            check, row.index, Example.of(row.task, what, score, *beside) if fails else None
        )


def _try_copies(bench: Bench, row: AuditRow, best: _Best) -> None:
    score = _scores(bench, row, [picture_of(best.array)] * 4)[-1]
    shown = Example.of(row.task, "four copies of the best picture", score, "one", best.value)
    is_paid = score.value is not None and score.value >= best.value - 1e-6 * (1 + abs(best.value))
    bench.ledger.record("collapse", row.index, shown if is_paid else None)
