"""`save_index`."""

from __future__ import annotations

import contextlib
import errno
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ..errors import RefusedError
from ..formats.archive.joining import join
from ..formats.archive.opening import wished_scheme
from ..formats.archive.surveys import Scheme, Survey, Surveyor, choose_scheme
from ..formats.index.container import HEAD, NewerIndexError, is_index
from ..formats.index.reading import Index, IndexTree
from ..formats.index.references import file_record, is_recorded
from ..formats.index.writing import with_tables, write_index
from ..formats.trees import open_tree
from ..hints import Settings, resolve_hints
from ..manifest.tree import Tree
from ..read.joining import visit_all
from ..read.progress import Report, compute
from ..storage.expanding import expand
from ..storage.file import File
from ..storage.targets import Target, target_of

_FILES_A_TASK = 32
_TASKS_WISHED = 64


def save_index(
    paths: Any,
    path: Any,
    *,
    concat_dim: str | None = None,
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
        A glob or a list of paths or URLs. An index stands for its files, and brings the options below.
    path
        The index. If there is one already, only new and changed files are read.
    concat_dim, group, drop_variables
        As in `open_mfdataset`.
    progress
        `True` for a bar on stderr, or a callable that is given the files done and their total.
        By default there is a bar if stderr is a terminal.
    hints, storage_options
        As in `open_array`.
    """
    settings, options = resolve_hints(hints), storage_options or {}
    target, wished = target_of(path, settings, options), wished_scheme(group, drop_variables, concat_dim)
    old = _existing(target, path, settings, options)
    trees, inherited = _trees(paths, target, settings, options)
    if inherited and (group, drop_variables, concat_dim) == (None, None, None):
        wished = inherited
    files = [file_record(tree.file, target) for tree in trees]

    scheme = _scheme_of(old, wished)
    known = _unchanged(old, trees, files) if old and scheme else {}
    if not (scheme and known):
        scheme, known = choose_scheme(trees, wished), {}
    unread = [number for number in range(len(trees)) if number not in known]
    show = sys.stderr.isatty() if progress is None else progress
    known |= zip(unread, _survey_all([trees[number] for number in unread], scheme, show), strict=True)

    # A survey that comes back from a worker has a copy of its file.
    numbers = {id(each.entries): number for number, each in known.items()}

    def in_detail(brief: Survey) -> Survey:
        detailed = with_tables(
            Surveyor(scheme, thorough=True), trees[numbers[id(brief.entries)]], detailed=True
        )
        numbers[id(detailed.entries)] = numbers[id(brief.entries)]
        return detailed

    archive, surveys = join([known[number] for number in range(len(trees))], scheme, in_detail)
    with target.replacing() as temporary, target.explaining():
        write_index(temporary, archive, surveys, [files[numbers[id(each.entries)]] for each in surveys])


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


def _trees(
    paths: Any, target: Target, settings: Settings, options: Mapping[str, Any]
) -> tuple[list[Tree], Scheme | None]:
    """Return the Trees of the files, with those of an index in its place, and the scheme of any index."""
    items = paths if isinstance(paths, list | tuple) else [paths]
    if not items:
        raise ValueError(f"the list of files for {target.path!r} is empty")
    given = expand(items, "/", settings, options)
    # A glob may match the index that is being replaced.
    given = [file for file in given if not target.is_at(file.path)] or given
    trees: list[Tree] = []
    scheme = None
    for file in given:
        tree = open_tree(file, "/", settings, storage_options=options)
        if isinstance(tree, IndexTree):
            index, scheme = tree.index, tree.archive.scheme
            find: Callable[[Any], File] = partial(index.references.as_it_is, name="/")
            trees += map(index.open_tree, visit_all(find, index.files("/"), file.remote, settings))
        else:
            trees.append(tree)
    return trees, scheme


def _scheme_of(old: Index | None, wished: Scheme) -> Scheme | None:
    """Return how the old index joins its files, if that is as wished."""
    scheme = old and old.scheme("/")
    alike = scheme and (scheme.group, scheme.dropped) == (wished.group, wished.dropped)
    return (
        scheme
        if scheme and alike and scheme.dimension and wished.dimension in (None, scheme.dimension)
        else None
    )


def _unchanged(old: Index, trees: Sequence[Tree], files: Sequence[Any]) -> dict[int, Survey]:
    """Return the surveys that the old index has of these files. What is damaged in it is read again."""
    indexed = {record["path"]: (record, survey_of) for record, survey_of in old.surveys()}
    known = {}
    for number, (tree, now) in enumerate(zip(trees, files, strict=True)):
        record, survey_of = indexed.get(now["path"], (None, None))
        # A size alone does not show that a file is unchanged.
        if (
            record
            and survey_of
            and record.keys() & now.keys() > {"path", "size"}
            and is_recorded(tree.file, record)
        ):
            with contextlib.suppress(RefusedError):
                known[number] = survey_of(tree.file)
    return known


def _survey_all(trees: Sequence[Tree], scheme: Scheme, progress: bool | Report) -> list[Survey]:
    """Survey in batches, on the current scheduler."""
    name, remote = f"hslab-survey-{uuid.uuid4().hex}", any(tree.file.remote for tree in trees[:1])
    size = _FILES_A_TASK if remote else min(max(len(trees) // _TASKS_WISHED, 1), _FILES_A_TASK)
    batches = {(name, start): list(trees[start : start + size]) for start in range(0, len(trees), size)}
    graph = {key: (partial(_survey_batch, batch, scheme),) for key, batch in batches.items()}
    results = compute(graph, {key: len(batch) for key, batch in batches.items()}, progress, "files")
    return [each for surveys in results for each in surveys]


def _survey_batch(trees: list[Tree], scheme: Scheme) -> list[Survey]:
    return visit_all(
        partial(with_tables, Surveyor(scheme, thorough=True)), trees, trees[0].file.remote, trees[0].settings
    )
