"""Less common filters, variable-length strings, and what h5py still reads for us: all against h5py."""

from functools import partial

import h5py
import hdf5plugin
import numpy as np

from .costs import by_h5py, by_us
from .datasets import FIELD, temperature
from .harness import against, made, table

FILTERS = [
    ("Blosc2", hdf5plugin.Blosc2("zstd"), "1.7x"),
    ("szip", {"compression": "szip"}, "1.7x"),
    ("ZFP", hdf5plugin.Zfp(accuracy=0.01), "1.7x"),
    ("scale-offset, which h5py reads for us", {"scaleoffset": 2}, "0.9x"),
]


def written(name, make_values, **options):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=make_values(), **options)

    return made(f"{name}.h5", write)


def words():
    return np.array([f"ENSG{number:011}-{'x' * (number % 9)}" for number in range(1_000_000)], object)


def sequences():
    values = np.empty(100_000, h5py.vlen_dtype("i4"))
    values[:] = [np.arange(number % 40 + 1, dtype="i4") for number in range(len(values))]
    return values


def text_by_h5py(path, key):
    with h5py.File(path) as file:
        return file["x"].asstr()[key]


def same_sequences(ours, theirs):
    np.testing.assert_array_equal(np.concatenate(ours), np.concatenate(theirs))


def run():
    rows = []
    for label, options, target in FILTERS:
        path = written(
            label.partition(",")[0], lambda: list(map(temperature, range(96))), chunks=(1, *FIELD), **options
        )
        rows.append(
            (f"100 MB of float32 with {label}", against(partial(by_us, path), partial(by_h5py, path)), target)
        )
    path = written("words", words, dtype=h5py.string_dtype())
    scattered = np.sort(np.random.default_rng(0).permutation(1_000_000)[:2000])
    for label, key, target in (
        ("A million variable-length strings", ..., "3x"),
        ("2,000 of them, scattered", scattered, "1x"),
    ):
        result = against(
            partial(by_us, path, key), partial(text_by_h5py, path, key), np.testing.assert_array_equal
        )
        rows.append((label, result, target))
    path = written("sequences", sequences)
    result = against(partial(by_us, path), partial(by_h5py, path), same_sequences)
    rows.append(("100,000 variable-length sequences, which h5py reads for us", result, "0.9x"))
    return table(("Measure", "Result", "Target"), rows)
