"""Files in a remote store: metadata through a block cache, data by concurrent range requests."""

from __future__ import annotations

import gc
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np
from h5py import h5f, h5fd, h5i, h5p

from ..errors import HslabError, where
from ..hdf5.drivers import close_all
from ..hdf5.stream import CachedStream
from ..hints import Settings
from ..indexing.patterns import Indices
from .cache import CACHE
from .file import ADDRESS, HDF5_LOCK, SIGNATURE_LENGTH, SIZE, Consumer, File
from .ranges import Requests
from .transport import Changed, Transport, Version, is_web, split_query


class RemoteFile(File):
    """One version of an object."""

    remote = True
    obstacle = None

    def __init__(self, transport: Transport, version: Version) -> None:
        self._transport, self._version = transport, version
        self.path, self.size = transport.shown, version.size
        # With only a size to go by, nothing that was cached before can be trusted.
        self.token = f"{self.path}{transport.digest}{self.size}{version.marks or uuid.uuid4().hex}"
        self._opened = False

    @classmethod
    def at(cls, transport: Transport, name: str, settings: Settings) -> RemoteFile:
        """Return the version that the store has now."""
        return cls(transport, transport.version(where(transport.shown, name), settings))

    def current(self, name: str, settings: Settings) -> File:
        if settings.check_unchanged:
            return self  # each read checks for itself, where it can without another request
        now = RemoteFile.at(self._transport, name, settings)
        return self if now._version == self._version else now

    def confirm(self, name: str, settings: Settings) -> None:
        if settings.check_unchanged:
            with self._requests(name, settings):
                pass

    @contextmanager
    def _requests(self, name: str, settings: Settings, just_asked: bool = False) -> Iterator[Requests]:
        """Allow requests; afterwards, make sure that the object is of this version, as they all were."""
        requests = Requests(self._transport, self._version, where(self.path, name), settings)
        try:
            yield requests
        except Changed:
            raise self.changed(name) from None
        except Exception:
            if requests.changed_for_certain():
                raise self.changed(name) from None
            raise
        finally:
            requests.abandoned.set()
        if (requests.proofs or not just_asked) and requests.changed():
            raise self.changed(name)

    @contextmanager
    def _stream(self, name: str, settings: Settings, just_asked: bool) -> Iterator[CachedStream]:
        with self._requests(name, settings, just_asked) as requests:
            stream = CachedStream(requests, self.token, self.size)
            try:
                yield stream
            finally:
                # HDF5 may report a failed read as something else, or pass over it.
                if stream.failure is not None:
                    raise stream.failure from None
        # Only now is it known that the bytes are of the version that they are filed under.
        for span, data in stream.fetched.items():
            CACHE.put(("bytes", self.token, span), data, len(data), settings.index_cache_size)

    def preload(self, name: str, settings: Settings) -> None:
        """Fetch the start of the file. Unlike opening it, this can be done for many files at once."""
        with self._stream(name, settings, just_asked=True) as stream:
            stream.read(1)

    @contextmanager
    def open(self, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
        just_asked, self._opened = not self._opened, True
        with self._stream(name, settings, just_asked) as stream, HDF5_LOCK, _no_garbage_collection():
            handle = self._open(stream, name)
            try:
                yield self, handle
            finally:
                close_all(handle)

    def _open(self, stream: CachedStream, name: str) -> h5f.FileID:
        access = h5p.create(h5p.FILE_ACCESS)
        try:
            access.set_fileobj_driver(h5fd.fileobj_driver, stream)
            return h5f.open(b"remote", h5f.ACC_RDONLY, access)
        except OSError as error:
            if stream.failure is None and "signature not found" in str(error):
                stream.seek(0)
                raise self.not_hdf5(name, stream.read(SIGNATURE_LENGTH) or b"") from None
            raise HslabError(f"{where(self.path, name)}: HDF5 cannot open the file: {error}") from error
        finally:
            # A traceback would keep it until exit, where HDF5 crashes releasing the stream in it.
            h5i.dec_ref(access)

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        addresses, sizes = rows[:, ADDRESS], rows[:, SIZE]
        wanted = (
            (addresses >= 0)
            & (sizes > 0)
            & (sizes <= np.minimum(self.size - addresses, settings.max_chunk_size))
        )
        with self._requests(name, settings) as requests:
            # The kernel fills the absent chunks, and refuses those that lie outside the bytes it is given.
            consume(rows[~wanted], b"")
            rows = rows[wanted][addresses[wanted].argsort()]
            for merged, data in requests.read_merged(rows[:, [ADDRESS, SIZE]].tolist()):
                rows[merged.members, ADDRESS] -= merged.start
                consume(rows[merged.members], data)

    def find(self, reference: str, prefix_variable: str, name: str, settings: Settings) -> File | None:
        # An absolute path is from the writer's machine; like HDF5, look for its last part beside this file.
        relative = posixpath.basename(reference) if posixpath.isabs(reference) else reference
        key, query = split_query(self._transport.key)
        # On the web the query may be what grants access. Elsewhere it names a version of this object alone.
        relative, query = (quote(relative), query) if is_web(key) else (relative, "")
        scheme, mark, location = key.rpartition("://")
        root, slash, path = location.partition("/") if "/" in location else ("", "", location)
        path = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))
        if path.partition("/")[0] == "..":
            return None  # whatever a file says, its references stay within its host or bucket
        try:
            transport = Transport(self._transport.filesystem, f"{scheme}{mark}{root}{slash}{path}{query}")
            return RemoteFile.at(transport, name, settings)
        except (FileNotFoundError, IsADirectoryError):
            return None


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Freeing an h5py object takes HDF5's lock. In fsspec's thread, while we wait for it, that deadlocks."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
