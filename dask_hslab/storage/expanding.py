"""From a user's `source` argument to files."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..errors import where
from ..hints import Settings
from .file import File
from .globs import WILDCARD, in_order, local_matches, matching
from .local import LocalFile
from .postponing import side_by_side
from .remote import RemoteFile
from .transport import Transport, is_local, is_s3, is_web, retrying, split_query, without_secrets

_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]+://")
_PROTOCOLS = re.compile(r"(?:^|(?<=::))[A-Za-z][\w+.-]*(?=://|::)")
_S3_CONNECTIONS = 100  # as for HTTP; botocore's own 10 would hold back the hint concurrency


def is_url(source: Any) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None and not os.path.exists(source)


def expand(
    sources: Sequence[Any], name: str, settings: Settings, storage_options: Mapping[str, Any]
) -> list[File]:
    """Return the files that paths, globs, URLs and open fsspec files stand for. `name` is for messages."""
    find = partial(_files, name=name, settings=settings, storage_options=storage_options)
    if len(sources) > 1 and all(is_url(source) or hasattr(source, "fs") for source in sources):
        return [file for files in side_by_side(find, list(sources), settings.concurrency) for file in files]
    return [file for source in sources for file in find(source)]


def is_fsspec_file(source: Any) -> bool:
    """Tell whether an open file can be reached again, by its file system and its path."""
    return hasattr(source, "fs") and hasattr(source, "path") and not getattr(source, "compression", None)


def _files(source: Any, name: str, settings: Settings, storage_options: Mapping[str, Any]) -> list[File]:
    if is_fsspec_file(source):
        return [_in_filesystem(_transport_of_open_file(source), name, settings)]
    if is_url(source):
        return _remote_files(transport_of_url(source, name, settings, storage_options), name, settings)
    if isinstance(source, str | bytes | os.PathLike):
        return _local_files(source, name, settings)
    raise TypeError(
        f"cannot read from {type(source).__name__}; give a path, a glob, a URL, a list of them, "
        "an open h5py object or an open file"
    )


def _with_options(filesystem: Any, **options: Any) -> Any:
    return type(filesystem)(*filesystem.storage_args, **filesystem.storage_options | options)


def _transport_of_open_file(file: Any) -> Transport:
    filesystem, key = file.fs, file.path
    if getattr(file, "version_id", None):
        key = f"{split_query(key)[0]}?versionId={file.version_id}"
    if is_web(key) and type(filesystem).async_impl:
        # Options given to `open`, such as headers, are kept on the file alone.
        options = {k: v for k, v in getattr(file, "kwargs", {}).items() if k != "asynchronous"}
        filesystem = _with_options(filesystem, **options)
    return Transport(filesystem, key)


def transport_of_url(url: str, name: str, settings: Settings, options: Mapping[str, Any]) -> Transport:
    import fsspec

    shown = without_secrets(url)
    subject = where(shown, name)
    try:
        for protocol in _PROTOCOLS.findall(shown):
            fsspec.get_filesystem_class(protocol)
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None
    except ImportError as error:
        raise ImportError(f"{subject}: {error}; dask-hslab[remote] brings HTTP and S3") from None
    # An archive or an FTP server is reached as early as this.
    filesystem, key = retrying(lambda: fsspec.url_to_fs(url, **options), subject, settings)
    if is_s3(filesystem):
        config = {"max_pool_connections": _S3_CONNECTIONS} | filesystem.config_kwargs
        uncached = options.get("skip_instance_cache", False)  # the one option that an instance forgets
        filesystem = _with_options(filesystem, config_kwargs=config, skip_instance_cache=uncached)
    return Transport(filesystem, key)


def _in_filesystem(transport: Transport, name: str, settings: Settings) -> File:
    if is_local(transport.filesystem):
        return LocalFile.at(transport.key, name, settings)
    if settings.driver or settings.swmr:
        raise ValueError(f"{where(transport.shown, name)}: the hints driver and swmr are for local files")
    return RemoteFile.at(transport, name, settings)


def _remote_files(transport: Transport, name: str, settings: Settings) -> list[File]:
    key, query = split_query(transport.key)
    parts = key.split("/")
    in_host = 3 if "://" in key else 0
    wild = [place for place, part in enumerate(parts) if place >= in_host and WILDCARD.search(part)]
    try:
        return [_in_filesystem(transport, name, settings)]
    except FileNotFoundError:
        if not wild:
            raise
    filesystem, plain = transport.filesystem, unquote if is_web(key) else str
    if is_local(filesystem):
        return _local_files(key, name, settings)

    def members(folder: str) -> dict[str, bool]:
        return Transport(filesystem, folder).members(where(transport.shown, name), settings)

    top = "".join(f"{part}/" for part in parts[: wild[0]])
    matches = in_order(set(matching(top, parts[wild[0] :], members, plain)), transport.shown, name, plain)
    return side_by_side(
        lambda match: _in_filesystem(Transport(filesystem, match + query), name, settings),
        matches,
        settings.concurrency,
    )


def _local_files(given: str | bytes | os.PathLike[Any], name: str, settings: Settings) -> list[File]:
    path = os.fsdecode(given)
    if not os.path.exists(path):
        path = os.path.expanduser(path)
    if os.path.exists(path) or not WILDCARD.search(path):
        return [LocalFile.at(path if os.path.isabs(path) else str(Path(path).absolute()), name, settings)]
    matches = local_matches(path, name)
    if isinstance(given, os.PathLike) and len(matches) == 1 and not re.search(r"[*?]|\[\[\]", path):
        raise FileNotFoundError(
            errno.ENOENT,
            f"{where(path, name)}: there is no such file; to read {matches[0]!r}, which it matches "
            "as a pattern, give it as a str",
        )
    return [LocalFile.at(match, name, settings) for match in matches]
