"""Putting shards in place, and deleting those that no file names any more."""

from __future__ import annotations

import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import HslabError, NotHDF5Error
from ..hints import Settings
from ..locating import open_tree
from ..manifest.model import Group
from ..read.claims import files_of
from ..storage.targets import Target
from .outputs import Output

_SHARD = re.compile(r"(.*)\.shard-[0-9a-f]{8}-\d+(.*)")


def shard_names(target: Target, count: int) -> tuple[str, ...]:
    """Return new names, so that the old file and its shards are whole until it is replaced."""
    stem, suffix = os.path.splitext(target.name)
    token, digits = uuid.uuid4().hex[:8], len(str(count - 1))
    return tuple(f"{stem}.shard-{token}-{number:0{digits}}{suffix}" for number in range(count))


@contextmanager
def replacing_shards(output: Output, names: set[str]) -> Iterator[None]:
    """Surround the publishing of the shards with these names, and then of the file that joins them.

    After a failure the new shards go, and after a success those of what was replaced.
    """
    target, settings = output.target, output.settings
    old: set[str] = set()
    with suppress(OSError, ValueError):  # a file that cannot be read keeps what it may name
        if not target.has_hard_links():
            old = {name for name in _named_by(target, settings) if _is_shard_of(target, name)}
    try:
        yield
    except BaseException:
        _remove_unless_named(target, names, settings)  # this task may have run before, with success
        raise
    _remove_unless_named(target, old - names, settings)


def _is_shard_of(target: Target, name: str) -> bool:
    match = _SHARD.fullmatch(name)
    return match is not None and match.groups() == os.path.splitext(target.name)


def _remove_unless_named(target: Target, shards: set[str], settings: Settings) -> None:
    """A backup, or a user's own virtual dataset, may need them. So may any file that cannot be read."""
    if not shards:
        return
    with suppress(OSError, ValueError):
        present = set(target.neighbours())
        unnamed = shards & present
        for name in target.name, *present - {target.name}:
            if unnamed and not _SHARD.fullmatch(name):
                unnamed -= _named_by(target.sibling(name), settings)
        for name in unnamed:
            target.sibling(name).remove()


def _named_by(target: Target, settings: Settings) -> set[str]:
    """Return the names of the files that hold the values of a file, be it by links or as an index."""
    try:
        tree = open_tree(target.as_file(settings), "/", settings, fill_missing=True)
        (root,) = tree.describe(["/"])
    except (FileNotFoundError, NotHDF5Error):
        return set()
    assert isinstance(root, Group)
    names: set[str] = set()
    for group in root.walk():
        if any(member.has_values for member in group.unreadable.values()):
            raise HslabError(f"{group.subject}: some of its members cannot be read")
        for variable in group.variables.values():
            names.update(posixpath.basename(file.path) for file in files_of(variable.source))
    return names
