"""From the Trees of files to the Tree of their archive."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from ...manifest.tree import Tree
from ...read.joining import visit_all
from .joining import join
from .surveys import Scheme, Surveyor, choose_scheme
from .tree import ArchiveTree


def wished_scheme(group: str | None, drop_variables: str | Iterable[str] | None, concat_dim: Any) -> Scheme:
    """Check a user's arguments. Whether the files are stacked is not yet known."""
    if isinstance(concat_dim, list | tuple) and len(concat_dim) == 1:
        (concat_dim,) = concat_dim
    if not isinstance(concat_dim, str | None):
        raise TypeError(f"concat_dim is the name of one dimension, not {concat_dim!r:.60}")
    dropped = [drop_variables] if isinstance(drop_variables, str) else drop_variables or ()
    return Scheme(posixpath.normpath("/" + (group or "").lstrip("/")), frozenset(dropped), concat_dim)


def open_archive(trees: Sequence[Tree], wished: Scheme) -> ArchiveTree:
    scheme, settings = choose_scheme(trees, wished), trees[0].settings
    survey, tree_of = Surveyor(scheme), {id(tree.file): tree for tree in trees}
    surveys = visit_all(
        lambda tree: survey(tree, detailed=tree is trees[0]), list(trees), trees[0].file.remote, settings
    )
    archive, surveys = join(surveys, scheme, lambda brief: survey(tree_of[id(brief.file)], detailed=True))
    return ArchiveTree(surveys[0].file, settings, archive)
