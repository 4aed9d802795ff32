"""Archives of other shapes than a file a day, and xarray's arguments."""

import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dask_hslab as hs
from dask_hslab.read.graph import view_of_array

pytestmark = pytest.mark.usefixtures("in_scratch")
MINIMAL = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}


def field(year, name="tas", steps=2, lat=(10.0, 20.0), **scalars):
    values = np.random.default_rng([year, ord(name[1]), *map(int, scalars.values())]).random(
        (steps, len(lat))
    )
    coordinates = {"time": xr.date_range(str(year), periods=steps), "lat": list(lat), **scalars}
    return xr.Dataset({name: (("time", "lat"), values)}, coordinates)


def saved(datasets):
    paths = [f"{len(os.listdir()) + number:02}.nc" for number in range(len(datasets))]
    xr.save_mfdataset(datasets, paths, engine="netcdf4")
    return paths


def assert_identical(ours, theirs):
    xr.testing.assert_identical(ours.compute(), theirs.compute())


@pytest.fixture(params=["files", "index", "preprocess"])
def open_all(request):
    def opened(paths, **options):
        if request.param == "index":
            hs.save_index(paths, "all.hslab", **options)
            return hs.open_mfdataset("all.hslab")
        return hs.open_mfdataset(
            paths, preprocess=xr.Dataset.copy if request.param == "preprocess" else None, **options
        )

    return opened


def test_variables_by_years_with_one_year_missing_and_a_fixed_field(open_all):
    height = xr.Dataset({"orog": ("lat", [3, 4])}, {"lat": [10.0, 20.0]})
    parts = [height, field(2001), field(2000, "pr"), field(2000)]
    expected = xr.merge(parts, join="outer", compat="no_conflicts")
    assert_identical(open_all(saved(parts)), expected.assign(orog=height.orog))


def test_a_scalar_level_for_each_file_of_each_year(open_all):
    parts = [[field(year, level=level) for year in (2000, 2001)] for level in (500, 850)]
    expected = xr.concat(
        [xr.concat(row, "time", data_vars="minimal") for row in parts], "level", data_vars="all"
    )
    assert_identical(open_all(saved([*parts[1], *parts[0]])), expected)


@pytest.mark.parametrize(
    "member",
    [
        "member",
        pd.Index(["r1", "r2"], name="member"),
        xr.DataArray(pd.to_datetime(["2020", "2021"]), dims="run"),
    ],
    ids=["name", "index", "dates"],
)
def test_members_by_years_go_as_they_are_listed(open_all, member):
    parts = [[field(year) + shift for year in (2001, 2000)] for shift in (0, 1)]
    expected = xr.combine_nested(parts, [member, "time"], **MINIMAL | {"data_vars": None})
    assert_identical(open_all(list(map(saved, parts)), concat_dim=[member, "time"]), expected)


def test_two_new_dimensions_are_in_xarrays_order(open_all):
    parts = [[field(2000) + 10 * row + column for column in range(3)] for row in range(2)]
    expected = xr.combine_nested(parts, ["model", "run"], **MINIMAL | {"data_vars": None})
    assert_identical(open_all(list(map(saved, parts)), concat_dim=["model", "run"]), expected)


def test_files_without_a_coordinate_follow_those_with_their_variables(open_all):
    parts = [xr.Dataset({name: ("t", [value, 0.5])}) for value in (1, 2) for name in "ab"]
    for part in parts:
        part.encoding["unlimited_dims"] = {"t"}
    assert_identical(open_all(saved(parts)), xr.Dataset(dict.fromkeys("ab", ("t", [1, 0.5, 2, 0.5]))))


def test_a_step_out_of_order_leaves_the_files_sorted(open_all):
    parts = [field(2001, steps=3).isel(time=[0, 2, 1]), field(2000, steps=3)]
    assert_identical(open_all(saved(parts)), xr.concat(parts[::-1], "time", data_vars="minimal"))


@pytest.mark.parametrize("lat", [np.array([10.1, 20.2]) + 4e-15, np.float32([10.1, 20.2]).astype("f8")])
def test_round_off_is_no_difference(open_all, lat):
    dataset = open_all(saved([field(2000, lat=(10.1, 20.2)), field(2001, lat=lat)]))
    assert (dataset.lat.values.tolist(), int(dataset.tas.count())) == ([10.1, 20.2], 8)


def test_a_missing_tile_is_an_error(open_all):
    paths = saved([field(2000), field(2001), field(2000, lat=(30.0, 40.0))])
    with pytest.raises(ValueError, match="do not cover all combinations"):
        open_all(paths)


