"""A copy of an object, in a cache, an archive or an index, is never taken for its successor."""

import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

from ..oracle import assert_same

DATA = np.arange(20_000.0)
CACHES = ["simplecache", "filecache", "blockcache"]


@pytest.fixture(params=["temporary", "kept"])
def cache_options(request, tmp_path_factory):
    return {"cache_storage": str(tmp_path_factory.mktemp("cache"))} if request.param == "kept" else {}


def replace(store, write, data):
    os.replace(write(data, "next.h5"), store.folder / "data.h5")
    store.publish()


@pytest.mark.slow
@pytest.mark.parametrize("cache", CACHES)
def test_a_cache_serves_the_version_that_an_array_is_named_by(store, write, cache, cache_options):
    def opened(**hints):
        options = {cache: cache_options, store.url.partition(":")[0]: store.options}
        return hs.open_array(f"{cache}::{store.url}/data.h5", "x", storage_options=options, hints=hints)

    replace(store, write, DATA)
    old, tolerant = opened(), opened(check_unchanged=False)
    assert_same(old.read(), DATA)
    assert_same(tolerant.read(), DATA)
    replace(store, write, -DATA)
    assert_same(tolerant.read(), -DATA)
    assert_same(opened().read(), -DATA)
    with pytest.raises(hs.FileChangedError):
        old.read()
    assert_same(pickle.loads(pickle.dumps(opened())).read(), -DATA)
    replace(store, write, DATA)  # in a bucket, that brings the old ETag back
    assert_same(opened().read(), DATA)
    if cache_options:
        (folder,) = os.scandir(cache_options["cache_storage"])
        assert len(os.listdir(folder)) == 1


@pytest.mark.parametrize("cache", CACHES)
def test_an_unchanged_object_is_downloaded_once(server, write, cache, cache_options):
    write(DATA)
    url, options = f"{cache}::{server.url}/data.h5", {cache: cache_options}
    hs.open_array(url, "x", storage_options=options).read()
    server.forget()
    assert_same(hs.open_array(url, "x", storage_options=options).read(), DATA)
    assert {request.span for request in server.requests if request.method == "GET"} == {(0, 1)}


@pytest.mark.parametrize("cache", CACHES)
def test_without_validators_each_opening_downloads_anew(server, web, write, cache):
    server.validators = ()
    for data in DATA, -DATA:
        replace(web, write, data)
        assert_same(hs.open_array(f"{cache}::{server.url}/data.h5", "x").read(), data)


def test_a_download_that_broke_off_is_not_kept(server, write):
    write(DATA)
    server.fail("cut", 2, lambda request: request.span is None)
    assert_same(hs.open_array(f"simplecache::{server.url}/data.h5", "x").read(), DATA)


@pytest.mark.parametrize("archiver", ["zip", "tar"])
@pytest.mark.parametrize("place", ["{url}", "simplecache::{url}", "{folder}"])
def test_a_member_of_a_replaced_archive(server, write, archiver, place, cache_options):
    def publish(data):
        os.utime(write(data, "members/data.h5"), (10**9, 10**9))
        made = shutil.make_archive(server.folder / "next", archiver, server.folder / "members", "data.h5")
        os.replace(made, server.folder / f"all.{archiver}")

    url = f"{archiver}://data.h5::{place.format(url=server.url, folder=server.folder)}/all.{archiver}"
    options = {"simplecache": cache_options} if "cache" in place else {}
    publish(DATA)
    old = hs.open_array(url, "x", storage_options=options)
    assert_same(old.read(), DATA)
    pickled = pickle.dumps(old)
    publish(-DATA)
    new = hs.open_array(url, "x", storage_options=options)
    assert_same(new.read(), -DATA)
    assert new.to_dask().name != old.to_dask().name
    for stale in old, pickle.loads(pickled):
        with pytest.raises(hs.FileChangedError):
            stale.read()


def test_an_archive_without_validators_is_downloaded_anew(server, write, cache_options):
    server.validators = ()
    url = f"zip://data.h5::simplecache::{server.url}/all.zip"
    for data in DATA, -DATA:
        with zipfile.ZipFile(server.folder / "all.zip", "w") as archive:
            archive.write(write(data), "data.h5")
        assert_same(hs.open_array(url, "x", storage_options={"simplecache": cache_options}).read(), data)


@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("depths", [20_000, 300_000])
@pytest.mark.parametrize("unindexed", [0, 2**24], ids=["checksum", "too much for a checksum"])
def test_a_published_index_notices_a_change_beyond_the_head(server, tmp_path, format, depths, unindexed):
    def save(day):
        variables = {"depth": ("x", np.arange(depths, dtype="f8")), "time": [day], "v": ("time", [day])}
        variables["other"] = "y", np.zeros(unindexed + 1, "i1")
        xr.Dataset(variables).to_netcdf(tmp_path / "latest.nc", format=format, engine="netcdf4")

    save(1.0)
    hs.save_index(tmp_path / "latest.nc", tmp_path / "all.hslab", drop_variables="other")
    assert hs.open_array(f"{server.url}/all.hslab", "v").read().tolist() == [1]
    content = (tmp_path / "latest.nc").read_bytes()
    one, two = (np.array(day, ">f8" if "3" in format else "f8").tobytes() for day in (1, 2))
    (tmp_path / "latest.nc").write_bytes(content[: 2**16] + content[2**16 :].replace(one, two))
    assert xr.load_dataset(tmp_path / "latest.nc").time.item() == 2
    with pytest.raises(hs.FileChangedError, match="dask-hslab index"):
        hs.open_array(f"{server.url}/all.hslab", "v").read()
