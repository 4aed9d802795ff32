"""h5py's lock, and who holds it."""

import sys
from typing import Any


def hdf5_lock() -> Any:
    """Return the reentrant lock that h5py takes around each call of libhdf5, and around a fork."""
    from h5py import h5o  # slow to import

    return h5o.phil


def this_thread_holds_hdf5_lock() -> bool:
    """Any other thread may need h5py's lock, so this one must then wait for none.

    h5py holds it through a loop over `items()`, and in `visititems`.
    """
    objects = sys.modules.get("h5py.h5o")
    lock = getattr(objects, "phil", None)
    return lock is not None and bool(lock._is_owned())
