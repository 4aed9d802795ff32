"""Byte ranges of a remote object: merged, split and fetched concurrently."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ..hints import Settings
from .replies import Version
from .threads import overlap_waits
from .transport import Transport

Span: TypeAlias = tuple[int, int]

# Requests are sized to give every connection one, within these bounds.
_SHORTEST_REQUEST = 2**20
LONGEST_REQUEST = 4 * 2**20


class MergedRange(NamedTuple):
    """Neighbouring extents, which travel together."""

    start: int
    stop: int
    members: slice


def _merge(extents: list[Span], max_gap: int, longest: int) -> Iterator[MergedRange]:
    """Merge pairs of address and size, which are sorted by address."""
    first, start, stop = 0, 0, 0
    for number, (address, size) in enumerate(extents):
        if number and (address - stop >= max(max_gap, 1) or address + size - start > longest):
            yield MergedRange(start, stop, slice(first, number))
            first = number
        if first == number:
            start = stop = address
        stop = max(stop, address + size)
    if extents:
        yield MergedRange(start, stop, slice(first, None))


class Requests:
    """The requests of one read, and whether their replies proved the version."""

    def __init__(self, transport: Transport, version: Version, subject: str, settings: Settings) -> None:
        self._transport, self._version, self._subject, self._settings = transport, version, subject, settings
        self.proofs: set[bool] = set()
        self.abandoned = threading.Event()

    def read(self, start: int, stop: int) -> bytes:
        data, proved = self._transport.read(
            start, stop, self._version, self._subject, self._settings, self.abandoned
        )
        self.proofs.add(proved)
        return data

    def read_merged(self, extents: list[Span]) -> Iterator[tuple[MergedRange, bytes]]:
        """Yield groups of sorted pairs of address and size, with their bytes. Few are under way at once."""
        concurrency = self._settings.concurrency
        share = sum(size for _, size in extents) // concurrency
        longest = min(max(share, _SHORTEST_REQUEST), LONGEST_REQUEST)
        pending: deque[tuple[Future[bytes], MergedRange | None]] = deque()
        pieces: list[bytes] = []

        def collect(leave: int) -> Iterator[tuple[MergedRange, bytes]]:
            while len(pending) > leave:
                future, completed = pending.popleft()
                pieces.append(future.result())
                if completed:
                    yield completed, b"".join(pieces)
                    pieces.clear()

        ranges = list(_merge(extents, self._settings.max_gap, longest))
        if len(ranges) == 1 and ranges[0].stop - ranges[0].start <= longest:
            yield ranges[0], self.read(ranges[0].start, ranges[0].stop)
            return
        overlap_waits()
        pool = ThreadPoolExecutor(concurrency, "hslab-fetch")
        try:
            for merged in ranges:
                for start in range(merged.start, merged.stop, longest):
                    yield from collect(concurrency - 1)
                    stop = min(start + longest, merged.stop)
                    pending.append(
                        (pool.submit(self.read, start, stop), merged if stop == merged.stop else None)
                    )
            yield from collect(0)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    @property
    def proved(self) -> bool:
        """Whether every reply so far has shown the version."""
        return False not in self.proofs

    def changed(self) -> bool:
        """Ask the store whether the object has changed, unless the replies have shown that it has not."""
        return self.proofs != {True} and self._differs(self._settings)

    def changed_for_certain(self) -> bool:
        """After a failure, ask once whether a change explains it, unless replies would have shown it."""
        try:
            return not self._transport.shows_replies and self._differs(replace(self._settings, retries=0))
        except OSError:
            return False

    def _differs(self, settings: Settings) -> bool:
        seen = self._transport.version(self._subject, settings)
        return not self._transport.is_same(self._version, seen, self._subject, settings)
