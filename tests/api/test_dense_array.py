"""Bioconductor dense arrays: written by dolomite-matrix where it can, else by h5py from the specification."""

import json
import pickle

import dolomite_base
import dolomite_matrix  # noqa: F401  (importing registers its writer)
import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..oracle import assert_same, outer

POINTER = np.dtype([("offset", "u8"), ("length", "u8")])
OBJECT = {"type": "dense_array", "dense_array": {"version": "1.1"}}
COUNTS = np.arange(60).reshape(3, 4, 5)
WORDS = np.array(["", "NA", "a", "longer than eight characters", "NAN", " x ", "gene"])[COUNTS % 7]
# What is saved, and the type that it comes back with.
ORIGINALS = {
    "uint8": (COUNTS * 4, "i4"),
    "int16": (COUNTS * -500, "i4"),
    "int32": (COUNTS * 2**25 - 2**30, "i4"),
    "boolean": (COUNTS % 3 == 0, "?"),
    "whole numbers": (COUNTS * 4.0, "f8"),
    "large whole numbers": (COUNTS * 2.0**26, "f8"),
    "float32": (COUNTS.astype("f4") / 7, "f4"),
    "float64": (COUNTS / 7, "f8"),
    "not finite": (np.array([np.nan, np.inf, 0.5])[COUNTS % 3], "f8"),
    "string": (WORDS, "O"),
    "vls": (WORDS, "O"),
}


def save(directory, array, **options):
    dolomite_base.save_object(array, str(directory), **options)
    return directory


def save_original(folder, kind, masked, order):
    """Return the directory, and what it must read as."""
    values, dtype = ORIGINALS[kind]
    values = np.asarray(values, order=order)
    original = np.ma.MaskedArray(values, np.asarray(COUNTS % 11 == 2, order=order)) if masked else values
    # The chunks divide the shape: a tiny edge chunk can compress to its raw size, and so go to h5py.
    options = {"dense_array_chunk_dimensions": (1, 2, 5), "dense_array_string_vls": kind == "vls"}
    return save(folder / f"{kind} {masked} {order}", original, **options), original.astype(dtype)


def write(directory, kind, members, placeholder=None, options=None, **attributes):
    """Write any members, valid or not. The placeholder goes on the first."""
    directory.mkdir(exist_ok=True)
    (directory / "OBJECT").write_text(json.dumps(OBJECT))
    with h5py.File(directory / "array.h5", "w") as file:
        group = file.create_group("dense_array")
        group.attrs.update(attributes | ({} if kind is None else {"type": kind}))
        for name, values in members.items():
            group.create_dataset(name, data=values, **(options or {}).get(name, {}))
        if placeholder is not None:
            group[next(iter(members))].attrs["missing-value-placeholder"] = placeholder
    return directory


def vls(pointers, heap, dtype=POINTER):
    return {"pointers": np.array(pointers, dtype), "heap": np.frombuffer(heap, "u1")}


def texts(*items):
    return np.array(items, h5py.string_dtype())


def load(directory, **options):
    array = hs.from_dense_array(directory, **options)
    values = array.compute()
    assert (values.shape, values.dtype) == (array.shape, array.dtype)
    return values


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ORIGINALS)
def test_what_dolomite_saved_equals_the_original(tmp_path, only_direct, kind, masked, order):
    directory, expected = save_original(tmp_path, kind, masked, order)
    assert_same(load(directory), expected)
    assert_same(load(directory, chunks=(2, 3, 4)), expected)
    key = ([2, 0, 0], 2, hs.MultiBlockSlice(stride=3, block=2))
    assert_same(load(directory, select=key, chunks=2), outer(expected, key))
    assert_same(hs.from_dense_array(directory)[1:, 2, ::2].compute(), expected[1:, 2, ::2])


def test_on_a_cluster(tmp_path, client):
    cases = [
        save_original(tmp_path, kind, masked, order)
        for kind in ORIGINALS
        for masked in (False, True)
        for order in "CF"
    ]
    futures = client.compute([hs.from_dense_array(directory, chunks=(2, 4, 5)) for directory, _ in cases])
    for actual, (_, expected) in zip(client.gather(futures), cases, strict=True):
        assert_same(actual, expected)


def test_numbers_stored_as_bytes_do_not_wrap(tmp_path):
    directory = save(tmp_path / "a", np.array([150.0]))
    with h5py.File(directory / "array.h5") as file:
        assert file["dense_array/data"].dtype == "u1"
    array = hs.from_dense_array(directory)
    assert_same((array + array).compute(), np.array([300.0]))


def test_a_real_nan_beside_a_masked_element(tmp_path):
    original = np.ma.MaskedArray([np.nan, 1.5, 2.5], [False, True, False])
    directory = save(tmp_path / "a", original)
    with h5py.File(directory / "array.h5") as file:
        assert file["dense_array/data"].attrs["missing-value-placeholder"] == np.inf
    assert_same(load(directory), original)


