"""From the user's options and each file's attributes to one conversion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..manifest.types import is_text, native, text_of
from .attributes import KINDS, PACKING, PLACEHOLDERS, SCALING, VALID_RANGE, Kind, differing, items_of
from .conversion import Conversion, Decoder, Mask, Utf8
from .encoding import Encoding, read_encoding

# Those that decide what the elements of a dataset mean.
ATTRIBUTES = frozenset(
    (*PLACEHOLDERS, *VALID_RANGE, *PACKING, *(name for name, kind in KINDS.items() if kind is Kind.MEANING))
)


class Member(NamedTuple):
    """One of the datasets that an array joins: `length` of them along the joined axis."""

    subject: str
    attributes: Mapping[str, Any]
    netcdf_fill: bool  # whether netCDF's default fill value marks missing elements
    length: int = 1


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
        return PACKING if self.scale else ("_Unsigned",) * (self.placeholder is not None)

    def conversion(self, stored: np.dtype[Any], members: Sequence[Member], axis: int = 0) -> Conversion:
        subject = members[0].subject
        mask = self._mask_for(stored, members)
        wanted = None if self.dtype is None else native(np.dtype(self.dtype))
        decoder = self.decoder
        if wanted is not None and wanted.kind in "UT" and not decoder:
            if stored.kind != "S" and not is_text(stored):
                raise ValueError(f"{subject}: dtype=str decodes strings, and this dataset holds {stored}")
            decoder = Utf8(subject)
        if wanted is not None and wanted.kind == "U" and wanted.itemsize == 0:
            wanted = None
        encodings, borders = self._encodings(decoder.dtype if decoder else stored, members, bool(mask))
        dtype = _result_dtype(subject, decoder.dtype if decoder else stored, encodings, wanted, mask)
        where_they_change = np.array(borders) if len(encodings) > 1 else None
        return Conversion(
            dtype, mask, tuple(encodings), decoder, axis, where_they_change, subject, self.lossless
        )

    def _mask_for(self, stored: np.dtype[Any], members: Sequence[Member]) -> Mask:
        """An unpacked fill value would pass for data, so `scale` alone gives NaN for it."""
        if self.mask == "nan":
            return "nan"
        if self.mask or self.placeholder is not None:
            return True
        if self.mask is not None or not self.scale or stored.kind not in "iufc":
            return False
        names = (*SCALING, *PLACEHOLDERS, *VALID_RANGE)
        if stored.kind in "iu" and not any(name in member.attributes for member in members for name in names):
            return False  # plain integers stay exact
        if self.dtype is not None and np.dtype(self.dtype).kind not in "fc":
            raise ValueError(
                f"{members[0].subject}: scale=True gives NaN for what is missing, which "
                f"{np.dtype(self.dtype)} cannot hold; add mask=True, or mask=False if nothing is missing"
            )
        return "nan"

    def _encodings(
        self, dtype: np.dtype[Any], members: Sequence[Member], mask: bool
    ) -> tuple[list[Encoding], list[int]]:
        known: dict[str, Encoding] = {}
        encodings: list[Encoding] = []
        borders = [0]
        for member in members:
            said = [
                (name, _exactly(value)) for name, value in member.attributes.items() if name in ATTRIBUTES
            ]
            key = f"{said}{member.netcdf_fill}"
            if key not in known:
                if known:
                    self._check_agreement(members[0], member, mask)
                known[key] = read_encoding(
                    member.subject,
                    dtype,
                    member.attributes,
                    mask=mask,
                    scale=self.scale,
                    placeholder=self.placeholder,
                    netcdf_fill=member.netcdf_fill,
                )
            # Without mask and scale all encodings are alike, whatever the attributes.
            if not encodings or (known[key] is not encodings[-1] and (mask or self.scale)):
                encodings.append(known[key])
                borders.append(borders[-1])
            borders[-1] += member.length
        return encodings, borders

    def _check_agreement(self, first: Member, other: Member, mask: bool) -> None:
        for name in differing(
            first.attributes, other.attributes, Kind.STORAGE, Kind.STORED_UNITS, Kind.MEANING
        ):
            if name in PACKING:
                solved, advice = self.scale, "pass scale=True to unpack each file by its own"
            elif name in (*PLACEHOLDERS, *VALID_RANGE):
                solved, advice = mask, "pass mask=True to mask each file by its own"
            else:
                solved, advice = (
                    name not in ATTRIBUTES,
                    "open the files apart, and convert before joining them",
                )
            if not solved:
                here, there = (_shown(each.attributes.get(name)) for each in (other, first))
                raise ValueError(
                    f"{other.subject}: the files differ in {name}: it is {here} here, "
                    f"and {there} for {first.subject}; {advice}"
                )


def _exactly(value: Any) -> Any:
    return (value.dtype.str, value.tolist()) if isinstance(value, np.ndarray | np.generic) else value


def _shown(value: Any) -> str:
    return ", ".join(repr(text_of(np.asarray(item).item())) for item in items_of(value)) or "not given"


def _result_dtype(
    subject: str,
    stored: np.dtype[Any],
    encodings: Sequence[Encoding],
    wanted: np.dtype[Any] | None,
    mask: Mask,
) -> np.dtype[Any]:
    changed = {encoding.unpacked for encoding in encodings if encoding.unpacked is not None}
    dtype = stored if changed <= {stored} else np.result_type(*changed)
    if mask == "nan" and dtype.kind not in "biufc":
        raise ValueError(
            f'{subject}: mask="nan" is for numbers, and this dataset holds {dtype}; use mask=True'
        )
    if wanted is None:
        return np.result_type(dtype, np.float32) if mask == "nan" and dtype.kind in "biu" else dtype
    if mask == "nan" and wanted.kind not in "fc":
        raise ValueError(f'{subject}: mask="nan" needs a floating dtype, not {wanted}')
    if wanted.itemsize == 0 or wanted.shape or not np.can_cast(dtype, wanted, "unsafe"):
        raise ValueError(f"{subject}: {dtype} cannot be cast to dtype={wanted}")
    return wanted
