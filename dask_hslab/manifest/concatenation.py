"""The mosaic of joined files: whole sources side by side, in any number of dimensions."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..selection.blocks import MOST_CHUNKS, Grid
from ..selection.patterns import Indices, Pattern, Runs
from .dataset import StoredDataset
from .mosaic import Mosaic, Source, Tile, TileFinder


class Sources(Protocol):
    def __getitem__(self, number: int, /) -> Source: ...


class Concatenation(Mosaic):
    """`sources[i]` starts at `corners[i]` and has the lengths `lengths[i]`. None is empty, and none overlap.

    The sources lack the `new_axes`. A source is asked for only when it is read, so the number of files costs
    almost nothing. In planning, `samples` stand for them: all of them, or with a `name` that changes when any
    source does, one for each way in which they are stored.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        fill: NDArray[Any],
        sources: Sources,
        corners: Indices,
        lengths: Indices,
        new_axes: tuple[int, ...],
        samples: Sequence[Source],
        name: str = "",
    ) -> None:
        super().__init__(shape, fill, ())
        self.sources, self.corners, self.lengths, self.new_axes = sources, corners, lengths, new_axes
        self._samples, self._name = samples, name
        own = iter(range(len(shape)))
        self._axes = tuple(None if axis in new_axes else next(own) for axis in range(len(shape)))

    def __reduce__(self) -> tuple[Any, ...]:
        places = self.corners, self.lengths, self.new_axes
        return Concatenation, (self.shape, self.fill, self.sources, *places, self._samples, self._name)

    def tile(self, number: int) -> Tile:
        lengths = self.lengths[number].tolist()
        target = tuple(map(Runs, self.corners[number].tolist(), lengths))
        whole = [Runs(0, length) for length, own in zip(lengths, self._axes, strict=True) if own is not None]
        return Tile(self.sources[number], target, tuple(whole), self._axes)

    def count_covered(self, patterns: Sequence[Pattern]) -> int:
        near = self.tiles_near(patterns)
        axes = zip(patterns, self.corners[near].T, self.lengths[near].T, strict=True)
        counts = np.ones(len(near), np.int64)
        for pattern, starts, lengths in axes:
            counts *= pattern.rank(starts + lengths) - pattern.rank(starts)
        return int(counts.sum())

    @cached_property
    def token(self) -> str:
        name = self._name or [source.token for source in self._samples]
        text = f"{name!a}{self.shape}{self.fill!r}{self.new_axes}".encode()
        return hashlib.sha256(text + self.corners.tobytes() + self.lengths.tobytes()).hexdigest()

    @cached_property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple({id(leaf): leaf for sample in self._samples for leaf in sample.leaves}.values())

    @cached_property
    def _finder(self) -> TileFinder:
        return TileFinder(self.corners, self.corners + self.lengths - 1, {}, disjoint=True)

    def _find_grid(self, axis: int) -> Grid:
        own = self._axes[axis]
        chunks = [1] if own is None else [sample.grid(own).chunks for sample in self._samples]
        if not all(isinstance(each, int) and each == chunks[0] for each in chunks):
            return self._grid_of([self.tile(number) for number in range(len(self.corners))], axis)
        step = int(max(chunks, default=1))
        starts = self.corners[:, axis]
        seams = np.unique(np.concatenate([[0, self.shape[axis]], starts, starts + self.lengths[:, axis]]))
        if len(seams) <= 2:
            return Grid(step)
        step *= 1 + self.shape[axis] // step // MOST_CHUNKS
        counts = -(-np.diff(seams) // step)
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return Grid(np.append(np.repeat(seams[:-1], counts) + within * step, seams[-1]), seams)


def concatenated(sources: Sequence[Source], axis: int, stack: bool = False) -> Concatenation:
    """Join sources along `axis`, which with `stack` is a new one. They agree in type and other lengths."""
    shapes = [(*each.shape[:axis], 1, *each.shape[axis:]) if stack else each.shape for each in sources]
    lengths = np.array(shapes, np.int64)
    corners = np.zeros_like(lengths)
    corners[1:, axis] = lengths[:-1, axis].cumsum()
    shape = (*shapes[0][:axis], sum(each[axis] for each in shapes), *shapes[0][axis + 1 :])
    filled = np.flatnonzero(lengths.all(axis=1))
    fill, kept = np.zeros((), sources[0].dtype), [sources[number] for number in filled.tolist()]
    return Concatenation(shape, fill, kept, corners[filled], lengths[filled], (axis,) * stack, sources)
