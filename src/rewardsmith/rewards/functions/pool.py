"""Shares calls among worker processes, which start when they are first needed."""

import os
import pickle
import select
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence

from rewardsmith.core.errors import describe
from rewardsmith.rewards.functions.batches import Outcome, ScoringCall
from rewardsmith.rewards.functions.parcel import Parcel
from rewardsmith.rewards.functions.worker import Job, Worker, WorkerLostError

# About what it costs to start a worker. A batch that is done sooner needs no second one.
_GROW_SECONDS = 0.1
_MOST_JOBS_AT_ONCE = 256


class Pool:
    """Up to `size` workers for one reward. Any number of threads may use it at once.

    `setting` is the name by which a user changes the timeout.
    """

    def __init__(
        self, parcel: Parcel, size: int, timeout: float, setting: str = "reward.timeout"
    ) -> None:
        self.parcel, self.size, self.timeout, self.setting = parcel, size, timeout, setting
        self._idle: list[Worker] = []
        self._workers: set[Worker] = set()
        self._changed = threading.Condition()
        weakref.finalize(self, _retire, self._idle)
        _POOLS.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        return Pool, (self.parcel, self.size, self.timeout, self.setting)

    def run(self, calls: Sequence[ScoringCall]) -> list[Outcome]:
        return _Run(self, calls).finish()

    def close(self) -> None:
        with self._changed:
            idle = self._idle.copy()
            self._idle.clear()
            self._workers.difference_update(idle)
            self._changed.notify_all()
        _retire(idle)

    def lease(self, *, wait: bool, grow: bool) -> Worker | None:
        """An idle worker, else a new one if `grow`, else the next to be free if `wait`."""
        with self._changed:
            while True:
                while self._idle:
                    worker = self._idle.pop()
                    if not (worker.ready and _readable([worker], 0)):
                        return worker
                    self.discard(worker)  # it died while idle, through no row's fault
                if grow and len(self._workers) < self.size:
                    worker = Worker(self.parcel, self.timeout)
                    self._workers.add(worker)
                    return worker
                if not wait:
                    return None
                self._changed.wait()

    def release(self, worker: Worker) -> None:
        with self._changed:
            self._idle.insert(len(self._idle) if worker.ready else 0, worker)
            self._changed.notify()

    def discard(self, worker: Worker) -> None:
        worker.kill()
        with self._changed:
            self._workers.discard(worker)
            self._changed.notify()

    def _forget(self) -> None:
        for worker in self._workers:
            worker.disown()
        self._workers.clear()
        self._idle.clear()
        self._changed = threading.Condition()


class _Run:
    """One thread's calls, on their way through whichever workers it can lease."""

    def __init__(self, pool: Pool, calls: Sequence[ScoringCall]) -> None:
        self._pool = pool
        self._outcomes: list[Outcome] = [""] * len(calls)
        self._waiting: deque[Job] = deque()
        self._leased: list[Worker] = []
        # When to start more workers. Set once work begins, as loading is no sign of a slow batch.
        self._grow_at: float | None = None
        for place, call in enumerate(calls):
            try:
                self._waiting.append(
                    Job(place, pickle.dumps(call), pool.timeout * call.time_factor)
                )
            except Exception as error:
                self._outcomes[place] = f"cannot be sent this row: {describe(error)}"

    def finish(self) -> list[Outcome]:
        try:
            while self._waiting or any(worker.jobs for worker in self._leased):
                self._lease_workers()
                self._collect()
        finally:
            for worker in self._leased:
                (self._pool.discard if worker.jobs else self._pool.release)(worker)
        return self._outcomes

    def _lease_workers(self) -> None:
        while len(self._waiting) > sum(not worker.ready for worker in self._leased):
            alone = not self._leased
            is_slow = self._grow_at is not None and time.monotonic() >= self._grow_at
            worker = self._pool.lease(wait=alone, grow=alone or is_slow)
            if worker is None:
                return
            self._leased.append(worker)
            if worker.ready:
                self._grow_at = self._grow_at or time.monotonic() + _GROW_SECONDS
                # Shares shrink towards the end, so that the workers finish together.
                share = min(len(self._waiting) // (2 * self._pool.size) + 1, _MOST_JOBS_AT_ONCE)
                share = min(share, len(self._waiting))
                worker.assign([self._waiting.popleft() for _ in range(share)])

    def _collect(self) -> None:
        seconds = min(worker.deadline for worker in self._leased) - time.monotonic()
        readable = _readable(self._leased, min(seconds, _GROW_SECONDS if self._waiting else 3600))
        now = time.monotonic()
        for worker in self._leased.copy():
            try:
                if worker in readable:
                    for job, outcome in worker.receive():
                        self._outcomes[job.place] = outcome
                else:
                    worker.check_deadline(now, self._pool.setting)
            except WorkerLostError as loss:
                self._drop_lost(worker, str(loss))
            else:
                if worker.ready and not worker.jobs:
                    self._leased.remove(worker)
                    self._pool.release(worker)

    def _drop_lost(self, worker: Worker, cause: str) -> None:
        self._leased.remove(worker)
        self._pool.discard(worker)
        if worker.jobs:
            self._outcomes[worker.jobs.popleft().place] = cause
            self._waiting.extendleft(reversed(worker.jobs))
        elif any(other.ready for other in self._leased):
            self._grow_at = float("inf")  # another copy may not fit in memory, so stop growing
        else:
            while self._waiting:
                self._outcomes[self._waiting.pop().place] = cause


def _readable(workers: Sequence[Worker], seconds: float) -> list[Worker]:
    poller = select.poll()
    for worker in workers:
        poller.register(worker, select.POLLIN)
    descriptors = dict(poller.poll(max(seconds, 0) * 1000))
    return [worker for worker in workers if worker.fileno() in descriptors]


def _retire(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.retire()


def _forget_workers() -> None:
    """A forked child starts workers of its own, and must not keep its parent's alive."""
    for pool in _POOLS:
        pool._forget()


_POOLS: "weakref.WeakSet[Pool]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_workers)
