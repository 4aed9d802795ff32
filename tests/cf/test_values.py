"""Masking, scaling and casting."""

import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..oracle import assert_same
from ..strategies import chain

NAN = np.nan


@pytest.mark.parametrize(
    ("values", "dtype", "attributes", "missing"),
    [
        ([0, 1, 2], "i2", {}, []),
        ([0, 1, 2], "i2", {"_FillValue": 1}, [1]),
        ([0, 1, 2, 3], "i2", {"_FillValue": 0, "missing_value": [2, 3]}, [0, 2, 3]),
        ([0, 1, 2], ">i4", {"missing-value-placeholder": 2}, [2]),
        ([0, 1, 2, 3], "i2", {"valid_range": [1, 2]}, [0, 3]),
        ([0, 1, 2, 3], "i2", {"valid_min": 0.5}, [0]),
        ([0, 1, 2, 3], "f4", {"valid_max": 2}, [3]),
        ([0, 200, 255], "u1", {"valid_range": [-5, 300]}, []),
        ([0, 200, 255], "u1", {"valid_range": [1, 300]}, [0]),
        ([1e20, 0.1, 1], "f4", {"missing_value": np.array([1e20, 0.1])}, [0, 1]),
        ([0.1, 0.2], "f4", {"valid_max": np.float64(0.1)}, [1]),
        ([np.inf, 1], "f4", {"_FillValue": np.float64(1e300)}, [0]),
        ([255, 241, 1], "u1", {"_FillValue": np.int16(-1), "missing_value": -9999}, []),
        ([1, 2], "i2", {"_FillValue": 1.5, "missing_value": NAN}, []),
        ([-1, 1], "i1", {"_FillValue": np.int16(255), "_Unsigned": "true"}, [0]),
        ([-1, -56, 1], "i1", {"valid_range": np.array([0, -6], "i1"), "_Unsigned": "true"}, [0]),
        ([2**63 - 1, 2**63 - 2], "i8", {"_FillValue": np.int64(2**63 - 1)}, [0]),
        ([NAN, -NAN, 1], "f8", {"_FillValue": NAN}, [0, 1]),
        ([NAN, -9, 1], "f8", {"_FillValue": -9, "valid_max": 5}, [1]),
        ([b"NA", b"x"], "S2", {"missing-value-placeholder": "NA"}, [0]),
        (["NA", "é"], h5py.string_dtype(), {"_FillValue": "é"}, [1]),
    ],
)
def test_what_is_missing(write, values, dtype, attributes, missing):
    path = write(np.array(values, dtype), attrs=attributes)
    stored = hs.open_array(path, "x").read()
    expected = np.ma.array(stored, mask=np.isin(range(len(values)), missing))
    assert_same(hs.open_array(path, "x", mask=True).read(), expected)
    assert_same(hs.from_hdf(path, "x", mask=True, chunks=1).compute(), expected)


def test_hdf5s_fill_value_is_missing_only_where_it_is_netcdfs_default(write, tmp_path):
    assert not hs.open_array(write([0, 5], fillvalue=5), "x", mask=True).read().mask.any()
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", 2)
        for dtype in "i1", "i2", "u4", "f4", "f8":
            file.createVariable(dtype, dtype, "t")[0] = 1
    for dtype in "i1", "i2", "u4", "f4", "f8":
        values = hs.open_array(tmp_path / "a.nc", dtype, mask=True).read()
        assert np.ma.getmaskarray(values).tolist() == [False, dtype != "i1"]


def test_a_placeholder_replaces_the_attributes(write):
    path = write([1, 2, 3, 4], attrs={"_FillValue": 1})
    assert hs.open_array(path, "x", placeholder=[2, 4]).read().tolist() == [1, None, 3, None]
    assert hs.open_array(path, "x", placeholder=0).read().tolist() == [1, 2, 3, 4]
    assert_same(hs.open_array(path, "x", placeholder=2, mask="nan").read(), np.array([1, NAN, 3, 4]))


