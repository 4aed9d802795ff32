"""Bad arguments fail at the call, and damaged chunks at their read; both say where and why."""

import pickle
import struct
import zlib

import h5py
import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.parsers.hdf5.tree import HDF5Tree

VALUES = np.arange(48, dtype="i4").reshape(6, 8)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"select": 6}, IndexError, "valid: 0 to 5"),
        ({"select": (0, [1, -9])}, IndexError, "-9.*axis 1.*valid: 0 to 7"),
        ({"select": (0, 0, 0)}, IndexError, "too many"),
        ({"select": hs.MultiBlockSlice(count=9)}, IndexError, "valid: 0 to 5"),
        ({"select": [True, False]}, IndexError, "boolean index of length 2"),
        ({"select": 1.5}, IndexError, "1.5"),
        ({"select": None}, IndexError, "None"),
        ({"select": [[0, 1]]}, IndexError, "2-D"),
        ({"select": slice(0, 4, 0)}, ValueError, "zero"),
        ({"chunks": 0}, ValueError, "chunks=0"),
        ({"chunks": (1, 2, 3)}, ValueError, "chunks"),
        ({"chunks": ((2, 2), 8)}, ValueError, "chunks"),
        ({"chunks": "lots"}, ValueError, "chunks"),
        ({"transpose": (0, 0)}, ValueError, "permutation"),
        ({"transpose": "yes"}, ValueError, "transpose"),
        ({"placeholder": "none"}, ValueError, "placeholder"),
        ({"mask": "nan", "dtype": "i4"}, ValueError, "floating"),
        ({"dtype": str}, ValueError, "decodes strings"),
        ({"axis": 2}, ValueError, "no axis 2"),
    ],
    ids=str,
)
def test_bad_arguments(write, options, error, message):
    with pytest.raises(error, match=rf"'/x' in '.*data\.h5'.*{message}"):
        hs.from_hdf(write(VALUES), "x", **options)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("entry/frame", KeyError, "did you mean 'frames'"),
        ("frames", KeyError, "did you mean '/entry/frames'"),
        ("entry", ValueError, "a group.*frames"),
        ("entry/frames/x", KeyError, "not a group"),
        ("null", ValueError, "null dataspace"),
        ("dangling", KeyError, "no '/gone'"),
        ("circle", KeyError, "circle"),
        ("outside", KeyError, r"gone\.h5.*missing"),
    ],
)
def test_bad_names(tmp_path, name, error, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/frames"], file["null"] = VALUES, h5py.Empty("f4")
        file["dangling"], file["circle"] = h5py.SoftLink("/gone"), h5py.SoftLink("/circle")
        file["outside"] = h5py.ExternalLink("gone.h5", "x")
    with pytest.raises(error, match=rf"{name}' in '.*a\.h5'.*{message}"):
        hs.from_hdf(tmp_path / "a.h5", name)


def test_bad_files(tmp_path, write):
    (tmp_path / "text.h5").write_text("time,value\n")
    (tmp_path / "empty.h5").touch()
    (tmp_path / "cut.h5").write_bytes(write(VALUES).read_bytes()[:-10])
    for name, error, message in [
        ("gone.h5", FileNotFoundError, "No such file"),
        ("gone*.h5", FileNotFoundError, "no file matches"),
        ("", IsADirectoryError, "directory"),
        ("text.h5", ValueError, "not an HDF5"),
        ("empty.h5", hs.HslabError, "empty"),
        ("cut.h5", hs.HslabError, "truncated"),
    ]:
        with pytest.raises(error, match=message) as caught:
            hs.from_hdf(tmp_path / name, "x")
        assert str(tmp_path / name) in str(caught.value)


def flipped(chunk):
    return bytes([chunk[0] ^ 1]) + chunk[1:]


@pytest.mark.parametrize("reader", ["direct", "singly", "h5py"])
@pytest.mark.parametrize(
    ("filters", "damage", "cause"),
    [
        ({"fletcher32": True}, flipped, "checksum"),
        (
            {"compression": "gzip"},
            lambda chunk: chunk[:-1] + bytes([chunk[-1] ^ 1]),
            "cannot be decompressed",
        ),
        ({"compression": "gzip"}, lambda chunk: chunk[:-6], "cannot be decompressed"),
        ({"compression": "gzip"}, lambda _: zlib.compress(bytes(28)), "wrong size"),
        ({"compression": "gzip", "shuffle": True}, lambda _: zlib.compress(bytes(10**6)), "wrong size"),
    ],
)
def test_a_damaged_chunk_is_named_and_the_others_still_read(
    write, monkeypatch, reader, filters, damage, cause
):
    path = write(VALUES, chunks=(2, 4), **filters)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((2, 4), damage(file["x"].id.read_direct_chunk((2, 4))[1]))
    if reader == "singly":
        monkeypatch.setattr(HDF5Tree, "chunk_index", lambda *_: None)
    array = hs.from_hdf(path, "x", hints={"reader": "h5py" if reader == "h5py" else "direct"})
    with pytest.raises(hs.CorruptChunkError, match=rf"'/x' in '.*data\.h5'.*\(2, 4\).*{cause}") as caught:
        array.compute()
    assert repr(pickle.loads(pickle.dumps(caught.value))) == repr(caught.value)
    np.testing.assert_array_equal(array[:, :4], VALUES[:, :4])


def replace_once(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))


