"""From a user's `source` argument to files."""

from __future__ import annotations

import errno
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from urllib.parse import unquote

from ..errors import WHOLE_FILE, about_file
from ..hints import Settings
from .copies import CACHES, options_for_archive
from .file import File
from .globs import WILDCARD, in_order, local_matches, matching, repeats
from .local import LocalFile, system_error
from .redirects import guarded
from .remote import RemoteFile
from .threads import fan_out
from .transport import OpenedArchive, Transport, is_local, is_s3, retrying
from .urls import is_url, is_web, refuse_mangled_url, split_query, without_secrets

_T = TypeVar("_T")
_Place: TypeAlias = str | Transport | File  # a local path, a remote one, or a file that has been looked at

_PROTOCOLS = re.compile(r"(?:^|(?<=::))[A-Za-z][\w+.-]*(?=://|::)")
_ARCHIVES = ("zip", "tar", "libarchive")
_S3_CONNECTIONS = 100  # as for HTTP; botocore's own 10 would hold back the hint concurrency


def expand(
    sources: Sequence[Any], name: str, settings: Settings, storage_options: Mapping[str, Any]
) -> list[File]:
    """Return the files that paths, globs, URLs and open fsspec files stand for. `name` is for messages."""
    return visit_each(sources, name, settings, storage_options, lambda file: file)


def visit_each(
    sources: Sequence[Any],
    name: str,
    settings: Settings,
    storage_options: Mapping[str, Any],
    visit: Callable[[File], _T],
) -> list[_T]:
    """Like `expand`, but return `visit` of each file, which is called while the file is still open."""

    def open_and_visit(place: _Place) -> tuple[File, _T]:
        file = place if isinstance(place, File) else _file_at(place, name, settings)
        return file, visit(file)

    find = partial(_places, name=name, settings=settings, storage_options=storage_options)
    by_source = fan_out(find, sources, settings.concurrency)
    visited = iter(fan_out(open_and_visit, itertools.chain(*by_source), settings.concurrency))
    results = []
    for places in by_source:
        matches = list(itertools.islice(visited, len(places)))
        repeated = repeats([file for file, _ in matches if isinstance(file, LocalFile)], name)
        results += [result for file, result in matches if file.path not in repeated]
    return results


def is_fsspec_file(source: Any) -> bool:
    """Tell whether an open file can be reached again, by its file system and its path."""
    return hasattr(source, "fs") and hasattr(source, "path") and not getattr(source, "compression", None)


def _places(
    source: Any, name: str, settings: Settings, storage_options: Mapping[str, Any]
) -> Sequence[_Place]:
    if is_fsspec_file(source):
        return [_transport_of_open_file(source)]
    if is_url(source):
        return _remote_places(transport_of_url(source, name, settings, storage_options), name, settings)
    if isinstance(source, str | bytes | os.PathLike):
        return _local_paths(source, name)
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
        options = dict(getattr(file, "kwargs", {}))
        options.pop("asynchronous", None)
        filesystem = _with_options(filesystem, **guarded(filesystem.storage_options | options, key))
    return Transport(filesystem, key)


def _check_protocols(shown: str, name: str) -> None:
    """Raise unless fsspec has a file system for each link of a URL."""
    import fsspec

    try:
        for protocol in _PROTOCOLS.findall(shown):
            fsspec.get_filesystem_class(protocol)
    except ValueError as error:
        shown = re.split("[?#]", shown)[0]  # "https" may be misspelt
        raise ValueError(f"{about_file(shown, name)}: {error}") from None
    except ImportError as error:
        advice = "dask-hslab[remote] brings HTTP and S3"
        raise ImportError(f"{about_file(shown, name)}: {error}; {advice}") from None


