"""Units of time, as every part of the library reads them."""

import cftime
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from dask_hslab.cf.clock import Clock, clock_of, recount

CALENDARS = st.sampled_from(["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"])
ORIGINS = st.builds("{}-{}-{} {}:30".format, *map(st.integers, (1, 1, 1, 0), (2500, 12, 4, 23)))
STEPS = st.sampled_from(["days", "hours", "seconds"])


@given(CALENDARS, STEPS, ORIGINS, ORIGINS, st.integers(0, 10**5))
def test_times_are_counted_as_cftime_counts_them(calendar, step, origin, other, number):
    units, target = f"{step} since {origin}", f"microseconds since {other}"
    clock, target_clock = (clock_of({"units": text, "calendar": calendar}) for text in (units, target))
    date = cftime.num2date(number, units, calendar)
    expected = cftime.date2num(date, target, calendar)
    assert recount(np.array([number]), clock, target_clock, np.dtype("i8"), "").tolist() == [expected]
    assert clock.date(number) == date
    assert np.array(clock.split(np.array([date]))).tolist() == [[number], [0]]
    assert clock.period(date.isoformat())[0] == number


def opened(tmp_path, origin, **options):
    time = "time", [0.0], {"units": f"seconds since {origin}"}
    xr.Dataset(coords={"time": time}).to_netcdf(tmp_path / "a.nc")
    return xr.load_dataset(tmp_path / "a.nc", engine="hslab", **options).time.values[0]


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("1-1-1970", "1970-01-01"),
        ("31/12/1999 23:00", "1999-12-31T23"),
        ("12-31-1999", "1999-12-31"),
        ("2000-01-01 06:00 PM", "2000-01-01T18"),
        ("2000-01-01 12:30:00 am", "2000-01-01T00:30"),
        ("2000/02/03", "2000-02-03"),
        ("03-Feb-2000 04:00:00", "2000-02-03T04"),
        ("February 3, 2000", "2000-02-03"),
        ("2000-01-01 00:00:00 (UTC)", "2000-01-01"),
    ],
)
def test_an_origin_is_the_same_to_the_engine_and_to_the_clock(tmp_path, origin, expected):
    assert opened(tmp_path, origin) == np.datetime64(expected)
    assert clock_of({"units": f"seconds since {origin}"}).origin == np.datetime64(expected, "ns").astype(int)


@pytest.mark.parametrize(
    "origin", ["1-2-2000", "2000-01-01 06:00 EST", "2000-01-01-06", "2000-01-01 13:00 PM", "197001", "launch"]
)
def test_an_unclear_origin_is_an_error(tmp_path, origin):
    with pytest.raises(ValueError, match=r"a\.nc.*cannot be read with certainty.*decode_times=False"):
        opened(tmp_path, origin)
    assert opened(tmp_path, origin, decode_times=False) == 0
    with pytest.raises(ValueError, match=r"t: .*with certainty"):
        Clock.of({"units": f"days since {origin}"}, "t")


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("2000", (0, 8784)),
        ("2000-12", (8040, 8784)),
        ("20000102", (24, 48)),
        ("2000-01-01T06:30", (6.5, 391 / 60)),
    ],
)
def test_a_date_is_a_period(date, expected):
    assert tuple(map(float, clock_of({"units": "hours since 2000-01-01"}).period(date))) == expected


def test_numpys_times_are_split_exactly():
    clock = Clock.of({"units": "weeks since 2000-01-01 00:00:00.000000001"}, "t")
    assert np.array(clock.split(np.array(["2000-01-15T00:00:00.000000003"], "M8[ns]"))).tolist() == [[2], [2]]
    hours = Clock.of({"units": "hours"}, "t", durations=True)
    assert np.array(hours.split(np.array([-90], "m8[m]"))).tolist() == [[-2], [1800 * 10**9]]