@pytest.mark.parametrize(
    "attributes",
    [
        {"missing_value": "below -9e9x"},
        {"valid_range": [1, 2, 3]},
        {"valid_range": [5, 2]},
        {"scale_factor": "two", "add_offset": 5.0},
        {"add_offset": [1.0, 2.0]},
        {"_Unsigned": "maybe"},
        {"valid_range": np.float32([0, 10]), "scale_factor": 0.01},
    ],
    ids=str,
)
def test_an_unclear_attribute_is_an_error(write, attributes):
    path = write(np.int16([0, 1]), attrs=attributes)
    with pytest.raises(ValueError, match=f"data.h5.*{next(iter(attributes))}.*(placeholder=|scale=False)"):
        hs.open_array(path, "x", mask=True, scale=True)
    assert hs.open_array(path, "x").read().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"scale_factor": "0.5", "add_offset": np.bytes_(" 2.7e1f")}, [27, 77, 127]),
        ({"missing_value": "100, 200"}, [0, None, None]),
        ({"missing_value": "none", "valid_range": "1 150"}, [None, 100, None]),
        ({"add_offset": 32066.0, "valid_range": np.float32([-700, 32166.5])}, [32066, 32166, None]),
        ({"scale_factor": 0.01, "valid_range": np.float32([1, 30000])}, [None, 1, 2]),
    ],
    ids=str,
)
def test_attributes_of_unusual_types_are_applied(write, attributes, expected):
    path = write(np.int16([0, 100, 200]), attrs=attributes)
    assert hs.open_array(path, "x", mask=True, scale=True).read().tolist() == expected


@pytest.mark.parametrize("dtype", ["i2", "f4", "c8"])
@pytest.mark.parametrize("packing", [{}, {"scale_factor": 0.5}], ids=str)
def test_floats_hold_nan_beneath_their_mask(write, dtype, packing):
    path = write(np.array([-999, 2], dtype), attrs={"_FillValue": np.array(-999, dtype)} | packing)
    x = hs.from_hdf(path, "x", mask=True, scale=True, dtype="f8" if dtype == "i2" else None, chunks=1)
    assert x.compute().mask.tolist() == [True, False]
    for dropped in np.asarray(x), np.asarray(da.where(x != 0, x, x).compute()):
        assert np.isnan(dropped).tolist() == [True, False]


@pytest.mark.parametrize(
    ("dtype", "placeholder"),
    [
        ("u4", -1),
        ("i1", [0, 200]),
        ("i2", 1.5),
        ("i2", NAN),
        ("f4", 1e300),
        ("f4", "0"),
        ("S2", "N/A"),
        ("S2", 0),
    ],
)
def test_a_placeholder_that_the_type_cannot_hold_is_an_error(write, dtype, placeholder):
    with pytest.raises(ValueError, match=r"data\.h5.*cannot hold placeholder="):
        hs.open_array(write(np.zeros(2, dtype)), "x", placeholder=placeholder)


