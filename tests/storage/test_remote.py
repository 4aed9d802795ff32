"""Every entry point on HTTP and on S3, against h5py and xarray's own engine on the local copy."""

import json
import multiprocessing
import os
import re
import zipfile
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main

from ..awkward import CASES
from ..oracle import assert_same, h5py_values

DATA = np.arange(40 * 30, dtype="f4").reshape(40, 30)
GZIP = {"chunks": (7, 8), "compression": "gzip", "shuffle": True}


def remote(store, file="data.h5", name="x", **options):
    return hs.open_array(f"{store.url}/{file}", name, storage_options=store.options, **options)


def replace(store, write, data, file="data.h5", **options):
    os.replace(write(data, "next.h5", **options), store.folder / file)
    store.publish()


def write_virtual(path, *references, name="x"):
    layout = h5py.VirtualLayout((len(references), *DATA.shape), DATA.dtype)
    for number, reference in enumerate(references):
        layout[number] = h5py.VirtualSource(reference, name, DATA.shape)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("v", layout, fillvalue=-1)


@pytest.mark.parametrize("layout", [GZIP, {"chunks": (7, 8)}, {}], ids=["gzip", "raw", "contiguous"])
def test_arrays_are_decoded_by_the_kernel(store, write, only_direct, layout):
    write(DATA, attrs={"_FillValue": 33}, **layout)
    url = f"{store.publish()}/data.h5"
    assert_same(hs.from_hdf(url, "x", chunks=(20, 16), storage_options=store.options).compute(), DATA)
    assert_same(remote(store, mask=True).T[3, [9, 1]].read(), np.ma.masked_equal(DATA, 33).T[3, [9, 1]])


@pytest.mark.parametrize("case", CASES)
def test_awkward_files_read_as_with_h5py(web, case):
    path = web.folder / "data.h5"
    CASES[case](path)
    with h5py.File(path) as file:
        dataset = file["x"]
        if dataset.external or dataset.shape is None:
            with pytest.raises(
                ValueError, match="read only locally" if dataset.external else "null dataspace"
            ):
                remote(web)
            return
        expected = h5py_values(dataset)
    assert remote(web).plan().direct == hs.open_array(path, "x").plan().direct
    assert_same(remote(web, missing_sources="fill").read(), expected)


def test_strings_and_large_reads_through_h5py(store, write):
    words = np.array([f"word {number}" * number for number in range(300)], object)
    write(words.astype(h5py.string_dtype()), "words.h5", chunks=(64,))
    large = np.arange(2**19, dtype="f8")
    write(large)
    store.publish()
    for reader in "direct", "h5py":
        assert_same(
            remote(store, "words.h5", hints={"reader": reader})[::7].to_dask(20).compute(), words[::7]
        )
    assert_same(remote(store, hints={"reader": "h5py"}).to_dask(-1).compute(), large)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("f *.h5", [1, 2, 10]),
        ("f [12].h5", [1, 2]),
        ("*/f 3.h5", [3]),
        ("a/**/*.h5", [4, 3]),
        ("a/**", [4, 3]),
        ("a/*", [3]),
        ("g[1].h5", [5]),
    ],
)
def test_globs_match_as_on_disk(store, write, only_direct, pattern, expected):
    files = {"f 10": 10, "f 2": 2, "f 1": 1, "a/f 3": 3, "a/b/f 3": 4, "g[1]": 5, "g1": 6, "a/.hidden": 7}
    for file, number in files.items():
        write(DATA + number, f"{file}.h5", **GZIP)
    store.publish()
    assert_same(remote(store, pattern, stack=True).read(), np.stack([DATA + number for number in expected]))


def test_a_glob_sees_new_files_and_says_when_there_are_none(store, write):
    write(DATA, "f1.h5")
    store.publish()
    assert remote(store, "f*.h5", stack=True).shape[0] == 1
    write(DATA, "f2.h5")
    store.publish()
    assert remote(store, "f*.h5", stack=True).shape[0] == 2
    with pytest.raises(FileNotFoundError, match=r"'x' in '.*/g\*.h5': no file matches"):
        remote(store, "g*.h5")