def test_a_nan_placeholder_masks_every_nan(tmp_path):
    r_na = np.array(0x7FF00000000007A2, "u8").view("f8")
    directory = write(tmp_path, "number", {"data": np.array([r_na, np.nan, -np.nan, np.inf])}, r_na)
    assert load(directory).tolist() == [None, None, None, np.inf]


@pytest.mark.parametrize(
    ("kind", "stored", "placeholder", "expected"),
    [
        ("boolean", np.array([0, 1, -1, 2], "i1"), np.int8(-1), [False, True, None, True]),
        ("boolean", np.array([0, 256, -(2**31)], "i4"), np.int32(-(2**31)), [False, True, None]),
        ("integer", np.array([7, -(2**31)], ">i4"), np.int32(-(2**31)), [7, None]),
        ("integer", np.array([7, np.nan]), np.nan, [7, None]),
        ("integer", np.array([0, 255], "u1"), np.int32(-(2**31)), [0, 255]),
        ("number", np.array([0, 255], "u1"), np.uint8(255), [0.0, None]),
        ("string", np.array([b"NA", b"NAN", b""]), "NA", [None, "NAN", ""]),
        ("string", np.array([b"N", b""]), "NA", ["N", ""]),
        ("string", texts("∅", "a"), np.bytes_("∅".encode()), [None, "a"]),
        ("string", texts("", "a"), "", [None, "a"]),
    ],
)
def test_placeholders_are_compared_before_casting(tmp_path, kind, stored, placeholder, expected):
    assert load(write(tmp_path, kind, {"data": stored}, placeholder)).tolist() == expected


def test_only_the_formats_own_attribute_masks(tmp_path):
    write(tmp_path, "integer", {"data": np.array([1, 2, 3], "u1")}, np.uint8(3))
    with h5py.File(tmp_path / "array.h5", "r+") as file:
        file["dense_array/data"].attrs.update(_FillValue=1, valid_max=1, scale_factor=2.0)
    assert load(tmp_path).tolist() == [1, 2, None]


@pytest.mark.parametrize(
    ("kind", "stored", "dtype"),
    [
        (np.bytes_("boolean"), "i1", "?"),
        (np.array(b"boolean", "S20"), "i4", "?"),
        ("boolean", "?", "?"),
        ("integer", "u2", "i4"),
        ("float", "i2", "f8"),
        ("number", ">f4", "f4"),
    ],
)
def test_the_declared_type_decides(tmp_path, kind, stored, dtype):
    assert_same(load(write(tmp_path, kind, {"data": np.array([1, 0], stored)})), np.array([1, 0], dtype))


@pytest.mark.parametrize("dtype", [h5py.string_dtype(), h5py.string_dtype("ascii"), "S40"])
def test_long_and_foreign_strings_are_whole(tmp_path, dtype):
    expected = np.array(["longer than eight characters", "naïve", "日本語 🧬", ""], object)
    stored = np.array([text.encode() for text in expected], dtype)
    assert_same(load(write(tmp_path, "string", {"data": stored})), expected)


def test_fixed_length_strings_end_at_their_first_nul(tmp_path):
    stored = np.array([b"ab\0\xffx", b"NA\0zz", b"whole"])
    write(tmp_path, "string", {"data": stored, "names/0": stored}, np.bytes_(b"NA\0y"))
    assert load(tmp_path).tolist() == ["ab", None, "whole"]
    assert xr.open_dataarray(tmp_path, engine="hslab").dim_0.values.tolist() == ["ab", "NA", "whole"]


@pytest.mark.parametrize(
    ("attributes", "flipped"), [({}, False), *(({"transposed": n}, n) for n in (0, 1, -2))]
)
def test_transposed(tmp_path, attributes, flipped):
    stored = COUNTS.astype("i4")
    assert_same(
        load(write(tmp_path, "integer", {"data": stored}, **attributes)), stored.T if flipped else stored
    )


@pytest.mark.parametrize("placeholder", [False, True])
def test_axes_of_length_zero(tmp_path, placeholder):
    write(
        tmp_path / "a", "integer", {"data": np.zeros((0, 3), "u1")}, 9 if placeholder else None, transposed=1
    )
    write(tmp_path / "b", "vls", vls(np.zeros((0, 3), POINTER), b""), "NA" if placeholder else None)
    for name, shape, dtype in (("a", (3, 0), "i4"), ("b", (0, 3), "O")):
        values = load(tmp_path / name)
        assert (values.shape, values.dtype) == (shape, dtype)
        assert xr.open_dataarray(tmp_path / name, engine="hslab", chunks={}).values.shape == shape


