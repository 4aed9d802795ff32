"""`to_hdf`, with h5py as the reader."""

import io
import os

import dask
import dask.array as da
import h5py
import hdf5plugin
import numpy as np
import pytest
import tables
from hypothesis import given
from hypothesis import strategies as st

import dask_hslab as hs

from ..kernel.storing import FILTERS, filters_of
from ..oracle import assert_same, h5py_values
from ..strategies import chunk_shapes, random_values, shapes

DTYPES = ["?", "u1", "<i2", ">u4", "f2", "<f8", ">c8", "S5", "V3", [("a", "<i2"), ("b", ">f4", (2,))]]
VALUES = np.arange(60 * 40, dtype="f4").reshape(60, 40)


def stored(path, name="x"):
    with h5py.File(path) as file:
        return h5py_values(file[name])


def native(values):
    return values.astype(values.dtype.newbyteorder("="))


@pytest.mark.slow
@given(st.data(), shapes, st.sampled_from(DTYPES), st.sampled_from([{}, *FILTERS.values()]))
def test_h5py_reads_what_the_kernel_encoded(tmp_path, only_encoded, data, shape, dtype, options):
    values, chunks = random_values(shape, dtype), data.draw(chunk_shapes(shape), label="chunks")
    blocks = data.draw(st.none() | chunk_shapes(shape), label="blocks")
    if dict(options).get("compression") == hdf5plugin.Blosc2.filter_id and values.itemsize == 1:
        options = {}  # single bytes are left to HDF5's own Blosc2
    array = values if blocks is None else da.from_array(values, tuple(max(n, 3) for n in blocks))
    hs.to_hdf(path := tmp_path / "a.h5", "x", array, mode="w", chunks=chunks, **options)
    assert_same(stored(path), native(values))
    with h5py.File(path) as file, h5py.File(io.BytesIO(), "w") as other:
        theirs = other.create_dataset("x", data=values, chunks=chunks, **options)
        ours = file["x"]
        assert (ours.dtype, ours.chunks, filters_of(ours)) == (theirs.dtype, chunks, filters_of(theirs))


@pytest.mark.slow
@given(st.data(), shapes, st.sampled_from([{}, {"compression": "gzip", "shuffle": True}, {"scaleoffset": 0}]))
def test_appending_from_anywhere_in_a_chunk(tmp_path, data, shape, options):
    values, axis = (
        random_values(shape, "i4"),
        data.draw(st.integers(-len(shape), len(shape) - 1), label="axis"),
    )
    cuts = sorted(data.draw(st.lists(st.integers(1, shape[axis]), min_size=1, max_size=3), label="cuts"))
    (first, *others), path = np.split(values, cuts, axis), tmp_path / "a.h5"
    options = options | {"chunks": tuple(map(min, data.draw(chunk_shapes(shape)), first.shape))}
    if data.draw(st.booleans(), label="begun by h5py"):
        with h5py.File(path, "w", libver=data.draw(st.sampled_from(["earliest", "latest"]))) as file:
            file.create_dataset("x", data=first, maxshape=(None,) * len(shape), **options)
    else:
        hs.to_hdf(path, "x", first, mode="w", append_axis=axis, **options)
    for part in others:
        hs.to_hdf(path, "x", da.from_array(part, data.draw(chunk_shapes(part.shape))), append_axis=axis)
    assert_same(stored(path), values)


def test_the_defaults_are_those_of_to_hdf5_and_create_dataset(tmp_path):
    lazy = da.from_array(VALUES, (7, 11))
    hs.to_hdf(tmp_path / "a.h5", {"lazy": lazy, "deep/plain": VALUES, "one": 1.5}, attrs={"units": "K"})
    da.to_hdf5(tmp_path / "b.h5", "lazy", lazy)
    with h5py.File(tmp_path / "a.h5") as ours, h5py.File(tmp_path / "b.h5") as theirs:
        assert (ours["lazy"].chunks, ours["deep/plain"].chunks) == (theirs["lazy"].chunks, None)
        assert (ours["one"][()], ours["lazy"].attrs["units"]) == (1.5, "K")
        assert_same(ours["deep/plain"][...], VALUES)


@pytest.mark.parametrize(
    "values",
    [
        np.array(["a", "zwölf", ""], object),
        np.array(["a", "bc"]),
        np.empty((0, 3)),
        np.zeros((300, 400))[::2, ::-1],
    ],
    ids=["objects", "unicode", "empty", "strided"],
)
def test_unusual_arrays(tmp_path, values):
    hs.to_hdf(path := tmp_path / "a.h5", "x", values)
    assert (stored(path).shape, stored(path).tolist()) == (values.shape, values.tolist())


