"""The one writer of a file. HDF5 says where each chunk goes, and we put it there outside HDF5's lock."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

import h5py
import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from ..errors import HslabError, NotHDF5Error, message_of, where
from ..parsers.libhdf5.lock import HDF5_LOCK
from ..parsers.libhdf5.messages import Cause, cause_of
from ..parsers.libhdf5.types import type_to_write
from ..storage.journal import write_at
from ._shield import Shield
from .editing import Edit, start_write_back
from .layouts import Layout, LayoutStep, OutputDataset, destination_of, find_dataset, is_taken, open_dataset

_T = TypeVar("_T")

_FILL_BUFFER = 256 * 2**10  # HDF5 writes fill values in larger steps than this
_COPY_STEP = 2**20
# As netCDF creates its files. It lists variables in the order of their creation.
_NETCDF_OPTIONS = {"libver": ("v108", "latest"), "track_order": True}


class EncodedChunks(NamedTuple):
    """Encoded chunks. For each there is its corner, and a row of its offset in `data`, size and mask."""

    name: str
    corners: NDArray[np.int64]
    rows: NDArray[np.int64]
    data: NDArray[np.uint8]


class PlainValues(NamedTuple):
    """Elements for HDF5 to store, from `corner` on."""

    name: str
    corner: tuple[int, ...]
    data: NDArray[Any]


Piece: TypeAlias = EncodedChunks | PlainValues


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).__array_interface__["data"][0])


class Stream(Edit):
    """What HDF5 writes to. When it passes on bytes of our own array, only their place is noted."""

    _ours = range(0)
    _spans: list[list[int]]
    _dropped: list[range] | None = None

    @contextmanager
    def postponing(self, data: NDArray[Any]) -> Iterator[list[list[int]]]:
        """Yield a list that gains, for each stretch left to write, its offsets in the file and in `data`."""
        start = _address(data)
        self._ours, self._spans = range(start, start + data.nbytes), []
        try:
            yield self._spans
        finally:
            self._ours = range(0)

    @contextmanager
    def dropping_large_writes(self) -> Iterator[list[range]]:
        """Yield a list that gains the stretches of the file that were not written."""
        self._dropped = []
        try:
            yield self._dropped
        finally:
            self._dropped = None

    def write(self, data: Any) -> int:
        size = len(data)
        if self._dropped is not None and size >= _FILL_BUFFER:
            self._dropped.append(range(self.skip(size), self.tell()))
            return size
        if not self._ours or self.tell() < self.kept or (address := _address(data)) not in self._ours:
            return super().write(data)
        offset, start = self.skip(size), address - self._ours.start
        last = self._spans[-1] if self._spans else None
        if last and last[2] == start and last[0] + last[2] - last[1] == offset:
            last[2] += size
        else:
            self._spans.append([offset, start, start + size])
        return size


class Writer:
    """An HDF5 file open for writing. Any thread may call it. `path` serves only the error messages."""

    def __init__(self, stream: Stream, layout: Layout, path: str) -> None:
        self._stream, self._path = stream, path
        self._datasets: dict[str, h5py.Dataset] = {}
        self._old_shapes = layout.old_shapes
        if layout.template:
            with open(layout.template, "rb") as template:
                while data := template.read(_COPY_STEP):
                    stream.write(data)
        self._shield = Shield(stream)
        with ExitStack() as on_failure:
            with HDF5_LOCK:
                self._file = self._open(layout)
                on_failure.callback(self.close)
            self._check()
            for step in layout.steps:
                self.apply(step)
            on_failure.pop_all()

    def _open(self, layout: Layout) -> h5py.File:
        mode = "r+" if self._shield.seek(0, os.SEEK_END) else "w"
        options = _NETCDF_OPTIONS if layout.is_netcdf else {}
        try:
            return h5py.File(self._shield, mode, **options)
        except OSError as error:
            self._check()
            if cause_of(error) is Cause.NO_SIGNATURE:
                raise NotHDF5Error(
                    f"cannot add to {self._path!r}: it is not an HDF5 or netCDF-4 file"
                ) from None
            raise HslabError(f"cannot add to {self._path!r}: {error}") from None

    def _check(self) -> None:
        """Raise what has been kept from HDF5: a failure of the disk, or Ctrl-C."""
        if self._shield.failure is not None:
            raise self._shield.failure

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        """Name the dataset in h5py's errors. A failed write comes first, since it may be their cause."""
        try:
            yield
        except (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError) as error:
            self._check()
            kind = TypeError if isinstance(error, TypeError) else ValueError
            message = f"{where(self._path, name)}: {message_of(error)}"
            raise (HslabError if isinstance(error, OSError) else kind)(message) from None
        self._check()

    def apply(self, step: LayoutStep) -> None:
        with HDF5_LOCK, self._explaining(step.name):
            step.apply(self._file)

    def create(self, step: LayoutStep) -> OutputDataset:
        with HDF5_LOCK, self._explaining(step.name):
            step.apply(self._file)
            return destination_of(open_dataset(self._file, step.name), step.name)

    def inspect(self, function: Callable[[h5py.File], _T]) -> _T:
        """Return the plain data that a function finds in the file."""
        with HDF5_LOCK, self._explaining("/"):
            return function(self._file)

    def has(self, name: str) -> bool:
        with HDF5_LOCK, self._explaining(name):
            return is_taken(self._file, name)

    def describe(self, name: str) -> OutputDataset | None:
        """Describe a dataset, or return None if the name is free."""
        with HDF5_LOCK, self._explaining(name):
            dataset = find_dataset(self._file, name)
            return None if dataset is None else destination_of(dataset, name)

    def attributes(self, name: str, wanted: tuple[str, ...]) -> dict[str, Any]:
        """Return those of the wanted attributes that a dataset has."""
        with HDF5_LOCK, self._explaining(name):
            attributes = self._file[name].attrs
            return {key: attributes[key] for key in wanted if key in attributes}

    def put(self, piece: Piece) -> None:
        """Store a piece. No two may share a chunk, unless both are `PlainValues`."""
        with ExitStack() as stack:
            with HDF5_LOCK, self._explaining(piece.name):
                dataset = self._dataset(piece.name)
                if isinstance(piece, PlainValues):
                    self._allocate(dataset, piece)
                    _put_values(dataset, piece.corner, piece.data)
                    return
                self._displace_old_chunks(dataset, piece)
                with self._stream.postponing(piece.data) as spans:
                    _put_chunks(dataset, piece)
                # Another thread may close the file, and the number of its descriptor be used again.
                stack.callback(os.close, descriptor := os.dup(self._stream.descriptor))
            for offset, start, stop in spans:
                write_at(descriptor, piece.data[start:stop], offset)
                start_write_back(descriptor, offset, offset + stop - start)

    def _dataset(self, name: str) -> h5py.Dataset:
        if not self._file:
            raise ValueError("the write has ended")  # tasks may outlive the failure of another
        if name not in self._datasets:
            self._datasets[name] = open_dataset(self._file, name)
        return self._datasets[name]

    def put_all(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self.put(piece)

    def _allocate(self, dataset: h5py.Dataset, piece: PlainValues) -> None:
        """Spare contiguous data the fill values that HDF5 would write first. Pieces cover all of it."""
        if dataset.id.get_storage_size() or dataset.size * dataset.dtype.itemsize < _FILL_BUFFER:
            return
        if dataset.chunks or dataset.dtype.hasobject or not dataset.shape:
            return
        with self._stream.dropping_large_writes() as dropped:
            _put_values(dataset, piece.corner, piece.data[(slice(1),) * piece.data.ndim])
        start, size = dataset.id.get_offset(), dataset.id.get_storage_size()
        if not all(start <= stretch.start and stretch.stop <= start + size for stretch in dropped):
            raise RuntimeError("HDF5 wrote outside the dataset while allocating it")

    def _displace_old_chunks(self, dataset: h5py.Dataset, piece: EncodedChunks) -> None:
        """HDF5 keeps the filter mask of a chunk that is replaced by one of the same size."""
        if piece.name in self._old_shapes and dataset.id.get_create_plist().get_nfilters():
            old = (piece.corners < self._old_shapes[piece.name]).all(axis=1)
            for corner in piece.corners[old].tolist():
                dataset.id.write_direct_chunk(corner, b"\0")

    def finish(self) -> None:
        """Close the file, and make the changes."""
        with HDF5_LOCK, self._explaining("/"):
            self._file.close()
        self._stream.commit()

    def close(self) -> None:
        """Close the file without making the changes. Its errors no longer matter, but Ctrl-C does."""
        with HDF5_LOCK:
            known = self._shield.failure
            self._shield.stop()
            with suppress(OSError, RuntimeError):
                self._file.close()
            if self._shield.failure is not known and not isinstance(self._shield.failure, Exception):
                self._check()


def _put_chunks(dataset: h5py.Dataset, piece: EncodedChunks) -> None:
    write, data = dataset.id.write_direct_chunk, piece.data.data
    for corner, (offset, size, mask) in zip(piece.corners.tolist(), piece.rows.tolist(), strict=True):
        write(corner, data[offset : offset + size], mask)


def _put_values(dataset: h5py.Dataset, corner: tuple[int, ...], data: NDArray[Any]) -> None:
    box = tuple(slice(start, start + size) for start, size in zip(corner, data.shape, strict=True))
    stored = dataset.id.get_type()
    if memory := type_to_write(stored, dataset.dtype):
        elements, space = np.require(data, dataset.dtype.base, "C"), dataset.id.get_space()
        counts = data.shape[: dataset.ndim]
        if counts:
            space.select_hyperslab(corner[: dataset.ndim], counts)
        dataset.id.write(h5s.create_simple(counts), space, elements, memory)
        return
    if not data.dtype.hasobject or h5py.check_string_dtype(dataset.dtype) or dataset.dtype.names:
        dataset[box] = data
        return
    # h5py would take an array of equally long sequences for one with another axis.
    elements, base = np.empty(data.shape, dataset.dtype), h5py.check_vlen_dtype(dataset.dtype)
    for index, element in np.ndenumerate(data):
        elements[index] = sequence = element if base is None else np.asarray(element).astype(base)
        if base is not None and base.kind in "biu" and not np.array_equal(sequence, element):
            raise ValueError(f"the sequence {element} does not fit {base}")
    dataset.write_direct(elements, dest_sel=box or None)
