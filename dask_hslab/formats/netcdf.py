"""The netCDF-4 data model of an HDF5 file, read in one pass that opens each dataset once."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from h5py import h5d, h5g, h5r, h5s, h5t

from ..errors import FileChangedError, HslabError, RefusedError, message_of, warn
from ..hints import Settings
from ..storage.attributes import attribute_names, read_attribute
from ..storage.dataset import Stored
from ..storage.links import Found, decode, follow, member_names, open_root
from ..storage.locating import Place
from ..storage.mosaic import Source, padded
from ..storage.virtual import Resolver, fill_element
from ..values.rules import text_of
from .netcdf_attributes import visible_attributes
from .netcdf_dimensions import Address, Axes, Dimension, Numbering, Scope

_NOT_A_VARIABLE = "This is a netCDF dimension but not a netCDF variable."
# netCDF puts this before the name of a variable that shares it with a dimension that it does not define.
_NOT_A_COORDINATE = "_nc4_non_coord_"
# Links can make a few groups appear under very many paths.
_MOST_REPEATS = 10_000
_DEEPEST = 100
_UNREADABLE = (KeyError, ValueError, TypeError, HslabError)


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    source: Source  # of the dimensions' shape
    unpadded: Source
    subject: str
    attributes: dict[str, Any]
    type_name: str | None  # of a user-defined type


class Group(NamedTuple):
    variables: dict[str, Variable]
    attributes: dict[str, Any]
    unlimited: set[str]


class _Dataset(NamedTuple):
    """A dataset before its axes have names. Of one that is not wanted, only the axes are known."""

    axes: Axes
    variable: Variable | None = None
    fill: Any = None
    type: h5t.TypeID | None = None


@dataclass
class _Node:
    """A group on the way down, with what its descendants inherit."""

    path: str
    addresses: tuple[Address, ...]
    scope: Scope | None = None
    scale_names: dict[Address, str] = field(default_factory=dict)
    types: list[tuple[str, h5t.TypeID]] = field(default_factory=list)


def read_groups(
    place: Place,
    resolver: Resolver,
    settings: Settings,
    *,
    nested: bool,
    sort: bool,
    dropped: Collection[str],
) -> dict[str, Group]:
    """Return the group at `place`, and if `nested` those below it, by their paths.

    With `sort`, phony dimensions are numbered as netCDF does, which takes a walk over the whole file.
    """
    path = posixpath.normpath("/" + place.name.lstrip("/"))
    with open_root(place.file, path, settings) as root:
        with follow(root, path, settings) as wanted:
            if not wanted.is_group:
                raise ValueError(f"{wanted.where}: this is not a group")
        reader = _Reader(path, resolver, settings, nested, sort, dropped)
        reader.visit(root, _Node("/", (_address(root),)))
    if reader.left_out:
        warn(f"left out of {place.file.path!r}: {'; '.join(reader.left_out)}")
    return reader.groups


def _address(found: Found, identifier: Any = None) -> Address:
    # h5o.get_info would walk a dataset's chunk index, to measure it.
    return found.file.path, h5g.get_objinfo(found.id if identifier is None else identifier).objno


def _within(path: str, ancestor: str) -> bool:
    return (path + "/").startswith(ancestor.rstrip("/") + "/")


class _Reader:
    def __init__(
        self,
        path: str,
        resolver: Resolver,
        settings: Settings,
        nested: bool,
        sort: bool,
        dropped: Collection[str],
    ) -> None:
        self._path, self._resolver, self._settings = path, resolver, settings
        self._nested, self._sort, self._dropped = nested, sort, dropped
        self._numbering = Numbering(count_real=sort)
        self._visits, self._distinct = 0, set[Address]()
        self.groups: dict[str, Group] = {}
        self.left_out: list[str] = []

    def _wants(self, path: str) -> bool:
        return path == self._path or (self._nested and _within(path, self._path))

    def visit(self, group: Found, node: _Node) -> None:
        self._visits += 1
        self._distinct.add(node.addresses[-1])
        if self._visits - len(self._distinct) > _MOST_REPEATS or len(node.addresses) > _DEEPEST:
            raise RefusedError(
                f"{group.where}: groups nest over {_DEEPEST} deep, or recur over {_MOST_REPEATS} times"
            )
        wanted = self._wants(node.path)
        datasets, scales, children = self._members(group, node, wanted)
        node.scope = scope = Scope(node.scope, self._numbering, scales)
        scope.provide_for(dataset.axes for dataset in datasets)
        if wanted:
            self.groups[node.path] = Group(
                {
                    dataset.axes.name.removeprefix(_NOT_A_COORDINATE): _named(
                        dataset, dataset.variable, scope, node
                    )
                    for dataset in datasets
                    if dataset.variable
                },
                visible_attributes(group, self.left_out),
                {name for name, dimension in scope.own.items() if dimension.unlimited},
            )
        for name in children:
            path = posixpath.join(node.path, name)
            on_the_way = _within(self._path, path)
            if on_the_way or self._wants(path) or (self._sort and not self.groups):
                with follow(group, name, self._settings) as child:
                    if (address := _address(child)) not in node.addresses or on_the_way:
                        lineage = (*node.addresses, address)
                        self.visit(
                            child, _Node(path, lineage, scope, dict(node.scale_names), list(node.types))
                        )
                    elif self._wants(path):
                        self.left_out.append(f"{path!r} (it links back to a group above it)")

    def _members(
        self, group: Found, node: _Node, wanted: bool
    ) -> tuple[list[_Dataset], list[Dimension], list[str]]:
        datasets, scales, children = [], list[Dimension](), []
        for name in member_names(group):
            keep = wanted and name.removeprefix(_NOT_A_COORDINATE) not in self._dropped
            try:
                with follow(group, name, self._settings) as found:
                    if found.is_group:
                        children.append(name)
                    elif isinstance(found.id, h5d.DatasetID):
                        datasets.append(self._dataset(found, name, node, scales, keep))
                    else:
                        node.types.insert(0, (name, found.id.copy()))
            except FileChangedError:
                raise
            except _UNREADABLE as error:
                if keep:
                    cause = message_of(error).partition(f"{group.file.path!r}: ")
                    self.left_out.append(f"{posixpath.join(node.path, name)!r} ({cause[2] or cause[0]})")
        return datasets, scales, children

    def _dataset(self, found: Found, name: str, node: _Node, scales: list[Dimension], keep: bool) -> _Dataset:
        source = self._resolver.resolve(found)
        names = attribute_names(found.id)

        def hidden(attribute: str) -> Any:
            return read_attribute(found.id, attribute)[0] if attribute in names else None

        is_scale = bool(source.shape) and str(text_of(hidden("CLASS"))) == "DIMENSION_SCALE"
        numbers = None
        if is_scale:
            scales.append(_dimension(found, name, source, hidden("_Netcdf4Dimid"), hidden))
            numbers = hidden("_Netcdf4Coordinates")
            keep = keep and _NOT_A_VARIABLE not in str(text_of(hidden("NAME")))
            node.scale_names[_address(found)] = name
        attached = hidden("DIMENSION_LIST")
        attached = [
            _scale_name(found, references, node) for references in (() if attached is None else attached)
        ]
        axes = Axes(
            name, source.shape, attached, is_scale, None if numbers is None else np.ravel(numbers).tolist()
        )
        if not keep:
            return _Dataset(axes)
        variable = Variable(
            (), source, source, found.where, visible_attributes(found, self.left_out, names), None
        )
        fill = fill_element(found, source) if isinstance(source, Stored) else source.fill
        user_defined = source.dtype.names or source.dtype.metadata
        return _Dataset(axes, variable, fill, found.id.get_type().copy() if user_defined else None)


def _scale_name(found: Found, references: Any, node: _Node) -> str | None:
    """Return the name of the scale attached last to an axis, or None if there is none, or no longer."""
    with contextlib.suppress(IndexError, KeyError, OSError, RuntimeError, TypeError, ValueError):
        address = _address(found, h5r.dereference(references[-1], found.handle))
        if address not in node.scale_names:
            node.scale_names[address] = posixpath.basename(
                decode(h5r.get_name(references[-1], found.handle) or b"")
            )
        return node.scale_names[address] or None
    return None


def _dimension(found: Found, name: str, source: Source, number: Any, hidden: Any) -> Dimension:
    size = source.shape[0]
    unlimited = (
        isinstance(source, Stored) and found.id.get_space().get_simple_extent_dims(True)[0] == h5s.UNLIMITED
    )
    if unlimited and (users := hidden("REFERENCE_LIST")) is not None:
        # An unlimited dimension is as long as the longest variable on it, in whatever group.
        for reference, axis in users:
            with contextlib.suppress(AttributeError, IndexError, KeyError, OSError, RuntimeError, ValueError):
                user = h5r.dereference(reference, found.handle)
                if not found.file.remote or user.get_create_plist().get_layout() != h5d.VIRTUAL:
                    size = max(size, user.shape[axis])
    return Dimension(
        name, size, unlimited, None if number is None else int(np.ravel(number)[0]), _address(found)
    )


def _named(dataset: _Dataset, variable: Variable, scope: Scope, node: _Node) -> Variable:
    dimensions = scope.dimensions_of(dataset.axes)
    shape, fill = tuple(dimension.size for dimension in dimensions), dataset.fill
    declared: Any = variable.attributes.get("_FillValue")
    if (
        shape != variable.source.shape
        and getattr(declared, "dtype", None) == fill.dtype
        and not np.ndim(declared)
    ):
        fill = np.asarray(declared)  # HDF5's own fill value is not set where netCDF's filling is off
    names = (
        name for name, candidate in node.types if dataset.type is not None and candidate.equal(dataset.type)
    )
    return variable._replace(
        dimensions=tuple(dimension.name for dimension in dimensions),
        source=padded(variable.source, shape, fill),
        type_name=next(names, None),
    )
