"""Guessing which nodes of a chunk index HDF5 will read next. A wrong guess costs only time."""

from __future__ import annotations

import itertools
import struct
from dataclasses import dataclass, field

from ...storage.ranges import Span
from ...storage.remote import RemoteFile

_SUPERBLOCK = b"\x89HDF\r\n\x1a\n"
# A node of a version 1 B-tree: signature, kind, level, entries and two siblings; then keys and children.
_NODE_HEADER = struct.Struct("<4sBBH16x")
_CHUNK_NODE = b"TREE\x01"
_NODE_WIDTH = 64
# The index and secondary blocks of an extensible array end with their children's addresses and a checksum.
_ARRAY_NODES = (b"EAIB", b"EASB")
_CHECKSUM_SIZE = 4


@dataclass
class _Node:
    """A node with the bytes to fetch for the child at each address, and the children that HDF5 has read."""

    children: dict[int, Span]
    entered: set[int] = field(default_factory=set)


class IndexNodes:
    """The nodes that are known in one file."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._base_address = file, 0
        self._parents: dict[int, _Node] = {}
        self._noted: set[int] = set()
        self._unfetched: dict[Span, None] = {}  # in the order in which they became known
        self._entered = 0

    def note(self, start: int, data: bytes) -> None:
        """Learn the children of what may be a node."""
        if data.startswith(_SUPERBLOCK):
            self._base_address = start
        elif data.startswith((_CHUNK_NODE, *_ARRAY_NODES)) and start not in self._noted:
            self._noted.add(start)
            addresses = (self._base_address + address for address in _child_addresses(data))
            # The nodes of a B-tree are all of one size. Of others the size is not known yet.
            children = {
                at: (at, at + len(data)) if data.startswith(_CHUNK_NODE) else self._file.blocks(at, at + 1)[0]
                for at in addresses
                if at + len(data) <= self._file.size
            }
            self._parents |= dict.fromkeys(children, _Node(children))
            self._unfetched |= dict.fromkeys(children.values())

    def enter(self, start: int) -> None:
        """Count a read by HDF5."""
        parent = self._parents.get(start)
        if parent and start not in parent.entered:
            parent.entered.add(start)
            self._entered += 1

    def is_node(self, span: Span) -> bool:
        """Tell whether these bytes are exactly one node of a B-tree, if the guesses are right."""
        parent = self._parents.get(span[0])
        return parent is not None and parent.children[span[0]] == span

    def to_fetch(self, start: int) -> list[Span]:
        """Return what to fetch for a missed read, or nothing if it is of no known node."""
        parent = self._parents.get(start)
        if parent is None:
            return []
        # Looking up one chunk enters one child of a node. A second child means a listing.
        spans = list(parent.children.values()) if len(parent.entered) > 1 else [parent.children[start]]
        for span in spans:
            self._unfetched.pop(span, None)
        return spans

    def further(self) -> list[Span]:
        """In a long listing, return more nodes than it has read so far, so that it seldom restarts."""
        count = 4 * self._entered if self._entered >= _NODE_WIDTH // 2 else 0
        spans = list(itertools.islice(self._unfetched, count))
        for span in spans:
            del self._unfetched[span]
        return spans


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
