"""Counts of the work that this process has done, and the logger that tells of slow ways."""

from __future__ import annotations

import logging
import os
import threading
from typing import Literal, NamedTuple, TypeAlias

LOGGER = logging.getLogger("dask_hslab")

_Name: TypeAlias = Literal["files_opened", "requests", "bytes_read", "chunks_decoded", "fallbacks", "retries"]


class Counters(NamedTuple):
    """What `counters` returns. Subtract an earlier one to see what was done in between."""

    files_opened: int = 0
    requests: int = 0
    bytes_read: int = 0
    chunks_decoded: int = 0
    fallbacks: int = 0
    retries: int = 0

    def __sub__(self, earlier: Counters) -> Counters:
        return Counters(*(now - then for now, then in zip(self, earlier, strict=True)))


class _Ledger:
    """The counts, and the lock that guards them."""

    def __init__(self) -> None:
        self.by_name = dict.fromkeys(Counters._fields, 0)
        self.renew_lock()

    def renew_lock(self) -> None:
        self.lock = threading.Lock()


_LEDGER = _Ledger()
os.register_at_fork(after_in_child=_LEDGER.renew_lock)  # another thread may hold it at that moment


def count(name: _Name, amount: int = 1) -> None:
    """Add to one of the counters."""
    with _LEDGER.lock:
        _LEDGER.by_name[name] += amount


def counters() -> Counters:
    """Return how much reading this process has done so far, in all of its threads.

    Returns
    -------
    Counters
        A named tuple. Subtract an earlier one to see what was done in between.

        - `files_opened`: the opens of local files.
        - `requests`: the requests to servers.
        - `bytes_read`: the stored bytes, of metadata and of data.
        - `chunks_decoded`: the storage chunks that went through the direct reader.
        - `fallbacks`: the reads that went through h5py.
        - `retries`: the requests that were sent again.

        The workers of a cluster count for themselves; `client.run(hs.counters)` asks them.

    Examples
    --------
    >>> hs.to_hdf("ramp.h5", "x", np.arange(40), chunks=(10,))
    >>> before = hs.counters()
    >>> _ = hs.open_array("ramp.h5", "x")[5:15].read()
    >>> (hs.counters() - before).chunks_decoded
    2
    """
    with _LEDGER.lock:
        return Counters(**_LEDGER.by_name)
