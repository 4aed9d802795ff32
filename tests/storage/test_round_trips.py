"""How often a local file is opened or looked at, and how many of those calls wait at once."""

import os
import resource
import subprocess
import sys
import threading
import time
from collections import Counter

import h5py
import numpy as np
import psutil
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.parsers.libhdf5 import opening
from dask_hslab.read.decoder import ChunkDecoder
from dask_hslab.storage import descriptors
from dask_hslab.storage.threads import fan_out, overlap_waits

from ..archives import archive, by_xarray
from ..parsers.hdf5.test_virtual import virtual

FILES = 24


class Storage:
    """Counts the calls for each data file. With a `delay`, an open waits, and `most` of them did at once."""

    def __init__(self, monkeypatch):
        self.opens, self.stats, self.threads = Counter(), Counter(), set()
        self.delay, self.most, self._waiting = 0, 0, []
        for owner, name, counter in (
            (os, "open", self.opens),
            (opening, "open_with_driver", self.opens),
            (os, "stat", self.stats),
            (os, "lstat", self.stats),
        ):
            monkeypatch.setattr(owner, name, self._counting(getattr(owner, name), counter))

    def _counting(self, function, counter):
        def counted(path, *arguments, **options):
            if str(path).endswith((".nc", ".h5")) and "*" not in str(path):
                counter[os.path.basename(path)] += 1
                self.threads.add(threading.get_ident())
                self._waiting.append(path)
                self.most = max(self.most, len(self._waiting))
                time.sleep(self.delay)
                self._waiting.pop()
            return function(path, *arguments, **options)

        return counted

    def forget(self):
        self.opens.clear(), self.stats.clear()
        self.most = 0


@pytest.fixture
def storage(monkeypatch):
    yield Storage(monkeypatch)
    descriptors._slow_opens.clear()


@pytest.fixture
def pattern(write, tmp_path):
    for number in range(FILES):
        write([number] * 4, f"{number}.h5", chunks=(2,), compression="gzip")
    return str(tmp_path / "*.h5")


def in_one_task(slab):
    return slab.to_dask(-1).compute(scheduler="synchronous")


@pytest.mark.parametrize("name", ["x", "x*"])
def test_a_description_and_a_task_each_open_a_file_once(pattern, storage, only_direct, name):
    storage.forget()
    slab = hs.open_array(pattern, name)
    assert storage.opens.total() <= FILES + 1 and not storage.stats
    storage.forget()
    assert in_one_task(slab).tolist() == np.arange(FILES).repeat(4).tolist()
    assert (list(storage.opens.values()), storage.stats) == ([1] * FILES, {})


@pytest.mark.slow
@pytest.mark.parametrize("through", ["files", "nested lists", "errors", "index"])
def test_an_archive_is_opened_and_read_with_few_calls_many_at_once(tmp_path, storage, through):
    paths = archive(tmp_path, 12)
    source, options = tmp_path / "*.nc", {"errors": "warn"} if through == "errors" else {}
    if through == "index":
        storage.forget()
        hs.save_index(source, source := tmp_path / "all.hslab")
        assert not storage.stats
    elif through != "files":
        source = paths if options else [[path] for path in paths]
    storage.forget()
    storage.delay = 0.02
    dataset = hs.open_mfdataset(source, chunks={"time": 1000}, **options)
    assert storage.opens.total() <= (0 if through == "index" else 13) and not storage.stats
    assert through == "index" or storage.most >= 4
    storage.forget()
    values = dataset["sst"].compute(scheduler="synchronous")
    assert (list(storage.opens.values()), storage.stats) == ([1] * 12, {})
    assert storage.most >= 4
    storage.delay = 0
    np.testing.assert_array_equal(values, by_xarray(paths)["sst"])


def test_the_engine_opens_a_file_once_for_its_description_and_coordinates(tmp_path, storage):
    (path,) = archive(tmp_path, 1)
    storage.forget()
    xr.open_dataset(path, engine="hslab")
    assert (storage.opens, storage.stats) == ({path.name: 1}, {})


def test_the_sources_of_a_virtual_dataset_are_opened_once_and_together(pattern, tmp_path, storage):
    mappings = [(number, h5py.VirtualSource(f"{number}.h5", "x", (4,))) for number in range(FILES)]
    path, storage.delay = virtual(tmp_path / "all", (FILES, 4), mappings), 0.02
    storage.forget()
    slab = hs.open_array(path, "x")
    assert (list(storage.opens.values()), storage.stats) == ([1] * FILES, {})
    assert storage.most >= 4
    assert slab[:, 0].read().tolist() == list(range(FILES))