def test_modes(tmp_path):
    hs.to_hdf(path := tmp_path / "a.h5", "x", VALUES, mode="w-")
    hs.to_hdf(path, "y", VALUES + 1, compression="gzip")
    with pytest.raises(ValueError, match=r"'/x' in .*a\.h5.*exists already"):
        hs.to_hdf(path, "x", VALUES)
    with pytest.raises(FileExistsError, match=r"a\.h5"):
        hs.to_hdf(path, "z", VALUES, mode="w-")
    assert_same(stored(path, "y") - stored(path, "x"), np.ones_like(VALUES))
    hs.to_hdf(path, "z", VALUES, mode="w")
    with h5py.File(path) as file:
        assert list(file) == ["z"]


@pytest.mark.parametrize("dtype", ["i1", "u2", "f4"])
def test_a_masked_array_reads_back_masked(tmp_path, dtype):
    values = np.ma.masked_equal(np.arange(20, dtype=dtype) % 7 + 1, 3)
    values.fill_value = None
    hs.to_hdf(path := tmp_path / "a.h5", "x", da.from_array(values, 6), append_axis=0)
    hs.to_hdf(path, "x", values, append_axis=0)
    assert_same(hs.open_array(path, "x", mask=True).read(), np.ma.concatenate([values, values]))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 300], {"dtype": "u1"}, "300 does not fit uint8"),
        ([1, np.nan], {"dtype": "i4"}, "nan is missing"),
        ([1, np.inf], {"dtype": "i4"}, "inf does not fit"),
        ([1.5], {"dtype": "i4"}, "1.5 is not whole"),
        ([1e300], {"dtype": "f4"}, "1e.300 does not fit float32"),
        ([2**53 + 1], {"dtype": "f8"}, "9007199254740993 has more digits"),
        ([b"abc"], {"dtype": "S2"}, "longer than 2 bytes"),
        (np.ma.array([1, 9, 3], mask=[1, 0, 0]), {"fillvalue": 9}, "9 would be stored as the fill value"),
    ],
)
def test_a_value_that_would_not_read_back_is_an_error(tmp_path, values, options, message):
    with pytest.raises(ValueError, match=rf"'/x' in .*a\.h5.*{message}"):
        hs.to_hdf(tmp_path / "a.h5", "x", values, **options)
    assert not os.listdir(tmp_path)


def test_appended_values_take_the_files_packing(write):
    attributes = {"scale_factor": 0.01, "_FillValue": np.int16(-9999)}
    path = write(np.int16([1]), attrs=attributes, maxshape=(None,), chunks=(4,))
    hs.to_hdf(path, "x", [2.5, np.nan], append_axis=0)
    for value, message in (400.0, "400 does not fit"), (-99.99, "fill value"):
        with pytest.raises(ValueError, match=message):
            hs.to_hdf(path, "x", [value], append_axis=0)
    assert stored(path).tolist() == [1, 250, -9999]


def test_mistakes_fail_before_anything_is_computed(tmp_path, write):
    never = da.ones(6, chunks=3).map_blocks(lambda block: pytest.fail("computed"), meta=np.empty(0))
    path, fixed = tmp_path / "a.h5", write(np.ones(3))
    for target, array, options, error, message in [
        (path, never[never > 0], {}, ValueError, "sizes of the blocks are unknown"),
        (path, never, {"compression": "gzip", "compression_opts": 11}, ValueError, "GZIP"),
        (path, never, {"compresion": "gzip"}, TypeError, "compresion"),
        (path, never, {"shards": 7}, ValueError, "6 rows cannot fill 7 shards"),
        (tmp_path / "no" / "a.h5", never, {}, FileNotFoundError, "no folder"),
        (fixed, never, {"append_axis": 0}, ValueError, "maxshape"),
    ]:
        with pytest.raises(error, match=rf"{target.name}.*{message}"):
            hs.to_hdf(target, "x", array, **options)
    assert os.listdir(tmp_path) == [fixed.name]


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["sync", "threads", "processes", "distributed"])
def test_every_scheduler_at_once_and_lazily(tmp_path, request, scheduler):
    array, path = da.from_array(VALUES, (13, 40)) + 1, tmp_path / "a.h5"
    options = {"chunks": (8, 16), "compression": "gzip"}
    with dask.config.set(
        scheduler=request.getfixturevalue("client") if scheduler == "distributed" else scheduler
    ):
        hs.to_hdf(path, "x", array, **options)
        later = hs.to_hdf(path, "y", array, compute=False, **options)
        sharded = hs.to_hdf(tmp_path / "b.h5", "x", array, compute=False, shards=2, **options)
        assert os.listdir(tmp_path) == ["a.h5"]
        assert dask.compute(later, sharded, array.sum())[2] == (VALUES + 1).sum()
    for where in (path, "x"), (path, "y"), (tmp_path / "b.h5", "x"):
        assert_same(stored(*where), VALUES + 1)
    assert len(os.listdir(tmp_path)) == 4


