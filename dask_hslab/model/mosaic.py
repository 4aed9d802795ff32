"""Arrays put together from others: joined files, virtual datasets and padded variables."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..indexing.blocks import MOST_CHUNKS, Grid
from ..indexing.chunks import touched
from ..indexing.patterns import Indices, Pattern, Runs, overlap
from ..indexing.regions import Region
from .dataset import StoredDataset

# A run of staggered chunks this many times as long as one is cut, though that decodes some twice.
_LONGEST_STAGGER = 8


@dataclass(frozen=True, slots=True)
class Missing:
    """A source of a virtual dataset that cannot give its elements. `token` says which, and why."""

    token: str
    leaves = ()


@dataclass(frozen=True, slots=True)
class Reshaped:
    """`target` of a virtual dataset shows `selection` of `source`, but their axes do not correspond."""

    source: Source
    target: Region
    selection: Region

    @property
    def token(self) -> str:
        return f"{self.source.token}{self.target}{self.selection}"

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return self.source.leaves


class Tile(NamedTuple):
    """`target` of a mosaic shows `selection` of `source`.

    `axes` has the source's axis for each of the mosaic's, or None. Axes with no partner have length 1.
    """

    source: Source | Missing | Reshaped
    target: tuple[Pattern, ...]
    selection: tuple[Pattern, ...]
    axes: tuple[int | None, ...]


class TileRead(NamedTuple):
    """The share of a tile in a read: `selection` of its source goes to `positions` of the output."""

    tile: Tile
    positions: tuple[Pattern, ...]
    selection: tuple[Pattern, ...]


class Mosaic:
    """Tiles over a background of `fill`. Where they overlap, the later one shows.

    `virtual` describes the virtual dataset, if it is one.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        fill: NDArray[Any],
        tiles: Sequence[Tile],
        virtual: StoredDataset | None = None,
        fill_missing: bool = False,
    ) -> None:
        self.shape, self.dtype, self.fill = shape, fill.dtype, fill
        self.virtual, self.fill_missing = virtual, fill_missing
        self.tiles = [tile for tile in tiles if all(pattern.length for pattern in tile.target)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Mosaic, (self.shape, self.fill, self.tiles, self.virtual, self.fill_missing)

    @cached_property
    def token(self) -> str:
        names: dict[int, str] = {}  # most tiles share most of their patterns
        digest = hashlib.sha256(f"{self.shape}{self.fill!r}{self.fill_missing}".encode())
        for source, target, selection, axes in self.tiles:
            patterns = [names.get(id(p)) or names.setdefault(id(p), repr(p)) for p in (*target, *selection)]
            digest.update(f"{source.token!a}{patterns}{axes}".encode())
        return digest.hexdigest() + (self.virtual.token if self.virtual else "")

    @cached_property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple({id(leaf): leaf for tile in self.tiles for leaf in tile.source.leaves}.values())

    @cached_property
    def _finder(self) -> _Finder:
        return _Finder(self.tiles, len(self.shape))

    @property
    def disjoint(self) -> bool:
        """Whether it is proved that tiles do not overlap, and that each writes all of its target."""
        return self._finder.disjoint

    def tile_reads(self, patterns: Sequence[Pattern]) -> Iterator[TileRead]:
        """Yield the share of each tile that holds any of the elements at `patterns`."""
        for number in self._finder.near(patterns):
            tile = self.tiles[number]
            positions, selection = [], list(tile.selection)
            for wanted, held, axis in zip(patterns, tile.target, tile.axes, strict=True):
                among_wanted, among_held = overlap(wanted, held)
                if among_wanted.length == 0:
                    break
                positions.append(among_wanted)
                if axis is not None:
                    selection[axis] = selection[axis].take(among_held)
            else:
                yield TileRead(tile, tuple(positions), tuple(selection))

    def grid(self, axis: int) -> Grid:
        """Return the places along `axis` at which no source's chunk is cut, and the tiles' borders."""
        seams = {0, self.shape[axis]}
        # Tiles that are cut alike, with the patterns that they fill.
        alike: dict[Any, tuple[Pattern, int | Indices, set[Pattern]]] = {}
        chunks: int | Indices
        for source, target, selection, axes in self.tiles:
            held, partner = target[axis], axes[axis]
            if partner is None or isinstance(source, Missing | Reshaped):
                taken, chunks = held, max(1, held.length // 16) if partner is not None else 1
            else:
                taken, chunks = selection[partner], source.grid(partner).chunks
            key = taken, chunks if isinstance(chunks, int) else (id(source), partner)
            alike.setdefault(key, (taken, chunks, set()))[2].add(held)
        if not alike:
            return Grid(1)
        ends = []
        for taken, chunks, filled in alike.values():
            bounds = touched(taken, chunks).bounds
            positions = np.array([bounds[:-1], bounds[1:] - 1])
            for held in filled:
                ends.append(held.at(positions))
                if held.contiguous:
                    seams.update((held.first, held.first + held.length))
        firsts, lasts = np.concatenate(ends, axis=1)
        borders = _free_borders(firsts, lasts + 1, self.shape[axis])
        return Grid(borders, np.intersect1d(borders, list(seams)) if len(seams) > 2 else None)


def _free_borders(starts: Indices, stops: Indices, size: int) -> Indices:
    """Return borders that cut none of the intervals, and that also divide the gaps between them."""
    order = starts.argsort()
    longest = int((stops - starts).max())
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    opens = np.append(True, starts[1:] >= reach[:-1])
    merged = np.column_stack([starts[opens], reach[np.append(opens[1:], True)]])
    borders = np.union1d([0, size], np.minimum(merged, size))
    wide = np.flatnonzero(np.diff(borders) > _LONGEST_STAGGER * longest)
    step = max(longest, size // MOST_CHUNKS)
    return np.unique(np.concatenate([borders, *(np.arange(borders[i], borders[i + 1], step) for i in wide)]))


class _Finder:
    """Finds tiles by their bounding boxes, sorted along the axis that tells most of them apart."""

    def __init__(self, tiles: Sequence[Tile], ndim: int) -> None:
        corners = [[(pattern.first, pattern.last) for pattern in tile.target] or [(0, 0)] for tile in tiles]
        boxes = np.array(corners, np.int64).reshape(len(tiles), max(ndim, 1), 2)
        self._axis = int(np.argmax([len(np.unique(firsts)) for firsts in boxes[:, :, 0].T]))
        self._order = boxes[:, self._axis, 0].argsort()
        self._firsts, self._lasts = boxes[self._order, :, 0], boxes[self._order, :, 1]
        self._starts = self._firsts[:, self._axis].copy()
        self._reach = np.maximum.accumulate(self._lasts[:, self._axis])
        whole = not any(isinstance(tile.source, Reshaped) for tile in tiles)
        self.disjoint = whole and bool((self._starts[1:] > self._reach[:-1]).all())

    def near(self, patterns: Sequence[Pattern]) -> list[int]:
        firsts, lasts = zip(*[(pattern.first, pattern.last) for pattern in patterns] or [(0, 0)], strict=True)
        span = slice(
            self._reach.searchsorted(firsts[self._axis]),
            self._starts.searchsorted(lasts[self._axis], "right"),
        )
        meets = ((self._firsts[span] <= lasts) & (self._lasts[span] >= firsts)).all(axis=1)
        return sorted(self._order[span][meets].tolist())


Source: TypeAlias = StoredDataset | Mosaic


def everything(shape: Sequence[int]) -> tuple[Pattern, ...]:
    return tuple(Runs(0, size) for size in shape)


def padded(source: Source, shape: tuple[int, ...], fill: NDArray[Any]) -> Source:
    """Return `source` cut or extended with `fill` to `shape`."""
    if shape == source.shape:
        return source
    common = everything(list(map(min, shape, source.shape)))
    return Mosaic(shape, fill, [Tile(source, common, common, tuple(range(len(shape))))])


def joined(sources: Sequence[Source], axis: int, stack: bool) -> Mosaic:
    """Join sources along `axis`, which with `stack` is a new one. They agree in type and other lengths."""
    first = sources[0]
    whole = everything(first.shape)
    before, after = whole[:axis], whole[axis if stack else axis + 1 :]
    axes: list[int | None] = list(range(len(whole)))
    if stack:
        axes.insert(axis, None)
    partners, tiles, start = tuple(axes), [], 0
    for source in sources:
        length = 1 if stack else source.shape[axis]
        selection = whole if source.shape == first.shape else (*before, Runs(0, length), *after)
        tiles.append(Tile(source, (*before, Runs(start, length), *after), selection, partners))
        start += length
    shape = tuple(pattern.length for pattern in (*before, Runs(0, start), *after))
    return Mosaic(shape, np.zeros((), first.dtype), tiles)
