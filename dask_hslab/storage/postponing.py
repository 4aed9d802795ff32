"""Requests that are put off, because the thread that needs them holds a lock and must not wait.

Code under such a lock gets only what has been fetched already. For anything else it leaves an errand and
raises `Unfetched`. `repeating` then runs the errands, with no lock held, and calls the code again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from ..hints import Settings

_T = TypeVar("_T")
_U = TypeVar("_U")

# Bounds the bytes that one round of errands brings in.
_MOST_MISSES = 1024


class Unfetched(BaseException):
    """Something is needed that has not been fetched. Like an interrupt, it passes every handler of errors."""


class PendingFetches:
    """What the runs of one function wait for, and what they have got so far."""

    def __init__(self, confirm: bool) -> None:
        self.confirm = confirm  # whether files that needed no request are to be checked for changes
        self.misses = 0
        self.kept: dict[Hashable, Any] = {}
        self.closing: list[Callable[[], None]] = []  # run once, after the last run
        self._pending: dict[Hashable, Callable[[], None]] = {}
        self._concurrency = 1

    def leave(self, key: Hashable, errand: Callable[[], None], settings: Settings) -> NoReturn:
        """Give up this run. PendingFetches with the same key are run once."""
        self._pending[key], self._concurrency = errand, settings.concurrency
        self.misses += 1
        raise Unfetched

    def run(self) -> None:
        pending, self._pending, self.misses = self._pending, {}, 0
        side_by_side(lambda errand: errand(), list(pending.values()), self._concurrency)


PENDING: ContextVar[PendingFetches | None] = ContextVar("errands", default=None)


def repeating(function: Callable[[], _T], errands: PendingFetches) -> _T:
    """Return the outcome of the first run of `function` that misses nothing."""
    while True:
        failure = None
        token = PENDING.set(errands)
        try:
            answer = function()
        except (Exception, Unfetched) as error:
            failure = None if errands.misses else error
        finally:
            PENDING.reset(token)
        if not errands.misses:
            break
        errands.run()
    for step in errands.closing:
        step()
    if failure is not None:
        try:
            raise failure
        finally:
            del failure  # else it and its traceback keep each other alive
    return answer


def postponed(key: Hashable, request: Callable[[], _T], settings: Settings) -> _T:
    """Return what `request` does. Within `repeating` it is called once, between two runs."""
    errands = PENDING.get()
    if errands is None:
        return request()
    if key not in errands.kept:
        errands.leave(key, partial(_keep_outcome, errands, key, request), settings)
    value, failure = errands.kept[key]
    if failure is not None:
        raise failure
    return cast(_T, value)


def _keep_outcome(errands: PendingFetches, key: Hashable, request: Callable[[], Any]) -> None:
    try:
        errands.kept[key] = request(), None
    except OSError as error:
        errands.kept[key] = None, error  # a request that was only a guess must fail nothing


@contextmanager
def complete() -> Iterator[None]:
    """Raise `Unfetched` after a block that missed something, even if a library hid that or renamed it."""
    errands = PENDING.get()
    before = errands.misses if errands else 0
    try:
        yield
    except Exception:
        if not errands or errands.misses == before:
            raise
    if errands and errands.misses > before:
        raise Unfetched


def gather(function: Callable[[_T], _U], items: Iterable[_T]) -> list[_U]:
    """Return `function` of each item. Past a miss, go on to find what the other items need.

    All of that is then fetched at once, so the number of runs does not grow with the number of items.
    """
    errands = PENDING.get()
    before = errands.misses if errands else 0
    results = []
    with complete():
        for item in items:
            try:
                results.append(function(item))
            except Unfetched:
                if not errands or errands.misses - before >= _MOST_MISSES:
                    raise
    return results


def side_by_side(function: Callable[[_T], _U], items: list[_T], concurrency: int) -> list[_U]:
    """Return `function` of each item, with so many calls waiting for the network at once."""
    if len(items) < 2 or concurrency < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(concurrency, "hslab-open") as pool:
        return list(pool.map(function, items))
