"""The h5py reader, for all that the direct one leaves. It holds HDF5's lock while it reads."""

from __future__ import annotations

import itertools
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from h5py import h5d, h5s, h5z
from numpy.typing import NDArray

from ...errors import HslabError, UnsupportedFilterError
from ...hints import Settings
from ...kernel._heap import decode_in_place
from ...kernel.filters import filter_name
from ...manifest.dataset import StoredDataset
from ...manifest.types import is_text, native
from ...selection.chunks import touched
from ...selection.destination import Destination, view_key
from ...selection.patterns import Indices, Pattern, Runs
from .external import in_raw_folder
from .lock import ask
from .opening import open_dataset
from .plugins import provide_filter
from .requests import pieces, requests
from .types import swap_sequences, type_info, type_to_read

_Keeps: TypeAlias = list[tuple[int, Indices]]  # the axes of which only some positions are wanted, with these


def read_through_h5py(stored: StoredDataset, destinations: Sequence[Destination], settings: Settings) -> None:
    """Fill non-empty destinations. HDF5 converts the elements if the destinations are of another type."""
    for used in stored.filters:
        provide_filter(used.id)
    pending = deque(piece for destination in destinations for piece in pieces(stored, destination))
    dtype = destinations[0].out.dtype
    ask(lambda: _read_pending(stored, pending, dtype, settings))


def _read_pending(
    stored: StoredDataset, pending: deque[Destination], dtype: np.dtype[Any], settings: Settings
) -> None:
    """Take each piece off `pending` once it is read, so that a second attempt goes on from there."""
    with open_dataset(stored, settings) as dataset:
        reader = _DatasetReader(_same_dataset(dataset, stored), stored, dtype)
        while pending:
            try:
                reader.read(pending[0])
            except (OSError, RuntimeError, TypeError, ValueError) as error:
                raise _explain(error, reader, stored, pending[0]) from error
            pending.popleft()


def _same_dataset(dataset: h5d.DatasetID, stored: StoredDataset) -> h5d.DatasetID:
    if dataset.get_create_plist().get_layout() == h5d.VIRTUAL:
        raise stored.file.changed(stored.name)
    element = np.empty((), type_info(dataset.get_type()).dtype)
    if dataset.shape is None or not stored.fits(dataset.shape + element.shape, element.dtype):
        raise stored.file.changed(stored.name)
    return in_raw_folder(dataset, stored)


class _DatasetReader:
    """Reads an open dataset into arrays of `dtype`."""

    def __init__(self, dataset: h5d.DatasetID, stored: StoredDataset, dtype: np.dtype[Any]) -> None:
        self._dataset = dataset
        self._stored = stored
        self._file_space = dataset.get_space()
        self._element_shape = stored.shape[stored.rank :]
        if dtype == native(stored.stored_dtype):
            self._dtype, self._memory_type = stored.stored_dtype, type_info(dataset.get_type()).memory
        else:
            element = np.dtype((dtype, self._element_shape))
            self._dtype, self._memory_type = dtype, type_to_read(dataset.get_type(), element)
        self._is_text = is_text(self._dtype)
        # HDF5 leaves the buffer untouched where there is neither data nor a fill value, or no such field.
        creation = dataset.get_create_plist()
        self._needs_zeros = (
            creation.get_fill_time() == h5d.FILL_TIME_NEVER
            or creation.fill_value_defined() == h5d.FILL_VALUE_UNDEFINED
            or (self._dtype.names is not None and self._dtype != stored.stored_dtype)
        )

    def read(self, destination: Destination) -> None:
        patterns, out = destination
        rank = self._stored.rank
        inner = [
            (axis, pattern.listed())
            for axis, pattern in enumerate(patterns[rank:], rank)
            if pattern.length < self._stored.shape[axis]
        ]
        # Each element of variable length costs an allocation, so none is read that is not wanted.
        if self._dtype.hasobject and not all(isinstance(pattern, Runs) for pattern in patterns[:rank]):
            self._read_points(patterns[:rank], inner, out)
            return
        by_axis = [requests(self._stored, axis, patterns[axis]) for axis in range(rank)]
        for call in itertools.product(*by_axis):
            if call:
                start, stride, count, block = zip(*(request.slab for request in call), strict=True)
                self._file_space.select_hyperslab(start, count, stride, block)
            outer = [(axis, request.keep) for axis, request in enumerate(call) if request.keep is not None]
            part = out[view_key(request.positions for request in call)]
            self._read_selected(tuple(request.slab.length for request in call), outer + inner, part)

    def _read_points(self, patterns: Sequence[Pattern], inner: _Keeps, out: NDArray[Any]) -> None:
        points = np.stack(np.meshgrid(*(pattern.listed() for pattern in patterns), indexing="ij"), axis=-1)
        self._file_space.select_elements(points.reshape(-1, len(patterns)).astype(np.uint64))
        self._read_selected(points.shape[:-1], inner, out)

    def _read_selected(self, lengths: tuple[int, ...], keeps: _Keeps, out: NDArray[Any]) -> None:
        in_place = not keeps and out.flags.c_contiguous and out.dtype == self._dtype
        values = out if in_place else np.empty(lengths + self._element_shape, self._dtype)
        if self._needs_zeros:
            values[...] = np.zeros((), self._dtype)
        self._dataset.read(h5s.create_simple(lengths), self._file_space, values, self._memory_type)
        swap_sequences(values)
        for axis, keep in keeps:
            values = values.take(keep, axis)
        if self._is_text:
            decode_in_place(values.reshape(-1))
        if not in_place:
            out[...] = values


def _explain(
    error: Exception, reader: _DatasetReader, stored: StoredDataset, destination: Destination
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
                reader.read(element)
            except OSError:
                along = zip(element.patterns, stored.chunks, strict=True)
                corner = [pattern.first // length * length for pattern, length in along]
                return stored.corrupt_chunk(corner, f"cannot be read by HDF5: {error}")
    return HslabError(f"{stored.where}: HDF5 cannot read it: {error}")
