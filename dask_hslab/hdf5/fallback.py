"""The h5py reader, for all that the direct one leaves. It holds HDF5's lock while it reads."""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z
from numpy.typing import NDArray

from ..errors import HslabError, UnsupportedFilterError
from ..hints import Settings
from ..indexing.chunks import touched
from ..indexing.destination import Destination, view_key
from ..indexing.hyperslabs import Hyperslab, hyperslabs
from ..indexing.patterns import Indices, Pattern, Runs
from ..kernel.filters import filter_name
from ..model.dataset import StoredDataset
from ..model.types import decode, encode, is_text
from .links import OpenObject, open_object
from .lock import ask
from .types import type_info

# Past this many on one axis, HDF5 is faster reading across the gaps than being called for each.
_MOST_HYPERSLABS = 8


class _Request(NamedTuple):
    """One axis of one read: the elements of `slab`, or those of them at `keep`, go to `positions`."""

    slab: Hyperslab
    positions: slice
    keep: Indices | None


def read_through_h5py(stored: StoredDataset, destinations: Sequence[Destination], settings: Settings) -> None:
    """Fill non-empty destinations. HDF5 converts the elements if the destinations are of another type."""
    ask(lambda: _read_all(stored, destinations, settings))


def _read_all(stored: StoredDataset, destinations: Sequence[Destination], settings: Settings) -> None:
    with open_object(stored.file, stored.name, settings) as opened:
        if not all(h5z.filter_avail(used.id) for used in stored.filters):
            _load_plugins()
        dataset = _same_dataset(opened, stored)
        for destination in destinations:
            try:
                _read(dataset, stored, destination)
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise _explain(error, dataset, stored, destination) from error


@cache
def _load_plugins() -> None:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401  (importing registers its filters)


def _same_dataset(opened: OpenObject, stored: StoredDataset) -> h5d.DatasetID:
    dataset = opened.id
    if not isinstance(dataset, h5d.DatasetID) or dataset.get_create_plist().get_layout() == h5d.VIRTUAL:
        raise stored.file.changed(stored.name)
    element = np.empty((), type_info(dataset.get_type()).dtype)
    if dataset.shape is None or not stored.fits(dataset.shape + element.shape, element.dtype):
        raise stored.file.changed(stored.name)
    if stored.raw_folder is None or stored.raw_folder == os.getcwd():
        return dataset
    dataset.close()
    access = h5p.create(h5p.DATASET_ACCESS)
    access.set_efile_prefix(os.fsencode(stored.raw_folder))
    return h5d.open(opened.handle, encode(opened.name), access)


def _requests(pattern: Pattern, chunk_length: int) -> list[_Request]:
    slabs = hyperslabs(pattern) if isinstance(pattern, Runs) or pattern.length <= _MOST_HYPERSLABS else None
    if slabs is not None:
        stops = itertools.accumulate(slab.length for slab in slabs)
        return [
            _Request(slab, slice(stop - slab.length, stop), None)
            for slab, stop in zip(slabs, stops, strict=True)
        ]
    requests = []
    for start, stop in itertools.pairwise(touched(pattern, chunk_length).bounds.tolist()):
        indices = pattern.window(start, stop).listed()
        first, length = int(indices[0]), int(indices[-1] - indices[0]) + 1
        requests.append(_Request(Hyperslab(first, length, 1, length), slice(start, stop), indices - first))
    return requests


def _read(dataset: h5d.DatasetID, stored: StoredDataset, destination: Destination) -> None:
    rank, out = stored.rank, destination.out
    dtype, memory_type, _ = type_info(dataset.get_type())
    if out.dtype != stored.dtype:
        dtype = np.dtype((out.dtype, stored.shape[rank:]))
        memory_type = h5t.py_create(dtype)
    file_space = dataset.get_space()
    for requests in itertools.product(*map(_requests, destination.patterns[:rank], stored.effective_chunks)):
        lengths = tuple(request.slab.length for request in requests)
        if rank:
            start, stride, count, block = zip(*(request.slab for request in requests), strict=True)
            file_space.select_hyperslab(start, count, stride, block)
        # HDF5 leaves the buffer untouched where a dataset has neither data nor a fill value.
        values = np.zeros(lengths, dtype)
        dataset.read(h5s.create_simple(lengths), file_space, values, memory_type)
        keeps = (
            *(request.keep for request in requests),
            *(inner.listed() for inner in destination.patterns[rank:]),
        )
        for axis, keep in enumerate(keeps):
            if keep is not None and len(keep) < values.shape[axis]:
                values = values.take(keep, axis)
        out[view_key(request.positions for request in requests)] = (
            _as_text(values) if is_text(values.dtype) else values
        )


def _as_text(values: NDArray[Any]) -> NDArray[Any]:
    return np.array([decode(item or b"") for item in values.flat], object).reshape(values.shape)


def _explain(
    error: Exception, dataset: h5d.DatasetID, stored: StoredDataset, destination: Destination
) -> HslabError:
    for used in stored.filters:
        if not h5z.filter_avail(used.id):
            return UnsupportedFilterError(
                f"{stored.where}: the {filter_name(used)} filter is not installed on host "
                f"{socket.gethostname()}; `pip install hdf5plugin` brings the common ones, "
                "and HDF5_PLUGIN_PATH finds others"
            )
    if stored.chunks and isinstance(error, OSError):
        # HDF5 does not say which chunk it failed on.
        bounds = [
            touched(pattern, length).bounds[:-1].tolist()
            for pattern, length in zip(destination.patterns, stored.chunks, strict=True)
        ]
        for starts in itertools.product(*bounds):
            element = destination.cut([(start, start + 1) for start in starts])
            try:
                _read(dataset, stored, element)
            except OSError:
                corner = [
                    p.first // length * length
                    for p, length in zip(element.patterns, stored.chunks, strict=True)
                ]
                return stored.corrupt_chunk(corner, f"cannot be read by HDF5: {error}")
    return HslabError(f"{stored.where}: HDF5 cannot read it: {error}")
