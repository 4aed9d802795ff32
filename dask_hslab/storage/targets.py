"""Places to write to, local or remote. A file appears there whole or not at all.

with target_of(path, settings, storage_options).replacing() as temporary:
    ...  # write the local file `temporary`
"""

from __future__ import annotations

import errno
import filecmp
import os
import posixpath
import shutil
import stat
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dask.config

from ..errors import FileChangedError
from ..hints import Settings
from .expanding import is_url, transport_of_url
from .failures import status_of
from .journal import repair
from .replies import Version
from .transport import Changed, Transport, is_local, is_s3, is_web, retrying

ANY_VERSION = "any"

_UPLOAD_STEP = 8 * 2**20
_CONDITION_FAILED = (409, 412)
_ACLS = ("system.posix_acl_access", "system.nfs4_acl")


def target_of(path: Any, settings: Settings, storage_options: Mapping[str, Any] | None = None) -> Target:
    """Return the place that a path or a URL names. Raise at once if no file can be put there."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"cannot write to {type(path).__name__}; give a path or a URL")
    target: Target
    if is_url(path := os.fsdecode(path)):
        transport = transport_of_url(path, "/", settings, storage_options or {})
        local = is_local(transport.filesystem)
        target = LocalTarget(transport.key) if local else RemoteTarget(transport, settings)
    else:
        target = LocalTarget(os.path.expanduser(path))
    target.check()
    return target


class Target(ABC):
    """Where a file is to be. It holds nothing open, and pickles."""

    path: str  # fit to show: it has no credentials
    name: str  # the last part of the path
    scratch: str  # the local folder for temporary files

    @abstractmethod
    def check(self) -> None:
        """Raise if no file can be put here."""

    @abstractmethod
    def version(self) -> Hashable | None:
        """Return what changes when the file does, or None if there is no file or an empty one."""

    @abstractmethod
    def sibling(self, name: str) -> Target:
        """Return the place of that name in the same folder, for a file with the permissions of this one."""

    @abstractmethod
    def _copy(self, path: str) -> None:
        """Copy the bytes of the file to a local path."""

    @abstractmethod
    def publish(self, temporary: str, expected: Hashable | None = ANY_VERSION) -> None:
        """Put a finished file from `scratch` in place, if the `version` there is the expected one."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the file, if it is there."""

    def download(self, path: str) -> None:
        """Copy the file to a local path, where an interrupted write is undone."""
        with self.explaining():
            self._copy(path)
            with open(path, "r+b") as copy:
                repair(copy.fileno())

    def has_twin(self) -> bool:
        """Tell whether the file is known to have another name, or a copy in its folder."""
        return False

    def is_at(self, path: str) -> bool:
        """Tell whether the path of a `File` leads here."""
        return path == self.path

    def temporary_path(self, folder: str | None = None) -> str:
        """Return a new hidden path, which no pattern for the real file matches. `folder` is in `scratch`."""
        return os.path.join(folder or self.scratch, f".{self.name[:40]}.{uuid.uuid4().hex[:12]}.tmp")

    def create(self, path: str) -> None:
        """Create an empty temporary file."""
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    @contextmanager
    def temporary(self, folder: str | None = None) -> Iterator[str]:
        """Yield the path of an empty file, which is gone afterwards."""
        path = self.temporary_path(folder)
        try:
            with self.explaining():
                self.create(path)
            yield path
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    @contextmanager
    def replacing(self) -> Iterator[str]:
        """Yield the path of an empty local file, which takes this place unless the block fails."""
        with self.temporary() as path:
            yield path
            self.publish(path)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Make the operating system's errors name this file, and not a temporary one."""
        try:
            yield
        except OSError as error:
            if error.errno is None or self.path in str(error.strerror):
                raise
            raise self.error(error.errno, error.strerror) from None

    def error(self, number: int, cause: str | None = None) -> OSError:
        return OSError(number, f"cannot write {self.path!r}: {cause or os.strerror(number)}")

    def changed(self) -> FileChangedError:
        return FileChangedError(f"cannot write {self.path!r}: something else has changed the file meanwhile")

    def _unexpected(self, expected: Hashable | None) -> OSError:
        return self.error(errno.EEXIST) if expected is None else self.changed()


