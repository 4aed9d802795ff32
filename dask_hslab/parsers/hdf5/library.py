"""The objects of one HDF5 file, as libhdf5 reads them.

This serves what our own parser cannot: files that are being written, files that only a driver or a user's
handle reaches, cache images, and the hint reader="h5py". It is plain on purpose, and slow.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5d, h5f, h5g, h5l, h5o, h5p, h5r, h5s
from numpy.typing import NDArray

from ...errors import message_of
from ...manifest.types import decode, encode
from ...storage.file import File

# The reads that follow need these. A child that is forked while a reading thread imports them would hang.
from ..libhdf5 import chunks, fallback  # noqa: F401
from ..libhdf5.access import access_properties
from ..libhdf5.attributes import attribute_names, holds_references, read_attribute
from ._headers import Header
from ._image import Damage, Image
from .attributes import Attributes, ObjectAttributes
from .datatypes import TypeForm, parse_datatype
from .reader import Link

_LAYOUTS = {
    h5d.COMPACT: "compact",
    h5d.CONTIGUOUS: "contiguous",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}
_FAILURES = (KeyError, OSError, RuntimeError, TypeError, ValueError)


class LibraryReader:
    """It is used only while `handle` is open, and HDF5's lock is held."""

    address_size = 0
    image: Image | None = None

    def __init__(self, file: File, handle: h5f.FileID, refreshes: bool) -> None:
        self.file, self._handle, self._refreshes = file, handle, refreshes
        self.token, self.root = file.token, _address_of(handle)
        self._routes: dict[int, bytes | h5r.Reference] = {self.root: b"/"}  # to each address that was met
        self._headers: dict[int, Header] = {}

    @contextlib.contextmanager
    def _opened(self, address: int) -> Iterator[Any]:
        route = self._routes[address]
        try:
            if isinstance(route, h5r.Reference):
                opened = h5r.dereference(route, self._handle)
            elif self.file.access and h5g.get_objinfo(self._handle, route).type == h5g.DATASET:
                # HDF5 refuses other prefixes than those with which the user has it open.
                opened = h5d.open(self._handle, route, access_properties(self.file.access))
            else:
                opened = h5o.open(self._handle, route)
            with contextlib.closing(opened):
                yield opened
        except _FAILURES as error:
            raise Damage(f"HDF5 cannot read it: {message_of(error)}") from error

    def header(self, address: int) -> Header:
        if address not in self._headers:
            with self._opened(address) as opened:
                header = Header(address, "group" if isinstance(opened, h5g.GroupID) else "type")
                if isinstance(opened, h5d.DatasetID):
                    if self._refreshes:
                        opened.refresh()  # a reader that the user holds shares its older metadata
                    _describe_dataset(opened, header)
                elif header.kind == "type":
                    header.datatype = _message_of(opened)
            self._headers[address] = header
        return self._headers[address]

    def links(self, group: Header) -> Mapping[str, Link]:
        names: list[bytes] = []
        with self._opened(group.address) as opened:
            has_order = opened.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
            opened.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if has_order else h5.INDEX_NAME)
            return {decode(name): self._link(group, opened, name) for name in names}

    def links_named(self, group: Header, name: str) -> Mapping[str, Link]:
        with self._opened(group.address) as opened:
            if "\0" in name or not opened.links.exists(encode(name)):
                return {}
            return {name: self._link(group, opened, encode(name))}

    def _link(self, group: Header, opened: h5g.GroupID, name: bytes) -> Link:
        link = opened.links.get_info(name)
        if link.type == h5l.TYPE_SOFT:
            return decode(opened.links.get_val(name))
        if link.type == h5l.TYPE_EXTERNAL:
            file, path = opened.links.get_val(name)
            return decode(file), decode(path)
        if link.type != h5l.TYPE_HARD:
            return None
        above = self._routes[group.address]
        assert isinstance(above, bytes)
        self._routes[link.u] = above.rstrip(b"/") + b"/" + name
        return int(link.u)

    def known_groups(self, group: Header) -> Container[int]:
        return ()

    def attributes(self, owner: Header) -> ObjectAttributes:
        values, unreadable, scales = {}, {}, None
        with self._opened(owner.address) as opened:
            for name in attribute_names(opened):
                try:
                    value = read_attribute(opened, name)
                except TypeError as error:
                    unreadable[name] = message_of(error)
                    continue
                if not holds_references(value.dtype):
                    values[name] = value
                elif name == "DIMENSION_LIST" and h5py.check_vlen_dtype(value.dtype):
                    scales = tuple(self._follow(listed[-1]) if len(listed) else None for listed in value.flat)
        return ObjectAttributes(Attributes(values, unreadable), scales)

    def _follow(self, reference: h5r.Reference) -> int | None:
        """Return None for a reference to what has been deleted."""
        with contextlib.suppress(*_FAILURES):
            if target := h5r.dereference(reference, self._handle):
                with contextlib.closing(target):
                    self._routes.setdefault(address := _address_of(target), reference)
                    return address
        return None

    def users(self, scale: Header) -> list[tuple[int, int]] | None:
        with self._opened(scale.address) as opened:
            if "REFERENCE_LIST" not in attribute_names(opened):
                return None
            listed = [
                (self._follow(user), int(axis)) for user, axis in read_attribute(opened, "REFERENCE_LIST")
            ]
        return [(address, axis) for address, axis in listed if address is not None]

    def fill_value(self, dataset: Header) -> NDArray[Any]:
        with self._opened(dataset.address) as opened:
            element = np.zeros(1, opened.dtype)
            opened.get_create_plist().get_fill_value(element)
            return element

    def all_values(self, dataset: Header) -> NDArray[Any]:
        with self._opened(dataset.address) as opened:
            return np.ravel(h5py.Dataset(opened)[...])


