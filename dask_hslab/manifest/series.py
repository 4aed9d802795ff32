"""One variable through all the files of an archive."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..selection.blocks import MOST_CHUNKS, Grid
from ..selection.patterns import Indices, Pattern, Runs
from .dataset import StoredDataset
from .mosaic import Mosaic, Source, Tile, TileRead, everything


class Parts(Protocol):
    """Each file's share of a variable. `token` changes when any does."""

    @property
    def token(self) -> str: ...

    def __getitem__(self, number: int, /) -> Source: ...


class Series(Mosaic):
    """A mosaic whose tiles are made as reads need them, so that the number of files costs nothing.

    Part `i` lies from `borders[i]` to `borders[i + 1]` along `axis`, which with `stacked` the parts lack.
    Each of the `leaves` stands for all the files that store the variable alike.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        fill: NDArray[Any],
        parts: Parts,
        leaves: tuple[StoredDataset, ...],
        axis: int,
        borders: Indices,
        stacked: bool = False,
    ) -> None:
        super().__init__(shape, fill, ())
        self.parts, self.axis, self.borders, self.stacked = parts, axis, borders, stacked
        self.leaves = leaves
        self.token = f"{parts.token}{shape}{self.dtype!r}{axis}"
        axes: list[int | None] = list(range(len(shape) - stacked))
        if stacked:
            axes.insert(axis, None)
        self._axes, self._whole = tuple(axes), everything(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Series, (self.shape, self.fill, self.parts, self.leaves, self.axis, self.borders, self.stacked)

    @property
    def disjoint(self) -> bool:
        return True

    def tile_reads(self, patterns: Sequence[Pattern]) -> Iterator[TileRead]:
        axis, along = self.axis, patterns[self.axis]
        if not all(pattern.length for pattern in patterns):
            return
        low, high = (self.borders.searchsorted([along.first, along.last], "right") - 1).tolist()
        near = self.borders[low : high + 2]
        borders, ranks = near.tolist(), along.rank(near).tolist()
        places = tuple(Runs(0, pattern.length) for pattern in patterns)
        for step in range(len(borders) - 1):
            start, length = borders[step], borders[step + 1] - borders[step]
            first, stop = ranks[step : step + 2]
            if first < stop:
                target = _replaced(self._whole, axis, Runs(start, length))
                held = self._in_part(self._whole, Runs(0, length))
                yield TileRead(
                    Tile(self.parts[low + step], target, held, self._axes),
                    _replaced(places, axis, Runs(first, stop - first)),
                    self._in_part(patterns, along.window(first, stop).shifted(-start)),
                )

    def _in_part(self, patterns: Sequence[Pattern], along: Pattern) -> tuple[Pattern, ...]:
        return _replaced(patterns, self.axis, *([] if self.stacked else [along]))

    def grid(self, axis: int) -> Grid:
        step = self._step(axis)
        if axis != self.axis:
            return Grid(step)
        step *= 1 + self.shape[axis] // step // MOST_CHUNKS
        counts = -(-np.diff(self.borders) // step)
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        cuts = np.append(np.repeat(self.borders[:-1], counts) + within * step, self.borders[-1])
        seams = np.unique(self.borders)
        return Grid(cuts, seams if len(seams) > 2 else None)

    def _step(self, axis: int) -> int:
        """Return a length at whose multiples no file's chunks are cut, or else the longest chunk."""
        own = self._axes[axis]
        if own is None:
            return 1
        alike = [leaf for leaf in self.leaves if len(leaf.shape) == len(self.shape) - self.stacked]
        lengths = [leaf.effective_chunks[own] for leaf in [leaf for leaf in alike if leaf.chunks] or alike]
        longest = np.diff(self.borders).max() if axis == self.axis else self.shape[axis]
        common = math.lcm(*lengths)
        return common if common <= longest else max(lengths, default=1)


def _replaced(patterns: Sequence[Pattern], axis: int, *by: Pattern) -> tuple[Pattern, ...]:
    return (*patterns[:axis], *by, *patterns[axis + 1 :])
