"""A view as the lazy data of an xarray variable."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from ..read.view import View

Finish: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


def lazy_data(view: View, dtype: np.dtype[Any] | None = None, finish: Finish | None = None) -> Any:
    """Return data for `xr.Variable` that reads only what is indexed.

    `dtype` is what `finish` makes of the values. Without that it is another reading of the view's bytes,
    or for a masked view the floats that hold its NaN.
    """
    return _LazilyIndexed(_LazyArray(view, view.dtype if dtype is None else dtype, finish))


def view_of(variable: xr.Variable) -> View | None:
    """Return the view that gives a variable's values, or None if more is done to them, or they are loaded."""
    data = variable._data
    # open_dataset wraps an engine's array in these. Once loaded or assigned to, they hold NumPy's instead.
    while isinstance(data, indexing.MemoryCachedArray | indexing.CopyOnWriteArray):
        data = data.array
    if not isinstance(data, _LazilyIndexed):
        return None
    view: View = data.array.view
    if data.array.dtype != view.dtype or view.conversion.mask is True:
        return None
    is_whole = all(isinstance(item, slice) and item == slice(None) for item in data.key.tuple)
    return view if is_whole else view.index(data.key.tuple)


class _LazilyIndexed(indexing.LazilyIndexedArray):
    __slots__ = ()

    def transpose(self, order: Any) -> _LazilyIndexed:
        """xarray's own would index each element as a point, and cannot pick a single one afterwards."""
        array = self.array
        view = array.view.index(self.key.tuple).transpose(tuple(order))
        return _LazilyIndexed(_LazyArray(view, array.dtype, array.finish))


class _LazyArray(BackendArray):
    """A view as xarray indexes it. xarray has no masked arrays, so masked elements become NaN."""

    def __init__(self, view: View, dtype: np.dtype[Any], finish: Finish | None) -> None:
        self.view, self.shape, self.dtype, self.finish = view, view.shape, dtype, finish

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            values = _read_vectorized(self.view, key.tuple)
        else:
            values = self.view.index(key.tuple).read()
        if self.finish:
            return self.finish(values)
        if np.ma.isMaskedArray(values):
            return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values, self.dtype))
        return values if values.dtype == self.dtype else values.view(self.dtype)

    def __deepcopy__(self, memo: object) -> _LazyArray:
        return self


def _read_vectorized(view: View, key: Sequence[Any]) -> NDArray[Any]:
    """Read the elements at arrays that broadcast. The axes of any slices follow theirs.

    xarray turns slices into such arrays too. So an axis that varies on its own is indexed on its own, and
    only the others name points.
    """
    arrays = {axis: item for axis, item in enumerate(key) if not isinstance(item, slice)}
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    if 0 in shape:
        sliced = view.index(tuple(item if isinstance(item, slice) else [] for item in key)).shape
        return np.empty((*shape, *(n for axis, n in enumerate(sliced) if axis not in arrays)), view.dtype)
    arrays = {axis: _without_repeats(array) for axis, array in arrays.items()}
    varying = {axis: [n for n, size in enumerate(array.shape) if size > 1] for axis, array in arrays.items()}
    users = Counter(itertools.chain(*varying.values()))
    outer, points = list(key), []
    for axis, along in varying.items():
        if len(along) > 1 or (along and users[along[0]] > 1):
            outer[axis] = slice(None)
            points.append(axis)
        else:
            outer[axis] = arrays[axis].ravel() if along else arrays[axis].item()

    # For each axis of what is read, the axis of the result that it is.
    places = sorted({place for axis in points for place in varying[axis]})
    lengths = [shape[place] if place in places else 1 for place in range(len(shape))]
    behind = itertools.count(len(shape))
    kept = [axis for axis in range(len(key)) if varying.get(axis) != []]
    view = view.index(tuple(outer))
    if points:
        spread = {axis: np.broadcast_to(arrays[axis], lengths).squeeze() for axis in points}
        view = view.points(tuple(spread.get(axis, slice(None)) for axis in kept))
    places += [varying[axis][0] if axis in arrays else next(behind) for axis in kept if axis not in points]
    values = view.transpose(np.argsort(places).tolist()).read()
    values = np.expand_dims(values, [place for place in range(len(shape)) if place not in places])
    for place, length in enumerate(shape):
        values = values if values.shape[place] == length else values.repeat(length, place)
    return values


def _without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    """Give the axes along which an array is constant the length 1."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array
