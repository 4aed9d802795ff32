"""Cutting a read into calls to HDF5, each of one hyperslab."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...manifest.dataset import StoredDataset
from ...selection.chunks import touched
from ...selection.destination import Destination
from ...selection.hyperslabs import Hyperslab, hyperslabs
from ...selection.patterns import Indices, Pattern, Runs

# During a call, HDF5 keeps about 6 kB for each chunk that the call touches.
_MOST_CHUNKS = 256
_MOST_BYTES = 16 * 2**20


class AxisRequest(NamedTuple):
    """One axis of one call: the indices of `slab`, or those at `keep` among them, go to `positions`."""

    slab: Hyperslab
    positions: slice
    keep: Indices | None


def pieces(stored: StoredDataset, destination: Destination) -> Iterator[Destination]:
    """Cut a destination at the borders of chunks, so that the memory for each piece is bounded."""
    chunks = stored.effective_chunks
    room = min(_MOST_BYTES // (math.prod(chunks) * stored.stored_itemsize), _MOST_CHUNKS)
    reach = [
        p.last // length - p.first // length + 1
        for p, length in zip(destination.patterns, chunks, strict=True)
    ]
    if math.prod(reach) <= room:
        yield destination
        return
    spans = [[(0, pattern.length)] for pattern in destination.patterns]
    for axis in reversed(range(stored.rank)):
        bounds = touched(destination.patterns[axis], chunks[axis]).bounds
        spans[axis] = list(itertools.pairwise([*bounds[: -1 : max(room, 1)].tolist(), int(bounds[-1])]))
        room //= len(bounds) - 1
    yield from map(destination.cut, itertools.product(*spans))


def requests(stored: StoredDataset, axis: int, pattern: Pattern) -> Iterator[AxisRequest]:
    """Yield the requests of one axis. There is a call for every combination with those of the others."""
    if isinstance(pattern, Runs):
        start = 0
        for slab in hyperslabs(pattern):
            yield AxisRequest(slab, slice(start, start + slab.length), None)
            start += slab.length
        return
    # Copying what lies between scattered indices costs less than a call for each, which decodes a chunk anew.
    indices = pattern.listed()
    gaps = np.flatnonzero(np.diff(indices // stored.effective_chunks[axis]) > 1) + 1
    for start, stop in itertools.pairwise([0, *gaps.tolist(), len(indices)]):
        first, length = int(indices[start]), int(indices[stop - 1] - indices[start]) + 1
        keep = None if length == stop - start else indices[start:stop] - first
        yield AxisRequest(Hyperslab(first, length, 1, length), slice(start, stop), keep)
