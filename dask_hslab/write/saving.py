"""Running a write, at once or as a lazy object: tasks encode, and one writer for each file stores."""

from __future__ import annotations

import copy
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from ..manifest.types import is_text
from ..read.progress import Report, deliver, reporting
from ..read.threads import core_count
from ..read.view import View
from ..storage.targets import Target
from ..storage.threads import fan_out
from .layouts import Layout
from .netcdf3 import NetCDF3Layout, NetCDF3Writer
from .outputs import Output
from .pieces import Content, encoding_tasks, pieces_if_few, weight_of
from .rechunking import Tasks, with_layer
from .shard_files import replacing_shards
from .spill import BlockRef, Pieces, PieceWriter, Spilled, SpillStore


class FilePlan(NamedTuple):
    """One file: where it goes, how it is prepared, and what fills it."""

    output: Output
    layout: Layout | NetCDF3Layout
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
    if not compute:
        plan, shards = _as_of_now(plan), [_as_of_now(shard) for shard in shards]
    last_key = None if compute else f"hslab-write-{uuid.uuid4().hex}"
    store = SpillStore(plan.output.target, last_key)
    main, *others = (_FileInProgress(store, file.output, file.layout) for file in (plan, *shards))
    if progress is None:
        progress = sys.stderr.isatty()
    if compute and not shards and _saved_without_tasks(main, plan.contents, progress):
        return None
    own = _tasks(plan, store)
    building = [_shard_tasks(file, _tasks(shard, store)) for file, shard in zip(others, shards, strict=True)]
    graph = HighLevelGraph.merge(own.graph, *(tasks.graph for tasks in building))
    shard_keys = [key for tasks in building for key in tasks.weights]
    finish = partial(_finish, main, others)
    if last_key:
        last = (partial(_finish_lazily, store, finish), list(own.weights), shard_keys)
        return _LazyWrite(last_key, _with_task(graph, last_key, last, [*own.weights, *shard_keys]))  # type: ignore[no-untyped-call]

    weights = own.weights | {key: size for tasks in building for key, size in tasks.weights.items()}
    arrays: list[Any] = [content.array for file in (plan, *shards) for content in file.contents]
    lazy = list(filter(is_dask_collection, arrays))
    graph = lazy[0].__dask_optimize__(graph, list(weights)) if lazy else graph
    scheduler = None
    if not lazy and not any(isinstance(array, View) for array in arrays):
        # Sending arrays from this process to others would take longer than compressing them here.
        scheduler = "threads" if len(weights) > 1 else "sync"
    with (
        naming(plan.output.target),
        reporting(progress, "bytes") as report,
        store.keeping_folder(),
    ):
        run = partial(deliver, graph, weights, report, scheduler=scheduler)
        if shards or (plan.output.adds() and isinstance(plan.layout, Layout)):
            results: dict[Any, Any] = {}
            run(results.__setitem__)
            finish([results[key] for key in own.weights], [results[key] for key in shard_keys])
        else:
            with main.written_directly():
                run(main.receive)
    return None


def _saved_without_tasks(file: _FileInProgress, contents: Sequence[Content], progress: bool | Report) -> bool:
    """Write a few small arrays in this thread. A scheduler and a spool would add much to so small a job."""
    with naming(file.output.target):
        pieces = pieces_if_few(contents, file.output.settings)
        if pieces is None:
            return False
        total = weight_of(contents)
        with reporting(progress, "bytes") as report:
            for done in sorted({0, total}):
                report(done, total)
            file.publish([Spilled(pieces)])
    return True


def _as_of_now(plan: FilePlan) -> FilePlan:
    """Return a plan with its own copies of NumPy's arrays, which the caller may change before it is run."""
    contents = []
    for content in plan.contents:
        array = content.array
        if isinstance(array, np.ndarray):
            has_rows = array.dtype.hasobject and not is_text(content.destination.dtype)
            array = copy.deepcopy(array) if has_rows else array.copy()
        contents.append(content._replace(array=array))
    return plan._replace(contents=contents)


def _tasks(plan: FilePlan, store: SpillStore) -> Tasks:
    return encoding_tasks(plan.contents, store, plan.output.settings)


def _shard_tasks(file: _FileInProgress, tasks: Tasks) -> Tasks:
    key, refs = f"hslab-shard-{uuid.uuid4().hex}", list(tasks.weights)
    graph = _with_task(tasks.graph, key, (file.build_if_shared, refs), refs)
    return Tasks(graph, {key: sum(tasks.weights.values())})


def _with_task(graph: HighLevelGraph, key: str, task: Any, inputs: Sequence[Any]) -> HighLevelGraph:
    layers = {name if isinstance(name, str) else name[0] for name in inputs}
    return with_layer(graph, key, {key: task}, layers)


@dataclass(frozen=True, eq=False)
class _FileInProgress:
    """What the tasks need of a plan."""

    store: SpillStore
    output: Output
    layout: Layout | NetCDF3Layout

    @contextmanager
    def _writer_of(self, temporary: str) -> Iterator[PieceWriter]:
        if isinstance(self.layout, Layout):
            with self.output.writer_of(temporary, self.layout) as writer:
                yield writer
            return
        with open(temporary, "r+b", buffering=0) as file:
            with self.output.target.explaining():
                plain = NetCDF3Writer(file.fileno(), self.layout)
            with closing(plain):
                yield plain

    @contextmanager
    def written_directly(self) -> Iterator[None]:
        """Let the tasks of this process store their own pieces."""
        with (
            self.output.rewriting(self.store.folder()) as path,
            self._writer_of(path) as self.store.writer,
        ):
            yield

    def receive(self, key: Any, ref: BlockRef) -> None:
        """Store the piece of a task in another process."""
        if ref is not None:
            with self.output.target.explaining():
                self.store.put(*Pieces(self.store, [ref]))
                self.store.discard(ref)

    def build_if_shared(self, refs: list[BlockRef]) -> str | list[BlockRef]:
        """Write a shard to the shared folder, and return its path. Without a folder, leave it for later."""
        if (folder := self.store.folder()) is None:
            return refs
        target = self.output.target
        with self.store.target.explaining():
            target.create(path := target.temporary_path(folder))
            with self._writer_of(path) as writer:
                writer.put_all(Pieces(self.store, refs))
        return path

    def publish(self, built: str | list[BlockRef]) -> None:
        if isinstance(built, str):
            self.output.target.publish(built)
            return
        pieces, folder = Pieces(self.store, built), self.store.folder(create=False)
        if isinstance(self.layout, Layout):
            self.output.write(self.layout, pieces, folder)
            return
        # netCDF-3 has no place for the journal's mark, so it is never changed in place.
        target = self.output.target
        with target.explaining(), self.output.rewriting(folder) as path, self._writer_of(path) as writer:
            writer.put_all(pieces)


def _finish(
    main: _FileInProgress, shards: list[_FileInProgress], refs: list[BlockRef], built: list[Any]
) -> None:
    if not shards:
        main.publish(refs)
        return
    with replacing_shards(main.output, {shard.output.target.name for shard in shards}):
        fan_out(lambda n: shards[n].publish(built[n]), range(len(shards)), core_count(), core_count() - 1)
        main.publish(refs)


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
