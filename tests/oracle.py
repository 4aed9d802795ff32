"""What h5py and NumPy say, and strict comparison with it."""

import h5py
import hdf5plugin  # noqa: F401  (importing registers its filters)
import numpy as np


def h5py_values(dataset):
    """Return all of a dataset as h5py reads it, in native byte order and with `str` for variable strings."""
    values = np.empty((), dataset.dtype)
    shape, dtype = dataset.shape + values.shape, values.dtype
    values = np.asarray(dataset[...], dtype).reshape(shape)
    if dtype.kind == "O" and h5py.check_string_dtype(dtype):
        texts = [item.decode("utf-8", "surrogateescape") for item in values.flat]
        return np.array(texts, object).reshape(shape)
    return values.astype(dtype.newbyteorder("="))


def outer(array, key):
    """Index each axis of a NumPy array independently."""
    for axis in reversed(range(len(key))):
        item = key[axis]
        if isinstance(item, h5py.MultiBlockSlice):
            start, stride, count, block = item.indices(array.shape[axis])
            item = [start + run * stride + within for run in range(count) for within in range(block)]
        if isinstance(item, list):
            item = np.array(item, int)
        array = array[(slice(None),) * axis + (item, ...)]
    return array


def assert_same(actual, expected):
    """Assert equal shape, type, mask and unmasked elements, bit for bit where that has a meaning."""
    if expected.dtype.kind == "O" and not expected.ndim and getattr(actual, "dtype", None) != "O":
        # A Slab gives a single element of variable length itself.
        element, actual = actual, expected.copy()
        actual[()] = element
    assert actual.shape == expected.shape
    assert actual.dtype == expected.dtype
    if np.ma.isMaskedArray(expected):
        assert np.ma.isMaskedArray(actual) or actual.size == 0
        missing = np.ma.getmaskarray(expected)
        np.testing.assert_array_equal(np.ma.getmaskarray(actual), missing)
        actual, expected = np.asarray(actual)[~missing], np.asarray(expected)[~missing]
    else:
        assert not np.ma.isMaskedArray(actual)
    if expected.dtype.names:
        for field in expected.dtype.names:
            assert_same(actual[field], expected[field])
    elif expected.dtype.kind == "O":
        for ours, theirs in zip(actual.flat, expected.flat, strict=True):
            assert type(ours) is type(theirs)
            if isinstance(theirs, np.ndarray):
                assert_same(ours, theirs)
            elif isinstance(theirs, h5py.Reference):
                assert bool(ours) == bool(theirs)
            else:
                assert ours == theirs
    elif expected.dtype.kind in "fc":
        np.testing.assert_array_equal(actual, expected)
        np.testing.assert_array_equal(np.signbit(actual.real), np.signbit(expected.real))
    else:
        assert actual.tobytes() == expected.tobytes(), f"{actual} differs from {expected}"
