"""Finding dask's scheduler, and keeping it from waiting for threads that can never answer.

h5py holds its lock while the body of a loop over `items()` or `visititems` runs, so no other thread can use
HDF5 then. And a forked child inherits dask's pool without its threads. Users call `compute` themselves, on
arrays that dask derived from ours, so the only place to step in is the scheduler.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler

from ..parsers.libhdf5.lock import this_thread_holds_the_lock


@cache
def prevent_hangs() -> None:
    """Wrap the function to which `dask.threaded.get` gives its pool. Other computations pass unchanged."""
    original = vars(dask.threaded)["get_async"]

    def get_async(submit: Callable[..., Any], workers: int, *arguments: Any, **options: Any) -> Any:
        if this_thread_holds_the_lock():
            return original(dask.local.synchronous_executor.submit, 1, *arguments, **options)
        pool: Any = getattr(submit, "__self__", None)
        if all(thread.is_alive() for thread in list(getattr(pool, "_threads", ()))):
            return original(submit, workers, *arguments, **options)
        with type(pool)(workers) as renewed:
            return original(renewed.submit, workers, *arguments, **options)

    vars(dask.threaded)["get_async"] = get_async


def current_scheduler(name: str | None = None) -> Any:
    """Return the `get` that would compute an array. Asking dask imports distributed, which takes 0.4 s."""
    prevent_hangs()
    if "distributed" not in sys.modules and (name or dask.config.get("scheduler", "threads")) == "threads":
        return dask.threaded.get
    return get_scheduler(scheduler=name) or dask.threaded.get


def client_of(get: Any) -> Any:
    """Return the client of a cluster's `get`, or None for a local scheduler."""
    client = getattr(get, "__self__", None)
    return client if hasattr(client, "gather") else None
