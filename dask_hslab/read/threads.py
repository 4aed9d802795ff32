"""How many threads one read may use: the cores that other reads leave idle, or more where files are slow."""

import math
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import dask.config
from dask.system import CPU_COUNT

from ..hints import Settings
from ..manifest.dataset import StoredDataset

# The chunks that the threads of one read decode at a time take no more than this, before and after.
_MOST_DECODED_BYTES = 64 * 2**20


def reading_threads(datasets: Sequence[StoredDataset], settings: Settings) -> int:
    """Return the most threads that may read these datasets at once, which is at least one."""
    largest = max((math.prod(each.chunks or ()) * each.stored_itemsize for each in datasets), default=1)
    return max(min(len(datasets), settings.concurrency, _MOST_DECODED_BYTES // max(largest, 1)), 1)


def core_count() -> int:
    """Return the number of threads that dask's threaded scheduler would use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _cores_of_this_process() -> int:
    """A worker of a cluster may share its machine with others, and then has fewer than it can see."""
    if "distributed.worker" in sys.modules:
        with suppress(ValueError):
            return int(sys.modules["distributed.worker"].get_worker().state.nthreads)
    return core_count()


class _Cores:
    """Readers and their helpers together are at most as many as the cores."""

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self._lock, self._busy = threading.Lock(), 0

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
