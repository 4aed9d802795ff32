"""From the type and the attributes of stored elements to a column."""

from __future__ import annotations

import codecs
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..cf.attributes import text_in
from ..cf.clock import clock_of
from ..cf.encoding import Encoding, read_encoding
from ..cf.records import CATEGORIES, ORDERED, ZONE
from ..manifest.types import encode, enum_members, is_string, is_text, native, text_of, variable_item
from .columns import Column, Elements, blaming
from .meanings import (
    Categories,
    ComplexNumbers,
    FixedLists,
    Labelled,
    Meaning,
    NestedRecords,
    Numbers,
    OpaqueBytes,
    Text,
    VariableLists,
)
from .times import Times

# In the attribute `dtype`, by which `to_hdf` marks pandas' nullable types.
_NULLABLE = ("Int", "UInt", "Float", "boolean")


def column_of(
    name: Hashable,
    subject: str,
    values: Elements,
    attributes: Mapping[str, Any],
    *,
    is_netcdf: bool = False,
    nan_is_missing: bool = False,
    known_meaning: Meaning | None = None,
) -> Column:
    """Describe a column by the CF conventions. `known_meaning` replaces what the type of its items says."""
    sample = values.pick(np.empty((0, *values.view.shape[1:]), values.view.dtype))
    stored, axes = sample.dtype, sample.shape[1:]
    encoding = _encoding(subject, stored, attributes, is_netcdf)
    if values.field is not None and is_text(stored):  # within a record, such strings are bytes
        encoding = replace(encoding, placeholders=tuple(map(encode, encoding.placeholders)))
    decoded = stored if encoding.unpacked is None else encoding.unpacked
    marked_as = text_in(attributes, "dtype")
    clock = clock_of(attributes) if decoded.kind in "iuf" else None

    meaning: Meaning
    with blaming(subject):
        if clock:
            meaning = Times.counted_by(clock, decoded, text_in(attributes, ZONE) or None)
        elif marked_as in ("bool", "boolean") and decoded.kind in "iu":
            meaning = Numbers(np.dtype(bool))
        elif is_string(stored):
            in_characters = is_netcdf and stored == "S1" and bool(axes) and axes[-1] > 0
            meaning = text_in_encoding(text_in(attributes, "_Encoding"), in_characters=in_characters)
            if in_characters:
                axes = axes[:-1]
        else:
            meaning = known_meaning or meaning_of(decoded)
        if isinstance(meaning, Numbers):
            meaning = replace(meaning, nan_is_missing=nan_is_missing)
        if CATEGORIES in attributes:
            meaning = _labelled(meaning, attributes)

    can_be_missing = bool(encoding.placeholders) or (encoding.minimum, encoding.maximum) != (None, None)
    return Column(
        name,
        subject,
        values,
        in_lists(meaning, axes),
        encoding,
        is_nullable=marked_as.startswith(_NULLABLE) or (can_be_missing and decoded.kind in "biu"),
        attributes={} if clock else attributes,
    )


def _encoding(subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], netcdf: bool) -> Encoding:
    is_number = dtype.kind in "iufc" and not enum_members(dtype)
    return read_encoding(subject, dtype, attributes, scale=is_number, netcdf_fill=netcdf and is_number)


def meaning_of(dtype: np.dtype[Any]) -> Meaning:
    """Return what elements mean by their type alone."""
    if dtype.shape:
        return in_lists(meaning_of(dtype.base), dtype.shape)
    if dtype.names:
        return NestedRecords(tuple((name, meaning_of(dtype[name])) for name in dtype.names))
    if is_string(dtype):
        return Text()
    if (item := variable_item(dtype)) is not None:
        return VariableLists(meaning_of(item), native(item))
    if members := enum_members(dtype):
        names = sorted(members, key=members.__getitem__)
        return Categories(pa.array(names), codes=tuple(members[name] for name in names))
    if dtype.kind in "Mm":
        return Times.of_numpy(dtype)
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return Numbers(native(dtype))
    if dtype.kind == "c" and dtype.itemsize <= 16:
        return ComplexNumbers(np.dtype(f"f{dtype.itemsize // 2}"))
    if dtype.kind == "V":
        return OpaqueBytes(dtype.itemsize)
    raise ValueError(f"Arrow has no type for {'references to objects' if dtype.hasobject else dtype}")


def text_in_encoding(encoding: str, errors: str = "", in_characters: bool = False) -> Text:
    try:
        known = codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"the encoding {encoding!r} of its text is unknown") from None
    return Text(known.name, errors or "strict", in_characters)


def in_lists(item: Meaning, axes: tuple[int, ...]) -> Meaning:
    for size in reversed(axes):
        item = FixedLists(item, size)
    return item


def _labelled(value: Meaning, attributes: Mapping[str, Any]) -> Meaning:
    stored = np.ravel(attributes[CATEGORIES])
    if stored.dtype.kind in "OS":
        stored = np.array(list(map(text_of, stored)), object)
    labels = value.to_arrow(stored, None)
    return Labelled(value, Categories(labels, bool(attributes.get(ORDERED))))
