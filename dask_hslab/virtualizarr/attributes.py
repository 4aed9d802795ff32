"""Attributes as JSON, which is all that Zarr has for them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..cf.attributes import as_netcdf_shows
from ..errors import warn
from ..manifest.types import encode, text_of


def as_json(subject: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes as netCDF shows them. Warn of those that have no such form."""
    converted = {}
    for name, value in as_netcdf_shows(attributes).items():
        try:
            converted[_text(name)] = _plain(value)
        except TypeError:
            warn(f"{subject}: the attribute {name!r} is left out, as JSON has no such values")
    return converted


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufSUO" or isinstance(value, np.longdouble):
            raise TypeError
        value = value.tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, str | bytes):
        return _text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # "NaN" or "Infinity", as Zarr spells them; Icechunk refuses the bare words
    if isinstance(value, int | float):
        return value
    raise TypeError


def _text(text: str | bytes) -> str:
    """As in netCDF4, what is not UTF-8 is replaced."""
    return encode(text_of(text)).decode(errors="replace")
