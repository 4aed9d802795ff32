"""The names that HDF-EOS5 gives the axes of its fields. They are in a text of its own, not in scales."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import cached_property

from ..hints import Settings
from ..manifest.mosaic import everything
from ..manifest.tree import Location, Tree
from ..manifest.types import is_string, text_of
from ..read.sources import read

_TEXT = "/HDFEOS INFORMATION/StructMetadata.{}"  # in parts of 32,000 bytes
_LONGEST_PART = 2**24
_STRUCTURES = {"SwathName": "SWATHS", "GridName": "GRIDS", "ZaName": "ZAS"}
_FIELDS = {
    "GeoFieldName": "Geolocation Fields",
    "DataFieldName": "Data Fields",
    "ProfileFieldName": "Profile Fields",
}
_STATEMENT = re.compile(r'\b(\w+Name|DimList)\s*=\s*(?:"([^"]*)"|\(([^)]*)\))')


class AxisNames:
    """Gives the names of the axes of each field in a group. The text is read when it is first needed."""

    def __init__(self, tree: Tree, settings: Settings) -> None:
        self._tree, self._settings = tree, settings

    def __call__(self, group: str) -> dict[str, tuple[str, ...]]:
        return self._groups.get(group, {}) if group.startswith("/HDFEOS/") else {}

    @cached_property
    def _groups(self) -> dict[str, dict[str, tuple[str, ...]]]:
        groups: dict[str, dict[str, tuple[str, ...]]] = {}
        structure, group, field = "", "", ""
        for key, name, listed in _STATEMENT.findall("".join(self._parts())):
            if key in _STRUCTURES:
                structure = f"/HDFEOS/{_STRUCTURES[key]}/{name}"
            elif key in _FIELDS:
                group, field = f"{structure}/{_FIELDS[key]}", name
            elif key == "DimList" and field:
                groups.setdefault(group, {})[field] = tuple(re.findall(r'"([^"]*)"', listed))
                field = ""
        return groups

    def _parts(self) -> Iterator[str]:
        for number in itertools.count():
            try:
                source = Location(self._tree, _TEXT.format(number)).dataset(()).source
            except (KeyError, ValueError):
                return
            if source.shape not in ((), (1,)) or not is_string(source.dtype):
                return
            if source.dtype.itemsize <= _LONGEST_PART:
                yield text_of(read(source, everything(source.shape), self._settings).item())
