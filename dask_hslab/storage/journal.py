"""Overwriting pages of an HDF5 file, so that a kill or a power cut leaves the old contents or the new.

Each step is on the disk before the next begins:

1. The old bytes of the pages are copied to a journal, after the end of the file.
2. The file is marked: its superblock gets a version that does not exist, so that every library refuses it.
3. The pages are overwritten.
4. The mark is taken away, and from here on the file is the new one. Then the journal is cut off.

The journal lies inside the file. So it follows the file through a copy, a rename or a link, and cannot be
applied to another. It is looked for only when HDF5 refuses a file, and counts only beside the mark.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..errors import HslabError, about_file
from ..hints import Settings
from ..selection.patterns import Indices
from .file import Consumer, File, WriterProbe
from .superblock import SIGNATURE, find_signature

PAGE = 64 * 2**10

# Takes a length and an offset, as `os.pread` does.
Read: TypeAlias = Callable[[int, int], bytes]

_MARK = b"\xff"
_MAGIC = b"hslab journal 1\n"
# The journal is its pages, their numbers, and this: the old size, the mark's offset, the count, the magic.
_TRAILER = struct.Struct("<QQQ16s")
_NUMBER = np.dtype("<i8")


def write_at(descriptor: int, data: Any, offset: int) -> None:
    """Write all of `data`."""
    rest = memoryview(data)
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest = rest[count:]
        offset += count


def sync(descriptor: int) -> None:
    """Wait until a file is on the disk. On macOS, `fsync` leaves it in the drive's cache, in any order."""
    command = getattr(fcntl, "F_FULLFSYNC", None)
    if command is not None:
        try:
            fcntl.fcntl(descriptor, command)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as network drives say
                raise
    os.fsync(descriptor)


