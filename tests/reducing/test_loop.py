"""The compiled loop, on shapes that xarray's tests are too small for, and on tables that do not fit."""

import numpy as np
import pytest

from dask_hslab.reducing.statistics import Statistic
from dask_hslab.reducing.tally import Reduction, Tally

FLOAT = np.dtype("f8")


@pytest.mark.parametrize("name", ["mean", "sum", "min", "max", "var"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [15, 16, 17, 255, 2047, 2048, 5001])
def test_rows_of_any_width(name, dtype, width):
    values = np.random.default_rng(width).normal(size=(3, width)).astype(dtype)
    values[1, ::2] = np.nan
    for axis, shape in (0, (1, width)), (1, (3, 1)):
        statistic = Statistic(name, values.dtype, FLOAT)
        tally = Tally(Reduction(statistic, (axis,)), shape, np.zeros(1, int))
        tally.add(values, corner=[0, 0])
        expected = getattr(np, f"nan{name}")(values.astype(FLOAT), axis)
        np.testing.assert_allclose(tally.result(), expected, rtol=1e-10, atol=1e-13)


def test_nothing_is_written_outside_the_cells():
    loop = Statistic("mean", FLOAT, FLOAT, is_weighted=True).loop()
    cells, values, weights = np.zeros((2, 4)), np.ones((1, 3)), np.ones((1, 3))
    zero, two, four = np.array([0]), np.array([2]), np.array([4])
    for arguments in [
        (cells, values, two, False, weights, zero),
        (cells, values, four, True, weights, zero),
        (cells, values, np.array([0, 0]), False, weights, zero),
        (cells, values, zero, False, weights, two),
        (cells, values, zero, False, weights, -two),
        (cells, values, zero, False, np.ones((1, 2)), zero),
        (cells, values.astype("f4"), zero, False, weights, zero),
        (cells, np.ones((1, 6))[:, ::2], zero, False, weights, zero),
        (cells[:1], values, zero, False, weights, zero),
    ]:
        with pytest.raises((IndexError, TypeError, ValueError)):
            loop.add(*arguments)
    with pytest.raises(IndexError):
        loop.merge(cells, np.ones((2, 1, 3)), two)
    assert not cells.any()
