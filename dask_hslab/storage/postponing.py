"""Requests that are put off, because the thread that needs them holds a lock and must not wait.

Code under such a lock gets only what has been fetched already. For anything else it notes the request and
raises `Unfetched`. `repeating` then makes the requests, with no lock held, and calls the code again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

_T = TypeVar("_T")


class Unfetched(BaseException):
    """Something is needed that has not been fetched. Like an interrupt, it passes every handler of errors."""


class PendingFetches:
    """What the runs of one function wait for, and what they have got so far."""

    def __init__(self) -> None:
        self.misses = 0
        self.kept: dict[Hashable, Any] = {}
        self.closing: list[Callable[[], None]] = []  # run once, after the last run
        self._requests: dict[Hashable, Callable[[], None]] = {}

    def postpone(self, key: Hashable, request: Callable[[], None]) -> NoReturn:
        """Give up this run. Requests with the same key are made once."""
        self._requests[key] = request
        self.misses += 1
        raise Unfetched

    def run(self) -> None:
        requests, self._requests, self.misses = self._requests, {}, 0
        for request in requests.values():
            request()


PENDING: ContextVar[PendingFetches | None] = ContextVar("pending", default=None)


def repeating(function: Callable[[], _T], pending: PendingFetches) -> _T:
    """Return the outcome of the first run of `function` that misses nothing."""
    while True:
        failure = None
        token = PENDING.set(pending)
        try:
            answer = function()
        except (Exception, Unfetched) as error:
            failure = None if pending.misses else error
        finally:
            PENDING.reset(token)
        if not pending.misses:
            break
        pending.run()
    for step in pending.closing:
        step()
    if failure is not None:
        try:
            raise failure
        finally:
            del failure  # else it and its traceback keep each other alive
    return answer


def postponed(key: Hashable, request: Callable[[], _T]) -> _T:
    """Return what `request` does. Within `repeating` it is called once, between two runs."""
    pending = PENDING.get()
    if pending is None:
        return request()
    if key not in pending.kept:
        pending.postpone(key, partial(_keep_outcome, pending, key, request))
    value, failure = pending.kept[key]
    if failure is not None:
        raise failure
    return cast(_T, value)


def _keep_outcome(pending: PendingFetches, key: Hashable, request: Callable[[], Any]) -> None:
    try:
        pending.kept[key] = request(), None
    except Exception as error:
        pending.kept[key] = None, error  # to be raised where the request was made


@contextmanager
def complete() -> Iterator[None]:
    """Raise `Unfetched` after a block that missed something, even if a library hid that or renamed it."""
    pending = PENDING.get()
    before = pending.misses if pending else 0
    try:
        yield
    except Exception:
        if not pending or pending.misses == before:
            raise
    if pending and pending.misses > before:
        raise Unfetched
