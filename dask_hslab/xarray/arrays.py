"""A view as the lazy data of an xarray variable."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from ..engine.view import View


def lazy_data(view: View, dtype: np.dtype[Any] | None = None) -> Any:
    """Return data for `xr.Variable` that reads only what is indexed.

    `dtype` is another reading of the view's bytes, or for a masked view the floats that hold its NaN.
    """
    return indexing.LazilyIndexedArray(_LazyArray(view, dtype))


def view_of(variable: xr.Variable) -> View | None:
    """Return the view that gives a variable's values, or None if xarray adds to it, or has loaded them."""
    data = variable._data
    if not (isinstance(data, indexing.LazilyIndexedArray) and isinstance(data.array, _LazyArray)):
        return None
    view = data.array.view
    as_it_is = data.array.dtype == view.dtype and view.conversion.mask is not True
    whole = all(isinstance(item, slice) and item == slice(None) for item in data.key.tuple)
    return view if as_it_is and whole else None


class _LazyArray(BackendArray):
    """A view as xarray indexes it. xarray has no masked arrays, so masked elements become NaN."""

    def __init__(self, view: View, dtype: np.dtype[Any] | None = None) -> None:
        self.view, self.shape = view, view.shape
        self.dtype = view.dtype if dtype is None else dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if isinstance(key, indexing.BasicIndexer | indexing.OuterIndexer):
            # A view takes these as they are; the adapter fails on an empty slice with a negative step.
            return self._read(key.tuple)
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        values = self.view.index(key).read()
        if np.ma.isMaskedArray(values):
            return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values, self.dtype))
        return values if values.dtype == self.dtype else values.view(self.dtype)

    def __deepcopy__(self, memo: object) -> _LazyArray:
        return self
