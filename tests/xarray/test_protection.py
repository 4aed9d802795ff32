"""xarray's own `to_netcdf` never writes over a file that is still to be read."""

import gc
import os
import pickle

import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

from ..conftest import in_new_process


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each refusal collects garbage, which takes seconds among all that earlier tests have left."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def day(number):
    return xr.Dataset({"v": (("time", "x"), np.full((1, 3), number + 0.5))}, {"time": [number]})


@pytest.fixture
def path(tmp_path):
    day(0).to_netcdf(path := tmp_path / "0.nc")
    return path


OPENERS = {
    "lazily": lambda path: xr.open_dataset(path, engine="hslab"),
    "through dask": lambda path: xr.open_dataset(path, engine="hslab", chunks={}),
    "as a tree": lambda path: xr.open_datatree(path, engine="hslab"),
    "by xarray's join": lambda path: xr.open_mfdataset([path], engine="hslab"),
    "by our join": lambda path: hs.open_mfdataset([path]),
}
opened_in_each_way = pytest.mark.parametrize("open_", OPENERS.values(), ids=OPENERS)


def refused(path, write, cause):
    before = path.read_bytes()
    with pytest.raises(PermissionError, match=rf"\.nc.*{cause}.*hs\.to_netcdf"):
        write()
    assert path.read_bytes() == before


@opened_in_each_way
@pytest.mark.parametrize("options", [{}, {"engine": "h5netcdf"}, {"mode": "a"}])
def test_saving_over_the_source_is_refused(path, open_, options):
    with open_(path) as dataset:
        refused(path, lambda: dataset.to_netcdf(path, **options), "load the data")
    refused(path, lambda: dataset.to_netcdf(path, **options), "load the data")
    dataset.load().to_netcdf(path, **options)
    assert xr.load_dataset(path).identical(day(0))


@opened_in_each_way
def test_other_data_is_refused_until_the_source_is_closed_or_dropped(path, open_):
    with open_(path) as dataset:
        refused(path, lambda: day(1).to_netcdf(path), "close")
    day(1).to_netcdf(path)
    dataset = open_(path)
    dataset.attrs["cycle"] = dataset
    del dataset
    day(2).to_netcdf(path)
    assert xr.load_dataset(path).identical(day(2))


def test_what_was_derived_outlives_its_dataset(path):
    derived = [
        xr.open_dataset(path, engine="hslab").isel(x=[0, 2])["v"],
        (xr.open_dataset(path, engine="hslab", chunks={}) * 2).mean("x"),
        pickle.loads(pickle.dumps(hs.open_mfdataset([path]))).rolling(x=2).mean(),
        xr.DataArray(hs.from_hdf(path, "v")) + 1,
    ]
    gc.collect()
    for each in derived:
        refused(path, lambda each=each: each.to_netcdf(path), "load the data")
    refused(path, lambda: xr.save_mfdataset([derived[1]], [path]), "load the data")


def test_a_loaded_dataset_need_not_be_closed(path):
    for open_ in OPENERS["lazily"], OPENERS["by our join"]:
        dataset = open_(path).load()
        dataset.to_netcdf(path)
        assert xr.load_dataset(path).identical(day(0))


def test_netcdf3_and_other_names_of_the_file(path, tmp_path, monkeypatch):
    day(0).to_netcdf(path, format="NETCDF3_64BIT")
    os.link(path, tmp_path / "hard.nc")
    os.symlink(path, tmp_path / "soft.nc")
    monkeypatch.chdir(tmp_path)
    dataset = xr.open_dataset(path, engine="hslab")
    for name in "0.nc", "hard.nc", "soft.nc":
        refused(path, lambda name=name: dataset.to_netcdf(name, engine="scipy"), "load the data")


