"""Fields of records, against h5py and NumPy."""

import h5py
import numpy as np
import pytest
import tables
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import repack_fields

import dask_hslab as hs
from dask_hslab.cli import main
from dask_hslab.read import sources

from ..oracle import assert_same, h5py_values
from ..strategies import chain, chunk_shapes, random_values, shapes

RECORD = np.dtype(
    [("a", ">i2"), ("s", "S3"), ("box", "<f4", (2, 3)), ("at", [("x", "u1"), ("y", ">f8")])], align=True
)


@pytest.mark.slow
@given(
    st.data(),
    shapes,
    st.sampled_from([["a"], ["s"], ["box"], ["at", "y"], [["at", "a"]], [["box", "at"], "at", "x"]]),
)
def test_fields_and_selections_in_any_order(write, direct_but_for_edges, data, shape, steps):
    chunks = data.draw(st.none() | chunk_shapes(shape))
    path = write(values := random_values(shape, RECORD), chunks=chunks, shuffle=bool(chunks))
    slab, expected = chain(data, hs.open_array(path, "x"), values.astype(RECORD.newbyteorder("=")), longest=1)
    for step in steps:
        slab, expected = slab[step], expected[step]
    slab, expected = chain(data, slab, expected, longest=1)
    if expected.dtype.names:
        assert slab.dtype.itemsize == repack_fields(expected).itemsize
        expected = expected.astype(slab.dtype)
    assert_same(slab.read(), expected)
    assert_same(np.asarray(slab.to_dask().compute(), slab.dtype), expected)


def test_pytables_strings_are_direct(tmp_path, only_direct):
    rows = np.array([(b"ab\0c", 1.5), (b"wxyz", 2.5)] * 50, [("name", "S4"), ("e", "f8")])
    with tables.open_file(path := tmp_path / "a.h5", "w") as file:
        file.create_table("/", "table", rows, filters=tables.Filters(4))
    with h5py.File(path) as file:
        expected = h5py_values(file["table"])
    slab = hs.open_array(path, "table")
    assert slab.plan().direct
    assert_same(slab.read(), expected)
    for name in rows.dtype.names:
        assert_same(slab[name].read(), expected[name])


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}], ids=str)
def test_a_field_is_direct_between_those_of_variable_length(write, request, options):
    dtype = [
        ("a", "i2"),
        ("text", h5py.string_dtype()),
        ("b", "f8"),
        ("row", h5py.vlen_dtype("i4")),
        ("c", "u1"),
    ]
    rows = np.array([(n, f"é{n}", n / 2, np.arange(n, dtype="i4"), 9 - n) for n in range(5)], dtype)
    slab = hs.open_array(write(rows, **options), "x")
    assert slab["text"].plan().direct
    assert slab["text"].read().tolist() == rows["text"].tolist()
    request.getfixturevalue("only_direct")
    for name in "abc":
        assert slab[name].plan().direct
        assert_same(slab[name].read(), rows[name])


def test_every_front_end_places_only_the_field(write, monkeypatch, capsys):
    rows = np.array([(n, n % 3, b"x") for n in range(9)], [("energy", "f4"), ("hits", "i2"), ("pad", "S99")])
    path, placed, read_dataset = write(rows, attrs={"_FillValue": rows[4]}), set(), sources.read_dataset
    monkeypatch.setattr(
        sources, "read_dataset", lambda s, to, *a: placed.add(to.out.itemsize) or read_dataset(s, to, *a)
    )
    assert_same(hs.from_hdf(path, "x", chunks=4)["energy"][2:].compute(), rows["energy"][2:])
    assert_same(
        hs.from_hdf([path, path], "x", select="energy", mask=True)[:9].compute(),
        np.ma.masked_equal(rows["energy"], 4),
    )
    assert hs.query(path, "x.energy > 6").tolist() == [7, 8]
    assert main(["stats", str(path), "x.energy"]) == 0
    assert "missing  1" in capsys.readouterr().out
    assert placed == {4}


def test_an_array_of_records_that_was_assigned_to_keeps_its_values(write):
    rows = np.zeros(4, [("a", "i4"), ("b", "i4")])
    array = hs.from_hdf(write(rows), "x")
    array[1:2] = np.ones(1, rows.dtype)
    assert array["a"].compute().tolist() == [0, 1, 0, 0]


def test_a_wrong_name_says_what_there_is(write):
    with pytest.raises(KeyError, match=r"data\.h5.*no field 'bx'; did you mean 'box'"):
        hs.open_array(write(np.zeros(2, RECORD)), "x")["bx"]


@pytest.mark.parametrize("layout", ["contiguous", "chunked", "compact"])
def test_a_field_that_numpy_lacks_is_bytes_and_spoils_no_other(tmp_path, layout):
    rows = np.array([(7, 10**9, 0.5), (8, 1, 1.5)], [("n", ">i2"), ("at", "<i4"), ("x", "<f4")])
    kind, creation = h5py.h5t.create(h5py.h5t.COMPOUND, 10), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    kind.insert(b"n", 0, h5py.h5t.STD_I16BE)
    kind.insert(b"at", 2, h5py.h5t.UNIX_D32LE)
    kind.insert(b"x", 6, h5py.h5t.IEEE_F32LE)
    if layout == "chunked":
        creation.set_chunk((1,))
    elif layout == "compact":
        creation.set_layout(h5py.h5d.COMPACT)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = h5py.h5d.create(file.id, b"t", kind, h5py.h5s.create_simple((2,)), creation)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, rows, kind)
    slab = hs.open_array(path, "t")
    assert slab[["x", "n"]].read().tolist() == [(0.5, 7), (1.5, 8)]
    assert hs.from_hdf(path, "t", select="n").compute().tolist() == [7, 8]
    assert hs.query(path, "t.x > 1").tolist() == [1]
    assert slab.read()["at"].tobytes() == rows["at"].tobytes()


def test_big_endian_sequences_are_swapped(tmp_path):
    """The bytes are given to HDF5 directly, since h5py's writer has the fault of its reader."""
    items = np.array([1, 258], ">u4")
    sequence, kind = np.array([2, items.ctypes.data], np.uintp), h5py.h5t.vlen_create(h5py.h5t.STD_U32BE)
    record = h5py.h5t.create(h5py.h5t.COMPOUND, sequence.nbytes)
    record.insert(b"s", 0, kind)
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for name, each in (b"plain", kind), (b"record", record):
            dataset = h5py.h5d.create(file.id, name, each, h5py.h5s.create_simple((1,)))
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, sequence, each)
    record = hs.open_array(path, "record")
    for values in hs.open_array(path, "plain").read(), record["s"].read(), record.read()["s"]:
        assert values[0].tolist() == [1, 258]
