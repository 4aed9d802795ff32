"""The description of a stored dataset: all that planning needs, and nothing that is open."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5p

from ..errors import CorruptChunkError, RefusedError, near_matches, where
from ..files.cache import CACHE
from ..files.file import File
from ..files.local import LocalFile
from ..hdf5.links import OpenObject, decode, open_object
from ..hdf5.types import native, type_info
from ..hints import Settings
from ..indexing.blocks import Grid

_LAYOUTS = {
    h5d.COMPACT: "compact",
    h5d.CONTIGUOUS: "contiguous",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}
# Contiguous data can be cut anywhere; this is only the finest cut worth planning.
_CONTIGUOUS_CHUNK = 64 * 2**10


class Filter(NamedTuple):
    id: int
    parameters: tuple[int, ...]
    name: str


@dataclass(frozen=True, slots=True)
class StoredDataset:
    """A dataset. Where its elements are arrays, their axes follow its own `rank` axes in every shape."""

    file: File
    name: str
    shape: tuple[int, ...]
    rank: int
    stored_dtype: np.dtype[Any]
    stored_itemsize: int  # differs from the dtype's if HDF5 converts
    layout: str
    chunks: tuple[int, ...] | None
    filters: tuple[Filter, ...]
    fill: bytes | None  # what unwritten elements hold; None if only HDF5 can tell
    address: int | None  # of contiguous data, once written
    type_obstacle: str | None
    raw_files: tuple[File, ...]  # of external storage
    raw_folder: str | None  # where their relative names were looked up

    @property
    def dtype(self) -> np.dtype[Any]:
        return native(self.stored_dtype)

    @property
    def where(self) -> str:
        return where(self.file.path, self.name)

    @property
    def token(self) -> str:
        return f"{self.file.token}{self.name}{self.shape}{[file.token for file in self.raw_files]}"

    @property
    def effective_chunks(self) -> tuple[int, ...]:
        """The chunk shape, or for other layouts a small box that is one stretch of the file."""
        if self.chunks:
            return self.chunks
        room, lengths = _CONTIGUOUS_CHUNK // max(self.stored_dtype.itemsize, 1), []
        for size in reversed(self.shape):
            lengths.append(max(1, min(size, room)))
            room //= max(size, 1)
        return tuple(reversed(lengths))

    @property
    def chunk_counts(self) -> tuple[int, ...]:
        return tuple(
            -(-size // length) for size, length in zip(self.shape, self.effective_chunks, strict=True)
        )

    def grid(self, axis: int) -> Grid:
        return Grid(self.effective_chunks[axis])

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return (self,)

    def current(self, settings: Settings) -> StoredDataset:
        """Return the description that holds for the file as it is now, or raise if it must not change."""
        for raw_file in self.raw_files:
            raw_file.current(self.name, settings)
        file = self.file.current(self.name, settings)
        if file is self.file:
            return self
        if file.obstacle:
            if not self.file.obstacle and not self._survives_in(file, settings):
                raise file.changed(self.name)
            return replace(self, file=file)
        key = "description", file.token, self.name
        fresh: StoredDataset | None = CACHE.get(key)
        if fresh is None:
            with open_object(file, self.name, settings) as opened:
                fresh = describe(opened, settings, creation_properties(opened))
            CACHE.put(key, fresh, 0, settings.index_cache_size)
        if not self.fits(fresh.shape, fresh.dtype):
            raise file.changed(self.name)
        return fresh

    def _survives_in(self, file: File, settings: Settings) -> bool:
        """Tell a file that this process has opened to add to from one that it is writing anew."""
        try:
            with open_object(file, self.name, settings) as opened:
                now = describe(opened, settings, creation_properties(opened))
                emptied = self.chunks and 0 not in self.shape and not opened.id.chunk_iter(lambda _: True)
        except (KeyError, ValueError):
            return False
        return (
            not emptied and replace(now, file=self.file, shape=self.shape, raw_files=self.raw_files) == self
        )

    def fits(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
        """Tell whether a dataset of this shape and type can be the described one, which may have grown."""
        same_rank = len(shape) == len(self.shape)
        return same_rank and native(dtype) == self.dtype and all(map(int.__ge__, shape, self.shape))


def describe(
    opened: OpenObject, settings: Settings, creation: h5p.PropDCID, shape: tuple[int, ...] | None = None
) -> StoredDataset:
    """Describe a dataset from its header. `shape` stands in where asking HDF5 would open other files."""
    stored_type = opened.id.get_type()
    try:
        dtype, _, type_obstacle = type_info(stored_type)
    except (TypeError, ValueError) as error:
        raise RefusedError(f"{opened.where}: its type cannot be read: {error}") from error
    shape = opened.id.shape if shape is None else shape
    if shape is None:
        raise ValueError(f"{opened.where}: the dataset has a null dataspace, so neither shape nor data")
    rank, element_shape = len(shape), dtype.shape
    while dtype.base.shape:
        dtype = dtype.base
        element_shape += dtype.shape
    if max(shape, default=0) >= 2**60:
        raise RefusedError(f"{opened.where}: the shape {shape} is too large to index")

    layout, chunks, address, filters = _LAYOUTS[creation.get_layout()], None, None, []
    raw_files: tuple[File, ...] = ()
    if layout == "chunked":
        chunks = creation.get_chunk()
        _check_chunk_size(opened, chunks, stored_type.get_size(), rank, settings)
        chunks += element_shape
        for number in range(creation.get_nfilters()):
            code, _, parameters, name = creation.get_filter(number)
            filters.append(Filter(code, parameters, decode(name)))
    elif layout == "contiguous" and creation.get_external_count():
        layout, raw_files = "external", _raw_files(opened, creation, settings)
    elif layout == "contiguous" and (size := opened.id.get_storage_size()):
        # Only the size shows whether there is data: behind a user block, no data has an address too.
        address = opened.id.get_offset()
        if not dtype.hasobject and size < math.prod(shape) * stored_type.get_size():
            raise CorruptChunkError(
                f"{opened.where}: the shape {shape} needs more than its {size} stored bytes"
            )
        if not opened.file.obstacle and address + size > opened.file.size:
            raise CorruptChunkError(f"{opened.where}: its data lies past the end of the file")
    return StoredDataset(
        file=opened.file,
        name=opened.name,
        shape=shape + element_shape,
        rank=rank,
        stored_dtype=dtype.base,
        stored_itemsize=stored_type.get_size() // math.prod(element_shape),
        layout=layout,
        chunks=chunks,
        filters=tuple(filters),
        fill=_fill(creation, dtype, layout),
        address=address,
        type_obstacle=type_obstacle,
        raw_files=raw_files,
        raw_folder=os.getcwd() if raw_files else None,
    )


def creation_properties(opened: OpenObject) -> h5p.PropDCID:
    """Return a dataset's creation properties; refuse any other object."""
    if isinstance(opened.id, h5d.DatasetID):
        return opened.id.get_create_plist()
    if opened.is_group:
        raise ValueError(
            f"{opened.where}: this is a group, not a dataset{near_matches('', map(decode, opened.id))}"
        )
    raise ValueError(f"{opened.where}: this is a named type, not a dataset")


