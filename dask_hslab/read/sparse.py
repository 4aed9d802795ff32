"""A compressed sparse matrix, in three datasets, as a dask array of SciPy blocks."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError, RefusedError, message_of
from ..selection.axis import Axis
from ..selection.blocks import BLOCKS_PER_CORE, SMALLEST_SHARE, Sizes, read_request
from ..selection.patterns import Indices, Pattern, from_ranges
from ..selection.selection import Selection
from .threads import core_count
from .view import View

_BOTH = (0, 1)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Line `i` of the major axis has the `values` and `indices` from `pointers[i]` to `pointers[i + 1]`.

    `selection` is of the major axis and then the minor one, so a CSC matrix shows them swapped.
    """

    subject: str
    values: View
    indices: View
    pointers: Indices
    minor_length: int
    ascending: bool  # whether the format demands that the indices of a line ascend
    selection: Selection
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.selection.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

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
        """Read a block for dask."""
        return self.index(key)._read()

    def __dask_tokenize__(self) -> str:
        pointers = hashlib.sha256(self.pointers.tobytes()).hexdigest()
        return f"{self.values.token}{self.indices.token}{pointers}{self.minor_length}{self.selection}"

    def to_dask(self, chunks: Any) -> da.Array:
        blocks = self._blocks(chunks)
        name = hashlib.sha256(f"{self.__dask_tokenize__()}{blocks}".encode()).hexdigest()[:32]
        meta = self[:0, :0]
        array: da.Array = da.from_array(self, blocks, name=f"hslab-sparse-{name}", meta=meta, asarray=False)
        return array

    def _blocks(self, chunks: Any) -> tuple[Sizes, ...]:
        try:
            fixed, limit = read_request(chunks, self.selection)
        except ValueError as error:
            raise ValueError(f"{self.subject}: {error}") from None
        major, minor = self.selection.axes
        sizes = fixed.get(0) or self._even_sizes(major, limit), fixed.get(1) or (minor.length,)
        return tuple(sizes[stored] for stored in self.selection.shown)

    def _even_sizes(self, major: Axis, limit: int | None) -> Sizes:
        """Cut the major axis into blocks of about equal numbers of values."""
        if not major.length:
            return (0,)
        lines, size = major.listed(), self.dtype.itemsize + self.indices.dtype.itemsize
        totals = (self.pointers[lines + 1] - self.pointers[lines] + 1).cumsum()
        count = math.ceil(totals[-1] * size / (limit or self.values.settings.block_size))
        if major.order is None:  # each block of a shuffled list would decode the same chunks again
            spanned = int(self.pointers[major.pattern.last + 1] - self.pointers[major.pattern.first]) * size
            count = max(count, min(core_count() * BLOCKS_PER_CORE, spanned // SMALLEST_SHARE))
        count = min(count, len(lines))
        cuts = totals.searchsorted(np.arange(1, count) * (totals[-1] / count)) + 1
        return tuple(np.diff(np.unique([0, *cuts, len(lines)])).tolist())

    def _read(self) -> Any:
        try:
            from scipy.sparse import csr_matrix
        except ImportError:
            raise ImportError(
                f"{self.subject}: sparse matrices need SciPy; install dask-hslab[sparse]"
            ) from None
        major, minor = self.selection.axes
        lines = major.pattern.listed()
        starts, stops = self.pointers[lines], self.pointers[lines + 1]
        pointers, places = np.append(0, (stops - starts).cumsum()), from_ranges(starts, stops)
        indices = self._checked(_read_at(self.indices, places), pointers)
        matrix = csr_matrix(
            (_read_at(self.values, places), indices, pointers), (len(lines), self.minor_length)
        )
        if major.order is not None or major.backwards:
            matrix = matrix[major.pattern.rank(major.listed())]
        if minor.order is not None or minor.backwards or not minor.pattern.contiguous:
            matrix = matrix[:, minor.listed()]
        elif minor.length < self.minor_length:
            matrix = matrix[:, minor.pattern.first : minor.pattern.first + minor.length]
        return matrix if self.selection.shown == _BOTH else matrix.T

    def _checked(self, indices: NDArray[Any], pointers: Indices) -> NDArray[Any]:
        """SciPy's compiled code trusts the indices."""
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < self.minor_length:
                raise CorruptChunkError(
                    f"{self.indices.subject}: the index {index} is outside 0 to {self.minor_length - 1}"
                )
        if self.ascending:
            falls = np.flatnonzero(indices[1:] <= indices[:-1]) + 1
            if not np.isin(falls, pointers).all():
                raise CorruptChunkError(
                    f"{self.indices.subject}: the indices of a row or column do not ascend"
                )
        return indices.astype(
            np.int32 if max(self.minor_length, len(indices)) < 2**31 else np.int64, copy=False
        )


def sparse_matrix(
    subject: str, shape: Any, by_rows: bool, values: View, indices: View, pointers: View, ascending: bool
) -> SparseMatrix:
    """Check the parts of a matrix against each other, and read its pointers."""
    lengths = np.ravel(shape)
    if (
        lengths.shape != (2,)
        or lengths.dtype.kind not in "iu"
        or not 0 <= lengths.min() <= lengths.max() < 2**60
    ):
        raise RefusedError(f"{subject}: its shape, {lengths.tolist()!r:.60}, is not two lengths")
    for view, kinds, needed in (
        (values, "biufc", "numbers"),
        (indices, "iu", "integers"),
        (pointers, "iu", "integers"),
    ):
        if len(view.shape) != 1 or view.dtype.kind not in kinds:
            raise RefusedError(
                f"{view.subject}: it is {view.shape} {view.dtype}, and not a vector of {needed}"
            )
    major, minor = lengths.tolist()[:: 1 if by_rows else -1]
    if pointers.shape != (major + 1,):
        lines = "rows" if by_rows else "columns"
        raise CorruptChunkError(
            f"{pointers.subject}: it has {pointers.shape[0]} pointers for {major} {lines}"
        )
    read, stored = pointers.read(allocate=np.empty), min(values.shape[0], indices.shape[0])
    if read[0] != 0 or (read[1:] < read[:-1]).any() or read[-1] > stored:
        raise CorruptChunkError(
            f"{pointers.subject}: the pointers do not ascend from 0, or lead past the {stored} stored values"
        )
    selection = Selection.everything((major, minor)).transpose(_BOTH if by_rows else None)
    return SparseMatrix(subject, values, indices, read.astype(np.int64), minor, ascending, selection)


def _read_at(view: View, places: Pattern) -> NDArray[Any]:
    # SciPy copies an array that is a view of a larger one.
    return replace(view, selection=Selection((Axis(places),), (0,))).read(allocate=np.empty)