@pytest.mark.parametrize(
    ("fits", "unfit", "dtype"),
    [
        (65535, 70000, "u2"),
        (0, -5, "u8"),
        (np.uint64(2**63 - 1), np.uint64(2**63), "i8"),
        (127.9, 128.0, "i1"),
        (-(2.0**63), 2.0**63, "i8"),
        (1.0, NAN, "i4"),
        (np.inf, 1e300, "f4"),
        (1, 70000, "f2"),
        (1 + 0j, 1j, "f8"),
        (b"ab", b"abc", "S2"),
        (b"ab", b"abc", "U2"),
        (np.void((1,), "i4,"), np.void((300,), "i4,"), "i1,"),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_a_value_that_dtype_cannot_hold_is_an_error(write, fits, unfit, dtype):
    slab = hs.open_array(write(np.array([fits, unfit])), "x", dtype=dtype)
    assert_same(slab[:1].read(), np.array([fits]).astype(dtype))
    for read in slab.read, slab.to_dask().compute:
        with pytest.raises(ValueError, match=r"data\.h5.*does not fit"):
            read()


def test_a_netcdf_dimension_without_values_is_refused(tmp_path):
    xr.Dataset({"a": ("y", [1, 2, 3])}).to_netcdf(tmp_path / "a.nc", engine="netcdf4")
    with pytest.raises(ValueError, match="dimension without values"):
        hs.open_array(tmp_path / "a.nc", "y")


def test_masking_comes_before_casting(write):
    path = write([1.25, 1.5, NAN], attrs={"missing_value": [1.5, NAN]})
    assert_same(
        hs.open_array(path, "x", mask=True, dtype="i2").read(), np.ma.array([1, 0, 0], "i2", mask=[0, 1, 1])
    )


def test_dtype_str_decodes_fixed_length_strings(write):
    path = write(np.array(["é".encode(), b"abc", b"\xff"]))
    assert hs.from_hdf(path, "x", dtype=str, select=slice(2)).compute().tolist() == ["é", "abc"]
    with pytest.raises(ValueError, match=r"data\.h5.*UTF-8"):
        hs.open_array(path, "x", dtype=str).read()


NUMBERS = st.none() | st.builds(
    lambda kind, value: kind(value), st.sampled_from([np.float32, np.float64]), st.floats(0.001, 300)
)


@given(st.sampled_from(["i1", "u1", "i2", "u2", "i4", "f4", "f8"]), NUMBERS, NUMBERS, st.booleans())
def test_unpacking_equals_xarrays_bit_for_bit(write, dtype, factor, offset, unsigned):
    values = np.random.default_rng(0).integers(-30000, 30000, 500).astype(dtype)
    attributes = {"_FillValue": values[3], "scale_factor": factor, "add_offset": offset}
    # Not int32: xarray compares that with the placeholder after rounding it to float32.
    attributes |= {"_Unsigned": "true"} if unsigned and dtype in ("i1", "i2") else {}
    attributes = {name: value for name, value in attributes.items() if value is not None}
    expected = xr.decode_cf(xr.Dataset({"x": ("t", values, attributes)}))["x"].values
    assert_same(hs.open_array(write(values, attrs=attributes), "x", mask="nan", scale=True).read(), expected)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "before 4.4.1"])
def test_netcdfs_default_fill_is_missing_where_filling_is_off(tmp_path, write, kind):
    values = np.array([1, netCDF4.default_fillvals["f4"], 3], "f4")
    with netCDF4.Dataset(
        path := tmp_path / "a.nc", "w", format=kind if kind.isupper() else "NETCDF4"
    ) as file:
        file.createDimension("x", 3)
        file.createVariable("t", "f4", "x", fill_value=False)[:] = values
        file.createVariable("byte", "i1", "x", fill_value=False)[:] = [1, -127, 3]
    if not kind.isupper():
        with h5py.File(path, "r+") as file:
            for owner, name in (
                (file, "_NCProperties"),
                (file["t"], "_Netcdf4Coordinates"),
                (file["t"], "_Netcdf4Dimid"),
            ):
                owner.attrs.pop(name, None)
    assert hs.open_array(path, "t", mask=True).read().tolist() == [1, None, 3]
    assert hs.open_array(path, "byte", mask=True).read().tolist() == [1, -127, 3]
    assert hs.open_array(write(values), "x", mask=True).read().tolist() == values.tolist()


def test_a_range_of_the_scales_type_is_in_unpacked_units(write):
    attributes = {"scale_factor": np.float32(0.25), "valid_min": np.float32(-3), "valid_max": np.float32(40)}
    path = write(np.int16([8, 60, 112, 200]), attrs=attributes)
    assert hs.open_array(path, "x", mask=True, scale=True).read().tolist() == [2, 15, 28, None]
    assert hs.open_array(path, "x", mask=True).read().tolist() == [8, 60, 112, None]


