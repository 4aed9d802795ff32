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

    It is a numcodecs codec, registered as `hslab.shuffle`, and needs the extra `codecs`. Its bytes are those
    of HDF5's filter and of `numcodecs.Shuffle`. Bytes after the last whole element stay where they are.

    Parameters
    ----------
    elementsize
        The number of bytes in an element. With 0 or 1, nothing moves.

    Examples
    --------
    >>> import zarr
    >>> from dask_hslab.codecs import Shuffle
    >>> ramp = zarr.create_array("ramp.zarr", data=np.arange(1000.0), filters=[Shuffle(8)], zarr_format=2)
    >>> float(ramp[999])
    999.0
    """

    codec_id = "hslab.shuffle"

    def __init__(self, elementsize: int = 4) -> None:
        self.elementsize = operator.index(elementsize)
        if self.elementsize < 0:
            raise ValueError(f"elementsize cannot be negative, and is {elementsize}")

    def encode(self, buf: Any, out: Any = None) -> NDArray[np.uint8]:
        """Return the shuffled bytes of `buf`.

        Parameters
        ----------
        buf
            A contiguous array, or any other buffer.
        out
            A buffer of as many bytes, to hold the result. It may be `buf` itself.

        Examples
        --------
        >>> from dask_hslab.codecs import Shuffle
        >>> Shuffle(2).encode(b"a1b2c3").tobytes()
        b'abc123'
        """
        return self._reorder(buf, out, undo=False)

    def decode(self, buf: Any, out: Any = None) -> NDArray[np.uint8]:
        """Return the original bytes of `buf`.

        Parameters
        ----------
        buf
            A contiguous array, or any other buffer.
        out
            A buffer of as many bytes, to hold the result. It may be `buf` itself.

        Examples
        --------
        >>> from dask_hslab.codecs import Shuffle
        >>> Shuffle(2).decode(b"abc123").tobytes()
        b'a1b2c3'
        """
        return self._reorder(buf, out, undo=True)

    def _reorder(self, buf: Any, out: Any, undo: bool) -> NDArray[np.uint8]:
        data = ensure_contiguous_ndarray(buf).view(np.uint8)
        if out is None:
            out = np.empty_like(data)
        result: NDArray[np.uint8] = ensure_contiguous_ndarray(out).view(np.uint8)
        if result.size != data.size:
            raise ValueError(f"out has {result.size} bytes, and {data.size} are needed")
        if np.may_share_memory(data, result):
            data = data.copy()
        shuffle(data, result, max(self.elementsize, 1), undo)
        return result