def test_the_attributes_are_the_first_files_even_if_that_answers_last(write, server):
    for number in range(3):
        write([number], f"{number}.h5", attrs={"day": number})
    server.fault = lambda request: time.sleep(0.1 * (request.path == "/0.h5"))
    assert hs.open_array(f"{server.url}/*.h5", "x").attrs == {"day": 0}


def test_on_a_quick_disk_all_stays_in_one_thread(pattern, storage, monkeypatch):
    monkeypatch.setattr(descriptors, "_SLOW_OPEN", 60)
    in_one_task(hs.open_array(pattern, "x"))
    assert storage.threads == {threading.get_ident()}


@pytest.mark.parametrize("concurrency", [1, 8])
def test_waits_overlap_up_to_the_hint(pattern, storage, concurrency):
    storage.delay, before = 0.02 if concurrency > 1 else 0.001, psutil.Process().num_fds()
    slab = hs.open_array(pattern, "x", hints={"concurrency": concurrency})
    assert min(concurrency, 4) <= storage.most <= concurrency
    storage.forget()
    assert in_one_task(slab).tolist() == np.arange(FILES).repeat(4).tolist()
    assert min(concurrency, 4) <= storage.most <= concurrency
    assert psutil.Process().num_fds() <= before


def test_few_descriptors_allow_few_threads(pattern, storage, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (16, 16))
    storage.delay = 0.005
    in_one_task(hs.open_array(pattern, "x"))
    assert storage.most <= 3


def test_large_chunks_allow_few_threads(write, tmp_path, storage):
    for number in range(8):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("x", (1,), "u1", chunks=(2**25,), maxshape=(None,), fillvalue=number)
    storage.delay = 0.005
    slab = hs.open_array(tmp_path / "*.h5", "x")
    storage.forget()
    assert in_one_task(slab).tolist() == list(range(8))
    assert storage.most <= 2


@pytest.mark.parametrize("how", ["replaced", "rewritten"])
def test_a_change_while_the_descriptor_is_open_is_noticed(pattern, write, monkeypatch, how):
    slab, decode = hs.open_array(pattern, "x")[:4], ChunkDecoder.decode

    def change_and_decode(*arguments):
        other = write([7] * 4, "other", chunks=(2,), compression="gzip")
        first = other.with_name("0.h5")
        other.replace(first) if how == "replaced" else first.write_bytes(other.read_bytes())
        decode(*arguments)

    monkeypatch.setattr(ChunkDecoder, "decode", change_and_decode)
    with pytest.raises(hs.FileChangedError, match=r"0\.h5"):
        in_one_task(slab)


@pytest.mark.parametrize("locking", [True, False])
def test_what_this_process_has_not_flushed_is_read(pattern, tmp_path, locking):
    with h5py.File(tmp_path / "3.h5", "r+", locking=locking) as file:
        dataset = file["x"]
        dataset[0] = 99
        assert hs.open_array(pattern, "x")[12].read() == 99


def test_a_file_that_another_process_writes_is_refused(pattern, tmp_path):
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "3.h5"], stdin=pipe, stdout=pipe) as writer:
        writer.stdout.readline()
        with pytest.raises(hs.HslabError, match=r"3\.h5.*open for writing"):
            hs.open_array(pattern, "x")
        assert hs.open_array(pattern, "x", hints={"locking": False})[12].read() == 3
        writer.communicate(b"\n")


def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe.h5")
    with pytest.raises(OSError, match=r"pipe\.h5"):
        hs.open_array(tmp_path / "pipe.h5", "x")


def test_the_earliest_failure_is_raised_once_the_others_have_ended():
    under_way, all_started = [], threading.Barrier(3, timeout=30)

    def fail(number):
        overlap_waits()
        under_way.append(number)
        all_started.wait()
        time.sleep(0.01 * (3 - number))
        under_way.remove(number)
        raise ValueError(number)

    with pytest.raises(ValueError, match="0"):
        fan_out(fail, range(9), 3)
    assert not under_way


def test_no_helper_starts_while_h5py_holds_its_lock(write):
    def thread_of(_):
        overlap_waits()
        time.sleep(0.001)
        return threading.get_ident()

    with h5py.File(write([1])) as file:
        for _ in file.items():
            assert set(fan_out(thread_of, range(9), 9)) == {threading.get_ident()}
