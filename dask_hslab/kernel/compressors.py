"""A codec for each compression library: through its C functions, or else through its Python wrapper.

The wrappers take the GIL twice for each chunk, but some builds hide the C functions.
"""

from __future__ import annotations

import bz2
import ctypes
import importlib
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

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
_NOT_FOUND = AttributeError, OSError  # a function, and a library


def _imagecodecs(name: str) -> Any:
    return importlib.import_module(f"imagecodecs._{name}")


def _copy(decoded: bytes | bytearray, out: memoryview) -> int:
    out[: len(decoded)] = decoded
    return len(decoded)


def deflate(level: int) -> Codec:
    try:
        return Deflate(_library("deflate._deflate"), level)
    except _NOT_FOUND:
        wrapper = importlib.import_module("deflate")
        return Substitute(
            lambda data, out: _copy(wrapper.zlib_decompress(data, len(out)), out),
            lambda data: wrapper.zlib_compress(data, level),
        )


def zstd(level: int) -> Codec:
    try:
        return Zstd(_library("imagecodecs._zstd"), level)
    except _NOT_FOUND:
        wrapper = _imagecodecs("zstd")
        return Substitute(
            lambda data, out: len(wrapper.zstd_decode(data, out=out)),
            lambda data: wrapper.zstd_encode(data, level),
        )


def lz4() -> Codec:
    try:
        return Lz4(_library("imagecodecs._lz4"))
    except _NOT_FOUND:
        wrapper = _imagecodecs("lz4")
        return Substitute(lambda data, out: len(wrapper.lz4_decode(data, out=out)), wrapper.lz4_encode)


def lzf() -> Codec:
    try:
        return Lzf(_library("imagecodecs._lzf"))
    except _NOT_FOUND:
        wrapper = _imagecodecs("lzf")

    def decode(data: memoryview, out: memoryview) -> int:
        return len(wrapper.lzf_decode(data, out=out)) if data else 0

    def encode(data: memoryview) -> bytes | None:
        encoded: bytes = wrapper.lzf_encode(data) if len(data) > 4 else bytes(data)
        return encoded if len(encoded) < len(data) else None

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

    def encode(data: memoryview) -> Any:
        options = {"compressor": compressor, "shuffle": shuffle, "typesize": element_size}
        return wrapper.blosc_encode(data, level, numthreads=1, **options)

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

    def encode(data: memoryview) -> Any:
        if len(data) % (bits // 8):
            return None
        try:
            return wrapper.szip_encode(data, *settings, header=True, out=len(data) + 4)
        except wrapper.SzipError:  # it did not shrink
            return None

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

    return InPython(decode, lambda data: bz2.compress(data, level))
