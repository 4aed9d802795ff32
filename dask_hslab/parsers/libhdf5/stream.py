"""A remote file as the file object that HDF5 reads. It never waits: it serves bytes that were fetched."""

from __future__ import annotations

import io
import os
import threading
from collections import Counter
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from ...hints import Settings
from ...storage.postponing import PENDING, PendingFetches
from ...storage.ranges import Span
from ...storage.remote import RemoteFile
from .nodes import IndexNodes

# A longer read by HDF5 is data for the h5py reader, which would only push metadata out of the cache.
_LONGEST_METADATA = 2**20
_FURTHEST_AHEAD = 16 * 2**20
_MOST_GUESSED_BYTES = 64 * 2**20
# Repeating one read takes about as long as this many bytes take to travel.
_COST_OF_A_READ = 2**10
# Past this many reads from one block, the block takes less memory than its pieces.
_MOST_PIECES = 64

# Threads that miss the same bytes take turns, so that the later ones find them in the cache.
_turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()


class FetchedStream(io.RawIOBase):
    """A read of bytes that are not here yet raises `Unfetched`, and `ask` then fetches them."""

    def __init__(self, file: RemoteFile, name: str, settings: Settings) -> None:
        self._bytes, self._size, self._position = _bytes_of(file, name, settings), file.size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        data = self._bytes.read(start, stop) if start < stop else b""
        # h5py does not look at the count.
        memoryview(buffer).cast("B")[:] = data.ljust(len(buffer), b"\0")
        self._position += len(data)
        return len(data)


def _bytes_of(file: RemoteFile, name: str, settings: Settings) -> _FetchedBytes:
    pending = PENDING.get()
    assert pending, "HDF5 reads a remote file only within ask()"
    key = "stream", file.token
    if key not in pending.kept:
        pending.kept[key] = _FetchedBytes(file, pending, name, settings)
    known: _FetchedBytes = pending.kept[key]
    return known


