"""Requests to a remote store through fsspec: checked, retried, and reported without secrets.

`cat_ranges` is not used. It returns errors among its results, or raises one and loses the rest, so
no single range can be retried; and it holds every reply until the last has come. Neither it nor
`cat_file` checks that a reply is the range that was asked for.
"""

from __future__ import annotations

import errno
import os
import pickle
import random
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from dask.tokenize import tokenize

from ..errors import HslabError
from ..hints import Settings

_T = TypeVar("_T")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
_VERSION_KEYS = ("ETag", "etag", "VersionId", "generation")
_TIME_KEYS = ("Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created")

_IGNORES_RANGE = 'the server ignores Range requests; put "simplecache::" before the URL to download the file'
# The second form is a password with an unescaped "/" or "?", which no port looks like.
_USER = re.compile(r"(?<=://)(?:[^/?]*@|[^/?:\[]*:(?!\d*(?:[/?:]|$)).*@)")
_NEXT_IN_CHAIN = re.compile(r"(::(?=[\w+.-]+://))")

# File systems that are not asynchronous (FTP, archives, caches) share one connection or one position.
_one_at_a_time = threading.RLock()


def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class Version(NamedTuple):
    """What a store says about an object that changes when the object does."""

    size: int
    marks: tuple[tuple[str, str], ...]


class Changed(Exception):
    """A reply is from another version of the object."""


