"""The chunks and filters of a copied variable: those of its source, unless others are asked for."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...manifest.dataset import Filter, StoredDataset
from ...manifest.model import Dimension, Variable
from ..compressions import BITSHUFFLE, CHECKSUM, SHUFFLE, SZIP, is_lossless, parse_compression

_SMALL_CHUNK, _LARGE_CHUNK = 4 * 2**10, 4 * 2**20


class Storage(NamedTuple):
    chunks: tuple[int, ...] | None
    filters: tuple[Filter, ...]


def original_of(variable: Variable) -> StoredDataset | None:
    """Return the dataset that shows how the first file stores a variable."""
    return next(iter(variable.unpadded.leaves), None)


@dataclass(frozen=True)
class StorageRequest:
    """`chunks` has a length, or -1, for some dimensions. `compressors` is None to keep the source's."""

    chunks: Mapping[Dimension, int]
    compressors: tuple[Filter, ...] | None

    def changes(self, variable: Variable) -> bool:
        if not variable.dims:
            return False
        return self.compressors is not None or any(dimension in self.chunks for dimension in variable.dims)

    def storage(self, variable: Variable, shape: tuple[int, ...], unlimited: Sequence[bool]) -> Storage:
        """Return how to store the copy of a variable, which has this shape."""
        dtype, original = variable.source.dtype, original_of(variable)
        filters = self._filters(original.filters if original else (), dtype)
        asked = [self.chunks.get(dimension) for dimension in variable.dims]
        own = original.chunks if original else None
        if not shape or not (own or filters or any(asked) or any(unlimited)):
            return Storage(None, ())
        if own is None or len(own) > len(shape):
            own = _default_chunks(shape, unlimited, dtype.itemsize)
        own = (1,) * (len(shape) - len(own)) + own  # for files that are stacked
        chunks = []
        for wanted, length, size, grows in zip(asked, own, shape, unlimited, strict=True):
            if wanted:
                length = size if wanted == -1 else wanted
            chunks.append(max(length if grows else min(length, size), 1))
        # szip refuses a chunk that has fewer elements than one of its blocks.
        if any(used.id == SZIP and math.prod(chunks) < used.parameters[1] for used in filters):
            filters = ()
        return Storage(tuple(chunks), filters)

    def _filters(self, own: tuple[Filter, ...], dtype: np.dtype[Any]) -> tuple[Filter, ...]:
        compressors = self.compressors
        if dtype.hasobject:  # filters see only pointers, and HDF5 now refuses a checksum on them
            return () if compressors == () else tuple(used for used in own if used.id != CHECKSUM)
        if compressors is None:
            if is_lossless(own):
                return own
            compressors = parse_compression("gzip") or ()
        filters = [*compressors, *(used for used in own if used.id == CHECKSUM)]
        if compressors and compressors[0].id != BITSHUFFLE and dtype.itemsize > 1:
            filters.insert(0, Filter(SHUFFLE, (), ""))
        return tuple(filters)


def chunk_length(name: str, length: Any) -> int:
    if isinstance(length, bool) or not hasattr(length, "__index__") or not (length > 0 or length == -1):
        raise ValueError(f"a chunk's length along {name!r} is positive, or -1 for all, not {length!r}")
    return operator.index(length)


def _default_chunks(shape: tuple[int, ...], unlimited: Sequence[bool], itemsize: int) -> tuple[int, ...]:
    """Take whole rows as far as they fit, and along an unlimited dimension only enough to fill a page."""
    lengths: list[int] = []
    for size, grows in zip(reversed(shape), reversed(unlimited), strict=True):
        room = (_SMALL_CHUNK if grows else _LARGE_CHUNK) // (math.prod(lengths) * max(itemsize, 1))
        lengths.append(max(min(size, room), 1))
    return tuple(reversed(lengths))
