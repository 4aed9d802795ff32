"""Compare every dataset of every HDF5 file below some folders with h5py.

python -m tests.compare_folder FOLDER...
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import h5py

import dask_hslab as hs

from .oracle import assert_same, h5py_values, outer

LARGEST = 2**31  # bytes; a sparse or virtual dataset can declare far more than its file holds


def hdf5_files(folders):
    return [
        path
        for folder in folders
        for path in sorted(Path(folder).rglob("*"))
        if path.is_file() and h5py.is_hdf5(path)
    ]


def readable_datasets(path):
    """Yield the name, the part compared and the values of each dataset that h5py can read."""
    try:
        file = h5py.File(path, "r")
    except OSError:
        return
    with file:
        names = []
        file.id.links.visit(names.append)
        for name in names:
            try:
                dataset = file[name]
                if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
                    continue
                whole = dataset.nbytes <= LARGEST
                values = (
                    h5py_values(dataset) if whole else dataset[:1].astype(dataset.dtype.newbyteorder("="))
                )
            except (KeyError, OSError, RuntimeError, TypeError, ValueError):
                continue
            yield name.decode("utf-8", "surrogateescape"), ... if whole else slice(1), values


def compare(path, name, part, expected):
    """Compare whole, through dask and on a strided selection. Return the reader that served."""
    slab = hs.open_array(path, name, missing_sources="fill")[part]
    assert_same(slab.read(), expected)
    if expected.ndim:
        assert_same(slab.to_dask().compute(), expected)
        key = tuple(slice(None, None, -2) if axis % 2 else slice(1, None, 3) for axis in range(expected.ndim))
        assert_same(slab[key].T.read(), outer(expected, key).T)
    return "direct" if slab.plan().direct else "through h5py"


def main(folders):
    warnings.filterwarnings("ignore", ".*netCDF dimension without values")
    tally = Counter()
    for path in hdf5_files(folders):
        for name, part, expected in readable_datasets(path):
            try:
                tally[compare(path, name, part, expected)] += 1
            except Exception as error:
                tally["different"] += 1
                print(f"{path} {name!r}: {type(error).__name__}: {str(error)[:300]!r}")
    print(
        f"{tally.total()} datasets:",
        ", ".join(f"{tally[key]} {key}" for key in ("direct", "through h5py", "different")),
    )
    return 1 if tally["different"] or not tally else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
