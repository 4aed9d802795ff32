"""Choosing the dask blocks of a selection, so that no storage chunk is decoded twice."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .axis import Axis, parse_axis
from .chunks import touched
from .patterns import Indices
from .selection import Selection

Sizes = tuple[int, ...]

# Below this, scheduling a block costs more than sharing its work between cores saves.
SMALLEST_SHARE = 2 * 2**20
BLOCKS_PER_CORE = 4
# A shuffled list revisits chunks in every block that it is cut into, so its blocks may be larger.
_SHUFFLED_ALLOWANCE = 4
MOST_CHUNKS = 2**20
# Blocks may be so many times as large as they should if that makes them equal, and so many times as small
# if they then divide the files. A year has five blocks of 73 days.
_LARGER_IF_EQUAL = 4
_SMALLER_IF_DIVIDING = 5
_PERIODS_TRIED = 64


class Grid(NamedTuple):
    """Where one stored axis may be cut: every `chunks` indices, or at those borders. `seams` part files."""

    chunks: int | Indices
    seams: Indices | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """What a block should cost. With `whole_chunks`, touching a chunk costs all of its bytes.

    Blocks may have `leeway` times the `block_size`, where only that makes them equal.
    """

    block_size: int
    cores: int
    itemsize: int
    whole_chunks: bool
    leeway: int = 1


def common_grid(grids: Sequence[Grid], length: int) -> Grid:
    """Return where an axis of this length may be cut by all the grids. The seams are the first one's."""
    chunks, seams = grids[0]
    for other in grids[1:]:
        if isinstance(chunks, int):
            if isinstance(other.chunks, int):
                chunks = math.lcm(chunks, other.chunks)
            else:
                chunks = _multiples_among(other.chunks, chunks, length)
        elif isinstance(other.chunks, int):
            chunks = _multiples_among(chunks, other.chunks, length)
        elif not np.array_equal(chunks, other.chunks):
            chunks = np.intersect1d(chunks, other.chunks)
    return Grid(chunks, seams)


def _multiples_among(borders: Indices, step: int, length: int) -> Indices:
    kept: Indices = borders[(borders % step == 0) | (borders == length)]
    return kept


def borders_of(sizes: Sizes | Indices) -> Indices:
    """Return where each block begins, and where the last one ends."""
    borders = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=borders[1:])
    return borders


def sizes_between(borders: Indices) -> Sizes:
    return tuple((borders[1:] - borders[:-1]).tolist())


def equal_sizes(length: int, size: int) -> Sizes:
    """Return blocks of `size`, and a shorter one for the rest."""
    if length <= size:
        return (length,)
    count, rest = divmod(length, size)
    sizes = (size,) * count
    if rest:
        sizes += (rest,)
    return sizes


def sizes_after(sizes: Sizes, index: Any) -> Sizes:
    """Return the blocks of an axis after a slice or a list.

    A slice keeps their borders, as dask's own functions expect. Only the blocks and the index decide, so
    variables that agreed on their blocks still do.
    """
    if not isinstance(index, slice):
        length = np.count_nonzero(index) if index.dtype.kind == "b" else len(index)
        return equal_sizes(int(length), max(sizes))
    if index == slice(None):
        return sizes
    axis, _ = parse_axis(index, sum(sizes), 0)
    if len(sizes) == 1 or not axis.length:
        return (axis.length,)
    ascending = sizes_between(np.unique(axis.pattern.rank(borders_of(sizes))))
    if axis.backwards:
        return ascending[::-1]
    return ascending


class _PossibleCuts(NamedTuple):
    """The positions at which an axis may be cut, with the cost in elements up to each."""

    positions: Indices
    costs: Indices
    seams: Indices | None  # the numbers of the cuts at which files meet


