"""Narrowing a tree of groups to some variables, with all that they need."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...cf.attributes import linked_variables, text_in
from ...manifest.model import Dimension, Group, GroupMember, Unreadable
from .paths import assembled, lineage, matching, named, visible
from .relations import Relations
from .revising import revised, text_like


def asked_for(
    members: Mapping[str, GroupMember], names: Sequence[str] | None, top: str, subject: str
) -> set[str]:
    """Return the paths of the variables and groups that a user's names stand for, in the group `top`."""
    if names is None:
        return {top}
    if not names:
        raise ValueError(f"{subject}: the list of variables is empty")
    inside = [
        path for path, member in members.items() if top in lineage(path) and not isinstance(member, np.dtype)
    ]
    return {path for name in names for path in named(name, inside, "variable", subject)}


def needed(relations: Relations, asked: set[str]) -> set[str]:
    """Return the paths of all that is asked for or lies in such a group, and of what that brings along."""
    describing = _describing(relations)
    unreadable = {path for path, member in relations.members.items() if isinstance(member, Unreadable)}
    kept = {path for path in relations.members if not asked.isdisjoint(lineage(path))}
    pending = list(kept)
    while pending:
        path = pending.pop()
        if path not in relations.variables:
            continue
        # What cannot be read comes along too, so that the copy is refused.
        names = linked_variables(relations.variables[path].attrs)
        names += [dimension.name for dimension in relations.variables[path].dims]
        brought = [target for name in names if (target := visible(name, path, unreadable))]
        brought += relations.linked(path)
        if named_type := relations.named_type(path):
            brought.append(named_type)
        for dimension in relations.dimensions_of([path]):
            brought += relations.coordinates(dimension, path)
            brought += describing.get(dimension, ())
        pending += set(brought) - kept
        kept.update(brought)
    return kept


def _describing(relations: Relations) -> dict[Dimension, list[str]]:
    """Return the variables without which a dimension means nothing, though nothing on it names them."""
    found = defaultdict(list)
    for path, variable in relations.variables.items():
        for samples in relations.linked_dimensions(path, "sample_dimension"):
            found[samples].append(path)
        if len(variable.dims) == 1 and relations.linked_dimensions(path, "instance_dimension", "compress"):
            found[variable.dims[0]].append(path)
    for histogram in relations.bins():
        found[histogram.bins].append(histogram.path)
    return found


def narrowed(relations: Relations, kept: set[str], top: str, dimensions: Iterable[str] = ()) -> Group:
    """Return the tree with only these members, the groups and types above them, and their dimensions.

    The `dimensions` of these names stay even if nothing lies on them.
    """
    groups = {above for path in (top, *kept) for above in lineage(path)}
    used = relations.dimensions_of(kept)
    for name in dimensions:
        used.update(relations.dimensions[path] for path in matching(name, relations.dimensions))
    # A dimension can belong to a group that is beside those of its variables.
    for path, dimension in relations.dimensions.items():
        if dimension in used:
            groups.update(lineage(posixpath.dirname(path)))
    members: dict[str, GroupMember] = {}
    for path, member in relations.members.items():
        if isinstance(member, Group) and path in groups:
            dims = {name: own for name, own in member.dims.items() if path in kept or own in used}
            members[path] = _without_lost_coordinates(member, relations, kept)._replace(dims=dims)
        elif path in kept or (isinstance(member, np.dtype) and posixpath.dirname(path) in groups):
            members[path] = member
    return assembled(members)


def _without_lost_coordinates(group: Group, relations: Relations, kept: set[str]) -> Group:
    """xarray lists the coordinates that no variable names in an attribute of the group."""
    names = text_in(group.attrs, "coordinates").split()
    remaining = []
    for name in names:
        path = visible(name, posixpath.join(group.path, "member"), relations.variables)
        if path is None or path in kept:
            remaining.append(name)
    if remaining == names:
        return group
    listed = text_like(group.attrs["coordinates"], " ".join(remaining)) if remaining else None
    return revised(group, coordinates=listed)
