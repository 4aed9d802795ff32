"""Cutting a read into the calls that HDF5 serves fastest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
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
# Costs, in bytes that HDF5 copies in the same time.
_CALL_COST = 48_000
_UNION_COST = 6000
_POINT_COST = 800
_OBJECT_COST = 2000


class Request(NamedTuple):
    """One axis of one call: the `length` indices of `slabs`, or those at `keep`, go to `positions`."""

    slabs: list[Hyperslab]
    length: int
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
    # HDF5 maps a union of hyperslabs to chunks element by element, so there each gets a call of its own.
    slab_cost = _CALL_COST if stored.chunks else _UNION_COST
    count = math.prod(pattern.length for pattern in own)
    covers = {
        axis: _Cover.of(pattern.listed(), slab_cost // (count // pattern.length * element_cost), stored, axis)
        for axis, pattern in enumerate(own)
        if not isinstance(pattern, Runs)
    }
    slabs, covered = 1, count
    for cover in covers.values():
        slabs *= len(cover.firsts)
        covered = covered // len(cover.indices) * int(cover.lengths.sum())
    if count * _POINT_COST < (slabs - 1) * slab_cost + (covered - count) * element_cost:
        return None
    listing = _Cover.one_by_one if stored.chunks else _Cover.united
    return [
        listing(covers[axis]) if axis in covers else _regular(pattern) for axis, pattern in enumerate(own)
    ]


def _regular(pattern: Pattern) -> list[Request]:
    slabs = hyperslabs(pattern)
    stops = itertools.accumulate(slab.length for slab in slabs)
    return [
        Request([slab], slab.length, slice(stop - slab.length, stop), None)
        for slab, stop in zip(slabs, stops, strict=True)
    ]


class _Cover(NamedTuple):
    """Run `i` has `lengths[i]` indices from `firsts[i]`, among them `indices[bounds[i]:bounds[i + 1]]`."""

    indices: Indices
    bounds: Indices
    firsts: Indices
    lengths: Indices

    @classmethod
    def of(cls, indices: Indices, widest_gap: int, stored: StoredDataset, axis: int) -> _Cover:
        apart = np.diff(indices) > widest_gap + 1
        if stored.chunks:
            chunks_on = np.diff(indices // stored.chunks[axis])
            if stored.filters and not stored.stored_dtype.hasobject:
                apart &= chunks_on > 0  # each call may decode the chunk anew
            apart |= chunks_on > 1  # a chunk that is not wanted is not read
        bounds = np.concatenate(([0], np.flatnonzero(apart) + 1, [len(indices)]))
        firsts = indices[bounds[:-1]]
        return cls(indices, bounds, firsts, indices[bounds[1:] - 1] - firsts + 1)

    def slabs(self) -> list[Hyperslab]:
        runs = zip(self.firsts.tolist(), self.lengths.tolist(), strict=True)
        return [Hyperslab(first, length, 1, length) for first, length in runs]

    def one_by_one(self) -> list[Request]:
        listed = []
        for slab, (start, stop) in zip(self.slabs(), itertools.pairwise(self.bounds.tolist()), strict=True):
            keep = None if slab.length == stop - start else self.indices[start:stop] - slab.start
            listed.append(Request([slab], slab.length, slice(start, stop), keep))
        return listed

    def united(self) -> list[Request]:
        length, keep = int(self.lengths.sum()), None
        if length > len(self.indices):
            skipped = self.firsts - (self.lengths.cumsum() - self.lengths)
            keep = self.indices - skipped.repeat(np.diff(self.bounds))
        return [Request(self.slabs(), length, slice(None), keep)]
