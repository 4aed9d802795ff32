"""What h5py reads, by its own high-level interface, to check our readers against."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ...errors import HslabError, message_of
from ...manifest.types import decode, encode, is_text, native
from ...selection.destination import view_key
from .types import swap_sequences

_FAILURES = (KeyError, OSError, OverflowError, RuntimeError, TypeError, ValueError)


class OracleError(HslabError):
    """h5py cannot read something, so there is nothing to compare with."""


def is_hdf5(path: str) -> bool:
    return bool(h5py.is_hdf5(path))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[h5py.File]:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401  (importing registers its filters)
    try:
        with h5py.File(path, "r") as file:
            yield file
    except _FAILURES as error:
        raise OracleError(message_of(error)) from None


def link_names(path: str) -> list[str]:
    """Return the path of every link in a file, whatever it leads to."""
    names: list[bytes] = []
    with _opened(path) as file:
        file.id.links.visit(names.append)
    return [f"/{decode(name)}" for name in names]


def dataset_shape(path: str, name: str) -> tuple[int, ...] | None:
    """Return a dataset's shape, with the axes of its elements, or None for anything without values."""
    with _opened(path) as file:
        found = file[encode(name)]
        if not isinstance(found, h5py.Dataset) or found.shape is None:
            return None
        return (*found.shape, *np.empty((), found.dtype).shape)


def read_box(path: str, name: str, box: tuple[slice, ...]) -> NDArray[Any]:
    """Return part of a dataset, in native byte order and with `str` for variable-length strings."""
    with _opened(path) as file:
        dataset = file[encode(name)]
        own, within = box[: dataset.ndim], box[dataset.ndim :]
        element = np.empty((), dataset.dtype)
        shape = (*(part.stop - part.start for part in own), *element.shape)
        values = np.asarray(dataset[(*own, ...)], element.dtype).reshape(shape)
        swap_sequences(values)
        values = values[view_key([*[slice(None)] * len(own), *within])]
    if is_text(values.dtype):
        return np.array([decode(item) for item in values.flat], values.dtype).reshape(values.shape)
    return np.asarray(values, native(values.dtype))


def differing(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool]:
    """Mark the elements that differ, of two arrays of one shape and type. NaN equals NaN, and 0 is not -0."""
    marks = np.zeros(theirs.shape, bool)
    if theirs.dtype.names:
        for field in theirs.dtype.names:
            in_field = differing(ours[field], theirs[field])
            marks |= in_field.any(axis=tuple(range(marks.ndim, in_field.ndim)))
    elif theirs.dtype.kind == "O":
        marks.flat[:] = [not _same_object(*pair) for pair in zip(ours.flat, theirs.flat, strict=True)]
    elif theirs.dtype.kind == "c":
        marks |= differing(ours.real, theirs.real) | differing(ours.imag, theirs.imag)
    elif theirs.dtype.kind == "f":
        unequal = (ours != theirs) | (np.signbit(ours) != np.signbit(theirs))
        marks |= unequal & ~(np.isnan(ours) & np.isnan(theirs))
    else:
        as_bytes = np.dtype((np.void, theirs.dtype.itemsize))
        marks |= ours.view(as_bytes) != theirs.view(as_bytes)
    return marks


def _same_object(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(theirs, np.ndarray):
        return (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype) and not differing(ours, theirs).any()
    if isinstance(theirs, h5py.Reference):
        return bool(ours) == bool(theirs)  # h5py shows no more of one whose file is closed
    return bool(ours == theirs)
