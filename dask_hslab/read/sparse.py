"""Compressed sparse matrices, each in three datasets, as one dask array of SciPy blocks."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..cf.options import ValueOptions
from ..errors import CorruptChunkError, RefusedError, message_of
from ..hints import Settings
from ..parsers.sparse import StoredMatrix
from ..selection.axis import Axis
from ..selection.blocks import BLOCKS_PER_CORE, SMALLEST_SHARE, Sizes, read_request, sizes_between
from ..selection.chunks import touched
from ..selection.patterns import Indices, Pattern, Runs, from_ranges, overlap
from ..selection.selection import Selection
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
        if not places.length:
            return 0
        return len(touched(places, self.values.source.grid(0).chunks).numbers)

    def read(self, major: Pattern, minor: Pattern) -> Any:
        """Return these lines, with these of their elements, as a `csr_array`."""
        from scipy.sparse import csr_array

        lines = major.listed()
        starts = self.pointers[lines]
        stops = self.pointers[lines + 1]
        pointers = np.append(0, (stops - starts).cumsum())
        places = Selection(axes=(Axis(from_ranges(starts, stops)),), shown=(0,))
        # Newly allocated, since SciPy copies an array that is a view of a larger one.
        indices = replace(self.indices, selection=places).read()
        values = replace(self.values, selection=places).read()
        self._check(indices, pointers)

        width = self.shape[1]
        index_type = np.int32 if max(width, len(indices)) < 2**31 else np.int64
        indices = indices.astype(index_type, copy=False)
        block = csr_array((values, indices, pointers.astype(index_type)), shape=(len(lines), width))
        if minor.length == width:
            return block
        if minor.contiguous:
            return block[:, minor.first : minor.first + minor.length]
        return block[:, minor.listed()]

    def _check(self, indices: NDArray[Any], pointers: Indices) -> None:
        """SciPy's compiled code trusts the indices."""
        if not indices.size:
            return
        subject = self.indices.subject
        width = self.shape[1]
        for index in indices.min(), indices.max():
            if not 0 <= index < width:
                raise CorruptChunkError(f"{subject}: the index {index} is outside 0 to {width - 1}")
        if self.ascending:
            descents = np.flatnonzero(indices[1:] <= indices[:-1]) + 1
            if not np.isin(descents, pointers).all():  # only a new line may start lower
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

    def transpose(self, order: Iterable[int] | None = None) -> SparseMatrix:
        try:
            return replace(self, selection=self.selection.transpose(order))
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None

    def index(self, key: Any) -> SparseMatrix:
        """Select on each axis independently. An integer leaves an axis of length 1."""
        try:
            axes = self.selection.index(key).axes
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"{self.subject}: {message_of(error)}") from None
        return replace(self, selection=Selection(axes, self.selection.shown))

    def __getitem__(self, key: Any) -> Any:
        """Read a block for dask, which may have folded integers into the key."""
        from scipy import sparse

        from .sparse_blocks import as_block

        selection = self.selection.index(key)
        block = self._read(selection.patterns)
        major, minor = selection.axes
        if not major.ascends:
            block = block[major.pattern.rank(major.listed()), :]
        if not minor.ascends:
            block = block[:, minor.pattern.rank(minor.listed())]
        if len(selection.shown) < 2:
            return block.toarray().reshape(selection.shape)
        if self.as_matrix:
            block = sparse.csr_matrix(block)
        if selection.shown != (0, 1):
            block = block.T
        if self.as_matrix:
            return block
        return as_block(block)

    def _read(self, patterns: Sequence[Pattern]) -> Any:
        """Return the elements at the major and the minor pattern, from all parts, as one `csr_array`."""
        from scipy import sparse

        blocks: list[Any] = []
        start = 0
        for part in self.parts:
            length = part.shape[self.axis]
            within = list(patterns)
            _, within[self.axis] = overlap(patterns[self.axis], Runs(start, length))
            is_last_chance = not blocks and part is self.parts[-1]  # an empty result needs a block too
            if within[self.axis].length or is_last_chance:
                blocks.append(part.read(*within))
            start += length
        if len(blocks) == 1:
            return blocks[0]
        stack = sparse.hstack if self.axis else sparse.vstack
        return stack(blocks, format="csr")

    def blocks(self, chunks: Any) -> tuple[Sizes, ...]:
        """Return the block sizes along each shown axis, for any `chunks` that dask accepts."""
        try:
            fixed, limit = read_request(chunks, self.selection)
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None
        major = fixed.get(0) or self._even_sizes(limit)
        minor = fixed.get(1) or (self.selection.axes[1].length,)
        if self.selection.shown == (0, 1):
            return major, minor
        return minor, major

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
        major = self.selection.axes[0].pattern
        start = 0
        count = 0
        for part in self.parts:
            lines = major
            if self.axis == 0 and major.length:
                _, lines = overlap(major, Runs(start, part.shape[0]))
                start += part.shape[0]
            count += part.chunks_touched(lines)
        return count

    def _even_sizes(self, limit: int | None) -> Sizes:
        """Cut the major axis into blocks of about equal numbers of values."""
        major = self.selection.axes[0]
        if not major.length:
            return (0,)
        in_parts = [np.diff(part.pointers) for part in self.parts]
        line_lengths = np.concatenate(in_parts) if self.axis == 0 else np.sum(in_parts, axis=0)
        totals = (line_lengths[major.listed()] + 1).cumsum()  # so that an empty line counts too

        first = self.parts[0]
        value_size = self.dtype.itemsize + first.indices.dtype.itemsize
        block_size = limit or first.values.settings.block_size
        count = math.ceil(totals[-1] * value_size / block_size)
        if major.order is None:  # each block of a shuffled list would decode the same chunks again
            spanned = line_lengths[major.pattern.first : major.pattern.last + 1]
            shares = int(spanned.sum()) * value_size // SMALLEST_SHARE
            count = max(count, min(core_count() * BLOCKS_PER_CORE, shares))
        count = min(count, major.length)
        cuts = totals.searchsorted(np.arange(1, count) * (totals[-1] / count)) + 1
        return sizes_between(np.unique([0, *cuts, major.length]))


