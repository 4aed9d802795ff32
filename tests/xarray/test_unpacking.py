"""The kernel masks and unpacks in place of xarray, to the same bits."""

import warnings
from functools import cache

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_hslab.cf.attributes import PACKING, PLACEHOLDERS

from ..compare_xarray import without_unwritten

TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]
# Around the ends of each type, and where floats stop holding every integer.
EDGES = [0, 1, 3, -1, -128, 255, -9999, -32767, 65535, 2**24, 2**24 + 1, 2**31 - 1, 2**53 + 1, -(2**63) + 2]
FRACTIONS = [0.1, -0.0, 1e20, 9.969209968386869e36, 1e300, np.nan, np.inf]


@cache
def edges(dtype):
    with np.errstate(over="ignore"):
        values = np.array(EDGES).astype(dtype)
        return np.append(values, np.array(FRACTIONS).astype(dtype)) if dtype[0] == "f" else values


def elements(dtype):
    noise = np.random.default_rng(0).normal(0, 9000, 200).astype("f8" if dtype[0] == "f" else "i8")
    return np.concatenate([edges(dtype), edges(dtype) + 1, noise.astype(dtype)])


OPERANDS = st.builds(
    lambda kind, value: kind(value),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 0.25, -3]) | st.floats(-300, 300),
)


@st.composite
def variables(draw):
    """xarray compares after casting to floats, so the fill values are those that no neighbour rounds to."""
    values = elements(dtype := draw(st.sampled_from(TYPES)))
    fills = st.sampled_from([value for value in edges(dtype) if 0.5 < abs(float(value)) < 2**23])
    optional = {
        "_FillValue": fills | st.just(values.dtype.type(np.nan)) if dtype[0] == "f" else fills,
        "missing_value": fills | st.lists(fills, min_size=2, max_size=3).map(np.array),
        "scale_factor": OPERANDS,
        "add_offset": OPERANDS,
    }
    attributes = draw(st.fixed_dictionaries({}, optional=optional))
    if dtype in ("i1", "u1", "i2", "u2") and "missing_value" not in attributes and draw(st.booleans()):
        attributes["_Unsigned"] = draw(st.sampled_from(["true", "false"]))
    return values, attributes


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual, expected)
    assert actual.tobytes() == expected.tobytes()


def assert_same_items(actual, expected):
    assert {key: repr(value) for key, value in actual.items()} == {
        key: repr(value) for key, value in expected.items()
    }


@pytest.mark.slow
@settings(max_examples=settings().max_examples * 2)
@given(variables(), st.sampled_from([None, {}]))
def test_the_engine_gives_the_bits_of_h5netcdf(write, only_direct, variable, chunks):
    values, attributes = variable
    path = write(values, attrs=attributes, chunks=(128,))
    with warnings.catch_warnings(action="ignore"):
        expected = xr.load_dataarray(path, engine="h5netcdf", phony_dims="access", chunks=chunks)
    actual = xr.load_dataarray(path, engine="hslab", chunks=chunks)
    assert_same_bits(actual.values, expected.values)
    assert_same_items(actual.attrs, expected.attrs)
    for key in *PLACEHOLDERS, *PACKING:
        assert repr(actual.encoding.get(key)) == repr(expected.encoding.get(key))
    # Not by repr: h5py spells out the byte order of a native type.
    ours, theirs = actual.encoding["dtype"], expected.encoding["dtype"]
    assert (ours.str, ours.metadata) == (theirs.str, theirs.metadata)


def test_neighbours_of_a_fill_value_are_not_rounded_into_it(write):
    path = write(np.int64([2**53, 2**53 + 1]), attrs={"_FillValue": 2**53 + 1})
    assert xr.load_dataarray(path, engine="hslab").isnull().values.tolist() == [False, True]


PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(15)}


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes"),
    [
        ("i2", -32768, PACKED),
        ("i2", None, {"scale_factor": 0.1, "add_offset": 273.15, "missing_value": np.int16(3)}),
        ("i1", -1, PACKED | {"_Unsigned": "true"}),
        ("i4", -2147483647, PACKED),
        ("i8", -9999, {}),
        ("u1", 255, {"valid_range": np.array([0, 1], "u1")}),
        ("f4", 1e20, {"missing_value": np.float32(1e20)}),
        ("f4", np.nan, {"scale_factor": 2.0}),
    ],
)
def test_usual_variables_take_no_pass_of_xarrays(tmp_path, monkeypatch, dtype, fill, attributes):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as root:
        root.createDimension("x", 4)
        variable = root.createVariable("v", dtype, "x", fill_value=fill)
        variable[:3] = [1, 3, 100]
        variable.setncatts(attributes)
    expected = without_unwritten(xr.load_dataset(tmp_path / "a.nc", engine="netcdf4"))["v"]
    monkeypatch.delattr("xarray.coding.variables.lazy_elemwise_func")
    actual = xr.load_dataarray(tmp_path / "a.nc", engine="hslab")
    assert_same_bits(actual.values, expected.values)
    assert_same_items(actual.attrs, expected.attrs)
    assert actual.encoding["dtype"] == expected.encoding["dtype"]
    for key in ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"):
        assert repr(actual.encoding.get(key)) == repr(expected.encoding.get(key))


def test_masked_times_and_their_bounds_keep_every_digit(tmp_path):
    stamps = np.array([2**60 + 1, -1])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t"], file["edges"] = stamps, stamps
        file["t"].attrs.update(units="nanoseconds since 1970-01-01", bounds="edges", _FillValue=-1)
        file["edges"].attrs["_FillValue"] = -1
    dataset = xr.open_dataset(tmp_path / "a.h5", engine="hslab")
    for name in "t", "edges":
        np.testing.assert_array_equal(dataset[name].values, np.array([2**60 + 1, "NaT"], "M8[ns]"))


def test_mask_and_scale_for_each_variable(write):
    path = write(np.array([4], "i2"), attrs={"scale_factor": 0.5})
    for choice, expected in ({"x": False}, 4), ({"other": False}, 2), (False, 4):
        assert xr.open_dataarray(path, engine="hslab", mask_and_scale=choice).item() == expected
