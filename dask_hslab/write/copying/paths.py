"""The members of a tree of groups by their paths, and the names by which they find each other."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Container, Iterable, Iterator, Mapping

from ...manifest.model import Dimension, Group, GroupMember, Variable

_MOST_NAMED = 30


def lineage(path: str) -> Iterator[str]:
    """Yield a path, and then each group above it."""
    yield path
    while path != "/":
        path = posixpath.dirname(path)
        yield path


def members_in(root: Group) -> dict[str, GroupMember]:
    """Return the root and all below it by path. A group comes before its members."""
    found: dict[str, GroupMember] = {root.path: root}
    for group in root.walk():
        for name, member in group.members.items():
            found[posixpath.join(group.path, name)] = member
    return found


def variables_in(root: Group) -> dict[str, Variable]:
    return {path: member for path, member in members_in(root).items() if isinstance(member, Variable)}


def dimensions_in(root: Group) -> dict[str, Dimension]:
    return {
        posixpath.join(group.path, name): dimension
        for group in root.walk()
        for name, dimension in group.dims.items()
    }


def assembled(members: Mapping[str, GroupMember]) -> Group:
    """Undo `members_in`. The groups get these members, in place of those that they had."""
    contents: dict[str, dict[str, GroupMember]] = {}
    groups: dict[str, Group] = {}
    for path, member in members.items():
        if isinstance(member, Group):
            contents[path] = {}
            groups[path] = member._replace(path=path, members=contents[path])
    for path, member in members.items():
        if path != "/":
            parent, name = posixpath.split(path)
            contents[parent][name] = groups.get(path, member)
    return groups["/"]


def replacing(root: Group, changed: Mapping[str, GroupMember]) -> Group:
    """Return the tree with other members at some of its paths."""
    return assembled({**members_in(root), **changed}) if changed else root


def visible(name: str, owner: str, paths: Container[str]) -> str | None:
    """Return the path that a name stands for in an attribute of the variable at `owner`.

    As in section 2.7 of the CF conventions, it is looked for in the variable's group and then in those above.
    So is a relative path, which CF and `archive.inputs.find` follow only from the variable's own group.
    """
    for group in lineage(posixpath.dirname(owner)):
        path = posixpath.normpath(posixpath.join(group, name))
        if path in paths:
            return path
    return None


def matching(name: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that end in a user's name, which may be "sst", "ocean/sst" or "/ocean/sst"."""
    name = str(name).rstrip("/")
    if not name:
        return []
    if name.startswith("/"):
        return [path for path in paths if path == name]
    return [path for path in paths if path.endswith(f"/{name}")]


def named(name: str, paths: Collection[str], kind: str, subject: str) -> list[str]:
    """Like `matching`, but no match is an error that says what there is."""
    if found := matching(name, paths):
        return found
    names = [path.lstrip("/") for path in paths if path != "/"]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = ["..."]
    there = f"there is {', '.join(names)}" if names else "it has none"
    raise ValueError(f"{subject}: there is no {kind} {name!r}; {there}")
