"""Files given as open h5py objects."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import h5py
from h5py import h5f

from ..errors import HslabError, where
from ..files.file import HDF5_LOCK, Consumer, File
from ..files.local import LocalFile
from ..hints import Settings
from ..indexing.patterns import Indices
from .drivers import descriptor_of, is_writable


def file_of(handle: h5py.File, name: str, settings: Settings) -> File:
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

    def current(self, name: str, settings: Settings) -> File:
        if self._handle:
            return self
        if self._on_disk is None:
            raise HslabError(f"{where(self.path, name)}: the handle is closed, and no path leads to the file")
        return self._on_disk.current(name, replace(settings, driver=self._on_disk.driver))

    @contextmanager
    def open(self, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
        with HDF5_LOCK:
            yield self, self._handle.id

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        raise HslabError(f"{where(self.path, name)}: {self.obstacle}")

    def find(self, reference: str, prefix_variable: str, name: str, settings: Settings) -> File | None:
        # With no folder of its own, a file has its references looked up in the working directory.
        anchor = self._on_disk or LocalFile(os.path.join(os.getcwd(), self.path), None, ())
        return anchor.find(reference, prefix_variable, name, settings)
