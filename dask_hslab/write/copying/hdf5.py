"""Laying a plain HDF5 file out after its source, with the types, links and references that netCDF lacks."""

from __future__ import annotations

import contextlib
import ctypes
import math
import posixpath
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5p, h5r, h5s, h5t

from ...errors import HslabError, message_of
from ...manifest.types import encode
from ...parsers.hdf5.tree import HDF5Tree
from ...parsers.libhdf5.attributes import attribute_names, holds_references
from ...parsers.libhdf5.links import OpenObject, follow, member_names, open_object
from ...parsers.libhdf5.lock import ask
from ...parsers.libhdf5.symbols import address_of
from ...selection.selection import Selection
from ..compressions import is_lossless
from .catalog import Catalog, Variable, lineage
from .storing import StorageRequest, create_dataset, write_attribute

_SMALL = 64 * 2**10  # bytes that HDF5 copies sooner than a task starts
_SPARSE = 1000  # a dataset that shrinks by this much was mostly never written


def lay_out_hdf5(
    path: str, tree: HDF5Tree, group: str, catalog: Catalog, request: StorageRequest
) -> dict[str, Variable]:
    """Copy `group` but for the values of its large datasets, and return those by their paths in the copy.

    The catalog's paths are those in the copy.
    """

    def question() -> dict[str, Variable]:
        with ExitStack() as stack:
            source = stack.enter_context(open_object(tree.file, group, tree.settings))
            options = {
                "userblock_size": source.handle.get_create_plist().get_userblock() if group == "/" else 0
            }
            options |= {"libver": ("v108", "latest"), "locking": False, "track_order": _is_ordered(source)}
            file = stack.enter_context(h5py.File(path, "w", **options))
            cloner = _Cloner(tree, file, catalog, request)
            cloner.fill_group(source, file["/"], "/")
            cloner.restore_references(source)
            if (history := catalog.groups["/"].get("history")) is not None:
                write_attribute(file["/"], "history", history)
            return cloner.left

    left = ask(question)
    with h5py.File(path, locking=False) as file:
        user_block = file.userblock_size
    with open(path, "r+b") as stream:  # such as MATLAB's header
        stream.write(tree.file.read_range(0, user_block, group, tree.settings))
    return left


def _is_ordered(opened: OpenObject) -> bool:
    creation = opened.id.get_create_plist()
    return bool(
        creation.get_attr_creation_order() or (opened.is_group and creation.get_link_creation_order())
    )


@contextlib.contextmanager
def _explaining(source: OpenObject) -> Iterator[None]:
    try:
        yield
    except HslabError:
        raise
    except (OSError, RuntimeError, TypeError) as error:
        raise HslabError(f"{source.where}: it cannot be copied: {message_of(error)}") from None


def _need_for_values(source: OpenObject, variable: Variable | None) -> str | None:
    """Return why HDF5 cannot copy a dataset as it is, if so."""
    creation = source.id.get_create_plist()
    if variable and str(variable.view.selection) != str(Selection.everything(variable.view.source.shape)):
        return "a part of it is selected"
    if creation.get_layout() == h5d.VIRTUAL or creation.get_external_count():
        return "its values lie in other files"
    if source.handle.get_create_plist().get_sizes() != (8, 8):
        return "its file has short addresses"  # with which HDF5 makes a copy that cannot be opened
    return None


def _fill_value(dataset: Any) -> Any:
    has_fill = dataset.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    return h5py.Dataset(dataset).fillvalue if has_fill else None


def _is_writable(dataset: Any) -> bool:
    try:
        if dataset.shape is None or not _survives_numpy(dataset.dtype):
            return False
        _fill_value(dataset)
    except (OSError, RuntimeError, TypeError):  # h5py has no type for a field, or cannot convert the fill
        return False
    return True


def _survives_numpy(dtype: np.dtype[Any]) -> bool:
    """Tell whether values pass through h5py unchanged. In sequences, it gets only native numbers right."""
    if dtype.names:
        return all(_survives_numpy(dtype[name].base) for name in dtype.names)
    if isinstance(item := h5py.check_vlen_dtype(dtype), np.dtype):
        return item.kind in "iuf" and item.isnative
    return not (dtype.shape or holds_references(dtype))