def in_pages(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Cut a range where pages meet, and yield the length and the offset of each part."""
    while start < stop:
        length = min(PAGE - start % PAGE, stop - start)
        yield length, start
        start += length


@dataclass(frozen=True, eq=False)
class Journal:
    """The old bytes of the pages with these ascending numbers lie one after another, from `start` on."""

    old_size: int
    mark_offset: int
    start: int
    pages: Indices

    @classmethod
    def find(cls, read: Read, size: int) -> Journal | None:
        """Return the journal of a file whose writing was interrupted, or None for any other file."""
        end = size - _TRAILER.size
        if end <= 0:
            return None
        trailer = read(_TRAILER.size, end)
        if len(trailer) < _TRAILER.size or not trailer.endswith(_MAGIC):
            return None
        old_size, mark_offset, count, _ = _TRAILER.unpack(trailer)
        start = end - count * (PAGE + _NUMBER.itemsize)
        if not mark_offset < old_size <= start or read(1, mark_offset) != _MARK:
            return None
        pages = np.frombuffer(read(count * _NUMBER.itemsize, start + count * PAGE), _NUMBER)
        old_page_count = -(-old_size // PAGE)
        ascend_within_the_file = (np.diff(pages, prepend=-1, append=old_page_count) > 0).all()
        if not ascend_within_the_file or mark_offset // PAGE not in pages:
            return None
        return cls(old_size, mark_offset, start, pages)

    @classmethod
    def of(cls, descriptor: int) -> Journal | None:
        """Like `find`, and raise if the file is marked and has lost its journal."""
        size = os.fstat(descriptor).st_size
        offset = _mark_offset(descriptor, size)
        if offset is None or os.pread(descriptor, 1, offset) != _MARK:
            return None
        if journal := cls.find(partial(os.pread, descriptor), size):
            return journal
        raise OSError(errno.EIO, "a write was interrupted, and the end of the file has been lost since")

    def read_old(self, read: Read, length: int, offset: int) -> bytes:
        """Return bytes of the file as it was. `read` gives them as they are."""
        parts = []
        for size, at in in_pages(offset, min(offset + length, self.old_size)):
            slot = int(self.pages.searchsorted(at // PAGE))
            is_saved = slot < len(self.pages) and self.pages[slot] == at // PAGE
            if is_saved:
                parts.append(read(size, self.start + slot * PAGE + at % PAGE))
            else:
                parts.append(read(size, at))
        return b"".join(parts)

    def save(self, descriptor: int) -> None:
        """Copy the pages, as they are now, to the journal's place."""
        os.ftruncate(descriptor, self.start)
        for slot, page in enumerate(self.pages.tolist()):
            old = os.pread(descriptor, min(PAGE, self.old_size - page * PAGE), page * PAGE)
            write_at(descriptor, old, self.start + slot * PAGE)
        trailer = _TRAILER.pack(self.old_size, self.mark_offset, len(self.pages), _MAGIC)
        write_at(descriptor, self.pages.tobytes() + trailer, self.start + len(self.pages) * PAGE)
        sync(descriptor)

    def fill_pages(self, descriptor: int, read: Read) -> None:
        """Give the pages the bytes that `read` has for them, under the mark."""
        version = read(1, self.mark_offset)
        write_at(descriptor, _MARK, self.mark_offset)
        sync(descriptor)
        for offset in (self.pages * PAGE).tolist():
            data = bytearray(read(min(PAGE, self.old_size - offset), offset))
            within = self.mark_offset - offset
            if 0 <= within < PAGE:
                data[within : within + 1] = _MARK
            write_at(descriptor, data, offset)
        sync(descriptor)
        write_at(descriptor, version, self.mark_offset)
        sync(descriptor)

    def roll_back(self, descriptor: int) -> None:
        self.fill_pages(descriptor, partial(self.read_old, partial(os.pread, descriptor)))
        os.ftruncate(descriptor, self.old_size)


def overwrite(descriptor: int, pages: Iterable[int], read_new: Read, old_size: int, new_size: int) -> None:
    """Change pages below `old_size`. What belongs after that is there already, and a failure removes it."""
    try:
        mark_offset = _mark_offset(descriptor, old_size)
        if mark_offset is None:
            raise OSError(errno.EIO, "something else has overwritten the file meanwhile")
        numbers = np.array(sorted({*pages, mark_offset // PAGE}), _NUMBER)
        journal = Journal(old_size, mark_offset, max(old_size, new_size), numbers)
        journal.save(descriptor)
    except BaseException:
        os.ftruncate(descriptor, old_size)
        raise
    try:
        journal.fill_pages(descriptor, read_new)
    except BaseException:
        journal.roll_back(descriptor)
        raise
    with suppress(OSError):  # the write has succeeded, and no reader looks at what is left over
        os.ftruncate(descriptor, new_size)


def repair(descriptor: int) -> bool:
    """Undo an interrupted write, and tell whether there was one."""
    if journal := Journal.of(descriptor):
        journal.roll_back(descriptor)
    return journal is not None


def _mark_offset(descriptor: int, size: int) -> int | None:
    """The mark takes the place of the superblock's version."""
    offset = find_signature(descriptor, size)
    if offset is None:
        return None
    return offset + len(SIGNATURE)


class InterruptedFile(File):
    """A file with a journal, which reads as it was before the write that was interrupted."""

    fallback_reason = "a write to the file was interrupted; `dask-hslab repair` undoes it"

    def __init__(self, marked: File, journal: Journal) -> None:
        self._marked = marked
        self._journal = journal
        self.path = marked.path
        self.token = marked.token
        self.size = journal.old_size
        self.remote = marked.remote

    @classmethod
    def of(cls, file: File, name: str, settings: Settings) -> InterruptedFile | None:
        with suppress(OSError):  # then the reason why HDF5 refused the file says more
            journal = Journal.find(partial(_read, file, name, settings), file.size)
            if journal:
                return cls(file, journal)
        return None

    def stream(self, name: str, settings: Settings) -> ReadStream:
        marked = partial(_read, self._marked, name, settings)
        return ReadStream(partial(self._journal.read_old, marked), self.size)

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        now = self._marked.current(name, settings, written_here)
        return self if now is self._marked else now

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        raise HslabError(f"{about_file(self.path, name)}: {self.fallback_reason}")

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        return self._marked.find(reference, prefixes, name, settings)


def old_contents(stream: Any) -> ReadStream | None:
    """Return an open file as it was before a write that was interrupted, if one was."""

    def read(length: int, offset: int) -> bytes:
        stream.seek(offset)
        return bytes(stream.read(length))

    stream.seek(0, os.SEEK_END)
    journal = Journal.find(read, stream.tell())
    if journal is None:
        return None
    return ReadStream(partial(journal.read_old, read), journal.old_size)


def _read(file: File, name: str, settings: Settings, length: int, offset: int) -> bytes:
    return file.read_range(offset, offset + length, name, settings)


class ReadStream:
    """What h5py needs of a file object to read it. h5py looks at no count, so zeros follow the end."""

    def __init__(self, read: Read, size: int) -> None:
        self._read = read
        self._size = size
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._size
        self._position = offset
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, length: int) -> bytes:
        self._position += length
        return self.read_at(length, self._position - length)

    def read_at(self, length: int, offset: int) -> bytes:
        return self._read(length, offset).ljust(length, b"\0")
