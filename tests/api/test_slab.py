"""A Slab in an expression gives what the array read from it gives."""

import operator

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.read.view import View

VALUES = np.array([[3, 0, 9], [2, 3, 1], [9, 5, 4]], "i2")
NAMES = "eq ne lt le gt ge add sub mul matmul truediv floordiv mod pow lshift rshift and_ or_ xor contains"
BINARY = [*(getattr(operator, name) for name in NAMES.split()), divmod]
UNARY = [operator.neg, operator.pos, operator.invert, abs, bool, int, float, complex, operator.index]
UNARY += [np.sum, np.prod, np.mean, np.min, np.max, np.any, np.all]
KEYS = st.sampled_from([..., 0, (0, 0), (0, 1), (0, 2), np.s_[:1, 0], np.s_[:0]])


def outcome(function, *operands):
    try:
        with np.errstate(all="ignore"):
            result = function(*operands)
    except (TypeError, ValueError, np.ma.MaskError) as error:
        return type(error)
    return [(np.ma.asarray(part).tolist()) for part in (result if function is divmod else [result])]


def same(ours, expected):
    return str(ours) == str(expected)  # NaN too


@pytest.mark.filterwarnings("ignore:.*converting a masked element", "ignore::DeprecationWarning")
@given(st.sampled_from(BINARY), st.sampled_from(UNARY), KEYS, KEYS, st.booleans())
def test_operators_act_on_the_values(write, binary, unary, left, right, mask):
    slab = hs.open_array(write(VALUES, attrs={"_FillValue": np.int16(9)}), "x", mask=mask)
    a, b = slab[left], slab[right]
    assert same(outcome(unary, a), outcome(unary, a.read()))
    expected = outcome(binary, a.read(), b.read())
    assert same(outcome(binary, a, b), expected)
    assert same(outcome(binary, a, b.read()), expected)
    if not mask:
        assert same(outcome(binary, a.read(), b), expected)
        assert same(outcome(binary, 3, b), outcome(binary, 3, b.read()))


def test_everyday_expressions(write):
    slab = hs.open_array(write(VALUES), "x")
    assert sum(bool(label == 3) for label in slab[:, 1]) == 1
    assert np.ones((3, 3))[slab == 9].sum() == 2
    assert sum(slab[0]) == 12 and max(slab[1]) == 3 and 5 in slab and 7 not in slab
    assert "abcd"[slab[0, 0]] == "d" and f"{slab[0, 0]:.1f}" == "3.0" and round(slab[1, 0]) == 2
    assert slab[slab[1, 0], slab[0] > 0].read().tolist() == [9, 4]
    assert slab[slab[1, ::2], 0].read().tolist() == [9, 2]
    assert (np.ma.masked_equal([3, 0, 1], 0) + slab[0]).tolist() == [6, None, 10]
    assert hs.open_array(write(np.array(["a", "b"], "T"), "text.h5"), "x")[1] == "b"
    with pytest.raises(TypeError):
        list(slab[0, 0])
    np.testing.assert_array_equal(np.maximum(slab, slab.T), np.maximum(VALUES, VALUES.T))
    assert type(da.from_array(slab).compute()) is np.ndarray


def test_nothing_is_read_beside_dask_or_for_a_refusal(write, monkeypatch):
    slab = hs.open_array(write(VALUES), "x")
    monkeypatch.setattr(View, "read", lambda *_: pytest.fail("it was read"))
    totals = da.ones(3) + slab, slab + da.ones(3)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(slab)
    monkeypatch.undo()
    np.testing.assert_array_equal(da.compute(*totals), [VALUES + 1] * 2)


def test_a_numpy_array_shows_missing_elements_as_nan_or_is_refused(write):
    path = write(VALUES, attrs={"_FillValue": np.int16(9)})
    slab, expected = hs.open_array(path, "x", mask=True), np.where(VALUES == 9, np.nan, VALUES)
    with pytest.raises(ValueError, match=r"data\.h5.*read\(\)"):
        np.asarray(slab)
    assert np.asarray(slab[1]).tolist() == [2, 3, 1]
    np.testing.assert_array_equal(np.asarray(slab, float), expected)
    floats = hs.open_array(path, "x", mask=True, dtype="f4")
    for convert in np.asarray, np.ma.asarray, np.abs:
        np.testing.assert_array_equal(convert(floats), expected)
    assert np.max(floats) == np.max(slab) == slab.max() == 5
