"""Queries on 200,000 gzip images of 32x32, against a loop over h5py and against dask over h5py."""

import tracemalloc

import dask.array as da
import h5py
import numpy as np

from dask_hslab import query

from .harness import THREADS, against, made, table

SAMPLES, SIDE, CHUNK = 200_000, 32, 100
CLASSES = ["dog", "cat", "bird", "frog"]
BLOCK_SIZE = 4 * 2**20


def write(path):
    """Write noisy gradients of varied brightness. One chunk in twenty holds cats."""
    random = np.random.default_rng(0)
    gradient = np.add.outer(np.arange(SIDE), np.arange(SIDE))
    labels = random.choice([0, 2, 3], SAMPLES).astype("u1")
    for chunk in random.choice(SAMPLES // CHUNK, SAMPLES // CHUNK // 20, replace=False):
        labels[chunk * CHUNK : (chunk + 1) * CHUNK : 2] = 1
    with h5py.File(path, "w") as file:
        file.create_dataset("labels", data=labels, compression="gzip").attrs["class_names"] = CLASSES
        shape = (SAMPLES, SIDE, SIDE)
        images = file.create_dataset("images", shape, "u1", chunks=(CHUNK, SIDE, SIDE), compression="gzip")
        for start in range(0, SAMPLES, 10_000):
            brightness = random.integers(130, size=(10_000, 1, 1))
            images[start : start + 10_000] = (
                gradient + brightness + random.integers(16, size=(10_000, SIDE, SIDE))
            )


def loop(path):
    with h5py.File(path) as file:
        images = file["images"]
        return np.array([row for row in range(len(images)) if images[row].mean() > 100])


def over_h5py(path):
    with h5py.File(path) as file:
        images, labels = da.from_array(file["images"]), da.from_array(file["labels"])
        return np.flatnonzero(((labels == 1) & (images.mean(axis=(1, 2)) > 100)).compute())


def peak_allocation(path):
    tracemalloc.start()
    try:
        query(path, "images.mean > 100", hints={"block_size": BLOCK_SIZE})
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def speed_up(path, expression, peer):
    return against(lambda: query(path, expression), lambda: peer(path))


def run():
    path = made("samples.h5", write)
    rows = [
        (
            "`images.mean > 100`, against a per-sample h5py loop",
            speed_up(path, "images.mean > 100", loop),
            "at least 8x",
        ),
        (
            "The same `and labels == 'cat'`, which leaves 5% of the chunks, against `da.from_array(h5py)`",
            speed_up(path, "images.mean > 100 and labels == 'cat'", over_h5py),
            "at least 20x",
        ),
        (
            f"Peak allocation over {SAMPLES * SIDE**2 / 2**20:.0f} MiB of images, "
            f"in blocks of {BLOCK_SIZE // 2**20} MiB on {THREADS} threads",
            f"{peak_allocation(path) / 2**20:.1f} MiB",
            "about a block a thread",
        ),
    ]
    return table(("Measure", "Result", "Target"), rows)
