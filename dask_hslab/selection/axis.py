"""One axis of a selection: which indices, and in what order the user sees them."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from .patterns import Indices, Pattern, Runs, fingerprint, from_sorted, runs


@dataclass(frozen=True, slots=True, eq=False)
class Axis:
    """Readers fetch `pattern`; it is then shown backwards, or in the positions listed in `order`."""

    pattern: Pattern
    backwards: bool = False
    order: Indices | None = None

    @property
    def length(self) -> int:
        if self.order is not None:
            return len(self.order)
        return self.pattern.length

    @property
    def ascends(self) -> bool:
        """Whether the user sees the indices just as they are fetched."""
        return self.order is None and not self.backwards

    def listed(self) -> Indices:
        """Return the indices as the user sees them."""
        if self.order is not None:
            return self.pattern.at(self.order)
        if self.backwards:
            return self.pattern.listed()[::-1]
        return self.pattern.listed()

    def at(self, positions: Indices) -> Indices:
        """Return the index that the user sees at each position."""
        if self.order is not None:
            return self.pattern.at(self.order[positions])
        if self.backwards:
            return self.pattern.at(self.length - 1 - positions)
        return self.pattern.at(positions)

    def as_slice(self) -> slice | None:
        """Return the slice that shows the same indices, if there is one."""
        pattern = self.pattern
        if self.order is not None or not isinstance(pattern, Runs) or pattern.block != 1:
            return None
        if not self.backwards or not pattern.length:
            return slice(pattern.first, pattern.last + 1, pattern.stride)
        stop = pattern.first - 1 if pattern.first else None
        return slice(pattern.last, stop, -pattern.stride)

    def take(self, positions: Axis) -> Axis:
        """Compose with a selection that `parse_axis` made for this axis's length."""
        if self.order is not None:
            return from_indices(self.pattern.at(self.order[positions.listed()]))
        if self.backwards:
            positions = positions._mirrored(self.length)
        return Axis(self.pattern.take(positions.pattern), positions.backwards, positions.order)

    def window(self, start: int, stop: int) -> Axis:
        """Return what is shown at the positions `start` to `stop`."""
        return self.take(Axis(runs(start, stop - start)))

    def _mirrored(self, size: int) -> Axis:
        """Return the same selection, counted from the other end of an axis of length `size`."""
        pattern = self.pattern
        if self.order is not None or not isinstance(pattern, Runs):
            return from_indices(size - 1 - self.listed())
        phase = -(pattern.length + pattern.phase) % pattern.block
        mirror = runs(size - 1 - pattern.last, pattern.length, pattern.stride, pattern.block, phase)
        return Axis(mirror, not self.backwards)

    def __repr__(self) -> str:
        if self.order is not None:
            return f"Axis({self.pattern}, {fingerprint(self.order)})"
        return f"Axis({self.pattern}, {self.backwards})"


def from_indices(indices: Indices) -> Axis:
    """Return the axis that shows `indices`, in any order and with repeats."""
    steps = np.diff(indices)
    if (steps > 0).all():
        return Axis(from_sorted(indices))
    if (steps < 0).all():
        return Axis(from_sorted(indices[::-1].copy()), backwards=True)
    distinct, order = np.unique(indices, return_inverse=True)
    return Axis(from_sorted(distinct), order=order)


def parse_axis(key: Any, size: int, number: int) -> tuple[Axis, bool]:
    """Interpret `key` on axis `number` of length `size`. Also return whether the axis remains."""
    if isinstance(key, slice):
        picked = range(size)[key]
        backwards = picked.step < 0
        if backwards:
            picked = picked[::-1]
        return Axis(runs(picked.start, len(picked), picked.step), backwards), True
    h5py = sys.modules.get("h5py")  # slow to import, and whoever has a MultiBlockSlice has done so
    if h5py is not None and isinstance(key, h5py.MultiBlockSlice):
        try:
            start, stride, count, block = key.indices(size)
        except ValueError as error:
            raise IndexError(f"{key} does not fit axis {number} {_valid_range(size)}: {error}") from None
        return Axis(runs(start, count * block, stride, block)), True
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        index = checked_index(operator.index(key), size, number)
        return Axis(Runs(index, 1)), False
    return _parse_array(key, size, number)


def _parse_array(key: Any, size: int, number: int) -> tuple[Axis, bool]:
    array = np.asanyarray(key)
    if np.ma.is_masked(array):
        raise IndexError(f"the index for axis {number} has masked elements; fill or drop them first")
    array = np.asarray(array)
    if array.dtype.kind == "b" and array.ndim == 1:
        if len(array) != size:
            raise IndexError(f"a boolean index of length {len(array)} is on axis {number} of length {size}")
        return Axis(from_sorted(np.flatnonzero(array))), True
    if array.shape == (0,):
        return Axis(Runs(0, 0)), True
    if array.dtype.kind not in "iu" or array.ndim > 1:
        shown = repr(key) if array.ndim == 0 else f"a {array.ndim}-D array of {array.dtype}"
        raise IndexError(
            f"cannot index axis {number} with {shown}; use an integer, a slice, a MultiBlockSlice, "
            "a list of integers, a boolean vector or ..."
        )
    if array.ndim == 0:
        return parse_axis(int(array), size, number)
    return from_indices(checked_indices(array, size, number)), True


def checked_index(index: int, size: int, number: int) -> int:
    """Return an index on axis `number`, counted from the start."""
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {number} {_valid_range(size)}")
    return index % size


def checked_indices(key: Any, size: int, number: int) -> Indices:
    """Like `checked_index`, for an array of any shape."""
    array = np.asarray(key)
    if np.ma.is_masked(key) or (array.size and array.dtype.kind not in "iu"):
        raise IndexError(f"the indices for axis {number} must be integers, and none may be masked")
    if array.size:
        checked_index(int(array.min()), size, number)
        checked_index(int(array.max()), size, number)
    indices = array.astype(np.int64)
    indices[indices < 0] += size
    return indices


def _valid_range(size: int) -> str:
    if not size:
        return "of length 0"
    return f"of length {size} (valid: 0 to {size - 1}, or -{size} to -1)"
