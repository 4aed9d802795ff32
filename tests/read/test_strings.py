"""Variable-length strings, read by the kernel, against h5py."""

import struct

import h5py
import netCDF4
import numpy as np
import pytest
from h5py import h5f, h5p
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs

from ..awkward.tools import low_level, raw_edges
from ..oracle import assert_same, h5py_values, outer
from ..servers import WebServer
from ..strategies import block_requests, chain, chunk_shapes, keys, shapes

TEXT = h5py.string_dtype()
STRINGS = st.one_of(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=9).map(str.encode),
    st.binary(max_size=20).map(lambda data: data.replace(b"\0", b"")),
    st.sampled_from([4000, 4064, 9000]).map(lambda length: b"x" * length),
)
FILTERS = st.fixed_dictionaries(
    {"shuffle": st.booleans(), "compression": st.sampled_from([None, "gzip", "lzf"])}
)
WORDS = np.array([f"word {number}" for number in range(20_000)], object)


def new_file(path, sizes=(8, 8), user_block=0):
    creation = h5p.create(h5p.FILE_CREATE)
    creation.set_sizes(*sizes)
    creation.set_userblock(user_block)
    return h5py.File(h5f.create(bytes(path), fcpl=creation))


def expected_of(path):
    with h5py.File(path) as file:
        return h5py_values(file["x"])


