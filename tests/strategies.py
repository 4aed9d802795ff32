"""Hypothesis strategies for selections, and for the arrays that they are made on."""

import h5py
import numpy as np
from hypothesis import strategies as st

from .oracle import outer

shapes = st.lists(st.integers(1, 13), min_size=1, max_size=3).map(tuple)


@st.composite
def multi_blocks(draw, size):
    block = draw(st.integers(1, min(size, 5)))
    stride = draw(st.integers(block, block + 4))
    start = draw(st.integers(0, min(size - block, 6)))
    count = draw(st.none() | st.integers(1, (size - start - block) // stride + 1))
    return h5py.MultiBlockSlice(start, stride, count, block)


def axis_keys(size):
    if size == 0:
        return st.sampled_from([slice(None), []])
    index = st.integers(-size, size - 1)
    return st.one_of(
        st.just(slice(None)),
        multi_blocks(size),
        st.builds(slice, st.none(), st.none(), st.sampled_from([-3, -2, -1, 2, 3])),
        st.slices(size),
        index,
        st.lists(index, min_size=1, max_size=12),
        st.lists(st.booleans(), min_size=size, max_size=size).map(np.array),
    )


def keys(shape):
    return st.tuples(*map(axis_keys, shape))


def chain(data, lazy, array, longest=3):
    """Index and transpose `lazy` at random, and `array` alike."""
    for _ in range(data.draw(st.integers(1, longest), label="steps")):
        if data.draw(st.booleans(), label="transposed"):
            order = data.draw(st.permutations(range(array.ndim)), label="order")
            lazy, array = lazy.transpose(order), array.transpose(order)
        key = data.draw(keys(array.shape), label="key")
        lazy, array = lazy.index(key) if hasattr(lazy, "index") else lazy[key], outer(array, key)
    return lazy, array


def chunk_shapes(shape):
    return st.tuples(*(st.integers(1, max(size, 1)) for size in shape))


def block_requests(shape):
    """Values for dask's `chunks` that make few blocks."""
    explicit = st.tuples(*(st.integers(max(size // 3, 1), max(size, 1)) for size in shape))
    return st.sampled_from(["auto", -1, "400B"]) | explicit


def random_values(shape, dtype, seed=0):
    """Return compressible elements of any fixed-size type, of which every byte matters."""
    dtype = np.dtype(dtype)
    raw = np.random.default_rng(seed).integers(
        1, 2 if dtype.kind == "b" else 9, (*shape, dtype.itemsize), "u1"
    )
    values = raw.view(dtype).reshape(shape)
    return values & (np.random.default_rng(seed).random(shape) < 0.5) if dtype.kind == "b" else values
