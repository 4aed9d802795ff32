"""What the elements of a column stand for, and how they become Arrow.

The `repr` of a meaning goes into dask's names. A value that does not fit its meaning raises ValueError.
"""

from __future__ import annotations

import hashlib
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..manifest.types import encode

Missing: TypeAlias = NDArray[np.bool] | None

# Labelled, so that a complex number is told from a record of two floats.
COMPLEX_PART = {b"part_of": b"complex"}


class Meaning(ABC):
    @property
    @abstractmethod
    def type(self) -> pa.DataType: ...

    @abstractmethod
    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        """Convert the values, whose first axis is the rows. `missing` has their shape."""


def either(first: Missing, second: Missing) -> Missing:
    if first is None:
        return second
    if second is None:
        return first
    return first | second


def _as_mask(missing: Missing) -> pa.Array | None:
    return None if missing is None else pa.array(missing)


@dataclass(frozen=True)
class Numbers(Meaning):
    """Booleans, integers and floats."""

    dtype: np.dtype[Any]
    nan_is_missing: bool = False

    @property
    def type(self) -> pa.DataType:
        return pa.from_numpy_dtype(self.dtype)

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        values = np.ascontiguousarray(values, self.dtype)
        if self.nan_is_missing and self.dtype.kind == "f":
            missing = either(missing, np.isnan(values))
        if missing is not None and not missing.any():
            missing = None
        return pa.array(values, self.type, mask=missing)


@dataclass(frozen=True)
class ComplexNumbers(Meaning):
    """Arrow has no such type, so they are records of their two parts."""

    part: np.dtype[Any]

    @property
    def type(self) -> pa.DataType:
        part = pa.from_numpy_dtype(self.part)
        return pa.struct([pa.field(name, part, metadata=COMPLEX_PART) for name in ("real", "imag")])

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        parts = [pa.array(values.real), pa.array(values.imag)]
        return pa.StructArray.from_arrays(parts, fields=list(self.type), mask=_as_mask(missing))


@dataclass(frozen=True)
class Text(Meaning):
    """Strings of fixed or variable length. With `in_characters`, the last axis spells one, as in netCDF."""

    encoding: str = "utf-8"
    errors: str = "strict"
    in_characters: bool = False

    @property
    def type(self) -> pa.DataType:
        return pa.string()

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        if self.in_characters:
            values = np.ascontiguousarray(values).view(f"S{values.shape[1]}")[:, 0]
            missing = None  # the fill value is what pads each string
        if self.encoding == "utf-8":
            try:
                return _from_utf8(values, missing)
            except (pa.ArrowInvalid, UnicodeError):
                pass  # the slow way heeds `errors`, and tells which string is at fault
        if missing is not None:
            values = np.where(missing, b"", values)
        return pa.array([self._decoded(item) for item in values.tolist()], self.type, mask=missing)

    def _decoded(self, item: str | bytes) -> str:
        stored = encode(item) if isinstance(item, str) else item
        try:
            text = stored.decode(self.encoding, self.errors)
            text.encode()  # Arrow holds no lone surrogates
        except (LookupError, UnicodeError):
            raise ValueError(
                f"the string {stored[:60]!r} is not valid {self.encoding}; open_array gives its bytes"
            ) from None
        return text


def _from_utf8(values: NDArray[Any], missing: Missing) -> pa.Array:
    if values.dtype.kind == "O":
        return pa.array(values, pa.string(), mask=missing)
    # Arrow's own conversion would cut a string at a NUL in its middle.
    values = np.ascontiguousarray(values)
    lengths = np.strings.str_len(values)
    validity = None
    if missing is not None:
        lengths[missing] = 0
        validity = pa.array(~missing).buffers()[1]
    characters = values.view(np.uint8).reshape(len(values), values.itemsize)
    content = characters[np.arange(values.itemsize) < lengths[:, None]]
    offsets = np.concatenate([[0], lengths.cumsum()])
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers).cast(pa.string())


@dataclass(frozen=True)
class OpaqueBytes(Meaning):
    size: int

    @property
    def type(self) -> pa.DataType:
        return pa.binary(self.size)

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        return pa.array(values.tolist(), self.type, mask=missing)


@dataclass(frozen=True, repr=False)
class Categories(Meaning):
    """Each element is one of the ascending `codes`, and stands for the label in the same place.

    Without `codes` it is the place itself, or -1 if it is missing.
    """

    labels: pa.Array
    ordered: bool = False
    codes: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        labels = hashlib.sha256(ascii(self.labels.to_pylist()).encode()).hexdigest()
        return f"Categories({labels}, {self.type}, {self.codes})"

    @property
    def type(self) -> pa.DataType:
        return pa.dictionary(pa.int32(), self.labels.type, self.ordered)

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        if self.codes is None:
            places = values
            missing = either(missing, values == -1)
            strangers = (values < 0) | (values >= len(self.labels))
        else:
            codes = np.array(self.codes, values.dtype)
            places = codes.searchsorted(values).clip(max=len(codes) - 1)
            strangers = codes[places] != values
        if missing is not None:
            strangers &= ~missing
        if strangers.any():
            raise ValueError(
                f"the code {values[strangers][0]} is none of the {len(self.labels)} categories; "
                "open_array gives the codes"
            )
        indices = pa.array(places.astype(np.int32), mask=missing)
        return pa.DictionaryArray.from_arrays(indices, self.labels, ordered=self.ordered, safe=False)


@dataclass(frozen=True)
class FixedLists(Meaning):
    """Each row has `size` items along the next axis."""

    item: Meaning
    size: int

    @property
    def type(self) -> pa.DataType:
        return pa.list_(self.item.type, self.size)

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        if not self.size:
            return pa.array([[]] * len(values), self.type)
        shape = (math.prod(values.shape[:2]), *values.shape[2:])
        if missing is not None:
            missing = missing.reshape(shape)
        items = self.item.to_arrow(values.reshape(shape), missing)
        return pa.FixedSizeListArray.from_arrays(items, self.size)


@dataclass(frozen=True)
class VariableLists(Meaning):
    """Each element is an array of `dtype`."""

    item: Meaning
    dtype: np.dtype[Any]

    @property
    def type(self) -> pa.DataType:
        return pa.list_(self.item.type)

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        rows = [row for row in values if len(row)]
        joined = np.concatenate([np.empty(0, self.dtype), *rows])
        offsets = pa.array(np.cumsum([0, *map(len, values)]), pa.int32())
        return pa.ListArray.from_arrays(offsets, self.item.to_arrow(joined, None), mask=_as_mask(missing))


@dataclass(frozen=True)
class NestedRecords(Meaning):
    fields: tuple[tuple[str, Meaning], ...]

    @property
    def type(self) -> pa.DataType:
        return pa.struct([(name, meaning.type) for name, meaning in self.fields])

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        arrays = [meaning.to_arrow(values[name], None) for name, meaning in self.fields]
        return pa.StructArray.from_arrays(arrays, fields=list(self.type), mask=_as_mask(missing))


@dataclass(frozen=True)
class Labelled(Meaning):
    """Values that are each one of the `categories`, and are stored in full."""

    value: Meaning
    categories: Categories

    @property
    def type(self) -> pa.DataType:
        return self.categories.type

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        labels = self.categories.labels
        array = self.value.to_arrow(values, missing)
        places = pc.index_in(array, labels)
        if places.null_count > array.null_count:
            stranger = array.filter(places.is_null()).drop_null()[0].as_py()
            raise ValueError(f"the value {stranger!r} is none of its {len(labels)} categories")
        return pa.DictionaryArray.from_arrays(places, labels, ordered=self.categories.ordered)
