"""Turning stored bytes into the elements that h5py would give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...manifest.types import decode, native
from ._image import Image
from .datatypes import Datatype, TypeForm


def elements_of(datatype: Datatype, stored: bytes, image: Image) -> NDArray[Any]:
    """Return a new vector of whole elements. Strings of variable length are `bytes`. None is a reference."""
    count, form = len(stored) // datatype.size, datatype.form
    if form in (TypeForm.PLAIN, TypeForm.UNKNOWN):
        return np.frombuffer(bytearray(stored), datatype.dtype)
    if form in (TypeForm.TERMINATED, TypeForm.SPACED):
        return _fixed_strings(datatype, stored)
    if form is TypeForm.ODD:
        from ..libhdf5.converting import converted

        return converted(datatype.message, stored, datatype.dtype)

    elements = np.zeros(count, datatype.dtype)
    if form is TypeForm.TEXT:
        elements[:] = [item.partition(b"\0")[0] for item in image.variable_items(stored, 1)]
    elif form is TypeForm.RECORD:
        rows = np.frombuffer(stored, np.uint8).reshape(count, datatype.size)
        for name, offset, field in datatype.fields:
            elements[name] = elements_of(field, rows[:, offset : offset + field.size].tobytes(), image)
    elif form is TypeForm.ARRAY and datatype.item:
        elements[...] = elements_of(datatype.item, stored, image).reshape(elements.shape)
    elif form is TypeForm.SEQUENCE and datatype.item:
        _fill_sequences(elements, datatype.item, image.variable_items(stored, datatype.item.size), image)
    else:
        raise TypeError("only libhdf5 reads references")
    return elements


def as_text(strings: Sequence[bytes], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a vector of `str`, each of which ends at its first NUL."""
    return np.array([decode(string.partition(b"\0")[0]) for string in strings], dtype)


def _fixed_strings(datatype: Datatype, stored: bytes) -> NDArray[Any]:
    strings = [stored[at : at + datatype.size] for at in range(0, len(stored), datatype.size)]
    if datatype.form is TypeForm.SPACED:
        return np.array([string.rstrip(b" ") for string in strings], datatype.dtype)
    return np.array([string.partition(b"\0")[0] for string in strings], datatype.dtype)


def _fill_sequences(out: NDArray[Any], item: Datatype, sequences: list[bytes], image: Image) -> None:
    items = elements_of(item, b"".join(sequences), image)
    items = items.astype(native(items.dtype), copy=False)
    start = 0
    for number, sequence in enumerate(sequences):
        stop = start + len(sequence) // item.size
        out[number] = items[start:stop]
        start = stop
