"""Applying encodings to blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..kernel._transfer import Unpacker
from ..selection.patterns import Indices, Pattern, fingerprint
from .encoding import Encoding
from .unpacking import make_unpacker

Mask: TypeAlias = bool | Literal["nan"]
NOT_A_TIME = np.iinfo(np.int64).min  # NaT. With mask="nan", it is what int64 holds where a time is missing


class Decoder(ABC):
    """Turns stored elements, one for one, into those that are masked. Its repr goes into dask names."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abstractmethod
    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Utf8(Decoder):
    """Fixed- or variable-length strings as `str`. Invalid UTF-8 is an error."""

    subject: str
    dtype = np.dtype(object)

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        items = stored.ravel().tolist()
        if stored.dtype.kind == "O":
            items = [item.encode("utf-8", "surrogateescape") for item in items]
        return self.decode(items).reshape(stored.shape)

    def decode(self, items: list[bytes]) -> NDArray[Any]:
        try:
            return np.array([item.decode() for item in items], object)
        except UnicodeDecodeError as error:
            raise RefusedError(
                f"{self.subject}: the string {error.object[:60]!r} is not valid UTF-8"
            ) from None


@dataclass(frozen=True, slots=True, eq=False)
class Conversion:
    """`encodings[i]` holds from `borders[i]` to `borders[i + 1]` along the stored `axis`.

    For points, which come in any order, `choices` has the number of each one's encoding instead.
    """

    dtype: np.dtype[Any]
    mask: Mask
    encodings: tuple[Encoding, ...]
    decoder: Decoder | None = None
    axis: int = 0
    borders: Indices | None = None
    subject: str = ""  # the dataset to name if a value does not fit `dtype`
    lossless: bool = False  # whether even rounding a value is an error
    choices: Indices | None = None

    @classmethod
    def unchanged(cls, dtype: np.dtype[Any]) -> Conversion:
        return cls(dtype, False, (Encoding(dtype),))

    @property
    def encoding(self) -> Encoding:
        return self.encodings[0]

    def unpacker(self, stored: np.dtype[Any]) -> Unpacker | None:
        """Return how the kernel converts elements as it places them, if it can."""
        if self.mask is True or self.decoder or len(self.encodings) > 1:
            return None
        return self._unpacker(self.encoding, stored)

    @property
    def token(self) -> str:
        changes = [None if table is None else fingerprint(table) for table in (self.borders, self.choices)]
        return f"{self.dtype!r}{self.mask}{self.encodings}{self.decoder}{self.axis}{changes}{self.lossless}"

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether stored elements of `dtype` are the result as they are."""
        if self.mask or self.decoder or self.dtype != dtype:
            return False
        return not any(encoding.scales for encoding in self.encodings)

    def at_points(self, axes: tuple[int, ...], coordinates: Indices) -> Conversion:
        """Return the conversion of points on these stored axes, whose own axes come first."""
        if self.choices is not None:
            raise ValueError("points of files that are packed differently cannot be picked from again")
        if self.borders is None:
            return replace(self, axis=0)
        if self.axis in axes:
            choices = self.borders.searchsorted(coordinates[axes.index(self.axis)], "right") - 1
            return replace(self, axis=0, borders=None, choices=choices)
        return replace(self, axis=self.axis - sum(axis < self.axis for axis in axes) + coordinates.ndim - 1)

    def unpackers(
        self, stored: np.dtype[Any], patterns: Sequence[Pattern]
    ) -> list[tuple[Unpacker, int, int]] | None:
        """Return how the kernel converts the elements at `patterns` as it places them, if it can.

        Each unpacker comes with the positions along `axis` at which it starts and stops.
        """
        if self.mask is True or self.decoder or self.choices is not None or not patterns:
            return None
        stretches = []
        for encoding, start, stop in self._stretches(patterns[self.axis]):
            if (unpacker := self._unpacker(encoding, stored)) is None:
                return None
            stretches.append((unpacker, start, stop))
        return stretches

    def apply(
        self, stored: NDArray[Any], patterns: Sequence[Pattern] = ()
    ) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
        """Convert the elements at `patterns`, which may be overwritten. Also return any mask."""
        if self.decoder:
            stored = self.decoder(stored)
        if len(self.encodings) == 1:
            return self._apply(self.encodings[0], stored)
        values = np.empty(stored.shape, self.dtype)
        mask = np.zeros(stored.shape, bool) if self.mask is True else None
        for encoding, key in self._keys(patterns):
            values[key], missing = self._apply(encoding, stored[key])
            if mask is not None and missing is not None:
                mask[key] = missing
        return values, mask

    def _stretches(self, pattern: Pattern) -> list[tuple[Encoding, int, int]]:
        if self.borders is None:
            return [(self.encodings[0], 0, pattern.length)]
        bounds = pattern.rank(self.borders)
        numbers = np.flatnonzero(np.diff(bounds)).tolist()
        return [(self.encodings[number], int(bounds[number]), int(bounds[number + 1])) for number in numbers]

    def _keys(self, patterns: Sequence[Pattern]) -> Iterator[tuple[Encoding, Any]]:
        """Yield each encoding with the index of its elements among those at `patterns`."""
        if self.choices is None:
            for encoding, start, stop in self._stretches(patterns[self.axis]):
                yield encoding, (*[slice(None)] * self.axis, slice(start, stop))
            return
        chosen = self.choices[np.ix_(*(pattern.listed() for pattern in patterns[: self.choices.ndim]))]
        for number in np.unique(chosen):
            yield self.encodings[number], chosen == number

    def _apply(
        self, encoding: Encoding, stored: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
        missing = encoding.missing(stored)
        # The kernel takes one pass where NumPy takes three, and has no branch for each missing element.
        if (encoding.scales or missing is not None) and (unpacker := self._unpacker(encoding, stored.dtype)):
            values = unpacker(stored)
            if not self.may_have_overflowed(stored.dtype, values):
                return values, missing if self.mask is True else None
        values = encoding.unpack(stored)
        if values.dtype != self.dtype:
            if missing is not None:
                values[missing] = "0" if values.dtype.kind in "OS" else 0  # a placeholder might not cast
            values = self._cast(values)
        # Beneath a mask too, since np.asarray and much of dask drop masks.
        if missing is not None and (self.mask == "nan" or self.dtype.kind in "fc"):
            np.putmask(values, missing, np.nan if self.dtype.kind in "fc" else NOT_A_TIME)
        return values, missing if self.mask is True else None

    def _unpacker(self, encoding: Encoding, stored: np.dtype[Any]) -> Unpacker | None:
        return None if self.lossless else make_unpacker(encoding, stored, self.dtype)

    def may_have_overflowed(self, stored: np.dtype[Any], values: NDArray[Any]) -> bool:
        """Tell whether the kernel may have made a double infinite, by casting it to a single."""
        return stored == "f8" and self.dtype == "f4" and bool(np.isinf(values).any())

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the values as `dtype`. They may be rounded, but not wrapped, cut or made infinite."""
        if np.can_cast(values.dtype, self.dtype):
            return values.astype(self.dtype)
        if values.dtype.kind == "c" and self.dtype.kind in "iuf":
            self._refuse(values, values.imag != 0)
            values = values.real
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(self.dtype)
        kind, numeric = self.dtype.kind, values.dtype.kind in "iufc"
        if self.lossless:
            self._refuse(values, cast != values)
        elif kind in "SU":
            self._refuse(values, cast != values.astype(kind))
        elif numeric and kind in "fc" and (infinite := np.isinf(cast)).any():
            self._refuse(values, infinite & np.isfinite(values))
        elif numeric and kind in "iu" and values.size:
            ends, limits = np.array([values.min(), values.max()]), np.iinfo(self.dtype)
            self._refuse(ends, np.array([not limits.min - 1 < end < limits.max + 1 for end in ends.tolist()]))
        elif self.dtype.names and values.dtype.names:
            for ours, theirs in zip(self.dtype.names, values.dtype.names, strict=True):
                replace(self, dtype=self.dtype[ours].base)._cast(values[theirs])
        return cast

    def _refuse(self, values: NDArray[Any], unfit: Any) -> None:
        if np.any(unfit):
            raise RefusedError(f"{self.subject}: the value {values[unfit][0]} does not fit {self.dtype}")

    def masked_array(self, values: NDArray[Any], mask: NDArray[np.bool] | None) -> NDArray[Any]:
        """Return a masked array whose `filled()` gives the first placeholder, where that is possible."""
        encoding = next((encoding for encoding in self.encodings if encoding.placeholders), self.encodings[0])
        as_stored = encoding.compared == self.dtype and not encoding.scales
        fill = encoding.placeholders[0] if as_stored and encoding.placeholders else None
        return np.ma.MaskedArray(values, np.ma.nomask if mask is None else mask, fill_value=fill)
