"""A netCDF file holds what was given, also where xarray's own would not."""

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from . import test_times
from .test_netcdf import days
from .test_values import file_with, read, vector


@pytest.mark.parametrize("text", [b"0123456789" * 6, b"ab"])
@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_lazy_scalar_strings_are_whole(tmp_path, form, text):
    label = xr.Variable((), np.array(text, "S60"), encoding={"_FillValue": b" "}).chunk()
    hs.to_netcdf(xr.Dataset({"label": label}), path := tmp_path / "a.nc", format=form)
    with netCDF4.Dataset(path) as file:
        assert (file["label"][:].tobytes(), file["label"]._FillValue) == (text.ljust(60, b"\0"), b" ")


@pytest.mark.parametrize("engine", ["hslab", "netcdf4"])
@pytest.mark.parametrize(
    ("units", "numbers"),
    [
        ("seconds since 1970-01-01", (1_600_000_000_000 + 1001 * np.arange(200)) / 1000),
        ("days since 1850-01-01", (1_440_000 + np.arange(200)) / 24),
        ("days since 2000-01-01", np.arange(-100, 100) / 10),
        ("hours since 1-1-1 00:00:0.0", 17_500_000 + 6.0 * np.arange(9)),
    ],
)
@pytest.mark.filterwarnings("ignore:Ambiguous reference date")
def test_times_keep_their_stored_numbers(tmp_path, engine, units, numbers):
    source = test_times.file_with(tmp_path / "a.nc", units, numbers)
    hs.to_netcdf(xr.load_dataset(source, engine=engine), path := tmp_path / "b.nc")
    assert test_times.stored(path)[0] == numbers.tolist()


@pytest.mark.slow
@given(st.lists(st.floats(-1e4, 1e5), min_size=1, max_size=5), st.sampled_from(["days", "hours", "seconds"]))
def test_any_floats_read_back_as_the_same_times(tmp_path, numbers, step):
    source = test_times.file_with(tmp_path / "a.nc", f"{step} since 1900-01-01", numbers)
    dataset = xr.load_dataset(source, engine="netcdf4")
    hs.to_netcdf(dataset, path := tmp_path / "b.nc")
    np.testing.assert_array_equal(xr.load_dataset(path, engine="netcdf4").time, dataset.time)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda dataset: dataset, "height member"),
        (lambda dataset: dataset.reset_coords("member"), "height"),
        (lambda dataset: dataset.drop_vars("member"), "height"),
        (lambda dataset: dataset.drop_vars("member").rename(height="level"), "level"),
    ],
)
def test_coordinates_names_what_the_dataset_has_now(tmp_path, change, named):
    vector([1.0, 2]).assign_coords(member=1, height=("n", [3, 4])).to_netcdf(path := tmp_path / "a.nc")
    dataset = change(xr.load_dataset(path))
    hs.to_netcdf(dataset, path)
    xr.testing.assert_identical(xr.load_dataset(path), dataset)
    assert dataset.v.encoding["coordinates"] == "height member"
    with netCDF4.Dataset(path) as file:
        assert file["v"].coordinates == named


def test_coordinates_of_a_group_above_stay_named(tmp_path):
    child = vector([1.0])
    child.v.encoding["coordinates"] = "lat gone"
    hs.to_netcdf(xr.DataTree.from_dict({"/": xr.Dataset({"lat": 5}), "g": child}), path := tmp_path / "a.nc")
    with netCDF4.Dataset(path) as file:
        assert file["g/v"].coordinates == "lat"


@pytest.mark.parametrize("how", ["hslab", "netcdf4", "many"])
@pytest.mark.parametrize("action", ["compress", "repack", "append"])
def test_a_valid_range_is_applied_before_it_is_dropped(tmp_path, how, action):
    packing = {"scale_factor": np.float32(0.01), "valid_range": np.int16([1, 100])}
    source = file_with(tmp_path / "a.nc", np.int16([0, 1, 100, 101]), **packing)
    dataset = hs.open_mfdataset([source]) if how == "many" else xr.load_dataset(source, engine=how)
    if action == "append":
        hs.to_netcdf(vector(np.zeros(0)), path := tmp_path / "b.nc", append_dim="n")
        hs.to_netcdf(dataset, path, append_dim="n")
    else:
        encoding = {"dtype": "i4", "scale_factor": 0.001, "_FillValue": -1} if action == "repack" else {}
        hs.to_netcdf(dataset, path := tmp_path / "b.nc", encoding={"v": encoding | {"zlib": True}})
    assert read(path) == [None, pytest.approx(0.01), pytest.approx(1), None]


