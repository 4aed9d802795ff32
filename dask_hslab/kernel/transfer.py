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
    offset: int
    out_offset: int
    size: int
    swap_size: int
    string_length: int


def make_transfer(
    in_file: np.dtype[Any], wanted: np.dtype[Any], unpacker: Unpacker | None = None
) -> Transfer:
    """Return what makes elements of `wanted`, which is native. Records may have only some of the fields."""
    if wanted.names is None:
        fields = [_field(in_file, 0, 0)]
    elif in_file == wanted and not any(field.string_length for field in _fields(in_file, wanted, 0, 0)):
        fields = [_Field(0, 0, wanted.itemsize, 0, 0)]
    else:
        fields = _merged(_fields(in_file, wanted, 0, 0))
    return Transfer(in_file.itemsize, wanted.itemsize, fields, unpacker)


def has_fields(in_file: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """Tell whether all that is wanted is in the file as it is, but for the byte order."""
    if in_file.shape != wanted.shape:
        return False
    in_file, wanted = in_file.base, wanted.base
    if wanted.names is None:
        return not wanted.hasobject and in_file.newbyteorder("=") == wanted
    known = in_file.names or ()
    return all(name in known and has_fields(in_file[name], wanted[name]) for name in wanted.names)


def _field(dtype: np.dtype[Any], offset: int, out_offset: int) -> _Field:
    item = dtype.base
    swap_size = 0 if item.isnative else item.itemsize // (2 if item.kind == "c" else 1)
    terminated = item.metadata is not None and "terminated" in item.metadata
    return _Field(offset, out_offset, dtype.itemsize, swap_size, item.itemsize * terminated)


def _fields(in_file: np.dtype[Any], wanted: np.dtype[Any], offset: int, out_offset: int) -> Iterator[_Field]:
    if wanted.base.names is None:
        yield _field(in_file, offset, out_offset)
        return
    stored_fields: Any = in_file.base.fields
    wanted_fields: Any = wanted.base.fields
    for number in range(math.prod(wanted.shape)):
        start, out_start = offset + number * in_file.base.itemsize, out_offset + number * wanted.base.itemsize
        for name in wanted.base.names:
            (stored, at), (kept, out_at) = stored_fields[name][:2], wanted_fields[name][:2]
            yield from _fields(stored, kept, start + at, out_start + out_at)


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
    adjacent = second.offset - first.offset == second.out_offset - first.out_offset == first.size
    return adjacent and (first.swap_size, first.string_length) == (second.swap_size, second.string_length)
