import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.reducing.summary import summarise


@pytest.mark.parametrize("dtype", ["?", "i1", ">i4", "i8", "u8", "f2", "f4", ">f8", "longdouble"])
def test_extremes_are_exact_in_every_type(write, dtype):
    dtype = np.dtype(dtype)
    values = np.ones((4, 5), dtype)
    if dtype.kind in "iu":
        values[1, 2], values[3, 0] = np.iinfo(dtype).min + 1, np.iinfo(dtype).max - 1
    elif dtype.kind == "f":
        values[1, 2] += np.finfo(dtype).eps
    summary = summarise(hs.from_hdf(write(values, chunks=(1, 3)), "x", chunks=(2, 3)), progress=False)
    assert summary[:4] == (20, 0, values.min(), values.max())
    assert summary.mean == pytest.approx(values.mean(dtype="f8"), abs=1e3 * (dtype == "i8") + 1e-9, rel=1e-9)


def test_a_computed_array_with_missing_values(write):
    array = hs.from_hdf(write([1, np.nan, -9, 5], attrs={"_FillValue": -9.0}), "x", mask=True, chunks=1)
    assert summarise(array * 2, progress=False) == (2, 2, 2, 10, 6)