@pytest.mark.parametrize("lookup", ["index", "singly"])
@pytest.mark.parametrize(("size", "address"), [(None, 2**40), (2**32 - 1, None)])
def test_a_chunk_that_lies_past_the_end_of_the_file(write, monkeypatch, lookup, size, address):
    path = write(VALUES, chunks=(2, 4), compression="gzip")
    with h5py.File(path) as file:
        chunk = file["x"].id.get_chunk_info_by_coord((2, 4))

    def entry(size, address):  # of a version 1 B-tree
        return struct.pack("<IIQQQQ", size, 0, 2, 4, 0, address)

    replace_once(
        path, entry(chunk.size, chunk.byte_offset), entry(size or chunk.size, address or chunk.byte_offset)
    )
    if lookup == "singly":
        monkeypatch.setattr(HDF5Tree, "chunk_index", lambda *_: None)
    slab = hs.open_array(path, "x")
    with pytest.raises(hs.CorruptChunkError, match=r"data\.h5.*\(2, 4\)"):
        slab.read()
    np.testing.assert_array_equal(slab[:2], VALUES[:2])


def test_contiguous_data_past_the_end_of_the_file_is_refused_at_the_call(write):
    path = write(VALUES)
    with h5py.File(path) as file:
        address = file["x"].id.get_offset()
    replace_once(path, struct.pack("<QQ", address, VALUES.nbytes), struct.pack("<QQ", 2**40, VALUES.nbytes))
    with pytest.raises(hs.HslabError, match=r"x' in '.*data\.h5"):
        hs.open_array(path, "x")


def test_a_chunk_over_the_limit_is_refused_at_the_call(tmp_path, write):
    with pytest.raises(ValueError, match="max_chunk_size=31"):
        hs.open_array(write(VALUES, chunks=(2, 4)), "x", hints={"max_chunk_size": 31})
    with h5py.File(tmp_path / "huge.h5", "w", libver="latest") as file:
        file.create_dataset("x", (2**20, 2**20), "f8", chunks=(2**15, 2**15), compression="gzip")
    with pytest.raises(hs.HslabError, match=f"takes {2**33} bytes"):
        hs.open_array(tmp_path / "huge.h5", "x")


def test_a_workers_error_arrives_as_itself(write, client):
    path = write(VALUES, chunks=(2, 4), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((0, 0), b"damaged")
    with pytest.raises(hs.CorruptChunkError, match=r"data\.h5.*\(0, 0\)"):
        hs.from_hdf(path, "x").compute()
