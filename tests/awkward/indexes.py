"""Awkward files: chunk indexes."""

from __future__ import annotations

from pathlib import Path

import h5py
from h5py import h5d

from .tools import (
    CHUNKS,
    SHAPE,
    V110,
    case,
    dataset,
    plist,
    ramp,
    write,
    write_with,
)


@case
def index_btree1_deep(path: Path) -> None:
    """A version 1 B-tree with more than one level."""
    write(path, ramp(), chunks=(1, 1))


@case
def index_single(path: Path) -> None:
    """The single-chunk index."""
    write(path, ramp(), {"libver": V110}, chunks=SHAPE)


@case
def index_single_filtered(path: Path) -> None:
    """The single-chunk index, with the stored size in the layout message."""
    write(path, ramp(), {"libver": V110}, chunks=SHAPE, compression="gzip")


@case
def index_implicit(path: Path) -> None:
    """Chunks allocated early and found by arithmetic."""
    dcpl = plist()
    dcpl.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    write_with(path, ramp(), dcpl, V110)


@case
def index_implicit_roomy(path: Path) -> None:
    """The implicit index, laid out for a maximum shape larger than the shape."""
    dcpl = plist()
    dcpl.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    write(path, ramp(), {"libver": V110}, dcpl=dcpl, chunks=CHUNKS, maxshape=(20, 30))


@case
def index_fixed_array(path: Path) -> None:
    """The fixed-array index."""
    write(path, ramp(), {"libver": V110}, chunks=CHUNKS, compression="gzip")


@case
def index_fixed_array_roomy(path: Path) -> None:
    """The fixed array, numbered for a maximum shape larger than the shape."""
    write(path, ramp(), {"libver": V110}, chunks=CHUNKS, maxshape=(20, 30))


@case
def index_fixed_array_paged(path: Path) -> None:
    """A fixed array split into pages, one of which was never written."""
    with dataset(path, {"libver": V110}, shape=(2100,), chunks=(1,), fillvalue=-7) as x:
        x[3], x[2090] = 1, 2


@case
def index_extensible_first(path: Path) -> None:
    """The extensible array, unlimited on the first axis."""
    write(path, ramp(), {"libver": V110}, chunks=CHUNKS, maxshape=(None, 14))


@case
def index_extensible_last(path: Path) -> None:
    """The extensible array, unlimited on the last axis; chunk queries may misplace it."""
    write(path, ramp(), {"libver": V110}, chunks=CHUNKS, maxshape=(11, None))


@case
def index_extensible_middle(path: Path) -> None:
    """The extensible array, unlimited on the middle of three axes."""
    options = {"chunks": (2, 3, 4), "maxshape": (5, None, 6), "compression": "gzip"}
    write(path, ramp(shape=(5, 10, 6)), {"libver": V110}, **options)


@case
def index_extensible_sparse(path: Path) -> None:
    """One chunk of a last-axis extensible array, which HDF5 may misplace within bounds."""
    with dataset(path, {"libver": V110}, chunks=CHUNKS, maxshape=(11, None)) as x:
        x[4:8, :5] = ramp(shape=CHUNKS)


@case
def index_extensible_old_superblock(path: Path) -> None:
    """A last-axis extensible array in a file whose superblock is of version 0."""
    h5py.File(path, "w", libver=("earliest", "v110")).close()
    with h5py.File(path, "a", libver=V110) as f:
        f.create_dataset("x", data=ramp(), chunks=CHUNKS, maxshape=(11, None), track_times=False)


@case
def index_btree2(path: Path) -> None:
    """The version 2 B-tree, used for two unlimited axes."""
    write(path, ramp(), {"libver": V110}, chunks=(1, 1), maxshape=(None, None))


@case
def index_newest_format(path: Path) -> None:
    """Filtered chunks in the newest format that the library writes."""
    write(path, ramp(), {"libver": "latest"}, chunks=CHUNKS, compression="gzip")
