"""What `to_netcdf` is given, as one dataset for each group."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends.api import DATAARRAY_NAME, DATAARRAY_VARIABLE

from ...errors import message_of, near_matches, where
from ..names import check_name
from .attributes import check_attributes


class UnknownVariableError(KeyError, ValueError):
    """xarray's users catch it as a KeyError."""

    __str__ = message_of


class GivenGroup(NamedTuple):
    """One group to write, in the file that messages call `shown`."""

    shown: str
    path: str
    dataset: xr.Dataset
    encoding: Mapping[Hashable, Mapping[str, Any]]
    unlimited: set[Hashable]
    growing: Hashable | None = None  # the dimension that later calls append along

    def subject(self, name: Hashable) -> str:
        return where(self.shown, posixpath.join(self.path, str(name)))


def nodes_of(
    shown: str, given: Any, group: str, encoding: Mapping[Any, Any], unlimited: Any
) -> list[GivenGroup]:
    """Return the nodes of a Dataset, a DataArray or a DataTree, parents first."""
    if isinstance(given, xr.DataTree):
        return _nodes_of_tree(shown, given, group, encoding, unlimited or {})
    if isinstance(given, xr.DataArray):
        given = _as_dataset(given)
    if not isinstance(given, xr.Dataset):
        raise TypeError(
            f"cannot write {shown!r}: {type(given).__name__} is no Dataset, DataArray or DataTree"
        )
    if unlimited is None:
        unlimited = _names(given.encoding.get("unlimited_dims") or ()) & set(given.dims)
    return [_node(shown, group, given, encoding, unlimited)]


def _nodes_of_tree(
    shown: str, tree: xr.DataTree, group: str, encoding: Mapping[str, Any], unlimited: Mapping[str, Any]
) -> list[GivenGroup]:
    if strangers := {*encoding, *unlimited} - set(tree.groups):
        raise ValueError(f"cannot write {shown!r}: the tree has no group {strangers.pop()!r}")
    nodes = []
    for relative, branch in tree.subtree_with_keys:
        dataset = branch.to_dataset(inherit=branch is tree)
        own = encoding.get(branch.path, {}), unlimited.get(branch.path, ())
        nodes.append(_node(shown, posixpath.join(group, relative), dataset, *own))
    return nodes


def _as_dataset(array: xr.DataArray) -> xr.Dataset:
    """Name it as xarray does, so that `open_dataarray` restores the name."""
    if array.name is not None and array.name not in array.coords and array.name not in array.dims:
        return array.to_dataset()
    dataset = array.to_dataset(name=DATAARRAY_VARIABLE)
    return dataset if array.name is None else dataset.assign_attrs({DATAARRAY_NAME: array.name})


def _names(given: Any) -> set[Hashable]:
    return set(given) if isinstance(given, Iterable) and not isinstance(given, str) else {given}


def _node(
    shown: str, group: str, dataset: xr.Dataset, encoding: Mapping[Any, Any], unlimited: Any
) -> GivenGroup:
    group = "/" + posixpath.normpath(group).strip("/")
    node, subject = GivenGroup(shown, group, dataset, encoding, _names(unlimited)), where(shown, group)
    for part in filter(None, group.split("/")):
        check_name(subject, part)
    check_attributes(subject, dataset.attrs)
    for name, variable in dataset.variables.items():
        _check_variable(node, name, variable)
    _check_known(subject, encoding, dataset.variables, "variable", UnknownVariableError)
    _check_known(subject, node.unlimited, dataset.dims, "dimension", ValueError)
    return node


def _check_variable(node: GivenGroup, name: Hashable, variable: xr.Variable) -> None:
    if not isinstance(name, str | None):
        raise TypeError(
            f"cannot write {node.shown!r}: the name of a variable is a string or None, not {name!r}"
        )
    if name == "":
        raise ValueError(
            f"cannot write {node.shown!r}: '' is no name, for the string must be length 1 or more"
        )
    subject = node.subject(name)
    check_name(subject, str(name))
    check_attributes(subject, variable.attrs)
    for dimension in variable.dims:
        if not isinstance(dimension, str):
            raise TypeError(f"{subject}: the name of a dimension is a string, not {dimension!r}")
    if not isinstance(variable.dtype, np.dtype):
        raise TypeError(f"{subject}: netCDF lacks the type {variable.dtype}; convert it to one of NumPy's")
    if np.isnan(variable.shape).any():
        raise ValueError(f"{subject}: the sizes of the blocks are unknown")


def _check_known(
    subject: str, names: Iterable[Any], known: Collection[Hashable], kind: str, error: type[Exception]
) -> None:
    for name in names:
        if name not in known:
            hint = near_matches(str(name), map(str, known))
            raise error(f"{subject}: the dataset has no {kind} {name!r}{hint}")


def growing_along(dimension: Hashable, nodes: list[GivenGroup]) -> list[GivenGroup]:
    if not any(dimension in node.dataset.dims for node in nodes):
        raise ValueError(
            f"cannot write {nodes[0].shown!r}: the dataset has no dimension {dimension!r} to append along"
        )
    return [
        node._replace(unlimited=node.unlimited | ({dimension} & set(node.dataset.dims)), growing=dimension)
        for node in nodes
    ]


def with_present_coordinates(dataset: xr.Dataset, elsewhere: Collection[str]) -> xr.Dataset:
    """An encoding names the coordinates that a variable was read with. Leave out what is none any more.

    Those stay that the dataset lacks and the file has `elsewhere`: in the same group, or in one above.
    """

    def is_coordinate(name: str) -> bool:
        if name in dataset.variables:
            return name in dataset.coords
        return name in elsewhere or "/" in name

    updated = {}
    for name, variable in dataset.variables.items():
        listed = variable.encoding.get("coordinates")
        if isinstance(listed, str) and not all(map(is_coordinate, listed.split())):
            updated[name] = " ".join(filter(is_coordinate, listed.split()))
    if updated:
        dataset = dataset.copy()
    for name, listed in updated.items():
        encoding = dataset.variables[name].encoding
        if listed:
            encoding["coordinates"] = listed
        else:
            del encoding["coordinates"]
    return dataset
