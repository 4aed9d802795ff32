"""Descriptors of local files, kept for the length of one piece of work: each open may be a round trip."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import Counter
from contextlib import ContextDecorator

from ..counting import count

SMALL_FILE = 2 * 2**20
_LONGEST_READ = 2**30  # macOS refuses a read of 2 GiB
_MOST_KEPT = 2  # such as a saved index and one of its files
# A local disk opens a file in some microseconds. One slow open may be a thread's bad luck, but not several.
_SLOW_OPEN = 200e-6
_SLOW_IN_A_ROW = 4

_slow_opens: Counter[int] = Counter()  # in a row, by device
_numbers = itertools.count(1)


class _KeptByThread(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # how many `KeepingOpen` are entered
        self.work = 0  # the number of the outermost
        self.kept: dict[str, OpenFile] = {}


_THIS_THREAD = _KeptByThread()


class KeepingOpen(ContextDecorator):
    """Within this context or function, the files that this thread used last stay open."""

    def __enter__(self) -> None:
        _THIS_THREAD.depth += 1
        _THIS_THREAD.work = _THIS_THREAD.work or next(_numbers)

    def __exit__(self, *_: object) -> None:
        _THIS_THREAD.depth -= 1
        if not _THIS_THREAD.depth:
            _THIS_THREAD.work = 0
            _keep_only(0)


def current_work() -> int:
    """Return a number that is the same throughout one `KeepingOpen`, and 0 outside."""
    return _THIS_THREAD.work


def _keep_only(most: int) -> None:
    kept = _THIS_THREAD.kept
    while len(kept) > most:
        os.close(kept.pop(next(iter(kept))).descriptor)


def take_kept(path: str) -> OpenFile | None:
    return _THIS_THREAD.kept.pop(path, None)


class OpenFile:
    """A descriptor for reading. Leaving it as a context closes it, or within `KeepingOpen` puts it aside."""

    __slots__ = ("_path", "_whole", "descriptor", "is_slow", "status")

    def __init__(self, path: str) -> None:
        start = time.perf_counter()
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would wait for a writer
        except BlockingIOError:  # a file server has a lease on it, and will give that up
            descriptor = os.open(path, os.O_RDONLY)
        count("files_opened")
        slow = time.perf_counter() - start > _SLOW_OPEN
        try:
            self.status = os.fstat(descriptor)  # as it was on opening
        except BaseException:
            os.close(descriptor)
            raise
        self._whole: bytes | None = None
        device = self.status.st_dev
        _slow_opens[device] = _slow_opens[device] + 1 if slow else 0
        self._path, self.descriptor, self.is_slow = path, descriptor, _slow_opens[device] >= _SLOW_IN_A_ROW

    def read(self, length: int, offset: int) -> bytes:
        """Return so many bytes, or those that there are.

        A small file on slow storage is read whole, which takes less time than a round trip for each piece.
        """
        if self.is_slow and self._whole is None and self.status.st_size <= SMALL_FILE:
            self._whole = os.pread(self.descriptor, self.status.st_size, 0)
        if self._whole is not None and offset + length <= len(self._whole):
            return self._whole[offset : offset + length]
        data = os.pread(self.descriptor, min(length, _LONGEST_READ), offset)
        while len(data) < length and (
            rest := os.pread(self.descriptor, min(length - len(data), _LONGEST_READ), offset + len(data))
        ):
            data += rest
        return data

    def __enter__(self) -> OpenFile:
        return self

    def __exit__(self, *_: object) -> None:
        if older := take_kept(self._path):
            os.close(older.descriptor)
        _THIS_THREAD.kept[self._path] = self
        _keep_only(_MOST_KEPT if _THIS_THREAD.work else 0)
