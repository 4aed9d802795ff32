"""The dask array of a view, which stays a view when it is indexed, transposed or joined."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import dask.array as da
import numpy as np
from dask.array.core import Array
from numpy.lib.array_utils import normalize_axis_index

from ..errors import warn
from ..selection.blocks import is_automatic, sizes_after
from ..selection.selection import order_of_axes
from .shown import joined_views
from .tasks import (
    READER_LAYER,
    BlockReader,
    Blocks,
    SharedRead,
    decodes_whole_chunks,
    read_in_blocks,
    read_selection,
)
from .view import View

if TYPE_CHECKING:
    from .sparse import SparseMatrix

_Transposable = TypeVar("_Transposable", View, "SparseMatrix")


def to_dask(view: View, chunks: Any, automatic: bool | None = None) -> da.Array:
    """`automatic` says whether the blocks are our own choice, if `chunks` does not show it."""
    blocks = view.blocks(chunks)
    if automatic is None:
        automatic = is_automatic(chunks)
    if not is_automatic(chunks) and decodes_whole_chunks(view):
        shared = SharedRead(view, blocks)
        if shared.is_wasteful:
            warn(
                f"{view.subject}: blocks of {tuple(map(max, blocks))} cut through the storage chunks, so "
                f"each is decoded about {shared.repeats:.0f} times; leave chunks= out, or save a copy "
                "with chunks that suit this access"
            )
        elif shared.saves_many_repeats or (automatic and shared.repeats > 1 and shared.fits_in_memory):
            return with_view(shared.array(automatic), view, automatic)
    return with_view(read_in_blocks(view, blocks, automatic), view, automatic)


def sparse_to_dask(matrix: SparseMatrix, chunks: Any, as_matrix: bool = False) -> da.Array:
    """Like `to_dask`. With `as_matrix`, the blocks are SciPy's plain matrices."""
    matrix = replace(matrix, as_matrix=as_matrix)
    array = matrix.read_in_blocks(matrix.blocks(chunks))
    return with_view(array, matrix, is_automatic(chunks))


def view_of_array(array: object) -> View | None:
    """Return the view that gives the values of a dask array, if it is ours and nothing was assigned to it."""
    if isinstance(array, ViewArray):
        view = array._current_view()
        if isinstance(view, View):
            return view
    return None


def automatic_origins(array: da.Array) -> list[tuple[View, Blocks]]:
    """Return the views that an array is computed from in blocks of our own choice, and those blocks."""
    origins = []
    for name, layer in getattr(array.dask, "layers", {}).items():
        if not str(name).startswith(READER_LAYER):
            continue
        reader = layer.get(name)
        if isinstance(reader, BlockReader) and reader.automatic is not None:
            origins.append((reader.view, reader.automatic))
    return origins


class _EqualToArray(type):
    """Makes a class equal to dask's array, for libraries that look up exact types.

    xarray refuses to compute two dask arrays together unless their types are equal
    (`get_chunked_array_type`), and anndata finds the writer of an array by its type.
    """

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Array

    def __hash__(cls) -> int:
        return hash(Array)