def test_one_element(tmp_path):
    write(tmp_path, "vls", vls([(0, 2), (2, 2)], b"okNA"), "NA")
    assert hs.from_dense_array(tmp_path, select=0).compute() == "ok"
    assert np.ma.is_masked(hs.from_dense_array(tmp_path, select=1).compute())


def test_vls_ranges_overlap_and_end_at_a_nul(tmp_path):
    narrow = np.dtype([("length", "u1"), ("offset", ">u2")])
    pointers = [(5, 7), (12, 0), (2, 1), (0, 12), (3, 4), (1, 0)]
    write(tmp_path, "vls", vls(pointers, b"gene\0\xff\xff" + "naïv".encode(), narrow), "en")
    assert load(tmp_path).tolist() == ["naïv", "gene", None, "", "", "g"]


@pytest.mark.slow
@given(data=st.data())
def test_any_vls_ranges(tmp_path_factory, data):
    heap = data.draw(st.text("abc\0", min_size=8, max_size=60)).encode()
    ends = st.integers(0, len(heap))
    spans = data.draw(st.lists(st.tuples(ends, ends).map(sorted), min_size=1, max_size=12))
    layout = data.draw(st.sampled_from([{}, {"chunks": (3,)}, {"chunks": (8,), "compression": "gzip"}]))
    members = vls([(start, stop - start) for start, stop in spans], heap)
    directory = write(tmp_path_factory.mktemp("vls"), "vls", members, options={"heap": layout})
    values = hs.from_dense_array(directory, chunks=5).compute(scheduler="sync")
    assert values.tolist() == [heap[start:stop].split(b"\0")[0].decode() for start, stop in spans]


def test_vls_reads_only_the_chunks_that_it_needs(tmp_path, decoded, only_direct):
    members = vls([(4 * n, 4) for n in range(1000)], b"".join(b"%04d" % n for n in range(1000)))
    write(tmp_path, "vls", members, options={name: {"chunks": (100,), "compression": 1} for name in members})
    array = hs.from_dense_array(tmp_path, select=[990, 3, 510, 511], chunks=-1)
    assert not decoded
    assert array.compute().tolist() == ["0990", "0003", "0510", "0511"]
    assert sorted((name.rpartition("/")[2], cell) for _, name, (cell,) in decoded) == [
        *(("heap", cell) for cell in (0, 20, 39)),
        *(("pointers", cell) for cell in (0, 5, 9)),
    ]


def test_a_rewritten_array_is_another_array(tmp_path):
    before = hs.from_dense_array(write(tmp_path, "vls", vls([(0, 2)], b"ab")))
    assert before.name == hs.from_dense_array(tmp_path).name
    after = hs.from_dense_array(write(tmp_path, "vls", vls([(0, 2)], b"cde")))
    assert before.name != after.name
    assert after.compute().tolist() == ["cd"]
    with pytest.raises(hs.FileChangedError):
        before.compute()


def test_hints_reach_the_heap(tmp_path):
    write(tmp_path, "vls", vls([(1, 2)], b"abcd"), options={"heap": {"scaleoffset": 0}})
    assert load(tmp_path).tolist() == ["bc"]
    with pytest.raises(ValueError, match=r'heap.*reader="direct" cannot be met'):
        load(tmp_path, hints={"reader": "direct"})


@pytest.mark.parametrize("name", ["run[1]", "what?", "a::b", "café"])
def test_directory_names_are_taken_literally(tmp_path, monkeypatch, name):
    write(tmp_path / name, "integer", {"data": [5]})
    monkeypatch.chdir(tmp_path)
    assert load(name).tolist() == load(f"{name}/").tolist() == [5]


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("chunks", [None, {}, "auto"])
def test_xarray_puts_names_on_the_right_axes(tmp_path, transposed, chunks):
    stored = np.arange(8, dtype="u1").reshape(2, 2, 2)
    members = {"data": stored, "names/0": texts("é", "b"), "names/1": np.array([b"x", b"y"])}
    write(tmp_path, "integer", members, transposed=transposed)
    array = xr.open_dataarray(tmp_path, engine="hslab", chunks=chunks)
    first = "dim_2" if transposed else "dim_0"
    assert_same(array.values, (stored.T if transposed else stored).astype("i4"))
    assert {name: labels.values.tolist() for name, labels in array.coords.items()} == {
        first: ["é", "b"],
        "dim_1": ["x", "y"],
    }
    assert array.sel({first: "b", "dim_1": "x"}).values.tolist() == [4, 5]


