"""Creating one dataset or attribute with h5py."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5p, h5s, h5t, h5z

from ..manifest.dataset import Filter
from ..manifest.model import Variable
from ..manifest.types import encode, is_null, is_text
from ..parsers.libhdf5.plugins import provide_filter
from .variables import values_of

_CHECKSUM, _BITSHUFFLE = 3, 32008
_ZSTD, _ZSTD_LEVEL = 32015, 3


def storable(dtype: Any) -> np.dtype[Any]:
    """Return the type in which h5py stores a type. Text that h5py has no type for is of variable length."""
    plain: np.dtype[Any] = np.dtype(dtype.dtype if isinstance(dtype, h5py.Datatype) else dtype)
    text: np.dtype[Any] = h5py.string_dtype()
    if plain.kind in "UT" or (plain.kind == "O" and not plain.metadata):
        return text
    return plain


class Blueprint(NamedTuple):
    """A dataset to create, without its values. `options` are those of h5py's `create_dataset`."""

    shape: tuple[int, ...]
    options: Mapping[str, Any]
    filters: tuple[Filter, ...] = ()
    type_name: str | None = None

    @classmethod
    def of(cls, variable: Variable) -> Blueprint:
        values, encoding = values_of(variable), variable.encoding
        shape, filters = tuple(values.shape), tuple(encoding.get("filters", ()))
        options = {
            "dtype": encoding.get("dtype"),
            "chunks": encoding.get("chunks"),
            "maxshape": encoding.get("maxshape"),
            "fillvalue": encoding.get("fill"),
        }
        options |= {key: value for key, value in encoding.get("options", {}).items() if value is not None}
        if options["dtype"] is None:
            options["dtype"] = storable(values.dtype)
        if filters and options["chunks"] is None:
            options["chunks"] = True
        if isinstance(options["chunks"], tuple) and options["maxshape"] is None and 0 in shape:
            # h5py allows no chunk on an axis that is empty for ever.
            options["maxshape"] = tuple(size or None for size in shape)
        return cls(shape, options, filters, encoding.get("type_name"))

    def create(self, group: h5py.Group, name: str | bytes) -> h5py.Dataset:
        options = dict(self.options)
        compression = options.get("compression")
        number = getattr(compression, "filter_id", compression)
        if isinstance(number, int):
            provide_filter(number)
        if isinstance(compression, int) and compression == _ZSTD and not options.get("compression_opts"):
            options["compression_opts"] = (_ZSTD_LEVEL,)  # without one, netCDF's plugin refuses to read
        if self.filters:
            options["dcpl"] = _with_filters(self.filters)
        if self.type_name:
            options["dtype"] = group[self.type_name]
        return group.create_dataset(name, self.shape, **options)


def create_dataset(group: h5py.Group, name: str | bytes, variable: Variable) -> h5py.Dataset:
    """Create the dataset for a variable, without its attributes."""
    return Blueprint.of(variable).create(group, name)


def _with_filters(filters: tuple[Filter, ...]) -> h5p.PropDCID:
    creation = h5p.create(h5p.DATASET_CREATE)
    for used in filters:
        provide_filter(used.id)
        if not h5z.filter_avail(used.id):
            raise ValueError(f'the filter {used.name or used.id} needs the extra "codecs"')
        # Bitshuffle puts three numbers of its own before those that it is given.
        parameters = used.parameters[3:] if used.id == _BITSHUFFLE else used.parameters
        flags = h5z.FLAG_MANDATORY if used.id == _CHECKSUM else h5z.FLAG_OPTIONAL
        creation.set_filter(used.id, flags, parameters)
    return creation


def write_attributes(owner: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        write_attribute(owner, name, value)


def write_attribute(owner: Any, name: str, value: Any) -> None:
    """Write an array as it is, and leave other values to h5py. None removes the attribute.

    h5py's own way with arrays reorders attributes, and refuses Latin-1 strings.
    """
    if not (value is None or is_null(value) or _has_its_stored_type(value)):
        owner.attrs[name] = value
        return
    key = encode(name)
    if h5a.exists(owner.id, key):
        h5a.delete(owner.id, key)
    if value is None:
        return
    space = h5s.create(h5s.NULL) if is_null(value) else h5s.create_simple(value.shape)
    attribute = h5a.create(owner.id, key, h5t.py_create(value.dtype, logical=True), space)
    if is_null(value) or not value.size:
        return
    stored = np.array(value, order="C")
    if is_text(value.dtype):
        stored.flat[:] = [encode(item) if isinstance(item, str) else item for item in value.flat]
    attribute.write(stored)


def _has_its_stored_type(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype.kind != "O" or bool(value.dtype.metadata)
