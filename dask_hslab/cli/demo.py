"""`dask-hslab demo`."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from h5py import MultiBlockSlice

from ..api.opening import open_array

_SHAPE = (200, 360, 720)
_MISSING = np.float32(-999)


def _write_sample(path: Path) -> None:
    """Write a field of temperatures with noise, and an island on which they are missing."""
    frames, rows, columns = _SHAPE
    latitude, longitude = np.ogrid[-1.5 : 1.5 : complex(rows), 0 : 6.3 : complex(columns)]
    island = latitude**2 + (longitude - 3) ** 2 < 0.3
    random = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        sst = file.create_dataset("sst", _SHAPE, "f4", chunks=(1, rows, columns), shuffle=True, compression=1)
        sst.attrs["_FillValue"] = _MISSING
        for frame in range(frames):
            field = (
                273
                + 28 * np.cos(latitude)
                + np.sin(longitude + frame / 20)
                + random.normal(0, 0.1, (rows, columns))
            )
            sst[frame] = np.where(island, _MISSING, field)


def run_demo() -> Iterator[str]:
    """Read one selection with this library and with h5py, and yield what happened."""
    frames = MultiBlockSlice(stride=10, block=4)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.h5")
        yield f"Writing a sample: {_SHAPE} float32, shuffled and gzipped."
        _write_sample(path)
        yield "Reading 4 frames of every 10, masked and transposed."

        start = time.perf_counter()
        slab = open_array(path, "sst", mask=True).T[..., frames]
        ours = slab.read()
        our_seconds = time.perf_counter() - start

        start = time.perf_counter()
        with h5py.File(path, "r") as file:
            theirs = np.ma.masked_equal(file["sst"][frames], _MISSING, copy=False).T
        their_seconds = time.perf_counter() - start

        yield from str(slab.plan()).splitlines()
        through_dask = slab.to_dask().compute()
    for result in ours, through_dask:
        if not (
            np.array_equal(result.data, theirs.data) and np.array_equal(np.ma.getmask(result), theirs.mask)
        ):
            raise ValueError("the result differs from h5py's")
    yield f"All {ours.size:,} values and their mask equal h5py's, read directly and as a dask array."
    yield f"dask_hslab  {our_seconds:.3f} s"
    yield f"h5py        {their_seconds:.3f} s ({their_seconds / our_seconds:.1f} times as long)"
