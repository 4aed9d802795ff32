"""The dask array of a view."""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeVar

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from numpy.typing import NDArray

from ..selection.blocks import Sizes
from .scheduling import prevent_hangs
from .sparse import SparseMatrix
from .view import View

_Transposable = TypeVar("_Transposable", View, SparseMatrix)


class BlockReader:
    """What dask slices. It folds a following slice into the same call, so planning happens in that call."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, len(view.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return self._view.index(key).read_block()

    def __dask_tokenize__(self) -> str:
        return self._view.token


def to_dask(view: View, chunks: Any) -> da.Array:
    prevent_hangs()
    blocks = view.blocks(chunks)
    meta = np.empty((0,) * len(blocks), view.dtype)
    if view.conversion.mask is True:
        meta = np.ma.MaskedArray(meta)
    name = hashlib.sha256(view.token.encode() + repr(blocks).encode()).hexdigest()[:32]
    # With getitem=, or fancy=False, dask would no longer fold slices into the read.
    array: da.Array = da.from_array(BlockReader(view), blocks, name=f"hslab-{name}", meta=meta, asarray=False)
    # Under query planning, dask's arrays are of another class.
    by_fields = view.dtype.names and type(array) is da.core.Array
    return _RecordArray.of(array, view, blocks) if by_fields else array


class _RecordArray(da.Array):
    """dask picks a field from whole records. This array reads only the field."""

    __slots__ = ("_origin",)
    _origin: tuple[str, View, tuple[Sizes, ...]]

    @classmethod
    def of(cls, array: da.Array, view: View, blocks: tuple[Sizes, ...]) -> da.Array:
        records = cls(array.dask, array.name, blocks, meta=meta_from_array(array))
        records._origin = array.name, view, blocks
        return records

    def __getitem__(self, key: Any) -> Any:
        name, view, blocks = self._origin
        # Assigning to elements renames the array. Several fields are left to dask, which keeps their gaps.
        if isinstance(key, str) and name == self.name and view.conversion.keeps(view.source.dtype):
            field = view.index(key)
            return to_dask(field, (*blocks, *((length,) for length in field.shape[len(blocks) :])))
        return super().__getitem__(key)  # type: ignore[no-untyped-call]


def transposed(array: _Transposable, transpose: Any) -> _Transposable:
    """Apply a user's `transpose` argument."""
    if isinstance(transpose, bool | np.bool):
        return array.transpose() if transpose else array
    if isinstance(transpose, Iterable) and not isinstance(transpose, str):
        return array.transpose(transpose)
    raise ValueError(f"{array.subject}: transpose is True, False or a tuple of axes, not {transpose!r}")
