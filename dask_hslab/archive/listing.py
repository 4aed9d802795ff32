"""From nested groups to variables by their paths, which is how the join sees them, and back."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from ..cf.attributes import as_arrays, linked_variables
from ..manifest.model import Dimension, Group, GroupMember, Variable


class GroupListing:
    """What a group and those below it hold, by paths from that group."""

    def __init__(self, top: Group) -> None:
        self.groups: dict[str, Group] = {}
        self.variables: dict[str, Variable] = {}
        self.axes: dict[str, tuple[str, ...]] = {}  # the dimensions of each variable
        self.dimensions: dict[str, Dimension] = {}  # those that are used
        self._below = top.path.rstrip("/") + "/"
        self._add(top, "")

    def _add(self, group: Group, prefix: str) -> None:
        self.groups[prefix.rstrip("/")] = group
        known: dict[tuple[Dimension, ...], tuple[str, ...]] = {}
        below = []
        for name, member in group.members.items():
            if isinstance(member, Variable):
                axes = known.get(member.dims)
                if axes is None:
                    axes = known[member.dims] = tuple([self.path_of(dimension) for dimension in member.dims])
                    self.dimensions.update(zip(axes, member.dims, strict=True))
                self.variables[prefix + name] = member
                self.axes[prefix + name] = axes
            elif isinstance(member, Group):
                below.append((member, f"{prefix}{name}/"))
        for member, path in below:
            self._add(member, path)

    def path_of(self, dimension: Dimension) -> str:
        """A dimension of the top group, or of one above it, has only its name."""
        if len(dimension.group) > len(self._below) and dimension.group.startswith(self._below):
            return f"{dimension.group.removeprefix(self._below)}/{dimension.name}"
        return dimension.name


class ResultGroups:
    """The groups of the joined files. `listings` are in the order of the join."""

    def __init__(self, listings: Sequence[GroupListing], sizes: Mapping[str, int]) -> None:
        self._listings, self._sizes = listings, sizes
        self._unlimited = set()
        self._originals: dict[str, Dimension] = {}
        for listing in reversed(listings):
            self._originals.update(listing.dimensions)
            self._unlimited.update([path for path, own in listing.dimensions.items() if own.unlimited])
        self.dimensions: dict[str, Dimension] = {}
        for group in listings[0].groups.values():
            for own in group.dims.values():
                path = listings[0].path_of(own)
                self._originals.setdefault(path, own)
                self.dimension(path, sizes.get(path, own.size))

    def dimension(self, path: str, size: int) -> Dimension:
        """Return the one object for a dimension. Strings may be shorter or longer than the first file's."""
        known = self.dimensions.get(path)
        if known is None or known.size != size:
            original = self._originals.get(path) or Dimension(posixpath.basename(path), size)
            owner = "/" + path.removesuffix(original.name).rstrip("/")
            known = Dimension(original.name, size, original.unlimited or path in self._unlimited, owner)
            self.dimensions[path] = known
        return known

    def root(self, variables: Mapping[str, Variable], shown: str, identity: str) -> Group:
        """Each group has the attributes and the named types that the first file with that group gives it."""
        firsts: dict[str, list[Group]] = {}
        for listing in self._listings:
            for path, group in listing.groups.items():
                firsts.setdefault(path, []).append(group)
        members: dict[str, dict[str, GroupMember]] = {
            path: dict(groups[0].types) for path, groups in firsts.items()
        }
        dims: dict[str, dict[str, Dimension]] = {path: {} for path in firsts}
        for dimension in self.dimensions.values():
            dims[dimension.group[1:]][dimension.name] = dimension
        for path, variable in variables.items():
            owner, _, name = path.rpartition("/")
            if owner not in members:  # `preprocess` may give a name with a slash
                owner, name = "", path
            members[owner][name] = variable
        made = {}
        for path, groups in firsts.items():
            attrs = with_all_coordinates([group.attrs for group in groups])
            subject = f"{'/' + path!r} in {shown}"
            made[path] = Group("/" + path, attrs, members[path], dims[path], subject, (identity, path))
            if path:
                owner, _, name = path.rpartition("/")
                members[owner][name] = made[path]
        return made[""]


def with_all_coordinates(attributes: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return the first attributes, which name as coordinates all that any of them do."""
    naming = {id(attrs["coordinates"]): attrs for attrs in attributes if "coordinates" in attrs}
    names = dict.fromkeys(
        name for attrs in naming.values() for name in linked_variables(attrs, "coordinates")
    )
    if len(names) == len(linked_variables(attributes[0], "coordinates")):
        return attributes[0]
    return {**attributes[0], **as_arrays({"coordinates": " ".join(names)})}
