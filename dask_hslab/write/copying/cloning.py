"""Laying a plain HDF5 file out after its source, with the types, links and references that netCDF lacks."""

from __future__ import annotations

import math
import posixpath
import uuid
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5p, h5r, h5t

from ...errors import HslabError, message_of, where
from ...kernel.filters import is_lossless
from ...manifest.dataset import StoredDataset
from ...manifest.derived import Values
from ...manifest.model import Group, GroupMember, Unreadable, Variable
from ...manifest.tree import Tree
from ...manifest.types import decode, encode
from ...parsers.libhdf5.attributes import attribute_names
from ...parsers.libhdf5.lock import ask
from ...parsers.libhdf5.opening import open_file
from ...parsers.libhdf5.plugins import provide_filter
from ...storage.file import File
from ..datasets import create_dataset, write_attributes
from ..passthrough import check_sums
from ..variables import group_of, to_write
from . import objects
from .paths import lineage, members_in, variables_in
from .revising import differences
from .rooting import moved
from .storing import StorageRequest, original_of
from .subsets import Subset

_SMALL = 64 * 2**10  # bytes that HDF5 copies sooner than a task starts
_SPARSE = 1000  # a dataset that shrinks by this much was mostly never written


def clone(path: str, tree: Tree, original: Group, subset: Subset, request: StorageRequest) -> Group:
    """Write all to `path` but the values of large or changed datasets, and return those for the writer."""
    place = _place_of(members_in(original)[subset.top]) or (tree.file, subset.top)

    def question() -> _Cloner:
        # Once a dataset is open, HDF5 keeps the plugin that it has found for it, which may not suit.
        for variable in variables_in(subset.root).values():
            for leaf in variable.source.leaves:
                for used in leaf.filters:
                    provide_filter(used.id)
        with _opened(tree, *place) as top:
            is_root = subset.top == "/"
            with h5py.File(
                path,
                "w",
                libver=("v108", "latest"),
                locking=False,
                track_order=objects.keeps_order(top.id),
                userblock_size=top.handle.get_create_plist().get_userblock() if is_root else 0,
            ) as file:
                cloner = _Cloner(tree, file, original, subset, request)
                cloner.run(top)
        return cloner

    cloner = ask(question)
    with open(path, "r+b") as stream:  # such as MATLAB's header
        stream.write(tree.file.read_range(0, cloner.user_block_size, subset.top, tree.settings))
    for variable in cloner.copied_whole:
        check_sums(subset.cuts.view(variable, tree.settings))
    return group_of(cloner.left)


class _Source(NamedTuple):
    """An open object. `name` leads to it from the root of `file`."""

    file: File
    handle: Any
    name: str
    id: Any

    @property
    def where(self) -> str:
        return where(self.file.path, self.name)

    def identity_of(self, item: Any) -> Hashable:
        """Return what tells an object of this file from all others."""
        return self.file.path, h5g.get_objinfo(item).objno


def _place_of(member: GroupMember | None) -> tuple[File, str] | None:
    """Return the file that holds a member, and its path there, if the model tells."""
    if isinstance(member, Group) and member.origin:
        return member.origin.tree.file, member.origin.name
    if isinstance(member, Variable):
        source = member.unpadded
        stored = source if isinstance(source, StoredDataset) else source.virtual
        if stored:
            return stored.file, stored.name
    return None


@contextmanager
def _opened(tree: Tree, file: File, name: str) -> Iterator[_Source]:
    with open_file(file, name, tree.settings) as (_, handle):
        yield _Source(file, handle, name, h5o.open(handle, encode(name)))


@contextmanager
def _explaining(subject: str) -> Iterator[None]:
    try:
        yield
    except HslabError:
        raise
    except (KeyError, OSError, RuntimeError, TypeError) as error:
        raise HslabError(f"{subject}: it cannot be copied: {message_of(error)}") from None


