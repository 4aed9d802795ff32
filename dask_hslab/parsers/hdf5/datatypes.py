"""Datatype messages (section IV.A.2.d of the specification), and the dtype that h5py gives each."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ...kernel.transfer import TERMINATED
from ...manifest.types import decode
from ._image import Cursor

_DEEPEST = 32
_MOST_KNOWN = 1024
_MOST_AXES = 32
_NULL_TERMINATED, _NULL_PADDED, _SPACE_PADDED = 0, 1, 2
_BIG_ENDIAN, _SIGNED, _VAX_ORDER = 1, 8, 0x40  # among the flags of numbers
_FLOATS = (np.float16, np.float32, np.float64, np.longdouble)
# In memory, as h5py's records have them.
_POINTER_SIZE, _SEQUENCE_SIZE, _REGION_SIZE = 8, 16, 12


class TypeForm(Enum):
    """How stored bytes become elements of the dtype."""

    PLAIN = auto()  # they are those elements
    TERMINATED = auto()  # a string that ends at its first NUL
    SPACED = auto()  # a string that is padded with blanks
    ODD = auto()  # HDF5 converts them
    TEXT = auto()  # a string in the heap
    SEQUENCE = auto()  # in the heap
    REFERENCE = auto()
    RECORD = auto()  # some fields are not plain
    ARRAY = auto()  # of items that are not plain
    UNKNOWN = auto()  # NumPy has no such type


class RecordField(NamedTuple):
    name: str
    offset: int  # in the file
    datatype: Datatype


@dataclass(frozen=True, slots=True, eq=False)
class Datatype:
    """`size` is that in the file. With the form UNKNOWN, `cause` says why, and the dtype is plain bytes."""

    form: TypeForm
    dtype: np.dtype[Any]
    size: int
    message: bytes = b""
    item: Datatype | None = None  # of an array or a sequence
    fields: tuple[RecordField, ...] = ()
    has_heap: bool = False
    has_references: bool = False
    cause: str = ""

    @property
    def innermost(self) -> Datatype:
        """The type of the items, if the elements are arrays."""
        return self.item.innermost if self.item and self.dtype.shape else self


_KNOWN: dict[tuple[bytes, int, bool], Datatype] = {}


def parse_datatype(message: bytes, address_size: int, is_shown: bool = True) -> Datatype:
    """`address_size` is the file's, or 0 for a type that libhdf5 has laid out for memory.

    Unless the type `is_shown` to users, its references are plain objects, which spares importing h5py.
    """
    key = message, address_size, is_shown
    datatype = _KNOWN.get(key)
    if datatype is None:
        parser = _TypeParser(message, address_size, is_shown)
        datatype = parser.datatype()
        if len(_KNOWN) >= _MOST_KNOWN:
            _KNOWN.clear()
        if not parser.depends_on_h5py:
            _KNOWN[key] = datatype
    return datatype


def readable_part(datatype: Datatype) -> np.dtype[Any] | None:
    """Return the element as it lies in the file, without the fields that the kernel cannot read; or None."""
    if datatype.form in (TypeForm.PLAIN, TypeForm.UNKNOWN):
        return datatype.dtype
    if datatype.form is TypeForm.TERMINATED:
        return np.dtype(datatype.dtype.str, metadata=TERMINATED)
    if datatype.form is TypeForm.ARRAY and datatype.item:
        item = readable_part(datatype.item)
        return None if item is None else np.dtype((item, datatype.dtype.shape))
    if datatype.form is not TypeForm.RECORD:
        return None
    layout: Any = {"names": [], "formats": [], "offsets": [], "itemsize": datatype.size}
    for name, offset, field in sorted(datatype.fields, key=lambda field: field.offset):
        if (readable := readable_part(field)) is not None:
            layout["names"].append(name)
            layout["formats"].append(readable)
            layout["offsets"].append(offset)
    record: np.dtype[Any] = np.dtype(layout)
    return record


def _unknown(size: int, cause: str, has_heap: bool = False) -> Datatype:
    return Datatype(
        TypeForm.UNKNOWN, np.dtype((np.void, min(size, 2**30))), size, has_heap=has_heap, cause=cause
    )


def _number(dtype: np.dtype[Any], size: int, is_plain: bool) -> Datatype:
    return Datatype(TypeForm.PLAIN if is_plain else TypeForm.ODD, dtype, size)


class _FloatLayout(NamedTuple):
    offset: int
    precision: int
    exponent_place: int
    exponent_bits: int
    mantissa_place: int
    mantissa_bits: int
    bias: int
    sign_place: int
    normalization: int


def _layout_of(kind: type[np.floating[Any]]) -> _FloatLayout:
    limits = np.finfo(kind)
    stores_leading_one = limits.nmant == 63  # the 80 bits of x86
    mantissa = limits.nmant + stores_leading_one
    sign = mantissa + limits.nexp
    return _FloatLayout(
        offset=0,
        precision=sign + 1,
        exponent_place=mantissa,
        exponent_bits=limits.nexp,
        mantissa_place=0,
        mantissa_bits=mantissa,
        bias=limits.maxexp - 1,
        sign_place=sign,
        normalization=0 if stores_leading_one else 2,
    )


class _TypeParser:
    def __init__(self, message: bytes, address_size: int, is_shown: bool) -> None:
        self._message, self._address_size, self._is_shown = message, address_size, is_shown
        self.depends_on_h5py = False
        self._cursor = Cursor(message, "datatype message", 8, 8)
        self._depth = 0

    def datatype(self) -> Datatype:
        cursor = self._cursor
        start = len(self._message) - cursor.left()
        version, kind = divmod(cursor.number(1), 16)
        flags, size = cursor.number(3), cursor.number(4)
        classes = (
            self._integer,
            self._float,
            self._time,
            self._string,
            self._bit_field,
            self._opaque,
            self._compound,
            self._reference,
            self._enum,
            self._variable_length,
            self._array,
            self._complex,
        )
        self._check(1 <= version <= 5 and kind < len(classes), "its version or its class is unknown")
        self._check(size > 0 and self._depth < _DEEPEST, "it is empty, or nests too deep")
        self._depth += 1
        datatype = classes[kind](version, flags, size)
        self._depth -= 1
        return replace(datatype, message=self._message[start : len(self._message) - cursor.left()])

    def _check(self, condition: bool, cause: str) -> None:
        if not condition:
            raise self._cursor.damage(cause)

    def _convention(self, setting: str, default: tuple[Any, Any]) -> tuple[Any, ...]:
        """Return the names by which h5py knows complex numbers or booleans. A user may have changed them."""
        self.depends_on_h5py = True
        get_config = getattr(sys.modules.get("h5py"), "get_config", None)
        return tuple(getattr(get_config(), setting)) if get_config else default

    def _integer(self, version: int, flags: int, size: int) -> Datatype:
        offset, precision = self._cursor.number(2), self._cursor.number(2)
        self._check(precision > 0 and offset + precision <= 8 * size, "its bits lie outside it")
        if size not in (1, 2, 4, 8):
            return _unknown(size, f"NumPy has no integers of {size} bytes")
        order = ">" if flags & _BIG_ENDIAN else "<"
        kind = "i" if flags & _SIGNED else "u"
        return _number(np.dtype(f"{order}{kind}{size}"), size, is_plain=precision == 8 * size)

    def _bit_field(self, version: int, flags: int, size: int) -> Datatype:
        return self._integer(version, flags & _BIG_ENDIAN, size)

    def _float(self, version: int, flags: int, size: int) -> Datatype:
        numbers = [self._cursor.number(width) for width in (2, 2, 1, 1, 1, 1, 4)]
        layout = _FloatLayout._make([*numbers, flags >> 8 & 0xFF, flags >> 4 & 3])
        ends = (
            layout.offset + layout.precision,
            layout.sign_place + 1,
            layout.exponent_place + layout.exponent_bits,
            layout.mantissa_place + layout.mantissa_bits,
        )
        self._check(max(ends) <= 8 * size and layout.normalization < 3, "its bits lie outside it")
        self._check(
            0 not in (layout.precision, layout.exponent_bits, layout.mantissa_bits), "a field is empty"
        )
        if flags & _VAX_ORDER:
            return _unknown(size, "NumPy has no floats in the byte order of VAX")
        for kind in _FLOATS:
            native, limits = _layout_of(kind), np.finfo(kind)
            holds_it = (
                size <= limits.dtype.itemsize
                and layout.mantissa_bits <= native.mantissa_bits
                and 2**layout.exponent_bits - layout.bias - 1 <= limits.maxexp
                and 1 - layout.bias >= limits.minexp
            )
            if holds_it:
                dtype = np.dtype(kind)
                if flags & _BIG_ENDIAN:
                    dtype = dtype.newbyteorder(">")
                return _number(dtype, size, is_plain=size == dtype.itemsize and layout == native)
        return _unknown(size, "NumPy has no float of its precision")

    def _time(self, version: int, flags: int, size: int) -> Datatype:
        self._cursor.skip(2)
        return _unknown(size, "NumPy has no equivalent of HDF5's times")

    def _string(self, version: int, flags: int, size: int) -> Datatype:
        padding, character_set = flags & 15, flags >> 4 & 15
        self._check(padding <= _SPACE_PADDED, "its padding is unknown")
        if character_set > 1 or size >= 2**31:
            return _unknown(size, "its strings are in an unknown encoding, or too long")
        dtype = np.dtype(f"S{size}", metadata={"h5py_encoding": "utf-8" if character_set else "ascii"})
        if padding == _SPACE_PADDED:
            return Datatype(TypeForm.SPACED, dtype, size)
        if padding == _NULL_PADDED or size == 1:  # the latter is netCDF's char
            return Datatype(TypeForm.PLAIN, dtype, size)
        return Datatype(TypeForm.TERMINATED, dtype, size)

    def _opaque(self, version: int, flags: int, size: int) -> Datatype:
        tag = decode(self._cursor.take(flags & 0xFF).partition(b"\0")[0])
        try:
            if not tag.startswith("NUMPY:"):
                return Datatype(TypeForm.PLAIN, np.dtype(f"V{size}"), size)
            dtype = np.dtype(tag.removeprefix("NUMPY:"), metadata={"h5py_opaque": True})
        except (SyntaxError, TypeError, ValueError):
            return _unknown(size, f"NumPy has no type for {size} bytes with the tag {tag!r}")
        # Bytes from a file must never be taken for pointers.
        self._check(
            dtype.itemsize == size and not (dtype.hasobject or dtype.shape), "its tag does not fit it"
        )
        return Datatype(TypeForm.PLAIN, dtype, size)

    def _name(self, version: int) -> bytes:
        name = self._cursor.terminated()
        if version < 3:
            self._cursor.skip(-(len(name) + 1) % 8)
        return name

    def _compound(self, version: int, flags: int, size: int) -> Datatype:
        fields = [self._field(version, size) for _ in range(flags & 0xFFFF)]
        self._check(len({field.name for field in fields}) == len(fields), "it has a name twice")
        by_offset = sorted(fields, key=lambda field: field.offset)
        offsets, reached, growth = {}, 0, 0  # a field in the heap has another size in memory
        for name, offset, datatype in by_offset:
            self._check(reached <= offset <= size - datatype.size, "its fields overlap, or lie outside it")
            offsets[name] = offset + growth
            reached = offset + datatype.size
            growth += _memory_size(datatype) - datatype.size

        types = [field.datatype for field in fields]
        has_heap = any(datatype.has_heap for datatype in types)
        has_references = any(datatype.has_references for datatype in types)
        # A field of an unknown type is shown as bytes, so that the others can be read.
        for datatype in types:
            if datatype.form is TypeForm.UNKNOWN and (
                datatype.has_heap or datatype.size != datatype.dtype.itemsize
            ):
                return _unknown(size, datatype.cause, has_heap)
        if size + growth >= 2**31 or "" in offsets:
            return _unknown(size, "NumPy has no records of its size, or with its names", has_heap)
        if complex_type := self._as_complex(fields, size):
            return complex_type
        if has_heap or has_references:
            fields = by_offset  # as HDF5 sorts them to lay them out for memory
        layout: Any = {
            "names": [field.name for field in fields],
            "formats": [field.datatype.dtype for field in fields],
            "offsets": [offsets[field.name] for field in fields],
            "itemsize": size + growth,
        }
        try:
            dtype = np.dtype(layout)
        except (TypeError, ValueError):  # a narrow float has a wider dtype, for which there is no room
            return _unknown(size, "its fields do not fit into a record of NumPy's", has_heap)
        is_plain = all(datatype.form in (TypeForm.PLAIN, TypeForm.UNKNOWN) for datatype in types)
        form = TypeForm.PLAIN if is_plain else TypeForm.RECORD
        return Datatype(
            form, dtype, size, fields=tuple(fields), has_heap=has_heap, has_references=has_references
        )

    def _field(self, version: int, record_size: int) -> RecordField:
        cursor = self._cursor
        name = decode(self._name(version))
        offset = cursor.number(4 if version < 3 else (record_size.bit_length() + 7) // 8)
        if version > 1:
            return RecordField(name, offset, self.datatype())
        rank = cursor.number(1)
        cursor.skip(11)
        lengths = [cursor.number(4) for _ in range(4)]
        self._check(rank <= 4, "a field has over four axes")
        datatype = self.datatype()
        if rank:
            datatype = self._array_of(datatype, tuple(lengths[:rank]))
        return RecordField(name, offset, datatype)

    def _as_complex(self, fields: list[RecordField], size: int) -> Datatype | None:
        if [field.datatype.dtype.kind for field in fields] != ["f", "f"]:
            return None
        if tuple(field.name for field in fields) != self._convention("complex_names", ("r", "i")):
            return None
        real, imaginary = fields
        if real.datatype.dtype != imaginary.datatype.dtype:
            return None
        is_packed = (real.offset, imaginary.offset, size) == (0, real.datatype.size, 2 * real.datatype.size)
        return _complex_of(real.datatype, size, is_packed and imaginary.datatype.form is TypeForm.PLAIN)

    def _complex(self, version: int, flags: int, size: int) -> Datatype:
        part = self.datatype()
        self._check(size == 2 * part.size, "its parts do not fill it")
        is_rectangular = flags & 7 == 1
        known = _complex_of(part, size, True) if is_rectangular else None
        return known or _unknown(size, "NumPy has no such complex numbers")

    def _reference(self, version: int, flags: int, size: int) -> Datatype:
        if flags & 15 > 1:
            return _unknown(size, "h5py does not read references of the newer kind")
        if not self._is_shown:
            return Datatype(TypeForm.REFERENCE, np.dtype(object), size, has_references=True)
        import h5py

        dtype = h5py.regionref_dtype if flags & 15 else h5py.ref_dtype
        return Datatype(TypeForm.REFERENCE, dtype, size, has_references=True)

    def _enum(self, version: int, flags: int, size: int) -> Datatype:
        base = self.datatype()
        self._check(base.size == size and base.message[0] % 16 == 0, "it is not based on an integer")
        names = [self._name(version) for _ in range(flags & 0xFFFF)]
        stored = self._cursor.take(len(names) * size)
        if base.form is TypeForm.UNKNOWN:
            return base
        values = np.frombuffer(stored, base.dtype).tolist()
        by_value = dict(zip(values, names, strict=True))
        if sorted(values) == [0, 1]:
            false, true = self._convention("bool_names", (b"FALSE", b"TRUE"))
            if by_value == {0: false, 1: true}:
                is_plain = base.form is TypeForm.PLAIN and base.dtype == np.int8
                return _number(np.dtype(bool), size, is_plain)
        members = dict(zip(map(decode, names), values, strict=True))
        return Datatype(base.form, np.dtype(base.dtype, metadata={"enum": members}), size)

    def _variable_length(self, version: int, flags: int, size: int) -> Datatype:
        item = self.datatype()
        is_string, character_set = flags & 15, flags >> 8 & 15
        self._check(is_string <= 1, "its kind of variable length is unknown")
        self._check(self._address_size in (0, size - 8), "its size does not fit the file's addresses")
        if is_string:
            self._check(item.size == 1, "its characters are not bytes")
            if character_set > 1:
                return _unknown(size, "its strings are in an unknown encoding", has_heap=True)
            dtype = np.dtype(object, metadata={"vlen": str if character_set else bytes})
            return Datatype(TypeForm.TEXT, dtype, size, has_heap=True)
        if item.form is TypeForm.UNKNOWN:
            return _unknown(size, item.cause, has_heap=True)
        dtype = np.dtype(object, metadata={"vlen": item.dtype})
        return Datatype(
            TypeForm.SEQUENCE, dtype, size, item=item, has_heap=True, has_references=item.has_references
        )

    def _array(self, version: int, flags: int, size: int) -> Datatype:
        cursor = self._cursor
        rank = cursor.number(1)
        self._check(0 < rank <= _MOST_AXES, "its rank is impossible")
        if version < 3:
            cursor.skip(3)
        shape = tuple(cursor.number(4) for _ in range(rank))
        if version < 3:
            cursor.skip(4 * rank)  # a permutation of the axes, which HDF5 never applied
        array = self._array_of(self.datatype(), shape)
        self._check(array.size == size, "its items do not fill it")
        return array

    def _array_of(self, item: Datatype, shape: tuple[int, ...]) -> Datatype:
        count = math.prod(shape)
        self._check(count > 0, "an axis of it is empty")
        size = count * item.size
        if item.form is TypeForm.UNKNOWN or count * item.dtype.itemsize >= 2**31:
            return _unknown(size, item.cause or "its elements are too large for NumPy", item.has_heap)
        form = TypeForm.PLAIN if item.form is TypeForm.PLAIN else TypeForm.ARRAY
        dtype = np.dtype((item.dtype, shape))
        return Datatype(
            form, dtype, size, item=item, has_heap=item.has_heap, has_references=item.has_references
        )


def _complex_of(part: Datatype, size: int, is_packed: bool) -> Datatype | None:
    if part.dtype.kind != "f" or part.dtype.itemsize < 4:
        return None
    dtype = np.dtype(f"{part.dtype.str[0]}c{2 * part.dtype.itemsize}")
    return _number(dtype, size, is_plain=is_packed and part.form is TypeForm.PLAIN)


def _memory_size(datatype: Datatype) -> int:
    if datatype.form is TypeForm.TEXT:
        return _POINTER_SIZE
    if datatype.form is TypeForm.SEQUENCE:
        return _SEQUENCE_SIZE
    if datatype.form is TypeForm.REFERENCE:
        return _REGION_SIZE if datatype.message[1] & 15 else _POINTER_SIZE
    if datatype.form is TypeForm.ARRAY and datatype.item:
        return math.prod(datatype.dtype.shape) * _memory_size(datatype.item)
    if datatype.form is TypeForm.RECORD:
        return datatype.dtype.itemsize
    return datatype.size
