"""Files that differ in what gives their values meaning: each is converted, or the error names it."""

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr

import dask_hslab as hs

pytestmark = pytest.mark.usefixtures("in_scratch")


def write(path, time, units="days since 2000-01-01", calendar="standard", **variables):
    """Each variable is its stored values along time, and its attributes."""
    variables["time"] = (
        time,
        {"units": units, "calendar": calendar} | ({"bounds": "edges"} if "edges" in variables else {}),
    )
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        for name, (values, attributes) in variables.items():
            values, dimensions = np.asarray(values), ["time", f"{name}_axis"][: np.ndim(values)]
            if values.ndim == 2:
                file.createDimension(dimensions[1], values.shape[1])
            variable = file.createVariable(
                name, values.dtype, dimensions, fill_value=attributes.get("_FillValue")
            )
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})
            variable[...] = values
    return path


def two(first, second):
    return [write(f"{day}.nc", [day], v=each) for day, each in enumerate([first, second])]


@pytest.fixture(params=[None, xr.Dataset.copy], ids=["plain", "preprocess"])
def open_all(request):
    return lambda paths, **options: hs.open_mfdataset(paths, preprocess=request.param, **options)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("units", "K", "degC"),
        ("flag_meanings", "land sea", "sea land"),
        ("flag_values", np.int8([0, 1]), np.int8([1, 2])),
        ("longitude_of_central_meridian", 9.0, 15.0),
        ("positive", "up", "down"),
    ],
)
def test_another_meaning_is_an_error(open_all, name, ours, theirs):
    with pytest.raises(ValueError, match=rf"'/v' in .*1\.nc.*differ in {name}"):
        open_all(two(([1], {name: ours}), ([1], {name: theirs})))


def test_units_are_compared_by_meaning(open_all):
    assert open_all(two(([1], {"units": "m s-1"}), ([2], {"units": "m/s"}))).v.values.tolist() == [1, 2]


def test_strings_in_two_encodings_are_not_mixed():
    texts = [
        (np.frombuffer("ü".encode(name), "S1")[None], {"_Encoding": name}) for name in ("latin-1", "utf-8")
    ]
    with pytest.raises(ValueError, match="differ in _Encoding"):
        hs.open_mfdataset(two(*texts))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((np.int8([1]), {"dtype": "bool"}), (np.int8([5]), {}), [1, 5]),
        ((np.int16([-32767]), {}), (np.float32([0.5]), {}), [np.nan, 0.5]),
        ((np.float32([9.969209968386869e36]), {}), ([0.5], {}), [np.nan, 0.5]),
        ((np.uint8([200]), {}), (np.int8([-3]), {}), [200, -3]),
        ((np.int64([2**53]), {}), ([0.5], {}), [2**53, 0.5]),
    ],
)
def test_types_are_promoted(open_all, first, second, expected):
    np.testing.assert_array_equal(open_all(two(first, second)).v, expected)


def test_a_value_that_promotion_would_change_is_an_error(open_all):
    with pytest.raises(ValueError, match=r"0\.nc.*9007199254740993 would change in float64"):
        open_all(two(([2**53 + 1], {}), ([0.5], {}))).compute()


@pytest.mark.parametrize("offset", [0.0, 1000.0])
def test_a_copy_is_not_masked_by_the_first_files_range(open_all, offset):
    packed = {"scale_factor": 2.0, "_FillValue": np.int16(-1)}
    first = np.int16([4]), packed | {"add_offset": 0.0, "valid_max": np.int16(5)}
    second = np.int16([50]), packed | {"add_offset": offset, "valid_max": np.int16(60)}
    hs.to_netcdf(open_all(two(first, second)), "copy.nc")
    with netCDF4.Dataset("copy.nc") as file:
        assert file["v"][:].tolist() == [8, 100 + offset]


def test_times_keep_their_type_and_share_units_with_their_bounds(open_all):
    steps = np.arange(1, 144) / 144
    edges = np.stack([steps - 1 / 144, steps], axis=1), {}
    paths = [write(f"{day}.nc", steps, f"days since 2020-0{day}-01", edges=edges) for day in (1, 9)]
    dataset = open_all(paths)
    np.testing.assert_array_equal(
        dataset.time, np.concatenate([xr.load_dataset(each).time for each in paths])
    )
    hs.to_netcdf(dataset, "copy.nc")
    with netCDF4.Dataset("copy.nc") as file:
        time = file["time"]
        assert (time.dtype, getattr(file["edges"], "units", time.units)) == ("f8", time.units)
        assert cftime.num2date(time[143], time.units).isoformat() == "2020-09-01T00:10:00"


@pytest.mark.parametrize(
    "units", ["ms since 2000-01-01", "days since 20000101", "hours since 2000-01-01_06:00:00"]
)
def test_any_spelling_of_units(units):
    paths = [write("0.nc", [10], units), write("1.nc", [0], "days since 2100-01-01")]
    np.testing.assert_array_equal(
        hs.open_mfdataset(paths).time, [xr.load_dataset(each).time.values[0] for each in paths]
    )


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_an_archive_may_run_past_numpys_dates(open_all):
    paths = [write(f"{year}.nc", [0.5], f"days since {year}-01-01") for year in (2200, 2300)]
    assert [each.isoformat() for each in open_all(paths).time.values] == [
        f"{n}00-01-01T12:00:00" for n in (22, 23)
    ]


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_the_two_gregorian_calendars_agree_only_since_1582(open_all):
    def paths(year):
        calendars = "proleptic_gregorian", "gregorian"
        return [
            write(f"{year + n}.nc", [0], f"days since {year + n}-01-01", each)
            for n, each in enumerate(calendars)
        ]

    assert open_all(paths(2000)).time.dt.year.values.tolist() == [2000, 2001]
    with pytest.raises(ValueError, match=r"1002\.nc.*calendar"):
        open_all(paths(1001))


def test_bounds_keep_the_calendar_of_a_dropped_time():
    paths = [
        write(f"{n}.nc", [0], f"days since 18{n}0-01-01", "noleap", edges=([[365, 730]], {})) for n in (1, 2)
    ]
    edges = hs.open_mfdataset(paths, drop_variables="time").edges.values
    assert edges[:, 0].tolist() == [cftime.DatetimeNoLeap(year, 1, 1) for year in (1811, 1821)]
