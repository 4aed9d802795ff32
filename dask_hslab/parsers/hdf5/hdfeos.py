"""The names that HDF-EOS5 gives the axes of its fields. They are in a text of its own, not in scales."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache

from ...manifest.types import is_string, text_of
from .datatypes import parse_datatype
from .dimensions import AxisNames
from .reader import Place
from .visit import Visit

_TEXT = "/HDFEOS INFORMATION/StructMetadata.{}"  # in parts of 32,000 bytes
_LONGEST_PART = 2**24
_STRUCTURES = {"SwathName": "SWATHS", "GridName": "GRIDS", "ZaName": "ZAS"}
_FIELDS = {
    "GeoFieldName": "Geolocation Fields",
    "DataFieldName": "Data Fields",
    "ProfileFieldName": "Profile Fields",
}
_STATEMENT = re.compile(r'\b(\w+Name|DimList)\s*=\s*(?:"([^"]*)"|\(([^)]*)\))')


def hdfeos_axis_names(visiting: Visit, group: Place) -> dict[str, AxisNames]:
    """Return the names of the axes of each field in a group."""
    if not (group.name.startswith("/HDFEOS/") and group.name.endswith(" Fields")):
        return {}
    return _parsed("".join(_parts(visiting, group))).get(group.name, {})


def _parts(visiting: Visit, group: Place) -> Iterator[str]:
    for number in itertools.count():
        try:
            reader, _, header = visiting.follow(group, _TEXT.format(number))
        except KeyError:
            return
        if (
            header.kind != "dataset"
            or header.layout in ("external", "virtual")
            or header.shape not in ((), (1,))
        ):
            return
        datatype = parse_datatype(header.datatype, reader.address_size)
        if not is_string(datatype.dtype) or datatype.size > _LONGEST_PART:
            return
        yield text_of(reader.all_values(header).item())


@lru_cache(maxsize=1)  # the groups of a file are read one after another
def _parsed(text: str) -> dict[str, dict[str, AxisNames]]:
    groups: dict[str, dict[str, AxisNames]] = {}
    structure, group, field = "", "", ""
    for key, name, listed in _STATEMENT.findall(text):
        if key in _STRUCTURES:
            structure = f"/HDFEOS/{_STRUCTURES[key]}/{name}"
        elif key in _FIELDS:
            group, field = f"{structure}/{_FIELDS[key]}", name
        elif key == "DimList" and field:
            groups.setdefault(group, {})[field] = tuple(re.findall(r'"([^"]*)"', listed))
            field = ""
    return groups
