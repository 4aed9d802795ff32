"""Sharing the parts of one read between the cores that no other read is using."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dask.config
from dask.system import CPU_COUNT

_T = TypeVar("_T")

# The threads now reading. Under dask they are many already, and a read should add no more.
_reading: set[int] = set()
os.register_at_fork(after_in_child=_reading.clear)


def core_count() -> int:
    """Return the number of threads that dask's threaded scheduler would use."""
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def run_on_idle_cores(task: Callable[[_T], None], items: Sequence[_T]) -> None:
    """Call `task` on each item, in this thread and some more. The first failure stops the rest."""
    if len(items) == 1:
        task(items[0])
        return
    pending = deque(items)

    def work() -> None:
        _reading.add(threading.get_ident())
        try:
            while True:
                try:
                    item = pending.popleft()
                except IndexError:
                    return
                task(item)
        finally:
            pending.clear()
            _reading.discard(threading.get_ident())

    helpers = min(len(items), core_count() - len(_reading)) - 1
    with ThreadPoolExecutor(max(helpers, 1), "hslab-read") as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
    for future in futures:
        future.result()
