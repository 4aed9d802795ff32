"""The list of a dataset's chunks, against the bytes that HDF5 finds for each."""

import itertools
import math

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.hints import resolve_hints
from dask_hslab.parsers.libhdf5.chunks import all_chunks, lookup_note
from dask_hslab.read import decoder
from dask_hslab.storage.cache import CACHE


def described(path, **hints):
    return hs.open_array(path, "x", hints=hints)._view.source


@settings(max_examples=100)
@given(data=st.data(), grid=st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_every_kind_of_index_is_listed_truly(tmp_path, data, grid):
    shape = [2 * count - data.draw(st.integers(0, 1)) for count in grid]
    limits = [size + data.draw(st.sampled_from([0, 0, 3])) for size in shape]
    for axis in data.draw(st.lists(st.integers(0, len(grid) - 1), max_size=2)):
        limits[axis] = None
    everywhere = list(itertools.product(*map(range, grid)))
    written = sorted(data.draw(st.just(everywhere) | st.sets(st.sampled_from(everywhere))))
    libver = data.draw(st.sampled_from(["earliest", "latest", "latest"]))
    with h5py.File(path := tmp_path / "a.h5", "w", libver=libver, userblock_size=512) as file:
        chunks = [min(2, limit or 2) for limit in limits]
        x = file.create_dataset("x", shape, "u1", chunks=tuple(chunks), maxshape=limits, compression="gzip")
        for place in written:
            x.id.write_direct_chunk(np.multiply(place, chunks).tolist(), repr(place).encode())

    index, content = all_chunks(described(path), resolve_hints(None)), path.read_bytes()
    assert index.grid == tuple(grid)
    assert [everywhere[number] for number in index.numbers] == written
    assert [content[at : at + size].decode() for _, at, size, _ in index.rows] == list(map(repr, written))


def test_data_that_grows_along_a_later_axis_is_read_through_the_index(tmp_path, monkeypatch):
    values = np.arange(5 * 9 * 6 * 2).reshape(5, 9, 6, 2)
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("x", (5, 9, 6), ("i8", 2), chunks=(2, 2, 4), maxshape=(8, None, 6))[...] = values
    monkeypatch.setattr(decoder, "fetch_singly", lambda *_: pytest.fail("the index was not used"))
    assert np.array_equal(hs.open_array(path, "x").read(), values)


def test_an_index_over_the_limit_of_the_cache_is_listed_only_on_request(write, only_direct):
    path, hints = write(np.arange(1000), chunks=(1,)), {"index_cache_size": 6400}
    stored = described(path, **hints)
    assert stored.tree.chunk_index(stored, 1000) is None
    assert hs.open_array(path, "x", hints=hints).read().tolist() == list(range(1000))
    assert all_chunks(stored, resolve_hints(hints)).numbers.tolist() == list(range(1000))


def test_a_damaged_index_is_not_listed(write):
    path = write(np.arange(10), chunks=(1,))
    content = path.read_bytes()
    assert content.count(b"TREE\x01") == 1
    path.write_bytes(content.replace(b"TREE\x01", b"FREE\x01"))
    with pytest.raises(hs.HslabError, match=r"'/x' in .*data\.h5.*index is damaged"):
        all_chunks(described(path), resolve_hints(None))


def test_an_old_hdf5_is_not_asked_for_a_list(write, monkeypatch, only_direct):
    monkeypatch.setattr(h5py.version, "hdf5_version_tuple", (1, 12, 2))
    stored = described(path := write(np.arange(10), chunks=(1,)))
    assert "cannot list chunks" in lookup_note(stored, 10, resolve_hints(None))
    assert hs.open_array(path, "x").read().tolist() == list(range(10))
    with pytest.raises(hs.HslabError, match=r"from 1\.14 can"):
        all_chunks(stored, resolve_hints(None))


def test_slower_routes_have_a_note(write):
    stored, usual = described(write(np.arange(10_000), chunks=(1,))), resolve_hints(None)
    scan = math.prod(stored.chunk_counts)
    CACHE.clear()
    assert lookup_note(stored, scan, usual) is None
    assert "for so few" in lookup_note(stored, 1, usual)
    assert "index_cache_size" in lookup_note(stored, scan, resolve_hints({"index_cache_size": 6400}))
    assert stored.tree.chunk_index(stored, scan) is not None
    assert lookup_note(stored, 1, usual) is None
