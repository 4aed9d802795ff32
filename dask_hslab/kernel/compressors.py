"""A codec for each compression library: through its C functions, or else through its Python wrapper.

The wrappers take the GIL twice for each chunk, but some builds hide the C functions.
"""

from __future__ import annotations

import bz2
import ctypes
import importlib
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import ModuleType

from ._codecs import Blosc, Codec, InPython, Lz4, Lzf, Zstd
from ._deflate import Deflate
from ._szip import Szip
from ._zfp import Zfp


class Substitute(InPython):
    """A Python wrapper in the place of C functions that were not found."""


class _Library(dict[str, int]):
    """The addresses of the C functions in the library that a Python extension wraps."""

    def __init__(self, module: str) -> None:
        self._library = ctypes.CDLL(importlib.import_module(module).__file__)

    def __missing__(self, name: str) -> int:
        self[name] = ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        return self[name]


_library: Callable[[str], Mapping[str, int]] = cache(_Library)

# What ctypes raises for a function and for a library that it does not find.
_NOT_FOUND = AttributeError, OSError


def _imagecodecs(name: str) -> ModuleType:
    return importlib.import_module(f"imagecodecs._{name}")


def _copy(decoded: bytes | bytearray, out: memoryview) -> int:
    """Put bytes at the start of `out`, and return their number. Raise if they do not fit."""
    out[: len(decoded)] = decoded
    return len(decoded)


def deflate(level: int) -> Codec:
    try:
        return Deflate(_library("deflate._deflate"), level)
    except _NOT_FOUND:
        wrapper = importlib.import_module("deflate")

    def decode(data: memoryview, out: memoryview) -> int:
        return _copy(wrapper.zlib_decompress(data, len(out)), out)

    def encode(data: memoryview) -> bytearray:
        encoded: bytearray = wrapper.zlib_compress(data, level)
        return encoded

    return Substitute(decode, encode)


def zstd(level: int) -> Codec:
    try:
        return Zstd(_library("imagecodecs._zstd"), level)
    except _NOT_FOUND:
        wrapper = _imagecodecs("zstd")

    def decode(data: memoryview, out: memoryview) -> int:
        return len(wrapper.zstd_decode(data, out=out))

    return Substitute(decode, partial(wrapper.zstd_encode, level=level))


def lz4() -> Codec:
    try:
        return Lz4(_library("imagecodecs._lz4"))
    except _NOT_FOUND:
        wrapper = _imagecodecs("lz4")

    def decode(data: memoryview, out: memoryview) -> int:
        return len(wrapper.lz4_decode(data, out=out))

    return Substitute(decode, wrapper.lz4_encode)


def lzf() -> Codec:
    try:
        return Lzf(_library("imagecodecs._lzf"))
    except _NOT_FOUND:
        wrapper = _imagecodecs("lzf")

    # The library reads its first bytes without looking at the length.
    def decode(data: memoryview, out: memoryview) -> int:
        if not data:
            return 0
        return len(wrapper.lzf_decode(data, out=out))

    def encode(data: memoryview) -> bytes | None:
        if len(data) <= 4:
            return None
        encoded: bytes = wrapper.lzf_encode(data)
        if len(encoded) >= len(data):  # like h5py, leave a chunk alone unless it shrinks
            return None
        return encoded

    return Substitute(decode, encode)


def blosc(compressor: str, element_size: int, level: int, shuffle: int) -> Codec:
    try:
        return Blosc(_library("imagecodecs._blosc"), compressor, element_size, level, shuffle)
    except _NOT_FOUND:
        wrapper = _imagecodecs("blosc")

    def decode(data: memoryview, out: memoryview) -> int:
        size, _, stored_size = struct.unpack_from("<3I", data, 4)
        if not 16 <= stored_size <= len(data) or size > len(out):
            raise ValueError("the header gives impossible sizes")
        return len(wrapper.blosc_decode(data, numthreads=1, out=out[:size]))

    def encode(data: memoryview) -> bytes:
        encoded: bytes = wrapper.blosc_encode(
            data, level, compressor=compressor, shuffle=shuffle, typesize=element_size, numthreads=1
        )
        return encoded

    return Substitute(decode, encode)


def szip(options: int, block_length: int, bits: int, line_length: int) -> Codec:
    settings = options, block_length, bits, line_length
    try:
        return Szip(_library("imagecodecs._szip"), *settings)
    except _NOT_FOUND:
        wrapper = _imagecodecs("szip")

    def decode(data: memoryview, out: memoryview) -> int:
        (size,) = struct.unpack_from("<I", data)
        if size > len(out) or size % (bits // 8):
            raise ValueError("the header gives an impossible size")
        return len(wrapper.szip_decode(data[4:], *settings, out=out[:size]))

    def encode(data: memoryview) -> bytes | None:
        if len(data) % (bits // 8):
            return None
        try:
            encoded: bytes = wrapper.szip_encode(data, *settings, header=True, out=len(data) + 4)
        except wrapper.SzipError:  # it did not shrink
            return None
        return encoded

    return Substitute(decode, encode)


def zfp(header: Sequence[int]) -> Codec:
    """The wrapper is no substitute here: it expects the header at the start of each chunk."""
    return Zfp(_library("imagecodecs._zfp"), struct.pack(f"<{len(header)}I", *header))


def bzip2(level: int) -> Codec:
    def decode(data: memoryview, out: memoryview) -> int:
        decompressor = bz2.BZ2Decompressor()
        decoded = decompressor.decompress(data, len(out) + 1)
        if not decompressor.eof:
            raise ValueError("the stream is cut short, or too long")
        return _copy(decoded, out)

    return InPython(decode, partial(bz2.compress, compresslevel=level))
