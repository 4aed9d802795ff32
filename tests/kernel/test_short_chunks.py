"""Some writers, such as Nanopore's, store the last chunk without the elements past the dataset's end."""

import h5py
import hdf5plugin
import numpy as np
import pytest

import dask_hslab as hs
from dask_hslab.kernel.encoding import encode_chunks

from .storing import filters_of

STORAGE = {
    "gzip": {"compression": "gzip"},
    "shuffle": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "zstd": hdf5plugin.Zstd(),
    "bitshuffle": hdf5plugin.Bitshuffle(),
}


def with_short_chunk(path, values, chunks, corner, length, options, skipped=False):
    """Store `values`, with only the first `length` elements of the chunk at `corner`."""
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=chunks, **options)
        file.flush()
        padded = np.pad(values, [(0, size) for size in chunks])
        chunk = padded[tuple(map(slice, corner, np.add(corner, chunks)))].astype(values.dtype)
        filters = () if skipped else filters_of(dataset)
        kept = chunk.ravel()[:length]
        _, data = encode_chunks(kept, kept.shape, kept.dtype, filters, bytes(kept.itemsize))
        dataset.id.write_direct_chunk(corner, data, 0xFF if skipped else 0)
    return path


@pytest.mark.parametrize("name", STORAGE)
@pytest.mark.parametrize("dtype", ["<i2", ">f8"])
@pytest.mark.parametrize("length", [3, 7])
def test_a_short_chunk_that_covers_the_extent_is_read(tmp_path, only_direct, name, dtype, length):
    values = np.arange(1000, 1013).astype(dtype)
    path = with_short_chunk(tmp_path / "a.h5", values, (10,), (10,), length, STORAGE[name])
    slab = hs.open_array(path, "x")
    assert np.array_equal(slab.read(), values)
    assert np.array_equal(slab[::-3].read(), values[::-3])


@pytest.mark.parametrize("skipped", [False, True], ids=["filtered", "stored as it is"])
@pytest.mark.parametrize(
    ("corner", "needed"), [((0, 0), 10_000), ((0, 100), 9_930), ((100, 0), 2_000), ((100, 100), 1_930)]
)
def test_one_element_fewer_is_refused(tmp_path, only_direct, corner, needed, skipped):
    values = np.arange(120 * 130.0).reshape(120, 130)
    layout = values, (100, 100), corner
    sound = with_short_chunk(tmp_path / "sound.h5", *layout, needed, STORAGE["shuffle"], skipped)
    assert np.array_equal(hs.open_array(sound, "x").read(), values)
    cut = with_short_chunk(tmp_path / "cut.h5", *layout, needed - 1, STORAGE["shuffle"], skipped)
    with pytest.raises(hs.CorruptChunkError, match="wrong size"):
        hs.open_array(cut, "x")[corner].read()
