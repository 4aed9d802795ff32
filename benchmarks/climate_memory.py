"""The memory that statistics take, as an archive grows."""

import numpy as np
import xarray as xr

import dask_hslab as hs
import dask_hslab.xarray

from . import climate
from .harness import LARGER, in_new_process, peak_memory, table

JOBS = {
    "Mean over time": "mean",
    "Mean of each month": "by_month",
    "Mean of each day of the year": "by_day",
    "Greatest monthly anomaly": "anomaly",
}


def open_years(times):
    """The same files stand for each further decade."""
    values = hs.from_hdf(climate.years() * times, "tas")
    days = xr.date_range("2001-01-01", periods=len(values), calendar="noleap")
    return xr.DataArray(values, {"time": days}, ["time", "lat", "lon"])


def added_memory(name, times):
    """Return the bytes that a job adds to the peak of a process that has opened the files."""
    tas = open_years(times)
    tas[:2].hslab.mean().compute()  # for the imports
    before = peak_memory()
    result = getattr(climate, name)(tas, tas.hslab)
    if name == "anomaly":
        result = result.hslab.max("time")
    assert np.isfinite(result.values).all()
    return peak_memory() - before


def run():
    climate.years()
    rows = []
    for label, name in JOBS.items():
        peaks = [in_new_process(added_memory, name, times) for times in (1, LARGER)]
        rows.append((label, *(f"{peak / 1e6:,.0f} MB" for peak in peaks), "about the same"))
    return table(("Job", f"{climate.YEARS} years", f"{climate.YEARS * LARGER} years", "Target"), rows)
