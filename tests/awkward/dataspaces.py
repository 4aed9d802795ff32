"""Awkward files: dataspaces."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np

from .tools import (
    CHUNKS,
    SHAPE,
    case,
    dataset,
    ramp,
    write,
)


@case
def scalar(path: Path) -> None:
    """A dataspace of rank 0."""
    write(path, np.float64(2.5))


@case
def null_space(path: Path) -> None:
    """A dataspace with no shape and no elements."""
    write(path, h5py.Empty("<f4"))


@case
def zero_length_contiguous(path: Path) -> None:
    """An axis of length 0, with no storage."""
    write(path, ramp(shape=(3, 0)))


@case
def zero_length_chunked(path: Path) -> None:
    """An unlimited axis that was never extended."""
    write(path, ramp(shape=(0, 14)), chunks=CHUNKS, maxshape=(None, 14))


@case
def rank_32(path: Path) -> None:
    """The most axes that HDF5 allows."""
    write(path, ramp(shape=(3,) + (1,) * 30 + (5,)))


@case
def chunk_larger_than_data(path: Path) -> None:
    """One chunk that overhangs the dataset on both axes."""
    write(path, ramp(), chunks=(16, 32), maxshape=(None, None), compression="gzip")


@case
def shrunk(path: Path) -> None:
    """A dataset cut back through the middle of its chunks."""
    with dataset(path, data=ramp(), chunks=CHUNKS, compression="gzip") as x:
        x.resize((6, 7))


@case
def shrunk_then_grown(path: Path) -> None:
    """A dataset cut back and extended again, so old values became fill."""
    with dataset(path, data=ramp(), chunks=CHUNKS, fillvalue=-7) as x:
        x.resize((6, 7))
        x.resize(SHAPE)
