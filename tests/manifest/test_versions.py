"""New bytes are never decoded by an old file's attributes."""

import os

import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

ANY_COPY = {"check_unchanged": False}
OLD = {"scale_factor": 0.1, "_FillValue": np.int16(-1)}
READERS = {
    "slab": lambda path, **options: hs.open_array(path, "x", mask=True, scale=True, **options).read,
    "points": lambda path, **options: (
        hs.open_array(path, "x", mask=True, scale=True, **options).vindex[[0]].read
    ),
    "xarray": lambda path, **options: (
        xr.open_dataset(path, engine="hslab", cache=False, **options)["x"].to_numpy
    ),
    "archive": lambda path, **options: (
        hs.open_mfdataset([path], concat_dim="new", **options)["x"][0].to_numpy
    ),
}


@pytest.mark.parametrize(
    "change", [{"scale_factor": 0.01}, {"add_offset": 5.0}, {"_FillValue": np.int16(1000)}], ids=str
)
@pytest.mark.parametrize("reader", READERS)
def test_a_copy_must_have_the_same_attributes(write, reader, change):
    path = write(np.int16([100]), attrs=OLD)
    read = READERS[reader](path, hints=ANY_COPY)
    os.replace(write(np.int16([200]), "next.h5", OLD | {"history": "copied"}), path)
    assert read().tolist() == [20]
    os.replace(write(np.int16([1000]), "next.h5", OLD | change), path)
    with pytest.raises(hs.FileChangedError, match=rf"data\.h5.*attribute {next(iter(change))}"):
        read()


@pytest.mark.parametrize("reader", READERS)
def test_a_file_that_this_process_rewrites(write, reader):
    read = READERS[reader](path := write(np.int16([100]), attrs=OLD))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.int16([1000])).attrs.update(OLD | {"scale_factor": 0.01})
        file.flush()
        with pytest.raises(hs.FileChangedError):
            read()


def test_only_the_attributes_that_are_used_count(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", data=[100])
        raw, scaled = hs.open_array(x), hs.open_array(x, scale=True)
        x.attrs["scale_factor"] = 0.5
        assert raw.read().tolist() == [100]
        with pytest.raises(hs.FileChangedError, match="scale_factor"):
            scaled.read()


def test_the_members_of_an_enum_must_match(write):
    slab = hs.open_array(path := write([0], dtype=h5py.enum_dtype({"a": 0, "b": 1})), "x", hints=ANY_COPY)
    os.replace(write([0], "next.h5", dtype=h5py.enum_dtype({"a": 1, "b": 0})), path)
    with pytest.raises(hs.FileChangedError):
        slab.read()


def test_a_virtual_dataset_must_keep_its_mappings_and_attributes(write, tmp_path):
    def save(rows, factor):
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource(source.name, "x", (4,))[rows]
        with h5py.File(tmp_path / "next.h5", "w") as file:
            file.create_virtual_dataset("x", layout).attrs["scale_factor"] = factor
        return (tmp_path / "next.h5").replace(tmp_path / "virtual.h5")

    source = write([1, 2, 3, 4])
    slab = hs.open_array(save(slice(2), 2.0), "x", scale=True, hints=ANY_COPY)
    save(slice(2), 2.0)
    assert slab.read().tolist() == [2, 4]
    for changed in (slice(2, 4), 2.0), (slice(2), 3.0):
        save(*changed)
        with pytest.raises(hs.FileChangedError, match=r"virtual\.h5"):
            slab.read()
