"""Whole jobs on a year of daily netCDF files, against xarray with netcdf4 at its fastest settings."""

from functools import partial

import netCDF4
import numpy as np
import xarray as xr

import dask_hslab as hs

from .datasets import FIELD, with_land
from .harness import DATA, QUICK, made, milliseconds, race, table

DAYS = 60 if QUICK else 365
VARIABLES = "sst", "t2m", "skt"
GZIP = {"zlib": True, "shuffle": True, "complevel": 4}
PACKED = {
    "dtype": "i2",
    "scale_factor": np.float32(0.01),
    "add_offset": np.float32(290),
    "_FillValue": -32768,
}
FASTEST = {
    "combine": "nested",
    "concat_dim": "time",
    "data_vars": "minimal",
    "coords": "minimal",
    "compat": "override",
}
STATIONS = {
    name: xr.Variable("station", np.random.default_rng(size).integers(size, size=3000))
    for name, size in zip(("lat", "lon"), FIELD, strict=True)
}


def write_days(folder):
    """As xarray writes them, each file counts its time from its own day."""
    folder.mkdir(exist_ok=True)
    grid = {"lat": np.linspace(-89.75, 89.75, FIELD[0]), "lon": np.arange(FIELD[1]) / 2}
    for day in range(DAYS):
        field = with_land(day)[None]
        field[field < 0] = np.nan
        variables = {
            name: (("time", *grid), field + shift, {"units": "K", "long_name": name})
            for shift, name in enumerate(VARIABLES)
        }
        xr.Dataset(variables, {"time": [np.datetime64("2021-01-01") + day], **grid}).to_netcdf(
            folder / f"{day:03}.nc",
            engine="netcdf4",
            encoding=dict.fromkeys(VARIABLES, PACKED | GZIP | {"chunksizes": (1, *FIELD)}),
            unlimited_dims=["time"],
        )


def days():
    """Return the paths of the files, and that of their index."""
    paths = sorted((folder := made("days", write_days)).glob("*.nc"))
    hs.save_index(paths, folder / "all.hslab", progress=False)
    return paths, folder / "all.hslab"


def structure(dataset, *_):
    return dataset.coords.to_dataset().assign_attrs(variables=list(dataset.data_vars))


def one_value(dataset, *_):
    return dataset["sst"][DAYS // 2, 10, 20].compute()


def mean(dataset, *_):
    return dataset["sst"].mean("time").compute()


def stations(dataset, *_):
    return dataset["sst"].isel(STATIONS).compute()


def anomaly(dataset, save, path):
    result = (dataset["sst"] - dataset["sst"].mean("time")).to_dataset(name="anomaly")
    save(result, path, encoding={"anomaly": GZIP | {"chunksizes": (1, *FIELD)}})
    return path


def same(ours, theirs):
    if isinstance(ours, xr.Dataset | xr.DataArray):
        xr.testing.assert_allclose(ours, theirs, rtol=1e-5)  # sums of float32 depend on their order
        return
    with netCDF4.Dataset(ours) as first, netCDF4.Dataset(theirs) as second:
        for day in range(DAYS):
            np.testing.assert_allclose(
                *(file["anomaly"][day].filled(np.nan) for file in (first, second)), atol=1e-3
            )


def run_job(job, name, open_dataset, save):
    with open_dataset() as dataset:
        return job(dataset, save, DATA / f"anomaly-{name}.nc")


def ways_to_open(paths, index):
    """Return each contender's function that opens the archive, and the one that saves a result."""
    by_xarray = partial(xr.Dataset.to_netcdf, engine="netcdf4")
    return {
        "netcdf4": (partial(xr.open_mfdataset, paths, engine="netcdf4", **FASTEST), by_xarray),
        "files": (partial(hs.open_mfdataset, str(index.with_name("*.nc"))), hs.to_netcdf),
        "index": (partial(hs.open_mfdataset, index), hs.to_netcdf),
        "engine": (partial(xr.open_mfdataset, paths, engine="hslab", **FASTEST), hs.to_netcdf),
    }


def run():
    ways = ways_to_open(*days())
    jobs = [
        ("Open", structure, "6x; the engine 1.2x"),
        ("Open, and read one value", one_value, "the index 100x"),
        ("Mean over time", mean, "5x"),
        ("Series at 3,000 stations", stations, "5x"),
        ("Anomaly from the mean, saved with gzip 4", anomaly, "7x"),
    ]
    rows = []
    for label, job, target in jobs:
        # With the engine, most of any job is xarray's own opening, so two jobs show all.
        names = [name for name in ways if name != "engine" or job in (structure, mean)]
        peer, *ours = race({name: partial(run_job, job, name, *ways[name]) for name in names}, same).values()
        cells = [f"{peer / each:,.1f}x ({milliseconds(each)})" for each in ours]
        rows.append((label, milliseconds(peer), *cells, *[""] * (len(ways) - len(names)), target))
    header = (
        "Job",
        "xarray with netcdf4",
        "`hs.open_mfdataset`",
        "A saved index",
        '`xr.open_mfdataset(engine="hslab")`',
    )
    return table((*header, "Target"), rows)
