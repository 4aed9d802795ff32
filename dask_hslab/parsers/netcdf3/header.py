"""The header of a netCDF-3 file: classic, 64-bit offset or CDF-5. Nothing in it is trusted."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...errors import CorruptChunkError, RefusedError
from ...manifest.types import decode

_T = TypeVar("_T")

# For each signature: the bytes in a count, the bytes in an address, and the highest code of a type.
SIGNATURES = {b"CDF\x01": (4, 4, 6), b"CDF\x02": (4, 8, 6), b"CDF\x05": (8, 8, 11)}
_TYPES = dict(
    enumerate(map(np.dtype, ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")), 1)
)
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of lists
_RECORDS = 0  # in place of the length of the unlimited dimension
_FIRST_READ = 16 * 2**10
_LONGEST_HEADER = 64 * 2**20
_MOST_AXES = 32
_MOST_BYTES = 2**60


class Attribute(NamedTuple):
    dtype: np.dtype[Any]
    data: bytes


class VariableEntry(NamedTuple):
    dimensions: tuple[str, ...]
    attributes: dict[str, Attribute]
    dtype: np.dtype[Any]
    address: int


class ClassicHeader(NamedTuple):
    """The variables on the `unlimited` dimension take turns: a record of each every `record_size` bytes."""

    dimensions: dict[str, int]
    unlimited: str | None
    attributes: dict[str, Attribute]
    variables: dict[str, VariableEntry]
    record_size: int
    length: int  # of the header itself


def parse_header(head: Callable[[int], bytes], file_size: int, subject: str) -> ClassicHeader:
    """`head` returns so many of the file's first bytes. All the data of the result lies inside the file."""
    return _HeaderParser(head, file_size, subject).parse()


def _padded(size: int) -> int:
    return size + -size % 4


