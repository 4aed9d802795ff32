"""A query sees what the values mean: masked, unpacked, and times as dates."""

import h5py
import numpy as np
import pytest

from dask_hslab import query


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("meanings") / "a.h5"
    with h5py.File(path, "w") as file:

        def add(name, values, **attributes):
            file[name] = values
            file[name].attrs.update(attributes)

        add("t", np.int16([10, -999, 30, 40]), _FillValue=np.int16(-999), scale_factor=0.5)
        # February 28 at 0:00 and at noon, February 29, and March 1
        add("time", [58, 58.5, 59, 60], units="days since 2020-01-01")
        add("model", [58, 58.5, 59, 60], units="days since 2020-01-01", calendar="noleap")
        add("bounds", [[0, 23], [24, 47], [48, 71], [72, 95]], units="hours since 2020-02-28")
        add("ticks", 1_600_000_000 * 10**9 + np.arange(-1, 3), units="nanoseconds since 1970-01-01")
        add("single", np.float32([0, 1 / 24, 2 / 24, 1]), units="days since 2020-01-01")
        add("months", [0, 1, 2, 3], units="months since 2020-01-01")
        add("year", [2009, 2010, 2011, 1998])
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0, 2]), ({"scale": False}, [0]), ({"mask": False}, [0, 1, 2]), ({"placeholder": 10}, [1, 2])],
)
def test_values_are_masked_and_unpacked_unless_told_otherwise(path, options, expected):
    assert query(path, "t < 20", **options).tolist() == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("time >= '2020-02-29'", [2, 3]),
        ("time > '2020-02-28'", [2, 3]),
        ("time > '2020-02-28 06:00'", [1, 2, 3]),
        ("time <= '2020-02-28'", [0, 1]),
        ("time < '2020-02-28T12:00'", [0]),
        ("time == '2020-02'", [0, 1, 2]),
        ("time != '2020-02-28'", [2, 3]),
        ("'2020-02-28' < time <= '2020-02'", [2]),
        ("time in ['2020-03-01', '2020-02-28 12:00', 59]", [1, 2, 3]),
        ("time >= 59", [2, 3]),
        ("model == '2020-03'", [2, 3]),
        ("bounds.max < '2020-03-01' and bounds[0] >= '2020-02-29'", [1]),
        ("ticks >= '2020-09-13 12:26:40'", [1, 2, 3]),
        ("single == '2020-01-01 01:00:00'", [1]),
        ("year > 2020-10", [2]),
        ("year == 2020 - 10 - 12", [3]),
    ],
)
def test_a_date_stands_for_its_whole_period(path, expression, expected):
    assert query(path, expression).tolist() == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        *((f"time >= {date}", "goes in quotes") for date in ("2020-10", "2020 - 10 - 12", "2020-02-01T06")),
        *((f"year >= {date}", "goes in quotes") for date in ("2020-10-12", "2020/10/12", "12/10/2020")),
        ("time in [2020-11]", "goes in quotes"),
        ("time > 'soon'", "no date"),
        ("time > '1-2-2020'", "could mean two"),
        ("model > '2020-02-29'", "'noleap' has no date"),
        ("months > '2020-02'", "days since"),
        ("time + 1 > '2020-02'", "dataset itself"),
        ("time > bounds[0]", "different units"),
    ],
)
def test_what_is_unclear_is_refused(path, expression, message):
    with pytest.raises(ValueError, match=rf"a\.h5.*{message}"):
        query(path, expression)
