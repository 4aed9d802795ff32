"""Selections from a dask array: NumPy's values, and no more chunks than they need."""

import copy
import pickle

import anndata
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.read import tasks
from dask_hslab.read.graph import automatic_origins, view_of_array

from ..oracle import assert_same

SHAPE, CHUNKS = (14, 9, 8), (3, 4, 8)
VALUES = np.arange(np.prod(SHAPE), dtype="i4").reshape(SHAPE)


def computed(*arrays):
    """Return the values, and the number of chunks that were decoded for them."""
    before = hs.counters()
    values = dask.compute(*arrays, scheduler="sync")
    return *values, (hs.counters() - before).chunks_decoded


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """One file and two joined ones, each with the number of every element's chunk."""
    folder = tmp_path_factory.mktemp("selections")
    for name, part in ("all", VALUES), ("first", VALUES[:7]), ("second", VALUES[7:]):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.create_dataset("x", data=part, chunks=CHUNKS, compression="gzip")
            file["x"].attrs["_FillValue"] = np.int32(100)
    rows, columns, _ = np.indices(SHAPE)
    return [
        (folder / "all.h5", rows // 3 * 10 + columns // 4),
        ([folder / "first.h5", folder / "second.h5"], rows // 7 * 100 + rows % 7 // 3 * 10 + columns // 4),
    ]


@pytest.fixture
def maps(write):
    """Chunks that are large enough to be worth sharing."""
    values = np.arange(8 * 400 * 400, dtype="f4").reshape(8, 400, 400)
    return values, hs.from_hdf(write(values, chunks=(2, 400, 400), compression="lzf"), "x")


def indices(length):
    ends = st.none() | st.integers(-length, length)
    options = [st.builds(slice, ends, ends, st.sampled_from([None, 2, 5, -1, -3]))]
    if length:
        positions = st.integers(-length, length - 1)
        vectors = st.lists(st.booleans(), min_size=length, max_size=length).map(np.array)
        options += [positions, st.lists(positions, min_size=1, max_size=20), vectors]
    return st.one_of(options)


@pytest.mark.slow
@given(st.data())
def test_a_chain_equals_numpy_and_decodes_each_needed_chunk_once(sources, monkeypatch, data):
    monkeypatch.setattr(
        tasks, "_CHEAP_BLOCK", data.draw(st.sampled_from([0, 2**20]))
    )  # as if chunks were large
    paths, numbers = data.draw(st.sampled_from(sources))
    chunks = data.draw(st.sampled_from(["auto", "400B", (2, 3, 3), (1, -1, 4)]))
    mask = data.draw(st.booleans())
    array = hs.from_hdf(paths, "x", chunks=chunks, mask=mask)
    expected = np.ma.masked_equal(VALUES, 100) if mask else VALUES
    for _ in range(data.draw(st.integers(1, 5))):
        if not array.ndim:
            break
        if data.draw(st.integers(0, 3)) == 0:
            order = data.draw(st.permutations(range(array.ndim)))
            array, expected, numbers = (item.transpose(order) for item in (array, expected, numbers))
            continue
        axis = data.draw(st.integers(0, array.ndim - 1))
        key = (*[slice(None)] * axis, data.draw(indices(array.shape[axis])), ...)
        array, expected, numbers = array[key], expected[key], numbers[key]
    values, decoded = computed(array)
    assert view_of_array(array) is not None
    assert array.shape == np.shape(values) == expected.shape
    assert np.ma.asarray(values).tolist() == np.ma.asarray(expected).tolist()
    assert decoded == len(np.unique(numbers))


@pytest.mark.parametrize(
    "key",
    [np.s_[2:, ::-2], np.s_[1, :, [3, 1]], np.s_[None, ..., 2, None], np.s_[:0], np.s_[[]], np.s_[::4, None]],
)
def test_an_index_means_what_it_does_in_dask(sources, key):
    ours = hs.from_hdf(sources[0][0], "x", chunks=(6, 4, 8))[key]
    theirs = da.from_array(VALUES, (6, 4, 8))[key]
    assert ours.chunks == theirs.chunks
    assert_same(ours.compute(), theirs.compute())
    assert_same(view_of_array(ours).read(), theirs.compute())


def test_other_indices_are_left_to_dask(sources):
    array = hs.from_hdf(sources[0][0], "x")
    assert_same(array[array > 1000].compute(), VALUES[VALUES > 1000])
    assert_same(array[da.from_array(np.array([3, 1]))].compute(), VALUES[[3, 1]])
    with pytest.raises(NotImplementedError):
        array[[1, 2], [1, 2]]
    for key in 14, [0, 14], (0, 0, 0, 0), np.ones(3, bool):
        with pytest.raises(IndexError):
            array[key]


def test_selections_that_are_computed_together_share_their_chunks(maps):
    values, array = maps
    *stations, decoded = computed(*[array[:, 7 * number, number] for number in range(10)])
    assert decoded == 4
    assert_same(stations[3], values[:, 21, 3])
    stacked, decoded = computed(np.stack([array[:, number, 0] for number in range(10)]))
    assert decoded == 4
    assert_same(stacked, values[:, :10, 0].T)


def test_blocks_that_cut_the_chunks_decode_them_once(sources):
    array = hs.from_hdf(sources[0][0], "x", chunks=(-1, 2, 2))
    values, decoded = computed(array)
    assert array.chunksize == (14, 2, 2) and decoded == 15
    assert "in 15 decodes" in str(hs.open_array(sources[0][0], "x").plan((-1, 2, 2)))
    assert_same(values, VALUES)


def test_blocks_that_cannot_share_in_bounded_memory_are_warned_of(sources):
    with pytest.warns(UserWarning, match="decoded about 24 times"):
        array = hs.from_hdf(sources[0][0], "x", chunks=(-1, 1, 1), hints={"block_size": 500})
    assert_same(array.compute(), VALUES)


def test_an_array_that_was_assigned_to_is_no_view(sources):
    array, added = (hs.from_hdf(sources[0][0], "x") for _ in range(2))
    kept = array.copy()
    array[0] = -1
    np.add(added, 1, out=added)
    assert view_of_array(array) is None and view_of_array(pickle.loads(pickle.dumps(array))) is None
    assert (array.T[0, 0, 0].compute(), added[0, 0, 0].compute(), kept[0, 0, 0].compute()) == (-1, 1, 0)


def test_copies_stay_views_with_the_same_token(sources):
    array = hs.from_hdf(sources[0][0], "x")[2:]
    for other in pickle.loads(pickle.dumps(array)), copy.deepcopy(array), copy.copy(array):
        assert dask.tokenize.tokenize(other) == dask.tokenize.tokenize(array)
        assert computed(other[0, 0])[1] == 1


def test_selections_run_on_a_cluster(maps, client):
    values, array = maps
    assert_same(array.T[5:9][:, [7, 3]][..., ::-1].compute(), values.T[5:9][:, [7, 3]][..., ::-1])


def test_numpys_functions_keep_the_view(sources):
    first, second = (hs.from_hdf(path, "x") for path in sources[1][0])
    joined = np.swapaxes(np.transpose(np.concatenate([first, second])), 0, 1)
    values, decoded = computed(joined[0, :, 8])
    assert decoded == 1
    assert_same(values, VALUES[8, 0])
    assert_same(np.stack([first, second], 1)[2].compute(), VALUES[[2, 9]])


def test_it_mixes_with_plain_arrays(sources, tmp_path):
    ours, plain = hs.from_hdf(sources[0][0], "x"), da.from_array(VALUES)
    for total in plain + ours, ours + plain, np.add(plain, ours), np.stack([plain, ours]).sum(0, "i4"):
        assert_same(total.compute(), 2 * VALUES)
    dataset = xr.Dataset({"ours": (list("abc"), ours), "plain": (list("abc"), plain)})
    assert xr.apply_ufunc(np.equal, dataset["ours"], dataset["plain"], dask="parallelized").all()
    assert_same(dataset.compute()["ours"].values, VALUES)
    anndata.AnnData(ours[0]).write_h5ad(tmp_path / "cells.h5ad")
    assert_same(anndata.read_h5ad(tmp_path / "cells.h5ad").X, VALUES[0])


def test_automatic_blocks_are_known_after_arithmetic(sources):
    path = sources[0][0]
    assert [blocks for _, blocks in automatic_origins(hs.from_hdf(path, "x") + 1)] == [((14,), (9,), (8,))]
    assert not automatic_origins(hs.from_hdf(path, "x", chunks=-1) + 1)
