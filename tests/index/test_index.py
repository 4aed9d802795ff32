"""A saved index: where it is taken, how it is updated, and what it does when things change."""

import base64
import io
import json
import os
import pickle
import random
import re
import shlex
import shutil
import zipfile
from collections import Counter

import netCDF4
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.parsers.hdf5.tree import HDF5Tree
from dask_hslab.storage.cache import CACHE

from ..archives import PACKED, archive, assert_identical, by_xarray, days, save
from ..oracle import assert_same
from .index_samples import VERSION_1, VERSION_1_UNLIKE, VERSION_2


@pytest.fixture
def paths(tmp_path):
    return archive(tmp_path / "sst")


@pytest.fixture
def index(paths):
    hs.save_index(paths[0].parent / "*.nc", path := paths[0].with_name("all.hslab"))
    return path


@pytest.fixture
def opened(monkeypatch):
    """A set that gains the name of each HDF5 file whose metadata is parsed."""
    names = set()

    def noting(method):
        def noted(tree, *arguments, **options):
            names.add(os.path.basename(tree.file.path))
            return method(tree, *arguments, **options)

        return noted

    for name in "describe", "netcdf_group":
        monkeypatch.setattr(HDF5Tree, name, noting(getattr(HDF5Tree, name)))
    return names


def members_of(index):
    with zipfile.ZipFile(index) as container:
        return {name: container.read(name) for name in container.namelist()}


def rewrite(index, members):
    with zipfile.ZipFile(index, "w") as container:
        for name, content in members.items():
            container.writestr(name, content)


def edit_description(index, change):
    members = members_of(index)
    change(description := json.loads(members["hslab-index.json"]))
    rewrite(index, members | {"hslab-index.json": json.dumps(description)})


def test_every_front_end_takes_it_and_none_enters_hdf5(paths, index, opened, capsys):
    expected = by_xarray(paths)
    for dataset in xr.open_dataset(index, engine="hslab"), hs.open_mfdataset(index):
        assert_identical(pickle.loads(pickle.dumps(dataset)), expected)
    assert_same(hs.from_hdf(index, "sst", mask="nan", scale=True).compute(), expected.sst.values)
    assert_same(
        hs.open_array(index, "count").vindex[[1, 3], [7, 0]].read(), expected["count"].values[[1, 3], [7, 0]]
    )
    assert "storage chunks  32 of" in str(hs.open_array(index, "sst").plan())
    warm = np.flatnonzero(expected.sst.max(["x", "y"]) > 15)
    assert hs.query(index, "sst.max > 15", mask=True, scale=True).tolist() == warm.tolist()
    assert main(["info", str(index)]) == main(["stats", str(index), "sst"]) == 0
    assert re.search(r"(?s)/sst +\(time: 8, y: 3, x: 4\) +int16.*missing +4", capsys.readouterr().out)
    assert not opened


def test_our_own_masking_heeds_each_files_packing_and_range(paths, tmp_path):
    narrow = days(2)
    narrow.sst.attrs["valid_max"] = np.int16(50)
    save(narrow, paths[1], PACKED | {"add_offset": np.float32(9)})
    hs.save_index(paths, index := tmp_path / "all.hslab")
    expected = hs.open_array(paths, "sst", mask=True, scale=True).read()
    assert expected.mask.sum() > 4
    assert_same(hs.open_array(index, "sst", mask=True, scale=True).read(), expected)


def test_the_folder_can_be_moved_or_copied_with_its_times(paths, index, tmp_path):
    expected = by_xarray(paths)
    shutil.copytree(index.parent, tmp_path / "copy")
    index.parent.rename(tmp_path / "moved")
    for folder in "copy", "moved":
        assert_identical(hs.open_mfdataset(tmp_path / folder / index.name), expected)


def test_a_published_folder(paths, index, store):
    url = f"{store.publish()}/sst/all.hslab"
    assert_identical(hs.open_mfdataset(url, storage_options=store.options), by_xarray(paths))


def test_a_remote_index_opens_in_two_requests_and_a_read_takes_two_a_file(paths, index, server):
    dataset = hs.open_mfdataset(f"{server.url}/sst/all.hslab")
    assert len(server.requests) <= 2
    server.forget()
    dataset.sst.mean().compute()
    assert Counter(request.path for request in server.requests) == {f"/sst/{path.name}": 2 for path in paths}


def test_an_index_of_remote_files(paths, store, tmp_path):
    options = {"storage_options": store.options}
    hs.save_index(f"{store.publish()}/sst/*.nc", index := tmp_path / "remote.hslab", **options)
    assert_identical(hs.open_mfdataset(index, **options), by_xarray(paths))
    os.replace(save(days(2), tmp_path / "next.nc", PACKED | {"zlib": True}), paths[1])
    store.publish()
    with pytest.raises(hs.FileChangedError, match=r"1\.nc.*dask-hslab index"):
        hs.open_mfdataset(index, **options).compute()
    hs.save_index(index, index, **options)
    assert_identical(hs.open_mfdataset(index, **options), by_xarray(paths))


