"""The tasks that read a view in given blocks, as a plain dask array.

Most blocks read their own elements. But blocks, or whole selections, that take small parts of the same
compressed chunks would each decode them. So those take their parts from tasks that read whole chunks, which
dask runs once. Where such a task serves only one slice, dask folds the slice into the read.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..selection.axis import Axis
from ..selection.blocks import Sizes
from ..selection.selection import Selection
from ..selection.sharing import coverage_of, index_within
from .locked import prevent_hangs
from .view import View

Blocks: TypeAlias = tuple[Sizes, ...]

READER_LAYER = "original-hslab-"  # how the name of a layer that holds a `BlockReader` begins
_FEW_REPEATS = 2  # blocks that decode a chunk no more often than this are best left independent
_CHEAP_BLOCK = 512 * 2**10  # decoding so many bytes again costs less than the tasks that would share them
_BLOCKS_HELD = 4  # one task may read as much as so many of the blocks that are cut from it


class BlockReader:
    """What dask slices. `automatic` has the blocks, if we chose them all."""

    def __init__(self, view: View, automatic: Blocks | None) -> None:
        self.view = view
        self.automatic = automatic
        self.shape = view.shape
        self.dtype = view.dtype
        self.ndim = len(view.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return self.view.index(key).read_block()

    def __dask_tokenize__(self) -> str:
        return self.view.token


def read_in_blocks(view: View, blocks: Blocks, automatic: bool) -> da.Array:
    """Return an array in which each block reads its own elements."""
    prevent_hangs()
    meta = np.empty((0,) * len(blocks), view.dtype)
    if view.conversion.mask is True:
        meta = np.ma.MaskedArray(meta)
    digest = hashlib.sha256(f"{view.token}{blocks}{automatic}".encode()).hexdigest()[:32]
    reader = BlockReader(view, blocks if automatic else None)
    # With getitem=, or fancy=False, dask would no longer fold slices into the read.
    array: da.Array = da.from_array(reader, blocks, name=f"hslab-{digest}", meta=meta, asarray=False)
    return array


def read_selection(view: View, blocks: Blocks, automatic: bool) -> da.Array:
    """Like `read_in_blocks`, for what may be one of many selections from the same array."""
    if decodes_whole_chunks(view):
        shared = SharedRead(view, blocks)
        if (shared.repeats > 1 or shared.leaves_most_unused) and shared.fits_in_memory:
            return shared.array(automatic)
    return read_in_blocks(view, blocks, automatic)


def decodes_whole_chunks(view: View) -> bool:
    """Tell whether the view has elements, and a part of a chunk costs as much as all of it."""
    return 0 not in view.shape and any(leaf.filters or leaf.file.remote for leaf in view.source.leaves)


class SharedRead:
    """The whole chunks under the blocks of a view, and whether reading those first pays."""

    def __init__(self, view: View, blocks: Blocks) -> None:
        self._view = view
        self._blocks = blocks
        source = view.source
        selection = view.selection
        sizes = dict(zip(selection.shown, blocks, strict=True))
        self._sizes = [sizes.get(stored, (1,)) for stored in range(len(selection.axes))]
        self._coverages = [
            coverage_of(axis, self._sizes[stored], source.grid(stored), source.shape[stored])
            for stored, axis in enumerate(selection.axes)
        ]

    @property
    def repeats(self) -> float:
        """How often the blocks would decode each chunk, if each read its own elements."""
        return math.prod(coverage.repeats for coverage in self._coverages)

    @property
    def leaves_most_unused(self) -> bool:
        """Whether so much of the chunks is left over that other selections may well want it."""
        decoded = math.prod(coverage.whole.length for coverage in self._coverages)
        used = math.prod(pattern.length for pattern in self._view.selection.patterns)
        return decoded > 2 * used and self._decoded_per_task > _CHEAP_BLOCK

    @property
    def fits_in_memory(self) -> bool:
        """Whether the blocks that share chunks are few enough to be held together."""
        view = self._view
        gathered = math.prod(coverage.gathered for coverage in self._coverages)
        block = math.prod(map(max, self._blocks))
        chunk = math.prod(view.source.leaves[0].effective_chunks)
        allowed = max(view.settings.block_size // view.element_cost(), _BLOCKS_HELD * block, chunk)
        return gathered <= allowed

    @property
    def is_wasteful(self) -> bool:
        """Whether the blocks decode each chunk many times, with no way round it."""
        return self.repeats > _FEW_REPEATS and not self.fits_in_memory

    @property
    def saves_many_repeats(self) -> bool:
        """Whether blocks that a user has asked for are to share their chunks."""
        return self.repeats > _FEW_REPEATS and self.fits_in_memory

    @cached_property
    def _decoded_per_task(self) -> int:
        return math.prod(max(coverage.sizes) for coverage in self._coverages) * self._view.element_cost()

    def array(self, automatic: bool) -> da.Array:
        """Return the view as a selection from whole chunks."""
        view = self._view
        is_too_large = self._decoded_per_task > view.settings.block_size
        axes = list(view.selection.axes)
        shown = list(view.selection.shown)
        # By stored axis: the blocks in which whole chunks are read, and what is then taken from those.
        requests: dict[int, Any] = dict(enumerate(self._sizes))
        indices: dict[int, Any] = dict.fromkeys(shown, slice(None))
        for stored, (axis, coverage) in enumerate(zip(view.selection.axes, self._coverages, strict=True)):
            if coverage.repeats == 1 and coverage.whole.length == axis.pattern.length:
                continue
            axes[stored] = Axis(coverage.whole)
            requests[stored] = "auto" if is_too_large else coverage.sizes
            if stored in shown:
                indices[stored] = index_within(axis, coverage.whole)
            else:
                indices[stored] = coverage.whole.rank(axis.pattern.first)
                shown.append(stored)

        whole = replace(view, selection=Selection(tuple(axes), tuple(shown)))
        array = read_in_blocks(whole, whole.blocks([requests[stored] for stored in shown]), automatic)
        array = _outer_index(array, [indices[stored] for stored in shown])
        if array.chunks != self._blocks:
            array = array.rechunk(self._blocks)
        return array


def _outer_index(array: da.Array, indices: list[Any]) -> da.Array:
    """dask takes one list at a time. Any integers are on the last axes."""
    lists = {axis: index for axis, index in enumerate(indices) if isinstance(index, np.ndarray)}
    array = array[tuple(slice(None) if axis in lists else index for axis, index in enumerate(indices))]
    for axis, index in lists.items():
        array = array[(*[slice(None)] * axis, index)]
    return array
