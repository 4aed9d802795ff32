"""The Blosc2 filter, which stores each chunk as a frame.

A frame has a header, one Blosc2 chunk, an index that points to it, and a trailer. For a chunk of two or
more axes, a "b2nd" entry in the header says that the elements are sorted into blocks of one shape.
Frames are taken apart here, so that the library sees only a Blosc2 chunk whose header has been checked.
"""

from __future__ import annotations

import importlib
import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]

# Frames are MessagePack with fields of fixed widths, each behind a byte that gives its type.
_MAGIC = b"\x9e\xa8b2frame\x00"
_FRAME = struct.Struct(">10s Bi Bq B4B Bq Bq Bi Bi Bi Bh Bh B 2B16s")
_NO_LAYERS = b"\x93\xcd\x00\x07\xde\x00\x00\xdc\x00\x00"
_B2ND_LAYER = b"\x93\xcd\x00\x11\xde\x00\x01\xa4b2nd\xd2\x00\x00\x00\x6b\xdc\x00\x01\xc6"
_TRAILER = b"\x94\x01\x93\xcd\x00\x06\xde\x00\x00\xdc\x00\x00\xce\x00\x00\x00\x23\xd8" + bytes(17)
_ONE_PIECE = 0x12, 0  # version 2 with offsets of 64 bits, and not spread over files
_CHUNK = struct.Struct("<4B 3i 6s 2B 6s 2B")
_INDEX = _CHUNK.pack(5, 1, 7, 8, 8, 8, _CHUNK.size + 8, bytes(6), 0, 0, bytes(6), 0, 0) + bytes(8)
_ALL_ZEROS = bytes(7) + b"\x81"  # in the index, in the place of an offset

_BLOCK_SIZE = 2**18  # as HDF5's filter has it
_FORWARD_COMPATIBLE = 4  # how blocks are split into streams
_TRUNCATION = 4  # the last of Blosc2's own filters, and the only one with a parameter