def test_an_index_in_a_bucket(paths, bucket):
    options, url = {"storage_options": bucket.options}, f"{bucket.publish()}/all.hslab"
    hs.save_index(f"{bucket.url}/sst/*.nc", url, **options)
    assert_identical(hs.open_mfdataset(url, **options), by_xarray(paths))
    with pytest.raises(ValueError, match="could not reach the local file"):
        hs.save_index(paths, url, **options)


@pytest.mark.parametrize("reference", ["../../0.nc", "{url}/sst/0.nc", "file://{path}"])
def test_a_remote_index_reaches_no_further_than_a_link(paths, index, server, reference):
    reference = reference.format(url=server.url, path=paths[0])
    edit_description(index, lambda description: description["files"][0].update(path=reference))
    with pytest.raises(hs.HslabError, match="outside the index's host or bucket"):
        hs.open_mfdataset(f"{server.url}/sst/all.hslab").compute()


def test_a_changed_file_is_refused_with_the_command_that_mends_it(paths, index, opened):
    save(days(0), paths[0], PACKED | {"scale_factor": np.float32(0.02)})
    dataset = xr.open_dataset(index, engine="hslab")
    assert_same(dataset.sst[2:].values, by_xarray(paths[1:]).sst.values)
    for hints in {"check_unchanged": False}, {}:
        with pytest.raises(hs.FileChangedError, match=r"0\.nc") as raised:
            hs.open_array(index, "sst", hints=hints).read()
    assert main(shlex.split(str(raised.value).partition("dask-hslab ")[2])) == 0
    assert opened == {"0.nc"}
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))


def test_workers_may_have_copies_with_other_times(paths, index):
    os.utime(paths[1], (0, 0))
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))


def test_saving_again_reads_only_what_is_new(paths, index, opened, tmp_path):
    reports = []
    paths.append(save(days(8), paths[0].with_name("4.nc")))
    hs.save_index(index.parent / "*", index, progress=lambda *pair: reports.append(pair))
    assert (opened, reports) == ({"4.nc"}, [(0, 1), (1, 1)])
    hs.save_index(paths, anew := index.with_name("anew.hslab"))
    assert members_of(index) == members_of(anew)
    paths.pop(0).unlink()
    hs.save_index(paths, index)
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))


def test_a_failure_keeps_the_old_index_and_a_data_file_is_never_replaced(paths, index):
    before = {path: path.read_bytes() for path in index.parent.iterdir()}
    with pytest.raises(ValueError, match="is also in"):
        hs.save_index([*paths, paths[0]], index)
    with pytest.raises(FileExistsError, match="not an index"):
        hs.save_index(paths[1:], paths[0])
    assert {path: path.read_bytes() for path in index.parent.iterdir()} == before


def test_a_newer_version_is_refused_and_not_replaced(paths, index):
    edit_description(index, lambda description: description.update(version=3))
    for use in lambda: hs.open_array(index, "sst"), lambda: hs.save_index(paths, index):
        with pytest.raises(hs.HslabError, match=r"all\.hslab.*format version 3.*upgrade"):
            use()


@pytest.mark.slow
def test_damaged_bytes_give_an_error_or_the_right_values(paths, index):
    whole, chance, outcomes = index.read_bytes(), random.Random(0), Counter()
    expected = hs.open_array(index, "sst").read()
    for _ in range(150):
        place = chance.randrange(len(whole))
        index.write_bytes(
            whole[:place] + chance.choice([b"", bytes([whole[place] ^ 4]) + whole[place + 1 :]])
        )
        try:
            assert_same(hs.open_array(index, "sst").read(), expected)
            outcomes["read"] += 1
        except hs.HslabError as error:
            assert "all.hslab" in str(error)
            outcomes["refused"] += 1
            if chance.random() < 0.1 and place > 50:
                hs.save_index(paths, index)
                assert_same(hs.open_array(index, "sst").read(), expected)
    assert len(outcomes) == 2


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, 93, 255])
def test_another_compression_method_is_damage(index, method):
    damaged = bytearray(index.read_bytes())
    damaged[damaged.rindex(b"hslab-index.json") - 36] = method  # in the ZIP's directory
    index.write_bytes(damaged)
    with pytest.raises(hs.HslabError, match=r"all\.hslab.*damaged.*not deflated"):
        hs.open_array(index, "sst")


def places_in(record):
    for key, value in record.items() if isinstance(record, dict) else enumerate(record):
        yield record, key
        if isinstance(value, dict | list):
            yield from places_in(value)


