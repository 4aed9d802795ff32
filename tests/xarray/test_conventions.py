"""Where the engine follows netCDF's conventions further than xarray's own do."""

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dask_hslab as hs


@pytest.fixture(params=["NETCDF4", "NETCDF3_CLASSIC"])
def stored(request, tmp_path):
    """Write the first elements of a variable, as they are."""

    def save(dtype, values, length=None, name="v", fill=None, **attributes):
        with netCDF4.Dataset(path := tmp_path / "a.nc", "w", format=request.param) as file:
            file.createDimension("x", length or len(values))
            variable = file.createVariable(name, dtype, "x", fill_value=fill)
            variable[: len(values)] = values
            variable.setncatts(attributes)
        return path

    return save


def masked_by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].tolist()


@pytest.mark.parametrize(
    ("dtype", "attributes"), [("f4", {}), ("f8", {"missing_value": 7.0}), ("i2", {"scale_factor": 0.5})]
)
def test_what_was_never_written_is_missing_in_a_copy_too(stored, tmp_path, dtype, attributes):
    path = stored(dtype, [2, 4], 3, **attributes)
    dataset = xr.load_dataset(path, engine="hslab")
    np.testing.assert_array_equal(dataset["v"], np.array(masked_by_netcdf4(path), float))
    assert dataset["v"].isnull().values.tolist() == [False, False, True]
    dataset.to_netcdf(tmp_path / "copy.nc")
    assert masked_by_netcdf4(tmp_path / "copy.nc") == masked_by_netcdf4(path)
    assert xr.load_dataset(path, engine="hslab", mask_and_scale=False)["v"].notnull().all()


def test_plain_integers_stay_integers(stored):
    assert xr.load_dataarray(stored("i4", [2], 2), engine="hslab").dtype == "i4"


@pytest.mark.parametrize("chunks", [None, 1])
@pytest.mark.parametrize("dtype", ["i4", "f8"])
@pytest.mark.parametrize("fill", [None, -1])
@pytest.mark.parametrize(
    ("units", "calendar", "number", "expected"),
    [
        ("days since 2015-01-01", "standard", 5, np.datetime64("2015-01-06")),
        ("days since 0001-01-01", "proleptic_gregorian", 730119, np.datetime64("2000-01-01")),
        ("days since 2015-01-01", "noleap", 5, cftime.DatetimeNoLeap(2015, 1, 6)),
    ],
)
@pytest.mark.filterwarnings("ignore:The specified chunks")
def test_missing_times_are_missing(stored, dtype, fill, chunks, units, calendar, number, expected):
    path = stored(dtype, [number], 2, fill=fill, units=units, calendar=calendar)
    first, second = xr.load_dataarray(path, engine="hslab", chunks=chunks).values
    assert first == expected and pd.isnull(second)


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("length", [3, 2000])
def test_each_block_of_dates_has_the_type_of_the_whole(stored, length):
    path = stored("f8", np.linspace(0, 200_000, length), units="days since 2015-01-01")
    times = xr.open_dataarray(path, engine="hslab")
    assert times.dtype == object and times[0].item() == cftime.DatetimeGregorian(2015, 1, 1)


def test_a_time_without_gaps_gets_no_fill_value(stored):
    time = xr.load_dataset(stored("i4", [1], name="x", units="days since 2015-01-01"), engine="hslab")["x"]
    assert "_FillValue" not in time.encoding and time.encoding["dtype"] == "i4"


def test_days_that_are_no_duration_have_nan_for_their_fill_value(stored):
    path = stored("i2", [3], 2, fill=-1, units="days")
    np.testing.assert_array_equal(
        xr.load_dataarray(path, engine="hslab", decode_timedelta=False), [3, np.nan]
    )
    assert xr.load_dataarray(path, engine="hslab", decode_timedelta=True).isnull().values.tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        ("seconds since 2021-03-04 07:00:00 0:00", "2021-03-04T07:00:02"),
        ("weeks since 2021-3-4", "2021-03-18"),
    ],
)
def test_times_in_the_spellings_of_udunits(stored, tmp_path, units, expected):
    path = stored("i2", [2], name="x", units=units)
    dataset = xr.load_dataset(path, engine="hslab")
    dataset.to_netcdf(tmp_path / "copy.nc")
    for each in dataset, xr.load_dataset(tmp_path / "copy.nc", engine="netcdf4"), hs.open_mfdataset(path):
        assert each["x"].values[0] == np.datetime64(expected)
    assert xr.load_dataset(path, engine="hslab", decode_times=False)["x"].attrs["units"] == units


@pytest.mark.parametrize("keep_packing", [True, False])
@pytest.mark.parametrize("save", [xr.Dataset.to_netcdf, hs.to_netcdf])
def test_a_packed_range_does_not_mask_a_copy(stored, tmp_path, save, keep_packing):
    ranges = {"valid_range": np.int16([0, 100]), "actual_range": np.int16([2, 4])}
    dataset = xr.load_dataset(stored("i2", [2, 4], fill=-1, add_offset=273.0, **ranges), engine="hslab")
    assert dataset["v"].attrs["actual_range"].tolist() == [275, 277]
    save(dataset if keep_packing else dataset.drop_encoding(), tmp_path / "copy.nc")
    assert masked_by_netcdf4(tmp_path / "copy.nc") == [275, 277]


@pytest.mark.parametrize("chunks", ["auto", {}, 1, None], ids=str)
@pytest.mark.parametrize("fill", [b"?", b""])
def test_characters_with_a_fill_value_open_with_any_chunks(stored, tmp_path, chunks, fill):
    path = stored("S1", np.array([b"a", b"b"]), 3, fill=fill)
    for joined, expected in (True, b"ab" + fill), (False, [b"a", b"b", fill]):
        dataset = xr.open_dataset(path, engine="hslab", chunks=chunks, concat_characters=joined)
        assert dataset["v"].values.tolist() == expected
    dataset.to_netcdf(tmp_path / "copy.nc")
    with netCDF4.Dataset(tmp_path / "copy.nc") as copy:
        assert copy["v"]._FillValue.rstrip(b"\0") == fill


@pytest.mark.parametrize("attributes", [{}, {"units": "days since 2000-01-01"}], ids=str)
def test_a_lazy_transpose_can_be_indexed_further(write, attributes):
    path = write(np.arange(24.0).reshape(2, 3, 4), attrs=attributes)
    lazy, loaded = xr.open_dataarray(path, engine="hslab"), xr.load_dataarray(path, engine="hslab")
    for pick in (lambda x: x.T[1, 2, 0], lambda x: x[1, [2, 0, 2]].T[::-1].T[0], lambda x: x[:, :0].T):
        xr.testing.assert_identical(pick(lazy).load(), pick(loaded))
