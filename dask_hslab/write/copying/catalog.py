"""What there is to copy: the groups, dimensions and variables of one file or of many joined, by path."""

from __future__ import annotations

import posixpath
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pickle import dumps
from typing import Any, NamedTuple

import numpy as np

from ...api.archives import join_trees
from ...archive.arranging import ConcatSpec
from ...cf import netcdf
from ...cf.attributes import as_netcdf_shows
from ...cf.conversion import Conversion
from ...manifest.dataset import StoredDataset
from ...manifest.tree import NOT_A_COORDINATE, Contents, Location, Tree
from ...manifest.types import encode
from ...parsers.hdf5.tree import HDF5Tree
from ...parsers.netcdf3.tree import NetCDF3Tree
from ...read.joining import whole_view
from ...read.view import View


class Dimension(NamedTuple):
    size: int
    unlimited: bool


class Variable(NamedTuple):
    """`view` has the stored elements, and `model` says how the first file stores them, if that is known."""

    dimensions: tuple[str, ...]  # their paths
    view: View
    attributes: dict[str, Any]
    model: StoredDataset | None


@dataclass
class Catalog:
    """Attributes are arrays of the type in the file. `plain` is the file, if it is HDF5 but not netCDF."""

    subject: str  # names the files in messages
    groups: dict[str, dict[str, Any]] = field(default_factory=dict)  # the attributes of each
    dimensions: dict[str, Dimension] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)
    plain: HDF5Tree | None = None
    whole: frozenset[str] = frozenset("/")  # groups that are copied with what else a plain file has in them


def lineage(path: str) -> Iterator[str]:
    """Yield a path, and then each group above it."""
    yield path
    while path != "/":
        yield (path := posixpath.dirname(path))


def visible(name: str, group: str, paths: Collection[str]) -> str | None:
    """Return the path that a name stands for in a group: its own member, or the nearest one above."""
    candidates = (posixpath.normpath(posixpath.join(above, name)) for above in lineage(group))
    return next((path for path in candidates if path in paths), None)


def read_catalog(trees: Sequence[Tree], group: str, concat_dim: str | None, complete: bool) -> Catalog:
    """Describe `group`, and those below and above. If `complete`, what cannot be read is an error."""
    first = trees[0]
    catalog = Catalog(repr(first.file.path) + f" and {len(trees) - 1} more" * (len(trees) > 1))
    if len(trees) > 1 or concat_dim is not None:
        joined = join_trees(trees, ConcatSpec.of(concat_dim, group))
        (members,) = netcdf.read_groups(Location(joined, "/"), netcdf.GroupOptions()).values()
        _add(catalog, first, group, members)
        return catalog
    with warnings.catch_warnings(record=True) as left_out:
        warnings.simplefilter("always")
        groups = _groups(first, group, strict=False)
    marks = (variable.is_netcdf for members in groups.values() for variable in members.variables.values())
    if isinstance(first, HDF5Tree) and not any(marks):
        catalog.plain = first  # HDF5 itself copies what was left out
    elif left_out:
        _groups(first, group, strict=complete)
    for path, members in groups.items():
        _add(catalog, first, path, members)
    return catalog


def _groups(tree: Tree, group: str, strict: bool) -> dict[str, netcdf.Group]:
    groups: dict[str, netcdf.Group] = {}
    for path in reversed(list(lineage(group))):
        options = netcdf.GroupOptions(nested=path == group, strict=strict and path == group)
        groups |= netcdf.read_groups(Location(tree, path), options)
    return groups


def _add(catalog: Catalog, tree: Tree, path: str, group: netcdf.Group) -> None:
    """Add a group. What xarray's view of it does not tell comes from its `contents` in the first file."""
    contents: Contents = tree.contents(path)
    is_file = isinstance(tree, HDF5Tree | NetCDF3Tree)  # an index does not keep the types of attributes
    catalog.groups[path] = _as_stored(group.attributes, contents.attributes if is_file else {})
    catalog.types |= {posixpath.join(path, name): dtype for name, dtype in contents.types.items()}
    distinct = {each.identity: each for each in contents.dimensions}  # links may give one several names
    for each in sorted(distinct.values(), key=lambda each: each.number or 0):
        catalog.dimensions[posixpath.join(path, each.name)] = Dimension(each.size, each.unlimited)
    for name, variable in group.variables.items():
        source, dimensions = variable.source, []
        for dimension, size in zip(variable.dimensions, source.shape, strict=True):
            inherited = dimension not in group.dimensions and visible(dimension, path, catalog.dimensions)
            dimensions.append(inherited or posixpath.join(path, dimension))
            if not inherited:
                catalog.dimensions[dimensions[-1]] = Dimension(size, dimension in group.unlimited)
        member = contents.datasets.get(NOT_A_COORDINATE + name) or contents.datasets.get(name)
        model = next(iter((member.info.source if member else source).leaves), None)
        catalog.variables[posixpath.join(path, name)] = Variable(
            tuple(dimensions),
            whole_view(source, variable.subject, Conversion.unchanged(source.dtype), tree.settings),
            _as_stored(variable.attributes, member.info.attributes if member and is_file else {}),
            model,
        )


def _as_stored(shown: Mapping[str, Any], originals: Mapping[str, Any]) -> dict[str, Any]:
    """Return each attribute as its original array, unless joining has changed it."""
    before = as_netcdf_shows(originals)
    return {
        name: originals[name] if name in before and dumps(before[name]) == dumps(value) else as_array(value)
        for name, value in shown.items()
    }


def as_array(value: Any) -> Any:
    """Return an attribute as netCDF would store it: one text as characters, and several as strings."""
    if isinstance(value, list):
        return np.array(value, np.dtype(object, metadata={"vlen": str}))
    return (
        np.array(encode(value))
        if isinstance(value, str)
        else np.array(value, ndmin=not isinstance(value, bytes))
    )
