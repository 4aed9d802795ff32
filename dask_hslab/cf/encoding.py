"""What a dataset's attributes say about its elements: which are missing, and how they are packed.

This is the one decoder. `mask=True` heeds the valid range, and the xarray engine, like xarray, does not.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..manifest.types import encode, is_string, text_of
from .attributes import PLACEHOLDERS, SCALING, VALID_RANGE, items_of, text_in

_LOW, _HIGH = 0, 1
_ENDS = {"valid_range": (_LOW, _HIGH), "valid_min": (_LOW,), "valid_max": (_HIGH,)}  # that each one gives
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
    default = _NETCDF_FILL.get(dtype.str[1:])
    if default is None or dtype.metadata:
        return None
    return np.array(default, dtype)


def is_netcdf_fill(element: Any) -> bool:
    """Tell whether a NumPy scalar, or None, is netCDF's default fill value for its type."""
    if element is None:
        return False
    default = _NETCDF_FILL.get(element.dtype.str[1:])
    return default is not None and bool(element == element.dtype.type(default))


@dataclass(frozen=True, slots=True)
class Encoding:
    """Which elements are missing, and how the others become values.

    Elements are seen as `compared`, which differs from their type only under `_Unsigned`. Those that equal a
    placeholder, or lie outside `minimum` to `maximum`, are missing. A value is `element * factor + offset`,
    in the type `unpacked`. What does not apply is None.
    """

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

    @property
    def changes_numbers(self) -> bool:
        """Whether it scales, and by more than a factor of 1 and an offset of 0."""
        return self.factor not in (None, 1) or self.offset not in (None, 0)

    def without_nan(self) -> Encoding:
        """Leave out the placeholder NaN, for values in which NaN stands for missing anyway."""
        return replace(self, placeholders=tuple(value for value in self.placeholders if value == value))

    def missing(self, stored: NDArray[Any]) -> NDArray[np.bool] | None:
        """Return which elements are missing, or None if none is."""
        missing = None
        for hits in self._tests(self._as_compared(stored)):
            if missing is None:
                missing = np.asarray(hits)
            else:
                missing |= hits
        if missing is None or not missing.any():
            return None
        return missing

    def _tests(self, elements: NDArray[Any]) -> Iterator[NDArray[np.bool]]:
        """Yield which elements are missing for each of the possible reasons."""
        for placeholder in self.placeholders:
            if placeholder == placeholder:
                yield elements == placeholder
            else:  # NaN equals nothing
                yield np.not_equal(elements, elements)
        if self.minimum is not None:
            yield elements < self.minimum
        if self.maximum is not None:
            yield elements > self.maximum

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
        if stored.dtype == self.compared:
            return stored
        return stored.view(self.compared)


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
    reader = _EncodingReader(subject, dtype, attributes)
    encoding = reader.packing() if scale else Encoding(reader.compared)
    if placeholder is not None:
        return replace(encoding, placeholders=tuple(map(reader.given, items_of(placeholder))))
    if not mask:
        return encoding
    minimum = maximum = None
    if valid_range:
        minimum, maximum = reader.valid_range()
    return replace(encoding, placeholders=reader.placeholders(netcdf_fill), minimum=minimum, maximum=maximum)