def test_the_range_of_times_is_applied_as_they_get_other_units(tmp_path):
    source = file_with(tmp_path / "a.nc", np.float64([5, 99]), units="days since 2020-01-01", valid_max=5.0)
    encoding = {"v": {"units": "hours since 2020-01-01", "calendar": "proleptic_gregorian"}}
    hs.to_netcdf(xr.load_dataset(source), path := tmp_path / "b.nc", encoding=encoding)
    assert read(path) == [120, None]


def test_enums_are_appended_by_name(tmp_path):
    def weather(members, *numbers):
        kind = np.dtype("u1", metadata={"enum": members, "enum_name": "weather_t"})
        return xr.Dataset({"v": xr.Variable("n", np.uint8(numbers), encoding={"dtype": kind})})

    hs.to_netcdf(weather({"rain": 0, "snow": 1}, 0), path := tmp_path / "a.nc", append_dim="n")
    other = {"snow": 0, "rain": 1, "hail": 2}
    hs.to_netcdf(weather(other, 1, 0).chunk(1), path, append_dim="n")
    with pytest.raises(ValueError, match=r"'/v'.*means 'hail'"):
        hs.to_netcdf(weather(other, 2), path, append_dim="n")
    assert read(path) == [0, 0, 1]


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("options", [{"append_dim": "n"}, {"mode": "a"}])
def test_the_actual_range_of_old_values_is_removed(tmp_path, form, options):
    path = file_with(tmp_path / "a.nc", np.float32([1, 2]), form, actual_range=[1.0, 2], units="K")
    as_read = xr.load_dataset(path)
    hs.to_netcdf(as_read.copy(data={"v": [8.0, 9]}), path, **options)
    with netCDF4.Dataset(path) as file:
        assert (file["v"].ncattrs(), file["v"][-2:].tolist()) == (["units"], [8, 9])


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.filterwarnings("ignore:variable .* dask array with dtype=object", "ignore:String dimension")
def test_a_selection_of_no_times_is_saved(tmp_path, form, calendar, chunks):
    days(0, 3).to_netcdf(source := tmp_path / "a.nc", encoding={"time": {"calendar": calendar}})
    empty = xr.open_dataset(source, engine="hslab", chunks=chunks).isel(time=slice(0))
    hs.to_netcdf(empty, path := tmp_path / "b.nc", format=form)
    with netCDF4.Dataset(path) as file:
        assert (file["sst"].shape, file["time"].calendar, file["x"].size) == ((0, 5), calendar, 5)


def test_rows_of_any_length_and_records_are_saved_and_appended(tmp_path):
    rows = np.fromiter([[], np.int8([1]), [0.5, 2**20]], object)
    records = np.array([(1, b"abc", True)] * 3, [("n", ">i2"), ("word", "S3"), ("ok", "?")])
    dataset = xr.Dataset({"rows": ("n", rows), "records": ("n", records)})
    for _ in range(2):
        hs.to_netcdf(dataset, path := tmp_path / "a.nc", append_dim="n")
    with netCDF4.Dataset(path) as file:
        assert [row.tolist() for row in file["rows"][:]] == [[], [1], [0.5, 2**20]] * 2
        assert file["records"][:].tolist() == records.tolist() * 2


def test_groups_with_their_own_time_grow_apart_from_the_first_step_on(tmp_path):
    for day in 0, 1:
        hs.to_netcdf(days(day, 1), path := tmp_path / "a.nc", append_dim="time")
        hs.to_netcdf(days(100 + day, 1), path, group="gauge", append_dim="time")
        hs.to_netcdf(days(day, 1)[["sst"]].drop_vars("time"), path, group="bare", append_dim="time")
    np.testing.assert_array_equal(xr.load_dataset(path, group="gauge").time, days(100, 2).time)
    for engine in "netcdf4", "h5netcdf", "hslab":
        assert xr.load_dataset(path, group="bare", engine=engine).sst.shape == (2, 5)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("size", [3, 100_000])
def test_a_lazy_save_has_the_values_of_the_call(tmp_path, form, size):
    values, limits = np.ones(size), np.array([1.0, 2])
    later = hs.to_netcdf(vector(values, limits=limits), path := tmp_path / "a.nc", format=form, compute=False)
    values[:] = limits[:] = 7
    dask.compute(later)
    with netCDF4.Dataset(path) as file:
        assert (set(file["v"][:].tolist()), file["v"].limits.tolist()) == ({1}, [1, 2])
