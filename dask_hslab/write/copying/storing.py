"""The chunks and filters of a copied variable: those of its source, unless others are asked for."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...kernel.filters import is_lossless
from ...manifest.dataset import Filter, StoredDataset
from ...manifest.model import Dimension, Variable
from ..compressions import BITSHUFFLE, CHECKSUM, SHUFFLE, SZIP, parse_compression

_SMALL_CHUNK = 4 * 2**10
_LARGE_CHUNK = 4 * 2**20


class ChunksAndFilters(NamedTuple):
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

    def storage(
        self, variable: Variable, shape: tuple[int, ...], unlimited: Sequence[bool]
    ) -> ChunksAndFilters:
        """Return how to store the copy of a variable, which has this shape."""
        dtype = variable.source.dtype
        original = original_of(variable)
        filters = self._filters(original.filters if original else (), dtype)
        asked = [self.chunks.get(dimension) for dimension in variable.dims]
        own = original.chunks if original else None
        needs_chunks = own or filters or any(asked) or any(unlimited)
        if not shape or not needs_chunks:
            return ChunksAndFilters(None, ())
        if own is None or len(own) > len(shape):
            own = _default_chunks(shape, unlimited, dtype.itemsize)
        own = (1,) * (len(shape) - len(own)) + own  # for files that are stacked
        chunks = []
        for wanted, length, size, grows in zip(asked, own, shape, unlimited, strict=True):
            if wanted == -1:
                length = size
            elif wanted:
                length = wanted
            if not grows:
                length = min(length, size)
            chunks.append(max(length, 1))
        # szip refuses a chunk that has fewer elements than one of its blocks.
        if any(used.id == SZIP and math.prod(chunks) < used.parameters[1] for used in filters):
            filters = ()
        return ChunksAndFilters(tuple(chunks), filters)

    def _filters(self, own: tuple[Filter, ...], dtype: np.dtype[Any]) -> tuple[Filter, ...]:
        compressors = self.compressors
        if dtype.hasobject:  # filters see only pointers, and HDF5 now refuses a checksum on them
            if compressors == ():
                return ()
            return tuple(used for used in own if used.id != CHECKSUM)
        if compressors is None:
            if is_lossless(own):
                return own
            compressors = parse_compression("gzip") or ()
        checksums = [used for used in own if used.id == CHECKSUM]
        filters = [*compressors, *checksums]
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
        chunk_bytes = _SMALL_CHUNK if grows else _LARGE_CHUNK
        row_bytes = math.prod(lengths) * max(itemsize, 1)
        room = chunk_bytes // row_bytes
        lengths.append(max(min(size, room), 1))
    return tuple(reversed(lengths))
