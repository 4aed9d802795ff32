"""What to do about the parts of a netCDF group that cannot be read."""

from __future__ import annotations

import posixpath
from collections.abc import Container, Iterator
from typing import NamedTuple

from ..errors import RefusedError, warn
from ..manifest.model import Group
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