def test_a_list_keeps_its_order_and_may_mix_places(store, write, only_direct):
    paths = [write(DATA + number, f"{number}.h5", **GZIP) for number in range(3)]
    url = store.publish()
    for first in f"{url}/2.h5", paths[2], paths[2].as_uri():
        joined = hs.from_hdf([first, f"{url}/0.h5", f"{url}/1.h5"], "x", storage_options=store.options)
        assert_same(joined.compute(), np.concatenate([DATA + 2, DATA, DATA + 1]))


def test_open_files_serve_after_they_are_closed(store, write, only_direct):
    write(DATA, **GZIP)
    url = f"{store.publish()}/data.h5"
    filesystem, key = fsspec.url_to_fs(url, **store.options)
    with filesystem.open(key) as file:
        arrays = [hs.from_hdf(file, "x"), xr.open_dataset(file, engine="hslab", chunks={})["x"].data]
    arrays.append(hs.from_hdf(fsspec.open(url, **store.options), "x"))
    for array in arrays:
        assert_same(array.compute(), DATA)


def test_xarray_opens_urls(store, only_direct):
    variables = {"t": (("time", "y"), DATA, {"units": "K"})}
    encoding = {
        "t": {"zlib": True, "chunksizes": (7, 8), "dtype": "i2", "scale_factor": 0.5, "_FillValue": 6}
    }
    for number in range(2):
        dataset = xr.Dataset(variables, {"time": np.arange(40) + 40 * number})
        dataset.to_netcdf(store.folder / f"{number}.nc", engine="netcdf4", encoding=encoding)
    url, options = store.publish(), {"engine": "hslab", "storage_options": store.options}
    with xr.open_mfdataset(sorted(store.folder.glob("*.nc")), engine="netcdf4") as expected:
        xr.testing.assert_identical(xr.open_mfdataset([f"{url}/0.nc", f"{url}/1.nc"], **options), expected)
        xr.testing.assert_identical(xr.open_dataset(f"{url}/0.nc", **options), expected.head(time=40))
        tree = xr.open_datatree(f"{url}/1.nc", **options)
        xr.testing.assert_identical(tree.to_dataset(), expected.tail(time=40))


def test_queries_and_the_command_line_take_urls(store, write, only_direct, capsys):
    write(DATA, **GZIP)
    url, rows = f"{store.publish()}/data.h5", np.flatnonzero(DATA.mean(axis=1) > 1000)
    assert_same(hs.query(url, "x.mean > 1000", storage_options=store.options), rows)

    def output(command, *arguments):
        assert main([command, url, *arguments, "--storage-options", json.dumps(store.options)]) == 0
        return capsys.readouterr().out.split()

    assert output("query", "x.mean > 1000") == list(map(str, rows))
    assert output("stats", "x")[-2:] == ["mean", str(DATA.mean())]
    assert output("info")[-2:] == ["shuffle+gzip", "direct"]


