"""From a user's `paths` to the files of an archive, and to its Tree."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from ..archive.arranging import ConcatSpec
from ..archive.joining import join_files
from ..archive.metadata import MetadataReader
from ..archive.tree import ArchiveTree
from ..errors import message_of, warn
from ..hints import Settings
from ..index.reading import IndexTree
from ..index.records import FileRecord
from ..locating import visit_files
from ..manifest.tree import Location, Tree
from ..parsers.libhdf5.held import is_handle
from ..storage.threads import fan_out

_T = TypeVar("_T")
_Reader = TypeVar("_Reader", bound=Callable[[Tree], Any])


class Listed(NamedTuple, Generic[_T]):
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
) -> list[Listed[_T | None]]:
    """Visit each file of nested lists of paths and globs. An index is listed, but not visited."""
    if errors not in ("raise", "warn", "ignore"):
        raise ValueError(f'errors is "raise", "warn" or "ignore", not {errors!r}')

    def attempt(function: Callable[[Any], list[Any]], argument: Any) -> list[Any]:
        try:
            return function(argument)
        except (KeyError, OSError, ValueError) as error:
            if errors == "raise":
                raise
            if errors == "warn":
                warn(f"Could not open {message_of(error)}. Ignoring.")
            return []

    def in_file(location: Location) -> list[tuple[Tree, _T | None]]:
        return [(location.tree, None if isinstance(location.tree, IndexTree) else visit(location.tree))]

    def in_files(items: list[Any]) -> list[list[tuple[Tree, _T | None]]]:
        return visit_files(items, "/", settings, storage_options, lambda each: attempt(in_file, each))

    def in_row(items: list[Any]) -> list[tuple[Tree, _T | None]]:
        batches = [items] if errors == "raise" else [[item] for item in items]
        found = fan_out(partial(attempt, in_files), batches, settings.concurrency)
        return [file for batch in found for each in batch for file in each]

    rows = dict(_rows(as_lists(paths), ()))
    listed = [
        Listed(tree, (*prefix, place), result)
        for prefix, row in zip(rows, fan_out(in_row, rows.values(), settings.concurrency), strict=True)
        for place, (tree, result) in enumerate(row)
    ]
    if not listed:
        raise OSError("no files to open")
    return listed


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
    return list(map(as_lists, paths)) if isinstance(paths, Iterable) and not is_file else paths


def without_indexes(listed: Sequence[Listed[Any]], visit: Callable[[Tree], _T]) -> list[Listed[_T]]:
    """Put the files of each index in its place, and visit them, but for any that are listed beside it."""
    saved = {
        n: _files_of(each.tree, visit) for n, each in enumerate(listed) if isinstance(each.tree, IndexTree)
    }
    if not saved or len(listed) == 1:
        return saved.get(0) or list(listed)
    beside = {os.path.realpath(each.tree.file.path) for each in listed}
    rows: dict[tuple[int, ...], list[tuple[Tree, _T]]] = {}
    for number, each in enumerate(listed):
        files = [
            file for file in saved.get(number, ()) if os.path.realpath(file.tree.file.path) not in beside
        ]
        row = rows.setdefault(each.position[:-1], [])
        row += [(file.tree, file.result) for file in (files if number in saved else [each])]
    return [
        Listed(tree, (*prefix, place), result)
        for prefix, row in rows.items()
        for place, (tree, result) in enumerate(row)
    ]


def _files_of(saved: IndexTree, visit: Callable[[Tree], _T]) -> list[Listed[_T]]:
    def visit_file(record: FileRecord) -> Listed[_T]:
        tree = saved.index.open_tree(saved.index.references.as_it_is(record, "/"))
        return Listed(tree, record.position, visit(tree))

    files = fan_out(visit_file, saved.index.files("/"), saved.settings.concurrency)
    return [file._replace(position=file.position or (place,)) for place, file in enumerate(files)]


def spec_for(listed: Sequence[Listed[Any]], given: ConcatSpec) -> ConcatSpec:
    """An index brings its options, and those that were given are added to them."""
    saved = next((file.tree.archive.spec for file in listed if isinstance(file.tree, IndexTree)), given)
    joining = given if given.dimensions else saved
    return joining._replace(
        group=saved.group if given.group == "/" else given.group,
        dropped=saved.dropped | given.dropped,
        compare=saved.compare and given.compare,
        align=saved.align and given.align,
    )


def visit_with_spec(
    paths: Any, spec: ConcatSpec, reader_for: Callable[[ConcatSpec], _Reader], *reading: Any
) -> tuple[list[Listed[Any]], ConcatSpec, _Reader]:
    """Like `visit_archive`, with a reader that suits the options of any index. Also return both of those."""
    listed = visit_archive(paths, reader := reader_for(spec), *reading)
    full = spec_for(listed, spec)
    if (full.group, full.dropped, full.dimensions) != (spec.group, spec.dropped, spec.dimensions):
        reader = reader_for(full)
        listed = visit_archive(paths, reader, *reading) if listed[1:] else listed
    return listed, full, reader


def open_archive(
    paths: Any,
    spec: ConcatSpec,
    settings: Settings,
    storage_options: Mapping[str, Any] | None,
    errors: str = "raise",
) -> ArchiveTree:
    """Join files, one index, or indexes and files. A lone index keeps the variables that `spec` drops."""
    listed, spec, reader = visit_with_spec(paths, spec, MetadataReader, settings, storage_options, errors)
    if isinstance(saved := listed[0].tree, IndexTree) and len(listed) == 1:
        own = saved.archive.spec
        if spec.dimensions in (own.dimensions, saved.archive.joined) and spec.group == own.group:
            return saved
    return _joined(listed, reader, spec)


def join_trees(trees: Sequence[Tree], spec: ConcatSpec) -> ArchiveTree:
    """Like `open_archive`, for a list of files that have been found."""
    reader = MetadataReader(spec)
    files = fan_out(
        lambda tree: None if isinstance(tree, IndexTree) else reader(tree),
        trees,
        trees[0].settings.concurrency,
    )
    return _joined([Listed(tree, (n,), files[n]) for n, tree in enumerate(trees)], reader, spec)


def _joined(listed: Sequence[Listed[Any]], reader: MetadataReader, spec: ConcatSpec) -> ArchiveTree:
    trees, positions, files = zip(*without_indexes(listed, reader), strict=True)
    archive = join_files(files, positions, spec, lambda number: reader.all_attributes(trees[number]))
    return ArchiveTree(trees[archive.order[0]].file, trees[0].settings, archive)
