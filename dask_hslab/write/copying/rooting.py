"""Making a group the root of the copy."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Mapping

import numpy as np

from ...cf.attributes import DIMENSION_LINKS, LINKS, text_in
from ...cf.refusals import JoinError, WayOut
from ...manifest.model import Group, GroupMember, Variable
from ...manifest.types import is_null, is_string
from .paths import assembled, dimensions_in, lineage, members_in, visible
from .revising import revised, text_like

_PATH = re.compile(r"[^\s:]*/[^\s:]*")


def moved(path: str, top: str) -> str:
    """Return the path in a copy whose root is the group `top`. What lies outside that moves into it."""
    if top in lineage(path):
        return posixpath.normpath("/" + path.removeprefix(top).lstrip("/"))
    return "/" + posixpath.basename(path)


def rooted_at(root: Group, top: str, subject: str) -> Group:
    """Return the group `top` as a root, with the variables, dimensions and types of the others in it."""
    if top == "/":
        return root
    old, dimensions = members_in(root), dimensions_in(root)
    staying = [path for path, member in old.items() if top in lineage(path) or isinstance(member, Variable)]
    member_moves = _moves(staying, top, subject)
    dimension_moves = _moves(dimensions, top, subject)
    # Of named types that would get one name, the nearest comes last and stays.
    members: dict[str, GroupMember] = {
        moved(path, top): member for path, member in old.items() if isinstance(member, np.dtype)
    }
    for path, new_path in member_moves.items():
        member = old[path]
        if isinstance(member, Variable):
            member = _relinked(member, path, new_path, LINKS, member_moves)
            member = _relinked(member, path, new_path, DIMENSION_LINKS, dimension_moves)
        elif path == top and isinstance(member, Group):
            in_root = (
                dimensions[own] for own, new in dimension_moves.items() if posixpath.dirname(new) == "/"
            )
            member = member._replace(dims={dimension.name: dimension for dimension in in_root})
        members[new_path] = member
    return assembled(members)


def _moves(paths: Collection[str], top: str, subject: str) -> dict[str, str]:
    """Return the new path for each old one."""
    origins: dict[str, str] = {}
    for path in paths:
        other = origins.setdefault(moved(path, top), path)
        if other != path:
            raise JoinError(
                f"{subject}: the group {top!r} needs both {other!r} and {path!r}, which would get one name",
                WayOut("keep it in its place", {"variables": top}),
            )
    return {path: new_path for new_path, path in origins.items()}


def _relinked(
    variable: Variable, path: str, new_path: str, links: Collection[str], moves: Mapping[str, str]
) -> Variable:
    """Correct the paths in these attributes. A bare name finds in the copy what it found before."""

    def corrected(word: re.Match[str]) -> str:
        target = visible(word[0], path, moves)
        if target is None:
            return word[0]
        name = posixpath.basename(target)
        is_beside = posixpath.dirname(moves[target]) == posixpath.dirname(new_path)
        return name if is_beside else moves[target]

    for link, value in variable.attrs.items():
        if link in links and not is_null(value) and is_string(value.dtype):
            text = text_in(variable.attrs, link)
            if (new_text := _PATH.sub(corrected, text)) != text:
                variable = revised(variable, **{link: text_like(value, new_text)})
    return variable
