"""The list of a dataset's chunks, against the bytes that HDF5 finds for each."""

import itertools

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs

from .comparing import tree_of


def all_chunks(path, **hints):
    stored = tree_of(path, **hints).describe(["x"])[0].source
    return stored.tree.chunk_index(stored)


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

    index, content = all_chunks(path), path.read_bytes()
    assert index.grid == tuple(grid)
    assert [everywhere[number] for number in index.numbers] == written
    assert [content[at : at + size].decode() for _, at, size, _ in index.rows] == list(map(repr, written))


def test_data_that_grows_along_a_later_axis_is_read_through_the_index(tmp_path, only_direct):
    values = np.arange(5 * 9 * 6 * 2).reshape(5, 9, 6, 2)
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("x", (5, 9, 6), ("i8", 2), chunks=(2, 2, 4), maxshape=(8, None, 6))[...] = values
    assert np.array_equal(hs.open_array(path, "x").read(), values)


@pytest.mark.slow
@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("limits", [(None, 400), (400, None), (None, None), (400, 400)])
def test_one_chunk_is_found_without_listing_the_others(tmp_path, only_direct, libver, limits):
    values = np.arange(300 * 400, dtype="i4").reshape(300, 400)
    with h5py.File(path := tmp_path / "a.h5", "w", libver=libver) as file:
        file.create_dataset("x", data=values, chunks=(1, 2), maxshape=limits)
    slab, before = hs.open_array(path, "x"), hs.counters()
    assert slab[211, 57:60].read().tolist() == values[211, 57:60].tolist()
    assert (hs.counters() - before).bytes_read < (path.stat().st_size - values.nbytes) / 3


def test_an_index_over_the_limit_of_the_cache_is_searched_for_each_read(write, only_direct):
    path, hints = write(np.arange(1000), chunks=(1,)), {"index_cache_size": 6400}
    assert hs.open_array(path, "x", hints=hints).read().tolist() == list(range(1000))
    assert all_chunks(path, **hints).numbers.tolist() == list(range(1000))


def test_a_damaged_index_is_an_error(write):
    path = write(np.arange(10), chunks=(1,))
    content = path.read_bytes()
    assert content.count(b"TREE\x01") == 1
    path.write_bytes(content.replace(b"TREE\x01", b"FREE\x01"))
    with pytest.raises(hs.HslabError, match=r"'/x' in .*data\.h5.*B-tree of chunks at byte \d+ is damaged"):
        hs.open_array(path, "x").read()


def test_libhdf5_lists_the_same_chunks_or_refuses(write):
    path = write(np.arange(60).reshape(6, 10), chunks=(4, 3), compression="gzip")
    assert np.array_equal(all_chunks(path, reader="h5py").rows, all_chunks(path).rows)
    path = write(np.arange(60).reshape(6, 10), chunks=(4, 3), maxshape=(6, None))
    with pytest.raises(hs.HslabError, match="cannot list its chunks"):
        all_chunks(path, reader="h5py")
