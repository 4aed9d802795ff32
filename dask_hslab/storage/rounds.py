"""Parsing a remote file in rounds of parallel requests.

A parser never waits for a server. Where it lacks bytes it notes them, raises `Unfetched`, and goes on with
the next branch. `in_rounds` then fetches all that was noted at once, and runs the parser again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar, cast

from .threads import fan_out

_T = TypeVar("_T")
_U = TypeVar("_U")


class Unfetched(BaseException):
    """Something is needed that has not been fetched. Like an interrupt, it passes every handler of errors."""


class Rounds:
    """What the runs of one question wait for, and what they have got so far."""

    def __init__(self) -> None:
        self.kept: dict[Hashable, Any] = {}
        self.closing: list[Callable[[], None]] = []  # run once, after the last run
        self.requests: dict[Hashable, Callable[[], None]] = {}

    def wait_for(self, key: Hashable, request: Callable[[], None]) -> NoReturn:
        """Give up this branch until the next run. Requests with the same key are made once."""
        self.requests[key] = request
        raise Unfetched


CURRENT_ROUNDS: ContextVar[Rounds | None] = ContextVar("rounds", default=None)


def in_rounds(question: Callable[[], _T], concurrency: int = 1) -> _T:
    """Return the outcome of the first run of `question` that lacks nothing."""
    if CURRENT_ROUNDS.get():
        return question()
    rounds = Rounds()
    while True:
        try:
            answer = _run(question, rounds)
        except (Exception, Unfetched):
            # libhdf5 turns a miss into errors of its own.
            if not rounds.requests:
                _close(rounds)  # a changed file explains any error
                raise
        if not rounds.requests:
            _close(rounds)
            return answer
        requests, rounds.requests = rounds.requests, {}
        fan_out(lambda request: request(), requests.values(), concurrency)


def _run(question: Callable[[], _T], rounds: Rounds) -> _T:
    token = CURRENT_ROUNDS.set(rounds)
    try:
        return question()
    finally:
        CURRENT_ROUNDS.reset(token)


def _close(rounds: Rounds) -> None:
    for step in rounds.closing:
        step()


def map_in_one_round(function: Callable[[_T], _U], items: Iterable[_T]) -> list[_U]:
    """Return `function` of each item. An item that lacks bytes does not keep the others from asking."""
    results = []
    incomplete = False
    for item in items:
        try:
            results.append(function(item))
        except Unfetched:
            incomplete = True
    if incomplete:
        raise Unfetched
    return results


def between_rounds(key: Hashable, request: Callable[[], _T]) -> _T:
    """Return what `request` does. Within `in_rounds` it is called once, between two runs."""
    rounds = CURRENT_ROUNDS.get()
    if rounds is None:
        return request()

    def keep_outcome() -> None:
        try:
            rounds.kept[key] = request(), None
        except Exception as error:
            rounds.kept[key] = None, error  # to be raised where the request was made

    if key not in rounds.kept:
        rounds.wait_for(key, keep_outcome)
    value, failure = rounds.kept[key]
    if failure is not None:
        raise failure
    return cast(_T, value)
