"""Opening any kind of file with HDF5."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from h5py import h5d, h5f, h5fd, h5i, h5p

from ...errors import HslabError, message_of, where
from ...hints import Settings
from ...manifest.dataset import StoredDataset
from ...manifest.types import encode
from ...storage.file import File
from ...storage.journal import InterruptedFile, ReadStream
from ...storage.local import LocalFile
from .access import access_properties
from .drivers import closing, is_writable, open_with_driver
from .held import HeldFile
from .lock import HDF5_LOCK, check_lock_comes_free
from .messages import opening_failure


@contextmanager
def open_file(file: File, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
    """Open with HDF5, which may reveal more about the file. On leaving, check that it is unchanged."""
    check_lock_comes_free(where(file.path, name), settings)
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(_open(file, name, settings))
        except HslabError:
            if (interrupted := InterruptedFile.of(file, name, settings)) is None:
                raise
            opened = stack.enter_context(_open(interrupted, name, settings))
        yield opened


@contextmanager
def open_dataset(stored: StoredDataset, settings: Settings) -> Iterator[h5d.DatasetID]:
    """Open a dataset that has been described. Its name leads to it by hard links alone."""
    with open_file(stored.file, stored.name, settings) as (file, handle):
        try:
            dataset = h5d.open(handle, encode(stored.name), file.access and access_properties(file.access))
        except KeyError as error:
            raise HslabError(f"{stored.where}: HDF5 cannot open it: {message_of(error)}") from error
        try:
            if settings.swmr and not is_writable(handle):
                dataset.refresh()  # a reader that the user holds shares its older metadata
            yield dataset
        finally:
            dataset.close()


def _open(file: File, name: str, settings: Settings) -> AbstractContextManager[tuple[File, h5f.FileID]]:
    if isinstance(file, LocalFile):
        return _open_by_path(file, name, settings)
    if isinstance(file, HeldFile):
        return file.open()
    if isinstance(file, InterruptedFile):
        return _open_stream(file, file.stream(name, settings), name, settings)
    read = file.page_reader(name, settings)
    stream = ReadStream(lambda length, offset: read(offset, offset + length), file.size)
    return _open_stream(file, stream, name, settings)


def is_written_here(file: File, name: str, settings: Settings) -> bool:
    """Tell whether this process has the file open for writing."""
    check_lock_comes_free(where(file.path, name), settings)
    try:
        with open_file(file, name, settings) as (_, handle):
            return is_writable(handle)
    except OSError:
        return False


@contextmanager
def _open_by_path(file: LocalFile, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
    with HDF5_LOCK:
        try:
            try:
                handle = open_with_driver(file.path, file.driver, settings)
            except OSError as error:
                raise opening_failure(error, file, name, settings) from None
            with closing(handle):
                file = file.as_live() if is_writable(handle) else file
                yield file, handle
        finally:
            file.check_stamps(name)


@contextmanager
def _open_stream(file: File, stream: Any, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
    with HDF5_LOCK:
        access = h5p.create(h5p.FILE_ACCESS)
        try:
            access.set_fileobj_driver(h5fd.fileobj_driver, stream)
            handle = h5f.open(os.fsencode(file.path or "stream"), h5f.ACC_RDONLY, access)
        except OSError as error:
            raise opening_failure(error, file, name, settings) from None
        finally:
            # A traceback would keep it until exit, where HDF5 crashes releasing the stream in it.
            h5i.dec_ref(access)
        with closing(handle):
            yield file, handle
