"""The planner alone: no file is involved."""

import itertools

import numpy as np
import pytest
from h5py import MultiBlockSlice
from hypothesis import assume, given
from hypothesis import strategies as st

from dask_hslab.selection.blocks import Budget, Grid, auto_sizes
from dask_hslab.selection.chunks import axis_table, touched
from dask_hslab.selection.hyperslabs import hyperslabs
from dask_hslab.selection.patterns import Pattern, Runs, overlap
from dask_hslab.selection.selection import Selection

from ..strategies import chain, chunk_shapes, shapes

SIZE = 60


def draw_pattern(data):
    selection, _ = chain(data, Selection.everything((SIZE,)), np.arange(SIZE))
    assume(selection.patterns[0].length)
    return selection.patterns[0]


@pytest.mark.slow
@given(st.data(), shapes)
def test_any_chain_of_indexing_and_transposing_agrees_with_numpy(data, shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    selection, expected = chain(data, Selection.everything(shape), array, longest=4)
    fetched = array[np.ix_(*(pattern.listed() for pattern in selection.patterns))]
    assert selection.shape == expected.shape
    np.testing.assert_array_equal(selection.arrange(fetched), expected, strict=True)


@given(st.data())
def test_rank_counts_the_indices_below(data):
    pattern = draw_pattern(data)
    expected = pattern.listed().searchsorted(np.arange(SIZE + 9)).tolist()
    assert pattern.rank(np.arange(SIZE + 9)).tolist() == expected
    assert [pattern.rank(index) for index in range(SIZE + 9)] == expected


@given(st.data())
def test_hyperslabs_list_the_pattern_and_are_valid_for_h5py(data):
    pattern = draw_pattern(data)
    slabs = [MultiBlockSlice(*slab).indices(SIZE) for slab in hyperslabs(pattern)]
    indices = [
        start + run * stride + within
        for start, stride, count, block in slabs
        for run in range(count)
        for within in range(block)
    ]
    assert indices == pattern.listed().tolist()


@pytest.mark.slow
@given(st.data(), st.integers(1, 25))
def test_an_axis_table_holds_each_index_in_its_own_cell(data, length):
    pattern = draw_pattern(data)
    chunks, bounds, pieces = axis_table(pattern, length)
    assert (
        chunks.tolist()
        == sorted(set(pattern.listed() // length))
        == touched(pattern, length).numbers.tolist()
    )
    indices = []
    for chunk, low, high in zip(chunks, bounds, bounds[1:], strict=False):
        for first, count, target, stride, block, phase in pieces[low:high].tolist():
            within = Runs(first, count, stride, block, phase).listed()
            assert target == len(indices) and within.min() >= 0 and within.max() < length
            indices += (within + chunk * length).tolist()
    assert indices == pattern.listed().tolist()


@given(st.data())
def test_overlap_is_the_intersection(data):
    wanted, held = draw_pattern(data), draw_pattern(data)
    _, *expected = np.intersect1d(wanted.listed(), held.listed(), return_indices=True)
    assert [found.listed().tolist() for found in overlap(wanted, held)] == [e.tolist() for e in expected]


@given(st.data(), shapes, st.integers(1, 2000), st.booleans())
def test_automatic_blocks_never_cut_a_storage_chunk(data, shape, block_size, filtered):
    selection, _ = chain(data, Selection.everything(shape), np.empty(shape), longest=1)
    assume(all(axis.length for axis in selection.axes))
    chunks = data.draw(chunk_shapes(shape))
    sizes = auto_sizes(selection.axes, list(map(Grid, chunks)), Budget(block_size, 2, 4, filtered), {})
    for axis, along, chunk in zip(selection.axes, sizes, chunks, strict=True):
        assert sum(along) == axis.length and min(along) > 0
        if axis.order is None:
            met = [set(block // chunk) for block in np.split(axis.listed(), np.cumsum(along)[:-1])]
            assert sum(map(len, met)) == len(set().union(*met))


def test_automatic_blocks_keep_the_cores_busy_and_within_the_block_size():
    axes, grids = Selection.everything((256, 512, 512)).axes, [Grid(1), Grid(512), Grid(512)]
    assert auto_sizes(axes, grids, Budget(2**30, 16, 4, True), {}) == [(4,) * 64, (512,), (512,)]
    assert auto_sizes(axes, grids, Budget(2**23, 2, 4, True), {}) == [(8,) * 32, (512,), (512,)]


def test_a_regular_pattern_is_planned_without_listing_it(monkeypatch):
    monkeypatch.setattr(Pattern, "listed", lambda _: pytest.fail("indices were listed"))
    selection = Selection.everything((10**15,)).index(MultiBlockSlice(stride=10, block=4))
    (pattern,) = selection.index(slice(None, None, -1)).index(slice(3, -2)).patterns
    assert hyperslabs(pattern) == [(2, 2, 1, 2), (10, 10, 10**14 - 2, 4), (10**15 - 10, 1, 1, 1)]
    assert len(axis_table(pattern, 10**14 + 1).pieces) == 10
    (sizes,) = auto_sizes(selection.axes, [Grid(10**14 + 1)], Budget(2**20, 2, 1, True), {})
    assert list(itertools.accumulate(sizes))[:2] == [4 * 10**13 + 1, 8 * 10**13 + 2]


def blocks_over_files(lengths, chunk, most):
    """Return the blocks of joined files, where `most` elements fit in a block."""
    seams = np.append(0, np.cumsum(lengths))
    starts = [np.arange(start, stop, chunk) for start, stop in itertools.pairwise(seams)]
    grid = Grid(np.concatenate([*starts, seams[-1:]]), seams)
    axes = Selection.everything((sum(lengths),)).axes
    return auto_sizes(axes, [grid], Budget(most * 2**20, 1, 2**20, True, leeway=2), {})[0]


@pytest.mark.parametrize(
    ("lengths", "chunk", "most", "expected"),
    [
        ([365] * 10, 1, 303, (73,) * 50),
        ([360] * 10, 30, 100, (90,) * 40),
        ([365] * 9 + [100], 1, 800, (730,) * 4 + (465,)),
        ([365] * 10, 30, 303, (365,) * 10),
        ([365, 365, 366, 365], 1, 300, (293,) * 4 + (289,)),
        ([31, 28, 31, 30] * 3, 1, 50, (45,) * 8),
        ([365, 366, 365, 365], 100, 200, (200, 165, 200, 166, 200, 165, 200, 165)),
    ],
)
def test_automatic_blocks_are_equal_and_divide_the_files_where_they_can(lengths, chunk, most, expected):
    assert blocks_over_files(lengths, chunk, most) == expected


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.integers(1, 7), st.integers(1, 60))
def test_blocks_over_files_cut_no_chunk_and_are_equal_if_the_chunks_are(counts, chunk, most):
    sizes = blocks_over_files([count * chunk for count in counts], chunk, most)
    assert sum(sizes) == sum(counts) * chunk and sizes[0] % chunk == 0
    assert set(sizes[:-1]) <= {sizes[0]} and sizes[-1] <= sizes[0] <= max(most, chunk)


def test_the_short_block_of_a_reversed_axis_is_the_last():
    axes = Selection.everything((101,)).index(slice(None, None, -1)).axes
    assert auto_sizes(axes, [Grid(1)], Budget(26 * 2**20, 1, 2**20, True), {}) == [(21, 21, 21, 21, 17)]
