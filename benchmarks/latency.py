"""The daily files on a file system with the round trips of Lustre, GPFS or NFS, which latency.c adds."""

import ctypes
import os
import subprocess
from functools import partial
from pathlib import Path

from .harness import DATA, REPEATS, in_new_process, milliseconds, race, table
from .jobs import DAYS, days, mean, run_job, same, ways_to_open

SHIM = DATA / "latency.so"
LABELS = {"netcdf4": "xarray with netcdf4", "files": "`hs.open_mfdataset`", "index": "A saved index"}


def measure():
    """Return the seconds and the round trips of each contender. The shim is loaded."""
    shim, (paths, index) = ctypes.CDLL(SHIM), days()
    shim.take_count.restype = ctypes.c_long
    ways, trips = ways_to_open(paths, index), {}

    def contender(name):
        # The round that compares the answers is not timed, so it need not wait.
        shim.slow_down(os.fsencode(index.parent) if name in trips else b"")
        answer = run_job(mean, name, *ways[name])
        trips[name] = [shim.take_count(kind) / DAYS for kind in range(3)]
        return answer

    return race({name: partial(contender, name) for name in LABELS}, same, REPEATS), trips


def run():
    DATA.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_suffix(".c")
    subprocess.run(
        [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-o", SHIM, source, "-ldl"], check=True
    )
    seconds, trips = in_new_process(measure, LD_PRELOAD=str(SHIM))
    rows = [
        (
            label,
            f"{seconds['netcdf4'] / seconds[name]:.1f}x ({milliseconds(seconds[name])})",
            *(f"{count:.1f}" for count in trips[name]),
            "" if name == "netcdf4" else "10x",
        )
        for name, label in LABELS.items()
    ]
    return table(("Reader", "Mean over time", "Opens a file", "Stats", "First reads", "Target"), rows)
