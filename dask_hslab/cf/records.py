"""The attributes of single fields of records, and those by which records are known as a saved DataFrame.

HDF5 gives a field no attributes. So those of `time` are the dataset's `time:units` and so on, as in CDL.
"""

from collections.abc import Mapping
from typing import Any

MARK = "data_frame"  # its value is the version of this layout. NaN is missing in such records
INDEX_FIELDS = "index_fields"
INDEX_NAMES = "index_names"  # empty for a level that has no name
# Of a field. A categorical one holds its values in full, and not codes.
CATEGORIES = "pandas_categories"
ORDERED = "pandas_ordered"
ZONE = "pandas_time_zone"  # in which times are shown. They are stored in UTC


def field_attribute(field: str, name: str) -> str:
    return f"{field}:{name}"


def attributes_by_field(attributes: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    by_field: dict[str, dict[str, Any]] = {}
    for key, value in attributes.items():
        field, colon, name = key.rpartition(":")
        if colon:
            by_field.setdefault(field, {})[name] = value
    return by_field