@pytest.mark.slow
def test_records_that_lie_give_an_error_or_an_array_of_the_described_shape(index):
    members, chance, outcomes = members_of(index), random.Random(0), Counter()
    lies = [
        None,
        -1,
        0,
        1,
        3,
        2**31,
        2**62,
        10**30,
        1.5,
        "",
        "x",
        "O",
        "text",
        "V0",
        [],
        [0],
        [2**59, 9, 9],
        {},
        True,
    ]
    for _ in range(300):
        name = chance.choice(["hslab-index.json", "variables/0.json"])
        container, key = chance.choice(list(places_in(record := json.loads(members[name]))))
        container[key] = chance.choice(lies)
        rewrite(index, members | {name: json.dumps(record)})
        CACHE.clear()
        try:
            slab = hs.open_array(index, "sst")[:8, :3, :4]
            assert slab.read().shape == slab.shape
            outcomes["read"] += 1
        except (OSError, KeyError) as error:
            assert "sst" in str(error)
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 5


def unpacked(sample, folder):
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(sample))) as container:
        container.extractall(folder)
    for path in folder.glob("*.nc"):
        os.utime(path, (10**9, 10**9))
    return sorted(folder.glob("*.nc"))


def test_version_1_opens_and_can_be_updated(tmp_path, only_direct):
    expected, index = by_xarray(unpacked(VERSION_1, tmp_path)), tmp_path / "all.hslab"
    assert_identical(hs.open_mfdataset(index), expected)
    hs.save_index(index, index)
    assert json.loads(members_of(index)["hslab-index.json"])["version"] == 2
    assert_identical(hs.open_mfdataset(index), expected)


def test_version_1_of_files_that_differ(tmp_path):
    paths, index = unpacked(VERSION_1_UNLIKE, tmp_path), tmp_path / "all.hslab"
    xr.testing.assert_equal(hs.open_mfdataset(index).compute(), by_xarray(paths[:2]))
    assert hs.open_array(index, "limited", mask=True).read().tolist() == [3, None, 3, 7]
    levels = xr.concat(list(map(xr.load_dataset, paths[:1:-1])), "level", data_vars="all")
    assert_identical(hs.open_mfdataset(tmp_path / "stacked.hslab"), levels)


def test_version_2_opens_and_can_be_updated(tmp_path, only_direct):
    paths, index = unpacked(VERSION_2, tmp_path), tmp_path / "all.hslab"
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))
    labels = xr.DataArray(np.array(["a", "b"], object), dims="member")
    members = xr.concat([xr.load_dataset(paths[0])] * 2, labels, data_vars="all")
    xr.testing.assert_identical(hs.open_mfdataset(tmp_path / "members.hslab").compute(), members)
    hs.save_index(index, index)
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))


def test_an_update_gives_a_new_first_file_its_attributes(paths, index):
    paths.pop(0).unlink()
    hs.save_index(paths, index)
    assert hs.open_mfdataset(index).attrs == {"title": "from day 2"}


def test_an_index_among_the_paths_adds_its_files(paths, index, opened):
    paths.append(save(days(8), paths[0].with_name("4.nc")))
    assert_identical(hs.open_mfdataset([paths[-1], index]), by_xarray(paths))
    opened.clear()
    hs.save_index([index, paths[-1]], index)
    assert opened == {"4.nc"}
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))
    assert_identical(hs.open_mfdataset([index, *paths[1:]]), by_xarray(paths))


def repack(path):
    """Change the scale, and neither the size nor the time."""
    before = path.stat()
    with netCDF4.Dataset(path, "a") as file:
        file["sst"].scale_factor = np.float32(0.02)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def test_a_file_of_the_same_size_and_time_is_noticed(paths, index, server):
    repack(paths[1])
    for place in index, f"{server.url}/sst/all.hslab":
        with pytest.raises(hs.FileChangedError, match=r"1\.nc"):
            hs.open_mfdataset(place).compute()
    hs.save_index(index, index)
    assert_identical(hs.open_mfdataset(index), by_xarray(paths))


def test_a_change_far_into_a_local_file_is_noticed(tmp_path):
    xr.Dataset({"sst": ("x", np.zeros(10**5))}, {"x": np.arange(10**5)}).to_netcdf(path := tmp_path / "0.nc")
    hs.save_index(path, index := tmp_path / "all.hslab")
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content.replace(np.int64([50_000, 50_001]).tobytes(), bytes(16)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.read_bytes()[: 2**16] == content[: 2**16]
    with pytest.raises(hs.FileChangedError):
        hs.open_array(index, "sst").read()


@pytest.mark.parametrize("archiver", ["tar", "zip"])
def test_an_archiver_changes_nothing(paths, index, tmp_path, archiver, opened):
    shutil.unpack_archive(shutil.make_archive(tmp_path / "packed", archiver, index.parent), tmp_path / "new")
    assert_identical(hs.open_mfdataset(tmp_path / "new" / index.name), by_xarray(paths))
    assert not opened
