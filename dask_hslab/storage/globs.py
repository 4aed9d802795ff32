"""Matching a pattern against folders, local or remote. No folder is passed over, and no file found twice."""

from __future__ import annotations

import errno
import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..errors import about_file, warn
from .local import LocalFile, system_error
from .urls import without_secrets

WILDCARD = re.compile(r"[*?[]")
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)*)")


def matching(
    folder: str,
    pattern: Sequence[str],
    members: Callable[[str], Mapping[str, bool]],
    plain: Callable[[str], str],
) -> Iterator[str]:
    """Yield the files under `folder`, which ends in a slash, whose paths match the parts of `pattern`.

    `members` gives the names in a folder, and whether each is a folder. `plain` removes a name's escapes.
    """
    first, *rest = pattern
    if first == "**":
        yield from matching(folder, rest or ["*"], members, plain)
    for member, is_folder in members(folder).items():
        hidden = member.startswith(".") and not first.startswith(".")
        if hidden or not fnmatch.fnmatchcase(plain(member), plain(first)):
            continue
        if first == "**":
            if is_folder:
                yield from matching(f"{folder}{member}/", pattern, members, plain)
        elif rest:
            if is_folder:
                yield from matching(f"{folder}{member}/", rest, members, plain)
        elif not is_folder:
            yield folder + member


def in_order(matches: set[str], pattern: str, name: str, plain: Callable[[str], str] = str) -> list[str]:
    """Sort the matches of a glob, of which there must be some."""
    if not matches:
        raise FileNotFoundError(
            errno.ENOENT, f"{about_file(without_secrets(pattern), name)}: no file matches"
        )
    return by_numbers(matches, plain)


def by_numbers(names: Iterable[str], plain: Callable[[str], str] = str) -> list[str]:
    """Sort names by the numbers in them: f2 before f10, and t0.25 before t0.5.

    What follows a point counts on its own in 1.2.10, and among such names as 2020.9 and 2020.10.
    """
    pieces = {name: _NUMBER.split(plain(name)) for name in names}
    fractions = defaultdict(set)  # by what stands before the number
    for parts in pieces.values():
        for place in range(1, len(parts), 2):
            if parts[place].count(".") == 1:
                fractions[place, parts[place - 1]].add(parts[place].partition(".")[2])
    decimals = {before for before, digits in fractions.items() if not _are_counted(digits)}

    def key(name: str) -> tuple[list[Any], str]:
        parts: list[Any] = list(pieces[name])
        for place in range(1, len(parts), 2):
            whole, *rest = parts[place].split(".")
            if len(rest) == 1 and (place, parts[place - 1]) in decimals:
                parts[place] = int(whole), Decimal(f"0.{rest[0]}")
            else:
                parts[place] = int(whole), *map(int, rest)
        return parts, name

    return sorted(pieces, key=key)


def _are_counted(fractions: set[str]) -> bool:
    """Decimals end in a zero only where all have as many digits, so 10 beside 9 is a count."""
    return len(set(map(len, fractions))) > 1 and any(digits[1:].endswith("0") for digits in fractions)


def local_matches(pattern: str, name: str) -> list[str]:
    """Return the files that match a pattern, in order. Leading folders that exist are taken as they are."""
    parts = [part for part in os.path.join(os.getcwd(), pattern).split(os.sep) if part]
    top = os.sep
    while len(parts) > 1 and (not WILDCARD.search(parts[0]) or os.path.isdir(top + parts[0])):
        top += parts.pop(0) + os.sep

    def members(folder: str) -> dict[str, bool]:
        found = _local_members(folder, name)
        for dots in ".", "..":  # no listing has them
            if found and dots in parts:
                found[dots] = True
        return found

    return in_order(set(matching(top, parts, members, str)), pattern, name)


def _local_members(folder: str, name: str) -> dict[str, bool]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries if not _leads_back(entry, folder)}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise system_error(error.errno, without_secrets(folder), name) from None


def _leads_back(entry: os.DirEntry[str], folder: str) -> bool:
    """Tell whether an entry is a link to a folder that the path to it has passed through."""
    if not (entry.is_symlink() and os.path.isdir(entry)):
        return False
    passed = (folder[: slash.end()] for slash in re.finditer(os.sep, folder))
    return any(os.path.samefile(entry, above) for above in passed)


def repeats(files: Sequence[LocalFile], name: str) -> set[str]:
    """Return the paths among the matches of a glob that reach a file again, such as a link named `latest`.

    Of the paths to one file, that through the fewest symbolic links counts, or else the first.
    """
    by_stamp = defaultdict(list)
    for file in files:
        by_stamp[file.stamps[0]].append(file.path)

    repeated = set()
    for alike in by_stamp.values():
        if len(alike) == 1:
            continue
        for same in _by_file(alike):
            kept, *others = sorted(same, key=_links_in)
            repeated.update(others)
            if others and _links_in(kept) == _links_in(others[0]):
                warn(
                    f"{about_file(kept, name)}: {others[0]!r} is the same file, which is read once; "
                    "to read it for each of its names, give them as a list"
                )
    return repeated


def _by_file(paths: Sequence[str]) -> Iterable[list[str]]:
    """Group paths that have one stamp by the file that they reach.

    The stamp does not tell, since some file systems give all files one inode number.
    """
    groups: dict[int | str, list[str]] = defaultdict(list)
    for path in paths:
        status = os.stat(path)
        if status.st_nlink > 1:
            groups[status.st_dev].append(path)
        else:
            groups[os.path.realpath(path)].append(path)
    return groups.values()


def _links_in(path: str) -> int:
    """Count the symbolic links on the way to a file."""
    steps = [Path(path), *Path(path).parents]
    return sum(step.is_symlink() for step in steps)
