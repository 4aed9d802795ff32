"""From all that the files hold to what the copy is to hold."""

from __future__ import annotations

from typing import NamedTuple

from ...manifest.model import Group
from .choosing import asked_for, narrowed, needed
from .cutting import DimensionCuts, cut_by_labels, cut_by_positions
from .following import follow
from .relations import Relations
from .rooting import rooted_at
from .sources import Original, Wish, check_complete


class Subset(NamedTuple):
    """The tree of the copy, whose variables are not yet cut. The paths are those in the source."""

    root: Group
    cuts: DimensionCuts
    top: str  # the group that has become the root
    asked: set[str]  # the variables and groups that were named
    kept: set[str]  # those, with all in them and all that they bring along


def subset_of(original: Original, wish: Wish) -> Subset:
    """Choose the variables, cut the dimensions, let all follow that depends on them, and move the root."""
    top, subject, settings = wish.top, original.subject, original.tree.settings
    relations = Relations(original.root)
    asked = asked_for(relations.members, wish.names, top, subject)
    kept = needed(relations, asked)
    root = narrowed(relations, kept, top)
    if not (original.is_plain or original.joined):  # HDF5 itself copies what we cannot read
        check_complete(root)
    cuts = DimensionCuts()
    cut_by_labels(cuts, relations, kept, wish.sel, subject, settings)
    cut_by_positions(cuts, relations, kept, wish.isel, subject)
    root = follow(root, cuts, original.joined, settings)
    return Subset(rooted_at(root, top, subject), cuts, top, asked, kept)
