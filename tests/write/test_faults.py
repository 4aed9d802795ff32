"""A write that fails at any step leaves the old file as it was, and nothing beside it."""

import errno
import fcntl
import itertools
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.write.writer import Writer

from ..conftest import start_cluster

OLD, NEW = np.arange(200.0).reshape(25, 8), da.arange(400.0, chunks=80).reshape(50, 8)
GZIP = {"chunks": (10, 8), "compression": "gzip"}
WRITES = {
    "replace": lambda path, array, **options: hs.to_hdf(path, "x", array, mode="w", **GZIP, **options),
    "add": lambda path, array, **options: hs.to_hdf(path, "y", array, **GZIP, **options),
    "append": lambda path, array, **options: hs.to_hdf(path, "x", array, append_axis=0, **options),
    "shards": lambda path, array, **options: hs.to_hdf(path, "x", array, mode="w", shards=2, **options),
    "netcdf": lambda path, array, **options: hs.to_netcdf(xr.DataArray(array, name="x"), path, **options),
}


@pytest.fixture
def old(write):
    return write(OLD, maxshape=(None, 8), **GZIP)


def folder_of(path):
    return {each.name: each.is_file() and each.read_bytes() for each in path.parent.iterdir()}


def failing(error):
    def fail_last(block):
        if block[-1, -1] == NEW.size - 1:
            raise error
        return block

    return NEW.map_blocks(fail_last, meta=NEW._meta)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("how", WRITES)
def test_a_failed_task(old, how, error):
    before = folder_of(old)
    with pytest.raises(error, match=old.name):
        WRITES[how](old, failing(error))
    assert folder_of(old) == before


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("how", WRITES)
def test_a_failed_task_on_a_cluster(old, client, how, lazily):
    before = folder_of(old)
    with pytest.raises(ZeroDivisionError):
        WRITES[how](old, failing(ZeroDivisionError), compute=not lazily).compute()
    deadline = time.monotonic() + 20  # the scheduler clears up after a lazy write in its own time
    while len(os.listdir(old.parent)) > 1 and time.monotonic() < deadline:
        time.sleep(0.02)
    assert folder_of(old) == before


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def interruptible():
    # A shell starts its background jobs with SIGINT ignored, and Python leaves it so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.slow
@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize(
    "fail", [full_disk, partial(signal.raise_signal, signal.SIGINT)], ids=["full", "Ctrl-C"]
)
@pytest.mark.parametrize("how", WRITES)
def test_a_fault_at_each_call_to_the_disk(old, monkeypatch, how, fail):
    before, calls, failures = folder_of(old), [], 0

    def faulty(function, *arguments):
        # After a rename the file is in place, and its folder is synced only as far as that is possible.
        is_folder = function.__name__ == "fsync" and os.path.isdir(f"/dev/fd/{arguments[0]}")
        # The write is done, too, by the time that its journal is cut off.
        is_done = is_folder or (function.__name__ == "ftruncate" and b"hslab journal" in old.read_bytes())
        if not is_done and (fail is full_disk or threading.current_thread() is threading.main_thread()):
            calls.append(function)
            if len(calls) == fault:
                fail()
        return function(*arguments)

    for name in "pwrite", "fsync", "ftruncate", "replace", "mkdir":
        monkeypatch.setattr(os, name, partial(faulty, getattr(os, name)))
    for fault in itertools.count(1):
        calls.clear()
        try:
            with dask.config.set(scheduler="sync"):
                WRITES[how](old, NEW)
        except (OSError, KeyboardInterrupt) as raised:
            assert len(calls) >= fault
            assert fail is not full_disk or old.stem in str(raised)
            assert folder_of(old) == before, fault
            failures += 1
            continue
        with h5py.File(old) as file:
            np.testing.assert_array_equal(file["y" if how == "add" else "x"][-50:], NEW)
        if len(calls) < fault:
            break
        # The fault struck a trial of the layout, whose bytes are not kept.
        for path in old.parent.iterdir():
            path.unlink()
        old.write_bytes(before[old.name])
    assert failures > 3


@pytest.mark.slow
def test_a_killed_worker_still_gives_the_right_file(tmp_path):
    def die_once(block, marker):
        if block[-1, -1] == NEW.size - 1 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    with start_cluster() as cluster, Client(cluster):
        for name, lazily in ("now", False), ("later", True):
            array = NEW.map_blocks(die_once, marker := tmp_path / name, meta=NEW._meta)
            later = hs.to_hdf(tmp_path / "a.h5", name, array, compute=not lazily, **GZIP)
            assert later is None or later.compute() is None
            assert marker.exists()
            np.testing.assert_array_equal(hs.open_array(tmp_path / "a.h5", name).read(), NEW)
    assert sorted(os.listdir(tmp_path)) == ["a.h5", "later", "now"]


def test_a_file_that_is_open_or_of_another_kind_is_not_added_to(old):
    with h5py.File(old), pytest.raises(hs.HslabError, match=r"data\.h5.*close it first"):
        hs.to_hdf(old, "y", NEW)
    old.write_text("time,value")
    with pytest.raises(hs.HslabError, match=r"data\.h5.*not an HDF5"):
        hs.to_hdf(old, "y", NEW)
    assert folder_of(old) == {"data.h5": b"time,value"}


