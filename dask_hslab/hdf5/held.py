"""Files given as open h5py objects."""

from __future__ import annotations

import io
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import h5py
from h5py import h5f, h5r

from ..errors import HslabError, where
from ..files.expanding import is_fsspec_file, is_url
from ..files.file import Consumer, File, WriterProbe
from ..files.local import LocalFile
from ..files.transport import without_secrets
from ..hints import Settings
from ..indexing.patterns import Indices
from ..model.types import decode
from .drivers import descriptor_of, is_writable
from .lock import HDF5_LOCK


def is_handle(source: Any) -> bool:
    is_stream = hasattr(source, "read") and hasattr(source, "seek") and not is_fsspec_file(source)
    return is_stream or isinstance(source, h5py.HLObject)


def locate_handle(handle: Any, name: str | None, settings: Settings) -> tuple[File, str]:
    """Return the file behind an open object, and the path of `name` in it."""
    if not isinstance(handle, h5py.HLObject):
        if name is None:
            raise ValueError("give the name of a dataset; only an open h5py dataset needs none")
        return _in_stream(handle, name), name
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
    return _file_of(file, name, settings), name


def _in_stream(stream: Any, name: str) -> File:
    label = getattr(stream, "name", None)
    if not isinstance(label, str):
        label = f"<{type(stream).__name__}>"
    subject = where(without_secrets(label) if is_url(label) else label, name)
    if isinstance(stream, io.TextIOBase):
        raise TypeError(f"{subject}: the file is open as text; open it with 'rb'")
    try:
        return HeldFile(h5py.File(stream, "r"), None)
    except (OSError, ValueError) as error:
        raise HslabError(f"{subject}: HDF5 cannot open the file: {error}") from None


def _file_of(handle: h5py.File, name: str, settings: Settings) -> File:
    """Return the file behind a handle: by its path where that leads to the same bytes."""
    descriptor = descriptor_of(handle.id)
    if descriptor is not None:
        # The working directory may have changed since the handle was opened, or the file its name.
        for path in (os.path.join(os.getcwd(), handle.filename), os.path.realpath(f"/dev/fd/{descriptor}")):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return LocalFile.at(path, name, settings)
    return HeldFile(handle, _on_disk(handle, name, settings))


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

    def __reduce__(self) -> tuple[Any, ...]:
        if self._on_disk is None or (self._handle and is_writable(self._handle.id)):
            raise TypeError(f"{self.path} exists only in this process; compute with threads, or use a path")
        return LocalFile, (self._on_disk.path, self._on_disk.driver, self._on_disk.stamps, self._on_disk.live)

    @property
    def obstacle(self) -> str:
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
        raise HslabError(f"{where(self.path, name)}: {self.obstacle}")

    def find(self, reference: str, prefix_variable: str, name: str, settings: Settings) -> File | None:
        # With no folder of its own, a file has its references looked up in the working directory.
        anchor = self._on_disk or LocalFile(os.path.join(os.getcwd(), self.path), None, ())
        return anchor.find(reference, prefix_variable, name, settings)
