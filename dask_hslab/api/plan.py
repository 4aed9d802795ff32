"""`Plan`: how a selection will be read."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.utils import format_bytes

from ..read.costs import cost_of
from ..read.fields import Fields
from ..read.points import Points
from ..read.tasks import SharedRead, decodes_whole_chunks
from ..read.view import View
from ..selection.axis import parse_axis
from ..selection.blocks import is_automatic
from ..selection.hyperslabs import hyperslabs

if TYPE_CHECKING:
    from h5py import MultiBlockSlice


class Plan:
    """The dask blocks of a `Slab`, and what reading them takes. Made by `Slab.plan`.

    Printed, a plan shows the reader, the storage chunks that are touched, and the bytes that are decoded
    against those that are wanted. Its notes tell of unwritten chunks, and of any slower route.

    `plan[i, j, ...]` lists the hyperslabs of one block.

    Examples
    --------
    >>> hs.to_hdf("ramp.h5", "x", np.arange(40), chunks=(10,))
    >>> plan = hs.open_array("ramp.h5", "x")[:20:2].plan(chunks=5)
    >>> plan.chunks
    ((5, 5),)
    >>> print(plan)
    Plan for ...
      result          (10,) int64
      blocks          2, of up to (5,)
      reader          direct
      storage chunks  2 of 4 touched, in 2 decodes
      ...
    """

    def __init__(self, view: View, chunks: Any) -> None:
        self._view = view
        self._chunks = view.blocks(chunks)
        self._borders = [np.append(0, np.cumsum(sizes)) for sizes in self._chunks]
        may_share = not is_automatic(chunks) and decodes_whole_chunks(view)
        self._is_shared = may_share and SharedRead(view, self._chunks).saves_many_repeats

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The block sizes along each axis, as in dask."""
        return self._chunks

    @property
    def direct(self) -> bool:
        """Whether the dataset is read directly, on all cores. If h5py reads it, the printed plan says why."""
        return self._view.reason_for_h5py() is None

    def __getitem__(self, block: int | tuple[int, ...]) -> list[tuple[MultiBlockSlice, ...]]:
        """Return the hyperslabs that hold a block's elements, each once, in the order of storage.

        Parameters
        ----------
        block : int or tuple of int
            The block's number along each axis.

        Returns
        -------
        list of tuple of MultiBlockSlice
            Each tuple has an item for each stored axis, and h5py takes it as an index. For joined files it
            indexes the joined array.

        Examples
        --------
        >>> hs.to_hdf("ramp.h5", "x", np.arange(40))
        >>> hs.open_array("ramp.h5", "x")[::2].plan(chunks=10)[1]
        [(MultiBlockSlice(start=20, stride=2, count=10, block=1),)]
        """
        from h5py import MultiBlockSlice  # slow to import

        spans = self._spans_of(block)
        source = self._view.source
        patterns = self._view.selection.index(spans).patterns
        if isinstance(source, Fields):
            source = source.source
        # The axes of an element that is an array are not the dataset's.
        element_rank = max((len(leaf.shape) - leaf.rank for leaf in source.leaves), default=0)
        along_axes = []
        for pattern in patterns[: len(source.shape) - element_rank]:
            along_axes.append([MultiBlockSlice(*slab) for slab in hyperslabs(pattern)])
        return list(itertools.product(*along_axes))

    def _spans_of(self, block: int | tuple[int, ...]) -> tuple[slice, ...]:
        """Return where a block lies in the result, or refuse one that has no hyperslabs."""
        numbers = block if isinstance(block, tuple) else (block,)
        are_integers = all(isinstance(number, int | np.integer) for number in numbers)
        if len(numbers) != len(self._chunks) or not are_integers:
            raise IndexError(f"a block is named by {len(self._chunks)} integers, not by {block!r}")
        if isinstance(self._view.source, Points):
            raise TypeError(f"{self._view.subject}: points are not read as hyperslabs")
        spans = []
        for axis, borders in enumerate(self._borders):
            chosen, _ = parse_axis(numbers[axis], len(borders) - 1, axis)
            place = chosen.pattern.first
            spans.append(slice(borders[place], borders[place + 1]))
        return tuple(spans)

    def __str__(self) -> str:
        view = self._view
        reason = view.reason_for_h5py()
        if self._is_shared:
            cost = cost_of(view, [np.array([0, length]) for length in view.shape])
            notes = [*cost.notes, "the blocks are cut from reads of whole chunks"]
        else:
            cost = cost_of(view, self._borders)
            notes = list(cost.notes)
        block_count = math.prod(map(len, self._chunks))
        largest_block = tuple(map(max, self._chunks))
        wanted = math.prod(view.shape) * view.source.dtype.itemsize
        touched = f"{cost.touched} of {cost.total} touched, in {cost.decodes} decodes"
        rows = [
            ("result", f"{view.shape} {view.dtype}"),
            ("blocks", f"{block_count}, of up to {largest_block}"),
            ("reader", f"h5py, because {reason}" if reason else "direct"),
            ("storage chunks", touched if cost.total else "none"),
            ("bytes", f"{format_bytes(cost.size)} decoded for {format_bytes(wanted)} wanted"),
        ]
        rows += [("note", note) for note in notes]
        lines = [f"  {label:<15} {text}" for label, text in rows]
        return "\n".join([f"Plan for {view.subject}", *lines])

    __repr__ = __str__
