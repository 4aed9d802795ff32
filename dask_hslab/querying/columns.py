"""A dataset as a node of an expression, and reading some of its samples."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Conversion
from ..cf.options import Member, ValueOptions
from ..manifest.model import Variable
from ..manifest.types import is_text, native, text_of
from ..read.view import View
from ..selection.chunks import touched
from ..selection.patterns import Indices
from ..selection.selection import Selection
from .nodes import RAGGED, Node
from .vectors import Values, bounds_of

# Guesses at the bytes of a variable-length element, to put terms in order.
_STRING_COST, _SEQUENCE_COST = 32, 256
_decoded = np.frompyfunc(text_of, 1, 1)


class ItemConversions(NamedTuple):
    """How the items of sequences are converted: by `conversions[i]` from the sample `firsts[i]` on."""

    conversions: list[Conversion]
    firsts: list[int]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{conversion.dtype for conversion in self.conversions})

    @property
    def token(self) -> str:
        return f"{[conversion.token for conversion in self.conversions]}{self.firsts}"

    def apply(
        self, items: NDArray[Any], rows: Indices, bounds: Indices | None
    ) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
        """Convert the items of the samples at `rows`, which start at `bounds`. Also return any mask."""
        if len(self.conversions) == 1:
            return self.conversions[0].apply(np.ascontiguousarray(items))
        starts = rows.searchsorted(self.firsts)
        borders = np.append(starts if bounds is None else bounds[starts], len(items))
        values, mask = np.empty(items.shape, self.dtype), np.zeros(items.shape, bool)
        for number in np.flatnonzero(np.diff(borders)).tolist():
            span = slice(borders[number], borders[number + 1])
            values[span], missing = self.conversions[number].apply(items[span].copy())
            if missing is not None:
                mask[span] = missing
        return values, mask if mask.any() else None


def item_conversions(
    datasets: Sequence[Variable], lengths: Sequence[int], item: np.dtype[Any], options: ValueOptions
) -> ItemConversions:
    """Return how to convert the items of datasets that have so many samples, each by its own attributes."""
    found, first = ItemConversions([], []), 0
    for dataset, length in zip(datasets, lengths, strict=True):
        conversion = options.conversion(item, Member(dataset.subject, as_h5py_shows(dataset.attrs), False))
        if not found.conversions or conversion.token != found.conversions[-1].token:
            found.conversions.append(conversion)
            found.firsts.append(first)
        first += length
    return found


@dataclass(frozen=True, eq=False, kw_only=True)
class Column(Node):
    """A dataset, or one field of it.

    The view converts whole elements; for the items of a sequence, `inner` does that.
    `missing` marks elements as missing where a format keeps that apart from the values.
    """

    view: View
    inner: ItemConversions | None = None
    missing: View | None = None

    @cached_property
    def key(self) -> str:
        return f"{self.view.token}{self.inner and self.inner.token!a}{self.missing and self.missing.token}"

    @cached_property
    def cost(self) -> int:
        """The bytes decoded for a sample. Of a compressed chunk, that is all or nothing."""
        source = self.view.source
        filtered = any(leaf.filters for leaf in source.leaves)
        cost: int = source.dtype.itemsize
        if source.dtype.hasobject:
            cost = _STRING_COST if is_text(source.dtype) else _SEQUENCE_COST
        for axis, pattern in enumerate(self.view.selection.patterns[1:], 1):
            if filtered and pattern.length:
                grid = source.grid(axis).chunks
                chunks = touched(pattern, grid).numbers
                cost *= len(chunks) * grid if isinstance(grid, int) else int(np.diff(grid)[chunks].sum())
            else:
                cost *= pattern.length
        return cost

    @cached_property
    def reads(self) -> Mapping[str, int]:
        return {self.key: self.cost}

    def indexed(self, key: tuple[Any, ...]) -> Column:
        shape = self.view.shape[1:]
        selection = Selection.everything(shape).index(key)  # so that errors count axes within a sample
        whole = (slice(None), *key)
        return replace(
            self,
            view=self.view.index(whole),
            missing=self.missing and self.missing.index(whole),
            shape=selection.shape + self.shape[len(shape) :],
        )

    def read(self, rows: Indices) -> Values:
        """Read the samples at ascending `rows`, of which there is at least one."""
        first, last = int(rows[0]), int(rows[-1])
        key = slice(first, last + 1) if last - first < len(rows) else rows
        block, bounds = self.view.index(key).read_block(), None
        if self.shape == RAGGED:
            sequences = block.tolist()
            bounds = bounds_of(list(map(len, sequences)))
            block = np.concatenate(sequences)
            block = block.astype(native(block.dtype), copy=False)
        else:
            block = block.reshape((len(rows), math.prod(self.shape)) if self.shape else len(rows))
        data, mask = np.ma.getdata(block), np.ma.getmask(block)
        if self.missing:
            mask = mask | self.missing.index(key).read_block().reshape(data.shape)
        missing = mask if isinstance(mask, np.ndarray) else None
        if self.inner:
            data, missing = self.inner.apply(data, rows, bounds)
        if data.dtype.kind == "S":
            data = _decoded(data)
        return Values(data, missing, bounds)
