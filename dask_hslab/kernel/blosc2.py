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
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]
Bytes: TypeAlias = NDArray[np.uint8]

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
_LARGEST_CHUNK = 2**30
_FORWARD_COMPATIBLE = 4  # how blocks are split into streams
_TRUNCATION = 4  # the last of Blosc2's own filters, and the only one with a parameter
_LONG_HEADER = 0b101  # in a chunk's flags, whose top three bits give the format
_OWN_FORMATS = 0, 1, 3, 4  # BloscLZ, LZ4, zlib and Zstandard
_PLAIN_FEATURES = 0, 0x10, 0x20, 0x30  # blocks, zeros, NaN, one repeated value

# MessagePack's types. The length of a short array is added to its code.
_SHORT_ARRAY, _FALSE, _UINT64, _INT16, _INT32, _INT64 = 0x90, 0xC2, 0xCF, 0xD1, 0xD2, 0xD3
_FOUR_LETTERS, _EXTENSION_OF_16, _STRING = 0xA4, 0xD8, 0xDB


class _FrameHeader(NamedTuple):
    """The fields of `_FRAME` that reading needs."""

    magic: bytes
    header_size: int
    frame_size: int
    arrangement: tuple[int, int]
    size: int  # when decompressed, with the padding of the blocks
    stored_size: int


def _read_frame_header(frame: memoryview) -> _FrameHeader:
    fields = _FRAME.unpack_from(frame)
    header = _FrameHeader(
        magic=fields[0],
        header_size=fields[2],
        frame_size=fields[4],
        arrangement=(fields[6], fields[7]),
        size=fields[11],
        stored_size=fields[13],
    )
    index_start = header.header_size + header.stored_size
    parts_are_in_order = _FRAME.size < header.header_size <= index_start < header.frame_size <= len(frame)
    if header.magic != _MAGIC or not parts_are_in_order:
        raise ValueError("not a whole Blosc2 frame")
    return header


class _ChunkHeader(NamedTuple):
    """The fields of `_CHUNK`."""

    version: int
    format_version: int
    flags: int
    element_size: int
    size: int
    block_size: int
    stored_size: int
    filters: bytes
    plugin: int
    plugin_argument: int
    filter_arguments: bytes
    reserved: int
    features: int


def _read_chunk_header(chunk: bytes | memoryview) -> _ChunkHeader:
    return _ChunkHeader(*_CHUNK.unpack_from(chunk))


def _divide_up(size: int, length: int) -> int:
    return (size + length - 1) // length


