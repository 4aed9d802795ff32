"""The datasets of one group, and the dimensions that its scales stand for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...manifest.model import Dimension, Unreadable
from ...manifest.mosaic import Source
from ...storage.cache import CACHE
from ...storage.rounds import map_in_one_round
from ._image import Damage
from .attributes import Attributes
from .reader import Link, Place
from .virtual import Resolver
from .visit import MEMBER_FAULTS, Visit, places_below, unreadable

_MANY = 256  # what was learnt from so many headers is kept, so that opening each sibling need not read them


class Dataset(NamedTuple):
    place: Place
    source: Source
    attributes: Attributes
    scales: tuple[int | None, ...] | None  # the address of the scale on each axis

    @property
    def is_scale(self) -> bool:
        return self.attributes.is_scale and bool(self.source.shape)

    @property
    def axis_ids(self) -> list[int] | None:
        """netCDF's ids of its dimensions, where no scale is attached. None can be attached to a scale."""
        return self.attributes.axis_ids if self.scales is None or self.is_scale else None


class GroupContents:
    """What the links of a group lead to. Unless it is `whole`, the groups in it may be left out."""

    def __init__(self, visiting: Visit, resolver: Resolver, group: Place, path: str, whole: bool) -> None:
        self._visit, self._resolver, self.group = visiting, resolver, group
        self.links = dict(group.reader.links(group.header)) if whole else self._links_but_for_groups()
        self.members = dict(zip(self.links, map_in_one_round(self._member, self.links), strict=True))
        self.datasets = {name: found for name, found in self.members.items() if isinstance(found, Dataset)}
        # Then no variable elsewhere can make one of its dimensions longer.
        self._is_alone = (
            whole
            and group.name == "/"
            and len(self.datasets) == len(self.members)
            and all(isinstance(link, int) for link in self.links.values())
        )

        scales = [(name, dataset) for name, dataset in self.datasets.items() if dataset.is_scale]
        if all(dataset.attributes.dimension_id is not None for _, dataset in scales):
            scales.sort(key=lambda item: item[1].attributes.dimension_id or 0)
        sizes = map_in_one_round(self._length, [dataset for _, dataset in scales])
        self.dimensions: dict[str, Dimension] = {}
        self.by_identity: dict[tuple[str, int], Dimension] = {}
        self.by_id: dict[int | None, Dimension] = {}
        for (name, scale), size in zip(scales, sizes, strict=True):
            dimension = Dimension(name, size, scale.place.header.limits[0] is None, path)
            self.dimensions[name] = dimension
            identity = scale.place.identity
            if identity not in self.by_identity or isinstance(self.links[name], int):  # not a link's name
                self.by_identity[identity] = self.by_id[scale.attributes.dimension_id] = dimension
        # Links give a scale several names. Its id makes them all lie along one dimension.
        for name, scale in scales:
            if scale.axis_ids and self.by_identity[scale.place.identity].name != name:
                del self.dimensions[name]

    def _links_but_for_groups(self) -> dict[str, Link]:
        reader, _, header = self.group
        key = "links but for groups", self.group.identity
        links: dict[str, Link] | None = CACHE.get(key) if reader.image else None
        if links is None:
            everything, groups = reader.links(header), reader.known_groups(header)

            def is_group(link: Link) -> bool:
                try:
                    return isinstance(link, int) and (link in groups or reader.header(link).kind == "group")
                except Damage:
                    return False

            marks = map_in_one_round(is_group, everything.values())
            links = {
                name: link for (name, link), mark in zip(everything.items(), marks, strict=True) if not mark
            }
            if len(everything) > _MANY:
                CACHE.put(key, links, 200 * len(links), self._visit.settings.index_cache_size)
        return links

    def _member(self, name: str) -> Dataset | Place | Unreadable:
        try:
            place = self._visit.member(self.group, name, self.links[name])
            if place.header.kind != "dataset":
                return place
            return Dataset(place, self._resolver.resolve(self._visit, place), *place.attributes)
        except MEMBER_FAULTS as error:
            return unreadable(error, self.group.reader.file)

    def _length(self, scale: Dataset) -> int:
        """An unlimited dimension is as long as the longest axis that it is on, in whatever group."""
        longest = scale.source.shape[0]
        if scale.place.header.limits[0] is not None:
            return longest
        address = scale.place.header.address
        number = scale.attributes.dimension_id
        lengths = [longest]
        for dataset in self.datasets.values():
            if dataset.place.reader is scale.place.reader:
                lengths += _along(address, dataset.scales, dataset.source.shape)
                lengths += _along(number, dataset.axis_ids, dataset.source.shape)
        if not self._is_alone:
            lengths.append(self._longest_elsewhere(scale))
        return max(lengths)

    def _longest_elsewhere(self, scale: Dataset) -> int:
        reader, _, header = scale.place
        key = "longest axis", scale.place.identity
        longest: int | None = CACHE.get(key) if reader.image else None
        if longest is not None:
            return longest
        users = reader.users(header)
        if users is None:
            lengths = list(self._lengths_by_id(scale.attributes.dimension_id))
        else:
            lengths = map_in_one_round(lambda user: _length_of_user(scale.place, *user), users)
        if len(lengths) > _MANY:
            CACHE.put(key, max(lengths), 0, self._visit.settings.index_cache_size)
        return max(lengths, default=0)

    def _lengths_by_id(self, number: int | None) -> Iterator[int]:
        """Find the variables in and below the group that name a dimension only by its id."""
        if number is not None:
            for place in places_below(self.group):
                if place.header.kind == "dataset":
                    yield from _along(number, place.attributes.values.axis_ids, place.header.shape or ())


def _along(wanted: int | None, marks: Iterable[int | None] | None, shape: tuple[int, ...]) -> list[int]:
    if marks is None or wanted is None:
        return []
    return [length for mark, length in zip(marks, shape, strict=False) if mark == wanted]


def _length_of_user(scale: Place, address: int, axis: int) -> int:
    """A scale still lists a dataset that has been deleted, and anything may lie at that address now."""
    reader = scale.reader
    try:
        user = reader.header(address)
        scales = reader.attributes(user).scales
    except Damage:
        for _ in places_below(Place(reader, "/", reader.header(reader.root))):
            pass  # this raises if the header is one that is in use
        return 0
    if not (user.shape and scales and 0 <= axis < min(len(scales), len(user.shape))):
        return 0
    return user.shape[axis] if scales[axis] == scale.header.address else 0
