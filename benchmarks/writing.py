"""Saving about 200 MB from memory, against `da.to_hdf5` and Zarr with the same codec."""

import os
import shutil
from functools import partial

import dask.array as da
import h5py
import hdf5plugin
import numcodecs
import numpy as np
import zarr

import dask_hslab as hs

from .datasets import GZIP, SHUFFLE_GZIP, counts, temperature
from .harness import DATA, milliseconds, race, same_answer, table

ZLIB = numcodecs.Zlib(4)
# Label, what makes a frame, frames, options for HDF5 and for Zarr, and the target over `da.to_hdf5`.
WORKLOADS = [
    (
        "float32 fields, shuffle + gzip 4",
        temperature,
        192,
        SHUFFLE_GZIP,
        ([numcodecs.Shuffle(4)], ZLIB),
        "7x",
    ),
    ("detector frames, gzip 4", counts, 96, GZIP, (None, ZLIB), "3x"),
    (
        "detector frames, bitshuffle + LZ4",
        counts,
        96,
        hdf5plugin.Bitshuffle(),
        (None, numcodecs.Blosc("lz4", shuffle=numcodecs.Blosc.BITSHUFFLE)),
        "1.5x",
    ),
    ("float32 fields, unfiltered", temperature, 192, {}, (None, None), "1x without fsync"),
]


def in_memory(make_frame, frames):
    values = np.array([make_frame(frame) for frame in range(frames)])
    return da.from_array(values, (8, -1, -1), name=False)


def fresh(name):
    """Return a path with nothing at it. Deleting the last run's file is part of every contender's time."""
    DATA.mkdir(parents=True, exist_ok=True)
    path = DATA / name
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return path


def by_us(array, options):
    hs.to_hdf(path := fresh("ours.h5"), "x", array, chunks=(1, *array.shape[1:]), progress=False, **options)
    return path


def by_dask(array, options, sync=False):
    da.to_hdf5(path := fresh(f"theirs-{sync}.h5"), "x", array, chunks=(1, *array.shape[1:]), **options)
    if sync:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
    return path


def by_zarr(array, filters, compressor):
    path = fresh("theirs.zarr")
    layout = {"shape": array.shape, "dtype": array.dtype, "chunks": (1, *array.shape[1:]), "zarr_format": 2}
    da.store(array, zarr.create_array(path, filters=filters, compressors=compressor, **layout), lock=False)
    return path


def stored(path):
    if path.is_dir():
        return zarr.open_array(path)[...]
    with h5py.File(path) as file:
        return file["x"][...]


def row(label, make_frame, frames, options, codecs, target):
    array = in_memory(make_frame, frames)
    contenders = {
        "ours": partial(by_us, array, options),
        "dask": partial(by_dask, array, options),
        "synced": partial(by_dask, array, options, sync=True),
        "zarr": partial(by_zarr, array, *codecs),
    }
    ours, *peers = race(
        contenders, lambda ours, theirs: same_answer(stored(ours), stored(theirs)), 5
    ).values()
    larger = (DATA / "ours.h5").stat().st_size / (DATA / "theirs-False.h5").stat().st_size - 1
    return (
        label,
        milliseconds(ours),
        *(f"{each / ours:.2f}x ({milliseconds(each)})" for each in peers),
        f"{larger:+.1%}",
        f"{target}; +3%",
    )


def run():
    header = (
        "Workload",
        "`hs.to_hdf`",
        "Over `da.to_hdf5`",
        "Over the same with `fsync`",
        "Over Zarr",
        "File size",
    )
    return table((*header, "Target"), [row(*workload) for workload in WORKLOADS])
