"""`open_group`, against h5py and netCDF4."""

import pickle
import re
from collections.abc import Mapping
from html.parser import HTMLParser

import dask
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

from ..oracle import assert_same


@pytest.fixture
def path(tmp_path, write):
    write([7, 8], "other.h5")
    with h5py.File(path := tmp_path / "run.h5", "w", track_order=True) as file:
        file.attrs.update(title="a run", limits=[1, 2])
        data = file.create_dataset("entry/data", data=np.int16([[2, -1], [4, 6]]), compression="gzip")
        data.attrs.update(_FillValue=np.int16(-1), scale_factor=0.5)
        file["entry/sample/name"] = "quartz"
        file["entry/.."] = [1]
        file["alias"] = h5py.SoftLink("/entry/sample")
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    return path


def assert_like(ours, theirs):
    if isinstance(theirs, h5py.Dataset):
        assert isinstance(ours, hs.Slab)
        expected = theirs.asstr()[...] if theirs.dtype == object else theirs[...]
        assert np.asarray(ours).tolist() == expected.tolist()
    else:
        assert isinstance(ours, hs.Group) and isinstance(ours, Mapping)
        assert list(ours) == list(theirs) and len(ours) == len(theirs)
        for name, member in ours.items():
            assert_like(member, theirs[name])
    np.testing.assert_equal(dict(ours.attrs), dict(theirs.attrs))


def test_a_file_is_as_h5py_shows_it(path):
    root = hs.open_group(path)
    with h5py.File(path) as file:
        assert_like(root, file)
        assert_like(pickle.loads(pickle.dumps(root)), file)
        assert_like(hs.open_group(path, "entry/"), file["entry"])
        assert_like(hs.open_group(file["entry"]), file["entry"])
        assert_like(hs.open_group(file["entry"], "sample"), file["entry/sample"])
        for key in "data", "sample/name", "./sample//name", "/alias/name", "/outside/x", "..", ".", "/":
            assert key in root["entry"]
            assert_like(root["entry"][key], file["entry"][key])
    assert (root.name, root["entry"]["./sample/"].name) == ("/", "/entry/sample")


def test_a_remote_file(path, store):
    root = hs.open_group(f"{store.publish()}/run.h5", storage_options=store.options)
    with h5py.File(path) as file:
        assert_like(pickle.loads(pickle.dumps(root)), file)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4", "index"])
def test_netcdf_files_and_indexes(tmp_path, format):
    dataset = xr.Dataset({"t": (("time", "x"), [[1.0, np.nan]], {"units": "K"})}, {"time": [5]}, {"id": "a"})
    packing = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    dataset.to_netcdf(path := tmp_path / "a.nc", format=format.replace("index", "NETCDF4"), encoding=packing)
    with netCDF4.Dataset(path) as file:
        names = list(file.variables)
    if format == "index":
        hs.save_index(path, path := tmp_path / "all.hslab")
    root = pickle.loads(pickle.dumps(hs.open_group(path, mask="nan", scale=True)))
    assert sorted(root) == sorted(names) and "x" not in root
    np.testing.assert_equal(root["/t"].read(), dataset.t.values)
    assert root.attrs["id"] in ("a", b"a")
    assert "t  (time: 1, x: 2)" in repr(root)


def test_mask_and_scale_reach_every_array(path):
    entry = hs.open_group(path, mask="nan", scale=True)["entry"]
    assert_same(entry["data"].read(), hs.open_array(path, "entry/data", mask="nan", scale=True).read())
    assert entry["sample/name"].read() == "quartz"
    assert hs.open_group(path, mask=True)["entry/data"].read().tolist() == [[2, None], [4, 6]]
    assert_same(hs.open_group(path, scale=True)["entry/data"].read(), entry["data"].read())
    with pytest.raises(ValueError, match="mask is True"):
        hs.open_group(path, mask=-1)


