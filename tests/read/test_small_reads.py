"""Loops of small reads, which a Slab serves from the chunks that it decoded last."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.read.view import View

from ..strategies import chain, chunk_shapes, random_values, shapes

GZIP = {"compression": "gzip"}
VALUES = np.arange(240, dtype="i2").reshape(20, 3, 4)


@pytest.fixture
def planned(monkeypatch):
    """A list that gains an entry for each read that is planned from the start."""
    reads, read = [], View.read
    monkeypatch.setattr(View, "read", lambda *arguments: reads.append(1) or read(*arguments))
    return reads


def assert_samples(slab, expected, positions=None):
    for position in [*range(len(expected)), 0, -1] if positions is None else positions:
        sample = slab[position].read()
        assert isinstance(sample, np.ndarray)
        assert np.ma.isMaskedArray(sample) == np.ma.isMaskedArray(expected)
        wanted = expected[position, ...]
        np.testing.assert_array_equal(np.ma.filled(sample, 77), np.ma.filled(wanted, 77), strict=True)


def draw_source(data, write, values):
    """Return a Slab of the values: in one file, or joined or stacked from files that are stored unalike."""
    how = data.draw(st.sampled_from(["one", "joined", "stacked"])) if values.size and values.ndim else "one"
    axis = 0 if how == "one" else data.draw(st.integers(0, values.ndim - 1))
    if how == "stacked":
        parts = [values.take(index, axis) for index in range(values.shape[axis])]
    else:
        parts = [values] if how == "one" else np.array_split(values, min(3, values.shape[axis]), axis)
    paths = []
    for number, part in enumerate(parts):
        chunks = data.draw(st.none() | chunk_shapes(part.shape)) if part.ndim else None
        filters = (
            data.draw(st.sampled_from([{}, GZIP, {"shuffle": True, "fletcher32": True}])) if chunks else {}
        )
        paths.append(write(part, f"{number}.h5", chunks=chunks, **filters))
    return hs.open_array(paths, "x", axis=axis, stack=how == "stacked")


@pytest.mark.slow
@given(st.data(), shapes, st.sampled_from(["u1", ">i4", "f8", "S3", "i2,f4"]))
def test_any_reads_of_one_slab_are_numpys(write, data, shape, dtype):
    values = random_values(shape, dtype)
    whole = draw_source(data, write, values)
    for _ in range(3):
        slab, expected = chain(data, whole, values)
        np.testing.assert_array_equal(slab.read(), expected)
    assume(values.size)
    ends = [st.integers(-length, length - 1) for length in shape]
    boxes = st.tuples(*[end | st.builds(slice, st.none() | end, st.none() | end) for end in ends])
    for key in data.draw(st.lists(boxes, min_size=5)):
        assert whole[key].shape == values[key].shape
        np.testing.assert_array_equal(whole[key].read(), values[key])


@pytest.mark.parametrize("layout", [{}, {"chunks": (1, 3, 4), **GZIP}, {"chunks": (7, 2, 3), **GZIP}])
@pytest.mark.parametrize("mask", [False, True, "nan"])
def test_no_sample_is_planned(write, only_direct, planned, layout, mask):
    path = write(VALUES, attrs={"_FillValue": np.int16(17), "scale_factor": np.float32(0.5)}, **layout)
    expected = np.ma.masked_equal(VALUES, 17).astype("f4") * np.float32(0.5)
    expected = {False: VALUES * np.float32(0.5), True: expected, "nan": expected.filled(np.nan)}[mask]
    assert_samples(hs.open_array(path, "x", mask=mask, scale=True), expected)
    assert not planned


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(
    "select",
    [
        lambda array, row: array[row],
        lambda array, row: array[row, :],
        lambda array, row: array[row : row + 3, 1],
        lambda array, row: array[[row, 0], ::-2],
        lambda array, row: array.T[1:, ..., row],
    ],
)
def test_a_loop_decodes_each_chunk_once(write, planned, files, select):
    parts = enumerate(np.split(VALUES, files))
    slab = hs.open_array([write(part, f"{n}.h5", chunks=(5, 3, 4), **GZIP) for n, part in parts], "x")
    before = hs.counters()
    for row in range(20):
        np.testing.assert_array_equal(select(slab, row).read(), select(VALUES, row), strict=True)
    assert (hs.counters() - before).chunks_decoded == 4 and not planned


def test_a_field_decodes_each_chunk_once(write):
    records = random_values((20,), "i2,f4")
    field = hs.open_array(write(records, chunks=(10,), **GZIP), "x")["f0"]
    before = hs.counters()
    assert_samples(field, records["f0"])
    assert (hs.counters() - before).chunks_decoded == 2


def test_only_the_last_chunks_are_kept(write):
    path = write(np.zeros((100, 1000)), chunks=(10, 1000), **GZIP)
    slab = hs.open_array(path, "x", hints={"block_size": 320_000})  # twice this: a decoder and 3 chunks
    before = hs.counters()
    for row in [*range(100), 80, 0]:
        slab[row].read()
    assert (hs.counters() - before).chunks_decoded == 11


def test_one_element_of_variable_length_is_itself(write):
    rows = np.empty(2, h5py.vlen_dtype(np.dtype("u1")))
    rows[:] = np.arange(2, dtype="u1"), np.arange(3, dtype="u1")
    slab = hs.open_array(write(rows), "x")
    assert slab[1].read().tobytes() == bytes([0, 1, 2])
    assert (slab.size, slab[1].size, np.asarray(slab[1]).shape) == (2, 1, ())
    assert type(hs.open_array(write(["a", "b"], "text.h5"), "x")[1].read()) is str


def test_records_of_netcdf3(tmp_path, planned):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        for name, size in ("t", None), ("y", 3), ("x", 4):
            file.createDimension(name, size)
        file.createVariable("before", "f8", ("t", "y"))[:] = np.ones((20, 3))
        file.createVariable("v", "i2", ("t", "y", "x"))[:] = VALUES
    slab = hs.open_array(tmp_path / "a.nc", "v")
    assert_samples(slab[:, ::2], VALUES[:, ::2].astype(slab.dtype))
    assert not planned


def test_an_unwritten_chunk_does_not_show_the_one_before(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", VALUES.shape, "i2", chunks=(2, 2, 4), **GZIP)
        dataset[:6], dataset[10:12, 2] = VALUES[:6], 5
        expected = dataset[...]
    assert_samples(hs.open_array(tmp_path / "a.h5", "x"), expected)


def test_a_sample_is_the_callers_own(write):
    slab = hs.open_array(write(VALUES, chunks=(10, 3, 4), **GZIP), "x")
    for _ in range(3):
        slab[1].read()[...] = 0
    out = np.empty((3, 4), "i2")
    assert slab[1].read(out=out) is out
    np.testing.assert_array_equal(out, VALUES[1])


@pytest.mark.parametrize("position", [1, 15])
def test_a_changed_file_is_noticed_also_where_the_chunk_is_kept(write, position):
    path = write(VALUES, chunks=(10, 3, 4), **GZIP)
    strict, lenient = hs.open_array(path, "x"), hs.open_array(path, "x", hints={"check_unchanged": False})
    for slab in strict, lenient:
        assert_samples(slab, VALUES, range(3))
    with h5py.File(path, "r+") as file:
        file["x"][...] = -VALUES
    with pytest.raises(hs.FileChangedError):
        strict[position].read()
    assert_samples(lenient, -VALUES, [position])


def test_a_changed_file_is_noticed_among_joined_ones(write):
    paths = [write(VALUES, f"{number}.h5", chunks=(10, 3, 4), **GZIP) for number in range(2)]
    slab = hs.open_array(paths, "x")
    assert_samples(slab, np.concatenate([VALUES, VALUES]))
    with h5py.File(paths[1], "r+") as file:
        file["x"][...] = 0
    for key in 25, slice(18, 22), [3, 25]:
        with pytest.raises(hs.FileChangedError, match=r"1\.h5"):
            slab[key].read()
    paths[0].unlink()
    with pytest.raises(FileNotFoundError):
        slab[0].read()


def test_a_damaged_chunk_spoils_no_other_sample(write):
    path = write(VALUES, chunks=(5, 2, 4), **GZIP)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((5, 2, 0), b"not gzip")
    slab = hs.open_array(path, "x")
    assert_samples(slab, VALUES, range(3))
    for _ in range(2):
        with pytest.raises(hs.CorruptChunkError, match=r"data\.h5"):
            slab[6].read()
    assert_samples(slab, VALUES, [3, 12])


def test_threads_share_a_slab(write):
    values = random_values((200, 50, 50), "u2")
    slab = hs.open_array(write(values, chunks=(2, 50, 50), **GZIP), "x")
    positions = np.random.default_rng(0).integers(200, size=2000)
    with ThreadPoolExecutor(4) as pool:
        samples = list(pool.map(lambda position: slab[position].read(), positions))
    np.testing.assert_array_equal(samples, values[positions])


def test_a_sample_is_a_slab_like_any_other(write):
    slab = hs.open_array(write(VALUES, chunks=(10, 3, 4), **GZIP), "x")
    assert_samples(slab, VALUES)
    assert_samples(pickle.loads(pickle.dumps(slab)), VALUES)
    assert_samples(pickle.loads(pickle.dumps(slab[4])), VALUES[4])
    np.testing.assert_array_equal(slab[4].T[1:].to_dask().compute(), VALUES[4].T[1:])
    with pytest.raises(IndexError, match=r"data\.h5.*20"):
        slab[20]
    with pytest.raises(IndexError, match="too many"):
        slab[1][1][1][1]


def test_a_first_read_of_everything_is_planned_as_a_whole(write, planned):
    np.testing.assert_array_equal(hs.open_array(write(VALUES), "x").read(), VALUES)
    assert len(planned) == 1
