"""The dask array of a reduction: tasks that tally batches, a tree that merges, and a task for each block."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.array.core import Array
from dask.base import tokenize
from dask.typing import Key
from numpy.typing import NDArray

from ..selection.patterns import Indices
from .pieces import Data, Region, Span, Supply, without_mask
from .planning import Band, Batch, BatchSize, plan_groups, plan_whole
from .tally import Reduction, Tally

_BAND_BYTES = 16 * 2**20  # of a tally that still fits the processor's last cache
_MERGED_AT_ONCE = 4
_FEWEST_TASKS = 8  # a constant, since the result must not depend on the number of cores
# A task takes so many values for each cell of its tally. It must hold all its blocks, but not a view's.
_VALUES_PER_CELL_OF_BLOCKS = 4
_VALUES_PER_CELL_OF_VIEWS = 16


def reduce(
    array: Array, reduction: Reduction, codes: Indices | None = None, weights: Array | None = None
) -> Array:
    """Return a statistic of an array that is not empty, over at least one axis.

    `codes` has the group of each step along the grouped axis, or -1. Groups count from 0, and none is empty.
    `weights` has the array's axes, each with its length or with the length 1.
    """
    if weights is not None:
        weights = _in_blocks_of(array, weights)
    return _ReductionGraph(Supply(array), reduction, codes, weights).array()


def _in_blocks_of(array: Array, weights: Array) -> Array:
    blocks = []
    for axis, sizes in enumerate(array.chunks):
        is_broadcast = weights.shape[axis] != array.shape[axis]
        blocks.append((1,) if is_broadcast else sizes)
    rechunked: Array = weights.rechunk(tuple(blocks))
    return rechunked


class _ReductionGraph:
    """Collects the tasks of one reduction. `kept` is always a block's number along each axis that is kept."""

    def __init__(
        self, supply: Supply, reduction: Reduction, codes: Indices | None, weights: Array | None
    ) -> None:
        self.supply = supply
        self.reduction = reduction
        self.codes = codes
        self.weights = weights
        self.blocks = supply.array.chunks
        self.kept_axes = [axis for axis in range(len(self.blocks)) if axis not in reduction.axes]
        # The reduced axis that is shared out in batches. The others go block by block.
        self.main_axis = reduction.axes[0]
        if reduction.grouped_axis is not None:
            self.main_axis = reduction.grouped_axis
        self.other_axes = [axis for axis in reduction.axes if axis != self.main_axis]
        self.token = tokenize(supply.array.name, repr(reduction), codes, getattr(weights, "name", None))
        self.name = f"{reduction.statistic.name}-{self.token}"
        self.tasks: dict[Key, Any] = {}

    def array(self) -> Array:
        bands = self._plan()
        for kept in self._block_numbers(self.kept_axes):
            self._add_result_blocks(kept, bands)

        blocks = {axis: self.blocks[axis] for axis in self.kept_axes}
        if self.reduction.grouped_axis is not None:
            blocks[self.main_axis] = tuple(len(band.groups) for band in bands)
        other_inputs = [] if self.weights is None else [self.weights]
        graph = self.supply.graph(self.name, self.tasks, other_inputs)
        meta = np.empty((0,) * len(blocks), self.reduction.statistic.result)
        return Array(graph, self.name, tuple(blocks[axis] for axis in sorted(blocks)), meta=meta)

    def _plan(self) -> list[Band]:
        """Share the main axis out in batches, each large enough to be worth its tally."""
        supply = self.supply
        axis = self.main_axis
        length = supply.array.shape[axis]
        block_count = len(self.blocks[axis])
        values_per_cell = _VALUES_PER_CELL_OF_BLOCKS if supply.view is None else _VALUES_PER_CELL_OF_VIEWS
        per_group = values_per_cell / self._largest_block(self.other_axes)
        most = length * (supply.array.npartitions // block_count) / _FEWEST_TASKS
        if self.codes is None:
            return plan_whole(supply.block_borders[axis], BatchSize(1, per_group, most))

        bytes_per_group = self.reduction.statistic.blank.nbytes * self._largest_block(self.kept_axes)
        groups_per_block = math.ceil((self.codes.max() + 1) / block_count)
        band_width = max(_BAND_BYTES // bytes_per_group, groups_per_block)
        least = 1 if supply.view is None else length / block_count
        size = BatchSize(least, per_group, most)
        return plan_groups(supply.finest_borders[axis], self.codes, band_width, size)

    def _largest_block(self, axes: Sequence[int]) -> int:
        return math.prod(max(self.blocks[axis]) for axis in axes)

    def _block_numbers(self, axes: Sequence[int]) -> Iterator[dict[int, int]]:
        """Yield each combination of blocks along some axes."""
        for numbers in itertools.product(*(range(len(self.blocks[axis])) for axis in axes)):
            yield dict(zip(axes, numbers, strict=True))

    def _add_result_blocks(self, kept: dict[int, int], bands: list[Band]) -> None:
        """Add all the tasks for one block of the axes that are kept."""
        width = len(bands[0].groups)
        tallies_by_band = defaultdict(list)
        for band in bands:
            if tallies := self._add_tallies(kept, band):
                key, groups = self._add_tree(kept, tallies)
                for number in np.unique(groups // width).tolist():
                    tallies_by_band[number].append(key)

        for number, band in enumerate(bands):
            index = dict(kept)
            if self.reduction.grouped_axis is not None:
                index[self.main_axis] = number
            key = (self.name, *_in_order(index))
            finish = partial(_finish, self._empty_tally(kept, band.groups))
            self.tasks[key] = (finish, tallies_by_band[number])

    def _add_tallies(self, kept: dict[int, int], band: Band) -> list[tuple[Key, Indices]]:
        """Return the key of each tally, and its groups."""
        tallies = []
        for batch in band.batches:
            for others in self._block_numbers(self.other_axes):
                numbers = kept | others | {self.main_axis: 0}
                spans = self.supply.spans(_in_order(numbers))
                if all(start < stop for axis, (start, stop) in enumerate(spans) if axis != self.main_axis):
                    key = self._add_tally(self._empty_tally(kept, batch.groups), spans, batch)
                    tallies.append((key, batch.groups))
        return tallies

    def _add_tally(self, empty: _EmptyTally, spans: list[Span], batch: Batch) -> Key:
        stretches = batch.stretches
        if self.weights is None:  # else each block has its own
            stretches = self.supply.joined(stretches)
        parts = []
        data_keys = []
        weight_keys = []
        for start, stop in stretches:
            spans[self.main_axis] = start, stop
            data_key, region = self.supply.region(spans)
            codes = None if self.codes is None else self.codes[start:stop]
            parts.append((region, codes))
            data_keys.append(data_key)
            weight_keys.append(self._weight_key(spans))
        return self._add_task("tally", (partial(_tally, empty, parts), data_keys, weight_keys))

    def _weight_key(self, spans: list[Span]) -> Key | None:
        if self.weights is None:
            return None
        along_axes = zip(self.supply.block_index(spans), self.weights.numblocks, strict=True)
        return (self.weights.name, *(number if count > 1 else 0 for number, count in along_axes))

    def _add_tree(self, kept: dict[int, int], tallies: list[tuple[Key, Indices]]) -> tuple[Key, Indices]:
        """Merge tallies into one, a few at a time. Return its key and its groups."""
        while len(tallies) > 1:
            merged = []
            for start in range(0, len(tallies), _MERGED_AT_ONCE):
                keys, groups = zip(*tallies[start : start + _MERGED_AT_ONCE], strict=True)
                union = np.unique(np.concatenate(groups))
                task = (partial(_merge, self._empty_tally(kept, union)), list(keys))
                merged.append((self._add_task("merge", task), union))
            tallies = merged
        return tallies[0]

    def _add_task(self, kind: str, task: tuple[Any, ...]) -> Key:
        key = (f"{kind}-{self.token}", len(self.tasks))
        self.tasks[key] = task
        return key

    def _empty_tally(self, kept: dict[int, int], groups: Indices) -> _EmptyTally:
        shape = [1] * len(self.blocks)
        shape[self.main_axis] = len(groups)
        for axis, number in kept.items():
            shape[axis] = self.blocks[axis][number]
        return _EmptyTally(self.reduction, tuple(shape), groups)


def _in_order(by_axis: dict[int, int]) -> list[int]:
    return [by_axis[axis] for axis in sorted(by_axis)]


@dataclass(frozen=True)
class _EmptyTally:
    """Stands for a tally in a graph, which must not hold its cells."""

    reduction: Reduction
    shape: tuple[int, ...]
    groups: Indices

    def make(self) -> Tally:
        return Tally(self.reduction, self.shape, self.groups)


def _tally(
    empty: _EmptyTally,
    parts: list[tuple[Region, Indices | None]],
    data: list[Data],
    weights: list[NDArray[Any] | None],
) -> Tally:
    """The task that adds up one batch. The lists have an item for each of its stretches."""
    tally = empty.make()
    for (region, codes), source, weight_block in zip(parts, data, weights, strict=True):
        for place, values in region.pieces(source):
            piece_codes = piece_weights = None
            if codes is not None and empty.reduction.grouped_axis is not None:
                piece_codes = codes[place[empty.reduction.grouped_axis]]
            if weight_block is not None:
                piece_weights = _weights_at(place, weight_block)
            corner = [span.start for span in place]
            tally.add(without_mask(values), corner, piece_codes, piece_weights)
    return tally


def _weights_at(place: Sequence[slice], weights: NDArray[Any]) -> NDArray[Any]:
    """Return the weights of a piece of a block. Along an axis of length 1, they hold for every piece."""
    key = [span if size > 1 else slice(1) for span, size in zip(place, weights.shape, strict=True)]
    return weights[tuple(key)]


def _merge(empty: _EmptyTally, tallies: list[Tally]) -> Tally:
    """No tally that a task is given may change: a cluster can run the task again."""
    if len(tallies) == 1 and np.array_equal(tallies[0].groups, empty.groups):
        return tallies[0]
    merged = empty.make()
    for tally in tallies:
        merged.merge(tally)
    return merged


def _finish(empty: _EmptyTally, tallies: list[Tally]) -> NDArray[Any]:
    return _merge(empty, tallies).result()
