"""The one form in which a variable is shown, though its files store it in several.

A part is the variable in one file, with the attributes as netCDF shows them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE
from ...cf.conversion import Conversion
from ...cf.decoding import decode_for_xarray
from ...cf.encoding import Encoding, read_encoding
from ...cf.options import ATTRIBUTES, Member, ValueOptions
from ...cf.times import NO_TIME, Clock, clock_of, recount
from ...errors import RefusedError
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.derived import Derived
from ...manifest.mosaic import Mosaic, Source
from ...manifest.tree import DatasetInfo
from ...manifest.types import is_text
from ...read.joining import has_netcdf_fill
from ...read.view import View
from ...selection.axis import Axis
from ...selection.blocks import Grid
from ...selection.destination import Destination
from ...selection.patterns import Pattern
from ...selection.selection import Selection
from .meanings import check_meaning

# The attributes that decide what a variable's elements mean, or which part it plays.
DECIDING = ATTRIBUTES | {"dtype", "_Encoding", "bounds", "climatology", "coordinates"}
# xarray ignores these, and `mask=True` heeds them.
_LIMITS = VALID_RANGE
INTERPRETED = (*PLACEHOLDERS, *PACKING)


class Form(NamedTuple):
    """Elements of `dtype`, with `gap` where they are missing.

    "store" takes them as they are stored. "unpack" masks and unpacks as xarray does, and "mask" as our own
    options do. "recount" counts times as `clock` does.
    """

    change: Literal["store", "unpack", "mask", "recount"]
    dtype: np.dtype[Any]
    gap: NDArray[Any] | None = None
    clock: Clock | None = None

    def source(self, part: DatasetInfo | None, shape: tuple[int, ...]) -> Source:
        """Return a part in this form. A file without one has gaps in `shape`."""
        if part is None:
            return Mosaic(shape, np.zeros((), self.dtype) if self.gap is None else self.gap, ())
        as_it_is = self.change == "store" and part.source.dtype == self.dtype
        return part.source if as_it_is else Reformed(part, self)

    def convert(self, stored: NDArray[Any], part: DatasetInfo) -> NDArray[Any]:
        """Return some stored elements of a part in this form."""
        if self.clock:
            return _recounted(stored, part, self.clock)
        values, _ = self.conversion(part).apply(stored.copy(), ())
        return values.astype(self.dtype, copy=False)

    def conversion(self, part: DatasetInfo) -> Conversion:
        stored = part.source.dtype
        if self.change == "mask":
            member = Member(part.subject, part.attributes, has_netcdf_fill(part))
            return ValueOptions("nan", scale=True, dtype=self.dtype).conversion(stored, [member])
        return _unpacking(part) if self.change == "unpack" else Conversion(stored, False, (Encoding(stored),))

    def attributes(self, first: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the first file's attributes that still hold, and any new ones."""
        if self.change == "store":
            return dict(first)
        void = INTERPRETED if self.change == "unpack" else (*INTERPRETED, *_LIMITS)
        attributes = {name: value for name, value in first.items() if name not in void}
        if self.dtype.kind == "f" and str(attributes.get("dtype")) == "bool":
            del attributes["dtype"]  # xarray would take NaN for True
        if self.clock:
            attributes["units"] = self.clock.units
        if self.change != "unpack" and self.gap is not None:
            attributes["_FillValue"] = self.gap[()]
        return attributes


class Reformed(Derived):
    """One file's part of a variable, decoded by its own attributes."""

    def __init__(self, part: DatasetInfo, form: Form) -> None:
        self._part, self._form = part, form
        self.shape, self.dtype, self.inputs = part.source.shape, form.dtype, (part.source,)

    @property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(leaf.as_type(self.dtype) for leaf in self._part.source.leaves)

    @property
    def token(self) -> str:
        return f"{self._part.source.token}{self._form}{_exactly(self._part.attributes, ATTRIBUTES)}"

    def grid(self, axis: int) -> Grid:
        return self._part.source.grid(axis)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = _view(self._part, patterns, settings, self._form.conversion(self._part)).read_block()
        if self._form.clock:
            return _recounted(values, self._part, self._form.clock)
        return values.astype(self.dtype, copy=False)

    def read_into(self, destination: Destination, settings: Settings) -> None:
        conversion = self._form.conversion(self._part)
        if self._form.clock or conversion.dtype != self.dtype:
            super().read_into(destination, settings)
        else:
            _view(self._part, destination.patterns, settings, conversion).fill(destination)


def _view(part: DatasetInfo, patterns: Sequence[Pattern], settings: Settings, conversion: Conversion) -> View:
    selection = Selection(tuple(map(Axis, patterns)), tuple(range(len(patterns))))
    return View(part.source, selection, conversion, settings, part.subject)


