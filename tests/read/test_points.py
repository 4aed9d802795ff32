"""Points, against dask's `vindex` and xarray."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..oracle import assert_same
from ..strategies import block_requests, chain, chunk_shapes, random_values, shapes


def index_arrays(data, size, shape):
    count = int(np.prod(shape))
    return np.reshape(
        data.draw(st.lists(st.integers(-size, size - 1), min_size=count, max_size=count)), shape
    )


@pytest.mark.slow
@given(st.data(), shapes, st.sampled_from(["one", "joined", "stacked"]), st.sampled_from(["direct", "h5py"]))
def test_vindex_means_what_it_does_in_dask(write, data, shape, files, reader):
    chunks, values = data.draw(st.none() | chunk_shapes(shape)), random_values(shape, ">i2")
    factors = [2.0] if files == "one" else [2.0, 0.5]
    paths = [write(values, f"{each}.h5", {"scale_factor": each}, chunks=chunks) for each in factors]
    whole = (np.stack if files == "stacked" else np.concatenate)([values * each for each in factors])
    slab = hs.open_array(paths, "x", scale=True, stack=files == "stacked", hints={"reader": reader})
    slab, whole = chain(data, slab, whole, longest=1)
    if 0 in whole.shape or not whole.ndim:
        return
    pointed = data.draw(st.sets(st.integers(0, whole.ndim - 1), min_size=1), label="axes")
    layout = data.draw(st.sampled_from([[(1,)], [(5,)], [(2, 3)], [(3, 1), (1, 2)]]), label="layout")
    key = tuple(
        index_arrays(data, size, layout[axis % len(layout)]) if axis in pointed else slice(None, None, -2)
        for axis, size in enumerate(whole.shape)
    )
    points, expected = slab.vindex[key], da.from_array(whole).vindex[key].compute(scheduler="sync")
    assert_same(points.read(), expected)
    assert_same(points.to_dask(data.draw(block_requests(expected.shape))).compute(), expected)


@pytest.mark.slow
@given(st.data(), shapes)
def test_xarrays_vectorized_indexing(write, only_direct, data, shape):
    values = random_values(shape, "f4")
    lazy = xr.open_dataset(write(values, chunks=data.draw(chunk_shapes(shape))), engine="hslab")["x"]
    expected = lazy.copy(data=values)
    for new in "pq", "rs":
        kinds = [None, slice(None, None, -1), (), (new[0],), (new[1],), tuple(new)]
        key, sizes = {}, dict(zip(new, (3, 2), strict=True))
        for name, size in expected.sizes.items():
            if isinstance(kind := data.draw(st.sampled_from(kinds), label=str(name)), tuple):
                key[name] = xr.Variable(kind, index_arrays(data, size, [sizes[each] for each in kind]))
            elif kind:
                key[name] = kind
        lazy, expected = lazy.isel(key).T, expected.isel(key).T
    assert_same(lazy.values, expected.values)


def test_only_the_chunks_that_hold_a_point_are_decoded(write, decoded, only_direct):
    values = np.arange(4 * 30 * 30).reshape(4, 30, 30)
    path, ys, xs = write(values, chunks=(2, 10, 10), compression="gzip"), [25, 3, 14, 4], [1, 28, 15, 21]
    lazy = xr.open_dataset(path, engine="hslab")["x"]
    for read in (
        hs.open_array(path, "x").vindex[:, ys, xs].T.read,
        lazy[:, xr.Variable("p", ys), xr.Variable("p", xs)].to_numpy,
    ):
        decoded.clear()
        assert_same(read(), values[:, ys, xs])
        assert sorted(chunk for *_, chunk in decoded) == [(t, y, 2 - y) for t in (0, 1) for y in range(3)]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (([0, 9], [0, 1]), "index 9 is out of range"),
        (([0, 1], [0, 1, 2]), "broadcast"),
        (1, "needs an array"),
    ],
)
def test_bad_points(write, key, message):
    with pytest.raises(IndexError, match=rf"data\.h5.*{message}"):
        hs.open_array(write(np.eye(3)), "x").vindex[key]
