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
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import dask.config

from ..errors import FileChangedError, HslabError
from ..hints import Settings
from .copies import is_cache
from .exclusion import Patience, opened_alone
from .expanding import transport_of_url
from .failures import status_of
from .file import File
from .journal import repair, sync
from .local import LocalFile
from .remote import RemoteFile
from .replies import Version
from .transport import Changed, Transport, is_local, is_s3, retrying
from .uploads import S3Upload, StagedUpload, Upload
from .urls import is_url, is_web, refuse_mangled_url, without_secrets

_T = TypeVar("_T")

ANY_VERSION = "any"

_ACLS = ("system.posix_acl_access", "system.nfs4_acl")


def target_of(path: Any, settings: Settings, storage_options: Mapping[str, Any] | None = None) -> Target:
    """Return the place that a path or a URL names. Raise at once if no file can be put there."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"cannot write to {type(path).__name__}; give a path or a URL")
    path = os.fsdecode(path)
    target: Target
    if is_url(path):
        transport = transport_of_url(path, "/", settings, storage_options or {})
        if is_local(transport.filesystem):
            target = LocalTarget(transport.key)
        else:
            target = RemoteTarget(transport, settings)
    else:
        refuse_mangled_url(path, "cannot write")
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
    def version_of(self, file: File) -> Hashable | None:
        """Return the `version` that an opened file had, or None if that is another file."""

    @abstractmethod
    def neighbours(self) -> list[str]:
        """Return the names of the files in the same folder, this one included."""

    @abstractmethod
    def as_file(self, settings: Settings) -> File:
        """Return the file as it is now, to be read."""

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

    def has_hard_links(self) -> bool:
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
    def replacing(self, expected: Hashable | None = ANY_VERSION) -> Iterator[str]:
        """Yield the path of an empty local file, which takes this place unless the block fails.

        Whoever makes it from what is there gives the `version` that was there before they looked.
        """
        with self.temporary() as path:
            yield path
            with self.explaining(), self._excluding_writers():
                self.publish(path, expected)

    def _excluding_writers(self) -> AbstractContextManager[object]:
        return nullcontext()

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
        """Return the error for a place that does not hold the expected version."""
        if expected is None:
            return self.error(errno.EEXIST)
        return self.changed()


class LocalTarget(Target):
    """A path on a mounted file system. Symbolic links are followed to `real`."""

    def __init__(self, path: str, model: LocalTarget | None = None) -> None:
        self._model = model  # whose permissions a new file gets, if not those of the old one
        self.path = os.path.join(os.getcwd(), path)
        self.real = os.path.realpath(path)
        self.scratch, self.name = os.path.split(self.real)

    def _status(self) -> os.stat_result | None:
        with self.explaining(), suppress(FileNotFoundError):
            return os.stat(self.real)
        return None

    def is_at(self, path: str) -> bool:
        return os.path.realpath(path) == self.real

    def has_hard_links(self) -> bool:
        status = self._status()
        return status is not None and status.st_nlink > 1

    def _excluding_writers(self) -> AbstractContextManager[object]:
        return opened_alone(self.real, "rb", Patience(self.path, Settings().timeout))

    def check(self) -> None:
        if not os.path.isdir(self.scratch):
            shown = without_secrets(self.path)  # it may be a URL that has lost its scheme
            folder = self.scratch if shown == self.path else os.path.dirname(shown)
            raise FileNotFoundError(errno.ENOENT, f"cannot write {shown!r}: there is no folder {folder!r}")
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

    def version_of(self, file: File) -> Hashable | None:
        if not isinstance(file, LocalFile):
            return None
        stamp = file.stamps[0]
        status = self._status()
        if file.path not in (self.path, self.real):
            is_likely = status is not None and stamp.inode in (status.st_ino, 0)
            if not (is_likely and self.is_at(file.path)):
                return None
        if not stamp.inode:
            # A saved index knows no stamps. Each read through it checks the file against its record.
            return self.version()
        return tuple(stamp)

    def neighbours(self) -> list[str]:
        with os.scandir(self.scratch) as entries:
            return [entry.name for entry in entries if entry.is_file()]

    def as_file(self, settings: Settings) -> File:
        return LocalFile.at(self.real, "/", settings)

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
            sync(file.fileno())
            is_in_place = expected is None and self._link(temporary)
            if not is_in_place:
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
        sync(descriptor)
    finally:
        os.close(descriptor)


class RemoteTarget(Target):
    """An object in a store that fsspec reaches. It is built on the local disk, and uploaded."""

    def __init__(self, transport: Transport, settings: Settings) -> None:
        self._transport = transport
        self._settings = settings
        if is_cache(transport.filesystem):  # what that holds may be older than the object
            self._transport = Transport(transport.filesystem.fs, transport.key)
        self.path = transport.shown
        self.name = posixpath.basename(self.path)
        self.scratch = os.path.abspath(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        self._subject = f"cannot write {self.path!r}"

    def _ask(self, request: Callable[[], _T]) -> _T:
        return retrying(request, self._subject, self._settings)

    def check(self) -> None:
        filesystem, key = self._transport.filesystem, self._transport.key
        if is_web(key):
            raise ValueError(f"{self._subject}: a web server is only read from")
        if is_s3(filesystem):
            bucket = filesystem.split_path(key)[0]
            if not self._ask(lambda: _may_exist(filesystem, bucket)):
                raise self.error(errno.ENOENT, f"there is no bucket {bucket!r}")
        os.makedirs(self.scratch, exist_ok=True)

    def _stored(self) -> Version | None:
        """Return the version of the object, even if it is empty, or None if there is none."""
        try:
            return self._transport.version(self._subject, self._settings)
        except FileNotFoundError:
            return None
        except PermissionError:
            # S3 says that a key is missing only to those who may list the whole bucket.
            if is_s3(self._transport.filesystem) and not self._ask(self._is_listed):
                return None
            raise

    def _is_listed(self) -> bool:
        filesystem = self._transport.filesystem
        bucket, key, _ = filesystem.split_path(self._transport.key)
        listing = filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        return any(entry["Key"] == key for entry in listing.get("Contents", ()))

    def version(self) -> Hashable | None:
        stored = self._stored()
        if stored is None or not stored.size:
            return None
        return stored

    def version_of(self, file: File) -> Hashable | None:
        if isinstance(file, RemoteFile) and self.is_at(file.path):
            return file.version
        return None

    def neighbours(self) -> list[str]:
        folder = self._transport.with_key(posixpath.dirname(self._transport.key))
        members = folder.members(self._subject, self._settings)
        return [name for name, is_folder in members.items() if not is_folder]

    def as_file(self, settings: Settings) -> File:
        return RemoteFile.at(self._transport, "/", settings)

    def sibling(self, name: str) -> RemoteTarget:
        key = posixpath.join(posixpath.dirname(self._transport.key), name)
        return RemoteTarget(self._transport.with_key(key), self._settings)

    def _copy(self, path: str) -> None:
        filesystem, key = self._transport.filesystem, self._transport.key
        self._ask(lambda: filesystem.get_file(key, path))

    def publish(self, temporary: str, expected: Hashable | None = ANY_VERSION) -> None:
        upload = self._upload_of(temporary, expected)
        try:
            self._ask(upload.send)
        except (Changed, OSError) as failure:
            if upload.may_have_landed and self._has_landed(temporary, expected):
                return
            if isinstance(failure, Changed):
                raise self._unexpected(expected) from None
            raise failure from None

    def _upload_of(self, temporary: str, expected: Hashable | None) -> Upload:
        def check_version() -> None:
            if self.version() != expected:
                raise Changed

        filesystem, key = self._transport.filesystem, self._transport.key
        check = None if expected == ANY_VERSION else check_version
        if not is_s3(filesystem):
            return StagedUpload(filesystem, key, temporary, check)
        return S3Upload(filesystem, key, temporary, check, self._condition(expected))

    def _condition(self, expected: Hashable | None) -> dict[str, str]:
        """Return the headers by which S3 itself refuses to replace another version."""
        if expected == ANY_VERSION:
            return {}
        stored = expected if isinstance(expected, Version) else self._stored()  # an empty object, or none
        if not stored:
            return {"IfNoneMatch": "*"}
        return {"IfMatch": stored.tag.partition(" ")[0]}

    def _has_landed(self, temporary: str, expected: Hashable | None) -> bool:
        """After the reply to an upload was lost, look at the object. Raise if that does not tell."""
        with suppress(OSError):
            stored = self._stored()
            if stored and stored.size == os.path.getsize(temporary):
                with self.temporary() as copy:
                    self._copy(copy)
                    if filecmp.cmp(copy, temporary, shallow=False):
                        return True
            if expected in (ANY_VERSION, self.version()):
                return False
        raise HslabError(
            f"{self._subject}: the store did not confirm the upload, which may have landed; look at the "
            "object before you write again"
        ) from None

    def remove(self) -> None:
        filesystem, key = self._transport.filesystem, self._transport.key
        with suppress(FileNotFoundError):
            self._ask(lambda: filesystem.rm_file(key))


def _may_exist(filesystem: Any, bucket: str) -> bool:
    """Keys that reach only a prefix may not ask about their bucket."""
    try:
        filesystem.call_s3("head_bucket", Bucket=bucket)
    except OSError as error:
        status, _ = status_of(error)
        if status not in (403, 404):
            raise
        return status == 403
    return True
