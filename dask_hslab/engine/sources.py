"""Reading any source: a dataset by one of the two readers, and a mosaic tile by tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import MissingSourceError, message_of
from ..hdf5.fallback import read_through_h5py
from ..hints import Settings
from ..indexing.destination import Destination, view_key
from ..indexing.patterns import Pattern, Runs, from_sorted
from ..model.dataset import StoredDataset
from ..model.mosaic import Missing, Mosaic, Reshaped, Source, TileRead
from .direct import check_chunks, obstacle, read_directly

_RESHAPED_BATCH = 2**19  # elements whose coordinates are listed at once


def reason_for_h5py(stored: StoredDataset, dtype: np.dtype[Any], settings: Settings) -> str | None:
    """Return why h5py reads this dataset into an array of `dtype`, or None if the kernel does."""
    if settings.reader == "h5py":
        return 'the hint reader="h5py" asks for it'
    if dtype != stored.dtype:
        return f"HDF5 converts it from {stored.dtype} to the virtual dataset's {dtype}"
    return obstacle(stored)


def check_reader(stored: StoredDataset, dtype: np.dtype[Any], settings: Settings) -> str | None:
    """Like `reason_for_h5py`, but raise if there is a reason and the user allows only the kernel."""
    reason = reason_for_h5py(stored, dtype, settings)
    if reason and settings.reader == "direct":
        raise ValueError(f'{stored.where}: the hint reader="direct" cannot be met: {reason}')
    return reason


def read(source: Source, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
    """Return the stored elements at `patterns`."""
    out = np.empty([pattern.length for pattern in patterns], source.dtype)
    read_into(source, Destination(patterns, out), settings)
    return out


def read_into(source: Source, destination: Destination, settings: Settings) -> None:
    """Write every element of the destination, or raise."""
    if destination.out.size == 0:
        return
    if isinstance(source, Mosaic):
        _read_mosaic(source, destination, settings)
        return
    stored = source.tree.current(source)
    if check_reader(stored, destination.out.dtype, settings):
        check_chunks(stored, destination.patterns, settings)
        read_through_h5py(stored, [destination], settings)
    elif undecided := read_directly(stored, destination, settings):
        read_through_h5py(stored, undecided, settings)


def _read_mosaic(mosaic: Mosaic, destination: Destination, settings: Settings) -> None:
    if mosaic.virtual:
        mosaic.virtual.tree.current(mosaic.virtual)
    tile_reads = list(mosaic.tile_reads(destination.patterns))
    covered = sum(math.prod(along.length for along in tile_read.positions) for tile_read in tile_reads)
    needs_background = covered < destination.out.size or not mosaic.disjoint
    if needs_background:
        destination.out[...] = mosaic.fill
    for tile_read in tile_reads:
        key = _outer_key(tile_read.positions)
        target = destination.out[key]
        try:
            _read_tile(tile_read, target, settings)
        except (FileNotFoundError, _Gone) as error:
            if not mosaic.virtual:
                raise
            if not mosaic.fill_missing:
                raise MissingSourceError(
                    f"{mosaic.virtual.where}: a source is missing: {message_of(error)}; "
                    'missing_sources="fill" reads it as the fill value'
                ) from None
            if not needs_background:
                target[...] = mosaic.fill
        if not isinstance(key[0], slice | type(...)):
            destination.out[key] = target


class _Gone(Exception):
    """A source was missing when its virtual dataset was opened."""


def _outer_key(positions: Sequence[Pattern]) -> tuple[Any, ...]:
    """Return slices, which give a view, where the positions allow; else lists, which give a copy."""
    slices = [slice(p.first, p.last + 1, p.stride) for p in positions if isinstance(p, Runs) and p.block == 1]
    return (*slices, ...) if len(slices) == len(positions) else np.ix_(*(p.listed() for p in positions))


def _read_tile(tile_read: TileRead, out: NDArray[Any], settings: Settings) -> None:
    source, _, _, axes = tile_read.tile
    if isinstance(source, Missing):
        raise _Gone(source.token)
    if isinstance(source, Reshaped):
        _read_reshaped(source, Destination(tile_read.selection, out), settings)
        return
    out = out[view_key(0 if axis is None else slice(None) for axis in axes)]
    out = out[view_key(slice(None) if axis in axes else None for axis in range(len(tile_read.selection)))]
    read_into(source, Destination(tile_read.selection, out), settings)


def _read_reshaped(reshaped: Reshaped, destination: Destination, settings: Settings) -> None:
    for start in range(0, destination.out.size, _RESHAPED_BATCH):
        positions = np.unravel_index(
            np.arange(start, min(start + _RESHAPED_BATCH, destination.out.size)), destination.out.shape
        )
        mapped, numbers = reshaped.target.number(
            [p.at(at) for p, at in zip(destination.patterns, positions, strict=True)]
        )
        axes = [np.unique(along, return_inverse=True) for along in reshaped.selection.points(numbers)]
        values = np.empty([len(distinct) for distinct, _ in axes], destination.out.dtype)
        read_into(
            reshaped.source, Destination([from_sorted(distinct) for distinct, _ in axes], values), settings
        )
        destination.out[tuple(at[mapped] for at in positions)] = values[tuple(places for _, places in axes)]
