"""Files on a mounted file system, and how to tell that one has changed."""

from __future__ import annotations

import errno
import itertools
import os
import socket
import stat
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..counting import count
from ..errors import about_file
from ..hints import Settings
from ..selection.patterns import Indices
from .descriptors import KeepingOpen, OpenFile, current_work, take_kept
from .file import Consumer, DatasetAccess, File, WriterProbe
from .threads import overlap_waits

_SECOND = 10**9
_KERNEL_TICK = _SECOND // 100


class Stamp(NamedTuple):
    """What changes when a file does. Unlike `modified`, `changed` cannot be set back."""

    inode: int
    size: int
    modified: int
    changed: int


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _stamps(path: str, driver: str | None, name: str) -> tuple[Stamp, ...]:
    """Return a stamp for each of the files in which the driver keeps one HDF5 file."""
    members = [path]
    if driver == "split":
        members = [path + "-m.h5", path + "-r.h5"]
    elif driver == "family" and "%" in path:
        later = (path % number for number in itertools.count(1))
        members = [path % 0, *itertools.takewhile(os.path.exists, later)]
    try:
        statuses = [os.stat(member) for member in members]
    except OSError as error:
        raise system_error(error.errno, path, name) from None
    return tuple(_stamp_of_regular(status, path, name) for status in statuses)


def _stamp_of_regular(status: os.stat_result, path: str, name: str) -> Stamp:
    if stat.S_ISREG(status.st_mode):
        return _stamp(status)
    if stat.S_ISDIR(status.st_mode):
        raise system_error(errno.EISDIR, path, name)
    raise system_error(errno.ESPIPE, path, name)


def _open(path: str, name: str) -> OpenFile:
    try:
        opened = OpenFile(path)
    except OSError as error:
        raise system_error(error.errno, path, name) from None
    if opened.is_slow:
        overlap_waits()
    return opened


def is_open_as(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except OSError:
        return False


def system_error(number: int | None, path: str, name: str) -> OSError:
    cause = os.strerror(number or errno.EIO)
    return OSError(number, f"{about_file(path, name)}: {cause} on host {socket.gethostname()}")


@dataclass(frozen=True, slots=True)
class LocalFile(File):
    """A file by its absolute path.

    A `live` file was being written when it was met, so its stamp proves nothing and its token is unique.
    `access` is set where the file stands for one open dataset.
    """

    path: str
    driver: str | None
    stamps: tuple[Stamp, ...]
    live: str = ""
    access: DatasetAccess | None = None
    is_on_disk = True

    @classmethod
    def at(cls, path: str, name: str, settings: Settings) -> LocalFile:
        """Return the file that is at `path` now."""
        driver = None if settings.driver == "sec2" else settings.driver
        if driver or not current_work():
            file = cls(path, driver, _stamps(path, driver, name))
        else:
            with _open(path, name) as opened:
                file = cls(path, None, (_stamp_of_regular(opened.status, path, name),))
        if settings.swmr:
            return file.as_live()
        # Timestamps advance in ticks. Once the tick of the last write is over, another write will show.
        latest = max(stamp.changed for stamp in file.stamps)
        tick = _KERNEL_TICK
        if latest % _SECOND == 0:  # the file system counts whole seconds
            tick += _SECOND
        age = time.time_ns() - latest
        if abs(age) < tick:
            time.sleep((tick - age) / _SECOND)
        return file

    def as_live(self) -> LocalFile:
        return self if self.live else replace(self, live=uuid.uuid4().hex)

    def with_access(self, access: DatasetAccess | None) -> LocalFile:
        return self if access == self.access else replace(self, access=access)

    @property
    def token(self) -> str:  # type: ignore[override]
        version = self.live or [tuple(stamp) for stamp in self.stamps]
        return f"{self.path}{self.driver}{version}{self.access or ''}"

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.stamps[0].size

    @property
    def may_change(self) -> bool:
        return bool(self.live)

    @property
    def fallback_reason(self) -> str | None:
        if self.live:
            return "the file is open for writing, here or by a SWMR writer"
        if self.driver:
            return f"the file is opened with the {self.driver} driver"
        return None

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        # Opening a file for writing changes its stamp, so an unchanged file needs no word with HDF5.
        if current_work() and not self.fallback_reason:
            with self.open(name) as opened:
                if _stamp(os.fstat(opened.descriptor)) == self.stamps[0]:
                    return self
        stamps = _stamps(self.path, self.driver, name)
        if stamps == self.stamps and not self.live:
            return self
        same_inode = stamps[0].inode == self.stamps[0].inode
        # Mode "w" keeps the inode too, but then the file has shrunk.
        added_to = self.live or stamps[0].size >= self.size
        if same_inode and added_to:
            live = self.as_live()
            if settings.swmr or (written_here and written_here(live, name, settings)):
                return live
        if settings.check_unchanged and not (same_inode and self.live):
            raise self.changed(name)
        return LocalFile.at(self.path, name, settings).with_access(self.access)

    def opening(self) -> KeepingOpen:
        return KeepingOpen()

    def open(self, name: str) -> OpenFile:
        """Return a descriptor. Whoever reads from it calls `check_stamps` with it afterwards."""
        return take_kept(self.path) or _open(self.path, name)

    def check_stamps(self, name: str, opened: OpenFile | None = None) -> None:
        """After a read, raise if it was not of this version."""
        if opened and _stamp(os.fstat(opened.descriptor)) != self.stamps[0]:
            raise self.changed(name)
        if not (opened or self.live) and _stamps(self.path, self.driver, name) != self.stamps:
            raise self.changed(name)

    def read_range(self, start: int, stop: int, name: str, settings: Settings) -> bytes:
        length = min(stop, self.size) - start
        if length <= 0:
            return b""
        with self.open(name) as opened:
            try:
                data = opened.read(length, start)
            except OSError as error:
                raise system_error(error.errno, self.path, name) from None
            self.check_stamps(name, opened)
        count("bytes_read", len(data))
        return data

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        with self.open(name) as opened:
            try:
                consume(rows, opened.descriptor)
            finally:
                self.check_stamps(name, opened)

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        for place in self._places(reference, prefixes):
            try:
                return LocalFile.at(os.path.join(os.getcwd(), place), name, settings)
            except OSError:
                if os.path.isfile(place):
                    raise
        return None

    def _places(self, reference: str, prefixes: Sequence[str]) -> Iterator[str]:
        """Yield the paths that HDF5 tries for a referenced file, in its order."""
        if os.path.isabs(reference):
            yield reference
            reference = os.path.basename(reference)
        for folder in *filter(None, prefixes), os.path.dirname(self.path):
            yield os.path.join(folder, reference)
        yield reference
        yield os.path.join(os.path.dirname(os.path.realpath(self.path)), reference)