def test_progress_counts_up_to_all_bytes(tmp_path):
    reports = []
    hs.to_hdf(
        tmp_path / "a.h5", "x", da.from_array(VALUES, (10, 40)), progress=lambda *pair: reports.append(pair)
    )
    assert reports == [(done, VALUES.nbytes) for done in range(0, VALUES.nbytes + 1, VALUES.nbytes // 6)]


def test_shards_survive_a_move_and_are_replaced_with_their_file(tmp_path):
    (folder := tmp_path / "100%").mkdir()
    for values in VALUES * 0, VALUES:
        hs.to_hdf(folder / "a%b.h5", "x", values, mode="w", shards=3, chunks=(8, 40), compression="gzip")
    moved = folder.rename(tmp_path / "moved")
    assert len(os.listdir(moved)) == 4
    assert_same(stored(moved / "a%b.h5"), VALUES)
    assert_same(hs.open_array(moved / "a%b.h5", "x").read(), VALUES)


def test_saving_over_the_source_through_a_link_keeps_the_permissions(write, tmp_path):
    (path := write(VALUES, chunks=(5, 40))).chmod(0o640)
    (link := tmp_path / "link.h5").symlink_to(path)
    hs.to_hdf(link, "x", hs.open_array(link, "x")[::-1], mode="w")
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert_same(stored(path), VALUES[::-1])


def test_an_object_on_s3(bucket):
    url, options = f"{bucket.url}/a.h5", {"storage_options": bucket.options}
    broken = da.from_array(VALUES, 20).map_blocks(lambda block: 1 / 0, meta=VALUES)
    with pytest.raises(ZeroDivisionError):
        hs.to_hdf(url, "x", broken, **options)
    assert "Contents" not in bucket.client.list_objects_v2(Bucket=bucket.name)
    for part in VALUES[:25], VALUES[25:]:
        hs.to_hdf(url, "x", part, append_axis=0, chunks=(10, 40), compression="gzip", **options)
    body = bucket.client.get_object(Bucket=bucket.name, Key="a.h5")["Body"].read()
    assert_same(stored(io.BytesIO(body)), VALUES)


@pytest.mark.parametrize(
    "rows",
    [
        np.array([b"full", b"a", b"last"]),
        np.array([(1, b"full", [b"ab", b"c"])] * 3, [("n", "i2"), ("word", "S4"), ("pair", "S2", 2)]),
    ],
)
def test_appending_to_pytables_keeps_strings_of_the_full_width(tmp_path, rows):
    with tables.open_file(tmp_path / "a.h5", "w") as file:
        (file.create_table if rows.dtype.names else file.create_earray)("/", "x", obj=rows)
    hs.to_hdf(tmp_path / "a.h5", "x", rows, append_axis=0)
    np.testing.assert_array_equal(stored(tmp_path / "a.h5"), np.concatenate([rows, rows]))


def test_the_first_call_packs_as_the_later_ones_do(tmp_path):
    path, attrs = tmp_path / "a.h5", {"scale_factor": 0.25, "_FillValue": np.int16(-9), "units": "K"}
    for values in [1.25, np.nan], [1.25, np.nan], np.int16([5, -9]):
        hs.to_hdf(path, "x", values, dtype="i2", attrs=attrs, append_axis=0)
    for name in "x", "new":
        with pytest.raises(TypeError, match=r"packed, and values of type int64 may or may not be"):
            hs.to_hdf(path, name, [10], dtype="i2", attrs=attrs, append_axis=0)
    assert stored(path).tolist() == [5, -9] * 3


@pytest.mark.parametrize(
    "other", [{"units": "mm"}, {"scale_factor": 2.0}, {"_FillValue": 0}, {"calendar": "noleap"}]
)
def test_appending_cannot_relabel_the_old_rows(write, other):
    attributes = {"units": np.bytes_("m"), "_FillValue": np.float32("nan")}
    path = write(np.float32([1]), attrs=attributes, maxshape=(None,), chunks=(4,))
    with pytest.raises(ValueError, match=f"another {next(iter(other))} would change the meaning"):
        hs.to_hdf(path, "x", [2.0], append_axis=0, attrs=other)
    hs.to_hdf(path, "x", [3.0], append_axis=0, attrs={"units": "m", "_FillValue": np.nan, "note": "more"})
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == [1, 3]
        assert (file["x"].attrs["note"], file["x"].attrs["_FillValue"].dtype) == ("more", "f4")
