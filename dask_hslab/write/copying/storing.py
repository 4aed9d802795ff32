"""The chunks and filters of a copied variable: those of its source, unless others are asked for."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5p, h5s, h5t, h5z

from ...manifest.dataset import Filter
from ...manifest.types import encode, is_null, is_text
from ...parsers.libhdf5.plugins import provide_filter
from ..compressions import BITSHUFFLE, CHECKSUM, SHUFFLE, SZIP, is_lossless, parse_compression
from .catalog import Variable

_SMALL_CHUNK, _LARGE_CHUNK = 4 * 2**10, 4 * 2**20


class Storage(NamedTuple):
    chunks: tuple[int, ...] | None
    filters: tuple[Filter, ...]


@dataclass(frozen=True)
class StorageRequest:
    """`chunks` has a length, or -1, for the paths of some dimensions. `compressors` is None to keep them."""

    chunks: Mapping[str, int]
    compressors: tuple[Filter, ...] | None

    def changes(self, variable: Variable) -> bool:
        asked = self.compressors is not None or not self.chunks.keys().isdisjoint(variable.dimensions)
        return asked and bool(variable.dimensions)

    def storage(self, variable: Variable, unlimited: list[bool]) -> Storage:
        shape, dtype, model = variable.view.shape, variable.view.dtype, variable.model
        filters = self._filters(model.filters if model else (), dtype)
        asked = [self.chunks.get(dimension) for dimension in variable.dimensions]
        own = model.chunks if model else None
        if not shape or not (own or filters or any(asked) or any(unlimited)):
            return Storage(None, ())
        if own is None or len(own) > len(shape):
            own = _default_chunks(shape, unlimited, dtype.itemsize)
        own = (1,) * (len(shape) - len(own)) + own  # files that are stacked
        lengths = (size if want == -1 else want or n for want, n, size in zip(asked, own, shape, strict=True))
        chunks = tuple(
            max(length if grows else min(length, size), 1)
            for length, size, grows in zip(lengths, shape, unlimited, strict=True)
        )
        # szip refuses a chunk that has fewer elements than one of its blocks.
        if any(used.id == SZIP and math.prod(chunks) < used.parameters[1] for used in filters):
            filters = ()
        return Storage(chunks, filters)

    def _filters(self, own: tuple[Filter, ...], dtype: np.dtype[Any]) -> tuple[Filter, ...]:
        compressors = self.compressors
        if dtype.hasobject:  # filters see only pointers, and HDF5 now refuses a checksum on them
            return tuple(used for used in own if used.id != CHECKSUM and compressors != ())
        if compressors is None:
            if is_lossless(own):
                return own
            compressors = parse_compression("gzip")
        checksum = [used for used in own if used.id == CHECKSUM]
        shuffle = [Filter(SHUFFLE, (), "")] if compressors and dtype.itemsize > 1 else []
        return (*shuffle, *(compressors or ()), *checksum)


def chunk_length(name: str, length: Any) -> int:
    if isinstance(length, bool) or not hasattr(length, "__index__") or not (length > 0 or length == -1):
        raise ValueError(f"a chunk's length along {name!r} is positive, or -1 for all, not {length!r}")
    return operator.index(length)


def _default_chunks(shape: tuple[int, ...], unlimited: list[bool], itemsize: int) -> tuple[int, ...]:
    """Take whole rows as far as they fit, and along an unlimited dimension only enough to fill a page."""
    lengths: list[int] = []
    for size, grows in zip(reversed(shape), reversed(unlimited), strict=True):
        room = (_SMALL_CHUNK if grows else _LARGE_CHUNK) // (math.prod(lengths) * max(itemsize, 1))
        lengths.append(max(min(size, room), 1))
    return tuple(reversed(lengths))


def create_dataset(
    group: h5py.Group, name: Any, variable: Variable, unlimited: list[bool], storage: Storage, **options: Any
) -> h5py.Dataset:
    """Create a dataset for a variable. `options` are those of h5py."""
    creation = h5p.create(h5p.DATASET_CREATE)
    for used in storage.filters:
        provide_filter(used.id)
        if not h5z.filter_avail(used.id):
            raise ValueError(f'{variable.view.subject}: the filter {used.name} needs the extra "codecs"')
        # Bitshuffle puts three numbers of its own before those that it is given.
        given = used.parameters[3:] if used.id == BITSHUFFLE else used.parameters
        creation.set_filter(used.id, h5z.FLAG_MANDATORY if used.id == CHECKSUM else h5z.FLAG_OPTIONAL, given)
    shape = variable.view.shape
    if storage.chunks:
        # h5py allows no chunk on an axis that is empty for ever.
        options["maxshape"] = [
            None if grows or not n else n for n, grows in zip(shape, unlimited, strict=True)
        ]
        options["maxshape"], options["chunks"] = tuple(options["maxshape"]), storage.chunks
    return group.create_dataset(name, shape, dcpl=creation, **options)


def write_attribute(owner: Any, name: str, value: Any) -> None:
    """Write an array as it is. h5py's own way reorders attributes, and refuses Latin-1 strings."""
    space = h5s.create(h5s.NULL) if is_null(value) else h5s.create_simple(value.shape)
    if h5a.exists(owner.id, encode(name)):
        h5a.delete(owner.id, encode(name))
    attribute = h5a.create(owner.id, encode(name), h5t.py_create(value.dtype, logical=True), space)
    if not is_null(value):
        stored = np.array(value, order="C")
        if is_text(value.dtype):
            stored.flat[:] = [encode(item) for item in value.flat]
        attribute.write(stored)