class ViewArray(Array, metaclass=_EqualToArray):
    """A dask array with an ordinary graph, that also knows its view.

    dask would take a selection from whole blocks. This array makes a new graph for it, from the view.
    """

    __slots__ = ("_automatic", "_name_of_view", "_view")
    _view: View | SparseMatrix
    _name_of_view: str  # assigning to elements renames the array
    _automatic: bool

    def _current_view(self) -> View | SparseMatrix | None:
        """Return the view, unless the array no longer shows it."""
        if self.name != self._name_of_view:
            return None
        return self._view

    def __reduce__(self) -> Any:
        view = self._current_view()
        if view is None:
            return Array.__reduce__(self)
        return with_view, (Array.copy(self), view, self._automatic)

    def copy(self) -> Any:
        view = self._current_view()
        if view is None:
            return Array.copy(self)
        return with_view(self, view, self._automatic)

    def __getitem__(self, key: Any) -> Any:
        view = self._current_view()
        if view is None:
            return Array.__getitem__(self, key)
        # Several fields are left to dask, which keeps their gaps.
        if isinstance(key, str) and isinstance(view, View) and view.conversion.keeps(view.source.dtype):
            field = view.index(key)
            element = [(length,) for length in field.shape[self.ndim :]]
            return to_dask(field, (*self.chunks, *element), self._automatic)
        items = _outer_items(key, self.ndim)
        if items is None:
            return Array.__getitem__(self, key)
        selected = self._select(view, [item for item in items if item is not None])
        kept = [item for item in items if not isinstance(item, int)]
        for axis, item in enumerate(kept):
            if item is None:
                selected = _with_new_axis(selected, axis, self._automatic)
        return selected

    def _select(self, view: View | SparseMatrix, items: list[Any]) -> da.Array:
        """Apply an integer, a slice or a vector to each axis."""
        if all(isinstance(item, slice) and item == slice(None) for item in items):
            return self
        selected = view.index(tuple(items))
        blocks = _blocks_after(self.chunks, items)
        if isinstance(selected, View):
            array = read_selection(selected, blocks, self._automatic)
            return with_view(array, selected, self._automatic)
        assert not isinstance(view, View)
        if len(blocks) < 2:
            return self._select_dense(view, items)
        if selected.reads_less_than(view, blocks):
            array = selected.read_in_blocks(blocks)
        else:
            array = Array.__getitem__(self, tuple(items))
        return with_view(array, selected, self._automatic)

    def _select_dense(self, matrix: SparseMatrix, items: list[Any]) -> da.Array:
        """A sparse matrix keeps both axes, so dask is left to drop those that have an integer."""
        keeping = list(items)
        dropping: list[int | slice] = [slice(None)] * len(items)
        for axis, item in enumerate(items):
            if isinstance(item, int):
                keeping[axis] = slice(item, item + 1 or None)
                dropping[axis] = 0
        dense: da.Array = Array.__getitem__(self._select(matrix, keeping), tuple(dropping))
        return dense

    def transpose(self, *axes: Any) -> Any:
        transposed = Array.transpose(self, *axes)
        view = self._current_view()
        if view is None or transposed is self:
            return transposed
        return with_view(transposed, view.transpose(order_of_axes(axes)), self._automatic)

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        order = list(range(self.ndim))
        order[axis1], order[axis2] = order[axis2], order[axis1]
        return self.transpose(order)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        result = None
        if function is np.transpose and not options and arguments[0] is self:
            result = self.transpose(*arguments[1:])
        elif function is np.swapaxes and not options:
            result = self.swapaxes(*arguments[1:])
        elif function is np.broadcast_to and not options:
            result = self._with_leading_axes(*arguments[1:])
        elif function in (np.concatenate, np.stack) and options.keys() <= {"axis"} and len(arguments) <= 2:
            result = _joined(*arguments, **options, stack=function is np.stack)
        if result is None:
            return Array.__array_function__(self, function, types, arguments, options)
        return result

    def _with_leading_axes(self, shape: Any, subok: bool = False) -> da.Array | None:
        """xarray adds dimensions by broadcasting."""
        if not isinstance(shape, tuple):
            return None
        added = len(shape) - self.ndim
        if shape != (1,) * added + self.shape:
            return None
        result: da.Array = self[(None,) * added]
        return result


def with_view(array: da.Array, view: View | SparseMatrix, automatic: bool) -> da.Array:
    """Return an array with the same graph, that knows the view which it shows."""
    if not isinstance(array, Array):  # under query planning, dask's arrays are of another class
        return array
    result: da.Array = Array.__new__(ViewArray, array.dask, array.name, array.chunks, meta=array)
    if isinstance(result, ViewArray):  # one of dask's `array_plugins` may have replaced it
        result._view = view
        result._name_of_view = array.name
        result._automatic = automatic
    return result


