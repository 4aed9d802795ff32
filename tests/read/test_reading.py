"""Both readers against NumPy and h5py."""

import itertools
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.parsers.hdf5.tree import HDF5Tree
from dask_hslab.read import view
from dask_hslab.selection import blocks

from ..awkward import CASES
from ..oracle import assert_same, h5py_values, outer
from ..strategies import block_requests, chain, chunk_shapes, keys, random_values, shapes

TYPES = ["u1", "?", "<i2", ">i2", "<f4", ">f4", "<f8", ">u8", "<f2", "<c8", ">c16", "S3", "V5"]
TYPES += [[("a", ">i2"), ("b", "<f4"), ("c", ">u4", (2,))]]
FILTERS = st.fixed_dictionaries(
    {
        "shuffle": st.booleans(),
        "fletcher32": st.booleans(),
        "compression": st.sampled_from([None, "gzip", "lzf"]),
    }
)


def stored(data, write, shape, dtype, **options):
    """Write random values in a random layout. Return the path and the values in native order."""
    values = random_values(shape, dtype)
    if data.draw(st.integers(0, 3), label="chunked"):
        options["chunks"] = data.draw(chunk_shapes(shape), label="chunks")
        options |= data.draw(FILTERS, label="filters")
    return write(values, **options), values.astype(values.dtype.newbyteorder("="))


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["direct", "h5py"])
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(TYPES))
def test_selections_agree_with_numpy(write, request, reader, data, shape, dtype):
    if reader == "direct":
        request.getfixturevalue("direct_but_for_edges")
    path, values = stored(data, write, shape, dtype)
    slab, expected = chain(data, hs.open_array(path, "x", hints={"reader": reader}), values)
    assert slab.plan().direct == (reader == "direct")
    assert_same(slab.read(), expected)
    array = slab.to_dask(data.draw(block_requests(slab.shape)))
    assert_same(np.asarray(array.compute(scheduler="sync"), expected.dtype), expected)


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["direct", "h5py"])
@given(
    data=st.data(),
    shape=shapes,
    dtype=st.sampled_from(["u1", ">i2", "<f4"]),
    mask=st.sampled_from([True, "nan"]),
)
def test_masked_selections_agree_with_numpy(write, monkeypatch, reader, data, shape, dtype, mask):
    monkeypatch.setattr(view, "SMALLEST_SHARE", 16)  # so that Slab.read shares even these between threads
    monkeypatch.setattr(blocks, "SMALLEST_SHARE", 16)
    values = (np.arange(np.prod(shape)).reshape(shape) % 7).astype(dtype)
    path = write(values, attrs={"_FillValue": 3}, chunks=data.draw(chunk_shapes(shape)), compression="gzip")
    slab, values = chain(data, hs.open_array(path, "x", mask=mask, hints={"reader": reader}), values)
    values = values.astype(values.dtype.newbyteorder("="))
    expected = (
        np.ma.masked_equal(values, 3) if mask is True else np.where(values == 3, np.nan, values).astype("f4")
    )
    assert_same(slab.read(), expected)
    if expected.ndim:
        assert_same(slab.to_dask(data.draw(block_requests(slab.shape))).compute(), expected)


