"""Our vectorised byte shuffle as a numcodecs codec. It needs the extra `codecs`."""

import operator
from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray
from numpy.typing import NDArray

from .kernel._pipeline import shuffle

__all__ = ["Shuffle"]


class Shuffle(Codec):  # type: ignore[misc]
    """Groups the first bytes of all elements, then the second, and so on, as HDF5's shuffle filter does.

    Bytes after the last whole element stay where they are.
    """

    codec_id = "hslab.shuffle"

    def __init__(self, elementsize: int = 4) -> None:
        self.elementsize = operator.index(elementsize)
        if self.elementsize < 0:
            raise ValueError(f"elementsize cannot be negative, and is {elementsize}")

    def encode(self, buf: Any, out: Any = None) -> NDArray[np.uint8]:
        """Return the shuffled bytes of `buf`, in `out` if that is given."""
        return self._reorder(buf, out, undo=False)

    def decode(self, buf: Any, out: Any = None) -> NDArray[np.uint8]:
        """Return the original bytes of `buf`, in `out` if that is given."""
        return self._reorder(buf, out, undo=True)

    def _reorder(self, buf: Any, out: Any, undo: bool) -> NDArray[np.uint8]:
        data = ensure_contiguous_ndarray(buf).view(np.uint8)
        result: NDArray[np.uint8] = (
            np.empty_like(data) if out is None else ensure_contiguous_ndarray(out).view(np.uint8)
        )
        if result.size != data.size:
            raise ValueError(f"out has {result.size} bytes, and {data.size} are needed")
        shuffle(
            data.copy() if np.may_share_memory(data, result) else data, result, max(self.elementsize, 1), undo
        )
        return result
