"""Bioconductor's `dense_array` directories, as alabaster and dolomite write them."""

from __future__ import annotations

import errno
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Utf8
from ..cf.options import ValueOptions
from ..errors import RefusedError, where
from ..hints import Settings
from ..manifest.model import Group, Variable
from ..manifest.mosaic import Source
from ..manifest.tree import Location, Tree
from ..manifest.types import is_text, text_of
from ..selection.patterns import Pattern, from_ranges
from ..storage.expanding import expand
from ..storage.file import File
from ..storage.urls import is_url

_Read: TypeAlias = Callable[[Source, Sequence[Pattern]], NDArray[Any]]

PLACEHOLDER = "missing-value-placeholder"
GROUP = "dense_array"
_VERSIONS = ("1.0", "1.1")
_TYPES = ("integer", "boolean", "number", "string", "vls")
_LONGEST_OBJECT = 2**20
_URL_TAIL = re.compile(r"\?|::")
_OTHER_TOOL = "dolomite_base.read_object in Python, or alabaster.base::readObject in R"


class DenseArray(NamedTuple):
    data: Variable
    options: ValueOptions
    transposed: bool
    has_names: bool


def describe_array(tree: Tree, read: _Read) -> DenseArray:
    """Strings that lie in a heap are fetched with `read`, when their pointers are."""
    (group,) = tree.describe([GROUP])
    kind, transposed = _declaration(group)
    data = _member(tree, "pointers" if kind == "vls" else "data")
    options = (
        {"decoder": _heap_strings(data, _member(tree, "heap"), read)}
        if kind == "vls"
        else _options(kind, data)
    )
    placeholder = as_h5py_shows(data.attrs).get(PLACEHOLDER)
    if isinstance(placeholder, bytes):
        placeholder = placeholder.partition(b"\0")[0]
    elif isinstance(placeholder, np.integer) and data.source.dtype.kind in "iu":
        # R's NA may stand beside a type that is too narrow for it.
        placeholder = placeholder if placeholder.astype(data.source.dtype) == placeholder else ()
    has_names = isinstance(group, Group) and "names" in group.members
    return DenseArray(data, ValueOptions(placeholder=placeholder, **options), transposed, has_names)


def axis_names(tree: Tree, array: DenseArray) -> Iterator[tuple[int, Variable, ValueOptions]]:
    """Yield each axis that has names, as the user counts it, with them and how to decode them."""
    if not array.has_names:
        return
    shape, (group,) = array.data.source.shape, tree.describe([f"{GROUP}/names"])
    if not isinstance(group, Group):
        raise RefusedError(f"{group.subject}: this should be a group, with a dataset for each axis")
    for name in group.members:
        names = _member(tree, f"names/{name}")
        if name not in map(str, range(len(shape))) or names.source.shape != (shape[int(name)],):
            raise RefusedError(f"{names.subject}: these names fit no axis of the stored shape {shape}")
        axis = len(shape) - 1 - int(name) if array.transposed else int(name)
        yield axis, names, ValueOptions(decoder=_strings(names))


def _member(tree: Tree, name: str) -> Variable:
    return Location(tree, f"{GROUP}/{name}").variable()


def files_inside(
    directory: Any, name: str, group: str, settings: Settings, storage_options: Mapping[str, Any] | None
) -> list[File]:
    """Return the file `name` in a directory, or in each of a glob. `group` serves only the error messages."""
    path = os.fsdecode(directory)
    # A query, or the rest of a chain of URLs, stays at the end.
    rest = _URL_TAIL.search(path, path.find("://")) if is_url(path) else None
    head, tail = (path[: rest.start()], path[rest.start() :]) if rest else (path, "")
    return expand([os.path.join(head, name) + tail], group, settings, storage_options or {})


def _file_inside(directory: Any, name: str, settings: Settings, options: Mapping[str, Any] | None) -> File:
    file, *others = files_inside(directory, name, GROUP, settings, options)
    if others:
        raise ValueError(f"{where(file.path, GROUP)}: {len(others) + 1} files were given, and one is needed")
    return file


def object_file(directory: Any, settings: Settings, storage_options: Mapping[str, Any] | None) -> File:
    """Return the file that marks a directory as a Bioconductor object."""
    try:
        return _file_inside(directory, "OBJECT", settings, storage_options)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise FileNotFoundError(
            errno.ENOENT,
            f"{error.strerror}; a dense array is a directory with the files OBJECT and array.h5 "
            "(an HDF5 file alone opens with from_hdf)",
        ) from None


def array_file(directory: Any, settings: Settings, storage_options: Mapping[str, Any] | None) -> File:
    """Return the HDF5 file of a directory that holds a dense array."""
    _check_object(object_file(directory, settings, storage_options), settings)
    return _file_inside(directory, "array.h5", settings, storage_options)


