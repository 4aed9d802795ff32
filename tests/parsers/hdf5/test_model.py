"""The model that our parser makes of a file, against h5py's view of it."""

import ctypes
import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from h5py import h5f, h5g, h5p
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ...awkward import CASES
from ...awkward.tools import LIB
from ...oracle import assert_same, h5py_values
from .comparing import assert_model_is_h5pys, tree_of
from .files import FEATURES, LIBVERS, create, write_file


def assert_values_are_h5pys(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        for name in names:
            dataset = file[name]
            if isinstance(dataset, h5py.Dataset) and (dataset.shape or dataset.dtype.kind != "O"):
                assert_same(hs.open_array(path, name).read(), h5py_values(dataset))


@pytest.mark.slow
@given(data=st.data())
def test_generated_files_are_as_in_h5py(tmp_path_factory, data):
    write_file(data.draw, path := tmp_path_factory.mktemp("generated") / "a.h5")
    before = hs.counters()
    assert_model_is_h5pys(path)
    assert (hs.counters() - before).fallbacks == 0
    assert_values_are_h5pys(path)
    assert_model_is_h5pys(path, reader="h5py")


@pytest.mark.parametrize("case", CASES)
def test_awkward_files_are_as_in_h5py(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    CASES[case](tmp_path / "a.h5")
    assert assert_model_is_h5pys(tmp_path / "a.h5")["groups"]


@pytest.mark.parametrize(
    ("libver", "ordered"), [(LIBVERS[0], False), (LIBVERS[-1], False), (LIBVERS[1], True)]
)
def test_a_group_of_30000_links(tmp_path, libver, ordered):
    names = [f"member number {number * 7919 % 30_000}" for number in range(30_000)]
    with create(path := tmp_path / "a.h5", libver, ordered=ordered) as file:
        file["x"] = [1, 2, 3]
        for name in names:
            file.id.links.create_hard(name.encode(), file.id, b"x")
    with h5py.File(path) as file:
        assert list(tree_of(path).describe(["/"])[0].members) == list(file["/"])
    for name in names[::1500]:
        before = hs.counters()
        assert hs.open_array(path, name).read().tolist() == [1, 2, 3]
        assert (hs.counters() - before).bytes_read < path.stat().st_size / 5
    with pytest.raises(KeyError, match="there is no '/member number 1x'"):
        hs.open_array(path, "member number 1x")


@pytest.mark.slow
@pytest.mark.parametrize("feature", FEATURES)
def test_thousands_of_attributes_and_a_very_long_one(tmp_path, feature):
    with create(path := tmp_path / "a.h5", LIBVERS[1], ordered=True, feature=feature) as file:
        for number in range(1200):
            file["/"].attrs[f"note {number * 7 % 1200}"] = np.arange(number % 150)
        file["/"].attrs["history"] = np.arange(100_000)
    assert assert_model_is_h5pys(path)["attributes"] == 1201


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("limits", [(None, 3), (3, None), (None, None), (600_000, 3)])
def test_sparse_chunks_in_the_pages_and_deep_nodes_of_an_index(tmp_path, only_direct, limits, compression):
    shape = (3, 400_000) if limits[0] == 3 else (400_000, 3)
    places = np.unravel_index(np.random.default_rng(0).choice(1_200_000, 300, replace=False), shape)
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        x = file.create_dataset("x", shape, "i2", chunks=(1, 1), maxshape=limits, compression=compression)
        for number, place in enumerate(zip(*places, strict=True), 1):
            x[place] = number
    assert assert_model_is_h5pys(path)["chunks"] == 300
    # Without a cache, each is looked up by itself.
    slab = hs.open_array(path, "x", hints={"index_cache_size": 0})
    assert slab.vindex[places].read().tolist() == list(range(1, 301))


def test_a_file_with_a_cache_image_is_left_to_libhdf5(tmp_path):
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(h5f.LIBVER_V110, h5f.LIBVER_LATEST)
    configuration = (ctypes.c_int * 3)(1, 1, -1)  # the version; to make an image; no ageing
    assert LIB.H5Pset_mdc_image_config(ctypes.c_int64(access.id), configuration) >= 0
    with h5py.File(h5f.create(bytes(path := tmp_path / "a.h5"), fapl=access)) as file:
        file.create_dataset("g/x", data=np.arange(100), chunks=(7,), compression="gzip").attrs["a"] = 1
    before = hs.counters()
    slab = hs.open_array(path, "g/x")
    assert (hs.counters() - before).fallbacks == 1
    assert (slab.read().tolist(), slab.attrs) == (list(range(100)), {"a": 1})


def test_a_group_whose_names_are_compressed_is_left_to_libhdf5(tmp_path):
    creation = h5p.create(h5p.GROUP_CREATE)
    assert LIB.H5Pset_deflate(ctypes.c_int64(creation.id), 5) >= 0
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        group = h5py.Group(h5g.create(file.id, b"g", gcpl=creation))
        group.update({f"x{number}": number for number in range(20)})
    assert hs.open_array(path, "g/x13").read() == 13


def test_ordinary_files_are_read_without_importing_h5py(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", None)
        file.createVariable("v", "f4", ("x",), zlib=True)[:] = [1, 2]
        file.createVariable("s", str, ("x",))[:] = np.array(["a", "bc"], object)
        file.createVariable("r", file.createVLType("i4", "row"), ("x",))[1] = np.array([3, 4], "i4")
    code = """if True:
        import sys, dask_hslab as hs
        v, s, r = (hs.open_array("a.nc", name).read() for name in "vsr")
        assert (v.tolist(), s.tolist(), r[1].tolist()) == ([1, 2], ["a", "bc"], [3, 4])
        assert "h5py" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_one_group_opens_without_a_look_at_its_siblings(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for number in range(2000):
            file[f"g{number}/x"] = np.arange(1000)
    before = hs.counters()
    assert xr.open_dataset(path, engine="hslab", group="g1234")["x"].dims == ("phony_dim_0",)
    first = hs.counters() - before
    xr.open_dataset(path, engine="hslab", group="g17")
    assert first.bytes_read < path.stat().st_size / 2
    assert (hs.counters() - before - first).bytes_read < 300_000