class _Blocks(NamedTuple):
    """How the elements of a chunk are sorted into blocks, which are padded at its edges."""

    shape: Shape
    block: Shape

    @property
    def grid(self) -> Shape:
        return tuple(map(_divide_up, self.shape, self.block))

    @property
    def padded_length(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    @property
    def keeps_order(self) -> bool:
        """Tell whether the blocks, one after another, are just the chunk."""
        if self.padded_length != math.prod(self.shape):
            return False
        for axis, length in enumerate(self.block):
            if length > 1:
                return self.block[axis + 1 :] == self.shape[axis + 1 :]
        return True

    def pairs(self, plain: memoryview, blocked: Bytes) -> Iterator[tuple[Bytes, Bytes]]:
        """Yield views of the same elements in the chunk's own order and in the order of the blocks."""
        # The last axis of both arrays is the bytes of an element.
        chunk = np.frombuffer(plain, np.uint8).reshape(*self.shape, -1)
        blocks = blocked.reshape(*self.grid, *self.block, -1)

        # Follow each axis of the grid with the same axis of a block.
        rank = len(self.shape)
        order = []
        for axis in range(rank):
            order += [axis, rank + axis]
        blocks = blocks.transpose(*order, -1)

        for parts in itertools.product(*map(_whole_and_rest, self.shape, self.block)):
            chunk_key, blocks_key = [], []
            for part in parts:
                chunk_key.append(part.elements)
                blocks_key += [part.blocks, part.within_block]
            in_blocks = blocks[tuple(blocks_key)]
            yield chunk[tuple(chunk_key)].reshape(in_blocks.shape), in_blocks


class _AxisPart(NamedTuple):
    elements: slice
    blocks: slice
    within_block: slice


def _whole_and_rest(size: int, length: int) -> Iterator[_AxisPart]:
    """Yield the part of an axis that fills whole blocks, and then the rest."""
    whole, rest = divmod(size, length)
    yield _AxisPart(elements=slice(size - rest), blocks=slice(whole), within_block=slice(length))
    if rest:
        yield _AxisPart(
            elements=slice(size - rest, size), blocks=slice(whole, None), within_block=slice(rest)
        )


def _read_blocks(layers: bytes) -> _Blocks | None:
    """Return what a frame's "b2nd" entry says, if that is its only one and describes a single chunk."""
    if not layers.startswith(_B2ND_LAYER):
        return None
    start = len(_B2ND_LAYER) + 4  # past the entry's length
    version, rank = struct.unpack_from("xBB", layers, start)
    if version != 0 or not 0 < rank <= 8:
        return None

    # Three arrays follow. Each `x` passes a byte that gives a type.
    lengths = struct.unpack_from(f">3x x{'xq' * rank} x{'xi' * rank} x{'xi' * rank}", layers, start)
    shape = lengths[:rank]
    chunk = lengths[rank : 2 * rank]
    block = lengths[2 * rank :]
    if chunk != shape:
        return None
    for length, size in zip(block, shape, strict=True):
        if not 0 < length <= size:
            return None
    return _Blocks(shape, block)


def _write_blocks(blocks: _Blocks, element_size: int) -> bytes:
    """Return the layers of a frame, with the "b2nd" entry as their only one."""
    version, dtype_format = 0, 0
    dtype = b"|V%d" % element_size
    entry = bytes([_SHORT_ARRAY + 7, version, len(blocks.shape)])
    entry += _pack_lengths(blocks.shape, _INT64, ">Bq")  # of the array
    entry += _pack_lengths(blocks.shape, _INT32, ">Bi")  # of its only chunk
    entry += _pack_lengths(blocks.block, _INT32, ">Bi")
    entry += struct.pack(">BBI", dtype_format, _STRING, len(dtype)) + dtype
    return _B2ND_LAYER + struct.pack(">I", len(entry)) + entry


def _pack_lengths(lengths: Shape, type_code: int, form: str) -> bytes:
    packed = bytes([_SHORT_ARRAY + len(lengths)])
    for length in lengths:
        packed += struct.pack(form, type_code, length)
    return packed


def _choose_blocks(shape: Shape, most_elements: int) -> _Blocks:
    """Return blocks of consecutive elements, with little padding."""
    block = []
    for size in reversed(shape):
        count = _divide_up(size, max(most_elements, 1))
        block.append(_divide_up(size, count))
        most_elements //= size
    return _Blocks(shape, tuple(reversed(block)))


def _is_plain(chunk: memoryview, size: int) -> bool:
    """Tell whether a Blosc2 chunk of `size` bytes needs no plugin or dictionary. Raise if it is damaged."""
    header = _read_chunk_header(chunk)
    if header.version > 5 or header.flags & _LONG_HEADER != _LONG_HEADER or header.reserved:
        return False
    if header.flags >> 5 not in _OWN_FORMATS or header.features not in _PLAIN_FEATURES:
        return False
    for code, argument in zip(header.filters, header.filter_arguments, strict=True):
        if code > _TRUNCATION or (argument and code != _TRUNCATION):
            return False

    if header.size != size or not _CHUNK.size <= header.stored_size <= len(chunk):
        raise ValueError("a Blosc2 chunk and its frame differ in size")
    if header.element_size == 0 or not 0 < header.block_size <= size:
        raise ValueError("a Blosc2 chunk has impossible blocks")
    return True


def _only_offset(index: memoryview) -> bytes | None:
    """Return the entry of an index that has just one, which is then too short to be compressed."""
    size, _, stored_size = struct.unpack_from("<3i", index, 4)
    if size != 8 or stored_size != len(_INDEX):
        return None
    return bytes(index[_CHUNK.size : _CHUNK.size + 8])


class Blosc2Frames:
    """The filter's two directions. `shape` is the chunk's, or empty if the parameters do not give it."""

    def __init__(
        self, compressor: int, element_size: int, level: int, shuffle: int, block_size: int, shape: Shape
    ) -> None:
        self._wrapper = importlib.import_module("imagecodecs._blosc2")
        self._compressor = compressor
        self._element_size = element_size
        self._level = level
        self._shuffle = shuffle
        self._block_size = block_size
        self._shape = shape

    def decode(self, frame: memoryview, out: memoryview) -> int | None:
        """Return the number of bytes written, or None for a kind of frame that is left to HDF5."""
        header = _read_frame_header(frame)
        index_start = header.header_size + header.stored_size
        layers = bytes(frame[_FRAME.size : header.header_size])
        blocks = _read_blocks(layers)
        offset = _only_offset(frame[index_start:])
        has_unknown_layers = blocks is None and layers != _NO_LAYERS
        if header.arrangement != _ONE_PIECE or has_unknown_layers or offset not in (bytes(8), _ALL_ZEROS):
            return None

        decoded_size = self._without_padding(header.size, blocks)
        if not 0 < decoded_size <= len(out):
            raise ValueError("the frame is for a chunk of another size")
        out = out[:decoded_size]
        chunk = frame[header.header_size : index_start]

        if offset == _ALL_ZEROS:
            np.frombuffer(out, np.uint8).fill(0)
        elif not _is_plain(chunk, header.size):
            return None
        elif blocks is None or blocks.keeps_order:
            self._decompress(chunk, out)
        else:
            blocked = np.empty(header.size, np.uint8)
            self._decompress(chunk, blocked.data)
            for plain, in_blocks in blocks.pairs(out, blocked):
                plain[...] = in_blocks
        return decoded_size

    def _without_padding(self, size: int, blocks: _Blocks | None) -> int:
        if blocks is None:
            return size
        element_size, rest = divmod(size, blocks.padded_length)
        if rest or self._shape not in ((), blocks.shape):
            raise ValueError("the frame is for a chunk of another shape")
        return element_size * math.prod(blocks.shape)

    def _decompress(self, chunk: memoryview, out: memoryview) -> None:
        if len(self._wrapper.blosc2_decode(chunk, numthreads=1, out=out)) != len(out):
            raise ValueError("a Blosc2 chunk is shorter than it says")

    def encode(self, data: memoryview) -> bytes | None:
        """Return a frame, or None for a chunk that Blosc2 cannot hold."""
        if len(data) > _LARGEST_CHUNK:
            return None
        layers = _NO_LAYERS
        block_size = self._block_size
        element_size = self._element_size

        # Behind another filter, or with arrays as elements, the bytes do not have the chunk's shape.
        if self._shape and len(data) == math.prod(self._shape) * element_size:
            most_elements = (block_size or _BLOCK_SIZE) // element_size
            blocks = _choose_blocks(self._shape, most_elements)
            layers = _write_blocks(blocks, element_size)
            block_size = math.prod(blocks.block) * element_size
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
        if layers != _NO_LAYERS and _read_chunk_header(chunk).block_size != block_size:
            return None  # HDF5's filter would refuse blocks that are not those of the header
        header = self._header(len(data), chunk, len(layers))
        return b"".join([header, layers, chunk, _INDEX, _TRAILER])

    def _header(self, size: int, chunk: bytes, layers_size: int) -> bytes:
        header_size = _FRAME.size + layers_size
        frame_size = header_size + len(chunk) + len(_INDEX) + len(_TRAILER)
        block_size = _read_chunk_header(chunk).block_size
        level_and_compressor = self._level << 4 | self._compressor
        fields = [
            (_MAGIC,),
            (_INT32, header_size),
            (_UINT64, frame_size),
            (_FOUR_LETTERS, *_ONE_PIECE, level_and_compressor, _FORWARD_COMPATIBLE - 1),
            (_INT64, size),
            (_INT64, len(chunk)),
            (_INT32, self._element_size),
            (_INT32, block_size),
            (_INT32, size),  # of each chunk
            (_INT16, 0),  # threads for compressing
            (_INT16, 1),  # and for decompressing
            (_FALSE,),  # the trailer has no entries
            (_EXTENSION_OF_16, 6, bytes([0, 0, 0, 0, 0, self._shuffle])),  # six places for filters
        ]
        return _FRAME.pack(*itertools.chain(*fields))
