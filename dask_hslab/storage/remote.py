"""Files in a remote store: metadata through a block cache, data by concurrent range requests."""

from __future__ import annotations

import hashlib
import io
import json
import posixpath
import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np
from h5py import h5f

from ..errors import HslabError, where
from ..hints import Settings
from ..planning.patterns import Indices
from .cache import CACHE
from .file import ADDRESS, HDF5_LOCK, SIGNATURE_LENGTH, SIZE, Consumer, File
from .transport import Changed, Transport, Version, without_secrets

_METADATA_BLOCK = 64 * 2**10
# A longer read by HDF5 is data for the h5py reader, which would only push metadata out of the cache.
_LONGEST_METADATA = 2**20
_MOST_NEW_BLOCKS = 512
# Requests are sized to give every connection one, within these bounds.
_SHORTEST_REQUEST = 2**20
_LONGEST_REQUEST = 4 * 2**20


class RemoteFile(File):
    """One version of an object."""

    remote = True
    obstacle = None

    def __init__(self, transport: Transport, name: str, settings: Settings) -> None:
        self._transport = transport
        self.path = without_secrets(transport.filesystem.unstrip_protocol(transport.key))
        self._version = transport.version(where(self.path, name), settings)
        self.size = self._version.size
        # Hashed, since the address and the options may hold keys. With only a size, no change would show.
        identity = (
            transport.key,
            transport.filesystem.storage_options,
            self._version.marks or uuid.uuid4().hex,
        )
        text = json.dumps(identity, default=lambda _: None, skipkeys=True)
        self.token = f"{self.path}{self.size}{hashlib.sha256(text.encode()).hexdigest()}"

    def current(self, name: str, settings: Settings) -> File:
        if settings.check_unchanged:
            return self  # each read checks for itself, where it can without another request
        now = RemoteFile(self._transport, name, settings)
        return self if now._version == self._version else now

    def confirm(self, name: str, settings: Settings) -> None:
        if (
            settings.check_unchanged
            and self._transport.version(where(self.path, name), settings) != self._version
        ):
            raise self.changed(name)

    @contextmanager
    def _requests(self, name: str, settings: Settings) -> Iterator[_Requests]:
        """Allow requests; afterwards, make sure that they were all answered from this version."""
        requests = _Requests(self._transport, self._version, where(self.path, name), settings)
        try:
            yield requests
        except Changed:
            raise self.changed(name) from None
        except Exception:
            if requests.changed_for_certain():
                raise self.changed(name) from None
            raise
        if requests.changed():
            raise self.changed(name)

    @contextmanager
    def open(self, name: str, settings: Settings) -> Iterator[tuple[File, h5f.FileID]]:
        with self._requests(name, settings) as requests, HDF5_LOCK:
            stream = _CachedStream(requests, self.token, self.size)
            try:
                with self._open(stream, name) as handle:
                    yield self, handle.id
            finally:
                # HDF5 may report a failed read as something else, or pass over it.
                if stream.failure is not None:
                    raise stream.failure from None
        # Only now is it known that the blocks are of the version that they are filed under.
        for number, block in stream.new_blocks.items():
            CACHE.put(("block", self.token, number), block, len(block), settings.index_cache_size)

    def _open(self, stream: _CachedStream, name: str) -> h5py.File:
        try:
            return h5py.File(stream, "r")
        except OSError as error:
            if stream.failure is None and "signature not found" in str(error):
                stream.seek(0)
                raise self.not_hdf5(name, stream.read(SIGNATURE_LENGTH) or b"") from None
            raise HslabError(f"{where(self.path, name)}: HDF5 cannot open the file: {error}") from error

    def fetch(self, rows: Indices, consume: Consumer, name: str, settings: Settings) -> None:
        addresses, sizes = rows[:, ADDRESS], rows[:, SIZE]
        wanted = (
            (addresses >= 0)
            & (sizes > 0)
            & (sizes <= np.minimum(self.size - addresses, settings.max_chunk_size))
        )
        # The kernel fills the absent chunks, and refuses those that lie outside the bytes it is given.
        consume(rows[~wanted], b"")
        rows = rows[wanted][addresses[wanted].argsort()]
        longest = min(
            max(int(rows[:, SIZE].sum()) // settings.concurrency, _SHORTEST_REQUEST), _LONGEST_REQUEST
        )
        with self._requests(name, settings) as requests:
            spans = list(_merge(rows, settings.max_gap, longest))
            replies = requests.read_ahead([(start, stop) for start, stop, _ in spans], longest)
            for data, (start, _, members) in zip(replies, spans, strict=True):
                members[:, ADDRESS] -= start
                consume(members, data)

    def find(self, reference: str, prefix_variable: str, name: str, settings: Settings) -> File | None:
        # An absolute path is from the writer's machine; like HDF5, look for its last part beside this file.
        relative = posixpath.basename(reference) if posixpath.isabs(reference) else reference
        key, query = self._transport.key, ""
        if self._transport.is_http:
            key, mark, query = key.partition("?")
            query, relative = mark + query, quote(relative)
        # Whatever a file says, its references stay within its host or bucket.
        scheme, mark, location = key.rpartition("://")
        root, _, path = location.partition("/")
        path = posixpath.normpath(posixpath.join("/", posixpath.dirname(path), relative))
        try:
            transport = Transport(self._transport.filesystem, f"{scheme}{mark}{root}{path}{query}")
            return RemoteFile(transport, name, settings)
        except FileNotFoundError:
            return None


def _merge(rows: Indices, max_gap: int, longest: int) -> Iterator[tuple[int, int, Indices]]:
    """Yield byte ranges with their rows, which are sorted by address."""
    first, start, stop = 0, 0, 0
    for number, (address, size) in enumerate(rows[:, [ADDRESS, SIZE]].tolist()):
        if number and (address - stop >= max(max_gap, 1) or address + size - start > longest):
            yield start, stop, rows[first:number]
            first = number
        if first == number:
            start = stop = address
        stop = max(stop, address + size)
    if len(rows):
        yield start, stop, rows[first:]


class _Requests:
    """The requests of one read, and whether their replies proved the version."""

    def __init__(self, transport: Transport, version: Version, subject: str, settings: Settings) -> None:
        self._transport, self._version, self._subject, self._settings = transport, version, subject, settings
        self._proofs: set[bool] = set()

    def read(self, start: int, stop: int) -> bytes:
        data, proved = self._transport.read(start, stop, self._version, self._subject, self._settings)
        self._proofs.add(proved)
        return data

    def read_ahead(self, ranges: list[tuple[int, int]], longest: int) -> Iterator[bytes]:
        """Yield the bytes of each range in turn, with a bounded number of requests under way."""
        pending: deque[tuple[Future[bytes], bool]] = deque()
        pieces: list[bytes] = []

        def collect(leave: int) -> Iterator[bytes]:
            while len(pending) > leave:
                future, ends_range = pending.popleft()
                pieces.append(future.result())
                if ends_range:
                    yield b"".join(pieces)
                    pieces.clear()

        pool = ThreadPoolExecutor(self._settings.concurrency, "hslab-fetch")
        try:
            for start, stop in ranges:
                for piece in range(start, stop, longest):
                    yield from collect(self._settings.concurrency - 1)
                    end = min(piece + longest, stop)
                    pending.append((pool.submit(self.read, piece, end), end == stop))
            yield from collect(0)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def changed(self) -> bool:
        return (
            self._proofs != {True} and self._transport.version(self._subject, self._settings) != self._version
        )

    def changed_for_certain(self) -> bool:
        """After a failure, ask once whether a change explains it."""
        try:
            return self._transport.version(self._subject, replace(self._settings, retries=0)) != self._version
        except OSError:
            return False


class _CachedStream(io.RawIOBase):
    """The file object under HDF5."""

    def __init__(self, requests: _Requests, token: str, size: int) -> None:
        self._requests, self._token, self._size, self._position = requests, token, size, 0
        self.new_blocks: dict[int, bytes] = {}
        self.failure: Exception | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        if stop <= start:
            return 0
        try:
            data = self._read(start, stop) if self.failure is None else b""
        except Exception as error:
            self.failure = error
        if self.failure is not None:
            raise OSError("a request failed")
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position = stop
        return len(data)

    def _read(self, start: int, stop: int) -> bytes:
        if stop - start > _LONGEST_METADATA:
            return b"".join(self._requests.read_ahead([(start, stop)], _LONGEST_REQUEST))
        numbers = range(start // _METADATA_BLOCK, (stop - 1) // _METADATA_BLOCK + 1)
        blocks = {n: self.new_blocks.get(n) or CACHE.get(("block", self._token, n)) for n in numbers}
        if lacking := [number for number in numbers if blocks[number] is None]:
            origin = lacking[0] * _METADATA_BLOCK
            data = self._requests.read(origin, min((lacking[-1] + 1) * _METADATA_BLOCK, self._size))
            for number in lacking:
                offset = number * _METADATA_BLOCK - origin
                blocks[number] = self.new_blocks[number] = data[offset : offset + _METADATA_BLOCK]
            while len(self.new_blocks) > _MOST_NEW_BLOCKS:
                del self.new_blocks[next(iter(self.new_blocks))]
        offset = start % _METADATA_BLOCK
        return b"".join(blocks.values())[offset : offset + stop - start]
