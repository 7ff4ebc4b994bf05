"""Runs coroutines side by side, so that one call to a model serves all that wait for it.

A coroutine is a generator that is written as if it had the model to itself:

    def answer(query):
        [rollout] = yield from ask(model.respond, [query])
        return (yield from in_thread(partial(check, rollout), timeout=60, patience=2))

    results = run(together(map(answer, queries)))

They nest: any coroutine may use `together`, and a service or a thread may `run` its own.
"""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from rewardsmith.core.grouping import group_by

T = TypeVar("T")
Item = TypeVar("Item")
Service = Callable[[list[Item]], Sequence[T]]  # gives one result for each item of a batch


class OverdueError(Exception):
    """A function ran past its time limit. Its thread is left to itself."""


@dataclass
class _Ask:
    service: Service[Any, Any]
    items: Sequence[Any]
    results: list[Any]


class _Thread:
    def __init__(self, function: Callable[[], Any], timeout: float, patience: float) -> None:
        now = time.monotonic()
        self.deadline, self.awaited_until = now + timeout, now + min(patience, timeout)
        self.future: Future[Any] = Future()
        # Not a pool's thread, which the interpreter would wait for at exit.
        threading.Thread(target=run_into, args=(self.future, function), daemon=True).start()

    @property
    def is_over(self) -> bool:
        return self.future.done() or time.monotonic() >= self.deadline


def run_into(future: Future[T], function: Callable[[], T]) -> None:
    """Give the future the function's result, or whatever it raises."""
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


class _Pending(list[_Ask | _Thread]):
    """All that a coroutine waits for. It yields this each time it is polled, until it can go on."""


Waiting: TypeAlias = Generator[_Pending, None, T]


def map_in_threads(function: Callable[[Item], T], items: Sequence[Item], threads: int) -> list[T]:
    """The result for each item, in order. A failure or an interrupt does not wait for the rest."""
    if len(items) <= 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def ask(service: Service[Item, T], items: Sequence[Item]) -> Waiting[list[T]]:
    """The items' results. They go to the service in one batch with other coroutines' items."""
    asked = _Ask(service, items, [])
    while len(asked.results) < len(items):
        yield _Pending([asked])
    return asked.results


def in_thread(function: Callable[[], T], timeout: float, patience: float) -> Waiting[T]:
    """The result of a blocking call. Batches wait for it for `patience` seconds at most.

    So batches are the same from run to run unless a call is slow, and a slow one holds up only
    its own coroutine.
    """
    thread = _Thread(function, timeout, patience)
    while not thread.is_over:
        yield _Pending([thread])
    if not thread.future.done():
        raise OverdueError(f"no result in {timeout:g} seconds")
    result: T = thread.future.result()
    return result


def call_briefly(function: Callable[[], Any], seconds: float) -> None:
    """Wait for a function no longer than this, and ignore what comes of it."""
    wait([_Thread(function, seconds, seconds).future], seconds)


def together(coroutines: Iterable[Waiting[T]]) -> Waiting[list[T]]:
    """What each returns, in order. If one raises, the others are closed."""
    results: dict[int, T] = {}
    with ExitStack() as stack:
        running = dict(enumerate(stack.enter_context(closing(each)) for each in coroutines))
        while running:
            pending = _Pending()
            for place, coroutine in list(running.items()):
                try:
                    pending += _poll(coroutine)
                except StopIteration as end:
                    results[place] = end.value
                    del running[place]
            if pending:
                yield pending
    return [results[place] for place in range(len(results))]


def run(coroutine: Waiting[T]) -> T:
    """What the coroutine returns. An error of a service closes it, and is raised here."""
    with closing(coroutine):
        while True:
            try:
                pending = _poll(coroutine)
            except StopIteration as end:
                result: T = end.value
                return result
            asks = [each for each in pending if isinstance(each, _Ask)]
            if threads := [each for each in pending if isinstance(each, _Thread)]:
                deadline = min(thread.deadline for thread in threads)
                until = max(thread.awaited_until for thread in threads) if asks else deadline
                wait([each.future for each in threads], until - time.monotonic(), FIRST_COMPLETED)
            if asks and not any(thread.is_over for thread in threads):
                _serve(asks)


def _poll(coroutine: Waiting[Any]) -> _Pending:
    yielded: object = next(coroutine)
    while not isinstance(yielded, _Pending):  # a user's generator: the fault is its own
        yielded = coroutine.throw(TypeError(f"return a result, do not yield it: {yielded!r:.80}"))
    return yielded


def _serve(asks: Sequence[_Ask]) -> None:
    """Call the service that most wait for, which brings stragglers back into step."""
    batch = max(group_by(asks, lambda asked: asked.service).values(), key=len)
    results = batch[0].service([item for asked in batch for item in asked.items])
    askers = (asked for asked in batch for _ in asked.items)
    for asked, result in zip(askers, results, strict=True):
        asked.results.append(result)


class Memoized(Generic[Item, T]):
    """A service that does no item twice."""

    def __init__(self, service: Service[Item, T], key: Callable[[Item], object] = repr) -> None:
        self._service, self._key = service, key
        self._results: dict[object, T] = {}

    def __call__(self, items: list[Item]) -> list[T]:
        keys = [self._key(item) for item in items]
        new = {key: item for key, item in zip(keys, items, strict=True) if key not in self._results}
        if new:
            self._results.update(zip(new, self._service([*new.values()]), strict=True))
        return [self._results[key] for key in keys]
