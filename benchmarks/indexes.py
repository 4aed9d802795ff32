"""Archives over HTTP, beside kerchunk's references, and the index of a very large archive."""

import json
import os
import statistics
import time
from functools import partial

import h5py
import numpy as np
import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.hdf import SingleHdf5ToZarr

import dask_hslab as hs

from .harness import LARGER, REPEATS, in_new_process, made, milliseconds, peak_memory, race, table
from .jobs import days, mean, same, structure
from .remote import serving

FILES = 100
CHUNKS_A_FILE = 1000
FRESH = {"skip_instance_cache": True}


def save_references(paths, url, path):
    each = []
    for file in paths:
        with open(file, "rb") as stream:
            each.append(SingleHdf5ToZarr(stream, f"{url}/{file.name}").translate())
    options = {"concat_dims": ["time"], "identical_dims": ["lat", "lon"], "coo_map": {"time": "cf:time"}}
    path.write_text(json.dumps(MultiZarrToZarr(each, remote_protocol="http", **options).translate()))


def with_kerchunk(url):
    options = {"fo": url, "remote_protocol": "http", "remote_options": {"asynchronous": True}, **FRESH}
    return xr.open_dataset(
        "reference://", engine="zarr", chunks="auto", consolidated=False, storage_options=options
    )


def over_http():
    paths = days()[0][:FILES]
    folder = paths[0].parent
    hs.save_index(paths, folder / "some.hslab", progress=False)
    with serving(folder) as (url, traffic):
        save_references(paths, url, folder / "some.json")
        ways = {
            "the files": partial(
                hs.open_mfdataset, [f"{url}/{path.name}" for path in paths], storage_options=FRESH
            ),
            "their index": partial(hs.open_mfdataset, f"{url}/some.hslab", storage_options=FRESH),
            "kerchunk's references": partial(with_kerchunk, f"{url}/some.json"),
        }
        targets = {
            structure: ("3 s, 3 requests a file", "2 requests", ""),
            mean: ("", "a request a file; beats kerchunk", ""),
        }
        for label, job in ("Open", structure), ("Mean over time", mean):
            requests = {}

            def counted(name, job=job, requests=requests):
                traffic()
                answer = job(ways[name]())
                requests[name] = traffic()[0]
                return answer

            check = same if job is mean else xr.testing.assert_equal
            seconds = race({name: partial(counted, name) for name in ways}, check)
            for name, target in zip(ways, targets[job], strict=True):
                yield (
                    f"{label}: {len(paths)} files over HTTP, through {name}",
                    f"{milliseconds(seconds[name])}; requests: {requests[name]}",
                    target,
                )


def daily_index():
    paths, index = days()
    path = index.with_name("anew.hslab")

    def save():
        path.unlink(missing_ok=True)
        hs.save_index(paths, path, progress=False)

    seconds = race({"save": save})["save"]
    xr.testing.assert_identical(structure(hs.open_mfdataset(path)), structure(hs.open_mfdataset(paths)))
    return (
        f"Save the index of the {len(paths)} daily files",
        milliseconds(seconds),
        "2.5x as fast as release 389f1b4",
    )


def many_files(count):
    def write(folder):
        folder.mkdir(exist_ok=True)
        dataset = xr.Dataset({"x": (("time", "cell"), np.ones((1, CHUNKS_A_FILE), "u1"))}, {"time": [0]})
        dataset.to_netcdf(folder / "0.nc", encoding={"x": {"chunksizes": (1, 1)}}, unlimited_dims=["time"])
        first = (folder / "0.nc").read_bytes()
        for number in range(1, count):
            (folder / f"{number}.nc").write_bytes(first)
            with h5py.File(folder / f"{number}.nc", "r+") as file:
                file["time"][0] = number

    return made(f"cells-{count}", write)


def open_large(path, warm_up):
    xr.open_dataset(warm_up, engine="hslab", chunks="auto")
    memory, start = peak_memory(), time.perf_counter()
    dataset = xr.open_dataset(path, engine="hslab", chunks="auto")
    seconds, added = time.perf_counter() - start, peak_memory() - memory
    assert dataset["x"][-1, -1] == 1
    return seconds, added


def large_index():
    for count in 1000, 1000 * LARGER:
        folder = many_files(count)
        (path := folder / "all.hslab").unlink(missing_ok=True)
        start = time.perf_counter()
        hs.save_index(os.path.join(folder, "*.nc"), path, progress=False)
        result = f"{milliseconds(time.perf_counter() - start)}, {path.stat().st_size / 1e6:.1f} MB"
        yield (
            f"Save the index of {count:,} files and {count * CHUNKS_A_FILE:,} chunks (one run)",
            result,
            "linear",
        )
    runs = [in_new_process(open_large, path, days()[1]) for _ in range(REPEATS)]
    seconds, added = map(statistics.median, zip(*runs, strict=True))
    yield (
        "Open the larger one in a new process",
        f"{milliseconds(seconds)}, {added / 1e6:.0f} MB more memory",
        "0.3 s, 100 MB",
    )


def run():
    return table(("Measure", "Result", "Target"), [*over_http(), daily_index(), *large_index()])
