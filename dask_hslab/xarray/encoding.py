"""What xarray's `encoding` says of how a variable is stored, so that a copy is stored alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..kernel.filters import filter_name
from ..manifest.dataset import Filter, StoredDataset
from ..manifest.derived import Values
from ..manifest.model import Variable
from ..manifest.types import enum_members, is_text
from ..read.view import View

_SZIP_NEAREST_NEIGHBOUR = 32  # a bit in the filter's options
_BLOSC_CODECS = {0: "lz", 1: "lz4", 2: "lz4hc", 4: "zlib", 5: "zstd"}


def shown_dtype(variable: Variable) -> np.dtype[Any]:
    """Return the type of the stored elements as netCDF shows it."""
    dtype = variable.source.dtype
    if dtype.names and variable.encoding.get("type_name"):
        return _with_strings(dtype)
    return dtype


def storage_encoding(variable: Variable, view: View, path: str) -> dict[str, Any]:
    """Return the `encoding` of a variable before any CF decoding. `view` is all of it."""
    return _layout_encoding(variable, view) | {
        "dtype": _encoded_dtype(shown_dtype(variable), variable.encoding.get("type_name")),
        "source": path,
        "original_shape": variable.source.shape,
    }


def _with_strings(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """netCDF has no strings in compound types but as vectors of char. Show those as strings."""
    if dtype.hasobject:
        return dtype
    fields = dtype.fields
    assert fields is not None
    formats = []
    offsets = []
    for member, offset, *_ in fields.values():
        if member.base == "S1" and member.ndim == 1:
            member = np.dtype(f"S{member.itemsize}")
        formats.append(member)
        offsets.append(offset)
    return np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
    )


def _encoded_dtype(dtype: np.dtype[Any], type_name: str | None) -> np.dtype[Any] | type[str]:
    if not dtype.metadata:
        return dtype
    if members := enum_members(dtype):
        metadata: dict[str, Any] = {}
        if type_name:  # writers take an enum only with the name of its type
            metadata = {"enum": dict(members), "enum_name": type_name}
        return np.dtype(dtype.str, metadata=metadata)
    if is_text(dtype):
        return str
    return dtype


def _layout_encoding(variable: Variable, view: View) -> dict[str, Any]:
    source = variable.unpadded
    if isinstance(source, Values):
        return {}
    chunks = None
    filters: tuple[Filter, ...] = ()
    if source.leaves and (isinstance(source, StoredDataset) or not source.virtual):
        chunks = source.leaves[0].chunks
        filters = source.leaves[0].filters
    if chunks and len(chunks) < len(source.shape):  # files are stacked along the first axes
        chunks = (1,) * (len(source.shape) - len(chunks)) + chunks
    encoding = {"contiguous": chunks is None, "chunksizes": chunks} | _filter_encoding(filters)
    preferred = chunks if isinstance(source, StoredDataset) else view.blocks("auto")
    if preferred:
        encoding["preferred_chunks"] = dict(zip(variable.dim_names, preferred, strict=True))
    return encoding


def _filter_encoding(pipeline: Iterable[Filter]) -> dict[str, Any]:
    """Describe the filters that netCDF can write, as netCDF4's `filters` and `createVariable` do."""
    filters = {filter_name(used): used.parameters for used in pipeline}
    encoding: dict[str, Any] = {"zlib": "gzip" in filters, "blosc": False}
    encoding |= {name: name in filters for name in ("szip", "bzip2", "zstd", "shuffle", "fletcher32")}
    match filters:
        case {"gzip": [level, *_]} | {"bzip2": [level, *_]} | {"zstd": [level, *_]}:
            encoding["complevel"] = level
        case {"szip": [options, pixels, *_]}:
            coding = "nn" if options & _SZIP_NEAREST_NEIGHBOUR else "ec"
            encoding["szip"] = {"coding": coding, "pixels_per_block": pixels}
            encoding |= {"szip_coding": coding, "szip_pixels_per_block": pixels}
        case {"blosc": [_, _, _, _, level, shuffle, codec]} if codec in _BLOSC_CODECS:
            compression = f"blosc_{_BLOSC_CODECS[codec]}"
            encoding |= {
                "blosc": {"compressor": compression, "shuffle": shuffle},
                "compression": compression,
                "complevel": level,
                "blosc_shuffle": shuffle,
            }
    return encoding