def _identity(path: str, item: Any) -> Hashable:
    return path, h5g.get_objinfo(item).objno


class _Cloner:
    def __init__(self, tree: HDF5Tree, file: h5py.File, catalog: Catalog, request: StorageRequest) -> None:
        self._settings, self._file, self._request = tree.settings, file, request
        self._catalog, self._whole = catalog, catalog.whole
        self._copies: dict[Hashable, str] = {}  # the path in the copy, by the identity in the source
        self._referring: list[str] = []
        self.left: dict[str, Variable] = {}

    def fill_group(self, source: OpenObject, group: h5py.Group, path: str) -> None:
        with _explaining(source):
            self._finish(source, group.id, path)
        for name in member_names(source):
            member = posixpath.join(path, name)
            listed = member in self._catalog.variables or member in self._catalog.groups
            if listed or not self._whole.isdisjoint(lineage(path)):
                self._add(source, group, name, member)

    def _add(self, parent: OpenObject, group: h5py.Group, name: str, path: str) -> None:
        """A link stays one if it leads nowhere, or to the same in the copy. Else its target is copied."""
        key, links = encode(name), group.id.links
        kind = parent.id.links.get_info(key).type
        with ExitStack() as stack:
            try:
                source = stack.enter_context(follow(parent, name, self._settings))
            except KeyError:
                source = None
            in_place = self._whole == {"/"} and parent.name == posixpath.dirname(path)
            if kind == h5l.TYPE_SOFT and (source is None or (in_place and source.file is parent.file)):
                links.create_soft(key, parent.id.links.get_val(key))
            elif source is None:
                links.create_external(key, *parent.id.links.get_val(key))
            elif twin := self._copies.get(_identity(source.file.path, source.id)):
                self._check_same_selection(source, twin, path)
                links.create_hard(key, self._file.id, encode(twin))
            elif source.is_group:
                self.fill_group(source, group.create_group(key, track_order=_is_ordered(source)), path)
            else:
                with _explaining(source):
                    self._finish(source, self._copy_leaf(source, group, key, path), path)

    def _check_same_selection(self, source: OpenObject, *paths: str) -> None:
        variables = filter(None, map(self._catalog.variables.get, paths))
        if len({str(variable.view.selection) for variable in variables}) > 1:
            raise ValueError(
                f"{source.where}: as {paths[0]!r} and as {paths[1]!r}, it is selected differently"
            )

    def _copy_leaf(self, source: OpenObject, group: h5py.Group, key: bytes, path: str) -> Any:
        """Leave a dataset to the writer where that is needed or quicker. HDF5 copies the others."""
        if isinstance(source.id, h5d.DatasetID):
            variable = self._catalog.variables.get(path)
            need = _need_for_values(source, variable)
            if variable and _is_writable(source.id):
                if need or self._gains_by_writer(source, variable):
                    return self._create(source, group, key, path, variable)
            elif need:
                raise ValueError(f"{source.where}: {need}, and its type can only be copied as it is")
        options = h5p.create(h5p.OBJECT_COPY)
        options.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
        h5o.copy(source.handle, encode(source.name), group.id, key, options)
        return h5o.open(group.id, key)

    def _gains_by_writer(self, source: OpenObject, variable: Variable) -> bool:
        view, stored = variable.view, source.id.get_storage_size()
        if view.dtype.hasobject or view.shape != source.id.shape:
            return False
        is_dense = stored * _SPARSE > math.prod(view.shape) * view.dtype.itemsize
        is_large = (
            stored > _SMALL and is_dense and is_lossless(variable.model.filters if variable.model else ())
        )
        return is_large or self._request.changes(variable)

    def _create(
        self, source: OpenObject, group: h5py.Group, key: bytes, path: str, variable: Variable
    ) -> Any:
        unlimited = [limit is None for limit in h5py.Dataset(source.id).maxshape]
        dataset = create_dataset(
            group,
            key,
            variable,
            unlimited,
            self._request.storage(variable, unlimited),
            dtype=h5py.Datatype(source.id.get_type().copy()),
            fillvalue=_fill_value(source.id),
            track_order=_is_ordered(source),
        )
        self.left[path] = variable
        return dataset.id

    def _finish(self, source: OpenObject, copy: Any, path: str) -> None:
        """Copy the attributes. Those with references wait until all that they may refer to is there."""
        self._copies[_identity(source.file.path, source.id)] = path
        refers = isinstance(source.id, h5d.DatasetID) and _has_references(source.id)
        for name in _attribute_names(source):
            if _has_references(attribute := h5a.open(source.id, name)):
                refers = True
            else:
                _copy_attribute(attribute, copy, name)
        if refers:
            self._referring.append(path)

    def restore_references(self, top: OpenObject) -> None:
        for path in self._referring:
            with follow(top, "." + path, self._settings) as source, _explaining(source):
                copy, moved = h5o.open(self._file.id, encode(path)), partial(self._moved, source)
                for name in _attribute_names(source):
                    if _has_references(attribute := h5a.open(source.id, name)):
                        _copy_references(attribute, copy, name, moved)
                if isinstance(copy, h5d.DatasetID) and _has_references(copy) and copy.get_storage_size():
                    values = np.zeros(copy.shape, copy.dtype)
                    memory = h5t.py_create(copy.dtype)
                    source.id.read(h5s.ALL, h5s.ALL, values, memory)
                    copy.write(h5s.ALL, h5s.ALL, _with_references(values, moved), memory)

    def _moved(self, source: OpenObject, reference: Any) -> Any:
        """Return the reference to the copy of an object, or a null one if that was not copied."""
        with contextlib.suppress(KeyError, RuntimeError, ValueError):
            if reference:
                path = self._copies[_identity(source.file.path, h5r.dereference(reference, source.handle))]
                if not isinstance(reference, h5r.RegionReference):
                    return h5r.create(self._file.id, encode(path), h5r.OBJECT)
                region = h5r.get_region(reference, source.handle)
                if region.shape == self._file[path].shape:
                    return h5r.create(self._file.id, encode(path), h5r.DATASET_REGION, region)
        return type(reference)()


