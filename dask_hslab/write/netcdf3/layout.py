"""The header of a netCDF-3 file, which says where each variable lies.

What is added to a file comes after what it has, so old data only ever moves towards the end.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import where
from ...manifest.model import Group
from ...manifest.tree import Tree
from ...manifest.types import encode, is_null
from ...parsers.netcdf3 import header as parsing
from ...parsers.netcdf3.header import Attribute, ClassicHeader, VariableEntry
from ..variables import values_of

SIGNATURES = {
    "NETCDF3_CLASSIC": b"CDF\x01",
    "NETCDF3_64BIT": b"CDF\x02",
    "NETCDF3_64BIT_OFFSET": b"CDF\x02",
    "NETCDF3_64BIT_DATA": b"CDF\x05",
}
_TYPE_CODES = {
    name: code
    for code, name in enumerate("i1 S1 i2 i4 f4 f8 u1 u2 u4 i8 u8".split(), 1)  # noqa: SIM905
}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of lists
# The most bytes in a variable or in a record of it, unless it comes last. So many can a dimension count.
_LARGEST = {b"CDF\x01": 2**31 - 4, b"CDF\x02": 2**32 - 4, b"CDF\x05": 2**63 - 4}
_NO_HEADER = ClassicHeader({}, None, {}, {}, 0, 0)


class Sections(NamedTuple):
    """Where the variables of fixed size lie, and where the records start."""

    fixed: range
    records: int


class NetCDF3Layout(NamedTuple):
    """`encoded` is the new `header`. The file has had the `old` one, or is empty."""

    encoded: bytes
    header: ClassicHeader
    sections: Sections
    old: ClassicHeader

    @property
    def file_size(self) -> int:
        return self.sections.records + record_count(self.header) * self.header.record_size


def record_count(header: ClassicHeader) -> int:
    return header.dimensions[header.unlimited] if header.unlimited else 0


def is_in_records(header: ClassicHeader, variable: VariableEntry) -> bool:
    return variable.dimensions[:1] == (header.unlimited,)


def _size(header: ClassicHeader, variable: VariableEntry) -> int:
    """Return the bytes in a variable, or in one record of it."""
    lengths = [header.dimensions[name] for name in variable.dimensions if name != header.unlimited]
    return math.prod(lengths) * variable.dtype.itemsize


def _padded(size: int) -> int:
    return size + -size % 4


def sections_of(header: ClassicHeader) -> Sections:
    fixed = [entry for entry in header.variables.values() if not is_in_records(header, entry)]
    recorded = [entry for entry in header.variables.values() if is_in_records(header, entry)]
    start = min((entry.address for entry in fixed), default=header.length)
    stop = max((entry.address + _padded(_size(header, entry)) for entry in fixed), default=start)
    return Sections(range(start, stop), min((entry.address for entry in recorded), default=stop))


def lay_out(path: str, root: Group, format: str, added_to: Tree | None) -> NetCDF3Layout:
    """Return the layout of a new file, or of one that gains `root` and keeps its own format."""
    signature, old = SIGNATURES[format], _NO_HEADER
    if added_to is not None:
        file, settings = added_to.file, added_to.settings
        signature = file.head(4, "/", settings)[:4]
        old = parsing.parse_header(lambda size: file.head(size, "/", settings), file.size, where(path, "/"))
    if root.groups or root.types:
        raise ValueError(f"cannot write {path!r}: only the format NETCDF4 has groups and types")
    header = _with_variables(path, _with_dimensions(path, old, root), root, signature)
    # The header's length does not depend on the addresses in it.
    header = header._replace(length=len(_Encoder(signature).header(header)))
    header, sections = _with_addresses(header, old)
    _check_limits(path, header, signature)
    return NetCDF3Layout(_Encoder(signature).header(header), header, sections, old)


def _with_dimensions(path: str, old: ClassicHeader, root: Group) -> ClassicHeader:
    lengths, unlimited = dict(old.dimensions), old.unlimited
    used = [dimension for variable in root.variables.values() for dimension in variable.dims]
    for dimension in *root.dims.values(), *used:
        name = dimension.name
        if name not in lengths and (dimension.unlimited or not dimension.size):
            if unlimited is not None:
                raise ValueError(
                    f"cannot write {path!r}: netCDF-3 has one dimension that is unlimited or empty, and here "
                    f'{unlimited!r} and {name!r} are; use format="NETCDF4"'
                )
            unlimited = name
        if name != unlimited and lengths.get(name, dimension.size) != dimension.size:
            raise ValueError(f"{where(path, name)}: it cannot grow, since that dimension is not unlimited")
        lengths[name] = max(dimension.size, lengths.get(name, 0))
    return old._replace(dimensions=lengths, unlimited=unlimited)


def _with_variables(path: str, header: ClassicHeader, root: Group, signature: bytes) -> ClassicHeader:
    variables = dict(header.variables)
    for name, variable in root.variables.items():
        subject = where(path, f"/{name}")
        if header.unlimited in variable.dim_names[1:]:
            raise ValueError(
                f"{subject}: in netCDF-3, the unlimited or empty dimension {header.unlimited!r} must come "
                'first; transpose the variable, or use format="NETCDF4"'
            )
        if name not in variables:
            dtype = np.dtype(variable.encoding.get("dtype", values_of(variable).dtype))
            variables[name] = VariableEntry(variable.dim_names, {}, _stored(subject, dtype, signature), 0)
        attributes = _updated(subject, variables[name].attributes, variable.attrs, signature)
        variables[name] = variables[name]._replace(attributes=attributes)
    attributes = _updated(where(path, "/"), header.attributes, root.attrs, signature)
    return header._replace(variables=variables, attributes=attributes)


def _stored(subject: str, dtype: np.dtype[Any], signature: bytes) -> np.dtype[Any]:
    *_, last_code = parsing.SIGNATURES[signature]
    if _TYPE_CODES.get(dtype.str[1:], last_code + 1) > last_code:
        raise TypeError(f'{subject}: netCDF-3 lacks the type {dtype}; use format="NETCDF4"')
    return np.dtype(dtype.str).newbyteorder(">")


def _updated(
    subject: str, old: Mapping[str, Attribute], given: Mapping[str, Any], signature: bytes
) -> dict[str, Attribute]:
    attributes = dict(old)
    for name, value in given.items():
        if value is None:
            attributes.pop(name, None)
        elif value.dtype.kind == "S":
            attributes[name] = Attribute(np.dtype("S1"), b"" if is_null(value) else value.tobytes())
        else:
            dtype = _stored(f"the attribute {name!r} of {subject}", value.dtype, signature)
            attributes[name] = Attribute(dtype, b"" if is_null(value) else value.astype(dtype).tobytes())
    return attributes


def _with_addresses(header: ClassicHeader, old: ClassicHeader) -> tuple[ClassicHeader, Sections]:
    before = sections_of(old)
    start = max(before.fixed.start, header.length)
    addresses = {}
    fixed_stop = start + len(before.fixed)
    for name, entry in header.variables.items():
        if is_in_records(header, entry):
            continue
        if name in old.variables:
            addresses[name] = entry.address - before.fixed.start + start
        else:
            addresses[name] = fixed_stop
            fixed_stop += _padded(_size(header, entry))

    records = max(before.records, fixed_stop)
    recorded = {name: entry for name, entry in header.variables.items() if is_in_records(header, entry)}
    record_size = _padded(old.record_size)
    for name, entry in recorded.items():
        if name in old.variables:
            addresses[name] = entry.address - before.records + records
        else:
            addresses[name] = records + record_size
            record_size += _padded(_size(header, entry))
    if len(recorded) == 1:  # the records of a lone variable have no padding
        record_size = _size(header, *recorded.values())

    variables = {name: entry._replace(address=addresses[name]) for name, entry in header.variables.items()}
    placed = header._replace(variables=variables, record_size=record_size)
    return placed, Sections(range(start, fixed_stop), records)


def _check_limits(path: str, header: ClassicHeader, signature: bytes) -> None:
    largest = _LARGEST[signature]
    way_out = 'for this format; use format="NETCDF4" or "NETCDF3_64BIT_DATA"'
    for name, length in header.dimensions.items():
        if length > largest:
            raise ValueError(f"cannot write {path!r}: the dimension {name!r} is too long {way_out}")
    last = max((entry.address for entry in header.variables.values()), default=0)
    for name, entry in header.variables.items():
        is_too_large = _size(header, entry) > largest and entry.address != last
        if is_too_large or (signature == b"CDF\x01" and entry.address >= 2**31):
            raise ValueError(f"{where(path, '/' + name)}: the variables are too large {way_out}")


class _Encoder:
    """Turns a header into bytes. Each method is a rule of the specification's grammar."""

    def __init__(self, signature: bytes) -> None:
        self._signature = signature
        self._count_size, self._address_size, _ = parsing.SIGNATURES[signature]

    def header(self, header: ClassicHeader) -> bytes:
        dimensions = {
            name: self._count(0 if name == header.unlimited else length)
            for name, length in header.dimensions.items()
        }
        numbers = {name: number for number, name in enumerate(dimensions)}
        variables = {name: self._variable(header, entry, numbers) for name, entry in header.variables.items()}
        return (
            self._signature
            + self._count(record_count(header))
            + self._list(_DIMENSIONS, dimensions)
            + self._attributes(header.attributes)
            + self._list(_VARIABLES, variables)
        )

    def _count(self, number: int) -> bytes:
        """A size that is too large is written as all ones."""
        return min(number, 256**self._count_size - 1).to_bytes(self._count_size, "big")

    def _counted(self, data: bytes, itemsize: int = 1) -> bytes:
        return self._count(len(data) // itemsize) + data.ljust(_padded(len(data)), b"\0")

    def _list(self, tag: int, items: Mapping[str, bytes]) -> bytes:
        start = (tag if items else 0).to_bytes(4, "big") + self._count(len(items))
        return start + b"".join(self._counted(encode(name)) + item for name, item in items.items())

    def _type(self, dtype: np.dtype[Any]) -> bytes:
        return _TYPE_CODES[dtype.str[1:]].to_bytes(4, "big")

    def _attributes(self, attributes: Mapping[str, Attribute]) -> bytes:
        items = {
            name: self._type(dtype) + self._counted(data, dtype.itemsize)
            for name, (dtype, data) in attributes.items()
        }
        return self._list(_ATTRIBUTES, items)

    def _variable(self, header: ClassicHeader, entry: VariableEntry, numbers: Mapping[str, int]) -> bytes:
        return (
            self._count(len(entry.dimensions))
            + b"".join(self._count(numbers[name]) for name in entry.dimensions)
            + self._attributes(entry.attributes)
            + self._type(entry.dtype)
            + self._count(_padded(_size(header, entry)))
            + entry.address.to_bytes(self._address_size, "big")
        )
