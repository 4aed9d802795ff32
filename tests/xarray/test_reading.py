"""Lazy variables: indexing, many files, pickling and clusters."""

import io
import os
import pickle
import subprocess
import sys

import dask
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..oracle import assert_same, outer

CUBE = np.arange(7 * 6 * 5, dtype="i4").reshape(7, 6, 5)


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    """`padded` holds the first four planes of the cube."""
    path = tmp_path_factory.mktemp("cube") / "cube.nc"
    with netCDF4.Dataset(path, "w") as root:
        for name, size in {"t": None, "z": 7, "y": 6, "x": 5}.items():
            root.createDimension(name, size)
        options = {"zlib": True, "chunksizes": (3, 2, 4)}
        root.createVariable("chunked", "i4", ("t", "y", "x"), **options)[:] = CUBE
        root.createVariable("padded", "i4", ("t", "y", "x"), fill_value=-1, **options)[:4] = CUBE[:4]
        root.createVariable("contiguous", "i4", ("z", "y", "x"))[:] = CUBE
    return path


@pytest.fixture(scope="module")
def months(tmp_path_factory):
    """Files that are each packed their own way."""
    folder = tmp_path_factory.mktemp("months")
    for month in range(3):
        values = np.where(CUBE % 11, CUBE + month, np.nan)
        time = np.datetime64("2020-01-01") + np.arange(7 * month, 7 * month + 7).astype("m8[D]")
        encoding = {"dtype": "i2", "scale_factor": 0.5**month, "_FillValue": -1, "zlib": True}
        xr.Dataset({"v": (("time", "y", "x"), values, {}, encoding)}, {"time": time}).to_netcdf(
            folder / f"{month}.nc", unlimited_dims=["time"]
        )
    return sorted(folder.iterdir())


def indices(size):
    bounds = st.none() | st.integers(-size, size)
    slices = st.builds(slice, bounds, bounds, st.sampled_from([None, 2, 3, -1, -2]))
    if not size:
        return st.just(slice(None))
    integers = st.integers(-size, size - 1)
    masks = st.lists(st.booleans(), min_size=size, max_size=size).map(np.array)
    return slices | integers | masks | st.lists(integers, max_size=8).map(lambda items: np.array(items, int))


@pytest.mark.slow
@given(name=st.sampled_from(["chunked", "padded", "contiguous"]), data=st.data())
def test_chains_of_isel_and_transpose(cube, only_direct, name, data):
    array = xr.open_dataset(cube, engine="hslab", mask_and_scale=False, cache=False)[name]
    expected = np.concatenate([CUBE[:4], np.full_like(CUBE[4:], -1)]) if name == "padded" else CUBE
    transposed = False
    for _ in range(data.draw(st.integers(1, 4))):
        if data.draw(st.booleans()):
            order = data.draw(st.permutations(range(array.ndim)))
            array, expected = (
                array.transpose(*(array.dims[axis] for axis in order)),
                expected.transpose(order),
            )
            transposed = True
        key = [data.draw(indices(size)) for size in expected.shape]
        # With any engine, xarray fails to take a scalar from what it has transposed lazily.
        if transposed and key and all(isinstance(item, int) for item in key):
            key[0] = [key[0]]
        array, expected = array.isel(dict(zip(array.dims, key, strict=True))), outer(expected, key)
    assert_same(array.values, expected)


def test_only_the_chunks_of_an_outer_index_are_decoded(cube, decoded, only_direct):
    array = xr.open_dataset(cube, engine="hslab")["chunked"].isel(t=[6, 0, 6], y=[5, 0], x=4)
    assert decoded == []
    assert_same(array.values, outer(CUBE, ([6, 0, 6], [5, 0], 4)))
    assert sorted(chunk for _, _, chunk in decoded) == [(0, 0, 1), (0, 2, 1), (2, 0, 1), (2, 2, 1)]


def test_pointwise_indexing(cube, only_direct):
    points = {"t": xr.DataArray([6, 0, 3], dims="point"), "x": xr.DataArray([1, 4, 1], dims="point")}
    array = xr.open_dataset(cube, engine="hslab")["chunked"].isel(points)
    assert_same(array.values, CUBE[[6, 0, 3], :, [1, 4, 1]])


