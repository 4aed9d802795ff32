"""HDF5's lock, and the one way into libhdf5 for a read.

Any thread may need the lock at any moment, since the garbage collector takes it to free an h5py object.
So whoever holds it must never wait for another thread, and that includes the one that talks to the network.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

from ..._compat.locking import hdf5_lock
from ...errors import HslabError
from ...hints import Settings
from ...storage.rounds import in_rounds

_T = TypeVar("_T")

# h5py's own lock, which it also takes around a fork. Held from opening a file to closing it, it
# keeps our handles out of forked children, and out of the way of the user's own h5py calls.
HDF5_LOCK = hdf5_lock()


def check_lock_comes_free(subject: str, settings: Settings) -> None:
    """Raise in place of waiting for ever, as a task would that a loop over h5py's `items()` waits for."""
    if HDF5_LOCK.acquire(False):
        HDF5_LOCK.release()
        return
    came_free = threading.Event()

    def wait_for_it() -> None:
        with HDF5_LOCK:  # it has no timeout of its own
            came_free.set()

    threading.Thread(target=wait_for_it, name="hslab-lock", daemon=True).start()
    if not came_free.wait(settings.timeout):
        raise HslabError(
            f"{subject}: it is read through h5py, whose lock another thread has held for over the hint "
            f"timeout={settings.timeout:g}; h5py does so in `visititems` and in a loop over `items()`, so "
            "loop over `list(group.items())`"
        )


def ask(question: Callable[[], _T]) -> _T:
    """Run a function that opens files with libhdf5, closes them, and returns plain data.

    It is run again whenever it needs bytes of a remote file that have not been fetched.
    """
    return in_rounds(question)