def choose_form(distinct: Sequence[DatasetInfo], has_gaps: bool) -> Form:
    """Return the form for a variable, which with `has_gaps` some files lack. Refuse parts that disagree."""
    first, *others = distinct
    for other in others:
        check_meaning(first, other)
    stored = first.source.dtype
    alike = not any(_packing(other) != _packing(first) or other.source.dtype != stored for other in others)
    if stored.kind not in "biufc":
        widest = max((part.source.dtype for part in distinct), key=lambda dtype: dtype.itemsize)
        return Form("store", widest, _placeholder(first) if not is_text(widest) else np.full((), "", widest))
    clock = clock_of(first.attributes)
    on_time = not clock or all(_counting(other) == clock[:2] for other in others)
    gap = _placeholder(first)
    if alike and on_time and (gap is not None or not has_gaps):
        return Form("store", stored, gap)
    if clock:
        return Form("recount", np.dtype(np.int64), np.array(NO_TIME), next(clock.finest()))
    dtype = np.result_type(*(_unpacking(part).dtype for part in distinct), *[np.float32] * has_gaps)
    return Form("unpack", dtype, np.array(np.nan, dtype) if dtype.kind in "fc" else None)


def masking_form(form: Form, distinct: Sequence[DatasetInfo]) -> Form:
    """Return the form for our own `mask` and `scale`, which heed more attributes than xarray does."""
    first, *others = distinct
    limits_differ = any(
        _exactly(other.attributes, _LIMITS) != _exactly(first.attributes, _LIMITS) for other in others
    )
    unpacked = form.change == "unpack" and form.gap is not None
    if form.clock or form.dtype.kind not in "iuf" or not (limits_differ or unpacked):
        return form
    dtype = np.result_type(np.float32, *(_unpacking(part).dtype for part in distinct))
    return Form("mask", dtype, np.array(np.nan, dtype))


def comparable(stored: NDArray[Any], part: DatasetInfo) -> NDArray[Any]:
    """Return elements in a form that is the same however a file stores them."""
    if stored.dtype.kind not in "biuf":
        return stored
    if clock := clock_of(part.attributes):
        return finest_counts([stored], [part], clock._replace(origin=0))[1][0]
    values, _ = _unpacking(part).apply(stored.copy(), ())
    if values.dtype.kind != "f" and values.size and max(-int(values.min()), int(values.max())) > 2**53:
        return values
    # NaN and zero each have several patterns of bits.
    return np.where(values == values, values.astype(np.float64) + 0.0, np.nan)


def finest_counts(
    stored: Sequence[NDArray[Any]], parts: Sequence[DatasetInfo], like: Clock
) -> tuple[Clock, list[NDArray[np.int64]]]:
    """Return the finest clock that can count all these times, and its counts."""

    def counted_by(clock: Clock) -> tuple[Clock, list[NDArray[np.int64]]]:
        return clock, [_recounted(*each, clock) for each in zip(stored, parts, strict=True)]

    *finer, widest = like.finest()
    for clock in finer:
        with suppress(RefusedError):
            return counted_by(clock)
    return counted_by(widest)


def _recounted(stored: NDArray[Any], part: DatasetInfo, target: Clock) -> NDArray[np.int64]:
    clock, numbers = clock_of(part.attributes), stored.ravel()
    assert clock
    known = numbers == numbers if numbers.dtype.kind == "f" else numbers != NO_TIME
    if said := {name: part.attributes[name] for name in INTERPRETED if name in part.attributes}:
        encoding = read_encoding(part.subject, stored.dtype, said)
        if (missing := encoding.missing(numbers)) is not None:
            known &= ~missing
        numbers = encoding.unpack(numbers.copy())
    counts = np.full(numbers.shape, NO_TIME)
    try:
        counts[known] = recount(numbers[known], clock, target)
    except OverflowError:
        raise RefusedError(
            f"{part.subject}: its times, in {clock.units}, cannot be counted in {target.units}"
        ) from None
    return counts.reshape(stored.shape)


def _unpacking(part: DatasetInfo) -> Conversion:
    """Return what xarray does to mask and unpack a part."""
    return decode_for_xarray(
        part.subject, part.source.dtype, part.attributes, has_netcdf_fill(part)
    ).conversion


def _placeholder(part: DatasetInfo) -> NDArray[Any] | None:
    """Return a stored element that the part's attributes mark as missing."""
    for name in "_FillValue", "missing_value":
        value = part.attributes.get(name)
        if isinstance(value, np.generic) and value.dtype == part.source.dtype:
            return np.asarray(value)
    return None


def distinct_parts(parts: Iterable[DatasetInfo | None]) -> list[DatasetInfo]:
    """Return the first part with each type and attributes."""
    alike: dict[Any, DatasetInfo] = {}
    seen = set()  # files that are alike usually share their attributes
    for part in filter(None, parts):
        dtype = part.source.dtype
        if (shared := (id(part.attributes), dtype, bool(dtype.metadata) and id(part))) not in seen:
            seen.add(shared)
            alike.setdefault((dtype, str(dtype.metadata), _exactly(part.attributes, DECIDING)), part)
    return list(alike.values())


def _exactly(attributes: Mapping[str, Any], names: Container[str]) -> tuple[Any, ...]:
    said = sorted((name, value) for name, value in attributes.items() if name in names)
    return tuple((name, value if isinstance(value, str) else _bits(value)) for name, value in said)


def _bits(value: Any) -> Any:
    is_numbers = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
    return (value.dtype.str, value.tobytes()) if is_numbers else repr(value)


def _packing(part: DatasetInfo) -> tuple[Any, ...]:
    return _exactly(part.attributes, INTERPRETED)


def _counting(part: DatasetInfo) -> tuple[Any, ...] | None:
    clock = clock_of(part.attributes)
    return clock and clock[:2]
