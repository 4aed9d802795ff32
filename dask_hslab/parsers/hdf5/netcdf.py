"""The netCDF data model of a file: groups of variables on named dimensions."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...cf.attributes import as_netcdf_shows
from ...cf.encoding import default_fill
from ...errors import MissingGroupError, RefusedError, message_of
from ...manifest import model
from ...manifest.dataset import StoredDataset
from ...manifest.model import NOT_A_COORDINATE, Group, Variable
from ...manifest.mosaic import Source, padded
from ...manifest.types import is_string
from ..libhdf5.listed import Contents, DatasetInfo, Dimension, GroupMember
from .dimensions import Numbering, Scope

# Links can make a few groups appear under very many paths.
_MOST_REPEATS = 10_000
_DEEPEST = 100


class _Ancestry(NamedTuple):
    """What a group inherits from those above it."""

    identities: tuple[Hashable, ...] = ()
    scope: Scope | None = None
    dimensions: tuple[Dimension, ...] = ()
    types: tuple[tuple[str, np.dtype[Any]], ...] = ()  # the nearest first


def netcdf_group(tree: Any, path: str, nested: bool, phony_dims: str | None) -> Group:
    path = posixpath.normpath("/" + path.lstrip("/"))
    reader = _Reader(tree, path, nested, phony_dims)
    reader.visit("/", _Ancestry())
    if path not in reader.groups:
        try:
            tree.contents(path)  # raises the error that says why
        except (KeyError, ValueError) as error:
            kind = MissingGroupError if isinstance(error, KeyError) else RefusedError
            raise kind(message_of(error)) from None
    return reader.groups[path]


def _walk(tree: Any) -> Iterator[Contents]:
    seen, pending = set(), ["/"]
    while pending:
        path = pending.pop()
        contents = tree.contents(path, (), ())
        if contents.identity not in seen:
            seen.add(contents.identity)
            yield contents
            below = sorted((name for name in contents.groups if name not in contents.links), reverse=True)
            pending += [f"{path.rstrip('/')}/{name}" for name in below]


def _within(path: str, ancestor: str) -> bool:
    return (path + "/").startswith(ancestor.rstrip("/") + "/")


class _Reader:
    def __init__(self, tree: Any, path: str, nested: bool, phony_dims: str | None) -> None:
        self._tree, self._path, self._nested = tree, path, nested
        self._phony_dims, self._sort = phony_dims, phony_dims == "sort"
        self._shared: dict[int, tuple[Dimension, model.Dimension]] = {}
        self._numbering = Numbering(count_real=self._sort)
        self._visits, self._distinct = 0, set[Hashable]()
        self._types: list[tuple[str, np.dtype[Any]]] | None = None
        self.groups: dict[str, Group] = {}

    def _wants(self, path: str) -> bool:
        return path == self._path or (self._nested and _within(path, self._path))

    def visit(self, path: str, above: _Ancestry) -> None:
        wanted = self._wants(path)
        contents = self._tree.contents(path, above.dimensions, None if wanted else ())
        if contents.identity in above.identities and not _within(self._path, path):
            self._adopt(path, model.Unreadable("it links back to a group above it", False))
            return
        self._visits += 1
        self._distinct.add(contents.identity)
        if self._visits - len(self._distinct) > _MOST_REPEATS or len(above.identities) >= _DEEPEST:
            raise RefusedError(
                f"{contents.subject}: groups nest over {_DEEPEST} deep, or recur over {_MOST_REPEATS} times"
            )
        scope = Scope(above.scope, self._numbering, contents.dimensions)
        axes = {name: member.axes for name, member in contents.datasets.items()}
        if self._phony_dims in ("access", "sort"):
            axes = {name: each._replace(named=()) for name, each in axes.items()}
        scope.provide_for(axes.values())
        # Naming can add phony dimensions, so it is done in every group, for numbers that never vary.
        dimensions = {name: scope.dimensions_of(each) for name, each in axes.items()}
        here = _Ancestry(
            (*above.identities, contents.identity),
            scope,
            (*above.dimensions, *contents.dimensions),
            (*contents.types.items(), *above.types),
        )
        for each in scope.own.values():
            self._shared[id(each)] = each, model.Dimension(each.name, each.size, each.unlimited, path)
        if wanted:
            ordered = sorted(scope.own.values(), key=lambda each: (each.number is None, each.number))
            self.groups[path] = Group(
                path,
                contents.attributes,
                self._members(contents, dimensions, here),
                {each.name: self._shared[id(each)][1] for each in ordered},
                contents.subject,
                contents.identity,
                unreadable_attrs=_unreadable_attrs(contents, ""),
            )
            self._adopt(path, self.groups[path])
        for name in contents.groups:
            child = posixpath.join(path, name)
            if _within(self._path, child) or self._wants(child) or (self._sort and not self.groups):
                self.visit(child, here)

    def _adopt(self, path: str, member: model.GroupMember) -> None:
        parent, name = posixpath.split(path)
        if name and parent in self.groups:
            self.groups[parent].members[name] = member  # type: ignore[index]

    def _members(
        self, contents: Contents, dimensions: dict[str, list[Dimension]], here: _Ancestry
    ) -> dict[str, model.GroupMember]:
        members: dict[str, model.GroupMember] = dict(contents.types)
        for name, attribute, cause, has_values in contents.unreadable:
            if attribute is None:
                members[name.removeprefix(NOT_A_COORDINATE)] = model.Unreadable(cause, has_values)
        for name, member in contents.datasets.items():
            if not member.is_variable:
                continue
            info, shown = member.info, name.removeprefix(NOT_A_COORDINATE)
            shape = tuple(dimension.size for dimension in dimensions[name])
            source = _padded(member, shape, as_netcdf_shows(info.attributes))
            if source is None:
                members[shown] = model.Unreadable("it is short, and its fill value is unreadable")
                continue
            members[shown] = Variable(
                tuple(self._shared[id(dimension)][1] for dimension in dimensions[name]),
                source,
                info.attributes,
                {"unpadded": info.source, "type_name": self._type_name(info, here)},
                info.subject,
                info.is_netcdf,
                unreadable_attrs=_unreadable_attrs(contents, name),
            )
        return members

    def _type_name(self, info: DatasetInfo, here: _Ancestry) -> str | None:
        stored = info.source if isinstance(info.source, StoredDataset) else info.source.virtual
        dtype = stored.stored_dtype if stored else info.source.dtype
        if not (dtype.names or dtype.metadata):
            return None
        # netCDF's types hold throughout a file. The walk is made only if no group above has this one.
        elsewhere = self._all_types() if info.is_netcdf and not is_string(dtype) else ()
        types = itertools.chain(here.types, elsewhere)
        return next((name for name, each in types if (each, each.metadata) == (dtype, dtype.metadata)), None)

    def _all_types(self) -> Iterator[tuple[str, np.dtype[Any]]]:
        if self._types is None:
            self._types = [item for contents in _walk(self._tree) for item in contents.types.items()]
        yield from self._types


def _unreadable_attrs(contents: Contents, name: str) -> dict[str, str]:
    return {
        each.attribute: each.cause for each in contents.unreadable if each.attribute and each.member == name
    }


def _padded(member: GroupMember, shape: tuple[int, ...], attributes: dict[str, Any]) -> Source | None:
    source, padding, declared = member.info.source, member.padding, attributes.get("_FillValue")
    if shape == source.shape:
        return source
    # HDF5's own fill value is not set where netCDF's filling is off.
    if isinstance(declared, np.generic) and declared.dtype == source.dtype:
        padding = np.asarray(declared, source.dtype)
    elif member.info.is_netcdf and (default := default_fill(source.dtype)) is not None and not padding:
        padding = default
    return None if padding is None else padded(source, shape, padding)
