"""A write gives its array other chunks within `max_memory`, by way of the disk where it must."""

import os
import tracemalloc
from collections import Counter

import dask
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.write import pieces
from dask_hslab.write.aligning import held_in_memory, steps_between
from dask_hslab.write.spill import SpillStore

MAPS = np.arange(60 * 24 * 32, dtype="f4").reshape(60, 24, 32)
SERIES = {"chunks": (60, 4, 4), "compression": "gzip", "hints": {"max_memory": "100kB"}}


@pytest.fixture(autouse=True)
def two_cores():
    with dask.config.set(num_workers=2):
        yield


@pytest.fixture
def rechunkings(monkeypatch):
    """The arrays that were rechunked by way of the disk."""
    seen, rechunked = [], pieces.rechunked
    monkeypatch.setattr(
        pieces, "rechunked", lambda array, *rest: seen.append(array) or rechunked(array, *rest)
    )
    return seen


def maps():
    return da.from_array(MAPS, (1, -1, -1))


def stored(path, name="x"):
    with h5py.File(path) as file:
        return file[name][...]


@st.composite
def cuts(draw, size):
    borders = sorted(draw(st.lists(st.integers(0, size), max_size=8)))
    return tuple(np.diff([0, *borders, size]).tolist())


@pytest.mark.slow
@given(st.data(), st.lists(st.integers(1, 14), min_size=1, max_size=3), st.sampled_from(["i2", ">f8", "O"]))
def test_any_blocks_become_any_chunks(tmp_path_factory, data, shape, dtype):
    path = tmp_path_factory.mktemp("rechunk") / "out.h5"
    values = np.arange(np.prod(shape)).reshape(shape)
    values = values.astype("S").astype("O") if dtype == "O" else values.astype(dtype)
    blocks = tuple(data.draw(cuts(size)) for size in shape)
    chunks = tuple(data.draw(st.integers(1, size)) for size in shape)
    old = data.draw(st.integers(0, shape[0] - 1))
    hints = {"max_memory": int(np.prod(chunks)) * 8 * data.draw(st.sampled_from([1, 10, 100]))}
    for rows in slice(old), slice(old, None):
        hs.to_hdf(path, "x", da.from_array(values, blocks)[rows], append_axis=0, chunks=chunks, hints=hints)
    np.testing.assert_array_equal(stored(path), values)


@pytest.mark.parametrize("compute", [True, False])
@pytest.mark.parametrize("scheduler", ["threads", "sync", "client"])
def test_maps_become_series_on_each_scheduler(tmp_path, request, rechunkings, scheduler, compute):
    with dask.config.set(scheduler=request.getfixturevalue("client") if scheduler == "client" else scheduler):
        dask.compute(hs.to_hdf(tmp_path / "out.h5", "x", maps(), compute=compute, **SERIES))
    np.testing.assert_array_equal(stored(tmp_path / "out.h5"), MAPS)
    assert len(rechunkings) == 1
    assert os.listdir(tmp_path) == ["out.h5"]


def test_workers_that_do_not_see_the_folder_rechunk_among_themselves(
    tmp_path, client, rechunkings, monkeypatch
):
    monkeypatch.setattr(type(client), "run", lambda *_: {"near": True, "far": False})
    with dask.config.set(scheduler=client):
        hs.to_hdf(tmp_path / "out.h5", "x", maps(), **SERIES)
    np.testing.assert_array_equal(stored(tmp_path / "out.h5"), MAPS)
    assert not rechunkings


def test_to_netcdf_spills_too(tmp_path, rechunkings):
    dataset = xr.Dataset({"x": (("time", "lat", "lon"), maps())})
    encoding = {"x": {"chunksizes": (60, 4, 4), "zlib": True}}
    hs.to_netcdf(dataset, tmp_path / "out.nc", encoding=encoding, hints=SERIES["hints"])
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        np.testing.assert_array_equal(file["x"][:], MAPS)
    assert len(rechunkings) == 1


def test_shards_spill_too(tmp_path, rechunkings):
    hs.to_hdf(tmp_path / "out.h5", "x", maps(), shards=2, **SERIES | {"chunks": (30, 4, 4)})
    np.testing.assert_array_equal(stored(tmp_path / "out.h5"), MAPS)
    assert len(rechunkings) == 2


def test_each_block_is_computed_once_and_progress_adds_up(tmp_path):
    computed, reports = Counter(), []

    def count(block):
        computed[block.flat[0]] += 1
        return block

    array = maps().map_blocks(count, meta=MAPS[:0])
    later = hs.to_hdf(tmp_path / "lazy.h5", "x", array, compute=False, **SERIES)
    assert dask.compute(later, array.max())[1] == MAPS.max()
    assert list(computed.values()) == [1] * len(MAPS)

    hs.to_hdf(tmp_path / "out.h5", "x", array, progress=lambda *report: reports.append(report), **SERIES)
    assert list(computed.values()) == [2] * len(MAPS)
    assert reports[-1] == (MAPS.nbytes, MAPS.nbytes)


@pytest.mark.slow
def test_what_is_held_stays_within_the_budget(tmp_path):
    array = da.ones((400, 200, 200), "f4", chunks=(1, -1, -1)) + da.arange(400, dtype="f4")[:, None, None]
    tracemalloc.start()
    try:
        hs.to_hdf(tmp_path / "out.h5", "x", array, chunks=(400, 10, 10), hints={"max_memory": "16MB"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16e6 < array.nbytes / 3
    np.testing.assert_array_equal(stored(tmp_path / "out.h5")[:, 199, 7], np.arange(400) + 1)


@pytest.mark.parametrize("compute", [True, False])
@pytest.mark.parametrize("scheduler", ["threads", "client"])
def test_a_failure_leaves_nothing(tmp_path, request, scheduler, compute):
    def fail_last(block):
        if block.max() == MAPS.size - 1:
            raise ZeroDivisionError
        return block

    array = maps().map_blocks(fail_last, meta=MAPS[:0])
    chosen = request.getfixturevalue("client") if scheduler == "client" else scheduler
    with dask.config.set(scheduler=chosen), pytest.raises(ZeroDivisionError):
        dask.compute(hs.to_hdf(tmp_path / "out.h5", "x", array, compute=compute, **SERIES))
    assert os.listdir(tmp_path) == []


def test_blocks_that_only_shift_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.delattr(SpillStore, "spill")
    array = da.from_array(MAPS, (10, -1, -1))
    hs.to_hdf(tmp_path / "out.h5", "x", array, chunks=(7, 24, 32), hints=SERIES["hints"])
    np.testing.assert_array_equal(stored(tmp_path / "out.h5"), MAPS)


def test_a_budget_below_one_chunk_is_refused_at_the_call(tmp_path):
    with pytest.raises(ValueError, match=r"'/x' in .*one chunk takes 3\.75 kiB.*max_memory allows 1\.95 kiB"):
        hs.to_hdf(tmp_path / "out.h5", "x", maps(), chunks=(60, 4, 4), hints={"max_memory": 2000})
    assert os.listdir(tmp_path) == []


def test_parts_that_would_be_tiny_take_more_passes():
    rows, columns = ((1,) * 10_000, (10_000,)), ((10_000,), (1,) * 10_000)
    assert held_in_memory(rows, columns) == 10_000**2
    assert steps_between(rows, columns, 10_000) == [columns]
    assert steps_between(rows, columns, 128) == [((100,) * 100, (100,) * 100), columns]
