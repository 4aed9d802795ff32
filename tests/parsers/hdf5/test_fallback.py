"""What HDF5 reads or converts for us: the values, and the calls that it takes."""

import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5t
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.parsers.libhdf5 import converting, fallback, requests

from ...awkward.tools import bfloat16_type, low_level, narrow_int, plist, ramp, string_type
from ...oracle import assert_same, h5py_values
from ...strategies import chain, chunk_shapes, shapes

THROUGH_H5PY = {"reader": "h5py"}


def elements(kind, shape):
    """Return a dtype and distinct values of it."""
    numbers = ramp("<i4", shape)
    if kind == "text":
        return h5py.string_dtype(), numbers.astype(str).astype(object)
    if kind == "arrays":
        return np.dtype(("<i4", (3,))), ramp("<i4", (*shape, 3))
    return np.dtype(kind), numbers.astype(kind)


@pytest.fixture
def calls(monkeypatch):
    """A list that gains the number of elements in each call to HDF5's reader."""
    counts = []
    read = fallback._DatasetReader._read_selected

    def record(self, lengths, keeps, out):
        counts.append(np.prod(lengths))
        read(self, lengths, keeps, out)

    monkeypatch.setattr(fallback._DatasetReader, "_read_selected", record)
    return counts


@pytest.mark.slow
@given(data=st.data(), shape=shapes, kind=st.sampled_from(["<i4", ">f8", "text", "arrays"]))
def test_every_way_to_cut_a_read_gives_the_same_values(tmp_path, monkeypatch, data, shape, kind):
    monkeypatch.setattr(requests, "_MOST_CHUNKS", data.draw(st.sampled_from([1, 5, 256]), label="chunks"))
    dtype, values = elements(kind, shape)
    chunks = data.draw(st.none() | chunk_shapes(shape))
    compression = chunks and data.draw(st.sampled_from([None, "gzip"]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", shape, dtype, chunks=chunks, compression=compression)[...] = values
        values = h5py_values(file["x"])
    slab, expected = chain(data, hs.open_array(tmp_path / "a.h5", "x", hints=THROUGH_H5PY), values, longest=2)
    assert_same(slab.read(), expected)


def test_no_call_touches_many_chunks(write, calls):
    path = write(values := ramp("i4", (40, 100)), chunks=(1, 2))
    assert_same(hs.open_array(path, "x", hints=THROUGH_H5PY).read(), values)
    assert sum(calls) == values.size
    assert max(calls) <= 2 * requests._MOST_CHUNKS


def test_scattered_strings_take_one_call_that_reads_no_others(write, calls):
    _, values = elements("text", (5000,))
    path, wanted = write(values, chunks=(100,)), np.arange(70) ** 2
    assert_same(hs.open_array(path, "x", hints=THROUGH_H5PY)[wanted].read(), values[wanted])
    assert calls == [70]


def test_a_damaged_chunk_between_the_wanted_ones_is_not_read(write):
    path = write(values := ramp("i4", (3000,)), chunks=(1000,), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((1000,), b"damaged")
    wanted = np.r_[0:1000, 2000:2500, 2501:3000]
    assert_same(hs.open_array(path, "x", hints=THROUGH_H5PY)[wanted].read(), values[wanted])


def record():
    stored_type = h5t.create(h5t.COMPOUND, 13)
    stored_type.insert(b"n", 0, h5t.STD_I32BE)
    stored_type.insert(b"s", 6, string_type(h5t.STR_NULLTERM))
    return stored_type


def wide_boolean():
    stored_type = h5t.enum_create(h5t.STD_I32LE)
    stored_type.enum_insert(b"FALSE", 0)
    stored_type.enum_insert(b"TRUE", 1)
    return stored_type


CONVERTED = {
    "narrow": lambda: narrow_int(20, 3),
    "wider in memory": lambda: bfloat16_type(h5t.IEEE_F32BE),
    "narrower in memory": wide_boolean,
    "padded": lambda: string_type(h5t.STR_SPACEPAD),
    "record": record,
    "arrays": lambda: h5t.array_create(narrow_int(20), (2,)),
}


@pytest.mark.slow
@given(data=st.data(), shape=shapes, kind=st.sampled_from(list(CONVERTED)))
def test_converted_types_are_decoded_by_the_kernel_alone(
    tmp_path, monkeypatch, only_direct, data, shape, kind
):
    monkeypatch.setattr(converting, "_BATCH_BYTES", data.draw(st.sampled_from([1, 50, 2**18]), label="batch"))
    stored_type = CONVERTED[kind]()
    creation = plist(chunks=data.draw(st.none() | chunk_shapes(shape)))
    if kind in ("narrow", "wider in memory") and data.draw(st.booleans(), label="has a fill value"):
        creation.set_fill_value(np.array(-7))
    raw = np.random.default_rng(0).choice(np.array([0, 1, 32, 65], "u1"), (*shape, stored_type.get_size()))
    if kind == "narrower in memory":
        raw &= np.array([1, 0, 0, 0], "u1")
    with low_level(tmp_path / "a.h5", creation, stored_type, shape) as x:
        written = (data.draw(st.integers(1, shape[0]), label="rows written"), *shape[1:])
        (space := x.id.get_space()).select_hyperslab((0,) * len(shape), written)
        x.id.write(h5py.h5s.create_simple(written), space, raw, stored_type)
        values = h5py_values(x)
    slab, expected = chain(data, hs.open_array(tmp_path / "a.h5", "x"), values, longest=2)
    assert slab._view.source.type_fallback_reason
    assert_same(slab.read(), expected)


def test_a_chunk_of_a_converted_type_is_decoded_once_and_refused_if_short(tmp_path, decoded, only_direct):
    with low_level(tmp_path / "a.h5", plist("deflate", chunks=(4, 7)), narrow_int(20), (8, 14)) as x:
        x[...] = values = ramp(shape=(8, 14)) - 70
        x.id.write_direct_chunk((4, 7), zlib.compress(bytes(28)))
    slab = hs.open_array(tmp_path / "a.h5", "x")
    assert_same(slab[:4].read(), values[:4])
    assert [chunk for *_, chunk in decoded] == [(0, 0), (0, 1)]
    with pytest.raises(hs.CorruptChunkError, match=r"\(4, 7\).*wrong size"):
        slab.read()


def test_a_chunk_of_strings_that_decodes_short_is_refused(write):
    path = write(["a"] * 8, chunks=(4,), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((0,), zlib.compress(bytes(16)))
    with pytest.raises(hs.CorruptChunkError, match=r"\(0,\).*wrong size"):
        hs.open_array(path, "x").read()


def test_elements_without_data_or_fill_value_are_zero(tmp_path, monkeypatch):
    creation = plist()
    creation.set_fill_time(h5d.FILL_TIME_NEVER)
    with low_level(tmp_path / "a.h5", creation) as x:
        x[4:8, 5:10] = 1
        expected = h5py_values(x)
    slab = hs.open_array(tmp_path / "a.h5", "x", hints=THROUGH_H5PY)
    monkeypatch.setattr(np, "empty", lambda shape, dtype=float: np.ones(shape, dtype))
    assert_same(slab.read(), expected)


def test_a_large_read_that_only_hdf5_can_decode_opens_the_dataset_once(write):
    values = np.arange(3_000_000, dtype="i4").reshape(30, -1)
    slab = hs.open_array(write(values, chunks=(1, 100_000), scaleoffset=0), "x", hints={"block_size": 2**20})
    before = hs.counters()
    assert_same(slab.T[::-1].read(), values.T[::-1])
    assert (hs.counters() - before).fallbacks == 1
