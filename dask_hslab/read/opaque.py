"""Elements that the kernel decodes and places as plain bytes, and that become values afterwards."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..manifest.dataset import StoredDataset
from ..selection.destination import Destination
from .decoder import fill_in_file
from .direct import fallback_reason, read_directly


def as_opaque(stored: StoredDataset, fill: bytes | None) -> StoredDataset:
    """Return the dataset with its elements as they are stored. Unwritten ones hold `fill`."""
    opaque = np.dtype((np.void, stored.stored_itemsize))
    return replace(stored, stored_dtype=opaque, fill=fill, type_fallback_reason=None, heap=None)


def read_opaque(
    opaque: StoredDataset, elements: NDArray[Any], destination: Destination, settings: Settings
) -> list[Destination]:
    """Read into `elements` what the destination selects. Return its parts that only HDF5 can decide."""
    undecided = []
    for part in read_directly(opaque, Destination(destination.patterns, elements), settings):
        part.out[...] = np.zeros((), elements.dtype)
        spans = []
        for whole, own in zip(destination.patterns, part.patterns, strict=True):
            start = whole.rank(own.first)
            spans.append((start, start + own.length))
        undecided.append(destination.cut(spans))
    return undecided


def only_needs_converting(stored: StoredDataset, dtype: np.dtype[Any]) -> bool:
    """Tell whether the kernel can read the stored elements, and HDF5 convert them to `dtype` in memory."""
    if stored.stored_dtype.hasobject or dtype.hasobject or not stored.datatype:
        return False
    return not fallback_reason(as_opaque(stored, None))


def read_and_convert(
    stored: StoredDataset, destination: Destination, settings: Settings
) -> list[Destination]:
    """Fill a non-empty destination. Return the parts of it that only HDF5's reader can decide."""
    from ..parsers.libhdf5.converting import TypeConverter

    out = destination.out
    converter = TypeConverter(stored, out.dtype, settings)
    opaque = as_opaque(stored, fill_in_file(stored))
    values = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
    room = None
    if stored.stored_itemsize <= out.itemsize:  # HDF5 converts in place
        room = values.reshape(-1).view(np.uint8)
    elements = np.ndarray(out.shape, opaque.stored_dtype, room)
    undecided = read_opaque(opaque, elements, destination, settings)
    converter.convert(elements.reshape(-1), values.reshape(-1))
    if values is not out:
        out[...] = values
    return undecided
