"""A local file as a stream whose changes can be taken back."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from functools import partial
from typing import Any

from ..storage.journal import PAGE, Journal, ReadStream, in_pages, overwrite, write_at

_HELD_IN_MEMORY = 8 * 2**20
_WRITE_BACK_FROM = 256 * 2**10


def start_write_back(descriptor: int, start: int, stop: int) -> None:
    """Send these bytes on their way to the disk, so that little is left to wait for in the end."""
    if stop - start >= _WRITE_BACK_FROM and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_DONTNEED)


class Edit(ReadStream):
    """Writes below the offset `kept` are held back until `commit`. The others go straight to the file.

    So until then the file is the old one, with some bytes after its end that no reader looks at.
    """

    def __init__(self, descriptor: int, kept: int, scratch: str) -> None:
        self.descriptor, self.kept = descriptor, kept
        super().__init__(partial(os.pread, descriptor), os.fstat(descriptor).st_size)
        if journal := Journal.of(descriptor):  # a dry run, since a real edit begins with the repair
            super().__init__(partial(journal.read_old, self._read), journal.old_size)
        self._committed = False
        # The changed pages, and the offset of each among them.
        self._held = tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY, dir=scratch)  # noqa: SIM115
        self._slots: dict[int, int] = {}

    def read_at(self, length: int, offset: int) -> bytes:
        parts, border = [], min(max(self.kept, offset), offset + length)
        for size, at in *in_pages(offset, border), *in_pages(border, offset + length):
            if at < self.kept and at // PAGE in self._slots:
                self._held.seek(self._slots[at // PAGE] + at % PAGE)
                parts.append(self._held.read(size))
            else:
                parts.append(super().read_at(size, at))
        return b"".join(parts)

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        start = self.skip(len(view))
        border = min(max(self.kept, start), start + len(view))
        for size, at in in_pages(start, border):
            self._hold(view[at - start : at - start + size], at)
        write_at(self.descriptor, view[border - start :], border)
        start_write_back(self.descriptor, border, start + len(view))
        return len(view)

    def _hold(self, data: memoryview, offset: int) -> None:
        page, within = divmod(offset, PAGE)
        if page not in self._slots and len(data) < PAGE:
            whole = bytearray(super().read_at(PAGE, page * PAGE))
            whole[within : within + len(data)] = data
            data, within = memoryview(whole), 0
        slot = self._slots.get(page, PAGE * len(self._slots))
        self._held.seek(slot + within)
        self._held.write(data)
        self._held.flush()
        self._slots[page] = slot

    def skip(self, size: int) -> int:
        """Count bytes as written that the caller will write itself, and return their offset."""
        start, self._position = self._position, self._position + size
        self._size = max(self._size, self._position)
        return start

    def truncate(self, size: int) -> int:
        self._size = size
        return size

    def commit(self) -> None:
        """Make the changes, all of them or none."""
        self._committed = True  # from here on the end of the file may be a journal, which must stay
        if self.kept:
            overwrite(self.descriptor, self._slots, self.read_at, self.kept, self._size)
        else:
            os.ftruncate(self.descriptor, self._size)

    def close(self) -> None:
        """Take back whatever was not committed. The descriptor stays open."""
        with suppress(OSError):  # a full disk fails again on what it has buffered
            self._held.close()
        with suppress(OSError):
            if not self._committed and os.fstat(self.descriptor).st_size > self.kept:
                os.ftruncate(self.descriptor, self.kept)
        self.descriptor = -1  # after Ctrl-C, HDF5 may close the file when another has this number
