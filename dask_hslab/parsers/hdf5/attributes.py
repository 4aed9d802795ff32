"""The attributes of an object. Equal ones are one object, in whatever file, so that they compare at once."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ...cf.attributes import text_in
from ...manifest.model import BARE_DIMENSION, HIDDEN
from ...manifest.types import decode, is_text
from ._attributes import read_attributes
from ._headers import Header
from ._image import Damage, Image
from .datatypes import Datatype, TypeForm, parse_datatype
from .values import as_text, elements_of

# A name, a datatype message, a shape, and the stored bytes or the strings that they refer to.
_StoredAttribute: TypeAlias = tuple[bytes, bytes, tuple[int, ...] | None, Any]

_MOST_KNOWN_BYTES = 16 * 2**20
_OVERHEAD = 512  # counted for each attribute
_SELF_CONTAINED = frozenset({0, 1, 3})  # the classes of integers, floats and strings of a fixed length


class Attributes(dict[str, Any]):
    """Values by name, read-only since they are shared. It knows what netCDF-4 keeps among them."""

    def __init__(self, values: Mapping[str, Any], unreadable: Mapping[str, str]) -> None:
        super().__init__(values)
        self.unreadable = unreadable  # the cause for each

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("the attributes in a file's model are shared, so they cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    @cached_property
    def public(self) -> Attributes:
        """Those that netCDF shows."""
        values = {name: value for name, value in self.items() if name not in HIDDEN}
        return Attributes(values, {name: why for name, why in self.unreadable.items() if name not in HIDDEN})

    @cached_property
    def is_scale(self) -> bool:
        return text_in(self, "CLASS") == "DIMENSION_SCALE"

    @cached_property
    def is_bare_dimension(self) -> bool:
        return BARE_DIMENSION in text_in(self, "NAME")

    @cached_property
    def dimension_id(self) -> int | None:
        """netCDF's id of the dimension that a scale stands for."""
        numbers = self._integers("_Netcdf4Dimid")
        return numbers[0] if numbers else None

    @cached_property
    def axis_ids(self) -> list[int] | None:
        """netCDF's id of the dimension on each axis."""
        return self._integers("_Netcdf4Coordinates")

    @cached_property
    def has_netcdf_mark(self) -> bool:
        marks = "_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties", "_nc3_strict"
        return any(mark in self for mark in marks) or self.is_bare_dimension

    def _integers(self, name: str) -> list[int] | None:
        value = self.get(name)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "iu":
            return None
        return list(value.ravel().tolist())


NO_ATTRIBUTES = Attributes({}, {})


class ObjectAttributes(NamedTuple):
    """References are left out of `values`, since they mean nothing without their open file."""

    values: Attributes
    scales: tuple[int | None, ...] | None = None  # the address of the scale on each axis, if any is attached


class _DecodedAttributes:
    """What has been decoded, by its stored bytes. All is forgotten at once when there is too much."""

    def __init__(self) -> None:
        self.items: dict[Hashable, Any] = {}
        self._size = 0

    def add(self, key: Hashable, item: Any, size: int) -> None:
        if self._size + size > _MOST_KNOWN_BYTES:
            self.items, self._size = {}, 0
        if size <= _MOST_KNOWN_BYTES:
            self.items[key] = item
            self._size += size


_KNOWN = _DecodedAttributes()


def attributes_of(image: Image, owner: Header) -> ObjectAttributes:
    entries: list[_StoredAttribute] = []
    scales = None
    is_shareable = True
    for entry in read_attributes(image, owner):
        name, message, shape, _ = entry
        if message and message[0] & 15 in _SELF_CONTAINED:
            entries.append(entry)
            continue
        datatype = parse_datatype(message, image.address_size, is_shown=False)
        if datatype.has_references:
            if name == b"DIMENSION_LIST":
                scales = _scales(image, datatype, _whole(entry, datatype))
        elif datatype.form is TypeForm.TEXT:
            entries.append((name, message, shape, tuple(image.variable_items(_whole(entry, datatype), 1))))
        else:
            entries.append(entry)
            # The same bytes mean something else in another heap, or under other names for h5py's conventions.
            is_shareable = False
    if not entries:
        return ObjectAttributes(NO_ATTRIBUTES, scales)
    if not is_shareable:
        return ObjectAttributes(_decoded(image, entries), scales)
    key = tuple(entries)
    attributes = _KNOWN.items.get(key)
    if attributes is None:
        attributes = _decoded(image, entries)
        _KNOWN.add(key, attributes, sum(map(_size_of, entries)))
    return ObjectAttributes(attributes, scales)


