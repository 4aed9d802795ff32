"""HDF5's conversion of types, for elements that the kernel has read as they are stored."""

from __future__ import annotations

from typing import Any

import numpy as np
from h5py import h5d, h5t
from numpy.typing import NDArray

from ...errors import HslabError
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.types import native
from ...storage.cache import CACHE
from .links import open_object
from .lock import ask
from .types import type_to_read

_BATCH_BYTES = 256 * 2**10  # stays in the processor's cache


class TypeConverter:
    """Converts the stored elements of a dataset, which are of a fixed size, to `dtype`."""

    def __init__(self, stored: StoredDataset, dtype: np.dtype[Any], settings: Settings) -> None:
        self._stored = stored
        self._dtype = stored.stored_dtype if dtype == native(stored.stored_dtype) else dtype
        self._stored_type = h5t.decode(_encoded_type(stored, settings))

    def stored_fill(self) -> bytes | None:
        """Return the stored bytes that convert to the fill value; None if only HDF5's reader can tell."""
        stored = self._stored
        if stored.fill is None or not stored.type_fallback_reason:
            return stored.fill
        if not any(stored.fill):
            return bytes(stored.stored_itemsize)
        if self._stored_type.get_class() not in (h5t.INTEGER, h5t.FLOAT):
            return None
        # The dtype holds every value of the stored type, so the way back loses nothing.
        buffer = np.frombuffer(stored.fill + bytes(stored.stored_itemsize), np.uint8).copy()
        h5t.convert(h5t.py_create(stored.stored_dtype), self._stored_type, 1, buffer)
        return buffer[: stored.stored_itemsize].tobytes()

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


def _encoded_type(stored: StoredDataset, settings: Settings) -> bytes:
    """Return the stored type, or that of its items where the elements are arrays."""

    def question() -> bytes:
        with open_object(stored.file, stored.name, settings) as opened:
            if not isinstance(opened.id, h5d.DatasetID):
                raise stored.file.changed(stored.name)
            stored_type = opened.id.get_type()
            while stored_type.get_class() == h5t.ARRAY:
                stored_type = stored_type.get_super()
            # HDF5 trusts that the buffers are large enough for this type.
            if stored_type.get_size() != stored.stored_itemsize:
                raise stored.file.changed(stored.name)
            return bytes(stored_type.copy().encode())

    key = "type", stored.file.token, stored.name
    encoded: bytes | None = CACHE.get(key)
    if encoded is None:
        encoded = ask(question)
        CACHE.put(key, encoded, len(encoded), settings.index_cache_size)
    return encoded
