"""Ctrl-C or a failure of the disk, at each call that HDF5 or the writer of netCDF-3 makes."""

import errno
import itertools
import os
import signal
from functools import partial

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.write import spill


def days(first):
    values = {"v": ("time", da.arange(first, first + 4.0, chunks=2)), "name": ("time", list("abcd"))}
    return xr.Dataset(values, {"time": first + np.arange(4)})


def folder_of(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


@pytest.mark.parametrize(
    "error", [KeyboardInterrupt, partial(OSError, errno.EIO, "I/O error")], ids=["^C", "EIO"]
)
@pytest.mark.parametrize(
    ("form", "options", "calls"),
    [
        ("NETCDF4", {}, ["pwrite"]),
        ("NETCDF4", {"append_dim": "time"}, ["pread"]),
        ("NETCDF3_CLASSIC", {"append_dim": "time"}, ["pwrite", "preadv", "ftruncate", "fsync"]),
    ],
    ids=["new", "reads", "netCDF-3"],
)
def test_each_fault_ends_the_save_and_leaves_nothing_open(tmp_path, monkeypatch, form, options, calls, error):
    hs.to_netcdf(days(0), path := tmp_path / "a.nc", format=form, append_dim="time")
    before, made = folder_of(path), []
    open_files = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)

    def faulty(function, descriptor, *arguments):
        if not os.path.isdir(f"/dev/fd/{descriptor}"):  # a folder is synced once the file is in place
            made.append(function)
            if len(made) == fault:
                raise error()
        return function(descriptor, *arguments)

    for name in calls:
        monkeypatch.setattr(os, name, partial(faulty, getattr(os, name)))
    for fault in itertools.count(1, 3 if form == "NETCDF4" else 1):
        made.clear()
        try:
            with dask.config.set(scheduler="sync"):
                hs.to_netcdf(days(4), path, format=form, **options)
        except (OSError, KeyboardInterrupt) as raised:
            assert isinstance(raised, type(error()))
            assert folder_of(path) == before, fault
            assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == open_files
            continue
        assert len(made) < fault > 5
        break
    monkeypatch.undo()
    assert xr.load_dataset(path, engine="netcdf4").v.values[-4:].tolist() == [4, 5, 6, 7]


def test_no_signal_handler_is_set(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *arguments: pytest.fail(f"signal{arguments}"))
    for first in 0, 4:
        hs.to_netcdf(days(first), tmp_path / "a.nc", append_dim="time")


@pytest.mark.parametrize(("lazily", "cause"), [(False, "task"), (False, "disk"), (True, "disk")])
def test_a_failed_append_frees_its_room_while_the_error_is_kept(tmp_path, monkeypatch, lazily, cause):
    def held():
        paths = [f"/dev/fd/{number}" for number in os.listdir("/dev/fd")]
        inside = [path for path in paths if os.path.realpath(path).startswith(str(tmp_path))]
        return sum(map(os.path.getsize, inside))

    def fail_at_last(result):
        if held() > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return result

    hs.to_hdf(path := tmp_path / "a.h5", "x", np.zeros(1000), append_axis=0, chunks=(1000,))
    rows = da.ones(5000, chunks=1000)
    if cause == "task":
        rows = rows.map_blocks(fail_at_last, meta=rows._meta)
    else:
        monkeypatch.setattr(spill, "_dump", lambda *given, dump=spill._dump: fail_at_last(dump(*given)))
    with pytest.raises(OSError, match="No space") as kept, dask.config.set(scheduler="sync"):
        dask.compute(hs.to_hdf(path, "x", rows, append_axis=0, compute=not lazily))
    assert kept.value.__traceback__ and held() == 0
