"""Many small datasets of one file, read as the chunks of one.

Planning a read takes longer than decoding a few kilobytes, so it is done once for all of them.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..errors import CorruptChunkError
from ..hints import Settings
from ..kernel._transfer import Unpacker
from ..manifest.chunks import POSITION, positions_in
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Mosaic, Outline, Source
from ..manifest.versions import current
from ..selection.destination import Destination
from ..storage.descriptors import KeepingOpen
from .datasets import reason_for_h5py
from .direct import read_directly

_FEWEST = 8
_LARGEST_CONTIGUOUS = 64 * 2**10  # of a larger one, only the selected stretches are read
_storage_of = operator.attrgetter("shape", "chunks", "datatype", "filters", "fill", "stored_fill")


def read_pooled(
    mosaic: Mosaic, destination: Destination, settings: Settings, unpacker: Unpacker | None
) -> bool:
    """Fill a destination that the tiles cover, if they are alike and in one file. Tell whether it is done."""
    outline = mosaic.outline
    if not outline or len(outline.corners) < _FEWEST:
        return False
    if not all(leaf.address_size for leaf in mosaic.leaves):  # making a tile of an index looks at its file
        return False
    numbers = mosaic.tiles_near(destination.patterns)
    if len(numbers) < _FEWEST:
        return False
    datasets = _alike(map(outline.source_of, numbers))
    if not datasets:
        return False
    first = datasets[0]
    dtype = unpacker.stored if unpacker else destination.out.dtype
    if dtype.hasobject or reason_for_h5py(first, dtype, settings):
        return False
    pooled = _pooled(mosaic.shape, outline, numbers, datasets)
    with KeepingOpen():
        if pooled is None or current(first, settings) is not first:
            return False
        try:
            return not read_directly(pooled, destination, settings, unpacker)
        except CorruptChunkError:
            return False  # reading them one by one names the dataset


def _alike(sources: Iterator[Source]) -> list[StoredDataset]:
    """Return the sources if all are small datasets of one HDF5 file that are stored alike, and else none."""
    first = next(sources)
    if not (isinstance(first, StoredDataset) and first.address_size and first.shape):
        return []
    if not first.chunks and math.prod(first.shape) * first.stored_itemsize > _LARGEST_CONTIGUOUS:
        return []
    storage = _storage_of(first)
    datasets = []
    for source in itertools.chain([first], sources):
        if not (isinstance(source, StoredDataset) and source.file is first.file):
            return []
        whereabouts = source.few_chunks if source.chunks else source.address
        if whereabouts is None or _storage_of(source) != storage:
            return []
        datasets.append(source)
    return datasets


def _pooled(
    shape: tuple[int, ...], outline: Outline, numbers: Sequence[int], datasets: Sequence[StoredDataset]
) -> StoredDataset | None:
    """Return the mosaic as one dataset that has the chunks of these tiles, if they lie on one grid."""
    first = datasets[0]
    if first.chunks:
        chunks = list(first.chunks)
        grid = list(first.chunk_counts)
    else:
        chunks = list(first.shape)
        grid = [1] * len(first.shape)
    for axis in outline.new_axes:
        chunks.insert(axis, 1)
        grid.insert(axis, 1)
    corners, rest = np.divmod(outline.corners[numbers], chunks)
    pooled_grid = tuple(-(-size // length) for size, length in zip(shape, chunks, strict=True))
    if rest.any() or math.prod(pooled_grid) >= 2**62:
        return None

    if first.chunks:
        tables = [dataset.few_chunks or b"" for dataset in datasets]
        rows = np.frombuffer(bytearray().join(tables), np.int64).reshape(-1, 4)
        corners = corners.repeat([len(table) // 32 for table in tables], axis=0)
    else:
        size = math.prod(first.shape) * first.stored_itemsize
        rows = np.array([(0, dataset.address, size, 0) for dataset in datasets], np.int64)
    within = np.stack(np.unravel_index(rows[:, POSITION], grid), axis=1)
    rows[:, POSITION] = positions_in(pooled_grid, corners + within)
    table = rows[rows[:, POSITION].argsort()].tobytes()
    return replace(
        first,
        shape=shape,
        rank=len(shape),
        layout="chunked",
        chunks=tuple(chunks),
        address=None,
        few_chunks=table,
    )
