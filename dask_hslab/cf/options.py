"""From the user's options and a dataset's attributes to one conversion."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..manifest.types import is_text, native
from .attributes import PACKING, PLACEHOLDERS, SCALING, VALID_RANGE
from .conversion import Conversion, Decoder, Mask, Utf8
from .encoding import Encoding, read_encoding


class Member(NamedTuple):
    """A dataset, as far as its conversion depends on it."""

    subject: str
    attributes: Mapping[str, Any]
    netcdf_fill: bool  # whether netCDF's default fill value marks missing elements


@dataclass(frozen=True)
class ValueOptions:
    """The arguments of `open_array` that decide values, and a format's own decoding."""

    mask: Mask | None = None  # None leaves it to `placeholder` and `scale`
    placeholder: Any = None
    scale: bool = False
    dtype: DTypeLike | None = None
    decoder: Decoder | None = None
    lossless: bool = False

    def __post_init__(self) -> None:
        is_nan = isinstance(self.mask, str) and self.mask == "nan"
        if not (is_nan or isinstance(self.mask, bool | np.bool | None)):
            raise ValueError(
                f'mask is True, False or "nan", not {self.mask!r}; a value to mask is a placeholder'
            )
        if not isinstance(self.scale, bool | np.bool):
            raise ValueError(f"scale is True or False, not {self.scale!r}")

    @property
    def relied_on(self) -> tuple[str, ...]:
        """The attributes that decide values under these options."""
        masks = self.scale if self.mask is None else self.mask
        if masks and self.placeholder is None:
            return *PLACEHOLDERS, *VALID_RANGE, *PACKING
        if self.scale:
            return PACKING
        if self.placeholder is not None:
            return ("_Unsigned",)
        return ()

    def conversion(self, stored: np.dtype[Any], member: Member) -> Conversion:
        """Return how to make values of a dataset whose elements are of the type `stored`."""
        subject = member.subject
        mask = self._mask_for(stored, member)
        wanted = None if self.dtype is None else native(np.dtype(self.dtype))
        decoder = self.decoder
        if wanted is not None and wanted.kind in "UT" and not decoder:
            if stored.kind != "S" and not is_text(stored):
                raise ValueError(f"{subject}: dtype=str decodes strings, and this dataset holds {stored}")
            decoder = Utf8(subject)
        if wanted is not None and wanted.kind == "U" and wanted.itemsize == 0:
            wanted = None
        decoded = decoder.dtype if decoder else stored
        encoding = read_encoding(
            subject,
            decoded,
            member.attributes,
            mask=bool(mask),
            scale=self.scale,
            placeholder=self.placeholder,
            netcdf_fill=member.netcdf_fill,
        )
        dtype = _result_dtype(subject, decoded, encoding, wanted, mask)
        return Conversion(dtype, mask, encoding, decoder, subject, self.lossless)

    def _mask_for(self, stored: np.dtype[Any], member: Member) -> Mask:
        """An unpacked fill value would pass for data, so `scale` alone gives NaN for it."""
        if self.mask == "nan":
            return "nan"
        if self.mask or self.placeholder is not None:
            return True
        if self.mask is not None or not self.scale or stored.kind not in "iufc":
            return False
        names = (*SCALING, *PLACEHOLDERS, *VALID_RANGE)
        if stored.kind in "iu" and not any(name in member.attributes for name in names):
            return False  # plain integers stay exact
        if self.dtype is not None and np.dtype(self.dtype).kind not in "fc":
            raise ValueError(
                f"{member.subject}: scale=True gives NaN for what is missing, which "
                f"{np.dtype(self.dtype)} cannot hold; add mask=True, or mask=False if nothing is missing"
            )
        return "nan"


def _result_dtype(
    subject: str,
    stored: np.dtype[Any],
    encoding: Encoding,
    wanted: np.dtype[Any] | None,
    mask: Mask,
) -> np.dtype[Any]:
    dtype = stored
    if encoding.unpacked is not None and encoding.unpacked != stored:
        dtype = encoding.unpacked
    if mask == "nan" and dtype.kind not in "biufc":
        raise ValueError(
            f'{subject}: mask="nan" is for numbers, and this dataset holds {dtype}; use mask=True'
        )
    if wanted is None:
        if mask == "nan" and dtype.kind in "biu":
            return np.result_type(dtype, np.float32)
        return dtype
    if mask == "nan" and wanted.kind not in "fc":
        raise ValueError(f'{subject}: mask="nan" needs a floating dtype, not {wanted}')
    if wanted.itemsize == 0 or wanted.shape or not np.can_cast(dtype, wanted, "unsafe"):
        raise ValueError(f"{subject}: {dtype} cannot be cast to dtype={wanted}")
    return wanted
