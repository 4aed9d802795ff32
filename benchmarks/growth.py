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
from .harness import (
    LARGER,
    REPEATS,
    in_new_process,
    made,
    median_seconds,
    milliseconds,
    peak_memory,
    race,
    table,
)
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
    return f"{ours / bare:.2f}x its time ({milliseconds(ours)})", f"{size / 1e3:,.0f} kB"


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


def nested_virtual(times):
    count = 100 * times

    def write(path):
        with h5py.File(path, "w") as file:
            file["level0"] = np.arange(count * 4).reshape(count, 4)
            for level in 1, 2:
                layout = h5py.VirtualLayout((count, 4), "i8")
                below = h5py.VirtualSource(".", f"level{level - 1}", (count, 4))
                for row in range(count):
                    layout[row] = below[count - 1 - row]
                file.create_virtual_dataset(f"level{level}", layout)

    return milliseconds(median_seconds(partial(hs.from_hdf, made(f"nested-{count}.h5", write), "level2")))


def unwritten_plan(times):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", (1000 * times, 1000), "f4", chunks=(1, 1))

    path = made(f"unwritten-{times}.h5", write)
    return milliseconds(median_seconds(lambda: str(hs.open_array(path, "x").plan())))


def one_in_each(times):
    def write(path):
        with h5py.File(path, "w") as file:
            x = file.create_dataset("x", (40_000 * times,), "i4", chunks=(4,))
            for start in range(0, len(x), 4000):
                x[start : start + 4000] = np.arange(start, start + 4000)

    return made(f"tiny-chunks-{times}.h5", write)


def memory_through_h5py(path):
    before = peak_memory()
    hs.open_array(path, "x", hints={"reader": "h5py"}).read()
    return peak_memory() - before


def permuted(times):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=np.arange(100_000 * times), chunks=(1000,), **GZIP)

    path, order = made(f"permuted-{times}.h5", write), np.random.default_rng(0).permutation(100_000 * times)
    return milliseconds(median_seconds(lambda: hs.from_hdf(path, "x", select=order, chunks=1000)))


def measure(times):
    memory = f"{in_new_process(memory_through_h5py, one_in_each(times)) / 1e6:.0f} MB"
    slow_paths = nested_virtual(times), unwritten_plan(times), memory, permuted(times)
    return *opening(times), one_element(times), virtual_stack(times), *slow_paths


def run():
    measures = [
        ("Open 1,000 files, against an h5py loop that reads each shape and type", "at most 1.5x; linear"),
        ("Their pickled graph", "linear"),
        ("One element of a million chunks, in a new process", "under 50 ms"),
        ("`max()` of a virtual dataset over 8 gzip files, against the files themselves", "at most +15%"),
        ("Open a virtual dataset of 100 mappings over another", "linear"),
        ("Print the plan of a million unwritten chunks", "flat"),
        ("Memory that reading 10,000 tiny chunks through h5py adds", "bounded"),
        ("Make an array of 100,000 permuted rows, with `chunks=1000`", "linear"),
    ]
    usual, large = map(measure, (1, LARGER))
    rows = [
        (label, *results, target) for (label, target), *results in zip(measures, usual, large, strict=True)
    ]
    return table(("Measure", "Result", f"At {LARGER} times the size", "Target"), rows)
