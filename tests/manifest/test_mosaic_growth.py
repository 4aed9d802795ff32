"""The work on a mosaic of mosaics follows the number of tiles. It is counted, not timed."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dask_hslab.manifest import mosaic
from dask_hslab.manifest.mosaic import Missing, Mosaic, Tile
from dask_hslab.selection.chunks import touched
from dask_hslab.selection.patterns import Runs, from_sorted, runs


def contiguous(count):
    return [Runs(2 * i, 2) for i in range(count)]


def interleaved(count):
    return [runs(i, 2, count) for i in range(count)]


def over(source, patterns):
    tiles = [Tile(source, (pattern,), (pattern,), (0,)) for pattern in patterns]
    return Mosaic((max(pattern.last for pattern in patterns) + 1,), np.zeros(()), tiles)


@pytest.fixture
def calls(monkeypatch):
    """Return a function that begins to list the calls of one of the module's functions."""

    def watch(name):
        made, function = [], getattr(mosaic, name)
        monkeypatch.setattr(mosaic, name, lambda *given: made.append(given) or function(*given))
        return made

    return watch


def test_a_shared_source_is_visited_once_at_any_depth(calls):
    grids, source = calls("_grid"), Missing("gone")
    for _ in range(16):
        source = over(source, contiguous(8))
    copy = pickle.loads(pickle.dumps(source))
    assert copy.grid(0).chunks.tolist() == list(range(17))
    assert len(grids) == 16
    assert copy.leaves == () and copy.token == source.token


@pytest.mark.parametrize("inner", [contiguous, interleaved])
@pytest.mark.parametrize("outer", [contiguous, interleaved])
def test_each_tile_looks_only_at_the_tiles_under_it(calls, inner, outer):
    below = over(Missing("gone"), inner(100))
    overlaps, cuts = calls("overlap"), calls("touched")
    found = [share for pattern in outer(100) for share in below.tile_reads([pattern])]
    assert sum(share.positions[0].length for share in found) == 200
    assert len(overlaps) == len(found)
    over(below, outer(100)).grid(0)
    assert all(np.size(borders) <= 4 for _, borders in cuts)


index_sets = st.sets(st.integers(0, 59), min_size=1).map(lambda chosen: np.array(sorted(chosen)))


@st.composite
def patterns(draw):
    if draw(st.booleans()):
        return from_sorted(draw(index_sets))
    block = draw(st.integers(1, 3))
    stride, phase = block + draw(st.integers(0, 5)), draw(st.integers(0, block - 1))
    return runs(draw(st.integers(0, 11)), draw(st.integers(1, 8)), stride, block, phase)


@given(st.lists(patterns(), min_size=1, max_size=6), patterns())
def test_no_tile_is_passed_over(held, wanted):
    shares = over(Missing("gone"), held).tile_reads([wanted])
    expected = [np.intersect1d(pattern.listed(), wanted.listed()).tolist() for pattern in held]
    assert [share.selection[0].listed().tolist() for share in shares] == list(filter(None, expected))


@given(patterns(), index_sets)
def test_the_near_borders_cut_as_all_of_them_do(taken, inner):
    borders = np.union1d(inner, [0, 100])
    assert mosaic._chunk_bounds(taken, borders).tolist() == touched(taken, borders).bounds.tolist()
