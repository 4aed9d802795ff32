"""Attributes of an odd type or shape, on which xarray's decoding would fail without naming them."""

from __future__ import annotations

import codecs
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..errors import warn

_SCALING = ("scale_factor", "add_offset")
_NUMBERS = (*_SCALING, "_FillValue", "missing_value")
# With decode_coords="all", xarray looks for names of variables in these.
_REFERENCES = (
    *("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms", "geometry"),
    *("node_coordinates", "node_count", "part_node_count", "interior_ring"),
)
_TEXTS = ("units", "calendar", "coordinates", "_Unsigned", "_Encoding", "dtype", *_REFERENCES)


def undecodable(
    subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the attributes that must be kept from xarray, and warn of each. `options` are its own."""
    doubtful = [name for name in attributes if _is_odd(name, attributes[name], dtype, options)]
    if not doubtful:
        return {}
    sound = {name: value for name, value in attributes.items() if name not in doubtful}
    if not _decodes(dtype, sound, options):
        return {}  # such as for units of time that xarray does not know, and names itself
    for name in doubtful:
        if _decodes(dtype, sound | {name: attributes[name]}, options):
            sound[name] = attributes[name]
        else:
            warn(f"{subject}: the attribute {name}={attributes[name]!r} cannot be decoded, and is ignored")
    kept = attributes.keys() - sound.keys()
    if kept & set(_SCALING):  # never half unpacked
        kept |= set(_SCALING)
    return {name: value for name, value in attributes.items() if name in kept}


def _is_odd(name: str, value: Any, dtype: np.dtype[Any], options: Mapping[str, Any]) -> bool:
    if name in _NUMBERS:
        kinds = "f" if name in _SCALING else dtype.kind if dtype.kind == "f" else "iu"
        return not (dtype.kind in "iuf" and isinstance(value, np.generic) and value.dtype.kind in kinds)
    if name not in _TEXTS:
        return False
    if not isinstance(value, str) or name in ("dtype", "_Unsigned"):
        return True
    if name == "_Encoding":
        return dtype.kind not in "SO" or not _is_codec(value)
    return name in _REFERENCES and options.get("decode_coords") == "all"


def _is_codec(name: str) -> bool:
    try:
        return bool(codecs.lookup(name))
    except (LookupError, ValueError):
        return False


def _decodes(dtype: np.dtype[Any], attributes: Mapping[str, Any], options: Mapping[str, Any]) -> bool:
    """Try xarray on one element, since what it takes differs between its releases."""
    element = np.full((1, 1), "a" if dtype.kind in "SO" else np.zeros((), dtype), dtype)
    options = {option: value for option, value in options.items() if not isinstance(value, Mapping)}
    try:
        with warnings.catch_warnings(action="ignore"):
            xr.decode_cf(xr.Dataset({"x": (("a", "b"), element, dict(attributes))}), **options).load()
    except Exception:
        return False
    return True
