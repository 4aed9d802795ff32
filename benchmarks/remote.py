"""A gzip file over HTTP, at 30 ms a request and 80 MB/s a connection, against h5py over fsspec."""

import multiprocessing
from contextlib import contextmanager
from functools import partial

import fsspec
import h5py
import numpy as np

from dask_hslab import from_hdf
from tests.servers import WebServer

from .harness import made, milliseconds, race, table

SHAPE, CHUNKS = (256, 256, 256), (4, 64, 64)
LATENCY, RATE = 0.03, 80e6
PEER_SETTINGS = {
    "default": {},
    "no cache": {"cache_type": "none"},
    "64 KiB blocks": {"cache_type": "blockcache", "block_size": 2**16},
    "4 MiB blocks": {"cache_type": "blockcache", "block_size": 2**22},
    "16 MiB blocks": {"cache_type": "blockcache", "block_size": 2**24},
    "8 MiB blocks in the background": {"cache_type": "background", "block_size": 2**23},
    "whole file": {"cache_type": "all"},
}
READS = {
    "Whole array": (np.s_[...], "at least 1.5x"),
    "One pixel's time series": (np.s_[:, 100, 100], "at least 1.3x, under 15% of the file"),
}


def write(path):
    """Write 1,024 chunks of 64 kB, noisy enough to take 54 MB."""
    values = np.random.default_rng(0).normal(280, 10, SHAPE).astype("f4")
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=CHUNKS, compression="gzip")


def _serve(folder, pipe):
    with WebServer(folder, LATENCY, RATE) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send((len(server.requests), sum(server.sent)))
            server.forget()


@contextmanager
def serving(folder):
    """Yield a URL, and a function that returns the requests and bytes since it was last called."""
    # In this process, the server would take turns with the contenders for the GIL.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(folder, theirs), daemon=True)
    process.start()

    def traffic():
        ours.send(True)
        return ours.recv()

    try:
        yield ours.recv(), traffic
    finally:
        ours.send(False)
        process.join()


def with_hslab(url, key):
    return from_hdf(url, "x", select=key, storage_options={"skip_instance_cache": True}).compute()


def with_h5py(url, key, options):
    filesystem = fsspec.filesystem("http", skip_instance_cache=True)
    with filesystem.open(url, **options) as stream, h5py.File(stream) as file:
        return file["x"][key]


def compare(url, key, traffic):
    """Return the seconds, requests and bytes of each contender. Every run starts with no connection."""
    moved = {}

    def counted(name, read):
        answer = read()
        moved[name] = traffic()
        return answer

    reads = {"dask_hslab": partial(with_hslab, url, key)}
    reads |= {f"h5py, {name}": partial(with_h5py, url, key, how) for name, how in PEER_SETTINGS.items()}
    if key is ...:
        # A request for each chunk takes over half a minute.
        del reads["h5py, no cache"], reads["h5py, 64 KiB blocks"]
    seconds = race({name: partial(counted, name, read) for name, read in reads.items()})
    return {name: (seconds[name], *moved[name]) for name in reads}


def run():
    path = made("remote.h5", write)
    rows = []
    with serving(path.parent) as (url, traffic):
        for label, (key, target) in READS.items():
            results = compare(f"{url}/{path.name}", key, traffic)
            ours, *peers = results
            best = min(peers, key=results.get)
            for name in dict.fromkeys((ours, best, "h5py, default")):
                seconds, requests, moved = results[name]
                speed_up = f"{results[best][0] / seconds:.1f}x" if name == ours else ""
                traffic_text = f"{moved / 1e6:.1f} MB ({moved / path.stat().st_size:.0%})"
                reader = name + " (the best)" * (name == best)
                goal = target if name == ours else ""
                rows.append((label, reader, milliseconds(seconds), requests, traffic_text, speed_up, goal))
    return table(("Read", "Reader", "Time", "Requests", "Moved", "Against the best", "Target"), rows)
