"""Turning values into stored elements. A cast wraps and rounds in silence, so each is checked first."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .encoding import read_encoding

_NOT_A_TIME = np.iinfo(np.int64).min
_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1, "milliseconds": 1e-3}
_TIME_TOLERANCE = 1e-3  # seconds


@dataclass(frozen=True)
class Packing:
    """How values are stored as `dtype`. `fills` are the elements that mean "missing"; the first is written.

    A stored element stands for `element * factor + offset`, in `time_units` if it is a time.
    """

    subject: str
    dtype: np.dtype[Any]
    fills: tuple[Any, ...] = ()
    factor: Any = None
    offset: Any = None
    time_units: str | None = None
    stored_as: np.dtype[Any] | None = None  # under `_Unsigned`, the type in the file

    @property
    def scales(self) -> bool:
        return self.factor is not None or self.offset is not None

    def pack(self, values: Any) -> NDArray[Any]:
        """Return the elements to store, or raise for a value that would not read back."""
        stored = self._pack(values)
        return stored if self.stored_as is None else stored.astype(self.stored_as)

    def _pack(self, values: Any) -> NDArray[Any]:
        mask = np.ma.getmask(values) if np.ma.is_masked(values) else None
        values = np.asarray(np.ma.getdata(values))
        if mask is None:
            return self._cast(values)
        if not self.fills:
            raise ValueError(f"{self.subject}: some values are masked, and there is no fill value for them")
        stored = np.full(values.shape, self.fills[0], self.dtype)
        stored[~mask] = self._cast(values[~mask])
        return stored

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.offset is not None:
            values = np.asarray(values - np.float64(self.offset))
        if self.factor is not None:
            values = np.asarray(values / np.float64(self.factor))
        return self.store(values)

    def store(self, scaled: NDArray[Any]) -> NDArray[Any]:
        """Like `pack`, for values that are scaled already and have no mask."""
        values = np.asarray(self.check(scaled))
        if values.dtype.kind == "f" and self.dtype.kind in "iu":
            missing = np.isnan(values)
            stored = np.where(missing, 0, np.rint(values)).astype(self.dtype)
            if self.fills:
                stored[missing] = self.fills[0]
            return stored
        if self.dtype.kind == "O":
            return values.astype(object, copy=False)
        if self.dtype.kind == "S":
            values = _as_bytes(values)
        return values if np.can_cast(values.dtype, self.dtype, "equiv") else values.astype(self.dtype)

    def check(self, scaled: NDArray[Any]) -> NDArray[Any]:
        """Raise unless the type holds every one of these values, which are scaled already. Return them."""
        values = np.ma.compressed(scaled) if np.ma.isMaskedArray(scaled) else np.asarray(scaled)
        check_kinds(self.subject, values.dtype, self.dtype)
        if self.time_units and values.dtype == np.int64 and (self.fills or self.dtype == np.int64):
            values = values[values != _NOT_A_TIME]
        if values.size == 0 or (values.dtype == self.dtype and not self._comparable_fills):
            return scaled
        if self.dtype.kind in "biu":
            self._check_integers(values)
        elif self.dtype.kind in "fc":
            self._check_floats(values)
        elif self.dtype.names:
            for name in self.dtype.names:
                replace(self, dtype=self.dtype[name].base, fills=()).check(values[name])
        else:
            self._check_text(values)
        return scaled

    @property
    def _comparable_fills(self) -> list[Any]:
        return [fill for fill in self.fills if fill == fill]

    def _check_integers(self, values: NDArray[Any]) -> None:
        fractional = values.dtype.kind == "f"
        if fractional and not self.fills:
            self._refuse(values, np.isnan(values), f"is missing, and {self.dtype} has no fill value here")
        # The two ends settle most questions without another pass over the values.
        ends = np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)])
        if np.isnan(ends[0]):
            return
        self._refuse(ends, np.isinf(ends), f"does not fit {self.dtype}")
        low, high = (round(float(end)) if fractional else int(end) for end in ends)
        least, most = (
            (0, 1) if self.dtype.kind == "b" else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )
        if low < least or high > most:
            holds = f"which holds {self._shown(least)} to {self._shown(most)} here"
            self._refuse(ends, np.array([low < least, high > most]), f"does not fit {self.dtype}, {holds}")
        if fractional and not self.scales:
            cause = f"is not whole, as {self.dtype} needs; round it, or pack it with a scale_factor"
            fractions = np.abs(values - np.rint(values)) > 0
            self._refuse(values, fractions, "is finer than the units" if self.time_units else cause)
        for fill in self._comparable_fills:
            if low <= int(fill) <= high:
                self._refuse_fill(values, (np.rint(values) if fractional else values) == fill, fill)

    def _check_floats(self, values: NDArray[Any]) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            stored = values.astype(self.dtype, copy=False)
            if values.dtype.kind in "iu":
                changed = stored.real.astype(values.dtype) != values
                self._refuse(values, changed, f"has more digits than {self.dtype} holds")
            elif not np.can_cast(values.dtype, self.dtype):
                if (infinite := np.isinf(stored)).any():
                    self._refuse(values, infinite & np.isfinite(values), f"does not fit {self.dtype}")
                if self.time_units and not self.scales:
                    seconds = np.abs(stored - values) * _SECONDS.get(self.time_units.split()[0].lower(), 0)
                    self._refuse(
                        values, seconds > _TIME_TOLERANCE, f"has more digits than {self.dtype} holds"
                    )
        for fill in self._comparable_fills:
            self._refuse_fill(values, stored == self.dtype.type(fill), fill)

    def _check_text(self, values: NDArray[Any]) -> None:
        if self.dtype.kind == "S":
            values = _as_bytes(values)
            too_long = np.strings.str_len(values) > self.dtype.itemsize
            self._refuse(values, too_long, f"is longer than {self.dtype.itemsize} bytes")
        for fill in self._comparable_fills:
            self._refuse_fill(values, values == fill, fill)

    def _refuse_fill(self, values: NDArray[Any], hits: Any, fill: Any) -> None:
        self._refuse(values, hits, f"would be stored as the fill value {fill!s}, and read back as missing")

    def _refuse(self, values: NDArray[Any], hits: Any, cause: str) -> None:
        if np.any(hits):
            value = self._shown(values.flat[int(np.argmax(hits))])
            raise ValueError(f"{self.subject}: the value {value} {cause}")

    def _shown(self, element: Any) -> str:
        """Return the value that a scaled element stands for, as the user knows it."""
        if self.scales:
            factor = 1 if self.factor is None else float(self.factor)
            element = f"{float(element) * factor + float(self.offset or 0):.7g}"
        elif isinstance(element, str | bytes):
            element = repr(element[:60])
        return f"{element!s} {self.time_units}" if self.time_units else str(element)


def _as_bytes(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "S":
        return values
    items = [
        item.encode("utf-8", "surrogateescape") if isinstance(item, str) else item for item in values.flat
    ]
    return np.array(items, "S").reshape(values.shape)


def check_kinds(subject: str, given: np.dtype[Any], stored: np.dtype[Any]) -> None:
    """Raise unless values of one type can be stored as the other, if they are small enough."""
    sources = {"b": "biuf", "i": "biuf", "u": "biuf", "f": "biuf", "c": "biufc", "S": "SUTO", "O": "SUTO"}
    if stored.names:
        possible = given.names == stored.names
    else:
        possible = given.kind in sources.get(stored.kind, "") or np.can_cast(given, stored, "equiv")
    if not possible:
        raise TypeError(f"{subject}: values of type {given} cannot be stored as {stored}")


def fill_element(subject: str, fill: Any, dtype: np.dtype[Any]) -> Any:
    """Return a fill value as an element of `dtype`, which must hold it."""
    values = np.asarray(fill).reshape(-1)
    if values.size != 1:
        raise ValueError(f"{subject}: the fill value {fill!r} is not one value")
    if dtype.kind in "iu" and values.dtype.kind == "f" and math.isnan(values[0]):
        raise ValueError(f"{subject}: the fill value of {dtype} cannot be NaN")
    return Packing(f"the fill value of {subject}", dtype).pack(values)[0]


def fill_for_masked(subject: str, masked: Any, dtype: np.dtype[Any]) -> Any:
    """Return the fill value that a masked array was given, or else one that data is unlikely to hold."""
    if dtype.kind == "b" or dtype.names:
        raise TypeError(f"{subject}: masked values of type {dtype} have no fill value; convert or fill them")
    given = masked.fill_value
    # NumPy's own choice wraps round in small types.
    with np.errstate(over="ignore"):
        usual = np.array(np.ma.default_fill_value(masked))
        if masked.dtype == dtype and given not in (usual, usual.astype(dtype)):
            return given
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    if dtype.kind in "fc":
        return np.finfo(dtype).min
    return "N/A"[: dtype.itemsize]


def packing_of(subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], like: Any) -> Packing:
    """Return how values like the array `like` join a dataset. Those of its own type are taken as stored."""
    own_type = np.can_cast(like.dtype, dtype, "equiv")
    if own_type and not np.ma.isMaskedArray(like):
        return Packing(subject, dtype)
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    encoding = read_encoding(subject, native, attributes)
    if own_type:
        return Packing(
            subject, dtype, tuple(np.array(fill).astype(dtype)[()] for fill in encoding.placeholders)
        )
    if like.dtype.kind != "f" and (encoding.factor is not None or encoding.offset is not None):
        raise TypeError(
            f"{subject}: the dataset is packed, and values of type {like.dtype} may or may not be; "
            f"give them as {dtype} to store them as they are, or as floats to have them packed"
        )
    stored_as = None if encoding.compared == native else dtype
    return Packing(
        subject, encoding.compared, encoding.placeholders, encoding.factor, encoding.offset, None, stored_as
    )
