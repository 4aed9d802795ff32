"""`dask-hslab demo`: whole jobs on temporary samples, beside the tools that this one replaces."""

import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask.array as da
import h5py
import numpy as np
from numpy.typing import NDArray

from ..api.opening import from_hdf
from ..write.hdf import to_hdf

_DAYS, _GRID = 1461, (144, 192)
_RUNS, _FRAMES = 8, (16, 512, 512)
_GZIP = {"zlib": True, "shuffle": True, "complevel": 4}


def run_demo() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        if all(map(importlib.util.find_spec, ("netCDF4", "xarray"))):
            yield from _climate(Path(folder))
        else:
            yield "The job on netCDF files needs dask-hslab[xarray], and is left out."
        yield ""
        yield from _detector(Path(folder))


def _climate(folder: Path) -> Iterator[str]:
    import xarray as xr

    from ..write.netcdf.saving import to_netcdf
    from ..xarray.archives import open_mfdataset

    yield f"Writing a sample: {_DAYS:,} daily temperature maps of {_GRID}, in a netCDF file for each year."
    random = np.random.default_rng(0)
    latitudes = np.linspace(-89, 89, _GRID[0])
    climate = 28 * np.cos(np.radians(latitudes))[:, None]
    encoding: dict[Any, Any] = {"tas": {"chunksizes": (1, *_GRID), **_GZIP}}
    paths = []
    all_days = xr.date_range("2001-01-01", periods=_DAYS)
    for year in np.unique(all_days.year):
        days = all_days[all_days.year == year]
        maps = (climate + random.normal(0, 1, (len(days), *_GRID))).astype(np.float32)
        sample = xr.DataArray(maps, {"time": days, "lat": latitudes}, ["time", "lat", "lon"], "tas")
        paths.append(folder / f"tas-{year}.nc")
        to_netcdf(sample, paths[-1], encoding=encoding, progress=False)

    def ours(path: Path) -> None:
        anomaly = open_mfdataset(paths)["tas"].hslab.groupby("time.month").anomaly()
        to_netcdf(anomaly, path, encoding=encoding, progress=False)

    def theirs(path: Path) -> None:
        fastest: dict[str, Any] = {"data_vars": "minimal", "coords": "minimal", "compat": "override"}
        with xr.open_mfdataset(
            paths, engine="netcdf4", chunks=-1, combine="nested", concat_dim="time", **fastest
        ) as dataset:
            months = dataset["tas"].groupby("time.month")
            anomaly = months - months.mean()
            anomaly.to_netcdf(path, engine="netcdf4", encoding=encoding)

    yield "The job: open them all, subtract the mean of each month, and save that anomaly with gzip."
    yield from _compare(folder, "tas", ours, theirs, "xarray + netCDF4")


def _detector(folder: Path) -> Iterator[str]:
    yield f"Writing a sample: {_RUNS} HDF5 files, each of {_FRAMES} detector counts."
    random, storage = np.random.default_rng(0), dict[str, Any](chunks=(1, *_FRAMES[1:]), compression="gzip")
    paths = [folder / f"run-{run}.h5" for run in range(_RUNS)]
    for path in paths:
        to_hdf(path, "frames", random.poisson(3, _FRAMES).astype("i2"), progress=False, **storage)
    dark = random.poisson(1, _FRAMES[1:]).astype("i2")

    def ours(path: Path) -> None:
        to_hdf(path, "frames", from_hdf(paths, "frames") - dark, progress=False, **storage)

    def theirs(path: Path) -> None:
        with ExitStack() as stack:
            frames = [da.from_array(stack.enter_context(h5py.File(run))["frames"]) for run in paths]
            da.to_hdf5(path, "frames", da.concatenate(frames) - dark, **storage)

    yield "The job: open them all, subtract a dark frame, and save that with gzip."
    yield from _compare(folder, "frames", ours, theirs, "dask + h5py")


def _compare(
    folder: Path, name: str, ours: Callable[[Path], None], theirs: Callable[[Path], None], peer: str
) -> Iterator[str]:
    (our_seconds, our_values), (seconds, values) = (_timed(job, folder, name) for job in (ours, theirs))
    # A sum of floats depends on its order, and so on the blocks.
    if our_values.shape != values.shape or not np.allclose(our_values, values, rtol=0, atol=1e-3):
        raise ValueError(f"the result differs from that of {peer}")
    yield f"  dask_hslab        {our_seconds:5.2f} s"
    yield f"  {peer:<17} {seconds:5.2f} s ({seconds / our_seconds:.1f} times as long)"
    yield f"  Read back with h5py, all {values.size:,} values agree."


def _timed(job: Callable[[Path], None], folder: Path, name: str) -> tuple[float, NDArray[Any]]:
    path, start = folder / f"{name}-{job.__name__}.h5", time.perf_counter()
    job(path)
    seconds = time.perf_counter() - start
    with h5py.File(path) as file:
        return seconds, file[name][...]