def is_unpacked_range(name: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> bool:
    """As in netCDF-Java, a range is unpacked if it has the type of the scale, and that is wider than ours."""
    operands = [item for attribute in SCALING for item in items_of(attributes.get(attribute))]
    width = max(map(_width, operands), default=())
    return width > _width(dtype) and all(_width(item) == width for item in items_of(attributes[name]))


class _EncodingReader:
    """Reads the parts of an `Encoding` from attributes, as people really write them."""

    def __init__(self, subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> None:
        self._subject = subject
        self._dtype = dtype
        self._attributes = attributes
        self.compared = dtype
        if dtype.kind in "iu":
            kind = self._signedness()
            if kind != dtype.kind:
                self.compared = np.dtype(f"{kind}{dtype.itemsize}")

    def _refusal(self, name: str, cause: str, way_out: str = _WITHOUT_SCALING) -> RefusedError:
        value = self._attributes[name]
        return RefusedError(f"{self._subject}: the attribute {name}={value!r} {cause}; {way_out}")

    def _numbers(self, name: str, way_out: str = _WITHOUT_SCALING) -> list[Any]:
        """Return the items of an attribute, with text such as "-999.f, 0" parsed. "none" names no number."""
        if name not in self._attributes:
            return []
        numbers = []
        for item in map(text_of, items_of(self._attributes[name])):
            if not isinstance(item, str):
                numbers.append(item)
                continue
            for word in re.findall(r"[^\s,;()\[\]\0]+", item):
                try:
                    numbers.append(_parse_number(word))
                except ValueError:
                    if name in SCALING or re.search(r"\d", word):
                        raise self._refusal(name, "is not a number", way_out) from None
        return numbers

    def _signedness(self) -> str:
        """Return the kind, "i" or "u", that the integers are meant to have."""
        word = text_in(self._attributes, "_Unsigned").strip().lower()
        if word in ("true", "1"):
            return "u"
        if word in ("false", "0"):
            return "i"
        if word:
            raise self._refusal("_Unsigned", 'is neither "true" nor "false"')
        if self._has_unsigned_range():
            return "u"
        return self._dtype.kind

    def _has_unsigned_range(self) -> bool:
        """Before there was `_Unsigned`, netCDF said so by a valid range that only the unsigned type holds."""
        bounds = []
        for name in VALID_RANGE:
            if name in self._attributes and not is_unpacked_range(name, self._dtype, self._attributes):
                bounds += items_of(self._attributes[name])
        if len(bounds) < 2 or not all(isinstance(bound, np.integer) for bound in bounds):
            return False
        uses_top_bit = int(max(bounds)).bit_length() == 8 * self._dtype.itemsize
        return uses_top_bit and bool(min(bounds) >= 0)

    def packing(self) -> Encoding:
        """Return the encoding that unpacks, and has nothing missing."""
        factor = self._operand("scale_factor")
        offset = self._operand("add_offset")
        if factor is None and offset is None:
            return Encoding(self.compared, unpacked=self.compared)
        return Encoding(
            self.compared, unpacked=self._unpacked_type(factor, offset), factor=factor, offset=offset
        )

    def _unpacked_type(self, factor: Any, offset: Any) -> np.dtype[Any]:
        """xarray's choice: float32 if the attributes are float32, unless that is known to lose digits."""
        is_single = isinstance(factor, np.float32)
        if offset is not None:
            is_wide_integer = self._dtype.kind in "iu" and self._dtype.itemsize == 4
            is_single = is_single and isinstance(offset, np.float32) and not is_wide_integer
        real = np.dtype("f4" if is_single else "f8")
        if self._dtype.kind == "c":
            return np.result_type(real, self._dtype)
        return real

    def _operand(self, name: str) -> Any:
        """Return the scale factor or the offset, or None if it is not given."""
        if is_string(self._dtype):
            return None
        numbers = self._numbers(name)
        if not numbers:
            return None
        if len(numbers) > 1 or not _is_real(numbers[0]) or self._dtype.kind not in "biufc":
            raise self._refusal(name, f"is not one number that applies to {self._dtype}")
        return numbers[0]

    def placeholders(self, netcdf_fill: bool) -> tuple[Any, ...]:
        """Return the elements that stand for missing, each once."""
        items = []
        for name in PLACEHOLDERS:
            if self._dtype.kind in "biufc":
                items += self._numbers(name)
            else:
                items += items_of(self._attributes.get(name))
        if netcdf_fill and self._takes_default_fill():
            items.append(_NETCDF_FILL.get(self._dtype.str[1:]))

        distinct = {}  # by their text, since NaN does not equal itself
        for element in map(self._element, items):
            if element is not None:
                distinct[repr(element)] = element
        return tuple(distinct.values())

    def _takes_default_fill(self) -> bool:
        if "_FillValue" in self._attributes or self._dtype.itemsize <= 1:
            return False
        # The default of a signed type would lie amid the values of the unsigned one.
        return self._dtype == self.compared

    def given(self, item: Any) -> Any:
        """Return a user's placeholder as an element."""
        element = self._element(item)
        if element is None or (self._dtype.kind in "fc" and np.isinf(element) and abs(item) != math.inf):
            raise ValueError(f"{self._subject}: its type, {self.compared}, cannot hold placeholder={item!r}")
        return element

    def _element(self, item: Any) -> Any:
        """Return the element that equals `item`, or None if the type has none."""
        dtype = self.compared
        if dtype.kind in "SUO":
            return _text_element(item, dtype)
        if dtype.kind in "VMm":
            if hasattr(item, "dtype") and np.can_cast(item.dtype, dtype, "equiv"):
                return item
            return None
        if not (_is_real(item) or (dtype.kind == "c" and isinstance(item, complex | np.complexfloating))):
            return None
        if dtype.kind in "fc":
            with np.errstate(over="ignore"):
                return dtype.type(item)
        return self._whole_element(item)

    def _whole_element(self, number: Any) -> Any:
        if not (isinstance(number, int) or (np.isfinite(number) and number == int(number))):
            return None
        if self.compared.kind == "b":
            return np.bool(number) if number in (0, 1) else None
        # Under `_Unsigned`, an attribute may be written with either sign.
        for holder in self.compared, self._dtype:
            limits = np.iinfo(holder)
            if limits.min <= int(number) <= limits.max:
                return np.array(int(number), holder).view(self.compared)[()]
        return None

    def valid_range(self) -> tuple[Any, Any]:
        """Return the least and the greatest valid element. Either is None if it rules out nothing."""
        if self.compared.kind not in "iuf":
            return None, None
        least, greatest = limits_of(self.compared)
        low, high = least, greatest
        for name in VALID_RANGE:
            for end, bound in self._bounds(name):
                # A bound that is NaN changes neither.
                if end == _LOW:
                    low = max(low, bound)
                else:
                    high = min(high, bound)
            if low > high:
                raise self._refusal(name, "leaves no valid value", _WITHOUT_RANGE)
        if self.compared.kind != "f":
            low, high = math.ceil(low), math.floor(high)
        minimum = None if low == least else self._element(low)
        maximum = None if high == greatest else self._element(high)
        return minimum, maximum

    def _bounds(self, name: str) -> Iterator[tuple[int, float]]:
        """Yield each end of the elements that an attribute limits, and where."""
        bounds = self._numbers(name, _WITHOUT_RANGE)
        if not bounds:
            return
        if len(bounds) != len(_ENDS[name]) or not all(map(_is_real, bounds)):
            raise self._refusal(name, f"does not bound {self._dtype}", _WITHOUT_RANGE)
        is_unpacked = self._is_unpacked(name, bounds)
        for end, bound in zip(_ENDS[name], bounds, strict=True):
            if is_unpacked:
                yield self._packed(end, bound)
                continue
            element = self._element(bound)  # rounded to a float's type, or seen as unsigned
            if element is not None:
                bound = element
            if isinstance(bound, np.generic):
                bound = bound.item()
            yield end, bound

    def _is_unpacked(self, name: str, bounds: list[Any]) -> bool:
        """Tell whether bounds are in unpacked units. Floats that bound packed integers may be in either."""
        if not self.packing().changes_numbers:
            return False
        if is_unpacked_range(name, self._dtype, self._attributes):
            return True
        if self._dtype.kind == "f" or not any(isinstance(bound, float | np.floating) for bound in bounds):
            return False
        finite = [bound for bound in bounds if np.isfinite(bound)]
        if any(self._element(bound) is None for bound in finite):
            return True
        if finite and all(map(self._could_be_unpacked, finite)):
            raise self._refusal(name, "may bound the packed integers or the unpacked values", _WITHOUT_RANGE)
        return False

    def _could_be_unpacked(self, bound: Any) -> bool:
        least, greatest = limits_of(self.compared)
        _, packed = self._packed(_LOW, bound)
        return least - 1 < packed < greatest + 1

    def _packed(self, end: int, bound: Any) -> tuple[int, float]:
        """Return which end of the elements an unpacked bound limits, and where."""
        packing = self.packing()
        factor = float(packing.factor or 1)
        offset = float(packing.offset or 0)
        if not factor > 0:
            end = _HIGH if end == _LOW else _LOW
        number = (float(bound) - offset) / factor
        # A value that was packed exactly at a bound may unpack a rounding error beyond it.
        slack = min(1e-6 * max(abs(float(bound)), abs(offset)) / abs(factor), 0.5)
        if end == _LOW:
            return end, number - slack
        return end, number + slack


def limits_of(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the least and the greatest number of a type of integers or floats."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def _parse_number(word: str) -> int | np.float64:
    word = re.sub(r"(?<=[\d.])[bsfdBSLFD]$", "", word)  # CDL's marks of a type
    if re.fullmatch(r"[+-]?\d+", word):
        return int(word)
    return np.float64(word)


def _text_element(item: Any, dtype: np.dtype[Any]) -> Any:
    """Return text as an element of a type of strings, or None if it is not one."""
    if not isinstance(item, str | bytes) or (dtype.metadata and not is_string(dtype)):
        return None
    text = text_of(item)
    stored = encode(text)
    if dtype.kind != "S":
        return text
    if len(stored) > dtype.itemsize:
        return None
    return stored


def _width(item: Any) -> tuple[int, ...]:
    """Order types, and numbers by their types: integers by size, then floats by size."""
    dtype = item if isinstance(item, np.dtype) else np.asarray(item).dtype
    if dtype.kind not in "iufc":
        return ()
    return dtype.kind in "fc", dtype.itemsize


def _is_real(item: Any) -> bool:
    return isinstance(item, int | float | np.integer | np.floating | np.bool)
