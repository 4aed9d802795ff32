"""What `dask-hslab info` says of each object in a file, found one group at a time.

A listing should start at once. So the code that reads values is imported only when one is shown.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import posixpath
import warnings
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..api.outlines import is_virtual
from ..errors import FileChangedError, message_of
from ..hints import Settings
from ..kernel.filters import filter_name
from ..manifest.dataset import StoredDataset
from ..manifest.model import HIDDEN, Group, GroupMember, Unreadable, Variable
from ..manifest.tree import Location
from ..parsers.hdf5.listing import members_of
from ..parsers.hdf5.tree import HDF5Tree
from ..read.datasets import reason_for_h5py

_MOST_TIMES = 2**24  # that are read to find their range
# So many of the next siblings are described together, with what is below them up to so many members.
_SIBLINGS_AHEAD = 250
_MEMBERS_AHEAD = 20_000
# Dimension scales and NeXus name axes by these attributes.
_NAMING_AXES = ("CLASS", "signal", "axes")


class Entry(NamedTuple):
    """A group, a dataset or something unreadable. `facts` are what JSON says of it."""

    path: str
    facts: dict[str, Any]
    attributes: Mapping[str, Any] = {}
    leaves: tuple[StoredDataset, ...] = ()


class _Step(NamedTuple):
    """An object that is yet to be listed, and the names of the axes of the datasets in its group."""

    path: str
    member: GroupMember
    level: int
    axis_names: Mapping[str, tuple[str, ...]]


class Entries:
    """The object at a location and those below it, down to `depth` levels, in the order of their paths."""

    def __init__(self, location: Location, depth: int | None, with_attributes: bool) -> None:
        self._tree = location.tree
        self._depth = depth
        self._with_attributes = with_attributes
        self._top = "/" + "/".join(part for part in location.name.split("/") if part not in ("", "."))
        self._first = location.describe()
        self._entered: dict[Hashable, str] = {}
        self._ahead: dict[Hashable, Mapping[str, GroupMember] | Unreadable] = {}

    @property
    def is_one_dataset(self) -> bool:
        return isinstance(self._first, Variable)

    def __iter__(self) -> Iterator[Entry]:
        if isinstance(self._first, Variable):
            parent = posixpath.dirname(self._top)
            entry = self._dataset(self._top, self._first, self._axis_names(parent))
            yield entry._replace(attributes=self._first.attrs if self._with_attributes else {})
            return
        # A stack, since groups may nest deeper than Python's calls.
        pending = [_Step(self._top, self._first, 0, {})]
        while pending:
            path, member, level, axis_names = pending.pop()
            if isinstance(member, Variable):
                yield self._dataset(path, member, axis_names)
            elif isinstance(member, Unreadable):
                yield _unreadable(path, member)
            elif isinstance(member, Group):
                yield from self._enter(path, member, level, pending)

    def _enter(self, path: str, group: Group, level: int, pending: list[_Step]) -> Iterator[Entry]:
        """Yield a group's own entry, and put its members next in line."""
        entry = self._group(path, group)
        if not self._wants_members(group, level):
            yield entry
            return
        self._entered[group.identity] = path
        members = self._members(group, level, pending)
        if isinstance(members, Unreadable):
            yield _unreadable(path, members)
            return
        yield entry
        axis_names = self._axis_names(path) if _may_name_axes(path, group, members) else {}
        start = path.rstrip("/")
        for name in sorted(members, reverse=True):
            pending.append(_Step(f"{start}/{name}", members[name], level + 1, axis_names))

    def _wants_members(self, group: Group, level: int) -> bool:
        if level == self._depth or group.identity in self._entered:
            return False
        return not (group.link and self._is_listed_elsewhere(group))

    def _members(
        self, group: Group, level: int, pending: list[_Step]
    ) -> Mapping[str, GroupMember] | Unreadable:
        if not isinstance(self._tree, HDF5Tree):
            return group.members
        if group.identity not in self._ahead:
            siblings = itertools.takewhile(lambda step: step.level == level, reversed(pending))
            following = [step.member for step in itertools.islice(siblings, _SIBLINGS_AHEAD)]
            self._look_ahead(self._tree, group, following, level)
        return self._ahead.pop(group.identity)

    def _look_ahead(self, tree: HDF5Tree, first: Group, following: list[GroupMember], level: int) -> None:
        """Describe the members of some groups, and of those below them, with one visit for each level."""
        groups = self._unvisited(following, level) | {first.identity: first}
        room = _MEMBERS_AHEAD if level else 0  # what is below the top would hold up the first line
        while groups:
            found = members_of(list(groups.values()), tree)
            self._ahead.update(zip(groups, found, strict=True))
            below: list[GroupMember] = []
            for members in found:
                if not isinstance(members, Unreadable):
                    below += members.values()
            room -= len(below)
            level += 1
            groups = self._unvisited(below, level) if room > 0 else {}

    def _unvisited(self, members: list[GroupMember], level: int) -> dict[Hashable, Group]:
        groups = {}
        for member in members:
            if not isinstance(member, Group) or member.identity in self._ahead:
                continue
            if self._wants_members(member, level):
                groups[member.identity] = member
        return groups

    def _is_listed_elsewhere(self, group: Group) -> bool:
        """Tell whether a link leads to a group that has its own place in this listing."""
        assert isinstance(self._first, Group)
        top, target = self._first.origin, group.origin
        if group is self._first or not (top and target):
            return False
        is_below = f"{target.name}/".startswith(top.name.rstrip("/") + "/")
        return is_below and target.tree.file.path == top.tree.file.path

    def _attributes(self, member: Group | Variable) -> Mapping[str, Any]:
        if not self._with_attributes:
            return {}
        shown = {name: value for name, value in member.attrs.items() if name not in HIDDEN}
        for name, cause in member.unreadable_attrs.items():
            shown[name] = f"<unreadable: {cause}>"
        return shown

    def _group(self, path: str, group: Group) -> Entry:
        facts = {"kind": "group"}
        if group.link:
            facts["link"] = group.link
        if group.identity in self._entered:
            facts["same_as"] = self._entered[group.identity]
        return Entry(path, facts, self._attributes(group))

    def _dataset(self, path: str, variable: Variable, axis_names: Mapping[str, tuple[str, ...]]) -> Entry:
        source, settings = variable.source, self._tree.settings
        dtype, leaves = source.dtype, source.leaves
        reason, chunks = None, set()
        filters: dict[str, None] = {}
        for leaf in leaves:
            reason = reason or reason_for_h5py(leaf, dtype, settings)
            chunks.add(leaf.chunks)
            for used in leaf.filters:
                filters[filter_name(used)] = None
        facts: dict[str, Any] = {
            "kind": "dataset",
            "shape": source.shape,
            "type": _type_name(dtype),
            "fields": {name: _type_name(dtype[name]) for name in dtype.names} if dtype.names else None,
            "chunks": chunks.pop() if len(chunks) == 1 else None,
            "filters": list(filters),
            "reader": "h5py" if reason else "direct",
            "reason": reason,
        }
        if variable.subject in axis_names:
            facts["dimensions"] = axis_names[variable.subject]
        if "units" in variable.attrs and (times := _time_range(variable, settings)):
            facts["time_range"] = times
        if variable.link:
            facts["link"] = variable.link
        if is_virtual(variable):
            facts["virtual"] = True
        if not source.shape:
            facts |= _scalar(variable, settings)
        return Entry(path, facts, self._attributes(variable), leaves)

    def _axis_names(self, path: str) -> dict[str, tuple[str, ...]]:
        """Return the dimensions that the xarray engine gives a group's datasets, by their subjects."""
        names = {}
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
            for variable in self._tree.netcdf_group(path).variables.values():
                if not all(name.startswith("phony_dim_") for name in variable.dim_names):
                    names[variable.subject] = variable.dim_names
        return names


