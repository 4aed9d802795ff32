"""Sharing the parts of one read between the cores that other reads leave idle."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

import dask.config
from dask.system import CPU_COUNT

from ..parsers.hdf5.lock import this_thread_holds_the_lock

_T = TypeVar("_T")

_MOST_THREADS = 1024  # they start only as they are needed


def core_count() -> int:
    """Return the number of threads that dask's threaded scheduler would use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _cores_of_this_process() -> int:
    """A worker of a cluster may share its machine with others, and then has fewer than it can see."""
    if "distributed.worker" in sys.modules:
        with suppress(ValueError):
            return int(sys.modules["distributed.worker"].get_worker().state.nthreads)
    return core_count()


class _Pool:
    """The one pool of a process. Readers and their helpers together are at most as many as the cores."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._lock, self._busy = threading.Lock(), 0
        self._executor = ThreadPoolExecutor(_MOST_THREADS, "hslab-read")

    @contextmanager
    def reserve(self) -> Iterator[int]:
        """Count this thread as reading, and yield the number of helpers that it may use."""
        cores = 1 if this_thread_holds_the_lock() else _cores_of_this_process()
        with self._lock:
            helpers = max(cores - self._busy - 1, 0)
            self._busy += helpers + 1
        try:
            yield helpers
        finally:
            with self._lock:
                self._busy -= helpers + 1

    def run(self, task: Callable[[_T], None], items: Sequence[_T], helpers: int) -> None:
        """Call `task` on each item, here and in the reserved threads. The first failure stops the rest."""
        pending = deque(items)

        def work() -> None:
            try:
                while True:
                    try:
                        item = pending.popleft()
                    except IndexError:
                        return
                    task(item)
            finally:
                pending.clear()

        futures = [self._executor.submit(work) for _ in range(min(helpers, len(items) - 1))]
        try:
            work()
        finally:
            failures = [future.exception() for future in futures if not future.cancel()]
        for failure in filter(None, failures):
            raise failure


POOL = _Pool()
# Threads do not survive a fork.
os.register_at_fork(after_in_child=POOL.renew)
