"""`to_netcdf` against xarray where the layout counts: small additions, netCDF-3, and many groups."""

import os
import shutil
from functools import partial
from itertools import count

import numpy as np
import xarray as xr

import dask_hslab as hs

from .datasets import temperature
from .harness import QUICK, made, milliseconds, race, speed_up, table
from .writing import fresh, in_memory

SMALL, LARGE = 2, 20 if QUICK else 200  # MB
GROUPS = 10 if QUICK else 50
WRITERS = {
    "ours": partial(hs.to_netcdf, progress=False),
    "xarray": lambda thing, path, **options: thing.to_netcdf(path, engine="netcdf4", **options),
}


def same_contents(ours, theirs):
    first, second = (xr.open_datatree(path, engine="netcdf4") for path in (ours, theirs))
    with first, second:
        xr.testing.assert_identical(first, second)


def file_of(megabytes):
    def write(path):
        maps = np.random.default_rng(0).random((megabytes, 500, 500), "f4")
        xr.Dataset({"maps": (("time", "y", "x"), maps)}).to_netcdf(path, engine="netcdf4")

    return made(f"adding-{megabytes}.nc", write)


def add_variable(write, path, numbers):
    write(xr.Dataset({f"small{next(numbers)}": ("station", np.arange(50.0))}), path, mode="a")
    return path


def seconds_to_add(megabytes):
    contenders = {}
    for name, write in WRITERS.items():
        path = shutil.copyfile(file_of(megabytes), fresh(f"added-{name}.nc"))
        with open(path, "rb") as file:
            os.fsync(file.fileno())  # or our first sync would wait for the whole copy
        contenders[name] = partial(add_variable, write, path, count())
    return race(contenders, same_contents, 9)


def saved(name, thing, **options):
    WRITERS[name](thing, path := fresh(f"saved-{name}.nc"), **options)
    return path


def seconds_to_save(thing, **options):
    return race({name: partial(saved, name, thing, **options) for name in WRITERS}, same_contents, 5)


def tree_of(groups):
    stations = {f"station{n}": xr.Dataset({"rain": ("time", np.full(24, n, "f4"))}) for n in range(groups)}
    return xr.DataTree.from_dict({"/": xr.Dataset(coords={"time": np.arange(24)}), **stations})


def growth(small, large):
    ours = small["ours"], large["ours"]
    return f"{ours[1] / ours[0]:.2f}x ({milliseconds(ours[1])} against {milliseconds(ours[0])})"


def run():
    small, large = seconds_to_add(SMALL), seconds_to_add(LARGE)
    rows = [
        (f"Time to add 400 bytes to {LARGE} MB, over that for {SMALL} MB", growth(small, large), "1x"),
        (f"Adding them to {LARGE} MB, against xarray", speed_up(*large.values()), "0.33x"),
    ]
    fields = xr.Dataset({"x": (("time", "lat", "lon"), in_memory(temperature, LARGE))})
    for label, unlimited in ("fixed", []), ("unlimited", ["time"]):
        seconds = seconds_to_save(fields, format="NETCDF3_64BIT", unlimited_dims=unlimited)
        rows.append(
            (f"Fields as netCDF-3 with {label} time, against xarray", speed_up(*seconds.values()), "1x")
        )
    few, many = seconds_to_save(tree_of(GROUPS)), seconds_to_save(tree_of(10 * GROUPS))
    rows.append((f"Time to save {10 * GROUPS} groups, over that for {GROUPS}", growth(few, many), "10x"))
    rows.append((f"Saving {10 * GROUPS} groups, against xarray", speed_up(*many.values()), ""))
    return table(("Measure", "Result", "Target"), rows)
