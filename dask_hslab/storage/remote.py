"""Files in a remote store: metadata through a block cache, data by concurrent range requests."""

from __future__ import annotations

import gc
import io
import posixpath
import struct
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

import h5py
import numpy as np
from h5py import h5f

from ..errors import HslabError, where
from ..hints import Settings
from ..planning.patterns import Indices
from .cache import CACHE
from .file import ADDRESS, HDF5_LOCK, SIGNATURE_LENGTH, SIZE, Consumer, File
from .transport import Changed, Transport, Version, is_web, split_query

Span: TypeAlias = tuple[int, int]

_METADATA_BLOCK = 64 * 2**10
# A longer read by HDF5 is data for the h5py reader, which would only push metadata out of the cache.
_LONGEST_METADATA = 2**20
_MOST_NEW_BYTES = 32 * 2**20
# Requests are sized to give every connection one, within these bounds.
_SHORTEST_REQUEST = 2**20
_LONGEST_REQUEST = 4 * 2**20

_SUPERBLOCK = b"\x89HDF\r\n\x1a\n"
# A node of a version 1 B-tree: signature, kind, level, entries and two siblings; then keys and children.
_NODE_HEADER = struct.Struct("<4sBBH16x")
_CHUNK_NODE = b"TREE\x01"
_NODE_WIDTH = 64
# The index and secondary blocks of an extensible array end with their children's addresses and a checksum.
_ARRAY_NODES = (b"EAIB", b"EASB")
_CHECKSUM_SIZE = 4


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
    def _requests(self, name: str, settings: Settings, just_asked: bool = False) -> Iterator[_Requests]:
        """Allow requests; afterwards, make sure that the object is of this version, as they all were."""
        requests = _Requests(self._transport, self._version, where(self.path, name), settings)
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
    def _stream(self, name: str, settings: Settings, just_asked: bool) -> Iterator[_CachedStream]:
        with self._requests(name, settings, just_asked) as requests:
            stream = _CachedStream(requests, self.token, self.size)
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
        with (
            self._stream(name, settings, just_asked) as stream,
            HDF5_LOCK,
            _no_garbage_collection(),
            self._open(stream, name) as handle,
        ):
            yield self, handle.id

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
        with self._requests(name, settings) as requests:
            # The kernel fills the absent chunks, and refuses those that lie outside the bytes it is given.
            consume(rows[~wanted], b"")
            rows = rows[wanted][addresses[wanted].argsort()]
            for group, data in requests.read_merged(rows[:, [ADDRESS, SIZE]].tolist()):
                rows[group.members, ADDRESS] -= group.start
                consume(rows[group.members], data)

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


class _Group(NamedTuple):
    """Neighbouring extents, which travel together."""

    start: int
    stop: int
    members: slice


def _merge(extents: list[Span], max_gap: int, longest: int) -> Iterator[_Group]:
    """Group pairs of address and size, which are sorted by address."""
    first, start, stop = 0, 0, 0
    for number, (address, size) in enumerate(extents):
        if number and (address - stop >= max(max_gap, 1) or address + size - start > longest):
            yield _Group(start, stop, slice(first, number))
            first = number
        if first == number:
            start = stop = address
        stop = max(stop, address + size)
    if extents:
        yield _Group(start, stop, slice(first, None))


class _Requests:
    """The requests of one read, and whether their replies proved the version."""

    def __init__(self, transport: Transport, version: Version, subject: str, settings: Settings) -> None:
        self._transport, self._version, self._subject, self._settings = transport, version, subject, settings
        self.proofs: set[bool] = set()
        self.abandoned = threading.Event()

    def read(self, start: int, stop: int) -> bytes:
        data, proved = self._transport.read(
            start, stop, self._version, self._subject, self._settings, self.abandoned
        )
        self.proofs.add(proved)
        return data

    def read_merged(self, extents: list[Span]) -> Iterator[tuple[_Group, bytes]]:
        """Yield groups of sorted pairs of address and size, with their bytes. Few are under way at once."""
        concurrency = self._settings.concurrency
        share = sum(size for _, size in extents) // concurrency
        longest = min(max(share, _SHORTEST_REQUEST), _LONGEST_REQUEST)
        pending: deque[tuple[Future[bytes], _Group | None]] = deque()
        pieces: list[bytes] = []

        def collect(leave: int) -> Iterator[tuple[_Group, bytes]]:
            while len(pending) > leave:
                future, completed = pending.popleft()
                pieces.append(future.result())
                if completed:
                    yield completed, b"".join(pieces)
                    pieces.clear()

        pool = ThreadPoolExecutor(concurrency, "hslab-fetch")
        try:
            for group in _merge(extents, self._settings.max_gap, longest):
                for start in range(group.start, group.stop, longest):
                    yield from collect(concurrency - 1)
                    stop = min(start + longest, group.stop)
                    pending.append(
                        (pool.submit(self.read, start, stop), group if stop == group.stop else None)
                    )
            yield from collect(0)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def changed(self) -> bool:
        return (
            self.proofs != {True} and self._transport.version(self._subject, self._settings) != self._version
        )

    def changed_for_certain(self) -> bool:
        """After a failure, ask once whether a change explains it."""
        try:
            return self._transport.version(self._subject, replace(self._settings, retries=0)) != self._version
        except OSError:
            return False


