"""Ascending sets of indices along one axis.

A pattern answers two questions, on which all planning rests: `at`, which index is the k-th,
and `rank`, how many indices lie below a given one.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]
Index = TypeVar("Index", int, Indices)


def fingerprint(indices: Indices) -> str:
    """Return a short text that stands for these indices in a dask name."""
    return hashlib.sha256(indices.tobytes()).hexdigest()


class Pattern(ABC):
    """Indices in ascending order, without repeats."""

    __slots__ = ()
    first: int
    length: int

    @abstractmethod
    def at(self, position: Index) -> Index:
        """Return the index at each position."""

    @abstractmethod
    def rank(self, index: Index) -> Index:
        """Return how many of the indices are below each `index`."""

    @abstractmethod
    def window(self, start: int, stop: int) -> Pattern:
        """Return the indices at positions `start` to `stop`."""

    @abstractmethod
    def shifted(self, by: int) -> Pattern:
        """Return the pattern with `by` added to each index."""

    @property
    def last(self) -> int:
        return self.at(self.length - 1)

    @property
    def contiguous(self) -> bool:
        return self.length == 0 or self.last - self.first + 1 == self.length

    def listed(self) -> Indices:
        """Return every index."""
        return self.at(np.arange(self.length))

    def take(self, positions: Pattern) -> Pattern:
        """Return the indices at `positions`, listing them only if either side is a list."""
        if positions.contiguous:
            return self.window(positions.first, positions.first + positions.length)
        if self.contiguous:
            return positions.shifted(self.first)
        if isinstance(self, Listed) or isinstance(positions, Listed):
            return from_sorted(self.at(positions.listed()))
        if isinstance(self, Runs) and isinstance(positions, Runs) and positions.block == 1:
            periods, remainder = divmod(positions.stride, self.block)
            if remainder == 0:
                return runs(self.at(positions.first), positions.length, periods * self.stride)
        return Nested(self, positions, self.at(positions.first), positions.length)


@dataclass(frozen=True, slots=True)
class Runs(Pattern):
    """Runs of `block` indices, one every `stride`, entered `phase` indices into the first run.

    Unlike a hyperslab it may begin and end inside a run, so any window of it is again `Runs`.
    """

    first: int
    length: int
    stride: int = 1
    block: int = 1
    phase: int = 0

    def at(self, position: Index) -> Index:
        if self.stride == 1:
            return position + self.first
        offset = position + self.phase
        run = offset // self.block
        within = offset % self.block
        return run * self.stride + within + (self.first - self.phase)

    def rank(self, index: Index) -> Index:
        distance = index - (self.first - self.phase)
        run = distance // self.stride
        within = distance % self.stride
        if isinstance(distance, int):
            return min(max(run * self.block + min(within, self.block) - self.phase, 0), self.length)
        below = run * self.block + np.minimum(within, self.block) - self.phase
        return cast(Index, np.minimum(np.maximum(below, 0), self.length))

    def window(self, start: int, stop: int) -> Runs:
        return runs(self.at(start), stop - start, self.stride, self.block, (start + self.phase) % self.block)

    def shifted(self, by: int) -> Runs:
        return Runs(self.first + by, self.length, self.stride, self.block, self.phase)


def runs(first: int, length: int, stride: int = 1, block: int = 1, phase: int = 0) -> Runs:
    """Return `Runs` in its simplest form."""
    if length <= 0:
        return Runs(0, 0)
    if stride == block or phase + length <= block:
        return Runs(first, length)
    return Runs(first, length, stride, block, phase)


@dataclass(frozen=True, slots=True, eq=False)
class Listed(Pattern):
    """Indices with no regular step."""

    indices: Indices
    first: int
    length: int

    def at(self, position: Index) -> Index:
        if isinstance(position, int):
            return int(self.indices[position])
        return self.indices[position]

    def rank(self, index: Index) -> Index:
        if isinstance(index, int):
            return int(self.indices.searchsorted(index))
        return self.indices.searchsorted(index)

    def window(self, start: int, stop: int) -> Pattern:
        return from_sorted(self.indices[start:stop])

    def shifted(self, by: int) -> Listed:
        return Listed(self.indices + by, self.first + by, self.length)

    def __repr__(self) -> str:
        return f"Listed({fingerprint(self.indices)})"


def from_sorted(indices: Indices) -> Pattern:
    """Return the pattern of strictly ascending `indices`."""
    if len(indices) == 0:
        return Runs(0, 0)
    if len(indices) == 1:
        return Runs(int(indices[0]), 1)
    steps = np.diff(indices)
    if (steps == steps[0]).all():
        return runs(int(indices[0]), len(indices), int(steps[0]))
    return Listed(indices, int(indices[0]), len(indices))


@dataclass(frozen=True, slots=True, eq=False)
class Ranges(Pattern):
    """Runs of any lengths. Run `i` starts at `starts[i]`, at the position `bounds[i]`."""

    starts: Indices
    bounds: Indices
    first: int
    length: int

    def at(self, position: Index) -> Index:
        run = self.bounds[:-1].searchsorted(position, "right") - 1
        index: Any = self.starts[run] + (position - self.bounds[run])
        return int(index) if isinstance(position, int) else cast(Index, index)

    def rank(self, index: Index) -> Index:
        run = np.maximum(self.starts.searchsorted(index, "right") - 1, 0)
        below: Any = np.clip(self.bounds[run] + (index - self.starts[run]), 0, self.bounds[run + 1])
        return int(below) if isinstance(index, int) else cast(Index, below)

    def window(self, start: int, stop: int) -> Pattern:
        low = self.bounds.searchsorted(start, "right") - 1
        high = self.bounds.searchsorted(stop)
        bounds = np.clip(self.bounds[low : high + 1], start, stop)
        starts = self.at(bounds[:-1])
        return from_ranges(starts, starts + np.diff(bounds))

    def shifted(self, by: int) -> Ranges:
        return Ranges(self.starts + by, self.bounds, self.first + by, self.length)

    def __repr__(self) -> str:
        return f"Ranges({fingerprint(self.starts)}, {fingerprint(self.bounds)})"


def from_ranges(starts: Indices, stops: Indices) -> Pattern:
    """Return the pattern of ascending ranges that do not overlap."""
    filled = stops > starts
    starts = starts[filled]
    stops = stops[filled]
    if len(starts) == 0:
        return Runs(0, 0)
    apart = starts[1:] > stops[:-1]
    if not apart.any():
        return runs(int(starts[0]), int((stops - starts).sum()))
    # Ranges that touch become one.
    starts = starts[np.append(True, apart)]
    stops = stops[np.append(apart, True)]
    bounds = np.append(0, (stops - starts).cumsum())
    return Ranges(starts, bounds, int(starts[0]), int(bounds[-1]))


@dataclass(frozen=True, slots=True)
class Nested(Pattern):
    """A regular selection from a regular selection, such as every third of "4 in every 10"."""

    outer: Pattern
    inner: Pattern
    first: int
    length: int

    def at(self, position: Index) -> Index:
        return self.outer.at(self.inner.at(position))

    def rank(self, index: Index) -> Index:
        return self.inner.rank(self.outer.rank(index))

    def window(self, start: int, stop: int) -> Pattern:
        return self.outer.take(self.inner.window(start, stop))

    def shifted(self, by: int) -> Nested:
        return Nested(self.outer.shifted(by), self.inner, self.first + by, self.length)


def overlap(wanted: Pattern, held: Pattern) -> tuple[Pattern, Pattern]:
    """Return the positions in `wanted`, and those in `held`, of the indices that both have."""
    if type(wanted) is type(held) is Runs and wanted.stride == held.stride == 1:  # as in most joins
        first = max(wanted.first, held.first)
        length = min(wanted.first + wanted.length, held.first + held.length) - first
        return runs(first - wanted.first, length), runs(first - held.first, length)
    start = wanted.rank(held.first)
    stop = wanted.rank(held.last + 1)
    candidates = wanted.window(start, stop)
    if held.contiguous or candidates.length == 0:
        return runs(start, stop - start), candidates.shifted(-held.first)
    if candidates.contiguous:
        low = held.rank(candidates.first)
        high = held.rank(candidates.last + 1)
        return held.window(low, high).shifted(start - candidates.first), runs(low, high - low)
    indices = candidates.listed()
    ranks = held.rank(indices)
    shared = np.flatnonzero(held.rank(indices + 1) > ranks)
    return from_sorted(shared + start), from_sorted(ranks[shared])
