"""The values of an expression for many samples, and what works on each sample as a whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..selection.patterns import Indices

Flags: TypeAlias = NDArray[np.bool]


class Values(NamedTuple):
    """`data` has an element or a flat row for each sample, or one element that stands for them all.

    With `bounds`, samples vary in length: sample i is `data[bounds[i]:bounds[i + 1]]`.
    Where `missing` is set, `data` holds anything.
    """

    data: NDArray[Any]
    missing: Flags | None = None
    bounds: Indices | None = None

    def at(self, key: Any, bounds: Indices | None = None) -> Values:
        return Values(self.data[key], None if self.missing is None else self.missing[key], bounds)

    def window(self, start: int, stop: int) -> Values:
        if self.bounds is None:
            return self if len(self.data) == 1 else self.at(slice(start, stop))
        bounds = self.bounds[start : stop + 1]
        return self.at(slice(bounds[0], bounds[-1]), bounds - bounds[0])

    def take(self, positions: Indices) -> Values:
        """Keep the samples at ascending `positions`."""
        if self.bounds is None:
            return self.at(positions)
        lengths = np.diff(self.bounds)
        kept = np.zeros(len(lengths), bool)
        kept[positions] = True
        return self.at(kept.repeat(lengths), bounds_of(lengths[positions]))


def bounds_of(lengths: Any) -> Indices:
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def either(first: Flags | None, second: Flags | None) -> Flags | None:
    return first if second is None else second if first is None else first | second


def magnitude(integers: NDArray[Any]) -> int:
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))


def concatenate(parts: Sequence[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    data = np.concatenate([part.data for part in parts])
    if all(part.missing is None for part in parts):
        return Values(data)
    flags = [np.zeros(len(part.data), bool) if part.missing is None else part.missing for part in parts]
    return Values(data, np.concatenate(flags))


def elementwise(function: Callable[..., Values], operands: Sequence[Values]) -> Values:
    """Call `function` on operands of which a sample's single value is spread over the others' elements."""
    ragged = [operand.bounds for operand in operands if operand.bounds is not None]
    if ragged:
        if not all(np.array_equal(ragged[0], other) for other in ragged[1:]):
            raise ArithmeticError("the operands differ in length for some samples")
        owners = np.arange(len(ragged[0]) - 1)
        operands = [
            o.at(owners.repeat(np.diff(ragged[0]))) if o.bounds is None and len(o.data) > 1 else o
            for o in operands
        ]
    elif any(operand.data.ndim == 2 for operand in operands):
        operands = [o.at(np.s_[:, None]) if o.data.ndim == 1 else o for o in operands]
    data, missing, _ = function(*operands)
    if missing is not None:
        missing = np.broadcast_to(missing, data.shape)
    return Values(data, missing, ragged[0] if ragged else None)


def reduce(how: str, values: Values) -> Values:
    """Take the `min`, `max`, `sum`, `any` or `count` of the elements of each sample that are not missing.

    The result is missing if all are, or if an empty sample has no such thing.
    """
    data, missing, bounds = values
    if missing is None and bounds is None:
        if how == "count":
            return Values(np.full(len(data), data.shape[1]))
        if how == "sum" and data.dtype.kind in "biu" and data.itemsize <= 4 and data.shape[1] < 2**31:
            return Values(data.sum(axis=1, dtype=np.int64))
    counts = lengths = np.full(len(data), data.shape[1]) if bounds is None else np.diff(bounds)
    if missing is not None:
        counts = lengths - reduce("sum", Values(missing, None, bounds)).data
    if how == "count":
        return Values(counts)
    data = data.ravel() if missing is None else data[~missing]
    filled = counts > 0
    # Always by reduceat, so that a sum of floats rounds the same whichever samples are beside it.
    starts = bounds_of(counts)[:-1][filled]
    if how == "sum":
        results = np.add.reduceat(data, starts, dtype=_accumulator(data, int(counts.max(initial=0))))
    else:
        results = (np.minimum if how == "min" else np.maximum).reduceat(data, starts)
    if len(results) == len(counts):
        return Values(results)
    spread = np.zeros(len(counts), results.dtype)
    spread[filled] = results
    return Values(spread, ~filled if how in ("min", "max") else ~filled & (lengths > 0))


def _accumulator(data: NDArray[Any], terms: int) -> np.dtype[Any]:
    if data.dtype.kind in "fO":
        return np.result_type(data, np.float64)
    return np.dtype(np.int64 if magnitude(data) * terms < 2**63 else object)


def length(values: Values) -> Values:
    assert values.bounds is not None
    return Values(np.diff(values.bounds))


def element(index: int, values: Values) -> Values:
    """Return one element of each sample. It is missing where a sample is too short."""
    if values.bounds is None:
        return values.at(np.s_[:, index])
    starts, stops = values.bounds[:-1], values.bounds[1:]
    positions = (stops if index < 0 else starts) + _clipped(index)
    outside = (positions < starts) | (positions >= stops)
    if outside.all():
        return Values(np.zeros(len(starts), values.data.dtype), outside)
    data, missing, _ = values.at(np.where(outside, 0, positions))
    return Values(data, either(missing, outside))


def stretch(key: slice, values: Values) -> Values:
    """Slice each sample of variable length."""
    assert values.bounds is not None
    distinct, which = np.unique(np.diff(values.bounds), return_inverse=True)
    ranges = [range(size)[key] for size in distinct.tolist()]
    firsts, counts = np.array([(r.start, len(r)) for r in ranges], np.int64).reshape(-1, 2)[which].T
    bounds = bounds_of(counts)
    steps = np.arange(bounds[-1]) - bounds[:-1].repeat(counts)
    return values.at((values.bounds[:-1] + firsts).repeat(counts) + steps * _clipped(key.step or 1), bounds)


def _clipped(index: int) -> int:
    return max(-(2**60), min(index, 2**60))