def _cuts(axis: Axis, grid: Grid, whole_chunks: bool) -> _PossibleCuts:
    pattern = axis.pattern
    chunks = grid.chunks
    if isinstance(chunks, int):
        # Several chunks count as one where there are too many to list.
        most_touched = min((pattern.last - pattern.first) // chunks, pattern.length)
        chunks *= 1 + most_touched // MOST_CHUNKS
    numbers, positions = touched(pattern, chunks)
    if not whole_chunks:
        costs = positions
    elif isinstance(chunks, int):
        costs = np.arange(len(positions)) * chunks
    else:
        costs = np.append(0, np.diff(chunks)[numbers].cumsum())
    seams = None
    if grid.seams is not None:
        seams = np.unique(positions.searchsorted(pattern.rank(grid.seams)))
    if axis.backwards:
        positions = positions[-1] - positions[::-1]
        costs = costs[-1] - costs[::-1]
        if seams is not None:
            seams = len(numbers) - seams[::-1]
    return _PossibleCuts(positions, costs, seams)


def _group(cuts: _PossibleCuts, allowance: float, utmost: float) -> tuple[Sizes, float]:
    """Return block sizes that keep within `allowance` where a chunk does, and the cost of the dearest.

    They are equal but for the last, as Zarr needs, if that is possible within `utmost`.
    """
    positions, costs, seams = cuts
    chunks = len(positions) - 1
    if chunks == 1 or allowance >= costs[-1]:
        return (int(positions[-1]),), float(costs[-1])
    if period := _period(cuts, utmost):
        size = _equal_size(cuts, period, allowance)
        chosen = np.append(positions.searchsorted(np.arange(0, positions[-1], size)), chunks)
    elif seams is None:
        per_block = _balanced(chunks, int(allowance * chunks / costs[-1]))
        chosen = np.append(np.arange(0, chunks, per_block), chunks)
    else:
        chosen = np.array(_follow_seams(costs, seams, allowance))
    return sizes_between(positions[chosen]), float(np.diff(costs[chosen]).max())


def _period(cuts: _PossibleCuts, utmost: float) -> int | None:
    """Return the least size of equal blocks that cut no chunk: that of a few chunks, or of a few files."""
    positions, costs, seams = cuts
    ends = np.arange(1, min(len(positions), _PERIODS_TRIED))
    if seams is not None:
        ends = np.union1d(ends, seams[1:_PERIODS_TRIED])
    affordable = costs[ends] <= max(utmost, costs[1])
    sizes = positions[ends[affordable]]
    length = int(positions[-1])
    # A look at the last cut rules out most sizes.
    last_cuts = (length - 1) // sizes * sizes
    promising = positions[positions.searchsorted(last_cuts)] == last_cuts
    for size in sizes[promising].tolist():
        if length > size * len(positions):  # more blocks than chunks
            continue
        wanted = np.arange(0, length, size)
        if np.array_equal(positions[positions.searchsorted(wanted)], wanted):
            return int(size)
    return None


def _equal_size(cuts: _PossibleCuts, period: int, allowance: float) -> int:
    """Return a multiple of `period` within the allowance: whole files or an even part of one, if it can."""
    positions, costs, seams = cuts
    length = int(positions[-1])
    ends = np.append(positions.searchsorted(np.arange(0, length, period)), len(positions) - 1)
    dearest_period = np.diff(costs[ends]).max()
    most = period * max(1, int(allowance / dearest_period))
    file_length = 0
    if seams is not None:
        file_length = int(np.gcd.reduce(positions[seams[:-1]]))
    if file_length and file_length % period == 0:
        if file_length <= most:
            period = file_length
        else:
            fewest_parts = math.ceil(file_length / most)
            most_parts = file_length * _SMALLER_IF_DIVIDING // most
            for parts in range(fewest_parts, most_parts + 1):
                if file_length % (parts * period) == 0:
                    return file_length // parts
    return period * _balanced(math.ceil(length / period), most // period)


def _balanced(count: int, most: int) -> int:
    """Return how many of `count` things to put in a block, so that the last is not much smaller."""
    return math.ceil(count / math.ceil(count / max(most, 1)))


def _follow_seams(costs: Indices, seams: Indices, allowance: float) -> list[int]:
    """Choose cuts so that a block is either a part of one file or several whole files."""
    chosen = [0]
    at_seam = True
    while chosen[-1] < len(costs) - 1:
        start = chosen[-1]
        affordable = int(costs.searchsorted(costs[start] + int(allowance), "right")) - 1
        reach = max(start + 1, affordable)
        low, high = seams.searchsorted((start, reach), "right")
        if low == high:  # no file ends within reach
            chosen.append(reach)
        elif at_seam:  # as many whole files as fit
            chosen.append(int(seams[high - 1]))
        else:  # the rest of this file
            chosen.append(int(seams[low]))
        at_seam = low < high
    return chosen


def auto_sizes(
    axes: Sequence[Axis], grids: Sequence[Grid], budget: Budget, fixed: dict[int, Sizes]
) -> list[Sizes]:
    """Return the block sizes along each stored axis, given those that the user `fixed`."""
    sizes = [fixed.get(stored, (axis.length,)) for stored, axis in enumerate(axes)]
    if any(axis.length == 0 for axis in axes):
        return sizes
    cuts = [_cuts(axis, grid, budget.whole_chunks) for axis, grid in zip(axes, grids, strict=True)]
    totals = [max(int(cut.costs[-1]), axis.length) for cut, axis in zip(cuts, axes, strict=True)]
    # What a block should cost, and what it may cost if that makes blocks equal, both in elements.
    share = math.prod(totals) * budget.itemsize / (budget.cores * BLOCKS_PER_CORE)
    target = min(budget.block_size, max(share, SMALLEST_SHARE)) / budget.itemsize
    utmost = min(_LARGER_IF_EQUAL * target, budget.leeway * budget.block_size / budget.itemsize)

    # Each axis starts at the least that it can cost, and grows from the last axis to the first.
    costs = [total / (len(cut.positions) - 1) for total, cut in zip(totals, cuts, strict=True)]
    shuffled = [stored for stored, axis in enumerate(axes) if axis.order is not None and stored not in fixed]
    for stored in (*fixed, *shuffled):
        costs[stored] = max(costs[stored], totals[stored] * max(sizes[stored]) / axes[stored].length)
    for stored in reversed(range(len(axes))):
        if stored not in fixed and stored not in shuffled:
            across = math.prod(costs) / costs[stored]
            sizes[stored], costs[stored] = _group(cuts[stored], target / across, utmost / across)
    for stored in shuffled:
        block_bytes = math.prod(max(along) for along in sizes) * budget.itemsize
        length = axes[stored].length
        count = math.ceil(block_bytes / (budget.block_size * _SHUFFLED_ALLOWANCE))
        sizes[stored] = equal_sizes(length, math.ceil(length / count))
    return sizes


def read_request(chunks: Any, selection: Selection) -> tuple[dict[int, Sizes], int | None]:
    """Interpret dask's `chunks`: the sizes it fixes, by stored axis, and the byte limit it gives, if any."""
    from dask.utils import parse_bytes  # a plain read starts sooner without dask

    shape = selection.shape
    try:
        specs = _per_axis(chunks, len(shape))
        limits = {parse_bytes(spec) for spec in specs if isinstance(spec, str) and spec != "auto"}
        if len(limits) > 1 or min(limits, default=1) < 1:
            raise ValueError("give one positive size in bytes")
        fixed = {}
        for stored, spec, length in zip(selection.shown, specs, shape, strict=True):
            if not isinstance(spec, str):
                fixed[stored] = explicit_sizes(spec, length)
    except (TypeError, ValueError, ZeroDivisionError, OverflowError) as error:
        raise ValueError(f"chunks={chunks!r} does not fit the shape {shape}: {error}") from None
    return fixed, min(limits, default=None)


def spans_of(sizes: Sizes) -> Iterator[tuple[int, int]]:
    """Return the start and the stop of each block."""
    return itertools.pairwise(itertools.accumulate(sizes, initial=0))


def is_automatic(chunks: Any) -> bool:
    """Tell whether dask's `chunks` fixes no size."""
    if isinstance(chunks, tuple | list):
        return all(isinstance(spec, str) for spec in chunks)
    return isinstance(chunks, str)


def _per_axis(chunks: Any, ndim: int) -> list[Any]:
    """Return what dask's `chunks` says of each axis."""
    if isinstance(chunks, dict):
        for number in chunks:
            if number not in range(-ndim, ndim):
                raise ValueError(f"there is no axis {number!r}")
        return [chunks.get(number, chunks.get(number - ndim)) for number in range(ndim)]
    if chunks is None:
        raise ValueError('use "auto", or -1 for one block')
    if not isinstance(chunks, tuple | list | np.ndarray):
        return [chunks] * ndim
    if ndim == 1 and len(chunks) > 1 and all(np.ndim(size) == 0 for size in chunks):
        return [tuple(chunks)]
    if len(chunks) != ndim:
        raise ValueError(f"it has {len(chunks)} entries for {ndim} axes")
    return list(chunks)


def explicit_sizes(spec: Any, length: int) -> Sizes:
    """Interpret what dask's `chunks` says of one axis."""
    from dask.array.core import normalize_chunks  # slow to import, and a copy needs none of it

    if spec is not None and np.ndim(spec) == 0 and not (spec == -1 or spec > 0 or spec == length):
        raise ValueError("block sizes are positive, or -1 for a whole axis")
    (sizes,) = normalize_chunks((spec,), (length,))
    if sum(sizes) != length or min(sizes) < 0:
        raise ValueError("block sizes are whole numbers that add up to the length")
    return tuple(sizes)
