"""What one file of an archive holds. Files that are laid out like an earlier one are described quickly."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..cf import netcdf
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
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Source, everything
from ..manifest.tree import Location, Tree
from ..parsers.hdf5.tree import HDF5Tree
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
    """Reads one group of many files, with all attributes or only those `wanted`.

    Of a file with the same fingerprint as an earlier one, only what may differ is looked up.
    """

    def __init__(self, spec: ConcatSpec, wanted: Container[str] | None = None) -> None:
        self._path, self._wanted = spec.group, wanted
        self._options = netcdf.GroupOptions(dropped=spec.dropped, attributes=wanted, strict=True)
        self._models: dict[Hashable, netcdf.Group] = {}
        self._shown: dict[Hashable, dict[str, Any]] = {}

    def __call__(self, tree: Tree) -> netcdf.Group:
        is_root = self._path == "/"
        fingerprint = tree.fingerprint(self._wanted) if is_root and isinstance(tree, HDF5Tree) else None
        if fingerprint and isinstance(tree, HDF5Tree) and (model := self._models.get(fingerprint.key)):
            variables = {}
            for name, like in model.variables.items():
                assert isinstance(like.source, StoredDataset)
                address, few_chunks, attributes, marks = fingerprint.datasets[like.source.name[1:]]
                if marks not in self._shown:
                    self._shown[marks] = as_netcdf_shows(attributes)
                own = replace(like.source, tree=tree, file=tree.file, address=address, few_chunks=few_chunks)
                variables[name] = like._replace(
                    source=own, unpadded=own, subject=own.where, attributes=self._shown[marks]
                )
            return model._replace(variables=variables, attributes=as_netcdf_shows(fingerprint.attributes))
        (group,) = netcdf.read_groups(Location(tree, self._path), self._options).values()
        # Padding, external storage and the heap of strings have more to them than a fingerprint shows.
        if fingerprint and all(
            type(source) is StoredDataset and not (source.raw_folder or source.dtype.hasobject)
            for source in (variable.source for variable in group.variables.values())
        ):
            self._models[fingerprint.key] = group
        return group


class MetadataReader:
    """Describes files, and reads their coordinates, and the scalars that are named as dimensions."""

    def __init__(self, spec: ConcatSpec) -> None:
        self._dropped, self._named = spec.dropped, spec.dimensions
        self._briefly, self._in_full = GroupReader(spec, DECIDING), GroupReader(spec)
        self._values: dict[Hashable, NDArray[Any]] = {}

    def __call__(self, tree: Tree) -> FileMetadata:
        with tree.file.opening():
            group = self._briefly(tree)
            owners = group.attributes, *(variable.attributes for variable in group.variables.values())
            listed = {name for each in owners for name in linked_variables(each, "coordinates")}
            inherited = _units_of_bounds(group)
            parts = {
                name: self._part(name, variable, name in listed, inherited.get(name), tree)
                for name, variable in group.variables.items()
                if name not in self._dropped
            }
        return FileMetadata(tree.file, parts, group.unlimited, {})

    def all_attributes(self, tree: Tree) -> dict[str, Mapping[str, Any]]:
        with tree.file.opening():
            group = self._in_full(tree)
        return {"": group.attributes} | {name: each.attributes for name, each in group.variables.items()}

    def _part(
        self, name: str, variable: netcdf.Variable, listed: bool, units: dict[str, Any] | None, tree: Tree
    ) -> Part:
        dimensions, own = variable.dimensions, variable.attributes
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


def _units_of_bounds(group: netcdf.Group) -> dict[str, dict[str, Any]]:
    """Return the units and the calendar that the bounds of each time take from it."""
    return {
        name: {key: variable.attributes[key] for key in ("units", "calendar") if key in variable.attributes}
        for variable in group.variables.values()
        if not variable.attributes.keys().isdisjoint(CELL_BOUNDS)
        for name in linked_variables(variable.attributes, *CELL_BOUNDS)
        if clock_of(variable.attributes)
    }
