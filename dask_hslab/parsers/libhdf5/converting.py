"""HDF5's conversion of types, for elements that the kernel has read as they are stored."""

from __future__ import annotations

from typing import Any

import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from ...errors import HslabError
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.types import native
from .lock import check_lock_comes_free
from .types import type_to_read

_BATCH_BYTES = 256 * 2**10  # stays in the processor's cache


class TypeConverter:
    """Converts the stored elements of a dataset, which are of a fixed size, to `dtype`."""

    def __init__(self, stored: StoredDataset, dtype: np.dtype[Any], settings: Settings) -> None:
        self._stored = stored
        self._dtype = stored.stored_dtype if dtype == native(stored.stored_dtype) else dtype
        check_lock_comes_free(stored.where, settings)
        try:
            self._stored_type = _decoded(stored.datatype)
        except (OSError, RuntimeError, ValueError) as error:
            raise HslabError(f"{stored.where}: HDF5 cannot read its type: {error}") from error

    def convert(self, elements: NDArray[Any], out: NDArray[Any]) -> None:
        """Fill `out` from `elements`. Both have one axis; `elements` may lie at the start of `out`."""
        size = max(elements.itemsize, out.itemsize)
        length = min(max(_BATCH_BYTES // size, 1), len(out))
        # HDF5 converts in place, and assembles records in the background.
        buffer, background = np.zeros((2, length * size), np.uint8)
        given, converted = (np.ndarray(length, dtype, buffer) for dtype in (elements.dtype, self._dtype))
        if out.dtype == self._dtype:  # NumPy would copy records field by field
            out, converted = (array.view((np.void, out.itemsize)) for array in (out, converted))
        try:
            memory_type = type_to_read(self._stored_type, self._dtype)
            for stop in range(len(out), 0, -length):
                count = min(length, stop)
                given[:count] = elements[stop - count : stop]
                h5t.convert(self._stored_type, memory_type, count, buffer, background)
                out[stop - count : stop] = converted[:count]
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise HslabError(f"{self._stored.where}: HDF5 cannot read it: {error}") from error


def converted(message: bytes, stored: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a vector of the elements of an odd type. Raises TypeError if HDF5 has no conversion for it."""
    try:
        stored_type = _decoded(message)
        count = len(stored) // stored_type.get_size()
        buffer, background = np.zeros((2, max(len(stored), count * dtype.itemsize, 1)), np.uint8)
        buffer[: len(stored)] = np.frombuffer(stored, np.uint8)
        h5t.convert(stored_type, type_to_read(stored_type, dtype), count, buffer, background)
    except (OSError, RuntimeError, ValueError) as error:
        raise TypeError(f"HDF5 cannot convert its type: {error}") from error
    return np.frombuffer(buffer, dtype, count)


def _decoded(message: bytes) -> h5t.TypeID:
    """HDF5 encodes a type as the number of the message, a version, and the message."""
    return h5t.decode(b"\x03\x00" + message)
