"""Taking the chunks of a source as they are stored, where the destination would store the same bytes."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..manifest.chunks import ABSENT, POSITION, SKIPPED
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Mosaic, TileRead
from ..manifest.versions import current
from ..read.sources import for_each_tile
from ..read.view import View
from ..selection.patterns import Indices, Pattern
from ..storage.descriptors import KeepingOpen
from ..storage.file import ADDRESS, SIZE
from .compressions import CHECKSUM
from .layouts import OutputDataset
from .writer import EncodedChunks

_Chunk = tuple[Indices, int, bytes]  # its corner in the destination, its filter mask and its bytes


class _NeedsDecoding(Exception):
    """Some chunk of a block cannot pass as it is."""


def is_stored_alike(stored: StoredDataset, destination: OutputDataset) -> bool:
    """Tell whether a chunk means the same in both. Axes of length 1 do not change its bytes."""

    def form(dataset: StoredDataset | OutputDataset) -> object:
        lengths = [length for length in dataset.chunks or () if length > 1]
        return lengths, [(used.id, used.parameters) for used in dataset.filters]

    return (
        bool(stored.chunks and destination.chunks)
        and not (stored.file.fallback_reason or stored.type_fallback_reason or destination.fill is None)
        and (stored.stored_dtype, form(stored)) == (destination.dtype, form(destination))
    )


def unchanged_chunks(view: View, destination: OutputDataset, corner: Sequence[int]) -> EncodedChunks | None:
    """Return the chunks of a view that is to lie at `corner`, or None if it has to be decoded."""
    selection = view.selection
    has_other_axes = selection.shown != tuple(range(len(selection.axes)))
    if has_other_axes or any(axis.backwards or axis.order is not None for axis in selection.axes):
        return None
    if not view.conversion.keeps(view.source.dtype) or view.settings.reader == "h5py":
        return None
    try:
        axes = range(len(corner))
        found = _chunks_in(view.source, selection.patterns, axes, corner, destination, view.settings)
    except _NeedsDecoding:
        return None
    check_sums(view)
    rows = np.array([(0, len(data), mask) for _, mask, data in found], np.int64).reshape(-1, 3)
    rows[:, 0] = rows[:, 1].cumsum() - rows[:, 1]
    corners = np.array([at for at, _, _ in found], np.int64).reshape(-1, len(corner))
    content = b"".join(data for _, _, data in found)
    return EncodedChunks(destination.name, corners, rows, np.frombuffer(content, "u1"))


def check_sums(view: View) -> None:
    """Raise if a chunk fails its Fletcher-32 sum. The view must start at the corner of a chunk.

    netCDF takes the sum before it compresses, so only reading from each chunk shows it.
    """
    summed = [leaf for leaf in view.source.leaves if any(used.id == CHECKSUM for used in leaf.filters)]
    if not summed:
        return
    lengths = summed[0].effective_chunks
    if len(lengths) == len(view.shape) and all(leaf.chunks == lengths for leaf in view.source.leaves):
        view = view.index(tuple(slice(None, None, length) for length in lengths))
    view.read_block()


def _chunks_in(
    source: object,
    patterns: Sequence[Pattern],
    axes: Sequence[int],
    corner: Sequence[int],
    destination: OutputDataset,
    settings: Settings,
) -> list[_Chunk]:
    """`axes` has the destination's axis for each of the source's."""
    if not all(pattern.contiguous for pattern in patterns):
        raise _NeedsDecoding
    if isinstance(source, StoredDataset):
        with KeepingOpen():
            stored = current(source, settings)
            return _stored_chunks(stored, patterns, list(axes), corner, destination, settings)
    if not isinstance(source, Mosaic) or source.virtual or not source.disjoint:
        raise _NeedsDecoding
    if source.count_covered(patterns) < math.prod(pattern.length for pattern in patterns):
        raise _NeedsDecoding
    found: list[_Chunk] = []

    def in_tile(tile_read: TileRead, settings: Settings) -> None:
        tile, positions, selection = tile_read
        partners = {own: axis for own, axis in zip(tile.axes, axes, strict=True) if own is not None}
        if list(partners) != list(range(len(selection))):
            raise _NeedsDecoding
        start = np.array(corner)
        start[list(axes)] += [along.first for along in positions]
        found.extend(
            _chunks_in(tile.source, selection, [*partners.values()], start.tolist(), destination, settings)
        )

    for_each_tile(source, patterns, in_tile, settings)
    return found


def _stored_chunks(
    stored: StoredDataset,
    patterns: Sequence[Pattern],
    axes: list[int],
    corner: Sequence[int],
    destination: OutputDataset,
    settings: Settings,
) -> list[_Chunk]:
    lengths = np.array(destination.chunks or ())
    if not is_stored_alike(stored, destination) or tuple(lengths[axes]) != stored.chunks:
        raise _NeedsDecoding
    firsts, counts = np.array([(pattern.first, pattern.length) for pattern in patterns]).T
    # A chunk that is not full must be the last in both, or elements that are not selected would come along.
    ends_both = (firsts + counts == stored.shape) & (counts == np.subtract(destination.shape, corner)[axes])
    partial_end = counts % lengths[axes] != 0
    if (corner % lengths).any() or (firsts % lengths[axes]).any() or (partial_end & ~ends_both).any():
        raise _NeedsDecoding
    grid = -(-counts // lengths[axes])
    places = np.indices(grid).reshape(len(grid), -1).T
    corners = np.tile(corner, (len(places), 1))
    corners[:, axes] += places * lengths[axes]
    on_edge = ((places == grid - 1) & partial_end).any(axis=1)
    raw_size = math.prod(stored.chunks) * stored.stored_itemsize
    found: dict[int, _Chunk] = {}

    def sound(rows: Indices) -> Indices:
        """Leave out chunks that were never written. What is odd is left to the decoder, which explains it."""
        if stored.fill == destination.fill:
            rows = rows[rows[:, ADDRESS] != ABSENT]
        sizes = rows[:, SIZE]
        # With filters, a partial chunk of the raw size may be unfiltered, though its mask does not say so.
        odd = (sizes == raw_size) & on_edge[rows[:, POSITION]] if stored.filters else sizes != raw_size
        if (odd | (rows[:, ADDRESS] < 0) | (sizes <= 0) | (sizes > 2 * raw_size + 2**16)).any():
            raise _NeedsDecoding
        return rows

    def keep(rows: Indices, origin: int | bytes | NDArray[np.uint8]) -> None:
        for position, at, size, mask in rows[:, [POSITION, ADDRESS, SIZE, SKIPPED]].tolist():
            data = os.pread(origin, size, at) if isinstance(origin, int) else bytes(origin[at : at + size])
            if len(data) != size:
                raise _NeedsDecoding
            found[position] = corners[position], mask, data

    wanted = places + firsts // lengths[axes]
    index = stored.tree.chunk_index(stored, wanted)
    if index is None:
        raise _NeedsDecoding
    rows = sound(index.look_up(wanted))
    if (rows[:, ADDRESS] > stored.file.size - rows[:, SIZE]).any():
        raise _NeedsDecoding
    stored.file.fetch(rows, keep, stored.name, settings)
    return [found[position] for position in sorted(found)]
