"""What the kernel encodes, HDF5 must read."""

import io
import zlib

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dask_hslab.kernel.encoding import encode_chunks, encode_fallback_reason
from dask_hslab.manifest.dataset import Filter

from .storing import FILTERS, store

PLAIN = {"none": {}, "shuffle": {"shuffle": True}, "checksum": {"fletcher32": True}}
RECORD = np.dtype([("a", ">i2"), ("b", "<f8"), ("c", [("d", ">u4", (2,)), ("e", "S3")])], align=True)
DTYPES = [*map(np.dtype, ["u1", "?", "<i2", ">u2", "<f4", ">f4", ">i8", "<c8", ">c16", "S5", "V40"]), RECORD]


def small_values(shape, dtype, top):
    """Values whose bytes are below `top`, which keeps NaN away."""
    size = (*shape, dtype.itemsize)
    raw = np.random.default_rng(0).integers(2 if dtype.kind == "b" else top, size=size, dtype="u1")
    return raw.view(dtype)[..., 0]


@st.composite
def layouts(draw, values):
    """The same values with other strides, and perhaps in another byte order."""
    dtype = values.dtype.newbyteorder(draw(st.sampled_from("|S<>")))
    order = draw(st.permutations(range(values.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in order]
    room = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], dtype)
    block = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    block[...] = values
    return block


