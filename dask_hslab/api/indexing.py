"""`save_index`."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import posixpath
import sys
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from ..archive.forms import RELIED_ON
from ..archive.inputs import InputReader
from ..archive.joining import join_files
from ..archive.labels import content_of
from ..archive.parts import attribute_key
from ..archive.spec import ConcatSpec
from ..archive.tree import Archive
from ..cf.refusals import JoinError
from ..errors import RefusedError, near_matches
from ..hints import Settings, resolve_hints
from ..index.container import HEAD, NewerIndexError, is_index
from ..index.reading import Index, IndexTree
from ..index.records import FileRecord
from ..index.references import file_records, has_its_time
from ..index.scanning import ScannedFile, scan
from ..index.writing import write_index
from ..locating import open_tree
from ..manifest.model import Variable
from ..manifest.mosaic import everything
from ..manifest.tree import Tree
from ..read.progress import Report, compute
from ..read.sources import read
from ..storage.expanding import expand
from ..storage.globs import WILDCARD
from ..storage.targets import Target, target_of
from ..storage.threads import fan_out
from .archives import ListedFile, as_lists, spec_for, visit_archive, without_indexes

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

    The files are read on the current dask scheduler, and variables that several of them repeat are compared
    at once. There is no `preprocess`: select and rename after opening the index.

    Parameters
    ----------
    paths : glob, or lists of paths or URLs
        The files. An index among them stands for its own files, and brings the options below.
    path : path or URL
        The index. If there is one already, only new and changed files are read. A file that is not an index
        is never replaced.
    concat_dim, combine, group, drop_variables
        As in `open_mfdataset`.
    compat : str, optional
        With `"override"`, the first file's variables stand for those that others repeat.
    join : {"exact", "override"}, optional
        With `"override"`, the first file's coordinates stand for those that others repeat.
    progress : bool or callable, optional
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
    compat = "override" if compat == "override" else None  # an index merges no values
    spec = ConcatSpec.of(concat_dim, group, drop_variables, combine, compat, join)
    try:
        index_files(paths, path, spec, progress, hints, storage_options)
    except JoinError as error:
        error.ways_out = tuple(way for way in error.ways_out if way.options.get("join") != "outer")
        raise error.advising({"concat_dim", "combine", "compat", "join", "drop_variables"}) from None


def index_files(
    paths: Any,
    path: Any,
    spec: ConcatSpec,
    progress: bool | Report | None = None,
    hints: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    checks_dropped: bool = False,
) -> None:
    """Do what `save_index` does. With `checks_dropped`, dropping a variable that no file has is an error."""
    settings = resolve_hints(hints)
    options = storage_options or {}
    target = target_of(path, settings, options)
    version = target.version()
    old = None
    if version is not None:
        old = _existing(target, path, settings, options)
    listed = _listed(as_lists(paths), target, spec, settings, options)
    asked = spec
    spec = spec_for(listed, asked)
    trees, positions, _ = zip(*without_indexes(listed, lambda tree: None), strict=True)
    if checks_dropped:
        typed = _variables_named(asked.dropped, spec.group, trees)
        spec = spec._replace(dropped=spec.dropped - asked.dropped | typed)
    records = file_records([tree.file for tree in trees], target)

    scanned = _unchanged(old, trees, records, spec) if old else {}
    unread = [number for number in range(len(trees)) if number not in scanned]
    show = sys.stderr.isatty() if progress is None else progress
    while True:
        scanned |= zip(unread, _scan_all([trees[number] for number in unread], spec, show), strict=True)
        files = [scanned[number] for number in range(len(trees))]
        inputs = [file.input._replace(position=place) for file, place in zip(files, positions, strict=True)]
        archive = join_files(inputs, spec, settings)
        unread = _incomplete_owners(archive, files, spec)
        if not unread:
            break
        show = False

    _compare_repeats(archive, files, settings)
    for number, file in enumerate(files):
        position = positions[number] if spec.nested else ()
        records[number] = replace(
            records[number], position=position, head_crc=file.head_crc, metadata_crc=file.metadata_crc
        )
    with target.replacing(expected=version) as temporary, target.explaining():
        write_index(temporary, archive, files, records)


def _incomplete_owners(archive: Archive, files: Sequence[ScannedFile], spec: ConcatSpec) -> list[int]:
    """Return the files to read after all: the old index has all attributes only of those that came first."""
    owners = {"": archive.order[0]}
    for name, recipe in archive.recipes.items():
        owners[name] = recipe.owner
    numbers = set()
    for name, number in owners.items():
        if name not in files[number].complete and name not in spec.labels:
            numbers.add(number)
    return sorted(numbers)


def _listed(
    paths: Any, target: Target, spec: ConcatSpec, settings: Settings, options: Mapping[str, Any]
) -> list[ListedFile[None]]:
    """Return the files and the indexes that `paths` stand for. A glob may match the one to be replaced."""
    listed = visit_archive(paths, lambda tree: None, settings, options, as_xarray_lists=spec.as_xarray_lists)
    if not _only_matched(paths, target):
        return listed
    others = [
        file
        for file in listed
        if not (isinstance(file.tree, IndexTree) and target.is_at(file.tree.file.path))
    ]
    return others or listed


def _variables_named(typed: Collection[str], group: str, trees: Sequence[Tree]) -> frozenset[str]:
    """Return the variables of a group that are typed as "sst", "ocean/sst" or "/ocean/sst"."""
    if not typed:
        return frozenset()
    names: dict[str, None] = {}
    found = {}
    for tree in trees:
        names |= dict.fromkeys(tree.netcdf_group(group).members)
        for given in typed:
            name = posixpath.basename(given.rstrip("/"))
            if name in names and posixpath.join(group, name).endswith("/" + given.strip("/")):
                found[given] = name
        if found.keys() == set(typed):
            return frozenset(found.values())
    unknown = min(set(typed) - found.keys())
    raise ValueError(
        f"{trees[0].file.path!r}: there is no variable {unknown!r} to drop{near_matches(unknown, names)}"
    )


def _only_matched(paths: Any, target: Target) -> bool:
    """Tell whether there is a glob among the paths, and the index is not given by its own name."""
    items = paths if isinstance(paths, list) else [paths]
    names = [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike)]
    plain = [name for name in names if not WILDCARD.search(name)]
    return plain != names and posixpath.basename(target.path) not in map(posixpath.basename, plain)


def _existing(target: Target, path: Any, settings: Settings, options: Mapping[str, Any]) -> Index | None:
    """Return the index that is to be replaced, unless it is damaged. Nothing else may be replaced."""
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
) -> dict[int, ScannedFile]:
    """Return what the old index has of these files. What is damaged in it is read again."""
    saved = old.spec("/")
    description = old.container.description("/")
    if (saved.group, saved.dropped) != (spec.group, spec.dropped) or not description.projections:
        return {}
    if not set(spec.dimensions) <= {*saved.dimensions, *description.joined}:
        return {}
    places = {record.path: place for place, record in enumerate(description.files)}
    known = {}
    for number, (tree, now) in enumerate(zip(trees, records, strict=True)):
        place = places.get(now.path)
        if place is None:
            continue
        record = description.files[place]
        # The head alone does not show that a file is unchanged.
        comparable = (
            (now.mtime_ns and record.mtime_ns)
            or (now.etag and record.etag)
            or (now.last_modified and record.last_modified)
        )
        if not (comparable and has_its_time(tree.file, record)):
            continue
        with contextlib.suppress(RefusedError):
            checksum = partial(old.metadata_crc, place)
            describes = partial(old.describes, place)
            if old.references.is_recorded(tree.file, record, "/", checksum, describes):
                known[number] = old.scanned(place, tree.file)
    return known


def _scan_all(trees: Sequence[Tree], spec: ConcatSpec, progress: bool | Report) -> list[ScannedFile]:
    """Scan in batches, on the current scheduler."""
    name = f"hslab-scan-{uuid.uuid4().hex}"
    size = _FILES_A_TASK
    if trees and not trees[0].file.remote:
        size = min(max(len(trees) // _TASKS_WISHED, 1), _FILES_A_TASK)
    batches = {(name, start): list(trees[start : start + size]) for start in range(0, len(trees), size)}
    graph = {key: (partial(_scan_batch, batch, spec),) for key, batch in batches.items()}
    weights = {key: len(batch) for key, batch in batches.items()}
    results = compute(graph, weights, progress, "files")
    return [file for batch in results for file in batch]


def _scan_batch(trees: list[Tree], spec: ConcatSpec) -> list[ScannedFile]:
    reader = InputReader(spec)
    settings = trees[0].settings
    return fan_out(lambda tree: scan(reader(tree), settings), trees, settings.concurrency)


def _digest(part: Variable, settings: Settings) -> str:
    """Return a digest of a variable's stored values, and of the attributes that say what they mean."""
    values = read(part.source, everything(part.source.shape), settings)
    attributes = sorted(map(ascii, attribute_key(part.attrs, RELIED_ON)))
    context = ascii((values.shape, values.dtype.str, attributes))
    return hashlib.sha256(context.encode() + content_of(values)).hexdigest()[:32]


def _compare_repeats(archive: Archive, files: Sequence[ScannedFile], settings: Settings) -> None:
    """Make sure now that what several files repeat is the same. Digests spare an update the old files."""
    tiled = {name: recipe.tiles for name, recipe in archive.recipes.items() if recipe.tiles}
    undigested = defaultdict(list)
    for name, tiles in tiled.items():
        for first, others in tiles.repeats.items():
            for number in first, *others:
                if name not in files[number].digests:
                    undigested[number].append(name)

    def add_digests(number: int) -> None:
        for name in undigested[number]:
            files[number].digests[name] = _digest(archive.recipes[name].parts[number], settings)

    fan_out(add_digests, undigested, settings.concurrency)
    for name, tiles in tiled.items():
        if not tiles.repeats:
            continue
        for tile, first in enumerate(tiles.tiling.files.tolist()):
            # One file for each digest that differs from the first's. Reading compares their values.
            unlike = {files[number].digests[name]: number for number in tiles.repeats.get(first, ())}
            unlike.pop(files[first].digests.get(name, ""), None)
            if unlike:
                source = tiles.compared(archive.recipes[name].form, tile, list(unlike.values()))
                read(source, everything(source.shape), settings)
