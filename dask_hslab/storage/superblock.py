"""What a writer must know of an HDF5 file before it lets HDF5 open it.

See the HDF5 File Format Specification, section II.A.
"""

from __future__ import annotations

import os
from typing import NamedTuple

SIGNATURE = b"\x89HDF\r\n\x1a\n"  # the version follows it
WRITER, SWMR_WRITER = 1, 4  # among the file consistency flags

_LONGEST = 128  # up to the end-of-file address, at any width


def find_signature(descriptor: int, size: int) -> int | None:
    """Return where the superblock lies: after a user block, whose size is 0 or a power of two from 512 up."""
    offset = 0
    while offset < size:
        if os.pread(descriptor, len(SIGNATURE), offset) == SIGNATURE:
            return offset
        offset = max(2 * offset, 512)
    return None


class Superblock(NamedTuple):
    version: int
    flags: int  # a writer sets them when it opens the file, and clears them when it closes it
    end: int  # the size that the file had then

    @classmethod
    def of(cls, descriptor: int) -> Superblock | None:
        """Return None for a file of another kind, and for one that bears the mark of our journal."""
        offset = find_signature(descriptor, os.fstat(descriptor).st_size)
        if offset is None:
            return None
        block = os.pread(descriptor, _LONGEST, offset).ljust(_LONGEST, b"\0")
        version = block[8]
        if version in (0, 1):
            width, flags, addresses = block[13], block[20], block[24 + 4 * version :]
        elif version in (2, 3):
            width, flags, addresses = block[9], block[11], block[12:]
        else:
            return None
        base = int.from_bytes(addresses[:width], "little")
        end = int.from_bytes(addresses[2 * width : 3 * width], "little")
        return cls(version, flags, end - base + offset)  # a user block may have been put in front since
