"""What `to_hdf` keeps of the things that it is given: masks, attributes, packing and columns."""

import dask
import dask.array as da
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dask_hslab as hs

PACKED = {"_FillValue": np.int16(-9), "scale_factor": 0.5, "add_offset": 10.0, "units": "K"}
ELEMENTS = np.int16([[-9, 1, 2], [-9, 4, 5]])
VALUES = [[None, 10.5, 11], [None, 12, 12.5]]


def decoded(path, name="x"):
    return hs.open_array(path, name, mask=True, scale=True).read().tolist()


@pytest.mark.parametrize("mask", [False, True, "nan"])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("restated", [False, True])
def test_a_slab_means_the_same_in_its_copy(write, tmp_path, mask, scale, restated):
    source = write(ELEMENTS, attrs=PACKED | {"valid_range": np.int16([0, 6])}, chunks=(1, 2))
    slab = hs.open_array(source, "x", mask=mask, scale=scale)[:, int(scale and not mask) :].T
    for _ in range(2):
        hs.to_hdf(path := tmp_path / "a.h5", "x", slab, append_axis=1, attrs=slab.attrs if restated else None)
    expected = np.array(VALUES * 2, float).T[int(scale and not mask) :]
    np.testing.assert_array_equal(np.array(decoded(path), float), expected)
    with h5py.File(path) as file:
        assert (file["x"].chunks, file["x"].attrs["units"], file["x"].dtype) == ((2, 1), "K", slab.dtype)


def test_a_slab_of_a_netcdf_variable_leaves_its_dimensions_behind(tmp_path):
    with netCDF4.Dataset(source := tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 2)
        file.createVariable("x", "i2", ("n",))[0] = 7
    hs.to_hdf(path := tmp_path / "a.h5", "x", hs.open_array(source, "x"))
    assert (decoded(path), dict(hs.open_array(path, "x").attrs)) == ([7, None], {})


def test_a_slab_with_another_packing_is_packed_again(write, tmp_path):
    path = write(ELEMENTS, attrs=PACKED, maxshape=(None, 3))
    other = write(np.int8([[3, 4, 99]]), "other.h5", {"_FillValue": np.int8(99), "scale_factor": 4.0})
    hs.to_hdf(path, "x", hs.open_array(other, "x"), append_axis=0)
    assert decoded(path) == [*VALUES, [12, 16, None]]


def test_a_data_array_keeps_its_attributes_and_its_units_are_checked(tmp_path):
    arrays = {
        "x": xr.DataArray(ELEMENTS, attrs=PACKED).chunk(),
        "t": xr.DataArray([1.0], attrs={"units": "s"}),
    }
    hs.to_hdf(path := tmp_path / "a.h5", arrays, append_axis=0)
    with pytest.raises(ValueError, match="another units"):
        hs.to_hdf(path, "t", xr.DataArray([2.0], attrs={"units": "ms"}), append_axis=0)
    hs.to_hdf(path, "t", xr.DataArray([2.0], attrs={"units": "second"}), append_axis=0)
    assert (decoded(path), decoded(path, "t")) == (VALUES, [1, 2])


def test_unpacked_values_are_not_scaled_twice(tmp_path):
    values = np.array(VALUES, float)
    hs.to_hdf(path := tmp_path / "a.h5", "x", values, attrs=PACKED)
    np.testing.assert_array_equal(np.array(decoded(path), float), values)
    array = xr.DataArray(values, attrs=PACKED, name="y")
    for save in lambda: hs.to_hdf(path, "y", array), lambda: hs.to_netcdf(array, path):
        with pytest.raises(ValueError, match=r"'/y'.*may be unpacked already"):
            save()


def test_appended_values_mean_the_same_whatever_their_type(tmp_path):
    hs.to_hdf(path := tmp_path / "a.h5", "x", np.float32([1]), append_axis=0, attrs={"scale_factor": 0.25})
    for dtype in "f2", "f4", ">f8":
        hs.to_hdf(path, "x", np.array([30], dtype), append_axis=0)
    assert decoded(path) == [1, 30, 30, 30]
    hs.to_hdf(path, "y", ELEMENTS, attrs=PACKED, append_axis=0)
    with pytest.raises(TypeError, match="may or may not be"):
        hs.to_hdf(path, "y", ELEMENTS, append_axis=0)


