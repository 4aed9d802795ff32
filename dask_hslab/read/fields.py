"""Fields of records as a source of their own. Only their bytes are placed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray

from ..errors import message_of, near_matches
from ..hints import Settings
from ..kernel.transfer import has_fields
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived
from ..manifest.model import Variable
from ..manifest.mosaic import Source
from ..manifest.records import is_part_of
from ..manifest.types import decode, is_text, native
from ..manifest.versions import relying_on
from ..selection.blocks import Grid
from ..selection.destination import Destination
from ..selection.patterns import Pattern
from .sources import read_into

_decoded = np.frompyfunc(decode, 1, 1)


def names_fields(key: Any) -> bool:
    """Tell whether an index is the name of a field, or several."""
    if isinstance(key, list | tuple):
        return bool(key) and all(isinstance(item, str) for item in key)
    return isinstance(key, str)


def dataset_of_fields(dataset: Variable, names: str | Sequence[str], relied_on: Sequence[str]) -> Variable:
    """Like `with_fields`. Attributes that are records, such as a `_FillValue`, are narrowed too."""
    try:
        fields = with_fields(relying_on(dataset.source, dataset.attrs, relied_on), names)
    except KeyError as error:
        raise KeyError(f"{dataset.subject}: {message_of(error)}") from None
    attributes = dict(dataset.attrs)
    for name, value in attributes.items():
        if not isinstance(value, np.ndarray | np.generic):
            continue
        if is_part_of(dataset.source.dtype, native(value.dtype)):
            attributes[name] = _only(np.asarray(value), names)
    return Variable(dataset.dims, fields, attributes, subject=dataset.subject)


def with_fields(source: Source, names: str | Sequence[str]) -> Fields:
    """Return one field of a source of records, or records of the listed fields. Raises KeyError."""
    known = source.dtype.names
    wanted = [names] if isinstance(names, str) else list(names)
    if known is None:
        raise KeyError(f"there is no field {wanted[0]!r}, as the elements are {source.dtype} and not records")
    for name in wanted:
        if name not in known:
            raise KeyError(f"there is no field {name!r}{near_matches(name, known)}")
        if wanted.count(name) > 1:
            raise KeyError(f"the field {name!r} is named twice")
    kept = np.dtype([(name, source.dtype[name]) for name in wanted])
    path = (names,) if isinstance(names, str) else ()
    if isinstance(source, Fields):
        return Fields(source.source, _narrowed(source.record, source.path, kept), source.path + path)
    return Fields(source, kept, path)


def _only(records: NDArray[Any], names: str | Sequence[str]) -> NDArray[Any]:
    if isinstance(names, str):
        return records[names]
    return repack_fields(records[list(names)])


def _narrowed(record: np.dtype[Any], path: tuple[str, ...], kept: np.dtype[Any]) -> np.dtype[Any]:
    """Return the record with `kept` in place of the type at `path`."""
    if not path:
        return kept
    field = record[path[0]]
    return np.dtype([(path[0], _narrowed(field.base, path[1:], kept), field.shape)])


class Fields(Derived):
    """`record` has just the wanted fields of the source's, and `path` leads to the elements in it.

    A field that is an array adds its axes at the end.
    """

    def __init__(self, source: Source, record: np.dtype[Any], path: tuple[str, ...]) -> None:
        self.source = source
        self.record = record
        self.path = path
        element = self._pick(np.empty((), record))
        self.shape = source.shape + element.shape
        self.dtype = element.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return Fields, (self.source, self.record, self.path)

    @cached_property
    def leaves(self) -> tuple[StoredDataset, ...]:
        return tuple(map(self._as_leaf, self.source.leaves))

    @property
    def token(self) -> str:
        return f"{self.source.token}{self.record!r}{self.path}"

    def grid(self, axis: int) -> Grid:
        if axis < len(self.source.shape):
            return self.source.grid(axis)
        return Grid(self.shape[axis])

    def _pick(self, records: NDArray[Any]) -> NDArray[Any]:
        for name in self.path:
            records = records[name]
        return records

    def _as_leaf(self, leaf: StoredDataset) -> StoredDataset:
        """Return a dataset as if it held only these fields, to tell which reader serves them."""
        fallback_reason = leaf.type_fallback_reason
        if not is_part_of(self.record, leaf.dtype):
            fallback_reason = "HDF5 converts it to the virtual dataset's type"
        elif leaf.file_dtype is not None and has_fields(leaf.file_dtype, self.record):
            fallback_reason = None
        return replace(leaf, stored_dtype=self.dtype, type_fallback_reason=fallback_reason, file_dtype=None)

    def read(self, patterns: Sequence[Pattern], settings: Settings) -> NDArray[Any]:
        rank = len(self.source.shape)
        records = np.empty([pattern.length for pattern in patterns[:rank]], self.record)
        read_into(self.source, Destination(patterns[:rank], records), settings)
        values = self._pick(records)
        for axis, pattern in enumerate(patterns[rank:], rank):
            if pattern.length < values.shape[axis]:
                values = values.take(pattern.listed(), axis)
        if is_text(self.dtype):  # within a record, strings of variable length are bytes
            return np.asarray(_decoded(values), self.dtype)
        return values

    def read_into(self, destination: Destination, settings: Settings) -> None:
        if self.record.hasobject or self.shape != self.source.shape:
            super().read_into(destination, settings)
        else:
            as_records = Destination(destination.patterns, destination.out.view(self.record))
            read_into(self.source, as_records, settings)
