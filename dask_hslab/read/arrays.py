"""A dask array that is still a view of files, so that xarray can cut and join it without making a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from types import MemberDescriptorType
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from ..cf.conversion import Conversion
from ..hints import Settings
from ..manifest.concatenation import concatenated
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived
from ..selection.axis import Axis
from ..selection.blocks import Grid
from ..selection.chunks import touched
from ..selection.destination import Destination
from ..selection.patterns import Pattern
from ..selection.selection import Selection
from .graph import to_dask
from .view import View


def manifest_array(view: View) -> Any:
    """Under query planning, dask's arrays are of another class, which keeps no view."""
    return ManifestArray(view) if da.Array is da.core.Array else to_dask(view, "auto")


class _LateGraph(HighLevelGraph):
    """An array's graph, which is made when it is first looked into."""

    def __init__(self, graph: Callable[[], HighLevelGraph]) -> None:
        self._make = graph

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return HighLevelGraph, (self.layers, self.dependencies)


class ManifestArray(da.core.Array):
    """Slicing, transposing, new axes and concatenation give another view. All else is left to dask."""

    _view: View

    def __new__(cls, view: View) -> ManifestArray:
        self = object.__new__(cls)
        self._view = view
        return self

    @cached_property
    def _plain(self) -> da.Array:
        return to_dask(self._view, "auto")

    def __getattr__(self, name: str) -> Any:
        """dask's own fields are unset until something is assigned to elements. They are the plain array's."""
        if not isinstance(vars(da.core.Array).get(name), MemberDescriptorType):
            raise AttributeError(f"'Array' object has no attribute {name!r}")
        if name == "_meta":  # xarray asks what its blocks are
            return np.empty((0,) * self.ndim, self.dtype)
        return getattr(self._plain, name)

    @property
    def shown(self) -> View | None:
        """The view that gives its values, unless some were assigned."""
        return None if "_plain" in vars(self) and self.name != self._plain.name else self._view

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.dtype

    def __dask_graph__(self) -> Any:
        """xarray asks every array for its graph, only to see whether it has one."""
        return self.dask if "_plain" in vars(self) else _LateGraph(lambda: self._plain.dask)

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        lists = [item for item in items if isinstance(item, np.ndarray) and item.ndim == 1]
        numbers = [item for item in items if isinstance(item, int | np.integer)]
        others = [item for item in items if item is None or item is ... or isinstance(item, slice)]
        # Beside another list or an integer, NumPy does not index a list's axis on its own.
        is_outer = len(lists) + len(numbers) + len(others) == len(items) and len(lists) + bool(numbers) < 2
        if not (view := self.shown) or not is_outer:
            return super().__getitem__(key)  # type: ignore[no-untyped-call]
        view = view.index(tuple(item for item in items if item is not None))
        kept = [item for item in items if not isinstance(item, int | np.integer)]
        spanned = len(view.shape) - sum(item is not None and item is not ... for item in kept)
        axes = [each for item in kept for each in ([...] * spanned if item is ... else [item])]
        for axis in (axis for axis, item in enumerate(axes) if item is None):
            view = _joined([view], axis, stack=True)
        return ManifestArray(view)

    def transpose(self, *axes: Any) -> Any:
        order = axes[0] if len(axes) == 1 and np.ndim(axes[0]) else axes or None
        view = self.shown
        return ManifestArray(view.transpose(order)) if view else super().transpose(*axes)  # type: ignore[no-untyped-call]

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self if dtype == self.dtype else super().astype(dtype, **options)  # type: ignore[no-untyped-call]

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.broadcast_to and self.shown and len(arguments) == 2:
            added = len(arguments[1]) - self.ndim if isinstance(arguments[1], tuple) else -1
            if added >= 0 and arguments[1] == (1,) * added + self.shape:
                return self[(None,) * added]
        if function in (np.concatenate, np.stack) and options.keys() <= {"axis"}:
            stack, axis = function is np.stack, (*arguments[1:], options.get("axis", 0))[0]
            views = [each.shown if isinstance(each, ManifestArray) else None for each in arguments[0]]
            if all(views) and axis is not None:
                axis, shown = normalize_axis_index(axis, self.ndim + stack), list(filter(None, views))
                if (
                    len({(each.dtype, each.shape[:axis], each.shape[axis + 1 - stack :]) for each in shown})
                    == 1
                ):
                    return ManifestArray(_joined(shown, axis, stack))
        plain = [da.core.Array if issubclass(each, ManifestArray) else each for each in types]
        return da.core.Array.__array_function__(self, function, plain, arguments, options)


def _joined(views: Sequence[View], axis: int, stack: bool) -> View:
    source, first = concatenated(list(map(_Shown, views)), axis, stack), views[0]
    whole = Selection.everything(source.shape)
    return View(source, whole, Conversion.unchanged(source.dtype), first.settings, first.subject)


class _Shown(Derived):
    """What a view shows, as a source."""

    def __init__(self, view: View) -> None:
        self._view, self.shape, self.dtype = view, view.shape, view.dtype

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return self._view.source.leaves

    @property
    def token(self) -> str:
        return self._view.token

    def grid(self, axis: int) -> Grid:
        stored = self._view.selection.shown[axis]
        taken, grid = self._view.selection.axes[stored], self._view.source.grid(stored)
        if taken.order is not None or not taken.length:
            return Grid(max(taken.length, 1))
        if (
            isinstance(grid.chunks, int)
            and taken.pattern.contiguous
            and not taken.backwards
            and not taken.pattern.first % grid.chunks
        ):
            return Grid(grid.chunks)
        bounds = touched(taken.pattern, grid.chunks).bounds
        return (
            Grid(taken.length)
            if len(bounds) == 2
            else Grid(taken.length - bounds[::-1] if taken.backwards else bounds)
        )

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        return self._part(patterns).read_block()

    def read_into(self, destination: Destination, settings: Settings) -> None:
        part = self._part(destination.patterns)
        if (fetched := part.selection.as_fetched(destination.out)) is None:
            destination.out[...] = part.read_block()
        else:
            part.fill(Destination(part.selection.patterns, fetched))

    def _part(self, patterns: Sequence[Pattern]) -> View:
        axes, shown = list(self._view.selection.axes), self._view.selection.shown
        for stored, pattern in zip(shown, patterns, strict=True):
            axes[stored] = axes[stored].take(Axis(pattern))
        return replace(self._view, selection=Selection(tuple(axes), shown))
