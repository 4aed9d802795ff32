"""The one encoder: from values to stored elements, as the inverse of an `Encoding`.

A cast wraps and rounds in silence, and the decoder takes some elements for missing. So each value is checked.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..manifest.types import encode, enum_members, is_string, native, text_of
from .attributes import PACKING, PLACEHOLDERS, items_of
from .encoding import Encoding, is_netcdf_fill, read_encoding

_SOURCES = {"b": "biuf", "i": "biuf", "u": "biuf", "f": "biuf", "c": "biufc", "S": "SUTO", "O": "SUTO"}
_SURROGATE = re.compile("[\udc80-\udcff]")  # stands for a byte that was not UTF-8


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
        mask = np.ma.getmask(values) if np.ma.is_masked(values) else None
        values = np.asarray(np.ma.getdata(values))
        check_kinds(self.subject, values.dtype, self.dtype)
        if mask is not None and self.fill is None:
            raise NoFillValueError(
                f"{self.subject}: some values are masked, and there is no _FillValue for them; "
                "create it with one, or fill them",
                self.subject,
            )
        encoding, given = self.encoding or Encoding(native(self.dtype)), self.given
        if mask is None and self.keeps(values.dtype) and not is_string(self.dtype):
            # The kernel swaps bytes as it encodes, but only native values can go on to anything else.
            return np.asarray(values, None if values.dtype.isnative else self.dtype)
        values = values.astype(native(values.dtype), copy=False)
        was_missing = None if given is None else given.missing(values)
        if self._renumbers() and not self.dtype.names:
            values = self._renumbered(values, _either(was_missing, mask))
        if given is not None and self._has_the_same_scale(values.dtype):
            stored = self._cast(values, mask, replace(encoding, factor=None, offset=None), values.dtype)
            is_missing = encoding.missing(stored)
            lost = _without(is_missing, _either(was_missing, mask))
            mask = _without(_either(was_missing, mask), is_missing)  # the others keep their bits
        else:
            mask = _either(was_missing, mask)
            values = values if given is None else given.unpack(values.copy())
            if values.dtype.kind == "f" and (self.dtype.kind in "biu" or self.fills_nan):
                mask = _either(mask, np.isnan(values))
            stored = self._cast(values, mask, encoding, encoding.compared)
            lost = _without(encoding.missing(stored), mask)
        if lost is not None:
            self._refuse(values, lost, _why_missing(stored.view(encoding.compared)[lost][0], encoding))
        if mask is not None:
            if self.fill is None:
                self._refuse(values, mask, f"is missing, and {self.dtype} has no fill value here")
            stored = _with(self.fill, mask, stored, values)
        if self.narrow is not None:
            self._check_narrowing(stored, self.narrow(stored), encoding)
        return stored.astype(self.dtype, copy=False)

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether values of this type are stored as they are, with nothing to check."""
        if self.narrow is not None or self._renumbers():
            return False
        plain = Encoding(native(self.dtype))
        ours, theirs = (replace(side or plain, unpacked=None) for side in (self.encoding, self.given))
        checks_members = self.encoding is not None and self.given is None and enum_members(self.dtype)
        return np.can_cast(dtype, self.dtype, "equiv") and ours == theirs and not checks_members

    def _renumbers(self) -> bool:
        return self.given_dtype is not None and _has_other_members(self.given_dtype, self.dtype)

    def _renumbered(self, values: NDArray[Any], missing: Any) -> NDArray[Any]:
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
        scales = [side and (side.compared, side.factor, side.offset) for side in (self.encoding, self.given)]
        return np.can_cast(dtype, self.dtype, "equiv") and scales[0] == scales[1]

    def _cast(
        self, values: NDArray[Any], mask: Any, encoding: Encoding, dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        """Scale and cast. What the elements under the mask become is of no account."""
        if is_string(self.dtype):
            return self._as_text(values if mask is None else np.where(mask, "", values.astype(object)))
        if dtype.names:
            return self._as_records(values, dtype)
        if dtype.kind not in "biufc":
            return values.astype(dtype, copy=False)
        scaled = _scaled(values, encoding)
        if scaled is values and dtype == values.dtype:
            stored = values
        else:
            scaled = scaled if mask is None else _with(0, mask, scaled, values)
            stored = (self._as_floats if dtype.kind in "fc" else self._as_integers)(values, scaled, dtype)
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
        whole, packs = scaled, self.encoding is not None and self.encoding.scales
        if scaled.dtype.kind == "f":
            whole = np.rint(scaled, out=scaled if packs and scaled is not values else np.empty_like(scaled))
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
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
        fixed = self.dtype.kind == "S"
        if not (fixed and values.dtype.kind == "S"):
            items = values.ravel().tolist()
            if set(map(type, items)) - {str}:
                self._refuse(values, [not isinstance(item, str | bytes) for item in items], "is not text")
                items = list(map(text_of, items))
            if "\0" in (
                joined := "".join(items)
            ):  # NumPy takes those at the end for padding, and C stops at the first
                cut = [item.endswith("\0") if fixed else "\0" in item for item in items]
                self._refuse(values, cut, "would be cut at its NUL character")
            if not fixed and (joined.isascii() or not _SURROGATE.search(joined)):
                return values.astype(object, copy=False)
            values = np.array(list(map(encode, items)), "S" if fixed else object).reshape(values.shape)
            if not fixed:
                return values
        if values.itemsize > (width := self.dtype.itemsize):
            self._refuse(values, np.strings.str_len(values) > width, f"is longer than {width} bytes")
        return values.astype(self.dtype, copy=False)

    def _unpacked(self, element: int) -> str:
        if not (self.encoding and self.encoding.scales):
            return str(element)
        return f"{element * float(self.encoding.factor or 1) + float(self.encoding.offset or 0):.7g}"

    def _refuse(self, values: NDArray[Any], hits: Any, cause: str) -> None:
        if np.any(hits):
            value = values.flat[int(np.argmax(hits))]
            if isinstance(value, str | bytes):
                value = repr(values.item(int(np.argmax(hits)))[:60])
            elif self.encoding and self.encoding.scales:
                value = f"{value:.7g}"
            raise ValueError(f"{self.subject}: the value {value!s} {cause}")


def _has_other_members(given: np.dtype[Any], stored: np.dtype[Any]) -> bool:
    """Tell whether both types are enums, or have such a field, and some number differs in its meaning."""
    if stored.names:
        fields = stored.names if given.names == stored.names else ()
        return any(_has_other_members(given[name].base, stored[name].base) for name in fields)
    theirs, ours = enum_members(given), enum_members(stored)
    return bool(theirs and ours and not theirs.items() <= ours.items())


def _first_change(given: NDArray[Any], kept: NDArray[Any]) -> tuple[Any, Any] | None:
    """Return a number that changes by more than a float's rounding, and what it becomes."""
    if given.dtype.names:
        changes = (_first_change(given[name], kept[name]) for name in given.dtype.names)
        return next(filter(None, changes), None)
    if given.dtype.kind == "O":
        pairs = zip(given.flat, kept.flat, strict=True)
        changes = (_first_change(np.asarray(old), np.asarray(new)) for old, new in pairs if old is not new)
        return next(filter(None, changes), None)
    if given.dtype.kind not in "biuf":
        return None
    changed = np.isfinite(given) != np.isfinite(kept) if kept.dtype.kind == "f" else given != kept
    return (given[changed][0], kept[changed][0]) if changed.any() else None


def _scaled(values: NDArray[Any], encoding: Encoding) -> NDArray[Any]:
    if encoding.factor in (None, 1) and encoding.offset in (None, 0):
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        scaled: NDArray[Any] = np.asarray(values - np.float64(encoding.offset or 0))
        scaled /= np.float64(encoding.factor or 1)
    return scaled


def _with(element: Any, mask: NDArray[np.bool], array: NDArray[Any], given: NDArray[Any]) -> NDArray[Any]:
    """Put an element under the mask: in place, unless the array is the one that we were given."""
    array = array.copy() if np.may_share_memory(array, given) else array
    np.copyto(array, np.array(element).astype(array.dtype), where=mask)
    return array


def _either(first: Any, second: Any) -> Any:
    """A mask is None where it would be false throughout."""
    both = second if first is None else first if second is None else first | second
    return both if both is not None and both.any() else None


def _without(mask: Any, exempt: Any) -> Any:
    return _either(mask if mask is None or exempt is None else mask & ~exempt, None)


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
    factor, offset = 1 if encoding.factor is None else encoding.factor, encoding.offset or 0
    if not (factor and np.isfinite(float(factor) + float(offset))):
        raise ValueError(f"{subject}: nothing can be packed with scale_factor={factor}, add_offset={offset}")
    # Not every reader knows netCDF's default, so it is never written for a missing value.
    declared = read_encoding(subject, native(dtype), attributes, valid_range=False).placeholders
    fill = declared[0] if declared else np.nan if fills_nan and dtype.kind == "f" else None
    return Packing(subject, dtype, encoding, fill, given, fills_nan and fill == fill)


def stored_encoding(
    subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], netcdf_fill: bool = False
) -> Encoding | None:
    """Return what decodes values that come with these attributes, or None if they say that it is done."""
    if not attributes.keys() & {*PLACEHOLDERS, *PACKING}:
        return None
    encoding = _encoding(subject, dtype, attributes, netcdf_fill)
    of_integers = isinstance(next(iter(items_of(attributes.get("_FillValue"))), None), np.integer)
    if dtype.kind == "f" and of_integers and (encoding.factor not in (None, 1) or encoding.offset):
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
    return replace(encoding, placeholders=tuple(mark for mark in encoding.placeholders if mark == mark))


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
