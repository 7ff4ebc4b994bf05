"""Keeps several processes in step, also when one of them fails or is interrupted."""

import atexit
import functools
import os
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import torch
from torch import distributed

from rewardsmith.core.errors import DivergedError, InputError, RewardsmithError, describe
from rewardsmith.training.interrupts import uninterrupted
from rewardsmith.training.ranks import OUT_OF_STEP, Ranks, acting_as

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_TIMEOUT = timedelta(days=30)  # one rank may run a whole stage; a dead one closes its socket
_HANDLED = (InputError, DivergedError, RewardsmithError, KeyboardInterrupt, torch.OutOfMemoryError)


def local_rank() -> int:
    return int(os.environ["LOCAL_RANK"])


@functools.cache
def join() -> "Processes":
    """A program that has set up `torch.distributed` itself keeps its own default group."""
    # Accelerate may set this, and transformers would then load no weights on the other ranks.
    os.environ.pop("FSDP_CPU_RAM_EFFICIENT_LOADING", None)
    if local_rank() < torch.cuda.device_count():
        torch.cuda.set_device(local_rank())
    if starts_default := not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        try:
            distributed.init_process_group(backend)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"WORLD_SIZE is set, but the other processes cannot be joined: {describe(error)}"
            ) from error
    processes = Processes()
    atexit.register(processes.leave, with_default=starts_default)
    return processes


@dataclass(frozen=True)
class _Leaving:
    """What a rank sends in place of a value when it leaves a `together` block."""

    depth: int
    error: BaseException | None


class Processes(Ranks):
    """Every exchange is the same collective, so a rank that has failed can answer any of them."""

    def __init__(self) -> None:
        self.number, self.count = distributed.get_rank(), distributed.get_world_size()
        self.is_stranded = False  # the others are dead, or wait in a collective that this one left
        self._group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        self._depth = 0
        self._services: WeakValueDictionary[str, Callable[[Any], Any]] = WeakValueDictionary()

    @property
    def speaks(self) -> bool:
        return self.is_first or self.is_stranded

    def gather(self, value: T) -> list[T]:
        with uninterrupted():
            self.wait()
            return self._exchange_or_raise(value)

    def wait(self) -> None:
        with uninterrupted():
            while any(calls := self._exchange_or_raise(None)):
                self._serve(calls)

    def on_request(self, work: Callable[[K], T]) -> Callable[[K], T]:
        name = self.gather(uuid.uuid4().hex)[0]

        def call(argument: K) -> T:
            with uninterrupted():
                result: T = self._serve(self._exchange_or_raise((name, argument)))
            return result

        self._services[name] = work
        return functools.wraps(work)(call)  # which keeps `work` alive, and so on offer

    @contextmanager
    def together(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        except BaseException as error:
            with uninterrupted():
                self._meet_at_the_end(self._for_the_others(error))
                raise
        else:
            with uninterrupted():
                if theirs := self._meet_at_the_end(None):
                    raise theirs
        finally:
            self._depth -= 1

    @contextmanager
    def lockstep(self) -> Iterator[None]:
        with uninterrupted():
            self.wait()
            try:
                yield
            except BaseException:
                self.is_stranded = True  # it can only exit; the launcher then ends the others
                raise

    def leave(self, *, with_default: bool) -> None:
        if self.is_stranded:
            return
        if distributed.is_initialized():
            distributed.destroy_process_group(None if with_default else self._group)
        # Its threads end only with the last reference. One that is still freeing the last
        # message's tensors when Python shuts down would abort the process.
        del self._group

    def _meet_at_the_end(self, error: BaseException | None) -> BaseException | None:
        """Answer the others until each has got this far. Returns the first error among them."""
        while not self.is_stranded:
            messages = self._exchange(_Leaving(self._depth, error))
            if all(isinstance(m, _Leaving) and m.depth <= self._depth for m in messages):
                return _first_error(messages)
        return None

    def _serve(self, calls: list[Any]) -> Any:
        """Take part in each rank's call, and return the result of this one's."""
        own = None
        with acting_as(self):
            for name, argument in dict.fromkeys(filter(None, calls)):
                result = self._services[name](argument)
                own = result if (name, argument) == calls[self.number] else own
                del result  # before the next one takes its memory
        return own

    def _exchange_or_raise(self, message: object) -> list[Any]:
        messages = self._exchange(message)
        if any(isinstance(each, _Leaving) for each in messages):
            raise _first_error(messages) or RewardsmithError(OUT_OF_STEP)
        return messages

    def _exchange(self, message: object) -> list[Any]:
        if self.is_stranded:
            raise RewardsmithError("the other processes cannot be reached")
        messages = [None] * self.count
        try:
            distributed.all_gather_object(messages, message, self._group)
        except RuntimeError as error:
            self.is_stranded = True
            raise RewardsmithError(f"another process has ended: {describe(error)}") from error
        return messages

    def _for_the_others(self, error: BaseException) -> BaseException:
        """A copy of the error that is sure to pickle, and that a run handles in the same way."""
        kind = next((kind for kind in _HANDLED if isinstance(error, kind)), None)
        if kind is None:
            return RewardsmithError(f"process {self.number} failed: {describe(error)}")
        return kind(str(error))


def _first_error(messages: list[Any]) -> BaseException | None:
    return next((m.error for m in messages if isinstance(m, _Leaving) and m.error), None)
