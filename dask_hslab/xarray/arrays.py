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

from .._compat.variables import unloaded_data
from ..read.view import View

Finish: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


def lazy_data(view: View, dtype: np.dtype[Any] | None = None, finish: Finish | None = None) -> Any:
    """Return data for `xr.Variable` that reads only what is indexed.

    `dtype` is what `finish` makes of the values. Without that it is another reading of the view's bytes,
    or for a masked view the floats that hold its NaN.
    """
    if dtype is None:
        dtype = view.dtype
    return _LazilyIndexed(_LazyArray(view, dtype, finish))


def view_of(variable: xr.Variable) -> View | None:
    """Return the view that gives a variable's values, or None if more is done to them, or they are loaded."""
    data = unloaded_data(variable)
    # open_dataset wraps an engine's array in these. Once loaded or assigned to, they hold NumPy's instead.
    while isinstance(data, indexing.MemoryCachedArray | indexing.CopyOnWriteArray):
        data = data.array
    if not isinstance(data, _LazilyIndexed):
        return None
    view: View = data.array.view
    if data.array.dtype != view.dtype or view.conversion.mask is True:
        return None
    key = data.key.tuple
    if all(isinstance(item, slice) and item == slice(None) for item in key):
        return view
    return view.index(key)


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
        self.view = view
        self.shape = view.shape
        self.dtype = dtype
        self.finish = finish

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            values = _read_vectorized(self.view, key.tuple)
        else:
            values = self.view.index(key.tuple).read()
        if self.finish:
            return self.finish(values)
        if np.ma.isMaskedArray(values):
            return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values, self.dtype))
        if values.dtype != self.dtype:
            return values.view(self.dtype)
        return values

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
        sliced = view.index(tuple(item if isinstance(item, slice) else [] for item in key))
        slice_lengths = [length for axis, length in enumerate(sliced.shape) if axis not in arrays]
        return np.empty((*shape, *slice_lengths), view.dtype)

    # An "axis" is one of the view, and a "place" is an axis of the result.
    arrays = {axis: _without_repeats(array) for axis, array in arrays.items()}
    varying = {axis: _places_of_change(array) for axis, array in arrays.items()}
    point_axes = _entangled(varying)
    outer = list(key)
    for axis, array in arrays.items():
        if axis in point_axes:
            outer[axis] = slice(None)
        elif varying[axis]:
            outer[axis] = array.ravel()
        else:
            outer[axis] = array.item()
    view = view.index(tuple(outer))
    kept = [axis for axis in range(len(key)) if axis not in arrays or varying[axis]]

    # The place of each axis of what is read. Those of the points come first.
    places = sorted({place for axis in point_axes for place in varying[axis]})
    if point_axes:
        lengths = [length if place in places else 1 for place, length in enumerate(shape)]
        spread = {axis: np.broadcast_to(arrays[axis], lengths).squeeze() for axis in point_axes}
        view = view.points(tuple(spread.get(axis, slice(None)) for axis in kept))
    places_of_slices = itertools.count(len(shape))
    for axis in kept:
        if axis not in arrays:
            places.append(next(places_of_slices))
        elif axis not in point_axes:
            places.append(varying[axis][0])

    values = view.transpose(np.argsort(places).tolist()).read()
    constant_places = [place for place in range(len(shape)) if place not in places]
    values = np.expand_dims(values, constant_places)
    for place, length in enumerate(shape):
        if values.shape[place] != length:
            values = values.repeat(length, place)
    return values


def _places_of_change(array: NDArray[Any]) -> list[int]:
    return [place for place, length in enumerate(array.shape) if length > 1]


def _entangled(varying: dict[int, list[int]]) -> list[int]:
    """Return the axes whose index varies along several places, or along the same place as another's."""
    users = Counter(itertools.chain(*varying.values()))
    return [axis for axis, places in varying.items() if len(places) > 1 or (places and users[places[0]] > 1)]


def _without_repeats(array: NDArray[Any]) -> NDArray[Any]:
    """Give the axes along which an array is constant the length 1."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array