@pytest.mark.slow
@given(data=st.data(), dtype=st.sampled_from(["u1", ">i4", "<f8"]))
def test_selections_of_large_unfiltered_data(write, only_direct, data, dtype):
    """Large enough for the reader to choose between reading across gaps and seeking over them."""
    shape = data.draw(st.sampled_from([(40, 9000), (9000, 40), (30, 50, 300), (400_000,)]))
    values = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    chunks = data.draw(st.sampled_from([None, tuple(size // 2 + 1 for size in shape)]))
    key = tuple(
        data.draw(
            st.integers(0, size - 1)
            | st.builds(slice, st.integers(0, 9), st.integers(10, size), st.sampled_from([1, 2, 29, 3001]))
            | st.builds(
                hs.MultiBlockSlice, st.integers(0, 9), st.integers(20, 5000), st.none(), st.integers(1, 20)
            )
            | st.lists(st.integers(0, size - 1), max_size=30)
        )
        for size in shape
    )
    actual = hs.open_array(write(values, chunks=chunks), "x")[key].read()
    assert_same(actual, outer(values, key).astype(values.dtype.newbyteorder("=")))


@pytest.mark.slow
@given(data=st.data(), shape=shapes)
def test_the_hyperslabs_of_a_plan_give_h5py_the_elements_of_the_block(write, data, shape):
    path = write(values := np.arange(np.prod(shape)).reshape(shape), chunks=data.draw(chunk_shapes(shape)))
    slab, expected = chain(data, hs.open_array(path, "x"), values)
    plan = slab.plan(chunks := data.draw(block_requests(slab.shape)))
    assert plan.chunks == slab.to_dask(chunks).chunks
    borders = [np.cumsum((0, *sizes)) for sizes in plan.chunks]
    with h5py.File(path) as file:
        for block in itertools.product(*(range(len(sizes)) for sizes in plan.chunks)):
            part = expected[
                tuple(slice(*along[at : at + 2]) for along, at in zip(borders, block, strict=True))
            ]
            elements = [element for key in plan[block] for element in file["x"][key].ravel()]
            assert sorted(elements) == np.unique(part).tolist()


@pytest.mark.slow
@given(data=st.data(), shape=shapes)
def test_slices_that_dask_folds_into_the_read(write, data, shape):
    values = np.arange(np.prod(shape)).reshape(shape)
    array = hs.from_hdf(write(values), "x", transpose=True, chunks=4)
    key = data.draw(st.tuples(*(st.integers(0, size - 1) | st.slices(size) for size in shape[::-1])))
    assert_same(np.asarray(array[key].compute(scheduler="sync")), np.asarray(values.T[key]))


@pytest.mark.parametrize("lookup", ["index", "singly"])
@pytest.mark.parametrize("case", CASES)
def test_awkward_files_equal_h5py(tmp_path, monkeypatch, case, lookup):
    if lookup == "singly":
        # As for a file that libhdf5 has described: it leaves no index to search.
        current = HDF5Tree.current
        unindexed = {"index_root": None, "few_chunks": None}
        monkeypatch.setattr(HDF5Tree, "current", lambda *given: replace(current(*given), **unindexed))
    CASES[case](path := tmp_path / "case.h5")
    with h5py.File(path) as file:
        expected = None if file["x"].shape is None else h5py_values(file["x"])
    if expected is None:
        with pytest.raises(ValueError, match="null dataspace"):
            hs.open_array(path, "x")
    else:
        slab = hs.open_array(path, "x", missing_sources="fill")
        assert_same(slab.read(), expected)
        if expected.ndim:
            assert_same(slab.to_dask().compute(), expected)
            key = tuple(slice(None, None, -2) if n % 2 else slice(1, None, 3) for n in range(expected.ndim))
            assert_same(slab[key].T.read(), outer(expected, key).T)
        assert_same(
            hs.open_array(path, "x", missing_sources="fill", hints={"reader": "h5py"}).read(), expected
        )


@pytest.mark.parametrize("file", [{}, {"userblock_size": 1024}, {"libver": "latest"}], ids=str)
@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"chunks": (4, 5)},
        {"compression": "gzip", "shuffle": True},
        {"maxshape": (11, None), "chunks": (4, 5)},
    ],
    ids=str,
)
def test_ordinary_data_takes_the_fast_path(tmp_path, only_direct, file, storage):
    values = random_values((11, 14), "f4")
    with h5py.File(tmp_path / "a.h5", "w", **file) as handle:
        handle.create_dataset("x", data=values, **storage)
    slab = hs.open_array(tmp_path / "a.h5", "x")
    assert slab.plan().direct
    assert_same(slab.read(), values)


@pytest.mark.slow
@given(data=st.data())
def test_unwritten_chunks_read_as_the_fill_value(write, direct_but_for_edges, data):
    path = write(None, shape=(9, 12), dtype=">i2", chunks=(2, 5), fillvalue=-7, compression="gzip")
    with h5py.File(path, "r+") as file:
        file["x"][data.draw(st.integers(0, 8)), 3:7] = 5
        values = h5py_values(file["x"])
    key = data.draw(keys(values.shape))
    assert_same(hs.open_array(path, "x")[key].read(), outer(values, key))


@pytest.fixture
def frames(write):
    values = np.arange(40 * 12 * 16, dtype="f4").reshape(40, 12, 16) % 11
    return write(values, attrs={"_FillValue": 3}, chunks=(2, 4, 4), compression="gzip"), values


def test_a_slice_of_a_masked_transposed_array_decodes_only_its_chunks(frames, decoded, only_direct):
    path, values = frames
    array = hs.from_hdf(path, "x", mask=True, transpose=True)
    assert_same(array[:, 5, 7].compute(), np.ma.masked_equal(values, 3).T[:, 5, 7])
    assert sorted(chunk for *_, chunk in decoded) == [(3, 1, column) for column in range(4)]


@pytest.mark.parametrize("chunks", ["auto", "1kB"])
def test_four_frames_of_every_ten_decode_only_their_chunks(frames, decoded, only_direct, chunks):
    path, values = frames
    select = hs.MultiBlockSlice(stride=10, block=4)
    assert_same(hs.from_hdf(path, "x", select=select, chunks=chunks).compute(), outer(values, (select,)))
    expected = itertools.product([0, 1, 5, 6, 10, 11, 15, 16], range(3), range(4))
    assert sorted(chunk for *_, chunk in decoded) == list(expected)
    assert "96 of 240 touched, in 96 decodes" in str(hs.open_array(path, "x")[select].plan(chunks))


def test_the_plan_tells_of_chunks_decoded_twice_and_of_the_reader(frames):
    slab = hs.open_array(frames[0], "x")
    assert "240 of 240 touched, in 480 decodes" in str(slab.plan((1, -1, -1)))
    assert "2.50 kiB decoded for 160 B wanted" in str(slab[:, 0, 0].plan())
    assert "h5py, because the hint" in str(hs.open_array(frames[0], "x", hints={"reader": "h5py"}).plan())


def test_building_an_array_reads_no_data_and_no_index(write):
    path = write(np.arange(20_000), chunks=(1,))
    slab = hs.open_array(path, "x", mask=True)
    before = hs.counters()
    pickle.dumps(slab[[3, 1]].to_dask(1)[::-1])
    slab.plan()
    assert hs.counters() == before


def test_the_plan_counts_unwritten_chunks_apart_and_lists_none(write):
    path = write(None, shape=(10**5, 10**4), dtype="u1", chunks=(1, 1))
    with h5py.File(path, "r+") as file:
        file["x"][5, :3] = 1
    text = str(hs.open_array(path, "x").plan(-1))
    assert "in 3 decodes" in text
    assert f"{10**9 - 3} of the touched chunks were never written" in text


@pytest.mark.parametrize(
    ("lengths", "stack", "expected"),
    [
        ([20, 20, 20, 20], False, "8 of 40 touched"),
        ([20, 10, 30], False, "6 of 30 touched"),
        ([20, 20, 20], True, "10 of 30 touched"),
    ],
)
def test_a_plan_counts_the_chunks_of_every_joined_file(write, lengths, stack, expected):
    paths = [
        write(np.arange(length), f"scan{number}.h5", chunks=(2,)) for number, length in enumerate(lengths)
    ]
    assert expected in str(hs.open_array(paths, "x", stack=stack)[::10].plan())
