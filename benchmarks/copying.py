"""`dask-hslab copy` against NCO, CDO and nccopy, as whole processes, and the memory that rechunking takes.

The tools are looked for in the folder `NETCDF_TOOLS`, and then on the PATH.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import h5py
import netCDF4
import numpy as np

import dask_hslab as hs

from .datasets import FIELD
from .harness import DATA, QUICK, REPEATS, THREADS, in_new_process, made, peak_memory, table
from .jobs import DAYS, write_days

MAPS = 365 if QUICK else 3650
GROUPS = 20 if QUICK else 100
ENOUGH_SECONDS = 30  # after which a slow contender is not run again
# A process starts with the peak memory of its parent, so a small one is put in between.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""


def tool(name):
    if not (path := shutil.which(name, path=os.environ.get("NETCDF_TOOLS")) or shutil.which(name)):
        sys.exit(f"{name} is missing: `make bench` installs it, or name its folder in NETCDF_TOOLS")
    return path


def measure(command, output):
    """Run a command whose last argument is `output`. Return its median seconds, and its peak memory."""
    # An installed package has its bytecode, which the first run writes here.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"PYTHONPYCACHEPREFIX": str(DATA / "bytecode"), "DASK_NUM_WORKERS": str(THREADS)}
    times, peaks = [], []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        output.unlink(missing_ok=True)
        os.sync()  # so that nobody waits for what another has left to write
        launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command), str(output)]
        done = subprocess.run(launch, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        seconds, peak = map(float, done.stdout.split()[-2:])
        times.append(seconds)
        peaks.append(peak)
    return statistics.median(times), max(peaks)


def assert_same_values(ours, theirs):
    with netCDF4.Dataset(ours) as first, netCDF4.Dataset(theirs) as second:
        assert set(first.variables) == set(second.variables)
        for file in first, second:
            file.set_auto_maskandscale(False)
        for name in first.variables:
            np.testing.assert_array_equal(first[name][:], second[name][:], name)


def compare(label, arguments, peers, output, target):
    ours, our_peak = measure([sys.executable, "-m", "dask_hslab", "copy", *arguments, "-o"], output)
    for name, command in peers.items():
        theirs, their_peak = measure(command, other := output.with_name("peer.nc"))
        assert_same_values(output, other)
        yield (
            label,
            f"{ours:.2f} s, {our_peak / 1e6:,.0f} MB",
            f"`{name}` {theirs:.1f} s, {their_peak / 1e6:,.0f} MB",
            f"{theirs / ours:.1f}x",
            target,
        )


def save_as_series(path, count):
    """Save computed maps, compare some of the series, and return the peak memory."""
    field = np.random.default_rng(0).random(FIELD, "f4")
    steps = da.arange(count, dtype="f4", chunks=10)[:, None, None]
    hs.to_hdf(path, "x", steps + field, chunks=(MAPS, 12, 12), mode="w", progress=False)
    peak = peak_memory()
    with h5py.File(path) as file:
        corners = np.s_[::119, ::239]
        np.testing.assert_array_equal(file["x"][:, *corners], (steps + field[corners]).compute())
    return peak


def write_groups(path, count, day):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time")[:] = [day]
        for number in range(count):
            file.createGroup(f"g{number}").createVariable("v", "f4", "time")[:] = [day + number]
    return path


def seconds_to_join_groups(folder, count):
    files = [write_groups(Path(folder, f"groups-{count}-{day}.nc"), count, day) for day in range(2)]
    times = []
    for _ in range(REPEATS + 1):  # the first also imports
        start = time.perf_counter()
        hs.copy(files, output := Path(folder, "groups.nc"), mode="w", progress=False)
        times.append(time.perf_counter() - start)
    with h5py.File(output) as file:
        assert file[f"g{count - 1}/v"][:].tolist() == [count - 1, count]
    return statistics.median(times[1:])


def run():
    days = sorted(made("days", write_days).glob("*.nc"))
    ncrcat, cdo, nccopy = map(tool, ("ncrcat", "cdo", "nccopy"))
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        joined, other = Path(scratch, "joined.nc"), Path(scratch, "other.nc")
        peers = {"ncrcat": [ncrcat, *days], "cdo mergetime": [cdo, "-s", "-z", "zip_4", "mergetime", *days]}
        rows = list(compare(f"Join all {DAYS} files", days, peers, joined, "8x"))

        arguments = [*days, "-v", "sst", "--sel", "lat=20..100,lon=50..200"]
        peers = {"ncrcat -d": [ncrcat, "-v", "sst", "-d", "lat,20.,100.", "-d", "lon,50.,200.", *days]}
        rows += compare("One variable in a box, from all files", arguments, peers, other, "2x")

        arguments = [joined, "--chunks", f"time={DAYS},lat=20,lon=20"]
        cache = "-h", "1G", "-e", "100003"  # in the default number of slots, chunks push each other out
        peers = {"nccopy -h 1G": [nccopy, *cache, "-c", f"time/{DAYS},lat/20,lon/20", joined]}
        rows += compare(f"The joined file to chunks of {DAYS}×20×20", arguments, peers, other, "4x")  # noqa: RUF001

        few, many = (seconds_to_join_groups(scratch, count) for count in (GROUPS, 10 * GROUPS))
        label = f"Join two files of {10 * GROUPS:,} groups, in Python"
        rows.append(
            (label, f"{many:.2f} s, {many / few:.1f} times that of {GROUPS}", "", "", "about 10 times")
        )

        for count in MAPS, 3 * MAPS:
            peak, size = in_new_process(save_as_series, other, count), count * np.prod(FIELD) * 4
            label = f"`to_hdf` of {count:,} computed maps ({size / 1e9:.1f} GB) as series"
            rows.append((label, f"{peak / 1e6:,.0f} MB", "", "", "under 1,500 MB"))
    return table(("Job", "`dask-hslab`", "Peer", "Speed", "Target"), rows)
