"""Timing contenders against each other, on two threads."""

import gc
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster

from dask_hslab.storage.cache import CACHE

QUICK = "QUICK_BENCHMARKS" in os.environ
DATA = Path(__file__).parent / "data" / ("quick" if QUICK else "")
LARGER = 2 if QUICK else 10  # times the usual size, to show how a cost grows
THREADS = 2
REPEATS = 3
_ATTEMPTS = 4

dask.config.set(scheduler="threads", num_workers=THREADS)


def made(name, write):
    """Return the path of a file or folder under DATA, calling `write(path)` first if it is not there."""
    path = DATA / name
    done = DATA / f"{name}.done"
    if not (path.exists() and done.exists()):
        DATA.mkdir(parents=True, exist_ok=True)
        print(f"writing {name}", file=sys.stderr)
        write(path)
        done.touch()
    return path


def same_answer(ours, theirs):
    np.testing.assert_array_equal(np.ma.filled(ours, 0), np.ma.filled(theirs, 0))
    np.testing.assert_array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))


def race(contenders, check=same_answer, repeats=REPEATS):
    """Run the named functions in turns, and return the median seconds of each.

    A first round, not timed, warms the page cache and compares every answer with the first's.
    Our cache of chunk indexes is emptied before every run, so each pays for its own.
    """
    first, *others = contenders.values()
    expected = first()
    for contender in others:
        check(expected, contender())
    del expected
    times = {name: [] for name in contenders}
    chance = random.Random(0)
    for _ in range(repeats):
        # In a fixed order, each would always inherit the same one's caches and heap.
        for name, contender in chance.sample(list(contenders.items()), len(contenders)):
            times[name].append(_timed(contender, cold=True))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def median_seconds(function):
    """Time one function, with whatever it has cached."""
    function()
    return statistics.median(_timed(function, cold=False) for _ in range(REPEATS))


def _timed(function, cold):
    """Time one call. On a virtual machine, try again if the host took the cores away meanwhile."""
    for _ in range(_ATTEMPTS):
        if cold:
            CACHE.clear()
        gc.collect()
        stolen, start = _stolen_seconds(), time.perf_counter()
        answer = function()
        seconds = time.perf_counter() - start
        del answer
        if _stolen_seconds() - stolen < 0.1 * seconds:
            break
    return seconds


def _stolen_seconds():
    return getattr(psutil.cpu_times(), "steal", 0)


def peak_memory():
    """Return the most bytes that this process has held."""
    status = Path("/proc/self/status")
    if status.exists():
        # Unlike getrusage, this does not count what the parent held when it started this process.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(function, *arguments, **environment):
    """Call a module-level function in a new interpreter. Arguments and result travel as JSON."""
    module = sys.modules[function.__module__].__spec__.name
    call = f"print(json.dumps(module.{function.__name__}(*json.loads(sys.argv[1]))))"
    command = [
        sys.executable,
        "-c",
        f"import json, sys, {module} as module; {call}",
        json.dumps(arguments, default=str),
    ]
    finished = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | environment)
    return json.loads(finished.stdout)


@contextmanager
def cluster():
    """Yield the client of worker processes with one thread each. It is not the default scheduler."""
    addresses = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=THREADS, threads_per_worker=1, dashboard_address=None, **addresses) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


def table(header, rows):
    """A column headed "Target" is printed, but kept out of the manual."""
    return header, list(rows)


def speed_up(ours, theirs):
    ratio = theirs / ours
    return f"{ratio:,.{2 if ratio < 2 else 1}f}x ({milliseconds(ours)} against {milliseconds(theirs)})"


def against(ours, theirs, check=same_answer, repeats=REPEATS):
    """Race two functions, and say how many times as fast the first is."""
    return speed_up(*race({"ours": ours, "theirs": theirs}, check, repeats).values())


def milliseconds(seconds):
    return f"{seconds * 1e3:,.{0 if seconds >= 0.02 else 1 if seconds >= 0.002 else 2}f} ms"
