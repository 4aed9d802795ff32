"""Opening any kind of file with HDF5."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

from h5py import h5f, h5fd, h5i, h5p

from ...errors import HslabError
from ...hints import Settings
from ...storage.descriptors import current_work
from ...storage.file import File
from ...storage.journal import InterruptedFile
from ...storage.local import LocalFile
from ...storage.postponing import complete
from ...storage.remote import RemoteFile
from ...storage.streams import CopiedFile
from .drivers import closing, is_writable, locked_against_writers, open_with_driver
from .held import HeldFile
from .lock import HDF5_LOCK
from .messages import opening_failure
from .stream import FetchedStream

# The signature, and a superblock without the marks of a writer, which HDF5 overlooks in a stream.
_CLOSED_FILE = re.compile(rb"\x89HDF\r\n\x1a\n([\x00-\x02]|\x03..\x00)", re.DOTALL)


@contextmanager
def open_file(file: File, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
    """Open with HDF5, which may reveal more about the file. On leaving, check that it is unchanged."""
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(_open(file, name, settings))
        except HslabError:
            if (interrupted := InterruptedFile.of(file, name, settings)) is None:
                raise
            opened = stack.enter_context(_open(interrupted, name, settings))
        yield opened


def _open(file: File, name: str, settings: Settings) -> AbstractContextManager[tuple[File, h5f.FileID]]:
    if isinstance(file, LocalFile):
        shares_a_descriptor = current_work() and not file.fallback_reason
        return (_open_by_descriptor if shares_a_descriptor else _open_by_path)(file, name, settings)
    if isinstance(file, HeldFile):
        return file.open()
    if isinstance(file, InterruptedFile):
        return _open_stream(file, file.stream(name, settings), name, settings)
    assert isinstance(file, RemoteFile | CopiedFile)
    stream = FetchedStream(file, name, settings) if isinstance(file, RemoteFile) else file.stream()
    return _open_stream(file, stream, name, settings)


def is_written_here(file: File, name: str, settings: Settings) -> bool:
    """Tell whether this process has the file open for writing."""
    try:
        with open_file(file, name, settings) as (_, handle):
            return is_writable(handle)
    except OSError:
        return False


@contextmanager
def _open_by_descriptor(file: LocalFile, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
    """Wait for the file system outside HDF5's lock. If the file may have a writer, leave it to HDF5."""
    with file.open(name) as opened:
        stream = opened.stream()
        with HDF5_LOCK, locked_against_writers(opened, settings) as locked:
            if not (locked and _CLOSED_FILE.match(stream.peek())):
                with _open_by_path(file, name, settings) as by_path:
                    yield by_path
                return
            try:
                # h5py would prefer `readinto`, and its view of the buffer takes longer to make than a copy.
                plain = SimpleNamespace(read=stream.read, seek=stream.seek, tell=stream.tell)
                with _open_stream(file, plain, name, settings) as by_stream:
                    yield by_stream
            finally:
                file.check_stamps(name, opened)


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
    with complete(), HDF5_LOCK:
        access = h5p.create(h5p.FILE_ACCESS)
        try:
            access.set_fileobj_driver(h5fd.fileobj_driver, stream)
            with complete():
                handle = h5f.open(os.fsencode(file.path or "stream"), h5f.ACC_RDONLY, access)
        except OSError as error:
            raise opening_failure(error, file, name, settings) from None
        finally:
            # A traceback would keep it until exit, where HDF5 crashes releasing the stream in it.
            h5i.dec_ref(access)
        with closing(handle):
            yield file, handle
