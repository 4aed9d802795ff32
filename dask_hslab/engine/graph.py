"""The dask array of a view."""

import hashlib
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from .view import View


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
    blocks = view.blocks(chunks)
    meta = np.empty((0,) * len(blocks), view.dtype)
    if view.conversion.mask is True:
        meta = np.ma.MaskedArray(meta)
    name = hashlib.sha256(view.token.encode() + repr(blocks).encode()).hexdigest()[:32]
    # With getitem=, or fancy=False, dask would no longer fold slices into the read.
    array: da.Array = da.from_array(BlockReader(view), blocks, name=f"hslab-{name}", meta=meta, asarray=False)
    return array
