"""Reading into the caller's array."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..oracle import assert_same
from ..strategies import chain, random_values, shapes


@pytest.mark.slow
@given(st.data(), shapes, st.sampled_from([False, True, "nan"]), st.sampled_from("CF"))
def test_reading_into_an_array(write, only_direct, data, shape, mask, order):
    path = write(random_values(shape, "u1"), attrs={"_FillValue": 3}, chunks=True)
    whole = hs.open_array(path, "x", mask=mask)
    slab, expected = chain(data, whole, whole.read(), longest=2)
    out = (np.ma.zeros if mask is True else np.zeros)((*slab.shape, 2), slab.dtype, order=order)
    given_out = out[..., 0]
    assert slab.read(out=given_out) is given_out
    assert_same(given_out, expected)
    assert not np.ma.getdata(out)[..., 1].any()
    assert slab.nbytes == expected.nbytes


def test_an_array_that_does_not_fit_is_refused(write):
    slab = hs.open_array(write(np.ones((4, 6)), chunks=(2, 3)), "x")
    assert slab.storage_chunks == (2, 3)
    for out in np.empty((6, 4)), np.empty((4, 6), "f4"), np.broadcast_to(0.0, (4, 6)):
        with pytest.raises(ValueError, match=r"data\.h5.*out is"):
            slab.read(out=out)
