"""A selection of all axes, into which any chain of indexing and transposing folds."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .axis import Axis, checked_indices, parse_axis
from .patterns import Indices, Pattern, Runs


def order_of_axes(arguments: tuple[Any, ...]) -> Iterable[int] | None:
    """Interpret the arguments of NumPy's `transpose`: several integers, one tuple of them, None or none."""
    if len(arguments) == 1 and isinstance(arguments[0], Iterable | None):
        return arguments[0]
    return arguments or None


@dataclass(frozen=True, slots=True)
class Selection:
    """`axes` has an entry for each stored axis; `shown` lists those in the result, in its order."""

    axes: tuple[Axis, ...]
    shown: tuple[int, ...]

    @classmethod
    def everything(cls, shape: tuple[int, ...]) -> Selection:
        return cls(tuple(Axis(Runs(0, size)) for size in shape), tuple(range(len(shape))))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([self.axes[stored].length for stored in self.shown])

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        """What a reader has to fetch, for each stored axis."""
        return tuple([axis.pattern for axis in self.axes])

    def is_everything(self, shape: tuple[int, ...]) -> bool:
        """Tell whether it shows all elements of this shape, in their order."""
        if self.shown != tuple(range(len(shape))):
            return False
        return self.shape == shape and all(axis.ascends for axis in self.axes)

    def index(self, key: Any) -> Selection:
        """Apply an outer index to the shown axes."""
        axes = list(self.axes)
        shown = []
        for number, (stored, item) in enumerate(zip(self.shown, self._expand(key), strict=True)):
            whole = range(axes[stored].length)
            if isinstance(item, slice) and whole[item] == whole:  # as on most axes of most blocks
                shown.append(stored)
                continue
            positions, remains = parse_axis(item, len(whole), number)
            axes[stored] = axes[stored].take(positions)
            if remains:
                shown.append(stored)
        return Selection(tuple(axes), tuple(shown))

    def with_axes(self, lengths: Sequence[int]) -> Selection:
        """Return the selection from a source that has further axes at its end, which are shown whole."""
        added = range(len(self.axes), len(self.axes) + len(lengths))
        return Selection(self.axes + Selection.everything(tuple(lengths)).axes, (*self.shown, *added))

    def points(self, key: Any) -> tuple[Selection, tuple[int, ...], Indices]:
        """Part a key of dask's `vindex` into its integers and slices, and its points.

        Return the selection by the former, the stored axes of the latter, and their indices along each.
        """
        items = self._expand(key)
        arrays = {}
        for number, (stored, item) in enumerate(zip(self.shown, items, strict=True)):
            if not isinstance(item, slice) and np.ndim(item):
                axis = self.axes[stored]
                arrays[stored] = axis.at(checked_indices(item, axis.length, number))
                items[number] = slice(None)
        if not arrays:
            raise IndexError("vindex needs an array of indices on at least one axis")
        axes = tuple(sorted(arrays))
        try:
            coordinates = np.array(np.broadcast_arrays(*(arrays[stored] for stored in axes)))
        except ValueError:
            shapes = " and ".join(str(array.shape) for array in arrays.values())
            raise IndexError(
                f"the arrays of indices have the shapes {shapes}, which do not broadcast"
            ) from None
        return self.index(tuple(items)), axes, coordinates

    def replacing(self, removed: Sequence[int], leading: Sequence[Axis]) -> Selection:
        """Return the selection from a source with `leading` axes in front, without those `removed`."""
        kept = [stored for stored in range(len(self.axes)) if stored not in removed]
        axes = list(leading) + [self.axes[stored] for stored in kept]
        shown = list(range(len(leading)))
        for stored in self.shown:
            if stored in kept:
                shown.append(len(leading) + kept.index(stored))
        return Selection(tuple(axes), tuple(shown))

    def _expand(self, key: Any) -> list[Any]:
        """Return an item for each shown axis."""
        items = list(key) if isinstance(key, tuple) else [key]
        dots = [place for place, item in enumerate(items) if item is Ellipsis]
        if len(dots) > 1:
            raise IndexError("an index can have only one ...")
        given = len(items) - len(dots)
        if given > len(self.shown):
            raise IndexError(f"too many indices: {given} for {len(self.shown)} axes")
        place = dots[0] if dots else len(items)
        items[place : place + 1] = [slice(None)] * (len(self.shown) - given)
        return items

    def transpose(self, order: Iterable[int] | None = None) -> Selection:
        """Permute the shown axes; by default, reverse them."""
        if order is None:
            return Selection(self.axes, self.shown[::-1])
        ndim = len(self.shown)
        problem = ValueError(f"transpose {order!r} is not a permutation of {ndim} axes")
        try:
            numbers = [operator.index(number) for number in order]
        except TypeError:
            raise problem from None
        if sorted(number + ndim if number < 0 else number for number in numbers) != list(range(ndim)):
            raise problem
        return Selection(self.axes, tuple(self.shown[number] for number in numbers))

    def arrange(self, fetched: NDArray[Any]) -> NDArray[Any]:
        """Turn the elements at `patterns` into the result: a view, unless a list was out of order."""
        for stored, axis in enumerate(self.axes):
            if axis.order is not None:
                fetched = fetched.take(axis.order, axis=stored)
            elif axis.backwards:
                fetched = np.flip(fetched, stored)
        remaining = sorted(self.shown)
        if len(remaining) < fetched.ndim:
            fetched = fetched.reshape([fetched.shape[stored] for stored in remaining])
        if remaining == list(self.shown):
            return fetched
        return fetched.transpose([remaining.index(stored) for stored in self.shown])

    def as_fetched(self, result: NDArray[Any]) -> NDArray[Any] | None:
        """Return the view of `result` that `arrange` turns into it, unless a list is out of order."""
        if any(axis.order is not None for axis in self.axes):
            return None
        key: list[slice | None] = []
        for stored, axis in enumerate(self.axes):
            if stored not in self.shown:
                key.append(None)
            elif axis.backwards:
                key.append(slice(None, None, -1))
            else:
                key.append(slice(None))
        in_stored_order = result.transpose(np.argsort(self.shown).tolist())
        return in_stored_order[(*key, ...)]
