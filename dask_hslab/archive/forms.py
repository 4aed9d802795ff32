"""The one form in which a variable is shown, though its files may store it in several."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import (
    PACKING,
    PLACEHOLDERS,
    VALID_RANGE,
    as_arrays,
    as_netcdf_shows,
    same_meaning,
    text_in,
)
from ..cf.clock import Clock, clock_of, recount, recount_stretches
from ..cf.conversion import NOT_A_TIME, Conversion
from ..cf.decoding import decode_for_xarray
from ..cf.encoding import default_fill
from ..cf.options import Member, ValueOptions
from ..cf.refusals import PREPROCESS, JoinError
from ..cf.units import time_units
from ..errors import RefusedError
from ..hints import Settings
from ..manifest.derived import Elementwise
from ..manifest.model import Variable
from ..manifest.mosaic import Source
from ..manifest.types import is_text
from ..manifest.versions import relying_on
from ..read.sources import read
from ..read.view import View
from ..selection.destination import Destination
from ..selection.patterns import Pattern
from ..selection.selection import Selection
from .parts import DECIDING, all_alike, attribute_key

STORAGE = (*PLACEHOLDERS, *PACKING)
RELIED_ON = (*STORAGE, *VALID_RANGE, "units", "calendar")


class Form(NamedTuple):
    """Elements of `dtype`, with `fill` where they are missing. `void` attributes hold only for some files.

    "store" takes them as they are stored. "unpack" masks and unpacks as the xarray engine does, and "mask"
    as `mask="nan", scale=True` do. "recount" counts times as `clock` does.
    """

    change: Literal["store", "unpack", "mask", "recount"]
    dtype: np.dtype[Any]
    fill: NDArray[Any] | None = None
    clock: Clock | None = None
    void: tuple[str, ...] = ()

    def source(self, part: Variable) -> Source:
        """Return one file's part in this form."""
        source = relying_on(part.source, part.attrs, RELIED_ON)
        if self.change == "store" and source.dtype == self.dtype:
            return source
        return _InForm(part._replace(source=source), self)

    def conversion(self, part: Variable) -> Conversion:
        """Return the first step from a part's stored elements to this form. `finish` is the second."""
        stored = part.source.dtype
        if self.change == "store":
            return Conversion.unchanged(stored)
        attrs = as_netcdf_shows({name: value for name, value in part.attrs.items() if name in DECIDING})
        if self.change == "mask":
            options = ValueOptions("nan", scale=True, dtype=self.dtype)
            return options.conversion(stored, Member(part.subject, attrs, part.is_netcdf))
        counts = self.change == "recount"
        return decode_for_xarray(part.subject, stored, attrs, part.is_netcdf, counts).conversion

    def finish(self, values: NDArray[Any], part: Variable) -> NDArray[Any]:
        clock = self.clock and clock_of(part.attrs)
        if self.clock and clock:
            return recount(values, _after_decoding(clock), self.clock, self.dtype, part.subject)
        has_default = part.is_netcdf and "_FillValue" not in part.attrs
        return _promoted(values, self.dtype, part.subject, has_default)

    def decode(self, stored: NDArray[Any], part: Variable) -> NDArray[Any]:
        if self.change == "store":
            return stored
        return self.conversion(part).apply(stored.copy())[0]

    def convert(self, arrays: Sequence[NDArray[Any]], parts: Sequence[Variable]) -> list[NDArray[Any]]:
        """Return the values of parts that are stored alike, but for the origins of their times."""
        clocks = [clock_of(part.attrs) for part in parts] if self.clock else []
        origins = [clock.origin for clock in clocks if clock]
        try:
            values = self.decode(np.concatenate([array.ravel() for array in arrays]), parts[0])
            if self.clock and clocks[0]:
                sizes = [array.size for array in arrays]
                clock = _after_decoding(clocks[0])
                values = recount_stretches(values, sizes, origins, clock, self.clock, self.dtype)
            else:
                values = self.finish(values, parts[0])
        except RefusedError:  # one by one, the error names the right file
            return [
                self.finish(self.decode(array, part), part) for array, part in zip(arrays, parts, strict=True)
            ]
        ends = itertools.accumulate(array.size for array in arrays)
        return [
            values[end - array.size : end].reshape(array.shape)
            for array, end in zip(arrays, ends, strict=True)
        ]

    def attributes(self, first: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return those of the first file's attributes that hold in this form, and any new ones."""
        attrs = {name: value for name, value in first.items() if name not in self.void}
        if self.change == "store":
            return attrs
        for name in (*STORAGE, *VALID_RANGE, "actual_range"):
            attrs.pop(name, None)
        if text_in(attrs, "dtype") == "bool":  # xarray would take 5 and NaN for True
            del attrs["dtype"]
        # Bounds without units have those of their time.
        if self.clock and "units" in attrs and text_in(attrs, "units") != self.clock.units:
            attrs["units"] = _text_like(attrs["units"], self.clock.units)
        if self.fill is not None:
            attrs["_FillValue"] = self.fill
        return attrs


def _text_like(old: Any, text: str) -> Any:
    """Keep the kind of an attribute's text: the classic data model has only characters."""
    if isinstance(old, np.ndarray) and old.dtype.kind == "S":
        return np.array(text.encode())
    return as_arrays({"text": text})["text"]


def _after_decoding(clock: Clock) -> Clock:
    """Decoding turns steps that xarray lacks, such as weeks, into days."""
    units = time_units(clock.units)
    return clock.with_step(units.step) if units and units.multiple != 1 else clock


def _promoted(values: NDArray[Any], dtype: np.dtype[Any], subject: str, has_default: bool) -> NDArray[Any]:
    """Cast without changing a value. With `has_default`, netCDF's default fill value stays missing."""
    cast = values.astype(dtype, copy=False)
    if values.dtype == dtype or values.dtype.kind not in "iu":
        return cast
    missing = np.zeros(values.shape, bool)
    if has_default and values.itemsize > 1:
        missing |= values == default_fill(values.dtype)
    with np.errstate(invalid="ignore"):
        changed = (cast.astype(values.dtype) != values) & ~missing
    if changed.any():
        raise JoinError(
            f"{subject}: its value {values[changed][0]} would change in {dtype}, the type that it takes "
            "beside the other files",
            PREPROCESS,
        )
    cast[missing] = default_fill(dtype) if dtype.kind in "iu" else np.nan
    return cast


class _InForm(Elementwise):
    """One file's part of a variable, decoded by its own attributes."""

    def __init__(self, part: Variable, form: Form) -> None:
        super().__init__(part.source, form.dtype)
        self._part, self._form = part, form

    @property
    def token(self) -> str:
        return f"{self.source.token}{self._form}"

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = self._form.decode(read(self.source, patterns, settings), self._part)
        return self._form.finish(values, self._part)

    def read_into(self, destination: Destination, settings: Settings) -> None:
        conversion = self._form.conversion(self._part)
        if self._form.clock or conversion.dtype != self.dtype:
            super().read_into(destination, settings)
        else:  # the kernel unpacks as it places
            whole = Selection.everything(self.shape)
            View(self.source, whole, conversion, settings, self._part.subject).fill(destination)


def choose_form(
    parts: Sequence[Variable], kinds: Sequence[Variable], clock: Clock | None, has_gaps: bool
) -> Form:
    """Return the form of a variable that with `has_gaps` some files lack. Times count as `clock` does.

    `kinds` are those of the `parts` that differ in more than the numbers of their packing and their clock.
    """
    first, stored = parts[0], parts[0].source.dtype
    fill = _declared_fill(first)
    if stored.kind not in "biufc":
        return _form_of_others([kind.source.dtype for kind in kinds], fill, has_gaps)
    if fill is None and stored.kind in "fc":
        fill = np.array(np.nan, stored)

    def differ(name: str) -> bool:
        return not all(same_meaning(name, first.attrs, other.attrs) for other in kinds[1:])

    stays = (
        all(kind.source.dtype == stored for kind in kinds)
        and (fill is not None or not has_gaps)
        and not differ("dtype")
        and (not clock or all(clock.is_like(clock_of(part.attrs) or clock) for part in parts))
        and all_alike(parts, STORAGE)
    )
    if stays:
        return Form("store", stored, fill, void=VALID_RANGE if any(map(differ, VALID_RANGE)) else ())
    decoding = Form("recount" if clock else "unpack", stored)
    dtypes = [decoding.conversion(kind).dtype for kind in kinds]
    if clock and clock.step > 1000 and any(dtype.kind == "f" for dtype in dtypes):
        return Form("recount", np.dtype(np.float64), np.array(np.nan), clock)
    if clock:
        return Form("recount", np.dtype(np.int64), np.array(NOT_A_TIME), clock)
    if has_gaps:
        dtypes.append(np.dtype(np.float32))
    dtype = np.result_type(*dtypes)
    return Form("unpack", dtype, np.array(np.nan, dtype) if dtype.kind in "fc" else None)


def _declared_fill(part: Variable) -> NDArray[Any] | None:
    for name in PLACEHOLDERS:
        if name in part.attrs:
            value = np.asarray(as_netcdf_shows({name: part.attrs[name]})[name])
            if value.shape == () and value.dtype == part.source.dtype:
                return value
    return None


def _form_of_others(dtypes: Sequence[np.dtype[Any]], fill: NDArray[Any] | None, has_gaps: bool) -> Form:
    """Return the form of what is no number: strings and records, or what xarray has decoded."""
    widest = max(dtypes, key=lambda dtype: (dtype.hasobject, dtype.itemsize))
    if is_text(widest):
        return Form("store", widest, np.full((), "", widest))
    if widest.kind in "Mm":
        finest = np.result_type(*dtypes)
        return Form("store", finest, np.array("NaT", finest))
    if widest.kind in "OUT" and not widest.metadata and has_gaps:
        return Form("store", np.dtype(object), np.array(np.nan, object))
    return Form("store", widest, fill)


def masked_form(form: Form, kinds: Sequence[Variable]) -> Form:
    """Return the form in which what lies outside a file's valid range is missing, unlike in xarray."""
    limited = any(name in kind.attrs for kind in kinds for name in VALID_RANGE)
    if not (limited and (form.change == "unpack" or "valid_range" in form.void)):
        return form
    unpacking = Form("unpack", form.dtype)
    dtype = np.result_type(np.float32, *(unpacking.conversion(kind).dtype for kind in kinds))
    return Form("mask", dtype, np.array(np.nan, dtype))


def common_encoding(parts: Sequence[Variable], form: Form) -> dict[str, Any]:
    """Return the first part's `encoding`, without what would not store the values of all."""
    encoding = {name: value for name, value in parts[0].encoding.items() if name != "unpadded"}
    if form.change != "store":
        encoding.pop("type_name", None)
    if "dtype" not in encoding:  # only what xarray has decoded says there how it was stored
        return encoding
    packing = (*STORAGE, "dtype")
    void: tuple[str, ...] = ()
    if len({attribute_key(part.encoding, packing) for part in parts}) > 1:
        void = (*packing, *VALID_RANGE)
    elif len({attribute_key(part.encoding, VALID_RANGE) for part in parts}) > 1:
        void = VALID_RANGE
    return {name: value for name, value in encoding.items() if name not in void}
