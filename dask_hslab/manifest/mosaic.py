"""Arrays put together from others: joined files, virtual datasets and padded variables."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..selection.blocks import MOST_CHUNKS, Grid
from ..selection.chunks import touched
from ..selection.patterns import Indices, Pattern, Runs, overlap
from ..selection.regions import Region
from .dataset import StoredDataset
from .derived import Derived

# A run of staggered chunks this many times as long as one is cut, though that decodes some twice.
_LONGEST_STAGGER = 8
# A tile that has no chunks to go by may be cut into about so many parts along each axis.
_PARTS_WITHOUT_CHUNKS = 16


@dataclass(frozen=True, slots=True)
class Missing:
    """A source of a virtual dataset that cannot give its elements. `token` says which, and why."""

    token: str


@dataclass(frozen=True, slots=True)
class Reshaped:
    """`target` of a virtual dataset shows `selection` of `source`, but their axes do not correspond."""

    source: Source
    target: Region
    selection: Region

    @property
    def token(self) -> str:
        return f"{self.source.token}{self.target}{self.selection}"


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


class Outline(NamedTuple):
    """Whole sources side by side, such as joined files. None is empty, and none overlap.

    Source `i` starts at `corners[i]`, has the lengths `lengths[i]`, and lacks the `new_axes`. It is asked for
    only when it is read, so the number of files costs almost nothing. In planning, `samples` stand for the
    sources. They are all of them, unless there is a `name` that changes when any source does.
    """

    corners: Indices
    lengths: Indices
    new_axes: tuple[int, ...]
    source_of: Callable[[int], Source]
    samples: Sequence[Source]
    sample_of_each: Callable[[], Sequence[int]]
    name: Callable[[], str] | None = None


class Mosaic:
    """Tiles over a background of `fill`. Where they overlap, the later one shows.

    The `tiles` are listed, or else an `outline` says where they are to be made.
    `virtual` describes the virtual dataset, if it is one. Many tiles may show the same source, which may be
    a mosaic again. So whatever is worked out from all the tiles is worked out once, and kept.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        fill: NDArray[Any],
        tiles: Sequence[Tile],
        virtual: StoredDataset | None = None,
        fill_missing: bool = False,
        outline: Outline | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = fill.dtype
        self.fill = fill
        self.virtual = virtual
        self.fill_missing = fill_missing
        self.outline = outline
        self.tiles = [tile for tile in tiles if all(pattern.length for pattern in tile.target)]
        self._grids: dict[int, Grid] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Mosaic, (self.shape, self.fill, self.tiles, self.virtual, self.fill_missing, self.outline)

    @cached_property
    def token(self) -> str:
        digest = hashlib.sha256(f"{self.shape}{self.fill!r}{self.fill_missing}".encode())
        if outline := self.outline:
            name = outline.name() if outline.name else [source.token for source in outline.samples]
            digest.update(f"{name!a}{outline.new_axes}".encode())
            digest.update(outline.corners.tobytes() + outline.lengths.tobytes())
        names: dict[int, str] = {}  # by identity, as most tiles share most of their patterns
        for source, target, selection, axes in self.tiles:
            patterns = (*target, *selection)
            for pattern in patterns:
                if id(pattern) not in names:
                    names[id(pattern)] = repr(pattern)
            named = [names[id(pattern)] for pattern in patterns]
            digest.update(f"{source.token!a}{named}{axes}".encode())
        return digest.hexdigest() + (self.virtual.token if self.virtual else "")

    @cached_property
    def leaves(self) -> tuple[StoredDataset, ...]:
        """The stored datasets at any depth, each once, in the order of the tiles."""
        if self.outline:
            found = {id(leaf): leaf for sample in self.outline.samples for leaf in sample.leaves}
            return tuple(leaf.as_type(self.dtype) for leaf in found.values())
        leaves: list[StoredDataset] = []
        seen = set()
        pending: list[Source | Missing | Reshaped] = [self]
        while pending:
            source = pending.pop()
            if id(source) in seen:
                continue
            seen.add(id(source))
            if isinstance(source, Mosaic) and not source.outline:
                pending += [tile.source for tile in reversed(source.tiles)]
            elif isinstance(source, Reshaped):
                pending.append(source.source)
            elif not isinstance(source, Missing):
                leaves += source.leaves
        return tuple(leaves)

    def tile(self, number: int) -> Tile:
        if not self.outline:
            return self.tiles[number]
        lengths = self.outline.lengths[number].tolist()
        target = tuple(map(Runs, self.outline.corners[number].tolist(), lengths))
        whole = [Runs(0, length) for length, own in zip(lengths, self._axes, strict=True) if own is not None]
        return Tile(self.outline.source_of(number), target, tuple(whole), self._axes)

    @cached_property
    def _axes(self) -> tuple[int | None, ...]:
        """The axis of the outline's sources for each of the mosaic's."""
        new_axes = self.outline.new_axes if self.outline else ()
        own = itertools.count()
        return tuple(None if axis in new_axes else next(own) for axis in range(len(self.shape)))

    @cached_property
    def _finder(self) -> TileFinder:
        if outline := self.outline:
            return TileFinder(outline.corners, outline.corners + outline.lengths - 1, {}, disjoint=True)
        targets = [tile.target for tile in self.tiles]
        ndim = len(self.shape)
        ends = [[(pattern.first, pattern.last) for pattern in target] for target in targets]
        boxes = np.array(ends, np.int64).reshape(len(targets), ndim, 2)
        periods = {
            axis: np.array([_period(target[axis]) for target in targets])
            for axis in range(ndim)
            if not all(target[axis].contiguous for target in targets)
        }
        firsts, lasts = boxes[:, :, 0], boxes[:, :, 1]
        if any(isinstance(tile.source, Reshaped) for tile in self.tiles):
            return TileFinder(firsts, lasts, periods, disjoint=False)
        return TileFinder(firsts, lasts, periods, disjoint=None)

    @property
    def disjoint(self) -> bool:
        """Whether it is proved that tiles do not overlap, and that each writes all of its target."""
        return self._finder.disjoint

    @cached_property
    def largest_chunk(self) -> int:
        """In bytes, decoded."""
        return max((math.prod(leaf.chunks or ()) * leaf.stored_itemsize for leaf in self.leaves), default=0)

    def tiles_near(self, patterns: Sequence[Pattern]) -> list[int]:
        """Return the numbers of the tiles that may hold any of the elements at `patterns`, in order."""
        return self._finder.near(patterns)

    def tile_read(self, number: int, patterns: Sequence[Pattern]) -> TileRead | None:
        """Return a tile's share of the elements at `patterns`, if it has one. This may look at its file."""
        tile = self.tile(number)
        positions = []
        selection = list(tile.selection)
        for wanted, held, axis in zip(patterns, tile.target, tile.axes, strict=True):
            among_wanted, among_held = overlap(wanted, held)
            if among_wanted.length == 0:
                return None
            positions.append(among_wanted)
            if axis is not None:
                selection[axis] = selection[axis].take(among_held)
        return TileRead(tile, tuple(positions), tuple(selection))

    def tile_reads(self, patterns: Sequence[Pattern]) -> Iterator[TileRead]:
        return filter(None, (self.tile_read(number, patterns) for number in self.tiles_near(patterns)))

    def count_covered(self, patterns: Sequence[Pattern]) -> int:
        """Return how many of the elements at `patterns` the tiles hold, each counted for itself."""
        if not self.outline:
            reads = self.tile_reads(patterns)
            return sum(math.prod(along.length for along in tile_read.positions) for tile_read in reads)
        near = self.tiles_near(patterns)
        counts = np.ones(len(near), np.int64)
        axes = zip(patterns, self.outline.corners[near].T, self.outline.lengths[near].T, strict=True)
        for pattern, starts, lengths in axes:
            counts *= pattern.rank(starts + lengths) - pattern.rank(starts)
        return int(counts.sum())

    def grid(self, axis: int) -> Grid:
        """Return the places along `axis` at which no source's chunk is cut, and the tiles' borders."""
        if axis not in self._grids:
            self._grids[axis] = self._find_grid(axis)
        return self._grids[axis]

    def _find_grid(self, axis: int) -> Grid:
        outline = self.outline
        size = self.shape[axis]
        if not outline:
            return _grid(self.tiles, axis, size)
        if not len(outline.corners):
            return Grid(1)
        own = self._axes[axis]
        chunks = [1] if own is None else [sample.grid(own).chunks for sample in outline.samples]
        if not all(isinstance(length, int) for length in chunks):
            return _grid([self.tile(number) for number in range(len(outline.corners))], axis, size)
        steps = np.array(chunks or [1], np.int64)
        if (steps == steps[0]).all():
            steps = np.full(len(outline.corners), steps[0])
        else:
            steps = steps[list(outline.sample_of_each())]
        return _regular_grid(outline.corners[:, axis], outline.lengths[:, axis], steps, size)


