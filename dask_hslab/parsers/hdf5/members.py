"""The members of a group as the model, as h5py shows them."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Mapping
from typing import Protocol

from ...manifest.model import Dimension, Group, GroupMember, Unreadable, Variable
from ...manifest.tree import Location, Tree
from ...storage.cache import CACHE
from ...storage.file import File
from ...storage.rounds import map_in_one_round
from ._image import Damage
from .datatypes import TypeForm, parse_datatype
from .reader import Link, Place
from .virtual import Resolver
from .visit import MEMBER_FAULTS, Visit, link_text, unreadable

_MANY_LINKS = 256  # the names of so many are kept, so that opening each member does not list them again


def is_netcdf(dataset: Place) -> bool:
    """Tell whether netCDF wrote a dataset."""
    reader, (values, scales) = dataset.reader, dataset.attributes
    if values.has_netcdf_mark or reader.attributes(reader.header(reader.root)).values.has_netcdf_mark:
        return True
    # Before version 4.4.1, netCDF marked only the dimensions.
    if scales and scales[0]:
        with contextlib.suppress(Damage):  # a scale may have been deleted
            return reader.attributes(reader.header(scales[0])).values.has_netcdf_mark
    return False


def named_type(place: Place) -> GroupMember:
    datatype = parse_datatype(place.header.datatype, place.reader.address_size)
    if datatype.form is TypeForm.UNKNOWN:
        return Unreadable(datatype.cause, has_values=False)
    return datatype.dtype


class TreeOfGroups(Tree, Protocol):
    def members(self, name: str, path: str) -> Mapping[str, GroupMember]:
        """Return the members of the group `name`, which the user reached by `path`."""


class Describer:
    """Makes the model of the objects that one visit meets."""

    def __init__(self, visiting: Visit, tree_of: Callable[[File], TreeOfGroups], resolver: Resolver) -> None:
        self._visit = visiting
        self._tree_of = tree_of
        self._resolver = resolver
        self._dimensions: dict[tuple[str, int], Dimension] = {}

    def describe(self, place: Place, path: str, link: str = "") -> Variable | Group:
        """`path` is that by which the object was reached."""
        values, scales = place.attributes
        if place.header.kind == "group":
            tree = self._tree_of(place.reader.file)
            path = posixpath.join("/", path)
            members = tree.members(place.name, path)
            origin = Location(tree, place.name)
            return Group(
                path=path,
                attrs=values,
                members=members,
                subject=place.where,
                identity=place.identity,
                link=link,
                unreadable_attrs=values.unreadable,
                origin=origin,
            )
        if place.header.kind != "dataset":
            raise ValueError(f"{place.where}: this is a named type, not a dataset")
        source = self._resolver.resolve(self._visit, place)
        dims = self._attached_dimensions(place, scales, source.shape) if scales else ()
        return Variable(
            dims=dims,
            source=source,
            attrs=values,
            subject=place.where,
            is_netcdf=is_netcdf(place),
            link=link,
            unreadable_attrs=values.unreadable,
            identity=place.identity,
        )

    def members(self, group: Place, path: str, links: dict[str, Link]) -> dict[str, GroupMember]:
        def member(name: str) -> GroupMember:
            try:
                place = self._visit.member(group, name, links[name])
                if place.header.kind == "type":
                    return named_type(place)
                return self.describe(place, posixpath.join(path, name), link_text(links[name]))
            except MEMBER_FAULTS as error:
                return unreadable(error, group.reader.file)

        return dict(zip(links, map_in_one_round(member, links), strict=True))

    def _attached_dimensions(
        self, dataset: Place, scales: tuple[int | None, ...], shape: tuple[int, ...]
    ) -> tuple[Dimension, ...]:
        found = map_in_one_round(lambda scale: self._dimension(dataset, scale) if scale else None, scales)
        found += [None] * (len(shape) - len(found))
        return tuple(
            [dimension or Dimension("", size) for dimension, size in zip(found, shape, strict=False)]
        )

    def _dimension(self, dataset: Place, address: int) -> Dimension | None:
        """Return the dimension of a scale, if that lies in the dataset's group or one above."""
        reader, path = dataset.reader, dataset.name
        key = reader.token, address
        while key not in self._dimensions and path != "/":
            path = posixpath.dirname(path)
            group = self._visit.follow(dataset, path)
            if name := self._name_in(group, address):
                scale = reader.header(address)
                if scale.kind == "dataset" and scale.shape:
                    self._dimensions[key] = Dimension(name, scale.shape[0], scale.limits[0] is None, path)
        return self._dimensions.get(key)

    def _name_in(self, group: Place, address: int) -> str | None:
        key = "names", group.identity
        names: dict[Link, str] | None = CACHE.get(key)
        if names is None:
            names = {}
            for name, link in group.reader.links(group.header).items():
                names.setdefault(link, name)
            if len(names) > _MANY_LINKS and not group.reader.file.may_change:
                CACHE.put(key, names, 200 * len(names), self._visit.settings.index_cache_size)
        return names.get(address)
