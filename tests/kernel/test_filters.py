"""Plugin filters, against HDF5's own plugins."""

import h5py
import hdf5plugin
import numpy as np
import pytest

import dask_hslab as hs

from ..conftest import in_new_process
from ..oracle import assert_same, h5py_values

FILTERS = {
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    "zstd": hdf5plugin.Zstd(),
    "lz4": hdf5plugin.LZ4(),
    "lz4 in blocks": hdf5plugin.LZ4(nbytes=1000),
    "bzip2": hdf5plugin.BZip2(),
    "bitshuffle": hdf5plugin.Bitshuffle(cname="none"),
    "bitshuffle lz4": hdf5plugin.Bitshuffle(cname="lz4"),
    "bitshuffle lz4 in small blocks": hdf5plugin.Bitshuffle(nelems=24, cname="lz4"),
    "bitshuffle zstd": hdf5plugin.Bitshuffle(cname="zstd"),
    "blosc lz4": hdf5plugin.Blosc("lz4"),
    "blosc zstd bits": hdf5plugin.Blosc("zstd", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
    "blosc blosclz": hdf5plugin.Blosc("blosclz", shuffle=hdf5plugin.Blosc.NOSHUFFLE),
    "blosc zlib": hdf5plugin.Blosc("zlib"),
}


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


@pytest.mark.parametrize("used", [hdf5plugin.Bitshuffle(), hdf5plugin.Blosc2()], ids=["direct", "h5py"])
def test_workers_load_the_filters_that_they_need(write, client, used):
    assert hs.from_hdf(write(np.arange(1000), **used), "x", chunks=300).sum().compute() == 499_500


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