def _attribute_names(source: OpenObject) -> list[bytes]:
    return [encode(name) for name in attribute_names(source.id)]


def _has_references(item: Any) -> bool:
    return item.shape is not None and bool(item.get_type().detect_class(h5t.REFERENCE))


def _copy_attribute(attribute: Any, owner: Any, name: bytes) -> None:
    """Copy the bytes, so that nothing is converted. Those of variable length are pointers, to be freed."""
    stored, space = attribute.get_type().copy(), attribute.get_space()
    copy = h5a.create(owner, name, stored, space)
    if attribute.shape is not None and math.prod(attribute.shape):
        attribute.read(values := np.zeros(attribute.shape, f"V{stored.get_size()}"), stored)
        copy.write(values, stored)
        if address := address_of("H5Treclaim"):
            reclaim = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3, ctypes.c_void_p)(address)
            reclaim(stored.id, space.id, 0, values.ctypes.data)


def _copy_references(attribute: Any, owner: Any, name: bytes, moved: Callable[[Any], Any]) -> None:
    memory = h5t.py_create(attribute.dtype)
    attribute.read(values := np.zeros(attribute.shape, attribute.dtype), memory)
    values = _with_references(values, moved)
    if name == b"REFERENCE_LIST":  # HDF5 fails on users of a scale that are not there
        values = values[[bool(user[0]) for user in values]]
    if values.size or name != b"REFERENCE_LIST":
        space = h5s.create_simple(values.shape[: len(attribute.shape)])
        h5a.create(owner, name, attribute.get_type().copy(), space).write(values, memory)


def _with_references(values: Any, moved: Callable[[Any], Any]) -> Any:
    """Replace the references in an array, at any depth of records and sequences."""
    if isinstance(values, h5r.Reference):
        return moved(values)
    if isinstance(values, np.ndarray) and values.dtype.hasobject:
        for field in values.dtype.names or ():
            _with_references(values[field], moved)
        for index in () if values.dtype.names else np.ndindex(values.shape):
            values[index] = _with_references(values[index], moved)
    return values
