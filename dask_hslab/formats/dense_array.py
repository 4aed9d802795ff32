"""Bioconductor's `dense_array` directories, as alabaster and dolomite write them."""

from __future__ import annotations

import errno
import itertools
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from ..cf.conversion import Utf8
from ..cf.options import ValueOptions
from ..errors import RefusedError, where
from ..hints import Settings, resolve_hints
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Source
from ..manifest.tree import DatasetInfo, GroupInfo, Location
from ..manifest.types import is_text, text_of
from ..read.graph import to_dask
from ..read.joining import make_view
from ..read.sources import read
from ..read.view import View
from ..selection.patterns import Runs
from ..storage.expanding import expand, is_url
from ..storage.file import File
from .trees import open_tree

PLACEHOLDER = "missing-value-placeholder"
_GROUP = "dense_array"
_VERSIONS = ("1.0", "1.1")
_TYPES = ("integer", "boolean", "number", "string", "vls")
_LONGEST_OBJECT = 2**20
_HEAP_WINDOW = 16 * 2**20  # strings that start within this many bytes are read at once
_URL_TAIL = re.compile(r"\?|::")
_OTHER_TOOL = "dolomite_base.read_object in Python, or alabaster.base::readObject in R"


class DenseArray(NamedTuple):
    """`labels` maps an axis of `view` to the names along it."""

    view: View
    labels: dict[int, View]


