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

from dask_hslab.cf.like_xarray import decoding_like_xarray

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


@cache
def numbers(*dtypes):
    return st.sampled_from([value for dtype in dtypes for value in edges(dtype)])


OPERANDS = st.builds(
    lambda kind, value: kind(value),
    st.sampled_from([np.float32, np.float64, np.float32, np.float64, np.int16]),
    st.sampled_from([1, 0.25, -3]) | st.floats(-300, 300),
)


@st.composite
def variables(draw):
    dtype = draw(st.sampled_from(TYPES))
    fills = numbers(dtype) | numbers(*TYPES)
    optional = {
        "_FillValue": fills,
        "missing_value": fills | st.lists(numbers(dtype), min_size=2, max_size=3).map(np.array),
        "scale_factor": OPERANDS,
        "add_offset": OPERANDS,
        "_Unsigned": st.sampled_from(["true", "false", "True"]),
        "valid_max": st.just(np.int8(1)),
    }
    return dtype, draw(st.fixed_dictionaries({}, optional=optional))


def outcome(load):
    """Return the loaded variable and xarray's warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        variable = load()["v"].variable
    return variable, [str(each.message) for each in caught if each.category is xr.SerializationWarning]


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual, expected)
    assert actual.tobytes() == expected.tobytes()


def assert_same_items(actual, expected):
    assert {key: repr(value) for key, value in actual.items()} == {
        key: repr(value) for key, value in expected.items()
    }


@settings(max_examples=settings().max_examples * 4)
@given(variables())
def test_what_is_not_declined_is_as_in_xarray(variable):
    values, attributes = elements(variable[0]), variable[1]
    decoding = decoding_like_xarray("v", values.dtype, attributes)
    if decoding is None:
        return
    dataset = xr.Dataset({"v": ("x", values, attributes)})
    expected, said = outcome(lambda: xr.decode_cf(dataset).load())
    missing = decoding.encoding.missing(values)
    actual = decoding.encoding.unpack(values.copy())
    if missing is not None:
        actual[missing] = np.nan
    assert decoding.dtype == expected.dtype
    assert_same_bits(actual, expected.values)
    assert_same_items(decoding.attributes, expected.attrs)
    assert_same_items(decoding.moved | {"dtype": values.dtype}, expected.encoding)
    assert list(decoding.warnings) == said


@given(variables(), st.sampled_from([None, {}]))
def test_the_engine_gives_the_bits_of_h5netcdf(write, only_direct, variable, chunks):
    values, attributes = elements(variable[0]), variable[1]
    path = write(values, attrs=attributes, chunks=(128,))

    def load(engine):
        return xr.load_dataset(path, engine=engine, phony_dims="access", chunks=chunks).rename(x="v")

    try:
        expected, said = outcome(lambda: load("h5netcdf"))
    except (TypeError, ValueError, KeyError, OverflowError):
        return  # see test_odd_attributes.py
    actual, we_said = outcome(lambda: load("hslab"))
    assert_same_bits(actual.values, expected.values)
    assert_same_items(actual.attrs, expected.attrs)
    assert_same_items(actual.encoding, expected.encoding)
    assert we_said == said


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
    expected = xr.load_dataarray(tmp_path / "a.nc", engine="netcdf4")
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
