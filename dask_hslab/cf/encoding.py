"""What a dataset's attributes say about its elements: which are missing, and how they are packed.

This is the one decoder. `mask=True` heeds the valid range, and the xarray engine, like xarray, does not.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..manifest.types import encode, is_string, text_of
from .attributes import PLACEHOLDERS, SCALING, VALID_RANGE, items_of, text_in

_ENDS = dict(zip(VALID_RANGE, [(0, 1), (0,), (1,)], strict=True))
_WITHOUT_SCALING = "scale=False, or in xarray mask_and_scale=False, gives the stored elements"
_WITHOUT_RANGE = "placeholder= masks the values that you name instead"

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

    @property
    def scales(self) -> bool:
        return self.factor is not None or self.offset is not None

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


def read_encoding(
    subject: str,
    dtype: np.dtype[Any],
    attributes: Mapping[str, Any],
    *,
    mask: bool = True,
    scale: bool = True,
    placeholder: Any = None,
    netcdf_fill: bool = False,
    valid_range: bool = True,
) -> Encoding:
    """Return how to decode elements of `dtype`. An attribute that is needed and is unclear is an error.

    With `netcdf_fill`, netCDF's default fill value is missing where there is no `_FillValue`.
    A `placeholder` replaces all that would else be missing.
    """
    if not (mask or scale):
        return Encoding(dtype)
    reader = _Reader(subject, dtype, attributes)
    encoding = reader.packing() if scale else Encoding(reader.compared)
    if placeholder is not None:
        return replace(encoding, placeholders=tuple(map(reader.given, items_of(placeholder))))
    if not mask:
        return encoding
    low, high = reader.valid_range() if valid_range else (None, None)
    return replace(encoding, placeholders=reader.placeholders(netcdf_fill), minimum=low, maximum=high)


def is_unpacked_range(name: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> bool:
    """As in netCDF-Java, a range is unpacked if it has the type of the scale, and that is wider than ours."""
    width = max((_width(item) for each in SCALING for item in items_of(attributes.get(each))), default=())
    return width > _width(dtype) and all(_width(item) == width for item in items_of(attributes[name]))


class _Reader:
    def __init__(self, subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> None:
        self._subject, self._dtype, self._attributes = subject, dtype, attributes
        kind = self._signedness() if dtype.kind in "iu" else dtype.kind
        self.compared = dtype if kind == dtype.kind else np.dtype(f"{kind}{dtype.itemsize}")

    def _refusal(self, name: str, cause: str, way_out: str = _WITHOUT_SCALING) -> RefusedError:
        return RefusedError(
            f"{self._subject}: the attribute {name}={self._attributes[name]!r} {cause}; {way_out}"
        )

    def _numbers(self, name: str, way_out: str = _WITHOUT_SCALING) -> list[Any]:
        """Return the items of an attribute, with text such as "-999.f, 0" parsed. "none" names no number."""
        numbers = []
        for item in map(text_of, items_of(self._attributes[name])) if name in self._attributes else ():
            if not isinstance(item, str):
                numbers.append(item)
                continue
            for word in re.findall(r"[^\s,;()\[\]\0]+", item):
                try:
                    word = re.sub(r"(?<=[\d.])[bsfdBSLFD]$", "", word)  # CDL's marks of a type
                    numbers.append(int(word) if re.fullmatch(r"[+-]?\d+", word) else np.float64(word))
                except ValueError:
                    if name in SCALING or re.search(r"\d", word):
                        raise self._refusal(name, "is not a number", way_out) from None
        return numbers

    def _signedness(self) -> str:
        if word := text_in(self._attributes, "_Unsigned").strip().lower():
            if word not in ("true", "false", "1", "0"):
                raise self._refusal("_Unsigned", 'is neither "true" nor "false"')
            return "u" if word in ("true", "1") else "i"
        # Before there was `_Unsigned`, netCDF said so by a valid range that only the unsigned type holds.
        bounds = [
            item
            for name in VALID_RANGE
            if name in self._attributes and not is_unpacked_range(name, self._dtype, self._attributes)
            for item in items_of(self._attributes[name])
        ]
        if len(bounds) < 2 or not all(isinstance(item, np.integer) for item in bounds) or min(bounds) < 0:
            return self._dtype.kind
        return "u" if int(max(bounds)).bit_length() == 8 * self._dtype.itemsize else self._dtype.kind

    def packing(self) -> Encoding:
        factor, offset = map(self._operand, SCALING)
        if factor is None and offset is None:
            return Encoding(self.compared, unpacked=self.compared)
        # xarray's choice: float32 if the attributes are float32, unless that is known to lose digits.
        wide_integer = self._dtype.kind in "iu" and self._dtype.itemsize == 4
        single = isinstance(factor, np.float32) and (
            offset is None or (isinstance(offset, np.float32) and not wide_integer)
        )
        unpacked = np.result_type("f4" if single else "f8", *[self._dtype] * (self._dtype.kind == "c"))
        return Encoding(self.compared, unpacked=unpacked, factor=factor, offset=offset)

    def _operand(self, name: str) -> Any:
        if is_string(self._dtype) or not (numbers := self._numbers(name)):
            return None
        if len(numbers) > 1 or not _is_real(numbers[0]) or self._dtype.kind not in "biufc":
            raise self._refusal(name, f"is not one number that applies to {self._dtype}")
        return numbers[0]

    def placeholders(self, netcdf_fill: bool) -> tuple[Any, ...]:
        items = [
            item
            for name in PLACEHOLDERS
            for item in (
                self._numbers(name) if self._dtype.kind in "biufc" else items_of(self._attributes.get(name))
            )
        ]
        # The default of a signed type would lie amid the values of the unsigned one.
        if netcdf_fill and "_FillValue" not in self._attributes and self._dtype == self.compared:
            items += [_NETCDF_FILL.get(self._dtype.str[1:])] * (self._dtype.itemsize > 1)
        return tuple({repr(each): each for each in map(self._element, items) if each is not None}.values())

    def given(self, item: Any) -> Any:
        """Return a user's placeholder as an element."""
        element = self._element(item)
        if element is None or (self._dtype.kind in "fc" and np.isinf(element) and abs(item) != math.inf):
            raise ValueError(f"{self._subject}: its type, {self.compared}, cannot hold placeholder={item!r}")
        return element

    def _element(self, item: Any) -> Any:
        """Return the element that equals `item`, or None if the type has none."""
        dtype, kind = self.compared, self.compared.kind
        if kind in "SUO":
            if not isinstance(item, str | bytes) or (dtype.metadata and not is_string(dtype)):
                return None
            stored = encode(text_of(item))
            return text_of(item) if kind != "S" else stored if len(stored) <= dtype.itemsize else None
        if kind in "VMm":
            return item if hasattr(item, "dtype") and np.can_cast(item.dtype, dtype, "equiv") else None
        if not (_is_real(item) or (kind == "c" and isinstance(item, complex | np.complexfloating))):
            return None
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

    def valid_range(self) -> tuple[Any, Any]:
        """Return the least and the greatest valid element. Either may be None."""
        dtype = self.compared
        if dtype.kind not in "iuf":
            return None, None
        limits: list[Any] = (
            [-math.inf, math.inf] if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        )
        low, high = limits
        for name, ends in _ENDS.items():
            if not (bounds := self._numbers(name, _WITHOUT_RANGE)):
                continue
            if len(bounds) != len(ends) or not all(map(_is_real, bounds)):
                raise self._refusal(name, f"does not bound {self._dtype}", _WITHOUT_RANGE)
            unpacked = self._is_unpacked(name, bounds)
            for end, bound in zip(ends, bounds, strict=True):
                if unpacked:
                    end, bound = self._packed(end, bound)
                elif (element := self._element(bound)) is not None:
                    bound = element  # rounded to a float's type, or seen as unsigned
                bound = bound.item() if isinstance(bound, np.generic) else bound
                low, high = (low, min(high, bound)) if end else (max(low, bound), high)  # NaN changes neither
            if low > high:
                raise self._refusal(name, "leaves no valid value", _WITHOUT_RANGE)
        inwards = (low, high) if dtype.kind == "f" else (math.ceil(low), math.floor(high))
        low, high = (None if a == b else self._element(a) for a, b in zip(inwards, limits, strict=True))
        return low, high

    def _is_unpacked(self, name: str, bounds: list[Any]) -> bool:
        """Tell whether bounds are in unpacked units. Floats that bound packed integers may be in either."""
        packing = self.packing()
        if packing.factor in (None, 1) and packing.offset in (None, 0):
            return False
        if is_unpacked_range(name, self._dtype, self._attributes):
            return True
        if self._dtype.kind == "f" or not any(isinstance(bound, float | np.floating) for bound in bounds):
            return False
        bounds, limits = [bound for bound in bounds if np.isfinite(bound)], np.iinfo(self.compared)
        if any(self._element(bound) is None for bound in bounds):
            return True
        if bounds and all(limits.min - 1 < self._packed(0, bound)[1] < limits.max + 1 for bound in bounds):
            raise self._refusal(name, "may bound the packed integers or the unpacked values", _WITHOUT_RANGE)
        return False

    def _packed(self, end: int, bound: Any) -> tuple[int, Any]:
        """Return which end of the elements an unpacked bound limits, and where."""
        packing = self.packing()
        factor, offset = float(packing.factor or 1), float(packing.offset or 0)
        side = end if factor > 0 else 1 - end
        # A value that was packed exactly at a bound may unpack a rounding error beyond it.
        slack = min(1e-6 * max(abs(float(bound)), abs(offset)) / abs(factor), 0.5)
        number = (float(bound) - offset) / factor + (slack if side else -slack)
        return side, number


def _width(item: Any) -> tuple[int, ...]:
    """Order types, and numbers by their types: integers by size, then floats by size."""
    dtype = item if isinstance(item, np.dtype) else np.asarray(item).dtype
    return (dtype.kind in "fc", dtype.itemsize) if dtype.kind in "iufc" else ()


def _is_real(item: Any) -> bool:
    return isinstance(item, int | float | np.integer | np.floating | np.bool)
