"""HDF5 selections as numbered sets of elements.

A virtual dataset pairs the n-th element of a region with the n-th of its source's region, both
counted in C order, whatever their shapes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .patterns import Indices, Pattern, Runs, fingerprint, from_sorted


@dataclass(frozen=True, slots=True)
class Product:
    """Every combination of one index from each pattern."""

    patterns: tuple[Pattern, ...]

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(pattern.length for pattern in self.patterns)

    @property
    def size(self) -> int:
        return math.prod(self.lengths)

    def number(self, points: Sequence[Indices]) -> tuple[NDArray[np.bool], Indices]:
        """Of points within `patterns`, return which are in the region, and the numbers of those."""
        ranks = [pattern.rank(along) for pattern, along in zip(self.patterns, points, strict=True)]
        return np.ones(len(ranks[0]), bool), np.ravel_multi_index(ranks, self.lengths)

    def points(self, numbers: Indices) -> list[Indices]:
        """Return the coordinates of the elements with these numbers."""
        ranks = np.unravel_index(numbers, self.lengths)
        return [pattern.at(rank) for pattern, rank in zip(self.patterns, ranks, strict=True)]


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """Any other region, as stretches of the flattened box from the origin to its far corner."""

    patterns: tuple[Pattern, ...]  # the bounding box
    starts: Indices
    numbers: Indices  # of each stretch's first element, and then the size

    @property
    def size(self) -> int:
        return int(self.numbers[-1])

    @property
    def _box(self) -> tuple[int, ...]:
        return tuple(pattern.last + 1 for pattern in self.patterns)

    def number(self, points: Sequence[Indices]) -> tuple[NDArray[np.bool], Indices]:
        flat = np.ravel_multi_index(points, self._box)
        stretch = self.starts.searchsorted(flat, "right") - 1
        numbers = self.numbers[stretch] + flat - self.starts[stretch]
        inside = (stretch >= 0) & (numbers < self.numbers[stretch + 1])
        return inside, numbers[inside]

    def points(self, numbers: Indices) -> list[Indices]:
        stretch = self.numbers.searchsorted(numbers, "right") - 1
        return list(np.unravel_index(self.starts[stretch] + numbers - self.numbers[stretch], self._box))

    def __repr__(self) -> str:
        return f"Rows({self.patterns}, {fingerprint(self.starts)}, {fingerprint(self.numbers)})"


Region: TypeAlias = Product | Rows


def from_boxes(starts: Indices, stops: Indices) -> Region:
    """Return the union of disjoint boxes, given as one row of corners each."""
    covered = []
    for axis in range(starts.shape[1]):
        spans = set(zip(starts[:, axis], stops[:, axis], strict=True))
        indices = np.concatenate([np.arange(start, stop) for start, stop in spans])
        covered.append(from_sorted(np.unique(indices)))
    product = Product(tuple(covered))
    if product.size == (stops - starts).prod(axis=1).sum():
        return product

    box = tuple(stops.max(axis=0).tolist())
    row_starts = []
    for start, stop in zip(starts, stops, strict=True):
        leading_indices = map(np.arange, start[:-1], stop[:-1])
        first_elements = np.ix_(*leading_indices, start[-1:])
        row_starts.append(np.ravel_multi_index(first_elements, box).ravel())
    lengths = np.repeat((stops - starts)[:, -1], [len(rows) for rows in row_starts])
    flat = np.concatenate(row_starts)
    order = flat.argsort()
    bounds = tuple(Runs(pattern.first, pattern.last + 1 - pattern.first) for pattern in covered)
    return Rows(bounds, flat[order], np.append(0, lengths[order].cumsum()))
