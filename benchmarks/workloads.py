"""The main table and its chart: eleven workloads, against every peer."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import h5py
import numpy as np
from matplotlib.figure import Figure

import dask_hslab as hs

from .datasets import MISSING, dataset
from .harness import QUICK, THREADS, median_seconds, milliseconds, race, table
from .peers import BLOCKS, PEERS, as_dask, as_numpy

CHART = Path(__file__).parents[1] / "docs" / "benchmarks.svg"
FOUR_OF_TEN = hs.MultiBlockSlice(stride=10, block=4)
FOUR_OF_TEN_LISTED = [frame for frame in range(254) if frame % 10 < 4]
ROW, COLUMN = 200, 300


def our_scan(path, chunks=BLOCKS, **options):
    return hs.from_hdf(path, "x", chunks=chunks, **options).max().compute()


def their_scan(peer, path, pick=lambda array: array):
    return pick(as_dask(peer, path)).max().compute()


class Workload(NamedTuple):
    label: str
    kind: str
    targets: tuple[float, float]  # over dask + h5py, and over the best peer
    ours: Callable = our_scan
    theirs: Callable = their_scan
    touched: tuple = ()  # what is selected


WORKLOADS = [
    Workload("float32, shuffle + gzip, 1 MB chunks", "float", (7, 1.8)),
    Workload("packed int16, same", "packed", (5.5, 1.4)),
    Workload("float32, 8 kB chunks", "small", (4, 1.5)),
    Workload("frames, gzip", "frames", (5, 1.3)),
    Workload("frames, bitshuffle + LZ4", "bitshuffle", (3, 3)),
    Workload("unfiltered chunks", "unfiltered", (2, 1.2)),
    Workload("contiguous", "contiguous", (1.7, 0.85)),
    Workload(
        "one pixel's time series",
        "float",
        (7, 2),
        lambda path: hs.from_hdf(path, "x", chunks=BLOCKS)[:, ROW, COLUMN].max().compute(),
        partial(their_scan, pick=lambda array: array[:, ROW, COLUMN]),
    ),
    Workload(
        "4 frames of every 10",
        "float",
        (9, 2.3),
        partial(our_scan, select=FOUR_OF_TEN),
        partial(their_scan, pick=lambda array: array[FOUR_OF_TEN_LISTED]),
        (FOUR_OF_TEN,),
    ),
    Workload(
        "one pixel of a masked, transposed array",
        "tiles",
        (15, 4),
        lambda path: (
            hs.from_hdf(path, "x", mask=True, transpose=True, chunks=BLOCKS[::-1])[COLUMN, ROW]
            .max()
            .compute()
        ),
        partial(their_scan, pick=lambda array: da.ma.masked_equal(array, MISSING).T[COLUMN, ROW]),
        (slice(None), slice(ROW, ROW + 1), slice(COLUMN, COLUMN + 1)),
    ),
    Workload(
        "whole float32 array into memory",
        "float",
        (7, 1.8),
        lambda path: hs.open_array(path, "x").read(),
        as_numpy,
    ),
]


def floor(path, touched=()):
    """Return the time to read and decompress the touched chunks on one thread, divided by the threads."""
    with h5py.File(path) as file:
        chunks, filtered = file["x"].chunks, file["x"].id.get_create_plist().get_nfilters()
    if not filtered:
        return median_seconds(partial(_read_file, path)) / THREADS
    # Keeping one element of each chunk leaves nothing but the read and the codec.
    slab = hs.open_array(path, "x")[touched][tuple(slice(None, None, length) for length in chunks)]
    with dask.config.set(num_workers=1):
        return median_seconds(slab.read) / THREADS


def _read_file(path):
    buffer = bytearray(2**18)
    with open(path, "rb", buffering=0) as stream:
        while os.readv(stream.fileno(), [buffer]):
            pass


def measure(workload, peers=tuple(PEERS)):
    path = dataset(workload.kind)
    contenders = {"ours": partial(workload.ours, path)}
    for peer in peers:
        # Only those on top of h5py find the plugin.
        if workload.kind != "bitshuffle" or peer in ("h5py", "h5netcdf"):
            contenders[peer] = partial(workload.theirs, peer, path)
    return race(contenders, repeats=5) | {"floor": floor(path, workload.touched)}


def row(workload, seconds):
    best = min((peer for peer in PEERS if peer in seconds), key=seconds.get)
    times = [
        milliseconds(seconds[name]) if name in seconds else "cannot read"
        for name in ("floor", "ours", *PEERS)
    ]
    over = [seconds[peer] / seconds["ours"] for peer in ("h5py", best)]
    return workload.label, *times, *(f"{ratio:.2f}x" for ratio in over), "{}x, {}x".format(*workload.targets)


def draw(results):
    figure = Figure(figsize=(8.5, 5.2), layout="constrained")
    axes = figure.subplots()
    best = [min(seconds[peer] for peer in PEERS if peer in seconds) for seconds in results]
    series = ("dask_hslab", "#1f6fb2", [s["ours"] for s in results]), ("best other reader", "#b8b8b8", best)
    for offset, (label, colour, times) in zip((-0.2, 0.2), series, strict=True):
        speeds = [seconds["h5py"] / time for seconds, time in zip(results, times, strict=True)]
        bars = axes.barh(np.arange(len(results)) + offset, speeds, 0.4, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(results)), [workload.label for workload in WORKLOADS])
    axes.set_xlabel(f"times as fast as dask over h5py, on {THREADS} threads")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(CHART, metadata={"Date": None})


def run():
    results = list(map(measure, WORKLOADS))
    if not QUICK:
        draw(results)
    header = "Workload", "Floor", "dask_hslab", *PEERS, "Over h5py", "Over the best peer", "Target"
    return table(header, map(row, WORKLOADS, results))
