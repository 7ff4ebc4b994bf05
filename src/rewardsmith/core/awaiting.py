"""Runs other people's async code from plain code, on one lasting event loop."""

import asyncio
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Awaitable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from rewardsmith.core.errors import describe

T = TypeVar("T")

_SECONDS_TO_LEAVE = 10.0
_lock = threading.Lock()


def start(awaitable: Awaitable[T]) -> Future[T]:
    """Its future result. Cancelling that cancels the awaitable."""

    async def guarded() -> T:
        try:
            return await awaitable
        except SystemExit as error:  # it would stop the loop for good
            raise RuntimeError(describe(error)) from error

    with _lock:
        loop = _event_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(guarded(), loop)


def awaited(result: Any) -> Any:
    """A function's result, awaited first if the function was async."""
    return start(result).result() if inspect.isawaitable(result) else result


class KeptOpen(Generic[T]):
    """An async context that lasts until `close()`, or at most as long as this object.

    One task enters and leaves it, as anyio's cancel scopes require.
    """

    def __init__(self, context: AbstractAsyncContextManager[T], timeout: float) -> None:
        entered, leave, has_left = Future[T](), Future[None](), threading.Event()

        async def hold() -> None:
            try:
                async with context as value:
                    entered.set_result(value)
                    await asyncio.wrap_future(leave)
            finally:
                has_left.set()

        def close() -> None:
            if entered.done() and not leave.done():
                leave.set_result(None)
            else:
                holder.cancel()
            has_left.wait(_SECONDS_TO_LEAVE)

        self._holder = holder = start(hold())
        self.close = weakref.finalize(self, close)
        try:
            self.value = self._result_of(entered, timeout)
        except BaseException:
            self.close()
            raise

    def run(self, awaitable: Awaitable[Any], timeout: float) -> Any:
        """Its result. Raises TimeoutError, or ConnectionError if the context ends first."""
        future = start(awaitable)
        try:
            return self._result_of(future, timeout)
        finally:
            future.cancel()

    def _result_of(self, future: Future[Any], timeout: float) -> Any:
        wait([future, self._holder], timeout, FIRST_COMPLETED)
        if future.done():
            return future.result()
        if not self._holder.done():
            raise TimeoutError(f"no result in {timeout:g} seconds")
        cause = None if self._holder.cancelled() else self._holder.exception()
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise ConnectionError(describe(cause) if cause else "it was closed")


@functools.cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One loop per process, since clients and semaphores stay bound to their first.

    It has its own thread because the caller's may be running a loop already, as in a notebook.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rewardsmith-async", daemon=True).start()
    return loop
