"""Requests to a remote store through fsspec: checked, retried, and reported without secrets.

`cat_ranges` is not used. It returns errors among its results, is concurrent only on some file
systems, and neither it nor `cat_file` checks that a reply is the range that was asked for.
"""

from __future__ import annotations

import errno
import os
import pickle
import random
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from ..errors import HslabError
from ..hints import Settings

_T = TypeVar("_T")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 10.0
_VERSION_KEYS = ("ETag", "etag", "VersionId", "generation")
_TIME_KEYS = ("Last-Modified", "LastModified", "last_modified", "mtime", "updated", "created")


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


_IGNORES_RANGE = "the server ignores Range requests, so the file must be downloaded first"


def without_secrets(url: str) -> str:
    """Return a URL, or a chain of them, without user names, passwords and query strings."""
    return "::".join(re.sub(r"(?<=://)[^/]*@", "", part.partition("?")[0]) for part in url.split("::"))


class Transport:
    """One object in an fsspec file system."""

    def __init__(self, filesystem: Any, key: str) -> None:
        self._filesystem, self.key, self._process = filesystem, key, os.getpid()
        self.is_http = key.startswith(("http://", "https://"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Transport, (self._filesystem, self.key)

    @property
    def filesystem(self) -> Any:
        if self._process != os.getpid():
            # Its event loop does not survive a fork.
            self._filesystem, self._process = pickle.loads(pickle.dumps(self._filesystem)), os.getpid()
        return self._filesystem

    def _patience(self, settings: Settings) -> dict[str, Any]:
        return {"timeout": settings.timeout} if self.filesystem.async_impl else {}

    def version(self, subject: str, settings: Settings) -> Version:
        """Ask the store, not fsspec's cache of listings, what the object is now."""

        def ask() -> Version:
            self.filesystem.invalidate_cache(self.key)
            info = self.filesystem.info(self.key, **self._patience(settings))
            if info["type"] == "directory":
                raise IsADirectoryError
            if info["size"] is None:
                raise _BadReply("the server does not tell the size of the file", transient=False)
            keys = [key for key in _VERSION_KEYS if info.get(key)] or [k for k in _TIME_KEYS if info.get(k)]
            return Version(int(info["size"]), tuple((key, str(info[key])) for key in keys))

        return retrying(ask, subject, settings)

    def read(
        self, start: int, stop: int, version: Version, subject: str, settings: Settings
    ) -> tuple[bytes, bool]:
        """Return the bytes from `start` to `stop`, and whether the reply proved them to be of `version`."""
        proved = False

        async def check_headers(reply: Any) -> None:
            nonlocal proved
            reply.raise_for_status()
            proved = _check_http_reply(reply.status, reply.headers, start, stop, version)

        def ask() -> bytes:
            options = self._patience(settings)
            if self.is_http:
                # aiohttp calls this before the body is read, which might be the whole file.
                headers = {**self.filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
                options |= {"raise_for_status": check_headers, "headers": headers}
            data: bytes = self.filesystem.cat_file(self.key, start=start, end=stop, **options)
            if len(data) > stop - start:
                raise _BadReply(_IGNORES_RANGE, transient=False)
            if len(data) < stop - start:
                raise _BadReply(
                    f"a reply had {len(data)} of the {stop - start} bytes asked for", transient=True
                )
            return data

        return retrying(ask, subject, settings), proved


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


def retrying(request: Callable[[], _T], subject: str, settings: Settings) -> _T:
    """Make a request, and repeat it with growing pauses while it fails in a way that may pass."""
    attempt = 0
    while True:
        attempt += 1
        try:
            return request()
        except (Changed, MemoryError):
            raise
        except Exception as error:
            number, cause, transient = _diagnose(error)
        # Raised out here, the error is not chained to the client's, whose text holds the whole URL.
        if not transient:
            raise OSError(number, f"{subject}: {cause}") if number else HslabError(f"{subject}: {cause}")
        if attempt > settings.retries:
            raise HslabError(f"{subject}: {cause}, after {attempt} attempts")
        time.sleep(min(_FIRST_DELAY * 2 ** (attempt - 1), _LONGEST_DELAY) * random.uniform(0.5, 1))


def _diagnose(error: Exception) -> tuple[int | None, str, bool]:
    """Return the errno that a user would expect, the cause, and whether it may pass."""
    if isinstance(error, _BadReply):
        return None, str(error), error.transient
    # The HTTP file system reports every failure to get an object's size as FileNotFoundError.
    *_, root = chain = list(_causes(error))
    status = next(filter(None, map(_status, chain)), None)
    if status == 404 or (status is None and isinstance(root, FileNotFoundError)):
        return errno.ENOENT, "there is no such object (404 Not Found)", False
    if status in (401, 403) or (status is None and isinstance(root, PermissionError)):
        return (
            errno.EACCES,
            f"access is denied ({'401 Unauthorized' if status == 401 else '403 Forbidden'})",
            False,
        )
    if isinstance(error, IsADirectoryError):
        return errno.EISDIR, "this is a directory", False
    if status is not None and status >= 400:
        return None, f"the server replied with status {status}", status in (408, 429) or status >= 500
    if any(isinstance(link, TimeoutError) for link in chain):
        return None, "the request timed out", True
    cause = chain[1] if isinstance(error, FileNotFoundError) else error
    lasting = isinstance(cause, TypeError | ValueError) or "Credential" in type(cause).__name__
    return None, f"the request failed with {type(cause).__name__}", not lasting


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """Return the HTTP status in an error of aiohttp or botocore."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)) or None
    status = getattr(error, "status", None)
    return status if isinstance(status, int) else None
