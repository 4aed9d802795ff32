"""From a user's `source` argument to files."""

from __future__ import annotations

import errno
import glob
import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
from h5py import h5r

from ..errors import where
from ..hints import Settings
from .file import File
from .held import HeldFile, file_of
from .links import decode
from .local import LocalFile
from .remote import RemoteFile
from .transport import Transport, retrying, without_secrets

_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]+://")
_WILDCARD = re.compile(r"[*?[]")


class Place(NamedTuple):
    """An object's path in a file."""

    file: File
    name: str


def is_url(source: Any) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None and not os.path.exists(source)


def locate(
    source: Any, name: str | None, settings: Settings, storage_options: Mapping[str, Any] | None
) -> list[Place]:
    """Return the place of `name` in each file that `source` stands for."""
    if name is not None and not isinstance(name, str):
        raise TypeError(f"the name of a dataset is a str, not {type(name).__name__}")
    if isinstance(source, list | tuple):
        if not source:
            raise ValueError(f"the list of files for {name!r} is empty")
        return [place for item in source for place in locate(item, name, settings, storage_options)]
    if isinstance(source, h5py.HLObject):
        return [_place_of_handle(source, name, settings)]
    if name is None:
        raise ValueError("give the name of a dataset; only an open h5py dataset needs none")
    return [Place(file, name) for file in _files(source, name, settings, storage_options or {})]


def locate_one(
    source: Any, name: str | None, settings: Settings, storage_options: Mapping[str, Any] | None
) -> Place:
    """Like `locate`, for a front end that reads one file."""
    place, *others = locate(source, name, settings, storage_options)
    if others:
        raise ValueError(
            f"{where(place.file.path, place.name)}: {len(others) + 1} files were given, and one is needed"
        )
    return place


def _files(source: Any, name: str, settings: Settings, storage_options: Mapping[str, Any]) -> list[File]:
    if hasattr(source, "fs") and hasattr(source, "path") and not getattr(source, "compression", None):
        key = source.path
        if getattr(source, "version_id", None) and "?versionId=" not in key:
            key += f"?versionId={source.version_id}"
        return [_in_filesystem(source.fs, key, name, settings)]
    if is_url(source):
        return _remote_files(*open_filesystem(source, storage_options), name, settings)
    if isinstance(source, str | bytes | os.PathLike):
        return _local_files(os.fsdecode(source), name, settings)
    if hasattr(source, "read") and hasattr(source, "seek"):
        return [HeldFile(h5py.File(source, "r"), None)]
    raise TypeError(
        f"cannot read from {type(source).__name__}; give a path, a glob, a URL, a list of them, "
        "an open h5py object or an open file"
    )


def open_filesystem(url: str, storage_options: Mapping[str, Any]) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and the URL's key in it."""
    import fsspec

    try:
        filesystem, key = fsspec.url_to_fs(url, **storage_options)
    except ImportError as error:
        error.add_note('For HTTP and S3, install the extra "remote" of dask-hslab.')
        raise
    return filesystem, key


def _in_filesystem(filesystem: Any, key: str, name: str, settings: Settings) -> File:
    if "file" in filesystem.protocol and not isinstance(filesystem.protocol, str):
        return LocalFile.at(key, name, settings)
    if settings.driver or settings.swmr:
        raise ValueError(
            f"{where(without_secrets(key), name)}: the hints driver and swmr are for local files"
        )
    return RemoteFile(Transport(filesystem, key), name, settings)


def _remote_files(filesystem: Any, key: str, name: str, settings: Settings) -> list[File]:
    try:
        return [_in_filesystem(filesystem, key, name, settings)]
    except FileNotFoundError:
        # In an HTTP URL, a question mark starts the query.
        if not _WILDCARD.search(key.partition("?")[0] if "://" in key else key):
            raise
    shown = without_secrets(filesystem.unstrip_protocol(key))
    filesystem.invalidate_cache()
    matches = retrying(lambda: filesystem.glob(key), where(shown, name), settings)
    return [_in_filesystem(filesystem, match, name, settings) for match in _in_order(matches, shown, name)]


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


def _in_order(matches: list[str], pattern: str, name: str) -> list[str]:
    """Sort the matches of a glob naturally: f2 before f10."""
    if not matches:
        raise FileNotFoundError(errno.ENOENT, f"{where(pattern, name)}: no file matches")

    def natural(path: str) -> tuple[list[Any], str]:
        parts = re.split("([0-9]+)", path)
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], path

    return sorted(matches, key=natural)


def _place_of_handle(handle: h5py.HLObject, name: str | None, settings: Settings) -> Place:
    if not handle:
        raise ValueError(f"the h5py object for {name or 'the dataset'!r} is closed")
    file, own_name = handle.file, handle.name
    if own_name is None or file.get(own_name) != handle:
        # HDF5 remembers the path by which an object was reached, which may have led through other files.
        own_name = h5r.get_name(handle.ref, file.id)
    if not own_name:
        raise ValueError(f"the object in {file.filename!r} has no name; link it into a group first")
    own_name = decode(own_name) if isinstance(own_name, bytes) else own_name
    if name is None or (
        isinstance(handle, h5py.Dataset) and name in (own_name[1:], posixpath.basename(own_name))
    ):
        name = own_name
    name = posixpath.join(own_name, name)
    return Place(file_of(file, name, settings), name)
