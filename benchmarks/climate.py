"""Means, climatologies and anomalies of ten yearly files, against xarray with and without flox, and CDO."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import deflate
import flox  # noqa: F401  xarray would do without it in silence
import h5py
import numpy as np
import xarray as xr

import dask_hslab as hs

from .copying import measure, tool
from .harness import DATA, QUICK, THREADS, made, median_seconds, milliseconds, race, table
from .jobs import FASTEST, GZIP

YEARS = 2 if QUICK else 10
GRID = (144, 192)
STORAGE = GZIP | {"chunksizes": (1, *GRID)}


def write_years(folder):
    """Daily temperatures, as a climate model writes them."""
    folder.mkdir(exist_ok=True)
    lat, lon = np.linspace(-89.375, 89.375, GRID[0]), np.arange(GRID[1]) * 1.875
    grid = {"lat": ("lat", lat, {"units": "degrees_north"}), "lon": ("lon", lon, {"units": "degrees_east"})}
    seasons = np.cos(np.linspace(0, 2 * np.pi, 365))[:, None, None] * np.sin(np.radians(lat))[:, None]
    climate = 255 + 45 * np.cos(np.radians(lat))[:, None] - 15 * seasons
    for year in range(YEARS):
        weather = np.random.default_rng(year).normal(0, 1, (365, *GRID))
        time = 365 * year + np.arange(365) + 0.5, {"units": "days since 2001-01-01", "calendar": "noleap"}
        tas = ("time", *grid), (climate + weather).astype("f4"), {"units": "K"}
        xr.Dataset({"tas": tas}, {"time": ("time", *time), **grid}).to_netcdf(
            folder / f"{2001 + year}.nc", engine="netcdf4", encoding={"tas": STORAGE}, unlimited_dims=["time"]
        )


def years():
    return sorted(made("years", write_years).glob("*.nc"))


# Each job takes the variable and what has the methods: the variable again, or its accessor.
def mean(tas, methods):
    return methods.mean("time")


def weighted_mean(tas, methods):
    return methods.weighted(np.cos(np.radians(tas.lat))).mean(["lat", "lon"])


def by_month(tas, methods):
    return methods.groupby("time.month").mean()


def by_day(tas, methods):
    return methods.groupby("time.dayofyear").mean()


def resampled(tas, methods):
    return methods.resample(time="MS").mean()


def anomaly(tas, methods):
    grouped = methods.groupby("time.month")
    if isinstance(methods, xr.DataArray):
        return grouped - grouped.mean()
    return grouped.anomaly()


def by_us(job, paths, folder):
    with hs.open_mfdataset(paths) as dataset:
        result = job(dataset["tas"], dataset["tas"].hslab)
        if job is not anomaly:
            return result.compute()
        hs.to_netcdf(result, folder / "ours.nc", encoding={"tas": STORAGE}, progress=False)
        return folder / "ours.nc"


def by_xarray(job, paths, folder, use_flox):
    with (
        xr.set_options(use_flox=use_flox),
        xr.open_mfdataset(paths, engine="netcdf4", chunks=-1, **FASTEST) as dataset,
    ):
        result = job(dataset["tas"], dataset["tas"])
        if job is not anomaly:
            return result.compute()
        result.to_netcdf(folder / "theirs.nc", engine="netcdf4", encoding={"tas": STORAGE})
        return folder / "theirs.nc"


def values_of(answer):
    if isinstance(answer, Path):
        with h5py.File(answer) as file:
            return file["tas"][...].squeeze()
    return answer.values


def same(ours, theirs):
    """xarray adds in float32."""
    assert np.abs(values_of(ours) - values_of(theirs)).max() < 0.01


def inflating(paths):
    """Return a function that only inflates every chunk, from memory."""
    chunks = []
    for path in paths:
        with h5py.File(path) as file:
            chunks += [file["tas"].id.read_direct_chunk((day, 0, 0))[1] for day in range(365)]

    def inflate_share(first):
        for chunk in chunks[first::THREADS]:
            deflate.zlib_decompress(chunk, 4 * GRID[0] * GRID[1])

    def inflate_all():
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(inflate_share, range(THREADS)))

    return inflate_all


def run():
    paths = years()
    cdo = [tool("cdo"), "-s", "-L", "-P", THREADS]
    joined = ["-select,name=tas", "[", *paths, "]"]
    jobs = [
        ("Mean over time", mean, ["-timmean", *joined], "5x"),
        ("Weighted mean over the grid", weighted_mean, ["-fldmean", *joined], "4.5x"),
        ("Mean of each month", by_month, ["-ymonmean", *joined], "4.5x"),
        ("Mean of each day of the year", by_day, ["-ydaymean", *joined], "7x"),
        ("Resampled to months", resampled, ["-monmean", *joined], "4x"),
        (
            "Monthly anomaly, saved with gzip",
            anomaly,
            ["--shuffle", "-z", "zip_4", "-ymonsub", *joined, "-ymonmean", *joined],
            "6x",
        ),
    ]
    limit = median_seconds(inflating(paths))
    rows = []
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        folder = Path(scratch)
        for label, job, operators, target in jobs:
            contenders = {
                "ours": partial(by_us, job, paths, folder),
                "xarray": partial(by_xarray, job, paths, folder, use_flox=False),
            }
            if job not in (mean, weighted_mean):  # flox has no part in those
                contenders["flox"] = partial(by_xarray, job, paths, folder, use_flox=True)
            times = race(contenders, same, repeats=1 if job is anomaly else 3)
            ours = times.pop("ours")
            by_cdo, _ = measure([*cdo, *operators], folder / "cdo.nc")
            same(contenders["ours"](), folder / "cdo.nc")
            rows.append(
                (
                    label,
                    f"{min(times.values()) / ours:.1f}x ({milliseconds(ours)})",
                    milliseconds(times["xarray"]),
                    milliseconds(times["flox"]) if "flox" in times else "",
                    f"`{operators[3 if job is anomaly else 0][1:]}` {milliseconds(by_cdo)}",
                    milliseconds(2 * limit if job is anomaly else limit),  # which reads all twice
                    target,
                )
            )
    return table(("Job", "`.hslab`", "xarray", "With flox", "CDO", "libdeflate alone", "Target"), rows)
