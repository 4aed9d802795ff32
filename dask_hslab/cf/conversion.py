"""Applying encodings to blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from ..kernel._transfer import Unpacker
from .encoding import Encoding, limits_of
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
    """From a source's elements to values of `dtype`.

    Where joined files differ, each is converted on its own, and those encodings were already `applied`.
    """

    dtype: np.dtype[Any]
    mask: Mask
    encoding: Encoding
    decoder: Decoder | None = None
    subject: str = ""  # the dataset to name if a value does not fit `dtype`
    lossless: bool = False  # whether even rounding a value is an error
    applied: tuple[Encoding, ...] = ()

    @classmethod
    def unchanged(cls, dtype: np.dtype[Any]) -> Conversion:
        return cls(dtype, False, Encoding(dtype))

    @classmethod
    def after(cls, conversions: Sequence[Conversion]) -> Conversion:
        """Return the conversion of what these have made: values, or with a mask `paired` elements."""
        first = conversions[0]
        applied = tuple(conversion.encoding for conversion in conversions)
        return cls(first.dtype, first.mask, Encoding(first.dtype), subject=first.subject, applied=applied)

    @property
    def paired(self) -> np.dtype[Any]:
        """The type that carries a value and its mask as one element."""
        return np.dtype([("value", self.dtype), ("missing", bool)])

    @property
    def encodings(self) -> tuple[Encoding, ...]:
        """All that lie between the files and the values."""
        return self.applied or (self.encoding,)

    @property
    def token(self) -> str:
        return f"{self.dtype!r}{self.mask}{self.encoding}{self.decoder}{self.lossless}"

    def keeps(self, dtype: np.dtype[Any]) -> bool:
        """Tell whether elements of `dtype` are the result as they are."""
        if self.applied:
            return self.mask is not True
        return not (self.mask or self.decoder or self.encoding.scales) and self.dtype == dtype

    def unpacker(self, stored: np.dtype[Any]) -> Unpacker | None:
        """Return how the kernel converts elements as it places them, if it can."""
        if self.mask is True or self.decoder or self.applied:
            return None
        return self._unpacker(stored)

    def apply(self, stored: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
        """Convert elements, which may be overwritten. Also return any mask."""
        if self.applied and self.mask is True:
            return stored["value"].copy(), stored["missing"].copy()
        if self.decoder:
            stored = self.decoder(stored)
        missing = self.encoding.missing(stored)
        mask = missing if self.mask is True else None
        # The kernel takes one pass where NumPy takes three, and has no branch for each missing element.
        if self.encoding.scales or missing is not None:
            unpacker = self._unpacker(stored.dtype)
            if unpacker:
                values = unpacker(stored)
                if not self.may_have_overflowed(stored.dtype, values):
                    return values, mask
        return self._by_numpy(stored, missing), mask

    def _by_numpy(self, stored: NDArray[Any], missing: NDArray[np.bool] | None) -> NDArray[Any]:
        values = self.encoding.unpack(stored)
        if values.dtype != self.dtype:
            if missing is not None:
                values[missing] = "0" if values.dtype.kind in "OS" else 0  # a placeholder might not cast
            values = self._cast(values)
        if missing is None:
            return values
        if self.dtype.kind in "fc":  # beneath a mask too, since np.asarray and much of dask drop masks
            np.putmask(values, missing, np.nan)
        elif self.mask == "nan":
            np.putmask(values, missing, NOT_A_TIME)
        return values

    def _unpacker(self, stored: np.dtype[Any]) -> Unpacker | None:
        if self.lossless:
            return None
        return make_unpacker(self.encoding, stored, self.dtype)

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
        kind = self.dtype.kind
        numeric = values.dtype.kind in "iufc"
        if self.lossless:
            self._refuse(values, cast != values)
        elif kind in "SU":
            self._refuse(values, cast != values.astype(kind))
        elif numeric and kind in "fc":
            infinite = np.isinf(cast)
            if infinite.any():
                self._refuse(values, infinite & np.isfinite(values))
        elif numeric and kind in "iu" and values.size:
            least, greatest = limits_of(self.dtype)
            ends = np.array([values.min(), values.max()])
            self._refuse(ends, np.array([not least - 1 < end < greatest + 1 for end in ends.tolist()]))
        elif self.dtype.names and values.dtype.names:
            for ours, theirs in zip(self.dtype.names, values.dtype.names, strict=True):
                replace(self, dtype=self.dtype[ours].base)._cast(values[theirs])
        return cast

    def _refuse(self, values: NDArray[Any], unfit: Any) -> None:
        if np.any(unfit):
            raise RefusedError(f"{self.subject}: the value {values[unfit][0]} does not fit {self.dtype}")

    def masked_array(self, values: NDArray[Any], mask: NDArray[np.bool] | None) -> NDArray[Any]:
        """Return a masked array whose `filled()` gives the first placeholder, where that is possible."""
        fill = None
        encoding = next((encoding for encoding in self.encodings if encoding.placeholders), None)
        if encoding and encoding.compared == self.dtype and not encoding.scales:
            fill = encoding.placeholders[0]
        return np.ma.MaskedArray(values, np.ma.nomask if mask is None else mask, fill_value=fill)