def _blocks_after(blocks: Blocks, items: list[Any]) -> Blocks:
    remaining = []
    for sizes, item in zip(blocks, items, strict=True):
        if not isinstance(item, int):
            remaining.append(sizes_after(sizes, item))
    return tuple(remaining)


def _outer_items(key: Any, ndim: int) -> list[Any] | None:
    """Return an integer, a slice or a vector for each axis, and None for each new one.

    Return None for any other index, which dask then serves or refuses.
    """
    if not isinstance(key, tuple):
        key = (key,)
    items = [_normalised(item) for item in key]
    dots = []
    unnamed = ndim
    for place, item in enumerate(items):
        if item is ...:
            dots.append(place)
        elif type(item) is int or _is_slice(item) or _is_vector(item):
            unnamed -= 1
        elif item is not None:
            return None
    if len(dots) > 1 or unnamed < 0 or sum(map(_is_vector, items)) > 1:
        return None
    place = dots[0] if dots else len(items)
    items[place : place + 1] = [slice(None)] * unnamed
    return items


def _normalised(item: Any) -> Any:
    """Turn a list of integers or truth values into a vector, and any kind of integer into Python's."""
    if isinstance(item, list) and all(isinstance(entry, int | np.integer | np.bool) for entry in item):
        return np.array(item) if item else np.zeros(0, int)
    if isinstance(item, np.ndarray) and item.ndim == 0:
        item = item[()]
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    return item


def _is_slice(item: Any) -> bool:
    if not isinstance(item, slice):
        return False
    return all(isinstance(part, int | np.integer | None) for part in (item.start, item.stop, item.step))


def _is_vector(item: Any) -> bool:
    return type(item) is np.ndarray and item.ndim == 1 and item.dtype.kind in "biu"


def _with_new_axis(array: da.Array, axis: int, automatic: bool) -> da.Array:
    result: da.Array = Array.__getitem__(array, (*[slice(None)] * axis, None))
    view = view_of_array(array)
    if view is None or view.conversion.mask is True:
        return result
    return with_view(result, joined_views([view], axis, stack=True), automatic)


def _joined(arrays: Any, axis: int | None = 0, *, stack: bool) -> da.Array | None:
    """Join the views of different sources. Return None for anything else."""
    if axis is None or not isinstance(arrays, Sequence):
        return None
    views = []
    for array in arrays:
        view = view_of_array(array)
        if view is None or view.conversion.mask is True:
            return None
        views.append(view)
    # Selections from one source may share their reads, which they would not do as parts of one view.
    if len({id(view.source) for view in views}) < len(arrays):
        return None
    axis = normalize_axis_index(axis, arrays[0].ndim + stack)
    after = axis if stack else axis + 1
    kinds = {(array.dtype, array.ndim, array.chunks[:axis], array.chunks[after:]) for array in arrays}
    if len(kinds) > 1 or not all(array.size for array in arrays):
        return None
    along: list[int] = []
    for array in arrays:
        along += (1,) if stack else array.chunks[axis]
    blocks = (*arrays[0].chunks[:axis], tuple(along), *arrays[0].chunks[after:])
    joined = joined_views(views, axis, stack)
    automatic = all(array._automatic for array in arrays)
    return with_view(read_in_blocks(joined, blocks, automatic), joined, automatic)


def transposed(array: _Transposable, transpose: Any) -> _Transposable:
    """Apply a user's `transpose` argument."""
    if isinstance(transpose, bool | np.bool):
        if transpose:
            return array.transpose()
        return array
    if isinstance(transpose, Iterable) and not isinstance(transpose, str):
        return array.transpose(transpose)
    raise ValueError(f"{array.subject}: transpose is True, False or a tuple of axes, not {transpose!r}")
