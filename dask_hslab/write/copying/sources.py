"""What there is to copy: the model of one file, or of many joined."""

from __future__ import annotations

import itertools
import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...api.archives import ListedFile, as_lists, visit_archive, without_indexes
from ...archive.inputs import InputFile
from ...archive.joining import join_files
from ...archive.spec import ConcatSpec
from ...archive.tree import Archive
from ...cf.attributes import KINDS, text_in
from ...cf.refusals import JoinError, WayOut
from ...cf.units import time_units
from ...errors import warn
from ...hints import Settings
from ...index.reading import IndexTree
from ...manifest.model import Dimension, Group, GroupMember, Unreadable, Variable
from ...manifest.tree import Tree
from ...manifest.types import is_null, is_text
from ...parsers.hdf5.tree import HDF5Tree
from ...storage.globs import WILDCARD
from ...storage.targets import Target
from ..names import check_name
from .choosing import asked_for, narrowed, needed
from .paths import assembled, lineage, matching, members_in, variables_in
from .relations import Relations
from .revising import COMMAND, characters, revised


class Wish(NamedTuple):
    """The arguments of `copy` that name parts of the files."""

    top: str  # the path of the group that becomes the root
    names: Sequence[str] | None  # of variables and groups
    sel: Mapping[str, Any]
    isel: Mapping[str, Any]
    chunks: Mapping[str, int]
    concat_dim: str | None


class Original(NamedTuple):
    """All that a copy chooses from."""

    root: Group
    subject: str  # names the files in messages
    tree: Tree  # of the first file
    is_plain: bool = False  # HDF5, but not netCDF
    joined: Sequence[Dimension] = ()  # along which the files lie
    new: Sequence[Dimension] = ()  # those of them that no file has


def list_files(
    paths: Any, target: Target, settings: Settings, storage_options: Mapping[str, Any] | None
) -> list[ListedFile[Any]]:
    """Describe each file but an index. A glob leaves out an earlier output at the `target`."""
    files: list[ListedFile[Any]] = []
    for is_glob, items in itertools.groupby(_flattened(as_lists(paths)), _is_glob):
        listed = visit_archive(list(items), _root_of, settings, storage_options)
        files += _without_output(listed, target) if is_glob else listed
    if not files:
        raise OSError("no files to open")
    return [file._replace(position=(number,)) for number, file in enumerate(files)]


def _root_of(tree: Tree) -> Group:
    return tree.netcdf_group("/", nested=True)


def _flattened(paths: Any) -> list[Any]:
    if not isinstance(paths, list):
        return [paths]
    return [path for item in paths for path in _flattened(item)]


def _is_glob(path: Any) -> bool:
    if not isinstance(path, str | bytes | os.PathLike):
        return False
    text = os.fsdecode(path)
    return bool(WILDCARD.search(text)) and not os.path.exists(os.path.expanduser(text))


def _without_output(files: list[ListedFile[Any]], target: Target) -> list[ListedFile[Any]]:
    """A file that is left out here is about to be replaced, so it must hold nothing of its own."""
    if target.version() is None:
        return files
    others = [file for file in files if not target.is_at(file.tree.file.path)]
    if len(others) == len(files):
        return files
    output = next(file for file in files if target.is_at(file.tree.file.path))
    history = text_in(output.result.attrs, "history") if output.result else ""
    last_command = history.rstrip("\n").rpartition("\n")[2]
    if not any(f"{COMMAND} {file.tree.file.path!r}" in last_command for file in others):
        raise ValueError(
            f"cannot write {target.path!r}: a pattern for the inputs matches it, and it is no earlier copy "
            "of them; write to another name, or list it by its name to read it"
        )
    return others


def read_original(files: list[ListedFile[Any]], wish: Wish) -> Original:
    """Return the files as one. Of many, only what the wish needs is joined."""
    tree, top, concat_dim = files[0].tree, wish.top, wish.concat_dim
    if len(files) == 1 and concat_dim is None:
        if isinstance(tree, IndexTree):
            tree.netcdf_group(top)
            return _of_archive(tree.archive, tree)._replace(
                root=_with_characters(tree.archive.masked), new=()
            )
        root = files[0].result
        _check_group(root, tree, top)
        return Original(root, repr(tree.file.path), tree, isinstance(tree, HDF5Tree) and _is_plain(root, top))

    files = without_indexes(files, _root_of)
    roots = [file.result for file in files]
    for file in files:
        _check_group(file.result, file.tree, top)
    if wish.names is not None or top != "/":
        subject = f"{files[0].tree.file.path!r} and the other files"
        roots = _only_needed(roots, wish, subject)
    inputs = []
    for file, root in zip(files, roots, strict=True):
        check_complete(root, warns=file is files[0])
        inputs.append(InputFile(group=root, file=file.tree.file, position=file.position))
    spec = ConcatSpec.of(concat_dim)._replace(stacks_bounds=False)
    archive = join_files(inputs, spec, tree.settings)
    for group in archive.masked.walk():  # plain HDF5 files may have any names, and a user may type any
        for name in (*group.dims, *group.members):
            check_name(archive.shown, name)
    return _of_archive(archive, files[archive.order[0]].tree)


