"""`save_index`."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from msgspec.structs import replace

from ..archive.arranging import ConcatSpec
from ..archive.joining import join_files
from ..archive.labels import digest_of
from ..archive.metadata import RELIED_ON, FileMetadata, MetadataReader
from ..archive.tree import Archive
from ..errors import RefusedError
from ..hints import Settings, resolve_hints
from ..index.checksums import head_crc, metadata_crc
from ..index.container import HEAD, NewerIndexError, is_index
from ..index.reading import Index, IndexTree
from ..index.records import FileRecord
from ..index.references import file_records, has_its_time
from ..index.writing import with_tables, write_index
from ..locating import open_tree
from ..manifest.mosaic import everything
from ..manifest.tree import Tree
from ..read.progress import Report, compute
from ..read.sources import read
from ..storage.expanding import expand
from ..storage.globs import WILDCARD
from ..storage.targets import Target, target_of
from ..storage.threads import fan_out
from .archives import as_lists, spec_for, visit_archive, without_indexes

# A file's metadata, and the checksums of its head and of its metadata's bytes.
_Scanned: TypeAlias = tuple[FileMetadata, int | None, int | None]
_FILES_A_TASK = 32
_TASKS_WISHED = 64


def save_index(
    paths: Any,
    path: Any,
    *,
    concat_dim: Any = None,
    combine: str | None = None,
    compat: str | None = None,
    join: str | None = None,
    group: str | None = None,
    drop_variables: str | Iterable[str] | None = None,
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Save an index of many files, which then opens as one file does. It appears whole or not at all.

    Parameters
    ----------
    paths
        A glob, or lists of paths or URLs. An index stands for its files, and brings the options below.
    path
        The index. If there is one already, only new and changed files are read.
    concat_dim, combine, group, drop_variables
        As in `open_mfdataset`.
    compat, join
        With `"override"`, the first file's variables or coordinates stand for those that others repeat.
    progress
        `True` for a bar on stderr, or a callable that is given the files done and their total.
        By default there is a bar if stderr is a terminal.
    hints, storage_options
        As in `open_array`.

    Examples
    --------
    >>> for day in 1, 2:
    ...     xr.Dataset({"sst": ("day", [280.0 + day])}, {"day": [day]}).to_netcdf(f"sst-{day}.nc")
    >>> hs.save_index("sst-*.nc", "all.hslab")
    >>> hs.open_array("all.hslab", "sst").read()
    array([281., 282.])
    """
    if join not in (None, "exact", "override"):
        raise ValueError(
            f'an index holds no reindexed variable, so join is "exact" or "override", not {join!r}'
        )
    settings, options = resolve_hints(hints), storage_options or {}
    spec = ConcatSpec.of(concat_dim, group, drop_variables, combine, compat, join)
    target = target_of(path, settings, options)
    old = _existing(target, path, settings, options)
    paths = as_lists(paths)
    listed = visit_archive(paths, lambda tree: None, settings, options)
    if _only_matched(paths, target):  # a glob may match the index that is being replaced
        listed = [
            file
            for file in listed
            if not (isinstance(file.tree, IndexTree) and target.is_at(file.tree.file.path))
        ] or listed
    spec = spec_for(listed, spec)
    trees, positions, _ = zip(*without_indexes(listed, lambda tree: None), strict=True)
    records = file_records([tree.file for tree in trees], target)

    scanned = _unchanged(old, trees, records, spec) if old else {}
    unread = [number for number in range(len(trees)) if number not in scanned]
    show = sys.stderr.isatty() if progress is None else progress
    scanned |= zip(unread, _scan_all([trees[number] for number in unread], spec, show), strict=True)

    reader, files = MetadataReader(spec), [scanned[n][0] for n in range(len(trees))]
    archive = join_files(files, positions, spec, lambda number: reader.all_attributes(trees[number]))
    if spec.compare:
        _compare_repeats(archive, files, settings)
    for number, (_, head, whole) in scanned.items():
        position = positions[number] if spec.nested else ()
        records[number] = replace(records[number], position=position, head_crc=head, metadata_crc=whole)
    with target.replacing() as temporary, target.explaining():
        write_index(temporary, archive, files, records)


def _only_matched(paths: Any, target: Target) -> bool:
    """Tell whether there is a glob among the paths, and the index is not given by its own name."""
    items = paths if isinstance(paths, list) else [paths]
    names = [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike)]
    plain = [name for name in names if not WILDCARD.search(name)]
    return plain != names and posixpath.basename(target.path) not in map(posixpath.basename, plain)


