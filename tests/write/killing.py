"""Each kind of write, and a program that kills it at every change."""

import ctypes
import gc
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main

from .power_cuts import half_written

NAME = "data.nc"
# Each variable spans several pages of the journal, and the old rows end in the middle of a chunk.
VALUES = np.random.default_rng(0).random((2, 14, 1500))
WHOLE = xr.Dataset(
    {name: (("time", "x"), each) for name, each in zip("ab", VALUES, strict=True)},
    {"time": np.arange(14.0)},
)
FIRST, REST = WHOLE.isel(time=slice(10)), WHOLE.isel(time=slice(10, None))


def arrays(dataset):
    return {name: variable.values for name, variable in dataset.data_vars.items()}


def first_hdf(path, **options):
    hs.to_hdf(path, arrays(FIRST), chunks=(4, 1500), compression="gzip", **options)


def first_netcdf(path):
    encoding = {"a": {"chunksizes": (4, 1500), "zlib": True}, "b": {"chunksizes": (4, 1500)}}
    FIRST.to_netcdf(path, unlimited_dims="time", encoding=encoding)


class Write(NamedTuple):
    prepare: Callable | None
    run: Callable
    old: dict | None
    new: dict


def hdf(prepare, given, new, **options):
    old = prepare and arrays(FIRST)
    return Write(prepare, lambda path: hs.to_hdf(path, arrays(given), **options), old, arrays(new))


def netcdf(prepare, given, new, **options):
    old = prepare and arrays(FIRST)
    return Write(prepare, lambda path: hs.to_netcdf(given, path, **options), old, arrays(new))


def growing_hdf(path):
    first_hdf(path, append_axis=0)


def sharded_hdf(path):
    first_hdf(path, shards=2)


def interrupted_netcdf(path):
    """Leave a file in which some pages are new, and the others old."""
    first_netcdf(path)
    path.write_bytes(half_written(path, WRITES["netcdf append"].run))


OTHERS, SMALL = FIRST.rename(a="c", b="d") + 1, FIRST.isel(x=slice(5))
WRITES = {
    "hdf new": hdf(None, WHOLE, WHOLE),
    "hdf replace": hdf(first_hdf, WHOLE, WHOLE, mode="w"),
    "hdf add": hdf(first_hdf, OTHERS, FIRST.merge(OTHERS)),
    "hdf append": hdf(growing_hdf, REST, WHOLE, append_axis=0),
    "hdf overwrite": hdf(first_hdf, REST[["a"]], REST[["a"]], overwrite=True)._replace(
        new=arrays(FIRST) | arrays(REST[["a"]])
    ),
    "shards replace": hdf(sharded_hdf, WHOLE[["a"]], WHOLE[["a"]], mode="w", shards=2),
    "shards add": hdf(sharded_hdf, OTHERS[["c"]], FIRST.merge(OTHERS[["c"]]), shards=2),
    "netcdf new": netcdf(None, WHOLE[["a"]], WHOLE[["a"]], mode="w-"),
    "netcdf replace": netcdf(first_netcdf, WHOLE[["a"]], WHOLE[["a"]]),
    "netcdf add": netcdf(first_netcdf, OTHERS, FIRST.merge(OTHERS), mode="a"),
    "netcdf overwrite": netcdf(first_netcdf, FIRST + 1, FIRST + 1, mode="a"),
    "netcdf append": netcdf(first_netcdf, REST, WHOLE, append_dim="time"),
    "netcdf3 add": Write(
        lambda path: SMALL[["a"]].to_netcdf(path, format="NETCDF3_64BIT"),
        lambda path: hs.to_netcdf(SMALL[["b"]], path, mode="a", format="NETCDF3_64BIT"),
        arrays(SMALL[["a"]]),
        arrays(SMALL),
    ),
    "append after a kill": netcdf(interrupted_netcdf, REST, WHOLE, append_dim="time"),
    "repair": Write(
        interrupted_netcdf, lambda path: main(["repair", str(path)]), arrays(FIRST), arrays(FIRST)
    ),
}


def is_killed(run, path, changes):
    """Run a write in a child, which may make so many changes."""
    if (child := os.fork()) == 0:
        try:
            ctypes.CDLL(None).kill_after(changes)
            run(path)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def kill_at_each_change(write, folder):
    """Leave in `folder` a numbered one for each kill, and a last one for the whole write."""
    (start := folder / "start").mkdir()
    if write.prepare:
        write.prepare(start / NAME)
    write.run(shutil.copytree(start, folder / "warm") / NAME)  # so that no child has modules to import
    changes = 0
    while is_killed(write.run, shutil.copytree(start, folder / str(changes)) / NAME, changes):
        changes += 1
    return changes


if __name__ == "__main__":
    gc.disable()  # a collection would make each child copy all of its parent's memory
    replies, sys.stdout = sys.stdout, sys.stderr
    with dask.config.set(scheduler="sync", num_workers=1):
        for line in sys.stdin:
            kind, folder = line.rstrip("\n").split("\t")
            print(kill_at_each_change(WRITES[kind], Path(folder)), file=replies, flush=True)