def _of_archive(archive: Archive, first: Tree) -> Original:
    joined = [archive.dimensions[path] for path in archive.joined if path in archive.dimensions]
    new = [archive.dimensions[path] for path in archive.new if path in archive.dimensions]
    return Original(archive.masked, archive.shown, first, joined=joined, new=new)


def _check_group(root: Group, tree: Tree, top: str) -> None:
    if top != "/" and not isinstance(members_in(root).get(top), Group):
        group = tree.netcdf_group(top)  # raises the error that says why
        raise ValueError(f"{group.subject}: the path leads in a circle; give the group's own")


def _is_plain(root: Group, top: str) -> bool:
    """Tell whether nothing in the group `top` is netCDF's, nor what it inherits."""
    above = set(lineage(top))
    for path, variable in variables_in(root).items():
        if variable.is_netcdf and (posixpath.dirname(path) in above or top in lineage(path)):
            return False
    return True


def _with_characters(root: Group) -> Group:
    """An index does not keep the types of attributes. Every tool reads text as characters."""
    members: dict[str, GroupMember] = members_in(root)
    for path, member in members.items():
        if isinstance(member, Group | Variable):
            texts = {
                name: characters(value.item())
                for name, value in member.attrs.items()
                if is_text(value.dtype) and not is_null(value) and not value.ndim and name != "_FillValue"
            }
            members[path] = revised(member, **texts)
    return assembled(members)


def _only_needed(roots: Sequence[Group], wish: Wish, subject: str) -> list[Group]:
    """Narrow each file to what the copy needs, since the rest need not fit together."""
    described = [Relations(root) for root in roots]
    members = {
        path: member for relations in reversed(described) for path, member in relations.members.items()
    }
    members = described[0].members | members
    variables = {path: member for path, member in members.items() if isinstance(member, Variable)}
    asked = asked_for(members, wish.names, wish.top, subject)
    for name in (*wish.sel, wish.concat_dim or ""):
        asked.update(_nearby(matching(name, variables), asked))
    kept = set().union(*(needed(relations, asked) for relations in described))
    kept.update(_placing(variables, kept))
    dimensions = [*wish.sel, *wish.isel, *wish.chunks]  # their names are checked after the join
    return [
        narrowed(relations, kept & relations.members.keys(), wish.top, dimensions) for relations in described
    ]


def _nearby(paths: list[str], asked: set[str]) -> list[str]:
    """Return those of some namesakes that lie in or above what is asked for, or else all."""
    above = {group for path in asked for group in lineage(path)}
    near = [path for path in paths if posixpath.dirname(path) in above or not asked.isdisjoint(lineage(path))]
    return near or paths


def _placing(variables: Mapping[str, Variable], kept: set[str]) -> set[str]:
    """Return the coordinates that tell where a file belongs, if the `kept` variables may not."""
    axes = {path for path, variable in variables.items() if variable.dim_names == (posixpath.basename(path),)}
    times = {path for path in axes if time_units(text_in(variables[path].attrs, "units"))}
    records = {
        posixpath.join(dimension.group, dimension.name)
        for path in kept & variables.keys()
        for dimension in variables[path].dims
        if dimension.unlimited
    }
    if times & kept or records - axes:  # files follow each other along a record without a coordinate
        return set()
    if times or records:
        return times
    return {path for path in axes if variables[path].dims[0].unlimited}


def check_complete(root: Group, warns: bool = True) -> None:
    """Refuse a tree of which a member cannot be read, or an attribute that gives values their meaning.

    Of other attributes that cannot be read, there is a warning.
    """
    left_out = []
    for group in root.walk():
        for name, member in group.members.items():
            if isinstance(member, Unreadable):
                raise JoinError(
                    f"{group.subject}: {name!r} cannot be read: {member.cause}",
                    WayOut("copy only the others", {"variables": ...}),
                )
        owners: list[Group | Variable] = [group, *group.variables.values()]
        for owner in owners:
            for name, cause in owner.unreadable_attrs.items():
                fact = f"{owner.subject}: the attribute {name!r} cannot be read: {cause}"
                if name in KINDS and isinstance(owner, Variable):
                    raise JoinError(fact, WayOut("copy only other variables", {"variables": ...}))
                left_out.append(fact)
    if left_out and warns:
        warn(f"left out of the copy: {'; '.join(left_out)}")