class _HeaderParser:
    def __init__(self, head: Callable[[int], bytes], file_size: int, subject: str) -> None:
        self._head, self._file_size, self._subject = head, file_size, subject
        self._data, self._position = b"", 0
        signature = self._take(4)
        if signature not in SIGNATURES:
            raise self._damaged("it has no signature")
        self._count_size, self._address_size, self._last_type = SIGNATURES[signature]
        self._lengths: dict[str, int] = {}
        self._numbered: list[str] = []

    def parse(self) -> ClassicHeader:
        records = self._count()
        self._lengths = self._list(_DIMENSIONS, self._count)
        self._numbered = list(self._lengths)
        growing = [name for name, length in self._lengths.items() if length == _RECORDS]
        if len(growing) > 1:
            raise self._damaged(f"both {growing[0]!r} and {growing[1]!r} are unlimited")
        unlimited = growing[0] if growing else None
        attributes = self._list(_ATTRIBUTES, self._attribute)
        variables = self._list(_VARIABLES, self._variable)

        recorded = {
            name: variable for name, variable in variables.items() if variable.dimensions[:1] == (unlimited,)
        }
        sizes = [self._size(variable) for variable in recorded.values()]
        record_size = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
        if records == 2 ** (8 * self._count_size) - 1:
            records = self._streamed_records(recorded, record_size)
        if max([records, *self._lengths.values()]) >= _MOST_BYTES:
            raise self._damaged("a dimension is impossibly long")
        self._check_extents(variables, recorded, records, record_size)
        dimensions = {name: length or records for name, length in self._lengths.items()}
        return ClassicHeader(dimensions, unlimited, attributes, variables, record_size, self._position)

    def _damaged(self, cause: str) -> RefusedError:
        return RefusedError(f"{self._subject}: the netCDF-3 header is damaged: {cause}")

    def _truncated(self, what: str) -> CorruptChunkError:
        return CorruptChunkError(
            f"{self._subject}: the file is truncated or damaged: it has {self._file_size} bytes, and {what}"
        )

    def _require(self, size: int) -> None:
        stop = self._position + size
        if stop > self._file_size:
            raise self._truncated("its netCDF-3 header goes on past them")
        if stop > _LONGEST_HEADER:
            raise RefusedError(f"{self._subject}: the netCDF-3 header is over {_LONGEST_HEADER} bytes long")

    def _take(self, size: int) -> bytes:
        start, stop = self._position, self._position + _padded(size)
        if stop > len(self._data):
            self._require(stop - start)
            self._data = self._head(max(4 * stop, _FIRST_READ))
        self._position = stop
        return self._data[start : start + size]

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "big")

    def _count(self) -> int:
        return self._number(self._count_size)

    def _list(self, tag: int, read_item: Callable[[], _T]) -> dict[str, _T]:
        found, count = self._number(4), self._count()
        if count and found != tag:
            raise self._damaged(f"a list has the tag {found}, not {tag}")
        self._require(count * self._count_size)
        items: dict[str, _T] = {}
        for _ in range(count):
            # Some writers count the zero that ends a string in C.
            name = decode(self._take(self._count()).partition(b"\0")[0])
            if not name or (name in items and tag != _ATTRIBUTES):
                raise self._damaged(f"the name {name[:80]!r} is empty, or is used twice")
            items.setdefault(name, read_item())
        return items

    def _type(self) -> np.dtype[Any]:
        code = self._number(4)
        if not 1 <= code <= self._last_type:
            raise self._damaged(f"there is no type {code}")
        return _TYPES[code]

    def _attribute(self) -> Attribute:
        dtype = self._type()
        return Attribute(dtype, self._take(self._count() * dtype.itemsize))

    def _variable(self) -> VariableEntry:
        rank = self._count()
        if rank > _MOST_AXES:
            raise RefusedError(
                f"{self._subject}: a variable has {rank} axes, and at most {_MOST_AXES} are read"
            )
        numbers = [self._count() for _ in range(rank)]
        if max(numbers, default=-1) >= len(self._numbered):
            raise self._damaged(f"there is no dimension {max(numbers)}")
        dimensions = tuple(self._numbered[number] for number in numbers)
        if any(self._lengths[name] == _RECORDS for name in dimensions[1:]):
            raise self._damaged("the unlimited dimension is not a variable's first")
        attributes, dtype = self._list(_ATTRIBUTES, self._attribute), self._type()
        self._count()  # the size, which the shape tells too, and which overflows for large variables
        return VariableEntry(dimensions, attributes, dtype, self._number(self._address_size))

    def _size(self, variable: VariableEntry) -> int:
        """Return the bytes in a variable, or in one record of it."""
        size = math.prod(self._lengths[name] or 1 for name in variable.dimensions) * variable.dtype.itemsize
        if size >= _MOST_BYTES:
            raise self._damaged("a variable is impossibly large")
        return size

    def _streamed_records(self, recorded: dict[str, VariableEntry], record_size: int) -> int:
        """Count the records of a file whose writer could not go back to put their number in the header."""
        if not recorded:
            return 0
        start = min(variable.address for variable in recorded.values())
        # Rounding up makes a last record that is cut short an error.
        return max(0, -((start - self._file_size) // record_size))

    def _check_extents(
        self,
        variables: dict[str, VariableEntry],
        recorded: dict[str, VariableEntry],
        records: int,
        record_size: int,
    ) -> None:
        extents = {
            name: (variable.address, variable.address + self._size(variable))
            for name, variable in variables.items()
            if records or name not in recorded
        }
        if recorded and records:
            in_record = {name: extents.pop(name) for name in recorded}
            start, stop = min(in_record.values())[0], self._check_apart(in_record)
            last = max(in_record, key=in_record.__getitem__)
            if stop - start > record_size:
                raise self._damaged(f"{last!r} lies outside its record")
            extents[last] = start, stop + (records - 1) * record_size
        if (stop := self._check_apart(extents)) > self._file_size:
            raise self._truncated(f"its variables take {stop}")

    def _check_apart(self, extents: dict[str, tuple[int, int]]) -> int:
        """Return where the last extent stops."""
        reached = self._position
        for name, (start, stop) in sorted(extents.items(), key=lambda item: item[1]):
            if start < reached:
                raise self._damaged(f"{name!r} overlaps what lies before it")
            reached = stop
        return reached
