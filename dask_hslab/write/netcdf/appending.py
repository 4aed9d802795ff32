"""Matching a dataset with the group of a file that it is added to."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr

from ...cf.netcdf import GroupOptions, read_groups
from ...errors import where
from ...manifest.tree import Location, Tree
from ...xarray.backend import HslabBackendEntrypoint
from .packing import as_stored, share_time_units
from .skeleton import Array, Node, quantized

_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}


class StoredGroup:
    """A group as the file has it. `options` are those that open the file."""

    def __init__(self, path: Any, shown: str, group: str, **options: Any) -> None:
        self._shown, self._group = shown, group
        raw = xr.open_dataset(path, engine=HslabBackendEntrypoint, group=group, decode_cf=False, **options)
        self.variables, self.sizes = dict(raw.variables), dict(raw.sizes)
        share_time_units(self.variables, "attrs")

    def subject(self, name: Hashable) -> str:
        return where(self._shown, posixpath.join(self._group, str(name)))

    def continued(self, node: Node, dimension: Hashable) -> list[tuple[Array, int]]:
        """Return the rows to append, each with its axis. All else must be as it is in the file."""
        variables = _decoded(node.dataset).variables
        for name, stored in self.variables.items():
            if dimension in stored.dims and name not in variables:
                raise ValueError(
                    f"{self.subject(name)}: it runs along {dimension!r}, and the dataset lacks it"
                )
        arrays = []
        for name, variable in variables.items():
            if name not in self.variables:
                raise ValueError(f"{self.subject(name)}: the file has no such variable to append to")
            if dimension in variable.dims:
                array = self._array(name, variable, dimension)
                arrays.append((array, self.variables[name].dims.index(dimension)))
            elif not self._matches(name, variable):
                raise ValueError(
                    f"{self.subject(name)}: it differs from the file's, and does not run along {dimension!r}"
                )
        return arrays

    def replaced(self, node: Node) -> list[Array]:
        """Return new values for the variables that the file has, in the file's encoding."""
        variables = _decoded(node.dataset).variables
        arrays = []
        for name in filter(self.variables.__contains__, variables):
            if name not in node.dataset.coords:
                arrays.append(self._array(name, variables[name], None))
            elif not self._matches(name, variables[name]):
                raise ValueError(f"{self.subject(name)}: the coordinate differs from the file's")
        return arrays

    def _array(self, name: Hashable, variable: xr.Variable, growing: Hashable | None) -> Array:
        stored = self.variables[name]
        characters = stored.dtype == "S1" and stored.ndim == variable.ndim + 1
        dimensions = stored.dims[:-1] if characters else stored.dims
        if sorted(map(str, dimensions)) != sorted(map(str, variable.dims)) or any(
            size != stored.sizes[dimension]
            for dimension, size in variable.sizes.items()
            if dimension != growing
        ):
            raise ValueError(
                f"{self.subject(name)}: the sizes are {dict(variable.sizes)}, "
                f"and {dict(stored.sizes)} in the file"
            )
        ordered = variable.to_base_variable()
        if dimensions != variable.dims:
            ordered = ordered.transpose(*dimensions)
        values = as_stored(self.subject(name), ordered, stored)
        return Array(self._group, str(name), quantized(values, stored.attrs))

    def _matches(self, name: Hashable, variable: xr.Variable) -> bool:
        """Compare as stored, since the file may hold fewer digits than the dataset that it was made from."""
        ours, theirs = np.asarray(self._array(name, variable, None).values), self.variables[name].values
        if ours.dtype.kind == theirs.dtype.kind == "f":
            ours = ours.astype(theirs.dtype)
        return bool(np.all((ours == theirs) | ((ours != ours) & (theirs != theirs))))


def check_nothing_lags(tree: Tree, given: Collection[str], dimension: Hashable) -> None:
    """Groups can share a dimension. Refuse to let it grow in the `given` ones, and not in the others."""
    groups = read_groups(Location(tree, "/"), GroupOptions(nested=True, phony_dims="access", attributes=()))

    def owner(path: str) -> str:
        return path if path == "/" or dimension in groups[path].dimensions else owner(posixpath.dirname(path))

    users = [
        (path, variable)
        for path, group in groups.items()
        for variable in group.variables.values()
        if dimension in variable.dimensions
    ]
    growing = {owner(path) for path, _ in users if path in given}
    for path, variable in users:
        if path not in given and owner(path) in growing:
            raise ValueError(
                f"{variable.subject}: it runs along the same {dimension!r}; "
                "append to all the groups that share it in one call, as a DataTree"
            )


def _decoded(dataset: xr.Dataset) -> xr.Dataset:
    """A dataset that was opened without decoding has a packing of its own, which is not the file's."""
    attributes = [variable.attrs for variable in dataset.variables.values()]
    if any(_UNDECODED & set(each) or "since" in str(each.get("units")) for each in attributes):
        return xr.decode_cf(dataset, concat_characters=False, decode_coords=False, decode_timedelta=False)
    return dataset