@dataclass
class _Node:
    """A node of a chunk index, with the bytes to fetch for the child at each address."""

    children: dict[int, Span]
    entered: bool = False


class _CachedStream(io.RawIOBase):
    """The file object under HDF5, which asks for one small thing at a time and waits for each.

    So it fetches ahead: further while the reads run on, and the sibling nodes of a chunk index together.
    A wrong guess costs only time.
    """

    def __init__(self, requests: _Requests, token: str, size: int) -> None:
        self._requests, self._token, self._size, self._position = requests, token, size, 0
        self.fetched: dict[Span, bytes] = {}
        self.failure: BaseException | None = None
        self._fetched_bytes = 0
        self._last_fetch: Span = 0, 0
        self._base_address = 0
        self._parents: dict[int, _Node] = {}

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self._size)
        try:
            data = self._read(start, stop) if start < stop and self.failure is None else b""
        except BaseException as error:
            self.failure = error
        if self.failure is not None:
            raise OSError("a request failed")
        # h5py does not look at the count.
        memoryview(buffer).cast("B")[:] = data.ljust(len(buffer), b"\0")
        self._position += len(data)
        return len(data)

    def _read(self, start: int, stop: int) -> bytes:
        if stop - start > _LONGEST_METADATA:
            ((_, data),) = self._requests.read_merged([(start, stop - start)])
            return data
        data = self._known(start, stop) or self._read_child(start, stop) or self._read_blocks(start, stop)
        if data.startswith(_SUPERBLOCK):
            self._base_address = start
        elif data.startswith((_CHUNK_NODE, *_ARRAY_NODES)):
            self._note_children(data)
        return data

    def _note_children(self, node: bytes) -> None:
        addresses = (self._base_address + address for address in _child_addresses(node))
        # The nodes of a B-tree are all of one size. Of others the size is not known yet.
        children = {
            at: (at, at + len(node)) if node.startswith(_CHUNK_NODE) else self._blocks(at, at + 1)[0]
            for at in addresses
            if at + len(node) <= self._size
        }
        self._parents |= dict.fromkeys(children, _Node(children))

    def _get(self, span: Span) -> bytes | None:
        return self.fetched.get(span) or CACHE.get(("bytes", self._token, span))

    def _keep(self, start: int, data: bytes) -> None:
        span = start, start + len(data)
        self._fetched_bytes += 0 if span in self.fetched else len(data)
        self.fetched[span] = data
        while self._fetched_bytes > _MOST_NEW_BYTES:
            self._fetched_bytes -= len(self.fetched.pop(next(iter(self.fetched))))

    def _blocks(self, start: int, stop: int) -> list[Span]:
        starts = range(start - start % _METADATA_BLOCK, stop, _METADATA_BLOCK)
        return [(at, min(at + _METADATA_BLOCK, self._size)) for at in starts]

    def _known(self, start: int, stop: int) -> bytes | None:
        blocks = [self._get(span) or b"" for span in self._blocks(start, stop)]
        if not all(blocks):
            return self._get((start, stop))
        offset = start % _METADATA_BLOCK
        return b"".join(blocks)[offset : offset + stop - start]

    def _read_child(self, start: int, stop: int) -> bytes | None:
        parent = self._parents.get(start)
        if parent is None:
            return None
        # Looking up one chunk enters one child of a node. A second child means a listing.
        wanted = set(parent.children.values()) if parent.entered else {parent.children[start]}
        parent.entered = True
        extents = [(low, high - low) for low, high in sorted(wanted) if not self._known(low, high)]
        for group, data in self._requests.read_merged(extents):
            for address, size in extents[group.members]:
                self._keep(address, data[address - group.start :][:size])
        return self._known(start, stop)

    def _read_blocks(self, start: int, stop: int) -> bytes:
        blocks = self._blocks(start, stop)
        head = (self._get(blocks[0]) if len(blocks) > 1 else None) or b""
        low, high = blocks[0][0] + len(head), blocks[-1][1]
        if low == self._last_fetch[1]:
            ahead = min(2 * (low - self._last_fetch[0]), _LONGEST_REQUEST)
            high = min(max(high, low + ahead), self._size)
        self._last_fetch = low, high
        data = self._requests.read(low, high)
        for at, end in self._blocks(low, high):
            self._keep(at, data[at - low : end - low])
        offset = start % _METADATA_BLOCK
        return (head + data)[offset : offset + stop - start]


def _child_addresses(node: bytes) -> list[int]:
    """Return where the children of a node lie, in a file with the usual widths of nodes and addresses."""
    if node.startswith(_ARRAY_NODES):
        places = range(len(node) - _CHECKSUM_SIZE - 8, 8, -8)
    else:
        key_size, rest = divmod(len(node) - _NODE_HEADER.size - 8 * _NODE_WIDTH, _NODE_WIDTH + 1)
        if rest or key_size <= 0:
            return []
        _, _, level, entries = _NODE_HEADER.unpack_from(node)
        places = range(_NODE_HEADER.size + key_size, len(node), key_size + 8)[: entries if level else 0]
    return [int.from_bytes(node[at : at + 8], "little") for at in places]
