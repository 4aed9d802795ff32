"""The xarray engine against the built-in ones, on files that the netCDF library wrote."""

from functools import partial

import numpy as np
import xarray as xr

from .harness import made, milliseconds, race, table

ENGINES = ("hslab", "netcdf4", "h5netcdf")
MONTHS, DAYS, LATITUDES, LONGITUDES = 12, 30, 360, 720
VARIABLES = 200
PACKED = {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(15), "_FillValue": -32768}
GZIP = {"zlib": True, "shuffle": True, "complevel": 4}


def grid(first_day, days, latitudes, longitudes):
    return {
        "time": np.datetime64("2020-01-01") + np.arange(first_day, first_day + days).astype("m8[D]"),
        "lat": np.linspace(-90, 90, latitudes),
        "lon": np.linspace(0, 360, longitudes, endpoint=False),
    }


def write_months(folder):
    """Write noisy temperatures, with a continent of missing values. A chunk holds one day."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    climate = 28 * np.sin(np.linspace(0, np.pi, LATITUDES))[:, None]
    for month in range(MONTHS):
        values = climate + random.normal(0, 0.3, (DAYS, LATITUDES, LONGITUDES))
        values[:, 100:220, 200:400] = np.nan
        coordinates = grid(month * DAYS, DAYS, LATITUDES, LONGITUDES)
        xr.Dataset({"sst": (list(coordinates), values)}, coordinates).to_netcdf(
            folder / f"{month:02}.nc",
            engine="netcdf4",
            encoding={"sst": PACKED | GZIP | {"chunksizes": (1, LATITUDES, LONGITUDES)}},
            unlimited_dims=["time"],
        )


def write_wide(path):
    random = np.random.default_rng(0)
    coordinates = grid(0, 4, 18, 36)
    variables = {
        f"v{number}": (
            list(coordinates),
            random.random((4, 18, 36), "f4"),
            {"units": "K", "long_name": f"variable {number}", "valid_range": np.array([0, 1], "f4")},
            GZIP,
        )
        for number in range(VARIABLES)
    }
    xr.Dataset(variables, coordinates).to_netcdf(path, engine="netcdf4", unlimited_dims=["time"])


def mean_over_time(engine, folder, chunks):
    with xr.open_mfdataset(sorted(folder.glob("*.nc")), engine=engine, chunks=chunks) as dataset:
        return dataset["sst"].mean("time").compute()


def only_open(engine, path):
    with xr.open_dataset(path, engine=engine) as dataset:
        return dataset


def seconds_by_engine(task, *arguments, **options):
    contenders = {engine: partial(task, engine, *arguments) for engine in ENGINES}
    return race(contenders, xr.testing.assert_identical, **options)


def speed_up(seconds, peers):
    peer = min(peers, key=seconds.get)
    ours, theirs = seconds["hslab"], seconds[peer]
    return f"{theirs / ours:.1f}x ({milliseconds(ours)} against {milliseconds(theirs)} for {peer})"


def run():
    months = made("months", write_months)
    opening = seconds_by_engine(only_open, made("wide.nc", write_wide), repeats=15)
    rows = [
        (
            f'`open_mfdataset` of {MONTHS} packed int16 gzip files with `chunks="auto"` '
            "and a mean over time, against the faster built-in engine",
            speed_up(seconds_by_engine(mean_over_time, months, "auto"), ENGINES[1:]),
            "2.5x",
        ),
        (
            f"The same with `chunks={{}}`, a task for each of {MONTHS * DAYS} storage chunks",
            speed_up(seconds_by_engine(mean_over_time, months, {}), ENGINES[1:]),
            "at least 2x",
        ),
        (f"Opening a file of {VARIABLES} variables", speed_up(opening, ["h5netcdf"]), "at least 3x"),
        ("The same", speed_up(opening, ["netcdf4"]), "1x"),
    ]
    return table(("Measure", "Result", "Target"), rows)
