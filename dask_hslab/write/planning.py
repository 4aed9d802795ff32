"""From the model to the plan of a file: how it is prepared, and which values go where.

A dry run takes the steps, so that all that is wrong is found before anything is computed.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import h5py
import numpy as np

from .. import __version__
from ..cf.attributes import PACKING, PLACEHOLDERS, VALID_RANGE
from ..cf.packing import Packing, packing_for
from ..errors import where
from ..locating import locate_one
from ..manifest.model import HIDDEN, Dimension, Group, Variable
from ..manifest.types import native
from . import netcdf3
from .datasets import Blueprint
from .layouts import Layout, LayoutStep, OutputDataset
from .outputs import Output
from .pieces import Content
from .saving import FilePlan
from .scales import SetAside, TieDimensions, hidden_path, path_of
from .steps import JoinShards, NameType, NewDataset, RequireGroup, Resize, Unlink
from .variables import values_of
from .writer import Writer


class Reopen(NamedTuple):
    """What opens the file that is added to, for reading."""

    path: Any
    hints: Mapping[str, Any] | None
    storage_options: Mapping[str, Any] | None


def plan_file(
    output: Output,
    root: Group,
    format: str = "HDF5",
    reopen: Reopen | None = None,
    template: str | None = None,
    replaced_groups: Iterable[str] = (),
) -> FilePlan:
    """Plan to write the variables of `variables.to_write`, and the groups and types round them.

    `format` is "HDF5", or one of netCDF's. A new file may start as a copy of a local `template`, which holds
    what the model cannot say, such as references. What has the path of one of the `replaced_groups` is
    removed first.
    """
    if format in netcdf3.SIGNATURES:
        return _plan_netcdf3(output, root, format, reopen)
    layout = Layout((), is_netcdf=format != "HDF5", template=template)
    with output.dry_run(layout) as writer:
        planner = _Planner(output, writer, format, has_template=template is not None)
        for path in replaced_groups:
            planner.take(Unlink(path, may_be_group=True))
        planner.add_root(root)
    contents = planner.contents
    if reopen is not None and output.adds():
        contents = [_with_head(content, reopen) for content in contents]
    layout = replace(layout, steps=tuple(planner.steps), old_shapes=planner.old_shapes)
    return FilePlan(output, layout, contents)


def _plan_netcdf3(output: Output, root: Group, format: str, reopen: Reopen | None) -> FilePlan:
    old = None
    if output.adds():
        assert reopen is not None
        old = locate_one(reopen.path, "/", output.settings, reopen.storage_options).tree
    layout = netcdf3.lay_out(output.target.path, root, format, old)
    contents = []
    for name, variable in root.variables.items():
        shape = tuple(dimension.size for dimension in variable.dims)
        dtype = native(layout.header.variables[name].dtype)
        destination = OutputDataset(name, shape, dtype, None, (), None)
        packing = variable.encoding.get("packing") or Packing(where(output.target.path, f"/{name}"), dtype)
        contents.append(Content(destination, values_of(variable), packing, variable.encoding.get("axis", 0)))
    return FilePlan(output, layout, contents)


class _Planner:
    """Chooses the steps for an HDF5 file, and tries each on `writer`."""

    def __init__(self, output: Output, writer: Writer, format: str, has_template: bool) -> None:
        self._output, self._writer, self._format = output, writer, format
        self._is_netcdf = format != "HDF5"
        self._has_template = has_template
        self._new: dict[str, tuple[Dimension, ...]] = {}
        self.steps: list[LayoutStep] = []
        self.contents: list[Content] = []
        self.old_shapes: dict[str, tuple[int, ...]] = {}

    def take(self, step: LayoutStep) -> None:
        self._writer.apply(step)
        self.steps.append(step)

    def add_root(self, root: Group) -> None:
        is_new = not self._output.adds()
        if self._is_netcdf and is_new:
            self.take(RequireGroup("/", self._marks_of_netcdf(), True))
        # A variable may have a type of any group, so groups and types come first.
        groups = self._add_groups("/", root)
        for path, group in groups:
            for name, variable in group.variables.items():
                self._add_variable(posixpath.join(path, name), variable, group.dims.get(name))
        if self._is_netcdf:
            self._tie_dimensions([group for _, group in groups], is_new)

    def _tie_dimensions(self, groups: list[Group], is_new: bool) -> None:
        """A file that is added to gains only the dimensions that its new variables need."""
        used = dict.fromkeys(dimension for dims in self._new.values() for dimension in dims)
        own = [dimension for group in groups for dimension in group.dims.values()]
        ordered = [dimension for dimension in own if is_new or dimension in used]
        step = TieDimensions(tuple(dict.fromkeys([*ordered, *used])), self._new, is_new)
        self._writer.inspect(step.check)
        self.steps.append(step)

    def _marks_of_netcdf(self) -> dict[str, Any]:
        made_by = f"version=2,dask_hslab={__version__},hdf5={h5py.version.hdf5_version}"
        marks = {"_NCProperties": np.array(made_by.encode())}
        if self._format == "NETCDF4_CLASSIC":
            marks["_nc3_strict"] = np.array(1, "i4")
        return marks

    def _add_groups(self, path: str, group: Group) -> list[tuple[str, Group]]:
        """Return the group and those below it, with their paths."""
        if path != "/" or group.attrs:
            self.take(RequireGroup(path, self._attributes(group), self._is_netcdf))
        for name, dtype in group.types.items():
            self.take(NameType(posixpath.join(path, name), dtype))
        found = [(path, group)]
        for name, child in group.groups.items():
            found += self._add_groups(posixpath.join(path, name), child)
        return found

    def _attributes(self, owner: Group | Variable) -> dict[str, Any]:
        if not self._is_netcdf:
            return dict(owner.attrs)
        return {name: value for name, value in owner.attrs.items() if name not in HIDDEN}

    def _add_variable(self, path: str, variable: Variable, namesake: Dimension | None) -> None:
        """`namesake` is the dimension of the same group and name."""
        subject = where(self._output.target.path, path)
        if variable.encoding.get("action") in ("overwrite", "append"):
            destination = self._add_to_existing(path, variable, subject)
        elif "shards" in variable.encoding:
            self._free_if_replaced(path, variable)
            blueprint = Blueprint.of(variable)
            self.take(JoinShards(path, blueprint, self._attributes(variable), *variable.encoding["shards"]))
            return
        else:
            destination = self._create(path, variable, namesake)
        values = values_of(variable)
        packing = variable.encoding.get("packing") or self._plain_packing(subject, destination)
        self.contents.append(Content(destination, values, packing, variable.encoding.get("axis", 0)))

    def _free_if_replaced(self, path: str, variable: Variable) -> None:
        if variable.encoding.get("action") == "replace":
            self.take(Unlink(path))

    def _create(self, path: str, variable: Variable, namesake: Dimension | None) -> OutputDataset:
        self._free_if_replaced(path, variable)
        if self._is_netcdf:
            variable = _with_options_of_netcdf(variable)
            is_coordinate = bool(variable.dims) and path_of(variable.dims[0]) == path
            if is_coordinate and self._output.adds():
                self.take(SetAside(path))
            elif namesake is not None and not is_coordinate:
                path = hidden_path(path)
            self._new[path] = variable.dims
        step = NewDataset(path, Blueprint.of(variable), self._attributes(variable))
        destination = self._writer.create(step)
        self.steps.append(step)
        return destination

    def _add_to_existing(self, path: str, variable: Variable, subject: str) -> OutputDataset:
        if self._is_netcdf and self._writer.has(hidden_path(path)):
            path = hidden_path(path)
        old = self._writer.describe(path)
        if old is None:
            raise ValueError(f"{subject}: the file has no such dataset")
        if self._is_netcdf:
            shape = self._shape_by_dimensions(variable, old.shape)
        else:
            shape = _shape_by_values(subject, variable, old.shape)
        self.take(Resize(path, old.shape, shape, self._attributes(variable)))
        if self._has_template:  # whose datasets have no chunks yet
            return old._replace(shape=shape)
        self.old_shapes[path] = old.shape
        return old._replace(shape=shape, shows_fill=False)

    def _shape_by_dimensions(self, variable: Variable, old: tuple[int, ...]) -> tuple[int, ...]:
        """A variable of netCDF may be shorter than its dimension was, but not longer."""
        shape = tuple(dimension.size for dimension in variable.dims)
        if variable.encoding["action"] == "append":
            axis = variable.encoding.get("axis", 0)
            if old[axis] + values_of(variable).shape[axis] > shape[axis]:
                raise self._output.target.changed()
        return shape

    def _plain_packing(self, subject: str, destination: OutputDataset) -> Packing:
        """Return the packing for values that are stored elements already."""
        if destination.narrow is None:
            return Packing(subject, destination.dtype)
        attributes = self._writer.attributes(destination.name, (*PLACEHOLDERS, *PACKING, *VALID_RANGE))
        encoding = packing_for(subject, destination.dtype, attributes).encoding
        return Packing(subject, destination.dtype, encoding, given=encoding)


def _with_options_of_netcdf(variable: Variable) -> Variable:
    encoding = dict(variable.encoding)
    encoding["options"] = {"track_order": True, **encoding.get("options", {})}
    limits = tuple(None if axis.unlimited or not axis.size else axis.size for axis in variable.dims)
    encoding["maxshape"] = limits if None in limits else None
    return variable._replace(encoding=encoding)


def _shape_by_values(subject: str, variable: Variable, old: tuple[int, ...]) -> tuple[int, ...]:
    added = tuple(values_of(variable).shape)
    if variable.encoding["action"] == "overwrite":
        if added != old:
            raise ValueError(f"{subject}: the values have the shape {added}, and the dataset has {old}")
        return old
    axis = variable.encoding.get("axis", 0)
    if len(added) != len(old) or (added[:axis], added[axis + 1 :]) != (old[:axis], old[axis + 1 :]):
        raise ValueError(f"{subject}: the shape {added} does not continue {old} along axis {axis}")
    return (*old[:axis], old[axis] + added[axis], *old[axis + 1 :])


def _with_head(content: Content, reopen: Reopen) -> Content:
    """Add the old rows of the chunks in which the new ones start, so that the kernel can encode those too."""
    from ..api.opening import open_array

    destination, axis = content.destination, content.axis
    if not destination.chunks or destination.fill is None:
        return content
    start = destination.shape[axis] - content.array.shape[axis]
    shared = start % destination.chunks[axis]
    if not shared:
        return content
    old = open_array(
        reopen.path, destination.name, hints=reopen.hints, storage_options=reopen.storage_options
    )
    rows = (*[slice(None)] * axis, slice(start - shared, start))
    if old[rows].shape != (*destination.shape[:axis], shared, *destination.shape[axis + 1 :]):
        return content  # the variable is shorter than its dimensions
    return content._replace(head=old[rows].to_dask())