@pytest.mark.parametrize(
    ("old", "attrs", "new", "message"),
    [
        (np.uint8([1]), {"_FillValue": np.uint8(255)}, np.uint8([255]), "255 would be stored as the fill"),
        (np.int16([1]), {"valid_max": np.int16(9)}, np.int16([10]), "10 is outside the valid range"),
        (np.array([True]), {}, [2], "2 does not fit bool"),
        (np.array([1], h5py.enum_dtype({"one": 1})), {}, np.uint8([2]), "2 is not a member"),
        (np.array([b"ab"]), {}, np.array(["a\0"], object), "would be cut"),
        (np.array([b"ab"]), {}, np.array([None]), "None is not text"),
        (np.array(["a"], h5py.string_dtype()), {}, ["a\0b"], "would be cut"),
        (np.int8([1]), {}, np.ma.masked_all(1, "i1"), "no _FillValue"),
    ],
)
def test_appended_values_are_checked_whatever_their_type(write, old, attrs, new, message):
    before = (path := write(old, attrs=attrs, maxshape=(None,))).read_bytes()
    with pytest.raises(ValueError, match=message):
        hs.to_hdf(path, "x", new, append_axis=0)
    assert path.read_bytes() == before


def test_masks_survive(write, tmp_path):
    masked = hs.from_hdf(write(ELEMENTS, attrs=PACKED), "x", mask=True, chunks=1)
    row = np.ma.masked_less([-1, 4, 5], 0)
    arrays = {
        "reduced": masked.max(axis=0),
        "unannounced": da.from_array(row.data, 1).map_blocks(np.ma.masked_less, 0, meta=row.data),
        "listed": [np.ma.masked, 4, 5],
    }
    hs.to_hdf(path := tmp_path / "a.h5", arrays | {"nested": [[row], (row,)], "lazy": [masked[1]]})
    dask.compute(hs.to_hdf(path, "later", masked.max(axis=0), compute=False))
    hs.to_hdf(path, "nullable", pd.Series([None, 4, 5], dtype="Int64"))
    for name in *arrays, "later", "nullable":
        assert decoded(path, name) == [None, 4, 5], name
    assert (decoded(path, "nested"), decoded(path, "lazy")) == ([[[None, 4, 5]]] * 2, [[None, 4, 5]])


def test_a_data_frame_becomes_records(tmp_path):
    columns = {
        "id": [2**60 + 1, 2],
        "e": [0.5, np.nan],
        "kind": pd.Categorical(["ä", "b"]),
        "ok": [True, False],
    }
    table = pd.DataFrame(columns)
    hs.to_hdf(path := tmp_path / "a.h5", {"plain": table, "indexed": table.set_index("kind")})
    with h5py.File(path) as file:
        assert file["plain"][0].tolist() == (2**60 + 1, 0.5, "ä".encode(), True)
        assert file["indexed"].dtype.names == ("kind", "id", "e", "ok")
    hs.to_hdf(path, "holes", pd.DataFrame({"n": pd.array([1, None], "Int64")}))
    with h5py.File(path) as file:
        assert file["holes"]["n"].tolist() == [1, file["holes"].attrs["n:_FillValue"]]


def test_strings_that_are_not_utf8_keep_their_bytes(write, tmp_path):
    source = write(np.array([b"\xb0C"], h5py.string_dtype("ascii")))
    hs.to_hdf(path := tmp_path / "a.h5", "x", hs.open_array(source, "x"))
    with h5py.File(path) as file:
        assert file["x"][0] == b"\xb0C"


LOSSY = [hdf5plugin.Zfp(accuracy=1e-3), hdf5plugin.SZ3(absolute=1e-3), {"scaleoffset": 3}]
FIELD = np.random.default_rng(0).uniform(280, 290, (14, 18))


@pytest.mark.parametrize("options", LOSSY)
@pytest.mark.parametrize("hole", [None, np.ma.masked, np.nan])
def test_missing_values_pass_through_lossy_filters(tmp_path, options, hole):
    values = np.ma.array(FIELD, copy=True)
    if hole is not None:
        values[1, 1] = hole
    hs.to_hdf(path := tmp_path / "a.h5", "x", values, chunks=(8, 8), **options)
    with h5py.File(path) as file:
        np.testing.assert_allclose(
            file["x"][:], values.filled(file["x"].attrs["_FillValue"]), atol=1e-3, rtol=0
        )


def test_scaleoffset_does_not_wrap_integers(tmp_path):
    hs.to_hdf(path := tmp_path / "a.h5", "x", np.arange(1, 201), scaleoffset=4, chunks=(100,))
    assert decoded(path) == list(range(1, 201))


@pytest.mark.parametrize("options", LOSSY)
def test_appended_rows_pass_through_a_lossy_filter_once(tmp_path, options):
    for rows in np.split(FIELD, 7):
        hs.to_hdf(tmp_path / "a.h5", "x", rows, chunks=(8, 8), append_axis=0, **options)
    hs.to_hdf(tmp_path / "a.h5", "once", FIELD[:8], chunks=(8, 8), **options)
    with h5py.File(tmp_path / "a.h5") as file:
        assert not np.array_equal(file["once"], FIELD[:8])
        np.testing.assert_array_equal(file["x"], np.concatenate([file["once"], FIELD[8:]]))
