"""Which files the live arrays of this process still read, so that no write takes one from under them.

An array holds nothing open, so neither the system nor HDF5 knows. Instead each view holds a claim, which it
shares with the views that are derived from it, and a weak set has all the claims.
"""

from __future__ import annotations

import errno
import gc
import io
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from .._compat.writers import guard_xarrays_writers
from ..manifest.dataset import StoredDataset
from ..manifest.mosaic import Mosaic, Source
from ..storage.file import File
from ..storage.local import LocalFile, Stamp

# A file is looked up by its path or its inode. A saved index knows no inodes, so there the size serves.
_Key: TypeAlias = str | tuple[str, int]

_LIVE: set[weakref.ref[Claim]] = set()  # unlike a WeakSet, it can be copied while other threads add to it
_NOTED: ContextVar[list[weakref.ref[Claim]] | None] = ContextVar("noted claims", default=None)


class SavedIndex(ABC):
    """What a claim needs of a saved index, whose files are described only when they are read."""

    @abstractmethod
    def recorded_files(self) -> list[File]:
        """Return all that may be read through the index, itself included, without a look at the files."""


class Claim:
    """The claim of some views on the files of their source.

    Once it `is_released`, as by closing a dataset, it counts only against saving those very views.
    """

    __slots__ = ("__weakref__", "_files", "_source", "is_released")

    def __init__(self, source: Source, is_released: bool = False) -> None:
        self._source = source
        self.is_released = is_released
        self._files: dict[_Key, list[File]] | None = None
        reference = weakref.ref(self, _LIVE.discard)
        _LIVE.add(reference)
        noted = _NOTED.get()
        if noted is not None:
            noted.append(reference)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self._source,)

    def candidates(self, keys: Sequence[_Key]) -> Iterator[File]:
        """Yield the files that have one of these keys. It takes no call to the file system."""
        if self._files is None:
            try:
                known = files_of(self._source)
            except (OSError, ValueError):  # a damaged index must not stop the writing of other files
                known = [leaf.file for leaf in self._source.leaves]
            files: dict[_Key, list[File]] = {}
            for file in known:
                for key in _keys_of(file):
                    files.setdefault(key, []).append(file)
            self._files = files
        for key in keys:
            yield from self._files.get(key, ())


def _arrived(source: Source) -> Claim:
    # A cluster's scheduler runs in a thread of the user's process, and keeps tasks a while after their end.
    return Claim(source, is_released=threading.current_thread() is not threading.main_thread())


def files_of(source: Source) -> list[File]:
    """Return the files that a source may read, each once. Its `leaves` may be only samples."""
    files: list[File] = []
    for found in _found_in(source, (StoredDataset, File, SavedIndex)):
        if isinstance(found, StoredDataset):
            files += [found.file, *found.raw_files]
        elif isinstance(found, File):
            files.append(found)
        else:
            files += found.recorded_files()
    return list({id(file): file for file in files}.values())


def _keys_of(file: File) -> list[_Key]:
    if not isinstance(file, LocalFile):
        return [file.path]
    stamp = file.stamps[0]
    if stamp.inode:
        return [file.path, ("inode", stamp.inode)]
    return [file.path, ("size", stamp.size)]


def _live_claims() -> list[Claim]:
    claims = [reference() for reference in _LIVE.copy()]
    return [claim for claim in claims if claim is not None]


@contextmanager
def noting_claims() -> Iterator[list[weakref.ref[Claim]]]:
    """Yield a list that gains the claims which this thread makes meanwhile."""
    outer = _NOTED.get()
    noted: list[weakref.ref[Claim]] = []
    token = _NOTED.set(noted)
    try:
        yield noted
    finally:
        _NOTED.reset(token)
        if outer is not None:
            outer += noted


def files_read_at(path: str) -> list[File]:
    """Return the files of live arrays that are likely to lie at a URL or an absolute path."""
    keys: list[_Key] = [path]
    if os.path.isabs(path):
        try:
            keys += [os.path.realpath(path), ("inode", os.stat(path).st_ino)]
        except OSError:
            return []
    return [file for claim in _live_claims() for file in claim.candidates(keys)]


def _refuse_if_read(path: str, saved: Sequence[Any] | None, empties: bool) -> None:
    """Raise if a local file is still needed. `saved` is the data to write, or None if that is unknown."""
    if _reason_to_refuse(path, saved, empties) is None:
        return
    gc.collect()  # a cycle of references may keep an array that was dropped
    if reason := _reason_to_refuse(path, saved, empties):
        raise PermissionError(errno.EACCES, f"cannot write {path!r}: {reason}, or save with hs.to_netcdf")


def _reason_to_refuse(path: str, saved: Sequence[Any] | None, empties: bool) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    keys: list[_Key] = [path, ("inode", status.st_ino), ("size", status.st_size)]
    leads_here = {path: True}
    readers: set[Claim] = set()
    is_in_use = False
    for claim in _live_claims():
        for file in claim.candidates(keys):
            if file.path not in leads_here:
                leads_here[file.path] = _is_at(file.path, status)
            if leads_here[file.path]:
                readers.add(claim)
                is_in_use |= not claim.is_released and _is_readable(file, status)
    if readers and not readers.isdisjoint(_claims_in(saved)):
        return "the data to save is still to be read from it; load the data first"
    if is_in_use and empties:
        return "an array or a dataset still reads from it; close or delete that first"
    return None


def _is_at(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), status)
    except OSError:
        return False


def _is_readable(file: File, status: os.stat_result) -> bool:
    """An array whose file has changed has nothing left to lose."""
    if not isinstance(file, LocalFile) or file.may_change or not file.stamps[0].inode:
        return True
    return file.stamps[0] == Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _claims_in(saved: Sequence[Any] | None) -> list[Claim]:
    """Data that cannot be looked into may read anything."""
    if saved is None:
        return _live_claims()
    try:
        found = _found_in(saved, (Claim, Mosaic, StoredDataset))
    except Exception:
        return _live_claims()
    return [item for item in found if isinstance(item, Claim)]


class _Finder(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into the void, and stops at objects of some kinds."""

    def __init__(self, kinds: tuple[type, ...]) -> None:
        super().__init__(io.BytesIO())
        self._kinds = kinds
        self.found: list[Any] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, self._kinds):
            self.found.append(item)
        elif not isinstance(item, np.ndarray | np.generic | np.dtype):
            return super().reducer_override(item)
        return tuple, ()


def _found_in(lazy: Any, kinds: tuple[type, ...]) -> list[Any]:
    """Return the objects of these kinds that lazy data would take along to a worker."""
    finder = _Finder(kinds)
    finder.dump(lazy)
    return finder.found


guard_xarrays_writers(_refuse_if_read)
