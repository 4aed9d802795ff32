"""A local file as a stream whose changes can be taken back."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

_PAGE = 64 * 2**10
_WRITE_BACK_FROM = 256 * 2**10


def write_at(descriptor: int, data: Any, offset: int) -> None:
    """Write all of `data`."""
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


def start_write_back(descriptor: int, start: int, stop: int) -> None:
    """Send these bytes on their way to the disk, so that little is left to wait for in the end."""
    if stop - start >= _WRITE_BACK_FROM and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_DONTNEED)


class Edit:
    """Writes below the offset `kept` are held back until `commit`. The others go straight to the file.

    So until then the file is the old one, with some bytes after its end that no reader looks at.
    A failed write is not raised but kept for `check`, since HDF5 cannot close a file after one.
    """

    def __init__(self, descriptor: int, kept: int, scratch: str) -> None:
        self.descriptor, self.kept, self._scratch = descriptor, kept, scratch
        self._size = self._old_size = os.fstat(descriptor).st_size
        self._position = 0
        self._failure: OSError | None = None
        # For each changed page, where its old bytes lie in the journal. The new ones follow them.
        self._slots: dict[int, int] = {}
        self._journal: IO[bytes] | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        buffer = bytearray(size)
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        for offset, part in self._parts(view, self._position):
            descriptor = self.descriptor
            if offset < self.kept and self._journal and offset // _PAGE in self._slots:
                descriptor, offset = self._held(offset)
            part[:] = os.pread(descriptor, len(part), offset).ljust(len(part), b"\0")
        self._position += len(view)
        return len(view)

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        start = self.skip(len(view))
        if self._failure is None:
            try:
                for offset, part in self._parts(view, start):
                    descriptor, offset = (
                        self._held(offset) if offset < self.kept else (self.descriptor, offset)
                    )
                    write_at(descriptor, part, offset)
                    start_write_back(descriptor, offset, offset + len(part))
            except OSError as error:
                self._failure = error.with_traceback(None)  # whose frames refer to HDF5's buffer
        return len(view)

    def skip(self, size: int) -> int:
        """Count bytes as written that the caller will write itself, and return their offset."""
        start, self._position = self._position, self._position + size
        self._size = max(self._size, self._position)
        return start

    def truncate(self, size: int) -> int:
        self._size = size
        return size

    def flush(self) -> None:
        """Nothing is buffered."""

    def _parts(self, view: memoryview, offset: int) -> Iterator[tuple[int, memoryview]]:
        """Cut a span of the file into pages as far as it is kept, and one part for the rest."""
        while view:
            length = min(_PAGE - offset % _PAGE, self.kept - offset) if offset < self.kept else 2**30
            yield offset, view[:length]
            view, offset = view[length:], offset + length

    def _held(self, offset: int) -> tuple[int, int]:
        """Return the descriptor and offset at which the new value of a kept byte is held."""
        if self._journal is None:
            self._journal = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
        page, within = divmod(offset, _PAGE)
        if page not in self._slots:
            slot = 2 * _PAGE * len(self._slots)
            old = os.pread(self.descriptor, _PAGE, page * _PAGE).ljust(_PAGE, b"\0")
            write_at(self._journal.fileno(), old + old, slot)
            self._slots[page] = slot
        return self._journal.fileno(), self._slots[page] + _PAGE + within

    def check(self) -> None:
        """Raise if a write has failed."""
        if self._failure is not None:
            raise self._failure

    def commit(self) -> None:
        """Make the changes. What is new reaches the disk before anything that is old points to it."""
        self.check()
        os.ftruncate(self.descriptor, max(self._size, self.kept))
        if self._slots:
            os.fsync(self.descriptor)
            try:
                self._copy_pages(_PAGE)
            except BaseException:
                self._copy_pages(0)
                raise
        self._old_size = max(self._size, self.kept)

    def _copy_pages(self, side: int) -> None:
        assert self._journal is not None
        # The first page goes first: it tells readers where the file ends.
        for page, slot in sorted(self._slots.items()):
            length = min(_PAGE, self.kept - page * _PAGE)
            write_at(self.descriptor, os.pread(self._journal.fileno(), length, slot + side), page * _PAGE)
        os.fsync(self.descriptor)

    def close(self) -> None:
        """Take back whatever was not committed. The descriptor stays open."""
        if self._journal is not None:
            self._journal.close()
        with suppress(OSError):
            if os.fstat(self.descriptor).st_size > self._old_size:
                os.ftruncate(self.descriptor, self._old_size)
