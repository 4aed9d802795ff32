"""The chunks and the filters that an xarray `encoding` asks for, as netCDF4 would choose them."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import near_matches
from ...manifest.dataset import Filter
from ...manifest.model import Dimension
from ...manifest.types import is_text

_FLAGS = ("zlib", "szip", "bzip2", "blosc", "zstd")  # the last one that is set counts
_KNOWN = (
    *(*_FLAGS, "compression", "complevel", "shuffle", "fletcher32", "contiguous", "chunksizes", "endian"),
    *("blosc_shuffle", "szip_coding", "szip_pixels_per_block", "_FillValue", "dtype"),
    *("least_significant_digit", "significant_digits", "quantize_mode", "source", "original_shape"),
)
_GZIP, _SHUFFLE, _CHECKSUM, _SZIP, _BZIP2, _BLOSC, _ZSTD = 1, 2, 3, 4, 307, 32001, 32015
_LEVELS = {"zlib": (_GZIP, range(10)), "bzip2": (_BZIP2, range(10)), "zstd": (_ZSTD, range(-131072, 23))}
_BLOSC_CODECS = {"blosc_lz": 0, "blosc_lz4": 1, "blosc_lz4hc": 2, "blosc_zlib": 4, "blosc_zstd": 5}
_SZIP_CODINGS = {"ec": 4, "nn": 32}
_SZIP_AS_IN_HDF5 = 1 | 128  # the options that H5Pset_szip always adds
_USUAL_LEVEL = 4
_LARGE_CHUNK, _SMALL_CHUNK = 16 * 2**20, 4 * 2**10


def check_encoding(subject: str, encoding: Mapping[str, Any]) -> None:
    """Refuse what is left of an `encoding=` that nothing has a use for."""
    for key in encoding:
        if key not in _KNOWN:
            raise ValueError(f"{subject}: the encoding {key!r} is unexpected{near_matches(str(key), _KNOWN)}")


def chunks_and_filters(
    subject: str, dims: Sequence[Dimension], dtype: np.dtype[Any], encoding: Mapping[str, Any], asked: bool
) -> tuple[tuple[int, ...] | None, tuple[Filter, ...]]:
    """An encoding that was not `asked` for may be that of other values. What does not suit is ignored."""
    filters = _filters(subject, dtype, encoding)
    if not dims:
        return None, ()
    needs_chunks = bool(filters) or any(dimension.unlimited for dimension in dims)
    if encoding.get("contiguous") and not needs_chunks:
        return None, ()
    if encoding.get("contiguous") and asked:
        raise ValueError(f"{subject}: it cannot be contiguous, with filters or an unlimited dimension")
    chunks = _stated_chunks(subject, dims, encoding, asked)
    if chunks is None and needs_chunks:
        chunks = default_chunks(dims, dtype)
    # szip refuses a chunk that has fewer elements than one of its blocks.
    size = math.prod(chunks or ())
    return chunks, tuple(used for used in filters if used.id != _SZIP or size >= used.parameters[1])


def _stated_chunks(
    subject: str, dims: Sequence[Dimension], encoding: Mapping[str, Any], asked: bool
) -> tuple[int, ...] | None:
    if encoding.get("chunksizes") is None:
        return None
    chunks = tuple(map(operator.index, np.atleast_1d(encoding["chunksizes"])))
    shape = tuple(dimension.size for dimension in dims)
    fits = len(chunks) == len(dims) and all(
        length > 0 and (axis.unlimited or length <= axis.size)
        for length, axis in zip(chunks, dims, strict=True)
    )
    if asked and not fits:
        raise ValueError(f"{subject}: chunksizes={chunks} do not fit into the shape {shape}")
    if asked or (fits and tuple(encoding.get("original_shape", shape)) == shape):
        return chunks
    return None


def default_chunks(dims: Sequence[Dimension], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """Return netCDF's chunks: one step of each unlimited dimension, and the same share of all the others."""
    itemsize = dtype.itemsize
    if dtype.hasobject and not is_text(dtype):
        itemsize *= 2  # a sequence is a pointer and a length
    fixed = [dimension.size for dimension in dims if not dimension.unlimited]
    if not fixed:
        room = _SMALL_CHUNK if len(dims) == 1 else _LARGE_CHUNK
        return (max(int((room / itemsize) ** (1 / len(dims))), 1),) * len(dims)
    share = (_LARGE_CHUNK / (math.prod(fixed) * itemsize)) ** (1 / len(fixed))
    return tuple(1 if axis.unlimited else _even_length(axis.size, share) for axis in dims)


def _even_length(size: int, share: float) -> int:
    """Return about that share of an axis, such that the last chunk is nearly full too."""
    longest = min(max(int(share * size - 0.5), 1), size)
    count = -(-size // longest)
    return -(-size // count)


def _filters(subject: str, dtype: np.dtype[Any], encoding: Mapping[str, Any]) -> tuple[Filter, ...]:
    filters = []
    # Filters see only the pointers of variable-length data, on which HDF5 refuses all but the plain ones.
    if encoding.get("fletcher32") and not dtype.hasobject:
        filters.append(Filter(_CHECKSUM, (), "fletcher32"))
    compressor = _compressor(subject, encoding)
    if compressor is None or (dtype.hasobject and compressor.id in (_SZIP, _BLOSC)):
        return tuple(filters)
    if compressor.id == _GZIP and encoding.get("shuffle", True):
        filters.append(Filter(_SHUFFLE, (), "shuffle"))
    return (*filters, compressor)


def _compressor(subject: str, encoding: Mapping[str, Any]) -> Filter | None:
    name = encoding.get("compression")
    if name is None:
        name = next((flag for flag in reversed(_FLAGS) if encoding.get(flag)), None)
    level = encoding.get("complevel", _USUAL_LEVEL)
    if not (name and level):
        return None
    level = int(level)
    if name == "blosc" and isinstance(encoding.get("blosc"), Mapping):  # as netCDF4 describes a file
        name, encoding = encoding["blosc"]["compressor"], {"blosc_shuffle": encoding["blosc"]["shuffle"]}
    if name == "szip":
        return _szip(subject, encoding)
    if name in _BLOSC_CODECS and level in range(10):
        shuffle = int(encoding.get("blosc_shuffle", 1))
        return Filter(_BLOSC, (0, 0, 0, 0, level, shuffle, _BLOSC_CODECS[name]), "blosc")
    if name in _LEVELS and level in _LEVELS[name][1]:
        return Filter(_LEVELS[name][0], (level % 2**32,), name)
    known = [*_LEVELS, "szip", *_BLOSC_CODECS]
    if name in known:
        raise ValueError(f"{subject}: {name} has no complevel {level}")
    raise ValueError(f"{subject}: the compression is one of {', '.join(known)}, not {name!r}")


def _szip(subject: str, encoding: Mapping[str, Any]) -> Filter:
    coding, pixels = encoding.get("szip_coding", "nn"), encoding.get("szip_pixels_per_block", 8)
    if coding not in _SZIP_CODINGS or pixels not in range(2, 33, 2):
        raise ValueError(f'{subject}: szip_coding is "ec" or "nn", and szip_pixels_per_block even, up to 32')
    return Filter(_SZIP, (_SZIP_CODINGS[coding] | _SZIP_AS_IN_HDF5, int(pixels)), "szip")
