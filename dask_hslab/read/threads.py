"""Sharing the parts of one read between the cores that other reads leave idle."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import dask.config
from dask.system import CPU_COUNT

from .._compat.workers import threads_of_this_worker


def core_count() -> int:
    """Return the number of threads that dask's threaded scheduler would use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _cores_of_this_process() -> int:
    """A worker of a cluster may share its machine with others, and then has fewer than it can see."""
    return threads_of_this_worker() or core_count()


class _Cores:
    """Readers and their helpers together are at most as many as the cores."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._lock = threading.Lock()
        self._busy = 0

    @contextmanager
    def reserve(self) -> Iterator[int]:
        """Count this thread as reading, and yield the number of helpers that it may use."""
        cores = _cores_of_this_process()
        with self._lock:
            helpers = max(cores - self._busy - 1, 0)
            self._busy += helpers + 1
        try:
            yield helpers
        finally:
            with self._lock:
                self._busy -= helpers + 1


CORES = _Cores()
os.register_at_fork(after_in_child=CORES.renew)  # threads do not survive a fork
