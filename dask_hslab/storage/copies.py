"""fsspec's caches (`simplecache::`, `filecache::`, `blockcache::`), with a folder for each version.

A cache knows its copy by the URL alone, and goes on serving it after the object has changed.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .replies import Version

CACHES = ("simplecache", "filecache", "blockcache", "cached")


def is_cache(filesystem: Any) -> bool:
    from fsspec.implementations.cached import CachingFileSystem

    return isinstance(filesystem, CachingFileSystem)


def options_for_archive(options: Mapping[str, Any], key: str, version: Version) -> dict[str, Any]:
    """Return the options of a cache from which an archive is read, so that it holds only this version."""
    storage = options.get("cache_storage", "TMP")
    if storage == "TMP":
        # fsspec ignores the option, but makes another instance for it, with its own temporary folder.
        return {**options, "version": _digest(version) if version.is_marked else uuid.uuid4().hex}
    folders = [storage] if isinstance(storage, str | os.PathLike) else storage
    _keep_only(folders[-1], key, version)
    return {**options, "cache_storage": [_folder(folder, key, version) for folder in folders]}


class Copies:
    """The copies that a cache holds of one object."""

    def __init__(self, cache: Any, key: str) -> None:
        self._cache, self._key = cache, key

    def cache_of(self, version: Version) -> Any:
        """Return the file system that reads a version's copy, and makes it if there is none."""
        cache = self._cache
        cache.fs.invalidate_cache(self._key)
        # An instance that was kept would remember blocks of a copy that has since been removed.
        own = {"fs": cache.fs, "target_protocol": None, "skip_instance_cache": True}
        folders = [_folder(folder, self._key, version) for folder in cache.storage]
        return type(cache)(**cache.storage_options | own | {"cache_storage": folders})

    def discard(self, version: Version) -> None:
        """Remove a copy that may be cut short, or may have been made after the object changed."""
        shutil.rmtree(_folder(self._cache.storage[-1], self._key, version), ignore_errors=True)

    def keep_only(self, version: Version) -> None:
        _keep_only(self._cache.storage[-1], self._key, version)


def _keep_only(storage: str | os.PathLike[str], key: str, version: Version) -> None:
    """Remove the copies that are not known to be of this version."""
    parent, current = os.path.split(_folder(storage, key, version))
    with suppress(FileNotFoundError):
        for name in os.listdir(parent):
            if name != current or not version.is_marked:
                shutil.rmtree(os.path.join(parent, name), ignore_errors=True)


def _folder(storage: str | os.PathLike[str], key: str, version: Version) -> str:
    return os.path.join(storage, f"hslab-{_digest(key)}", _digest(version))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
