"""Full scans with one thread, two processes and ten times the data; their floor, and their use of the GIL."""

import statistics
import time
from functools import partial
from unittest import mock

import dask
import numpy as np

import dask_hslab as hs
from dask_hslab.read import decoder
from dask_hslab.storage.cache import CACHE

from .datasets import dataset
from .harness import LARGER, REPEATS, cluster, milliseconds, race, table
from .peers import BLOCKS
from .workloads import WORKLOADS, floor, our_scan

COMPRESSED = WORKLOADS[:5]


def configured(function, **settings):
    def call():
        with dask.config.set(**settings):
            return function()

    return call


def share_outside_the_kernel(path):
    """An upper bound on the share of a read that holds the GIL: opening, planning and dask's own work."""
    inside, read_chunks = [], decoder.read_chunks

    def timed(*arguments):
        start = time.perf_counter()
        incomplete = read_chunks(*arguments)
        inside.append(time.perf_counter() - start)
        return incomplete

    def once():
        inside.clear()
        CACHE.clear()
        start = time.perf_counter()
        array = hs.from_hdf(path, "x", chunks=BLOCKS)
        array.map_blocks(lambda _: np.zeros((1, 1, 1)), chunks=(1, 1, 1), meta=np.zeros((0, 0, 0))).compute()
        return 1 - sum(inside) / (time.perf_counter() - start)

    with mock.patch.object(decoder, "read_chunks", timed), dask.config.set(scheduler="sync"):
        return statistics.median(once() for _ in range(REPEATS))


def row(workload, client):
    path, large = dataset(workload.kind), dataset(workload.kind, LARGER)

    def on_processes():
        client.run(forget_indexes)
        with dask.config.set(scheduler=client):
            return our_scan(path)

    seconds = race(
        {
            "two": partial(our_scan, path),
            "auto": partial(our_scan, path, chunks="auto"),
            "one": configured(partial(our_scan, path), num_workers=1),
            "processes": on_processes,
            "large": partial(our_scan, large),
        }
    )
    least = floor(path)
    return (
        workload.label,
        *(milliseconds(seconds[name]) for name in ("two", "auto", "one", "processes", "large")),
        f"{seconds['two'] / least:.2f}x, {seconds['large'] / least / LARGER:.2f}x",
        f"{share_outside_the_kernel(path):.1%}, {share_outside_the_kernel(large):.1%}",
        "under 5% outside",
    )


def forget_indexes():
    CACHE.clear()


def run():
    with cluster() as client:
        rows = [row(workload, client) for workload in COMPRESSED]
    header = [
        "Workload",
        "Two threads",
        '`chunks="auto"`',
        "One thread",
        "Two processes",
        f"{LARGER} times the data",
    ]
    return table([*header, "Over the floor (both sizes)", "Outside the kernel (both sizes)", "Target"], rows)
