"""MATLAB v7.3 files, laid out here as MATLAB lays them out."""

from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import scipy.io

import dask_hslab as hs

from .. import compare_matlab
from ..oracle import assert_same, outer

COUNTS = np.arange(24).reshape(2, 3, 4)
CLASSES = {np.dtype(dtype): name for name, dtype in compare_matlab.DTYPES.items()}
NUMBERS = [dtype for dtype in CLASSES if dtype.kind in "iuf"]


@contextmanager
def mat_file(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        yield file
    with open(path, "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def mark(item, kind, **attributes):
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    item.attrs.update({f"MATLAB_{name}": value for name, value in attributes.items()})
    return item


def pairs(real, imag, dtype):
    stored = np.empty(np.shape(real), [("real", dtype), ("imag", dtype)])
    stored["real"], stored["imag"] = real, imag
    return stored


def put(group, name, value, **options):
    """Store an array, or a dict as a struct."""
    if isinstance(value, dict):
        struct = mark(group.create_group(name), "struct")
        for field, item in value.items():
            put(struct, field, item)
        return
    kind = CLASSES[value.real.dtype]
    if value.size == 0:
        mark(group.create_dataset(name, data=np.array(value.shape, "u8")), kind, empty=np.uint8(1))
        return
    if value.dtype.kind == "c":
        value = pairs(value.real, value.imag, value.real.dtype)
    elif kind in ("char", "logical"):
        value = value.view("u4").astype("u2") if kind == "char" else value.astype("u1")
    mark(group.create_dataset(name, data=value.T, **options), kind)


@pytest.fixture
def save(tmp_path):
    """Return a function that stores a value as the variable `x`, or stored elements under a class."""

    def save(value, kind=None, **options):
        with mat_file(path := tmp_path / "data.mat") as file:
            if kind:
                mark(file.create_dataset("x", data=value), kind, **options)
            else:
                put(file, "x", value, **options)
        return path

    return save


def load(path, name="x", **options):
    array = hs.from_mat(path, name, **options)
    values = array.compute()
    assert (values.shape, values.dtype) == (array.shape, array.dtype)
    return values


VALUES = {
    **{str(dtype): COUNTS.astype(dtype) for dtype in NUMBERS},
    "logical": COUNTS % 3 == 0,
    "char": np.array(list("abcdefghijklmnopqrstué日 ")).reshape(COUNTS.shape),
    "complex128": COUNTS / 7 - 1j * COUNTS,
    "complex64": (COUNTS / 7 - 1j * COUNTS).astype("c8"),
}


@pytest.mark.parametrize("layout", [{}, {"chunks": (3, 2, 2), "compression": 3}], ids=["plain", "gzip"])
@pytest.mark.parametrize("kind", VALUES)
def test_every_class_takes_the_fast_path_behind_the_user_block(save, only_direct, kind, layout):
    expected = np.tile(VALUES[kind], (2, 2, 3))
    path = save(expected, **layout)
    assert_same(load(path), expected)
    key = (1, [2, 0, 0], slice(None, None, -2))
    assert_same(load(path, select=key, chunks=2), outer(expected, key))
    assert_same(hs.from_mat(path, "x")[1, :, 1:].compute(), expected[1, :, 1:])


def test_axes_are_as_matlab_shows_them(save):
    """MATLAB stores [1 2 3; 4 5 6] column by column."""
    path = save(np.array([[1.0, 4], [2, 5], [3, 6]]), "double")
    assert load(path).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert hs.from_mat(path, "x", chunks=(1, 3)).chunks == ((1, 1), (3,))


def test_a_selection_decodes_only_its_chunks(save, decoded):
    expected = np.arange(40_000.0).reshape(100, 400)
    path = save(expected, chunks=(50, 100), compression=3)
    assert_same(load(path, select=np.s_[:, 120]), expected[:, 120])
    assert [cell for *_, cell in decoded] == [(2, 0)]


def test_hints_reach_the_reader(save, only_direct):
    with pytest.raises(AssertionError, match="left the fast path"):
        load(save(COUNTS), hints={"reader": "h5py"})


def test_on_a_cluster(tmp_path, client):
    values = VALUES | {"empty": np.zeros((0, 10))}
    with mat_file(path := tmp_path / "data.mat") as file:
        put(file, "s", values)
    futures = client.compute([hs.from_mat(path, f"s.{name}", chunks=3) for name in values])
    for actual, expected in zip(client.gather(futures), values.values(), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("shape", [(0, 10), (10, 0), (0, 0), (2, 0, 3)])
@pytest.mark.parametrize("dtype", ["f8", "i2", "?", "U1"])
def test_an_empty_array_has_its_shape(save, shape, dtype):
    assert_same(load(save(np.empty(shape, dtype))), np.empty(shape, dtype))


def test_selecting_from_an_empty_array(save):
    path = save(np.array([0, 10], "u8"), "double", empty=1)
    assert_same(load(path, select=np.s_[:, 2:5]), np.empty((0, 3)))
    with pytest.raises(IndexError):
        load(path, select=0)


def test_complex_parts_keep_their_infinities_and_signs(save):
    real, imag = [[np.inf, -0.0, 1]], [[1, np.nan, -np.inf]]
    for dtype in ("<f8", ">f8"):
        values = load(save(pairs(real, imag, dtype), "double"))
        assert_same(values.real.T, np.array(real))
        assert_same(values.imag.T, np.array(imag))


def test_complex_integers_are_exact_or_refused(save):
    assert_same(load(save(pairs([[-3]], [[2**31 - 1]], "i4"), "int32")), np.array([[-3 + (2**31 - 1) * 1j]]))
    with pytest.raises(ValueError, match="too large for complex128"):
        load(save(pairs([[0]], [[2**53 + 1]], "i8"), "int64"))


def test_a_char_is_a_utf16_code_unit(save):
    units = np.frombuffer("é🧬".encode("utf-16-le"), "<u2")
    (row,) = load(save(units[:, None], "char"))
    assert row.tolist() == ["é", "\ud83e", "\uddec"]


@pytest.mark.parametrize("name", ["x/b/c", "x.b.c", "/x/b.c"])
def test_struct_fields(save, name):
    assert_same(load(save({"a": COUNTS, "b": {"c": COUNTS / 2}}), name), COUNTS / 2)


@pytest.fixture
def others(tmp_path):
    """A file with one of each thing that is not a dense array."""
    with mat_file(path := tmp_path / "others.mat") as file:
        put(file, "trial", {"speed": COUNTS})
        put(file.create_group("#refs#"), "b", COUNTS)
        references = np.array([[file["#refs#/b"].ref]], h5py.ref_dtype)
        mark(file.create_dataset("cell", data=references), "cell")
        mark(file.create_group("records"), "struct")["age"] = references
        mark(file.create_dataset("none", data=np.zeros(2, "u8")), "struct", empty=1)
        mark(file.create_group("sparse"), "double", sparse=3)["data"] = [1.0]
        mark(file.create_dataset("text", data=np.ones((1, 6), "u4")), "string", object_decode=3)
        mark(file.create_group("function"), "function_handle", object_decode=1)
        file["plain"] = [1.0]
    return path


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("cell", ValueError, "cell array; read it with mat73"),
        ("records.age", ValueError, "struct array.*mat73"),
        ("none", ValueError, "empty MATLAB struct"),
        ("sparse", ValueError, "sparse matrix lacks its pointers"),
        ("sparse/data", ValueError, "sparse matrix"),
        ("text", ValueError, "object of class 'string'.*mat-io"),
        ("function", ValueError, "object of class 'function_handle'"),
        ("plain", ValueError, "no MATLAB_class.*from_hdf"),
        ("trial", ValueError, "name a field of this struct; there is 'speed'"),
        ("", ValueError, "name a variable of this file; there is 'cell'"),
        ("trail", KeyError, "no variable 'trail'; did you mean 'trial'"),
        ("b", KeyError, "no variable 'b'; there is 'cell'"),
        ("trial.sped", KeyError, "no field 'sped'; did you mean 'speed'"),
        ("trial.speed.x", KeyError, "int64 array, so it has no field 'x'"),
    ],
)
def test_what_is_not_a_dense_array(others, name, error, message):
    with pytest.raises(error, match=rf"others\.mat.*{message}"):
        hs.from_mat(others, name)


@pytest.mark.parametrize(
    ("stored", "kind", "attributes", "message"),
    [
        (np.array([2, 3], "u8"), "double", {"empty": 1}, "does not hold an empty shape"),
        (np.array([0.0, 3]), "double", {"empty": 1}, "does not hold an empty shape"),
        (np.array([[b"a"]]), "double", {}, "does not fit the stored type"),
        (np.array([[300]]), "uint8", {}, "300 does not fit uint8"),
        (np.array([[2**31]], "u4"), "char", {}, "not a character"),
    ],
)
def test_data_that_contradicts_its_attributes(save, stored, kind, attributes, message):
    with pytest.raises(ValueError, match=rf"'/x' in .*data\.mat.*{message}"):
        load(save(stored, kind, **attributes))


@pytest.mark.parametrize("version", ["4", "5"])
def test_older_files_name_the_tool(tmp_path, version):
    scipy.io.savemat(path := tmp_path / "old.mat", {"x": np.eye(2)}, format=version)
    with pytest.raises(ValueError, match=r"old\.mat.*before version 7\.3.*scipy\.io\.loadmat"):
        hs.from_mat(path, "x")


def test_the_comparison_command_agrees_with_scipy_and_sees_a_difference(tmp_path, others, capsys):
    for version in ("v7", "v7.3"):
        (tmp_path / version).mkdir()
    values = {name: value for name, value in VALUES.items() if name != "char"} | {"empty": np.zeros((0, 10))}
    with mat_file(tmp_path / "v7.3/twin.mat") as file:
        put(file, "s", values)
    scipy.io.savemat(tmp_path / "v7/twin.mat", {"s": values})
    assert compare_matlab.main([tmp_path]) == 0
    assert "14 equal to scipy, 1 equal to h5py, 7 refused, 0 different" in capsys.readouterr().out
    scipy.io.savemat(tmp_path / "v7/twin.mat", {"s": values | {"empty": np.zeros((10, 0))}})
    assert compare_matlab.main([tmp_path]) == 1
