"""The members of many groups in one visit. A visit takes longer than describing a small group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...manifest.model import Group, GroupMember, Unreadable
from ...storage.rounds import map_in_one_round
from .members import Describer
from .reader import Place
from .tree import HDF5Tree
from .visit import MEMBER_FAULTS, Visit, unreadable, visit


def members_of(groups: Sequence[Group], tree: HDF5Tree) -> list[Mapping[str, GroupMember] | Unreadable]:
    """Describe all in each group, or say why it cannot be listed. Links may have led them out of `tree`."""
    resolver = tree.resolver()

    def question(visiting: Visit, root: Place) -> list[Mapping[str, GroupMember] | Unreadable]:
        describer = Describer(visiting, tree.of, resolver)

        def members(group: Group) -> Mapping[str, GroupMember] | Unreadable:
            assert group.origin
            file, name = group.origin.tree.file, group.origin.name
            try:
                top = root if file is tree.file else visiting.root_of(file, name)
                place = _place(visiting, top, name, group)
                return describer.members(place, group.path, dict(place.reader.links(place.header)))
            except MEMBER_FAULTS as error:
                return unreadable(error, file)

        return map_in_one_round(members, groups)

    return visit(tree.file, groups[0].path, tree.settings, question)


def _place(visiting: Visit, root: Place, name: str, group: Group) -> Place:
    """In the same version of a file, the address spares a search among the group's siblings."""
    assert isinstance(group.identity, tuple)
    token, address = group.identity
    if root.reader.image and token == root.reader.token:
        return Place(root.reader, name, root.reader.header(address))
    return visiting.follow(root, name)
