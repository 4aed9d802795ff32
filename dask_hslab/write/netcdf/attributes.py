"""xarray's attributes as the arrays that netCDF4 would store."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Number
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ...cf.packing import Packing
from ...manifest.types import encode, text_of
from ..names import check_name

_CLASSIC_TYPES = {"i8": "i4", "u8": "i4", "u4": "i4", "u2": "i2", "u1": "i1"}


def netcdf_type(dtype: np.dtype[Any], classic: bool) -> np.dtype[Any]:
    """Return the type for such numbers. The classic model has no unsigned ones, and none of 64 bits."""
    plain = dtype.newbyteorder("=")
    if plain == np.float16:
        plain = np.dtype(np.float32)
    if classic:
        return np.dtype(_CLASSIC_TYPES.get(dtype.str[1:], plain))
    return plain


def check_attributes(subject: str, attributes: Mapping[Any, Any]) -> None:
    for name, value in attributes.items():
        if not isinstance(name, str):
            raise TypeError(f"{subject}: {name!r} is no name for an attribute")
        check_name(subject, name)
        omitted = value is None and name == "coordinates"
        if not (omitted or isinstance(value, str | bytes | Number | np.generic | np.ndarray | list | tuple)):
            raise TypeError(f"{subject}: the attribute {name}={value!r} is neither text nor numbers")
        if getattr(value, "ndim", 0) > 1:
            raise ValueError(f"{subject}: the attribute {name} has several axes, and netCDF's have one")


def stored_attribute(subject: str, value: Any, classic: bool) -> Any:
    """Return text as characters or strings, and numbers or records as a vector."""
    if isinstance(value, str | bytes):
        return _text(value, classic)
    vector = np.array(value, ndmin=1)  # a copy, since a lazy save comes later
    if vector.ndim > 1:
        raise ValueError(f"{subject} has several axes, and netCDF's have one")
    if vector.dtype.kind in "SUT" or (vector.dtype.kind == "O" and _is_all_text(vector)):
        # NumPy would refuse a list of both bytes and str.
        items = list(value) if isinstance(value, list | tuple) and _is_all_text(value) else vector.tolist()
        return _texts(subject, items, classic)
    if vector.dtype.names and not classic:
        return vector
    if vector.dtype.kind not in "biuf" or vector.dtype.itemsize > 8:
        raise TypeError(f"{subject} has the type {vector.dtype}, which netCDF lacks")
    dtype = netcdf_type(np.dtype("i1" if vector.dtype.kind == "b" else vector.dtype.str), classic)
    if not vector.size:
        return h5py.Empty(dtype)
    return Packing(subject, dtype).pack(vector).view(dtype)


def _is_all_text(items: Any) -> bool:
    return all(isinstance(item, str | bytes) for item in items)


def _text(text: str | bytes, classic: bool) -> NDArray[Any]:
    """Only a string says that it is UTF-8. But it would be cut at a NUL, and other bytes must be kept."""
    stored = encode(text) if isinstance(text, str) else bytes(text)
    if classic or isinstance(text, bytes) or text.isascii():
        return np.array(stored)
    if "\0" in text or stored != text.encode(errors="ignore"):
        return np.array(stored)
    return np.array([str(text)], h5py.string_dtype())


def _texts(subject: str, items: list[Any], classic: bool) -> NDArray[Any]:
    if not items:
        return _text("", classic)
    if len(items) == 1:
        return _text(items[0], classic)
    if classic:
        raise ValueError(f"{subject} has several strings, which only the format NETCDF4 holds")
    strings = np.array([str(text_of(item)) for item in items], object)
    return Packing(subject, h5py.string_dtype()).pack(strings).astype(h5py.string_dtype())
