"""The times that `to_netcdf` stores, with cftime and xarray as the readers."""

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

NOON = np.datetime64("2020-01-01T12", "ns")
HOUR = np.timedelta64(1, "h")


def series(*times, **attrs):
    return xr.Dataset({"v": ("time", np.ones(len(times)))}, {"time": ("time", np.array(times), attrs)})


def file_with(path, units, numbers, bounds=None, link="bounds", dtype="f8", **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("side", 2)
        file.createVariable("v", "f8", ("time",))[:] = np.ones(len(numbers))
        time = file.createVariable("time", dtype, ("time",))
        time.setncatts({"units": units, **attrs} | ({} if bounds is None else {link: "edges"}))
        time[:] = numbers
        if bounds is not None:
            file.createVariable("edges", "f8", ("time", "side"))[:] = bounds
    return path


def stored(path, name="time"):
    with netCDF4.Dataset(path) as file:
        return file[name][:].tolist(), getattr(file[name], "units", None)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("link", "shown"), [("bounds", False), ("climatology", True)])
def test_a_time_and_its_bounds_share_units(tmp_path, link, shown, lazy):
    dataset = series(NOON, NOON + 24 * HOUR, **{link: "edges"})
    dataset["edges"] = dataset.time + xr.DataArray([-12 * HOUR, 12 * HOUR], dims="side")
    dataset.edges.attrs, dataset.edges.encoding = {}, {"units": "days since 1900-01-01"}
    hs.to_netcdf(dataset.chunk() if lazy else dataset, path := tmp_path / "a.nc")
    units, hour = f"{'seconds' if lazy else 'hours'} since 2020-01-01 12:00:00", 3600 if lazy else 1
    assert stored(path) == ([0, 24 * hour], units)
    assert stored(path, "edges") == (
        [[-12 * hour, 12 * hour], [12 * hour, 36 * hour]],
        units if shown else None,
    )


@pytest.mark.parametrize("engine", ["hslab", "netcdf4"])
def test_bounds_that_were_not_decoded_follow_their_time(tmp_path, engine):
    first, second = (
        file_with(tmp_path / f"{year}.nc", f"days since {year}-01-01", [15], [[0, 31]], "climatology")
        for year in (2001, 2002)
    )
    dataset = xr.load_dataset(second, engine=engine)
    hs.to_netcdf(dataset, first, append_dim="time")
    assert stored(first, "edges")[0] == [[0, 31], [365, 396]]
    hs.to_netcdf(dataset, second, encoding={"time": {"units": "hours since 2001-12-31"}})
    assert stored(second, "edges")[0] == [[24, 32 * 24]]


def test_bounds_that_are_numbers_need_units(tmp_path):
    dataset = series(NOON, bounds="edges").assign(edges=(("time", "side"), [[0, 1]]))
    with pytest.raises(ValueError, match=r"'/edges'.*numbers without units"):
        hs.to_netcdf(dataset, tmp_path / "a.nc")


@pytest.mark.parametrize(
    ("nanoseconds", "step"),
    [
        ([0, 60 * 10**9], "minutes"),
        ([1, 1_001_000_000, 7_123_456_789], "seconds"),
        ([0, *(10**18 + np.arange(1, 99) * 1001000)], "microseconds"),
    ],
)
def test_chosen_units_are_exact_and_cftime_reads_them(tmp_path, nanoseconds, step):
    dataset = series(*NOON + np.array(nanoseconds, "m8[ns]"))
    hs.to_netcdf(dataset, path := tmp_path / "a.nc")
    numbers, units = stored(path)
    assert units == f"{step} since 2020-01-01 12:00:00"
    assert cftime.num2date(numbers, units)[0].isoformat() == "2020-01-01T12:00:00"
    xr.testing.assert_equal(xr.load_dataset(path, engine="netcdf4"), dataset)


def test_times_that_only_nanoseconds_hold_need_to_ask_for_them(tmp_path):
    dataset = series(NOON, NOON + np.timedelta64(10**18 + 1, "ns"))
    with pytest.raises(ValueError, match=r"'/time'.*finer than a microsecond"):
        hs.to_netcdf(dataset, path := tmp_path / "a.nc")
    encoding = {"units": "nanoseconds since 2020-01-01 12:00:00.000000001", "dtype": "i8"}
    hs.to_netcdf(dataset, path, encoding={"time": encoding})
    assert stored(path)[0] == [-1, 10**18]


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_missing_time_is_masked(tmp_path, lazy, form):
    array = xr.DataArray(np.array(["NaT", NOON], "M8[ns]"), name="when")
    hs.to_netcdf(array.chunk(1) if lazy else array, path := tmp_path / "a.nc", format=form)
    (missing, number), units = stored(path, "when")
    assert (missing, cftime.num2date(number, units).isoformat()) == (None, "2020-01-01T12:00:00")
    xr.testing.assert_equal(xr.load_dataarray(path, engine="netcdf4"), array)