def _regular_grid(starts: Indices, lengths: Indices, steps: Indices, size: int) -> Grid:
    """Return the grid of tiles that are each cut every so many `steps` from their start."""
    if (lengths == size).all() and (steps == steps[0]).all():
        return Grid(int(steps[0]))
    if not (np.diff(starts) > 0).all():  # many tiles may share a span
        spans = set(zip(starts.tolist(), lengths.tolist(), steps.tolist(), strict=True))
        starts, lengths, steps = np.array(sorted(spans), np.int64).T
    seams = np.unique(np.concatenate([[0, size], starts, starts + lengths]))
    steps = steps * (1 + size // steps // MOST_CHUNKS)
    counts = -(-lengths // steps)  # of the chunks in each tile
    # For each chunk: its tile, its number within that, and its span.
    tiles = np.repeat(np.arange(len(counts)), counts)
    chunks_before = counts.cumsum() - counts
    within = np.arange(counts.sum()) - chunks_before[tiles]
    firsts = starts[tiles] + within * steps[tiles]
    stops = np.minimum(firsts + steps[tiles], (starts + lengths)[tiles])
    return _grid_with_seams(_free_borders(firsts, stops, size), seams)


def _grid_with_seams(borders: Indices, seams: Indices | list[int]) -> Grid:
    """`seams` are where tiles begin or end. The two ends of the axis are always among them."""
    if len(seams) <= 2:
        return Grid(borders, None)
    return Grid(borders, np.intersect1d(borders, seams))


class _AlikeTiles(NamedTuple):
    """Tiles that take the same indices from sources with the same chunks, and what each of them fills."""

    taken: Pattern
    chunks: int | Indices
    filled: set[Pattern]


def _grid(tiles: Sequence[Tile], axis: int, size: int) -> Grid:
    """Return the grid of any tiles, from where each shows the chunks of its source."""
    if not tiles:
        return Grid(1)
    seams = {0, size}
    spans = []  # where the first and the last element of each chunk are shown
    for taken, chunks, filled in _group_alike(tiles, axis):
        bounds = _chunk_bounds(taken, chunks)
        positions = np.array([bounds[:-1], bounds[1:] - 1])
        for held in filled:
            spans.append(held.at(positions))
            if held.contiguous:
                seams.update((held.first, held.first + held.length))
    firsts, lasts = np.concatenate(spans, axis=1)
    borders = _free_borders(firsts, lasts + 1, size)
    return _grid_with_seams(borders, list(seams))


def _group_alike(tiles: Sequence[Tile], axis: int) -> Iterable[_AlikeTiles]:
    groups: dict[Hashable, _AlikeTiles] = {}
    taken: Pattern
    chunks: int | Indices
    for source, target, selection, axes in tiles:
        held, partner = target[axis], axes[axis]
        if partner is None:
            taken, chunks = Runs(0, held.length), 1
        elif isinstance(source, Missing | Reshaped):
            taken, chunks = held, max(1, held.length // _PARTS_WITHOUT_CHUNKS)
        else:
            taken, chunks = selection[partner], source.grid(partner).chunks
        chunks_key = chunks if isinstance(chunks, int) else (id(source), partner)  # arrays have no hash
        key = taken, chunks_key
        if key not in groups:
            groups[key] = _AlikeTiles(taken, chunks, set())
        groups[key].filled.add(held)
    return groups.values()


def _chunk_bounds(taken: Pattern, chunks: int | Indices) -> Indices:
    """Return the positions in `taken` at which a chunk begins, and its length. Only near borders are seen."""
    if isinstance(chunks, int):
        return touched(taken, chunks).bounds
    low, high = chunks.searchsorted((taken.first, taken.last), "right")
    if high - low < taken.length:
        return touched(taken, chunks[low - 1 : high + 1]).bounds
    numbers = chunks.searchsorted(taken.listed(), "right")
    return np.append(np.flatnonzero(np.diff(numbers, prepend=-1)), taken.length)


def _free_borders(starts: Indices, stops: Indices, size: int) -> Indices:
    """Return borders that cut none of the intervals, and that also divide the gaps between them."""
    longest = int((stops - starts).max())
    order = starts.argsort()
    starts = starts[order]
    reach = np.maximum.accumulate(stops[order])
    opens_run = np.append(True, starts[1:] >= reach[:-1])  # a run is of intervals that overlap
    closes_run = np.append(opens_run[1:], True)
    ends = np.concatenate([[0, size], starts[opens_run], reach[closes_run]])
    borders = np.unique(np.minimum(ends, size))

    step = max(longest, size // MOST_CHUNKS)
    wide = np.flatnonzero(np.diff(borders) > _LONGEST_STAGGER * longest)
    extra = [np.arange(borders[gap], borders[gap + 1], step) for gap in wide]
    return np.unique(np.concatenate([borders, *extra]))


class TileFinder:
    """Finds tiles by their first and last indices, sorted along the axis that tells most of them apart.

    `periods` are those of the axes on which some tile has gaps. `disjoint` is given if it is known.
    """

    def __init__(
        self, firsts: Indices, lasts: Indices, periods: dict[int, Indices], disjoint: bool | None
    ) -> None:
        if not firsts.shape[1]:  # a scalar is given one axis
            firsts = lasts = np.zeros((len(firsts), 1), np.int64)
        self._axis = int(np.argmax([len(np.unique(along)) for along in firsts.T]))
        self._order = firsts[:, self._axis].argsort()
        self._firsts, self._lasts = firsts[self._order], lasts[self._order]
        self._starts = self._firsts[:, self._axis].copy()
        self._reach = np.maximum.accumulate(self._lasts[:, self._axis])  # of all tiles up to each
        self._periods = {axis: of_tiles[self._order] for axis, of_tiles in periods.items()}
        if disjoint is None:
            disjoint = bool((self._starts[1:] > self._reach[:-1]).all())
        self.disjoint = disjoint

    def near(self, patterns: Sequence[Pattern]) -> list[int]:
        """Return the numbers of the tiles that may hold any of the elements at `patterns`, in order."""
        ends = [(pattern.first, pattern.last) for pattern in patterns] or [(0, 0)]
        wanted_firsts, wanted_lasts = zip(*ends, strict=True)
        low = self._reach.searchsorted(wanted_firsts[self._axis])
        high = self._starts.searchsorted(wanted_lasts[self._axis], "right")
        firsts, lasts = self._firsts[low:high], self._lasts[low:high]
        meets = ((firsts <= wanted_lasts) & (lasts >= wanted_firsts)).all(axis=1)
        for axis, pattern in enumerate(patterns):
            if not pattern.contiguous:  # it may step over most of the tiles
                meets &= pattern.rank(lasts[:, axis] + 1) > pattern.rank(firsts[:, axis])
        for axis, periods in self._periods.items():  # interleaved tiles all have much the same box
            meets &= _in_phase(periods[low:high], patterns[axis])
        return sorted(self._order[low:high][meets].tolist())


def _period(pattern: Pattern) -> tuple[int, int, int]:
    """Return the start, stride and length of runs that cover the pattern. One lone run has the stride 0."""
    if isinstance(pattern, Runs) and not pattern.contiguous:
        return pattern.first - pattern.phase, pattern.stride, pattern.block
    return pattern.first, 0, pattern.last + 1 - pattern.first


def _in_phase(periods: Indices, wanted: Pattern) -> NDArray[np.bool]:
    """Tell for each period whether its runs would meet those of `wanted`, if both went on for ever."""
    starts, strides, lengths = periods.T
    start, stride, length = _period(wanted)
    step = np.maximum(np.gcd(strides, stride), 1)
    meets: NDArray[np.bool] = ((start - starts) % step < lengths) | ((starts - start) % step < length)
    return meets


Source: TypeAlias = StoredDataset | Mosaic | Derived


def everything(shape: Sequence[int]) -> tuple[Pattern, ...]:
    return tuple(Runs(0, size) for size in shape)


def padded(source: Source, shape: tuple[int, ...], fill: NDArray[Any]) -> Source:
    """Return `source` cut or extended with `fill` to `shape`."""
    if shape == source.shape:
        return source
    common = everything(list(map(min, shape, source.shape)))
    return Mosaic(shape, fill, [Tile(source, common, common, tuple(range(len(shape))))])


def side_by_side(
    shapes: Sequence[tuple[int, ...]], axis: int, stack: bool
) -> tuple[tuple[int, ...], Indices, Indices, Indices]:
    """Put shapes that agree in their other lengths along `axis`, which with `stack` is a new one.

    Return the whole shape, and the numbers, the corners and the lengths of those that are not empty.
    """
    if stack:
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    lengths = np.array(shapes, np.int64)
    corners = np.zeros_like(lengths)
    corners[1:, axis] = lengths[:-1, axis].cumsum()
    whole = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    filled = np.flatnonzero(lengths.all(axis=1))
    return whole, filled, corners[filled], lengths[filled]


def concatenated(sources: Sequence[Source], axis: int, stack: bool = False) -> Mosaic:
    """Join sources of one type along `axis`, which with `stack` is a new one."""
    shape, filled, corners, lengths = side_by_side([source.shape for source in sources], axis, stack)
    kept = [sources[number] for number in filled.tolist()]
    outline = Outline(
        corners=corners,
        lengths=lengths,
        new_axes=(axis,) if stack else (),
        source_of=kept.__getitem__,
        samples=sources,
        sample_of_each=filled.tolist,
    )
    return Mosaic(shape, np.zeros((), sources[0].dtype), (), outline=outline)
