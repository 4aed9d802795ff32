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
    lossless_for: str | None = None  # the dataset to name, if a cast that changes a value is an error
    choices: Indices | None = None

    @property
    def token(self) -> str:
        changes = [None if table is None else fingerprint(table) for table in (self.borders, self.choices)]
        return (
            f"{self.dtype!r}{self.mask}{self.encodings}{self.decoder}{self.axis}{changes}{self.lossless_for}"
        )

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether stored elements of `dtype` are the result as they are."""
        if self.mask or self.decoder or self.dtype != dtype:
            return False
        return all(encoding.factor is None and encoding.offset is None for encoding in self.encodings)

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
        if self.mask is True or self.decoder or self.lossless_for or self.choices is not None or not patterns:
            return None
        stretches = []
        for encoding, start, stop in self._stretches(patterns[self.axis]):
            if (unpacker := make_unpacker(encoding, stored, self.dtype)) is None:
                return None
            stretches.append((unpacker, start, stop))
        return stretches

    def apply(
        self, stored: NDArray[Any], patterns: Sequence[Pattern]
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
        values = _unpacked(encoding, stored)
        if values.dtype != self.dtype:
            if missing is not None:
                values[missing] = "0" if values.dtype.kind in "OS" else 0  # a placeholder might not cast
            values = self._cast(values)
        if self.mask == "nan" and missing is not None:
            np.putmask(values, missing, np.nan)
            return values, None
        return values, missing

    def _cast(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.lossless_for is None or np.can_cast(values.dtype, self.dtype):
            return values.astype(self.dtype)
        with np.errstate(invalid="ignore"):
            cast = values.astype(self.dtype)
        if (changed := np.asarray(cast != values)).any():
            raise RefusedError(
                f"{self.lossless_for}: the value {values[changed][0]} does not fit {self.dtype}"
            )
        return cast

    def masked_array(self, values: NDArray[Any], mask: NDArray[np.bool] | None) -> NDArray[Any]:
        """Return a masked array whose `filled()` gives the first placeholder, where that is possible."""
        encoding = next((encoding for encoding in self.encodings if encoding.placeholders), self.encodings[0])
        as_stored = encoding.compared == self.dtype and encoding.factor is encoding.offset is None
        fill = encoding.placeholders[0] if as_stored and encoding.placeholders else None
        return np.ma.MaskedArray(values, np.ma.nomask if mask is None else mask, fill_value=fill)


def _unpacked(encoding: Encoding, stored: NDArray[Any]) -> NDArray[Any]:
    """Unpack every element, missing or not. The kernel takes one pass where NumPy takes three."""
    if encoding.unpacked is not None and (encoding.factor is not None or encoding.offset is not None):
        unmasked = replace(encoding, placeholders=(), minimum=None, maximum=None)
        if unpacker := make_unpacker(unmasked, stored.dtype, encoding.unpacked):
            return unpacker(stored)
    return encoding.unpack(stored)