def test_a_missing_date_of_another_calendar_is_saved_again(tmp_path):
    path = file_with(tmp_path / "a.nc", "days since 2000-01-01", [1], calendar="360_day")
    with netCDF4.Dataset(path, "a") as file:
        when = file.createVariable("when", "i4", ("side",))
        when.setncatts({"units": "days since 2000-02-30", "calendar": "360_day"})
        when[1] = 3
    for chunks in None, {}:
        hs.to_netcdf(xr.open_dataset(path, engine="hslab", chunks=chunks), path)
        assert stored(path, "when") == ([None, 3], "days since 2000-02-30")


@pytest.mark.parametrize("from_files", [False, True])
def test_the_first_append_leaves_room_for_finer_steps(tmp_path, from_files):
    times = NOON + np.array([0, 3600_000, 3601_001], "m8[ms]")
    for number, time in enumerate(times):
        part = series(time)
        if from_files and not number:
            part.to_netcdf(tmp_path / "part.nc")
            part = xr.load_dataset(tmp_path / "part.nc")
        hs.to_netcdf(part, path := tmp_path / "a.nc", append_dim="time")
    np.testing.assert_array_equal(xr.load_dataset(path).time, times)


@pytest.mark.parametrize(
    ("units", "number"),
    [
        ("sec since 2020-1-1", 43200),
        ("seconds since 2020-01-01 07:30:00 0:00", 16200),
        ("Hours after 2020-01-01T00:00:00Z", 12),
        ("hr since 2020-01-01 00:00 -6:00", 6),
        ("3 hours since 20200101", 4),
        ("weeks since 2019-12-18 12:00", 2),
        ("days since 1-1-1 12:00:00", 737426),
    ],
)
def test_every_spelling_of_units_is_appended_to_and_checked(tmp_path, units, number):
    path = file_with(tmp_path / "a.nc", units, [0], dtype="i4")
    with pytest.raises(ValueError, match="finer than the units"):
        hs.to_netcdf(series(NOON + np.timedelta64(1, "ms")), path, append_dim="time")
    hs.to_netcdf(series(NOON), path, append_dim="time")
    assert stored(path) == ([0, number], units)


def test_numbers_are_converted_or_taken_as_they_are(tmp_path):
    path = file_with(tmp_path / "a.nc", "months since 2000-01-01", [1])
    hs.to_netcdf(series(2, units="months since 2000-01-01"), path, append_dim="time")
    with pytest.raises(ValueError, match="cannot be counted in the units 'months"):
        hs.to_netcdf(series(NOON), path, append_dim="time")
    assert stored(path)[0] == [1, 2]
    file_with(path, "months since 2000-01-01", [1], calendar="360_day")
    hs.to_netcdf(series(45, units="d since 2000-02-01", calendar="360_day"), path, append_dim="time")
    with pytest.raises(ValueError, match="in the calendar 'noleap', not '360_day'"):
        hs.to_netcdf(series(9, units="days since 2001-01-01", calendar="noleap"), path, append_dim="time")
    assert stored(path)[0] == [1, 2.5]


@pytest.mark.parametrize(("old", "good", "bad"), [([0, 2], 3, [2, 1, -1]), ([5, 3], 2, [3, 4, 6])])
def test_appended_times_follow_the_files(tmp_path, old, good, bad):
    path = file_with(tmp_path / "a.nc", "hours since 2020-01-01 12:00", old)
    for hours in bad:
        with pytest.raises(ValueError, match=r"'/time'.*time 2020-01-01 1\d:00:00 does not follow"):
            hs.to_netcdf(series(NOON + good * HOUR, NOON + hours * HOUR), path, append_dim="time")
    with pytest.raises(ValueError, match='mode="w" replaces the file'):
        hs.to_netcdf(series(NOON + good * HOUR), path, append_dim="time", mode="w")
    hs.to_netcdf(series(NOON + good * HOUR), path, append_dim="time")
    assert stored(path)[0] == [*old, good]


def test_packed_times_are_not_rounded_to_their_step(tmp_path):
    path = file_with(tmp_path / "a.nc", "days since 2020-01-01", [0], dtype="i2", scale_factor=0.5)
    with pytest.raises(ValueError, match=r"finer than steps of 0\.5"):
        hs.to_netcdf(series(NOON + HOUR), path, append_dim="time")
    hs.to_netcdf(series(NOON), path, append_dim="time")
    assert stored(path)[0] == [0, 0.5]


def test_a_range_in_other_units_is_dropped(tmp_path):
    path = file_with(tmp_path / "a.nc", "days since 2020-01-01", [2], valid_max=5.0)
    hs.to_netcdf(xr.load_dataset(path), path, encoding={"time": {"units": "hours since 2020-01-01"}})
    assert stored(path)[0] == [48]


def test_units_that_are_too_coarse_for_a_new_file_get_finer(tmp_path):
    encoding = {"time": {"units": "days since 2020-01-01", "dtype": "i4"}}
    with pytest.warns(UserWarning, match="finer than 'days since"):
        hs.to_netcdf(series(NOON), path := tmp_path / "a.nc", encoding=encoding)
    assert stored(path) == ([12], "hours since 2020-01-01 00:00:00")
