"""Computing on the current scheduler, local or distributed, while reporting how far it has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import dask.array as da
from dask.base import get_scheduler
from dask.callbacks import Callback

Report: TypeAlias = Callable[[int, int], object]

_BAR_WIDTH = 30


def compute(graph: Any, weights: Mapping[Any, int], progress: bool | Report, unit: str) -> list[Any]:
    """Return the result of each key in `weights`, which counts as that many `unit` of progress."""
    if callable(progress) or not progress:
        return _compute(graph, weights, progress if callable(progress) else lambda done, total: None)
    with _bar(unit) as draw:
        return _compute(graph, weights, draw)


def _compute(graph: Any, weights: Mapping[Any, int], report: Report) -> list[Any]:
    keys, pending = list(weights), dict(weights)
    done, total = 0, sum(weights.values())

    def finish(key: Any, *_: Any) -> None:
        nonlocal done
        if weight := pending.pop(key, 0):
            done += weight
            report(done, total)

    report(0, total)
    get = get_scheduler(cls=da.Array)
    if hasattr(getattr(get, "__self__", None), "gather"):
        from distributed import as_completed

        futures = get(graph, keys, sync=False)
        for future in as_completed(futures, loop=futures[0].client.loop):
            if future.status != "finished":
                future.result()
            finish(future.key)
        results = futures[0].client.gather(futures)
    else:
        # Passed, not registered: registered callbacks are shared with the computations of other threads.
        results = get(graph, keys, callbacks=[*Callback.active, (None, None, None, finish, None)])
    for key in keys:  # a scheduler of the user's own need not call back
        finish(key)
    return list(results)


@contextmanager
def _bar(unit: str) -> Iterator[Report]:
    shown = None

    def draw(done: int, total: int) -> None:
        nonlocal shown
        percent = 100 * done // total if total else 100
        if percent != shown:
            shown, bar = percent, "#" * (percent * _BAR_WIDTH // 100)
            line = f"\r[{bar:{_BAR_WIDTH}}] {percent:3}% {done:,} of {total:,} {unit}"
            print(line, end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        print(file=sys.stderr)
