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
from ..selection.patterns import Indices, Pattern
from ..selection.selection import Selection
from .nodes import RAGGED, QueryNode
from .vectors import SampleBatch, bounds_of

# Guesses at the bytes of a variable-length element, to put terms in order.
_STRING_COST = 32
_SEQUENCE_COST = 256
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
        if bounds is not None:
            starts = bounds[starts]
        borders = np.append(starts, len(items))
        values = np.empty(items.shape, self.dtype)
        mask = np.zeros(items.shape, bool)
        for number in np.flatnonzero(np.diff(borders)).tolist():
            span = slice(borders[number], borders[number + 1])
            values[span], missing = self.conversions[number].apply(items[span].copy())
            if missing is not None:
                mask[span] = missing
        if not mask.any():
            return values, None
        return values, mask


def item_conversions(
    datasets: Sequence[Variable], lengths: Sequence[int], item: np.dtype[Any], options: ValueOptions
) -> ItemConversions:
    """Return how to convert the items of datasets that have so many samples, each by its own attributes."""
    found = ItemConversions(conversions=[], firsts=[])
    first = 0
    for dataset, length in zip(datasets, lengths, strict=True):
        member = Member(dataset.subject, as_h5py_shows(dataset.attrs), netcdf_fill=False)
        conversion = options.conversion(item, member)
        if not found.conversions or conversion.token != found.conversions[-1].token:
            found.conversions.append(conversion)
            found.firsts.append(first)
        first += length
    return found


def _length_of_touched_chunks(pattern: Pattern, chunks: int | Indices) -> int:
    """`chunks` is the length of them all, or their borders."""
    numbers = touched(pattern, chunks).numbers
    if isinstance(chunks, int):
        return len(numbers) * chunks
    return int(np.diff(chunks)[numbers].sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class DatasetNode(QueryNode):
    """A dataset, or one field of it.

    The view converts whole elements; for the items of a sequence, `inner` does that.
    `missing` marks elements as missing where a format keeps that apart from the values.
    """

    view: View
    inner: ItemConversions | None = None
    missing: View | None = None

    @cached_property
    def key(self) -> str:
        inner = self.inner and self.inner.token
        missing = self.missing and self.missing.token
        return f"{self.view.token}{inner!a}{missing}"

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
                cost *= _length_of_touched_chunks(pattern, source.grid(axis).chunks)
            else:
                cost *= pattern.length
        return cost

    @cached_property
    def reads(self) -> Mapping[str, int]:
        return {self.key: self.cost}

    def indexed(self, key: tuple[Any, ...]) -> DatasetNode:
        shape = self.view.shape[1:]
        selection = Selection.everything(shape).index(key)  # so that errors count axes within a sample
        whole = (slice(None), *key)
        return replace(
            self,
            view=self.view.index(whole),
            missing=self.missing and self.missing.index(whole),
            shape=selection.shape + self.shape[len(shape) :],
        )

    def read(self, rows: Indices) -> SampleBatch:
        """Read the samples at ascending `rows`, of which there is at least one."""
        first = int(rows[0])
        last = int(rows[-1])
        has_gaps = last - first >= len(rows)
        key = rows if has_gaps else slice(first, last + 1)
        block = self.view.index(key).read_block()
        bounds = None
        if self.shape == RAGGED:
            sequences = block.tolist()
            bounds = bounds_of(list(map(len, sequences)))
            block = np.concatenate(sequences)
            block = block.astype(native(block.dtype), copy=False)
        elif self.shape:
            block = block.reshape(len(rows), math.prod(self.shape))
        else:
            block = block.reshape(len(rows))
        data = np.ma.getdata(block)
        mask = np.ma.getmask(block)
        if self.missing:
            mask = mask | self.missing.index(key).read_block().reshape(data.shape)
        missing = mask if isinstance(mask, np.ndarray) else None
        if self.inner:
            data, missing = self.inner.apply(data, rows, bounds)
        if data.dtype.kind == "S":
            data = _decoded(data)
        return SampleBatch(data, missing, bounds)
