"""The catalog of one file, or of many joined."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from pickle import dumps
from typing import Any

from ...api.archives import join_trees
from ...archive.arranging import ConcatSpec
from ...archive.tree import ArchiveTree
from ...cf.attributes import as_netcdf_shows
from ...cf.conversion import Conversion
from ...cf.netcdf import check_readable
from ...errors import where
from ...manifest.model import Group
from ...manifest.tree import Tree
from ...parsers.hdf5.tree import HDF5Tree
from ...parsers.netcdf3.tree import NetCDF3Tree
from ...read.joining import whole_view
from ...storage.threads import fan_out
from .catalog import Catalog, Dimension, Variable, as_array, lineage, visible
from .subsetting import matching, with_variables

_OTHER_OPTIONS = (
    "(Of these options, copy has only concat_dim. Name the variables that you need, or use open_mfdataset "
    "and to_netcdf.)"
)


def read_catalog(
    trees: Sequence[Tree], top: str, concat_dim: str | None, names: Sequence[str] | None
) -> Catalog:
    """Describe the group `top`, and those below and above. What `names` do not need may be absent."""
    first = trees[0]
    groups = _groups(first, top)
    catalog = _catalog(repr(first.file.path), first, groups, groups)
    if len(trees) > 1 or concat_dim is not None:
        return _joined(trees, catalog, groups, top, concat_dim, names)
    marks = (variable.is_netcdf for group in groups.values() for variable in group.variables.values())
    if isinstance(first, HDF5Tree) and not any(marks):
        catalog.plain = first  # HDF5 itself copies what was left out
    else:
        check_readable(
            groups[top], first.file.path, () if names is None else _unreadable(groups), strict=True
        )
    return catalog


def _groups(tree: Tree, top: str) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for path in reversed(list(lineage(top))):
        groups |= {group.path: group for group in tree.netcdf_group(path, nested=path == top).walk()}
    return groups


def _unreadable(groups: Mapping[str, Group]) -> set[str]:
    return {name for group in groups.values() for name in group.unreadable}


def _joined(
    trees: Sequence[Tree],
    first: Catalog,
    groups: Mapping[str, Group],
    top: str,
    concat_dim: str | None,
    names: Sequence[str] | None,
) -> Catalog:
    """Join each group that the `first` file has. One of them decides the order of the files for all."""
    known = (*first.variables, *first.groups)
    has_all = names and all(matching(name, known) for name in names)
    needed = with_variables(first, names, "/") if has_all else with_variables(first, None, top)
    # What is not needed need not fit together. Coordinates stay, as they tell where a file belongs.
    unneeded = [
        path
        for path, variable in first.variables.items()
        if path not in needed.variables and variable.dimensions not in ((), (path,))
    ]
    used: dict[str, set[str]] = {}  # the dimensions of each group's variables
    for path, variable in needed.variables.items():
        used.setdefault(posixpath.dirname(path), set()).update(variable.dimensions)

    def join(path: str, files: Sequence[Tree], dimension: str | None, combine: str | None) -> ArchiveTree:
        dropped = [posixpath.basename(each) for each in unneeded if posixpath.dirname(each) == path]
        try:
            return join_trees(files, ConcatSpec.of(dimension, path, dropped, combine))
        except ValueError as error:
            if re.search(r"drop_variables|\w=", str(error)):
                error.add_note(_OTHER_OPTIONS)
            raise

    def along(path: str, name: str | None) -> str | None:
        """Return `name` if a group has that dimension, or else one of its own that is unlimited."""
        unlimited = (
            posixpath.basename(each) for each in sorted(used[path]) if first.dimensions[each].unlimited
        )
        return name if name and matching(name, used[path]) else next(unlimited, None)

    leader = next(
        (path for path in used if along(path, concat_dim)), top if top in used else min(used, default=top)
    )
    joined = {leader: join(leader, trees, concat_dim, None)}
    archive = joined[leader].archive
    is_listed = len(archive.order) == len(trees)  # and none is an index
    if names is None:
        _refuse_other_groups(trees, [path for path in groups if top in lineage(path)], {leader, *used})
    for path in (path for path in used if path != leader):
        if len(archive.joined) != 1 or not is_listed:
            raise ValueError(
                f"{where(trees[0].file.path, path)}: several groups are joined only along one dimension; "
                "choose one group, or its variables"
            )
        name = archive.joined[0]
        dimension = along(path, name) if matching(name, first.dimensions) else name
        joined[path] = join(path, [trees[number] for number in archive.order], dimension, "nested")
    members = {
        path: joined[path].netcdf_group("/") if path in joined else group._replace(members={})
        for path, group in groups.items()
    }
    return _catalog(archive.shown, trees[archive.order[0] if is_listed else 0], members, groups)


def _refuse_other_groups(trees: Sequence[Tree], groups: Sequence[str], joined: Collection[str]) -> None:
    """Raise if a file has variables in a group that the first has none in, since they would be left out."""

    def members(tree: Tree) -> Hashable:
        with contextlib.suppress(KeyError):
            return tuple(tuple(getattr(info, "members", ())) for info in tree.describe(groups))
        return tree.file.path

    found = fan_out(members, trees, trees[0].settings.concurrency)
    for key, tree in dict(zip(found, trees, strict=True)).items():
        for group in tree.netcdf_group(groups[0], nested=True).walk() if key != found[0] else ():
            if group.path not in joined and group.variables:
                raise ValueError(
                    f"{group.subject}: {trees[0].file.path!r} has no variables in this group, so it "
                    "cannot be joined; name the variables or groups to copy"
                )


def _catalog(subject: str, tree: Tree, groups: Mapping[str, Group], before: Mapping[str, Group]) -> Catalog:
    """What xarray's view of the `groups` does not tell comes from the first file, and its groups `before`."""
    catalog = Catalog(subject)
    is_file = isinstance(tree, HDF5Tree | NetCDF3Tree)  # an index does not keep the types of attributes
    for path, group in groups.items():
        own = tree.netcdf_group(path) if groups is not before else group
        catalog.groups[path] = _as_stored(as_netcdf_shows(group.attrs), own.attrs if is_file else {})
        catalog.types |= {posixpath.join(path, name): dtype for name, dtype in own.types.items()}
        for each in own.dims.values():
            catalog.dimensions[posixpath.join(path, each.name)] = Dimension(each.size, each.unlimited)
        members = own.variables
        for name, variable in group.variables.items():
            source, member = variable.source, members.get(name)
            catalog.variables[posixpath.join(path, name)] = Variable(
                tuple(
                    _dimension(catalog, path, before[path].dims, each.name, each.size, each.unlimited)
                    for each in variable.dims
                ),
                whole_view(source, variable.subject, Conversion.unchanged(source.dtype), tree.settings),
                _as_stored(as_netcdf_shows(variable.attrs), member.attrs if member and is_file else {}),
                next(iter((member.unpadded if member else source).leaves), None),
            )
    return catalog


def _dimension(
    catalog: Catalog, group: str, own: Collection[str], name: str, size: int, unlimited: bool
) -> str:
    """Note the length of a dimension that a group has or inherits, and return its path."""
    path = (name not in own and visible(name, group, catalog.dimensions)) or posixpath.join(group, name)
    catalog.dimensions[path] = catalog.dimensions.get(path, Dimension(size, unlimited))._replace(size=size)
    return path


def _as_stored(shown: Mapping[str, Any], originals: Mapping[str, Any]) -> dict[str, Any]:
    """Return each attribute as its original array, unless joining has changed it."""
    before = as_netcdf_shows(originals)
    return {
        name: originals[name] if name in before and dumps(before[name]) == dumps(value) else as_array(value)
        for name, value in shown.items()
    }
