"""Small archives of netCDF files, and what xarray makes of them."""

import os

import numpy as np
import xarray as xr
from hypothesis import settings

PACKED = {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(10), "_FillValue": -32768}
GZIP = {"zlib": True, "chunksizes": (1, 2, 3)}


def days(first, count=2):
    values = np.random.default_rng(first).normal(10, 3, (count, 3, 4))
    values[0, 1, 2] = np.nan
    times = np.datetime64("2020-01-01", "ns") + (first + np.arange(count)) * np.timedelta64(1, "D")
    variables = {
        "sst": (("time", "y", "x"), values, {"units": "K", "long_name": "temperature"}),
        "count": (("x", "time"), np.arange(4 * count, dtype="i4").reshape(4, count) + first),
        "time_bnds": (("time", "ends"), times[:, None] + np.array([0, 12], "m8[h]")),
        "land": (("y", "x"), np.eye(3, 4, dtype="i1")),
    }
    coordinates = {
        "time": ("time", times, {"bounds": "time_bnds"}),
        "y": [1.0, 2, 3],
        "x": np.arange(4, dtype="i4"),
    }
    return xr.Dataset(variables, coordinates | {"height": 2.0}, {"title": f"from day {first}"})


def save(dataset, path, sst=PACKED | GZIP, unlimited=("time",), **options):
    """As xarray does by default, each file counts time from its own first day."""
    path.parent.mkdir(exist_ok=True)
    encoding = {"sst": sst} if "sst" in dataset else {}
    if "time_bnds" in dataset and dataset.time.size:
        encoding["time"] = {"units": f"hours since {str(dataset.time.values.flat[0])[:10]}", "dtype": "f8"}
    dataset.to_netcdf(path, encoding=encoding, unlimited_dims=unlimited, **{"engine": "netcdf4"} | options)
    return path


def archive(folder, files=4):
    return [save(days(2 * number), folder / f"{number}.nc") for number in range(files)]


def by_xarray(paths, **options):
    joining = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "combine_attrs": "override"}
    return xr.concat(
        [xr.load_dataset(path, engine="netcdf4", **options) for path in paths], "time", **joining
    )


def assert_identical(ours, theirs):
    xr.testing.assert_identical(ours.compute(), theirs)
    assert {name: each.dtype for name, each in ours.variables.items()} == {
        name: each.dtype for name, each in theirs.variables.items()
    }


def examples(usual):
    """Settings for a slow property test, which like the others follows HYPOTHESIS_EXAMPLES."""
    return settings(max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", usual)))
