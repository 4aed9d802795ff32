"""The one encoder: from values to stored elements, as the inverse of an `Encoding`.

A cast wraps and rounds in silence, and the decoder takes some elements for missing. So each value is checked.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..manifest.types import encode, enum_members, is_string, native, text_of
from .attributes import PACKING, PLACEHOLDERS, items_of
from .encoding import Encoding, is_netcdf_fill, limits_of, read_encoding

_Flags: TypeAlias = NDArray[np.bool] | None  # None stands for flags that are all false

# For each kind of stored type, the kinds of values that it can take.
_SOURCES = {"b": "biuf", "i": "biuf", "u": "biuf", "f": "biuf", "c": "biufc", "S": "SUTO", "O": "SUTO"}
_SURROGATE = re.compile("[\udc80-\udcff]")  # stands for a byte that was not UTF-8
_CUT_AT_NUL = "would be cut at its NUL character"


class NoFillValueError(ValueError):
    """Values are masked, and the dataset has no way to say so."""

    def __init__(self, message: str, subject: str = "") -> None:
        super().__init__(message)
        self.subject = subject


@dataclass(frozen=True)
class Packing:
    """How values become elements of `dtype` that `encoding` decodes to them again."""

    subject: str
    dtype: np.dtype[Any]
    encoding: Encoding | None = None
    fill: Any = None  # the element for a missing value
    given: Encoding | None = None  # if the values are stored elements themselves, what decodes them
    fills_nan: bool = False  # whether NaN becomes `fill` in a float type too
    given_dtype: np.dtype[Any] | None = None  # of the values, if their enum may number its members otherwise
    # If the file's type uses fewer bits than `dtype`, this returns elements as they would read back.
    narrow: Callable[[NDArray[Any]], NDArray[Any]] | None = None

    def pack(self, values: Any) -> NDArray[Any]:
        """Return the elements to store, or raise for a value that would not read back."""
        mask: _Flags = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
        values = np.asarray(np.ma.getdata(values))
        check_kinds(self.subject, values.dtype, self.dtype)
        if mask is not None and self.fill is None:
            raise NoFillValueError(
                f"{self.subject}: some values are masked, and there is no _FillValue for them; "
                "create it with one, or fill them",
                self.subject,
            )
        if mask is None and self.keeps(values.dtype) and not is_string(self.dtype):
            if values.dtype.isnative:
                return np.asarray(values)
            # The kernel swaps bytes as it encodes, but only native values can go on to anything else.
            return np.asarray(values, self.dtype)

        encoding = self.encoding or Encoding(native(self.dtype))
        values = values.astype(native(values.dtype), copy=False)
        was_missing = mask
        if self.given is not None:
            was_missing = _either(self.given.missing(values), mask)
        if self._renumbers() and not self.dtype.names:
            values = self._renumbered(values, was_missing)

        if self._has_the_same_scale(values.dtype):
            unscaled = replace(encoding, factor=None, offset=None)
            stored = self._cast(values, mask, unscaled, values.dtype)
            is_missing = encoding.missing(stored)
            to_fill = _without(was_missing, is_missing)  # the others keep their bits
        else:
            if self.given is not None:
                values = self.given.unpack(values.copy())
            if values.dtype.kind == "f" and (self.dtype.kind in "biu" or self.fills_nan):
                was_missing = _either(was_missing, np.isnan(values))
            stored = self._cast(values, was_missing, encoding, encoding.compared)
            is_missing = encoding.missing(stored)
            to_fill = was_missing

        lost = _without(is_missing, was_missing)
        if lost is not None:
            first_lost = stored.view(encoding.compared)[lost][0]
            self._refuse(values, lost, _why_missing(first_lost, encoding))
        if to_fill is not None:
            if self.fill is None:
                self._refuse(values, to_fill, f"is missing, and {self.dtype} has no fill value here")
            stored = _with(self.fill, to_fill, stored, values)
        if self.narrow is not None:
            self._check_narrowing(stored, self.narrow(stored), encoding)
        return stored.astype(self.dtype, copy=False)

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether values of this type are stored as they are, with nothing to check."""
        if self.narrow is not None or self._renumbers() or not np.can_cast(dtype, self.dtype, "equiv"):
            return False
        if self.encoding is not None and self.given is None and enum_members(self.dtype):
            return False  # each must be a member
        plain = Encoding(native(self.dtype))
        ours = replace(self.encoding or plain, unpacked=None)
        theirs = replace(self.given or plain, unpacked=None)
        return ours == theirs

    def _renumbers(self) -> bool:
        return self.given_dtype is not None and _has_other_members(self.given_dtype, self.dtype)

    def _renumbered(self, values: NDArray[Any], missing: _Flags) -> NDArray[Any]:
        """Give the members of another enum the numbers that their names have in this one."""
        assert self.given_dtype is not None
        ours = enum_members(self.dtype) or {}
        numbers = np.zeros(values.shape, self.dtype.str)
        is_member = np.zeros(values.shape, bool)
        for name, number in (enum_members(self.given_dtype) or {}).items():
            hits = _without(np.asarray(values == number), missing)
            if hits is None:
                continue
            if name not in ours:
                self._refuse(values, hits, f"means {name!r}, which is not a member of the file's enum type")
            numbers[hits] = ours[name]
            is_member |= hits
        nameless = _without(~is_member & (values == values), missing)
        self._refuse(values, nameless, "is not a member of its enum type")
        return np.where(is_member, numbers, values)

    def _check_narrowing(self, stored: NDArray[Any], kept: NDArray[Any], encoding: Encoding) -> None:
        """Floats may be rounded, but not to or from a missing value. Nothing else may change."""
        change = _first_change(stored, kept)
        if change is None:
            was_missing = encoding.missing(stored)
            is_missing = encoding.missing(kept.astype(stored.dtype))
            differs = _either(_without(was_missing, is_missing), _without(is_missing, was_missing))
            if differs is None:
                return
            change = stored[differs][0], kept[differs][0]
        raise ValueError(
            f"{self.subject}: the file's type uses fewer bits than {self.dtype}, and would store {change[0]} "
            f"as {change[1]}; save to a new dataset instead"
        )

    def _has_the_same_scale(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether values of this type are stored elements that stand for the same numbers here."""
        ours, theirs = self.encoding, self.given
        if ours is None or theirs is None or not np.can_cast(dtype, self.dtype, "equiv"):
            return False
        return (ours.compared, ours.factor, ours.offset) == (theirs.compared, theirs.factor, theirs.offset)

    def _cast(
        self, values: NDArray[Any], mask: _Flags, encoding: Encoding, dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        """Scale and cast. What the elements under the mask become is of no account."""
        if is_string(self.dtype):
            if mask is not None:
                values = np.where(mask, "", values.astype(object))
            return self._as_text(values)
        if dtype.names:
            return self._as_records(values, dtype)
        if dtype.kind not in "biufc":
            return values.astype(dtype, copy=False)
        scaled = _scaled(values, encoding)
        if scaled is values and dtype == values.dtype:
            stored = values
        else:
            if mask is not None:
                scaled = _with(0, mask, scaled, values)
            if dtype.kind in "fc":
                stored = self._as_floats(values, scaled, dtype)
            else:
                stored = self._as_integers(values, scaled, dtype)
        if self.given is None and (members := enum_members(self.dtype)):
            strangers = _without(~np.isin(stored, list(members.values())), mask)
            self._refuse(values, strangers, "is not a member of the enum type")
        return stored

    def _as_records(self, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        records = np.zeros(values.shape, dtype)
        for name in dtype.names or ():
            field = Packing(f"the field {name!r} of {self.subject}", dtype[name].base)
            if self.given_dtype is not None and self.given_dtype.names == dtype.names:
                field = replace(field, given_dtype=self.given_dtype[name].base)
            records[name] = field.pack(values[name])
        return records

    def _as_integers(self, values: NDArray[Any], scaled: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        if not scaled.size or np.can_cast(scaled.dtype, dtype):
            return scaled.astype(dtype)
        packs = self.encoding is not None and self.encoding.scales
        whole = scaled
        if scaled.dtype.kind == "f":
            if not packs or scaled is values:  # the unrounded numbers are still needed
                whole = np.empty_like(scaled)
            np.rint(scaled, out=whole)
        least, most = (0, 1) if dtype.kind == "b" else limits_of(dtype)
        for end in whole.min(), whole.max():
            if not least <= end.item() <= most:  # Python compares a float with a large integer exactly
                holds = " to ".join(sorted((self._unpacked(least), self._unpacked(most)), key=float))
                self._refuse(values, whole == end, f"does not fit {dtype}, which holds {holds} here")
        if whole is not scaled and not packs:
            cause = f"is not whole, as {dtype} needs; round it, or pack it with a scale_factor"
            self._refuse(values, whole != scaled, cause)
        return whole.astype(dtype)

    def _as_floats(self, values: NDArray[Any], scaled: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            stored = scaled.astype(dtype, copy=False)
            if scaled.dtype.kind in "iu":
                changed = stored.real.astype(scaled.dtype) != scaled
                self._refuse(values, changed, f"has more digits than {dtype} holds")
            elif (infinite := np.isinf(stored)).any():
                self._refuse(values, infinite & np.isfinite(values), f"does not fit {dtype}")
        return stored

    def _as_text(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.dtype.kind == "S":
            return self._as_fixed_text(values)
        texts = self._texts(values)
        joined = "".join(texts)
        if "\0" in joined:  # C stops at the first
            self._refuse(values, ["\0" in text for text in texts], _CUT_AT_NUL)
        if joined.isascii() or not _SURROGATE.search(joined):
            return values.astype(object, copy=False)
        return np.array(list(map(encode, texts)), object).reshape(values.shape)

    def _as_fixed_text(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.kind != "S":
            texts = self._texts(values)
            if "\0" in "".join(texts):  # NumPy takes those at the end for padding
                self._refuse(values, [text.endswith("\0") for text in texts], _CUT_AT_NUL)
            values = np.array(list(map(encode, texts)), "S").reshape(values.shape)
        width = self.dtype.itemsize
        if values.itemsize > width:
            self._refuse(values, np.strings.str_len(values) > width, f"is longer than {width} bytes")
        return values.astype(self.dtype, copy=False)

    def _texts(self, values: NDArray[Any]) -> list[str]:
        items: list[Any] = values.ravel().tolist()
        if set(map(type, items)) <= {str}:
            return items
        self._refuse(values, [not isinstance(item, str | bytes) for item in items], "is not text")
        return list(map(text_of, items))

    def _unpacked(self, element: float) -> str:
        """Return the value that an element stands for, for a message."""
        if not (self.encoding and self.encoding.scales):
            return str(element)
        return f"{element * float(self.encoding.factor or 1) + float(self.encoding.offset or 0):.7g}"

    def _refuse(self, values: NDArray[Any], hits: Any, cause: str) -> None:
        """Raise for the first of the values that are hit, if any is."""
        if not np.any(hits):
            return
        first = int(np.argmax(hits))
        value = values.flat[first]
        if isinstance(value, str | bytes):
            value = repr(values.item(first)[:60])
        elif self.encoding and self.encoding.scales:
            value = f"{value:.7g}"
        raise ValueError(f"{self.subject}: the value {value!s} {cause}")


def _has_other_members(given: np.dtype[Any], stored: np.dtype[Any]) -> bool:
    """Tell whether both types are enums, or have such a field, and some number differs in its meaning."""
    if stored.names:
        if given.names != stored.names:
            return False
        return any(_has_other_members(given[name].base, stored[name].base) for name in stored.names)
    theirs, ours = enum_members(given), enum_members(stored)
    return bool(theirs and ours and not theirs.items() <= ours.items())


def _first_change(given: NDArray[Any], kept: NDArray[Any]) -> tuple[Any, Any] | None:
    """Return a number that changes by more than a float's rounding, and what it becomes."""
    if given.dtype.names:
        for name in given.dtype.names:
            if change := _first_change(given[name], kept[name]):
                return change
        return None
    if given.dtype.kind == "O":
        for old, new in zip(given.flat, kept.flat, strict=True):
            if old is not new and (change := _first_change(np.asarray(old), np.asarray(new))):
                return change
        return None
    if given.dtype.kind not in "biuf":
        return None
    if kept.dtype.kind == "f":
        changed = np.isfinite(given) != np.isfinite(kept)
    else:
        changed = given != kept
    if not changed.any():
        return None
    return given[changed][0], kept[changed][0]


def _scaled(values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    if not encoding.changes_numbers:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        scaled: NDArray[Any] = np.asarray(values - np.float64(encoding.offset or 0))
        scaled /= np.float64(encoding.factor or 1)
    return scaled


def _with(element: Any, mask: NDArray[np.bool], array: NDArray[Any], given: NDArray[Any]) -> NDArray[Any]:
    """Put an element under the mask: in place, unless the array is the one that we were given."""
    if np.may_share_memory(array, given):
        array = array.copy()
    np.copyto(array, np.array(element).astype(array.dtype), where=mask)
    return array


def _either(first: _Flags, second: _Flags) -> _Flags:
    if first is None:
        return _if_any(second)
    if second is None:
        return _if_any(first)
    return _if_any(first | second)


def _without(flags: _Flags, exempt: _Flags) -> _Flags:
    if flags is None or exempt is None:
        return _if_any(flags)
    return _if_any(flags & ~exempt)


def _if_any(flags: _Flags) -> _Flags:
    if flags is None or not flags.any():
        return None
    return flags


def _why_missing(element: Any, encoding: Encoding) -> str:
    if not any(element == mark for mark in encoding.placeholders):
        return "is outside the valid range, and would read back as missing; mask it, or change that attribute"
    if isinstance(element, np.generic) and is_netcdf_fill(element):
        return (
            f"would be stored as the fill value {element!s}, netCDF's default, and read back as missing; "
            "create the variable with another _FillValue, or a wider dtype"
        )
    return f"would be stored as the fill value {element!s}, and read back as missing"


def packing_for(
    subject: str,
    dtype: np.dtype[Any],
    attributes: Mapping[str, Any],
    given: Encoding | None = None,
    *,
    netcdf_fill: bool = False,
    fills_nan: bool = False,
) -> Packing:
    """Return how values are stored in a dataset that has these attributes. `netcdf_fill` is the decoder's."""
    encoding = _encoding(subject, dtype, attributes, netcdf_fill)
    factor = 1 if encoding.factor is None else encoding.factor
    offset = encoding.offset or 0
    if not (factor and np.isfinite(float(factor) + float(offset))):
        raise ValueError(f"{subject}: nothing can be packed with scale_factor={factor}, add_offset={offset}")
    # Not every reader knows netCDF's default, so it is never written for a missing value.
    declared = read_encoding(subject, native(dtype), attributes, valid_range=False).placeholders
    fill = None
    if declared:
        fill = declared[0]
    elif fills_nan and dtype.kind == "f":
        fill = np.nan
    fill_is_nan = fill != fill
    return Packing(subject, dtype, encoding, fill=fill, given=given, fills_nan=fills_nan and not fill_is_nan)


def stored_encoding(
    subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], netcdf_fill: bool = False
) -> Encoding | None:
    """Return what decodes values that come with these attributes, or None if they say that it is done."""
    if not attributes.keys() & {*PLACEHOLDERS, *PACKING}:
        return None
    encoding = _encoding(subject, dtype, attributes, netcdf_fill)
    fills = items_of(attributes.get("_FillValue"))
    has_integer_fill = bool(fills) and isinstance(fills[0], np.integer)
    if dtype.kind == "f" and has_integer_fill and encoding.changes_numbers:
        raise ValueError(
            f"{subject}: the values are floats, with the attributes of packed integers, so they may be "
            "unpacked already; drop the attributes scale_factor, add_offset and _FillValue if they are"
        )
    return encoding


def _encoding(
    subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], netcdf_fill: bool
) -> Encoding:
    try:
        encoding = read_encoding(subject, native(dtype), attributes, netcdf_fill=netcdf_fill)
    except RefusedError:  # a range that makes no sense masks nothing
        encoding = read_encoding(
            subject, native(dtype), attributes, netcdf_fill=netcdf_fill, valid_range=False
        )
    # NaN reads back as NaN, whether or not it is called missing.
    return encoding.without_nan()


def check_kinds(subject: str, given: np.dtype[Any], stored: np.dtype[Any]) -> None:
    """Raise unless values of one type can be stored as the other, if they are small enough."""
    if stored.names:
        possible = given.names == stored.names
    else:
        possible = given.kind in _SOURCES.get(stored.kind, "") or np.can_cast(given, stored, "equiv")
    if not possible:
        raise TypeError(f"{subject}: values of type {given} cannot be stored as {stored}")


def fill_element(subject: str, fill: Any, dtype: np.dtype[Any]) -> Any:
    """Return a fill value as an element of `dtype`, which must hold it."""
    values = np.asarray(fill).reshape(-1)
    if values.size != 1:
        raise ValueError(f"{subject}: the fill value {fill!r} is not one value")
    if dtype.kind in "iu" and values[0] != values[0]:
        raise ValueError(f"{subject}: the fill value of {dtype} cannot be NaN")
    holder = np.dtype(dtype.str) if enum_members(dtype) else dtype
    return Packing(f"the fill value of {subject}", holder).pack(values)[0]
