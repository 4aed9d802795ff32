"""Types that hold less than their dtype does, such as 12-bit integers. HDF5 would clip values to them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from ..parsers.libhdf5.types import type_info

_NUMBERS = (h5t.INTEGER, h5t.BITFIELD, h5t.FLOAT)


@dataclass(frozen=True)
class NarrowType:
    """Tells the encoder what values become in such a type. Unlike h5py's types, it pickles."""

    encoded: bytes

    @classmethod
    def of(cls, stored: h5t.TypeID) -> NarrowType | None:
        return cls(stored.encode()) if _is_narrow(stored) else None

    def __call__(self, values: NDArray[Any]) -> NDArray[Any]:
        return _read_back(h5t.decode(self.encoded), values)


def _is_narrow(stored: h5t.TypeID) -> bool:
    kind = stored.get_class()
    if kind == h5t.COMPOUND:
        return any(_is_narrow(stored.get_member_type(number)) for number in range(stored.get_nmembers()))
    if kind in (h5t.ARRAY, h5t.VLEN):
        return _is_narrow(stored.get_super())
    return kind in _NUMBERS and type_info(stored).fallback_reason is not None


def _read_back(stored: h5t.TypeID, values: NDArray[Any]) -> NDArray[Any]:
    """Return the values as they would be read from a dataset of the type `stored`."""
    kind = stored.get_class()
    if not (values.size and _is_narrow(stored)):
        return values
    if kind == h5t.ARRAY:
        return _read_back(stored.get_super(), values)
    if kind in _NUMBERS:
        return _converted(stored, values)
    kept = values.copy()
    if kind == h5t.COMPOUND:
        for number, name in enumerate(values.dtype.names or ()):
            kept[name] = _read_back(stored.get_member_type(number), values[name])
    else:
        for index, sequence in np.ndenumerate(values):
            kept[index] = _read_back(stored.get_super(), np.asarray(sequence))
    return kept


def _converted(stored: h5t.TypeID, values: NDArray[Any]) -> NDArray[Any]:
    dtype, memory, _ = type_info(stored)
    buffer = np.zeros(values.size * max(dtype.itemsize, stored.get_size()), np.uint8)
    kept = np.ndarray(values.shape, dtype, buffer)
    kept[...] = values
    h5t.convert(memory, stored, values.size, buffer)
    h5t.convert(stored, memory, values.size, buffer)
    return kept
