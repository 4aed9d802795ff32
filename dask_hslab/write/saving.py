"""Running a write, at once or as a lazy object: tasks encode, and one writer for each file stores."""

from __future__ import annotations

import os
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from dask.base import is_dask_collection
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from ..errors import NotHDF5Error
from ..read.progress import Report, deliver, reporting
from ..read.threads import core_count
from ..read.view import View
from ..storage.targets import Target
from ..storage.threads import fan_out
from .layouts import Layout
from .outputs import Output
from .pieces import Content, encoding_tasks
from .rechunking import Tasks, with_layer
from .spill import BlockRef, Pieces, SpillStore


class FilePlan(NamedTuple):
    """One file: where it goes, how it is prepared, and what fills it."""

    output: Output
    layout: Layout
    contents: Sequence[Content]


class _LazyWrite(Delayed):
    """Optimized together with dask arrays, so that computing both reads their common blocks once."""

    __slots__ = ()

    @property
    def __dask_optimize__(self) -> Any:
        from dask.array import optimize

        return optimize


def save(
    plan: FilePlan,
    compute: bool,
    progress: bool | Report | None,
    shards: Sequence[FilePlan] = (),
) -> Delayed | None:
    """Write a file, after the `shards` that it refers to."""
    if not (callable(progress) or progress in (None, True, False)):
        raise TypeError(f"progress is None, True, False or a callable, not {progress!r}")
    if progress and not compute:
        raise ValueError("with compute=False nothing is computed, so there is no progress to show")
    last_key = None if compute else f"hslab-write-{uuid.uuid4().hex}"
    store = SpillStore(plan.output.target, last_key)
    main, *others = (_File(store, each.output, each.layout) for each in (plan, *shards))
    own = _tasks(plan, store)
    building = [_shard_tasks(file, _tasks(shard, store)) for file, shard in zip(others, shards, strict=True)]
    graph = HighLevelGraph.merge(own.graph, *(tasks.graph for tasks in building))
    shard_keys = [key for tasks in building for key in tasks.weights]
    finish = partial(_finish, main, others)
    if last_key:
        last = (partial(_finish_lazily, store, finish), list(own.weights), shard_keys)
        return _LazyWrite(last_key, _with_task(graph, last_key, last, [*own.weights, *shard_keys]))  # type: ignore[no-untyped-call]

    weights = own.weights | {key: size for tasks in building for key, size in tasks.weights.items()}
    arrays: list[Any] = [array for each in (plan, *shards) for content in each.contents for array in content]
    lazy = list(filter(is_dask_collection, arrays))
    graph = lazy[0].__dask_optimize__(graph, list(weights)) if lazy else graph
    # Sending arrays from this process to others would take longer than compressing them here.
    scheduler = None if lazy or any(isinstance(array, View) for array in arrays) else "threads"
    with (
        naming(plan.output.target),
        reporting(sys.stderr.isatty() if progress is None else progress, "bytes") as report,
        store.keeping_folder(),
    ):
        run = partial(deliver, graph, weights, report, scheduler=scheduler)
        if shards or plan.output.adds():
            results: dict[Any, Any] = {}
            run(results.__setitem__)
            finish([results[key] for key in own.weights], [results[key] for key in shard_keys])
        else:
            with main.written_directly():
                run(main.receive)
    return None


def _tasks(plan: FilePlan, store: SpillStore) -> Tasks:
    filled = [content for content in plan.contents if 0 not in content.array.shape]
    each = [encoding_tasks(content, store, plan.output.settings) for content in filled]
    weights = {key: size for tasks in each for key, size in tasks.weights.items()}
    return Tasks(HighLevelGraph.merge(*(tasks.graph for tasks in each)), weights)


def _shard_tasks(file: _File, tasks: Tasks) -> Tasks:
    key, refs = f"hslab-shard-{uuid.uuid4().hex}", list(tasks.weights)
    graph = _with_task(tasks.graph, key, (file.build_if_shared, refs), refs)
    return Tasks(graph, {key: sum(tasks.weights.values())})


def _with_task(graph: HighLevelGraph, key: str, task: Any, inputs: Sequence[Any]) -> HighLevelGraph:
    layers = {name if isinstance(name, str) else name[0] for name in inputs}
    return with_layer(graph, key, {key: task}, layers)


@dataclass(frozen=True, eq=False)
class _File:
    """What the tasks need of a plan."""

    store: SpillStore
    output: Output
    layout: Layout

    @contextmanager
    def written_directly(self) -> Iterator[None]:
        """Let the tasks of this process store their own pieces."""
        with (
            self.output.rewriting(self.store.folder()) as path,
            self.output.writer_of(path, self.layout) as self.store.writer,
        ):
            yield

    def receive(self, key: Any, ref: BlockRef) -> None:
        """Store the piece of a task in another process."""
        if ref is not None:
            with self.output.target.explaining():
                self.store.put(self.store.get(ref))
                self.store.discard(ref)

    def build_if_shared(self, refs: list[BlockRef]) -> str | list[BlockRef]:
        """Write a shard to the shared folder, and return its path. Without a folder, leave it for later."""
        if (folder := self.store.folder()) is None:
            return refs
        target = self.output.target
        with self.store.target.explaining():
            target.create(path := target.temporary_path(folder))
            with self.output.writer_of(path, self.layout) as writer:
                writer.put_all(Pieces(self.store, refs))
        return path

    def publish(self, built: str | list[BlockRef]) -> None:
        if isinstance(built, str):
            self.output.target.publish(built)
        else:
            self.output.write(self.layout, Pieces(self.store, built), self.store.folder(create=False))


def _finish(main: _File, shards: list[_File], refs: list[BlockRef], built: list[Any]) -> None:
    """Shards have names of their own, so the old file and its shards are whole until it is replaced."""
    if not shards:
        main.publish(refs)
        return
    target, names = main.output.target, {shard.output.target.name for shard in shards}
    old: set[str] = set()
    with suppress(OSError, ValueError):  # a file that cannot be read keeps what it may refer to
        if main.output.mode == "w" and not target.has_twin():
            old = _shards_of(main.output)
    try:
        fan_out(lambda n: shards[n].publish(built[n]), range(len(shards)), core_count(), core_count() - 1)
        main.publish(refs)
    except BaseException:
        with suppress(OSError, ValueError):
            _remove(target, names - _shards_of(main.output))  # this task may have run before
        raise
    with suppress(OSError):
        _remove(target, old - names)


def _shards_of(output: Output) -> set[str]:
    """Return the names of the shards that the file refers to now, and that were written for it."""
    stem, suffix = map(re.escape, os.path.splitext(output.target.name))
    ours = re.compile(rf"{stem}\.shard-[0-9a-f]{{8}}-\d+{suffix}")
    present = Output(output.target, "a", replace(output.settings, locking=False))
    with suppress(NotHDF5Error), present.dry_run() as writer:
        return set(filter(ours.fullmatch, writer.virtual_sources()))
    return set()


def _remove(target: Target, siblings: set[str]) -> None:
    for name in siblings:
        target.sibling(name).remove()


def _finish_lazily(store: SpillStore, finish: Any, refs: list[BlockRef], built: list[Any]) -> None:
    with naming(store.target), store.keeping_folder():
        finish(refs, built)


@contextmanager
def naming(target: Target) -> Iterator[None]:
    """Add the file to an error that does not name it, such as that of a user's task."""
    try:
        yield
    except BaseException as error:
        if target.path not in str(error):
            error.add_note(f"This stopped the writing of {target.path!r}.")
        raise