def transport_of_url(url: str, name: str, settings: Settings, options: Mapping[str, Any]) -> Transport:
    """Return the way to what a URL names. It may be a chain, as in `zip://a.nc::s3://bucket/all.zip`."""
    import fsspec

    shown = without_secrets(url)
    _check_protocols(shown, name)
    subject = about_file(shown, name)

    # fsspec changes the options that it is given for a protocol.
    options = {key: dict(value) if isinstance(value, dict) else value for key, value in options.items()}
    *layers, innermost = url.split("::")
    protocols = [layer.partition(":")[0] for layer in layers]
    store = innermost.partition("://")[0] if "://" in innermost else "file"
    archive = None
    if any(protocol in _ARCHIVES for protocol in protocols):
        transport = transport_of_url(innermost, name, settings, options.get(store, {}))
        archive = OpenedArchive(transport, transport.version(subject, settings))
        for cache in set(protocols[1:]).intersection(CACHES):
            options[cache] = options_for_archive(options.get(cache, {}), transport.key, archive.version)
    if is_web(innermost) and layers:
        options[store] = guarded(options.get(store, {}), innermost)
    elif is_web(innermost):
        options = guarded(options.pop(store, {}) | options, innermost)
    # An archive or an FTP server is reached as early as this.
    filesystem, key = retrying(lambda: fsspec.url_to_fs(url, **options), subject, settings)
    if is_s3(filesystem):
        config = {"max_pool_connections": _S3_CONNECTIONS} | filesystem.config_kwargs
        uncached = options.get("skip_instance_cache", False)  # the one option that an instance forgets
        filesystem = _with_options(filesystem, config_kwargs=config, skip_instance_cache=uncached)
    return Transport(filesystem, key, archive)


def _file_at(place: str | Transport, name: str, settings: Settings) -> File:
    if isinstance(place, str):
        return _local_file(place, name, settings)
    if is_local(place.filesystem):
        return _local_file(place.key, name, settings)
    if settings.driver or settings.swmr:
        raise ValueError(f"{about_file(place.shown, name)}: the hints driver and swmr are for local files")
    return RemoteFile.at(place, name, settings)


def _local_file(path: str, name: str, settings: Settings) -> File:
    try:
        return LocalFile.at(path, name, settings)
    except OSError as error:
        shown = without_secrets(path)  # it may be a URL that has lost its scheme
        if shown == path or os.path.exists(path):
            raise
        number = error.errno
    raise system_error(number, shown, name)


def _remote_places(transport: Transport, name: str, settings: Settings) -> Sequence[_Place]:
    """Return the object that a URL names, or else those that it matches as a glob."""
    key, query = split_query(transport.key)
    parts = key.split("/")
    in_host = 3 if "://" in key else 0  # the parts up to the host's name, which are no glob
    wild = [place for place, part in enumerate(parts) if place >= in_host and WILDCARD.search(part)]
    if not wild:
        return [transport]
    # A name may hold what looks like a wildcard. For a name that it does not have, a server may say 403.
    with suppress(FileNotFoundError, PermissionError):
        return [_file_at(transport, name, settings)]
    if is_local(transport.filesystem):
        return _local_paths(key, name)

    def members(folder: str) -> dict[str, bool]:
        return transport.with_key(folder).members(about_file(transport.shown, name), settings)

    top = "".join(f"{part}/" for part in parts[: wild[0]])
    plain = unquote if is_web(key) else str
    found = set(matching(top, parts[wild[0] :], members, plain))
    matches = in_order(found, transport.shown, name, plain)
    return [transport.with_key(match + query) for match in matches]


def _local_paths(given: str | bytes | os.PathLike[Any], name: str) -> list[str]:
    """Return the absolute path that is given, or else those that it matches as a glob."""
    path = os.fsdecode(given)
    if path.startswith("~") and not os.path.exists(path):
        path = os.path.expanduser(path)
    refuse_mangled_url(path, "cannot read" if name in WHOLE_FILE else f"{name!r} in")
    if not WILDCARD.search(path) or os.path.exists(path):
        if not os.path.isabs(path):
            path = str(Path(path).absolute())
        return [path]
    matches = local_matches(path, name)
    # A Path such as "run[1].h5" most likely names one file, and "run1.h5" is another.
    has_only_brackets = not re.search(r"[*?]|\[\[\]", path)
    if isinstance(given, os.PathLike) and len(matches) == 1 and has_only_brackets:
        raise FileNotFoundError(
            errno.ENOENT,
            f"{about_file(path, name)}: there is no such file; to read {matches[0]!r}, which it matches "
            "as a pattern, give it as a str",
        )
    return matches
