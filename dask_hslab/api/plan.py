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

    >>> hs.to_hdf("ramp.h5", "x", np.arange(40), chunks=(10,))
    >>> hs.open_array("ramp.h5", "x")[::2].plan(chunks=10).chunks
    ((10, 10),)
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
        """Whether the Cython reader serves the dataset."""
        return self._view.reason_for_h5py() is None

    def __getitem__(self, block: int | tuple[int, ...]) -> list[tuple[MultiBlockSlice, ...]]:
        """Return the hyperslabs that hold a block's elements, each once, in the order of storage."""
        from h5py import MultiBlockSlice  # slow to import

        numbers = block if isinstance(block, tuple) else (block,)
        if len(numbers) != len(self._chunks) or not all(isinstance(n, int | np.integer) for n in numbers):
            raise IndexError(f"a block is named by {len(self._chunks)} integers, not by {block!r}")
        source = self._view.source
        if isinstance(source, Points):
            raise TypeError(f"{self._view.subject}: points are not read as hyperslabs")
        key = []
        for axis, (number, borders) in enumerate(zip(numbers, self._borders, strict=True)):
            place = parse_axis(number, len(borders) - 1, axis)[0].pattern.first
            key.append(slice(*borders[place : place + 2]))
        patterns = self._view.selection.index(tuple(key)).patterns
        # The axes of an element that is an array are not the dataset's.
        stored = source.source if isinstance(source, Fields) else source
        element_rank = max((len(leaf.shape) - leaf.rank for leaf in stored.leaves), default=0)
        own = patterns[: len(stored.shape) - element_rank]
        return list(itertools.product(*([MultiBlockSlice(*slab) for slab in hyperslabs(p)] for p in own)))

    def __str__(self) -> str:
        view = self._view
        reason = view.reason_for_h5py()
        borders = [np.array([0, length]) for length in view.shape] if self._is_shared else self._borders
        cost = cost_of(view, borders)
        notes = (
            [*cost.notes, "the blocks are cut from reads of whole chunks"] if self._is_shared else cost.notes
        )
        wanted = math.prod(view.shape) * view.source.dtype.itemsize
        touched = f"{cost.touched} of {cost.total} touched, in {cost.decodes} decodes"
        lines = [
            ("result", f"{view.shape} {view.dtype}"),
            ("blocks", f"{math.prod(map(len, self._chunks))}, of up to {tuple(map(max, self._chunks))}"),
            ("reader", f"h5py, because {reason}" if reason else "direct"),
            ("storage chunks", touched if cost.total else "none"),
            ("bytes", f"{format_bytes(cost.size)} decoded for {format_bytes(wanted)} wanted"),
            *(("note", note) for note in notes),
        ]
        return "\n".join([f"Plan for {view.subject}", *(f"  {label:<15} {text}" for label, text in lines)])

    __repr__ = __str__
