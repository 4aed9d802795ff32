"""Computing on the current scheduler, local or distributed, while reporting how far it has come."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeAlias

import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback

from .._compat.locking import this_thread_holds_hdf5_lock
from .locked import prevent_hangs

Report: TypeAlias = Callable[[int, int], object]

_GATHERED_AT_ONCE = 4  # results may be as large as blocks


def current_scheduler(name: str | None = None) -> Any:
    """Return the `get` that would compute an array."""
    prevent_hangs()
    chosen = name or dask.config.get("scheduler", "threads")
    if chosen == "threads" and "distributed" not in sys.modules:
        return dask.threaded.get  # asking dask would import distributed, which is slow
    return get_scheduler(scheduler=name) or dask.threaded.get


def client_of(get: Any) -> Any:
    """Return the client of a cluster's `get`, or None for a local scheduler."""
    client = getattr(get, "__self__", None)
    return client if hasattr(client, "gather") else None


def compute(graph: Any, weights: Mapping[Any, int], progress: bool | Report, unit: str) -> list[Any]:
    """Return the result of each key in `weights`, which counts as that many `unit` of progress."""
    results: dict[Any, Any] = {}
    with reporting(progress, unit) as report:
        deliver(graph, weights, report, results.__setitem__)
    return [results[key] for key in weights]


def reporting(progress: bool | Report, unit: str) -> AbstractContextManager[Report]:
    """Turn a user's `progress` argument into a function to call."""
    if callable(progress):
        return nullcontext(progress)
    if progress:
        return _bar(unit)
    return nullcontext(lambda done, total: None)


def deliver(
    graph: Any,
    weights: Mapping[Any, int],
    report: Report,
    receive: Callable[[Any, Any], object],
    scheduler: str | None = None,
) -> None:
    """Call `receive` in this thread, with each key of `weights` and its result, as each is ready."""
    keys = list(weights)
    pending = dict(weights)
    done = 0
    total = sum(weights.values())

    def finish(key: Any, result: Any, *_: Any) -> None:
        nonlocal done
        if key in pending:
            receive(key, result)
            if weight := pending.pop(key):
                done += weight
                report(done, total)

    report(0, total)
    if not keys:
        return
    get = current_scheduler(scheduler)
    if client := client_of(get):
        if not (this_thread_holds_hdf5_lock() and os.getpid() in client.run(os.getpid).values()):
            _deliver_futures(get(graph, keys, sync=False), finish)
            return
        get = dask.local.get_sync  # its workers are threads of this process, and would wait for the lock
    # Passed, not registered: registered callbacks are shared with the computations of other threads.
    results = get(graph, keys, callbacks=[*Callback.active, (None, None, None, finish, None)])
    for key, result in zip(keys, results, strict=True):  # a scheduler of the user's own need not call back
        finish(key, result)


def _deliver_futures(futures: list[Any], finish: Callable[[Any, Any], None]) -> None:
    from distributed import as_completed

    client = futures[0].client
    try:
        for batch in as_completed(futures, loop=client.loop).batches():
            for start in range(0, len(batch), _GATHERED_AT_ONCE):
                some = batch[start : start + _GATHERED_AT_ONCE]
                for future, result in zip(some, client.gather(some), strict=True):
                    finish(future.key, result)
                    future.release()
    finally:
        # A traceback would keep them, and the cluster would go on working.
        for future in futures:
            future.release()


@contextmanager
def _bar(unit: str) -> Iterator[Report]:
    from tqdm import tqdm  # slow to import, and seldom needed

    layout = "[{bar:30}] {percentage:3.0f}% {n:,} of {total:,} {unit}"
    with ExitStack() as stack:
        bar = None

        def draw(done: int, total: int) -> None:
            nonlocal bar
            if not total:
                return
            if bar is None:
                bar = stack.enter_context(tqdm(total=total, unit=unit, bar_format=layout, miniters=1))
            bar.total = total
            bar.update(done - bar.n)

        yield draw
