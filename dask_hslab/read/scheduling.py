"""Finding dask's scheduler, and keeping it from waiting for threads that can never answer.

h5py holds its lock while the body of a loop over `items()` or `visititems` runs, so no other thread can use
libhdf5 then. Users call `compute` themselves, on arrays that dask derived from ours.
"""

import os
import sys
from collections.abc import MutableMapping
from typing import Any

import dask.config
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.task_spec import DataNode

from ..storage.threads import this_thread_holds_hdf5_lock


def _run_here_under_the_lock(key: Any, graph: MutableMapping[Any, Any], state: dict[str, Any]) -> None:
    if this_thread_holds_hdf5_lock():
        inputs = {name: state["cache"][name] for name in state["dependencies"][key]}
        graph[key] = DataNode(key, graph[key](inputs))


_UNDER_THE_LOCK = Callback(pretask=_run_here_under_the_lock)


def prevent_hangs() -> None:
    """If an array is made under h5py's lock, have the thread that holds it run the tasks itself."""
    if this_thread_holds_hdf5_lock():
        _UNDER_THE_LOCK.register()


def _forget_dead_pools() -> None:
    """A forked child inherits dask's pools without their threads. dask makes new ones if it has none."""
    dask.threaded.default_pool = None
    dask.threaded.pools.clear()


os.register_at_fork(after_in_child=_forget_dead_pools)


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
