"""Scores a stream of rows in order, a few batches at a time, on several cores once that pays."""

import collections
import functools
import itertools
import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

from rewardsmith.core.errors import InputError, RewardsmithError, describe
from rewardsmith.core.grouping import chunked, group_by
from rewardsmith.core.limits import usable_cores
from rewardsmith.core.names import is_built_in
from rewardsmith.core.reasoning import END_THINK, THINK, opened_by
from rewardsmith.core.records import Group, Score
from rewardsmith.core.reward import PointwiseReward, Reward, score_all, unless_failed
from rewardsmith.data.identity import task_key
from rewardsmith.data.rows import BadRow, Row
from rewardsmith.rewards.composite import Composite
from rewardsmith.rewards.functions.batches import ScoringCall
from rewardsmith.rollouts.from_rows import rollout_of

logger = logging.getLogger(__name__)

BATCH_BYTES = 4 * 2**20

Batch = list[Row | BadRow]
Scored = tuple[Row | BadRow, Score]

# Workers take about this long to start, so a job that is shorter never starts any.
START_AFTER_SECONDS = 0.3
# Sending a row to a worker and back costs about this much. A cheaper reward stays here.
ROUND_TRIP_SECONDS = 40e-6
BATCH_SECONDS = 0.1
FEWEST_ROWS, MOST_ROWS = 4, 256


def score_rows(
    reward: Reward, rows: Iterable[Row | BadRow], *, workers: int | None = None
) -> Generator[Scored, None, None]:
    """Each row with its score, in order. A bad row's status is `error`."""
    if reward.is_relative:
        yield from _score_by_task(reward, list(rows))
    else:
        yield from _score_one_by_one(reward, rows, workers)


def _score_by_task(reward: Reward, rows: Batch) -> Iterator[Scored]:
    """The responses to one task are a group, wherever they are in the file."""
    columns = reward.columns_read
    read = {place: row for place, row in enumerate(rows) if isinstance(row, Row)}

    def group_of(place: int) -> tuple[str, str]:
        task = read[place].task
        return task_key(task, columns), str(task.fields.get("group"))  # as a run's log names them

    members = list(group_by(read, group_of).values())
    scores: dict[int, Score] = {}
    for batch in chunked(members, MOST_ROWS):
        groups = [
            Group(read[each[0]].task, tuple(rollout_of(read[n]) for n in each), str(each[0] + 1))
            for each in batch
        ]
        for places, group in zip(batch, score_all(reward, groups), strict=True):
            scores.update(zip(places, group.scores, strict=True))
    for place, row in enumerate(rows):
        yield row, scores[place] if isinstance(row, Row) else Score.error(str(row))


def _score_one_by_one(
    reward: Reward, rows: Iterable[Row | BadRow], workers: int | None
) -> Iterator[Scored]:
    waiting: collections.deque[Iterator[Scored]] = collections.deque()
    group_ids = map(str, itertools.count(1))
    with Spreader(reward, workers) as spreader:
        try:
            for batch in _batches(rows, spreader.batch_rows):
                groups = [
                    Group(row.task, (rollout_of(row),), group_id)
                    for row, group_id in zip(batch, group_ids, strict=False)
                    if isinstance(row, Row)
                ]
                waiting.append(_paired(batch, spreader.submit(groups)))
                while len(waiting) > spreader.backlog:
                    yield from waiting.popleft()
        except InputError:
            # The file broke off. What was read before that point still gets its scores.
            yield from itertools.chain(*waiting)
            raise
        yield from itertools.chain(*waiting)


def _batches(rows: Iterable[Row | BadRow], most_rows: Callable[[], int]) -> Iterator[Batch]:
    batch: Batch = []
    size, limit = 0, most_rows()
    try:
        for row in rows:
            batch.append(row)
            size += row.size if isinstance(row, Row) else 0
            if len(batch) >= limit or size >= BATCH_BYTES:
                yield batch
                batch, size, limit = [], 0, most_rows()
    except InputError:
        yield batch
        raise
    yield batch


def _paired(batch: Batch, wait_for_scores: Callable[[], list[Score]]) -> Iterator[Scored]:
    scores = iter(wait_for_scores())
    for row in batch:
        yield row, next(scores) if isinstance(row, Row) else Score.error(str(row))


