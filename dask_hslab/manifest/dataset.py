"""The description of a stored dataset: all that planning needs, and nothing that is open."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import CorruptChunkError, where
from ..selection.blocks import Grid
from ..storage.external import RawStretch
from ..storage.file import File
from .chunks import IndexRoot
from .heap import Heap
from .types import enum_members, native

if TYPE_CHECKING:
    from .tree import ChunkLocator

# Contiguous data can be cut anywhere; this is only the finest cut worth planning.
_CONTIGUOUS_CHUNK = 64 * 2**10


class Filter(NamedTuple):
    id: int
    parameters: tuple[int, ...]
    name: str


# It is never changed. Saying so with `frozen` would make it five times as slow to create.
@dataclass(slots=True, unsafe_hash=True)
class StoredDataset:
    """A dataset. Where its elements are arrays, their axes follow its own `rank` axes in every shape."""

    tree: ChunkLocator = field(compare=False, repr=False)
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
    address: int | None  # of contiguous or compact data, once written
    type_fallback_reason: str | None
    raw_files: tuple[File, ...]  # of external storage
    raw_folder: str | None  # where their relative names were looked up
    record_stride: int = 0  # in bytes, along axis 0 of contiguous data, if other data lies between
    heap: Heap | None = None  # of variable-length strings, if the kernel can find them
    file_dtype: np.dtype[Any] | None = None  # the part of a converted element that the kernel can read
    few_chunks: bytes | None = field(default=None, compare=False, repr=False)  # the chunk table, if short
    # These are set by the parser of HDF5. A saved index has no need of them.
    index_root: IndexRoot | None = field(default=None, compare=False, repr=False)
    datatype: bytes = field(default=b"", compare=False, repr=False)  # the message, of an item if any
    address_size: int = field(default=0, compare=False, repr=False)  # 0 unless our own parser described it
    stored_fill: bytes | None = field(default=None, compare=False, repr=False)  # where `fill` is converted
    raw_stretches: tuple[RawStretch, ...] = field(default=(), compare=False, repr=False)
    mappings: str = ""  # a digest of those of a virtual dataset
    # Of a virtual dataset: each name and value by which some source would be decoded, with that source.
    source_attributes: tuple[tuple[tuple[str, str], str], ...] = field(default=(), compare=False, repr=False)
    # The attributes by which a view decodes the elements, which another version of the file must have too.
    relied_on: tuple[tuple[str, str], ...] = field(default=(), compare=False)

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

    def as_type(self, dtype: np.dtype[Any]) -> StoredDataset:
        """Return a description for planning, which must not take a conversion of ours for one by HDF5."""
        return self if self.dtype == dtype else replace(self, stored_dtype=dtype, fill=None, file_dtype=None)

    def corrupt_chunk(self, corner: Sequence[int], cause: str) -> CorruptChunkError:
        part = f"the chunk at {tuple(corner[: self.rank])}" if self.chunks else "its data"
        return CorruptChunkError(f"{self.where}: {part} {cause}")

    def fits(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
        """Tell whether a dataset of this shape and type can be the described one, which may have grown."""
        same_rank = len(shape) == len(self.shape)
        same_type = native(dtype) == self.dtype and enum_members(dtype) == enum_members(self.stored_dtype)
        return same_rank and same_type and all(map(int.__ge__, shape, self.shape))
