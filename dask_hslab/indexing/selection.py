"""A selection of all axes, into which any chain of indexing and transposing folds."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .axis import Axis, parse_axis
from .patterns import Pattern, Runs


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
        return tuple(self.axes[stored].length for stored in self.shown)

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        """What a reader has to fetch, for each stored axis."""
        return tuple(axis.pattern for axis in self.axes)

    def index(self, key: Any) -> Selection:
        """Apply an outer index to the shown axes."""
        axes, shown = list(self.axes), []
        for number, (stored, item) in enumerate(zip(self.shown, self._expand(key), strict=True)):
            whole, remains = range(axes[stored].length), True
            if not (isinstance(item, slice) and whole[item] == whole):  # as on most axes of most blocks
                positions, remains = parse_axis(item, len(whole), number)
                axes[stored] = axes[stored].take(positions)
            if remains:
                shown.append(stored)
        return Selection(tuple(axes), tuple(shown))

    def _expand(self, key: Any) -> list[Any]:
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
        key: list[Any] = []
        for stored, axis in enumerate(self.axes):
            if axis.order is not None:
                fetched = fetched.take(axis.order, axis=stored)
            key.append(slice(None, None, -1 if axis.backwards else 1) if stored in self.shown else 0)
        remaining = sorted(self.shown)
        return fetched[(*key, ...)].transpose([remaining.index(stored) for stored in self.shown])