@pytest.mark.parametrize("kind", ["int32", "boolean", "float32", "not finite", "string", "vls"])
@pytest.mark.parametrize("chunks", [None, {}])
def test_xarray_shows_missing_values_as_nan(tmp_path, kind, chunks):
    directory, expected = save_original(tmp_path, kind, True, "F")
    array = pickle.loads(pickle.dumps(xr.open_dataarray(directory, engine="hslab", chunks=chunks)))
    assert array[0, 0, 2].isnull()
    assert array.isnull().values[expected.mask].all()
    assert array.values.dtype == array.dtype
    np.testing.assert_array_equal(array.values[~expected.mask], expected.compressed())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_object_files_saved_on_windows(tmp_path, encoding):
    write(tmp_path, "integer", {"data": [5]})
    metadata = {"dense_array": {"version": "1.0"}, "type": "dense_array", "note": "é"}
    (tmp_path / "OBJECT").write_text(
        json.dumps(metadata, indent=1, ensure_ascii=False), encoding, newline="\r\n"
    )
    assert load(tmp_path).tolist() == [5]


def test_missing_files(tmp_path):
    write(tmp_path, "integer", {"data": [5]})
    with pytest.raises(FileNotFoundError, match=r"OBJECT.*from_hdf"):
        hs.from_dense_array(tmp_path / "array.h5")
    (tmp_path / "array.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"array\.h5"):
        hs.from_dense_array(tmp_path)
    (tmp_path / "OBJECT").unlink()
    for opener in (hs.from_dense_array, lambda path: xr.open_dataarray(path, engine="hslab")):
        with pytest.raises(FileNotFoundError, match="a directory with the files OBJECT"):
            opener(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('{"type": "dense_array",', "not valid JSON"),
        ("[]", "type is None"),
        ('{"type": "compressed_sparse_matrix"}', "'compressed_sparse_matrix'.*dolomite_base.read_object"),
        ('{"type": "dense_array"}', "version None"),
        ('{"type": "dense_array", "dense_array": {"version": "2.0"}}', "version '2.0'.*dolomite_base"),
        pytest.param(" " * 2**21, "bytes long", id="huge"),
    ],
)
def test_bad_object_files(tmp_path, text, message):
    write(tmp_path, "integer", {"data": [5]})
    (tmp_path / "OBJECT").write_text(text)
    with pytest.raises(ValueError, match=f"OBJECT.*{message}"):
        hs.from_dense_array(tmp_path)


@pytest.mark.parametrize(
    ("kind", "members", "extras", "message"),
    [
        ("complex", {"data": [1]}, {}, "the type 'complex' is not one of"),
        (None, {"data": [1]}, {}, "the attribute type is missing"),
        ("integer", {"data": [1]}, {"transposed": "no"}, "transposed is .*not an integer"),
        ("integer", {"data": texts("1")}, {}, "the type is 'integer', but"),
        ("string", {"data": [1]}, {}, "should hold strings"),
        ("integer", {"data": [1]}, {"placeholder": "NA"}, "cannot hold placeholder='NA'"),
        ("integer", {"data": [2**31]}, {}, "2147483648 does not fit int32"),
        ("integer", {"data": [0.5]}, {}, "0.5 does not fit int32"),
        ("integer", {"data/x": [1]}, {}, "group"),
        ("string", {"data": np.array([b"caf\xe9"])}, {}, "not valid UTF-8"),
        ("string", {"data": texts(b"caf\xe9")}, {}, "not valid UTF-8"),
        ("vls", vls([(0, 1)], "é".encode()), {}, "not valid UTF-8"),
        ("vls", vls([(1, 2)], b"ab"), {}, r"offset 1, length 2\) reaches past the heap of 2 bytes"),
        ("vls", vls([(3, 0)], b"ab"), {}, "past the heap"),
        ("vls", vls([(2**64 - 1, 2)], b"ab"), {}, "past the heap"),
        ("vls", vls([(1, 2**64 - 1)], b"ab"), {}, "past the heap"),
        ("vls", vls([(-1, 1)], b"ab", [("offset", "i1"), ("length", "i1")]), {}, "past the heap"),
        ("vls", vls([0, 1], b"ab", "u8"), {}, "offset and length"),
        ("vls", vls([(0, 1)], b"") | {"heap": [1, 2]}, {}, "not a vector of bytes"),
    ],
)
def test_bad_arrays(tmp_path, kind, members, extras, message):
    with pytest.raises(ValueError, match=rf"dense_array.*array\.h5.*{message}"):
        load(write(tmp_path, kind, members, **extras))


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("names/0", texts("a"), "fit no axis"),
        ("names/1", texts("a", "b"), "fit no axis"),
        ("names/0", [1, 2], "should hold strings"),
        ("names", texts("a", "b"), "should be a group"),
    ],
)
def test_bad_names_matter_only_to_xarray(tmp_path, name, labels, message):
    write(tmp_path, "integer", {"data": [1, 2], name: labels})
    assert load(tmp_path).tolist() == [1, 2]
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        xr.open_dataarray(tmp_path, engine="hslab")
