"""The table of attributes, and units by their meaning."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from dask_hslab.cf.attributes import Kind, differing, kind_of, linked_variables, same_meaning
from dask_hslab.cf.units import time_units


@pytest.mark.parametrize(
    ("name", "ours", "theirs", "same"),
    [
        ("units", "m s-1", np.bytes_("m s**-1"), True),
        ("units", "K", "Kelvin", True),
        ("units", "psu", np.array(["psu"], object), True),
        ("units", "psu", "(0 - 1)", False),
        ("units", "K", "degC", False),
        ("units", "m", "km", False),
        ("units", "s", "Hz", False),
        ("units", "1", None, False),
        ("units", "kg kg-1", "kg/kg", True),
        ("units", "g kg**-1", "mg/g", True),
        ("units", "kg kg-1", "mol mol-1", False),
        ("units", "m3 m-3", "kg kg-1", False),
        ("units", "m^3/m^3", "L L-1", True),
        ("units", "J kg-1", "m2 s-2", True),
        ("units", "Hz", "s-1", True),
        ("units", "Hz", "rad s-1", False),
        ("units", "W m-2 sr-1", "W m-2", False),
        ("units", "days since 2000-1-1", "d since 2000-01-01T00:00:00Z", True),
        ("units", "days since 2000-02-30", "days since 2000-03-01", False),
        ("units", "days since 2000-01-01", "days", False),
        ("calendar", "Gregorian", None, True),
        ("calendar", "standard", "proleptic_gregorian", False),
        ("flag_values", np.int8([1, 2]), [1.0, 2.0], True),
        ("flag_values", [1, 2], [2, 1], False),
        ("flag_meanings", "land  sea", ["land", "sea"], True),
        ("positive", "Up", "up", True),
        ("scale_factor", np.float32(1), None, True),
        ("_FillValue", np.float32("nan"), np.nan, True),
        ("_FillValue", np.float32(1e20), 1e20, False),
        ("_Encoding", "UTF8", "utf-8", True),
        ("standard_parallel", np.float32(33.3), 33.3, True),
        ("standard_parallel", 33.3, 33.31, False),
    ],
)
def test_same_meaning(name, ours, theirs, same):
    ours, theirs = ({} if value is None else {name: value} for value in (ours, theirs))
    assert same_meaning(name, ours, theirs) == same_meaning(name, theirs, ours) == same
    assert differing(ours, theirs, kind_of(name)) == ([] if same else [name])


def test_kinds_and_links():
    assert kind_of("_QuantizeBitRoundNumberOfSignificantBits") is Kind.PAST_LOSS
    assert kind_of("history") is Kind.DESCRIPTION
    attributes = {"formula_terms": "a: hyam b:hybm", "coordinates": b"lat lon", "climatology": "spans"}
    assert linked_variables(attributes) == ["spans", "lat", "lon", "hyam", "hybm"]
    assert linked_variables(attributes, "bounds", "climatology") == ["spans"]


def test_usual_units_need_no_udunits():
    code = (
        "import sys; from dask_hslab.cf.units import *\n"
        "assert same_units('K', 'K') and time_units('sec since 2000-1-1') and not time_units('m s-1')\n"
        "assert 'cf_units' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("units", "one"),
    [
        ("sec since 2000-01-01", "2000-01-01T00:00:01"),
        ("seconds since 2000-1-1 12:00:00 0:00", "2000-01-01T12:00:01"),
        ("hours since 2000-01-01 12:00 6:00", "2000-01-01T07:00:00"),
        ("hours since 2000-01-01 6:00", "2000-01-01T07:00:00"),
        ("hr since 2000-01-01 00:00:00 -6", "2000-01-01T07:00:00"),
        ("Hours Since 2000-01-01 00:00:00.0 +530", "1999-12-31T19:30:00"),
        ("h since 2000-01-01 00:00:00 UTC+0530", "1999-12-31T19:30:00"),
        ("minutes after 2000-01-01T12Z", "2000-01-01T12:01:00"),
        ("days @ 2000-01-01 12", "2000-01-02T12:00:00"),
        ("d since 20000101T1230", "2000-01-02T12:30:00"),
        ("days since 2000", "2000-01-02T00:00:00"),
        ("ms since 2000-01-01_01:02:03.25", "2000-01-01T01:02:03.251000"),
        ("us since 2000-01-01", "2000-01-01T00:00:00.000001"),
        ("weeks since 2000-01-01", "2000-01-08T00:00:00"),
        ("0.25 day since 2000-01-01", "2000-01-01T06:00:00"),
    ],
)
def test_xarray_reads_every_spelling(units, one, calendar):
    read = time_units(units)
    stored = xr.Dataset({"t": ((), read.multiple, {"units": read.text, "calendar": calendar})})
    decoded = xr.decode_cf(stored)["t"].values[()]
    assert np.datetime64(decoded if calendar == "standard" else decoded.isoformat()) == np.datetime64(one)


def test_other_units_are_left_alone():
    for units in ("days since 1-1-1 0:0:0", "months since 2000-01-01", "days since the start"):
        assert time_units(units).text == units
    for units in (
        "days",
        "K @ 273.15",
        "days after sowing",
        "Counts Since Reset",
        "metres from 2000-01-01",
        "",
    ):
        assert time_units(units) is None