def _address_of(opened: Any) -> int:
    # h5o.get_info would walk a dataset's chunk index, to measure it.
    return int(h5g.get_objinfo(opened).objno[0])


def _message_of(datatype: Any) -> bytes:
    """HDF5 encodes a type as two bytes and its message."""
    return bytes(datatype.copy().encode()[2:])


def _describe_dataset(dataset: h5d.DatasetID, header: Header) -> None:
    creation = dataset.get_create_plist()
    header.kind, header.layout = "dataset", _LAYOUTS[creation.get_layout()]
    header.datatype = _message_of(dataset.get_type())

    # Asked for the shape of a virtual dataset, HDF5 would open its sources.
    is_mapped = header.layout == "virtual" and creation.get_virtual_count()
    space = creation.get_virtual_vspace(0) if is_mapped else dataset.get_space()
    if space.get_simple_extent_type() != h5s.NULL:
        header.shape = space.shape
        limits = space.get_simple_extent_dims(True)
        header.limits = tuple(None if limit == h5s.UNLIMITED else limit for limit in limits)

    if header.layout == "virtual":
        header.mappings = [_mapping(creation, number) for number in range(creation.get_virtual_count())]
    elif header.layout == "chunked":
        header.chunks = creation.get_chunk()
        header.filters = [creation.get_filter(number) for number in range(creation.get_nfilters())]
    elif count := creation.get_external_count():
        header.layout = "external"
        header.raw_files = [creation.get_external(number) for number in range(count)]
    elif header.layout == "contiguous" and dataset.get_storage_size():
        header.data_address, header.stored_size = dataset.get_offset(), dataset.get_storage_size()

    header.never_filled = creation.get_fill_time() == h5d.FILL_TIME_NEVER
    if creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        datatype = parse_datatype(header.datatype, 0)
        header.fill = b""  # there is one, which `fill_value` gives
        if datatype.form is TypeForm.PLAIN and datatype.dtype.kind in "biufc":
            with contextlib.suppress(*_FAILURES):
                creation.get_fill_value(element := np.zeros(1, datatype.dtype))
                header.fill = element.tobytes()


def _mapping(creation: h5p.PropDCID, number: int) -> tuple[bytes, bytes, bytes, bytes]:
    target = creation.get_virtual_vspace(number)
    is_empty = target.get_select_type() == h5s.SEL_NONE
    source = target if is_empty else creation.get_virtual_srcspace(number)
    file, name = (
        _stored_text(creation.get_virtual_filename, number),
        _stored_text(creation.get_virtual_dsetname, number),
    )
    return file, name, _selection_of(source), _selection_of(target)


def _stored_text(get: Callable[[int], str], number: int) -> bytes:
    try:
        return get(number).encode()
    except UnicodeDecodeError as error:  # h5py gives the bytes in no other way
        return error.object


def _selection_of(space: h5s.SpaceID) -> bytes:
    """HDF5 encodes a space as three bytes, the size of its extent, that, and its selection as in a file."""
    encoded = bytes(space.encode())
    (extent_size,) = struct.unpack_from("<I", encoded, 3)
    return encoded[7 + extent_size :]
