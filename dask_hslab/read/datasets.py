"""Reading one stored dataset: with the kernel where that is provably right, else with h5py."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..counting import LOGGER, count
from ..hints import Settings
from ..kernel._transfer import Unpacker
from ..kernel.filters import filter_fallback_reason
from ..manifest.dataset import StoredDataset
from ..manifest.records import is_part_of
from ..selection.chunks import touched
from ..selection.destination import Destination
from ..selection.patterns import Pattern, from_sorted
from .direct import fallback_reason, read_directly
from .opaque import as_opaque, only_needs_converting, read_and_convert
from .sequences import lies_in_heap, read_sequences
from .strings import descriptors_of, read_strings


def reason_for_h5py(stored: StoredDataset, dtype: np.dtype[Any], settings: Settings) -> str | None:
    """Return why h5py reads this dataset into an array of `dtype`, or None if the kernel does."""
    if settings.reader == "h5py":
        return 'the hint reader="h5py" asks for it'
    if not is_part_of(dtype, stored.dtype):
        return f"HDF5 converts it from {stored.dtype} to the virtual dataset's {dtype}"
    if stored.heap or (dtype.hasobject and lies_in_heap(stored)):
        return fallback_reason(descriptors_of(stored))
    return fallback_reason(stored, dtype)


def check_reader(stored: StoredDataset, dtype: np.dtype[Any], settings: Settings) -> str | None:
    """Like `reason_for_h5py`, but raise if there is a reason and the user allows only the kernel."""
    reason = reason_for_h5py(stored, dtype, settings)
    if reason and settings.reader == "direct":
        raise ValueError(f'{stored.where}: the hint reader="direct" cannot be met: {reason}')
    return reason


def read_dataset(
    stored: StoredDataset, destination: Destination, settings: Settings, unpacker: Unpacker | None
) -> None:
    """Fill a non-empty destination from a description that is current."""
    dtype = unpacker.stored if unpacker else destination.out.dtype
    reason = check_reader(stored, dtype, settings)
    if not reason:
        if stored.heap:
            left = read_strings(stored, stored.heap, destination, settings)
        elif dtype.hasobject:
            left = read_sequences(stored, destination, settings)
        else:
            left = read_directly(stored, destination, settings, unpacker)
    elif settings.reader != "h5py" and not unpacker and only_needs_converting(stored, dtype):
        left = read_and_convert(stored, destination, settings)
    else:
        check_chunks(descriptors_of(stored) if stored.heap else stored, destination.patterns, settings)
        left = [destination]
    if left:
        count("fallbacks")
        LOGGER.info("%s is read through h5py: %s", stored.where, reason or "only HDF5 can decide a chunk")
    if left and unpacker:
        packed = [Destination(patterns, np.empty(out.shape, unpacker.stored)) for patterns, out in left]
        read_through_h5py(stored, packed, settings)
        for part, (_, values) in zip(left, packed, strict=True):
            part.out[...] = unpacker(values)
    elif left:
        read_through_h5py(stored, left, settings)


def read_through_h5py(stored: StoredDataset, destinations: Sequence[Destination], settings: Settings) -> None:
    from ..parsers.libhdf5 import fallback  # importing h5py takes a fifth of a second

    fallback.read_through_h5py(stored, destinations, settings)


def check_chunks(stored: StoredDataset, patterns: Sequence[Pattern], settings: Settings) -> None:
    """Decode the chunks that HDF5 is about to: from one that decodes short, it returns stray memory."""
    if (
        not stored.chunks
        or stored.stored_dtype.hasobject
        or stored.file.fallback_reason
        or filter_fallback_reason(stored.filters)
    ):
        return
    opaque = as_opaque(stored, None)
    one_each = [
        from_sorted(touched(pattern, length).numbers * length)
        for pattern, length in zip(patterns, stored.chunks, strict=True)
    ]
    out = np.empty([pattern.length for pattern in one_each], opaque.stored_dtype)
    read_directly(opaque, Destination(one_each, out), settings)
