"""What masking, small reads, sparse selections and large graphs cost, in time and memory."""

import shutil
import tracemalloc
from functools import partial

import h5py
import numcodecs
import numpy as np

import dask_hslab as hs
from dask_hslab.codecs import Shuffle

from .datasets import GZIP, dataset
from .harness import (
    QUICK,
    in_new_process,
    made,
    median_seconds,
    milliseconds,
    peak_memory,
    race,
    same_answer,
    table,
)
from .workloads import our_scan

SELECTIONS = {
    "[:, :, ::2]": np.s_[:, :, ::2],
    "[::2, ::3, ::5]": np.s_[::2, ::3, ::5],
    "[:, :, 300]": np.s_[:, :, 300],
    "[:, 100:110, 300:310]": np.s_[:, 100:110, 300:310],
    "[:, 200, 300]": np.s_[:, 200, 300],
}


def by_us(path, key=...):
    return hs.open_array(path, "x")[key].read()


def by_h5py(path, key=...):
    with h5py.File(path) as file:
        return file["x"][key]


def against_h5py(path, key=...):
    ours, theirs = race(
        {"ours": partial(by_us, path, key), "h5py": partial(by_h5py, path, key)}, repeats=15
    ).values()
    return f"{ours / theirs:.2f}x h5py's time ({milliseconds(ours)})"


def read_blocks(path, **options):
    """Leave out the reduction, which NumPy does several times slower on a masked array."""
    array = hs.from_hdf(path, "x", chunks=(16, -1, -1), **options)
    return array.map_blocks(
        lambda block: np.array(block[:1, :1, :1]), chunks=(1, 1, 1), meta=np.empty((0, 0, 0), array.dtype)
    ).compute()


def masking():
    path = dataset("masked")
    read = partial(read_blocks, path)
    plain, masked = race({"plain": read, "masked": partial(read, mask=True)}).values()
    yield "Masking a third of the elements: the read", f"{masked / plain - 1:+.0%}", "at most +25%"
    plain, masked = race(
        {"plain": partial(our_scan, path), "masked": partial(our_scan, path, mask=True)}
    ).values()
    yield "The same, with NumPy's masked `max()`", f"{masked / plain - 1:+.0%}", "at most +25%"


def unpacking():
    def write(path):
        shutil.copy(dataset("packed"), path)
        with h5py.File(path, "r+") as file:
            file["x"].attrs.update(
                scale_factor=np.float32(0.01), add_offset=np.float32(290), _FillValue=np.int16(7)
            )

    path = made("scaled.h5", write)
    contenders = {
        "raw": partial(read_blocks, path),
        "unpacked": partial(read_blocks, path, mask="nan", scale=True),
    }
    raw, unpacked = race(
        contenders, lambda raw, unpacked: same_answer(raw * np.float32(0.01) + np.float32(290), unpacked), 9
    ).values()
    yield (
        '`mask="nan", scale=True` on packed int16, over a raw read',
        f"{unpacked / raw - 1:+.0%}",
        "at most +25%",
    )


def small_dataset():
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=np.arange(1000.0), chunks=(1000,), **GZIP)

    yield "Open and read 8 kB in one gzip chunk", against_h5py(made("tiny.h5", write)), "at most 3x"


def sparse_selections():
    path = dataset("contiguous")
    for label, key in SELECTIONS.items():
        tracemalloc.start()
        size = by_us(path, key).nbytes
        extra = tracemalloc.get_traced_memory()[1] - size
        tracemalloc.stop()
        result = f"{against_h5py(path, key)}; {extra / 1e3:.0f} kB allocated beside the result"
        yield f"`{label}` of contiguous data", result, "at most 1x; bounded"


def memory_of_a_scan(path):
    our_scan(path, chunks="auto")
    return peak_memory()


def large_arrays():
    peak = in_new_process(memory_of_a_scan, dataset("float", times := 4 if QUICK else 16))
    yield (
        f"Peak memory of the process in `max()` over {0.265 * times:.1f} GB",
        f"{peak / 1e6:.0f} MB",
        "under 600 MB",
    )
    build = partial(hs.from_hdf, dataset("float"), "x", chunks=(1, 18, 36))
    yield (
        f"Build an array of {build().npartitions:,} blocks",
        milliseconds(median_seconds(build)),
        "under 50 ms",
    )


def shuffle():
    data = np.random.default_rng(0).integers(256, size=2**20, dtype="u1")
    for size in 2, 4, 8:
        codecs = {"ours": Shuffle(size), "numcodecs": numcodecs.Shuffle(size)}
        outputs = {name: np.empty_like(data) for name in codecs}

        def decode(name, codecs=codecs, outputs=outputs):
            return [codecs[name].decode(data, out=outputs[name]) for _ in range(100)][-1]

        ours, theirs = race({name: partial(decode, name) for name in codecs}).values()
        result = f"{theirs / ours:.1f}x as fast as numcodecs ({100 * data.size / ours / 1e9:.0f} GB/s)"
        yield f"`Shuffle({size}).decode` of 1 MiB", result, "at least 3x"


def run():
    parts = masking, unpacking, small_dataset, sparse_selections, large_arrays, shuffle
    return table(("Measure", "Result", "Target"), [row for part in parts for row in part()])
