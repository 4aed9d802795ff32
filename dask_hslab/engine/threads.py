"""Sharing the parts of one read between the cores."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dask.config
from dask.system import CPU_COUNT

from ..files.file import HDF5_LOCK

_T = TypeVar("_T")


def core_count() -> int:
    """Return the number of threads that dask's threaded scheduler would use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def run_on_all_cores(task: Callable[[_T], None], items: Sequence[_T]) -> None:
    """Call `task` on each item, in this thread and some more. The first failure stops the rest."""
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

    helpers = min(len(items), core_count()) - 1
    # h5py holds its lock through a loop over `items()` or `visititems`, and helpers would wait for ever.
    if helpers < 1 or HDF5_LOCK._is_owned():
        work()
        return
    with ThreadPoolExecutor(helpers, "hslab-read") as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
    for future in futures:
        future.result()
