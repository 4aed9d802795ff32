"""Compare every numeric, logical and char variable of the MATLAB v7.3 files below some folders.

python -m tests.compare_matlab FOLDER...

The oracle is scipy.io.loadmat where `v7.3/name.mat` has the twin `v7/name.mat`, and else h5py.
Every other variable must be refused.
"""

import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse

import dask_hslab as hs
from dask_hslab.cli.check import hdf5_files

from .oracle import assert_same

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {"double": "f8", "single": "f4", "logical": "?", "char": "U1"} | {name: name for name in INTEGERS}


def matlab_class(item):
    return np.bytes_(item.attrs.get("MATLAB_class", b"")).decode()


def variables(group):
    """Yield the variables of a file, and the fields of its structs."""
    # A list, as h5py holds its lock while items() is being iterated, and dask's threads would wait for it.
    for name, item in list(group.items()):
        if isinstance(item, h5py.Group) and matlab_class(item) == "struct":
            yield from variables(item)
        elif not name.startswith("#"):
            yield item


def by_h5py(dataset):
    dtype, stored = np.dtype(DTYPES[matlab_class(dataset)]), dataset[...]
    if dataset.attrs.get("MATLAB_empty"):
        return np.empty(stored.tolist(), dtype)
    if stored.dtype.names:
        return stored["real"].T + 1j * stored["imag"].T
    return (
        np.vectorize(chr, [object])(stored.T).astype(dtype) if dtype.kind == "U" else stored.T.astype(dtype)
    )


def sparse_by_h5py(group):
    values, rows = (group[name][...] if name in group else np.zeros(0, int) for name in ("data", "ir"))
    values = (
        values["real"] + 1j * values["imag"]
        if values.dtype.names
        else values.astype(DTYPES[matlab_class(group)])
    )
    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
    return scipy.sparse.csc_array((values, rows, group["jc"][...]), shape)


def by_scipy(twin, dataset):
    name, *fields = dataset.name[1:].split("/")
    value = scipy.io.loadmat(twin, variable_names=[name], chars_as_strings=False)[name]
    for field in fields:
        value = value[0, 0][field]
    # Older files store numbers in the smallest type that holds them.
    dtype = np.dtype(DTYPES[matlab_class(dataset)])
    return value.astype(np.result_type(dtype, 1j) if value.dtype.kind == "c" else dtype)


def compare(path, item):
    """Return how the variable was checked, or raise."""
    twin = path.parent.with_name("v7") / path.name
    has_twin = path.parent.name == "v7.3" and twin.exists()
    if "MATLAB_sparse" in item.attrs and "jc" in item:
        expected = by_scipy(twin, item) if has_twin else sparse_by_h5py(item)
        assert_same(hs.from_mat(path, item.name).compute().toarray(), expected.toarray())
        return "equal to scipy" if has_twin else "equal to h5py"
    if not (isinstance(item, h5py.Dataset) and matlab_class(item) in DTYPES):
        try:
            hs.from_mat(path, item.name)
        except ValueError:
            return "refused"
        raise AssertionError("it is not a dense array, and was not refused")
    assert_same(hs.from_mat(path, item.name).compute(), by_scipy(twin, item) if has_twin else by_h5py(item))
    return "equal to scipy" if has_twin else "equal to h5py"


def main(folders):
    tally = Counter()
    paths = [Path(path) for path in hdf5_files(folders) if path.endswith(".mat")]
    for path in paths:
        with h5py.File(path) as file:
            for item in variables(file):
                try:
                    tally[compare(path, item)] += 1
                except Exception as error:
                    tally["different"] += 1
                    print(f"{path} {item.name!r}: {type(error).__name__}: {str(error)[:300]!r}")
    outcomes = ("equal to scipy", "equal to h5py", "refused", "different")
    print(f"{len(paths)} files:", ", ".join(f"{tally[key]} {key}" for key in outcomes))
    return 1 if tally["different"] or not tally else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
