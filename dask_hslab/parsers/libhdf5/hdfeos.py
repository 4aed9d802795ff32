"""The names that HDF-EOS5 gives the axes of its fields. They are in a text of its own, not in scales."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import lru_cache

import h5py
import numpy as np

from ...hints import Settings
from ...manifest.types import is_string, text_of
from .describing import header_of
from .links import OpenObject, follow
from .listed import AxisNames

_TEXT = "/HDFEOS INFORMATION/StructMetadata.{}"  # in parts of 32,000 bytes
_LONGEST_PART = 2**24
_STRUCTURES = {"SwathName": "SWATHS", "GridName": "GRIDS", "ZaName": "ZAS"}
_FIELDS = {
    "GeoFieldName": "Geolocation Fields",
    "DataFieldName": "Data Fields",
    "ProfileFieldName": "Profile Fields",
}
_STATEMENT = re.compile(r'\b(\w+Name|DimList)\s*=\s*(?:"([^"]*)"|\(([^)]*)\))')


def hdfeos_axis_names(group: OpenObject, settings: Settings) -> dict[str, AxisNames]:
    """Return the names of the axes of each field in a group."""
    if not (group.name.startswith("/HDFEOS/") and group.name.endswith(" Fields")):
        return {}
    return _parsed("".join(_parts(group, settings))).get(group.name, {})


def _parts(group: OpenObject, settings: Settings) -> Iterator[str]:
    for number in itertools.count():
        try:
            with follow(group, _TEXT.format(number), settings) as opened:
                header, part = header_of(opened), opened.id
                if header.external or header.layout == h5py.h5d.VIRTUAL or header.type_size > _LONGEST_PART:
                    return
                if part.shape not in ((), (1,)) or not is_string(part.dtype):
                    return
                text = text_of(np.asarray(h5py.Dataset(part)[()]).item())
        except (KeyError, ValueError):
            return
        yield text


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