def sparse_matrix(
    matrices: Sequence[StoredMatrix], axis: int, dtype: DTypeLike | None, settings: Settings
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
        dtype = _common_type(matrices, settings)
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" or dtype == np.float16:
        raise ValueError(f"{first.subject}: SciPy has no sparse arrays of {dtype}")

    parts = [_compressed(matrix, dtype, settings) for matrix in matrices]
    stored_axis = axis if first.by_rows else 1 - axis
    shape = list(parts[0].shape)
    shape[stored_axis] = sum(part.shape[stored_axis] for part in parts)
    selection = Selection.everything(tuple(shape))
    if not first.by_rows:
        selection = selection.transpose()
    return SparseMatrix(subject=first.subject, parts=parts, axis=stored_axis, selection=selection)


def _common_type(matrices: Sequence[StoredMatrix], settings: Settings) -> np.dtype[Any]:
    views = [make_view(matrix.values, matrix.options, settings) for matrix in matrices]
    dtype = np.result_type(*(view.dtype for view in views))
    if dtype == np.float16:  # which SciPy lacks
        return np.dtype(np.float32)
    return dtype


def _compressed(matrix: StoredMatrix, dtype: np.dtype[Any], settings: Settings) -> _Compressed:
    """Check the datasets of a matrix against each other, and read its pointers."""
    if matrix.options.mask and dtype.kind not in "fc":
        raise ValueError(f"{matrix.subject}: its missing values read as NaN, which {dtype} cannot hold")
    values = make_view(matrix.values, replace(matrix.options, dtype=dtype), settings)
    indices = make_view(matrix.indices, ValueOptions(), settings)
    pointers = make_view(matrix.pointers, ValueOptions(), settings)
    _check_vector(values, "biufc", "numbers")
    _check_vector(indices, "iu", "integers")
    _check_vector(pointers, "iu", "integers")

    if matrix.by_rows:
        major, minor = matrix.shape
        lines = "rows"
    else:
        minor, major = matrix.shape
        lines = "columns"
    if pointers.shape != (major + 1,):
        raise CorruptChunkError(
            f"{pointers.subject}: it has {pointers.shape[0]} pointers for {major} {lines}"
        )
    return _Compressed(
        shape=(major, minor),
        values=values,
        indices=indices,
        pointers=_read_pointers(pointers, value_count=min(values.shape[0], indices.shape[0])),
        ascending=matrix.ascending,
    )


def _check_vector(view: View, kinds: str, needed: str) -> None:
    if len(view.shape) != 1 or view.dtype.kind not in kinds:
        raise RefusedError(f"{view.subject}: it is {view.shape} {view.dtype}, and not a vector of {needed}")


def _read_pointers(view: View, value_count: int) -> Indices:
    pointers = view.read()
    if pointers[0] != 0 or (pointers[1:] < pointers[:-1]).any() or pointers[-1] > value_count:
        raise CorruptChunkError(
            f"{view.subject}: the pointers do not ascend from 0, or lead past the {value_count} stored values"
        )
    return pointers.astype(np.int64)
