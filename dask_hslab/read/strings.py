"""Variable-length strings: the kernel reads their descriptors, and then the heap that these point into."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError
from ..hints import Settings
from ..kernel._heap import HeapFault, Strings
from ..manifest.chunks import POSITION
from ..manifest.dataset import StoredDataset
from ..manifest.heap import Heap
from ..selection.destination import Destination
from ..selection.patterns import Indices
from ..storage.file import ADDRESS, SIZE
from .opaque import as_opaque, read_opaque

# Stands in for the descriptors of unwritten chunks. No real one equals it, since an index has two bytes.
_UNWRITTEN = b"is never written"
_SHUFFLE = 2
# HDF5 makes a larger collection only for a larger string, so one request nearly always brings it whole.
_USUAL_COLLECTION = 64 * 2**10
_ROOM = 3  # the last column of a table of collections


def descriptors_of(stored: StoredDataset) -> StoredDataset:
    """Return a dataset of values of variable length as the dataset of their descriptors."""
    size = stored.stored_itemsize
    # HDF5 gives the shuffle of such a dataset no element size, and then skips it for every chunk.
    filters = list(stored.filters)
    for number, used in enumerate(filters):
        if used.id == _SHUFFLE and not used.parameters:
            filters[number] = used._replace(parameters=(size,))
    fill = _UNWRITTEN[:size] if stored.heap else stored.stored_fill
    return as_opaque(replace(stored, filters=tuple(filters)), fill)


def read_strings(
    stored: StoredDataset, heap: Heap, destination: Destination, settings: Settings
) -> list[Destination]:
    """Fill a non-empty destination. Return the parts of it that only HDF5 can decide."""
    out = destination.out
    opaque = descriptors_of(stored)
    descriptors = np.empty(out.shape, opaque.stored_dtype)
    undecided = read_opaque(opaque, descriptors, destination, settings)
    strings = Strings(
        descriptors.reshape(-1, 1).view(np.uint8),
        heap.address_size,
        heap.length_size,
        _UNWRITTEN[: heap.descriptor_size],
        heap.fill,
    )
    _gather(strings, stored, heap.base, settings)
    values = out if out.flags.c_contiguous else np.empty(out.shape, object)
    strings.decode(values.reshape(-1))
    if values is not out:
        out[...] = values
    return undecided


def _gather(strings: Strings, stored: StoredDataset, base: int, settings: Settings) -> None:
    """Fetch the collections of the heap that hold the strings, and again any that proves larger."""

    def consume(rows: Indices, origin: int | bytes | NDArray[np.uint8]) -> None:
        try:
            strings.gather(rows, origin, settings.max_chunk_size)
        except HeapFault as fault:
            position, cause = fault.args
            address = base + int(strings.addresses[position])
            raise CorruptChunkError(
                f"{stored.where}: the heap of strings at byte {address} {cause}"
            ) from None
        except OSError as error:
            raise OSError(error.errno, f"{stored.where}: {error.strerror}") from None

    rows = np.empty((len(strings.addresses), 4), np.int64)
    rows[:, POSITION] = np.arange(len(rows))
    rows[:, ADDRESS] = np.minimum(strings.addresses, stored.file.size - base) + base
    # Only its header tells the size of a collection, but it ends before the next one starts.
    rows[:, _ROOM] = np.diff(rows[:, ADDRESS], append=stored.file.size)
    rows[:, SIZE] = np.minimum(rows[:, _ROOM], min(_USUAL_COLLECTION, settings.max_chunk_size))
    while len(rows):
        stored.file.fetch(rows, consume, stored.name, settings)
        rows[:, SIZE] = strings.sizes[rows[:, POSITION]]
        rows = rows[rows[:, SIZE] > 0]
