"""An HDF5 file as netCDF shows it: groups of variables on named dimensions.

The conventions are those of "NetCDF-4 Format" in netCDF's user guide. A group above the wanted one is looked
into only if a variable needs something of it.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from ...cf.attributes import as_netcdf_shows
from ...cf.encoding import default_fill
from ...errors import MissingGroupError, RefusedError, message_of
from ...manifest.dataset import StoredDataset
from ...manifest.model import NOT_A_COORDINATE, Dimension, Group, GroupMember, Unreadable, Variable
from ...manifest.mosaic import Source, padded
from ...manifest.tree import Location, Tree
from ...manifest.types import is_string
from ...storage.file import File
from ...storage.rounds import map_in_one_round
from .datasets import fill_element
from .dimensions import Axes, AxisNames, DimensionScope, Numbering, fits
from .hdfeos import hdfeos_axis_names
from .members import is_netcdf, named_type
from .nexus import nexus_axis_names
from .reader import ObjectReader, Place
from .scales import Dataset, GroupContents
from .virtual import Resolver
from .visit import Visit, link_text, places_below

# Links can make a few groups appear under very many paths.
_MOST_REPEATS = 10_000
_DEEPEST = 100


def netcdf_group(
    tree_of: Callable[[File], Tree],
    visiting: Visit,
    resolver: Resolver,
    root: Place,
    path: str,
    nested: bool,
    phony_dims: str | None,
) -> Group:
    """Answer `Tree.netcdf_group`. `tree_of` gives the Tree of a file that a link leads to."""
    path = posixpath.normpath("/" + path.lstrip("/"))
    if path != "/":
        try:
            place = visiting.follow(root, path)
        except KeyError as error:
            raise MissingGroupError(message_of(error)) from None
        if place.header.kind != "group":
            raise RefusedError(f"{place.where}: this is not a group")
    file = _NetCDFFile(tree_of, visiting, resolver, root, path, nested, phony_dims)
    if phony_dims == "sort":
        file.number_up_to(file.node_at("/"))
    return file.node_at(path).model()


def _within(path: str, ancestor: str) -> bool:
    return (path + "/").startswith(ancestor.rstrip("/") + "/")


class _NetCDFFile:
    """What the groups of one file share while they are read."""

    def __init__(
        self,
        tree_of: Callable[[File], Tree],
        visiting: Visit,
        resolver: Resolver,
        root: Place,
        path: str,
        nested: bool,
        phony_dims: str | None,
    ) -> None:
        self.tree_of = tree_of
        self.visit = visiting
        self.resolver = resolver
        self.nested = nested
        self.follows_conventions = phony_dims not in ("access", "sort")
        self.numbering = Numbering(count_real=phony_dims == "sort")
        self._root = root
        self._path = path
        self._sorts = phony_dims == "sort"
        self._nodes: dict[str, _NetCDFGroup] = {}
        self._everything: dict[ObjectReader, dict[int, Place]] = {}
        self._foreign: dict[tuple[str, int], Dimension] = {}
        self._distinct: set[Hashable] = set()

    def node_at(self, path: str, place: Place | None = None) -> _NetCDFGroup:
        if path not in self._nodes:
            parent = None if path == "/" else self.node_at(posixpath.dirname(path))
            place = place or self.visit.follow(self._root, path)
            self._distinct.add(place.identity)
            if len(self._nodes) - len(self._distinct) >= _MOST_REPEATS or path.count("/") >= _DEEPEST:
                raise RefusedError(
                    f"{place.where}: groups nest over {_DEEPEST} deep, or recur over {_MOST_REPEATS} times"
                )
            is_listed_whole = self._sorts or path == self._path or (self.nested and _within(path, self._path))
            self._nodes[path] = _NetCDFGroup(self, parent, place, path, is_listed_whole)
        return self._nodes[path]

    def number_up_to(self, node: _NetCDFGroup) -> bool:
        """Name the axes in all groups that netCDF meets before the wanted one. Tell if it is reached."""
        node.name_axes()
        if node.path == self._path:
            return True
        for name, place in node.subgroups():
            path = posixpath.join(node.path, name)
            is_circle = node.lies_within(place) and not _within(self._path, path)
            if not is_circle and self.number_up_to(self.node_at(path, place)):
                return True
        return False

    def everything(self, reader: ObjectReader) -> dict[int, Place]:
        """Return each object in a file by its address. This takes a walk over all of it."""
        if reader not in self._everything:
            places: dict[int, Place] = {}
            for place in places_below(Place(reader, "/", reader.header(reader.root))):
                places.setdefault(place.header.address, place)
            self._everything[reader] = places
        return self._everything[reader]

    def scale_anywhere(self, reader: ObjectReader, address: int) -> Dimension | None:
        """Return the dimension of a scale in a group that is not above the dataset that it is attached to."""
        scale = self.everything(reader).get(address)
        if scale is None or not scale.header.shape:
            return None
        group, name = posixpath.split(scale.name)
        if reader is self._root.reader:
            return self.node_at(group).listing.by_identity.get(scale.identity)
        # An external link has led to the dataset, but to no group that has the scale.
        dimension = Dimension(name, scale.header.shape[0], scale.header.limits[0] is None, group)
        return self._foreign.setdefault(scale.identity, dimension)


class _NetCDFGroup:
    """One group, under one of its paths."""

    def __init__(
        self, file: _NetCDFFile, parent: _NetCDFGroup | None, place: Place, path: str, whole: bool
    ) -> None:
        self.path = path
        self._file = file
        self._parent = parent
        self._place = place
        self._whole = whole
        self._dimensions: dict[str, tuple[Dimension, ...]] | None = None
        self._listing: GroupContents | None = None
        self._scope: DimensionScope | None = None

    @property
    def listing(self) -> GroupContents:
        if self._listing is None:
            self._listing = GroupContents(
                self._file.visit, self._file.resolver, self._place, self.path, self._whole
            )
        return self._listing

    def lineage(self) -> Iterator[_NetCDFGroup]:
        node: _NetCDFGroup | None = self
        while node:
            yield node
            node = node._parent

    def lies_within(self, group: Place) -> bool:
        return any(node._place.identity == group.identity for node in self.lineage())

    def subgroups(self) -> list[tuple[str, Place]]:
        members = self.listing.members.items()
        return [
            (name, found)
            for name, found in members
            if isinstance(found, Place) and found.header.kind == "group"
        ]

    def name_axes(self) -> DimensionScope:
        """Find the dimensions of every dataset, which may add some to the group."""
        if self._scope is not None:
            return self._scope
        listing = self.listing
        claims = {name: self._claimed(name, dataset) for name, dataset in listing.datasets.items()}
        scope = DimensionScope(self.path, dict(listing.dimensions), self._parent_scope, self._file.numbering)
        self._dimensions = {}
        unsettled = []
        for name, claimed in claims.items():
            dataset = listing.datasets[name]
            if all(map(fits, claimed, dataset.source.shape)):
                self._dimensions[name] = tuple(filter(None, claimed))
            else:
                unsettled.append(Axes(name, dataset.source.shape, claimed, dataset.is_scale))
        if unsettled:
            named, naming = self._conventional_names(scope)
            for number, axes in enumerate(unsettled):
                if len(named.get(axes.name, ())) == len(axes.shape):
                    unsettled[number] = axes._replace(named=named[axes.name])
            scope.provide_for(unsettled)
            for axes in unsettled:
                self._dimensions[axes.name] = scope.dimensions_of(axes, naming)
        self._scope = scope
        return scope

    def _parent_scope(self) -> DimensionScope | None:
        return self._parent.name_axes() if self._parent else None

    def _claimed(self, name: str, dataset: Dataset) -> list[Dimension | None]:
        """Return the dimension that the file gives each axis, or None."""
        claimed: list[Dimension | None] = []
        if (numbers := dataset.axis_ids) is not None:
            claimed = [self._by_id(number) for number in numbers]
        elif dataset.scales:
            reader = dataset.place.reader
            claimed = [self._by_scale(reader, address) if address else None for address in dataset.scales]
        if dataset.is_scale and not any(claimed):
            claimed = [self.listing.dimensions.get(name)]
        rank = len(dataset.source.shape)
        return (claimed + [None] * rank)[:rank]

    def _by_id(self, number: int) -> Dimension | None:
        for node in self.lineage():
            if dimension := node.listing.by_id.get(number):
                return dimension
        return None

    def _by_scale(self, reader: ObjectReader, address: int) -> Dimension | None:
        identity = reader.token, address
        for node in self.lineage():
            if dimension := node.listing.by_identity.get(identity):
                return dimension
        return self._file.scale_anywhere(reader, address)

    def _conventional_names(self, scope: DimensionScope) -> tuple[dict[str, AxisNames], DimensionScope]:
        """Return the names that NeXus or HDF-EOS give to axes, and the scope to which they belong."""
        if not self._file.follows_conventions:
            return {}, scope
        attributes = self._place.attributes.values
        if "NX_class" in attributes or "signal" in attributes:
            fields = {
                name: Variable((), dataset.source, dataset.attributes)
                for name, dataset in self.listing.datasets.items()
            }
            return nexus_axis_names(attributes, fields), scope
        # The groups of fields in one swath or grid share its dimensions.
        named = hdfeos_axis_names(self._file.visit, self._place)
        if not named:
            return {}, scope
        return named, self._parent_scope() or scope

    def model(self, link: str = "") -> Group:
        scope, listing, place = self.name_axes(), self.listing, self._place
        members: dict[str, GroupMember] = {}
        below = []
        for name, found in listing.members.items():
            if isinstance(found, Dataset):
                if not (found.is_scale and found.attributes.is_bare_dimension):
                    members[name.removeprefix(NOT_A_COORDINATE)] = self._variable(name, found)
            elif isinstance(found, Unreadable):
                members[name.removeprefix(NOT_A_COORDINATE)] = found
            elif found.header.kind == "type":
                if isinstance(dtype := named_type(found), np.dtype):
                    members[name] = dtype
            elif self._file.nested:
                below.append((name, found))
        for (name, _), group in zip(below, map_in_one_round(self._subgroup, below), strict=True):
            members[name] = group
        attrs = place.attributes.values.public
        origin = Location(self._file.tree_of(place.reader.file), place.name)
        return Group(
            path=self.path,
            attrs=attrs,
            members=members,
            dims=scope.own,
            subject=place.where,
            identity=place.identity,
            link=link,
            unreadable_attrs=attrs.unreadable,
            origin=origin,
        )

    def _subgroup(self, member: tuple[str, Place]) -> Group | Unreadable:
        name, place = member
        if self.lies_within(place):
            return Unreadable("it links back to a group above it", has_values=False)
        node = self._file.node_at(posixpath.join(self.path, name), place)
        return node.model(link_text(self.listing.links[name]))

    def _variable(self, name: str, dataset: Dataset) -> Variable | Unreadable:
        assert self._dimensions is not None
        place, source, dims = dataset.place, dataset.source, self._dimensions[name]
        attrs, by_netcdf = dataset.attributes.public, is_netcdf(place)
        encoding: dict[str, Any] = {}
        shape = tuple([dimension.size for dimension in dims])
        if shape != source.shape:
            padding = _padding(dataset, by_netcdf)
            if padding is None:
                return Unreadable("it is short, and its fill value is unreadable")
            encoding["unpadded"] = source
            source = padded(source, shape, padding)
        if type_name := self._type_name(dataset.source, by_netcdf):
            encoding["type_name"] = type_name
        link = link_text(self.listing.links[name])
        return Variable(
            dims=dims,
            source=source,
            attrs=attrs,
            encoding=encoding,
            subject=place.where,
            is_netcdf=by_netcdf,
            link=link,
            unreadable_attrs=attrs.unreadable,
            identity=place.identity,
        )

    def _type_name(self, source: Source, by_netcdf: bool) -> str | None:
        stored = source if isinstance(source, StoredDataset) else source.virtual
        dtype = stored.stored_dtype if stored else source.dtype
        if not (dtype.names or dtype.metadata) or is_string(dtype):
            return None
        for name, place in self._named_types(by_netcdf):
            named = named_type(place)
            if isinstance(named, np.dtype) and (named, named.metadata) == (dtype, dtype.metadata):
                return name
        return None

    def _named_types(self, anywhere: bool) -> Iterator[tuple[str, Place]]:
        """Yield the nearest first. netCDF's types hold throughout a file."""
        for node in self.lineage():
            for name, found in node.listing.members.items():
                if isinstance(found, Place) and found.header.kind == "type":
                    yield name, found
        if not anywhere:
            return
        for place in self._file.everything(self._place.reader).values():
            if place.header.kind == "type":
                yield posixpath.basename(place.name), place


def _padding(dataset: Dataset, by_netcdf: bool) -> np.ndarray[Any, Any] | None:
    """Return what lies past the end of a variable, along an unlimited dimension."""
    source = dataset.source
    declared = as_netcdf_shows(dataset.attributes).get("_FillValue")
    if isinstance(declared, np.generic) and declared.dtype == source.dtype:
        return np.asarray(declared, source.dtype)
    own = fill_element(dataset.place, source) if isinstance(source, StoredDataset) else source.fill
    # HDF5's own fill value is not set where netCDF's filling is off.
    if by_netcdf and (default := default_fill(source.dtype)) is not None and not own:
        return default
    return own
