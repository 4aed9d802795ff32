"""Attributes of odd types, and variables of odd types with any `chunks`."""

import warnings

import h5py
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

INTERPRETED = [
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "_Encoding", "dtype"),
    *("units", "calendar", "coordinates", "bounds", "grid_mapping", "cell_measures", "formula_terms"),
]
ODD = [
    "0.25",
    "a: b c:",
    ["a", "b"],
    3,
    np.nan,
    [1.5, 2],
    np.eye(2),
    True,
    h5py.Empty("f4"),
    np.zeros(1, "i2,f4"),
]
DATA = {
    "packed": (np.int16([1, 2]), {"add_offset": 1.0}),
    "times": (np.float64([1, 2]), {"units": "days since 2000-01-01"}),
    "text": (np.array([b"ab", b"c"]), {}),
}


@pytest.mark.parametrize("name", INTERPRETED)
def test_no_odd_attribute_ends_in_an_error_that_does_not_name_it(tmp_path, name):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for kind, (values, attributes) in DATA.items():
            for number, value in enumerate(ODD):
                file.create_dataset(f"{kind}{number}/x", data=values).attrs.update(attributes | {name: value})
                file[f"{kind}{number}"].attrs[name] = value
        groups = list(file)
    for group in groups:
        try:
            with warnings.catch_warnings(action="ignore"):
                dataset = xr.open_dataset(
                    path, engine="hslab", group=group, decode_coords="all", chunks={}
                ).load()
            assert dataset["x"].shape == (2,)
        except ValueError as error:
            assert name in str(error), group


def test_numbers_in_text_are_applied_and_saved_as_numbers(write, tmp_path):
    path = write(np.int16([4, -1]), attrs={"scale_factor": "0.25", "add_offset": 1.0, "missing_value": "-1"})
    dataset = xr.open_dataset(path, engine="hslab")
    assert dataset["x"].attrs == {}
    dataset.to_netcdf(tmp_path / "copy.nc")
    for x in dataset["x"], xr.load_dataarray(tmp_path / "copy.nc", engine="netcdf4"):
        np.testing.assert_array_equal(x, [2, np.nan])


def test_a_scale_that_is_no_number_is_an_error_with_ways_out(write):
    path = write(np.int16([4]), attrs={"scale_factor": "see table"})
    with pytest.raises(ValueError, match=r"data\.h5.*scale_factor='see table'.*mask_and_scale=False"):
        xr.open_dataset(path, engine="hslab")
    assert xr.open_dataset(path, engine="hslab", mask_and_scale={"x": False})["x"].item() == 4
    assert not xr.open_dataset(path, engine="hslab", drop_variables="x")


VARIABLES = {
    "strings": {"data": np.array([["a", "bc"]] * 3, object), "dtype": h5py.string_dtype()},
    "sequences": {"shape": (3,), "dtype": h5py.vlen_dtype("i4")},
    "references": {"shape": (3,), "dtype": h5py.ref_dtype},
    "records with text": {"shape": (3,), "dtype": [("a", "i4"), ("b", h5py.string_dtype())]},
    "characters": {"data": np.zeros((3, 4), "S1"), "chunks": (2, 2)},
    "arrays": {"shape": (3,), "dtype": ("f4", (2,)), "chunks": (2,)},
    "empty": {"shape": (0, 3), "dtype": "f4", "chunks": (2, 2), "maxshape": (None, 3)},
    "empty inside": {"shape": (3, 0, 2), "dtype": "f4"},
    "scalar": {"data": "text"},
    "chunk past the end": {"data": [1, 2], "chunks": (50,), "maxshape": (None,)},
    "360-day times": {"data": [1, 2, 3]},
}


@pytest.mark.parametrize("chunks", ["auto", {}, -1, 2], ids=str)
@pytest.mark.parametrize("kind", VARIABLES)
def test_any_variable_opens_with_any_chunks(tmp_path, kind, chunks):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        x = file.create_dataset("x", **VARIABLES[kind])
        x.attrs.update({"units": "days since 2000-01-01", "calendar": "360_day"} if "times" in kind else {})
    expected = xr.open_dataset(path, engine="hslab")["x"].values
    assert repr(hs.open_mfdataset(path, chunks=chunks)["x"].values.tolist()) == repr(expected.tolist())
    if chunks == "auto" and expected.dtype.hasobject and "times" not in kind:
        return  # xarray itself refuses that, after the engine has returned
    assert repr(xr.open_dataset(path, engine="hslab", chunks=chunks)["x"].values.tolist()) == repr(
        expected.tolist()
    )
