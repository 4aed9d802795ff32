"""How an index names its files, finds them again, and tells that one has changed."""

from __future__ import annotations

import os
import posixpath
import shlex
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias
from urllib.parse import unquote

from ..errors import FileChangedError, RefusedError, where
from ..hints import Settings
from ..storage.cache import CACHE
from ..storage.expanding import transport_of_url
from ..storage.file import File
from ..storage.local import LocalFile, Stamp
from ..storage.remote import RemoteFile
from ..storage.replies import Version
from ..storage.targets import LocalTarget, Target
from ..storage.transport import Transport, is_local
from ..storage.urls import is_url, is_web
from .checksums import head_crc
from .records import FileRecord

_ROUNDING = 2 * 10**9  # of a time by ZIP, or by FAT
Checksum: TypeAlias = Callable[[File], int | None]
# Describes a file anew, and tells whether the index says the same of it.
Comparison: TypeAlias = Callable[[File], bool]


def file_records(files: Iterable[File], index: Target) -> list[FileRecord]:
    """Return each file's path as seen from the index, and its version."""
    real_folder = cache(os.path.realpath)  # on a network file system, each part of a path is a round trip
    return [_record(file, index, real_folder) for file in files]


def _record(file: File, index: Target, real_folder: Callable[[str], str]) -> FileRecord:
    if isinstance(file, RemoteFile):
        version = file.version
        return FileRecord(
            _remote_path(file, index), file.size, etag=version.tag, last_modified=version.modified
        )
    if not isinstance(file, LocalFile) or file.fallback_reason:
        raise ValueError(f"{file.path!r} cannot be indexed: {file.fallback_reason or 'it has no path'}")
    if not isinstance(index, LocalTarget):
        raise ValueError(
            f"{index.path!r} could not reach the local file {file.path!r}; save the index beside the files, "
            "and publish their folder"
        )
    path = os.path.relpath(file.path, os.path.dirname(index.path))
    folder, last = os.path.split(file.path)
    if real_folder(os.path.join(index.scratch, os.path.dirname(path))) != real_folder(
        folder
    ):  # .. after a link
        path = os.path.relpath(os.path.join(real_folder(folder), last), index.scratch)
    return FileRecord(path, file.size, mtime_ns=file.stamps[0].modified, ctime_ns=file.stamps[0].changed)


def _remote_path(file: RemoteFile, index: Target) -> str:
    if isinstance(index, LocalTarget):
        return file.path
    # The first three parts are the scheme, nothing, and the host or bucket.
    ours, theirs = index.path.split("/", 3), file.path.split("/", 3)
    if ours[:3] != theirs[:3]:
        raise ValueError(
            f"{index.path!r} could not reach {file.path!r}: a remote index stays in its own bucket"
        )
    path = posixpath.relpath("/" + theirs[3], posixpath.dirname("/" + ours[3]))
    return unquote(path) if is_web(file.path) else path


class _IndexedRemoteFile(RemoteFile):
    """Its version is checked on the replies, and a change is reported with the way to mend the index."""

    index_path = ""

    def changed(self, name: str, what: str = "the file") -> FileChangedError:
        return _changed(self.path, name, self.index_path)


def _changed(path: str, name: str, index_path: str) -> FileChangedError:
    index = shlex.quote(index_path)
    return FileChangedError(
        f"{where(path, name)}: the file has changed since it was indexed; update the index with: "
        f"dask-hslab index {index} -o {index}"
    )


class References:
    """Finds the files of the index `index`. `name` arguments serve only the error messages."""

    def __init__(self, index: File, settings: Settings, storage_options: Mapping[str, Any]) -> None:
        self._index, self._settings, self._storage_options = index, settings, storage_options
        self._folder = "" if index.remote else os.path.dirname(os.path.realpath(index.path))
        self._opening = uuid.uuid4().hex

    def as_recorded(self, record: FileRecord, name: str) -> File:
        """Return the version in the record, without a look at the file."""
        place, size = self._place(record.path, name), record.size
        if isinstance(place, str):
            return LocalFile(place, None, (Stamp(0, size, 0, 0),))
        version = Version(size, record.etag, record.last_modified)
        file = _IndexedRemoteFile(place, version, nonce=self._index.token)
        file.index_path = self._index.path
        return file

    def as_it_is(self, record: FileRecord, name: str) -> File:
        """Return the version that there is now."""
        place = self._place(record.path, name)
        return (
            LocalFile.at(place, name, self._settings)
            if isinstance(place, str)
            else RemoteFile.at(place, name, self._settings)
        )

    def to_read(
        self, record: FileRecord, name: str, metadata_crc: Checksum, describes: Comparison
    ) -> tuple[File, bool]:
        """Return a file, and whether it is the recorded version. If it must be, and is not, raise."""
        file, check = self.as_recorded(record, name), self._settings.check_unchanged
        if file.remote and check and (record.etag or record.last_modified or record.head_crc is None):
            return file, True  # each reply is compared with the record
        # A server is asked once. From then on, each reply is compared with the version that it gave.
        key = "indexed file", self._opening, record.path
        if not (file.remote and check and (file := CACHE.get(key))):
            file = self.as_it_is(record, name)
            if not self.is_recorded(file, record, name, metadata_crc, describes):
                if check:
                    raise _changed(file.path, name, self._index.path)
                return file, False
            if file.remote:
                CACHE.put(key, file, 0, self._settings.index_cache_size)
        return file, True

    def is_recorded(
        self, file: File, record: FileRecord, name: str, metadata_crc: Checksum, describes: Comparison
    ) -> bool:
        """Compare the size and the version; and the checksums, where the version leaves doubt."""
        if file.size != record.size:
            return False
        if isinstance(file, RemoteFile):
            seen = file.version
            if record.etag and seen.tag:
                return record.etag in (seen.tag, seen.etag)
            if record.last_modified and seen.modified:
                return record.last_modified == seen.modified
        elif isinstance(file, LocalFile) and file.stamps[0][2:] == (record.mtime_ns, record.ctime_ns):
            return True
        key = "is recorded", self._index.token, file.token
        if (same := CACHE.get(key)) is None:
            if record.head_crc is None:  # version 1 has no checksums
                same = has_its_time(file, record)
            elif record.head_crc != head_crc(file, name, self._settings):
                same = False
            elif record.metadata_crc is not None:
                same = record.metadata_crc == metadata_crc(file)
            else:
                same = has_its_time(file, record) and describes(file)
            CACHE.put(key, same, 0, self._settings.index_cache_size)
        return bool(same)

    def _place(self, path: str, name: str) -> str | Transport:
        index = self._index
        if isinstance(index, RemoteFile):
            if "://" in path or (transport := index.beside(path)) is None:
                raise RefusedError(
                    f"{where(index.path, name)}: {path!r} is outside the index's host or bucket"
                )
            return transport
        if not is_url(path):
            return os.path.normpath(os.path.join(self._folder, path))
        transport = transport_of_url(path, name, self._settings, self._storage_options)
        return transport.key if is_local(transport.filesystem) else transport


def has_its_time(file: File, record: FileRecord) -> bool:
    """Tell whether a file has no other time than the recorded one, as far as archivers keep it."""
    if not isinstance(file, LocalFile) or record.mtime_ns is None:
        return True
    seen = file.stamps[0].modified
    # Python's tarfile passes it through a float, which rounds it by less than a microsecond.
    return abs(seen - record.mtime_ns) < (1000 if seen % 10**6 else _ROUNDING)
