"""What `dask-hslab info` says of each object in a file, found one group at a time.

A listing should start at once. So the code that reads values is imported only when one is shown.
"""

from __future__ import annotations

import contextlib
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
from ..read.datasets import reason_for_h5py

_MOST_TIMES = 2**24  # that are read to find their range
# Dimension scales and NeXus name axes by these attributes.
_NAMING_AXES = ("CLASS", "signal", "axes")


class Entry(NamedTuple):
    """A group, a dataset or something unreadable. `facts` are what JSON says of it."""

    path: str
    facts: dict[str, Any]
    attributes: Mapping[str, Any] = {}
    leaves: tuple[StoredDataset, ...] = ()


class Listing:
    """The object at a location and those below it, down to `depth` levels, in the order of their paths."""

    def __init__(self, location: Location, depth: int | None, with_attributes: bool) -> None:
        self._tree, self._depth, self._with_attributes = location.tree, depth, with_attributes
        self._top = "/" + "/".join(part for part in location.name.split("/") if part not in ("", "."))
        self._first = location.describe()
        self._entered: dict[Hashable, str] = {}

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
        pending: list[tuple[str, GroupMember, int, Mapping[str, tuple[str, ...]]]]
        pending = [(self._top, self._first, 0, {})]
        while pending:
            path, member, level, axis_names = pending.pop()
            if isinstance(member, Variable):
                yield self._dataset(path, member, axis_names)
            elif isinstance(member, Unreadable):
                yield Entry(path, {"kind": "unreadable", "reason": member.cause})
            elif isinstance(member, Group):
                entry = self._group(path, member)
                yield entry
                if level == self._depth or "same_as" in entry.facts or self._is_listed_elsewhere(member):
                    continue
                if member.identity is not None:
                    self._entered[member.identity] = path
                members = dict(member.members.items())
                axis_names = self._axis_names(path) if _may_name_axes(path, member, members) else {}
                start = path.rstrip("/")
                for name in sorted(members, reverse=True):
                    pending.append((f"{start}/{name}", members[name], level + 1, axis_names))

    def _is_listed_elsewhere(self, group: Group) -> bool:
        """Tell whether a link leads to a group that has its own place in this listing."""
        assert isinstance(self._first, Group)
        top, target = self._first.origin, group.origin
        if group is self._first or not (group.link and top and target):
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

    return make_view([variable], ValueOptions(mask=decoded, scale=decoded), settings).read()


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
    from ..cf.attributes import calendar_of, text_in
    from ..cf.units import time_units

    units = time_units(text_in(variable.attrs, "units"))
    if not units or math.prod(variable.source.shape) > _MOST_TIMES:
        return ()

    import cftime

    from ..cf.conversion import NOT_A_TIME

    try:
        counts = np.ma.compressed(_read(variable, settings, decoded=True))
        counts = counts[np.isfinite(counts) & (counts != np.int64(NOT_A_TIME))]
        ends = [counts.min().item() * units.multiple, counts.max().item() * units.multiple]
    except (OSError, TypeError, ValueError):
        return ()
    text = units.text
    if units.step == "nanoseconds":  # which cftime lacks
        ends, text = [end // 1000 for end in ends], f"microseconds since {units.origin}"
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        return tuple(map(str, cftime.num2date(ends, text, calendar_of(variable.attrs))))
    return tuple(f"{end} {text}" for end in ends)
