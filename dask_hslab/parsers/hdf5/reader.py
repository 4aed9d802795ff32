"""The objects of one HDF5 file: the interface, and our own parser behind it."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from ...errors import where
from ...hints import Settings
from ...manifest.types import encode
from ...storage.file import File
from ...storage.rounds import Unfetched
from ._headers import Header, read_header, read_superblock
from ._image import Image, LeftToLibrary
from ._links import known_groups, read_links
from .attributes import ObjectAttributes, attributes_of, users_of
from .datatypes import parse_datatype
from .values import elements_of

# A header's address; a path; or a file and a path. None is a kind that a program defined for itself.
Link: TypeAlias = int | str | tuple[str, str] | None

_LOOKUPS_BEFORE_LISTING = 64


class ObjectReader(Protocol):
    """Answers for one thread, and one visit to a file. Objects are known by the address of their header."""

    file: File
    token: str  # the file's
    root: int
    address_size: int  # 0 if types are laid out for memory, and not as in the file
    image: Image | None  # None if libhdf5 reads the file

    def header(self, address: int) -> Header: ...

    def links(self, group: Header) -> Mapping[str, Link]:
        """Return all links, in h5py's order."""

    def links_named(self, group: Header, name: str) -> Mapping[str, Link]:
        """Return some links, among which is that of this name if there is one."""

    def known_groups(self, group: Header) -> Container[int]:
        """Return some of the members that are groups, as far as that takes no look at them."""

    def attributes(self, owner: Header) -> ObjectAttributes: ...

    def users(self, scale: Header) -> list[tuple[int, int]] | None:
        """Return the address and the axis of each dataset that a scale says it is attached to, if it says."""

    def fill_value(self, dataset: Header) -> NDArray[Any]:
        """Return a vector of one element: the `fill` of a header that has one."""

    def all_values(self, dataset: Header) -> NDArray[Any]:
        """Return a vector of the elements of a small dataset."""


class Place(NamedTuple):
    """An object. `name` leads to it from the root of its file by hard links alone."""

    reader: ObjectReader
    name: str
    header: Header

    @property
    def where(self) -> str:
        return where(self.reader.file.path, self.name)

    @property
    def identity(self) -> tuple[str, int]:
        return self.reader.token, self.header.address

    @property
    def attributes(self) -> ObjectAttributes:
        return self.reader.attributes(self.header)


class FileStart(NamedTuple):
    root: int
    version: int
    is_marked: bool  # as open for writing


def open_image(file: File, name: str, settings: Settings) -> tuple[Image, FileStart]:
    """For a remote file, this and all use of the image must be `in_rounds`."""
    image = Image(file.page_reader(name, settings), file.size, file.page_size)
    superblock = read_superblock(image)
    if superblock is None:
        raise file.not_hdf5(name, settings)
    return image, FileStart(*superblock)


class DirectReader:
    """Parses the bytes of the file, without libhdf5 and its lock."""

    image: Image | None

    def __init__(self, file: File, image: Image, root: int) -> None:
        self.file, self.root, self.address_size = file, root, image.address_size
        self.token = file.token
        self.image = self._image = image
        self._headers: dict[int, Header] = {}
        self._links: dict[int, Mapping[str, Link] | None] = {}
        self._attributes: dict[int, ObjectAttributes] = {}
        self._lookups: dict[int, int] = {}

    def header(self, address: int) -> Header:
        if address not in self._headers:
            self._headers[address] = read_header(self._image, address)
        return self._headers[address]

    def links(self, group: Header) -> Mapping[str, Link]:
        if group.address not in self._links:
            try:
                self._links[group.address] = read_links(self._image, group)
            except Unfetched:
                self._links[group.address] = None
        links = self._links[group.address]
        if links is None:  # listing it again in this round would get no further
            raise Unfetched
        return links

    def links_named(self, group: Header, name: str) -> Mapping[str, Link]:
        if group.address not in self._links:
            lookups = self._lookups[group.address] = self._lookups.get(group.address, 0) + 1
            if lookups <= _LOOKUPS_BEFORE_LISTING:
                return read_links(self._image, group, encode(name))
        return self.links(group)

    def known_groups(self, group: Header) -> Container[int]:
        return known_groups(self._image, group)

    def attributes(self, owner: Header) -> ObjectAttributes:
        if owner.address not in self._attributes:
            self._attributes[owner.address] = attributes_of(self._image, owner)
        return self._attributes[owner.address]

    def users(self, scale: Header) -> list[tuple[int, int]] | None:
        return users_of(self._image, scale)

    def fill_value(self, dataset: Header) -> NDArray[Any]:
        return elements_of(
            parse_datatype(dataset.datatype, self.address_size), dataset.fill or b"", self._image
        )

    def all_values(self, dataset: Header) -> NDArray[Any]:
        if dataset.layout == "chunked":
            raise LeftToLibrary("text that describes the file is stored in chunks")
        datatype = parse_datatype(dataset.datatype, self.address_size)
        size = math.prod(dataset.shape or ()) * datatype.size
        stored = bytes(size)
        if dataset.data_address is not None:
            stored = self._image.cursor(dataset.data_address - self._image.base, size, "dataset").take(size)
        return elements_of(datatype, stored, self._image)
