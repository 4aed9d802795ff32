"""Types that use only some of their bits. h5py cannot read such a bit field, as PyTables' boolean is."""

import struct

import dask
import h5py
import numpy as np
import pytest
import tables
from h5py import h5t
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..awkward.tools import bfloat16_type, narrow_float, narrow_int, write_bytes_as
from ..oracle import assert_same

ROWS = np.array(
    [(b"ab", True, [False, True], 1.5), (b"wxyz", False, [True, True], 2.5)] * 50,
    [("name", "S4"), ("ok", "?"), ("pair", "?", 2), ("e", "f8")],
)
AS_READ = ROWS.astype([("name", "S4"), ("ok", "u1"), ("pair", "u1", 2), ("e", "f8")])


def bit_field(precision, offset=0, base=h5t.STD_B8LE):
    """h5py has no setters for this class. The encoding ends with the two numbers."""
    return h5t.decode(base.encode()[:-4] + struct.pack("<HH", offset, precision))


def record_of(member):
    record = h5t.create(h5t.COMPOUND, member.get_size())
    record.insert(b"a", 0, member)
    return record


@pytest.fixture(params=["auto", "h5py"])
def reader(request):
    with dask.config.set({"hslab.reader": request.param}):
        yield


@pytest.fixture
def pytables(tmp_path):
    with tables.open_file(path := tmp_path / "a.h5", "w") as file:
        file.create_table("/", "table", ROWS, filters=tables.Filters(4))
        file.create_earray("/", "growing", obj=ROWS["ok"].copy())
        file.create_array("/", "flags", ROWS["ok"].copy()).attrs.checked = True
        file.create_carray("/", "sparse", tables.BoolAtom(dflt=True), (6,), chunkshape=(2,))[:2] = False
    return path


@pytest.mark.slow
@given(st.data(), st.sampled_from([1, 2, 4, 8]), st.sampled_from(["LE", "BE"]))
def test_unused_bits_are_dropped(tmp_path, reader, data, size, order):
    # HDF5 takes a wider type for damaged if it leaves most of its bits unused.
    precision = data.draw(st.integers(1 if size == 1 else 4 * size, 8 * size))
    offset = data.draw(st.integers(0, 8 * size - precision))
    words = data.draw(st.lists(st.integers(0, 256**size - 1), min_size=1, max_size=5))
    kind = bit_field(precision, offset, getattr(h5t, f"STD_B{8 * size}{order}"))
    stored = np.array(words, f"{'<' if order == 'LE' else '>'}u{size}")
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", stored.shape, h5py.Datatype(kind), chunks=stored.shape)
        dataset.id.write_direct_chunk((0,), stored.tobytes())
    expected = np.array([(word >> offset) % 2**precision for word in words], f"u{size}")
    assert_same(hs.open_array(path, "x").read(), expected)


def test_pytables_booleans_are_read(pytables, reader):
    table = hs.open_array(pytables, "table")
    assert_same(table.read(), AS_READ)
    for name in ROWS.dtype.names:
        assert_same(table[name].read(), AS_READ[name])
    assert table[["e", "ok"]][:2].read().tolist() == [(1.5, 1), (2.5, 0)]
    assert hs.query(pytables, "table.ok == 1").tolist() == list(range(0, 100, 2))
    for name in "growing", "flags":
        assert_same(hs.from_hdf(pytables, name).compute(), AS_READ["ok"])
    assert hs.open_array(pytables, "flags").attrs["checked"] == 1
    assert hs.open_array(pytables, "sparse").read().tolist() == [0, 0, 1, 1, 1, 1]


def test_the_fields_beside_them_are_direct(pytables, only_direct):
    columns = hs.open_array(pytables, "table")[["name", "e"]]
    assert columns.plan().direct
    assert columns.read().tolist() == ROWS[["name", "e"]].tolist()


def test_the_whole_byte_booleans_of_older_pytables_are_direct(tmp_path, only_direct):
    rows = np.array([(1,), (0,)], [("a", "u1")])
    write_bytes_as(path := tmp_path / "a.h5", rows, record_of(h5t.STD_B8LE))
    slab = hs.open_array(path, "x")
    assert slab.plan().direct
    assert_same(slab.read(), rows)
    assert_same(slab["a"].read(), rows["a"])


@pytest.mark.parametrize(("name", "values"), [("table", ROWS), ("growing", ROWS["ok"])])
def test_pytables_reads_appended_booleans(pytables, name, values):
    hs.to_hdf(pytables, name, values, append_axis=0)
    with tables.open_file(pytables) as file:
        np.testing.assert_array_equal(file.root[name][:], np.concatenate([values, values]))


