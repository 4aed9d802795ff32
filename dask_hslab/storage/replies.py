"""One range request to a web server or to S3, with the headers of its reply.

fsspec's `cat_file` returns the body alone. It cannot tell which range came, nor of which version.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from .._compat.s3 import get_object
from .failures import BadReply

IGNORES_RANGE = 'the server ignores Range requests; put "simplecache::" before the URL to download the file'
_COMPRESSIONS = ("gzip", "deflate", "br", "zstd")
_AT = " at "  # parts an ETag from the place that it holds for


class Version(NamedTuple):
    """What a store says about an object that changes when the object does. What it does not say is empty."""

    size: int
    tag: str = ""  # an ETag, or the store's number for the version
    modified: str = ""

    @property
    def is_marked(self) -> bool:
        """Whether there is more to go by than the size."""
        return bool(self.tag or self.modified)

    @property
    def etag(self) -> str:
        """The tag as the server gave it."""
        return self.tag.partition(_AT)[0]


class Reply(NamedTuple):
    """The start of a range, or all of it. The size in `version` is -1 if the reply does not tell it."""

    version: Version
    data: bytes


async def get_from_web(filesystem: Any, url: str, start: int, stop: int, hang_up: bool = False) -> Reply:
    """With `hang_up` the connection is not used again, so the next may lead to another mirror."""
    headers = {**filesystem.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    headers["Range"] = _range(start, stop)
    if hang_up:
        headers["Connection"] = "close"
    options = filesystem.kwargs | {"headers": headers}
    session = await filesystem.set_session()
    async with session.get(filesystem.encode_url(url), **options) as reply:
        reply.raise_for_status()
        if stop > start and reply.headers.get("content-encoding") in _COMPRESSIONS:
            raise BadReply(IGNORES_RANGE.replace("ignores", "compresses its replies to"), transient=False)
        version, data = await _checked(reply.status, reply.headers, reply.content.read, start, stop)
        if reply.history and reply.url.path != reply.history[0].url.path:
            version = _redirected(version, reply.url.path)
        return Reply(version, data)


def _redirected(version: Version, path: str) -> Version:
    """Add to a version where a redirect led, if another file could otherwise have the same.

    Files that were written together share their time, and nginx and Apache make an ETag of time and size.
    Other ETags are left alone, since some servers put a new token into the path of each redirect.
    """
    of_time_and_size = f"{version.size:x}" in version.tag.strip('"').split("-")
    if not version.is_marked or (version.tag and not of_time_and_size):
        return version
    place = hashlib.sha256(ascii(path).encode()).hexdigest()[:16]  # the path may be a secret
    return version._replace(tag=f"{version.tag}{_AT}{place}")


async def get_from_s3(filesystem: Any, path: str, start: int, stop: int) -> Reply:
    bucket, key, version_id = filesystem.split_path(path)
    if not key:
        raise IsADirectoryError
    options = dict(filesystem.req_kw)
    if version_id:
        options["VersionId"] = version_id
    reply = await get_object(filesystem, Bucket=bucket, Key=key, Range=_range(start, stop), **options)
    try:
        metadata = reply["ResponseMetadata"]
        status, headers = metadata["HTTPStatusCode"], metadata["HTTPHeaders"]
        return await _checked(status, headers, reply["Body"].read, start, stop)
    finally:
        reply["Body"].close()


def _range(start: int, stop: int) -> str:
    """An empty range cannot be asked for. One byte brings the headers as well."""
    return f"bytes={start}-{max(stop - 1, start)}"


async def _checked(
    status: int,
    headers: Mapping[str, str],
    read: Callable[[int], Awaitable[bytes]],
    start: int,
    stop: int,
) -> Reply:
    """Look at the headers before the body, which might be the whole of a large file."""
    most = max(stop - start, 1)
    if status == 206:
        promised, size = _content_range(headers, start, most)
        data = await _up_to(promised + 1, read)
        if len(data) != promised:
            raise BadReply(f"a reply had {len(data)} of the {promised} bytes that it named", transient=True)
    elif start == stop:  # only the version is wanted
        data = b""
        size = -1
        if headers.get("content-encoding") not in _COMPRESSIONS:
            size = int(headers.get("content-length", -1))
    elif start or int(headers.get("content-length", 0)) > most:
        raise BadReply(IGNORES_RANGE, transient=False)
    else:
        data = await _up_to(most + 1, read)
        size = len(data)
        if size > most:
            raise BadReply(IGNORES_RANGE, transient=False)
    # Proxies mark an ETag as weak on some replies and not on others.
    tag = headers.get("etag", "").removeprefix("W/")
    return Reply(Version(size, tag, headers.get("last-modified", "")), data[: stop - start])


def _content_range(headers: Mapping[str, str], start: int, most: int) -> tuple[int, int]:
    """Return the length of a partial reply, and the size of the object or -1. Raise if it is another part."""
    given = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", headers.get("content-range", ""))
    if given:
        first, last, size = given.groups()
        length = int(last) + 1 - start
        if int(first) == start and 0 < length <= most:
            return length, -1 if size == "*" else int(size)
    raise BadReply("a reply was for another range than was asked for", transient=True)


async def _up_to(most: int, read: Callable[[int], Awaitable[bytes]]) -> bytes:
    parts = []
    while most and (part := await read(most)):
        parts.append(part)
        most -= len(part)
    return b"".join(parts)