def test_every_file_of_an_archive_with_no_descriptor(tmp_path):
    paths = [tmp_path / f"{number}.nc" for number in range(5)]
    xr.save_mfdataset(list(map(day, range(5))), paths)
    hs.save_index(paths, tmp_path / "index")
    for source in paths, tmp_path / "index":
        with hs.open_mfdataset(source) as archive:
            for path in paths:
                refused(path, lambda path=path: archive.mean("x").to_netcdf(path), "load the data")
                refused(path, lambda path=path: day(9).to_netcdf(path), "close")
            held = {os.path.realpath(f"/dev/fd/{number}") for number in os.listdir("/dev/fd")}
            assert not held & set(map(str, paths))


def test_other_writes_go_on(path, tmp_path):
    dataset = xr.open_dataset(path, engine="hslab", chunks={})
    for _ in range(2):
        dataset.to_netcdf(tmp_path / "other.nc")
    assert bytes(dataset.to_netcdf())
    hs.to_netcdf(dataset + 1, path)
    with h5py.File(path, "r+") as file:
        assert (file["v"][...] == 1.5).all()
    refused(path, lambda: dataset.to_netcdf(path), "load the data")  # which would fail after emptying it


def test_xarray_still_warns_in_the_name_of_its_caller(path, tmp_path):
    dataset = xr.load_dataset(path, engine="hslab")
    dataset.encoding["unlimited_dims"] = {"gone"}
    with pytest.warns(UserWarning, match="gone") as caught:
        dataset.to_netcdf(tmp_path / "other.nc")
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("open_", [hs.from_hdf, hs.open_array])
def test_any_live_array_keeps_its_file(path, open_):
    array = open_(path, "v")[:, 1:]
    refused(path, lambda: day(1).to_netcdf(path), "delete")
    array = pickle.loads(pickle.dumps(array))
    refused(path, lambda: day(1).to_netcdf(path), "delete")
    hs.to_netcdf(day(1), path)
    day(2).to_netcdf(path)  # the array had nothing left to read
    assert xr.load_dataset(path).identical(day(2))


def test_other_data_may_be_added_to_a_file_that_is_read(path):
    slab = hs.open_array(path, "v")
    day(0).rename(v="w").to_netcdf(path, mode="a")
    assert hs.open_array(path, "w").shape == slab.shape


def test_other_lazy_data_may_replace_a_closed_dataset(path, tmp_path):
    day(1).to_netcdf(tmp_path / "1.nc")
    with xr.open_dataset(path, engine="hslab", chunks={}) as closed:
        pass
    xr.open_dataset(tmp_path / "1.nc", engine="hslab", chunks={}).to_netcdf(path)
    assert xr.load_dataset(path).identical(day(1)) and closed.chunks


def test_save_mfdataset_empties_nothing_if_any_target_is_read_by_any_dataset(path, tmp_path):
    day(1).to_netcdf(other := tmp_path / "1.nc")
    with xr.open_dataset(path, engine="hslab", chunks={}) as closed:
        lazy = closed * 10
    refused(path, lambda: xr.save_mfdataset([day(5), lazy], [path, other]), "load the data")
    refused(other, lambda: xr.save_mfdataset([lazy, day(5)], [other, path]), "load the data")


def test_an_array_that_arrives_before_xarray_is_imported(path, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(hs.open_array(path, "v")))
    code = """
        import pickle, sys
        slab = pickle.load(open("pickle", "rb"))
        assert "xarray" not in sys.modules
        import xarray
        try:
            xarray.Dataset().to_netcdf("0.nc")
        except PermissionError:
            print(slab.read().sum())
    """
    assert in_new_process(code, tmp_path) == "1.5\n"


def test_reading_goes_on_without_the_guard(path):
    code = """
        import xarray
        del xarray.backends.writers.get_writable_netcdf_store
        print(xarray.open_dataset("0.nc", engine="hslab").v.values.sum())
    """
    assert in_new_process(code, path.parent) == "1.5\n"


def test_a_dataset_that_a_cluster_has_loaded_can_be_saved_over_its_file(path, client):
    dataset = xr.open_dataset(path, engine="hslab", chunks={}).load()
    dataset.to_netcdf(path)
    assert xr.load_dataset(path).identical(day(0))