def test_dask_blocks_follow_the_storage_chunks(cube, decoded, only_direct):
    array = xr.open_dataset(cube, engine="hslab", chunks={})["chunked"]
    assert array.chunks == ((3, 3, 1), (2, 2, 2), (4, 1))
    assert_same(array.values, CUBE)
    assert len(decoded) == 18


def test_hints_reach_the_reader(cube, only_direct):
    with pytest.raises(AssertionError, match="left the fast path"):
        xr.load_dataset(cube, engine="hslab", hints={"reader": "h5py"})


@pytest.mark.parametrize("chunks", [None, {}])
def test_pickles_and_copies_stay_lazy(cube, decoded, chunks):
    with xr.open_dataset(cube, engine="hslab", chunks=chunks) as dataset:
        copy = pickle.loads(pickle.dumps(dataset.copy(deep=True).isel(y=[4, 1])))
    assert decoded == []
    xr.testing.assert_identical(copy, xr.load_dataset(cube, engine="netcdf4").isel(y=[4, 1]))


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO])
def test_a_file_in_memory(cube, wrap):
    assert_same(xr.open_dataset(wrap(cube.read_bytes()), engine="hslab")["chunked"].values, CUBE)


@pytest.mark.parametrize("parallel", [False, True])
def test_many_files(months, only_direct, parallel):
    with (
        xr.open_mfdataset(months, engine="hslab", parallel=parallel) as ours,
        xr.open_mfdataset(months, engine="h5netcdf") as theirs,
    ):
        xr.testing.assert_identical(ours, theirs)


def test_on_a_cluster(months, cube, client):
    with dask.config.set(scheduler="sync"), xr.open_mfdataset(months, engine="h5netcdf") as theirs:
        expected = theirs.load()
    # A worker that left the fast path would raise.
    with xr.open_mfdataset(months, engine="hslab", parallel=True, hints={"reader": "direct"}) as ours:
        xr.testing.assert_identical(client.compute(ours).result(), expected)
    unchunked = xr.open_dataset(cube, engine="hslab")["padded"]
    assert client.submit(lambda array: float(array.sum()), unchunked).result() == CUBE[:4].sum()


def write_virtual(write, value):
    """Return a virtual dataset's file, which stays the same while its source is rewritten."""
    source = write(np.full(4, value), "source.h5", chunks=(2,))
    path = source.with_name("virtual.h5")
    if not path.exists():
        layout = h5py.VirtualLayout((4,), int)
        layout[:] = h5py.VirtualSource(source.name, "x", (4,))
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("x", layout, fillvalue=-1)
    return path


def write_backdated(write, value):
    path = write(np.full(4, value))
    os.utime(path, (0, 0))
    return path


@pytest.mark.parametrize(
    ("rewrite", "chunks"),
    [(lambda write, value: write(np.full(4, value)), {}), (write_virtual, None), (write_backdated, None)],
    ids=["rewritten", "new source", "backdated"],
)
def test_a_cluster_does_not_serve_the_blocks_of_an_older_file(write, client, rewrite, chunks):
    """The name from `chunks=` knows only the time of the file itself; that from `.chunk()` knows all."""
    held = []
    for value in (1, 2):
        array = xr.open_dataarray(rewrite(write, value), engine="hslab", chunks=chunks)
        held.append((array.chunk() if chunks is None else array).persist())
        assert held[-1].values.tolist() == [value] * 4


def test_no_handle_blocks_a_writer_and_a_change_is_an_error(write):
    array = xr.open_dataarray(write([1, 2]), engine="hslab", cache=False)
    assert array.values.tolist() == [1, 2]
    write([3, 4])
    with pytest.raises(hs.FileChangedError, match=r"'/x' in .*data\.h5"):
        array.load()


def test_missing_sources(write, only_direct):
    path = write_virtual(write, 5)
    assert xr.open_dataarray(path, engine="hslab", chunks={}).values.tolist() == [5] * 4
    path.with_name("source.h5").unlink()
    assert xr.open_dataarray(path, engine="hslab", missing_sources="fill").values.tolist() == [-1] * 4
    with pytest.raises(hs.MissingSourceError, match=r"source\.h5"):
        xr.load_dataarray(path, engine="hslab")


def test_importing_the_package_does_not_import_xarray():
    check = "import sys, dask_hslab; sys.exit('xarray' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
