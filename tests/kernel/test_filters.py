"""Plugin filters, against HDF5's own plugins."""

import ctypes
import io
from types import SimpleNamespace

import h5py
import hdf5plugin
import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.kernel import compressors
from dask_hslab.kernel.filters import filter_fallback_reason, slow_filter_note

from ..conftest import in_new_process
from ..oracle import assert_same, h5py_values
from .storing import FILTERS, SZIP, filters_of, store


@pytest.mark.slow
@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_is_decoded_directly_as_hdf5_does(tmp_path, only_direct, name):
    random = np.random.default_rng(0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for dtype in map(np.dtype, ["u1", "<u2", ">u2", "V3", "<i4", ">i8", "V16", "V40"]):
            for length in 1, 7, 8, 129, 4096, 10_007:
                # One chunk compresses, one is all zeros, and one does not compress.
                raw = [random.integers(top, size=length * dtype.itemsize, dtype="u1") for top in (3, 1, 256)]
                values = np.concatenate(raw).view(dtype)
                file.create_dataset(f"{dtype.str} {length}", data=values, chunks=(length,), **FILTERS[name])
    with h5py.File(tmp_path / "a.h5") as file:
        for dataset in file.values():
            slab, expected = hs.open_array(dataset), h5py_values(dataset)
            assert_same(slab.read(), expected)
            assert_same(slab[1::5].read(), expected[1::5])


@pytest.mark.parametrize(
    "used", [hdf5plugin.Bitshuffle(), hdf5plugin.Blosc("snappy")], ids=["direct", "h5py"]
)
def test_workers_load_the_filters_that_they_need(write, client, used):
    assert hs.from_hdf(write(np.arange(1000), **used), "x", chunks=300).sum().compute() == 499_500


@pytest.mark.slow
@pytest.mark.parametrize(
    ("absent", "expected"),
    [
        (["hdf5plugin"], ["True", "499500"]),
        (["imagecodecs"], ["False", "499500"]),
        (["hdf5plugin", "imagecodecs"], ["False", "data.h5", "bitshuffle", "pip install hdf5plugin"]),
    ],
    ids=str,
)
def test_without_the_libraries(write, absent, expected):
    path = write(np.arange(1000), **hdf5plugin.Bitshuffle())
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys({absent}))
        slab = hs.open_array("data.h5", "x")
        print(slab.plan().direct)
        try:
            print(slab.read().sum())
        except hs.UnsupportedFilterError as error:
            print(error)
    """
    printed = in_new_process(code, path.parent)
    assert all(text in printed for text in expected), printed


@pytest.fixture(params=["hidden", "unloadable"])
def without_c_functions(request, monkeypatch):
    """Act as if the extensions hid their libraries' functions, or ctypes could not load them."""

    def load(path):
        if request.param == "unloadable":
            raise OSError(f"{path}: cannot open shared object file")
        return ctypes.CDLL(None)  # the interpreter, which has none of them

    monkeypatch.setattr(compressors, "ctypes", SimpleNamespace(CDLL=load))
    monkeypatch.setattr(compressors, "_library", compressors._Library)
    filter_fallback_reason.cache_clear()
    yield
    filter_fallback_reason.cache_clear()


@pytest.mark.parametrize(
    "name", ["gzip", "lzf", "zstd", "lz4 in blocks", "bitshuffle lz4", "bitshuffle zstd", "blosc lz4", "szip"]
)
def test_python_functions_stand_in_for_missing_c_functions(tmp_path, only_direct, without_c_functions, name):
    random = np.random.default_rng(0)
    values = np.concatenate([random.integers(top, size=9001, dtype="u2") for top in (3, 1, 2**16)])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (9001,), **(FILTERS | {"szip": SZIP})[name]}
        filters = filters_of(file.create_dataset("theirs", data=values, **options))
        rows = store(file.create_dataset("ours", values.shape, values.dtype, **options), values)
    assert "through Python" in slow_filter_note(filters)
    assert_same(hs.open_array(tmp_path / "a.h5", "theirs").read(), values)
    with h5py.File(tmp_path / "a.h5") as file:
        assert_same(file["ours"][...], values)
    assert rows[0, 2] < values[:9001].nbytes * 0.7


def test_there_is_no_note_on_the_usual_routes():
    with h5py.File(io.BytesIO(), "w") as file:
        for name, options in FILTERS.items():
            assert slow_filter_note(filters_of(file.create_dataset(name, (100,), "i4", **options))) is None


def test_the_plugins_that_netcdf4_offers_do_not_get_in_the_way(write):
    path = write(np.arange(1000), **hdf5plugin.Blosc("snappy"))
    code = """
        import netCDF4
        hs.to_hdf("copy.h5", "x", hs.open_array("data.h5", "x"), compression=32015)
        print(hs.open_array("copy.h5", "x", hints={"reader": "h5py"}).read().sum())
    """
    assert in_new_process(code, path.parent).split() == ["499500"]


@pytest.mark.parametrize("number", [307, 32001, 32015])
def test_netcdf4_reads_a_filter_that_was_given_by_its_number_alone(number, tmp_path):
    hs.to_hdf(tmp_path / "data.h5", "x", np.arange(100_000), compression=number)
    code = """
        import netCDF4
        print(netCDF4.Dataset("data.h5")["x"][:].sum())
    """
    assert in_new_process(code, tmp_path).split() == ["4999950000"]
