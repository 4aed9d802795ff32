"""The metadata of a remote file, as the file object that HDF5 reads."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..files.cache import CACHE
from ..files.ranges import LONGEST_REQUEST, Requests, Span
from ..files.remote import METADATA_BLOCK, RemoteFile
from ..hints import Settings

# A longer read by HDF5 is data for the h5py reader, which would only push metadata out of the cache.
_LONGEST_METADATA = 2**20
_MOST_NEW_BYTES = 32 * 2**20

_SUPERBLOCK = b"\x89HDF\r\n\x1a\n"
# A node of a version 1 B-tree: signature, kind, level, entries and two siblings; then keys and children.
_NODE_HEADER = struct.Struct("<4sBBH16x")
_CHUNK_NODE = b"TREE\x01"
_NODE_WIDTH = 64
# The index and secondary blocks of an extensible array end with their children's addresses and a checksum.
_ARRAY_NODES = (b"EAIB", b"EASB")
_CHECKSUM_SIZE = 4


@dataclass
class _IndexNode:
    """A node of a chunk index, with the bytes to fetch for the child at each address."""

    children: dict[int, Span]
    entered: bool = False


@contextmanager
def cached_stream(file: RemoteFile, name: str, settings: Settings) -> Iterator[CachedStream]:
    with file.requests(name, settings, file.is_new()) as requests:
        stream = CachedStream(requests, file.token, file.size)
        try:
            yield stream
        finally:
            # HDF5 may report a failed read as something else, or pass over it.
            if stream.failure is not None:
                raise stream.failure from None
    # Only now is it known that the bytes are of the version that they are filed under.
    for span, data in stream.fetched.items():
        CACHE.put(("bytes", file.token, span), data, len(data), settings.index_cache_size)


class CachedStream(io.RawIOBase):
    """The file object under HDF5, which asks for one small thing at a time and waits for each.

    So it fetches ahead: further while the reads run on, and the sibling nodes of a chunk index together.
    A wrong guess costs only time.
    """

    def __init__(self, requests: Requests, token: str, size: int) -> None:
        self._requests, self._token, self._size, self._position = requests, token, size, 0
        self.fetched: dict[Span, bytes] = {}
        self.failure: BaseException | None = None
        self._fetched_bytes = 0
        self._last_fetch: Span = 0, 0
        self._base_address = 0
        self._parents: dict[int, _IndexNode] = {}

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
        self._parents |= dict.fromkeys(children, _IndexNode(children))

    def _get(self, span: Span) -> bytes | None:
        return self.fetched.get(span) or CACHE.get(("bytes", self._token, span))

    def _keep(self, start: int, data: bytes) -> None:
        span = start, start + len(data)
        self._fetched_bytes += 0 if span in self.fetched else len(data)
        self.fetched[span] = data
        while self._fetched_bytes > _MOST_NEW_BYTES:
            self._fetched_bytes -= len(self.fetched.pop(next(iter(self.fetched))))

    def _blocks(self, start: int, stop: int) -> list[Span]:
        starts = range(start - start % METADATA_BLOCK, stop, METADATA_BLOCK)
        return [(at, min(at + METADATA_BLOCK, self._size)) for at in starts]

    def _known(self, start: int, stop: int) -> bytes | None:
        blocks = [self._get(span) or b"" for span in self._blocks(start, stop)]
        if not all(blocks):
            return self._get((start, stop))
        offset = start % METADATA_BLOCK
        return b"".join(blocks)[offset : offset + stop - start]

    def _read_child(self, start: int, stop: int) -> bytes | None:
        parent = self._parents.get(start)
        if parent is None:
            return None
        # Looking up one chunk enters one child of a node. A second child means a listing.
        wanted = set(parent.children.values()) if parent.entered else {parent.children[start]}
        parent.entered = True
        extents = [(low, high - low) for low, high in sorted(wanted) if not self._known(low, high)]
        for merged, data in self._requests.read_merged(extents):
            for address, size in extents[merged.members]:
                self._keep(address, data[address - merged.start :][:size])
        return self._known(start, stop)

    def _read_blocks(self, start: int, stop: int) -> bytes:
        blocks = self._blocks(start, stop)
        head = (self._get(blocks[0]) if len(blocks) > 1 else None) or b""
        low, high = blocks[0][0] + len(head), blocks[-1][1]
        if low == self._last_fetch[1]:
            ahead = min(2 * (low - self._last_fetch[0]), LONGEST_REQUEST)
            high = min(max(high, low + ahead), self._size)
        self._last_fetch = low, high
        data = self._requests.read(low, high)
        for at, end in self._blocks(low, high):
            self._keep(at, data[at - low : end - low])
        offset = start % METADATA_BLOCK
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
