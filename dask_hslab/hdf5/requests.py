"""Cutting a read into the calls that HDF5 serves fastest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..indexing.chunks import touched
from ..indexing.destination import Destination
from ..indexing.hyperslabs import Hyperslab, hyperslabs
from ..indexing.patterns import Indices, Pattern, Runs
from ..model.dataset import StoredDataset

# During a call, HDF5 keeps about 6 kB for each chunk that the call touches.
_MOST_CHUNKS = 256
_MOST_BYTES = 16 * 2**20
# Costs, in bytes that HDF5 copies in the same time.
_CALL_COST = 48_000
_POINT_COST = 800
_OBJECT_COST = 2000


class Request(NamedTuple):
    """One axis of one call: the elements of `slab`, or those of them at `keep`, go to `positions`."""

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


def requests(stored: StoredDataset, patterns: Sequence[Pattern]) -> list[list[Request]] | None:
    """Return the requests of each axis, with a call for every combination; None if points are cheaper."""
    own = patterns[: stored.rank]
    if all(isinstance(pattern, Runs) for pattern in own):
        return list(map(_regular, own))
    element_cost = _OBJECT_COST if stored.stored_dtype.hasobject else stored.stored_itemsize
    element_cost *= math.prod(stored.shape[stored.rank :])
    count = math.prod(pattern.length for pattern in own)
    calls, covered, clusters = 1, 1, {}
    for axis, pattern in enumerate(own):
        if isinstance(pattern, Runs):
            covered *= pattern.length
            continue
        indices = pattern.listed()
        widest_gap = _CALL_COST // (count // pattern.length * element_cost)
        bounds = _cluster(indices, widest_gap, stored, axis)
        clusters[axis] = indices, bounds
        calls *= len(bounds) - 1
        covered *= int((indices[bounds[1:] - 1] - indices[bounds[:-1]] + 1).sum())
    if count * _POINT_COST < (calls - 1) * _CALL_COST + (covered - count) * element_cost:
        return None
    return [
        _covering(*clusters[axis]) if axis in clusters else _regular(own[axis]) for axis in range(len(own))
    ]


def _regular(pattern: Pattern) -> list[Request]:
    slabs = hyperslabs(pattern)
    stops = itertools.accumulate(slab.length for slab in slabs)
    return [
        Request(slab, slice(stop - slab.length, stop), None) for slab, stop in zip(slabs, stops, strict=True)
    ]


def _cluster(indices: Indices, widest_gap: int, stored: StoredDataset, axis: int) -> Indices:
    """Return the bounds of the groups of indices that are read in one call, across their gaps."""
    apart = np.diff(indices) > widest_gap + 1
    if stored.chunks:
        chunks_on = np.diff(indices // stored.chunks[axis])
        if stored.filters and not stored.stored_dtype.hasobject:
            apart &= chunks_on > 0  # each call may decode the chunk anew
        apart |= chunks_on > 1  # a chunk that is not wanted is not read
    return np.concatenate(([0], np.flatnonzero(apart) + 1, [len(indices)]))


def _covering(indices: Indices, bounds: Indices) -> list[Request]:
    firsts, lasts = indices[bounds[:-1]].tolist(), indices[bounds[1:] - 1].tolist()
    covering = []
    for (start, stop), first, last in zip(itertools.pairwise(bounds.tolist()), firsts, lasts, strict=True):
        length = last - first + 1
        keep = None if length == stop - start else indices[start:stop] - first
        covering.append(Request(Hyperslab(first, length, 1, length), slice(start, stop), keep))
    return covering
