"""Files in a remote store: metadata through a block cache, data by concurrent range requests."""

from __future__ import annotations

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np

from ..errors import where
from ..hints import Settings
from ..indexing.patterns import Indices
from .cache import CACHE
from .file import ADDRESS, SIZE, Consumer, File, WriterProbe
from .ranges import Requests
from .transport import Changed, Transport, Version, is_web, split_query

METADATA_BLOCK = 64 * 2**10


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

    def current(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> File:
        if settings.check_unchanged:
            return self  # each read checks for itself, where it can without another request
        now = RemoteFile.at(self._transport, name, settings)
        return self if now._version == self._version else now

    def confirm(self, name: str, settings: Settings, written_here: WriterProbe | None = None) -> None:
        if settings.check_unchanged:
            with self.requests(name, settings):
                pass

    @contextmanager
    def requests(self, name: str, settings: Settings, just_asked: bool = False) -> Iterator[Requests]:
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

    def is_new(self) -> bool:
        """Tell, once, that the version was asked for just now."""
        new, self._opened = not self._opened, True
        return new

    def preload(self, name: str, settings: Settings) -> None:
        """Fetch the start of the file. Unlike opening it, this can be done for many files at once."""
        span = 0, min(METADATA_BLOCK, self.size)
        if self.size and not CACHE.get(("bytes", self.token, span)):
            with self.requests(name, settings, just_asked=True) as requests:
                data = requests.read(*span)
            CACHE.put(("bytes", self.token, span), data, len(data), settings.index_cache_size)

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        addresses, sizes = rows[:, ADDRESS], rows[:, SIZE]
        wanted = (
            (addresses >= 0)
            & (sizes > 0)
            & (sizes <= np.minimum(self.size - addresses, settings.max_chunk_size))
        )
        with self.requests(name, settings) as requests:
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