def test_dense_arrays_and_matlab_files_take_urls(store, only_direct):
    (store.folder / "dense").mkdir()
    marker = {"type": "dense_array", "dense_array": {"version": "1.0"}}
    (store.folder / "dense/OBJECT").write_text(json.dumps(marker))
    with h5py.File(store.folder / "dense/array.h5", "w") as file:
        file.create_dataset("dense_array/data", data=DATA.astype("f8"), **GZIP)
        file["dense_array"].attrs["type"] = "number"
    with h5py.File(store.folder / "data.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=DATA, **GZIP).attrs["MATLAB_class"] = np.bytes_("single")
    url, options = store.publish(), {"storage_options": store.options}
    assert_same(hs.from_mat(f"{url}/data.mat", "x", **options).compute(), DATA.T)
    for directory in f"{url}/dense", f"{url}/dense/":
        assert_same(hs.from_dense_array(directory, **options).compute(), DATA.astype("f8"))
        assert_same(xr.open_dataset(directory, engine="hslab", **options)["data"].values, DATA.astype("f8"))


def test_virtual_sources_and_external_links_are_found_in_the_store(store, write, only_direct):
    for number, file in enumerate(["top.h5", "run/a b#.h5", "run/parts/b.h5", "run/main.h5"]):
        write(DATA + number, file, **GZIP)
    write_virtual(store.folder / "run/main.h5", "../top.h5", "/elsewhere/a b#.h5", "parts/b.h5", ".")
    with h5py.File(store.folder / "run/main.h5", "a") as file:
        file["link"] = h5py.ExternalLink("parts/b.h5", "/x")
        expected = {name: file[name][...] for name in ("v", "link")}
    store.publish()
    assert expected["v"][:, 0, 0].tolist() == [0, 1, 2, 3]
    dataset = xr.open_dataset(f"{store.url}/run/main.h5", engine="hslab", storage_options=store.options)
    for name, values in expected.items():
        assert_same(remote(store, "run/main.h5", name).read(), values)
        assert_same(dataset[name].values, values)


def test_hdf5_never_looks_for_the_sources_of_a_growing_virtual_dataset(web, write, capsys):
    for number in range(3):
        write(DATA[0] + number, f"part{number}.h5")
    target = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    target.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (30,), (30,))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_virtual(target, b"part%b.h5", b"x", h5py.h5s.create_simple((30,)))
    with h5py.File(web.folder / "data.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F32LE, target, creation)
    with h5py.File(web.folder / "data.h5") as file:
        expected = file["x"][...]
    assert len(expected) == 90
    url = f"{web.url}/data.h5"
    for hints in {}, {"reader": "h5py"}:
        assert_same(remote(web, hints=hints).read(), expected)
    assert_same(xr.open_dataset(url, engine="hslab")["x"].values, expected)
    assert_same(hs.query(url, "x > 29"), np.flatnonzero(expected > 29))
    assert main(["info", url]) == 0
    assert "(90,)" in capsys.readouterr().out


def test_references_reach_neither_the_local_disk_nor_beyond_the_store(store, write, tmp_path_factory):
    write(DATA)
    local = tmp_path_factory.mktemp("elsewhere") / "local.h5"
    local.write_bytes((store.folder / "data.h5").read_bytes())
    write_virtual(store.folder / "main.h5", "data.h5", str(local), "../data.h5", "gone.h5")
    with h5py.File(store.folder / "main.h5", "a") as file:
        file["link"] = h5py.ExternalLink(str(local), "/x")
    store.publish()
    with pytest.raises(KeyError, match=r"local\.h5', which is missing"):
        remote(store, "main.h5", "link")
    virtual = remote(store, "main.h5", "v")
    for number in 1, 2, 3:
        with pytest.raises(hs.MissingSourceError):
            virtual[number].read()
    filled = remote(store, "main.h5", "v", missing_sources="fill").read()
    assert_same(filled, np.stack([DATA, *[np.full_like(DATA, -1)] * 3]))


@pytest.mark.slow
def test_worker_processes_read_and_report_changes(store, write, client):
    write(DATA, **GZIP)
    store.publish()
    array = remote(store).to_dask((14, 16))
    assert_same(array.compute(), DATA)
    replace(store, write, DATA + 1, **GZIP)
    with pytest.raises(hs.FileChangedError, match=r"'/x' in '.*/data.h5'"):
        array.sum().compute()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_makes_its_own_connections(web, write):
    write(DATA, **GZIP)
    slab = remote(web)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(slab.read(), DATA))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("reader", ["direct", "h5py"])
@pytest.mark.parametrize("layout", [{"chunks": (7, 8)}, {}], ids=["chunked", "contiguous"])
def test_a_changed_object_is_an_error_and_has_another_name(store, write, layout, reader):
    write(DATA, **layout)
    store.publish()
    old = remote(store, hints={"reader": reader})
    tolerant = remote(store, hints={"reader": reader, "check_unchanged": False})
    assert_same(old.read(), DATA)
    assert remote(store, hints={"reader": reader}).to_dask().name == old.to_dask().name
    replace(store, write, DATA + 1, **layout)
    with pytest.raises(hs.FileChangedError):
        old.read()
    new = remote(store, hints={"reader": reader})
    assert new.to_dask().name != old.to_dask().name
    assert_same(new.read(), DATA + 1)
    assert_same(tolerant.read(), DATA + 1)
    replace(store, write, DATA[:1, :1])
    with pytest.raises(hs.FileChangedError):
        new[-1].read()