def replace_once(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1 and len(old) == len(new)
    path.write_bytes(content.replace(old, new))


@pytest.fixture
def server(tmp_path):
    with WebServer(tmp_path) as server:
        yield server


@pytest.mark.slow
@settings(max_examples=max(settings().max_examples * 2 // 3, 1))
@given(data=st.data(), shape=shapes, strings=st.lists(STRINGS, min_size=1, max_size=8))
def test_selections_agree_with_h5py(tmp_path, data, shape, strings):
    sizes = data.draw(st.sampled_from([(8, 8), (4, 4), (4, 8), (8, 4)]), label="sizes")
    options = {"dtype": h5py.string_dtype(data.draw(st.sampled_from(["utf-8", "ascii"])))}
    if data.draw(st.booleans(), label="chunked"):
        options |= {"chunks": data.draw(chunk_shapes(shape)), **data.draw(FILTERS)}
    chance = np.random.default_rng(0)
    with new_file(tmp_path / "a.h5", sizes, data.draw(st.sampled_from([0, 512]))) as file:
        x = file.create_dataset("x", shape, **options)
        # Some elements stay unwritten, and others are written twice, which leaves holes in the heap.
        for _ in range(data.draw(st.integers(0, 3), label="writes")):
            start = data.draw(st.integers(0, shape[0] - 1))
            rows = slice(start, None, data.draw(st.integers(1, 2)))
            x[rows] = np.array(strings, object)[chance.integers(len(strings), size=x[rows].shape)]
    slab, expected = chain(data, hs.open_array(tmp_path / "a.h5", "x"), expected_of(tmp_path / "a.h5"))
    assert slab.plan().direct
    assert_same(np.asarray(slab), expected)
    if expected.ndim:
        assert_same(slab.to_dask(data.draw(block_requests(slab.shape))).compute(scheduler="sync"), expected)


@pytest.mark.parametrize("storage", [{}, {"chunks": (500,), "shuffle": True, "compression": "gzip"}], ids=str)
def test_many_collections_take_the_fast_path(write, only_direct, storage):
    slab = hs.open_array(write(WORDS, dtype=TEXT, **storage), "x")
    assert_same(slab.read(), WORDS)
    assert_same(slab[[19_999, 3, 7000, 3]].read(), WORDS[[19_999, 3, 7000, 3]])
    assert h5py.check_string_dtype(slab.read().dtype)


def test_a_scalar_and_elements_that_are_arrays(tmp_path, only_direct):
    pairs = WORDS[:12].reshape(6, 2)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scalar"] = "\u00e9t\u00e9"
        x = file.create_dataset("pairs", (6,), np.dtype((TEXT, (2,))), chunks=(4,))
        x[...] = pairs
    assert hs.open_array(tmp_path / "a.h5", "scalar").read() == "\u00e9t\u00e9"
    assert_same(hs.open_array(tmp_path / "a.h5", "pairs")[1:, 1].read(), pairs[1:, 1])


def test_addresses_of_two_bytes_and_bytes_put_in_front(tmp_path, only_direct):
    with new_file(path := tmp_path / "a.h5", (2, 2)) as file:
        file.create_dataset("x", data=WORDS[:9], dtype=TEXT)
    path.write_bytes(b"#" * 1024 + path.read_bytes())
    assert_same(hs.open_array(path, "x").read(), WORDS[:9])


@pytest.mark.parametrize("fill", ["", "n\u00f6ne"])
@pytest.mark.parametrize("chunks", [None, (3,)])
@pytest.mark.parametrize("written", [False, True])
def test_unwritten_strings_are_the_fill_value(write, only_direct, fill, chunks, written):
    path = write(None, shape=(10,), dtype=TEXT, chunks=chunks, fillvalue=fill)
    expected = np.full(10, fill, object)
    if written:
        with h5py.File(path, "r+") as file:
            file["x"][4:6] = expected[4:6] = ["", "some"]
    assert_same(hs.open_array(path, "x").read(), expected)


def test_compressed_netcdf_strings_that_are_partly_written(tmp_path, only_direct):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("n", 40)
        names = file.createVariable("x", str, "n", chunksizes=(8,), fill_value="none")
        names[10:12] = WORDS[:2]
        expected = names[:]
    assert_same(hs.open_array(tmp_path / "a.nc", "x").read(), expected)


def test_a_string_ends_at_its_first_null(write, only_direct):
    replace_once(path := write(["before#after", "other"]), b"before#", b"before\0")
    assert expected_of(path).tolist() == hs.open_array(path, "x").read().tolist() == ["before", "other"]


def test_edge_chunks_that_are_stored_unfiltered(tmp_path):
    words = WORDS[:154].reshape(11, 14)
    stored_type = h5py.h5t.py_create(TEXT, logical=True)
    with low_level(tmp_path / "a.h5", raw_edges("deflate"), stored_type, libver="latest") as x:
        x[...] = words
    assert_same(
        hs.open_array(tmp_path / "a.h5", "x")[1::3, [0, 3, 11, 13]].read(), words[1::3, [0, 3, 11, 13]]
    )


def test_files_joined_along_a_later_axis(write, only_direct):
    words = WORDS[:24].reshape(2, 3, 4)
    paths = [write(part, f"{number}.h5", dtype=TEXT) for number, part in enumerate(words)]
    assert_same(hs.open_array(paths, "x", axis=1).read(), np.hstack(words))


def descriptor(length, address, index):
    return struct.pack("<IQI", length, address, index)


def object_header(index, size):
    return struct.pack("<HHIQ", index, 0, 0, size)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda at: (descriptor(5, at, 1), descriptor(6, at, 1)), "another length"),
        (lambda at: (descriptor(5, at, 1), descriptor(0, at, 1)), "another length"),
        (lambda at: (descriptor(5, at, 1), descriptor(5, at, 0)), "lacks a string"),
        (lambda at: (descriptor(5, at, 1), descriptor(5, at, 2**16 + 1)), "lacks a string"),
        (lambda at: (descriptor(5, at, 1), descriptor(5, 8, 1)), "no valid header"),
        (lambda at: (descriptor(5, at, 1), descriptor(5, 2**64 - 1, 1)), "past the end"),
        (lambda at: (b"GCOL\1", b"GCOL\2"), "no valid header"),
        (lambda at: (b"GCOL\1\0\0\0\0\x10\0\0", b"GCOL\1\0\0\0\0\x10\0\1"), "do not fit"),
        (lambda at: (object_header(1, 5), object_header(1, 2**64 - 8)), "do not fit"),
        (lambda at: (object_header(1, 5), object_header(0, 0)), "lacks a string"),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_damage_is_named(write, server, damage, cause, remote):
    path = write(["first"])
    replace_once(path, *damage(path.read_bytes().index(b"GCOL")))
    slab = hs.open_array(f"{server.url}/data.h5" if remote else path, "x")
    with pytest.raises(hs.CorruptChunkError, match=rf"'/x' in '.*data\.h5'.*heap of strings.*{cause}"):
        slab.read()


@pytest.mark.parametrize("remote", [False, True])
def test_a_collection_over_the_limit_is_refused(write, server, remote):
    path = write(["x" * 100_000])
    slab = hs.open_array(f"{server.url}/data.h5" if remote else path, "x", hints={"max_chunk_size": 80_000})
    with pytest.raises(hs.CorruptChunkError, match="max_chunk_size"):
        slab.read()


def test_remote_strings_come_in_few_requests(tmp_path, server, only_direct):
    words = WORDS.copy()
    words[[5, 15_000]] = "long" * 50_000, "longer" * 50_000
    with new_file(tmp_path / "a.h5", user_block=512) as file:
        file.create_dataset("x", data=words, dtype=TEXT, chunks=(2000,), compression="gzip")
    slab = hs.open_array(f"{server.url}/a.h5", "x")
    assert_same(slab.read(), words)
    assert len(server.spans) < 15
    server.forget()
    assert_same(slab[9000:9003].read(), words[9000:9003])
    assert sum(server.sent) < 2**17

    @settings(max_examples=15)
    @given(key=keys((40,)))
    def agrees(key):
        assert_same(np.asarray(slab[5::500][key]), outer(words[5::500], key))

    agrees()
