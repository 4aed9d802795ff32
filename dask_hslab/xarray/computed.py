"""What `preprocess` computes, as a source for the join; and the joined source as one dask array again."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..hints import Settings
from ..manifest.derived import Derived
from ..manifest.mosaic import Mosaic, Source
from ..read.graph import to_dask
from ..read.joining import whole_view
from ..selection.blocks import Grid
from ..selection.patterns import Pattern, Runs


class Computed(Derived):
    """The elements of any dask array. It is read only to be compared or converted; see `as_blocks`."""

    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    @property
    def token(self) -> str:
        return str(self.array.name)

    def grid(self, axis: int) -> Grid:
        return Grid(np.unique(np.cumsum((0, *self.array.chunks[axis]))))

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        around = self.array[tuple(slice(pattern.first, pattern.last + 1) for pattern in patterns)]
        values = np.array(around.compute(scheduler="synchronous"), self.dtype)  # this may be within a task
        if not patterns:
            return values
        return values[np.ix_(*(pattern.listed() - pattern.first for pattern in patterns))]


def as_blocks(mosaic: Mosaic, subject: str, settings: Settings) -> da.Array:
    """Return the dask array of joined files, in which each computed part keeps its own graph."""
    assert mosaic.outline
    if not len(mosaic.outline.corners):
        return da.full(mosaic.shape, mosaic.fill, mosaic.dtype)  # type: ignore[no-any-return]
    ends = np.concatenate([mosaic.outline.corners, mosaic.outline.corners + mosaic.outline.lengths])
    borders = [sorted({0, size, *along}) for size, along in zip(mosaic.shape, ends.T.tolist(), strict=True)]

    def block(patterns: Sequence[Pattern]) -> da.Array:
        shape = tuple(pattern.length for pattern in patterns)
        for tile, _, selection in mosaic.tile_reads(patterns):
            array = _array_of(tile.source, subject, settings)  # type: ignore[arg-type]
            key = [
                None if own is None else slice(selection[own].first, selection[own].last + 1)
                for own in tile.axes
            ]
            return array[tuple(key)]  # type: ignore[no-any-return]
        return da.broadcast_to(da.from_array(mosaic.fill), shape)  # type: ignore[no-any-return]

    def along(patterns: tuple[Pattern, ...]) -> da.Array:
        axis = len(patterns)
        if axis == len(borders):
            return block(patterns)
        spans = itertools.pairwise(borders[axis])
        return da.concatenate([along((*patterns, Runs(start, stop - start))) for start, stop in spans], axis)  # type: ignore[no-any-return]

    return along(())


def _array_of(source: Source, subject: str, settings: Settings) -> da.Array:
    if isinstance(source, Computed):
        return source.array
    return to_dask(whole_view(source, subject, Conversion.unchanged(source.dtype), settings), "auto")
