"""The ranges of `hs.copy`: longitudes and times are never guessed."""

import netCDF4
import numpy as np
import pytest

import dask_hslab as hs

from .test_copy import add, stored

EAST = {"units": "degrees_east"}
FROM_ZERO, ABOUT_ZERO = np.arange(0, 360, 30), np.arange(-180, 180, 30)


@pytest.fixture
def select(tmp_path):
    def select(name, values, attributes, labels):
        with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
            file.createDimension(name, len(values))
            add(file, name, (name,), values, attributes)
            add(file, "data", (name,), values)
        hs.copy(tmp_path / "in.nc", out := tmp_path / "out.nc", sel={name: labels}, mode="w")
        np.testing.assert_array_equal(stored(out, "data"), stored(out, name))
        return stored(out, name).tolist()

    return select


# For ranges on rising grids, these are the places that `cdo sellonlatbox` gives.
@pytest.mark.parametrize(
    ("grid", "labels", "expected"),
    [
        (FROM_ZERO, slice(-60, 30), [300, 330, 0, 30]),
        (FROM_ZERO, slice(330, 30), [330, 0, 30]),
        (FROM_ZERO, slice(170, -170), [180]),
        (FROM_ZERO, slice(-180, 180), list(FROM_ZERO)),
        (FROM_ZERO, slice(-100, -50), [270, 300]),
        (FROM_ZERO, [-60, 360], [300, 0]),
        (ABOUT_ZERO, slice(150, 240), [150, -180, -150, -120]),
        (ABOUT_ZERO, slice(330, 30), [-30, 0, 30]),
        (ABOUT_ZERO, slice(140, -140), [150, -180, -150]),
        (ABOUT_ZERO, slice(0, 360), list(ABOUT_ZERO)),
        (FROM_ZERO[::-1], slice(-60, 30), [30, 0, 330, 300]),
        (np.arange(0, 361, 30), slice(0, 30), [0, 30]),
        (np.arange(0, 361, 30), slice(-30, 30), [330, 360, 0, 30]),
        ([-60, -30, 0, 30, 60], slice(330, 30), [-30, 0, 30]),
        ([100, 130, 160, 190], slice(170, -170), [190]),
        ([300, 330, 0, 30], slice(-40, 10), [330, 0]),
        ([10, 350, 170, -20], slice(-30, 20), [10, 350, -20]),
        (np.float32([0.1, 120.1, 240.1, 359.9]), slice(-0.1, 0.1), np.float32([359.9, 0.1]).tolist()),
    ],
)
def test_longitudes_lie_on_a_circle(select, grid, labels, expected):
    assert select("x", grid, EAST, labels) == expected


@pytest.mark.parametrize(
    "attributes",
    [
        {"units": "degreeE"},
        {"units": "degrees", "standard_name": "longitude"},
        {"units": "degrees", "standard_name": "grid_longitude"},
        {"standard_name": "longitude"},
        {"units": "degree", "axis": "X"},
    ],
)
def test_each_sign_of_a_longitude(select, attributes):
    assert select("x", FROM_ZERO, attributes, slice(330, 30)) == [330, 0, 30]


def test_other_coordinates_lie_on_a_line(select):
    assert select("x", FROM_ZERO, {"units": "m", "axis": "X"}, slice(90, 30)) == [30, 60, 90]
    assert select("lat", [-30, 0, 30], {"units": "degrees"}, slice(90, 0)) == [0, 30]
    assert select("lon", FROM_ZERO, {}, slice(30, 90)) == [30, 60, 90]


@pytest.mark.parametrize(
    ("grid", "attributes", "labels", "message"),
    [
        (
            [100, 130, 160, 190],
            EAST,
            slice(170, 120),
            "write 120 to 170 for what lies between, or 170 to 480",
        ),
        ([100, 130, 160, 190], EAST, slice(330, 30), "either of two regions"),
        (FROM_ZERO[::-1], EAST, slice(330, 30), "either of two regions"),
        (FROM_ZERO, {}, slice(330, 30), "if this is a longitude"),
        (FROM_ZERO, {"units": "degrees"}, slice(-60, 30), "if this is a longitude"),
    ],
)
def test_a_range_that_could_be_two_regions_is_refused(select, grid, attributes, labels, message):
    with pytest.raises(ValueError, match=message):
        select("lon", grid, attributes, labels)


YEARLY = 15.0 + 365 * np.arange(400), {"units": "days since 0850-01-01", "calendar": "noleap"}
HOURLY = np.arange(9000), {"units": "hours since 2020-01-01"}
RECENT = 62_091 + 365 * np.arange(3), {"units": "days since 1850-01-01"}  # from 2020 on


@pytest.mark.parametrize(
    ("times", "labels", "count"),
    [
        (YEARLY, slice("900", "1100"), 201),  # no stored number lies between these
        (YEARLY, slice("0900-01", "1100"), 201),
        (YEARLY, slice("15", "745"), 3),  # nor do those years
        (HOURLY, slice("2020-01", "2020-12"), 8784),
        (HOURLY, slice("2020.0", "2021"), 2),
        (HOURLY, slice(2020, 2021), 2),
        (HOURLY, "20200131", 24),
        (HOURLY, slice("8990", "86400"), 10),
        (RECENT, slice("2020", None), 3),
    ],
)
def test_both_ends_of_a_range_of_times_are_read_alike(select, times, labels, count):
    assert len(select("time", *times, labels)) == count


@pytest.mark.parametrize(
    ("times", "labels", "message"),
    [
        (HOURLY, "2020", r"write 2020-01\.\.2020-12 for dates, or 2020\.0 for numbers"),
        (HOURLY, "2030", "could be dates or stored numbers"),
        (YEARLY, slice("700", "1200"), r"0700-01\.\.1200-12 for dates, or 700\.0\.\.1200\.0 for numbers"),
        (YEARLY, slice("900", None), r"0900-01\.\. for dates, or 900\.0\.\. for numbers"),
        (HOURLY, slice("2020-02", "3000.0"), "a date at one end and a stored number at the other"),
        (HOURLY, slice("spring", 3000), "'spring' is not a date"),
        (([1, 2], {"units": "months since 2020-01-01"}), "2020-02", "give stored numbers with a point"),
    ],
)
def test_times_that_could_be_either_are_refused(select, times, labels, message):
    with pytest.raises(ValueError, match=message):
        select("time", *times, labels)
