"""From a user's `paths` to the files of an archive, and to its Tree."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from ..archive.inputs import InputReader
from ..archive.joining import join_files
from ..archive.spec import ConcatSpec
from ..archive.tree import Archive, ArchiveTree
from ..cf.refusals import JoinError
from ..errors import message_of, warn
from ..hints import Settings
from ..index.reading import IndexTree
from ..index.records import FileRecord
from ..locating import is_handle, visit_files
from ..manifest.tree import Location, Tree
from ..storage.globs import WILDCARD
from ..storage.threads import fan_out

_T = TypeVar("_T")
_Reader = TypeVar("_Reader", bound=Callable[[Tree], Any])


class ListedFile(NamedTuple, Generic[_T]):
    """A file, its place in the user's nested lists, and what a visit to it gave."""

    tree: Tree
    position: tuple[int, ...]
    result: _T


def visit_archive(
    paths: Any,
    visit: Callable[[Tree], _T],
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    errors: str = "raise",
    as_xarray_lists: bool = False,
) -> list[ListedFile[_T | None]]:
    """Visit each file of nested lists of paths and globs. An index is listed, but not visited.

    With `as_xarray_lists` the order of the files decides the result, so a glob must give xarray's order.
    """
    if errors not in ("raise", "warn", "ignore"):
        raise ValueError(f'errors is "raise", "warn" or "ignore", not {errors!r}')

    def attempt(function: Callable[[Any], list[Any]], argument: Any) -> list[Any]:
        """Return nothing for a failure, if `errors` allows that."""
        try:
            return function(argument)
        except (KeyError, OSError, ValueError) as error:
            if errors == "raise":
                raise
            if errors == "warn":
                warn(f"Could not open {message_of(error)}. Ignoring.")
            return []

    def in_file(location: Location) -> list[tuple[Tree, _T | None]]:
        if isinstance(location.tree, IndexTree):
            return [(location.tree, None)]
        return [(location.tree, visit(location.tree))]

    def in_files(items: list[Any]) -> list[tuple[Tree, _T | None]]:
        visits = visit_files(items, "/", settings, storage_options, partial(attempt, in_file))
        return list(itertools.chain.from_iterable(visits))

    def in_row(items: list[Any]) -> list[tuple[Tree, _T | None]]:
        checks_globs = as_xarray_lists and any(map(_is_glob, items))
        batches = [items]
        if checks_globs or errors != "raise":  # then each item is checked, or may fail, by itself
            batches = [[item] for item in items]
        files = []
        for matches in fan_out(partial(attempt, in_files), batches, settings.concurrency):
            if checks_globs:
                _check_order([tree.file.path for tree, _ in matches])
            files += matches
        return files

    rows = dict(_rows(as_lists(paths), ()))
    visited = fan_out(in_row, rows.values(), settings.concurrency)
    listed = _positioned(dict(zip(rows, visited, strict=True)))
    if not listed:
        raise OSError("no files to open")
    return listed


def _positioned(rows: Mapping[tuple[int, ...], list[tuple[Tree, _T]]]) -> list[ListedFile[_T]]:
    """Give each file the position of its row, and its place within that."""
    listed = []
    for prefix, row in rows.items():
        for place, (tree, result) in enumerate(row):
            listed.append(ListedFile(tree, (*prefix, place), result))
    return listed


def _is_glob(item: Any) -> bool:
    return isinstance(item, str | os.PathLike) and bool(WILDCARD.search(os.fsdecode(item)))


def _check_order(matches: list[str]) -> None:
    """We sort a glob by its numbers, and xarray by its characters."""
    for ours, theirs in zip(matches, sorted(matches), strict=True):
        if ours != theirs:
            raise JoinError(
                f"{ours!r} comes before {theirs!r} by their numbers, but after it in xarray, and with "
                'combine="nested" that order decides the result; pass a list of the files in your order'
            )


