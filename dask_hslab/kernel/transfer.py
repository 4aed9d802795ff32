"""The kernel's table of fields, from the type in the file and the type that is wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ._transfer import Transfer, Unpacker

# The metadata of a string type whose strings end at their first NUL. HDF5 clears what follows it.
TERMINATED = {"terminated": True}


class _Field(NamedTuple):
    """A run of bytes that is copied from each stored element to the element of the output."""

    offset: int
    out_offset: int
    size: int
    swap_size: int  # of the units whose bytes are reversed, or 0
    string_length: int  # of the strings that are cleared after their first NUL, or 0


def make_transfer(
    in_file: np.dtype[Any], wanted: np.dtype[Any], unpacker: Unpacker | None = None
) -> Transfer:
    """Return what makes elements of `wanted`, which is native. Records may have only some of the fields."""
    if wanted.names is None:
        fields = [_field(in_file, offset=0, out_offset=0)]
    else:
        fields = _fields_of_records(in_file, wanted)
    return Transfer(in_file.itemsize, wanted.itemsize, fields, unpacker)


def has_fields(in_file: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """Tell whether all that is wanted is in the file as it is, but for the byte order."""
    if in_file.shape != wanted.shape:
        return False
    in_file, wanted = in_file.base, wanted.base
    if wanted.names is None:
        return not wanted.hasobject and in_file.newbyteorder("=") == wanted
    stored_names = in_file.names or ()
    for name in wanted.names:
        if name not in stored_names or not has_fields(in_file[name], wanted[name]):
            return False
    return True


def swap_unit(dtype: np.dtype[Any]) -> int:
    """Return the size of the units whose bytes are reversed to change a type's byte order."""
    if dtype.kind == "c":  # the real and the imaginary part keep their places
        return dtype.itemsize // 2
    return dtype.itemsize


def _field(dtype: np.dtype[Any], offset: int, out_offset: int) -> _Field:
    item = dtype.base
    swap_size = 0
    if not item.isnative:
        swap_size = swap_unit(item)
    string_length = 0
    if item.metadata is not None and "terminated" in item.metadata:
        string_length = item.itemsize
    return _Field(offset, out_offset, dtype.itemsize, swap_size, string_length)


def _fields_of_records(in_file: np.dtype[Any], wanted: np.dtype[Any]) -> list[_Field]:
    fields = _leaves(in_file, wanted, offset=0, out_offset=0)
    merged = _merged(fields)
    has_terminated_strings = any(field.string_length for field in merged)
    if in_file == wanted and not has_terminated_strings:
        # One copy of the whole record, with its gaps, is faster.
        return [_Field(offset=0, out_offset=0, size=wanted.itemsize, swap_size=0, string_length=0)]
    return merged


def _leaves(in_file: np.dtype[Any], wanted: np.dtype[Any], offset: int, out_offset: int) -> Iterator[_Field]:
    """Yield the wanted fields that are not records themselves, from nested records and arrays of them."""
    if wanted.base.names is None:
        yield _field(in_file, offset, out_offset)
        return
    stored_record, wanted_record = in_file.base, wanted.base
    for number in range(math.prod(wanted.shape)):
        start = offset + number * stored_record.itemsize
        out_start = out_offset + number * wanted_record.itemsize
        for name in wanted.base.names:
            yield from _leaves(
                stored_record[name],
                wanted_record[name],
                offset=start + _offset_of(name, stored_record),
                out_offset=out_start + _offset_of(name, wanted_record),
            )


def _offset_of(name: str, record: np.dtype[Any]) -> int:
    assert record.fields is not None
    return record.fields[name][1]


def _merged(fields: Iterator[_Field]) -> list[_Field]:
    """Join the fields that follow each other on both sides, and are treated alike."""
    merged: list[_Field] = []
    for field in fields:
        if merged and _continues(merged[-1], field):
            merged[-1] = merged[-1]._replace(size=merged[-1].size + field.size)
        else:
            merged.append(field)
    return merged


def _continues(first: _Field, second: _Field) -> bool:
    return (
        second.offset == first.offset + first.size
        and second.out_offset == first.out_offset + first.size
        and second.swap_size == first.swap_size
        and second.string_length == first.string_length
    )