def test_a_version_of_an_object_stays_readable(bucket, write, only_direct):
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    write(DATA, **GZIP)
    url = f"{bucket.publish()}/data.h5"
    version = bucket.client.head_object(Bucket=bucket.name, Key="data.h5")["VersionId"]
    with fsspec.filesystem("s3", version_aware=True, **bucket.options).open(url) as file:
        replace(bucket, write, DATA + 1, **GZIP)
        assert_same(hs.from_hdf(file, "x").compute(), DATA)
    assert_same(remote(bucket, f"data.h5?versionId={version}").read(), DATA)
    assert_same(remote(bucket).read(), DATA + 1)


def test_a_presigned_url_reads(bucket, write, only_direct):
    write(DATA, **GZIP)
    bucket.publish()
    url = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "data.h5"})
    slab = hs.open_array(url, "x")
    assert_same(slab.read(), DATA)
    assert repr(slab).endswith("/data.h5'>")


def test_errors_name_the_object_and_the_cause(store, write):
    whole = write(DATA, "folder/data.h5", **GZIP).read_bytes()
    for file, content in {
        "empty": b"",
        "old.hdf": b"\x0e\x03\x13\x01" + bytes(99),
        "cut.h5": whole[:-99],
    }.items():
        (store.folder / file).write_bytes(content)
    store.publish()
    for file, kind, cause in [
        ("gone.h5", FileNotFoundError, "404 Not Found"),
        ("empty", hs.HslabError, "an empty file"),
        ("old.hdf", hs.HslabError, "an HDF4 file"),
        ("cut.h5", hs.HslabError, "truncated"),
    ]:
        with pytest.raises(kind, match=f"'x' in '{store.url}/{file}': .*{cause}"):
            remote(store, file)
    with pytest.raises(KeyError, match="did you mean 'x'"):
        remote(store, "folder/data.h5", "xx")
    with pytest.raises(ValueError, match="for local files"):
        remote(store, "folder/data.h5", hints={"swmr": True})
    with pytest.raises(hs.HslabError, match="has no option 'colour'"):
        hs.open_array(f"{store.url}/cut.h5", "x", storage_options=store.options | {"colour": 1})
    for url in "nonesuch://data.h5", "zip://data.h5::nonesuch://all.zip":
        with pytest.raises(ValueError, match=f"'x' in '{url}': Protocol not known: nonesuch"):
            hs.open_array(url, "x")


def test_archives_and_caches_chain_with_urls(web, write, only_direct):
    write(DATA, **GZIP)
    write_virtual(web.folder / "main.h5", "data.h5")
    with zipfile.ZipFile(web.folder / "all.zip", "w") as archive:
        for file in "data.h5", "main.h5":
            archive.write(web.folder / file, file)
    for url in (
        f"zip://main.h5::{web.url}/all.zip",
        f"zip://m*.h5::{web.url}/all.zip",
        f"zip://main.h5::{web.folder}/all.zip",
        *(f"{cache}::{web.url}/main.h5" for cache in ("simplecache", "filecache", "blockcache")),
    ):
        assert_same(hs.from_hdf(url, "v", chunks=(1, 7, 16)).compute(), DATA[None])


def test_the_manual_runs(web, bucket, write):
    for year in 2023, 2024:
        dataset = xr.Dataset({"sst": (("time", "y", "x"), DATA.reshape(3, 20, 20))})
        dataset.to_netcdf(web.folder / f"sst-{year}.nc", engine="h5netcdf")
    bucket.publish()
    page = (Path(__file__).parents[2] / "docs/remote.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    for example, actual in {
        "https://data.example.org": web.url,
        "https://s3.example.org": bucket.options["endpoint_url"],
        "s3://ocean": bucket.url,
    }.items():
        code = code.replace(example, actual)
    assert "example" not in code
    exec(code, names := {})
    assert_same(names["series"], DATA.reshape(3, 20, 20)[:, 10, 15])
    assert names["years"].shape == (6, 20, 20)
