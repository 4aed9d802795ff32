"""The one way to work on many files at once: in the calling thread, and in more while storage makes it wait.

A local disk answers at once, so there all the work stays in the calling thread. On a network file system or
a server each request is a round trip, and many more threads than there are cores can wait side by side.
"""

from __future__ import annotations

import os
import resource
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from .._compat.locking import this_thread_holds_hdf5_lock
from .descriptors import KeepingOpen

_T = TypeVar("_T")
_U = TypeVar("_U")

_MOST_HELPERS = 1024  # in a process; they start only as they are needed
_DESCRIPTORS_A_HELPER = 8  # a helper holds up to three, and the rest are left to the program


class _Helpers:
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.lock, self.busy = threading.Lock(), 0
        self.executor = ThreadPoolExecutor(_MOST_HELPERS, "hslab")


_HELPERS = _Helpers()
os.register_at_fork(after_in_child=_HELPERS.renew)  # threads do not survive a fork


class _ThisThread(threading.local):
    job: _Job[Any, Any] | None = None


_THIS_THREAD = _ThisThread()


def fan_out(
    function: Callable[[_T], _U], items: Iterable[_T], concurrency: int, helpers: int = 0
) -> list[_U]:
    """Return `function` of each item, in order. The first item to fail stops the rest, and gives the error.

    `helpers` threads join in at once. If storage is slow, up to `concurrency` items are worked on at a time.
    All that one item does with a local file shares one descriptor.
    """
    job = _Job(function, items, concurrency)
    try:
        job.add_helpers(helpers, _MOST_HELPERS)
        job.work()
    finally:
        job.finish()
    if job.failures:
        try:
            raise job.failures[min(job.failures)]
        finally:
            job.failures.clear()  # else an error and its traceback keep each other alive
    return job.results


def overlap_waits() -> None:
    """Storage calls this where it is slow. Other threads then take up the items that this one has left."""
    job = _THIS_THREAD.job
    while job and not (job.pending and job.room):
        job = job.outer
    if job:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        job.add_helpers(job.room, descriptors // _DESCRIPTORS_A_HELPER if descriptors > 0 else _MOST_HELPERS)


class _Job(Generic[_T, _U]):
    def __init__(self, function: Callable[[_T], _U], items: Iterable[_T], concurrency: int) -> None:
        self._function, self.pending = function, deque(enumerate(items))
        self.results: list[Any] = [None] * len(self.pending)
        self.failures: dict[int, BaseException] = {}
        self.outer = _THIS_THREAD.job
        alone = len(self.pending) < 2 or this_thread_holds_hdf5_lock()
        self.room = 0 if alone else concurrency - 1  # for more helpers
        self._helpers: list[Future[None]] = []

    def add_helpers(self, wanted: int, most_in_process: int) -> None:
        if wanted:
            with _HELPERS.lock:
                free = min(most_in_process, _MOST_HELPERS) - _HELPERS.busy
                for _ in range(min(wanted, self.room, len(self.pending), free)):
                    self._helpers.append(_HELPERS.executor.submit(self.work, BaseException))
                    self.room -= 1
                    _HELPERS.busy += 1

    def work(self, passed_on: type[BaseException] = Exception) -> None:
        before, _THIS_THREAD.job = _THIS_THREAD.job, self
        try:
            with KeepingOpen():
                while True:
                    try:
                        number, item = self.pending.popleft()
                    except IndexError:
                        return
                    try:
                        self.results[number] = self._function(item)
                    except passed_on as error:
                        self.failures[number] = error
                        self.pending.clear()
        finally:
            _THIS_THREAD.job = before

    def finish(self) -> None:
        """Wait for the items that are under way, since they may write into the caller's array."""
        self.pending.clear()
        if self._helpers:
            with _HELPERS.lock:
                _HELPERS.busy -= len(self._helpers)
            for helper in self._helpers:
                if not helper.cancel():
                    helper.result()
