"""HDF5's filters as codecs that any installation of Zarr has. What has none raises ValueError."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from ..kernel.filters import filter_name
from ..manifest.dataset import Filter

_BLOSC_COMPRESSORS = {0: "blosclz", 1: "lz4", 2: "lz4hc", 4: "zlib", 5: "zstd"}
_CHECKSUM_SIZE = 4


def codecs_for(filters: Sequence[Filter], chunk_bytes: int) -> list[dict[str, Any]]:
    codecs = []
    size: int | None = chunk_bytes  # of what goes into the next filter; None once it is compressed
    for used in filters:
        name, configuration = _codec(used)
        if name == "shuffle":
            _check_shuffle(configuration["elementsize"], size)
        elif name == "fletcher32" and size is not None:
            size += _CHECKSUM_SIZE
        else:
            size = None
        codecs.append({"name": f"numcodecs.{name}", "configuration": configuration})
    return codecs


def _codec(used: Filter) -> tuple[str, dict[str, Any]]:
    match filter_name(used), used.parameters:
        case "gzip", (level, *_):
            return "zlib", {"level": level}
        case "shuffle", (size,):
            return "shuffle", {"elementsize": size}
        case "fletcher32", _:
            return "fletcher32", {}
        case "bzip2", levels:
            return "bz2", {"level": levels[0] if levels else 9}
        case "zstd", levels:
            return "zstd", {"level": ctypes.c_int32(levels[0]).value if levels else 3}
        case "blosc", (_, _, _, _, level, shuffle, compressor) if compressor in _BLOSC_COMPRESSORS:
            return "blosc", {"cname": _BLOSC_COMPRESSORS[compressor], "clevel": level, "shuffle": shuffle}
        case "blosc", parameters if len(parameters) < 7:  # each chunk's header tells how to decode it
            return "blosc", {"cname": "blosclz"}
    raise ValueError(f"it has no codec for the filter {filter_name(used)}")


def _check_shuffle(element_size: int, size: int | None) -> None:
    """HDF5 leaves the bytes after the last whole element alone, and numcodecs refuses them."""
    if element_size > 1 and (size is None or size % element_size):
        raise ValueError("it cannot undo a shuffle that follows a checksum or a compressor")