class LocalTarget(Target):
    """A path on a mounted file system. Symbolic links are followed to `real`."""

    def __init__(self, path: str, model: LocalTarget | None = None) -> None:
        self._model = model
        self.path, self.real = os.path.join(os.getcwd(), path), os.path.realpath(path)
        self.scratch, self.name = os.path.split(self.real)

    def _status(self) -> os.stat_result | None:
        with self.explaining(), suppress(FileNotFoundError):
            return os.stat(self.real)
        return None

    def is_at(self, path: str) -> bool:
        return os.path.realpath(path) == self.real

    def has_twin(self) -> bool:
        if (status := self._status()) is None or status.st_nlink > 1:
            return status is not None
        with os.scandir(self.scratch) as entries:
            files = [each.path for each in entries if each.is_file(follow_symlinks=False)]
        return any(filecmp.cmp(self.real, path, shallow=False) for path in files if path != self.real)

    def check(self) -> None:
        if not os.path.isdir(self.scratch):
            raise self.error(errno.ENOENT, f"there is no folder {self.scratch!r}")
        status = self._status()
        if self.path.endswith(os.sep) or (status and stat.S_ISDIR(status.st_mode)):
            raise self.error(errno.EISDIR)
        if status and not stat.S_ISREG(status.st_mode):
            raise self.error(errno.EINVAL, "it is not a regular file")
        # A rename would replace a write-protected file without asking.
        if status and not os.access(self.real, os.W_OK):
            raise self.error(errno.EACCES)
        if not os.access(self.scratch, os.W_OK | os.X_OK):
            raise self.error(errno.EACCES, f"no temporary file can be made in {self.scratch!r}")

    def version(self) -> Hashable | None:
        status = self._status()
        if status is None or not status.st_size:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def sibling(self, name: str) -> LocalTarget:
        return LocalTarget(os.path.join(self.scratch, name), self)

    def create(self, path: str) -> None:
        # The successor of a private file is private from the start.
        mode = 0o600 if (self._model or self)._status() else 0o666
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))

    def _copy(self, path: str) -> None:
        shutil.copyfile(self.real, path)

    def publish(self, temporary: str, expected: Hashable | None = ANY_VERSION) -> None:
        model = self._model or self
        with self.explaining(), open(temporary, "rb") as file:
            if status := model._status():
                _copy_access(model.real, status, temporary)
            os.fsync(file.fileno())
            if expected is not None or not self._link(temporary):
                if expected not in (ANY_VERSION, self.version()):
                    raise self._unexpected(expected)
                os.replace(temporary, self.real)
        with suppress(OSError):  # the file is in place, and not every file system syncs folders
            _sync_folder(self.scratch)

    def _link(self, temporary: str) -> bool:
        """Give the file its name in one step with the check that the name is free, where that is possible."""
        try:
            os.link(temporary, self.real)
        except OSError:
            return False
        return True

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.real)


def _copy_access(old: str, status: os.stat_result, new: str) -> None:
    """Give a file the owner, the extended attributes, the ACL and the mode of another."""
    for owner in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError):  # only root gives files away
            os.chown(new, *owner)
    names = _extended_attributes(old)
    if _ACLS[0] in _extended_attributes(new):  # from the folder's default
        os.removexattr(new, _ACLS[0])
    for name in sorted(names, key=_ACLS.__contains__):  # an ACL may take away the right to set the others
        try:
            os.setxattr(new, name, os.getxattr(old, name))
        except OSError:
            if name in _ACLS or name.startswith("user."):  # the others are the system's to set
                raise
    if os.stat(new).st_mode != status.st_mode:  # an ACL has set it, and a change would rewrite the ACL
        with suppress(PermissionError):  # some file systems have no permissions
            os.chmod(new, stat.S_IMODE(status.st_mode))


def _extended_attributes(path: str) -> list[str]:
    with suppress(AttributeError, OSError):  # Python has them only on Linux, and not every file system does
        return os.listxattr(path)
    return []


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RemoteTarget(Target):
    """An object in a store that fsspec reaches. It is built on the local disk, and uploaded."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport, self._settings = transport, settings
        self.path, self.name = transport.shown, posixpath.basename(transport.shown)
        self.scratch = os.path.abspath(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        self._subject = f"cannot write {self.path!r}"

    def check(self) -> None:
        filesystem, key = self._transport.filesystem, self._transport.key
        if is_web(key):
            raise ValueError(f"{self._subject}: a web server is only read from")
        if is_s3(filesystem):
            bucket = key.partition("/")[0]
            if not retrying(lambda: filesystem.exists(bucket), self._subject, self._settings):
                raise self.error(errno.ENOENT, f"there is no bucket {bucket!r}, or access to it is denied")
        os.makedirs(self.scratch, exist_ok=True)

    def _stored(self) -> Version | None:
        try:
            return self._transport.version(self._subject, self._settings)
        except FileNotFoundError:
            return None

    def version(self) -> Hashable | None:
        stored = self._stored()
        return stored if stored and stored.size else None

    def sibling(self, name: str) -> RemoteTarget:
        key = posixpath.join(posixpath.dirname(self._transport.key), name)
        return RemoteTarget(Transport(self._transport.filesystem, key), self._settings)

    def _copy(self, path: str) -> None:
        filesystem, key = self._transport.filesystem, self._transport.key
        retrying(lambda: filesystem.get_file(key, path), self._subject, self._settings)

    def publish(self, temporary: str, expected: Hashable | None = ANY_VERSION) -> None:
        try:
            retrying(lambda: self._upload(temporary, expected), self._subject, self._settings)
        except Changed:
            raise self._unexpected(expected) from None

    def _upload(self, temporary: str, expected: Hashable | None) -> None:
        def check() -> None:
            if expected != ANY_VERSION and expected != self.version():
                raise Changed

        filesystem, condition = self._transport.filesystem, {}
        if expected != ANY_VERSION and is_s3(filesystem):  # which checks in one step with the change
            stored = expected if isinstance(expected, Version) else self._stored()  # an empty object, or none
            condition = {"IfMatch": stored.tag.partition(" ")[0]} if stored else {"IfNoneMatch": "*"}
        else:
            check()
        # Unlike `put_file`, this stops at Ctrl-C, and is atomic on stores that keep part of an upload.
        upload = filesystem.open(self._transport.key, "wb", autocommit=False, **condition)
        try:
            with open(temporary, "rb") as source, upload:
                shutil.copyfileobj(source, upload, _UPLOAD_STEP)
            if condition:
                check()  # some servers that speak S3 ignore conditions
            upload.commit()
        except BaseException as error:
            with suppress(Exception):
                upload.discard()
            if condition and isinstance(error, Exception) and status_of(error)[0] in _CONDITION_FAILED:
                raise Changed from None
            raise

    def remove(self) -> None:
        filesystem, key = self._transport.filesystem, self._transport.key
        with suppress(FileNotFoundError):
            retrying(lambda: filesystem.rm_file(key), self._subject, self._settings)
