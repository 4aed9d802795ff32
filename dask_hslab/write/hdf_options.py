"""The options of `to_hdf` that say how a dataset is stored: those of h5py, and compressions by name."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from h5py import h5z

from ..errors import near_matches
from ..kernel.filters import is_lossless
from ..manifest.dataset import Filter
from ..parsers.libhdf5.lock import HDF5_LOCK
from ..parsers.libhdf5.plugins import provide_filter
from .compressions import BITSHUFFLE, CHECKSUM, GZIP, SHUFFLE, SZIP, parse_compression
from .inputs import Input

_OF_CHUNKS = ("chunks", "compression", "compression_opts", "shuffle", "fletcher32", "scaleoffset", "maxshape")
_OTHERS = (
    *("dtype", "shape", "fillvalue", "fill_time", "track_times", "track_order", "allow_unknown_filter"),
    *("dcpl", "dapl", "efile_prefix", "virtual_prefix", "rdcc_nbytes", "rdcc_nslots", "rdcc_w0"),
)
_ONLY_AS_NONE = ("data", "external")
_NAMED_BY_H5PY = ("gzip", "lzf", "szip")


def checked_options(subject: str, options: Mapping[str, Any], own_names: Iterable[str]) -> dict[str, Any]:
    """Return the options as h5py takes them. A wrong one may have meant one of `own_names`."""
    known = (*_OF_CHUNKS, *_OTHERS)
    for name, value in options.items():
        if name not in known and not (name in _ONLY_AS_NONE and value is None):
            advice = near_matches(name, (*known, *own_names))
            raise TypeError(f"{subject}: to_hdf has no option {name!r}{advice}")
    checked = {name: value for name, value in options.items() if name in known}
    compression = checked.get("compression")
    if isinstance(compression, str) and compression not in _NAMED_BY_H5PY:
        checked |= _by_number(subject, compression, checked.get("compression_opts"))
    return checked


def _by_number(subject: str, name: str, level: Any) -> dict[str, Any]:
    try:
        filters = parse_compression(name if level is None else f"{name}:{level}")
    except ValueError as error:
        raise ValueError(f'{subject}: {error}; to_hdf also takes "lzf" and "szip"') from None
    if not filters:
        return {"compression": None, "compression_opts": None}
    (used,) = filters
    if used.id == GZIP:
        return {"compression": "gzip", "compression_opts": used.parameters[0]}
    if not _can_apply(used):
        raise ValueError(f'{subject}: the compression {used.name} needs the extra "codecs"')
    # Bitshuffle puts three numbers of its own before those that it is given.
    parameters = used.parameters[3:] if used.id == BITSHUFFLE else used.parameters
    return {"compression": used.id, "compression_opts": parameters}


def _can_apply(used: Filter) -> bool:
    with HDF5_LOCK:
        provide_filter(used.id)
        if not h5z.filter_avail(used.id):
            return False
        return bool(h5z.get_filter_info(used.id) & h5z.FILTER_CONFIG_ENCODE_ENABLED)


def storage_of(
    given: Input, dtype: np.dtype[Any], options: Mapping[str, Any], append_axis: int | None
) -> tuple[dict[str, Any], tuple[Filter, ...]]:
    """Return h5py's options for a new dataset, and the filters that it takes over from its source."""
    shape, options = given.shape, dict(options)
    stated = options.pop("shape", None)
    if stated is not None and tuple(np.atleast_1d(stated)) != shape:
        raise ValueError(f"{given.subject}: shape={stated} is not the array's shape, {shape}")
    if not shape:
        # One call's options serve all of its arrays, and HDF5 has no chunks for a single value.
        return {name: value for name, value in options.items() if name not in _OF_CHUNKS}, ()
    if append_axis is not None and options.get("maxshape") is None:
        limits = [size or None for size in shape]  # h5py allows no chunk on an axis that is empty for ever
        limits[append_axis] = None
        options["maxshape"] = tuple(limits)
    if options.get("chunks", True) is True and given.chunks:
        options["chunks"] = _within(given.chunks, options.get("maxshape") or shape)
    if not (given.filters and options.get("chunks")) or "compression" in options:
        return options, ()
    if options.get("scaleoffset") is not None:
        return options, ()
    filters = _kept_filters(given.filters, dtype, options)
    for name in "shuffle", "fletcher32":  # h5py would put them after all others
        options.pop(name, None)
    return options, filters


def _within(chunks: tuple[int, ...] | bool, maxshape: Any) -> tuple[int, ...] | bool:
    if isinstance(chunks, bool):
        return chunks
    limits = zip(chunks, np.atleast_1d(maxshape), strict=False)
    return tuple(int(min(length, limit or length)) for length, limit in limits)


def _kept_filters(
    own: tuple[Filter, ...], dtype: np.dtype[Any], options: Mapping[str, Any]
) -> tuple[Filter, ...]:
    numbers = {used.id for used in own}
    has_shuffle = SHUFFLE in numbers
    compressors = tuple(used for used in own if used.id not in (SHUFFLE, CHECKSUM))
    if not is_lossless(compressors) or not all(_fits(used, options["chunks"]) for used in compressors):
        compressors, has_shuffle = parse_compression("gzip") or (), True
    filters = list(compressors)
    if options.get("shuffle", has_shuffle):
        filters.insert(0, Filter(SHUFFLE, (), "shuffle"))
    # HDF5 refuses a checksum on the pointers to variable-length data.
    if options.get("fletcher32", CHECKSUM in numbers and not dtype.hasobject):
        filters.append(Filter(CHECKSUM, (), "fletcher32"))
    return tuple(filters)


def _fits(used: Filter, chunks: Any) -> bool:
    """szip refuses a chunk that has fewer elements than one of its blocks."""
    is_too_small = used.id == SZIP and math.prod(np.atleast_1d(chunks)) < used.parameters[1]
    return not is_too_small and _can_apply(used)