def test_a_file_that_h5py_writes_without_a_lock_is_not_added_to(old):
    with h5py.File(old, "r+", locking=False), pytest.raises(hs.HslabError, match="close it first"):
        hs.to_hdf(old, "y", NEW, hints={"locking": False})


def test_rows_that_were_appended_meanwhile_are_not_overwritten(old):
    later = hs.to_hdf(old, "x", NEW, append_axis=0, compute=False)
    hs.to_hdf(old, "x", OLD, append_axis=0)
    before = folder_of(old)
    with pytest.raises(hs.FileChangedError, match="changed"):
        later.compute()
    assert folder_of(old) == before


@pytest.mark.parametrize("put", [os.replace, shutil.copyfile], ids=["renamed", "rewritten"])
@pytest.mark.parametrize("when", ["before computing", "while computing"])
@pytest.mark.parametrize("netcdf", [False, True])
def test_an_append_notices_a_file_of_the_same_shape_and_size(tmp_path, netcdf, when, put):
    def append(path, array, scale, **options):
        if not netcdf:
            return hs.to_hdf(path, "x", array, append_axis=0, attrs={"step": scale}, **options)
        dataset = xr.Dataset({"x": (("row", "column"), array, {"step": scale})})
        return hs.to_netcdf(dataset, path, append_dim="row", **options)

    def swap(block):
        put(other, path)
        return block

    path, other, rows = tmp_path / "a.h5", tmp_path / "other.h5", da.from_array(OLD, chunks=-1)
    append(path, rows, 1.0)
    append(other, rows, 2.0)
    theirs = other.read_bytes()
    with pytest.raises(hs.FileChangedError, match=r"a\.h5"):
        if when == "while computing":
            append(path, rows.map_blocks(swap, meta=rows._meta), 1.0)
        else:
            swap(append(path, rows, 1.0, compute=False)).compute()
    assert path.read_bytes() == theirs


def test_a_file_that_is_replaced_under_the_lock_is_noticed(old, write, monkeypatch):
    other, put_all = write(OLD + 1, "other.h5"), Writer.put_all
    monkeypatch.setattr(Writer, "put_all", lambda *both: put_all(*both) or os.replace(other, old))
    with pytest.raises(hs.FileChangedError):
        hs.to_hdf(old, "y", NEW)


@pytest.mark.parametrize("hints", [{}, {"locking": False}])
def test_new_datasets_from_several_threads_all_land(tmp_path, hints):
    path, names = tmp_path / "a.h5", "abcd"
    later = [hs.to_hdf(path, name, NEW, compute=False, hints=hints) for name in names]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(dask.compute, later))
    with h5py.File(path) as file:
        assert all(np.array_equal(file[name], NEW.compute()) for name in names)


@pytest.mark.parametrize("twin", [os.link, shutil.copyfile])
@pytest.mark.parametrize("when", ["before the call", "before computing"])
def test_the_shards_of_a_link_or_a_copy_stay(tmp_path, twin, when):
    path, other = tmp_path / "a.h5", tmp_path / "backup.h5"
    hs.to_hdf(path, "x", OLD, shards=2)
    if when == "before the call":
        twin(path, other)
    later = hs.to_hdf(path, "x", NEW, mode="w", shards=2, compute=False)
    if when == "before computing":
        twin(path, other)
    later.compute()
    later.compute()  # as after the death of a worker
    with h5py.File(other) as old, h5py.File(path) as new:
        np.testing.assert_array_equal(old["x"], OLD)
        np.testing.assert_array_equal(new["x"], NEW)


@pytest.mark.parametrize("locks", ["on", "off", "absent"])
def test_two_writers_never_change_a_file_together(old, monkeypatch, locks):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def interfere(writer, pieces):
        monkeypatch.setattr(Writer, "put_all", put_all)
        with pytest.raises(hs.HslabError, match=r"link\.h5.*(is open|another program)"):
            rival.compute(scheduler="sync")
        put_all(writer, pieces)

    if locks == "off":
        monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
    if locks == "absent":
        monkeypatch.setattr(fcntl, "flock", no_locks)
        monkeypatch.setattr(fcntl, "fcntl", no_locks)
    # By another name it is as another program's write, which only the locks hold back.
    (link := old.with_name("link.h5")).symlink_to(old)
    rival, put_all = hs.to_hdf(link, "z", NEW, compute=False, hints={"timeout": 0.05}), Writer.put_all
    monkeypatch.setattr(Writer, "put_all", interfere)
    hs.to_hdf(old, "y", NEW)
    rival.compute()
    with h5py.File(old) as file:
        np.testing.assert_array_equal([file["y"], file["z"]], [NEW.compute()] * 2)
    assert sorted(os.listdir(old.parent)) == ["data.h5", "link.h5"]


def test_the_repair_frees_a_file_whose_writer_was_killed_where_there_are_no_locks(old):
    old.with_name(f".data.h5.{old.stat().st_ino}.lock").mkdir()
    assert main(["repair", str(old)]) == 0
    assert os.listdir(old.parent) == ["data.h5"]
