"""HDF5's lock, and the one way into HDF5 for a read."""

from collections.abc import Callable
from typing import TypeVar

from h5py import h5o

_T = TypeVar("_T")

# h5py's own lock, which it also takes around a fork. Held from opening a file to closing it, it
# keeps our handles out of forked children, and out of the way of the user's own h5py calls.
HDF5_LOCK = h5o.phil


def this_thread_holds_the_lock() -> bool:
    """h5py holds it through a loop over `items()` or `visititems`, and other threads would wait for ever."""
    return bool(HDF5_LOCK._is_owned())


def ask(question: Callable[[], _T]) -> _T:
    """Run a function that opens files with HDF5, closes them, and returns plain data. It may run again."""
    return question()
