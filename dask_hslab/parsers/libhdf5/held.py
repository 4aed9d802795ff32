"""Files given as open h5py objects."""

from __future__ import annotations

import io
import os
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import h5py
from h5py import h5f, h5g, h5i, h5r

from ...errors import HslabError, where
from ...hints import Settings
from ...manifest.types import decode
from ...selection.patterns import Indices
from ...storage.file import Consumer, DatasetAccess, File, WriterProbe
from ...storage.journal import old_contents
from ...storage.local import LocalFile, is_open_as
from ...storage.streams import file_behind
from ...storage.urls import is_url, without_secrets
from .access import access_of
from .drivers import descriptor_of, is_writable
from .lock import HDF5_LOCK


def group_of(source: Any) -> Any:
    """Return an h5py group itself, and the group of an open h5py dataset. For anything else, None."""
    if isinstance(source, h5py.Dataset) and source:
        return source.parent
    return source if isinstance(source, h5py.Group) else None


def locate_handle(handle: Any, name: str | None, settings: Settings) -> tuple[File, str]:
    """Return the file behind an open object, and the path of `name` in it."""
    if not isinstance(handle, h5py.HLObject):
        if name is None:
            raise ValueError("give the name of a dataset; only an open h5py dataset needs none")
        return _in_stream(handle, name, settings), name
    if not handle:
        raise ValueError(f"the h5py object for {name or 'the dataset'!r} is closed")
    file = h5i.get_file_id(handle.id)
    own_name = _own_name(handle, file)
    if name is None or (
        isinstance(handle, h5py.Dataset) and name in (own_name[1:], posixpath.basename(own_name))
    ):
        name = own_name
    name = posixpath.join(own_name, name)
    access = access_of(handle.id) if isinstance(handle, h5py.Dataset) else None
    return _file_of(file, name, settings).with_access(access), name


def _own_name(handle: h5py.HLObject, file: h5f.FileID) -> str:
    """Return a path from the root of `file` to the object."""
    name = h5i.get_name(handle.id)
    if name is None or not _leads_to(file, name, handle):
        # HDF5 remembers the path by which an object was reached, which may have led through other files.
        name = h5r.get_name(handle.ref, file)
    if not name:
        raise ValueError(f"the object in {os.fsdecode(file.name)!r} has no name; link it into a group first")
    return decode(name)


def _leads_to(file: h5f.FileID, name: bytes, handle: h5py.HLObject) -> bool:
    try:
        found, own = h5g.get_objinfo(file, name), h5g.get_objinfo(handle.id)
    except (KeyError, OSError, RuntimeError, ValueError):
        return False
    return bool(found.fileno == own.fileno and found.objno == own.objno)


def _in_stream(stream: Any, name: str, settings: Settings) -> File:
    label = getattr(stream, "name", None)
    if not isinstance(label, str):
        label = f"<{type(stream).__name__}>"
    shown = without_secrets(label) if is_url(label) else label
    subject = where(shown, name)
    if isinstance(stream, io.TextIOBase):
        raise TypeError(f"{subject}: the file is open as text; open it with 'rb'")
    try:
        return file_behind(stream, shown, name, settings) or HeldFile(_open_stream(stream), None)
    except HslabError:
        raise
    except (OSError, ValueError) as error:
        raise HslabError(f"{subject}: the file cannot be opened: {error}") from None


def _open_stream(stream: Any) -> h5py.File:
    try:
        return h5py.File(stream, "r")
    except OSError:
        if (old := old_contents(stream)) is None:
            raise
    return h5py.File(old, "r")


def _file_of(handle: h5f.FileID, name: str, settings: Settings) -> LocalFile | HeldFile:
    """Return the file behind a handle: by its path where that leads to the same bytes."""
    descriptor = descriptor_of(handle)
    if descriptor is not None:
        path = os.path.join(os.getcwd(), os.fsdecode(handle.name))
        if is_open_as(path, descriptor):
            return LocalFile.at(path, name, settings)
        # The working directory has changed since the handle was opened, or the file its name.
        if is_open_as(path := os.path.realpath(f"/dev/fd/{descriptor}"), descriptor):
            return LocalFile.at(path, name, settings)
    file = h5py.File(handle)
    return HeldFile(file, _on_disk(file, name, settings))


def _on_disk(handle: h5py.File, name: str, settings: Settings) -> LocalFile | None:
    backed = handle.driver == "core" and handle.id.get_access_plist().get_fapl_core()[1]
    if not backed and handle.driver not in ("stdio", "family", "mpio"):
        return None
    driver = "family" if handle.driver == "family" else settings.driver
    try:
        file = LocalFile.at(
            os.path.join(os.getcwd(), handle.filename), name, replace(settings, driver=driver)
        )
    except FileNotFoundError:
        return None
    return file.as_live() if is_writable(handle.id) else file


class HeldFile(File):
    """A file that only the user's handle reaches, such as one in memory. `on_disk` serves once it closes."""

    def __init__(self, handle: h5py.File, on_disk: LocalFile | None) -> None:
        self._handle, self._on_disk = handle, on_disk
        self._driver = handle.driver
        self.path = on_disk.path if on_disk else f"<{handle.driver} file>"
        self.token = uuid.uuid4().hex
        self.size = handle.id.get_filesize()
        self.access = None

    def with_access(self, access: DatasetAccess | None) -> HeldFile:
        if access == self.access:
            return self
        changed = HeldFile(self._handle, self._on_disk and self._on_disk.with_access(access))
        changed.access = access
        return changed

    def __reduce__(self) -> tuple[Any, ...]:
        if self._on_disk is None or (self._handle and is_writable(self._handle.id)):
            raise TypeError(f"{self.path} exists only in this process; compute with threads, or use a path")
        file = self._on_disk
        return LocalFile, (file.path, file.driver, file.stamps, file.live, file.access)

    @property
    def may_change(self) -> bool:
        return bool(self._handle) and is_writable(self._handle.id)

    @property
    def fallback_reason(self) -> str:
        return f"the file is reached through a handle with the {self._driver} driver"

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        if self._handle:
            return self
        if self._on_disk is None:
            raise HslabError(f"{where(self.path, name)}: the handle is closed, and no path leads to the file")
        return self._on_disk.current(name, replace(settings, driver=self._on_disk.driver), written_here)

    @contextmanager
    def open(self) -> Iterator[tuple[File, h5f.FileID]]:
        with HDF5_LOCK:
            yield self, self._handle.id

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        raise HslabError(f"{where(self.path, name)}: {self.fallback_reason}")

    def find(self, reference: str, prefixes: Sequence[str], name: str, settings: Settings) -> File | None:
        # With no folder of its own, a file has its references looked up in the working directory.
        anchor = self._on_disk or LocalFile(os.path.join(os.getcwd(), self.path), None, ())
        return anchor.find(reference, prefixes, name, settings)
