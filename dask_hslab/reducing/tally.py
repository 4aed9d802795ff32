"""The running totals of a statistic, and how arrays of any shape become the rows that the loop takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..selection.patterns import Indices
from .statistics import Statistic

# The offset of a step that is in no group. No other axis can make it positive.
_LEFT_OUT = -(2**62)


@dataclass(frozen=True)
class Reduction:
    """A statistic over some axes. One of them may be grouped, and then has an index for each group."""

    statistic: Statistic
    axes: tuple[int, ...]
    grouped_axis: int | None = None

    @property
    def dropped_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes if axis != self.grouped_axis)


class Tally:
    """A cell for each element of one block of the result.

    `shape` has all axes of the array, and is 1 along those that are dropped. `groups` are the numbers of
    the groups along the grouped axis, in ascending order.
    """

    def __init__(self, reduction: Reduction, shape: Sequence[int], groups: Indices) -> None:
        self.reduction = reduction
        self.shape = tuple(shape)
        self.groups = groups
        blank = reduction.statistic.blank
        self._cells = np.zeros((len(blank), math.prod(shape)), blank.dtype)
        if blank.any():
            self._cells[...] = blank[:, None]

    def __sizeof__(self) -> int:
        """A cluster asks, to decide what to move and what to spill."""
        return self._cells.nbytes

    def add(
        self,
        values: NDArray[Any],
        corner: Sequence[int],
        codes: Indices | None = None,
        weights: NDArray[Any] | None = None,
    ) -> None:
        """Add a piece of the array, which starts at `corner` of this block along the axes that are kept.

        `codes` has the group of each step along the grouped axis, or -1. `weights` broadcast to the values.
        """
        statistic = self.reduction.statistic
        first_in_row, to_one_cell = self._row_axes(values.shape)
        width = math.prod(values.shape[first_in_row:])
        rows = np.require(values, statistic.value_type, ["C", "A"]).reshape(-1, width)
        targets = self._targets(values.shape, corner, codes, first_in_row)
        if weights is None:
            statistic.loop().add(self._cells, rows, targets, to_one_cell)
            return

        outer_shape = weights.shape[:first_in_row]
        spread = np.broadcast_to(weights, outer_shape + values.shape[first_in_row:])
        table = np.require(spread, np.float64, ["C", "A"]).reshape(-1, width)
        numbers = np.arange(len(table)).reshape(outer_shape)
        weight_rows = np.broadcast_to(numbers, values.shape[:first_in_row]).flatten()
        statistic.loop().add(self._cells, rows, targets, to_one_cell, table, weight_rows)

    def merge(self, other: Tally) -> None:
        """Add what another tally of the same block has seen of this one's groups."""
        axis = self.reduction.grouped_axis
        first_in_row = 0 if axis is None else axis + 1
        codes = np.where(np.isin(other.groups, self.groups), other.groups, -1)
        targets = self._targets(other.shape, [0] * len(self.shape), codes, first_in_row)
        others = other._cells.reshape(len(other._cells), len(targets), -1)
        self.reduction.statistic.loop().merge(self._cells, others, targets)

    def result(self) -> NDArray[Any]:
        values = self.reduction.statistic.finish(self._cells)
        return values.reshape(self.shape).squeeze(self.reduction.dropped_axes)

    def counts(self) -> NDArray[Any]:
        """Return how many values each cell has seen. Extremes keep no count."""
        return self._cells[1].reshape(self.shape)  # type: ignore[no-any-return]

    def _row_axes(self, shape: tuple[int, ...]) -> tuple[int, bool]:
        """Return the first of the last axes that make a row, and whether a row goes to one cell.

        Otherwise its elements go to cells that follow each other.
        """
        dropped = self.reduction.dropped_axes
        first = len(shape)
        while first and self._stays_in_one_cell(first - 1, shape):
            first -= 1
        if math.prod(shape[first:]) > 1:
            return first, True

        while first:
            axis = first - 1
            if axis == self.reduction.grouped_axis or (axis in dropped and shape[axis] > 1):
                break
            if shape[first:] != self.shape[first:]:
                break
            first = axis
        return first, False

    def _stays_in_one_cell(self, axis: int, shape: tuple[int, ...]) -> bool:
        if axis == self.reduction.grouped_axis:
            return False
        return axis in self.reduction.axes or shape[axis] == 1

    def _targets(
        self, shape: tuple[int, ...], corner: Sequence[int], codes: Indices | None, first_in_row: int
    ) -> Indices:
        """Return the number of the first cell of each row."""
        targets = np.zeros(1, np.int64)
        for axis, length in enumerate(shape):
            stride = math.prod(self.shape[axis + 1 :])
            count = length if axis < first_in_row else 1
            if axis == self.reduction.grouped_axis:
                assert codes is not None
                offsets = np.where(codes < 0, _LEFT_OUT, self.groups.searchsorted(codes) * stride)
            elif axis in self.reduction.axes:
                offsets = np.zeros(count, np.int64)
            else:
                offsets = np.arange(corner[axis], corner[axis] + count) * stride
            targets = np.add.outer(targets, offsets).ravel()
        return targets
