"""Parsing metadata: opening files and many small datasets, listing chunks, and the rounds of requests."""

import time
from functools import partial

import h5py
import numpy as np
import xarray as xr

import dask_hslab as hs
from dask_hslab.hints import Settings
from dask_hslab.locating import locate_one
from dask_hslab.storage.cache import CACHE
from tests.servers import WebServer

from .datasets import GZIP
from .harness import QUICK, against, made, table
from .netcdf import VARIABLES, only_open, write_wide

DATASETS = 1_000 if QUICK else 10_000
CHUNKS = 100_000 if QUICK else 1_000_000
ONE_BY_ONE = 500
LATENCY = 0.2  # long enough to tell the rounds apart


def write_signals(path):
    with h5py.File(path, "w") as file:
        for number in range(DATASETS):
            signal = np.random.default_rng(number).normal(500, 30, 1000).astype("i2")
            file.create_dataset(f"signals/{number:05}", data=signal, chunks=signal.shape, **GZIP)


def write_tiny_chunks(path):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (CHUNKS,), "i4", chunks=(1,))
        for start in range(0, CHUNKS, 10_000):
            x[start : start + 10_000] = np.arange(start, start + 10_000)


def wide_file():
    path = made("wide.nc", write_wide)
    contenders = partial(only_open, "hslab", path), partial(only_open, "netcdf4", path)
    result = against(*contenders, xr.testing.assert_identical, repeats=15)
    yield f"Open a file of {VARIABLES} variables", "xarray with netcdf4", result, "2.3x"


def small_datasets():
    path = made("signals.h5", write_signals)

    def all_by_h5py():
        with h5py.File(path) as file:
            signals = file["signals"]
            return np.stack([signals[name][...] for name in signals])

    result = against(lambda: hs.open_array(path, "signals/*", stack=True).read(), all_by_h5py)
    yield f"Read {DATASETS:,} gzip datasets of 2 kB as one array", "An h5py loop", result, "3.5x"

    def one_by_h5py(name):
        with h5py.File(path) as file:
            return file[name][...]

    names = [f"signals/{number:05}" for number in range(0, DATASETS, DATASETS // ONE_BY_ONE)]
    result = against(
        lambda: np.stack([hs.open_array(path, name).read() for name in names]),
        lambda: np.stack([one_by_h5py(name) for name in names]),
    )
    yield f"Read {ONE_BY_ONE} of them, each opened anew", "h5py", result, "1.3x"


def listing():
    path = made("tiny_chunks.h5", write_tiny_chunks)

    def ours():
        stored = locate_one(path, "x", Settings(), None).variable().source
        return stored.tree.chunk_index(stored).addresses

    def theirs():
        addresses = []
        with h5py.File(path) as file:
            file["x"].id.chunk_iter(lambda chunk: addresses.append(chunk.byte_offset))
        return np.array(addresses)

    yield f"List {CHUNKS:,} chunks", "h5py's `chunk_iter`", against(ours, theirs), "20x"


def write_wide_and_large(path):
    """Over the size up to which a remote file is fetched whole."""
    field = np.zeros((2, 90, 180), "f4")
    attributes = {"units": "K", "long_name": "a variable"}
    variables = {f"v{number}": (("time", "lat", "lon"), field, attributes) for number in range(VARIABLES)}
    xr.Dataset(variables).to_netcdf(path, engine="netcdf4", unlimited_dims=["time"])


def count_rounds(path, open_url):
    """A round is the requests that are made before any of them is answered."""
    CACHE.clear()
    with WebServer(path.parent, latency=LATENCY) as server:
        times = []
        server.fault = lambda request: times.append(time.monotonic())
        open_url(f"{server.url}/{path.name}")
    rounds = 1 + sum(np.diff(sorted(times)) > LATENCY / 2)
    return f"{rounds} rounds, of {len(times)} requests in all"


def rounds():
    hints = {"concurrency": 100}
    engine = partial(xr.open_dataset, engine="hslab", hints=hints)
    result = count_rounds(made("wide_and_large.nc", write_wide_and_large), engine)
    yield f"Open {VARIABLES} variables over HTTP", "", result, "at most 10"
    stacked = partial(hs.open_array, name="signals/*", stack=True, hints=hints)
    yield (
        f"Open {DATASETS:,} datasets over HTTP",
        "",
        count_rounds(made("signals.h5", write_signals), stacked),
        "at most 10",
    )


def run():
    rows = [*wide_file(), *small_datasets(), *listing(), *rounds()]
    return table(("Job", "Peer", "Result", "Target"), rows)
