"""From a user's `source` argument to files."""

from __future__ import annotations

import errno
import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from ..errors import where
from ..hints import Settings
from .file import File
from .local import LocalFile
from .remote import RemoteFile
from .transport import Transport, is_web, retrying, split_query, without_secrets

_T = TypeVar("_T")

_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]+://")
_PROTOCOLS = re.compile(r"(?:^|(?<=::))[A-Za-z][\w+.-]*(?=://|::)")
_WILDCARD = re.compile(r"[*?[]")
_S3_CONNECTIONS = 100  # as for HTTP; botocore's own 10 would hold back the hint concurrency


def is_url(source: Any) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None and not os.path.exists(source)


def expand(
    sources: Sequence[Any], name: str, settings: Settings, storage_options: Mapping[str, Any]
) -> list[File]:
    """Return the files that paths, globs, URLs and open fsspec files stand for. `name` is for messages."""
    find = partial(_files, name=name, settings=settings, storage_options=storage_options)
    if len(sources) > 1 and all(is_url(source) or hasattr(source, "fs") for source in sources):
        return _concurrently(find, sources, name, settings)
    return [file for source in sources for file in find(source)]


def is_fsspec_file(source: Any) -> bool:
    """Tell whether an open file can be reached again, by its file system and its path."""
    return hasattr(source, "fs") and hasattr(source, "path") and not getattr(source, "compression", None)


def _files(source: Any, name: str, settings: Settings, storage_options: Mapping[str, Any]) -> list[File]:
    if is_fsspec_file(source):
        return [_in_filesystem(_transport_of_open_file(source), name, settings)]
    if is_url(source):
        return _remote_files(_transport_of_url(source, name, settings, storage_options), name, settings)
    if isinstance(source, str | bytes | os.PathLike):
        return _local_files(os.fsdecode(source), name, settings)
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


def _transport_of_url(url: str, name: str, settings: Settings, options: Mapping[str, Any]) -> Transport:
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
    if "s3" in type(filesystem).protocol and hasattr(filesystem, "config_kwargs"):
        config = {"max_pool_connections": _S3_CONNECTIONS} | filesystem.config_kwargs
        uncached = options.get("skip_instance_cache", False)  # the one option that an instance forgets
        filesystem = _with_options(filesystem, config_kwargs=config, skip_instance_cache=uncached)
    return Transport(filesystem, key)


def _in_filesystem(transport: Transport, name: str, settings: Settings) -> File:
    if type(transport.filesystem).protocol == ("file", "local"):
        return LocalFile.at(transport.key, name, settings)
    if settings.driver or settings.swmr:
        raise ValueError(f"{where(transport.shown, name)}: the hints driver and swmr are for local files")
    return RemoteFile.at(transport, name, settings)


def _concurrently(
    find: Callable[[_T], list[File]], items: Sequence[_T], name: str, settings: Settings
) -> list[File]:
    """Find the files of every item at once, since HDF5 will wait for them one after another."""

    def prepare(item: _T) -> list[File]:
        files = find(item)
        for file in files:
            if isinstance(file, RemoteFile):
                file.head(1, name, settings)
        return files

    with ThreadPoolExecutor(settings.concurrency, "hslab-locate") as pool:
        return [file for files in pool.map(prepare, items) for file in files]


def _remote_files(transport: Transport, name: str, settings: Settings) -> list[File]:
    key, query = split_query(transport.key)
    parts = key.split("/")
    in_host = 3 if "://" in key else 0
    wild = [place for place, part in enumerate(parts) if place >= in_host and _WILDCARD.search(part)]
    try:
        return [_in_filesystem(transport, name, settings)]
    except FileNotFoundError:
        if not wild:
            raise
    top = Transport(transport.filesystem, "".join(f"{part}/" for part in parts[: wild[0]]))
    matches = set(_matches(top, parts[wild[0] :], where(transport.shown, name), settings))
    return _concurrently(
        lambda match: [_in_filesystem(Transport(transport.filesystem, match + query), name, settings)],
        _in_order(list(matches), transport.shown, name, unquote if is_web(key) else str),
        name,
        settings,
    )


def _matches(folder: Transport, pattern: list[str], subject: str, settings: Settings) -> Iterator[str]:
    """Yield the files under `folder` that match. fsspec's glob passes over a folder that fails to list."""
    first, *rest = pattern
    if first == "**":
        yield from _matches(folder, rest or ["*"], subject, settings)
    plain = unquote if is_web(folder.key) else str
    for member, is_folder in folder.members(subject, settings).items():
        hidden = member.startswith(".") and not first.startswith(".")
        if hidden or not fnmatch.fnmatchcase(plain(member), plain(first)):
            continue
        if is_folder and (rest or first == "**"):
            inner = Transport(folder.filesystem, f"{folder.key}{member}/")
            yield from _matches(inner, pattern if first == "**" else rest, subject, settings)
        elif not is_folder and not rest:
            yield folder.key + member


def _local_files(path: str, name: str, settings: Settings) -> list[File]:
    paths = [path]
    if not os.path.exists(path):
        paths = [path := os.path.expanduser(path)]
        if _WILDCARD.search(path) and not os.path.exists(path):
            paths = _in_order(glob.glob(path, recursive=True), path, name)
    return [
        LocalFile.at(path if os.path.isabs(path) else str(Path(path).absolute()), name, settings)
        for path in paths
    ]


def _in_order(matches: list[str], pattern: str, name: str, plain: Callable[[str], str] = str) -> list[str]:
    """Sort the matches of a glob naturally: f2 before f10."""
    if not matches:
        raise FileNotFoundError(errno.ENOENT, f"{where(pattern, name)}: no file matches")

    def natural(path: str) -> tuple[list[Any], str]:
        parts = re.split("([0-9]+)", plain(path))
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], path

    return sorted(matches, key=natural)
