"""Compare every group of every HDF5 file below some folders with xarray's engine "h5netcdf".

python -m tests.compare_xarray FOLDER...
"""

import sys
import warnings
from collections import Counter

import h5py
import numpy as np
import xarray as xr
from netCDF4 import default_fillvals

from dask_hslab.cf.attributes import SCALING
from dask_hslab.cli.check import hdf5_files

LARGEST = 2**31  # bytes; a sparse or virtual dataset can declare far more than its file holds
WAYS = ({}, {"decode_cf": False}, {"decode_cf": False, "phony_dims": "sort"})
IDENTICAL = "identical"
# These two are where h5netcdf's dataset is not identical even to a copy of itself.
SPELLED_OUT = "identical once references and ragged elements are spelled out"
ARRAY_TYPE = "equal in values, where h5netcdf gives data more axes than dimensions"
REFUSED, DIFFERENT = "not loaded by h5netcdf", "different"


def group_names(path):
    names = ["/"]
    with h5py.File(path, "r") as file:
        file.visit(lambda name: names.append(name) if isinstance(file.get(name), h5py.Group) else None)
    return names


def loaded(path, **options):
    with xr.open_dataset(path, **options) as dataset:
        return (dataset.head(1) if dataset.nbytes > LARGEST else dataset).load()


def without_unwritten(dataset):
    """Return a decoded dataset of a built-in engine, with NaN where netCDF's default fill value shows."""
    for name, variable in list(dataset.variables.items()):
        stored = np.dtype(variable.encoding.get("dtype", object))
        if variable.dtype.kind == "f" and stored.itemsize > 1 and stored.str[1:] in default_fillvals:
            said = {key: variable.encoding[key] for key in SCALING if key in variable.encoding}
            fill = xr.Dataset({"v": ((), stored.type(default_fillvals[stored.str[1:]]), said)})
            unwritten = variable.values == xr.decode_cf(fill)["v"].values
            if unwritten.any() and "_FillValue" not in variable.encoding:
                dataset[name] = variable.copy(data=np.where(unwritten, np.nan, variable.values))
    return dataset


def assert_identical(actual, expected):
    """Add to xarray's check the order of variables and of attributes, and the types but for strings."""
    xr.testing.assert_identical(actual, expected)
    assert list(actual.variables) == list(expected.variables)
    assert list(actual.attrs) == list(expected.attrs)
    for name, theirs in expected.variables.items():
        ours = actual.variables[name]
        assert list(ours.attrs) == list(theirs.attrs), name
        # h5netcdf leaves ASCII strings as objects, and cuts the type of a scalar string to fit its text.
        if ours.dtype.kind not in "SU":
            assert ours.dtype == theirs.dtype.newbyteorder("="), f"{name}: {ours.dtype}, not {theirs.dtype}"


def spelled(value, file):
    """Return nested lists that compare by value, with the name of its target for a reference."""
    if isinstance(value, h5py.Reference):
        return "reference to", file[value].name if value else None
    if isinstance(value, np.ndarray | np.void):
        return spelled(value.tolist(), file)
    return [spelled(item, file) for item in value] if isinstance(value, list | tuple) else value


def spelled_attributes(attributes, file):
    """Leave out references, as the engine "hslab" does."""
    texts = {name: repr(spelled(value, file)) for name, value in attributes.items()}
    return {
        name: texts[name] if np.asarray(value).dtype.hasobject else value
        for name, value in attributes.items()
        if "('reference to', " not in texts[name]
    }


def spelled_out(dataset, file):
    dataset = dataset.copy()
    dataset.attrs = spelled_attributes(dataset.attrs, file)
    for variable in dataset.variables.values():
        variable.attrs = spelled_attributes(variable.attrs, file)
        if variable.dtype.hasobject and not all(isinstance(item, str) for item in variable.values.flat):
            texts = [repr(spelled(item, file)) for item in variable.values.flat]
            variable.values = np.array(texts, object).reshape(variable.shape)
    return dataset


def is_comparable(dataset):
    try:
        xr.testing.assert_identical(dataset, dataset.copy(deep=True))
    except (AssertionError, TypeError, ValueError):
        return False
    return True


def compare(path, **options):
    """Return how the engines agree on one group, or raise if they do not."""
    try:
        expected = loaded(path, engine="h5netcdf", **options)
    except Exception:
        return REFUSED
    expected = without_unwritten(expected) if options.get("decode_cf", True) else expected
    actual = loaded(path, engine="hslab", missing_sources="fill", **options)
    if any(variable.values.ndim != len(variable.dims) for variable in expected.variables.values()):
        assert list(actual.variables) == list(expected.variables)
        for name, variable in expected.variables.items():
            np.testing.assert_array_equal(actual[name].values, variable.values)
        return ARRAY_TYPE
    if is_comparable(expected):
        assert_identical(actual, expected)
        return IDENTICAL
    with h5py.File(path, "r") as file:
        assert_identical(spelled_out(actual, file), spelled_out(expected, file))
    return SPELLED_OUT


def main(folders):
    tally, files = Counter(), hdf5_files(folders)
    with warnings.catch_warnings(action="ignore"):
        for path in files:
            try:
                groups = group_names(path)
            except (OSError, RuntimeError):
                groups = ["/"]
            for options in ({"group": group} | way for group in groups for way in WAYS):
                try:
                    tally[compare(path, **options)] += 1
                except Exception as error:
                    tally[DIFFERENT] += 1
                    print(f"{path} {options}: {type(error).__name__}: {str(error)[:400]!r}")
    print(f"{len(files)} files, {tally.total() // len(WAYS)} groups, each opened in {len(WAYS)} ways:")
    for outcome in (IDENTICAL, SPELLED_OUT, ARRAY_TYPE, REFUSED, DIFFERENT):
        print(f"{tally[outcome]:6} {outcome}")
    return 1 if tally[DIFFERENT] or not tally[IDENTICAL] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
