"""Reading any source. A mosaic is read tile by tile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MissingSourceError, message_of
from ..hints import Settings
from ..kernel._transfer import Unpacker
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived
from ..manifest.mosaic import Missing, Mosaic, Reshaped, Source, TileRead
from ..manifest.records import assign
from ..manifest.versions import current
from ..selection.blocks import Grid
from ..selection.destination import Destination, view_key
from ..selection.patterns import Pattern, Runs, from_sorted
from ..storage.descriptors import KeepingOpen
from ..storage.threads import fan_out
from .datasets import read_dataset
from .pooling import read_pooled

_RESHAPED_BATCH = 2**19  # elements whose coordinates are listed at once
_MOST_DECODED_BYTES = 64 * 2**20  # of the chunks that the threads of one read are busy with


def read(source: Source, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
    """Return the stored elements at `patterns`."""
    out = np.empty([pattern.length for pattern in patterns], source.dtype)
    read_into(source, Destination(patterns, out), settings)
    return out


def read_into(
    source: Source, destination: Destination, settings: Settings, unpacker: Unpacker | None = None
) -> None:
    """Write every element of the destination, through the unpacker if there is one; or raise.

    A destination of records may have only some of the source's fields.
    """
    if destination.out.size == 0:
        return
    if isinstance(source, StoredDataset):
        with KeepingOpen():
            read_dataset(current(source, settings), destination, settings, unpacker)
    elif isinstance(source, Mosaic):
        _read_mosaic(source, destination, settings, unpacker)
    elif unpacker:
        destination.out[...] = unpacker(source.read(destination.patterns, settings))
    elif destination.out.dtype == source.dtype:
        source.read_into(destination, settings)
    else:
        assign(destination.out, source.read(destination.patterns, settings))


def for_each_tile(
    mosaic: Mosaic,
    patterns: Sequence[Pattern],
    task: Callable[[TileRead, Settings], None],
    settings: Settings,
) -> None:
    """Call `task` with each tile's share of a read; on slow storage many at once, sharing `concurrency`."""
    numbers = mosaic.tiles_near(patterns)
    most = min(len(numbers), settings.concurrency, _MOST_DECODED_BYTES // max(mosaic.largest_chunk, 1))
    threads = max(most, 1) if mosaic.disjoint else 1  # the later of two overlapping tiles shows
    shared = replace(settings, concurrency=settings.concurrency // threads)

    def visit(number: int) -> None:
        if tile_read := mosaic.tile_read(number, patterns):
            task(tile_read, shared)

    fan_out(visit, numbers, threads)


def _read_mosaic(
    mosaic: Mosaic, destination: Destination, settings: Settings, unpacker: Unpacker | None
) -> None:
    if mosaic.virtual:
        current(mosaic.virtual, settings)
    needs_background = (
        not mosaic.disjoint or mosaic.count_covered(destination.patterns) < destination.out.size
    )
    if not needs_background and read_pooled(mosaic, destination, settings, unpacker):
        return

    def fill(out: NDArray[Any]) -> None:
        assign(out, unpacker(mosaic.fill) if unpacker else mosaic.fill)

    def read_tile(tile_read: TileRead, settings: Settings) -> None:
        key = _outer_key(tile_read.positions)
        target = destination.out[key]
        try:
            _read_tile(tile_read, target, settings, unpacker)
        except (FileNotFoundError, _Gone) as error:
            if not mosaic.virtual:
                raise
            if not mosaic.fill_missing:
                raise MissingSourceError(
                    f"{mosaic.virtual.where}: a source is missing: {message_of(error)}; "
                    'missing_sources="fill" reads it as the fill value'
                ) from None
            if not needs_background:
                fill(target)
        if isinstance(key[0], np.ndarray):  # the target is a copy
            destination.out[key] = target

    if needs_background:
        fill(destination.out)
    for_each_tile(mosaic, destination.patterns, read_tile, settings)


class _Gone(Exception):
    """A source was missing when its virtual dataset was opened."""


def _outer_key(positions: Sequence[Pattern]) -> tuple[Any, ...]:
    """Return slices, which give a view, where the positions allow; else lists, which give a copy."""
    slices = []
    for pattern in positions:
        if not isinstance(pattern, Runs) or pattern.block != 1:
            return np.ix_(*(along.listed() for along in positions))
        slices.append(slice(pattern.first, pattern.last + 1, pattern.stride))
    return (*slices, ...)


def _read_tile(tile_read: TileRead, out: NDArray[Any], settings: Settings, unpacker: Unpacker | None) -> None:
    source, _, _, axes = tile_read.tile
    if isinstance(source, Missing):
        raise _Gone(source.token)
    if isinstance(source, Reshaped):
        _read_reshaped(source, Destination(tile_read.selection, out), settings, unpacker)
        return
    if None in axes or len(axes) != len(tile_read.selection):
        # Drop the axes that only the mosaic has, and add those that only the source has.
        out = out[view_key(0 if axis is None else slice(None) for axis in axes)]
        out = out[view_key(slice(None) if axis in axes else None for axis in range(len(tile_read.selection)))]
    read_into(source, Destination(tile_read.selection, out), settings, unpacker)


def _read_reshaped(
    reshaped: Reshaped, destination: Destination, settings: Settings, unpacker: Unpacker | None
) -> None:
    """Pair elements by their numbers in the two regions, and read every combination of their indices."""
    patterns, out = destination
    for start in range(0, out.size, _RESHAPED_BATCH):
        positions = np.unravel_index(np.arange(start, min(start + _RESHAPED_BATCH, out.size)), out.shape)
        points = [pattern.at(at) for pattern, at in zip(patterns, positions, strict=True)]
        mapped, numbers = reshaped.target.number(points)
        axes = [np.unique(along, return_inverse=True) for along in reshaped.selection.points(numbers)]
        values = np.empty([len(distinct) for distinct, _ in axes], out.dtype)
        product = Destination([from_sorted(distinct) for distinct, _ in axes], values)
        read_into(reshaped.source, product, settings, unpacker)
        out[tuple(at[mapped] for at in positions)] = values[tuple(places for _, places in axes)]


class Repeated(Derived):
    """A source with new first axes of these `lengths`, along which it is the same."""

    def __init__(self, source: Source, lengths: tuple[int, ...]) -> None:
        self.source = source
        self.shape = (*lengths, *source.shape)
        self.dtype = source.dtype
        self._added = len(lengths)

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return self.source.leaves

    @property
    def token(self) -> str:
        return f"{self.source.token}{self.shape}"

    def grid(self, axis: int) -> Grid:
        if axis < self._added:
            return Grid(1)
        return self.source.grid(axis - self._added)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = read(self.source, patterns[self._added :], settings)
        return np.broadcast_to(values, [pattern.length for pattern in patterns]).copy()
