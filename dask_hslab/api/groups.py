"""`open_group`, and the mapping that it returns."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cached_property
from types import MappingProxyType
from typing import Any

from ..cf.attributes import as_h5py_shows
from ..cf.conversion import Mask
from ..cf.options import ValueOptions
from ..errors import MissingGroupError, RefusedError, message_of, where
from ..hints import resolve_hints
from ..locating import locate_one
from ..manifest import model
from ..manifest.model import GroupMember, Unreadable, Variable
from ..manifest.tree import Location, Tree
from ..read.joining import make_view
from . import outlines
from .slab import Slab


def open_group(
    source: Any,
    name: str = "/",
    *,
    mask: Mask | None = None,
    scale: bool = False,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> OpenedGroup:
    """Open a group as a read-only mapping of groups and lazy arrays.

    Parameters
    ----------
    source : path, URL, open file or h5py group
        One HDF5 or netCDF file, or a saved index.
    name : str, default "/"
        The group's path in the file. By default it is the root, or the h5py group itself.
    mask, scale
        As in `open_array`, for every array below the group. `mask="nan"` leaves alone what is not numbers.
    hints, storage_options
        As in `open_array`.

    Returns
    -------
    Group

    Examples
    --------
    >>> hs.to_hdf("run.h5", "entry/data", np.arange(6).reshape(3, 2))
    >>> root = hs.open_group("run.h5")
    >>> list(root["entry"])
    ['data']
    >>> root["entry/data"][2].read()
    array([4, 5])
    """
    options = ValueOptions(mask=mask, scale=scale)
    if name == "/" and not isinstance(source, str | bytes | os.PathLike):
        name = "."  # an open h5py group stands for itself
    tree, path = locate_one(source, name or "/", resolve_hints(hints), storage_options)
    path = _joined("/", path)
    try:
        group = Location(tree, path).describe()
    except KeyError as error:
        raise MissingGroupError(message_of(error)) from None
    if not isinstance(group, model.Group):
        raise RefusedError(f"{group.subject}: this is a dataset, not a group; open it with open_array")
    return OpenedGroup(tree, path, group, options)


class OpenedGroup(Mapping[str, "OpenedGroup | Slab"]):
    """A read-only mapping from names to groups and to `Slab`s. It pickles. Made by `open_group`.

    A key may be a path with slashes, and one that starts with a slash counts from the file's root. Looking
    up one member does not list the others. Links are followed. What is neither a group nor an array is no
    member: a link that leads nowhere, a named type, a netCDF dimension without values.

    A group needs no closing. It may stand in a `with` statement, as h5py's files do, and stays usable after.

    Examples
    --------
    >>> hs.to_hdf("run.h5", "entry/data", np.arange(6), attrs={"units": "counts"})
    >>> entry = hs.open_group("run.h5")["entry"]
    >>> entry.name, "data" in entry, entry["data"].attrs["units"]
    ('/entry', True, 'counts')
    """

    def __init__(self, tree: Tree, path: str, group: model.Group, options: ValueOptions) -> None:
        self._tree = tree
        self._path = path
        self._group = group
        self._options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenedGroup, (self._tree, self._path, self._group, self._options)

    def __enter__(self) -> OpenedGroup:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    @property
    def name(self) -> str:
        """The path by which the group was reached."""
        return self._path

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The group's attributes, read-only."""
        return MappingProxyType(deepcopy(as_h5py_shows(self._group.attrs)))

    @cached_property
    def _members(self) -> dict[str, GroupMember]:
        return {name: member for name, member in self._group.members.items() if _is_shown(member)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return False
        return _is_shown(self._member(key))

    def __getitem__(self, key: str) -> OpenedGroup | Slab:
        if not isinstance(key, str):
            raise KeyError(f"{self._subject}: the name of a member is a str, not {type(key).__name__}")
        member = self._member(key)
        path = _joined(self._path, key)
        if isinstance(member, model.Group):
            return OpenedGroup(self._tree, path, member, self._options)
        if isinstance(member, Variable) and _is_shown(member):
            return self._slab(member)
        raise self._refusal(path, member)

    def _member(self, key: str) -> GroupMember | None:
        """Follow a path, without listing any group that is not listed yet."""
        listed: dict[str, GroupMember] = vars(self).get("_members", {})
        if key in listed:
            return listed[key]
        if not key:
            return None
        member: GroupMember | None = self._group
        if key.startswith("/"):
            member = Location(self._tree, "/").describe()
        for name in _parts(key):
            if not isinstance(member, model.Group):
                return None
            member = member.members.get(name)
        return member

    def _slab(self, variable: Variable) -> Slab:
        options = self._options
        if options.mask == "nan" and variable.source.dtype.kind not in "biufc":
            options = ValueOptions()
        return Slab(make_view(variable, options, self._tree.settings), as_h5py_shows(variable.attrs))

    def _refusal(self, path: str, member: GroupMember | None) -> Exception:
        """Return the error for a key that leads to no group and no readable array."""
        subject = where(self._tree.file.path, path)
        if isinstance(member, Unreadable):
            kind = RefusedError if member.has_values else KeyError
            return kind(f"{subject}: {member.cause}")
        if isinstance(member, Variable):
            return KeyError(f"{subject}: this is a netCDF dimension without values")
        if member is not None:
            return KeyError(f"{subject}: this is a named type, {member}")
        try:
            self._tree.describe([path])  # whose error tells which part is missing, and what is near it
        except (KeyError, ValueError) as error:
            return KeyError(message_of(error))
        return KeyError(f"{subject}: the name of a member cannot be empty")

    @property
    def _subject(self) -> str:
        return where(self._tree.file.path, self._path)

    def __dask_tokenize__(self) -> tuple[str, ...]:
        return self._tree.file.token, self._path, repr(self._options), repr(self._tree.settings)

    def __eq__(self, other: object) -> bool:
        """Compare the file, the path and the options. A Mapping would read and compare every array."""
        return isinstance(other, OpenedGroup) and self.__dask_tokenize__() == other.__dask_tokenize__()

    def __hash__(self) -> int:
        return hash(self.__dask_tokenize__())

    def __repr__(self) -> str:
        return outlines.as_text(f"<Group {self._subject}>", self._group)

    def _repr_html_(self) -> str:
        return outlines.as_html(f"Group {self._subject}", self._group)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._group.members)


Group = OpenedGroup  # the public name, which in this package is the model's
Group.__name__ = "Group"  # as Python's own messages and the manual show it


def _is_shown(member: GroupMember | None) -> bool:
    """An array that cannot be read stays a member, so that no loop passes over it in silence."""
    if isinstance(member, Variable):
        return not outlines.is_bare_dimension(member)
    if isinstance(member, Unreadable):
        return member.has_values
    return isinstance(member, model.Group)


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _joined(group: str, path: str) -> str:
    """Unlike `normpath`, this keeps "..", which to HDF5 is a name like any other."""
    return "/" + "/".join(_parts(posixpath.join(group, path)))
