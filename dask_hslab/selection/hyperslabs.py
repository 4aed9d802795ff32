"""Patterns as HDF5 hyperslabs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .patterns import Pattern, Runs


class Hyperslab(NamedTuple):
    """One axis of a hyperslab, in the argument order of `MultiBlockSlice`, which has no equality."""

    start: int
    stride: int
    runs: int
    block: int

    @property
    def length(self) -> int:
        return self.runs * self.block


def _run(start: int, length: int) -> Hyperslab:
    return Hyperslab(start, length, 1, length)


def hyperslabs(pattern: Pattern) -> list[Hyperslab]:
    """Return hyperslabs that, one after another, give the pattern's indices."""
    if not pattern.length:
        return []
    if pattern.contiguous:
        return [_run(pattern.first, pattern.length)]
    if isinstance(pattern, Runs):
        head = -pattern.phase % pattern.block
        whole, tail = divmod(pattern.length - head, pattern.block)
        parts = (
            _run(pattern.first, head),
            Hyperslab(pattern.at(head), pattern.stride, whole, pattern.block),
            _run(pattern.last + 1 - tail, tail),
        )
        return [part for part in parts if part.length]
    indices = pattern.listed()
    starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
    lengths = np.diff(starts, append=len(indices))
    slabs: list[Hyperslab] = []
    for start, length in zip(indices[starts].tolist(), lengths.tolist(), strict=True):
        if slabs and slabs[-1].block == length:  # this run may continue the last hyperslab
            previous = slabs[-1]
            stride = start - previous.start if previous.runs == 1 else previous.stride
            if start == previous.start + previous.runs * stride:
                slabs[-1] = Hyperslab(previous.start, stride, previous.runs + 1, length)
                continue
        slabs.append(_run(start, length))
    return slabs
