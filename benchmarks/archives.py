"""Many files, many chunks and virtual datasets, at the usual size and at ten times it."""

import pickle
import shutil
import statistics
import time
from functools import partial

import h5py
import numpy as np

import dask_hslab as hs

from .datasets import FIELD, GZIP, KINDS, dataset
from .harness import REPEATS, in_new_process, made, milliseconds, race, table
from .workloads import our_scan


def many_files(count):
    def write(folder):
        folder.mkdir(exist_ok=True)
        for number in range(count):
            with h5py.File(folder / f"{number}.h5", "w") as file:
                x = file.create_dataset("x", data=np.full((4, 50), number, "f4"), **GZIP)
                x.attrs.update(units="K", long_name="temperature")

    return sorted(made(f"files-{count}", write).iterdir())


def bare_loop(paths):
    rows = 0
    for path in paths:
        with h5py.File(path) as file:
            x = file["x"]
            rows, dtype = rows + x.shape[0], x.dtype
    return rows, dtype.itemsize


def open_all(paths):
    array = hs.from_hdf(paths, "x")
    return len(array), array.dtype.itemsize


def opening(times):
    paths = many_files(1000 * times)
    ours, bare = race({"ours": partial(open_all, paths), "bare": partial(bare_loop, paths)}).values()
    size = len(pickle.dumps(hs.from_hdf(paths, "x")))
    return f"{ours / bare:.2f}x ({milliseconds(ours)})", f"{size / 1e3:,.0f} kB"


def first_read(pickled_path, position):
    """What a new worker does: unpickle the array, and read."""
    with open(pickled_path, "rb") as stream:
        start = time.perf_counter()
        value = pickle.load(stream)[position].read()
    assert value == position
    return time.perf_counter() - start


def one_element(times):
    count = 1_000_000 * times

    def write(path):
        with h5py.File(path, "w") as file:
            x = file.create_dataset("x", (count,), "i4", chunks=(1,))
            for start in range(0, count, 10_000):
                x[start : start + 10_000] = np.arange(start, start + 10_000)

    path = made(f"chunks-{count}.h5", write)
    (pickled := path.with_suffix(".pickle")).write_bytes(pickle.dumps(hs.open_array(path, "x")))
    return milliseconds(
        statistics.median(in_new_process(first_read, pickled, count // 3) for _ in range(REPEATS))
    )


def virtual_stack(times):
    count, frames = 8 * times, 32

    def write(folder):
        folder.mkdir(exist_ok=True)
        layout = h5py.VirtualLayout((count * frames, *FIELD), "f4")
        for number in range(count):
            path = folder / f"part{number}.h5"
            if number < 8:
                with h5py.File(dataset("float")) as whole, h5py.File(path, "w") as file:
                    part = whole["x"][number * frames : (number + 1) * frames]
                    file.create_dataset("x", data=part, **KINDS["float"][2])
            else:
                shutil.copy(folder / f"part{number % 8}.h5", path)
            layout[number * frames : (number + 1) * frames] = h5py.VirtualSource(
                path.name, "x", (frames, *FIELD)
            )
        with h5py.File(folder / "virtual.h5", "w") as file:
            file.create_virtual_dataset("x", layout)

    folder = made(f"stack-{times}", write)
    contenders = {name: partial(our_scan, folder / name, "auto") for name in ("virtual.h5", "part*.h5")}
    virtual, sources = race(contenders, repeats=9).values()
    return f"{virtual / sources - 1:+.0%} ({milliseconds(virtual)})"


def run():
    measures = [
        ("Open 1,000 files, against an h5py loop that reads each shape and type", "at most 1.5x; linear"),
        ("Their pickled graph", "linear"),
        ("One element of a million chunks, in a new process", "under 50 ms"),
        ("`max()` of a virtual dataset over 8 gzip files, against the files themselves", "at most +15%"),
    ]
    usual, large = ([*opening(times), one_element(times), virtual_stack(times)] for times in (1, 10))
    rows = [
        (label, *results, target) for (label, target), *results in zip(measures, usual, large, strict=True)
    ]
    return table(("Measure", "Result", "At ten times the size", "Target"), rows)
