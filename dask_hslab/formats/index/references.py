"""How an index names its files, finds them again, and tells that one has changed."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ...errors import FileChangedError, RefusedError, where
from ...hints import Settings
from ...storage.expanding import is_url, transport_of_url
from ...storage.file import File
from ...storage.local import LocalFile, Stamp
from ...storage.remote import RemoteFile
from ...storage.replies import Version
from ...storage.targets import LocalTarget, Target
from ...storage.transport import Transport, is_local, is_web
from .records import Record, text, whole

_SECOND = 10**9


def file_record(file: File, index: Target) -> Record:
    """Return a file's path as seen from the index, and its version."""
    if isinstance(file, RemoteFile):
        marks = {"etag": file.version.tag, "last_modified": file.version.modified}
        return {"path": _remote_path(file, index), "size": file.size} | {k: v for k, v in marks.items() if v}
    if not isinstance(file, LocalFile) or file.fallback_reason:
        raise ValueError(f"{file.path!r} cannot be indexed: {file.fallback_reason or 'it has no path'}")
    if not isinstance(index, LocalTarget):
        raise ValueError(
            f"{index.path!r} could not reach the local file {file.path!r}; save the index beside the files, "
            "and publish their folder"
        )
    path = os.path.relpath(file.path, os.path.dirname(index.path))
    if os.path.realpath(os.path.join(index.scratch, path)) != os.path.realpath(file.path):  # .. after a link
        path = os.path.relpath(os.path.realpath(file.path), index.scratch)
    return {"path": path, "size": file.size, "mtime_ns": file.stamps[0].modified}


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

    def as_recorded(self, record: Record, name: str) -> File:
        """Return the version in the record, without a look at the file."""
        place, size = self._place(text(record["path"]), name), whole(record["size"])
        if isinstance(place, str):
            return LocalFile(place, None, (Stamp(0, size, 0, 0),))
        version = Version(size, text(record.get("etag", "")), text(record.get("last_modified", "")))
        file = _IndexedRemoteFile(place, version, nonce=self._index.token)
        file.index_path = self._index.path
        return file

    def as_it_is(self, record: Record, name: str) -> File:
        """Return the version that there is now."""
        place = self._place(text(record["path"]), name)
        return (
            LocalFile.at(place, name, self._settings)
            if isinstance(place, str)
            else RemoteFile.at(place, name, self._settings)
        )

    def to_read(self, record: Record, name: str) -> tuple[File, bool]:
        """Return a file, and whether it is the recorded version. If it must be, and is not, raise."""
        file = self.as_recorded(record, name)
        if file.remote and self._settings.check_unchanged:
            return file, True
        file = self.as_it_is(record, name)
        if not (same := is_recorded(file, record)) and self._settings.check_unchanged:
            raise _changed(file.path, name, self._index.path)
        return file, same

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


def is_recorded(file: File, record: Record) -> bool:
    """Compare the size, and the marks that the record and the file both have."""
    if file.size != record["size"]:
        return False
    if isinstance(file, RemoteFile):
        marks = (record.get("etag"), file.version.tag), (record.get("last_modified"), file.version.modified)
        return next((recorded == seen for recorded, seen in marks if recorded and seen), True)
    if not isinstance(file, LocalFile) or "mtime_ns" not in record:
        return True
    recorded, seen = record["mtime_ns"], file.stamps[0].modified
    # Many ways of copying a file with its time keep only whole seconds, or microseconds.
    return any(seen == recorded // step * step for step in (1, 100, 1000, _SECOND))
