"""Requests to a remote store through fsspec: checked, retried, and reported without secrets.

`cat_ranges` is not used. It returns errors among its results, or raises one and loses the rest, so
no single range can be retried; and it holds every reply until the last has come.
"""

from __future__ import annotations

import os
import pickle
import random
import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin

from ..counting import LOGGER, count
from ..errors import FileChangedError, HslabError
from ..hints import Settings
from .cache import CACHE
from .copies import Copies, is_cache
from .failures import BadReply, diagnose, pause_asked_for, status_of
from .replies import IGNORES_RANGE, Reply, Version, get_from_s3, get_from_web
from .threads import overlap_waits
from .urls import is_web, without_secrets

_T = TypeVar("_T")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
# So often a server is asked for an ETag that it gave before, to see whether it still has that copy.
_MIRROR_PROBES = 16
_VERSION_KEYS = ("ETag", "etag", "VersionId", "generation", "CRC")
_TIME_KEYS = ("Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created")

_NO_NAME = re.compile(r"[?#]|^\.\.?$")

# File systems that are not asynchronous (FTP, archives, caches) share one connection or one position.
_one_at_a_time = threading.RLock()


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Changed(Exception):
    """A reply is from another version of the object."""


def is_local(filesystem: Any) -> bool:
    return bool(type(filesystem).protocol == ("file", "local"))


def is_s3(filesystem: Any) -> bool:
    return "s3" in type(filesystem).protocol and hasattr(filesystem, "config_kwargs")


class OpenedArchive(NamedTuple):
    """The ZIP or tar file that a file system reads, and its version from just before that was opened."""

    transport: Transport
    version: Version


