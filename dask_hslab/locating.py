"""From a user's `source` argument to Trees. A new file format is added here, and nowhere else."""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import posixpath
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from .errors import FileChangedError, where
from .hints import Settings
from .manifest.model import Group, Variable
from .manifest.tree import Location, Tree, as_variable
from .parsers.hdf5.tree import HDF5Tree
from .parsers.netcdf3.header import SIGNATURES
from .parsers.netcdf3.tree import NetCDF3Tree
from .storage.expanding import is_fsspec_file, visit_each
from .storage.file import File
from .storage.globs import WILDCARD, by_numbers
from .storage.threads import fan_out

_T = TypeVar("_T")
_Match: TypeAlias = tuple[Location, Variable | Group]

_SIGNATURE_LENGTH = 4
_ZIP = b"PK"


def open_tree(
    file: File,
    name: str,
    settings: Settings,
    fill_missing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Tree:
    """Return the Tree of a file in any format. `name` serves only the error messages."""
    signature = _signature(file, name, settings)
    if signature.startswith(_ZIP):  # the code for indexes takes as long to import as all the rest
        from .index.container import HEAD, is_index
        from .index.reading import Index

        if is_index(file.head(HEAD, name, settings)):
            open_member = partial(_data_tree, name=name, settings=settings, fill_missing=fill_missing)
            return Index(file, settings, storage_options or {}, open_member).tree(name)
    return _data_tree(file, name, settings, fill_missing, signature)


def _data_tree(
    file: File, name: str, settings: Settings, fill_missing: bool, signature: bytes | None = None
) -> Tree:
    if signature is None:
        signature = _signature(file, name, settings)
    if signature in SIGNATURES and settings.reader != "h5py":
        return NetCDF3Tree(file, settings)
    # HDF5 finds its own signature, which may lie behind a user block, and says so if there is none.
    return HDF5Tree(file, settings, fill_missing)


def _signature(file: File, name: str, settings: Settings) -> bytes:
    """Return the first bytes, or none if the file is HDF5's to open whatever they are."""
    if file.fallback_reason:
        return b""
    try:
        return file.head(_SIGNATURE_LENGTH, name, settings)
    except FileChangedError:
        return b""  # which is no error if h5py is writing the file in this process


def is_handle(source: Any) -> bool:
    """Tell whether a source is an open h5py object, or a file that only its own methods reach."""
    h5py = sys.modules.get("h5py")
    is_stream = hasattr(source, "read") and hasattr(source, "seek") and not is_fsspec_file(source)
    return is_stream or (h5py is not None and isinstance(source, h5py.HLObject))


def locate(
    source: Any,
    name: str | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    missing_sources: str = "raise",
) -> list[Location]:
    """Return the location of `name` in each file that `source` stands for."""
    return visit_files(source, name, settings, storage_options, lambda location: location, missing_sources)


def visit_files(
    source: Any,
    name: str | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    visit: Callable[[Location], _T],
    missing_sources: str = "raise",
) -> list[_T]:
    """Return `visit` of each location that `locate` finds. Each file is opened once for all of that.

    Where storage is slow, several threads visit files at once.
    """
    if missing_sources not in ("raise", "fill"):
        raise ValueError(f'missing_sources is "raise" or "fill", not {missing_sources!r}')
    if name is not None and not isinstance(name, str):
        raise TypeError(f"the name of a dataset is a str, not {type(name).__name__}")
    fill_missing = missing_sources == "fill"
    items = source if isinstance(source, list | tuple) else [source]
    if not items:
        raise ValueError(f"the list of files for {name!r} is empty")
    if is_handle(source):
        from .parsers.libhdf5.held import locate_handle

        file, path = locate_handle(source, name, settings)
        return [visit(Location(open_tree(file, path, settings, fill_missing), path))]
    if any(is_handle(item) or isinstance(item, list | tuple) for item in items):

        def visit_item(item: Any) -> list[_T]:
            return visit_files(item, name, settings, storage_options, visit, missing_sources)

        return list(itertools.chain(*fan_out(visit_item, items, settings.concurrency)))
    if name is None:
        raise ValueError("give the name of a dataset; only an open h5py dataset needs none")

    def visit_file(file: File) -> _T:
        return visit(Location(open_tree(file, name, settings, fill_missing, storage_options), name))

    return visit_each(items, name, settings, storage_options or {}, visit_file)


def describe_matches(
    source: Any,
    name: str | Sequence[str] | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    missing_sources: str,
) -> list[Variable]:
    """Describe the datasets of a name, a glob or a list of them in each file, while that is open."""

    def variable(_: Location, found: Variable | Group) -> Variable:
        return as_variable(found)

    return visit_matches(source, name, settings, storage_options, variable, missing_sources)


def visit_matches(
    source: Any,
    name: str | Sequence[str] | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    visit: Callable[[Location, Variable | Group], _T],
    missing_sources: str = "raise",
) -> list[_T]:
    """Return `visit` of each match of a name, a glob or a list of them in each file, while that is open."""
    names: list[Any]
    if isinstance(name, list | tuple):
        names = list(name)
        several = True
        if not (names and all(isinstance(item, str) for item in names)):
            raise TypeError(f"a list of names has at least one, and each is a str; this is {name!r:.60}")
    else:
        names = [name]
        several = isinstance(name, str) and bool(WILDCARD.search(name))
    start = names[0].lstrip("/") if several else names[0]

    def described(location: Location, hopeful: bool) -> list[_Match]:
        tree, first = location  # `first` may lie in an open h5py group
        group = first.removesuffix(start)
        paths_by_name = [_paths(tree, group, pattern, hopeful) for pattern in names]
        found = iter(tree.describe(list(itertools.chain(*paths_by_name))))
        matches = []
        for paths in paths_by_name:
            matches += _once([(Location(tree, path), next(found)) for path in paths])
        return matches

    def matches_in(location: Location) -> list[_Match]:
        if not several:
            return [(location, location.describe())]
        # Every group in "reads/*/signal" usually has that member, and looking first would open each twice.
        with contextlib.suppress(KeyError):
            return described(location, hopeful=True)
        return described(location, hopeful=False)

    def in_file(location: Location) -> list[_T]:
        return [visit(*match) for match in matches_in(location)]

    visited = visit_files(source, start, settings, storage_options, in_file, missing_sources)
    return list(itertools.chain(*visited))


def _once(matches: list[_Match]) -> list[_Match]:
    """Keep one match of an object that links give several names: its own name, or else the first."""
    places: dict[str, int] = {}
    for place, ((tree, name), found) in enumerate(matches):
        if found.subject not in places or found.subject == where(tree.file.path, name):
            places[found.subject] = place
    return [matches[place] for place in sorted(places.values())]


def _paths(tree: Tree, group: str, name: str, hopeful: bool) -> list[str]:
    """Return the paths that a name stands for, in natural order. One that exists is never a glob.

    If `hopeful`, the parts after the last wildcard are taken to exist.
    """
    path = posixpath.join(group, name)
    if not WILDCARD.search(name):
        return [path]
    parts = [part for part in name.split("/") if part not in ("", ".")]
    checked = len(parts)
    while hopeful and checked and not WILDCARD.search(parts[checked - 1]):
        checked -= 1
    if name.startswith("/") or not group:
        group = "/"
    found = _matches(tree, [group], parts[:checked])
    matches = ["/".join([parent, *parts[checked:]]) for parent in found]
    # With no match, describing the path tells the user what is missing.
    return by_numbers(matches) or [path]


def _matches(tree: Tree, paths: list[str], parts: list[str]) -> list[str]:
    """Go down one level of groups at a time, so that each level is one visit to the file."""
    for part in parts:
        infos = tree.describe(paths)
        below = []
        for path, info in zip(paths, infos, strict=True):
            if not isinstance(info, Group):
                continue
            members = info.members
            names = [part] if part in members else fnmatch.filter(members, part)
            below += [posixpath.join(path, name) for name in names]
        paths = below
    return paths


def locate_one(
    source: Any,
    name: str | None,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    missing_sources: str = "raise",
) -> Location:
    """Like `locate`, for a front end that reads one file."""
    location, *others = locate(source, name, settings, storage_options, missing_sources)
    if others:
        subject = where(location.tree.file.path, location.name)
        raise ValueError(f"{subject}: {len(others) + 1} files were given, and one is needed")
    return location