def _existing(target: Target, path: Any, settings: Settings, options: Mapping[str, Any]) -> Index | None:
    """Return the index that is to be replaced, unless it is damaged. Nothing else may be replaced."""
    if target.version() is None:
        return None
    (file,) = expand([path], "/", settings, options)
    if not is_index(file.head(HEAD, "/", settings)):
        raise target.error(errno.EEXIST, "the file is not an index, so it is not replaced")
    try:
        tree = open_tree(file, "/", settings, storage_options=options)
    except NewerIndexError:
        raise
    except RefusedError:
        return None
    return tree.index if isinstance(tree, IndexTree) else None


def _unchanged(
    old: Index, trees: Sequence[Tree], records: Sequence[FileRecord], spec: ConcatSpec
) -> dict[int, _Scanned]:
    """Return what the old index has of these files. What is damaged in it is read again."""
    saved, known = old.spec("/"), dict[int, _Scanned]()
    if (saved.group, saved.dropped) != (spec.group, spec.dropped) or not set(spec.dimensions) <= {
        *saved.dimensions,
        *old.tree("/").archive.joined,
    }:
        return {}
    indexed = {record.path: (number, record) for number, record in enumerate(old.files("/"))}
    for number, (file, now) in enumerate(zip((tree.file for tree in trees), records, strict=True)):
        place, record = indexed.get(now.path, (0, None))
        if not record or record.head_crc is None or not has_its_time(file, record):
            continue
        # The head alone does not show that a file is unchanged.
        comparable = (
            (now.mtime_ns and record.mtime_ns)
            or (now.etag and record.etag)
            or (now.last_modified and record.last_modified)
        )
        with contextlib.suppress(RefusedError):
            if comparable and old.references.is_recorded(file, record, "/", old.checksum_of(place)):
                known[number] = old.metadata(place, file), record.head_crc, record.metadata_crc
    return known


def _scan_all(trees: Sequence[Tree], spec: ConcatSpec, progress: bool | Report) -> list[_Scanned]:
    """Scan in batches, on the current scheduler."""
    name, remote = f"hslab-scan-{uuid.uuid4().hex}", any(tree.file.remote for tree in trees[:1])
    size = _FILES_A_TASK if remote else min(max(len(trees) // _TASKS_WISHED, 1), _FILES_A_TASK)
    batches = {(name, start): list(trees[start : start + size]) for start in range(0, len(trees), size)}
    graph = {key: (partial(_scan_batch, batch, spec),) for key, batch in batches.items()}
    results = compute(graph, {key: len(batch) for key, batch in batches.items()}, progress, "files")
    return [each for batch in results for each in batch]


def _scan_batch(trees: list[Tree], spec: ConcatSpec) -> list[_Scanned]:
    reader, settings = MetadataReader(spec), trees[0].settings

    def scan(tree: Tree) -> _Scanned:
        metadata = with_tables(reader(tree), settings)
        whole = None if tree.file.remote else metadata_crc(metadata, settings)
        return metadata, head_crc(tree.file, "/", settings), whole

    return fan_out(scan, trees, settings.concurrency)


def _compare_repeats(archive: Archive, files: Sequence[FileMetadata], settings: Settings) -> None:
    """Make sure now that what several files repeat is the same. Digests spare an update the old files."""
    repeated: dict[int, list[str]] = {}
    for name, variable in archive.variables.items():
        for number in (each for first, others in variable.repeats.items() for each in (first, *others)):
            repeated.setdefault(number, []).append(name)

    def add_digests(number: int) -> None:
        parts = files[number].parts
        for name in (name for name in repeated[number] if not parts[name].digest):
            source, attributes = parts[name].source, parts[name].attributes
            values = read(source, everything(source.shape), settings)
            parts[name] = parts[name]._replace(digest=digest_of(values, [*map(attributes.get, RELIED_ON)]))

    fan_out(add_digests, repeated, settings.concurrency)
    for name, variable in archive.variables.items():
        digests = {number: file.parts[name].digest for number, file in enumerate(files) if name in file.parts}
        for first, others in variable.repeats.items():
            if unlike := {digests[number]: number for number in others if digests[number] != digests[first]}:
                source = variable.compared(first, list(unlike.values()))
                read(source, everything(source.shape), settings)
