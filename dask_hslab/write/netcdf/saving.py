"""`to_netcdf`."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from xarray.backends.api import DATAARRAY_NAME, DATAARRAY_VARIABLE

from ...cf.packing import Packing
from ...errors import near_matches, where
from ...formats.trees import locate_one
from ...hints import resolve_hints
from ...manifest.tree import NOT_A_COORDINATE
from ...read.progress import Report
from ...storage.targets import target_of
from ..hdf import with_head
from ..layouts import Grow, Layout, OutputDataset
from ..outputs import Output
from ..pieces import Content
from ..saving import FilePlan, naming, save
from ..writer import Writer
from .appending import StoredGroup, check_nothing_lags
from .skeleton import Array, Node, lay_out


def to_netcdf(
    dataset: xr.Dataset | xr.DataArray | xr.DataTree,
    path: Any,
    *,
    mode: str = "w",
    group: str | None = None,
    encoding: Mapping[Any, Any] | None = None,
    unlimited_dims: Any = None,
    append_dim: Hashable | None = None,
    compute: bool = True,
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Delayed | None:
    """Save the netCDF-4 file that xarray would, compressing on every core. A failure changes nothing.

    Parameters
    ----------
    dataset
        A Dataset, DataArray or DataTree.
    path
        A path or an fsspec URL.
    mode
        `"w"` replaces the file, `"a"` adds to it or creates it, and `"w-"` refuses a file that exists.
    group, encoding, unlimited_dims
        As in xarray's `to_netcdf`.
    append_dim
        Extend the file along this dimension, in the file's own encoding. A file or group that does not
        exist is created with the dimension unlimited. The file is never replaced, whatever the `mode`.
    compute, progress, hints, storage_options
        As in `to_hdf`.
    """
    settings = resolve_hints(hints)
    target = target_of(path, settings, storage_options)
    output = Output(target, "a" if append_dim is not None and mode == "w" else mode, settings)
    nodes = _nodes(target.path, dataset, posixpath.join("/", group or ""), encoding or {}, unlimited_dims)
    if append_dim is not None:
        nodes = _growing(target.path, nodes, append_dim)
    with naming(target):
        groups = {}
        if output.adds():
            with output.dry_run() as writer:
                present = [node.path for node in nodes if writer.has(node.path)]
            options = {"hints": hints, "storage_options": storage_options}
            groups = {name: StoredGroup(path, target.path, name, **options) for name in present}
        if append_dim is not None and any(stored.variables for stored in groups.values()):
            check_nothing_lags(locate_one(path, "/", settings, storage_options).tree, groups, append_dim)
            plan = _appending(output, nodes, groups, append_dim)
            heads = [with_head(content, path, hints, storage_options) for content in plan.contents]
            plan = plan._replace(contents=heads)
        else:
            plan = _creating(output, nodes, groups)
    return save(plan, compute, progress)


def _nodes(path: str, given: Any, group: str, encoding: Mapping[Any, Any], unlimited: Any) -> list[Node]:
    node = partial(_node, path)
    if isinstance(given, xr.DataTree):
        if strangers := {*encoding, *(unlimited or ())} - set(given.groups):
            raise ValueError(f"cannot write {path!r}: the tree has no group {strangers.pop()!r}")
        return [
            node(
                posixpath.join(group, each.relative_to(given)),
                each.to_dataset(inherit=each is given),
                encoding.get(each.path, {}),
                (unlimited or {}).get(each.path, ()),
            )
            for each in given.subtree
        ]
    if isinstance(given, xr.DataArray):
        given = _as_dataset(given)
    if not isinstance(given, xr.Dataset):
        raise TypeError(f"cannot write {path!r}: {type(given).__name__} is no Dataset, DataArray or DataTree")
    if unlimited is None:
        unlimited = _names(given.encoding.get("unlimited_dims") or ()) & set(given.dims)
    return [node(group, given, encoding, unlimited)]


def _as_dataset(array: xr.DataArray) -> xr.Dataset:
    """Name it as xarray does, so that `open_dataarray` restores the name."""
    if array.name is not None and array.name not in array.coords and array.name not in array.dims:
        return array.to_dataset()
    dataset = array.to_dataset(name=DATAARRAY_VARIABLE)
    return dataset if array.name is None else dataset.assign_attrs({DATAARRAY_NAME: array.name})


def _names(given: Any) -> set[Hashable]:
    return set(given) if isinstance(given, Iterable) and not isinstance(given, str) else {given}


def _node(path: str, group: str, dataset: xr.Dataset, encoding: Mapping[Any, Any], unlimited: Any) -> Node:
    group = "/" + posixpath.normpath(group).strip("/")
    for name, variable in dataset.variables.items():
        subject = where(path, posixpath.join(group, str(name)))
        if not isinstance(name, str):
            raise TypeError(f"{subject}: the name of a variable is a str, not {type(name).__name__}")
        if np.isnan(variable.shape).any():
            raise ValueError(f"{subject}: the sizes of the blocks are unknown")
    for names, known, kind in (
        (encoding, dataset.variables, "variable"),
        (_names(unlimited), dataset.dims, "dimension"),
    ):
        for name in set(names) - set(known):
            hint = near_matches(str(name), map(str, known))
            raise ValueError(f"{where(path, group)}: the dataset has no {kind} {name!r}{hint}")
    return Node(group, dataset, encoding, _names(unlimited))


def _growing(path: str, nodes: list[Node], dimension: Hashable) -> list[Node]:
    if not any(dimension in node.dataset.dims for node in nodes):
        raise ValueError(f"cannot write {path!r}: the dataset has no dimension {dimension!r} to append along")
    return [
        node._replace(unlimited=node.unlimited | ({dimension} & set(node.dataset.dims))) for node in nodes
    ]


def _creating(output: Output, nodes: list[Node], groups: Mapping[str, StoredGroup]) -> FilePlan:
    """Plan a new file, or new variables. Those that the file has already keep their encoding."""
    replaced, remaining = [], []
    for node in nodes:
        if stored := groups.get(node.path):
            replaced += stored.replaced(node)
            node = node._replace(present=frozenset(stored.variables))
        remaining.append(node)
    layout, arrays = lay_out(output.target, remaining, adding=output.adds())
    steps, contents = [], []
    with output.dry_run(layout) as writer:
        for array in (*arrays, *replaced):
            old = _describe(writer, array)
            before = old.shape if any(array is each for each in replaced) else None
            steps.append(Grow(old.name, before, array.values.shape))
            writer.apply(steps[-1])
            contents.append(_content(output, old._replace(shape=array.values.shape), array, 0))
    return FilePlan(output, replace(layout, steps=tuple(steps)), contents)


def _appending(
    output: Output, nodes: list[Node], groups: Mapping[str, StoredGroup], dimension: Hashable
) -> FilePlan:
    rows = []
    for node in nodes:
        if node.path not in groups:
            raise ValueError(
                f"{where(output.target.path, node.path)}: the file has no such group to append to"
            )
        stored = groups[node.path]
        rows += [(*row, stored.sizes[dimension]) for row in stored.continued(node, dimension)]
    steps, contents = [], []
    with output.dry_run() as writer:
        for array, axis, start in rows:
            old, added = _describe(writer, array), array.values.shape
            # A variable may be shorter than its dimension.
            shape = (*added[:axis], start + added[axis], *added[axis + 1 :])
            if old.shape[axis] > start:
                raise output.target.changed()
            steps.append(Grow(old.name, old.shape, shape))
            writer.apply(steps[-1])
            contents.append(_content(output, old._replace(shape=shape), array, axis))
    return FilePlan(output, Layout(tuple(steps)), contents)


def _describe(writer: Writer, array: Array) -> OutputDataset:
    """A variable with the name of a dimension that it is not the coordinate of is stored under another."""
    renamed = writer.describe(posixpath.join(array.group, NOT_A_COORDINATE + array.name))
    destination = renamed or writer.describe(posixpath.join(array.group, array.name))
    if destination is None:
        raise KeyError(array.name)
    return destination


def _content(output: Output, destination: OutputDataset, array: Array, axis: int) -> Content:
    subject = where(output.target.path, posixpath.join(array.group, array.name))
    values = array.values if isinstance(array.values, da.Array) else np.asarray(array.values)
    return Content(destination, values, Packing(subject, destination.dtype), axis)
