"""What a dataset's attributes say about its elements: which are missing, and how they are packed."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import warn
from ..manifest.types import is_null, text_of, variable_item

PLACEHOLDERS = ("_FillValue", "missing_value", "missing-value-placeholder")
BOUNDS = ("valid_range", "valid_min", "valid_max")
_ENDS = dict(zip(BOUNDS, [(0, 1), (0,), (1,)], strict=True))
_SCALING = ("scale_factor", "add_offset")
PACKING = ("_Unsigned", *_SCALING)

# What netCDF writes where nothing was written. In one-byte types it does not count as missing.
_NETCDF_FILL = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


def default_fill(dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """Return netCDF's default fill value for numbers of this type."""
    default = None if dtype.metadata else _NETCDF_FILL.get(dtype.str[1:])
    return None if default is None else np.array(default, dtype)


def is_netcdf_fill(element: Any) -> bool:
    """Tell whether a NumPy scalar, or None, is netCDF's default fill value for its type."""
    default = None if element is None else _NETCDF_FILL.get(element.dtype.str[1:])
    return default is not None and bool(element == element.dtype.type(default))


@dataclass(frozen=True, slots=True)
class Encoding:
    """Elements are compared as `compared`, which differs from their type only under `_Unsigned`."""

    compared: np.dtype[Any]
    placeholders: tuple[Any, ...] = ()
    minimum: Any = None
    maximum: Any = None
    unpacked: np.dtype[Any] | None = None
    factor: Any = None
    offset: Any = None

    def missing(self, stored: NDArray[Any]) -> NDArray[np.bool] | None:
        """Return which elements are missing, or None if none is."""
        values = self._as_compared(stored)
        tests: list[tuple[Any, Any]] = [
            (np.equal, value) if value == value else (np.not_equal, values) for value in self.placeholders
        ]
        tests += [(np.less, self.minimum), (np.greater, self.maximum)]
        missing = None
        for test, operand in tests:
            if operand is not None:
                # np.equal has no loop for records, though == has.
                hits = np.asarray(values == operand if test is np.equal else test(values, operand))
                missing = hits if missing is None else np.logical_or(missing, hits, out=missing)
        return missing if missing is not None and missing.any() else None

    def unpack(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Return the unpacked elements; `stored` may be overwritten."""
        if self.unpacked is None:
            return stored
        # Two steps, so two roundings, as in xarray. Placeholders may overflow, to no harm.
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._as_compared(stored).astype(self.unpacked, copy=False)
            if self.factor is not None:
                values *= self.factor
            if self.offset is not None:
                values += self.offset
        return values

    def _as_compared(self, stored: NDArray[Any]) -> NDArray[Any]:
        return stored if stored.dtype == self.compared else stored.view(self.compared)


class _Unusable(ValueError):
    """A value cannot apply to the dataset's type."""


class EncodingReader:
    """Reads the encoding for elements of `dtype` out of `attributes`."""

    def __init__(self, subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> None:
        self._subject, self._attributes = subject, attributes
        self._dtype = self._compared = dtype

    def make(self, mask: bool, placeholder: Any, scale: bool, netcdf_fill: bool) -> Encoding:
        """A `placeholder` replaces all that the attributes and netCDF's default mark as missing."""
        if mask or scale:
            unsigned = self._is_unsigned_by_range() and "_Unsigned" not in self._attributes
            self._compared = (
                np.dtype("u1") if unsigned else self._use("_Unsigned", self._signedness) or self._dtype
            )
        fields: dict[str, Any] = dict(self._packing) if scale else {}
        if placeholder is not None:
            try:
                fields["placeholders"] = tuple(self._placeholders(placeholder))
            except _Unusable as error:
                raise ValueError(f"{self._subject}: placeholder={placeholder!r} {error}") from None
        elif mask:
            fields |= self._missing(netcdf_fill)
        return Encoding(self._compared, **fields)

    def _use(self, name: str, interpret: Any) -> Any:
        if name not in self._attributes:
            return None
        try:
            return interpret(self._attributes[name])
        except _Unusable as error:
            warn(f"{self._subject}: the attribute {name}={self._attributes[name]!r} {error}, and is ignored")
            return None

    def _signedness(self, value: Any) -> np.dtype[Any]:
        words = [str(text_of(item)).strip().lower() for item in _items(value)]
        if words not in (["true"], ["false"]):
            raise _Unusable('is neither "true" nor "false"')
        if self._dtype.kind not in "iu":
            return self._dtype
        return np.dtype(f"{'u' if words == ['true'] else 'i'}{self._dtype.itemsize}")

    def _is_unsigned_by_range(self) -> bool:
        """Before `_Unsigned`, netCDF marked unsigned bytes by a valid range that reaches past 127."""
        bounds = [
            item
            for name in BOUNDS
            if name in self._attributes and not self._is_unpacked(self._attributes[name])
            for item in _items(self._attributes[name])
        ]
        whole = self._dtype == "i1" and all(isinstance(item, np.integer) for item in bounds)
        return whole and min(bounds, default=0) >= 0 and 127 < max(bounds, default=0) <= 255

    def _is_unpacked(self, bounds: Any) -> bool:
        """As in netCDF-Java, a range is unpacked if of the scale's type, and that is wider than ours."""
        scaling = [item for name in _SCALING for item in _items(self._attributes.get(name, ()))]
        width = max(map(_width, scaling), default=())
        return width > _width(self._dtype) and all(_width(item) == width for item in _items(bounds))

    @cached_property
    def _packing(self) -> dict[str, Any]:
        factor, offset = self._use("scale_factor", self._number), self._use("add_offset", self._number)
        given = sum(name in self._attributes for name in _SCALING)
        if sum(number is not None for number in (factor, offset)) < max(given, 1):  # never half unpacked
            return {"unpacked": self._compared}
        # xarray's choice: float32 if the attributes are float32, unless that is known to lose digits.
        wide_integer = self._dtype.kind in "iu" and self._dtype.itemsize == 4
        single = isinstance(factor, np.float32) and (
            offset is None or (isinstance(offset, np.float32) and not wide_integer)
        )
        unpacked = np.result_type(
            np.float32 if single else np.float64, *[self._dtype] * (self._dtype.kind == "c")
        )
        return {"unpacked": unpacked, "factor": factor, "offset": offset}

    def _number(self, value: Any) -> Any:
        items = _items(value)
        if len(items) != 1 or not _is_real(items[0]) or self._dtype.kind not in "iufc":
            raise _Unusable(f"is not one number that applies to {self._dtype}")
        return items[0]

    def _missing(self, netcdf_fill: bool) -> dict[str, Any]:
        found = [value for name in PLACEHOLDERS for value in self._use(name, self._placeholders) or ()]
        default = _NETCDF_FILL.get(self._dtype.str[1:]) if self._dtype.itemsize > 1 else None
        if netcdf_fill and default is not None and "_FillValue" not in self._attributes:
            found += self._placeholders(default)
        ranges = [self._use(name, partial(self._range, ends)) for name, ends in _ENDS.items()]
        lows, highs = zip(*(each or (None, None) for each in ranges), strict=True)
        return {
            "placeholders": tuple({repr(value): value for value in found}.values()),
            "minimum": max((bound for bound in lows if bound is not None), default=None),
            "maximum": min((bound for bound in highs if bound is not None), default=None),
        }

    def _placeholders(self, value: Any) -> list[Any]:
        return [element for item in _items(value) if (element := self._element(item)) is not None]

    def _range(self, ends: tuple[int, ...], value: Any) -> tuple[Any, Any]:
        """Return the least and the greatest valid element, or None. The attribute gives `ends` of the two."""
        items = _items(value)
        if len(items) != len(ends) or not all(map(_is_real, items)) or self._dtype.kind not in "iuf":
            raise _Unusable(f"does not bound {self._dtype}")
        bounds: list[Any] = [None, None]
        if self._is_unpacked(value) and (packing := self._packing).keys() > {"unpacked"}:
            for end, item in zip(ends, items, strict=True):
                bounds[end] = item if item == item else None
            bounds = list(_packed_range(Encoding(self._compared, **packing), *bounds))
        else:
            for end, item in zip(ends, self._rounded_inwards(value, ends), strict=True):
                bounds[end] = self._element(item) if item == item else None
        if None not in bounds and bounds[0] > bounds[1]:
            raise _Unusable("is an empty range")
        return bounds[0], bounds[1]

    def _rounded_inwards(self, value: Any, ends: tuple[int, ...]) -> list[Any]:
        items = _items(value)
        if self._dtype.kind == "f" or not any(isinstance(item, float | np.floating) for item in items):
            return items
        if any(name in self._attributes for name in _SCALING):
            if any(np.isfinite(item) and self._element(item) is None for item in items):
                raise _Unusable("is in unpacked units, but not of the type of the scale")
            warn(
                f"{self._subject}: the valid range {value!r} is applied to the packed integers, though "
                "as floats it may be meant for unpacked values; placeholder= masks without it"
            )
        return [
            (math.ceil, math.floor)[end](item) if np.isfinite(item) else item
            for end, item in zip(ends, items, strict=True)
        ]

    def _element(self, item: Any) -> Any:
        """Return the element that equals `item`, or None if the type has none."""
        dtype, kind = self._compared, self._compared.kind
        if kind in "SUO":
            if not isinstance(item, str | bytes) or variable_item(dtype) not in (None, str, bytes):
                raise _Unusable(f"cannot be compared with {'text' if kind != 'O' else 'these elements'}")
            return str(text_of(item)).encode("utf-8", "surrogateescape") if kind == "S" else text_of(item)
        if kind in "VMm":
            if getattr(item, "dtype", None) is None or not np.can_cast(item.dtype, dtype, "equiv"):
                raise _Unusable(f"is not of the type {dtype}")
            return item
        if not (_is_real(item) or (kind == "c" and isinstance(item, complex | np.complexfloating))):
            raise _Unusable(f"cannot be compared with {dtype}")
        if kind in "fc":
            with np.errstate(over="ignore"):
                return dtype.type(item)
        if not (isinstance(item, int) or (np.isfinite(item) and item == int(item))):
            return None
        if kind == "b":
            return np.bool(item) if item in (0, 1) else None
        for holder in (dtype, self._dtype):
            if np.iinfo(holder).min <= int(item) <= np.iinfo(holder).max:
                return np.array(int(item), holder).view(dtype)[()]
        return None


def _packed_range(encoding: Encoding, low: Any, high: Any) -> tuple[Any, Any]:
    """Return the least and the greatest element that unpack to between two bounds, which may be None."""
    dtype, factor = encoding.compared, 1 if encoding.factor is None else float(encoding.factor)
    # Floats are in the order of their bits, so they are numbered by those, the negative ones from 0 down.
    bits = np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "f":
        most = int(np.array(np.finfo(dtype).max).view(bits))
        least = -most
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max

    def element(number: int) -> Any:
        if dtype.kind != "f":
            return dtype.type(number)
        return np.copysign(np.array(abs(number), bits).view(dtype), dtype.type(number >= 0) - 0.5)[()]

    def rising(number: int) -> float:
        return math.copysign(1, factor) * float(encoding.unpack(np.array(element(number))))

    def slack(bound: float) -> float:
        """A value that was packed exactly at a bound may unpack a rounding error beyond it."""
        return 0 if dtype.kind == "f" else min(1e-6 * abs(bound), abs(factor) / 2)

    low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    if factor < 0:
        low, high = -high, -low
    first = _first(lambda number: rising(number) >= low - slack(low), least, most + 1)
    stop = _first(lambda number: rising(number) > high + slack(high), least, most + 1)
    if first >= stop:
        raise _Unusable(f"leaves no value that {dtype} can hold")
    return None if first == least else element(first), None if stop > most else element(stop - 1)


def _first(holds: Callable[[int], bool], start: int, stop: int) -> int:
    """Bisect. The module `bisect` takes no range of 2**64 numbers."""
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (start, middle) if holds(middle) else (middle + 1, stop)
    return start


def _items(value: Any) -> list[Any]:
    if is_null(value):
        return [b""] if value.dtype.kind == "S" else []
    if isinstance(value, np.ndarray):
        return list(value.flat)
    # Not through one array, in which a large integer beside a float would be rounded.
    return list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]


def _width(item: Any) -> tuple[int, ...]:
    """Order types, and numbers by their types: integers by size, then floats by size."""
    dtype = item if isinstance(item, np.dtype) else np.asarray(item).dtype
    return (dtype.kind in "fc", dtype.itemsize) if dtype.kind in "iufc" else ()


def _is_real(item: Any) -> bool:
    return isinstance(item, int | float | np.integer | np.floating | np.bool)