def _unreadable(path: str, member: Unreadable) -> Entry:
    return Entry(path, {"kind": "unreadable", "reason": member.cause})


def _may_name_axes(path: str, group: Group, members: Mapping[str, GroupMember]) -> bool:
    """Most groups name none, and are spared a second visit."""
    for member in members.values():
        if not isinstance(member, Variable) or not member.source.shape:
            continue
        if member.dims or member.is_netcdf or "signal" in group.attrs or path.startswith("/HDFEOS/"):
            return True
        if member.attrs and any(name in member.attrs for name in _NAMING_AXES):
            return True
    return False


@lru_cache(maxsize=256)
def _type_name(dtype: np.dtype[Any]) -> str:
    return str(dtype)  # which takes NumPy longer than all else that is said of a dataset


def _read(variable: Variable, settings: Settings, decoded: bool) -> NDArray[Any]:
    from ..cf.options import ValueOptions
    from ..read.joining import make_view

    return make_view(variable, ValueOptions(mask=decoded, scale=decoded), settings).read()


def _scalar(variable: Variable, settings: Settings) -> dict[str, Any]:
    """Return the fact of a scalar's value as it is stored, or of why it cannot be read."""
    try:
        return {"value": _read(variable, settings, decoded=False)}
    except FileChangedError:
        raise
    except (OSError, TypeError, ValueError) as error:
        return {"error": message_of(error).removeprefix(f"{variable.subject}: ")}


def _time_range(variable: Variable, settings: Settings) -> tuple[str, ...]:
    """Return the earliest and the latest time, if the dataset holds any and they can be read."""
    from ..cf.attributes import text_in
    from ..cf.units import time_units

    units = time_units(text_in(variable.attrs, "units"))
    if not units or math.prod(variable.source.shape) > _MOST_TIMES:
        return ()

    from ..cf.clock import clock_of
    from ..cf.conversion import NOT_A_TIME

    try:
        counts = np.ma.compressed(_read(variable, settings, decoded=True))
        counts = counts[np.isfinite(counts) & (counts != np.int64(NOT_A_TIME))]
        ends = np.array([counts.min(), counts.max()])
    except (OSError, TypeError, ValueError):
        return ()
    if clock := clock_of(variable.attrs):
        with contextlib.suppress(OverflowError, ValueError):
            return tuple(map(str, clock.dates(ends)))
    return tuple(f"{end * units.multiple} {units.text}" for end in ends.tolist())