def _check_object(file: File, settings: Settings) -> None:
    if file.size > _LONGEST_OBJECT:
        raise RefusedError(f"{file.path!r} is over {_LONGEST_OBJECT} bytes long, which no OBJECT file is")
    try:
        metadata = json.loads(file.head(file.size, GROUP, settings))
    except (RecursionError, ValueError) as error:
        raise RefusedError(f"{file.path!r} is not valid JSON: {error}") from None
    kind = metadata.get("type") if isinstance(metadata, dict) else None
    if kind != GROUP:
        raise RefusedError(
            f"{file.path!r}: the object's type is {kind!r}, not 'dense_array'; use {_OTHER_TOOL}"
        )
    details = metadata.get(GROUP)
    version = details.get("version") if isinstance(details, dict) else None
    if version not in _VERSIONS:
        raise RefusedError(
            f"{file.path!r}: dense_array version {version!r} is not one of {_VERSIONS}; use {_OTHER_TOOL}"
        )


def _declaration(group: Variable | Group) -> tuple[str, bool]:
    attributes = as_h5py_shows(group.attrs)
    if "type" not in attributes:
        raise RefusedError(
            f"{group.subject}: the attribute type is missing; from_hdf opens the data as stored"
        )
    kinds = [text_of(item) for item in np.ravel(attributes["type"]).tolist()]
    if len(kinds) != 1 or kinds[0] not in (*_TYPES, "float"):
        raise RefusedError(f"{group.subject}: the type {', '.join(map(repr, kinds))} is not one of {_TYPES}")
    transposed = np.asarray(attributes.get("transposed", 0))
    if transposed.size != 1 or transposed.dtype.kind not in "biuf":
        raise RefusedError(f"{group.subject}: the attribute transposed is {transposed!r}, not an integer")
    return kinds[0], bool(transposed)


def _options(kind: str, data: Variable) -> dict[str, Any]:
    stored = data.source.dtype
    if kind == "string":
        return {"decoder": _strings(data)}
    if stored.kind not in "biuf":
        raise RefusedError(f"{data.subject}: the type is {kind!r}, but the data is stored as {stored}")
    if kind == "integer":
        return {"dtype": np.int32, "lossless": True}
    return {"dtype": bool if kind == "boolean" else stored if stored.kind == "f" else np.float64}


def _strings(data: Variable) -> _TerminatedStrings:
    if data.source.dtype.kind != "S" and not is_text(data.source.dtype):
        raise RefusedError(f"{data.subject}: it should hold strings, but is stored as {data.source.dtype}")
    return _TerminatedStrings(data.subject)


def _heap_strings(pointers: Variable, heap: Variable, read: _Read) -> _HeapStrings:
    fields: Mapping[str, Any] = pointers.source.dtype.fields or {}
    if not all(name in fields and fields[name][0].kind in "iu" for name in ("offset", "length")):
        raise RefusedError(f"{pointers.subject}: pointers need the integer members offset and length")
    if len(heap.source.shape) != 1 or heap.source.dtype.itemsize != 1:
        raise RefusedError(f"{heap.subject}: the heap is not a vector of bytes")
    return _HeapStrings(pointers.subject, heap.source, read)


class _TerminatedStrings(Utf8):
    """The format ends a string at its first NUL, where NumPy drops only those at the end."""

    def decode(self, items: list[bytes]) -> NDArray[Any]:
        return super().decode([item.partition(b"\0")[0] for item in items])


@dataclass(frozen=True, repr=False)
class _HeapStrings(Utf8):
    """Turns pointers into the strings that they point at, reading only the heap chunks that hold those."""

    heap: Source
    read: _Read

    def __repr__(self) -> str:
        return f"HeapStrings({self.heap.token})"

    def __call__(self, stored: NDArray[Any]) -> NDArray[Any]:
        # A negative member becomes too large.
        offsets, lengths = (stored[name].ravel().astype(np.uint64) for name in ("offset", "length"))
        (size,) = self.heap.shape
        if (outside := (offsets > size) | (lengths > size - np.minimum(offsets, size))).any():
            raise RefusedError(
                f"{self.subject}: a pointer (offset {offsets[outside][0]}, length {lengths[outside][0]}) "
                f"reaches past the heap of {size} bytes"
            )
        starts, stops = offsets.astype(np.int64), (offsets + lengths).astype(np.int64)
        # Strings may share bytes, so each range begins where those before it have reached.
        order = starts.argsort()
        reached = np.maximum.accumulate(stops[order])
        wanted = from_ranges(np.maximum(starts[order], np.append(0, reached)[:-1]), reached)
        data, places = self.read(self.heap, [wanted]).tobytes(), wanted.rank(starts)
        spans = zip(places.tolist(), (places + stops - starts).tolist(), strict=True)
        return self.decode([data[start:stop].partition(b"\0")[0] for start, stop in spans]).reshape(
            stored.shape
        )