class _FetchedBytes:
    """What one question has of one file, over all of its runs.

    Whatever HDF5 has read is held until the question is answered, so each run gets further than the last.
    Bytes that were fetched on a guess may be dropped.
    """

    def __init__(self, file: RemoteFile, pending: PendingFetches, name: str, settings: Settings) -> None:
        self._file, self._pending, self._name, self._settings = file, pending, name, settings
        self._held: dict[Span, bytes] = {}
        self._pieces: Counter[Span] = Counter()  # by block
        self._guessed: dict[Span, bytes] = {}
        self._guessed_bytes = 0
        self._missed: set[Span] = set()
        self._nodes = IndexNodes(file)
        self._reads = 0  # in this run
        self._last_fetch: Span = 0, 0
        self._may_fetch_whole = file.is_small(settings)
        self._unconfirmed = not file.is_new()
        self._unproved = False
        pending.closing.append(self._close)

    def read(self, start: int, stop: int) -> bytes:
        self._reads += 1
        data = self._held.get((start, stop)) or self._look_up(start, stop)
        self._nodes.enter(start)
        if data is None:
            self._missed.add((start, stop))
            self._pending.postpone(self, self._fetch)
        self._nodes.note(start, data)
        return data

    def _get(self, span: Span) -> bytes | None:
        return self._held.get(span) or self._guessed.get(span) or self._file.kept_span(span)

    def _look_up(self, start: int, stop: int) -> bytes | None:
        """Return bytes that have been fetched, and hold them."""
        parts = []
        for low, high in self._file.blocks(start, stop):
            block = self._get((low, high))
            if block is None:
                if node := self._get((start, stop)):
                    self._held[start, stop] = node
                return node
            parts.append(block[max(start - low, 0) : stop - low])
        data = b"".join(parts)
        self._pieces[low, high] += 1
        if len(parts) == 1 and self._pieces[low, high] > _MOST_PIECES:
            self._held[low, high] = self._get((low, high)) or b""
        else:
            self._held[start, stop] = data
        return data

    def _fetch(self) -> None:
        missed, self._missed = self._missed, set()
        with _turns.setdefault((os.getpid(), self._file.token, min(missed)), threading.Lock()):
            if self._may_fetch_whole:
                self._may_fetch_whole = False
                self._file.read_range(0, self._file.size, self._name, self._settings)
            missed = {span for span in missed if not self._look_up(*span)}
            guesses = {span for span in self._guess(missed) if not self._has(span)}
            if missed:
                self._request(missed, guesses)
        self._reads = 0

    def _has(self, span: Span) -> bool:
        return bool(self._get(span)) or all(map(self._get, self._file.blocks(*span)))

    def _guess(self, missed: set[Span]) -> list[Span]:
        """Return the blocks and the nodes that are likely to be read after the missed ranges."""
        guesses = []
        for start, stop in missed:
            if nodes := self._nodes.to_fetch(start):
                guesses += nodes + (self._nodes.further() if len(missed) == 1 else [])
            elif stop - start <= _LONGEST_METADATA:
                guesses += self._ahead(start, stop) if len(missed) == 1 else self._file.blocks(start, stop)
        return guesses

    def _ahead(self, start: int, stop: int) -> list[Span]:
        """Fetch further while the reads run on, and further the more work a miss would throw away."""
        blocks = self._file.blocks(start, stop)
        low = next((span for span in blocks if not self._get(span)), blocks[0])[0]
        ahead = self._reads * _COST_OF_A_READ
        if low == self._last_fetch[1]:
            ahead = max(ahead, 2 * (low - self._last_fetch[0]))
        blocks = self._file.blocks(low, max(stop, low + min(ahead, _FURTHEST_AHEAD)))
        self._last_fetch = low, blocks[-1][1]
        return blocks

    def _request(self, needed: set[Span], guesses: set[Span]) -> None:
        # A range that lies in blocks need not travel by itself. A part of it may be here already.
        blocks = {block: self._get(block) for span in needed for block in self._file.blocks(*span)}
        spans = sorted(guesses | {span for span in needed if not self._covered(span, guesses, blocks)})
        with self._file.requests(self._name, self._settings, check=False) as requests:
            for merged, data in requests.read_merged([(low, high - low) for low, high in spans]):
                for span in spans[merged.members]:
                    piece = data[span[0] - merged.start : span[1] - merged.start]
                    if span in blocks:
                        blocks[span] = piece
                    if span in needed:
                        self._held[span] = piece
                    if span in guesses:
                        self._keep_guess(span, piece, requests.proved)
        for start, stop in needed - self._held.keys():
            parts = (
                (blocks[low, high] or b"")[max(start - low, 0) : stop - low]
                for low, high in self._file.blocks(start, stop)
            )
            self._held[start, stop] = b"".join(parts)
        self._unproved |= not requests.proved
        self._unconfirmed = False

    def _covered(self, span: Span, guesses: set[Span], blocks: dict[Span, bytes | None]) -> bool:
        return all(block in guesses or blocks[block] for block in self._file.blocks(*span))

    def _keep_guess(self, span: Span, data: bytes, proved: bool) -> None:
        if proved:
            self._file.keep_span(span, data, self._settings)
        if self._nodes.is_node(span):
            self._nodes.note(span[0], data)
        self._guessed[span] = data
        self._guessed_bytes += len(data)
        while self._guessed_bytes > _MOST_GUESSED_BYTES and self._guessed:
            self._guessed_bytes -= len(self._guessed.pop(next(iter(self._guessed))))

    def _close(self) -> None:
        if self._unproved:
            with self._file.requests(self._name, self._settings):
                pass
            # Only now is it known that the bytes are of the version that they are filed under.
            for span, data in self._guessed.items():
                self._file.keep_span(span, data, self._settings)
        elif self._unconfirmed:
            self._file.confirm(self._name, self._settings)