class Transport:
    """One object, or one folder, in an fsspec file system."""

    def __init__(self, filesystem: Any, key: str, archive: OpenedArchive | None = None) -> None:
        self.key = key
        self._archive = archive
        self._connect(filesystem)

    def _connect(self, filesystem: Any) -> None:
        self._filesystem = filesystem
        self._process = os.getpid()
        self._copies = Copies(filesystem, self.key) if is_cache(filesystem) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Transport, (self._filesystem, self.key, self._archive)

    def with_key(self, key: str) -> Transport:
        """Return the way to another object in the same file system."""
        return Transport(self.filesystem, key, self._archive)

    @property
    def filesystem(self) -> Any:
        if self._process != os.getpid():
            # Its event loop does not survive a fork.
            self._connect(pickle.loads(pickle.dumps(self._filesystem)))
        return self._filesystem

    @property
    def shown(self) -> str:
        """The URL, without its secrets."""
        if is_web(self.key):
            return without_secrets(self.key)
        return without_secrets(self.filesystem.unstrip_protocol(self.key))

    @property
    def digest(self) -> str:
        """Tells this object from others that are shown alike, without showing the keys that reach it."""
        from dask.tokenize import tokenize

        options = self.filesystem.storage_args, self.filesystem.storage_options
        return tokenize(self.key, options, ensure_deterministic=False)

    @property
    def _asynchronous(self) -> bool:
        # A cache passes on the attributes of the file system that it wraps; its class does not.
        return bool(type(self.filesystem).async_impl)

    def _call(self, method: Callable[..., _T], settings: Settings, **options: Any) -> _T:
        # Requests to the web are counted as they leave, and a cache or an archive may need none.
        if not (is_web(self.key) or self._copies or self._archive):
            count("requests")
        if self._asynchronous:
            return method(self.key, timeout=settings.timeout, **options)
        with _one_at_a_time:
            return method(self.key, **options)

    @property
    def shows_replies(self) -> bool:
        """Whether a reply's headers can be seen, which tell its range and the object's version."""
        return self._asynchronous and (is_web(self.key) or is_s3(self.filesystem))

    def _get(self, start: int, stop: int, settings: Settings, hang_up: bool = False) -> Reply:
        from fsspec.asyn import sync

        if is_web(self.key):
            get = partial(get_from_web, hang_up=hang_up)
        else:
            get = partial(get_from_s3)
            count("requests")
        filesystem = self.filesystem
        reply: Reply = sync(filesystem.loop, get, filesystem, self.key, start, stop, timeout=settings.timeout)
        count("bytes_read", len(reply.data))
        return reply

    def version(self, subject: str, settings: Settings) -> Version:
        """Ask the store, not fsspec's cache of listings, what the object is now."""
        return self.first_bytes(0, subject, settings)[0]

    def first_bytes(self, length: int, subject: str, settings: Settings) -> tuple[Version, bytes]:
        """Return the version, and up to `length` bytes if they come with the same request."""
        filesystem = self.filesystem
        if self._copies:
            # Some caches answer from a listing, which on the web has no sizes.
            version = Transport(filesystem.fs, self.key, self._archive).version(subject, settings)
            if length:  # the object is being opened
                with _one_at_a_time:
                    self._copies.keep_only(version)
            return version, b""
        if self._archive:
            return self._version_of_member(self._archive, subject, settings), b""

        # An empty object has no first byte. On S3, what is no object may be a folder.
        excused = (416,) if is_web(self.key) else (404, 416)

        def ask() -> tuple[Version, bytes]:
            reply = None
            try:
                if self.shows_replies:
                    reply = self._get(0, length, settings)
            except Exception as error:
                status, _ = status_of(error)
                if status not in excused:
                    raise
            if reply is None or reply.version.size < 0:
                return self._listed_version(settings), b""
            return reply

        return retrying(ask, subject, settings)

    def _version_of_member(self, archive: OpenedArchive, subject: str, settings: Settings) -> Version:
        """The list of members was read once, and says nothing of an archive that has been replaced."""
        seen = archive.transport.version(subject, settings)
        if not archive.transport.is_same(archive.version, seen, subject, settings):
            raise FileChangedError(f"{subject}: the archive has changed since it was opened; open it again")
        member = retrying(partial(self._listed_version, settings), subject, settings)
        return Version(member.size, member.tag + archive.version.tag, archive.version.modified)

    def _listed_version(self, settings: Settings) -> Version:
        self.filesystem.invalidate_cache(self.key)
        info = self._call(self.filesystem.info, settings)
        if info["type"] == "directory":
            raise IsADirectoryError
        if info["size"] is None:
            raise BadReply("the server does not tell the size of the file", transient=False)
        tag = " ".join(str(info[key]) for key in _VERSION_KEYS if info.get(key))
        modified = " ".join(str(info[key]) for key in _TIME_KEYS if info.get(key))
        return Version(int(info["size"]), tag.removeprefix("W/"), modified)

    def is_same(self, version: Version, seen: Version, subject: str, settings: Settings) -> bool:
        """Tell whether what the store has just said of the object fits `version`."""
        same = self._fits(version, seen, subject, settings)
        if self._copies and not same:
            with _one_at_a_time:
                self._copies.discard(version)
        return same

    def _fits(self, version: Version, seen: Version, subject: str, settings: Settings) -> bool:
        if seen.size not in (version.size, -1):
            return False
        if not (version.tag and seen.tag):
            return not (version.modified and seen.modified) or version.modified == seen.modified
        if version.tag in (seen.tag, seen.etag):  # an index may have recorded the ETag alone
            return True
        if not (version.modified and version.modified == seen.modified and is_web(self.key)):
            return False
        if self._copies:
            return Transport(self.filesystem.fs, self.key).is_same(version, seen, subject, settings)
        # Either mirrors give one file their own ETags, or another file has the same size and time.
        return self._has_both(version, seen, subject, settings)

    def _has_both(self, version: Version, seen: Version, subject: str, settings: Settings) -> bool:
        """A replaced object's ETag never comes back, but a mirror's does."""
        key = "mirror", self.key, version, seen.tag
        if not CACHE.get(key) and self.shows_replies:
            probe = partial(self._get, 0, 0, settings, hang_up=True)
            tags = (retrying(probe, subject, settings).version.tag for _ in range(_MIRROR_PROBES))
            if version.tag not in tags:
                return False
            CACHE.put(key, True, 0, settings.index_cache_size)
        return self.shows_replies

    def members(self, subject: str, settings: Settings) -> dict[str, bool]:
        """Return the names in the folder, and whether each is a folder itself."""

        def ask() -> list[dict[str, Any]]:
            self.filesystem.invalidate_cache(self.key.rstrip("/"))
            return list(self._call(self.filesystem.ls, settings, detail=True))

        members = {}
        for info in retrying(ask, subject, settings):
            # A web page links to more than the members of its folder, such as to itself in another order.
            folder, _, name = info["name"].rstrip("/").rpartition("/")
            if is_web(folder):
                folder = urljoin(f"{folder}/", ".")  # Apache links to "./name" if the name has a colon
            if folder.strip("/") == self.key.strip("/") and not (is_web(folder) and _NO_NAME.search(name)):
                members[name] = info["type"] == "directory"
        return members

    def read(
        self,
        start: int,
        stop: int,
        version: Version,
        subject: str,
        settings: Settings,
        abandoned: threading.Event,
    ) -> tuple[bytes, bool]:
        """Return the bytes from `start` to `stop`, and whether the reply proved them to be of `version`."""
        if not self.shows_replies:
            if self._copies and not version.is_marked:  # any version will do, and so the latest is meant
                version = self.version(subject, settings)
            cat = partial(self._cat, start, stop, version, settings)
            return retrying(cat, subject, settings, abandoned), False

        def ask() -> Reply:
            try:
                return self._get(start, stop, settings)
            except Exception as error:
                if status_of(error)[0] != 416:
                    raise
            raise Changed  # it has shrunk

        parts = []
        while start < stop:  # a server may send less than was asked for
            seen, data = retrying(ask, subject, settings, abandoned)
            if not data or not self.is_same(version, seen, subject, settings):
                raise Changed
            parts.append(data)
            start += len(data)
        return b"".join(parts), True

    def _cat(self, start: int, stop: int, version: Version, settings: Settings) -> bytes:
        if not self._copies:
            return self._cat_from(self.filesystem, start, stop, settings)
        with _one_at_a_time:
            try:
                return self._cat_from(self._copies.cache_of(version), start, stop, settings)
            except Exception:
                if getattr(type(self.filesystem), "local_file", False):  # a download may have broken off
                    self._copies.discard(version)
                raise

    def _cat_from(self, filesystem: Any, start: int, stop: int, settings: Settings) -> bytes:
        data: bytes = self._call(filesystem.cat_file, settings, start=start, end=stop)
        count("bytes_read", len(data))
        if len(data) > stop - start:
            raise BadReply(IGNORES_RANGE, transient=False)
        if len(data) < stop - start:
            raise BadReply(f"a reply had {len(data)} of the {stop - start} bytes asked for", transient=True)
        return data