def _rows(paths: Any, prefix: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
    """Yield the innermost lists, each with its place among the outer ones."""
    items = paths if isinstance(paths, list) else [paths]
    if any(isinstance(item, list) for item in items):
        for place, item in enumerate(items):
            yield from _rows(item, (*prefix, place))
    elif items:
        yield prefix, items


def as_lists(paths: Any) -> Any:
    """Return lists in place of tuples, iterators and arrays, at any depth."""
    is_file = isinstance(paths, str | bytes) or hasattr(paths, "read") or is_handle(paths)
    if is_file or not isinstance(paths, Iterable):
        return paths
    return [as_lists(item) for item in paths]


def without_indexes(listed: Sequence[ListedFile[Any]], visit: Callable[[Tree], _T]) -> list[ListedFile[_T]]:
    """Put the files of each index in its place, and visit them, but for any that are listed beside it."""
    if not any(isinstance(file.tree, IndexTree) for file in listed):
        return list(listed)
    if len(listed) == 1 and isinstance(listed[0].tree, IndexTree):
        return _files_of(listed[0].tree, visit) or list(listed)
    beside = {os.path.realpath(file.tree.file.path) for file in listed}
    rows: dict[tuple[int, ...], list[tuple[Tree, _T]]] = {}
    for tree, position, result in listed:
        row = rows.setdefault(position[:-1], [])
        if not isinstance(tree, IndexTree):
            row.append((tree, result))
            continue
        for file in _files_of(tree, visit):
            if os.path.realpath(file.tree.file.path) not in beside:
                row.append((file.tree, file.result))
    return _positioned(rows)


def _files_of(saved: IndexTree, visit: Callable[[Tree], _T]) -> list[ListedFile[_T]]:
    def visit_file(record: FileRecord) -> ListedFile[_T]:
        tree = saved.index.open_tree(saved.index.references.as_it_is(record, "/"))
        return ListedFile(tree, record.position, visit(tree))

    files = fan_out(visit_file, saved.index.files("/"), saved.settings.concurrency)
    return [file._replace(position=file.position or (place,)) for place, file in enumerate(files)]


def spec_for(listed: Sequence[ListedFile[Any]], given: ConcatSpec) -> ConcatSpec:
    """An index brings its options, and those that were given are added to them."""
    indexes = [file.tree for file in listed if isinstance(file.tree, IndexTree)]
    if not indexes:
        return given
    saved = indexes[0].archive.spec
    joining = given if given.dimensions else saved
    return given._replace(
        group=saved.group if given.group == "/" else given.group,
        dropped=saved.dropped | given.dropped,
        dimensions=joining.dimensions,
        nested=joining.nested,
        labels=joining.labels,
        compat="override" if saved.compat == "override" else given.compat,
        join=saved.join if given.join == "exact" else given.join,
    )


def visit_with_spec(
    paths: Any,
    spec: ConcatSpec,
    reader_for: Callable[[ConcatSpec], _Reader],
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    errors: str,
) -> tuple[list[ListedFile[Any]], ConcatSpec, _Reader]:
    """Like `visit_archive`, with a reader that suits the options of any index. Also return both of those."""
    reader = reader_for(spec)
    listed = visit_archive(paths, reader, settings, storage_options, errors, spec.as_xarray_lists)
    full = spec_for(listed, spec)
    if (full.group, full.dropped, full.dimensions) != (spec.group, spec.dropped, spec.dimensions):
        reader = reader_for(full)
        if len(listed) > 1:
            listed = visit_archive(paths, reader, settings, storage_options, errors)
    return listed, full, reader


def open_archive(
    paths: Any,
    spec: ConcatSpec,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    errors: str = "raise",
    needs_files: bool = False,
) -> ArchiveTree:
    """Join files, one index, or indexes and files. A lone index keeps the variables that `spec` drops.

    With `needs_files`, even a lone index stands for its files.
    """
    listed, spec, reader = visit_with_spec(paths, spec, InputReader, settings, storage_options, errors)
    saved = listed[0].tree
    may_stand_alone = len(listed) == 1 and not needs_files
    if may_stand_alone and isinstance(saved, IndexTree) and _answers(saved.archive, spec):
        return saved
    return _joined(listed, reader, spec)


def _answers(saved: Archive, spec: ConcatSpec) -> bool:
    """Tell whether joining the files of an index by `spec` would give what the index holds."""
    if spec.dimensions not in (saved.spec.dimensions, saved.joined) or spec.group != saved.spec.group:
        return False
    asked = {spec.data_vars, spec.coords}
    if saved.new:
        return asked == {None}
    if asked <= {None, "minimal"}:
        return True
    others = [variable for name, variable in saved.root.variables.items() if variable.dim_names != (name,)]
    return all(set(saved.joined) <= set(variable.dim_names) for variable in others)


def _joined(listed: Sequence[ListedFile[Any]], reader: InputReader, spec: ConcatSpec) -> ArchiveTree:
    settings = listed[0].tree.settings
    files = [file._replace(position=position) for _, position, file in without_indexes(listed, reader)]
    archive = join_files(files, spec, settings)
    return ArchiveTree(files[archive.order[0]].file, settings, archive)
