"""What to do about the parts of a netCDF group that cannot be read, or that a front end cannot tell apart."""

from __future__ import annotations

import itertools
import posixpath
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import NamedTuple

from ..errors import RefusedError, warn
from ..manifest.model import Dimension, Group
from .attributes import KINDS


class _Omission(NamedTuple):
    name: str  # of the member; "" for the group itself
    what: str
    cause: str
    is_attribute: bool
    decides_values: bool


def check_readable(top: Group, path: str, dropped: Container[str] = (), strict: bool = False) -> None:
    """Raise if leaving out what cannot be read would lose or change values, and else warn of it once.

    With `strict` no member may be left out at all. `dropped` ones are not needed. `path` is the file's.
    """
    left_out = []
    for group in top.walk():
        for omission in _omissions(group):
            if omission.name in dropped:
                continue
            message = f"{omission.what} in {path!r} cannot be read: {omission.cause}"
            if omission.decides_values:
                raise RefusedError(f"{message}; drop_variables={omission.name!r} opens the rest")
            if strict and not omission.is_attribute:
                raise RefusedError(message)
            left_out.append(f"{omission.what} ({omission.cause})")
    if left_out:
        warn(f"left out of {path!r}: {'; '.join(left_out)}")


def _omissions(group: Group) -> Iterator[_Omission]:
    for name, member in group.unreadable.items():
        yield _Omission(name, repr(posixpath.join(group.path, name)), member.cause, False, member.has_values)
    for name, variable in group.variables.items():
        for attribute, cause in variable.unreadable_attrs.items():
            what = f"the attribute {attribute!r} of {posixpath.join(group.path, name)!r}"
            yield _Omission(name, what, cause, True, attribute in KINDS)
    for attribute, cause in group.unreadable_attrs.items():
        yield _Omission("", f"the attribute {attribute!r} of {group.path!r}", cause, True, False)


def with_distinct_names(group: Group) -> Group:
    """Return a group in whose variables each name of a dimension has one length, as xarray needs.

    A variable may lie on an outer dimension that one of the group's own hides. That one gets a number.
    """
    variables = group.variables
    used = dict.fromkeys(dimension for variable in variables.values() for dimension in variable.dims)
    sizes = {dimension.name: dimension.size for dimension in used if dimension.group == group.path}
    renamed: dict[Dimension, Dimension] = {}
    for dimension in used:
        if sizes.setdefault(dimension.name, dimension.size) != dimension.size:
            taken = {*sizes, *variables, *(other.name for other in used)}
            numbered = (f"{dimension.name}_{number}" for number in itertools.count(2))
            name = next(name for name in numbered if name not in taken)
            sizes[name], renamed[dimension] = dimension.size, replace(dimension, name=name)
    if not renamed:
        return group
    for name, variable in variables.items():
        dims = tuple(renamed.get(dimension, dimension) for dimension in variable.dims)
        variables[name] = variable._replace(dims=dims)
    return group._replace(members={**group.members, **variables})