class _Blocks(NamedTuple):
    """How the elements of a chunk are sorted into blocks, which are padded at its edges."""

    shape: Shape
    block: Shape

    @property
    def grid(self) -> Shape:
        return tuple(-(-size // length) for size, length in zip(self.shape, self.block, strict=True))

    @property
    def padded_length(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    @property
    def keeps_order(self) -> bool:
        """Tell whether the blocks, one after another, are just the chunk."""
        first = next((axis for axis, length in enumerate(self.block) if length > 1), len(self.block))
        whole_behind = self.block[first + 1 :] == self.shape[first + 1 :]
        return whole_behind and self.padded_length == math.prod(self.shape)

    def pairs(self, plain: memoryview, blocked: NDArray[np.uint8]) -> Iterator[tuple[NDArray[Any], ...]]:
        """Yield views of the same elements in the chunk's own order and in the order of the blocks."""
        rank = len(self.shape)
        chunk = np.frombuffer(plain, np.uint8).reshape(*self.shape, -1)
        blocks = blocked.reshape(*self.grid, *self.block, -1)
        blocks = blocks.transpose(*(axis + side for axis in range(rank) for side in (0, rank)), -1)
        for parts in itertools.product(*map(_whole_and_rest, self.shape, self.block)):
            in_blocks = blocks[tuple(key for _, *keys in parts for key in keys)]
            yield chunk[tuple(key for key, _, _ in parts)].reshape(in_blocks.shape), in_blocks


def _whole_and_rest(size: int, length: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield the parts of an axis: their elements, their blocks, and their elements within each block."""
    whole, rest = divmod(size, length)
    yield slice(size - rest), slice(whole), slice(length)
    if rest:
        yield slice(size - rest, size), slice(whole, None), slice(rest)


def _read_blocks(layers: bytes) -> _Blocks | None:
    """Return what a frame's "b2nd" entry says, if that is its only one and describes a single chunk."""
    if not layers.startswith(_B2ND_LAYER):
        return None
    start = len(_B2ND_LAYER) + 4
    version, rank = struct.unpack_from("xBB", layers, start)
    if version != 0 or not 0 < rank <= 8:
        return None
    lengths = struct.unpack_from(f">3x x{'xq' * rank} x{'xi' * rank} x{'xi' * rank}", layers, start)
    shape, chunk, block = lengths[:rank], lengths[rank : 2 * rank], lengths[2 * rank :]
    if chunk != shape or not all(0 < length <= size for length, size in zip(block, shape, strict=True)):
        return None
    return _Blocks(shape, block)


def _write_blocks(blocks: _Blocks, element_size: int) -> bytes:
    rank, dtype = len(blocks.shape), b"|V%d" % element_size
    entry = bytes([0x97, 0, rank])
    for code, form, lengths in (
        (0xD3, ">Bq", blocks.shape),
        (0xD2, ">Bi", blocks.shape),
        (0xD2, ">Bi", blocks.block),
    ):
        entry += bytes([0x90 + rank]) + b"".join(struct.pack(form, code, length) for length in lengths)
    entry += struct.pack(">BBI", 0, 0xDB, len(dtype)) + dtype
    return _B2ND_LAYER + struct.pack(">I", len(entry)) + entry


def _choose_blocks(shape: Shape, most_elements: int) -> _Blocks:
    """Return blocks of consecutive elements, with little padding."""
    block = []
    for size in reversed(shape):
        count = -(-size // max(most_elements, 1))
        block.append(-(-size // count))
        most_elements //= size
    return _Blocks(shape, tuple(reversed(block)))


def _is_plain(chunk: memoryview, size: int) -> bool:
    """Tell whether a Blosc2 chunk of `size` bytes needs no plugin or dictionary. Raise if it is damaged."""
    fields = _CHUNK.unpack_from(chunk)
    version, _, flags, element_size, declared, block_size, stored_size = fields[:7]
    filters, _, _, arguments, reserved, features = fields[7:]
    has_long_header = flags & 0b101 == 0b101
    if version > 5 or not has_long_header or flags >> 5 not in (0, 1, 3, 4) or reserved:
        return False
    if features not in (0, 0x10, 0x20, 0x30):  # blocks, zeros, NaN, one repeated value
        return False
    if any(
        code > _TRUNCATION or (argument and code != _TRUNCATION)
        for code, argument in zip(filters, arguments, strict=True)
    ):
        return False
    if declared != size or not _CHUNK.size <= stored_size <= len(chunk):
        raise ValueError("a Blosc2 chunk and its frame differ in size")
    if not (element_size > 0 and 0 < block_size <= size):
        raise ValueError("a Blosc2 chunk has impossible blocks")
    return True


class Blosc2Frames:
    """The filter's two directions. `shape` is the chunk's, or empty if the parameters do not give it."""

    def __init__(
        self, compressor: int, element_size: int, level: int, shuffle: int, block_size: int, shape: Shape
    ) -> None:
        self._wrapper = importlib.import_module("imagecodecs._blosc2")
        self._compressor, self._element_size, self._level = compressor, element_size, level
        self._shuffle, self._block_size, self._shape = shuffle, block_size, shape

    def decode(self, frame: memoryview, out: memoryview) -> int | None:
        """Return the number of bytes written, or None for a kind of frame that is left to HDF5."""
        fields = _FRAME.unpack_from(frame)
        header_size, frame_size, size, stored_size = fields[2], fields[4], fields[11], fields[13]
        index_start = header_size + stored_size
        if fields[0] != _MAGIC or not _FRAME.size < header_size <= index_start < frame_size <= len(frame):
            raise ValueError("not a whole Blosc2 frame")
        layers = bytes(frame[_FRAME.size : header_size])
        blocks = _read_blocks(layers)
        offset = self._only_offset(frame[index_start:])
        if fields[6:8] != _ONE_PIECE or (blocks is None and layers != _NO_LAYERS):
            return None
        if offset not in (bytes(8), _ALL_ZEROS):
            return None

        decoded_size: int = size
        if blocks:
            if size % blocks.padded_length or self._shape not in ((), blocks.shape):
                raise ValueError("the frame is for a chunk of another shape")
            decoded_size = size // blocks.padded_length * math.prod(blocks.shape)
        if not 0 < decoded_size <= len(out):
            raise ValueError("the frame is for a chunk of another size")
        chunk, out = frame[header_size:index_start], out[:decoded_size]
        if offset == _ALL_ZEROS:
            np.frombuffer(out, np.uint8).fill(0)
        elif not _is_plain(chunk, size):
            return None
        elif blocks is None or blocks.keeps_order:
            self._decompress(chunk, out)
        else:
            blocked = np.empty(size, np.uint8)
            self._decompress(chunk, blocked.data)
            for plain, in_blocks in blocks.pairs(out, blocked):
                plain[...] = in_blocks
        return decoded_size

    @staticmethod
    def _only_offset(index: memoryview) -> bytes | None:
        """Return the entry of an index that has just one, which is then too short to be compressed."""
        sizes = struct.unpack_from("<3i", index, 4)
        return bytes(index[_CHUNK.size : _CHUNK.size + 8]) if sizes[::2] == (8, len(_INDEX)) else None

    def _decompress(self, chunk: memoryview, out: memoryview) -> None:
        if len(self._wrapper.blosc2_decode(chunk, numthreads=1, out=out)) != len(out):
            raise ValueError("a Blosc2 chunk is shorter than it says")

    def encode(self, data: memoryview) -> bytes | None:
        """Return a frame, or None for a chunk that Blosc2 cannot hold."""
        layers, block_size, element_size = _NO_LAYERS, self._block_size, self._element_size
        if len(data) > 2**30:
            return None
        # Behind another filter, or with arrays as elements, the bytes do not have the chunk's shape.
        if self._shape and len(data) == math.prod(self._shape) * element_size:
            blocks = _choose_blocks(self._shape, (block_size or _BLOCK_SIZE) // element_size)
            layers, block_size = _write_blocks(blocks, element_size), math.prod(blocks.block) * element_size
            if not blocks.keeps_order:
                blocked = np.zeros(blocks.padded_length * element_size, np.uint8)
                for plain, in_blocks in blocks.pairs(data, blocked):
                    in_blocks[...] = plain
                data = blocked.data
        if len(data) % element_size:
            return None
        chunk: bytes = self._wrapper.blosc2_encode(
            np.frombuffer(data, f"V{element_size}"),  # the wrapper goes by the array, and not by `typesize`
            self._level,
            compressor=self._compressor,
            shuffle=self._shuffle,
            splitmode=_FORWARD_COMPATIBLE,
            typesize=element_size,
            blocksize=block_size,
            numthreads=1,
        )
        if layers != _NO_LAYERS and _CHUNK.unpack_from(chunk)[5] != block_size:
            return None  # HDF5's filter would refuse blocks that are not those of the header
        return b"".join([self._header(len(data), chunk, len(layers)), layers, chunk, _INDEX, _TRAILER])

    def _header(self, size: int, chunk: bytes, layers_size: int) -> bytes:
        header_size = _FRAME.size + layers_size
        frame_size = header_size + len(chunk) + len(_INDEX) + len(_TRAILER)
        block_size = _CHUNK.unpack_from(chunk)[5]
        fields = [
            (_MAGIC,),
            (0xD2, header_size),
            (0xCF, frame_size),
            (0xA4, *_ONE_PIECE, self._level << 4 | self._compressor, _FORWARD_COMPATIBLE - 1),
            (0xD3, size),
            (0xD3, len(chunk)),
            (0xD2, self._element_size),
            (0xD2, block_size),
            (0xD2, size),  # of each chunk
            (0xD1, 0),  # threads for compressing
            (0xD1, 1),  # and for decompressing
            (0xC2,),  # the trailer has no entries
            (0xD8, 6, bytes([0, 0, 0, 0, 0, self._shuffle])),  # six places for filters
        ]
        return _FRAME.pack(*itertools.chain(*fields))
