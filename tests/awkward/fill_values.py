"""Awkward files: fill values."""

from __future__ import annotations

import ctypes
from pathlib import Path

import numpy as np
from h5py import h5d, h5t

from .tools import (
    CHUNKS,
    LIB,
    case,
    dataset,
    low_level,
    plist,
)


@case
def sparse(path: Path) -> None:
    """Mostly unallocated chunks with a fill value."""
    with dataset(path, chunks=CHUNKS, fillvalue=-7) as x:
        x[5, 6] = 1


@case
def sparse_big_endian(path: Path) -> None:
    """A fill value that must be big-endian too."""
    with dataset(path, dtype=">f8", chunks=CHUNKS, fillvalue=-7.5) as x:
        x[5, 6] = 1


@case
def sparse_string(path: Path) -> None:
    """A fixed-length string as the fill value."""
    with dataset(path, dtype="S6", chunks=CHUNKS, fillvalue=b"none") as x:
        x[5, 6] = b"some"


@case
def unallocated_chunked(path: Path) -> None:
    """No chunks and no chunk index."""
    with dataset(path, chunks=CHUNKS, fillvalue=-7):
        pass


@case
def unallocated_contiguous(path: Path) -> None:
    """Contiguous storage that was never allocated."""
    with dataset(path, fillvalue=-7):
        pass


@case
def fill_never(path: Path) -> None:
    """A fill value that is set but never used: absent chunks read as zero."""
    dcpl = plist()
    dcpl.set_fill_value(np.array(-7, "<i4"))
    dcpl.set_fill_time(h5d.FILL_TIME_NEVER)
    with low_level(path, dcpl) as x:
        x[4:8, 5:10] = 1


@case
def fill_undefined(path: Path) -> None:
    """Absent chunks and no fill value at all, not even the default."""
    dcpl = plist()
    LIB.H5Pset_fill_value(ctypes.c_int64(dcpl.id), ctypes.c_int64(h5t.STD_I32LE.id), None)
    with low_level(path, dcpl) as x:
        x[4:8, 5:10] = 1