@pytest.mark.slow
@given(
    st.sampled_from(["i1", "u1", "i2", "i8", "f4"]),
    st.sampled_from([0.25, -0.5, 3.0]),
    st.integers(-20, 20),
    st.integers(1, 60),
    st.sampled_from([True, "nan"]),
)
def test_an_unpacked_range_masks_what_unpacks_outside_it(write, dtype, factor, offset, reach, mask):
    values, bounds = (
        np.arange(-120, 120).astype(dtype),
        np.array([offset - reach - 0.3, offset + reach + 0.0]),
    )
    path = write(values, attrs={"scale_factor": factor, "add_offset": float(offset), "valid_range": bounds})
    expected = np.ma.masked_outside(values.astype("f8") * factor + offset, *bounds)
    actual = hs.open_array(path, "x", mask=mask, scale=True).read()
    assert_same(actual, expected if mask is True else expected.filled(NAN))


@pytest.mark.parametrize(
    "bounds", [{"valid_range": np.int16([0, 250])}, {"valid_min": 0, "valid_max": 250}], ids=str
)
def test_a_range_past_127_makes_bytes_unsigned(write, bounds):
    path = write(np.uint8([0, 127, 128, 250, 255]).view("i1"), attrs=bounds)
    assert hs.open_array(path, "x", mask=True, scale=True).read().tolist() == [0, 127, 128, 250, None]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [({"valid_range": np.int32([0, 65534])}, [1, 40000, None]), ({"valid_max": 65534}, [1, -25536, -1])],
    ids=str,
)
def test_a_range_from_zero_past_32767_makes_shorts_unsigned(write, bounds, expected):
    path = write(np.uint16([1, 40000, 65535]).view("i2"), attrs=bounds)
    assert hs.open_array(path, "x", mask=True, scale=True).read().tolist() == expected
    assert xr.open_dataarray(path, engine="hslab").values.tolist()[:2] == expected[:2]


@pytest.mark.slow
@given(st.data(), st.sampled_from(["i1", ">i2", "u2", "i4", "u8", ">f4", "f8"]), NUMBERS, NUMBERS)
def test_the_kernels_unpacking_equals_numpys_bit_for_bit(write, only_direct, data, dtype, factor, offset):
    values = np.random.default_rng(0).integers(-300, 30000, (9, 11)).astype(dtype)
    attributes = {
        "_FillValue": values[0, 3],
        "missing_value": values[5, 5],
        "scale_factor": factor,
        "add_offset": offset,
    }
    attributes |= {"valid_max": np.sort(values, axis=None)[-9]} if data.draw(st.booleans()) else {}
    attributes = {name: value for name, value in attributes.items() if value is not None}
    storage = data.draw(
        st.sampled_from([{}, {"chunks": (4, 5)}, {"chunks": (4, 11), "shuffle": True, "compression": 1}])
    )
    slab = hs.open_array(write(values, attrs=attributes, **storage), "x", mask="nan", scale=True)
    (encoding,), stored = slab._view.conversion.encodings, values.astype(values.dtype.newbyteorder("="))
    assert slab._view.conversion.unpacker(stored.dtype)
    expected = np.where(encoding.missing(stored), NAN, encoding.unpack(stored.copy()).astype(slab.dtype))
    slab, expected = chain(data, slab, expected, longest=1)
    assert_same(slab.read(), expected)


def test_scale_alone_gives_nan_for_what_is_missing(write):
    path = write(np.int16([-999, 2]), attrs={"_FillValue": np.int16(-999), "scale_factor": 0.5})
    assert_same(hs.open_array(path, "x", scale=True).read(), np.array([NAN, 1]))
    assert_same(hs.from_hdf(path, "x", scale=True).compute(), np.array([NAN, 1]))
    assert_same(hs.open_array(path, "x", scale=True, mask=False).read(), np.array([-499.5, 1]))
    with pytest.raises(ValueError, match=r"data\.h5.*mask=True"):
        hs.open_array(path, "x", scale=True, dtype="i4")


@pytest.mark.parametrize("values", [np.array([2**62 + 1]), np.array([b"text"])])
def test_scale_leaves_alone_what_is_neither_packed_nor_missing(write, values):
    assert_same(hs.open_array(write(values), "x", scale=True).read(), values)