def users_of(image: Image, scale: Header) -> list[tuple[int, int]] | None:
    """Return the address and the axis of each dataset that a scale says it is attached to, if it says."""
    for entry in read_attributes(image, scale):
        if entry[0] != b"REFERENCE_LIST":
            continue
        datatype = parse_datatype(entry[1], image.address_size, is_shown=False)
        if [field.datatype.form for field in datatype.fields] != [TypeForm.REFERENCE, TypeForm.PLAIN]:
            return None
        reference, axis = datatype.fields
        stored = _whole(entry, datatype)
        users = []
        for start in range(0, len(stored), datatype.size):
            record = stored[start : start + datatype.size]
            address = _address(record[reference.offset :], reference.datatype, image)
            users.append((address, np.frombuffer(record, axis.datatype.dtype, 1, axis.offset).item()))
        return users if axis.datatype.dtype.kind in "iu" else None
    return None


def _size_of(entry: _StoredAttribute) -> int:
    stored = entry[3]
    length = len(stored) if isinstance(stored, bytes) else sum(len(string) + 64 for string in stored)
    return _OVERHEAD + 2 * length


def _whole(entry: _StoredAttribute, datatype: Datatype) -> bytes:
    """Return the stored elements, without the padding of their message."""
    name, _, shape, stored = entry
    size = 0 if shape is None else math.prod(shape) * datatype.size
    if size > len(stored) or max(shape or (0,)) >= 2**32:
        raise Damage(f"the attribute {decode(name)!r} is damaged: it ends before its values do")
    return bytes(stored[:size])


def _address(stored: bytes, reference: Datatype, image: Image) -> int:
    return int.from_bytes(stored[: min(reference.size, image.address_size, 8)], "little") % 2**62


def _scales(image: Image, datatype: Datatype, stored: bytes) -> tuple[int | None, ...] | None:
    """An axis may have several scales. As in netCDF, the last one counts."""
    reference = datatype.item
    if datatype.form is not TypeForm.SEQUENCE or not reference or reference.form is not TypeForm.REFERENCE:
        return None
    lists = image.variable_items(stored, reference.size)
    return tuple([_address(listed[-reference.size :], reference, image) or None for listed in lists])


def _decoded(image: Image, entries: list[_StoredAttribute]) -> Attributes:
    values, unreadable = {}, {}
    for entry in entries:
        name = decode(entry[0])
        if name in values or name in unreadable:
            raise Damage(f"the attribute {name!r} is damaged: its object has that name twice")
        value = _KNOWN.items.get(entry)
        if value is None:
            try:
                value = _value(image, entry)
            except TypeError as error:
                unreadable[name] = str(error)
                continue
        values[name] = value
    return Attributes(values, unreadable)


def _value(image: Image, entry: _StoredAttribute) -> Any:
    """Return a read-only array, or h5py's `Empty`. Raises TypeError if NumPy cannot hold it."""
    _, message, shape, stored = entry
    datatype = parse_datatype(message, image.address_size)
    if datatype.form is TypeForm.UNKNOWN:
        raise TypeError(datatype.cause)
    if shape is None:
        import h5py

        return h5py.Empty(datatype.dtype)
    if datatype.form is TypeForm.TEXT:
        elements = as_text(stored, datatype.dtype)
    else:
        elements = elements_of(datatype, _whole(entry, datatype), image)
        if is_text(elements.dtype):
            elements = as_text(elements.ravel().tolist(), elements.dtype).reshape(elements.shape)
    try:
        value = elements.reshape(shape + elements.shape[1:])
    except ValueError:
        raise TypeError("NumPy has no array of its shape") from None
    value.flags.writeable = False
    if datatype.form is TypeForm.TEXT or message[0] & 15 in _SELF_CONTAINED:
        _KNOWN.add(entry, value, _size_of(entry))
    return value