def retrying(
    request: Callable[[], _T], subject: str, settings: Settings, abandoned: threading.Event | None = None
) -> _T:
    """Make a request, and repeat it with growing pauses while it fails in a way that may pass."""
    overlap_waits()
    attempt = 0
    delay = _FIRST_DELAY
    while True:
        attempt += 1
        try:
            return request()
        except (Changed, ImportError, MemoryError):
            raise
        except Exception as error:
            cause, number, transient = diagnose(error)
            asked = pause_asked_for(error)
        # Raised out here, the error is not chained to the client's, whose text holds the whole URL.
        if not transient:
            if number:
                raise OSError(number, f"{subject}: {cause}")
            raise HslabError(f"{subject}: {cause}")
        if asked > settings.timeout:
            raise HslabError(
                f"{subject}: {cause} and asks for a pause of {asked:.0f} s, over the hint timeout"
            )
        pause = max(asked, 0) + delay * random.uniform(0.5, 1)
        if attempt <= settings.retries:
            LOGGER.info("%s: %s; trying again in %.1f s", subject, cause, pause)
        if attempt > settings.retries or _pause(pause, abandoned):
            if attempt > 1:
                cause += f", after {attempt} attempts"
            raise HslabError(f"{subject}: {cause}")
        count("retries")
        delay = min(2 * delay, _LONGEST_DELAY)


def _pause(seconds: float, abandoned: threading.Event | None) -> bool:
    """Wait, and tell whether the reply has ceased to be wanted."""
    return (abandoned or threading.Event()).wait(seconds)
