"""What a dataset's attributes say about its elements: which are missing, and how they are packed."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import warn
from ..model.types import is_null, text_of, variable_item

PLACEHOLDERS = ("_FillValue", "missing_value", "missing-value-placeholder")
BOUNDS = ("valid_range", "valid_min", "valid_max")
PACKING = ("_Unsigned", "scale_factor", "add_offset")

# What netCDF writes where nothing was written. It has none that counts for one-byte types.
_NETCDF_FILL = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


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
            self._compared = self._use("_Unsigned", self._signedness) or self._dtype
        fields: dict[str, Any] = self._packing() if scale else {}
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

    def _packing(self) -> dict[str, Any]:
        factor, offset = self._use("scale_factor", self._number), self._use("add_offset", self._number)
        if factor is None and offset is None:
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
        default = _NETCDF_FILL.get(self._dtype.str[1:])
        if netcdf_fill and default is not None and "_FillValue" not in self._attributes:
            found += self._placeholders(default)
        low, high = self._use("valid_range", lambda value: self._bounds(value, (math.ceil, math.floor))) or (
            None,
            None,
        )
        lows = low, *(self._use("valid_min", lambda value: self._bounds(value, (math.ceil,))) or ())
        highs = high, *(self._use("valid_max", lambda value: self._bounds(value, (math.floor,))) or ())
        return {
            "placeholders": tuple({repr(value): value for value in found}.values()),
            "minimum": max((bound for bound in lows if bound is not None), default=None),
            "maximum": min((bound for bound in highs if bound is not None), default=None),
        }

    def _placeholders(self, value: Any) -> list[Any]:
        return [element for item in _items(value) if (element := self._element(item)) is not None]

    def _bounds(self, value: Any, roundings: tuple[Any, ...]) -> list[Any]:
        items = _items(value)
        if len(items) != len(roundings) or not all(map(_is_real, items)) or self._dtype.kind not in "iuf":
            raise _Unusable(f"does not bound {self._dtype}")
        if self._dtype.kind != "f" and any(isinstance(item, float | np.floating) for item in items):
            if "scale_factor" in self._attributes or "add_offset" in self._attributes:
                if any(np.isfinite(item) and self._element(item) is None for item in items):
                    raise _Unusable("is in unpacked units, not those of the stored integers")
                warn(
                    f"{self._subject}: the valid range {value!r} is applied to the packed integers, though "
                    "as floats it may be meant for unpacked values; placeholder= masks without it"
                )
            items = [
                rounding(item) if np.isfinite(item) else item
                for rounding, item in zip(roundings, items, strict=True)
            ]
        bounds: list[Any] = [self._element(item) if item == item else None for item in items]
        if len(bounds) == 2 and None not in bounds and bounds[0] > bounds[1]:
            raise _Unusable("is an empty range")
        return bounds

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


def _items(value: Any) -> list[Any]:
    if is_null(value):
        return [b""] if value.dtype.kind == "S" else []
    if isinstance(value, np.ndarray):
        return list(value.flat)
    # Not through one array, in which a large integer beside a float would be rounded.
    return list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]


def _is_real(item: Any) -> bool:
    return isinstance(item, int | float | np.integer | np.floating | np.bool)
