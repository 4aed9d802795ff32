"""Points of a source as a source of their own. Only the chunks that hold a point are decoded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived
from ..manifest.mosaic import Mosaic, Source, Tile, TileRead, everything
from ..manifest.versions import current
from ..selection._tables import combinations
from ..selection.blocks import Grid
from ..selection.chunks import AxisTable, axis_table, plain_pieces
from ..selection.patterns import Indices, Pattern, fingerprint, from_sorted
from .datasets import check_reader
from .decoder import ChunkDecoder
from .sources import for_each_tile, read


class Points(Derived):
    """`coordinates[i]` has the points' indices along the source's `axes[i]`, which ascend.

    The points' axes come first, and then the other axes of the source.
    """

    def __init__(self, source: Source, axes: tuple[int, ...], coordinates: Indices) -> None:
        self.source = source
        self.axes = axes
        self.coordinates = coordinates
        self.other_axes = tuple(axis for axis in range(len(source.shape)) if axis not in axes)
        self.point_rank = coordinates.ndim - 1
        self.shape = coordinates.shape[1:] + tuple(source.shape[axis] for axis in self.other_axes)
        self.dtype = source.dtype

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return self.source.leaves

    @cached_property
    def token(self) -> str:
        return f"{self.source.token}{self.axes}{self.shape}{fingerprint(self.coordinates)}"

    def grid(self, axis: int) -> Grid:
        if axis >= self.point_rank:
            return self.source.grid(self.other_axes[axis - self.point_rank])
        if self.point_rank > 1:
            return Grid(self.shape[axis])
        return Grid(_run_borders(_chunk_numbers(self.source, self.axes, self.coordinates)))

    def chosen(self, patterns: Sequence[Pattern]) -> Indices:
        """Return the coordinates of the points at `patterns`, in C order."""
        positions = [pattern.listed() for pattern in patterns[: self.point_rank]]
        places = np.ix_(np.arange(len(self.axes)), *positions)
        return self.coordinates[places].reshape(len(self.axes), -1)

    def chunks_touched(self, patterns: Sequence[Pattern]) -> int:
        """Count the chunks that hold the points at `patterns`, on the points' axes alone."""
        _, borders = group_by_chunk(self.source, self.axes, self.chosen(patterns))
        return len(borders) - 1

    def enclosing(self, patterns: Sequence[Pattern]) -> tuple[list[Pattern], float]:
        """Return patterns of the source that hold these points, and the share of their chunks with one."""
        request = self._request(patterns)
        numbers = _chunk_numbers(self.source, self.axes, request.coordinates)
        enclosed = math.prod(len(np.unique(along)) for along in numbers)
        return request.enclosing(), self.chunks_touched(patterns) / enclosed

    def decoded_per_point(self) -> int:
        """Estimate how many elements are decoded for each that is kept."""
        if not (self.leaves and self.leaves[0].filters):
            return 1
        chunks = self.leaves[0].chunks
        if not chunks or len(chunks) != len(self.source.shape) or not self.coordinates.size:
            return 1
        per_chunk = math.prod(chunks[axis] for axis in self.axes)
        decoded = self.chunks_touched(everything(self.shape)) * per_chunk
        return max(1, decoded // self.coordinates[0].size)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = _read_points(self.source, self._request(patterns), settings)
        return values.reshape([pattern.length for pattern in patterns])

    def _request(self, patterns: Sequence[Pattern]) -> _PointRequest:
        return _PointRequest(self.axes, self.chosen(patterns), tuple(patterns[self.point_rank :]))


class _PointRequest(NamedTuple):
    """Points on `axes`, and for each the elements at `patterns` on the other axes."""

    axes: tuple[int, ...]
    coordinates: Indices
    patterns: tuple[Pattern, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coordinates.shape[1], *(pattern.length for pattern in self.patterns)

    def only(self, points: Indices | slice) -> _PointRequest:
        return _PointRequest(self.axes, self.coordinates[:, points], self.patterns)

    def enclosing(self) -> list[Pattern]:
        """Return patterns for all axes, whose product holds every point."""
        patterns = list(self.patterns)
        for axis, along in zip(self.axes, self.coordinates, strict=True):
            patterns.insert(axis, from_sorted(np.unique(along)))
        return patterns


def _chunk_numbers(source: Source, axes: Sequence[int], coordinates: Indices) -> Indices:
    """Replace each index by the number of its chunk along that axis."""
    numbers = np.empty_like(coordinates)
    for row, axis in enumerate(axes):
        chunks = source.grid(axis).chunks
        if isinstance(chunks, int):
            numbers[row] = coordinates[row] // chunks
        else:
            numbers[row] = chunks.searchsorted(coordinates[row], "right") - 1
    return numbers


def _run_borders(numbers: Indices) -> Indices:
    """Return the positions at which a column differs from the one before it, and both ends."""
    changes = np.flatnonzero((numbers[:, 1:] != numbers[:, :-1]).any(axis=0)) + 1
    return np.concatenate([[0], changes, [numbers.shape[1]]])


def group_by_chunk(source: Source, axes: Sequence[int], coordinates: Indices) -> tuple[Indices, Indices]:
    """Return the order that sorts points by their chunk and then within it, and the chunks' borders in it."""
    numbers = _chunk_numbers(source, axes, coordinates)
    order = np.lexsort([*coordinates[::-1], *numbers[::-1]])
    return order, _run_borders(numbers[:, order])


def _read_points(source: Source, request: _PointRequest, settings: Settings) -> NDArray[Any]:
    values = np.empty(request.shape, source.dtype)
    if values.size == 0:
        return values
    if isinstance(source, Mosaic) and not source.virtual and source.disjoint:
        _read_tiles(source, request, values, settings)
        return values
    if isinstance(source, StoredDataset):
        source = current(source, settings)
    order, borders = group_by_chunk(source, request.axes, request.coordinates)
    request = request.only(order)
    is_done = isinstance(source, StoredDataset) and _place_directly(
        source, request, borders, values, settings
    )
    if not is_done:
        for start, stop in itertools.pairwise(borders.tolist()):
            values[start:stop] = _pick_from_product(source, request.only(slice(start, stop)), settings)
    in_order = np.empty_like(values)
    in_order[order] = values
    return in_order


def _place_directly(
    stored: StoredDataset, request: _PointRequest, borders: Indices, out: NDArray[Any], settings: Settings
) -> bool:
    """Let the kernel place points that are sorted by chunk. Tell whether it could."""
    one_piece = stored.address is not None and not (stored.file.remote or stored.record_stride)
    if check_reader(stored, out.dtype, settings) or out.dtype.hasobject or not (stored.chunks or one_piece):
        return False
    chunk_shape = stored.chunks or stored.shape
    if not stored.chunks:  # all the points lie in the one piece
        borders = borders[[0, -1]]
    other_axes = [axis for axis in range(len(chunk_shape)) if axis not in request.axes]
    lengths = np.array([[chunk_shape[axis]] for axis in request.axes])
    steps = np.array([math.prod(chunk_shape[axis + 1 :]) for axis in request.axes])
    numbers, within = np.divmod(request.coordinates, lengths)

    # To the kernel, the points' axes are one, on which each point is a piece of one element.
    pieces = plain_pieces(steps.dot(within), np.arange(len(out) + 1))
    tables = [AxisTable(np.arange(len(borders) - 1), borders, pieces)]
    tables += map(axis_table, request.patterns, (chunk_shape[axis] for axis in other_axes))
    combined = combinations([table.numbers for table in tables])
    chunks = np.empty((len(combined), len(chunk_shape)), np.int64)
    chunks[:, request.axes] = numbers[:, borders[combined[:, 0]]].T
    chunks[:, other_axes] = combined[:, 1:]

    decoder = ChunkDecoder(stored, chunk_shape, tables, chunks, out, settings, point_axes=request.axes)
    if stored.chunks:
        decoder.read_chunks()
    else:
        decoder.fetch(np.array([[0, stored.address, decoder.chunk_bytes, 0]]))
    return not decoder.undecided


def _pick_from_product(source: Source, request: _PointRequest, settings: Settings) -> NDArray[Any]:
    """Read every combination of the points' indices, and keep the points."""
    patterns = request.enclosing()
    block = np.moveaxis(read(source, patterns, settings), request.axes, range(len(request.axes)))
    places = []
    for axis, indices in zip(request.axes, request.coordinates, strict=True):
        places.append(patterns[axis].rank(indices))
    picked: NDArray[Any] = block[tuple(places)]
    return picked


def _read_tiles(mosaic: Mosaic, request: _PointRequest, out: NDArray[Any], settings: Settings) -> None:
    """Give each tile of joined or padded datasets its own points, so that it decodes only their chunks."""
    out[...] = mosaic.fill
    other_axes = [axis for axis in range(len(mosaic.shape)) if axis not in request.axes]

    def read_tile(tile_read: TileRead, settings: Settings) -> None:
        tile, positions, selection = tile_read
        points, inner = _within_tile(tile, request, selection)
        if not len(points):
            return
        source = cast(Source, tile.source)  # only those of a virtual dataset are missing or reshaped
        if inner.axes:
            values = _read_points(source, inner, settings)
        else:  # the points only choose among stacked datasets
            values = read(source, selection, settings)[None]
        places = [positions[axis].listed() for axis in other_axes]
        out[np.ix_(points, *places)] = values.reshape(len(values), *map(len, places))

    for_each_tile(mosaic, request.enclosing(), read_tile, settings)


def _within_tile(
    tile: Tile, request: _PointRequest, selection: Sequence[Pattern]
) -> tuple[Indices, _PointRequest]:
    """Return the numbers of the points that lie in a tile, and the request for them to its source."""
    inside = np.ones(request.coordinates.shape[1], bool)
    for axis, along in zip(request.axes, request.coordinates, strict=True):
        inside &= tile.target[axis].rank(along + 1) > tile.target[axis].rank(along)
    points = np.flatnonzero(inside)
    partners = {}  # the points' indices, by the axis of the tile's source
    for axis, along in zip(request.axes, request.coordinates, strict=True):
        partner = tile.axes[axis]
        if partner is not None:
            positions = tile.target[axis].rank(along[points])
            partners[partner] = tile.selection[partner].at(positions)
    patterns = tuple(pattern for axis, pattern in enumerate(selection) if axis not in partners)
    return points, _PointRequest(tuple(partners), np.array([*partners.values()]), patterns)
