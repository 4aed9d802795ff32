"""What ties variables and dimensions together, by the conventions of netCDF, CF, UGRID and NeXus."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...cf.attributes import DIMENSION_LINKS, MESH_CONNECTIVITIES, linked_variables, text_in
from ...manifest.model import Dimension, Group, Variable
from ...manifest.types import native
from .paths import dimensions_in, members_in, visible


class Bins(NamedTuple):
    """The variable at `path` lies on `edges`, which is longer by one than the dimension `bins`."""

    path: str
    bins: Dimension
    edges: Dimension


class Relations:
    """Answers what the variables of one tree of groups refer to. Variables are known by their paths."""

    def __init__(self, root: Group) -> None:
        self.members = members_in(root)
        self.variables = {path: item for path, item in self.members.items() if isinstance(item, Variable)}
        self.dimensions = dimensions_in(root)
        self._types = {path: item for path, item in self.members.items() if isinstance(item, np.dtype)}
        self._namesakes: dict[Dimension, list[str]] = defaultdict(list)
        for path, variable in self.variables.items():
            for dimension in variable.dims:
                if dimension.name == posixpath.basename(path):
                    self._namesakes[dimension].append(path)

    def linked(self, path: str, *links: str) -> list[str]:
        """Return the variables that these attributes of one name; by default, that any attribute does."""
        names = linked_variables(self.variables[path].attrs, *links)
        found = (visible(name, path, self.variables) for name in names)
        return [target for target in found if target]

    def linked_dimensions(self, path: str, *links: str) -> list[Dimension]:
        """Like `linked`, for attributes that name dimensions."""
        attrs, found = self.variables[path].attrs, []
        for link in links or DIMENSION_LINKS:
            if link in attrs:
                for name in text_in(attrs, link).replace(":", " ").split():
                    if target := visible(name, path, self.dimensions):
                        found.append(self.dimensions[target])
        return found

    def dimensions_of(self, paths: Iterable[str]) -> set[Dimension]:
        """Return the dimensions that the variables among these paths lie on, or name in their attributes."""
        found: set[Dimension] = set()
        for path in paths:
            if path in self.variables:
                found.update(self.variables[path].dims, self.linked_dimensions(path))
        return found

    def coordinates(self, dimension: Dimension, path: str) -> list[str]:
        """Return the coordinate of a dimension that a variable sees, or else those in other groups."""
        candidates = self._namesakes.get(dimension, [])
        nearest = visible(dimension.name, path, candidates)
        return [nearest] if nearest else candidates

    def named_type(self, path: str) -> str | None:
        """Return the path of a variable's type, if it has a name. netCDF's types hold throughout a file."""
        variable = self.variables[path]
        name, dtype = variable.encoding.get("type_name"), variable.source.dtype
        if not name:
            return None
        fitting = [
            own
            for own, named in self._types.items()
            if posixpath.basename(own) == name and native(named) == dtype and named.metadata == dtype.metadata
        ]
        return visible(name, path, fitting) or next(iter(fitting), None)

    def bins(self) -> Iterator[Bins]:
        for path, variable in self.variables.items():
            if len(variable.dims) != 1:
                continue
            (own,) = variable.dims
            # The bins of a NeXus histogram are named after their edges.
            bins = self.dimensions.get(f"{path}_bin")
            if bins and bins.size + 1 == own.size:
                yield Bins(path, bins, own)
            for target in self.linked(path, "edges", "bounds"):
                dims = self.variables[target].dims
                if len(dims) == 1 and dims[0].size == own.size + 1:
                    yield Bins(target, own, dims[0])

    def counted_along(self) -> Iterator[tuple[str, Dimension]]:
        """Yield each variable whose values are places along a dimension of a mesh, or in tie points."""
        for path, variable in self.variables.items():
            attrs = variable.attrs
            for link in MESH_CONNECTIVITIES:
                if link in attrs:
                    location = link.split("_")[1]
                    for dimension in self._mesh_dimensions(path, location):
                        yield from ((table, dimension) for table in self.linked(path, link))
            if text_in(attrs, "cf_role") == "location_index_set":
                for mesh in self.linked(path, "mesh"):
                    dimensions = self._mesh_dimensions(mesh, text_in(attrs, "location"))
                    yield from ((path, dimension) for dimension in dimensions)
            if "node_count" in attrs:  # a geometry's counts must add up to its nodes
                for part in self.linked(path, "node_count", "part_node_count", "node_coordinates"):
                    yield from ((path, dimension) for dimension in self.variables[part].dims)
            for dimension in self.linked_dimensions(path, "tie_point_mapping", "aggregated_dimensions"):
                yield path, dimension

    def _mesh_dimensions(self, mesh: str, location: str) -> list[Dimension]:
        """Return the dimension of a mesh's nodes, edges, faces or volumes."""
        if stated := self.linked_dimensions(mesh, f"{location}_dimension"):
            return stated
        tables = self.linked(mesh, f"{location}_coordinates", f"{location}_node_connectivity")
        return [self.variables[table].dims[0] for table in tables if self.variables[table].dims]
