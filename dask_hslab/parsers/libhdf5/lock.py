"""HDF5's lock, and the one way into HDF5 for a read.

Any thread may need the lock at any moment, since the garbage collector takes it to free an h5py object.
So whoever holds it must never wait for another thread, and that includes the one that talks to the network.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TypeVar

from h5py import h5o

from ...storage.postponing import PENDING, PendingFetches, repeating
from ...storage.threads import LOCK_PROBES

_T = TypeVar("_T")

# h5py's own lock, which it also takes around a fork. Held from opening a file to closing it, it
# keeps our handles out of forked children, and out of the way of the user's own h5py calls.
HDF5_LOCK = h5o.phil


def this_thread_holds_the_lock() -> bool:
    """h5py holds it through a loop over `items()` or `visititems`, and other threads would wait for ever."""
    return bool(HDF5_LOCK._is_owned())


LOCK_PROBES.append(this_thread_holds_the_lock)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold the lock, and Ctrl-C until the end. HDF5 cannot close a file whose stream has raised an error."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not (in_main_thread and callable(handler := signal.getsignal(signal.SIGINT))):
        with HDF5_LOCK:
            yield
        return
    held: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: held.append(frame))
    try:
        with HDF5_LOCK:
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(signal.SIGINT, held[0])


def ask(question: Callable[[], _T]) -> _T:
    """Run a function that opens files with HDF5, closes them, and returns plain data.

    It is run again whenever it needs bytes of a remote file that have not been fetched. Remote files that
    it read only from the cache are then checked to be unchanged.
    """
    return question() if PENDING.get() else repeating(question, PendingFetches())
