"""The types of PyTables that NumPy's do not tell: booleans, which are fields of one bit, and HDF5's times."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..cf.attributes import text_in
from ..manifest.dataset import StoredDataset
from ..manifest.model import Variable
from ..parsers.hdf5.datatypes import Datatype, TypeForm, parse_datatype, readable_part
from .describing import in_lists, meaning_of
from .meanings import Meaning, NestedRecords, Numbers
from .times import PyTablesTimes

# Classes of the datatype message (section IV.A.2.d of the specification).
_TIME, _BIT_FIELD = 2, 4


def record_type(records: Variable) -> Datatype | None:
    """Return the type as HDF5 has it, if the table is one of PyTables. A saved index does not keep it."""
    stored = records.source
    if text_in(records.attrs, "CLASS") == "TABLE" and isinstance(stored, StoredDataset) and stored.datatype:
        return parse_datatype(stored.datatype, stored.address_size)
    return None


def with_whole_booleans(records: Variable) -> Variable:
    """Read a boolean as its whole byte, as PyTables does. For one bit, HDF5 would convert every record."""
    datatype, stored = record_type(records), records.source
    if datatype is None or not isinstance(stored, StoredDataset) or stored.file_dtype is None:
        return records
    return records._replace(source=replace(stored, file_dtype=readable_part(_with_plain_bits(datatype))))


def _with_plain_bits(datatype: Datatype) -> Datatype:
    if _is_boolean(datatype):
        return replace(datatype, form=TypeForm.PLAIN)
    fields = [field._replace(datatype=_with_plain_bits(field.datatype)) for field in datatype.fields]
    return replace(datatype, fields=tuple(fields), item=datatype.item and _with_plain_bits(datatype.item))


def _class_of(datatype: Datatype) -> int | None:
    return datatype.message[0] % 16 if datatype.message else None


def _is_boolean(datatype: Datatype) -> bool:
    return _class_of(datatype) == _BIT_FIELD and datatype.size == 1


def meanings_of_fields(records: Variable) -> dict[str, Meaning]:
    """Return the meaning of the items of each field that has such types."""
    datatype = record_type(records)
    fields = datatype.fields if datatype else ()
    return {name: _meaning(field.innermost) for name, _, field in fields if _is_special(field)}


def _is_special(datatype: Datatype) -> bool:
    item = datatype.innermost
    return _is_boolean(item) or _is_time(item) or any(_is_special(field.datatype) for field in item.fields)


def _is_time(datatype: Datatype) -> bool:
    return _class_of(datatype) == _TIME and datatype.size in (4, 8)


def _meaning(datatype: Datatype) -> Meaning:
    if not _is_special(datatype):
        return meaning_of(datatype.dtype)
    if datatype.dtype.shape:
        return in_lists(_meaning(datatype.innermost), datatype.dtype.shape)
    if datatype.fields:
        return NestedRecords(tuple((field.name, _meaning(field.datatype)) for field in datatype.fields))
    if _is_boolean(datatype):
        return Numbers(np.dtype(bool))
    order = ">" if datatype.message[1] & 1 else "<"
    return PyTablesTimes(np.dtype(f"{order}i{datatype.size}"))