class _Cloner:
    """Paths are those in the copy."""

    def __init__(
        self, tree: Tree, file: h5py.File, original: Group, subset: Subset, request: StorageRequest
    ) -> None:
        self._tree = tree
        self._file = file
        self._request = request
        self._cuts = subset.cuts
        self._top = subset.top
        self._members = members_in(subset.root)
        self._whole = {moved(path, subset.top) for path in subset.asked}
        self._originals = members_in(original)
        self._outside = {
            moved(path, subset.top): path
            for path in subset.kept
            if subset.top not in lineage(path) and isinstance(self._originals[path], Variable)
        }
        self._copies: dict[Hashable, str] = {}  # by the identity in the source
        self._referring: dict[str, tuple[File, str]] = {}
        self._early_types: list[str] = []
        self.user_block_size: int = file.userblock_size
        self.left: dict[str, Variable] = {}  # for the writer
        self.copied_whole: list[Variable] = []  # by HDF5

    def run(self, top: _Source) -> None:
        root = self._file["/"]
        self._fill_group(top, root, "/")
        for path in self._outside:
            with self._opened_by_model(top, path) as source:
                assert source is not None
                self._add_object(source, root, path)
        for path, (file, name) in self._referring.items():
            with self._reopened(top, file, name) as source, _explaining(source.where):
                self._restore_references(source, path)
        for path in self._early_types:
            del self._file[path]

    def _original(self, path: str) -> GroupMember | None:
        below_top = posixpath.normpath(posixpath.join(self._top, path.lstrip("/")))
        return self._originals.get(self._outside.get(path, below_top))

    @contextmanager
    def _reopened(self, near: _Source, file: File, name: str) -> Iterator[_Source]:
        if file.path == near.file.path:
            yield near._replace(name=name, id=h5o.open(near.handle, encode(name)))
        else:
            with _opened(self._tree, file, name) as source:
                yield source

    @contextmanager
    def _opened_by_model(self, near: _Source, path: str) -> Iterator[_Source | None]:
        place = _place_of(self._original(path))
        if place is None:
            yield None
        else:
            with self._reopened(near, *place) as source:
                yield source

    def _fill_group(self, source: _Source, group: h5py.Group, path: str) -> None:
        is_whole = not self._whole.isdisjoint(lineage(path))
        with _explaining(source.where):
            self._copy_attributes(source, group.id, path)
            names = objects.link_names(source.id)
        for name in map(decode, names):
            member_path = posixpath.join(path, name)
            if is_whole or (member_path in self._members and member_path not in self._outside):
                self._add_link(source, group, member_path)

    def _add_link(self, parent: _Source, group: h5py.Group, path: str) -> None:
        """A link stays one if it leads nowhere, or to the same in the copy. Else its target is copied."""
        name = posixpath.basename(path)
        key = encode(name)
        own_path = posixpath.join(parent.name, name)
        with _explaining(where(parent.file.path, own_path)):
            kind = parent.id.links.get_info(key).type
            if kind == h5l.TYPE_HARD:
                source = parent._replace(name=own_path, id=h5o.open(parent.id, key))
            else:
                target = parent.id.links.get_val(key)
        if kind == h5l.TYPE_HARD:
            self._add_object(source, group, path)
            return
        is_in_place = self._whole == {"/"} and own_path == path and parent.file.path == self._tree.file.path
        if kind == h5l.TYPE_SOFT and is_in_place:
            group.id.links.create_soft(key, target)
            return
        with self._opened_by_model(parent, path) as followed:
            if followed:
                self._add_object(followed, group, path)
                return
        if kind == h5l.TYPE_SOFT:
            self._add_undescribed_soft_link(parent, group, path, target)
            return
        member = self._original(path)
        if not isinstance(member, Unreadable) or member.has_values:
            raise ValueError(f"{where(parent.file.path, own_path)}: what it links to cannot be copied in")
        group.id.links.create_external(key, *target)

    def _add_undescribed_soft_link(
        self, parent: _Source, group: h5py.Group, path: str, target: bytes
    ) -> None:
        """It leads to a named type, to a dataset without a shape, back to a group above it, or nowhere."""
        name = posixpath.normpath(posixpath.join(parent.name, decode(target)))
        for above in reversed(list(lineage(name))[:-1]):
            links = parent.handle.links
            if not links.exists(encode(above)) or links.get_info(encode(above)).type != h5l.TYPE_HARD:
                group.id.links.create_soft(encode(posixpath.basename(path)), target)
                return
        source = parent._replace(name=name, id=h5o.open(parent.handle, encode(name)))
        self._add_object(source, group, path)

    def _add_object(self, source: _Source, group: h5py.Group, path: str) -> None:
        key = encode(posixpath.basename(path))
        if twin := self._copies.get(source.identity_of(source.id)):
            self._check_same_cut(source, twin, path)
            group.id.links.create_hard(key, self._file.id, encode(twin))
        elif isinstance(source.id, h5g.GroupID):
            subgroup = group.create_group(key, track_order=objects.keeps_order(source.id))
            self._fill_group(source, subgroup, path)
        else:
            with _explaining(source.where):
                if isinstance(source.id, h5d.DatasetID):
                    copy = self._copy_dataset(source, group, key, path)
                else:
                    copy = _copy_bare(source, group.id, key)
                self._copy_attributes(source, copy, path)

    def _variable(self, path: str) -> Variable | None:
        member = self._members.get(path)
        return member if isinstance(member, Variable) else None

    def _is_cut(self, path: str) -> bool:
        variable = self._variable(path)
        return variable is not None and self._cuts.touch(variable)

    def _check_same_cut(self, source: _Source, first: str, second: str) -> None:
        ours, theirs = self._variable(first), self._variable(second)
        if not (ours and theirs and (self._is_cut(first) or self._is_cut(second))):
            return
        for our, their in zip(ours.dims, theirs.dims, strict=True):
            if not np.array_equal(self._cuts.indices(our), self._cuts.indices(their)):
                raise ValueError(
                    f"{source.where}: as {first!r} and as {second!r}, it is selected differently"
                )

    def _copy_dataset(self, source: _Source, group: h5py.Group, key: bytes, path: str) -> Any:
        """Leave a dataset to the writer where that is needed or quicker. HDF5 copies the others."""
        variable = self._variable(path)
        need = self._need_for_values(source, variable)
        if variable and objects.is_writable(source.id):
            if need or self._gains_by_writer(source, variable):
                return self._create(source, group, key, path, variable)
        elif need:
            raise ValueError(f"{source.where}: {need}, and its type can only be copied as it is")
        if source.id.get_type().committed():
            return objects.copy_dataset(source.id, group.id, key, self._type_for(source, source.id))
        if variable:
            self.copied_whole.append(variable)
        return _copy_bare(source, group.id, key)

    def _need_for_values(self, source: _Source, variable: Variable | None) -> str | None:
        """Return why HDF5 cannot copy a dataset as it is, if so."""
        creation = source.id.get_create_plist()
        if variable and self._cuts.touch(variable):
            return "a part of it is selected"
        if variable and isinstance(variable.source, Values):
            return "its values change with the selection"
        if creation.get_layout() == h5d.VIRTUAL or creation.get_external_count():
            return "its values lie in other files"
        if source.handle.get_create_plist().get_sizes() != (8, 8):
            return "its file has short addresses"  # with which HDF5 makes a copy that cannot be opened
        return None

    def _gains_by_writer(self, source: _Source, variable: Variable) -> bool:
        shape, dtype = variable.source.shape, variable.source.dtype
        if dtype.hasobject or shape != source.id.shape:
            return False
        stored_size = source.id.get_storage_size()
        original = original_of(variable)
        is_dense = stored_size * _SPARSE > math.prod(shape) * dtype.itemsize
        is_large = stored_size > _SMALL and is_dense and is_lossless(original.filters if original else ())
        # HDF5's own copy would give a dataset a nameless twin of its type.
        return is_large or self._request.changes(variable) or source.id.get_type().committed()

    def _create(self, source: _Source, group: h5py.Group, key: bytes, path: str, variable: Variable) -> Any:
        view = self._cuts.view(variable, self._tree.settings)
        unlimited = [limit is None for limit in h5py.Dataset(source.id).maxshape]
        storage = self._request.storage(variable, view.shape, unlimited)
        limits = tuple(
            None if grows or not size else size for size, grows in zip(view.shape, unlimited, strict=True)
        )
        described = to_write(
            view,
            {},
            dtype=h5py.Datatype(self._type_for(source, source.id)),
            chunks=storage.chunks,
            filters=storage.filters,
            maxshape=limits if storage.chunks else None,
            fill=objects.fill_value(source.id),
            options={"track_order": objects.keeps_order(source.id)},
        )
        self.left[path] = to_write(view, {}, subject=variable.subject, action="overwrite")
        return create_dataset(group, key, described).id

    def _type_for(self, source: _Source, item: Any) -> h5t.TypeID:
        """Return the type for the copy of a dataset or an attribute: the copy of its named type, if any."""
        stored = item.get_type()
        if not stored.committed():
            return stored.copy()
        identity = source.identity_of(stored)
        if identity not in self._copies:  # its own name comes later, and is then a link to this
            path = f"/{uuid.uuid4().hex}"
            self._early_types.append(path)
            copy = stored.copy()
            copy.commit(self._file.id, encode(path))
            self._copy_attributes(source._replace(name="", id=stored), copy, path)
        return h5t.open(self._file.id, encode(self._copies[identity]))

    def _copy_attributes(self, source: _Source, copy: Any, path: str) -> None:
        """Those with references wait until all that they may refer to is there."""
        self._copies[source.identity_of(source.id)] = path
        old, new = self._original(path), self._members.get(path)
        changes = {}
        if isinstance(old, Group | Variable) and isinstance(new, Group | Variable):
            changes = differences(old.attrs, new.attrs)
        refers = isinstance(source.id, h5d.DatasetID) and objects.has_references(source.id)
        for name in attribute_names(source.id):
            attribute = h5a.open(source.id, encode(name))
            if objects.has_references(attribute):
                refers = True
            elif name not in changes:
                objects.copy_attribute(attribute, copy, encode(name), self._type_for(source, attribute))
        if changes:
            write_attributes(self._file[encode(path)], changes)
        if refers and source.name:
            self._referring[path] = source.file, source.name

    def _restore_references(self, source: _Source, path: str) -> None:
        copy = h5o.open(self._file.id, encode(path))
        for name in map(encode, attribute_names(source.id)):
            attribute = h5a.open(source.id, name)
            if objects.has_references(attribute):
                new_type = attribute.get_type().copy()
                objects.copy_referring_attribute(
                    attribute, copy, name, new_type, partial(self._moved, source)
                )
        if isinstance(copy, h5d.DatasetID):
            if objects.has_references(copy) and source.id.get_storage_size():
                objects.copy_referring_values(source.id, copy, partial(self._moved, source))
            self._check_scales(source, path)

    def _moved(self, source: _Source, reference: Any) -> Any:
        """Return the reference to the copy of an object, or a null one if that was not copied."""
        path = self._target_of(source, reference)
        if path is None:
            return type(reference)()
        if not isinstance(reference, h5r.RegionReference):
            return h5r.create(self._file.id, encode(path), h5r.OBJECT)
        if self._is_cut(path):
            raise ValueError(
                f"{source.where}: it refers to a region of {path!r}, which is cut; leave one of them out"
            )
        region = h5r.get_region(reference, source.handle)
        return h5r.create(self._file.id, encode(path), h5r.DATASET_REGION, region)

    def _target_of(self, source: _Source, reference: Any) -> str | None:
        try:
            target = h5r.dereference(reference, source.handle) if reference else None
        except (KeyError, RuntimeError, ValueError):  # what it referred to was deleted
            return None
        return None if target is None else self._copies.get(source.identity_of(target))

    def _check_scales(self, source: _Source, path: str) -> None:
        """An axis may have several scales, and only one of them is its dimension."""
        if not (self._cuts and h5a.exists(source.id, b"DIMENSION_LIST")):
            return
        variable = self._variable(path)
        for axis, references in enumerate(h5py.Dataset(source.id).attrs["DIMENSION_LIST"]):
            for reference in references:
                scale = self._variable(self._target_of(source, reference) or "")
                if scale is None or scale.source.shape != source.id.shape[axis : axis + 1] or not scale.dims:
                    continue
                (theirs,) = scale.dims
                if variable is None:
                    if theirs in self._cuts:
                        raise ValueError(f"{source.where}: its type cannot be cut along {theirs.name!r}")
                    continue
                ours = variable.dims[axis]
                if not np.array_equal(self._cuts.indices(theirs), self._cuts.indices(ours)):
                    raise ValueError(
                        f"{source.where}: one of its axes has the scales {ours.name!r} and {theirs.name!r}; "
                        "select the same positions of both"
                    )


def _copy_bare(source: _Source, group: Any, key: bytes) -> Any:
    """Let HDF5 copy a dataset or a named type, without its attributes."""
    options = h5p.create(h5p.OBJECT_COPY)
    options.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
    h5o.copy(source.handle, encode(source.name), group, key, options)
    return h5o.open(group, key)