@pytest.mark.parametrize(
    ("parts", "advice", "options", "check"),
    [
        (
            [field(2000), field(2000, steps=3)],
            "combine=\"nested\" and concat_dim='time'",
            {"combine": "nested", "concat_dim": "time"},
            lambda dataset: dataset.tas.count() == 10,
        ),
        (
            [field(2000, height=2), field(2001, height=10)],
            'coords="different"',
            {"coords": "different"},
            lambda dataset: dataset.height.values.tolist() == [2, 2, 10, 10],
        ),
        (
            [field(2000), field(2000, "pr", lat=(15.0, 25.0))],
            'join="outer"',
            {"join": "outer"},
            lambda dataset: dataset.lat.values.tolist() == [10, 15, 20, 25],
        ),
        (
            [field(2000), field(2000, "pr").assign_coords(time=field(2000).time + np.timedelta64(1, "h"))],
            'join="outer"',
            {"join": "outer"},
            lambda dataset: dataset.sizes["time"] == dataset.pr.count() == dataset.tas.count() == 4,
        ),
        (
            [field(2000), field(2001, lat=(10.5, 20.5))],
            '"override"',
            {"join": "override"},
            lambda dataset: dataset.tas.shape == (4, 2) and dataset.tas.count() == 8,
        ),
    ],
)
def test_the_advice_of_an_error_leads_to_the_dataset(parts, advice, options, check):
    for part in parts:
        part.encoding["unlimited_dims"] = {"time"}
    paths = saved(parts)
    with pytest.raises(ValueError, match=advice):
        hs.open_mfdataset(paths)
    assert check(hs.open_mfdataset(paths, **options).compute())


@pytest.mark.parametrize("data_vars", ["minimal", "all", "different", ["gain"]], ids=str)
@pytest.mark.parametrize(
    "combine", [{"combine": "by_coords"}, {"combine": "nested", "concat_dim": "time"}], ids=str
)
def test_options_mean_what_they_do_in_xarray(data_vars, combine):
    gains = (1.0, 1.0) if data_vars == "minimal" else (1.0, 2.0)
    paths = saved([field(2001 - n).assign(gain=gain, land=("lat", [0, 1])) for n, gain in enumerate(gains)])
    options = MINIMAL | combine | {"data_vars": data_vars, "compat": "equals", "engine": "netcdf4"}
    with xr.open_mfdataset(paths, **options) as expected:
        assert_identical(hs.open_mfdataset(paths, parallel=True, lock=False, **options), expected)


def test_options_of_other_engines_are_taken_if_they_change_nothing():
    paths = saved([field(2000), field(2001)])
    options = {"mode": "r", "format": "NETCDF4", "auto_complex": True, "chunked_array_type": "dask"}
    with xr.open_mfdataset(paths, engine="netcdf4", **options) as expected:
        assert_identical(hs.open_mfdataset(paths, **options), expected)
    with pytest.raises(ValueError, match="chunked_array_type='dask'"):
        hs.open_mfdataset(paths, chunked_array_type="cubed")


@pytest.mark.parametrize(
    "options",
    [{"combine_attrs": "drop_conflicts"}, {"combine": "by_coords"} | MINIMAL, {"data_vars": "all"}],
    ids=str,
)
def test_each_file_is_opened_once_whatever_the_options(options):
    paths = saved([field(year).assign(land=("lat", [0, 1])) for year in (2000, 2001)])
    opened = []
    for given in {}, options:
        before = hs.counters().files_opened
        assert hs.open_mfdataset(paths, **given).tas.shape == (4, 2)
        opened.append(hs.counters().files_opened - before)
    assert opened[0] == opened[1] >= len(paths)


def test_files_that_cannot_be_opened_may_be_left_out():
    paths = saved([field(2000), field(2001)])
    with open("02.nc", "w") as file:
        file.write("<html>")
    with pytest.warns(UserWarning, match=r"(02|absent)\.nc.*Ignoring") as warnings:
        dataset = hs.open_mfdataset(["0*.nc", "absent.nc"], errors="warn")
    assert len(warnings) == 2
    assert_identical(dataset, hs.open_mfdataset(paths))


KEEPING = {
    "select": lambda dataset: dataset[["tas"]].sel(lat=slice(15, None)).rename(tas="t"),
    "reverse": lambda dataset: dataset.isel(lat=slice(None, None, -1)).transpose("lat", "time"),
    "pick": lambda dataset: dataset.isel(lat=[2, 0, 2]),
    "point": lambda dataset: dataset.isel(lat=1),
    "expand": lambda dataset: dataset.isel(time=0).expand_dims("time").expand_dims(member=[7]),
}
COMPUTING = {
    "arithmetic": lambda dataset: dataset * 2 - dataset.mean("lat"),
    "rolling": lambda dataset: dataset.rolling(lat=2).sum(),
    "where": lambda dataset: dataset.where(dataset.tas > 0.5).astype("f4"),
    "load": lambda dataset: dataset.load(),
    "attributes": lambda dataset: dataset.assign(year=("time", [dataset.attrs["year"]] * 2)),
    "assign": lambda dataset: dataset.tas.__setitem__((0, 1), -1.0) or dataset.isel(lat=slice(2)),
}


@pytest.mark.parametrize("name", KEEPING | COMPUTING)
def test_preprocess(name):
    preprocess, lat = (KEEPING | COMPUTING)[name], (10.0, 20.0, 30.0)
    paths = saved([field(year, lat=lat).assign_attrs(year=year) for year in (2000, 2001, 2002)])
    expected = xr.concat([preprocess(xr.load_dataset(path)) for path in paths], "time", **MINIMAL)
    dataset = hs.open_mfdataset(paths[::-1], preprocess=preprocess)
    assert_identical(dataset, expected)
    if name in KEEPING and da.Array is da.core.Array:
        assert all(view_of_array(variable.data) for variable in dataset.data_vars.values())