def from_dense_array(
    directory: str | os.PathLike[str],
    *,
    chunks: Any = "auto",
    select: Any = ...,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> da.Array:
    """Open a Bioconductor `dense_array` directory or URL as a dask array.

    It has the declared type and axis order, and is masked if the file has a placeholder.
    The other arguments are those of `from_hdf`.
    """
    return to_dask(
        open_dense_array(directory, resolve_hints(hints), storage_options).view.index(select), chunks
    )


def open_dense_array(
    directory: Any, settings: Settings, storage_options: Mapping[str, Any] | None, labelled: bool = False
) -> DenseArray:
    _check_object(object_file(directory, settings, storage_options), settings)
    tree = open_tree(file_inside(directory, "array.h5", _GROUP, settings, storage_options), _GROUP, settings)

    def member(name: str) -> DatasetInfo:
        return Location(tree, f"{_GROUP}/{name}").dataset([PLACEHOLDER])

    (group,) = tree.describe([_GROUP], ("type", "transposed"))
    kind, transposed = _declaration(group)
    data = member("pointers" if kind == "vls" else "data")
    if kind == "vls":
        options: dict[str, Any] = {"decoder": _heap_strings(data, member("heap"), settings)}
    else:
        options = _options(kind, data)
    view = make_view([data], ValueOptions(placeholder=_placeholder(data), **options), settings)
    labels = {}
    if labelled and isinstance(group, GroupInfo) and "names" in group.members:
        (names,) = tree.describe([f"{_GROUP}/names"], ())
        if not isinstance(names, GroupInfo):
            raise RefusedError(f"{names.subject}: this should be a group, with a dataset for each axis")
        for name in names.members:
            axis, labels_view = _labels(name, member(f"names/{name}"), view.shape, settings)
            labels[len(view.shape) - 1 - axis if transposed else axis] = labels_view
    return DenseArray(view.transpose() if transposed else view, labels)


def file_inside(
    directory: Any, name: str, group: str, settings: Settings, storage_options: Mapping[str, Any] | None
) -> File:
    """Return the file `name` in a directory, local or remote. `group` serves only the error messages."""
    path = os.fsdecode(directory)
    # A query, or the rest of a chain of URLs, stays at the end.
    rest = _URL_TAIL.search(path, path.find("://")) if is_url(path) else None
    head, tail = (path[: rest.start()], path[rest.start() :]) if rest else (path, "")
    file, *others = expand([os.path.join(head, name) + tail], group, settings, storage_options or {})
    if others:
        raise ValueError(f"{where(file.path, group)}: {len(others) + 1} files were given, and one is needed")
    return file


def object_file(directory: Any, settings: Settings, storage_options: Mapping[str, Any] | None) -> File:
    """Return the file that marks a directory as a Bioconductor object."""
    try:
        return file_inside(directory, "OBJECT", _GROUP, settings, storage_options)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise FileNotFoundError(
            errno.ENOENT,
            f"{error.strerror}; a dense array is a directory with the files OBJECT and array.h5 "
            "(an HDF5 file alone opens with from_hdf)",
        ) from None


def _check_object(file: File, settings: Settings) -> None:
    if file.size > _LONGEST_OBJECT:
        raise RefusedError(f"{file.path!r} is over {_LONGEST_OBJECT} bytes long, which no OBJECT file is")
    try:
        metadata = json.loads(file.head(file.size, _GROUP, settings))
    except (RecursionError, ValueError) as error:
        raise RefusedError(f"{file.path!r} is not valid JSON: {error}") from None
    kind = metadata.get("type") if isinstance(metadata, dict) else None
    if kind != _GROUP:
        raise RefusedError(
            f"{file.path!r}: the object's type is {kind!r}, not 'dense_array'; use {_OTHER_TOOL}"
        )
    details = metadata.get(_GROUP)
    version = details.get("version") if isinstance(details, dict) else None
    if version not in _VERSIONS:
        raise RefusedError(
            f"{file.path!r}: dense_array version {version!r} is not one of {_VERSIONS}; use {_OTHER_TOOL}"
        )


def _declaration(group: DatasetInfo | GroupInfo) -> tuple[str, bool]:
    attributes = group.attributes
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


def _options(kind: str, data: DatasetInfo) -> dict[str, Any]:
    stored = data.source.dtype
    if kind == "string":
        return {"decoder": _strings(data)}
    if stored.kind not in "biuf":
        raise RefusedError(f"{data.subject}: the type is {kind!r}, but the data is stored as {stored}")
    if kind == "integer":
        return {"dtype": np.int32, "lossless": True}
    return {"dtype": bool if kind == "boolean" else stored if stored.kind == "f" else np.float64}


def _placeholder(data: DatasetInfo) -> Any:
    value = data.attributes.get(PLACEHOLDER)
    return value.partition(b"\0")[0] if isinstance(value, bytes) else value


def _labels(name: str, labels: DatasetInfo, shape: tuple[int, ...], settings: Settings) -> tuple[int, View]:
    if name not in map(str, range(len(shape))) or labels.source.shape != (shape[int(name)],):
        raise RefusedError(f"{labels.subject}: these names fit no axis of the stored shape {shape}")
    return int(name), make_view([labels], ValueOptions(decoder=_strings(labels)), settings)


def _strings(data: DatasetInfo) -> _TerminatedStrings:
    if data.source.dtype.kind != "S" and not is_text(data.source.dtype):
        raise RefusedError(f"{data.subject}: it should hold strings, but is stored as {data.source.dtype}")
    return _TerminatedStrings(data.subject)


def _heap_strings(pointers: DatasetInfo, heap: DatasetInfo, settings: Settings) -> _HeapStrings:
    fields: Mapping[str, Any] = pointers.source.dtype.fields or {}
    if not all(name in fields and fields[name][0].kind in "iu" for name in ("offset", "length")):
        raise RefusedError(f"{pointers.subject}: pointers need the integer members offset and length")
    if len(heap.source.shape) != 1 or heap.source.dtype.itemsize != 1:
        raise RefusedError(f"{heap.subject}: the heap is not a vector of bytes")
    return _HeapStrings(pointers.subject, heap.source, settings)


class _TerminatedStrings(Utf8):
    """The format ends a string at its first NUL, where NumPy drops only those at the end."""

    def decode(self, items: list[bytes]) -> NDArray[Any]:
        return super().decode([item.partition(b"\0")[0] for item in items])


@dataclass(frozen=True, repr=False)
class _HeapStrings(Utf8):
    """Turns pointers into the strings that they point at, reading only the heap chunks that hold those."""

    heap: Source
    settings: Settings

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
        strings = np.full(len(offsets), "", object)
        order = np.flatnonzero(lengths)
        order = order[offsets[order].argsort()]
        starts, stops = offsets[order].astype(np.int64), (offsets + lengths)[order].astype(np.int64)
        for low, high in itertools.pairwise(self._neighbours(starts, stops)):
            origin = int(starts[low])
            data = read(
                self.heap, [Runs(origin, int(stops[low:high].max()) - origin)], self.settings
            ).tobytes()
            spans = zip(
                (starts[low:high] - origin).tolist(), (stops[low:high] - origin).tolist(), strict=True
            )
            strings[order[low:high]] = self.decode(
                [data[start:stop].partition(b"\0")[0] for start, stop in spans]
            )
        return strings.reshape(stored.shape)

    def _neighbours(self, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> list[int]:
        """Return the bounds of groups of sorted ranges that have no untouched chunk between them."""
        if not len(starts):
            return []
        chunk = self.heap.effective_chunks[0] if isinstance(self.heap, StoredDataset) else 1
        reached = (np.maximum.accumulate(stops)[:-1] - 1) // chunk
        window = chunk * (1 + _HEAP_WINDOW // chunk)
        apart = (starts[1:] // chunk > reached + 1) | (np.diff(starts // window) > 0)
        return [0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)]
