"""What reading a view in blocks takes: the storage chunks that are decoded, and how often."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..kernel.filters import slow_filter_note
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Missing, Mosaic, Reshaped, Source
from ..selection._tables import combinations
from ..selection.chunks import count_touched, touched
from ..selection.patterns import Indices, Pattern
from ..selection.selection import Selection
from .fields import Fields
from .points import Points
from .view import View

_MOST_LOOKED_UP = 2**16  # for more chunks, all are listed
_NO_CUTS = np.zeros(0, np.int64)


class Cost(NamedTuple):
    total: int  # storage chunks in all
    touched: int
    decodes: int
    size: int  # bytes decoded
    notes: list[str]


class _DatasetRead(NamedTuple):
    """`cuts` are the ascending positions in each pattern at which a new block begins."""

    stored: StoredDataset
    patterns: Sequence[Pattern]
    cuts: Sequence[Indices]
    share: float = 1  # of the chunks at `patterns`, where points touch only some


def cost_of(view: View, borders: Sequence[Indices]) -> Cost:
    """Return the cost of reading in blocks with these borders along each shown axis."""
    patterns = view.selection.patterns
    written = 0
    unwritten = 0
    notes: dict[str | None, None] = {}
    for read in _dataset_reads(view.source, patterns, [_NO_CUTS] * len(patterns)):
        if read.stored.chunks:
            found = _count_decodes(read)
            written += found
            unwritten += _count_chunks(read) - found
            notes[slow_filter_note(read.stored.filters)] = None
    if unwritten:
        notes[f"{unwritten} of the touched chunks were never written, and read as the fill value"] = None

    decodes = 0
    size = 0
    for patterns, cuts in _block_groups(view.selection, borders):
        for read in _dataset_reads(view.source, patterns, cuts):
            stored = read.stored
            if stored.chunks:
                count = _count_decodes(read)
                decodes += count
                size += count * math.prod(stored.chunks) * stored.stored_itemsize
            else:
                size += _count_elements(read) * stored.stored_itemsize
    return Cost(
        total=_count_all_chunks(view.source),
        touched=written + unwritten,
        decodes=decodes,
        size=size,
        notes=[note for note in notes if note],
    )


def _count_all_chunks(source: Source) -> int:
    """Count the storage chunks of a source. Of joined files, `leaves` has only one of each kind."""
    if isinstance(source, Fields | Points):
        return _count_all_chunks(source.source)
    if not isinstance(source, Mosaic) or source.outline is None:
        return sum(math.prod(leaf.chunk_counts) for leaf in source.leaves if leaf.chunks)
    outline = source.outline
    in_samples = [_count_all_chunks(sample) for sample in outline.samples]
    shapes = np.delete(outline.lengths, outline.new_axes, axis=1).tolist()
    total = 0
    for number, sample in enumerate(outline.sample_of_each()):
        if tuple(shapes[number]) == outline.samples[sample].shape:
            total += in_samples[sample]
        else:
            total += _count_all_chunks(outline.source_of(number))
    return total


def _block_groups(
    selection: Selection, borders: Sequence[Indices]
) -> Iterator[tuple[tuple[Pattern, ...], tuple[Indices, ...]]]:
    """Yield patterns, with the positions at which blocks cut them. A shuffled list has one for each block."""
    options = []
    for stored, axis in enumerate(selection.axes):
        along = _NO_CUTS
        if stored in selection.shown:
            along = borders[selection.shown.index(stored)]
        if axis.order is None:
            if axis.backwards:
                along = axis.length - along
            options.append([(axis.pattern, np.unique(along))])
        else:
            spans = itertools.pairwise(along.tolist())
            options.append([(axis.window(*span).pattern, _NO_CUTS) for span in spans])
    for chosen in itertools.product(*options):
        yield tuple(pattern for pattern, _ in chosen), tuple(cuts for _, cuts in chosen)


def _dataset_reads(
    source: Source | Missing | Reshaped, patterns: Sequence[Pattern], cuts: Sequence[Indices]
) -> Iterator[_DatasetRead]:
    """Follow a read down to the stored datasets that it reaches."""
    if isinstance(source, Missing) or not all(pattern.length for pattern in patterns):
        return
    if isinstance(source, StoredDataset):
        yield _DatasetRead(source, patterns, cuts)
    elif isinstance(source, Reshaped):
        enclosing = source.selection.patterns
        yield from _dataset_reads(source.source, enclosing, [_NO_CUTS] * len(enclosing))
    elif isinstance(source, Mosaic):
        for tile, positions, selection in source.tile_reads(patterns):
            inner = [_NO_CUTS] * len(selection)
            for axis, partner in enumerate(tile.axes):
                if partner is not None:
                    low, high = cuts[axis].searchsorted((positions[axis].first, positions[axis].last + 1))
                    inner[partner] = np.unique(positions[axis].rank(cuts[axis][low:high]))
            yield from _dataset_reads(tile.source, selection, inner)
    elif isinstance(source, Fields):
        rank = len(source.source.shape)
        yield from _dataset_reads(source.source, patterns[:rank], cuts[:rank])
    elif isinstance(source, Points):
        yield from _point_reads(source, patterns, cuts)
    else:
        for inner_source in source.inputs:
            yield from _dataset_reads(inner_source, patterns, cuts)


def _point_reads(
    points: Points, patterns: Sequence[Pattern], cuts: Sequence[Indices]
) -> Iterator[_DatasetRead]:
    enclosing, share = points.enclosing(patterns)
    inner = list(cuts[points.point_rank :])
    for axis in points.axes:
        inner.insert(axis, _NO_CUTS)
    for read in _dataset_reads(points.source, enclosing, inner):
        yield read._replace(share=share)


def _count_elements(read: _DatasetRead) -> int:
    return round(read.share * math.prod(pattern.length for pattern in read.patterns))


def _count_chunks(read: _DatasetRead) -> int:
    return round(read.share * math.prod(map(count_touched, read.patterns, read.stored.effective_chunks)))


def _count_decodes(read: _DatasetRead) -> int:
    """Count a chunk once for each block that meets it, and not at all if it is known to be unwritten."""
    stored = read.stored
    axes = list(zip(read.patterns, stored.effective_chunks, read.cuts, strict=True))
    wanted = None
    if math.prod(map(count_touched, read.patterns, stored.effective_chunks)) <= _MOST_LOOKED_UP:
        wanted = combinations([touched(pattern, length).numbers for pattern, length, _ in axes])
    index = None
    if not stored.file.fallback_reason:
        index = stored.tree.chunk_index(stored, wanted)
    if index is None or len(index.numbers) == math.prod(index.grid):
        count = 1
        for pattern, length, cuts in axes:
            numbers = touched(pattern, length).numbers
            count *= int(_blocks_meeting(numbers, pattern, length, cuts).sum())
        return round(read.share * count)
    written = np.unravel_index(index.numbers, index.grid)
    meetings = [_blocks_meeting(numbers, *axis) for numbers, axis in zip(written, axes, strict=True)]
    return round(read.share * int(np.prod(meetings, axis=0).sum()))


def _blocks_meeting(numbers: Indices, pattern: Pattern, chunk_length: int, cuts: Indices) -> Indices:
    """Return for each of these chunks along an axis the number of blocks that take anything from it."""
    starts = pattern.rank(numbers * chunk_length)
    stops = pattern.rank((numbers + 1) * chunk_length)
    cuts_within = cuts.searchsorted(stops) - cuts.searchsorted(starts, "right")
    return np.where(stops > starts, cuts_within + 1, 0)