class _BadReply(Exception):
    """A reply is not what was asked for. The message is ours, so it is fit to show."""

    def __init__(self, message: str, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def split_query(url: str) -> tuple[str, str]:
    """Part a URL before its query string. Off the web, a question mark may also be a wildcard."""
    mark = re.search(r"\?" if is_web(url) else r"\?[\w.-]+=", url)
    return (url[: mark.start()], url[mark.start() :]) if mark else (url, "")


def without_secrets(url: str) -> str:
    """Return a URL, or a chain of them, without user names, passwords and query strings."""
    return "".join(split_query(_USER.sub("", part))[0] for part in _NEXT_IN_CHAIN.split(url))


class Transport:
    """One object, or one folder, in an fsspec file system."""

    def __init__(self, filesystem: Any, key: str) -> None:
        self._filesystem, self.key, self._process = filesystem, key, os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return Transport, (self._filesystem, self.key)

    @property
    def filesystem(self) -> Any:
        if self._process != os.getpid():
            # Its event loop does not survive a fork.
            self._filesystem, self._process = pickle.loads(pickle.dumps(self._filesystem)), os.getpid()
        return self._filesystem

    @property
    def shown(self) -> str:
        return without_secrets(self.key if is_web(self.key) else self.filesystem.unstrip_protocol(self.key))

    @property
    def digest(self) -> str:
        """Tells this object from others that are shown alike, without showing the keys that reach it."""
        options = self.filesystem.storage_args, self.filesystem.storage_options
        return tokenize(self.key, options, ensure_deterministic=False)

    @property
    def _asynchronous(self) -> bool:
        # A cache passes on the attributes of the file system that it wraps; its class does not.
        return bool(type(self.filesystem).async_impl)

    def _call(self, method: Callable[..., _T], settings: Settings, **options: Any) -> _T:
        if self._asynchronous:
            return method(self.key, timeout=settings.timeout, **options)
        with _one_at_a_time:
            return method(self.key, **options)

    def version(self, subject: str, settings: Settings) -> Version:
        """Ask the store, not fsspec's cache of listings, what the object is now."""

        from fsspec.implementations.cached import CachingFileSystem

        if isinstance(self.filesystem, CachingFileSystem):
            # Some caches answer from a listing, which on the web has no sizes.
            return Transport(self.filesystem.fs, self.key).version(subject, settings)

        def ask() -> Version:
            self.filesystem.invalidate_cache(self.key)
            info = self._call(self.filesystem.info, settings)
            if info["type"] == "directory":
                raise IsADirectoryError
            if info["size"] is None:
                raise _BadReply("the server does not tell the size of the file", transient=False)
            keys = [key for key in _VERSION_KEYS if info.get(key)] or [k for k in _TIME_KEYS if info.get(k)]
            return Version(int(info["size"]), tuple((key, str(info[key])) for key in keys))

        return retrying(ask, subject, settings)

    def members(self, subject: str, settings: Settings) -> dict[str, bool]:
        """Return the names in the folder, and whether each is a folder itself."""

        def ask() -> list[dict[str, Any]]:
            self.filesystem.invalidate_cache(self.key.rstrip("/"))
            return list(self._call(self.filesystem.ls, settings, detail=True))

        members = {}
        for info in retrying(ask, subject, settings):
            # A web page links to more than the members of its folder, such as to itself in another order.
            folder, _, name = info["name"].rstrip("/").rpartition("/")
            if folder.strip("/") == self.key.strip("/") and not (is_web(folder) and re.search("[?#]", name)):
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
        proved = False

        async def check_headers(reply: Any) -> None:
            nonlocal proved
            reply.raise_for_status()
            try:
                proved = _check_http_reply(reply.status, reply.headers, start, stop, version)
            except (Changed, _BadReply):
                reply.close()
                raise

        def ask() -> bytes:
            options: dict[str, Any] = {"start": start, "end": stop}
            if self._asynchronous and is_web(self.key):
                # aiohttp calls this before the body is read, which might be the whole file.
                headers = {**self.filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
                options |= {"raise_for_status": check_headers, "headers": headers}
            data: bytes = self._call(self.filesystem.cat_file, settings, **options)
            if len(data) > stop - start:
                raise _BadReply(_IGNORES_RANGE, transient=False)
            if len(data) < stop - start:
                raise _BadReply(
                    f"a reply had {len(data)} of the {stop - start} bytes asked for", transient=True
                )
            return data

        return retrying(ask, subject, settings, abandoned), proved


def _check_http_reply(status: int, headers: Any, start: int, stop: int, version: Version) -> bool:
    if any(headers.get(key, mark) != mark for key, mark in version.marks):
        raise Changed
    if status == 206:
        given = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("Content-Range", ""))
        if given and given[2] not in ("*", str(version.size)):
            raise Changed
        if not given or int(given[1]) != start:
            raise _BadReply("a reply was for another range than was asked for", transient=True)
    elif (start, stop) != (0, version.size):
        raise _BadReply(_IGNORES_RANGE, transient=False)
    return bool(version.marks) and all(key in headers for key, _ in version.marks)


def retrying(
    request: Callable[[], _T], subject: str, settings: Settings, abandoned: threading.Event | None = None
) -> _T:
    """Make a request, and repeat it with growing pauses while it fails in a way that may pass."""
    attempt, delay = 0, _FIRST_DELAY
    while True:
        attempt += 1
        try:
            return request()
        except (Changed, ImportError, MemoryError):
            raise
        except Exception as error:
            number, cause, transient = _diagnose(error)
        # Raised out here, the error is not chained to the client's, whose text holds the whole URL.
        if not transient:
            raise OSError(number, f"{subject}: {cause}") if number else HslabError(f"{subject}: {cause}")
        if attempt > settings.retries or _pause(delay * random.uniform(0.5, 1), abandoned):
            raise HslabError(f"{subject}: {cause}" + f", after {attempt} attempts" * (attempt > 1))
        delay = min(2 * delay, _LONGEST_DELAY)


def _pause(seconds: float, abandoned: threading.Event | None) -> bool:
    """Wait, and tell whether the reply has ceased to be wanted."""
    return (abandoned or threading.Event()).wait(seconds)


def _diagnose(error: Exception) -> tuple[int | None, str, bool]:
    """Return the errno that a user would expect, the cause, and whether it may pass.

    The client's own text is never passed on, since it may hold keys.
    """
    if isinstance(error, _BadReply):
        return None, str(error), error.transient
    if isinstance(error, IsADirectoryError):
        return errno.EISDIR, "this is a directory", False
    # The HTTP file system reports every failure to get an object's size as FileNotFoundError.
    *_, root = chain = list(_causes(error))
    status, code = next(filter(None, map(_status, chain)), (None, ""))
    if status == 404 or (status is None and isinstance(root, FileNotFoundError)):
        return errno.ENOENT, f"there is no such object (404 Not Found{code})", False
    if status in (401, 403) or (status is None and isinstance(root, PermissionError)):
        refusal = "401 Unauthorized" if status == 401 else "403 Forbidden"
        return errno.EACCES, f"access is denied ({refusal}{code})", False
    if status is not None:
        return None, f"the server replied with status {status}{code}", status in (408, 429) or status >= 500
    if any(isinstance(link, TimeoutError) for link in chain):
        return None, "the request timed out", True
    cause = chain[1] if isinstance(error, FileNotFoundError) else error
    kind = type(cause).__name__
    if option := isinstance(cause, TypeError) and re.search(r"keyword argument ('\w+')", str(cause)):
        return None, f"the store has no option {option[1]}", False
    if "Credential" in kind:
        return errno.EACCES, f'there are no usable keys ({kind}); public data needs {{"anon": True}}', False
    lasting = isinstance(cause, TypeError | ValueError | LookupError | NotImplementedError)
    refused = ": the connection was refused" if isinstance(root, ConnectionRefusedError) else ""
    return None, f"the request failed with {kind}{refused}", not lasting


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> tuple[int, str] | None:
    """Return the failing HTTP status in an error of aiohttp or botocore, and S3's word for it."""
    status, code = getattr(error, "status", None), ""
    if isinstance(response := getattr(error, "response", None), dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code = str(response.get("Error", {}).get("Code") or "")
    return (status, f", {code}" * code.isalpha()) if isinstance(status, int) and status >= 300 else None