@given(st.data())
def test_h5py_reads_any_block_with_its_padding(data):
    dtype = data.draw(st.sampled_from(DTYPES), label="dtype")
    shape = data.draw(st.lists(st.integers(1, 12), min_size=1, max_size=3), label="shape")
    chunks = tuple(data.draw(st.sampled_from([1, size]) | st.integers(1, 14)) for size in shape)
    name = data.draw(st.sampled_from(list(PLAIN)) | st.sampled_from(list(FILTERS)), label="filter")
    values = small_values(shape, dtype, data.draw(st.sampled_from([2, 120])))
    padded = [-(-size // length) * length for size, length in zip(shape, chunks, strict=True)]
    expected = np.empty(padded, dtype)
    expected[...] = fill = small_values((1,), dtype, 100)
    expected[tuple(map(slice, shape))] = values

    with h5py.File(memory := io.BytesIO(), "w") as file:
        dataset = file.create_dataset("x", padded, dtype, chunks=chunks, **(FILTERS | PLAIN)[name])
        store(dataset, data.draw(layouts(values)), fill.tobytes())
    with h5py.File(memory) as file:
        assert np.array_equal(file["x"][...], expected)


@pytest.mark.parametrize("name", FILTERS)
def test_a_filter_compresses_as_well_as_hdf5s_own(name):
    random = np.random.default_rng(0)
    for dtype, length in ("u1", 70_001), ("<u2", 40_000), (">i8", 10_007), ("V3", 20_000):
        if dtype == "u1" and name.startswith("blosc2"):
            continue  # left to HDF5
        size = length * np.dtype(dtype).itemsize
        raw = [random.integers(top, size=size, dtype="u1") for top in (3, 1, 256)]
        values = np.concatenate(raw).view(dtype)
        with h5py.File(memory := io.BytesIO(), "w") as file:
            file.create_dataset("theirs", data=values, chunks=(length,), **FILTERS[name])
            store(file.create_dataset("ours", values.shape, dtype, chunks=(length,), **FILTERS[name]), values)
        with h5py.File(memory) as file:
            assert file["ours"][...].tobytes() == values.tobytes()
            assert file["ours"].id.get_storage_size() <= 1.03 * file["theirs"].id.get_storage_size()


@pytest.mark.parametrize("compression", ["zlib", "zstd", "bzip2", "blosc_lz4", "blosc_zstd", None])
@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_netcdf4_reads_the_chunks_of_its_own_pipelines(tmp_path, compression, dtype):
    values = np.random.default_rng(0).normal(300, 20, (150, 90)).astype(dtype)
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        axes = [file.createDimension(*axis) for axis in zip("yx", values.shape, strict=True)]
        file.createVariable("v", dtype, axes, compression, fletcher32=True, chunksizes=(100, 64))
    with h5py.File(tmp_path / "a.nc", "r+") as file:
        assert not store(file["v"], values)[:, 3].any()
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert np.array_equal(file["v"][...], values)


def fields():
    """Fields whose low bytes are noise, or only look like it."""
    random = np.random.default_rng(0)
    noisy = random.normal(280, 0.1, 100_000).astype("f4")
    yield "noisy", noisy
    yield "all noise", random.integers(2**32, size=65536, dtype="u4")
    yield "missing at the end", np.where(np.arange(noisy.size) > 30_000, np.float32(-999), noisy)
    yield "missing here and there", np.where(random.random(noisy.size) < 0.1, np.float32(-999), noisy)
    yield "counting", np.arange(100_000, dtype="i4")
    yield "a slow walk", random.integers(-1, 2, 100_000).cumsum().astype("i2")
    yield "few values", random.choice(noisy[:300], 100_000)
    for period in 300, 3000, 20_000:
        yield f"rows of {period} that repeat", np.resize(noisy[:period], 200_000)
    for times in 2, 4:
        yield f"each value {times} times", noisy[:40_000].repeat(times)


@pytest.mark.parametrize("values", [pytest.param(values, id=name) for name, values in fields()])
def test_storing_noise_as_it_is_loses_no_compression(values):
    filters = Filter(2, (values.itemsize,), ""), Filter(1, (4,), "")
    _, data = encode_chunks(values, values.shape, values.dtype, filters, bytes(values.itemsize))
    shuffled = values.view("u1").reshape(-1, values.itemsize).T.tobytes()
    assert zlib.decompress(data) == shuffled
    assert data.size <= 1.03 * len(zlib.compress(shuffled, 4))


def test_a_chunk_after_one_that_hardly_shrinks_loses_no_compression():
    each = [np.resize(values, 100_000) for _, values in fields() if values.dtype == "f4"]
    poor = each[0] * (np.arange(100_000) % 100 > 10)
    block = np.array([chunk for values in each for chunk in (poor, values)])
    rows, data = encode_chunks(
        block, (1, 100_000), block.dtype, (Filter(2, (4,), ""), Filter(1, (4,), "")), bytes(4)
    )
    for values, (_, start, size, _) in zip(block, rows, strict=True):
        shuffled = values.view("u1").reshape(-1, 4).T.tobytes()
        assert zlib.decompress(data[start : start + size]) == shuffled
        assert size <= 1.03 * len(zlib.compress(shuffled, 4))


def test_the_bytes_keep_no_larger_array_alive():
    values = np.zeros((100, 1000))
    _, data = encode_chunks(values, (10, 1000), values.dtype, (Filter(1, (4,), ""),), bytes(8))
    assert data.base is None and data.size < 5000
    _, data = encode_chunks(values[:10], (10, 1000), values.dtype, (), bytes(8))
    assert not np.shares_memory(data, values)
    _, data = encode_chunks(values, (10, 1000), values.dtype, (), bytes(8))
    assert np.shares_memory(data, values)


@pytest.mark.parametrize("filters", [(), (Filter(1, (4,), ""),)])
def test_an_empty_block_has_no_chunks(filters):
    rows, data = encode_chunks(np.zeros((0, 5)), (2, 5), np.dtype("f8"), filters, bytes(8))
    assert (rows.shape, data.size) == ((0, 4), 0)


def test_what_cannot_be_encoded_is_refused():
    values = np.zeros(10)
    for used, name in (Filter(6, (), ""), "scaleoffset"), (Filter(307, (77,), ""), "bzip2"):
        assert name in encode_fallback_reason((used,))
        with pytest.raises(ValueError, match=name):
            encode_chunks(values, (5,), values.dtype, (used,), bytes(8))
    with pytest.raises(TypeError, match="int64"):
        encode_chunks(values, (5,), np.dtype("i8"), (), bytes(8))
    with pytest.raises(ValueError, match="fill value"):
        encode_chunks(values, (5,), values.dtype, (), bytes(4))