@pytest.mark.parametrize("options", [{}, {"compression": "gzip:1"}], ids=str)
def test_pytables_reads_copied_booleans(pytables, tmp_path, options):
    hs.copy(pytables, copy := tmp_path / "b.h5", **options)
    with tables.open_file(pytables) as old, tables.open_file(copy) as new:
        for name in "table", "growing", "flags", "sparse":
            np.testing.assert_array_equal(new.root[name][:], old.root[name][:], strict=True)


@pytest.mark.parametrize("nest", ["plain", "record", "array", "sequence"])
@pytest.mark.parametrize(
    ("kind", "fits", "too_much"),
    [
        (narrow_int(20), 2**19 - 1, 2**19),
        (narrow_int(20, 5), -(2**19), -(2**19) - 1),
        (narrow_float(), 2.0**30, 2.0**40),
    ],
    ids=["high", "low", "float"],
)
def test_a_value_past_the_stored_bits_is_refused(tmp_path, kind, fits, too_much, nest):
    item = kind.dtype
    kind, values = {
        "plain": (kind, lambda value: np.array([value], item)),
        "record": (record_of(kind), lambda value: np.array([(value,)], [("a", item)])),
        "array": (
            record_of(h5t.array_create(kind, (2,))),
            lambda value: np.array([([0, value],)], [("a", item, 2)]),
        ),
        "sequence": (h5t.vlen_create(kind), lambda value: np.fromiter([np.array([value], item)], object)),
    }[nest]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (0,), h5py.Datatype(kind), maxshape=(None,), chunks=(4,))
    hs.to_hdf(path, "x", values(fits), append_axis=0)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"x.*a\.h5.*fewer bits"):
        hs.to_hdf(path, "x", values(too_much), append_axis=0)
    assert path.read_bytes() == before
    with h5py.File(path) as file:
        (element,) = file["x"][:]
    np.testing.assert_array_equal(element, values(fits)[0])


@pytest.mark.parametrize("base", [h5t.IEEE_F32LE, h5t.IEEE_F32BE], ids=["LE", "BE"])
@pytest.mark.parametrize(
    ("attrs", "value", "cause"),
    [
        ({"_FillValue": np.float32(-9999)}, np.ma.masked, "-9999.0 as -9984.0"),
        ({"_FillValue": np.float32(-9984)}, -9985, "-9985.0 as -9984.0"),
        ({"valid_max": np.float32(9983)}, 9980, "9980.0 as 9984.0"),
    ],
    ids=["from a fill value", "to a fill value", "out of range"],
)
def test_rounding_never_changes_what_is_missing(tmp_path, base, attrs, value, cause):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        kind = h5py.Datatype(bfloat16_type(base))
        file.create_dataset("x", (0,), kind, maxshape=(None,), chunks=(4,)).attrs.update(attrs)
    values = np.ma.array([1.001, 2], "f4")
    hs.to_hdf(path, "x", values, append_axis=0)
    values[1] = value
    with pytest.raises(ValueError, match=f"would store {cause}"):
        hs.to_hdf(path, "x", values, append_axis=0)
    assert hs.open_array(path, "x", mask=True).read().tolist() == [1, 2]


def test_one_bit_does_not_hold_two(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (0,), h5py.Datatype(bit_field(1)), maxshape=(None,), chunks=(4,))
    hs.to_hdf(path, "x", np.uint8([1, 0]), append_axis=0)
    with pytest.raises(ValueError, match="would store 2 as 0"):
        hs.to_hdf(path, "x", np.uint8([1, 2]), append_axis=0)
    assert hs.open_array(path, "x").read().tolist() == [1, 0]


def test_rounding_in_a_record_never_changes_what_is_missing(tmp_path):
    fill = np.array((-9984,), [("a", "f4")])
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        record = h5t.create(h5t.COMPOUND, 4)
        record.insert(b"a", 0, bfloat16_type(h5t.IEEE_F32LE))
        kind = h5py.Datatype(record)
        file.create_dataset("x", (0,), kind, maxshape=(None,), chunks=(4,)).attrs["_FillValue"] = fill
    hs.to_hdf(path, "x", np.array([(1.001,)], fill.dtype), append_axis=0)
    with pytest.raises(ValueError, match=r"would store \(-9985.0,\) as \(-9984.0,\)"):
        hs.to_hdf(path, "x", np.array([(-9985,)], fill.dtype), append_axis=0)
