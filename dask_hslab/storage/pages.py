"""The bytes of a remote file that one question has fetched, over all of its rounds."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Protocol
from weakref import WeakValueDictionary

from ..hints import Settings
from .ranges import Requests, Span
from .rounds import Rounds

PAGE = 4 * 2**10
# So many misses in a round are each fetched with the block round them, where more metadata often lies.
_FEW_MISSES = 4
_FURTHEST_AHEAD = 16 * 2**20
# A longer read is data for libhdf5, which would only push metadata out of the cache.
_LONGEST_METADATA = 2 * 2**20

# Threads that miss the same bytes take turns, so that the later ones find them in the cache.
_turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()


class _PagedFile(Protocol):
    """What is needed here of a `RemoteFile`: its version, its cached bytes, and requests for more."""

    size: int

    @property
    def token(self) -> str: ...
    def is_new(self) -> bool: ...
    def confirm(self, name: str, settings: Settings) -> None: ...

    def blocks(self, start: int, stop: int) -> list[Span]: ...
    def kept(self, start: int, stop: int) -> bytes: ...
    def kept_span(self, span: Span) -> bytes | None: ...
    def keep(self, start: int, data: bytes, settings: Settings) -> None: ...
    def keep_span(self, span: Span, data: bytes, settings: Settings) -> None: ...

    def is_at_hand(self, settings: Settings) -> bool: ...
    def requests(
        self, name: str, settings: Settings, check: bool = True
    ) -> AbstractContextManager[Requests]: ...


class FetchedPages:
    """Whatever was read is held until the question is answered, so each run gets further than the last."""

    def __init__(self, file: _PagedFile, rounds: Rounds, name: str, settings: Settings) -> None:
        self._file = file
        self._rounds = rounds
        self._name = name
        self._settings = settings
        self._held: dict[int, bytes] = {}  # by their start
        self._missed: set[Span] = set()
        self._last_fetch: Span = 0, 0
        self._unproved: list[tuple[int, bytes]] = []  # replies that did not show their version
        self._unconfirmed = not file.is_new()
        rounds.closing.append(self._close)

    def read(self, start: int, stop: int) -> bytes:
        """Return a range, or raise `Unfetched`."""
        first = start - start % PAGE
        starts = range(first, min(stop, self._file.size), PAGE)
        if lacking := [at for at in starts if not self._has(at)]:
            self._missed.add((lacking[0], min(lacking[-1] + PAGE, self._file.size)))
            self._rounds.wait_for(self, self._fetch)
        return b"".join([self._held[at] for at in starts])[start - first : stop - first]

    def _has(self, start: int) -> bool:
        if start in self._held:
            return True
        page = self._file.kept(start, start + PAGE) or self._file.kept_span((start, start + PAGE))
        if page:
            self._held[start] = page
        return bool(page)

    def _fetch(self) -> None:
        missed, self._missed = self._missed, set()
        with _turns.setdefault((os.getpid(), self._file.token, min(missed)), threading.Lock()):
            lacking = [span for span in sorted(missed) if not all(map(self._has, range(*span, PAGE)))]
            if lacking:
                self._request(self._widened(lacking))

    def _widened(self, missed: list[Span]) -> list[Span]:
        """Return the ranges to fetch, with what is likely to be needed next."""
        file = self._file
        if file.is_at_hand(self._settings):
            return [(len(file.kept(0, missed[0][0])), file.size)]
        if len(missed) > _FEW_MISSES:
            # Only the start of a structure tells its length, so the next page may well be needed.
            return [(start, min(stop + PAGE, file.size)) for start, stop in missed]
        spans = []
        for span in missed:
            blocks = file.blocks(*span)
            spans.append((blocks[0][0], blocks[-1][1]))
        earlier_start, earlier_stop = self._last_fetch
        start, stop = spans[0]
        if len(spans) == 1 and start == earlier_stop:  # the reads run on
            ahead = min(2 * (earlier_stop - earlier_start), _FURTHEST_AHEAD)
            spans = [(start, min(max(stop, start + ahead), file.size))]
        self._last_fetch = spans[0]
        return spans

    def _request(self, spans: list[Span]) -> None:
        with self._file.requests(self._name, self._settings, check=False) as requests:
            for merged, data in requests.read_merged([(start, stop - start) for start, stop in spans]):
                for at in range(0, len(data), PAGE):
                    self._held[merged.start + at] = data[at : at + PAGE]
                if not requests.proved:
                    self._unproved.append((merged.start, data))
                else:
                    self._keep(merged.start, data)
        self._unconfirmed = False

    def _keep(self, start: int, data: bytes) -> None:
        if len(data) > _LONGEST_METADATA:
            return
        self._file.keep(start, data, self._settings)
        for at in range(start, start + len(data), PAGE):
            if not self._file.kept(at, at + PAGE):  # it is in no whole block
                self._file.keep_span((at, at + PAGE), self._held[at], self._settings)

    def _close(self) -> None:
        if self._unproved:
            with self._file.requests(self._name, self._settings):
                pass
            # Only now is it known that the bytes are of the version that they are filed under.
            for start, data in self._unproved:
                self._keep(start, data)
        elif self._unconfirmed:
            self._file.confirm(self._name, self._settings)
