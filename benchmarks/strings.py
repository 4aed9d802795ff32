"""Five million strings in a Bioconductor `vls` array, against dolomite-matrix, which also writes them."""

import shutil

import dolomite_base
import dolomite_matrix  # noqa: F401  (importing registers its reader and writer)
import numpy as np

from dask_hslab import from_dense_array

from .harness import against, in_new_process, made, peak_memory, table

COUNT = 5_000_000
NEIGHBOURS = slice(2_345_600, 2_345_700)


def write(path):
    """Write identifiers of 8 to 33 characters."""
    random = np.random.default_rng(0)
    numbers = random.integers(10**6, 10**7, COUNT).astype("S7")
    tails = np.strings.multiply(np.array(b"ACGTN"), random.integers(6, size=COUNT))
    shutil.rmtree(path, ignore_errors=True)
    dolomite_base.save_object((b"g" + numbers + tails).astype(str), str(path), dense_array_string_vls=True)


def ours(path, part):
    return from_dense_array(path)[part].compute()


def theirs(path, part):
    return np.asarray(dolomite_base.read_object(str(path))[part])


def added_memory(path):
    before = peak_memory()
    ours(path, NEIGHBOURS)
    return peak_memory() - before


def speed_up(path, part):
    return against(lambda: ours(path, part), lambda: theirs(path, part), np.testing.assert_array_equal)


def run():
    path = made("strings", write)
    rows = [
        (
            "100 neighbouring strings out of 5 million, against dolomite-matrix",
            speed_up(path, NEIGHBOURS),
            "at least 50x",
        ),
        ("Peak memory that they add", f"{in_new_process(added_memory, path) / 1e6:.0f} MB", "under 100 MB"),
        ("All 5 million, against dolomite-matrix", speed_up(path, slice(None)), "faster"),
    ]
    return table(("Measure", "Result", "Target"), rows)
