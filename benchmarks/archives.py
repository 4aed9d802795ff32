"""Archives of other shapes against xarray with netcdf4, and an index against a copy converted to Zarr."""

import warnings
from functools import partial

import numpy as np
import xarray as xr

import dask_hslab as hs

from .harness import against, made, table
from .jobs import DAYS, FASTEST, GZIP, days, mean, same, structure
from .labs import many_datasets

MONTHS, VARIABLES, MEMBERS = 24, ("ua", "va", "ta", "hus"), range(4)
SHAPE = {"time": 30, "lat": 90, "lon": 180}
UNCHECKED = {key: FASTEST[key] for key in ("data_vars", "coords", "compat")} | {"engine": "netcdf4"}


def write_months(folder):
    """As in CMIP, a file holds one variable of one member. Only "ta" has more than the first member."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    grid = {"lat": np.arange(-89.0, 90, 2), "lon": np.arange(0.0, 360, 2)}
    climate = 250 + 40 * np.cos(np.radians(grid["lat"]))[:, None]
    attributes = {f"attribute_{number}": f"some words about the model, {number}" for number in range(30)}
    for name, member in {(name, 0) for name in VARIABLES} | {("ta", member) for member in MEMBERS}:
        for month in range(MONTHS):
            values = (climate + random.normal(0, 1, list(SHAPE.values()))).astype("f4")
            times = np.datetime64("2000-01-01") + month * SHAPE["time"] + np.arange(SHAPE["time"])
            dataset = xr.Dataset(
                {name: (list(SHAPE), values, {"units": "K"})}, {"time": times, **grid}, attributes
            )
            dataset.to_netcdf(
                folder / f"{name}_r{member}_{month:02}.nc",
                engine="netcdf4",
                encoding={name: GZIP, "time": {"units": "days since 1850-01-01", "dtype": "f8"}},
                unlimited_dims=["time"],
            )


def monthly(name, member):
    return sorted(made("cmip", write_months).glob(f"{name}_r{member}_*.nc"))


def mean_of(pick, open_dataset, *arguments, **options):
    with open_dataset(*arguments, **options) as dataset:
        return pick(dataset).mean("time").compute()


def against_netcdf4(pick, ours, theirs):
    """`ours` and `theirs` are the arguments of the two `open_mfdataset`."""
    return against(
        partial(mean_of, pick, hs.open_mfdataset, **ours),
        partial(mean_of, pick, xr.open_mfdataset, **UNCHECKED | theirs),
        same,
    )


def variables_by_months():
    nested = [monthly(name, 0) for name in VARIABLES]
    ours = {"paths": str(nested[0][0].with_name("*_r0_*.nc"))}
    theirs = {"paths": nested, "combine": "nested", "concat_dim": [None, "time"]}
    result = against_netcdf4(lambda dataset: dataset["ua"] * dataset["va"], ours, theirs)
    return f"{len(VARIABLES)} variables by {MONTHS} months: the mean of a product of two", result, "4x"


def members_by_months():
    nested = [monthly("ta", member) for member in MEMBERS]
    ours = {"paths": nested, "combine": "nested", "concat_dim": ["member", "time"]}
    result = against_netcdf4(lambda dataset: dataset["ta"], ours, ours | {"data_vars": ["ta"]})
    return f"{len(MEMBERS)} members by {MONTHS} months, nested: the mean", result, "4x"


def select_and_rename(dataset):
    return dataset[["sst"]].sel(lat=slice(-60, 60)).rename(sst="tos")


def preprocessed():
    ours = {"paths": days()[0], "preprocess": select_and_rename}
    result = against_netcdf4(lambda dataset: dataset["tos"], ours, ours | FASTEST)
    return "The daily files, with a `preprocess` that selects and renames: the mean", result, "3.5x"


def write_unlike_days(folder):
    """As a data service delivers them: each file has its own length, packing, origin of time and history."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    grid = {"lat": np.arange(-88.0, 90, 4), "lon": np.arange(0.0, 360, 4)}
    layouts = [GZIP | {"chunksizes": (1, 45, 90)}, GZIP | {"chunksizes": (1, 15, 30)}, {}]
    for day in range(DAYS):
        steps = 1 + day % 4
        times = np.datetime64("2021-01-01T00") + 24 * day + 6 * np.arange(steps)
        variables, encoding = {}, {}
        for number in range(8):
            values = random.normal(250 + number, 10, (steps, 45, 90))
            variables[f"v{number}"] = ("time", *grid), values, {"units": "K", "long_name": f"field {number}"}
            packing = {
                "scale_factor": np.ptp(values) / 65_000,
                "add_offset": (values.max() + values.min()) / 2,
            }
            encoding[f"v{number}"] = layouts[day % 3] | packing | {"dtype": "i2", "_FillValue": -32767}
        attributes = {
            f"attribute_{number}": f"some words about the product, {number}" for number in range(39)
        }
        attributes["history"] = f"day {day}: converted, regridded and checked\n" * 150
        xr.Dataset(variables, {"time": times, **grid}, attributes).to_netcdf(
            folder / f"{day:03}.nc", engine="netcdf4", encoding=encoding, unlimited_dims=["time"]
        )


def unlike_days():
    paths = sorted(made("unlike-days", write_unlike_days).glob("*.nc"))

    def check(ours, theirs):
        xr.testing.assert_equal(structure(ours), structure(theirs))
        xr.testing.assert_equal(ours["v7"][::50].compute(), theirs["v7"][::50].compute())
        theirs.close()

    ours = partial(hs.open_mfdataset, paths)
    result = against(ours, partial(xr.open_mfdataset, paths, engine="netcdf4", **FASTEST), check)
    return f"Open {len(paths)} files that differ in length, packing, origin of time and layout", result, "15x"


def converted_copy():
    paths, index = days()

    def convert(path):
        with xr.open_mfdataset(paths, engine="netcdf4", **FASTEST) as dataset:
            dataset.chunk(time=16).to_zarr(path, mode="w")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        copy = made("days.zarr", convert)
        result = against(lambda: mean(hs.open_mfdataset(index)), lambda: mean(xr.open_zarr(copy)), same, 7)
    return "The daily files through their index, against a copy in Zarr: the mean", result, "1.5x"


def run():
    parts = variables_by_months, members_by_months, unlike_days, preprocessed, converted_copy
    return table(("Job", "Result", "Target"), [*(part() for part in parts), many_datasets(2000)])
