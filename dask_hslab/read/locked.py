"""Computing under h5py's lock.

h5py holds its lock while the body of a loop over `items()` or `visititems` runs, so no other thread can use
libhdf5 then. Users call `compute` there themselves, so a callback runs the tasks in the thread that waits.
"""

from collections.abc import MutableMapping
from typing import Any

from dask.callbacks import Callback
from dask.task_spec import DataNode
from dask.typing import Key

from .._compat.locking import this_thread_holds_hdf5_lock


def _run_here_under_the_lock(key: Key, graph: MutableMapping[Key, Any], state: dict[str, Any]) -> None:
    if this_thread_holds_hdf5_lock():
        inputs = {name: state["cache"][name] for name in state["dependencies"][key]}
        graph[key] = DataNode(key, graph[key](inputs))


_UNDER_THE_LOCK = Callback(pretask=_run_here_under_the_lock)


def prevent_hangs() -> None:
    """If an array is made under h5py's lock, have the thread that holds it run the tasks itself."""
    if this_thread_holds_hdf5_lock():
        _UNDER_THE_LOCK.register()