@dataclass
class Totals:
    """Running totals of scored rows."""

    statuses: collections.Counter[str] = field(default_factory=collections.Counter)
    rows: int = 0
    unread: int = 0
    verdicts: int = 0  # a likelihood has a value, but says nothing of right and wrong
    is_graded: bool = False
    correct: int = 0
    total_value: float = 0.0
    first_causes: dict[str, str] = field(default_factory=dict)
    lone_closers: int = 0  # responses that end a block of reasoning which nothing is known to open
    without_closer: int = 0

    def add(self, row: Row | BadRow, score: Score) -> None:
        self.rows += 1
        self.statuses[score.status] += 1
        if isinstance(row, BadRow):
            self.unread += 1
        elif score.value is None:
            self.first_causes.setdefault(score.status, f"{row.location}: {score.reason}")
        else:
            self.verdicts += score.correct is not None
            self.is_graded = self.is_graded or score.kind != "verdict"
            self.correct += bool(score.correct)
            self.total_value += score.value
            self._count_closer(row)

    def _count_closer(self, row: Row) -> None:
        text = row.response or ""
        if END_THINK not in text:
            self.without_closer += not row.task.fields.get("opened")
        elif THINK not in text and not row.task.fields.get("opened"):
            self.lone_closers += not opened_by(row.task.prompt)

    def __str__(self) -> str:
        counts = ", ".join(f"{self.statuses[s]:,} {s}" for s in ("ok", "unscorable", "error"))
        text = f"{self.rows:,} {'row' if self.rows == 1 else 'rows'}: {counts}"
        if judged := self.statuses["ok"]:
            failed = self.statuses["error"] - self.unread
            right = (
                f"{self._right(judged, failed)}, " if self.verdicts and not self.is_graded else ""
            )
            text += f"; {right}mean value {self.total_value / judged:.4g}{' of ok' * bool(failed)}"
        return text

    def _right(self, judged: int, failed: int) -> str:
        """A reward that raises mostly does so on wrong answers, so those rows must count."""
        if not failed:
            return f"{self.correct:,} correct ({self.correct / judged:.1%} of ok)"
        least, most = (count / (judged + failed) for count in (self.correct, self.correct + failed))
        bounds = f"between {least:.1%} and {most:.1%}, since the reward failed on {failed:,}"
        return f"{self.correct:,} correct ({bounds})"


class Workers:
    """A pool of copies of one reward, with a thread to wait on each batch that is under way."""

    def __init__(self, reward: Reward, count: int) -> None:
        from rewardsmith.rewards.functions.parcel import Parcel  # a small file does without these
        from rewardsmith.rewards.functions.pool import Pool

        self._pool = Pool(Parcel.of(reward), count, timeout=math.inf)
        self._threads = ThreadPoolExecutor(2 * count)  # so that a worker finds its next batch ready
        self._greetings = [self.submit([]) for _ in range(count)]  # these start the processes

    def are_ready(self) -> bool:
        return any(greeting.done() for greeting in self._greetings)

    def submit(self, groups: Sequence[Group]) -> Future[list[Score]]:
        return self._threads.submit(self._score, groups)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()

    def _score(self, groups: Sequence[Group]) -> list[Score]:
        [scores] = self._pool.run([ScoringCall(groups)])
        if isinstance(scores, str):
            raise RewardsmithError(f"the reward {scores}")
        return [*map(unless_failed, (group.rollouts[0] for group in groups), scores)]


class Spreader:
    """Scores batches in this process at first, and times them to decide on workers."""

    def __init__(self, reward: Reward, workers: int | None = None) -> None:
        self._reward = reward
        self._count = workers or usable_cores()
        self._uses_one_core = _uses_one_core(reward)
        self._may_start = self._uses_one_core and self._count > 1
        self._workers: Workers | None = None
        self._is_warm = False
        self._rows = 0
        self._seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    @property
    def backlog(self) -> int:
        """How many batches should wait, so that no worker goes idle."""
        return 2 * self._count if self._workers else 0

    def batch_rows(self) -> int:
        """How many rows the next batch should have."""
        if not self._uses_one_core:
            return MOST_ROWS  # enough to fill the reward's own workers or connections
        affordable = int(BATCH_SECONDS * self._rows / (self._seconds or 1))
        return max(FEWEST_ROWS, min(affordable, MOST_ROWS))

    def submit(self, groups: Sequence[Group]) -> Callable[[], list[Score]]:
        """Start on a batch. Calling the result waits for one score per group."""
        if self._workers and self._workers.are_ready():
            return functools.partial(self._collect, self._workers.submit(groups), groups)
        scores = self._score_timed(groups)
        if self._may_start and self._is_worth_workers():
            self._start()
        return lambda: scores

    def _score_timed(self, groups: Sequence[Group]) -> list[Score]:
        started = time.thread_time()
        scores = _scores_of(self._reward, groups)
        if self._is_warm:  # the first batch also pays for the reward's imports
            self._seconds += time.thread_time() - started
            self._rows += len(groups)
        self._is_warm = True
        return scores

    def _is_worth_workers(self) -> bool:
        return self._seconds >= max(START_AFTER_SECONDS, ROUND_TRIP_SECONDS * self._rows)

    def _start(self) -> None:
        self._may_start = False
        try:
            self._workers = Workers(self._reward, self._count)
        except Exception as error:
            logger.warning("scoring on one core, as workers cannot start: %s", describe(error))

    def _collect(self, scores: Future[list[Score]], groups: Sequence[Group]) -> list[Score]:
        try:
            return scores.result()
        except Exception as error:  # a worker was killed, or a row cannot be sent to one
            if self._workers:
                logger.warning("scoring on one core, as a worker failed: %s", describe(error))
                self._stop()
            return _scores_of(self._reward, groups)

    def _stop(self) -> None:
        if self._workers:
            self._workers.close()
            self._workers = None


def _uses_one_core(reward: Reward) -> bool:
    """Whether a reward judges row after row in the caller's thread, so that copies would help.

    A user's reward is never copied: it has its own workers, or has asked to stay in this process.
    """
    if reward.state_dict() or not is_built_in(reward):
        return False
    if isinstance(reward, Composite):
        return all(map(_uses_one_core, reward.members.values()))
    return type(reward).score_groups is PointwiseReward.score_groups


def _scores_of(reward: Reward, groups: Sequence[Group]) -> list[Score]:
    return [group.scores[0] for group in score_all(reward, groups)] if groups else []
