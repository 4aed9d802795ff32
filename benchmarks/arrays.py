"""What users do with the arrays: a decade of maps through xarray, and loops of small reads."""

import shutil
from contextlib import ExitStack
from functools import partial

import h5py
import numpy as np
import xarray as xr

import dask_hslab as hs

from .datasets import GZIP
from .harness import DATA, QUICK, against, made, table

YEARS = 2 if QUICK else 10
MAP = (36, 48) if QUICK else (144, 192)
SAMPLES, FILES = 3000, 8


def write_years(folder):
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    latitudes, longitudes = np.linspace(-89, 89, MAP[0]), np.linspace(0, 360, MAP[1], endpoint=False)
    climate = 250 + 50 * np.cos(np.radians(latitudes))[:, None]
    for year in range(2001, 2001 + YEARS):
        days = xr.date_range(str(year), str(year + 1), calendar="noleap")
        tas = (climate + random.normal(0, 3, (365, *MAP))).astype("f4")
        variables = {
            "tas": (("time", "lat", "lon"), tas),
            "time_bnds": (("time", "bnds"), np.stack([days[:-1], days[1:]], axis=1)),
        }
        dataset = xr.Dataset(variables, {"time": days[:-1], "lat": latitudes, "lon": longitudes})
        dataset["time"].attrs["bounds"] = "time_bnds"
        dataset["time"].encoding["units"] = "days since 1850-01-01"
        storage = {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (1, *MAP)}
        dataset.to_netcdf(folder / f"tas_{year}.nc", engine="netcdf4", encoding={"tas": storage})


def mean_over_time(dataset):
    return dataset["tas"].mean("time").values


def januaries_of_a_band(dataset):
    band = dataset["tas"].sel(lat=slice(30, 60))
    return band.sel(time=band["time.month"] == 1).mean("time").values


def saved_to_zarr(dataset):
    store = DATA / "years.zarr"
    shutil.rmtree(store, ignore_errors=True)
    dataset.to_zarr(store, consolidated=False)
    with xr.open_zarr(store, consolidated=False, chunks=None) as saved:
        return saved["tas"][-1].values


def decade():
    paths = sorted(made("decade", write_years).glob("*.nc"))

    def by_us(job):
        with hs.open_mfdataset(paths) as dataset:
            return job(dataset)

    def by_xarray(job):
        with xr.open_mfdataset(paths, engine="netcdf4", chunks={"time": -1}, data_vars="minimal") as dataset:
            return job(dataset)

    jobs = [
        ("Mean over time", mean_over_time, "3.5x"),
        ("Mean of a band's Januaries", januaries_of_a_band, "10x"),
        ("`to_zarr`", saved_to_zarr, "1.5x"),
    ]
    for label, job, target in jobs:
        result = against(
            partial(by_us, job), partial(by_xarray, job), partial(np.testing.assert_allclose, rtol=1e-4)
        )
        yield f"{label}, {YEARS} yearly files, against xarray with a block for each file", result, target
    shutil.rmtree(DATA / "years.zarr")


def write_small(folder):
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    samples = random.integers(32, size=(SAMPLES, 3072), dtype="u1")
    contents = {
        "signal": (random.normal(500, 30, (300_000, 8)).astype("i2"), (30_000, 8)),
        "volume": (random.normal(500, 30, (128, 128, 128)).astype("u2"), (64, 64, 64)),
        "samples": (samples, (1, 3072)),
    }
    for number, part in enumerate(np.split(samples, FILES)):
        contents[f"part{number}"] = part, (1, 3072)
    for name, (values, chunks) in contents.items():
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("x", data=values, chunks=chunks, **GZIP)


def loop_by_us(source, keys):
    slab = hs.open_array(source, "x")
    return [slab[key].read() for key in keys]


def loop_by_h5py(path, keys):
    with h5py.File(path) as file:
        dataset = file["x"]
        return [dataset[key] for key in keys]


def loop_over_files_by_h5py(paths, rows):
    with ExitStack() as files:
        datasets = [files.enter_context(h5py.File(path))["x"] for path in paths]
        length = len(datasets[0])
        return [datasets[row // length][row % length] for row in rows]


def small_reads():
    folder, random = made("small-reads", write_small), np.random.default_rng(0)
    rows = random.permutation(SAMPLES).tolist()
    windows = [slice(start, start + 300) for start in range(0, 300_000, 300)]
    corners = random.integers(128 - 16, size=(1000, 3)).tolist()
    patches = [tuple(slice(start, start + 16) for start in corner) for corner in corners]
    loops = [
        ("1,000 consecutive windows of 300 rows, in gzip chunks of 30,000", "signal", windows, "1x"),
        ("1,000 patches of 16³, in gzip chunks of 64³", "volume", patches, "0.7x"),
        ("3,000 gzip samples by `[i, :]`", "samples", [np.s_[row, :] for row in rows], "0.5x"),
    ]
    for label, name, keys, target in loops:
        path = folder / f"{name}.h5"
        ours, theirs = partial(loop_by_us, path, keys), partial(loop_by_h5py, path, keys)
        yield (
            f"{label}, against an open h5py dataset",
            against(ours, theirs, np.testing.assert_array_equal),
            target,
        )
    paths = sorted(folder.glob("part*.h5"))
    ours, theirs = partial(loop_by_us, paths, rows), partial(loop_over_files_by_h5py, paths, rows)
    label = f"The same by `[i]` over {FILES} files, against open h5py datasets"
    yield label, against(ours, theirs, np.testing.assert_array_equal), "0.5x"


def run():
    return table(("Measure", "Result", "Target"), [*decade(), *small_reads()])
