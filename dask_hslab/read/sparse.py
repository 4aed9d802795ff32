"""Compressed sparse matrices, each in three datasets, as one dask array of SciPy blocks."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..cf.options import ValueOptions
from ..errors import CorruptChunkError, RefusedError, message_of
from ..hints import Settings
from ..parsers.sparse import StoredMatrix
from ..selection.axis import Axis
from ..selection.blocks import BLOCKS_PER_CORE, SMALLEST_SHARE, Sizes, is_automatic, read_request
from ..selection.chunks import touched
from ..selection.patterns import Indices, Pattern, Runs, from_ranges, overlap
from ..selection.selection import Selection
from .graph import with_view
from .joining import make_view
from .threads import core_count
from .view import View

_NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class _Compressed:
    """Line `i` of the major axis has the `values` and `indices` from `pointers[i]` to `pointers[i + 1]`."""

    shape: tuple[int, int]  # major, minor
    values: View
    indices: View
    pointers: Indices
    ascending: bool  # whether the format demands that the indices of a line ascend

    @cached_property
    def token(self) -> str:
        pointers = hashlib.sha256(self.pointers.tobytes()).hexdigest()
        return f"{self.shape}{self.values.token}{self.indices.token}{pointers}"

    def chunks_touched(self, major: Pattern) -> int:
        """Count the storage chunks that hold the values of these lines."""
        lines = major.listed()
        places = from_ranges(self.pointers[lines], self.pointers[lines + 1])
        return len(touched(places, self.values.source.grid(0).chunks).numbers) if places.length else 0

    def read(self, major: Pattern, minor: Pattern) -> Any:
        from scipy.sparse import csr_array

        lines = major.listed()
        starts, stops = self.pointers[lines], self.pointers[lines + 1]
        pointers = np.append(0, (stops - starts).cumsum())
        places = Selection((Axis(from_ranges(starts, stops)),), (0,))
        # Newly allocated, since SciPy copies an array that is a view of a larger one.
        indices, values = (replace(view, selection=places).read() for view in (self.indices, self.values))
        self._check(indices, pointers)
        narrow = np.int32 if max(self.shape[1], len(indices)) < 2**31 else np.int64
        block = csr_array(
            (values, indices.astype(narrow, copy=False), pointers.astype(narrow)), (len(lines), self.shape[1])
        )
        if minor.length == self.shape[1]:
            return block
        return block[
            :, slice(minor.first, minor.first + minor.length) if minor.contiguous else minor.listed()
        ]

    def _check(self, indices: NDArray[Any], pointers: Indices) -> None:
        """SciPy's compiled code trusts the indices."""
        subject, length = self.indices.subject, self.shape[1]
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < length:
                raise CorruptChunkError(f"{subject}: the index {index} is outside 0 to {length - 1}")
        if self.ascending and not np.isin(np.flatnonzero(indices[1:] <= indices[:-1]) + 1, pointers).all():
            raise CorruptChunkError(f"{subject}: the indices of a row or column do not ascend")


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """`parts` joined along `axis`. That and `selection` count the major axis first, also for CSC."""

    subject: str
    parts: Sequence[_Compressed]
    axis: int
    selection: Selection
    as_matrix: bool = False  # whether blocks are SciPy's plain matrices
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.selection.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parts[0].values.dtype

    def transpose(self, order: Any = None) -> SparseMatrix:
        try:
            return replace(self, selection=self.selection.transpose(order))
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None

    def index(self, key: Any) -> SparseMatrix:
        """Select on each axis independently. An integer leaves an axis of length 1."""
        try:
            return replace(self, selection=replace(self.selection.index(key), shown=self.selection.shown))
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"{self.subject}: {message_of(error)}") from None

    def __getitem__(self, key: Any) -> Any:
        """Read a block for dask, which may have folded integers into the key."""
        from scipy import sparse

        from .sparse_blocks import as_block

        selection, blocks = self.selection.index(key), list[Any]()
        starts = itertools.accumulate((part.shape[self.axis] for part in self.parts), initial=0)
        for part, start in zip(self.parts, starts, strict=False):
            patterns = list(selection.patterns)
            patterns[self.axis] = overlap(patterns[self.axis], Runs(start, part.shape[self.axis]))[1]
            if patterns[self.axis].length or (not blocks and part is self.parts[-1]):
                blocks.append(part.read(*patterns))
        join = sparse.hstack if self.axis else sparse.vstack
        block = join(blocks, format="csr") if len(blocks) > 1 else blocks[0]
        for number, axis in enumerate(selection.axes):
            if axis.order is not None or axis.backwards:
                block = block[(*[slice(None)] * number, axis.pattern.rank(axis.listed()))]
        if len(selection.shown) < 2:
            return block.toarray().reshape(selection.shape)
        if self.as_matrix:
            block = sparse.csr_matrix(block)
        if selection.shown != (0, 1):
            block = block.T
        return block if self.as_matrix else as_block(block)

    def to_dask(self, chunks: Any, as_matrix: bool = False) -> da.Array:
        try:
            fixed, limit = read_request(chunks, self.selection)
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None
        sizes = fixed.get(0) or self._even_sizes(limit), fixed.get(1) or (self.selection.axes[1].length,)
        matrix = replace(self, as_matrix=as_matrix)
        array = matrix.read_in_blocks(tuple(sizes[stored] for stored in self.selection.shown))
        return with_view(array, matrix, is_automatic(chunks))

    def read_in_blocks(self, blocks: tuple[Sizes, ...]) -> da.Array:
        """Return a plain dask array in which each block reads its own elements."""
        try:
            meta = self[:0, :0]
        except ImportError:
            raise ImportError(f"{self.subject}: this needs SciPy; install dask-hslab[sparse]") from None
        digest = hashlib.sha256(f"{self.axis}{self.selection}{blocks}{self.as_matrix}".encode())
        for part in self.parts:
            digest.update(part.token.encode())
        name = f"hslab-sparse-{digest.hexdigest()[:32]}"
        array: da.Array = da.from_array(self, blocks, name=name, meta=meta, asarray=False)
        return array

    def reads_less_than(self, other: SparseMatrix, blocks: tuple[Sizes, ...]) -> bool:
        """Tell whether this selection from `other` had better be read by itself, in these blocks.

        If not, it takes its elements from the other's blocks, which it shares with any other selections.
        """
        major = self.selection.axes[0]
        if major.order is not None and len(blocks[self.selection.shown.index(0)]) > 1:
            return False
        return self._chunks_touched() < _NEARLY_ALL * other._chunks_touched()

    def _chunks_touched(self) -> int:
        major, start, count = self.selection.axes[0].pattern, 0, 0
        for part in self.parts:
            lines = major
            if self.axis == 0 and major.length:
                lines = overlap(major, Runs(start, part.shape[0]))[1]
                start += part.shape[0]
            count += part.chunks_touched(lines)
        return count

    def _even_sizes(self, limit: int | None) -> Sizes:
        """Cut the major axis into blocks of about equal numbers of values."""
        major, first = self.selection.axes[0], self.parts[0]
        if not major.length:
            return (0,)
        each = [np.diff(part.pointers) for part in self.parts]
        lengths = np.concatenate(each) if self.axis == 0 else np.sum(each, axis=0)
        size = self.dtype.itemsize + first.indices.dtype.itemsize
        totals = (lengths[major.listed()] + 1).cumsum()
        count = math.ceil(totals[-1] * size / (limit or first.values.settings.block_size))
        if major.order is None:  # each block of a shuffled list would decode the same chunks again
            spanned = int(lengths[major.pattern.first : major.pattern.last + 1].sum()) * size
            count = max(count, min(core_count() * BLOCKS_PER_CORE, spanned // SMALLEST_SHARE))
        count = min(count, major.length)
        cuts = totals.searchsorted(np.arange(1, count) * (totals[-1] / count)) + 1
        return tuple(np.diff(np.unique([0, *cuts, major.length])).tolist())


def sparse_matrix(
    matrices: Sequence[StoredMatrix], axis: int, dtype: Any, settings: Settings
) -> SparseMatrix:
    """Join matrices along their rows (`axis=0`) or columns, with the given or else their common type."""
    first = matrices[0]
    for other in matrices[1:]:
        if other.by_rows != first.by_rows:
            raise ValueError(f"{other.subject}: of this and {first.subject}, one is CSR and the other CSC")
        if other.shape[1 - axis] != first.shape[1 - axis]:
            raise ValueError(
                f"{other.subject}: its shape {other.shape} does not fit {first.shape} of {first.subject}"
            )
    if dtype is None:
        dtype = np.result_type(*(make_view([each.values], each.options, settings).dtype for each in matrices))
        dtype = np.float32 if dtype == np.float16 else dtype
    if (dtype := np.dtype(dtype)).kind not in "biufc" or dtype == np.float16:
        raise ValueError(f"{first.subject}: SciPy has no sparse arrays of {dtype}")
    parts = [_compressed(each, dtype, settings) for each in matrices]
    axis, shape = axis if first.by_rows else 1 - axis, list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    selection = Selection.everything(tuple(shape)).transpose((0, 1) if first.by_rows else None)
    return SparseMatrix(first.subject, parts, axis, selection)


def _compressed(matrix: StoredMatrix, dtype: np.dtype[Any], settings: Settings) -> _Compressed:
    """Check the datasets of a matrix against each other, and read its pointers."""
    if matrix.options.mask and dtype.kind not in "fc":
        raise ValueError(f"{matrix.subject}: its missing values read as NaN, which {dtype} cannot hold")
    values = make_view([matrix.values], replace(matrix.options, dtype=dtype), settings)
    indices, pointers = (
        make_view([each], ValueOptions(), settings) for each in (matrix.indices, matrix.pointers)
    )
    for view in values, indices, pointers:
        if len(view.shape) != 1 or (view is not values and view.dtype.kind not in "iu"):
            needed = "numbers" if view is values else "integers"
            raise RefusedError(
                f"{view.subject}: it is {view.shape} {view.dtype}, and not a vector of {needed}"
            )
    major, minor = matrix.shape[:: 1 if matrix.by_rows else -1]
    if pointers.shape != (major + 1,):
        lines = "rows" if matrix.by_rows else "columns"
        raise CorruptChunkError(
            f"{pointers.subject}: it has {pointers.shape[0]} pointers for {major} {lines}"
        )
    read, stored = pointers.read(), min(values.shape[0], indices.shape[0])
    if read[0] != 0 or (read[1:] < read[:-1]).any() or read[-1] > stored:
        raise CorruptChunkError(
            f"{pointers.subject}: the pointers do not ascend from 0, or lead past the {stored} stored values"
        )
    return _Compressed((major, minor), values, indices, read.astype(np.int64), matrix.ascending)