def _check_chunk_size(
    opened: OpenObject, chunks: tuple[int, ...], itemsize: int, rank: int, settings: Settings
) -> None:
    size = math.prod(chunks) * itemsize
    if size == 0 or len(chunks) != rank:
        raise RefusedError(f"{opened.where}: the chunk shape {chunks} is impossible")
    if size > settings.max_chunk_size:
        raise RefusedError(
            f"{opened.where}: a chunk of shape {chunks} takes {size} bytes, "
            f"over the hint max_chunk_size={settings.max_chunk_size}"
        )


def _fill(creation: h5p.PropDCID, dtype: np.dtype[Any], layout: str) -> bytes | None:
    never_used = layout != "virtual" and creation.get_fill_time() == h5d.FILL_TIME_NEVER
    if never_used or creation.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED:
        return None if dtype.hasobject else bytes(dtype.base.itemsize)
    if dtype.kind not in "biufc":
        return None
    value = np.zeros(1, dtype)
    creation.get_fill_value(value)
    return value.tobytes()


def _raw_files(opened: OpenObject, creation: h5p.PropDCID, settings: Settings) -> tuple[File, ...]:
    if opened.file.remote:
        raise RefusedError(f"{opened.where}: its data is in external raw files, which are read only locally")
    folder = os.path.join(os.getcwd(), os.fsdecode(opened.id.get_access_plist().get_efile_prefix()))
    files: list[File] = []
    for number in range(creation.get_external_count()):
        path = os.path.join(folder, os.fsdecode(creation.get_external(number)[0]))
        # The last files need not exist before data is written to them; HDF5 reports one that is needed.
        if os.path.exists(path):
            file = LocalFile.at(path, opened.name, settings)
            files.append(file.as_live() if opened.file.obstacle else file)
    return tuple(files)
