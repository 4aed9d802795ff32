"""Many small datasets of one file, which are read as the chunks of one."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_hslab as hs
from dask_hslab.read import sources

from ..oracle import assert_same, outer
from ..strategies import chunk_shapes


def write_all(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for number, array in enumerate(arrays):
            file.create_dataset(f"d{number}", data=array, **options)
    return path


@settings(max_examples=settings.default.max_examples // 3)
@given(
    data=st.data(), shape=st.lists(st.integers(1, 5), min_size=1, max_size=2).map(tuple), stack=st.booleans()
)
def test_any_selection_of_many_small_datasets(tmp_path, only_direct, data, shape, stack):
    arrays = np.arange(12 * np.prod(shape), dtype=">i2").reshape(12, *shape)
    chunks = data.draw(st.none() | chunk_shapes(shape))
    path = write_all(tmp_path / "a.h5", arrays, chunks=chunks, compression=chunks and "gzip")
    axis = data.draw(st.integers(0, len(shape) - 1 + stack))
    expected = (np.stack if stack else np.concatenate)(arrays, axis).astype("i2")
    key = tuple(data.draw(st.just(slice(None)) | st.slices(size)) for size in expected.shape)
    array = hs.from_hdf(path, "d*", axis=axis, stack=stack, select=key, chunks=-1)
    assert_same(array.compute(scheduler="synchronous"), outer(expected, key))


def test_they_are_planned_once_and_unwritten_chunks_are_filled(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for number in range(70):
            file.create_dataset(f"d{number}", (4,), "i4", chunks=(2,), fillvalue=-1)[: number % 5] = number
        expected = np.stack([file[f"d{number}"][...] for number in range(70)])
    monkeypatch.setattr(sources, "read_dataset", lambda *_: pytest.fail("a dataset was planned by itself"))
    assert_same(hs.open_array(path, "d*", stack=True).read(), expected)


def test_damage_is_reported_in_its_own_dataset(tmp_path):
    path = write_all(tmp_path / "a.h5", np.ones((70, 4)), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["d41"].id.write_direct_chunk((0,), b"not gzip")
    with pytest.raises(hs.CorruptChunkError, match="'/d41' in"):
        hs.open_array(path, "d*", stack=True).read()
