"""The one encoding in which a variable is shown, though its files may store it in several."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE, Kind, differing, same_meaning, text_in
from ..cf.conversion import Conversion
from ..cf.decoding import decode_for_xarray
from ..cf.encoding import default_fill
from ..cf.options import Member, ValueOptions
from ..errors import RefusedError
from ..hints import Settings
from ..manifest.derived import Elementwise
from ..manifest.mosaic import Source
from ..manifest.types import enum_members, is_text
from ..manifest.versions import relying_on
from ..read.sources import read
from ..read.view import View
from ..selection.destination import Destination
from ..selection.patterns import Pattern
from ..selection.selection import Selection
from .metadata import RELIED_ON, Part
from .times import GREGORIAN, NO_TIME, Clock, clock_of, common_clock, recount

STORAGE = (*PLACEHOLDERS, *PACKING)


class CommonEncoding(NamedTuple):
    """Elements of `dtype`, with `fill` where they are missing. `void` attributes hold only for some files.

    "store" takes them as they are stored. "unpack" masks and unpacks as the xarray engine does, and "mask"
    as `mask="nan", scale=True` do. "recount" counts times as `clock` does.
    """

    change: Literal["store", "unpack", "mask", "recount"]
    dtype: np.dtype[Any]
    fill: NDArray[Any] | None = None
    clock: Clock | None = None
    void: tuple[str, ...] = ()

    def source(self, part: Part) -> Source:
        part = part._replace(source=relying_on(part.source, part.attributes, RELIED_ON))
        as_it_is = self.change == "store" and part.source.dtype == self.dtype
        return part.source if as_it_is else _Converted(part, self)

    def conversion(self, part: Part) -> Conversion:
        """Return the first step from a part's stored elements to this encoding. `finish` is the second."""
        subject, stored = part.subject, part.source.dtype
        if self.change == "store":
            return Conversion.unchanged(stored)
        if self.change == "mask":
            member = Member(subject, part.attributes, part.is_netcdf)
            return ValueOptions("nan", scale=True, dtype=self.dtype).conversion(stored, [member])
        counts = self.change == "recount"
        return decode_for_xarray(subject, stored, part.attributes, part.is_netcdf, counts).conversion

    def finish(self, values: NDArray[Any], part: Part) -> NDArray[Any]:
        if self.clock and (clock := clock_of(part.attributes)):
            return recount(values, clock, self.clock, self.dtype, part.subject)
        has_default = part.is_netcdf and "_FillValue" not in part.attributes
        return promoted(values, self.dtype, part.subject, has_default)

    def decode(self, stored: NDArray[Any], part: Part) -> NDArray[Any]:
        return stored if self.change == "store" else self.conversion(part).apply(stored.copy(), ())[0]

    def attributes(self, first: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the first file's attributes that hold in this encoding, and any new ones."""
        attributes = {name: value for name, value in first.items() if name not in self.void}
        if self.change == "store":
            return attributes
        for name in (*STORAGE, *VALID_RANGE, "actual_range"):
            attributes.pop(name, None)
        if text_in(attributes, "dtype") == "bool":  # xarray would take 5 and NaN for True
            del attributes["dtype"]
        if self.clock and "units" in attributes:  # bounds have those of their time
            attributes["units"] = self.clock.units
        return attributes if self.fill is None else attributes | {"_FillValue": self.fill[()]}


def promoted(values: NDArray[Any], dtype: np.dtype[Any], subject: str, has_default: bool) -> NDArray[Any]:
    """Cast without changing a value. With `has_default`, netCDF's default fill value stays missing."""
    cast = values.astype(dtype, copy=False)
    if values.dtype == dtype or values.dtype.kind not in "iu":
        return cast
    default = default_fill(values.dtype) if has_default and values.itemsize > 1 else None
    missing = np.zeros(values.shape, bool) if default is None else values == default
    with np.errstate(invalid="ignore"):
        if (changed := (cast.astype(values.dtype) != values) & ~missing).any():
            raise RefusedError(
                f"{subject}: its value {values[changed][0]} would change in {dtype}, the type that it "
                "takes beside the other files; convert it with preprocess, or name it in drop_variables"
            )
    cast[missing] = default_fill(dtype) if dtype.kind in "iu" else np.nan
    return cast


class _Converted(Elementwise):
    """One file's part of a variable, decoded by its own attributes."""

    def __init__(self, part: Part, encoding: CommonEncoding) -> None:
        super().__init__(part.source, encoding.dtype)
        self._part, self._encoding = part, encoding

    @property
    def token(self) -> str:
        return f"{self.source.token}{self._encoding}"

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        values = self._encoding.decode(read(self.source, patterns, settings), self._part)
        return self._encoding.finish(values, self._part)

    def read_into(self, destination: Destination, settings: Settings) -> None:
        part, conversion = self._part, self._encoding.conversion(self._part)
        if self._encoding.clock or conversion.dtype != self.dtype:
            super().read_into(destination, settings)
        else:  # the kernel unpacks as it places
            whole = Selection.everything(self.shape)
            View(part.source, whole, conversion, settings, part.subject).fill(destination)


def choose_encoding(parts: Sequence[Part], has_gaps: bool, clock: Clock | None) -> CommonEncoding:
    """Return the encoding of a variable that with `has_gaps` some files lack. Times count as `clock` does."""
    first, stored = parts[0], parts[0].source.dtype
    storages = distinct(parts, (*STORAGE, *VALID_RANGE, "dtype"))
    declared = (np.asarray(first.attributes[name]) for name in PLACEHOLDERS if name in first.attributes)
    fill = next((each for each in declared if (each.shape, each.dtype) == ((), stored)), None)
    if stored.kind not in "biufc":
        widest = max((part.source.dtype for part in storages), key=lambda dtype: dtype.itemsize)
        return CommonEncoding("store", widest, np.full((), "", widest) if is_text(widest) else fill)
    if fill is None and stored.kind in "fc":
        fill = np.array(np.nan, stored)

    def differ(name: str) -> bool:
        return not all(same_meaning(name, first.attributes, other.attributes) for other in storages[1:])

    alike = all(part.source.dtype == stored for part in storages) and len(distinct(storages, STORAGE)) == 1
    on_time = not clock or all((clock_of(part.attributes) or clock)[:3] == clock[:3] for part in parts)
    if alike and on_time and not differ("dtype") and (fill is not None or not has_gaps):
        return CommonEncoding("store", stored, fill, void=VALID_RANGE * any(map(differ, VALID_RANGE)))
    decoding = CommonEncoding("recount" if clock else "unpack", stored)
    dtypes = [decoding.conversion(part).dtype for part in storages]
    if clock and clock.step > 1000 and any(dtype.kind == "f" for dtype in dtypes):
        return CommonEncoding("recount", np.dtype(np.float64), np.array(np.nan), clock)
    if clock:
        return CommonEncoding("recount", np.dtype(np.int64), np.array(NO_TIME), clock)
    dtype = np.result_type(*dtypes, *[np.float32] * has_gaps)
    return CommonEncoding("unpack", dtype, np.array(np.nan, dtype) if dtype.kind in "fc" else None)


def masked_encoding(encoding: CommonEncoding, parts: Sequence[Part]) -> CommonEncoding:
    """Return the encoding for our own `mask` and `scale`, which unlike xarray heed valid ranges."""
    limited = any(name in part.attributes for part in parts for name in VALID_RANGE)
    if not (encoding.void or (encoding.change == "unpack" and limited)):
        return encoding
    unpacking = CommonEncoding("unpack", encoding.dtype)
    dtype = np.result_type(
        np.float32, *(unpacking.conversion(part).dtype for part in distinct(parts, STORAGE))
    )
    return CommonEncoding("mask", dtype, np.array(np.nan, dtype))


def shared_clock(*variables: Sequence[Part]) -> Clock | None:
    """Return the clock of a time and its bounds, if some files count either in another way."""
    clocks = [[clock_of(part.attributes) for part in parts] for parts in variables]
    known = list(filter(None, (clock for each in clocks for clock in each)))
    if not all(map(all, clocks)):
        return None
    return common_clock(known) if any(len(set(each)) > 1 for each in clocks) else known[0]


def distinct(parts: Sequence[Part], names: Container[str]) -> list[Part]:
    """Return the first part with each type and each set of values of these attributes."""
    found: dict[Any, Part] = {}
    seen = set()  # files that are alike share their attributes
    for part in parts:
        dtype, attributes = part.source.dtype, part.attributes
        if (shared := (id(attributes), id(dtype))) not in seen:
            seen.add(shared)
            found.setdefault((dtype, str(dtype.metadata), attribute_key(attributes, names)), part)
    return list(found.values())


def attribute_key(attributes: Mapping[Any, Any], names: Container[str]) -> Hashable:
    """Return what is equal for attributes in which these have the very same values and types."""
    return frozenset((name, _exactly(value)) for name, value in attributes.items() if name in names)


def _exactly(value: Any) -> Any:
    is_numbers = isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject
    return (value.dtype.str, value.tobytes()) if is_numbers else repr(value)


def check_meaning(subjects: tuple[str, str], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
    """Raise unless values with these two sets of attributes mean the same, once their times are recounted."""
    clocks = clock_of(ours), clock_of(theirs)
    converted = ["units", "calendar"] if clocks[0] and clocks[1] else []
    if clocks[0] and clocks[1] and len(calendars := {clocks[0].calendar, clocks[1].calendar}) > 1:
        converted = converted if calendars == GREGORIAN else []
    first, other = ({k: v for k, v in each.items() if k not in converted} for each in (ours, theirs))
    if names := differing(first, other, Kind.MEANING):
        raise differs_in("calendar" if "calendar" in names else names[0], subjects, ours, theirs)


def differs_in(
    name: str, subjects: tuple[str, str], ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> RefusedError:
    there, here = (repr(each[name]) if name in each else "not given" for each in (ours, theirs))
    return RefusedError(
        f"{subjects[1]}: the files differ in {name}: it is {here} here, and {there} for {subjects[0]}; "
        "make them agree with preprocess"
    )


def check_joinable(first: Part, other: Part) -> None:
    """Raise unless some encoding can show the elements of both."""
    subjects = first.subject, other.subject
    check_meaning(subjects, first.attributes, other.attributes)
    ours, theirs = _family(first.source.dtype), _family(other.source.dtype)
    if ours != theirs:
        raise RefusedError(
            f"{other.subject}: its type, {theirs}, cannot be joined with {ours} of {subjects[0]}"
        )
    if first.source.dtype.kind not in "biufc":  # nothing converts these
        for name in differing(first.attributes, other.attributes, Kind.STORAGE):
            raise differs_in(name, subjects, first.attributes, other.attributes)


def _family(dtype: np.dtype[Any]) -> str:
    """Name the types that can be joined with this one."""
    if members := enum_members(dtype):
        return f"the enum {dict(sorted(members.items()))}"
    if is_text(dtype):
        return "strings"
    names = dict.fromkeys("biuf", "real numbers") | {"c": "complex numbers", "S": "fixed-length strings"}
    return names.get(dtype.kind) or f"{dtype}{dtype.metadata or ''}"
