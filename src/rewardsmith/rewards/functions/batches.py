"""Splits groups into calls, and finds the rows to blame when a call of many fails."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from rewardsmith.core.records import Group, Score

logger = logging.getLogger(__name__)

Place = tuple[int, int]  # of a group, and of a rollout within it


@dataclass(frozen=True, slots=True)
class ScoringCall:
    """Groups to score at once. `time_factor` multiplies the deadline."""

    groups: Sequence[Group]
    time_factor: int = 1
    progress: tuple[int, int] | None = None  # training's step, and how many it has


# A score for each row of a call, or the reason why the whole call failed.
Outcome = list[Score] | str


@dataclass(frozen=True)
class Batching:
    """How many rows share a call. Unless rows are `independent`, a group is never split."""

    rows_per_call: int
    independent: bool

    def score(
        self, groups: Sequence[Group], attempt: Callable[[list[ScoringCall]], list[Outcome]]
    ) -> list[list[Score]]:
        """Score every row through `attempt`, so that a failure costs only the rows that cause it.

        The rows of a failed call are tried alone. Those that pass are then scored again with the
        rest of their group, since a score may depend on its siblings.
        """
        scores: dict[Place, Score] = {}

        def run(batches: list[list[Place]], *, more_time: bool = False) -> list[list[Place]]:
            calls = [ScoringCall(_select(groups, b), len(b) if more_time else 1) for b in batches]
            failed = []
            for batch, outcome in zip(batches, attempt(calls) if calls else [], strict=True):
                if isinstance(outcome, str):
                    failed.append(batch)
                    outcome = [Score.error(outcome)] * len(batch)
                scores.update(zip(batch, outcome, strict=True))
            return failed

        failed = run(list(self._batches(groups)))
        suspects = [place for batch in failed if len(batch) > 1 for place in batch]
        cause = scores[suspects[0]].reason if suspects else ""
        culprits = {place for (place,) in run([[place] for place in suspects])}
        if suspects and not culprits:
            _warn_of_wasted_call(cause)
        if not self.independent:
            cleared = _by_group([place for place in suspects if place not in culprits])
            run([siblings for siblings in cleared if len(siblings) > 1], more_time=True)
        return [[scores[i, j] for j in range(len(g.rollouts))] for i, g in enumerate(groups)]

    def _batches(self, groups: Sequence[Group]) -> Iterator[list[Place]]:
        places = [(i, j) for i, group in enumerate(groups) for j in range(len(group.rollouts))]
        batch: list[Place] = []
        for unit in ([place] for place in places) if self.independent else _by_group(places):
            if batch and len(batch) + len(unit) > self.rows_per_call:
                yield batch
                batch = []
            batch += unit
        if batch:
            yield batch


@functools.lru_cache(maxsize=16)  # so that it is said once
def _warn_of_wasted_call(cause: str) -> None:
    logger.warning("%s on a batch whose rows each pass alone, which slows scoring", cause)


def _by_group(places: Sequence[Place]) -> list[list[Place]]:
    return [list(siblings) for _, siblings in groupby(places, key=lambda place: place[0])]


def _select(groups: Sequence[Group], places: Sequence[Place]) -> list[Group]:
    """The groups, cut down to the rollouts at these places."""
    selected = []
    for siblings in _by_group(places):
        group = groups[siblings[0][0]]
        if len(siblings) < len(group.rollouts):
            group = replace(group, rollouts=tuple(group.rollouts[j] for _, j in siblings))
        selected.append(group)
    return selected
