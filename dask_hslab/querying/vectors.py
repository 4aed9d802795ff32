"""The values of an expression for many samples, and what works on each sample as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..selection.patterns import Indices

Flags: TypeAlias = NDArray[np.bool]


class SampleBatch(NamedTuple):
    """`data` has an element or a flat row for each sample, or one element that stands for them all.

    With `bounds`, samples vary in length: sample i is `data[bounds[i]:bounds[i + 1]]`.
    Where `missing` is set, `data` holds anything.
    """

    data: NDArray[Any]
    missing: Flags | None = None
    bounds: Indices | None = None

    def at(self, key: Any, bounds: Indices | None = None) -> SampleBatch:
        """Index `data` and `missing` alike."""
        if self.missing is None:
            return SampleBatch(self.data[key], None, bounds)
        return SampleBatch(self.data[key], self.missing[key], bounds)

    def window(self, start: int, stop: int) -> SampleBatch:
        """Keep the samples from `start` to `stop`."""
        if self.bounds is not None:
            bounds = self.bounds[start : stop + 1]
            return self.at(slice(bounds[0], bounds[-1]), bounds - bounds[0])
        if len(self.data) == 1:
            return self
        return self.at(slice(start, stop))

    def take(self, positions: Indices) -> SampleBatch:
        """Keep the samples at ascending `positions`."""
        if self.bounds is None:
            return self.at(positions)
        lengths = np.diff(self.bounds)
        kept = np.zeros(len(lengths), bool)
        kept[positions] = True
        return self.at(kept.repeat(lengths), bounds_of(lengths[positions]))


def bounds_of(lengths: Indices | list[int]) -> Indices:
    """Return where each of the samples with these lengths starts, and where the last ends."""
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def either(first: Flags | None, second: Flags | None) -> Flags | None:
    """Tell where either is set. None stands for flags of which none is."""
    if second is None:
        return first
    if first is None:
        return second
    return first | second


def magnitude(integers: NDArray[Any]) -> int:
    """Return the largest absolute value, without overflow."""
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))


def concatenate(parts: Sequence[SampleBatch]) -> SampleBatch:
    """Join batches that have one element for each sample."""
    if len(parts) == 1:
        return parts[0]
    data = np.concatenate([part.data for part in parts])
    if all(part.missing is None for part in parts):
        return SampleBatch(data)
    flags = []
    for part in parts:
        if part.missing is None:
            flags.append(np.zeros(len(part.data), bool))
        else:
            flags.append(part.missing)
    return SampleBatch(data, np.concatenate(flags))


def elementwise(function: Callable[..., SampleBatch], operands: Sequence[SampleBatch]) -> SampleBatch:
    """Call `function` on operands of which a sample's single value is spread over the others' elements."""
    bounds = _common_bounds(operands)
    if bounds is not None:
        operands = [_spread_over(bounds, operand) for operand in operands]
    elif any(operand.data.ndim == 2 for operand in operands):
        operands = [_as_rows(operand) for operand in operands]
    data, missing, _ = function(*operands)
    if missing is not None:
        missing = np.broadcast_to(missing, data.shape)
    return SampleBatch(data, missing, bounds)


def _common_bounds(operands: Sequence[SampleBatch]) -> Indices | None:
    """Return the bounds of the operands whose samples vary in length, if there are any."""
    common = None
    for operand in operands:
        if common is None:
            common = operand.bounds
        elif operand.bounds is not None and not np.array_equal(common, operand.bounds):
            raise ArithmeticError("the operands differ in length for some samples")
    return common


def _spread_over(bounds: Indices, operand: SampleBatch) -> SampleBatch:
    """Repeat the single value of each sample for as many elements as `bounds` gives it."""
    if operand.bounds is not None or len(operand.data) <= 1:
        return operand
    lengths = np.diff(bounds)
    return operand.at(np.arange(len(lengths)).repeat(lengths))


def _as_rows(values: SampleBatch) -> SampleBatch:
    """Make the single value of each sample a row of one element."""
    if values.data.ndim == 1:
        return values.at(np.s_[:, None])
    return values


def reduce(how: str, values: SampleBatch) -> SampleBatch:
    """Take the `min`, `max`, `sum`, `any` or `count` of the elements of each sample that are not missing.

    The result is missing if all are, or if an empty sample has no such thing.
    """
    data, missing, bounds = values
    if how == "sum" and missing is None and bounds is None and _rows_sum_within_int64(data):
        return SampleBatch(data.sum(axis=1, dtype=np.int64))

    lengths = np.full(len(data), data.shape[1]) if bounds is None else np.diff(bounds)
    counts = lengths
    if missing is not None:
        counts = lengths - reduce("sum", SampleBatch(missing, None, bounds)).data
    if how == "count":
        return SampleBatch(counts)

    present = data.ravel() if missing is None else data[~missing]
    filled = counts > 0
    starts = bounds_of(counts)[:-1][filled]
    # Always by reduceat, so that a sum of floats rounds the same whichever samples are beside it.
    if how == "sum":
        most_terms = int(counts.max(initial=0))
        results = np.add.reduceat(present, starts, dtype=_accumulator(present, most_terms))
    elif how == "min":
        results = np.minimum.reduceat(present, starts)
    else:
        results = np.maximum.reduceat(present, starts)
    if len(results) == len(counts):
        return SampleBatch(results)

    spread = np.zeros(len(counts), results.dtype)
    spread[filled] = results
    if how in ("min", "max"):
        return SampleBatch(spread, ~filled)
    return SampleBatch(spread, ~filled & (lengths > 0))


def _rows_sum_within_int64(rows: NDArray[Any]) -> bool:
    return rows.dtype.kind in "biu" and rows.itemsize <= 4 and rows.shape[1] < 2**31


def _accumulator(data: NDArray[Any], terms: int) -> np.dtype[Any]:
    """Return a type that holds the sum of so many of these elements."""
    if data.dtype.kind in "fO":
        return np.result_type(data, np.float64)
    if magnitude(data) * terms < 2**63:
        return np.dtype(np.int64)
    return np.dtype(object)


def length(values: SampleBatch) -> SampleBatch:
    assert values.bounds is not None
    return SampleBatch(np.diff(values.bounds))


def element(index: int, values: SampleBatch) -> SampleBatch:
    """Return one element of each sample. It is missing where a sample is too short."""
    if values.bounds is None:
        return values.at(np.s_[:, index])
    starts = values.bounds[:-1]
    stops = values.bounds[1:]
    origins = stops if index < 0 else starts
    positions = origins + _clipped(index)
    outside = (positions < starts) | (positions >= stops)
    if outside.all():
        return SampleBatch(np.zeros(len(starts), values.data.dtype), outside)
    data, missing, _ = values.at(np.where(outside, 0, positions))
    return SampleBatch(data, either(missing, outside))


def stretch(key: slice, values: SampleBatch) -> SampleBatch:
    """Slice each sample of variable length."""
    assert values.bounds is not None
    # Python's ranges apply the slice, once for each length that occurs.
    distinct_lengths, which = np.unique(np.diff(values.bounds), return_inverse=True)
    ranges = [range(size)[key] for size in distinct_lengths.tolist()]
    offsets = np.array([taken.start for taken in ranges], np.int64)[which]
    counts = np.array([len(taken) for taken in ranges], np.int64)[which]

    bounds = bounds_of(counts)
    firsts = (values.bounds[:-1] + offsets).repeat(counts)
    steps = np.arange(bounds[-1]) - bounds[:-1].repeat(counts)
    return values.at(firsts + steps * _clipped(key.step or 1), bounds)


def _clipped(index: int) -> int:
    """Keep a user's index far enough within int64 to calculate with. No sample is that long."""
    return max(-(2**60), min(index, 2**60))