def test_what_is_no_member_says_why(path):
    with h5py.File(path, "r+") as file:
        file["gone"], file["kind"] = h5py.SoftLink("/nowhere"), np.dtype("i4")
    root = hs.open_group(path)
    assert list(dict(root)) == ["entry", "alias", "outside"]
    for key, cause in {
        "gone": "nowhere",
        "kind": "type",
        "entry/dtaa": "did you mean 'data'",
        "entry/data/x": "entry/data",
        "": "empty",
        3: "is a str",
    }.items():
        assert key not in root and root.get(key) is None
        with pytest.raises(KeyError, match=f"run.h5.*{cause}"):
            root[key]
    with pytest.raises(KeyError, match="did you mean 'entry'") as caught:
        hs.open_group(path, "entyr")
    assert isinstance(caught.value, OSError)
    with pytest.raises(ValueError, match="open it with open_array"):
        hs.open_group(path, "entry/data")
    with pytest.raises(ValueError, match="2 files were given"):
        hs.open_group(path.parent / "*.h5")


def test_it_is_read_only_and_reads_no_values(path):
    before = hs.counters()
    root = hs.open_group(path)
    root.attrs["limits"][0] = 9
    assert root.attrs["limits"].tolist() == [1, 2]
    for mapping in root, root.attrs:
        with pytest.raises(TypeError):
            mapping["new"] = 1
    assert root["entry"] == hs.open_group(path, "entry") != root
    assert len({root, hs.open_group(path), hs.open_group(path, mask=True)}) == 2
    assert dask.base.tokenize(root) == dask.base.tokenize(hs.open_group(path))
    repr(root), root._repr_html_(), list(root["entry"].values())
    done = hs.counters() - before
    assert (done.chunks_decoded, done.fallbacks) == (0, 0)


def test_a_changed_file_is_an_error_and_has_a_repr(path, write):
    root = hs.open_group(path)
    write([1], "next.h5").replace(path)
    with pytest.raises(hs.FileChangedError):
        root["entry/data"].read()
    assert repr(root).startswith("<Group '/' in")


def test_the_repr_is_a_tree(path):
    assert repr(hs.open_group(path, "entry")).splitlines() == [
        f"<Group '/entry' in '{path}'>",
        "├─ ..  (1,) int64",
        "├─ data  (2, 2) int16",
        "└─ sample/",
        "   └─ name  () object",
    ]


def test_a_large_or_circular_file_is_folded(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["!"] = file
        for number in range(300):
            file.create_group(f"{number}/a/b")
    root = hs.open_group(path)
    assert "... and 289 more" in repr(root) and len(repr(root).splitlines()) < 60
    assert "├─ !/ ...\n" in repr(root)
    page = root._repr_html_()
    assert page.count("<details open>") == 1 < page.count("<details>") < 200


def test_names_stay_text(tmp_path):
    name = "<img src=x>\x1b[2J\n"
    with h5py.File(path := tmp_path / "<b>.h5", "w") as file:
        file[f"{name}/{name}"] = np.zeros(1, [(name, "i1")])
        file["link"] = h5py.SoftLink(name)
        file["gone"] = h5py.SoftLink(f"/no/{name}")
    root, tags = hs.open_group(path), set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(root._repr_html_())
    assert tags == {"div", "details", "summary"}
    assert all(re.match("[<├│└ ]", line) and line.isprintable() for line in repr(root).split("\n"))


def test_a_group_stands_in_a_with_statement_and_does_not_keep_writers_out(path):
    with hs.open_group(path) as root:
        data = root["entry/data"]
        assert data[0, 0] == 2
    assert data[1, 1] == 6
    with h5py.File(path, "r+") as file:
        file["later"] = [1]
    with pytest.raises(KeyError), hs.open_group(path) as root:
        root["absent"]


def test_pythons_messages_give_the_public_name(path):
    with pytest.raises(TypeError, match=r"^'Group' object does not support item assignment"):
        hs.open_group(path)["new"] = [1]
