"""What a dtype says beyond NumPy's own kinds. The marks in its metadata are those that h5py uses."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype in this machine's byte order, in every field."""
    return dtype if dtype.isnative and dtype.names is None else dtype.newbyteorder("=")


def variable_item(dtype: np.dtype[Any]) -> Any:
    """Return the dtype of the items of variable-length sequences, `str` or `bytes` for strings, else None."""
    return dtype.metadata.get("vlen") if dtype.metadata else None


def is_text(dtype: np.dtype[Any]) -> bool:
    """Tell whether elements are variable-length strings, which are read as `str`."""
    return isinstance(variable_item(dtype), type)


def is_string(dtype: np.dtype[Any]) -> bool:
    """Tell whether elements are strings, of fixed or of variable length."""
    return dtype.kind == "S" or is_text(dtype)


def enum_members(dtype: np.dtype[Any]) -> Mapping[str, int] | None:
    return dtype.metadata.get("enum") if dtype.metadata else None


def is_null(attribute: Any) -> bool:
    """Tell whether an attribute has a null dataspace: a dtype, but neither shape nor value."""
    return getattr(attribute, "shape", ()) is None


def encode(text: str) -> bytes:
    """Return the bytes that a name or a string is stored as."""
    return text.encode("utf-8", "surrogateescape")


def decode(stored: bytes) -> str:
    """Return stored text. Bytes that are not UTF-8 become surrogates, so that none is lost."""
    return stored.decode("utf-8", "surrogateescape")


def text_of(item: Any) -> Any:
    """Return bytes as `str`, and anything else as it is."""
    return decode(item) if isinstance(item, bytes) else item
