"""Which file is read for a name in a mapping, a link or external storage. HDF5 is the oracle."""

import os
import pickle

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import dask_hslab as hs

from ...conftest import in_new_process
from ...oracle import assert_same
from .test_virtual import numbered_files, unlimited, virtual


def opened(file, name=b"x", **properties):
    access = h5p.create(h5p.DATASET_ACCESS)
    for key, value in properties.items():
        getattr(access, f"set_{key}")(value)
    return h5py.Dataset(h5d.open(file.id, name, access))


def over(path, file, source="x", name="x"):
    return virtual(path, (1,), [(..., h5py.VirtualSource(file, source, (1,)))], name=name)


@pytest.fixture
def namesakes(tmp_path, write, monkeypatch):
    """A file whose datasets name files that exist twice: holding 1 beside it, and 2 in `other`."""
    monkeypatch.chdir(tmp_path)
    for folder, value in (".", 1), ("other", 2):
        write(np.array([value], "i4"), f"{folder}/0.h5")
        np.array([value], "i4").tofile(f"{folder}/raw")
    with h5py.File(path := over(tmp_path / "a.h5", "0.h5", name="virtual"), "a") as file:
        file.create_dataset("external", (1,), "i4", external="raw")
        file["linked"] = h5py.ExternalLink("0.h5", "x")
        file["soft/virtual"] = h5py.SoftLink("/virtual")
        file["soft/external"] = h5py.SoftLink("/external")
    return path


PREFIXED = [("virtual", "virtual_prefix"), ("external", "efile_prefix")]


@pytest.mark.parametrize("options", [{"mode": "r"}, {"mode": "r+"}, {"driver": "core"}], ids=str)
@pytest.mark.parametrize("prefix", [b"other", b"${ORIGIN}/other"])
@pytest.mark.parametrize("group", ["", "soft/"])
@pytest.mark.parametrize(("name", "key"), PREFIXED)
def test_an_open_dataset_keeps_its_prefix(namesakes, name, key, group, prefix, options):
    with h5py.File(namesakes, **options) as file:
        dataset = opened(file, f"{group}{name}".encode(), **{key: prefix})
        slab = hs.open_array(dataset)
        assert slab.read().tolist() == dataset[...].tolist() == [2]
    if options == {"mode": "r"}:
        assert pickle.loads(pickle.dumps(slab)).read().tolist() == [2]
    assert hs.open_array(namesakes, name).read().tolist() == [1]


@pytest.mark.parametrize(("name", "key"), PREFIXED)
def test_arrays_with_different_prefixes_have_different_names(namesakes, name, key):
    with h5py.File(namesakes) as file:
        there = hs.from_hdf(opened(file, name.encode(), **{key: b"other"}))
    assert (10 * there + hs.from_hdf(namesakes, name)).compute().tolist() == [21]


@pytest.mark.parametrize(("prefix", "value"), [(b"", 1), (b"other", 2), (b"${ORIGIN}/other", 2)])
def test_raw_files_stay_the_same_after_chdir(namesakes, monkeypatch, prefix, value):
    with h5py.File(namesakes) as file:
        slab = hs.open_array(opened(file, b"external", efile_prefix=prefix))
    os.makedirs("elsewhere/other")
    for path in "elsewhere/raw", "elsewhere/other/raw":
        np.array([3], "i4").tofile(path)
    monkeypatch.chdir("elsewhere")
    assert slab.read().tolist() == [value]


def test_raw_files_that_hdf5_cannot_be_led_back_to_are_an_error(namesakes, monkeypatch):
    with h5py.File(namesakes, "r+") as file:
        slab = hs.open_array(held := file["external"])
        monkeypatch.chdir("other")
        assert held[0] == 2
        with pytest.raises(hs.HslabError, match=r"'/external' in .*a\.h5.*working directory"):
            slab.read()


@pytest.mark.parametrize("inner", [".", "a.h5"])
def test_sources_do_not_inherit_a_prefix(namesakes, inner):
    with h5py.File(over(namesakes, inner, "virtual")) as file:
        dataset = opened(file, virtual_prefix=b"other")
        assert hs.open_array(dataset).read().tolist() == dataset[...].tolist() == [1]


@pytest.mark.parametrize("case", [unlimited, numbered_files])
@pytest.mark.parametrize(
    "properties", [{}, {"virtual_view": h5d.VDS_FIRST_MISSING}, {"virtual_printf_gap": 1}], ids=str
)
def test_an_open_virtual_dataset_keeps_its_length(tmp_path, write, case, properties):
    case(path := tmp_path / "virtual.h5", write)
    if properties:  # with none, HDF5 stops at the gap
        write(np.ones((2, 3), "i4"), "part-4.h5")
    with h5py.File(path) as file:
        dataset = opened(file, **properties)
        assert_same(hs.open_array(dataset, missing_sources="fill").read(), dataset[...])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prefix", "values"),
    [("${ORIGIN}/other", [2, 1, 2]), ("nowhere:${ORIGIN}/other", [1, 1]), ("nowhere:other", [2, 2])],
)
def test_origin_is_expanded_only_where_hdf5_expands_it(namesakes, monkeypatch, prefix, values):
    names = ["virtual", "linked", "external"][: len(values)]
    for variable in "HDF5_VDS_PREFIX", "HDF5_EXT_PREFIX", "HDF5_EXTFILE_PREFIX":
        monkeypatch.setenv(variable, prefix)
    code = f"""
        import h5py
        print([hs.open_array("a.h5", name).read().item() for name in {names}])
        print([h5py.File("a.h5")[name][0].item() for name in {names}])
    """
    assert in_new_process(code, namesakes.parent).splitlines() == [str(values)] * 2


def test_names_that_are_not_utf8(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, space = b"caf\xe9", h5s.create_simple((2,))
    with h5py.File(name + b".h5", "w") as file:
        file[name] = np.array([1, 2], "i4")
    np.array([1, 2], "i4").tofile(os.fsdecode(name))
    with h5py.File("a.h5", "w") as file:
        for key, source in (b"virtual", name + b".h5"), (b"lost", name + b"-lost.h5"):
            creation = h5p.create(h5p.DATASET_CREATE)
            creation.set_virtual(space, source, name, space)
            h5d.create(file.id, key, h5t.STD_I32LE, space, creation)
        file.id.links.create_external(b"linked", name + b".h5", name)
        file.create_dataset("external", (2,), "i4", external=[(name, 0, 8)])
    for key in "virtual", "linked", "external":
        assert hs.from_hdf("a.h5", key).compute().tolist() == [1, 2]
    with h5py.File(name + b".h5") as file:
        assert hs.from_hdf(file[name]).compute().tolist() == [1, 2]
    with pytest.raises(hs.MissingSourceError, match=r"caf.*-lost\.h5") as caught:
        hs.from_hdf("a.h5", "lost").compute()
    assert str(caught.value).isprintable()


def test_a_dataset_that_is_open_with_a_prefix_keeps_its_attributes(namesakes):
    with h5py.File(namesakes, "r+") as file:
        file["external"].attrs.update(scale_factor=0.5, units="K")
    with h5py.File(namesakes) as file:
        assert hs.open_array(
            opened(file, b"external", efile_prefix=b"other"), scale=True
        ).read().tolist() == [1]
