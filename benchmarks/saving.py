"""`to_netcdf` against xarray's engines, and the memory and the serial share of a write."""

import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
import psutil
import xarray as xr

import dask_hslab as hs
from dask_hslab.write import pieces, writer

from .datasets import FIELD, SHUFFLE_GZIP, temperature
from .harness import QUICK, cluster, in_new_process, race, same_answer, speed_up, table
from .jobs import GZIP
from .writing import by_us, fresh, in_memory, stored

FRAMES = 1024 if QUICK else 4096


def netcdf_engines(array):
    dataset = xr.Dataset({"x": (("time", "lat", "lon"), array)})
    encoding = {"x": GZIP | {"chunksizes": (1, *FIELD)}}

    def save(engine):
        path = fresh(f"{engine}.nc")
        if engine == "ours":
            hs.to_netcdf(dataset, path, encoding=encoding, progress=False)
        else:
            dataset.to_netcdf(path, engine=engine, encoding=encoding)
        return path

    contenders = {engine: partial(save, engine) for engine in ("ours", "netcdf4", "h5netcdf")}
    seconds = race(contenders, lambda ours, theirs: same_answer(stored(ours), stored(theirs)))
    for engine in "netcdf4", "h5netcdf":
        yield (
            f"`hs.to_netcdf` of the gzip fields, against xarray with {engine}",
            speed_up(seconds["ours"], seconds[engine]),
            "",
        )


def serial_share(array):
    """Return the share of a one-thread write that is not encoding or `pwrite` in a task."""
    parallel = []

    def timed(function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        parallel.append(time.perf_counter() - start)
        return result

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(scheduler="sync"))
        for module, name in (pieces, "encode_chunks"), (writer, "write_at"), (writer, "start_write_back"):
            stack.enter_context(mock.patch.object(module, name, partial(timed, getattr(module, name))))
        fresh("ours.h5")
        start = time.perf_counter()
        by_us(array, SHUFFLE_GZIP)
        return 1 - sum(parallel) / (time.perf_counter() - start)


def added_memory(scheduler):
    """Return the most that this process and its workers hold while writing, beyond what they held before."""
    array = da.ones((FRAMES, *FIELD), dtype="f4", chunks=(16, -1, -1)) * np.float32(2)
    with ExitStack() as stack:
        stack.enter_context(
            dask.config.set(
                scheduler=stack.enter_context(cluster()) if scheduler == "distributed" else scheduler
            )
        )
        hs.to_hdf(fresh("large.h5"), "x", array[:32], progress=False)
        process, done, samples = psutil.Process(), threading.Event(), []

        def sample():
            while not done.wait(0.02):
                with suppress(psutil.NoSuchProcess):
                    samples.append(
                        sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                    )

        before = sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
        (sampler := threading.Thread(target=sample)).start()
        hs.to_hdf(fresh("large.h5"), "x", array, progress=False)
        done.set()
        sampler.join()
    fresh("large.h5")
    return max(samples) - before


def run():
    array = in_memory(temperature, 192)
    rows = [*netcdf_engines(array)]
    share = np.median([serial_share(array) for _ in range(5)])
    rows.append(
        ("Share of that write with `hs.to_hdf` that only one thread can do", f"{share:.1%}", "under 10%")
    )
    for scheduler in "threads", "processes", "distributed":
        label = f"Memory that writing {FRAMES * 4 * np.prod(FIELD) / 1e9:.1f} GB adds, with {scheduler}"
        rows.append((label, f"{in_new_process(added_memory, scheduler) / 1e6:.0f} MB", "under 600 MB"))
    return table(("Measure", "Result", "Target"), rows)
