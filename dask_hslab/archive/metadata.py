"""What one file of an archive holds."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..cf.attributes import (
    CELL_BOUNDS,
    KINDS,
    PACKING,
    PLACEHOLDERS,
    VALID_RANGE,
    Kind,
    as_netcdf_shows,
    linked_variables,
)
from ..cf.netcdf import check_readable
from ..manifest.model import Group, Variable
from ..manifest.mosaic import Source, everything
from ..manifest.tree import Tree
from ..read.sources import read
from ..storage.file import File
from .arranging import ConcatSpec
from .labels import digest_of
from .times import clock_of

# The attributes that decide what a variable's elements mean, or which role it has.
DECIDING = frozenset(
    {name for name, kind in KINDS.items() if kind in (Kind.STORAGE, Kind.MEANING)}
    | {*VALID_RANGE, *CELL_BOUNDS, "coordinates", "dtype"}
)
RELIED_ON = (*PLACEHOLDERS, *VALID_RANGE, *PACKING, "units", "calendar")
# xarray reads some of every variable of times as it opens a dataset. So the short ones are kept in memory.
_SHORT = 4096


class Part(NamedTuple):
    """A variable in one file, with the attributes that are `DECIDING`."""

    dimensions: tuple[str, ...]
    source: Source
    subject: str
    attributes: Mapping[str, Any]
    is_netcdf: bool
    is_coordinate: bool
    values: NDArray[Any] | None = None  # as stored, if they are kept in memory
    digest: str = ""  # for a saved index: of the values, if other files repeat them
    table: tuple[bytes, int] | None = None  # for a saved index: the packed chunk table, and its rows


class FileMetadata(NamedTuple):
    """`attributes` has all those of some variables, and under "" the group's."""

    file: File
    parts: dict[str, Part]
    unlimited: Collection[str]
    attributes: Mapping[str, Mapping[str, Any]]


class GroupReader:
    """Reads one group of many files."""

    def __init__(self, spec: ConcatSpec) -> None:
        self._path, self._dropped = spec.group, spec.dropped

    def __call__(self, tree: Tree) -> Group:
        group = tree.netcdf_group(self._path)
        check_readable(group, tree.file.path, self._dropped, strict=True)
        return group


def _deciding(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return as_netcdf_shows({name: value for name, value in attrs.items() if name in DECIDING})


class MetadataReader:
    """Describes files, and reads their coordinates, and the scalars that are named as dimensions."""

    def __init__(self, spec: ConcatSpec) -> None:
        self._dropped, self._named = spec.dropped, spec.dimensions
        self._read = GroupReader(spec)
        self._values: dict[Hashable, NDArray[Any]] = {}

    def __call__(self, tree: Tree) -> FileMetadata:
        with tree.file.opening():
            group = self._read(tree)
            owners = group.attrs, *(variable.attrs for variable in group.variables.values())
            listed = {name for each in owners for name in linked_variables(each, "coordinates")}
            inherited = _units_of_bounds(group)
            parts = {
                name: self._part(name, variable, name in listed, inherited.get(name), tree)
                for name, variable in group.variables.items()
                if name not in self._dropped
            }
        return FileMetadata(
            tree.file, parts, {name for name, each in group.dims.items() if each.unlimited}, {}
        )

    def all_attributes(self, tree: Tree) -> dict[str, Mapping[str, Any]]:
        with tree.file.opening():
            group = self._read(tree)
        own = {name: as_netcdf_shows(variable.attrs) for name, variable in group.variables.items()}
        return {"": as_netcdf_shows(group.attrs)} | own

    def _part(
        self, name: str, variable: Variable, listed: bool, units: dict[str, Any] | None, tree: Tree
    ) -> Part:
        dimensions, own = variable.dim_names, _deciding(variable.attrs)
        source, attributes = variable.source, units | own if units else own
        values = None
        if (
            dimensions == (name,)
            or (not dimensions and (listed or name in self._named))
            or ((units or math.prod(source.shape) <= _SHORT) and clock_of(attributes))
        ):
            values = read(source, everything(source.shape), tree.settings)
            # Most files repeat most coordinates. Sharing one array saves memory, and comparisons.
            values = self._values.setdefault(digest_of(values, values.dtype.metadata), values)
        is_coordinate = listed or dimensions == (name,)
        return Part(
            dimensions, source, variable.subject, attributes, variable.is_netcdf, is_coordinate, values
        )


def _units_of_bounds(group: Group) -> dict[str, dict[str, Any]]:
    """Return the units and the calendar that the bounds of each time take from it."""
    return {
        name: {key: attributes[key] for key in ("units", "calendar") if key in attributes}
        for attributes in (_deciding(variable.attrs) for variable in group.variables.values())
        if not attributes.keys().isdisjoint(CELL_BOUNDS)
        for name in linked_variables(attributes, *CELL_BOUNDS)
        if clock_of(attributes)
    }
