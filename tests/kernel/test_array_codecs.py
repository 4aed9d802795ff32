"""Blosc2, szip and ZFP, whose streams depend on a chunk's shape and type. Both directions, against HDF5."""

import struct

import h5py
import hdf5plugin
import numpy as np
import pytest
from hdf5plugin import Blosc2, Zfp
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.kernel.encoding import encode_fallback_reason
from dask_hslab.read import datasets

from ..oracle import assert_same
from .storing import SZIP, filters_of, store

ZFP_MODES = [
    Zfp(),
    Zfp(reversible=True),
    Zfp(rate=5.5),
    Zfp(precision=11),
    Zfp(accuracy=0.01),
    Zfp(minbits=1, maxbits=300, maxprec=20, minexp=-8),
]


def field(shape, dtype, noise=3):
    smooth = 100 + 20 * np.sin(np.arange(np.prod(shape)) / 50).reshape(shape)
    return (smooth + np.random.default_rng(0).normal(0, noise, shape)).astype(dtype)


def compare_both_ways(path, values, chunks, options):
    """Read what HDF5 wrote, and write what HDF5 reads alike. Return our stored size and HDF5's."""
    with h5py.File(path, "w") as file:
        theirs = file.create_dataset("theirs", data=values, chunks=chunks, **options)
        ours = file.create_dataset("ours", values.shape, values.dtype, chunks=chunks, **options)
        if not encode_fallback_reason(filters_of(theirs)):
            store(ours, values)
        else:
            ours[...] = values
    with h5py.File(path) as file:
        expected = file["theirs"][...]
        assert file["ours"][...].tobytes() == expected.tobytes()
        for dataset in file.values():
            assert_same(hs.open_array(dataset).read(), expected.astype(expected.dtype.newbyteorder("=")))
        return file["ours"].id.get_storage_size(), file["theirs"].id.get_storage_size()


whole_chunks = st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple)


@pytest.mark.slow
@given(
    chunks=whole_chunks.filter(lambda chunks: np.prod(chunks) >= 32) | st.sampled_from([(5000,), (3, 1100)]),
    dtype=st.sampled_from(["u1", "<i2", ">u2", "<f4", ">i4", "<f8"]),
    coding=st.sampled_from(["nn", "ec"]),
    block_length=st.sampled_from([2, 8, 10, 16, 32]),
    noise=st.sampled_from([0, 3]),
    others=st.sampled_from([{}, {"shuffle": True, "fletcher32": True}]),
)
def test_szip(tmp_path, only_direct, chunks, dtype, coding, block_length, noise, others):
    values = field((2 * chunks[0], *chunks[1:]), dtype, noise)
    options = {**SZIP, "compression_opts": (coding, block_length), **others}
    ours, theirs = compare_both_ways(tmp_path / "a.h5", values, chunks, options)
    assert ours == theirs


@pytest.mark.slow
@given(
    chunks=whole_chunks.filter(lambda chunks: np.prod(chunks) > 1),
    dtype=st.sampled_from(["i4", "i8", "f4", "f8"]),
    mode=st.sampled_from(ZFP_MODES),
)
def test_zfp(tmp_path, only_direct, chunks, dtype, mode):
    compare_both_ways(tmp_path / "a.h5", field((2 * chunks[0], *chunks[1:]), dtype), chunks, mode)


@pytest.mark.parametrize(
    "chunks", [(100_003,), (300, 701), (1, 257, 1025), (7, 50, 33, 21), (3, 70_001)], ids=str
)
@pytest.mark.parametrize(
    "options",
    [
        Blosc2(),
        Blosc2("lz4", filters=Blosc2.NOFILTER),
        Blosc2("zstd", 1, Blosc2.BITSHUFFLE),
        Blosc2("lz4", filters=Blosc2.DELTA),
        Blosc2("zlib", 0),
        {**Blosc2("lz4"), "shuffle": True, "fletcher32": True},
    ],
    ids=["blosclz", "lz4", "zstd bits", "delta", "level 0", "with others"],
)
def test_blosc2(tmp_path, only_direct, chunks, options):
    values = field((2 * chunks[0], *chunks[1:]), "f4")
    values[chunks[0] :] = 0  # a frame of zeros holds no chunk
    ours, theirs = compare_both_ways(tmp_path / "a.h5", values, chunks, options)
    assert ours <= 1.03 * theirs


@pytest.mark.parametrize("dtype", ["V300", ("i2", (3,))], ids=["wide", "arrays"])
def test_blosc2_with_unusual_elements(tmp_path, only_direct, dtype):
    raw = np.random.default_rng(0).integers(3, size=600 * np.dtype(dtype).itemsize, dtype="u1")
    values = np.frombuffer(raw, dtype).reshape(30, 20, *np.dtype(dtype).shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (30, 20), dtype, chunks=(15, 20), **Blosc2())[...] = values
    assert_same(hs.open_array(tmp_path / "a.h5", "x").read(), values)


def test_an_unknown_kind_of_blosc2_frame_is_left_to_hdf5(write, monkeypatch):
    values = field((3, 40, 50), "f4")
    path = write(values, chunks=(1, 40, 50), **hdf5plugin.Blosc2())
    with h5py.File(path, "r+") as file:
        _, frame = file["x"].id.read_direct_chunk((1, 0, 0))
        # An argument for the first filter, which Blosc2 ignores, as that place is empty.
        frame, start = bytearray(frame), struct.unpack_from(">i", frame, 11)[0]
        frame[start + 24] = 1
        file["x"].id.write_direct_chunk((1, 0, 0), frame)
    through_h5py, read = [], datasets.read_through_h5py

    def record(stored, parts, settings):
        through_h5py.extend(part.out.shape for part in parts)
        read(stored, parts, settings)

    monkeypatch.setattr(datasets, "read_through_h5py", record)
    assert_same(hs.open_array(path, "x").read(), values)
    assert through_h5py == [(1, 40, 50)]


@pytest.mark.parametrize("options", [SZIP, Zfp(reversible=True), Zfp(rate=8), Blosc2()], ids=str)
def test_a_stream_that_ends_early_is_refused(write, options):
    path = write(field((20, 21), "f4"), chunks=(20, 21), **options)
    with h5py.File(path, "r+") as file:
        mask, stream = file["x"].id.read_direct_chunk((0, 0))
        assert mask == 0
        file["x"].id.write_direct_chunk((0, 0), stream[:-40])
    with pytest.raises(hs.CorruptChunkError):
        hs.open_array(path, "x").read()
